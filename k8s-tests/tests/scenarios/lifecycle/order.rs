//! The order of packages and of NodeWrights, and holding them back.

use super::*;

fn simple(name: &str, more: Value) -> Value {
    nodewright(name, with(json!({"packages": {"tool": package("1.0.0")}}), more))
}

#[test]
fn every_package_whose_dependencies_are_done_runs_beside_the_others() {
    let (cluster, _) = start(1);
    let slow = cluster.kubelet().hold(on().package("middle"));
    let after = |name: &str| plain(json!({"dependsOn": {name: "1.0.0"}}));
    let packages = json!({"base": package("1.0.0"), "middle": after("base"), "top": after("middle")});
    cluster.apply(&nodewright(OS, json!({"packages": packages})));
    cluster.wait_hit(&slow, 1);
    cluster.edit_package("loner", package("1.0.0"));
    cluster.wait_eq("the loner's entry", || cluster.entry("gpu-0", "loner|1.0.0"), "config complete");
    assert_eq!(cluster.entry("gpu-0", "top|1.0.0"), "");
    slow.release();
    cluster.wait_complete(OS);
}

#[test]
fn a_dependency_cycle_is_reported_and_runs_nothing() {
    let (cluster, _) = start(1);
    let after = |name: &str| plain(json!({"dependsOn": {name: "1.0.0"}}));
    cluster.apply(&nodewright(OS, json!({"packages": {"egg": after("hen"), "hen": after("egg")}})));
    assert_eq!(cluster.wait_message("DependencyGraphInvalid", "egg")["reason"], "InvalidDependencies");
    assert_eq!(cluster.kubelet().run_count(), 0);
}

#[test]
fn serial_packages_run_one_at_a_time_and_still_share_their_reboot() {
    let (cluster, nodes) = start(1);
    let packages = json!({"aa": rebooting(json!({})), "bb": package("1.0.0"), "cc": rebooting(json!({}))});
    let first = cluster.kubelet().hold(on().package("aa").stage("apply"));
    cluster.apply(&nodewright(OS, json!({"serial": true, "packages": packages})));
    cluster.wait_hit(&first, 1);
    cluster.settle();
    first.release();
    cluster.wait_complete(OS);
    let order: Vec<_> = cluster.kubelet().runs().into_iter().map(|run| run.package).collect();
    assert_eq!(order, ["aa", "aa", "bb", "bb", "cc", "cc", "aa", "aa", "cc"]);
    cluster.safety().assert_reboots(&nodes, 1);
}

#[test]
fn a_later_nodewright_follows_node_by_node_and_takes_no_slot_while_it_waits() {
    let (cluster, _) = start(2);
    let slow = cluster.kubelet().hold(on().resource("zz-first").node("gpu-0"));
    cluster.apply(&simple("zz-first", json!({"priority": 1, "interruptionBudget": {"count": 2}})));
    cluster.apply(&simple("aa-second", json!({"priority": 2, "interruptionBudget": {"count": 1}})));
    cluster.apply(&simple("bb-third", json!({"priority": 2})));

    cluster.wait_node("gpu-1", "bb-third", "complete");
    cluster.wait_status("aa-second", "waiting");
    cluster.wait_node("gpu-0", "aa-second", "waiting");
    assert_eq!(["gpu-0", "gpu-1"].map(|node| cluster.node_label(node, "status")), ["in_progress", "complete"]);
    assert_eq!(["gpu-0", "gpu-1"].map(|node| cluster.node_label(node, "bootstrapped")), [Value::Null, "true".into()]);
    slow.release();
    cluster.wait_complete("bb-third");
    let order: Vec<_> =
        cluster.kubelet().runs_of(on().node("gpu-0").stage("apply")).into_iter().map(|run| run.resource).collect();
    assert_eq!(order, ["zz-first", "aa-second", "bb-third"]);
}

#[test]
fn sequencing_all_holds_later_nodewrights_everywhere_unless_it_is_disabled() {
    let (cluster, _) = start(2);
    let slow = cluster.kubelet().hold(on().resource("first"));
    let only_one = json!({"matchLabels": {"kubernetes.io/hostname": "gpu-0"}});
    cluster.apply(&simple("first", json!({"priority": 1, "sequencing": "all", "nodeSelectors": only_one})));
    cluster.wait_hit(&slow, 1);
    cluster.apply(&simple("second", json!({})));
    cluster.wait_status("second", "waiting");
    cluster.wait_node("gpu-1", "second", "waiting");

    cluster.annotate(NODEWRIGHT, "first", &key("disable"), Some("true"));
    cluster.wait_complete("second");
    cluster.wait_status("first", "disabled");
    slow.release();
    cluster.wait_complete("first");
}

#[test]
fn a_pause_lets_running_steps_finish_starts_nothing_and_holds_later_nodewrights() {
    let (cluster, nodes) = start(2);
    let applying = cluster.kubelet().hold(on().stage("apply").times(1));
    cluster.apply(&nodewright(OS, one_at_a_time(json!({"priority": 1}))));
    cluster.apply(&simple("later", json!({})));
    cluster.wait_hit(&applying, 1);
    cluster.annotate(NODEWRIGHT, OS, &key("pause"), Some("true"));
    cluster.wait_status(OS, "paused");
    applying.release();

    cluster.wait_eq("the entry", || cluster.entry("gpu-0", "kernel|1.0.0"), "config complete");
    cluster.assert_quiet();
    assert_eq!(cluster.kubelet().run_count(), 2);
    assert_eq!([cluster.node_status("gpu-1", OS), cluster.status("later")], ["paused", "waiting"]);
    assert_eq!(cluster.cordoned(), ["gpu-0"]);

    cluster.annotate(NODEWRIGHT, OS, &key("pause"), None);
    cluster.wait_complete("later");
    assert_eq!(cluster.kubelet().stages("gpu-0", "kernel"), INSTALL_WITH_INTERRUPT);
    cluster.safety().assert_safe(1).assert_reboots(&nodes, 1);
}

#[test]
fn a_nodewright_may_select_nodes_by_the_status_label_of_another() {
    let (cluster, _) = start(1);
    cluster.apply(&simple("follower", json!({"nodeSelectors": {"matchLabels": {key("status_leader"): "complete"}}})));
    assert_eq!(cluster.wait_complete("follower")["status"]["completeNodes"], "0/0");
    cluster.apply(&simple("leader", json!({})));
    cluster.wait_node("gpu-0", "follower", "complete");
}
