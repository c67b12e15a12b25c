//! The four interrupts, how they merge, and when a reboot counts.

use super::*;

fn interrupts(cluster: &Cluster) -> Vec<(String, Value)> {
    cluster.kubelet().runs().into_iter().filter_map(|run| Some((run.package, run.interrupt?))).collect()
}

#[test]
fn only_the_strongest_interrupt_runs_and_every_package_gets_its_post_interrupt() {
    let (cluster, nodes) = start(1);
    let of = |kind: &str, services: &[&str]| json!({"interrupt": {"type": kind, "services": services}});
    let rounds = [
        (of("noop", &[]), of("noop", &[]), "aa", json!({"type": "no_op"})),
        (
            of("service", &["b", "c"]),
            of("service", &["a", "b"]),
            "aa",
            json!({"type": "service_restart", "services": ["a", "b", "c"]}),
        ),
        (
            of("service", &["a"]),
            of("restartAllServices", &[]),
            "bb",
            json!({"type": "service_restart", "services": ["systemd-sysctl.service", "a"]}),
        ),
        (of("restartAllServices", &[]), of("reboot", &[]), "bb", json!({"type": "node_restart"})),
    ];
    for (round, (first, second, owner, data)) in rounds.into_iter().enumerate() {
        let version = || package(&format!("{}.0.0", round + 1));
        cluster
            .apply(&nodewright(OS, json!({"packages": {"aa": with(version(), first), "bb": with(version(), second)}})));
        cluster.wait_complete(OS);
        assert_eq!(interrupts(&cluster)[round..], [(owner.to_owned(), data)]);
        assert_eq!(cluster.kubelet().runs_of(on().stage("post-interrupt")).len(), 2 * (round + 1));
    }
    let safety = cluster.safety();
    assert_eq!(safety.assert_safe(1).assert_reboots(&nodes, 1).cordoned.len(), 8, "even a noop is gated");
}

#[test]
fn packages_that_share_a_reboot_complete_although_nobody_saw_it_happen() {
    let cluster = Cluster::start();
    let nodes = cluster.add_nodes(1);
    let operator = cluster.start_operator();
    let slow = cluster.kubelet().hold(on().package("modules").stage("apply"));
    let down = cluster.kubelet().hold_reboot(on());
    cluster.apply(&nodewright(OS, one_at_a_time(json!({"packages": {"modules": rebooting(json!({}))}}))));
    cluster.wait_eq("kernel's entry", || cluster.entry("gpu-0", "kernel|1.0.0"), "config complete");
    assert_eq!(interrupts(&cluster), []);

    slow.release();
    cluster.wait_hit(&down, 1);
    assert_eq!(cluster.entry("gpu-0", "kernel|1.0.0"), "interrupt in_progress");
    assert_eq!(cluster.entry("gpu-0", "modules|1.0.0"), "interrupt skipped");
    operator.kill();
    down.release();
    cluster.wait("the reboot", || cluster.safety().reboots.contains_key("gpu-0"));
    cluster.package_pods().iter().for_each(|pod| cluster.delete(POD, text(&pod["metadata"]["name"])));
    operator.respawn();
    cluster.wait_complete(OS);
    assert_eq!(cluster.entry("gpu-0", "modules|1.0.0"), "post-interrupt complete");
    assert_eq!(cluster.safety().assert_reboots(&nodes, 1).interrupts["gpu-0"], 1);
}

#[test]
fn a_dependent_waits_for_its_dependency_s_reboot_and_the_rollout_is_not_complete_in_between() {
    let (cluster, nodes) = start(1);
    let driver = rebooting(json!({"dependsOn": {"kernel": "1.0.0"}}));
    cluster.apply(&nodewright(OS, one_at_a_time(json!({"packages": {"driver": driver}}))));
    cluster.wait_complete(OS);
    let packages: Vec<_> = cluster.kubelet().runs().into_iter().map(|run| run.package).collect();
    assert_eq!(packages, [["kernel"; 4], ["driver"; 4]].concat());
    cluster.safety().assert_safe(1).assert_reboots(&nodes, 2);
    for status in cluster.history(NODEWRIGHT).into_iter().filter_map(|change| Some(change.object?["status"].take())) {
        let is_finished = status["nodeState"]["gpu-0"]["driver|1.0.0"]["stage"] == "post-interrupt";
        assert!(status["status"] != "complete" || is_finished, "{status}");
    }
}

#[test]
fn a_reboot_that_kills_its_own_pod_is_no_failure() {
    let (cluster, nodes) = start(2);
    cluster.kubelet().die_in_reboot(on());
    cluster.apply(&nodewright(OS, one_at_a_time(json!({}))));
    cluster.wait_complete(OS);
    cluster.safety().assert_safe(1).assert_reboots(&nodes, 1);
    let versions = cluster.history(NODE).into_iter().filter_map(|change| change.object);
    assert_eq!(versions.filter(|node| node["metadata"]["annotations"].to_string().contains("erroring")).count(), 0);
}

#[test]
fn only_a_new_boot_id_counts_as_a_reboot_and_a_late_one_still_does() {
    let (cluster, _) = start(2);
    cluster.kubelet().skip_reboot(on().node("gpu-0"));
    cluster.apply(&nodewright(OS, one_at_a_time(json!({}))));
    cluster.wait_eq("the entry", || cluster.entry("gpu-0", "kernel|1.0.0"), "interrupt in_progress");
    cluster.edit_package("kernel", json!({"stageTimeout": "2s"}));
    cluster.wait_message("PackageFailed", "timed out after 2s waiting for a new boot ID");
    assert_eq!(cluster.cordoned(), ["gpu-0"]);

    cluster.edit_package("kernel", json!({"stageTimeout": null}));
    cluster.kubelet().reboot("gpu-0");
    cluster.wait_complete(OS);
    assert_eq!(cluster.safety().assert_safe(1).interrupts["gpu-0"], 1);
}

#[test]
fn an_interrupt_pod_that_vanishes_while_its_node_is_down_causes_no_second_reboot() {
    let (cluster, nodes) = start(1);
    let down = cluster.kubelet().hold_reboot(on());
    cluster.apply(&nodewright(OS, one_at_a_time(json!({}))));
    cluster.wait_hit(&down, 1);
    let pod =
        cluster.package_pods().into_iter().find(|pod| pod["metadata"]["labels"][key("interrupt")] == "True").unwrap();
    let unreachable = json!({"key": "node.kubernetes.io/unreachable", "operator": "Exists", "effect": "NoExecute"});
    assert!(pod["spec"]["tolerations"].as_array().unwrap().contains(&unreachable), "{pod}");
    cluster.kubectl(&["delete", "pod", "--namespace", NAMESPACE, "--force", text(&pod["metadata"]["name"])]).ok();
    cluster.settle();
    down.release();
    cluster.wait_complete(OS);
    assert_eq!(cluster.safety().assert_reboots(&nodes, 1).interrupts["gpu-0"], 1);
}

#[test]
fn a_failed_post_interrupt_is_tried_again_without_repeating_the_install() {
    let (cluster, _) = start(1);
    cluster.kubelet().fail(on().stage("post-interrupt").times(1), 1, "module not loaded yet");
    cluster.apply(&nodewright(OS, one_at_a_time(json!({}))));
    cluster.wait_complete(OS);
    assert_eq!(
        cluster.kubelet().stages("gpu-0", "kernel"),
        [&INSTALL_WITH_INTERRUPT[..], &["post-interrupt"]].concat()
    );
}
