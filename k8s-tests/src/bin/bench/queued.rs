//! What the operator costs while a whole fleet waits in the queue, jobs come and go, and packages are verified.

use std::time::Instant;

use k8s_tests::prelude::*;
use k8s_tests::wait;

use crate::fleet::{Fleet, LONGEST_WORK, node_name, rows};
use crate::reboot;
use crate::rollout::{RESOURCE, package_name};
use crate::table::Figures;

const JOBS_PER_NODE: usize = 8;
const LENGTH_IN_SECONDS: usize = 60;

pub fn measure(fleet: &Fleet, figures: &mut Figures) {
    let (cluster, work) = (&fleet.cluster, "queued");
    let owner = cluster.workload_owner("StatefulSet", "default");
    let job = |index: usize| {
        let job = Workload::new(&format!("job-{index}"), &node_name(index % fleet.nodes)).label("app", "job");
        job.with(json!({"metadata": {"ownerReferences": [owner]}})).pod
    };
    let jobs = JOBS_PER_NODE * fleet.nodes;
    cluster.create_all(POD, (0..jobs).map(job));

    let mut verified = package("1.0.0");
    verified["verify"] = json!({"checks": ["config"], "every": "1h"});
    cluster.create(&nodewright(RESOURCE, json!({"priority": 1, "packages": {package_name(0): verified}})));
    let mut spec = reboot::spec();
    spec["podNonInterruptLabels"] = json!({"matchLabels": {"app": "job"}});
    spec["busyNodes"] = json!({"queue": "100%"});
    cluster.create(&nodewright("kernel", spec));
    let all_waiting = format!("{} nodes blocked by non-interrupt pods", fleet.nodes);
    wait::within(LONGEST_WORK, "every node to be cordoned", || {
        std::thread::sleep(Duration::from_secs(2));
        let open = rows(cluster, &format!("{}?resourceVersion=0&fieldSelector=spec.unschedulable%3Dfalse", NODE.all()));
        if open.is_empty() { Ok(()) } else { Err(format!("{} are not", open.len())) }
    });
    cluster.wait("the status to say so", || {
        cluster.get(NODEWRIGHT, "kernel")["status"].to_string().contains(&all_waiting)
    });

    // Events trail the cordons, and are no part of the cost of waiting.
    let events = || cluster.operator_writes().iter().filter(|call| call.resource == "events").count();
    wait::within(LONGEST_WORK, "the last events to be sent", || {
        let before = events();
        std::thread::sleep(Duration::from_secs(5));
        if events() == before { Ok(()) } else { Err("more came".to_owned()) }
    });

    let (cpu_before, writes_before, start) =
        (fleet.usage().cpu_seconds, cluster.operator_writes().len(), Instant::now());
    for second in 0..LENGTH_IN_SECONDS {
        cluster.create(&job(jobs + second));
        cluster.delete(POD, &format!("default/job-{second}"));
        std::thread::sleep(Duration::from_secs(second as u64 + 1).saturating_sub(start.elapsed()));
    }
    let (usage, seconds) = (fleet.usage(), start.elapsed().as_secs_f64());
    figures.add(work, "CPU, % of a core", 100.0 * (usage.cpu_seconds - cpu_before) / seconds);
    figures.add(work, "API writes per second", (cluster.operator_writes().len() - writes_before) as f64 / seconds);
    figures.add(work, "peak memory, MiB", usage.peak_mib);
}
