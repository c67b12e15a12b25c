//! Whose cordon it is, and when it is lifted.

use super::*;

#[test]
fn a_cordon_that_was_there_first_is_worked_under_and_never_lifted() {
    let (cluster, _) = start(0);
    let node = cluster.add_node(GpuNode::new("sick").cordoned());
    cluster.apply(&nodewright(OS, one_at_a_time(json!({}))));
    cluster.wait_complete(OS);
    assert_eq!(cluster.kubelet().stages(&node, "kernel"), INSTALL_WITH_INTERRUPT);
    cluster.delete(NODEWRIGHT, OS);
    cluster.wait_gone(NODEWRIGHT, OS);
    assert!(cluster.is_cordoned(&node));
    cluster.safety().assert_safe(0);
}

#[test]
fn a_shared_cordon_is_lifted_by_its_last_holder() {
    let cluster = Cluster::start();
    cluster.add_nodes(1);
    cluster.operator().env("JOB_BACKOFF_LIMIT", "0").start();
    let broken = cluster.kubelet().fail(on().resource(OS), 1, "broken");
    cluster.apply(&nodewright(OS, one_at_a_time(json!({}))));
    cluster.wait_status(OS, "erroring");

    cluster.apply(&nodewright("urgent", one_at_a_time(json!({"priority": 1}))));
    cluster.wait_complete("urgent");
    assert!(cluster.is_cordoned("gpu-0"));
    assert_eq!(cluster.node_annotation("gpu-0", &key("cordon_urgent")), None);

    broken.release();
    cluster.edit_package("kernel", json!({"image": "example.com/mended"}));
    cluster.wait_complete(OS);
    assert_eq!(cluster.safety().cordoned.len(), 2, "cordoned once and lifted once");
    assert!(!cluster.is_cordoned("gpu-0"));
}

#[test]
fn every_cordon_of_a_batch_is_stored_before_its_first_eviction() {
    let (cluster, nodes) = start(6);
    nodes.iter().for_each(|node| drop(cluster.add_workload(Workload::new(&format!("web-{node}"), node))));
    cluster.apply(&nodewright(OS, one_at_a_time(json!({"interruptionBudget": {"count": 6}}))));
    cluster.wait_complete(OS);

    let first = |kind, name: &str, test: fn(&Value) -> bool| {
        let changes = cluster.history(kind).into_iter().filter(|change| change.name.contains(name));
        changes.filter(|change| change.object.as_ref().is_some_and(test)).map(|change| change.revision).min().unwrap()
    };
    let eviction = first(POD, "web-", |pod| !pod["metadata"]["deletionTimestamp"].is_null());
    for node in &nodes {
        assert!(first(NODE, node, |node| node["spec"]["unschedulable"] == true) < eviction, "{node}");
    }
}

#[test]
fn a_node_is_uncordoned_only_once_it_is_ready() {
    let (cluster, _) = start(2);
    let checking = cluster.kubelet().hold(on().node("gpu-0").stage("post-interrupt"));
    let set_ready = |status| {
        cluster.patch_status(NODE, "gpu-0", json!({"status": {"conditions": [{"type": "Ready", "status": status}]}}))
    };
    cluster.apply(&nodewright(OS, one_at_a_time(json!({}))));
    cluster.wait_hit(&checking, 1);
    set_ready("False");
    checking.release();
    cluster.wait_message("NotBackInService", "gpu-0: the node is not Ready");
    assert_eq!(cluster.cordoned(), ["gpu-0"]);
    set_ready("True");
    cluster.wait_complete(OS);
    cluster.safety().assert_safe(1);
}

#[test]
fn a_node_deselected_before_its_drain_is_released_and_cleaned() {
    let (cluster, _) = start(1);
    cluster.add_workload(training("gpu-0"));
    cluster.apply(&nodewright(OS, protecting_training(json!({}))));
    let has_conditions = || cluster.get(NODE, "gpu-0")["status"].to_string().contains(&key("os/"));
    cluster.wait("the node to be cordoned and marked", || cluster.is_cordoned("gpu-0") && has_conditions());
    cluster.edit(json!({"nodeSelectors": {"matchLabels": {"pool": "other"}}}));

    cluster.wait("its conditions to go", || !has_conditions());
    assert_eq!(cluster.cordoned(), [""; 0]);
    assert_eq!(cluster.node_label("gpu-0", "status_os"), Value::Null);
    assert_eq!(cluster.wait_complete(OS)["status"]["completeNodes"], "0/0");
}

#[test]
fn ignoring_a_node_frees_its_slot_and_leaves_its_cordon() {
    let (cluster, _) = start(2);
    let slow = cluster.kubelet().hold_deletion(on().pod("web"));
    cluster.add_workload(Workload::new("web", "gpu-0"));
    cluster.apply(&nodewright(OS, one_at_a_time(json!({}))));
    cluster.wait_hit(&slow, 1);
    cluster.label(NODE, "gpu-0", &key("ignore"), Some("true"));
    slow.release();

    cluster.wait_status(OS, "blocked");
    cluster.wait_message("NodesIgnored", "Node [gpu-0] has ignore label set. Skipping.");
    assert_eq!(cluster.node_status("gpu-1", OS), "complete");
    assert_eq!(cluster.cordoned(), ["gpu-0"]);
    assert!(cluster.kubelet().runs_of(on().node("gpu-0")).is_empty());

    cluster.label(NODE, "gpu-0", &key("ignore"), None);
    cluster.wait_complete(OS);
    assert_eq!(cluster.cordoned(), [""; 0]);
}

#[test]
fn a_nodewright_removed_without_its_finalizer_still_releases_its_nodes() {
    let cluster = Cluster::start();
    cluster.add_nodes(1);
    cluster.add_workload(training("gpu-0"));
    let operator = cluster.start_operator();
    cluster.apply(&nodewright(OS, protecting_training(json!({}))));
    cluster.wait_eq("the cordoned nodes", || cluster.cordoned(), ["gpu-0"]);
    operator.kill();
    cluster.delete(NODEWRIGHT, OS);
    cluster.patch(NODEWRIGHT, OS, json!({"metadata": {"finalizers": null}}));
    operator.respawn();
    cluster.wait_eq("the cordoned nodes", || cluster.cordoned(), [""; 0]);
}
