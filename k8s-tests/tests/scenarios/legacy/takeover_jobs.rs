//! Taking over from the Go operator from v0.18 on: NodeWrights, and Jobs under the real Job controller.

use k8s_tests::prelude::*;

use super::{
    go_operator::{
        FINISHED, GoOperator, NEW, OLD, REBOOTING, SYSCTL_DONE, assert_in_service, cordoned_node, marked, node,
        our_work, spec, state,
    },
    wait_mirrored, wait_skyhook_complete,
};

fn wait_job(cluster: &Cluster, name: &str, condition: &str) {
    cluster.wait(&format!("{name} to be {condition}"), || {
        let job = cluster.get(JOB, name);
        job["status"]["conditions"]
            .as_array()
            .into_iter()
            .flatten()
            .any(|it| it["type"] == condition && it["status"] == "True")
    });
}

#[test]
fn jobs_in_flight_suspended_and_parked_are_carried_on_from_where_they_stand() {
    let cluster = Cluster::start();
    cluster.start_controllers();
    let go = GoOperator::with_jobs(&cluster, spec(4), json!({"status": "in_progress"}));
    let at_config = |state| [SYSCTL_DONE, ("kernel", "config", state)];
    for name in ["running", "unrecorded", "suspended"] {
        cluster.add_node(cordoned_node(NEW, name, "in_progress", &at_config("in_progress")));
    }
    cluster.add_node(cordoned_node(NEW, "parked", "erroring", &at_config("erroring")));
    let slow = cluster.kubelet().hold(on().node("running").stage("config"));
    cluster.kubelet().fail(on().node("parked").stage("config").times(1), 1, "");
    go.job("running", "kernel", "config", json!({}));
    go.job("suspended", "kernel", "config", json!({"spec": {"suspend": true}}));
    let recorded = json!({"metadata": {"annotations": {key("state-recorded"): "true"}}});
    wait_job(&cluster, &go.job("parked", "kernel", "config", recorded), "Failed");
    wait_job(&cluster, &go.job("unrecorded", "kernel", "config", json!({})), "Complete");
    cluster.start_operator();

    for name in ["unrecorded", "suspended", "parked"] {
        cluster.wait_eq("its status", || cluster.node_status(name, "tuning"), "complete");
    }
    assert!(our_work(&cluster, "running").is_empty());
    slow.release();
    cluster.wait_complete("tuning");

    let rest = ["kernel config", "kernel interrupt", "kernel post-interrupt"];
    for (name, left) in [("running", &rest[1..]), ("unrecorded", &rest[1..]), ("suspended", &rest), ("parked", &rest)] {
        assert_eq!(our_work(&cluster, name), left, "on {name}");
    }
    cluster.safety().assert_safe(4).assert_reboots(&["running", "unrecorded", "suspended", "parked"], 1);
    // A Job that the Go operator had recorded keeps its logs until it expires.
    let jobs = || cluster.list(JOB).iter().map(|job| job["metadata"]["name"].clone()).collect::<Vec<_>>();
    cluster.wait_eq("the Jobs that are left", jobs, ["go-kernel-config-parked"]);
    assert_in_service(&cluster);
}

#[test]
fn a_reboot_job_in_flight_or_suspended_never_reboots_twice() {
    let cluster = Cluster::start();
    cluster.start_controllers();
    let nodes = ["down", "suspended-before", "suspended-after"];
    let each = |value: Value| Value::Object(nodes.iter().map(|node| ((*node).to_owned(), value.clone())).collect());
    let status =
        json!({"status": "in_progress", "nodeBootIds": each(json!("first")), "nodeState": each(state(&REBOOTING))});
    let go = GoOperator::with_jobs(&cluster, spec(3), status);
    for name in nodes {
        cluster.add_node(cordoned_node(NEW, name, "in_progress", &REBOOTING));
    }
    let down = cluster.kubelet().hold_reboot(on().node("down"));
    go.job("down", "kernel", "interrupt", json!({}));
    for name in &nodes[1..] {
        go.job(name, "kernel", "interrupt", json!({"spec": {"suspend": true}}));
    }
    cluster.patch_status(NODE, "suspended-after", json!({"status": {"nodeInfo": {"bootID": "second"}}}));
    cluster.wait("the node to go down", || down.hits() == 1);
    cluster.start_operator();

    cluster.wait_eq("its status", || cluster.node_status("suspended-before", "tuning"), "complete");
    down.release();
    cluster.wait_complete("tuning");
    assert_eq!(our_work(&cluster, "down"), ["kernel post-interrupt"]);
    assert_eq!(our_work(&cluster, "suspended-after"), ["kernel post-interrupt"]);
    // Under the Job's ID, the agent's marker would have stopped a reboot that had already happened.
    let retry = cluster.kubelet().runs_of(on().node("suspended-before").stage("interrupt")).remove(0);
    assert_eq!(retry.env["SKYHOOK_RESOURCE_ID"], format!("{}_kernel_1.0.0", go.run_id()));
    cluster.safety().assert_safe(3).assert_reboots(&nodes, 1);
    assert_in_service(&cluster);
}

#[test]
fn a_twin_edited_since_its_skyhook_was_frozen_keeps_its_spec_and_its_nodes_state() {
    let cluster = Cluster::start();
    let mut frozen = skyhook("tuning", spec(1));
    frozen["spec"]["packages"]["kernel"]["version"] = json!("0.9.0");
    frozen["metadata"]["annotations"] = json!({"skyhook.nvidia.com/pause": "true"});
    cluster.create(&frozen);
    cluster.patch_status(SKYHOOK, "tuning", json!({"status": {"status": "paused", "packageList": "kernel:0.9.0"}}));
    let status = json!({"status": "complete", "observedGeneration": 1, "configUpdates": {"kernel": ["grub.conf"]}});
    GoOperator::with_jobs(&cluster, spec(1), status);
    // The legacy keys are as they were on the day of the rename.
    let node = marked(node(NEW, "done", "complete", &FINISHED), OLD, "in_progress", &REBOOTING);
    cluster.add_node(node.annotation("skyhook.nvidia.com/cordon_tuning", "true"));
    let before = cluster.get(NODEWRIGHT, "tuning")["spec"].take();
    cluster.operator().webhooks().start();

    wait_mirrored(&cluster, "tuning", "TwinOwnsSpec");
    cluster.wait_eq(
        "the Skyhook's count",
        || wait_skyhook_complete(&cluster, "tuning")["completeNodes"].take(),
        json!("1/1"),
    );
    cluster.assert_quiet();
    assert_eq!(cluster.get(NODEWRIGHT, "tuning")["spec"], before);
    assert_eq!(cluster.node_state("done", "tuning"), state(&FINISHED));
    assert_eq!(cluster.kubelet().runs().len(), 0);
    assert_in_service(&cluster);
}

#[test]
fn a_config_update_under_way_keeps_its_interrupt_after_the_status_is_rewritten() {
    let cluster = Cluster::start();
    GoOperator::with_jobs(
        &cluster,
        spec(1),
        json!({"status": "in_progress", "configUpdates": {"kernel": ["limits.conf"]}}),
    );
    let nodes = ["first", "second", "third"];
    for name in nodes {
        cluster.add_node(node(NEW, name, "in_progress", &[SYSCTL_DONE, ("kernel", "config", "in_progress")]));
    }
    cluster.start_operator();

    cluster.wait_complete("tuning");
    let interrupts = cluster.kubelet().runs_of(on().stage("interrupt")).into_iter().map(|run| run.interrupt.unwrap());
    assert_eq!(interrupts.map(|data| data["type"].clone()).collect::<Vec<_>>(), ["service_restart"; 3]);
    cluster.safety().assert_safe(1).assert_reboots(&nodes, 0);
}
