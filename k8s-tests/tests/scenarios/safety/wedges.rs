//! The operator's own taint, pods and slots never keep a rollout from ending.

use super::*;

#[test]
fn the_auto_taint_gives_way_when_evicted_pods_have_nowhere_to_go() {
    let cluster = Cluster::start();
    let nodes = cluster.add_nodes(4);
    cluster.start_controllers();
    let _scheduler = cluster.start_scheduler();
    let set_gpus = |count: &str| {
        let status = json!({"status": {"allocatable": {"nvidia.com/gpu": count}}});
        nodes.iter().for_each(|node| drop(cluster.patch_status(NODE, node, status.clone())));
    };
    // So that each node gets exactly two pods, and then has room for more.
    set_gpus("2");
    let container = json!({"name": "main", "image": "x", "resources": {"limits": {"nvidia.com/gpu": "1"}}});
    let web = replicas("web", 8, json!({"spec": {"containers": [container]}}));
    cluster.create(&object("apps/v1", "Deployment", "default/web", web));
    let budget = json!({"maxUnavailable": 1, "selector": {"matchLabels": {"app": "web"}}});
    cluster.create(&object("policy/v1", "PodDisruptionBudget", "default/web", budget));
    cluster.wait_eq("the running pods", || running_pods(&cluster, "default"), 8);
    set_gpus("4");

    cluster.start_operator();
    cluster.apply(&nodewright(OS, reboots(json!({"runtimeRequired": true, "autoTaintNewNodes": true}))));
    cluster.wait_complete(OS);
    cluster.safety().assert_safe(1).assert_reboots(&nodes, 1);
    cluster.wait_eq("the running pods", || running_pods(&cluster, "default"), 8);
}

#[test]
fn the_charts_operator_can_reboot_the_only_node_that_it_has() {
    let cluster = Cluster::start();
    let nodes = cluster.add_nodes(1);
    cluster.start_controllers();
    let _scheduler = cluster.start_scheduler();
    let chart = repo("charts/nodewright");
    let mut args = vec!["template", "main", chart.to_str().unwrap(), "--namespace", NAMESPACE];
    args.extend(["--show-only", "templates/deployment.yaml"]);
    args.extend(["--set", "controllerManager.manager.image.repository=example.com/operator"]);
    args.extend(["--set", "controllerManager.manager.agent.repository=example.com/agent"]);
    cluster.apply_yaml(&cluster.helm(&args).ok());
    cluster.wait_eq("the operator's pods", || running_pods(&cluster, NAMESPACE), 2);

    cluster.start_operator();
    cluster.apply(&nodewright(OS, reboots(json!({}))));
    cluster.wait_complete(OS);
    cluster.safety().assert_reboots(&nodes, 1);
    assert_eq!((cluster.cordoned().len(), cluster.evictions()), (0, 0));
}

#[test]
fn a_node_too_full_for_a_package_is_drained_first_when_it_must_be_anyway() {
    let (cluster, nodes) = start(3);
    let filler = cluster.add_workload(Workload::new("serve", "gpu-0"));
    let full = cluster.kubelet().refuse(on().node("gpu-0"), "OutOfcpu");
    let packages = json!({"base": plain(json!({})), "kernel": {"dependsOn": {"base": "1.0.0"}}});
    cluster.apply(&nodewright(OS, reboots(json!({"packages": packages}))));

    cluster.wait_gone(POD, &filler);
    full.release();
    cluster.wait_complete(OS);
    cluster.safety().assert_safe(1).assert_reboots(&nodes, 1);
}

#[test]
fn the_interrupts_pod_fits_wherever_its_packages_does() {
    let (cluster, nodes) = start(1);
    let limits = json!({"limits": [{"type": "Container", "max": {"cpu": "250m"}}]});
    cluster.create(&object("v1", "LimitRange", "small", limits));
    let size = json!({"cpuRequest": "100m", "cpuLimit": "100m", "memoryRequest": "64Mi", "memoryLimit": "64Mi"});
    cluster.apply(&nodewright(OS, reboots(json!({"packages": {"kernel": {"resources": size}}}))));
    cluster.wait_complete(OS);
    cluster.safety().assert_reboots(&nodes, 1);
}

fn add_quota(cluster: &Cluster, hard: Value) {
    cluster.start_controllers_and(&["resourcequota"]);
    cluster.create(&object("v1", "ResourceQuota", "tight", json!({"hard": hard})));
    let quotas = Kind::namespaced("v1", "resourcequotas");
    cluster.wait("the quota to be counted", || !cluster.get(quotas, "tight")["status"]["used"].is_null());
}

#[test]
fn our_old_config_maps_give_way_to_a_quota() {
    let (cluster, _) = start(1);
    add_quota(&cluster, json!({"configmaps": "1"}));
    for text in ["first", "second"] {
        cluster.apply(&nodewright(OS, json!({"packages": {"motd": plain(json!({"configMap": {"motd": text}}))}})));
        cluster.wait_complete(OS);
    }
    assert_eq!(cluster.kubelet().runs_of(on().stage("config")).len(), 2);
}

#[test]
fn our_finished_pods_give_way_to_a_quota() {
    let (cluster, nodes) = start(8);
    add_quota(&cluster, json!({"count/pods": "10"}));
    cluster.apply(&nodewright(OS, reboots(json!({}))));
    cluster.wait_complete(OS);
    cluster.safety().assert_safe(1).assert_reboots(&nodes, 1);
}

#[test]
fn a_node_that_is_already_down_takes_no_slot() {
    let (cluster, nodes) = start(5);
    let dead = cluster.kubelet().power_off("gpu-0");
    cluster.apply(&nodewright(OS, one_at_a_time(json!({"additionalTolerations": [{"operator": "Exists"}]}))));
    nodes[1..].iter().for_each(|node| cluster.wait_node(node, OS, "complete"));
    assert!(!cluster.safety().cordoned.iter().any(|out| out.contains("gpu-0")));

    dead.release();
    cluster.wait_complete(OS);
}

#[test]
fn a_node_that_dies_before_its_reboot_fails_in_time_and_its_rack_returns() {
    let (cluster, _) = start(3);
    let configuring = cluster.kubelet().hold(on().node("gpu-1").stage("config"));
    let spec = json!({
        "topologyKey": "nvidia.com/gpu.clique", "returnToService": {"timeout": "5s"},
        "packages": {"kernel": {"stageTimeout": "5s"}},
    });
    cluster.apply(&nodewright(OS, reboots(spec)));
    cluster.wait_hit(&configuring, 1);
    // Only its Ready condition is lost, so the stage still ends and the reboot is next.
    cluster.kubelet().report_condition("gpu-1", "Ready", "Unknown", &k8s_tests::fixtures::now());
    configuring.release();

    cluster.wait_node("gpu-1", OS, "erroring");
    cluster.wait_eq("the cordoned nodes", || cluster.cordoned(), ["gpu-1"]);
}

#[test]
fn nodes_that_join_a_domain_do_not_keep_its_finished_ones_out() {
    let (cluster, first) = start(3);
    let reboots_of_first: Vec<_> = first.iter().map(|node| cluster.kubelet().hold_reboot(on().node(node))).collect();
    let spec = json!({"topologyKey": "nvidia.com/gpu.clique", "runtimeRequired": true});
    cluster.apply(&nodewright(OS, one_at_a_time(spec)));
    reboots_of_first.iter().for_each(|rule| cluster.wait_hit(rule, 1));

    // An autoscaler answers the drain. One newcomer that takes its time stands for a stream of them.
    let slow = cluster.kubelet().hold_reboot(on().node("new"));
    cluster.add_node(GpuNode::new("new").taint("nodewright.nvidia.com", "runtime-required", "NoSchedule"));
    cluster.settle();
    reboots_of_first.iter().for_each(Rule::release);
    cluster.wait("the first nodes to return", || !first.iter().any(|node| cluster.is_cordoned(node)));

    slow.release();
    cluster.wait_complete(OS);
}

#[test]
fn work_whose_record_would_not_fit_on_the_node_cordons_nothing_and_holds_up_no_earlier_work() {
    let (cluster, _) = start(1);
    cluster.annotate(NODE, "gpu-0", "example.com/bulk", Some(&"x".repeat(232 * 1024)));
    let files: serde_json::Map<_, _> =
        (0..256).map(|it| (format!("90-tuning-setting-{it:03}.conf"), json!("x"))).collect();
    cluster.apply(&nodewright(OS, reboots(json!({"packages": {"kernel": {"configMap": files}}}))));
    cluster.wait_message("Waiting", "would pass their limit of 256 KiB");
    cluster.apply(&nodewright("urgent", json!({"priority": 1, "packages": {"fix": plain(json!({}))}})));
    cluster.wait_complete("urgent");
    assert!(cluster.safety().cordoned.iter().all(BTreeSet::is_empty));
    cluster.annotate(NODE, "gpu-0", "example.com/bulk", None);
    cluster.wait_complete(OS);
}

#[test]
fn a_preflight_that_a_job_left_no_room_for_is_run_before_the_drain() {
    let (cluster, _) = start(1);
    cluster.add_workload(Workload::new("train", "gpu-0").label("job", "training"));
    cluster.add_workload(Workload::new("web", "gpu-0"));
    let full = cluster.kubelet().refuse(on().package("kernel"), "OutOfcpu");
    cluster.kubelet().fail_pull(on().package("kernel"));
    cluster.apply(&nodewright(OS, reboots(json!({"podNonInterruptLabels": {"matchLabels": {"job": "training"}}}))));
    cluster.wait("the node to wait for its job", || cluster.is_cordoned("gpu-0"));
    full.release();
    cluster.delete(POD, "default/train");
    cluster.wait_condition(OS, "ImagePullFailed");
    assert_eq!(cluster.evictions(), 0);
}
