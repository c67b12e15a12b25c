//! Plain installs, and bad input that must harm nothing around it.

use k8s_tests::api::{items, text};
use k8s_tests::prelude::*;

fn tuning(name: &str) -> Value {
    nodewright(name, json!({"packages": {"sysctl": package("1.0.0")}}))
}

fn message(condition: &Value) -> &str {
    text(&condition["message"])
}

#[test]
fn an_install_takes_one_pod_for_each_package_and_node_and_then_writes_nothing() {
    let cluster = Cluster::start();
    let nodes = cluster.add_nodes(10);
    cluster.start_operator();
    let packages = ["sysctl", "limits", "modules"];
    cluster.apply(&nodewright(
        "tuning",
        json!({"packages": Value::from_iter(packages.map(|name| (name, package("1.0.0"))))}),
    ));
    assert_eq!(cluster.wait_complete("tuning")["status"]["completeNodes"], "10/10");
    cluster.assert_quiet();

    for node in &nodes {
        assert_eq!(cluster.node_status(node, "tuning"), "complete");
        for package in packages {
            assert_eq!(cluster.kubelet().stages(node, package), ["apply", "config"], "{package} on {node}");
        }
    }
    let writes = cluster.operator_writes();
    let created = writes.iter().filter(|call| call.verb == "create" && call.resource == "pods" && call.code == 201);
    assert_eq!(created.count(), nodes.len() * packages.len());
    cluster.safety().assert_safe(0);
}

#[test]
fn a_settled_cluster_sees_no_write_for_heartbeats_workloads_or_a_restart() {
    let cluster = Cluster::start();
    let nodes = cluster.add_nodes(3);
    let operator = cluster.start_operator();
    cluster.apply(&tuning("tuning"));
    cluster.wait_complete("tuning");
    cluster.assert_quiet();

    let before = cluster.operator_writes().len();
    for node in &nodes {
        cluster.kubelet().heartbeat(node);
        cluster.label(NODE, node, "example.com/unrelated", Some("yes"));
        cluster.add_workload(Workload::new(&format!("train-{node}"), node));
    }
    cluster.settle();
    operator.restart();
    cluster.assert_quiet();
    let late: Vec<_> = cluster.operator_writes()[before..].iter().map(Call::to_string).collect();
    assert_eq!(late, [""; 0]);
}

#[test]
fn without_webhooks_an_invalid_spec_gets_a_condition_and_no_work() {
    let cluster = Cluster::start();
    cluster.add_nodes(2);
    cluster.start_operator();
    let mut orphan = package("1.0.0");
    orphan["configInterrupts"] = json!({"absent.conf": {"type": "reboot"}});
    cluster.apply(&nodewright("wrong", json!({"packages": {"limits": orphan}})));
    cluster.apply(&tuning("right"));

    let condition = cluster.wait_condition("wrong", "SpecInvalid");
    assert!(message(&condition).contains("absent.conf"), "{condition}");
    cluster.wait_complete("right");
    cluster.assert_quiet();
    assert_ne!(cluster.status("wrong"), "complete");
    assert!(cluster.kubelet().runs_of(on().resource("wrong")).is_empty());

    cluster.apply(&nodewright("wrong", json!({"packages": {"limits": package("1.0.0")}})));
    cluster.wait_complete("wrong");
    assert_eq!(cluster.condition("wrong", "SpecInvalid"), None);
}

#[test]
fn an_object_that_does_not_decode_is_named_keeps_its_installs_and_stops_nothing_else() {
    let cluster = Cluster::start();
    let nodes = cluster.add_nodes(2);
    let operator = cluster.start_operator();
    cluster.apply(&tuning("worn"));
    cluster.wait_complete("worn");
    let installed = cluster.node_state(&nodes[0], "worn");

    // Such an object can be stored under the CRD of another version.
    let anything = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let mut versions = cluster.get(CRD, "nodewrights.nodewright.nvidia.com")["spec"]["versions"].clone();
    versions[0]["schema"]["openAPIV3Schema"]["properties"]["spec"] = anything;
    cluster.patch(CRD, "nodewrights.nodewright.nvidia.com", json!({"spec": {"versions": versions}}));
    let spoil = || cluster.try_patch(NODEWRIGHT, "worn", json!({"spec": {"packages": {"sysctl": {"env": "none"}}}}));
    cluster.wait("the looser schema to take effect", || spoil().is_ok());

    let condition = cluster.wait_condition("worn", "SpecInvalid");
    assert!(message(&condition).contains("sysctl.env"), "{condition}");
    operator.restart();
    cluster.create(&tuning("sound"));
    cluster.wait_complete("sound");
    assert_eq!(cluster.node_state(&nodes[0], "worn"), installed);

    cluster.patch(NODEWRIGHT, "worn", json!({"spec": {"packages": {"sysctl": {"env": null}}}}));
    cluster.wait_complete("worn");
    assert_eq!(cluster.kubelet().runs_of(on().resource("worn").stage("apply")).len(), nodes.len());
}

#[test]
fn corrupt_node_state_is_named_never_read_as_nothing_installed_and_holds_only_its_node() {
    let cluster = Cluster::start();
    cluster.add_nodes(3);
    cluster.start_operator();
    cluster.apply(&tuning("tuning"));
    cluster.wait_complete("tuning");
    let annotation = key("nodeState_tuning");
    let (sound, corrupt) = (cluster.node_annotation("gpu-1", &annotation), r#"{"sysctl|1.0.0": {"name": "#);
    cluster.annotate(NODE, "gpu-1", &annotation, Some(corrupt));

    let condition = cluster.wait_condition("tuning", "NodeStateMalformed");
    assert!(message(&condition).contains("gpu-1"), "{condition}");
    cluster.patch(NODEWRIGHT, "tuning", json!({"spec": {"packages": {"sysctl": {"version": "2.0.0"}}}}));
    for node in ["gpu-0", "gpu-2"] {
        cluster.wait_eq(
            "the upgrade",
            || cluster.kubelet().stages(node, "sysctl"),
            ["apply", "config", "upgrade", "config"],
        );
    }
    cluster.assert_quiet();
    assert_eq!(cluster.kubelet().stages("gpu-1", "sysctl"), ["apply", "config"]);
    assert_eq!(cluster.node_annotation("gpu-1", &annotation).as_deref(), Some(corrupt));
    assert_ne!(cluster.status("tuning"), "complete");

    cluster.annotate(NODE, "gpu-1", &annotation, sound.as_deref());
    let conditions = cluster.wait_complete("tuning")["status"]["conditions"].clone();
    assert!(items(&conditions).iter().all(|condition| condition["type"] != "NodeStateMalformed"), "{conditions}");
    assert_eq!(cluster.kubelet().stages("gpu-1", "sysctl"), ["apply", "config", "upgrade", "config"]);
}
