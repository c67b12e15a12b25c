//! Every path to a node goes through its budget.

use std::collections::BTreeSet;

use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::*;

/// An install, an upgrade, a config edit, an uninstall, another install and a deletion. Each reboots every node once.
fn go_through_a_whole_life(cluster: &Cluster, nodes: &[String], mut meanwhile: impl FnMut()) {
    let kernel = json!({
        "configMap": {"grub.conf": "a"}, "configInterrupts": {"grub.conf": {"type": "reboot"}},
        "uninstall": {"enabled": true, "apply": false},
    });
    for node in nodes {
        cluster.add_workload(Workload::new(&format!("web-{node}"), node));
    }
    cluster.apply(&nodewright(OS, one_at_a_time(json!({"packages": {"kernel": kernel}}))));
    let edits = [
        json!({}),
        json!({"version": "2.0.0"}),
        json!({"configMap": {"grub.conf": "b"}}),
        json!({"uninstall": {"apply": true}}),
        json!({"uninstall": {"apply": false}}),
    ];
    for (index, edit) in edits.into_iter().enumerate() {
        cluster.edit_package("kernel", edit);
        meanwhile();
        cluster.wait_complete(OS);
        cluster.safety().assert_safe(1).assert_reboots(nodes, index + 1);
    }
    cluster.delete(NODEWRIGHT, OS);
    meanwhile();
    cluster.wait_gone(NODEWRIGHT, OS);
    cluster.safety().assert_safe(1).assert_reboots(nodes, 6);
    assert_eq!(cluster.cordoned(), [""; 0]);
}

#[test]
fn a_budget_of_one_holds_through_install_upgrade_config_edit_uninstall_and_deletion() {
    let (cluster, nodes) = start(3);
    go_through_a_whole_life(&cluster, &nodes, || {});
    let upgrade = ["upgrade", "config", "interrupt", "post-interrupt"];
    let uninstall = ["uninstall", "interrupt"];
    let life = [&INSTALL_WITH_INTERRUPT[..], &upgrade, &upgrade[1..], &uninstall, &INSTALL_WITH_INTERRUPT, &uninstall];
    assert_eq!(cluster.kubelet().stages(&nodes[2], "kernel"), life.concat());
}

#[test]
fn a_budget_of_one_holds_through_a_whole_life_while_the_operator_is_killed_at_random() {
    let cluster = Cluster::start();
    let nodes = cluster.add_nodes(3);
    let operator = cluster.start_operator();
    let mut random = StdRng::seed_from_u64(3);
    go_through_a_whole_life(&cluster, &nodes, || {
        // Each step runs at least six containers, so both kills land in mid-rollout.
        let before = cluster.kubelet().run_count();
        for runs in [random.random_range(1..=2), random.random_range(3..=5)] {
            cluster.wait("the rollout to move on", || cluster.kubelet().run_count() >= before + runs);
            operator.restart();
        }
    });
}

#[test]
fn with_no_budget_a_tenth_of_the_nodes_drain_at_once() {
    let (cluster, nodes) = start(20);
    cluster.apply(&nodewright(OS, json!({"packages": {"sysctl": plain(json!({}))}})));
    cluster.wait_complete(OS);

    let down = cluster.kubelet().hold_reboot(on());
    cluster.edit_package("kernel", rebooting(json!({})));
    cluster.wait_hit(&down, 2);
    down.release();
    cluster.wait_complete(OS);
    cluster.safety().assert_safe(2).assert_reboots(&nodes, 1);
}

#[test]
fn an_explicit_hundred_percent_is_honoured() {
    let (cluster, nodes) = start(4);
    let down = cluster.kubelet().hold_reboot(on());
    cluster.apply(&nodewright(OS, one_at_a_time(json!({"interruptionBudget": {"count": null, "percent": 100}}))));
    cluster.wait_hit(&down, nodes.len());
    down.release();
    cluster.wait_complete(OS);
}

#[test]
fn a_freed_slot_is_refilled_at_once_and_a_failed_node_keeps_only_its_own() {
    let cluster = Cluster::start();
    let nodes = cluster.add_nodes(5);
    cluster.operator().env("JOB_BACKOFF_LIMIT", "0").start();
    cluster.kubelet().fail(on().node("gpu-0").stage("apply"), 1, "no space left");
    cluster.apply(&nodewright(OS, one_at_a_time(json!({"interruptionBudget": {"count": 2}}))));

    cluster.wait_node("gpu-4", OS, "complete");
    assert_eq!(cluster.wait_status(OS, "erroring")["status"]["completeNodes"], "4/5");
    assert_eq!(cluster.cordoned(), ["gpu-0"]);
    cluster.safety().assert_safe(2).assert_reboots(&nodes[1..], 1);
}

#[test]
fn a_node_keeps_its_slot_between_packages_and_across_a_restart() {
    let cluster = Cluster::start();
    cluster.add_nodes(3);
    let operator = cluster.start_operator();
    let second = cluster.kubelet().hold(on().package("second"));
    let packages = json!({"first": package("1.0.0"), "second": plain(json!({"dependsOn": {"first": "1.0.0"}}))});
    cluster.apply(&nodewright(OS, json!({"interruptionBudget": {"count": 1}, "packages": packages})));
    cluster.wait_hit(&second, 1);
    operator.restart();
    cluster.settle();
    second.release();
    cluster.wait_complete(OS);

    let mut order: Vec<_> =
        cluster.kubelet().runs().into_iter().map(|run| (run.node, run.env["SKYHOOK_NODE_ORDER"].clone())).collect();
    order.dedup();
    assert_eq!(order, [0, 1, 2].map(|index| (format!("gpu-{index}"), index.to_string())));
}

#[test]
fn nodes_labelled_into_scope_together_do_not_outrun_the_budget() {
    let (cluster, nodes) = start(10);
    let spec = json!({"interruptionBudget": {"count": 2}, "nodeSelectors": {"matchLabels": {"pool": "new"}}});
    cluster.apply(&nodewright(OS, one_at_a_time(spec)));
    cluster.wait_complete(OS);
    cluster.kubectl(&["label", "nodes", "--all", "pool=new"]).ok();
    cluster.wait_message("Ready", "10/10 nodes complete");
    cluster.safety().assert_safe(2).assert_reboots(&nodes, 1);
}

#[test]
fn a_node_deleted_in_mid_outage_keeps_its_slot_until_a_retry_and_leaves_the_status() {
    let (cluster, _) = start(2);
    let stuck = cluster.kubelet().hold(on().node("gpu-0"));
    cluster.apply(&nodewright(OS, one_at_a_time(json!({}))));
    cluster.wait_hit(&stuck, 1);
    cluster.delete(NODE, "gpu-0");
    cluster.wait_message("Casualties", "gpu-0 was deleted under the change");
    cluster.settle();
    assert_eq!([cluster.status(OS), cluster.node_status("gpu-1", OS)], ["erroring", "waiting"]);
    cluster.plugin(&["retry", OS]).ok();

    let status = &cluster.wait_complete(OS)["status"];
    assert_eq!(status["nodeStatus"], json!({"gpu-1": "complete"}));
    cluster.wait("its pod to go", || cluster.package_pods().iter().all(|pod| pod["spec"]["nodeName"] != "gpu-0"));
}

#[test]
fn a_node_that_loses_its_labels_and_gains_taints_as_it_reboots_keeps_its_slot_and_finishes() {
    let (cluster, _) = start(2);
    let down = cluster.kubelet().hold_reboot(on().node("gpu-0"));
    let spec = json!({"nodeSelectors": {"matchLabels": {"nvidia.com/gpu.present": "true"}}});
    cluster.apply(&nodewright(OS, one_at_a_time(spec)));
    cluster.wait_hit(&down, 1);
    cluster.label(NODE, "gpu-0", "nvidia.com/gpu.present", None);
    cluster.edit_taints("gpu-0", |taints| taints.push(json!({"key": "example.com/booting", "effect": "NoSchedule"})));
    cluster.settle();
    assert_eq!(cluster.cordoned(), ["gpu-0"]);

    down.release();
    cluster.wait_complete(OS);
    assert_eq!(cluster.kubelet().stages("gpu-0", "kernel"), INSTALL_WITH_INTERRUPT);
    assert_eq!(cluster.taints("gpu-0"), ["example.com/booting"]);
    assert_eq!(cluster.cordoned(), [""; 0]);
    cluster.safety().assert_safe(1);
}

#[test]
fn slots_that_a_lowered_budget_no_longer_covers_are_handed_back_before_any_eviction() {
    let (cluster, nodes) = start(3);
    let jobs: Vec<_> = nodes.iter().map(|node| cluster.add_workload(training(node))).collect();
    cluster.apply(&nodewright(OS, protecting_training(json!({"interruptionBudget": {"count": 3}}))));
    cluster.wait_eq("the cordoned nodes", || cluster.cordoned(), nodes.clone());
    cluster.edit(json!({"interruptionBudget": {"count": 1}}));
    cluster.wait_status(OS, "in_progress");

    let applying = cluster.kubelet().hold(on().stage("apply"));
    jobs.iter().for_each(|job| cluster.delete(POD, job));
    cluster.wait_hit(&applying, 1);
    cluster.wait_eq("how many nodes are cordoned", || cluster.cordoned().len(), 1);
    cluster.settle();
    assert_eq!(cluster.kubelet().runs().into_iter().map(|run| run.node).collect::<BTreeSet<_>>().len(), 1);
    applying.release();
    cluster.wait_complete(OS);
}
