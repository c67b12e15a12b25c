//! Racks, return to service, maintenance windows, the fleet's ceiling and autoscalers.

use super::*;

const CLIQUE: &str = "nvidia.com/gpu.clique";

fn add_rack(cluster: &Cluster, rack: &str, size: usize) -> Vec<String> {
    (0..size).map(|index| cluster.add_node(GpuNode::new(&format!("{rack}-{index}")).rack(rack))).collect()
}

#[test]
fn a_rack_goes_down_whole_comes_back_whole_and_never_under_a_training_job() {
    let cluster = Cluster::start();
    let (busy, free) = (add_rack(&cluster, "a", 3), add_rack(&cluster, "b", 3));
    cluster.add_node(GpuNode::new("b-ignored").rack("b").label(&key("ignore"), "true"));
    let job = cluster.add_workload(training("a-1"));
    let operator = cluster.start_operator();
    let straggler = cluster.kubelet().hold_reboot(on().node("b-2"));
    cluster.apply(&nodewright(OS, protecting_training(json!({"topologyKey": CLIQUE}))));

    cluster.wait_eq("b-0's entry", || cluster.entry("b-0", "kernel|1.0.0"), "post-interrupt complete");
    operator.restart();
    cluster.settle();
    assert_eq!(cluster.cordoned(), free);
    let counted = &cluster.get(NODEWRIGHT, OS)["status"]["compartmentStatuses"]["__default__"];
    assert_eq!([&counted["matched"], &counted["inProgress"]], [2, 1]);

    straggler.release();
    cluster.wait_message("WaitingForDomain", "protected pod default/train-a-1 runs on a-1");
    cluster.wait_eq("the cordoned nodes", || cluster.cordoned(), busy.clone());
    cluster.settle();
    cluster.safety().assert_reboots(&busy, 0);
    cluster.delete(POD, &job);
    cluster.wait_eq("the count", || cluster.get(NODEWRIGHT, OS)["status"]["completeNodes"].take(), "6/7");
    let safety = cluster.safety();
    safety.assert_safe(3).assert_reboots(&busy, 1).assert_reboots(&free, 1).assert_reboots(&["b-ignored"], 0);
    assert!(safety.cordoned.iter().all(|nodes| nodes.first().map(|it| &it[..1]) == nodes.last().map(|it| &it[..1])));
}

#[test]
fn a_rack_waits_until_every_member_is_clear_of_earlier_nodewrights() {
    let (cluster, _) = start(0);
    add_rack(&cluster, "a", 2);
    let slow = cluster.kubelet().hold(on().resource("earlier").node("a-1"));
    cluster.apply(&nodewright("earlier", json!({"priority": 1, "packages": {"tool": package("1.0.0")}})));
    cluster.apply(&nodewright(OS, one_at_a_time(json!({"topologyKey": CLIQUE}))));
    cluster.wait_message("WaitingForDomain", "a-1, in the same domain, waits for NodeWright earlier");
    assert_eq!(cluster.cordoned(), [""; 0]);
    slow.release();
    cluster.wait_complete(OS);
}

#[test]
fn a_node_that_returns_without_a_gpu_stays_out_until_it_is_whole_and_healthy() {
    let cluster = Cluster::start();
    cluster.add_nodes(2);
    let operator = cluster.start_operator();
    let report = |node: &str, status: Value| {
        let patch = json!({"status": status}).to_string();
        cluster.kubectl(&["patch", "node", node, "--subresource=status", "--patch", &patch]).ok();
    };
    let report_healthy =
        |node| cluster.kubelet().report_condition(node, "GpuHealthy", "True", &k8s_tests::fixtures::now());
    // This node's checker does not report again after the reboot.
    cluster.kubelet().report_condition("gpu-1", "GpuHealthy", "True", "2020-01-01T00:00:00Z");
    let down = cluster.kubelet().hold_reboot(on().node("gpu-0"));
    let rules = json!({"allocatable": ["nvidia.com/gpu"], "conditions": [{"type": "GpuHealthy", "status": "True"}], "soak": "1h", "timeout": "2s"});
    cluster.apply(&nodewright(OS, one_at_a_time(json!({"returnToService": rules}))));
    cluster.wait_hit(&down, 1);
    report("gpu-0", json!({"allocatable": {"nvidia.com/gpu": "3"}}));
    operator.restart();
    down.release();

    cluster.wait_status(OS, "erroring");
    let out = cluster.wait_message("NotBackInService", "allocatable nvidia.com/gpu is 3, and was 4 before the change");
    assert_eq!(out["reason"], "TimedOut");
    report("gpu-0", json!({"allocatable": {"nvidia.com/gpu": "4"}}));
    cluster.wait_message("NotBackInService", "gpu-0: condition GpuHealthy is absent, not True");
    report_healthy("gpu-0");
    cluster.wait_message("NotBackInService", "gpu-0: soaking since");
    assert_eq!(cluster.cordoned(), ["gpu-0"]);

    cluster.edit(json!({"returnToService": {"soak": "2s"}}));
    cluster.wait_message("NotBackInService", "gpu-1: condition GpuHealthy has not been reported since the reboot");
    report_healthy("gpu-1");
    cluster.wait_complete(OS);
    cluster.safety().assert_safe(1);
}

/// A daily window that last opened this many minutes ago.
fn daily_window(minutes_ago: i64, duration: &str) -> Value {
    let start = (jiff::Timestamp::now() - jiff::SignedDuration::from_mins(minutes_ago)).in_tz("Asia/Kolkata").unwrap();
    let schedule = format!("{} {} * * *", start.minute(), start.hour());
    json!({"maintenanceWindows": [{"schedule": schedule, "duration": duration, "timeZone": "Asia/Kolkata"}]})
}

#[test]
fn disruptive_work_starts_only_in_a_window_and_only_a_drain_that_has_begun_outlasts_it() {
    let cluster = Cluster::start();
    cluster.add_nodes(3);
    cluster.add_node(GpuNode::new("new").taint("nodewright.nvidia.com", "runtime-required", "NoSchedule"));
    // The younger job goes first, and in a tie the older node.
    for node in ["gpu-2", "gpu-1"] {
        cluster.add_workload(training(node));
    }
    let operator = cluster.start_operator();
    let spec = json!({"runtimeRequired": true, "interruptionBudget": {"count": 2}});
    cluster.apply(&nodewright(OS, protecting_training(with(spec, daily_window(120, "1h")))));

    cluster.wait_node("new", OS, "complete");
    let opening = cluster.wait_status(OS, "waiting")["status"]["nextMaintenanceWindow"].take();
    cluster.wait_message("WaitingForWindow", text(&opening));
    let hours = text(&opening).parse::<jiff::Timestamp>().unwrap().duration_since(jiff::Timestamp::now()).as_hours();
    assert_eq!((hours, cluster.cordoned().len()), (21, 0));

    let down = cluster.kubelet().hold_reboot(on());
    cluster.edit(daily_window(120, "3h"));
    cluster.wait_hit(&down, 1);
    cluster.wait_eq("the cordoned nodes", || cluster.cordoned(), ["gpu-0", "gpu-1"]);
    operator.kill();
    cluster.edit(daily_window(120, "1h"));
    operator.respawn();
    cluster.wait_eq("the cordoned nodes", || cluster.cordoned(), ["gpu-0"]);
    down.release();
    cluster.wait_node("gpu-0", OS, "complete");
    cluster.wait_status(OS, "waiting");
    assert_eq!(cluster.cordoned(), [""; 0]);
}

#[test]
fn one_ceiling_covers_all_nodewrights_and_counts_nodes_that_others_took_out() {
    let cluster = Cluster::start();
    let nodes = [add_rack(&cluster, "a", 2), add_rack(&cluster, "b", 2)].concat();
    for name in ["sick-0", "sick-1"] {
        cluster.add_node(GpuNode::new(name).rack("a").cordoned());
    }
    let operator = cluster.operator().env("MAX_UNAVAILABLE", "2").start();
    for (name, rack) in [(OS, "a"), ("other", "b")] {
        let spec = json!({"interruptionBudget": {"count": 4}, "nodeSelectors": {"matchLabels": {CLIQUE: rack}}});
        cluster.apply(&nodewright(name, one_at_a_time(spec)));
    }

    cluster.wait_node("sick-1", OS, "complete");
    cluster.wait_message("MaxUnavailableReached", "allows only 2 node(s)");
    operator.restart();
    cluster.settle();
    cluster.safety().assert_reboots(&nodes, 0);
    cluster.kubectl(&["uncordon", "sick-0"]).ok();
    cluster.wait_complete(OS);
    cluster.wait_complete("other");
    cluster.safety().assert_safe(1).assert_reboots(&nodes, 1);
}

#[test]
fn a_rack_larger_than_the_ceiling_is_reported_and_holds_up_no_smaller_one() {
    let cluster = Cluster::start();
    let (large, small) = (add_rack(&cluster, "a", 3), add_rack(&cluster, "b", 2));
    cluster.operator().env("MAX_UNAVAILABLE", "40%").start();
    cluster.apply(&nodewright(OS, one_at_a_time(json!({"topologyKey": CLIQUE}))));
    let condition = cluster.wait_message("MaxUnavailableReached", "domain a needs 3 nodes out at once");
    assert_eq!(condition["reason"], "DomainTooLarge");
    cluster.wait_eq("the count", || cluster.get(NODEWRIGHT, OS)["status"]["completeNodes"].take(), "2/5");
    cluster.safety().assert_safe(2).assert_reboots(&small, 1).assert_reboots(&large, 0);
}

#[test]
fn autoscalers_are_held_off_while_we_hold_the_cordon_and_only_our_marks_are_removed() {
    const GUARDS: [&str; 2] = ["cluster-autoscaler.kubernetes.io/scale-down-disabled", "karpenter.sh/do-not-disrupt"];
    let cluster = Cluster::start();
    let node = cluster.add_node(GpuNode::new("pinned").annotation(GUARDS[1], "true"));
    let guards = || GUARDS.map(|guard| cluster.node_annotation(&node, guard).is_some_and(|value| value == "true"));
    let operator = cluster.start_operator();
    let down = cluster.kubelet().hold_reboot(on());
    cluster.apply(&nodewright(OS, one_at_a_time(json!({}))));
    cluster.wait_hit(&down, 1);
    assert_eq!(guards(), [true, true]);
    operator.restart();
    down.release();
    cluster.wait_complete(OS);
    assert_eq!(guards(), [false, true]);
}
