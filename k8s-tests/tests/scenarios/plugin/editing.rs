//! The commands that write. No operator runs here, so whatever changes is the plugin's doing.

use std::{
    io::{Read, Write},
    process::Stdio,
};

use super::*;

fn annotation_names(cluster: &Cluster, node: &str) -> Vec<String> {
    let annotations = cluster.get(NODE, node)["metadata"]["annotations"].as_object().cloned().unwrap_or_default();
    annotations.keys().filter_map(|name| name.strip_prefix(&key(""))).map(str::to_owned).collect()
}

fn stop_rollout(cluster: &Cluster) {
    let batch =
        json!({"currentBatch": 4, "completedNodes": 7, "failedNodes": 2, "shouldStop": true, "lastBatchSize": 4});
    let compartment = json!({"matched": 9, "ceiling": 4, "inProgress": 0, "completed": 7, "progressPercent": 77, "batchState": batch});
    let status = json!({
        "compartmentStatuses": {"__default__": compartment},
        "nodeOrderOffset": 7, "nodePriority": {"a": "2026-01-01T00:00:00Z"}, "configUpdates": {"sysctl": ["a.conf"]},
    });
    cluster.patch_status(NODEWRIGHT, "os", json!({"status": status}));
}

/// The number of the batch, and whether the rollout is stopped.
fn batch(cluster: &Cluster) -> (Value, bool) {
    let batch = &cluster.get(NODEWRIGHT, "os")["status"]["compartmentStatuses"]["__default__"]["batchState"];
    (batch["currentBatch"].clone(), batch["shouldStop"] == true)
}

fn failed(name: &str) -> GpuNode {
    let mut kernel = entry("kernel", "1.0.0", "config", "erroring");
    kernel["restarts"] = 4.into();
    finished(name).annotation(&key("nodeState_os"), &state(&[kernel])).annotation(&key("status_os"), "erroring")
}

#[test]
fn pause_and_disable_are_separate_switches_that_ask_first() {
    let cluster = Cluster::start();
    cluster.apply(&os());
    let switches = || {
        let annotations = &cluster.get(NODEWRIGHT, "os")["metadata"]["annotations"];
        ["pause", "disable"].map(|name| annotations[key(name)] == "true")
    };
    assert_has(&run_with_input(&mut command(&cluster, "pause os"), "n\n").ok(), &["[y/N]", "Aborted"]);
    assert_has(&plugin(&cluster, "pause os").failed(), &["pass -y"]);
    assert_eq!(switches(), [false, false]);

    assert_has(&run_with_input(&mut command(&cluster, "pause os"), "Y\r\n").ok(), &["NodeWright \"os\" paused"]);
    plugin(&cluster, "disable os --confirm").ok();
    assert_eq!(switches(), [true, true]);
    plugin(&cluster, "resume os -y").ok();
    assert_eq!(switches(), [false, true]);
    plugin(&cluster, "enable os -y").ok();
    assert_eq!(switches(), [false, false]);
    assert_has(&plugin(&cluster, "pause absent -y").failed(), &["\"absent\" not found"]);
}

#[test]
fn a_dry_run_writes_nothing() {
    let cluster = Cluster::start();
    cluster.add_node(failed("a"));
    cluster.apply(&os());
    stop_rollout(&cluster);
    let everything = || (cluster.list(NODE), cluster.list(NODEWRIGHT));
    let before = everything();
    for arguments in [
        "pause os -y",
        "reset os -y",
        "reset os --package kernel -y",
        "node reset a --nodewright os -y",
        "node ignore a",
        "update-state os kernel 1.0.0 config complete -y",
        "package rerun kernel --nodewright os --node a -y",
        "dp reset os -y",
        "retry os",
    ] {
        assert_has(&plugin(&cluster, &format!("{arguments} --dry-run")).ok(), &["[dry-run]"]);
        assert_eq!(everything(), before, "{arguments}");
    }
}

#[test]
fn a_reset_removes_only_its_own_keys_and_leaves_the_node_touched() {
    let cluster = Cluster::start();
    let held = finished("a")
        .annotation(&key("nodeState_os-extra"), "{}")
        .annotation(&key("autoTaint_nodewright.nvidia.com"), "true")
        .annotation(&key("record_os"), r#"{"slot":{"drains":true}}"#)
        .annotation(&key("drainStart_os"), "2026-01-01T00:00:00Z")
        .annotation(&key("cordon_os"), "true");
    cluster.add_node(held.cordoned());
    cluster
        .add_node(GpuNode::new("b").annotation(&key("nodeState_os"), "{oops").annotation(&key("record_os"), "{oops"));
    cluster.add_node(finished("c"));
    cluster.apply(&os());
    stop_rollout(&cluster);
    let bystander = cluster.get(NODE, "c");

    let output = plugin(&cluster, "node reset a b --nodewright os -y").ok();
    assert_has(
        &output,
        &["a (2 packages)", "b (unreadable state)", "does not taint the nodes again", "reset 2 node(s)"],
    );
    let kept = ["autoTaint_nodewright.nvidia.com", "cordon_os", "nodeState_os-extra", "record_os", "version_os"];
    assert_eq!(annotation_names(&cluster, "a"), kept);
    assert_eq!(annotation_names(&cluster, "b"), ["version_os"]);
    assert!(cluster.is_cordoned("a"));
    assert_eq!(cluster.get(NODE, "a")["metadata"]["labels"][key("status_os")], Value::Null);
    assert_eq!(cluster.get(NODE, "c"), bystander);
    assert_eq!(batch(&cluster), (json!(4), true));

    plugin(&cluster, "reset os -y --skip-batch-reset").ok();
    assert_eq!(annotation_names(&cluster, "c"), ["version_os"]);
    assert_eq!(batch(&cluster), (json!(4), true));
    assert_eq!(cluster.get(NODEWRIGHT, "os")["status"]["configUpdates"], Value::Null);

    cluster.add_node(finished("d"));
    plugin(&cluster, "reset os -y").ok();
    assert_eq!(batch(&cluster), (json!(1), false));
    let status = &cluster.get(NODEWRIGHT, "os")["status"];
    assert_eq!((&status["nodePriority"], &status["nodeOrderOffset"]), (&Value::Null, &Value::Null));
}

#[test]
fn a_reset_cleans_up_after_a_deleted_resource_but_never_uncordons() {
    let cluster = Cluster::start();
    cluster.add_node(finished("a").annotation(&key("cordon_os"), "true").cordoned());
    assert_has(&plugin(&cluster, "reset os -y").ok(), &["no longer exists", "stays cordoned"]);
    assert_eq!(annotation_names(&cluster, "a"), ["version_os"]);
    assert!(cluster.is_cordoned("a"));
}

#[test]
fn one_package_s_entry_can_be_rewritten_added_and_removed() {
    let cluster = Cluster::start();
    cluster.add_node(finished("a"));
    cluster.add_node(finished("b").rack("r1"));
    cluster.add_node(GpuNode::new("c").rack("r1"));
    cluster.apply(&os());
    let kernels = || {
        ["a", "b", "c"].map(|node| match &cluster.node_state(node, "os")["kernel|1.0.0"] {
            Value::Null => "none".to_owned(),
            entry => format!("{} {}", entry["stage"].as_str().unwrap(), entry["state"].as_str().unwrap()),
        })
    };

    plugin(&cluster, "update-state os kernel 1.0.0 apply erroring --node a -y").ok();
    plugin(&cluster, "update-state os kernel 1.0.0 interrupt complete --add -l nvidia.com/gpu.clique=r1 -y").ok();
    assert_eq!(kernels(), ["apply erroring", "config complete", "interrupt complete"]);
    assert_has(&plugin(&cluster, "update-state os kernel 1.0.0 config complete --add -y").failed(), &["--node"]);
    assert_has(&plugin(&cluster, "update-state os kernel 2.0.0 config complete -y").failed(), &["at version 1.0.0"]);
    assert_has(
        &plugin(&cluster, "update-state os kernal 1.0.0 config complete -y").failed(),
        &["it has: kernel, sysctl"],
    );

    plugin(&cluster, "package rerun kernel --nodewright os --node b --stage config -y").ok();
    plugin(&cluster, "package rerun kernel --nodewright os --node a -y").ok();
    assert_eq!(kernels(), ["none", "config in_progress", "interrupt complete"]);

    assert_has(&plugin(&cluster, "reset os --package kernel:9.9.9 -y").ok(), &["No nodes have state"]);
    plugin(&cluster, "reset os --package kernel -y").ok();
    assert_eq!(kernels(), ["none"; 3]);
    assert_eq!(cluster.node_state("b", "os"), json!({"sysctl|2.0.0": entry("sysctl", "2.0.0", "config", "complete")}));
    assert_eq!(annotation_names(&cluster, "c"), ["version_os"]);
}

#[test]
fn what_was_written_while_the_user_was_asked_is_not_lost() {
    let cluster = Cluster::start();
    cluster.add_node(finished("a"));
    cluster.apply(&os());
    let mut rerun = command(&cluster, "package rerun kernel --nodewright os --node a");
    let mut child = rerun.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut shown, mut byte) = (Vec::new(), [0]);
    while !shown.ends_with(b"[y/N]: ") {
        child.stdout.as_mut().unwrap().read_exact(&mut byte).unwrap();
        shown.extend(byte);
    }

    let newer = entry("sysctl", "2.0.0", "post-interrupt", "in_progress");
    let both = state(&[entry("kernel", "1.0.0", "config", "complete"), newer.clone()]);
    cluster.annotate(NODE, "a", &key("nodeState_os"), Some(&both));
    child.stdin.take().unwrap().write_all(b"y\n").unwrap();
    assert!(child.wait().unwrap().success());
    assert_eq!(cluster.node_state("a", "os"), json!({"sysctl|2.0.0": newer}));
}

#[test]
fn any_node_s_failure_fails_the_command_and_stops_no_other_node() {
    let cluster = Cluster::start();
    cluster.add_node(finished("a").annotation(&key("nodeState_os"), "{oops"));
    cluster.add_node(finished("b"));
    cluster.apply(&os());
    let errors = plugin(&cluster, "package rerun kernel --nodewright os --node a --node b --node typo -y").failed();
    assert_has(&errors, &["a: nodeState annotation cannot be parsed", "no node matches \"typo\""]);
    assert_eq!(cluster.node_state("b", "os")["kernel|1.0.0"], Value::Null);
    assert_eq!(cluster.node_annotation("a", &key("nodeState_os")).unwrap(), "{oops");

    // The scheduler's role may read Nodes, and not write them.
    let refused = plugin(&cluster, "node ignore a b --as system:kube-scheduler").failed();
    assert_has(&refused, &["a: cannot update Node", "b: cannot update Node", "forbidden"]);
}

#[test]
fn nodes_are_ignored_by_name_or_pattern() {
    let cluster = Cluster::start();
    let nodes = cluster.add_nodes(3);
    let ignored =
        || Vec::from_iter(nodes.iter().map(|it| cluster.get(NODE, it)["metadata"]["labels"][key("ignore")] == "true"));
    assert_has(&plugin(&cluster, "node ignore gpu-[01]").ok(), &["Successfully ignored 2 node(s)"]);
    assert_eq!(ignored(), [true, true, false]);
    assert_has(&plugin(&cluster, "node unignore gpu-1 gpu-2").ok(), &["gpu-2: not ignored", "unignored 1 node(s)"]);
    assert_eq!(ignored(), [true, false, false]);
}

#[test]
fn a_batch_reset_keeps_the_order_and_clears_only_stale_errors() {
    let cluster = Cluster::start();
    cluster.add_node(failed("a"));
    cluster.add_node(finished("b").annotation(&key("status_os"), "erroring"));
    cluster.apply(&os());
    stop_rollout(&cluster);
    let output = plugin(&cluster, "deployment-policy reset os --clear-stale-erroring -y").ok();
    assert_has(&output, &["__default__: batch 4, 7 completed, 2 failed, stopped"]);
    assert_eq!(batch(&cluster), (json!(1), false));
    assert_eq!(cluster.get(NODEWRIGHT, "os")["status"]["nodeOrderOffset"], 7);
    assert_eq!(["a", "b"].map(|node| cluster.node_status(node, "os")), ["erroring", "waiting"]);
}

#[test]
fn retrying_some_of_the_failed_nodes_leaves_the_rollout_stopped() {
    let cluster = Cluster::start();
    cluster.add_node(failed("a"));
    cluster.add_node(failed("b"));
    cluster.apply(&os());
    stop_rollout(&cluster);
    assert_has(&plugin(&cluster, "retry os --node a").ok(), &["a (kernel config)", "stays stopped: 1 other"]);
    assert_eq!(cluster.node_state("a", "os")["kernel|1.0.0"], entry("kernel", "1.0.0", "config", "in_progress"));
    assert_eq!(cluster.node_state("b", "os")["kernel|1.0.0"]["state"], "erroring");
    assert_eq!(batch(&cluster), (json!(4), true));

    assert_has(&plugin(&cluster, "retry os --node b").ok(), &["Resumed the rollout"]);
    assert_eq!(batch(&cluster), (json!(1), false));
    assert_has(&plugin(&cluster, "retry os").ok(), &["Nothing to retry"]);
}
