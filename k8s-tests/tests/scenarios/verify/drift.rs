//! Checks of a package that is installed.

use super::*;

fn installed(nodes: usize, verify: Value) -> (Cluster, Vec<String>) {
    let (cluster, nodes) = start(nodes);
    cluster.apply(&nodewright(OS, verified(verify)));
    cluster.wait_complete(OS);
    (cluster, nodes)
}

#[test]
fn drift_is_reported_within_a_period_in_the_checks_own_words_and_holds_nobody() {
    let (cluster, nodes) = installed(2, json!({"every": "1m"}));
    let drift = cluster.kubelet().fail(checks_on("gpu-1"), NOT_IN_EFFECT, "iommu is off");
    cluster.wait_message("Drifted", "kernel on gpu-1: iommu is off");
    cluster.wait_event("Drifted", "iommu is off");
    assert_eq!(cluster.status(OS), "complete");
    cluster.safety().assert_reboots(&nodes, 1);
    drift.release();
    assert_eq!(check(&cluster, "gpu-1"), "inEffect");
    cluster.wait("the drift to be over", || cluster.condition(OS, "Drifted").is_none());
}

#[test]
fn a_check_costs_four_writes_and_leaves_no_pod() {
    let (cluster, _) = installed(1, json!({}));
    cluster.settle();
    let before = (cluster.operator_writes().len(), cluster.package_pods().len());
    assert_eq!(check(&cluster, "gpu-0"), "inEffect");
    cluster.settle();
    assert_eq!((cluster.operator_writes().len(), cluster.package_pods().len()), (before.0 + 4, before.1));
}

#[test]
fn a_check_that_cannot_run_is_neither_drift_nor_a_pass() {
    let (cluster, nodes) = installed(4, json!({"repair": true}));
    let kubelet = cluster.kubelet();
    kubelet.refuse(checks_on("gpu-0"), "OutOfcpu");
    kubelet.fail_pull(checks_on("gpu-1"));
    kubelet.fail(checks_on("gpu-2"), 137, "");
    let _down = kubelet.power_off("gpu-3");
    cluster.wait("gpu-3 to be down", || {
        cluster.get(NODE, "gpu-3")["status"]["conditions"].to_string().contains("Unknown")
    });
    for (node, words) in nodes.iter().zip(["OutOfcpu", "ImagePullBackOff", "code 137", "not Ready"]) {
        assert_eq!(check(&cluster, node), "unknown");
        cluster.wait_message("Unverified", words);
    }
    assert_eq!(cluster.condition(OS, "Drifted"), None);
    cluster.safety().assert_reboots(&nodes, 1);
}

#[test]
fn a_repair_runs_every_step_again_within_the_budget_and_is_not_repeated_for_drift_that_returns() {
    let (cluster, nodes) = installed(3, json!({"repair": true}));
    cluster.kubelet().fail(checks_on("gpu-0").times(1), NOT_IN_EFFECT, "edited by hand");
    cluster.kubelet().fail(checks_on("gpu-1"), NOT_IN_EFFECT, "another tool puts it back");
    nodes.iter().for_each(|node| cluster.annotate(NODE, node, &key("verify_os"), Some("true")));
    for node in &nodes[..2] {
        cluster.wait_eq("the history", || history(&cluster, node), ["install 1.0.0", "repair 1.0.0"]);
        let applied = cluster.kubelet().runs_of(on().node(node).stage("apply"));
        assert_eq!(
            Vec::from_iter(applied.iter().map(|run| run.env.contains_key("OVERLAY_ALWAYS_RUN_STEP"))),
            [false, true]
        );
    }
    cluster.wait_complete(OS);
    cluster.wait_message("Drifted", "another tool puts it back");
    assert_eq!([check(&cluster, "gpu-0"), check(&cluster, "gpu-1")], ["inEffect", "notInEffect"]);
    cluster.settle();
    cluster.safety().assert_safe(1).assert_reboots(&nodes[..2], 2).assert_reboots(&nodes[2..], 1);
}

#[test]
fn taking_verify_out_calls_off_a_repair_that_has_not_begun() {
    let (cluster, nodes) = installed(1, json!({"repair": true}));
    cluster.edit(json!({"podNonInterruptLabels": {"matchLabels": {"job": "training"}}}));
    cluster.add_workload(Workload::new("train", "gpu-0").label("job", "training"));
    cluster.wait_complete(OS);
    cluster.kubelet().fail(checks_on("gpu-0"), NOT_IN_EFFECT, "a false alarm");
    assert_eq!(check(&cluster, "gpu-0"), "notInEffect");
    cluster.wait("the node to wait for its job", || cluster.is_cordoned("gpu-0"));
    cluster.edit_package("kernel", json!({"verify": null}));
    cluster.wait_complete(OS);
    assert!(!cluster.is_cordoned("gpu-0"));
    cluster.safety().assert_reboots(&nodes, 1);
}

#[test]
fn a_check_that_hangs_does_not_hold_up_a_rollout() {
    let (cluster, nodes) = installed(1, json!({}));
    let hanging = cluster.kubelet().hold(checks_on("gpu-0"));
    cluster.annotate(NODE, "gpu-0", &key("verify_os"), Some("true"));
    cluster.wait_hit(&hanging, 1);
    cluster.apply(&nodewright("other", one_at_a_time(json!({}))));
    cluster.wait_complete("other");
    cluster.wait_message("Unverified", "the node is being changed");
    cluster.safety().assert_reboots(&nodes, 2);
}
