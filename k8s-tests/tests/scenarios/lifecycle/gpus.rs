//! DRA devices, the test before a return to service, and the Node's lifecycle conditions.

use jiff::{SignedDuration, Timestamp};
use k8s_tests::api::{Kind, items};

use super::*;

const DRA: &str = "resource.k8s.io/v1";
const SLICE: Kind = Kind::global(DRA, "resourceslices");
const DRIVER: &str = "gpu.nvidia.com";

fn publish(cluster: &Cluster, name: &str, node: &str, generation: i64, devices: usize) -> Value {
    let devices: Vec<_> = (0..devices).map(|index| json!({"name": format!("gpu-{index}")})).collect();
    let pool = json!({"name": node, "generation": generation, "resourceSliceCount": 1});
    let spec = json!({"driver": DRIVER, "nodeName": node, "pool": pool, "devices": devices});
    cluster.create(&json!({"apiVersion": DRA, "kind": "ResourceSlice", "metadata": {"name": name}, "spec": spec}))
}

fn tested(test: Value) -> Value {
    let test = with(json!({"image": "nvcr.io/dcgm:4", "command": ["dcgmi", "diag"], "args": ["-r", "2"]}), test);
    one_at_a_time(json!({"returnToService": {"test": test}}))
}

fn test_pods(cluster: &Cluster) -> Vec<Value> {
    cluster.package_pods().into_iter().filter(|pod| pod["metadata"]["labels"][key("stage")] == "test").collect()
}

#[test]
fn a_node_stays_out_until_its_driver_has_published_all_its_devices_again() {
    let (cluster, _) = start(1);
    let before = publish(&cluster, "before", "gpu-0", 1, 4);
    cluster.apply(&nodewright("other", json!({"packages": {"tool": package("1.0.0")}})));
    cluster.wait_complete("other");
    let is_read = || cluster.audit().iter().any(|call| call.is_by_operator() && call.resource == "resourceslices");
    assert!(!is_read());

    let created: Timestamp = text(&before["metadata"]["creationTimestamp"]).parse().unwrap();
    cluster.wait("the slice to be older than any drain", || Timestamp::now() > created + SignedDuration::from_secs(1));
    cluster.apply(&nodewright(OS, one_at_a_time(json!({"returnToService": {"devices": [DRIVER, "gpu.nvidia.con"]}}))));
    cluster.wait_message("NotBackInService", "gpu-0: the driver gpu.nvidia.com has 0 device(s), and had 4 before");
    assert!(is_read());
    cluster.delete(SLICE, "before");
    publish(&cluster, "short", "gpu-0", 2, 3);
    publish(&cluster, "outdated", "gpu-0", 1, 4);
    publish(&cluster, "elsewhere", "gpu-1", 2, 4);
    cluster.wait_message("NotBackInService", "has 3 device(s), and had 4");
    cluster.settle();
    assert_eq!(cluster.cordoned(), ["gpu-0"]);
    assert!(cluster.plugin(&["why", "gpu-0"]).ok().contains("has 3 device(s), and had 4"));

    publish(&cluster, "whole", "gpu-0", 3, 4);
    cluster.wait_complete(OS);
    cluster.wait_event("State", "node [gpu-0] returns to service with no device of the driver gpu.nvidia.con");
    let unmatched = cluster.wait_message("NamesUnmatched", "no selected node has a device of gpu.nvidia.con");
    assert!(!text(&unmatched["message"]).contains(DRIVER));
}

#[test]
fn a_cluster_without_dra_says_so_before_any_node_is_cordoned() {
    let cluster = Cluster::apart(&["--runtime-config=resource.k8s.io/v1=false"]);
    cluster.add_nodes(1);
    cluster.start_operator();
    cluster.apply(&nodewright(OS, one_at_a_time(json!({"returnToService": {"devices": [DRIVER]}}))));
    assert_eq!(cluster.wait_message("Waiting", "does not serve resource.k8s.io")["reason"], "NoDeviceApi");
    assert_eq!(cluster.safety().most_cordoned, 0);
    cluster.edit(json!({"returnToService": null}));
    cluster.wait_complete(OS);
}

#[test]
fn one_failed_test_makes_a_casualty_until_a_retry_passes() {
    let cluster = Cluster::start();
    let nodes = cluster.add_nodes(2);
    let (operator, _scheduler) = (cluster.start_operator(), cluster.start_scheduler());
    cluster.kubelet().fail(on().node("gpu-0").stage("test").times(1), 226, "GPU 3: ECC errors");
    cluster.apply(&nodewright(OS, tested(json!({"resources": {"limits": {"nvidia.com/gpu": 5}}, "timeout": "1h"}))));
    cluster.wait_message("PodCannotRun", "Insufficient nvidia.com/gpu");
    cluster.edit(json!({"returnToService": {"test": {"timeout": "1s"}}}));
    cluster.wait_message("PackageFailed", "returnToService on gpu-0 failed test 1 time(s): timed out after 1s");

    cluster
        .edit(json!({"returnToService": {"test": {"resources": {"limits": {"nvidia.com/gpu": 4}}, "timeout": null}}}));
    cluster.wait_message("PackageFailed", "failed test 1 time(s): test exited with code 226: GPU 3: ECC errors");
    operator.restart();
    for command in ["pause", "resume"] {
        cluster.plugin(&[command, OS, "-y"]).ok();
        cluster.settle();
    }
    let record = cluster.node_annotation("gpu-0", &key("record_os")).unwrap();
    assert!(serde_json::from_str::<Value>(&record).unwrap()["casualty"].is_object(), "{record}");
    assert_eq!((cluster.node_status("gpu-0", OS), cluster.cordoned()), ("erroring".into(), vec!["gpu-0".into()]));
    let [pod] = &test_pods(&cluster)[..] else { panic!("the failed pod alone is kept") };
    let container = &pod["spec"]["containers"][0];
    assert_eq!([&container["command"], &container["args"]], [&json!(["dcgmi", "diag"]), &json!(["-r", "2"])]);
    assert!(container["securityContext"].is_null() && pod["spec"]["volumes"].is_null(), "{pod}");
    assert!(cluster.plugin(&["why", "gpu-0"]).ok().contains("package logs returnToService"));

    cluster.plugin(&["retry", OS]).ok();
    cluster.wait_complete(OS);
    cluster.edit_package("kernel", json!({"configMap": {"needs": "no drain"}}));
    cluster.wait_complete(OS);
    let tests = cluster.kubelet().runs_of(on().stage("test")).into_iter().map(|run| (run.node, run.exit_code.unwrap()));
    assert_eq!(Vec::from_iter(tests), [("gpu-0".into(), 226), ("gpu-0".into(), 0), ("gpu-1".into(), 0)]);
    cluster.safety().assert_safe(1).assert_reboots(&nodes, 1);
}

#[test]
fn a_test_gets_its_dra_claim_on_the_cordoned_node() {
    let (cluster, _) = start(1);
    cluster.start_controllers_and(&["resourceclaim-controller"]);
    let _scheduler = cluster.start_scheduler();
    publish(&cluster, "gpus", "gpu-0", 1, 4);
    cluster.create(&json!({"apiVersion": DRA, "kind": "DeviceClass", "metadata": {"name": DRIVER}, "spec": {}}));
    let all = json!({"name": "gpus", "exactly": {"deviceClassName": DRIVER, "allocationMode": "All"}});
    cluster.create(&json!({
        "apiVersion": DRA, "kind": "ResourceClaimTemplate", "metadata": {"name": "all-gpus", "namespace": NAMESPACE},
        "spec": {"spec": {"devices": {"requests": [all]}}},
    }));
    let running = cluster.kubelet().hold(on().stage("test"));
    cluster.apply(&nodewright(OS, tested(json!({"resources": {"claimTemplates": ["all-gpus"]}}))));

    cluster.wait_hit(&running, 1);
    let claim = cluster.list(Kind::namespaced(DRA, "resourceclaims")).remove(0);
    assert_eq!(items(&claim["status"]["allocation"]["devices"]["results"]).len(), 4);
    cluster.wait_message("NotBackInService", "gpu-0: its test has yet to pass");
    assert_eq!(cluster.cordoned(), ["gpu-0"]);
    running.release();
    cluster.wait_complete(OS);
}

#[test]
fn lifecycle_conditions_follow_the_outage_and_only_ours_are_removed() {
    const TYPES: [&str; 4] = ["DrainInProgress", "Drained", "MaintenanceInProgress", "MaintenancePlanned"];
    let cluster = Cluster::start();
    cluster.add_nodes(1);
    let operator = cluster.start_operator();
    let published = || {
        let conditions = cluster.get(NODE, "gpu-0")["status"]["conditions"].take();
        let is_true = |type_: &&str| items(&conditions).iter().any(|it| it["type"] == *type_ && it["status"] == "True");
        Vec::from_iter(TYPES.into_iter().filter(is_true))
    };
    let job = cluster.add_workload(training("gpu-0"));
    cluster.add_workload(Workload::new("web", "gpu-0"));
    let (leaving, down) = (cluster.kubelet().hold_deletion(on().pod("web")), cluster.kubelet().hold_reboot(on()));
    cluster.apply(&nodewright(OS, protecting_training(json!({}))));

    cluster.wait_eq("the conditions", published, ["MaintenancePlanned"]);
    cluster.delete(POD, &job);
    cluster.wait_eq("the conditions", published, ["DrainInProgress", "MaintenanceInProgress"]);
    leaving.release();
    cluster.wait_hit(&down, 1);
    assert_eq!(published(), ["Drained", "MaintenanceInProgress"]);

    let admin = json!({"type": "MaintenanceInProgress", "status": "True", "reason": "AdminRequested"});
    let patch = json!({"status": {"conditions": [admin]}}).to_string();
    cluster.kubectl(&["patch", "node", "gpu-0", "--subresource=status", "--patch", &patch]).ok();
    operator.restart();
    down.release();
    cluster.wait_complete(OS);
    cluster.settle();
    assert_eq!(published(), ["MaintenanceInProgress"]);
}
