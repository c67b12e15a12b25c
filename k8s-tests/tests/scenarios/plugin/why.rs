//! `why` against the running operator. Where it suggests a command, that command is run, and must move the node.

use super::*;

/// The first reason of this kind that `why` gives, once it gives one.
#[track_caller]
fn reason(cluster: &Cluster, node: &str, kind: &str) -> Value {
    cluster.wait_for(&format!("`why {node}` to give a reason of the kind {kind}"), || {
        let answer = json_of(&plugin(cluster, &format!("why {node} -o json")).ok());
        let reasons = answer["nodeWrights"].as_array()?.iter().map(|it| &it["reasons"]).chain([&answer["notes"]]);
        reasons.filter_map(Value::as_array).flatten().find(|reason| reason["kind"] == kind).cloned()
    })
}

#[track_caller]
fn follow(cluster: &Cluster, reason: &Value, purpose: &str) -> String {
    let remedy = reason["remedies"].as_array().unwrap().iter().find(|remedy| remedy["purpose"] == purpose);
    let command = remedy.unwrap_or_else(|| panic!("no way to {purpose} in {reason}"))["command"].as_str().unwrap();
    match command.strip_prefix("kubectl nodewright ") {
        Some(arguments) => run_with_input(&mut super::command(cluster, arguments), "y\n").ok(),
        None => cluster.kubectl(&command.split(' ').skip(1).collect::<Vec<_>>()).ok(),
    }
}

#[test]
fn a_failed_step_is_named_with_its_message_and_so_is_the_queue_behind_it() {
    let cluster = Cluster::start();
    cluster.add_nodes(2);
    let fault = cluster.kubelet().fail(on().node("gpu-0").stage("config"), 3, "no space left\u{1b}[2J on /boot");
    cluster.apply(&rebooting(json!({"interruptionBudget": {"count": 1}})));
    reason(&cluster, "gpu-0", "NotTakenUp");
    cluster.operator().env("JOB_BACKOFF_LIMIT", "0").start();

    let failed = reason(&cluster, "gpu-0", "Failed");
    let words = plugin(&cluster, "why gpu-0").ok();
    assert_has(
        &words,
        &[
            "NodeWright os on gpu-0: erroring\n  - kernel config failed 1 time(s) and was given up",
            "exited with code 3: no space left",
            "To try again: kubectl nodewright retry os --node gpu-0\n",
        ],
    );
    assert_inert(&words);
    reason(&cluster, "gpu-1", "Budget");
    assert_eq!(reason(&cluster, "gpu-1", "FailedSlotHolders")["detail"], "gpu-0");

    fault.release();
    follow(&cluster, &failed, "try again");
    cluster.wait_complete("os");
    assert_eq!(
        cluster.kubelet().stages("gpu-0", "kernel"),
        ["apply", "config", "config", "interrupt", "post-interrupt"]
    );
    assert_eq!(plugin(&cluster, "why gpu-0").ok(), "NodeWright os on gpu-0: complete\n");
    assert_has(&plugin(&cluster, "why absent").failed(), &["no node \"absent\""]);
}

#[test]
fn a_node_is_led_past_a_label_a_taint_a_pause_and_an_earlier_resource() {
    let cluster = Cluster::start();
    cluster.add_node(GpuNode::new("a").label(&key("ignore"), "true").taint("team", "vision", "NoSchedule").cordoned());
    cluster.apply(&nodewright("first", json!({"priority": 1, "packages": {"base": package("1.0.0")}})));
    cluster.annotate(NODEWRIGHT, "first", &key("pause"), Some("true"));
    cluster.apply(&os());
    cluster.start_operator();

    follow(&cluster, &reason(&cluster, "a", "Ignored"), "take it back in");
    follow(&cluster, &reason(&cluster, "a", "Taint"), "remove it");
    assert_eq!(reason(&cluster, "a", "EarlierNodeWright")["summary"], "NodeWright first must finish on the node first");
    follow(&cluster, &reason(&cluster, "a", "Paused"), "go on");
    cluster.wait_complete("os");
    follow(&cluster, &reason(&cluster, "a", "Cordon"), "lift it");
    assert!(!cluster.is_cordoned("a"));
}

#[test]
fn each_pod_in_the_way_of_a_drain_is_named() {
    let cluster = Cluster::start();
    cluster.add_node(GpuNode::new("a"));
    cluster.add_workload(Workload::new("train", "a").label("app", "train"));
    cluster.add_workload(Workload::new("notebook", "a").unmanaged());
    cluster.add_workload(Workload::new("db", "a").label("app", "db"));
    add_exhausted_budget(&cluster, "db");
    cluster.apply(&rebooting(json!({"podNonInterruptLabels": {"matchLabels": {"app": "train"}}})));
    cluster.start_operator();

    cluster.wait("the cordon", || cluster.is_cordoned("a"));
    let protected = reason(&cluster, "a", "ProtectedPod");
    assert_eq!(protected["detail"], "default/train");
    assert_eq!(reason(&cluster, "a", "UnmanagedPod")["summary"], "its drain will be blocked by default/notebook");
    cluster.delete(POD, "default/train");

    let guarded = reason(&cluster, "a", "PodDisruptionBudget");
    assert_eq!(guarded["summary"], "drain blocked by default/db");
    assert_has(&follow(&cluster, &guarded, "see what the budget lacks"), &["db"]);
    follow(&cluster, &reason(&cluster, "a", "UnmanagedPod"), "give the pod up");
    cluster.delete(PDB, "default/db");
    cluster.wait_complete("os");
}

#[test]
fn a_drain_that_timed_out_gets_another_go() {
    let cluster = Cluster::start();
    cluster.add_node(GpuNode::new("a"));
    cluster.add_workload(Workload::new("db", "a").label("app", "db"));
    add_exhausted_budget(&cluster, "db");
    cluster.apply(&rebooting(json!({"drainConfig": {"timeout": "8s"}})));
    cluster.start_operator();

    let timed_out = reason(&cluster, "a", "DrainTimedOut");
    cluster.delete(PDB, "default/db");
    cluster.settle();
    assert!(cluster.find(POD, "default/db").is_some());
    assert_has(&follow(&cluster, &timed_out, "try again"), &["a (drain)"]);
    cluster.wait_complete("os");
}

#[test]
fn a_stopped_rollout_is_explained_and_resumed() {
    let cluster = Cluster::start();
    let nodes = cluster.add_nodes(4);
    let fault = cluster.kubelet().fail(on().stage("apply"), 1, "bad mirror");
    let strategy = json!({"fixed": {"initialBatch": 1, "failureThreshold": 1, "safetyLimit": 100}});
    cluster.apply(&policy("careful", json!({"default": {"budget": {"count": 2}, "strategy": strategy}})));
    cluster.apply(&rebooting(json!({"deploymentPolicy": "careful"})));
    cluster.operator().env("JOB_BACKOFF_LIMIT", "0").start();

    cluster.wait_condition("os", "RolloutStopped");
    let stopped = reason(&cluster, "gpu-3", "Stopped");
    fault.release();
    follow(&cluster, &stopped, "retry the failures and go on");
    cluster.wait_complete("os");
    cluster.safety().assert_safe(2).assert_reboots(&nodes, 1);
}

#[test]
fn racks_windows_the_fleet_s_ceiling_and_the_return_to_service_are_explained() {
    let cluster = Cluster::start();
    for name in ["a", "b"] {
        cluster.add_node(GpuNode::new(name));
    }
    cluster.add_node(
        GpuNode::new("spare").with(json!({"metadata": {"labels": {"nvidia.com/gpu.present": null}}})).cordoned(),
    );
    cluster.add_workload(Workload::new("train", "b").label("app", "train"));
    add_deployment(
        &cluster,
        NAMESPACE,
        "example.com/nodewright:v0.23.0",
        json!([{"name": "MAX_UNAVAILABLE", "value": "2"}]),
    );
    cluster.apply(&rebooting(json!({
        "nodeSelectors": {"matchLabels": {"nvidia.com/gpu.present": "true"}},
        "topologyKey": "nvidia.com/gpu.clique",
        "podNonInterruptLabels": {"matchLabels": {"app": "train"}},
        "maintenanceWindows": [{"schedule": "0 0 29 2 *", "duration": "1m"}],
        "returnToService": {"conditions": [{"type": "GpuHealthy", "status": "True"}], "soak": "1h"},
    })));
    cluster.operator().env("MAX_UNAVAILABLE", "2").start();

    assert_eq!(reason(&cluster, "a", "ProtectedPod")["detail"], "default/train on b");
    cluster.delete(POD, "default/train");
    assert_has(reason(&cluster, "a", "Window")["summary"].as_str().unwrap(), &["-02-29T00:00:00Z"]);
    cluster.patch(NODEWRIGHT, "os", json!({"spec": {"maintenanceWindows": null}}));
    reason(&cluster, "a", "MaxUnavailable");
    assert_eq!(reason(&cluster, "a", "NodesOut")["detail"], "spare");
    assert_has(&plugin(&cluster, "why spare").ok(), &["No NodeWright selects spare"]);
    cluster.kubectl(&["uncordon", "spare"]).ok();

    cluster.wait_eq(
        "the unmet condition",
        || reason(&cluster, "a", "ReturnToService")["detail"].clone(),
        "condition GpuHealthy is absent, not True",
    );
    cluster.kubelet().report_condition("a", "GpuHealthy", "True", &k8s_tests::fixtures::now());
    reason(&cluster, "a", "Soaking");
}
