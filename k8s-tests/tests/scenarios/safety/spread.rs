//! A bad change stays within its budget.

use super::*;

/// A policy named `careful` that starts with one node and stops at the first bad batch.
fn add_careful_policy(cluster: &Cluster, budget: usize, growth: &str) {
    let strategy = json!({growth: {"initialBatch": 1, "failureThreshold": 1, "safetyLimit": 100}});
    cluster.apply(&policy("careful", json!({"default": {"budget": {"count": budget}, "strategy": strategy}})));
}

fn careful() -> Value {
    json!({"deploymentPolicy": "careful"})
}

fn a_package_fills_the_disk(pace: Value) {
    let cluster = Cluster::start();
    cluster.add_nodes(5);
    add_careful_policy(&cluster, 1, "fixed");
    let operator = cluster.start_operator();
    cluster.kubelet().fail(on().stage("apply"), 1, "no space left on device");
    cluster.apply(&nodewright(OS, with(json!({"packages": {"motd": plain(json!({}))}}), pace)));
    cluster.wait_message("PackageFailed", "no space left");

    let pressure = json!({"key": "node.kubernetes.io/disk-pressure", "effect": "NoSchedule"});
    cluster.edit_taints("gpu-0", |taints| taints.push(pressure.clone()));
    cluster.settle();
    assert_eq!(reached(&cluster), ["gpu-0"]);
    restart(&cluster, &operator);
    assert_eq!(reached(&cluster), ["gpu-0"]);
    assert_ne!(cluster.status(OS), "complete");
}

#[test]
fn a_taint_does_not_free_the_slot_of_a_failed_node() {
    a_package_fills_the_disk(json!({"interruptionBudget": {"count": 1}}));
}

#[test]
fn a_taint_does_not_hide_a_failed_node_from_its_batch() {
    a_package_fills_the_disk(careful());
}

/// `gpu-0` dies once it is back in service, while the next batch reboots. Returns what keeps it down.
fn the_first_node_dies_after_its_return(cluster: &Cluster, pace: Value, second_batch: &[&str]) -> Rule {
    let rules: Vec<_> = second_batch.iter().map(|node| cluster.kubelet().hold_reboot(on().node(node))).collect();
    cluster.apply(&nodewright(OS, reboots(pace)));
    rules.iter().for_each(|rule| cluster.wait_hit(rule, 1));
    assert!(!cluster.is_cordoned("gpu-0"), "watching a healthy node delays nothing");

    let dead = cluster.kubelet().power_off("gpu-0");
    cluster.settle();
    rules.iter().for_each(Rule::release);
    second_batch.iter().for_each(|node| cluster.wait_node(node, OS, "complete"));
    cluster.settle();
    assert_eq!(reached(cluster), [&["gpu-0"], second_batch].concat());
    assert_eq!([cluster.node_status("gpu-0", OS), cluster.status(OS)], ["erroring"; 2]);
    dead
}

#[test]
fn a_node_that_dies_after_its_return_uses_up_the_default_budget_until_it_recovers() {
    let (cluster, _) = start(6);
    the_first_node_dies_after_its_return(&cluster, json!({}), &["gpu-1"]).release();
    cluster.wait_complete(OS);
}

#[test]
fn a_node_that_dies_after_its_return_stops_a_policy() {
    let (cluster, _) = start(6);
    add_careful_policy(&cluster, 3, "exponential");
    the_first_node_dies_after_its_return(&cluster, careful(), &["gpu-1", "gpu-2"]);
    cluster.wait_condition(OS, "RolloutStopped");
}

#[test]
fn a_node_that_is_deleted_in_mid_reboot_fails_its_batch() {
    let cluster = Cluster::start();
    cluster.add_nodes(5);
    add_careful_policy(&cluster, 10, "fixed");
    let operator = cluster.start_operator();
    let dead = cluster.kubelet().hold_reboot(on());
    cluster.apply(&nodewright(OS, reboots(careful())));
    cluster.wait_hit(&dead, 1);

    cluster.delete(NODE, "gpu-0");
    cluster.settle();
    assert_eq!(reached(&cluster), ["gpu-0"]);
    cluster.wait_condition(OS, "RolloutStopped");
    restart(&cluster, &operator);
    assert_eq!(reached(&cluster), ["gpu-0"]);
    assert_ne!(cluster.status(OS), "complete");
}

#[test]
fn a_node_that_registers_again_keeps_its_slot_meanwhile_and_is_not_rebooted_twice() {
    let cluster = Cluster::start();
    let register = |name: &str| {
        cluster.add_node(GpuNode::new(name).with(json!({"status": {"nodeInfo": {"machineID": name}}})));
    };
    ["gpu-0", "gpu-1", "gpu-2"].into_iter().for_each(register);
    cluster.start_operator();
    let off = cluster.kubelet().hold_reboot(on().node("gpu-0"));
    cluster.apply(&nodewright(OS, one_at_a_time(json!({}))));
    cluster.wait_hit(&off, 1);

    // The cloud's node controller, and then the pod garbage collector.
    cluster.delete(NODE, "gpu-0");
    for pod in cluster.list(POD).iter().filter(|pod| pod["spec"]["nodeName"] == "gpu-0") {
        let path = format!("{}?gracePeriodSeconds=0", POD.path(text(&pod["metadata"]["name"])));
        cluster.request(Method::DELETE, &path, None);
    }
    off.release();
    cluster.settle();
    assert_eq!(reached(&cluster), ["gpu-0"]);

    register("gpu-0");
    cluster.wait_eq("the complete nodes", || cluster.get(NODEWRIGHT, OS)["status"]["completeNodes"].take(), "3/3");
    // Its one reboot ended while it had no Node to show that on.
    cluster.safety().assert_safe(1).assert_reboots(&["gpu-0"], 0).assert_reboots(&["gpu-1", "gpu-2"], 1);
}

#[test]
fn a_config_edit_starts_from_the_first_batch_although_an_ignored_node_never_completed() {
    let (cluster, _) = start(8);
    cluster.label(NODE, "gpu-7", &key("ignore"), Some("true"));
    add_careful_policy(&cluster, 10, "exponential");
    let config = json!({"configMap": {"grub": "1"}, "configInterrupts": {"grub": {"type": "reboot"}}});
    cluster.apply(&nodewright(OS, with(reboots(careful()), json!({"packages": {"kernel": config}}))));
    cluster.wait_eq("the complete nodes", || cluster.get(NODEWRIGHT, OS)["status"]["completeNodes"].take(), "7/8");
    cluster.settle();

    let configuring = cluster.kubelet().hold(on().stage("config"));
    cluster.edit_package("kernel", json!({"configMap": {"grub": "2"}}));
    cluster.wait_hit(&configuring, 1);
    cluster.settle();
    assert_eq!((cluster.cordoned().len(), configuring.hits()), (1, 1));
}
