//! Uninstalling, and deleting a NodeWright.

use super::*;

fn removable(more: Value) -> Value {
    with(plain(json!({"uninstall": {"enabled": true, "apply": false}})), more)
}

fn ask(cluster: &Cluster, package: &str, apply: bool) {
    cluster.edit_package(package, json!({"uninstall": {"apply": apply}}));
}

fn start_installed(packages: Value) -> Cluster {
    let cluster = Cluster::start();
    cluster.add_nodes(1);
    cluster.operator().env("JOB_BACKOFF_LIMIT", "0").start();
    cluster.apply(&nodewright(OS, json!({"packages": packages})));
    cluster.wait_complete(OS);
    cluster
}

/// The keys and conditions on the node that name `os`.
fn marks(cluster: &Cluster) -> Vec<String> {
    let node = cluster.get(NODE, "gpu-0");
    let keys =
        ["annotations", "labels"].iter().flat_map(|map| node["metadata"][map].as_object().unwrap().keys().cloned());
    let conditions = node["status"]["conditions"].as_array().unwrap().iter().map(|it| text(&it["type"]).to_owned());
    keys.chain(conditions).filter(|key| key.ends_with("_os") || key.contains("/os/")).collect()
}

#[test]
fn a_cancelled_uninstall_installs_again() {
    let cluster = start_installed(json!({"tool": removable(json!({}))}));
    let removing = cluster.kubelet().hold(on().stage("uninstall"));
    ask(&cluster, "tool", true);
    cluster.wait_hit(&removing, 1);
    cluster.wait_condition(OS, "UninstallInProgress");
    ask(&cluster, "tool", false);
    cluster.wait_complete(OS);
    assert_eq!(cluster.kubelet().stages("gpu-0", "tool"), ["apply", "config", "uninstall", "apply", "config"]);
    assert_eq!(cluster.condition(OS, "UninstallInProgress"), None);
}

#[test]
fn an_uninstall_does_not_cascade_and_an_unfinished_dependent_says_what_it_lost() {
    let dependent = || plain(json!({"dependsOn": {"base": "1.0.0"}}));
    let cluster = start_installed(json!({"base": removable(json!({})), "early": dependent()}));
    ask(&cluster, "base", true);
    cluster.wait_complete(OS);
    assert_eq!([cluster.entry("gpu-0", "base|1.0.0"), cluster.entry("gpu-0", "early|1.0.0")], ["", "config complete"]);

    cluster.edit_package("late", dependent());
    let blocked = cluster.wait_message("Blocked", "package late is blocked: dependency base has been uninstalled");
    assert_eq!(blocked["reason"], "DependencyUninstalled");
    cluster.wait_status(OS, "blocked");
    ask(&cluster, "base", false);
    cluster.wait_complete(OS);
}

#[test]
fn an_uninstall_whose_interrupt_is_removed_from_the_spec_finishes() {
    let cluster =
        start_installed(json!({"tool": removable(json!({"interrupt": {"type": "service", "services": ["x"]}}))}));
    cluster.kubelet().fail(on().stage("interrupt"), 5, "no such unit");
    ask(&cluster, "tool", true);
    cluster.wait_status(OS, "erroring");
    assert_eq!(cluster.entry("gpu-0", "tool|1.0.0"), "uninstall-interrupt erroring");
    cluster.edit_package("tool", json!({"interrupt": null}));
    cluster.wait_complete(OS);
    assert_eq!((cluster.node_state("gpu-0", OS), cluster.cordoned()), (json!({}), vec![]));
}

#[test]
fn deletion_uninstalls_what_it_can_and_leaves_a_record_of_the_rest_for_a_successor() {
    let packages = json!({"tool": removable(json!({})), "kernel": rebooting(json!({"configMap": {"a": "1"}}))});
    let cluster = start_installed(packages.clone());
    cluster.edit_package("kernel", json!({"configMap": {"a": "2"}}));
    cluster.wait_complete(OS);
    cluster.delete(NODEWRIGHT, OS);
    cluster.wait_gone(NODEWRIGHT, OS);
    assert_eq!(marks(&cluster), ["history_os", "nodeState_os", "record_os", "version_os"].map(key));
    assert_eq!(cluster.kubelet().stages("gpu-0", "tool"), ["apply", "config", "uninstall"]);

    let earlier = cluster.kubelet().stages("gpu-0", "kernel");
    cluster.apply(&nodewright(OS, json!({"packages": with(packages, json!({"kernel": {"configMap": {"a": "2"}}}))})));
    cluster.wait_complete(OS);
    assert_eq!(cluster.kubelet().stages("gpu-0", "kernel"), earlier);
}

#[test]
fn deleting_a_failing_install_uninstalls_from_there_and_releases_the_cordon_and_the_taint() {
    let (cluster, _) = start(1);
    cluster.kubelet().fail(on().stage("apply"), 1, "broken");
    let spec =
        json!({"runtimeRequired": true, "autoTaintNewNodes": true, "packages": {"kernel": removable(json!({}))}});
    cluster.apply(&nodewright(OS, one_at_a_time(spec)));
    cluster.wait_eq("the entry", || cluster.entry("gpu-0", "kernel|1.0.0"), "apply erroring");
    assert_eq!((cluster.cordoned().len(), cluster.taints("gpu-0").len()), (1, 1));

    cluster.delete(NODEWRIGHT, OS);
    cluster.wait_gone(NODEWRIGHT, OS);
    assert!(cluster.kubelet().stages("gpu-0", "kernel").ends_with(&["uninstall".to_owned(), "interrupt".to_owned()]));
    assert_eq!([cluster.cordoned(), cluster.taints("gpu-0"), marks(&cluster)], [[""; 0]; 3]);
}

#[test]
fn a_deletion_that_cannot_go_on_says_why_and_has_a_way_out() {
    let cluster = start_installed(json!({"tool": removable(json!({}))}));
    let reason = || cluster.wait_condition(OS, "DeletionBlocked")["reason"].clone();
    cluster.kubelet().fail(on().stage("uninstall"), 1, "busy");
    cluster.annotate(NODEWRIGHT, OS, &key("pause"), Some("true"));
    cluster.delete(NODEWRIGHT, OS);
    cluster.wait_eq("the reason", reason, "PausedWithPendingUninstall");
    cluster.wait_event("DeletionBlocked", "Cannot delete NodeWright");
    cluster.patch(NODEWRIGHT, OS, json!({"metadata": {"annotations": {key("pause"): null, key("disable"): "true"}}}));
    cluster.wait_eq("the reason", reason, "DisabledWithPendingUninstall");
    cluster.annotate(NODEWRIGHT, OS, &key("disable"), None);
    cluster.wait_eq("the reason", reason, "UninstallFailed");
    cluster.wait_condition(OS, "UninstallFailed");
    cluster.annotate(NODE, "gpu-0", &key("nodeState_os"), Some("{"));
    cluster.wait_eq("the reason", reason, "MalformedNodeState");

    cluster.edit_package("tool", json!({"uninstall": {"enabled": false}}));
    cluster.wait_gone(NODEWRIGHT, OS);
    assert_eq!(cluster.node_annotation("gpu-0", &key("nodeState_os")).as_deref(), Some("{"));
}

#[test]
fn a_result_of_a_deleted_nodewright_does_not_count_for_its_successor() {
    let cluster = Cluster::start();
    cluster.add_nodes(1);
    let operator = cluster.start_operator();
    let applying = cluster.kubelet().hold(on().stage("apply").times(1));
    let resource = nodewright(OS, json!({"packages": {"tool": package("1.0.0")}}));
    cluster.apply(&resource);
    cluster.wait_hit(&applying, 1);
    operator.kill();
    cluster.delete(NODEWRIGHT, OS);
    cluster.patch(NODEWRIGHT, OS, json!({"metadata": {"finalizers": null}}));
    applying.release();
    cluster.wait("the old pod to finish", || cluster.package_pods()[0]["status"]["phase"] == "Succeeded");
    let uid = cluster.apply(&resource)["metadata"]["uid"].take();
    operator.respawn();
    cluster.wait_complete(OS);
    let runs = cluster.kubelet().runs();
    assert_eq!(runs.iter().filter(|run| run.env["SKYHOOK_RESOURCE_ID"].contains(text(&uid))).count(), 2);
}

#[test]
fn an_uninstall_drains_and_interrupts_even_after_a_config_edit_that_did_neither() {
    let cluster = start_installed(json!({"tool": removable(rebooting(json!({"configMap": {"a": "1"}})))}));
    cluster.edit_package("tool", json!({"configMap": {"a": "2"}}));
    cluster.wait_complete(OS);
    cluster.add_workload(Workload::new("web", "gpu-0"));
    ask(&cluster, "tool", true);
    cluster.wait_complete(OS);
    assert_eq!(cluster.kubelet().stages("gpu-0", "tool")[4..], ["config", "uninstall", "interrupt"]);
    cluster.safety().assert_safe(1).assert_reboots(&["gpu-0"], 2);
}

#[test]
fn a_foreground_deletion_uninstalls_although_the_garbage_collector_takes_its_config() {
    let cluster = start_installed(json!({"tool": removable(rebooting(json!({"configMap": {"a": "1"}})))}));
    cluster.start_controllers();
    cluster.annotate(NODEWRIGHT, OS, &key("pause"), Some("true"));
    cluster.kubectl(&["delete", "nodewright", OS, "--cascade=foreground", "--wait=false"]).ok();
    let finalizers = || cluster.get(NODEWRIGHT, OS)["metadata"]["finalizers"].take();
    cluster.wait_eq("the finalizers", finalizers, json!([key("nodewright")]));
    cluster.annotate(NODEWRIGHT, OS, &key("pause"), None);
    cluster.wait_gone(NODEWRIGHT, OS);
    assert_eq!((marks(&cluster), cluster.cordoned()), (vec![], vec![]));
    cluster.safety().assert_safe(1).assert_reboots(&["gpu-0"], 2);
    let is_ours = |object: &Value| object["metadata"]["labels"][key("name")] == OS;
    cluster.wait("its pods and ConfigMaps to go", || {
        ![POD, CONFIG_MAP].iter().any(|kind| cluster.list(*kind).iter().any(is_ours))
    });
}
