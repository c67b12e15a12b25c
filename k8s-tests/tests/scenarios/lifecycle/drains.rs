//! What a drain evicts, waits for and leaves alone.

use super::*;

#[test]
fn a_node_is_drained_only_when_its_pods_are_gone_and_exempt_pods_stay() {
    let (cluster, _) = start(1);
    let tolerant = json!({"spec": {"tolerations": [{"operator": "Exists"}]}});
    let mirror = json!({"metadata": {"annotations": {"kubernetes.io/config.mirror": "1"}}});
    let exempt = [
        Workload::new("daemon", "gpu-0").daemon_set(),
        Workload::new("tolerant", "gpu-0").with(tolerant),
        Workload::new("static", "gpu-0").unmanaged().with(mirror),
        // As our own pods look once admission has rewritten their tolerations.
        Workload::new("ours", "gpu-0")
            .unmanaged()
            .namespace(NAMESPACE)
            .label(&key("name"), "x")
            .label(&key("package"), "x-1"),
    ]
    .map(|pod| cluster.add_workload(pod));
    let system = cluster.add_workload(Workload::new("dns", "gpu-0").namespace("kube-system").empty_dir());
    let slow = cluster.kubelet().hold_deletion(on().pod("dns"));
    cluster.apply(&nodewright(OS, one_at_a_time(json!({"drainConfig": {"gracePeriod": "41500ms"}}))));

    cluster.wait_hit(&slow, 1);
    cluster.settle();
    assert_eq!(cluster.get(POD, &system)["metadata"]["deletionGracePeriodSeconds"], 42);
    assert!(cluster.node_annotation("gpu-0", &key("drainStart_os")).is_some());
    assert_eq!(cluster.kubelet().run_count(), 0);
    cluster.wait_event("Drain", "draining node [gpu-0]");

    slow.release();
    cluster.wait_complete(OS);
    assert_eq!(cluster.evictions(), 1);
    assert!(exempt.iter().all(|pod| cluster.find(POD, pod).is_some()));
    assert_eq!(cluster.node_annotation("gpu-0", &key("drainStart_os")), None);
}

#[test]
fn a_pod_that_nothing_would_recreate_and_emptydir_data_block_by_name_until_allowed() {
    let (cluster, _) = start(1);
    cluster.add_workload(Workload::new("notebook", "gpu-0").unmanaged());
    cluster.add_workload(Workload::new("cache", "gpu-0").empty_dir());
    cluster.apply(&nodewright(OS, one_at_a_time(json!({"drainConfig": {"deleteEmptyDirData": false}}))));

    let blocked = cluster.wait_message("DrainBlocked", "default/notebook on gpu-0: UnmanagedPod (since 20");
    assert_eq!(blocked["reason"], "MultipleCauses");
    let recorded: Value =
        serde_json::from_str(&cluster.node_annotation("gpu-0", &key("drainBlocked_os")).unwrap()).unwrap();
    assert_eq!(recorded[0], json!({"namespace": "default", "name": "cache", "reason": "EmptyDirData"}));
    assert_eq!(cluster.evictions(), 0);

    cluster.edit(json!({"drainConfig": {"force": true}}));
    cluster.wait_eq("the reason", || cluster.wait_condition(OS, "DrainBlocked")["reason"].clone(), "EmptyDirData");
    cluster.edit(json!({"drainConfig": {"deleteEmptyDirData": true}}));
    cluster.wait_complete(OS);
    assert_eq!(cluster.condition(OS, "DrainBlocked"), None);
    cluster.safety().assert_safe(1);
}

#[test]
fn daemon_set_pods_are_evicted_when_asked_for() {
    let (cluster, _) = start(1);
    let daemon = cluster.add_workload(Workload::new("daemon", "gpu-0").daemon_set());
    cluster.apply(&nodewright(OS, one_at_a_time(json!({"drainConfig": {"ignoreDaemonSets": false}}))));
    cluster.wait_complete(OS);
    assert_eq!(cluster.find(POD, &daemon), None);
}

/// A pod on gpu-0 whose PodDisruptionBudget allows no disruption.
fn add_guarded_pod(cluster: &Cluster) -> String {
    cluster.start_controllers();
    let pod = cluster.add_workload(Workload::new("db", "gpu-0").label("app", "db"));
    cluster.apply(&json!({
        "apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "quorum", "namespace": "default"},
        "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "db"}}},
    }));
    cluster.wait("the budget's status", || cluster.get(PDB, "default/quorum")["status"]["currentHealthy"] == 1);
    pod
}

#[test]
fn a_pod_disruption_budget_is_a_paced_wait_that_holds_only_its_node() {
    let (cluster, _) = start(3);
    add_guarded_pod(&cluster);
    cluster.apply(&nodewright(OS, one_at_a_time(json!({"interruptionBudget": {"count": 2}}))));

    let blocked = cluster.wait_message("DrainBlocked", "default/db on gpu-0: The disruption budget quorum");
    assert_eq!(blocked["reason"], "PodDisruptionBudget");
    cluster.wait_node("gpu-2", OS, "complete");
    assert_eq!(cluster.node_status("gpu-0", OS), "in_progress");
    // A wait that polled would try again on each of these.
    let before = cluster.evictions();
    (0..20).for_each(|round| cluster.label(NODE, "gpu-0", "example.com/round", Some(&round.to_string())));
    cluster.settle();
    assert!(cluster.evictions() - before < 5);

    cluster.patch(PDB, "default/quorum", json!({"spec": {"minAvailable": 0}}));
    cluster.wait_complete(OS);
    cluster.safety().assert_safe(2);
}

#[test]
fn a_drain_that_times_out_keeps_its_cordon_and_goes_on_when_the_pods_leave() {
    let (cluster, _) = start(1);
    let pod = add_guarded_pod(&cluster);
    cluster.apply(&nodewright(OS, one_at_a_time(json!({"drainConfig": {"timeout": "1s"}}))));
    cluster.wait_status(OS, "erroring");
    cluster.wait_event("Drain", "drain timed out after 1s");
    cluster.wait_message("DrainBlocked", "timed out");
    assert_eq!(cluster.cordoned(), ["gpu-0"]);
    cluster.assert_quiet();

    cluster.delete(POD, &pod);
    cluster.wait_complete(OS);
}

#[test]
fn disabling_eviction_deletes_pods_past_their_disruption_budget() {
    let (cluster, _) = start(1);
    let pod = add_guarded_pod(&cluster);
    cluster.apply(&nodewright(OS, one_at_a_time(json!({"drainConfig": {"disableEviction": true}}))));
    cluster.wait_complete(OS);
    assert_eq!((cluster.find(POD, &pod), cluster.evictions()), (None, 0));
}

#[test]
fn free_nodes_go_first_and_a_protected_pod_is_named_and_never_evicted() {
    let (cluster, _) = start(3);
    let job = cluster.add_workload(training("gpu-0"));
    cluster.add_workload(Workload::new("sidekick", "gpu-0"));
    cluster.apply(&nodewright(OS, protecting_training(json!({"drainConfig": {"timeout": "1s"}}))));

    cluster.wait_eq("the cordoned nodes", || cluster.cordoned(), ["gpu-0"]);
    assert_eq!(["gpu-1", "gpu-2"].map(|node| cluster.node_status(node, OS)), ["complete"; 2]);
    let blocked = cluster.wait_message("Blocked", "default/train-gpu-0 on gpu-0 since 20");
    assert_eq!(blocked["reason"], "NonInterruptPodsRunning");
    cluster.wait_event("Drain", "drain blocked by non-interrupt pods");
    cluster.assert_quiet();
    assert_eq!((cluster.evictions(), cluster.status(OS).as_str()), (0, "in_progress"));

    cluster.edit(json!({"drainConfig": null}));
    cluster.patch_status(POD, &job, json!({"status": {"phase": "Succeeded"}}));
    cluster.wait_complete(OS);
    assert_eq!(cluster.evictions(), 1);
}

#[test]
fn the_gate_is_checked_again_right_before_the_interrupt() {
    let (cluster, nodes) = start(1);
    let configuring = cluster.kubelet().hold(on().stage("config"));
    cluster.apply(&nodewright(OS, protecting_training(json!({}))));
    cluster.wait_hit(&configuring, 1);
    cluster.patch(NODE, "gpu-0", json!({"spec": {"unschedulable": false}}));
    let job = cluster.add_workload(training("gpu-0"));
    cluster.add_workload(Workload::new("late", "gpu-0"));
    configuring.release();

    cluster.wait_event("Drain", "drain blocked by non-interrupt pods");
    cluster.safety().assert_reboots(&nodes, 0);
    cluster.delete(POD, &job);
    cluster.wait_complete(OS);
    cluster.safety().assert_safe(1).assert_reboots(&nodes, 1);
}

#[test]
fn the_operator_evicts_its_own_pod_and_its_successor_carries_on() {
    let cluster = Cluster::start();
    let nodes = cluster.add_nodes(1);
    let operator = cluster.start_operator();
    cluster.add_workload(Workload::new("manager", "gpu-0").namespace(NAMESPACE));
    let leaving = cluster.kubelet().hold_deletion(on().pod("manager"));
    let down = cluster.kubelet().hold_reboot(on());
    cluster.apply(&nodewright(OS, one_at_a_time(json!({}))));
    for rule in [leaving, down] {
        cluster.wait_hit(&rule, 1);
        operator.kill();
        rule.release();
        operator.respawn();
    }
    cluster.wait_complete(OS);
    cluster.safety().assert_safe(1).assert_reboots(&nodes, 1);
}

#[test]
fn an_exempt_pod_that_is_stuck_terminating_does_not_hold_the_drain() {
    let (cluster, nodes) = start(1);
    let daemon = cluster.add_workload(Workload::new("daemon", "gpu-0").daemon_set());
    cluster.kubelet().hold_deletion(on().pod("daemon"));
    cluster.delete(POD, &daemon);
    cluster.apply(&nodewright(OS, one_at_a_time(json!({}))));
    cluster.wait_complete(OS);
    assert!(cluster.find(POD, &daemon).is_some());
    cluster.safety().assert_safe(1).assert_reboots(&nodes, 1);
}
