//! With default settings, nothing is rebooted, evicted or returned to service that should not be.

use k8s_tests::fixtures::now;

use super::*;

fn add_control_plane(cluster: &Cluster) {
    for (index, role) in ["control-plane", "control-plane", "etcd"].into_iter().enumerate() {
        let role = format!("node-role.kubernetes.io/{role}");
        cluster.add_node(GpuNode::new(&format!("control-{index}")).label(&role, "true"));
    }
}

fn is_control_plane(node: &&String) -> bool {
    node.starts_with("control-")
}

#[track_caller]
fn assert_control_plane_went_one_by_one(cluster: &Cluster) {
    for out in cluster.safety().cordoned {
        assert!(out.iter().filter(is_control_plane).count() <= 1, "cordoned at once: {out:?}");
    }
}

#[test]
fn control_plane_nodes_drain_one_at_a_time_and_last() {
    let cluster = Cluster::start();
    add_control_plane(&cluster);
    let workers = cluster.add_nodes(27);
    cluster.start_operator();
    cluster.apply(&nodewright(OS, reboots(json!({}))));
    cluster.wait_complete(OS);

    assert_control_plane_went_one_by_one(&cluster);
    let history = cluster.safety().assert_safe(3).cordoned.clone();
    let before = history.iter().take_while(|out| !out.iter().any(|node| is_control_plane(&node)));
    assert_eq!(before.flatten().collect::<BTreeSet<_>>(), workers.iter().collect());
}

#[test]
fn control_plane_nodes_drain_one_at_a_time_across_nodewrights() {
    let cluster = Cluster::start();
    add_control_plane(&cluster);
    let names = ["control-0", "control-1", "control-2"];
    for name in names {
        let selector = json!({"matchLabels": {"kubernetes.io/hostname": name}});
        cluster.apply(&nodewright(name, reboots(json!({"nodeSelectors": selector}))));
    }
    cluster.start_operator();
    names.iter().for_each(|name| drop(cluster.wait_complete(name)));
    assert_control_plane_went_one_by_one(&cluster);
}

#[test]
fn control_plane_nodes_are_never_the_canaries() {
    let cluster = Cluster::start();
    add_control_plane(&cluster);
    let workers = cluster.add_nodes(4);
    cluster.operator().env("JOB_BACKOFF_LIMIT", "0").start();
    cluster.kubelet().fail(on().stage("apply"), 1, "broken");
    cluster.apply(&nodewright(OS, json!({"packages": {"motd": plain(json!({}))}})));
    cluster.wait_condition(OS, "RolloutStopped");
    cluster.settle();
    assert_eq!(reached(&cluster), workers[..3]);
}

#[test]
fn a_control_plane_node_that_is_deleted_in_mid_reboot_holds_the_others_until_a_retry() {
    let cluster = Cluster::start();
    add_control_plane(&cluster);
    let operator = cluster.start_operator();
    let dead = cluster.kubelet().hold_reboot(on().node("control-0"));
    cluster.apply(&nodewright(OS, reboots(json!({"interruptionBudget": {"count": 3}}))));
    cluster.wait_hit(&dead, 1);
    cluster.delete(NODE, "control-0");
    cluster.wait_message("Waiting", "control-0 was deleted under NodeWright os");
    restart(&cluster, &operator);
    assert_eq!(reached(&cluster), ["control-0"]);
    cluster.plugin(&["retry", OS]).ok();
    cluster.wait_complete(OS);
}

#[test]
fn a_control_plane_node_that_is_deleted_in_mid_uninstall_holds_the_others_too() {
    let cluster = Cluster::start();
    add_control_plane(&cluster);
    let operator = cluster.start_operator();
    cluster.apply(&nodewright(OS, reboots(json!({"packages": {"kernel": {"uninstall": {"enabled": true}}}}))));
    cluster.wait_complete(OS);
    let dead = cluster.kubelet().hold_reboot(on().node("control-0"));
    cluster.delete(NODEWRIGHT, OS);
    cluster.wait_hit(&dead, 1);
    cluster.delete(NODE, "control-0");
    cluster.wait_message("Waiting", "control-0 was deleted under NodeWright os");
    restart(&cluster, &operator);
    assert_eq!(cluster.kubelet().runs_of(on().stage("uninstall")).len(), 1);
    cluster.plugin(&["retry", OS]).ok();
    cluster.wait_gone(NODEWRIGHT, OS);
}

/// Puts a static pod on `control-0`, which is Ready only when a test says so.
fn add_etcd(cluster: &Cluster) {
    cluster.kubelet().ignore(on().pod("etcd"));
    let mirror = json!({"metadata": {"annotations": {"kubernetes.io/config.mirror": "etcd"}}});
    cluster.create(&with(
        object(
            "v1",
            "Pod",
            "default/etcd",
            json!({"nodeName": "control-0", "containers": [{"name": "main", "image": "x"}]}),
        ),
        mirror,
    ));
}

fn set_etcd_ready(cluster: &Cluster, status: &str) {
    cluster.patch_status(POD, "default/etcd", json!({"status": {"conditions": [{"type": "Ready", "status": status}]}}));
}

#[test]
fn an_uninstall_waits_for_static_pods_too() {
    let cluster = Cluster::start();
    add_control_plane(&cluster);
    add_etcd(&cluster);
    set_etcd_ready(&cluster, "True");
    cluster.start_operator();
    cluster.apply(&nodewright(OS, reboots(json!({"packages": {"kernel": {"uninstall": {"enabled": true}}}}))));
    cluster.wait_complete(OS);
    set_etcd_ready(&cluster, "False");
    cluster.delete(NODEWRIGHT, OS);
    cluster.wait_eq("the reboots of control-0", || cluster.safety().reboots["control-0"], 2);
    cluster.settle();
    assert_eq!(cluster.kubelet().runs_of(on().stage("uninstall")).len(), 1);
    set_etcd_ready(&cluster, "True");
    cluster.wait_gone(NODEWRIGHT, OS);
}

#[test]
fn the_next_control_plane_node_waits_until_the_static_pods_of_the_last_are_ready() {
    let cluster = Cluster::start();
    add_control_plane(&cluster);
    add_etcd(&cluster);
    cluster.start_operator();
    cluster.apply(&nodewright(OS, reboots(json!({}))));
    cluster.wait_message("Waiting", "pod default/etcd to be Ready");
    cluster.settle();
    assert_eq!(reached(&cluster), ["control-0"]);
    set_etcd_ready(&cluster, "True");
    cluster.wait_complete(OS);
}

#[test]
fn the_auto_taint_does_not_pass_serving_nodes_off_as_empty_new_ones() {
    let (cluster, nodes) = start(4);
    for (index, node) in nodes.iter().enumerate() {
        let pod = Workload::new(&format!("serve-{node}"), node);
        cluster.add_workload(match index % 2 {
            0 => pod.unmanaged().with(json!({"metadata": {"annotations": {"kubernetes.io/config.mirror": "etcd"}}})),
            _ => pod.with(json!({"spec": {"tolerations": [{"operator": "Exists"}]}})),
        });
    }
    let closed = json!([{"schedule": "0 0 29 2 *", "duration": "1m"}]);
    let spec = json!({"runtimeRequired": true, "autoTaintNewNodes": true, "maintenanceWindows": closed});
    cluster.apply(&nodewright(OS, reboots(spec)));
    cluster.wait("a status", || !cluster.status(OS).is_empty());
    cluster.settle();
    cluster.safety().assert_safe(0).assert_reboots(&nodes, 0);
    cluster.wait_condition(OS, "WaitingForWindow");

    cluster.edit(json!({"maintenanceWindows": null}));
    cluster.wait_complete(OS);
    assert_eq!(cluster.safety().most_cordoned, 1);
}

#[test]
fn a_health_report_from_before_the_reboot_does_not_return_a_node_to_service() {
    let (cluster, nodes) = start(2);
    let report =
        |time: &str| nodes.iter().for_each(|it| cluster.kubelet().report_condition(it, "GpuHealthy", "True", time));
    report("2020-01-01T00:00:00Z");
    let healthy = json!({"conditions": [{"type": "GpuHealthy", "status": "True"}]});
    cluster.apply(&nodewright(OS, one_at_a_time(json!({"returnToService": healthy}))));
    cluster.wait("gpu-0's last stage", || !cluster.kubelet().runs_of(on().stage("post-interrupt")).is_empty());
    cluster.settle();
    assert_eq!(cluster.cordoned(), ["gpu-0"]);
    cluster.wait_message("NotBackInService", "GpuHealthy");

    cluster.wait("the rollout to finish on fresh reports", || {
        report(&now());
        cluster.status(OS) == "complete"
    });
}

#[test]
fn a_quarantined_node_is_neither_uncordoned_nor_started_on() {
    let (cluster, nodes) = start(2);
    let quarantine = |node, events| cluster.annotate(NODE, node, "quarantineHealthEvent", events);
    let fatal = Some(r#"[{"isFatal":true}]"#);
    quarantine("gpu-1", fatal);
    let down = cluster.kubelet().hold_reboot(on().node("gpu-0"));
    cluster.apply(&nodewright(OS, reboots(json!({"interruptionBudget": {"count": 2}}))));
    cluster.wait_hit(&down, 1);

    quarantine("gpu-0", fatal);
    down.release();
    cluster.wait("gpu-0 to boot", || cluster.safety().reboots.contains_key("gpu-0"));
    cluster.settle();
    assert_eq!([cluster.cordoned(), reached(&cluster)], [["gpu-0"]; 2]);

    nodes.iter().for_each(|node| quarantine(node, None));
    cluster.wait_complete(OS);
    cluster.wait("our cordons to be lifted", || cluster.cordoned().is_empty());
    cluster.safety().assert_reboots(&nodes, 1);
}

#[test]
fn a_reboot_waits_for_the_evicted_pods_volumes_to_detach() {
    const DISK: &str = "kubernetes.io/csi/disk.example.com^data";
    let (cluster, nodes) = start(1);
    let attached = json!({"volumesInUse": [DISK], "volumesAttached": [{"name": DISK, "devicePath": ""}]});
    cluster.patch_status(NODE, "gpu-0", json!({"status": attached}));
    let attachment =
        json!({"attacher": "disk.example.com", "nodeName": "gpu-0", "source": {"persistentVolumeName": "data"}});
    cluster.create(&object("storage.k8s.io/v1", "VolumeAttachment", "data", attachment));
    let volume = json!({"name": "data", "persistentVolumeClaim": {"claimName": "data"}});
    let pod = cluster.add_workload(Workload::new("db", "gpu-0").with(json!({"spec": {"volumes": [volume]}})));
    cluster.apply(&nodewright(OS, reboots(json!({}))));
    cluster.wait_gone(POD, &pod);
    cluster.settle();
    assert!(cluster.safety().interrupts.is_empty(), "it rebooted with the disk attached");

    cluster.delete(Kind::global("storage.k8s.io/v1", "volumeattachments"), "data");
    cluster.patch_status(NODE, "gpu-0", json!({"status": {"volumesInUse": null, "volumesAttached": null}}));
    cluster.wait_complete(OS);
    cluster.safety().assert_reboots(&nodes, 1);
}

#[test]
fn a_drain_that_has_timed_out_evicts_nothing_after_a_restart() {
    let cluster = Cluster::start();
    cluster.add_nodes(1);
    let pod = cluster.add_workload(Workload::new("db", "gpu-0").label("app", "db"));
    // With no controller to count its pods, it allows no eviction.
    let budget = json!({"minAvailable": 1, "selector": {"matchLabels": {"app": "db"}}});
    cluster.create(&object("policy/v1", "PodDisruptionBudget", "default/db", budget));
    let operator = cluster.start_operator();
    let spec = json!({"podNonInterruptLabels": {"matchLabels": {"job": "training"}}, "drainConfig": {"timeout": "1s"}});
    cluster.apply(&nodewright(OS, reboots(spec)));
    cluster.wait_node("gpu-0", OS, "erroring");

    cluster.delete(PDB, "default/db");
    // It is a race between the operator's first lists.
    for _ in 0..10 {
        restart(&cluster, &operator);
        assert!(cluster.find(POD, &pod).is_some(), "the pod was evicted");
    }
    assert_eq!(cluster.node_status("gpu-0", OS), "erroring");
}

#[test]
fn a_nodewright_with_no_interrupt_never_drains() {
    let (cluster, nodes) = start(1);
    cluster.add_workload(Workload::new("train", &nodes[0]));
    cluster.apply(&nodewright(OS, json!({"packages": {"motd": plain(json!({}))}})));
    cluster.wait_complete(OS);
    let rerun = ["package", "rerun", "motd", "--nodewright", OS, "--node", "gpu-0", "--stage", "post-interrupt"];
    cluster.plugin(&[&rerun[..], &["--confirm"]].concat()).ok();
    cluster.wait_eq("the entry", || cluster.entry("gpu-0", "motd|1.0.0"), "post-interrupt complete");
    assert_eq!((cluster.safety().most_cordoned, cluster.evictions()), (0, 0));
}

#[test]
fn a_pod_that_waits_for_its_image_does_not_start_on_a_node_that_was_taken_back() {
    for stage in ["apply", "interrupt"] {
        let (cluster, nodes) = start(1);
        let outage = cluster.kubelet().fail_pull(on().stage(stage));
        cluster.apply(&nodewright(OS, one_at_a_time(json!({}))));
        cluster.wait_message("ImagePullFailed", "gpu-0");
        cluster.label(NODE, "gpu-0", &key("ignore"), Some("true"));
        cluster.patch(NODE, "gpu-0", json!({"spec": {"unschedulable": null}}));
        cluster.wait("the pod to go", || cluster.package_pods().iter().all(|it| it["status"]["phase"] == "Succeeded"));
        outage.release();
        cluster.settle();
        assert_eq!(cluster.kubelet().runs_of(on().stage(stage)).len(), 0);

        cluster.label(NODE, "gpu-0", &key("ignore"), None);
        cluster.wait_complete(OS);
        cluster.safety().assert_safe(1).assert_reboots(&nodes, 1);
    }
}
