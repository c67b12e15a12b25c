//! The mirror beside other writers.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    thread,
};

use k8s_tests::prelude::*;

use super::{spec, wait_skyhook_complete};

struct StopOnDrop<'a>(&'a AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

#[test]
fn constant_metadata_edits_cause_no_conflict_and_a_settled_minute_has_no_write() {
    let cluster = Cluster::start();
    let nodes = cluster.add_nodes(4);
    cluster.kubelet().set_pace(Pace { container: Duration::from_millis(100), reboot: Duration::from_millis(200) });
    cluster.start_operator();
    cluster.apply(&skyhook("tuning", spec("1.0.0")));
    cluster.wait("the twin", || cluster.find(NODEWRIGHT, "tuning").is_some());

    let stop = AtomicBool::new(false);
    let edits = thread::scope(|scope| {
        let editor = scope.spawn(|| {
            let rounds = (1..).take_while(|_| !stop.load(Ordering::Relaxed));
            rounds.fold(0, |_, round: u32| {
                cluster.annotate(SKYHOOK, "tuning", "example.com/on-skyhook", Some(&round.to_string()));
                cluster.annotate(NODEWRIGHT, "tuning", "example.com/on-twin", Some(&round.to_string()));
                thread::sleep(Duration::from_millis(80));
                round
            })
        });
        let stopper = StopOnDrop(&stop);
        wait_skyhook_complete(&cluster, "tuning");
        cluster.apply(&skyhook("tuning", spec("2.0.0")));
        wait_skyhook_complete(&cluster, "tuning");
        drop(stopper);
        editor.join().unwrap()
    });

    let annotations = || {
        let all = cluster.get(NODEWRIGHT, "tuning")["metadata"]["annotations"].take();
        json!([all["example.com/on-skyhook"], all["example.com/on-twin"]])
    };
    cluster.wait_eq("both clients' last edits on the twin", annotations, json!([edits.to_string(), edits.to_string()]));
    for resource in ["skyhooks/status", "nodewrights/status"] {
        let codes: Vec<_> = cluster
            .operator_writes()
            .into_iter()
            .filter(|call| call.resource == resource)
            .map(|call| call.code)
            .collect();
        assert!(codes.len() > 2 && !codes.contains(&409), "{resource}: {codes:?}");
    }
    cluster.safety().assert_safe(1).assert_reboots(&nodes, 1);

    cluster.settle();
    let settled = cluster.operator_writes().len();
    thread::sleep(Duration::from_secs(60));
    let writes = cluster.operator_writes().split_off(settled);
    assert!(writes.is_empty(), "{writes:?}");
}

#[test]
fn two_operators_that_overlap_do_not_fight() {
    let cluster = Cluster::start();
    cluster.add_nodes(1);
    // Without leader election both are at work for the whole test.
    cluster.start_operator();
    cluster.start_operator();
    let versions = ["1.0.0", "1.1.0", "1.2.0", "1.3.0", "1.4.0"];
    for version in versions {
        cluster.apply(&skyhook("tuning", spec(version)));
    }
    assert_eq!(wait_skyhook_complete(&cluster, "tuning")["packageList"], "kernel:1.0.0,sysctl:1.4.0");
    cluster.assert_quiet();

    let twins = cluster.history(NODEWRIGHT).into_iter().filter_map(|change| change.object);
    let seen: Vec<_> = twins.map(|twin| twin["spec"]["packages"]["sysctl"]["version"].to_string()).collect();
    assert!(seen.is_sorted(), "the twin went back to an older spec: {seen:?}");
}
