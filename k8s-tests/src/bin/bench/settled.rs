//! Life after a rollout.

use std::time::Instant;

use k8s_openapi::api::core::v1::Node;
use k8s_tests::prelude::*;
use k8s_tests::program::quantile;
use k8s_tests::wait;
use kube::Api;
use kube::runtime::wait::await_condition;

use crate::contender::TAINT_KEY;
use crate::fleet::{Fleet, LONGEST_WORK, node, node_name};
use crate::rollout::{RESOURCE, package_name};
use crate::table::{Figures, milliseconds};
use crate::{Options, Work};

const JOINS: usize = 9;

pub fn measure(fleet: &Fleet, options: &Options, figures: &mut Figures) {
    if options.wants(Work::Idle) {
        idle(fleet, options, figures);
    }
    if [Work::Join, Work::Restart, Work::Relist].into_iter().any(|work| options.wants(work)) {
        fleet.cluster.patch(fleet.contender.kind, RESOURCE, json!({"spec": {"runtimeRequired": true}}));
        fleet.wait_idle();
    }
    if options.wants(Work::Join) {
        join(fleet, figures);
    }
    if options.wants(Work::Restart) {
        restart(fleet, figures);
    }
    if options.wants(Work::Relist) {
        relist(fleet, figures);
    }
    if options.wants(Work::Plugin) && fleet.contender.is_ours() {
        plugin(fleet, figures);
    }
}

fn idle(fleet: &Fleet, options: &Options, figures: &mut Figures) {
    let length = Duration::from_secs(options.idle_seconds as u64);
    let gap = Duration::from_secs(options.heartbeat_seconds as u64).div_f64(fleet.nodes as f64);
    let (cpu_before, writes_before) = (fleet.usage().cpu_seconds, fleet.cluster.operator_writes().len());
    let start = Instant::now();
    for beat in (0..).take_while(|_| start.elapsed() < length) {
        fleet.cluster.kubelet().heartbeat(&node_name(beat % fleet.nodes));
        std::thread::sleep(gap.mul_f64((beat + 1) as f64).min(length).saturating_sub(start.elapsed()));
    }
    figures.add(
        "idle",
        "CPU, % of a core",
        100.0 * (fleet.usage().cpu_seconds - cpu_before) / start.elapsed().as_secs_f64(),
    );
    figures.add("idle", "API writes", (fleet.cluster.operator_writes().len() - writes_before) as f64);
}

/// Adds a node behind the runtime-required taint. `extra` numbers the nodes beyond the fleet's own.
fn add_tainted_node(fleet: &Fleet, extra: usize) -> String {
    fleet.cluster.add_node(node(fleet.nodes + extra).taint(TAINT_KEY, "runtime-required", "NoSchedule"))
}

fn wait_untainted(fleet: &Fleet, name: &str) {
    let untainted =
        |node: Option<&Node>| node.and_then(|node| node.spec.as_ref()).is_some_and(|spec| spec.taints.is_none());
    let lifted = await_condition(Api::<Node>::all(fleet.cluster.client()), name, untainted);
    let lifted = block_on(async { tokio::time::timeout(LONGEST_WORK, lifted).await });
    lifted.expect("the taint was never lifted").expect("watch a node");
}

/// Package pods finish at once, so this is the share of the operator and the API server.
fn join(fleet: &Fleet, figures: &mut Figures) {
    let one = |extra| {
        fleet.wait_idle();
        milliseconds(|| wait_untainted(fleet, &add_tainted_node(fleet, extra)))
    };
    let times: Vec<_> = (0..JOINS).map(one).collect();
    figures.add("join", "until untainted, median ms", quantile(&times, 0.5));
    figures.add("join", "until untainted, worst ms", quantile(&times, 1.0));
}

fn restart(fleet: &Fleet, figures: &mut Figures) {
    fleet.wait_idle();
    fleet.operator.kill();
    let (waiting, writes_before) = (add_tainted_node(fleet, JOINS), fleet.cluster.operator_writes().len());
    let start = Instant::now();
    fleet.operator.restart();
    figures.add("restart", "until ready, s", start.elapsed().as_secs_f64());
    wait_untainted(fleet, &waiting);
    figures.add("restart", "until a waiting node is done, s", start.elapsed().as_secs_f64());
    fleet.wait_idle();
    figures.add("restart", "CPU, s", fleet.usage().cpu_seconds);
    figures.add("restart", "peak memory, MiB", fleet.usage().peak_mib);
    figures.add("restart", "API writes", (fleet.cluster.operator_writes().len() - writes_before) as f64);
}

fn relist(fleet: &Fleet, figures: &mut Figures) {
    let cluster = &fleet.cluster;
    let (cpu_before, calls_before) = (fleet.usage().cpu_seconds, cluster.audit().len());
    // Moves the store past every watch, so that the new API server cannot resume any.
    cluster.add_namespace("relist");
    cluster.restart_api_server();
    wait::within(LONGEST_WORK, "the operator to list the nodes again", || {
        let listed =
            |call: &Call| call.is_by_operator() && call.verb == "list" && call.resource == "nodes" && call.code == 200;
        if cluster.audit()[calls_before..].iter().any(listed) { Ok(()) } else { Err("it has not".to_owned()) }
    });
    wait_untainted(fleet, &add_tainted_node(fleet, JOINS + 1));
    fleet.wait_idle();
    figures.add("relist", "CPU, s", fleet.usage().cpu_seconds - cpu_before);
    figures.add("relist", "peak memory, MiB", fleet.usage().peak_mib);
}

/// Commands that would change something do a dry run.
fn plugin(fleet: &Fleet, figures: &mut Figures) {
    let (node, package) = (node_name(0), package_name(0));
    let upgrade = nodewright(RESOURCE, json!({"packages": {&package: k8s_tests::fixtures::package("2.0.0")}}));
    std::fs::write(fleet.cluster.dir().join("upgrade.yaml"), upgrade.to_string()).expect("write a manifest");
    let commands = [
        ("status", "status".to_owned()),
        ("why", format!("why {node}")),
        ("plan", "plan --filename upgrade.yaml".to_owned()),
        ("validate", "validate --filename upgrade.yaml".to_owned()),
        ("wait", format!("wait {RESOURCE}")),
        ("retry", format!("retry {RESOURCE} --dry-run")),
        ("report", "report".to_owned()),
        ("history", format!("history {node}")),
        ("node list", format!("node list --nodewright {RESOURCE}")),
        ("node status", format!("node status {node}")),
        ("node reset", format!("node reset {node} --nodewright {RESOURCE} --dry-run")),
        ("node ignore", format!("node ignore {node} --dry-run")),
        ("package status", format!("package status {package} --nodewright {RESOURCE}")),
        ("package rerun", format!("package rerun {package} --nodewright {RESOURCE} --node {node} --dry-run")),
        ("reset", format!("reset {RESOURCE} --dry-run")),
        ("update-state", format!("update-state {RESOURCE} {package} 1.0.0 apply complete --dry-run")),
        ("deployment-policy reset", format!("deployment-policy reset {RESOURCE} --dry-run")),
        ("pause", format!("pause {RESOURCE} --dry-run")),
    ];
    for (name, line) in commands {
        let mut command = fleet.cluster.command(binary("kubectl-nodewright"));
        command.args(line.split(' ')).current_dir(fleet.cluster.dir());
        let mut run = || {
            let output = command.output().expect("run the plugin");
            assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
        };
        figures.add("plugin", &format!("{name}, ms"), quantile(&[(); 3].map(|()| milliseconds(&mut run)), 0.5));
    }
}
