//! The test cluster itself: other scenarios mean nothing if its kubelet or its checks are wrong.

use k8s_tests::prelude::*;

/// `{"type": "node_restart"}`
const REBOOT: &str = "eyJ0eXBlIjogIm5vZGVfcmVzdGFydCJ9";

fn package_pod(name: &str, node: &str, init: &[Value], main: Value) -> Value {
    let package = json!({"name": "tuning", "version": "1.0.0", "skyhook": "os"}).to_string();
    json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {"name": name, "labels": {key("package"): "tuning-1.0.0"}, "annotations": {key("package"): package}},
        "spec": {"nodeName": node, "restartPolicy": "Never", "initContainers": init, "containers": [main]},
    })
}

fn install_pod(name: &str) -> Value {
    let stage = |stage: &str| json!({"name": format!("tuning-{stage}"), "image": "agent", "args": ["run", stage]});
    package_pod(name, "gpu-0", &[json!({"name": "tuning-init", "image": "tuning"}), stage("apply")], stage("config"))
}

fn reboot_pod(node: &str) -> Value {
    let args = ["interrupt", "/root", "/copy", REBOOT];
    package_pod(&format!("reboot-{node}"), node, &[], json!({"name": "interrupt", "image": "agent", "args": args}))
}

fn wait_phase(cluster: &Cluster, pod: &str, phase: &str) -> Value {
    cluster.wait_eq(&format!("the phase of {pod}"), || cluster.get(POD, pod)["status"]["phase"].clone(), phase);
    cluster.get(POD, pod)["status"].clone()
}

#[test]
fn the_kubelet_runs_containers_in_order_and_stops_at_a_failure() {
    let cluster = Cluster::start();
    cluster.add_nodes(1);
    cluster.kubelet().fail(on().stage("apply").times(1), 3, "no space left");
    cluster.create(&install_pod("first"));
    let status = wait_phase(&cluster, "first", "Failed");
    assert_eq!(status["initContainerStatuses"][1]["state"]["terminated"]["exitCode"], 3);
    assert_eq!(status["initContainerStatuses"][1]["state"]["terminated"]["message"], "no space left");
    assert_eq!(status["containerStatuses"][0]["state"]["waiting"]["reason"], "PodInitializing");

    let hold = cluster.kubelet().hold(on().stage("config"));
    cluster.create(&install_pod("second"));
    wait_phase(&cluster, "second", "Running");
    hold.release();
    wait_phase(&cluster, "second", "Succeeded");
    assert_eq!(cluster.kubelet().stages("gpu-0", "tuning"), ["apply", "apply", "config"]);
}

#[test]
fn the_kubelet_refuses_pods_fails_pulls_and_enforces_deadlines() {
    let cluster = Cluster::start();
    cluster.add_nodes(1);
    cluster.kubelet().refuse(on().pod("refused"), "OutOfcpu");
    cluster.kubelet().fail_pull(on().pod("late"));
    cluster.create(&install_pod("refused"));
    cluster.create(&install_pod("late"));
    cluster.wait("the pull to fail", || cluster.get(POD, "late")["status"]["startTime"].is_string());
    cluster.patch(POD, "late", json!({"spec": {"activeDeadlineSeconds": 1}}));

    assert_eq!(wait_phase(&cluster, "refused", "Failed")["reason"], "OutOfcpu");
    let status = wait_phase(&cluster, "late", "Failed");
    assert_eq!(status["reason"], "DeadlineExceeded");
    assert_eq!(status["initContainerStatuses"][0]["state"]["waiting"]["reason"], "ImagePullBackOff");
    assert!(cluster.kubelet().runs().is_empty());
}

#[test]
fn the_safety_check_sees_reckless_reboots() {
    let cluster = Cluster::start();
    let cordoned = |name| GpuNode::new(name).cordoned().annotation(&key("cordon_os"), "true");
    let nodes = [cordoned("drained"), cordoned("busy"), GpuNode::new("open")].map(|node| cluster.add_node(node));
    cluster.delete(POD, &cluster.add_workload(Workload::new("evicted", "drained")));
    cluster.wait_gone(POD, "default/evicted");
    cluster.add_workload(Workload::new("monitor", "drained").daemon_set());
    cluster.add_workload(Workload::new("train", "busy"));

    let down = cluster.kubelet().hold_reboot(on().node("open"));
    nodes.iter().for_each(|node| drop(cluster.create(&reboot_pod(node))));
    cluster.wait_eq(
        "the taints of a node that is down",
        || cluster.taints("open"),
        ["node.kubernetes.io/unreachable"; 2],
    );
    cluster.safety().assert_reboots(&["open"], 0);
    down.release();
    cluster.wait_eq("the nodes that rebooted", || cluster.safety().reboots.len(), 3);

    let safety = cluster.safety();
    assert_eq!(safety.most_cordoned, 2);
    let expected = [
        "nodewright/reboot-busy interrupted busy while default/train was on it",
        "nodewright/reboot-open interrupted open, which was not cordoned",
    ];
    assert_eq!(safety.violations, expected);
}

#[test]
fn a_reused_cluster_keeps_nothing_of_the_last_scenario() {
    for _ in 0..3 {
        let cluster = Cluster::start();
        for kind in [NODE, POD, NODEWRIGHT] {
            assert_eq!(cluster.list(kind), [] as [Value; 0]);
            assert!(cluster.history(kind).is_empty());
        }
        cluster.add_nodes(1);
        cluster.add_workload(Workload::new("train", "gpu-0").namespace("team"));
        let mut stuck = nodewright("stuck", json!({}));
        stuck["metadata"]["finalizers"] = json!(["example.com/forever"]);
        cluster.apply(&stuck);
        assert_eq!(cluster.history(NODEWRIGHT).len(), 1);
    }
}

#[test]
fn the_controllers_collect_garbage_and_count_disruptions() {
    let cluster = Cluster::start();
    cluster.start_controllers();
    cluster.add_nodes(1);
    cluster.add_workload(Workload::new("train", "gpu-0").label("app", "train"));
    cluster.apply(&json!({
        "apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "train", "namespace": "default"},
        "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "train"}}},
    }));
    cluster.wait_eq("healthy pods", || cluster.get(PDB, "default/train")["status"]["currentHealthy"].clone(), 1);
    cluster.delete(Kind::namespaced("apps/v1", "statefulsets"), "default/workloads");
    cluster.wait_gone(POD, "default/train");
    cluster.wait("the audit log to name the collector", || {
        cluster.audit().iter().any(|call| call.user == "controller-manager" && call.verb == "delete")
    });
}

#[test]
fn a_history_of_many_megabytes_is_read_whole() {
    let cluster = Cluster::start();
    cluster.add_nodes(1);
    for version in 0..30 {
        cluster.annotate(NODE, "gpu-0", "example.com/bulk", Some(&format!("{version:02}").repeat(100_000)));
    }
    assert_eq!(cluster.history(NODE).len(), 31);
}
