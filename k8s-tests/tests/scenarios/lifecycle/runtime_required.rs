//! The taint that keeps workloads off a node until its packages are in, and applying them again after a reboot.

use super::*;

const TAINT: &str = "nodewright.nvidia.com";

fn gating(name: &str, more: Value) -> Value {
    nodewright(name, with(json!({"runtimeRequired": true, "packages": {"tool": package("1.0.0")}}), more))
}

fn tainted(name: &str) -> GpuNode {
    GpuNode::new(name).taint(TAINT, "runtime-required", "NoSchedule")
}

/// Whether each stored version of the node had the taint, without repeats.
fn taint_history(cluster: &Cluster, node: &str) -> Vec<bool> {
    let versions =
        cluster.history(NODE).into_iter().filter(|change| change.name == node).filter_map(|change| change.object);
    let mut history: Vec<_> =
        versions.map(|node| node["spec"]["taints"].to_string().contains("runtime-required")).collect();
    history.dedup();
    history
}

#[test]
fn the_configured_and_the_legacy_taint_go_once_every_gating_nodewright_is_complete_there() {
    let cluster = Cluster::start();
    let pool =
        |node: GpuNode| cluster.add_node(node.label("pool", "gpu").taint("example.com", "unready", "NoSchedule"));
    pool(GpuNode::new("quick").taint("skyhook.nvidia.com", "runtime-required", "NoSchedule"));
    pool(GpuNode::new("slow").taint("dedicated", "research", "NoSchedule"));
    cluster.add_node(GpuNode::new("unselected").taint("example.com", "unready", "NoSchedule"));
    let slow = cluster.kubelet().hold(on().resource("second").node("slow"));
    cluster.kubelet().hold(on().resource("zz-optional"));
    let spec = json!({"nodeSelectors": {"matchLabels": {"pool": "gpu"}}, "additionalTolerations": [{"key": "dedicated", "operator": "Exists"}]});
    cluster.apply(&gating("first", spec.clone()));
    cluster.apply(&gating("second", spec.clone()));
    cluster.apply(&gating("zz-optional", with(spec, json!({"runtimeRequired": false}))));
    cluster.operator().env("RUNTIME_REQUIRED_TAINT", "example.com=unready:NoSchedule").start();

    cluster.wait_eq("quick's taints", || cluster.taints("quick"), [""; 0]);
    cluster.wait_hit(&slow, 1);
    assert_eq!(cluster.taints("slow"), ["dedicated", "example.com"]);
    slow.release();
    cluster.wait_eq("slow's taints", || cluster.taints("slow"), ["dedicated"]);
    assert_eq!(cluster.taints("unselected"), ["example.com"]);
}

#[test]
fn a_new_node_is_tainted_in_the_first_write_and_never_again() {
    let (cluster, _) = start(0);
    let automatic = || json!({"autoTaintNewNodes": true});
    cluster.apply(&gating(OS, automatic()));
    cluster.wait_complete(OS);
    let node = cluster.add_node(GpuNode::new("fresh"));
    cluster.wait_node(&node, OS, "complete");
    let marked = |node: &Value| node["metadata"]["annotations"].to_string().contains("nodewright");
    let first = cluster.history(NODE).into_iter().filter_map(|change| change.object).find(marked).unwrap();
    assert_eq!(first["spec"]["taints"][0]["key"], TAINT);
    assert_eq!(first["metadata"]["annotations"][key("autoTaint_nodewright.nvidia.com")], "true");

    cluster.apply(&gating("second", automatic()));
    cluster.wait_complete("second");
    cluster.plugin(&["reset", OS, "--confirm"]).ok();
    cluster
        .wait("the package to run again", || cluster.kubelet().runs_of(on().resource(OS).stage("config")).len() == 2);
    cluster.wait_node(&node, OS, "complete");
    assert_eq!(taint_history(&cluster, &node), [false, true, false]);
}

#[test]
fn a_node_that_any_nodewright_has_touched_is_not_new_even_after_that_one_is_gone() {
    let (cluster, _) = start(1);
    cluster.add_workload(training("gpu-0"));
    cluster.apply(&nodewright(OS, protecting_training(json!({}))));
    cluster.wait_node("gpu-0", OS, "in_progress");
    cluster.delete(NODEWRIGHT, OS);
    cluster.wait_gone(NODEWRIGHT, OS);
    cluster.apply(&gating("later", json!({"autoTaintNewNodes": true})));
    cluster.wait_complete("later");
    assert_eq!(taint_history(&cluster, "gpu-0"), [false]);
}

#[test]
fn taints_that_others_change_at_the_same_moment_are_neither_lost_nor_brought_back() {
    let (cluster, _) = start(0);
    let node = cluster.add_node(tainted("busy"));
    cluster.apply(&gating(OS, json!({"additionalTolerations": [{"operator": "Exists"}]})));
    let mut added = Vec::new();
    cluster.wait("the runtime-required taint to go", || {
        added.push(format!("example.com/mark-{}", added.len()));
        cluster.edit_taints(&node, |taints| taints.push(json!({"key": added.last(), "effect": "NoSchedule"})));
        !cluster.taints(&node).iter().any(|key| key == TAINT)
    });
    cluster.wait_complete(OS);
    assert_eq!(cluster.taints(&node), added);
}

#[test]
fn the_cordon_that_replaces_the_taint_is_the_admins_to_lift() {
    let (cluster, _) = start(1);
    let node = cluster.add_node(tainted("fresh"));
    cluster.apply(&gating(OS, json!({"runtimeRequiredCordonAfter": true})));
    cluster.wait_complete(OS);
    cluster.apply(&nodewright("reboot", one_at_a_time(json!({}))));
    cluster.wait_complete("reboot");
    assert_eq!((cluster.cordoned(), cluster.taints(&node).len()), (vec![node.clone()], 0));
    let is_usable = |node: &Value| node["spec"]["unschedulable"] != true && !node["spec"].to_string().contains(TAINT);
    assert!(
        !cluster
            .history(NODE)
            .iter()
            .any(|change| change.name == node && change.object.as_ref().is_some_and(is_usable))
    );

    cluster.kubectl(&["uncordon", &node]).ok();
    cluster.wait_eq("the marker", || cluster.node_annotation(&node, &key("runtimeRequiredCordon")), None);
}

#[test]
fn empty_new_nodes_reboot_together_while_nodes_in_service_keep_to_the_default_budget() {
    let (cluster, _) = start(2);
    let fresh: Vec<_> = (0..4).map(|index| cluster.add_node(tainted(&format!("new-{index}")))).collect();
    let used = cluster.add_node(tainted("used"));
    cluster.add_workload(Workload::new("web", &used));
    let down = cluster.kubelet().hold_reboot(on());
    cluster.apply(&gating(OS, json!({"packages": {"tool": rebooting(json!({}))}})));
    cluster.wait_hit(&down, 5);
    cluster.settle();
    assert_eq!(cluster.cordoned(), [&["gpu-0".to_owned()], &fresh[..]].concat());
    down.release();
    cluster.wait_complete(OS);
}

#[test]
fn by_default_a_reboot_applies_nothing_again() {
    let (cluster, _) = start(1);
    cluster.apply(&gating(OS, json!({"autoTaintNewNodes": true})));
    let before = cluster.wait_complete(OS)["status"]["nodeBootIds"].take();
    cluster.kubelet().reboot("gpu-0");
    cluster.wait("the new boot ID", || cluster.get(NODEWRIGHT, OS)["status"]["nodeBootIds"] != before);
    cluster.settle();
    assert_eq!(cluster.kubelet().run_count(), 2);
}

#[test]
fn reapplying_restores_the_taint_with_the_reset_and_never_loops_on_our_own_reboot() {
    let cluster = Cluster::start();
    let nodes = cluster.add_nodes(1);
    cluster.operator().env("REAPPLY_ON_REBOOT", "true").start();
    cluster.apply(&gating(OS, json!({"autoTaintNewNodes": true, "packages": {"tool": rebooting(json!({}))}})));
    cluster.wait_complete(OS);
    let again = ["apply", "config", "post-interrupt"];
    assert_eq!(cluster.kubelet().stages("gpu-0", "tool"), [&INSTALL_WITH_INTERRUPT[..3], &again].concat());

    let applying = cluster.kubelet().hold(on().stage("apply"));
    cluster.kubelet().reboot("gpu-0");
    cluster.wait_hit(&applying, 1);
    assert_eq!(cluster.taints("gpu-0"), [TAINT]);
    cluster.wait_event("Reboot", "detected reboot");
    applying.release();
    cluster.wait_eq("the taints", || cluster.taints("gpu-0"), [""; 0]);
    assert_eq!(cluster.kubelet().stages("gpu-0", "tool")[6..], again);
    cluster.safety().assert_safe(1).assert_reboots(&nodes, 2);
    let is_reset_untainted = |node: &Value| {
        node["metadata"]["annotations"][key("nodeState_os")] == "{}" && !node["spec"].to_string().contains(TAINT)
    };
    assert!(!cluster.history(NODE).iter().filter_map(|change| change.object.as_ref()).any(is_reset_untainted));
}

#[test]
fn a_node_that_a_skyhook_has_touched_is_not_new() {
    let (cluster, _) = start(0);
    let node = cluster.add_node(GpuNode::new("veteran").annotation("skyhook.nvidia.com/version_gone", "v0.15.0"));
    cluster.apply(&gating(OS, json!({"autoTaintNewNodes": true})));
    cluster.wait_node(&node, OS, "complete");
    assert_eq!(taint_history(&cluster, &node), [false]);
}

#[test]
fn one_node_is_gated_again_by_hand_without_repeating_other_nodewrights() {
    let (cluster, _) = start(1);
    for name in [OS, "other"] {
        cluster.apply(&gating(name, json!({})));
        cluster.wait_complete(name);
    }
    let applying = cluster.kubelet().hold(on().stage("apply"));
    cluster.plugin(&["node", "ignore", "gpu-0"]).ok();
    cluster.plugin(&["node", "reset", "gpu-0", "--nodewright", OS, "--confirm"]).ok();
    cluster.kubectl(&["taint", "node", "gpu-0", &format!("{TAINT}=runtime-required:NoSchedule")]).ok();
    cluster.plugin(&["node", "unignore", "gpu-0"]).ok();
    cluster.wait_hit(&applying, 1);
    assert_eq!(cluster.taints("gpu-0"), [TAINT]);

    applying.release();
    cluster.wait_eq("the taints", || cluster.taints("gpu-0"), [""; 0]);
    assert_eq!([OS, "other"].map(|name| cluster.kubelet().runs_of(on().resource(name)).len()), [4, 2]);
}

#[test]
fn a_paused_or_disabled_nodewright_still_holds_the_taint() {
    let (cluster, _) = start(0);
    let node = cluster.add_node(tainted("fresh"));
    let control = |name: &str| json!({"metadata": {"annotations": {key(name): "true"}}});
    cluster.apply(&with(gating("zz-held", json!({})), control("pause")));
    cluster.apply(&gating(OS, json!({})));
    cluster.wait_complete(OS);
    cluster.apply(&with(gating("zz-held", json!({})), control("disable")));
    cluster.wait_node(&node, "zz-held", "disabled");
    assert_eq!(taint_history(&cluster, &node), [true]);

    cluster.apply(&gating("zz-held", json!({})));
    cluster.wait_eq("the taints", || cluster.taints(&node), [""; 0]);
}
