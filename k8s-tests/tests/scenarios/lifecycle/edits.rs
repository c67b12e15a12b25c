//! Edits of a spec, and of a node's state.

use super::*;

fn stages_since(cluster: &Cluster, earlier: usize) -> Vec<String> {
    cluster.kubelet().runs().into_iter().skip(earlier).map(|run| run.stage).collect()
}

/// Edits `kernel`, and returns the stages that ran for it.
#[track_caller]
fn stages_for(cluster: &Cluster, edit: Value) -> Vec<String> {
    let earlier = cluster.kubelet().run_count();
    cluster.edit_package("kernel", edit);
    cluster.wait_complete(OS);
    stages_since(cluster, earlier)
}

fn install(cluster: &Cluster, kernel: Value) {
    cluster.apply(&nodewright(OS, json!({"packages": {"kernel": kernel}})));
}

fn versions(cluster: &Cluster) -> Vec<String> {
    cluster.node_state("gpu-0", OS).as_object().unwrap().keys().cloned().collect()
}

#[test]
fn a_higher_version_upgrades_a_lower_one_installs_and_going_back_up_upgrades_again() {
    let (cluster, _) = start(1);
    install(&cluster, package("1.0.0"));
    cluster.wait_complete(OS);
    assert_eq!(stages_for(&cluster, json!({"version": "1.10.0"})), ["upgrade", "config"]);
    assert_eq!(versions(&cluster), ["kernel|1.10.0"]);
    assert_eq!(stages_for(&cluster, json!({"version": "1.9.0"})), ["apply", "config"]);
    assert_eq!(versions(&cluster), ["kernel|1.10.0", "kernel|1.9.0"]);
    assert_eq!(stages_for(&cluster, json!({"version": "1.10.0"})), ["upgrade", "config"]);
    assert_eq!(versions(&cluster), ["kernel|1.10.0"]);
}

#[test]
fn a_new_version_of_a_package_that_never_applied_is_applied_and_not_upgraded() {
    let (cluster, _) = start(1);
    cluster.kubelet().fail(on().version("1.0.0"), 1, "broken");
    install(&cluster, package("1.0.0"));
    cluster.wait_eq("the entry", || cluster.entry("gpu-0", "kernel|1.0.0"), "apply erroring");
    cluster.edit_package("kernel", json!({"version": "1.0.1"}));
    cluster.wait_complete(OS);
    let stages: Vec<_> = cluster.kubelet().runs_of(on().version("1.0.1")).into_iter().map(|run| run.stage).collect();
    assert_eq!(stages, ["apply", "config"]);
    assert_eq!(versions(&cluster), ["kernel|1.0.1"]);
}

#[test]
fn finished_work_is_not_repeated_for_a_new_image_or_environment_or_a_removal() {
    let (cluster, _) = start(1);
    install(&cluster, plain(json!({"configMap": {"a.conf": "1"}})));
    cluster.wait_complete(OS);
    assert_eq!(
        stages_for(&cluster, json!({"image": "example.com/mirror", "env": [{"name": "A", "value": "1"}]})),
        [""; 0]
    );
    assert_eq!(stages_for(&cluster, Value::Null), [""; 0]);
    assert_eq!(versions(&cluster), ["kernel|1.0.0"]);
    cluster.wait("its ConfigMap to go", || !cluster.list(CONFIG_MAP).iter().any(|it| it["data"]["a.conf"] == "1"));
}

#[test]
fn a_config_edit_runs_only_the_interrupts_of_the_keys_that_changed() {
    let (cluster, nodes) = start(1);
    let config = json!({"grub.conf": "1", "service_a.conf": "1", "notes": "1"});
    let interrupts = json!({"grub.conf": {"type": "reboot"}, "service_*.conf": {"type": "service", "services": ["a"]}});
    install(&cluster, rebooting(json!({"configMap": config, "configInterrupts": interrupts})));
    cluster.wait_complete(OS);

    assert_eq!(stages_for(&cluster, json!({"configMap": {"notes": "2"}})), ["config"]);
    assert_eq!(cluster.get(NODEWRIGHT, OS)["status"]["configUpdates"], json!({"kernel": ["notes"]}));
    // A glob that matches only an edit that is long done.
    assert_eq!(
        stages_for(&cluster, json!({"configInterrupts": {"note*": {"type": "reboot"}}, "configMap": {"other": "1"}})),
        ["config"]
    );
    assert_eq!(
        stages_for(&cluster, json!({"configMap": {"other": null}})),
        ["config"],
        "a removed key interrupts nothing"
    );
    assert_eq!(cluster.safety().assert_reboots(&nodes, 1).cordoned.len(), 2, "and none of these cordoned the node");

    assert_eq!(stages_for(&cluster, json!({"configMap": {"service_b.conf": "1"}})), INSTALL_WITH_INTERRUPT[1..]);
    cluster.safety().assert_reboots(&nodes, 1);
    assert_eq!(stages_for(&cluster, json!({"configMap": {"grub.conf": "2"}})), INSTALL_WITH_INTERRUPT[1..]);
    cluster.safety().assert_safe(1).assert_reboots(&nodes, 2);
    cluster.wait("only the current ConfigMap to be left", || {
        let ours: Vec<_> =
            cluster.list(CONFIG_MAP).into_iter().filter(|it| it["metadata"]["labels"][key("name")] == OS).collect();
        ours.len() == 1 && ours[0]["data"]["grub.conf"] == "2" && ours[0]["immutable"] == true
    });
}

#[test]
fn a_blocked_node_holds_back_no_config_edit_and_catches_up_from_what_it_has() {
    let (cluster, nodes) = start(2);
    install(
        &cluster,
        plain(json!({"configMap": {"grub.conf": "1"}, "configInterrupts": {"grub.conf": {"type": "reboot"}}})),
    );
    cluster.wait_complete(OS);
    cluster.label(NODE, "gpu-0", &key("ignore"), Some("true"));
    cluster.wait_condition(OS, "NodesIgnored");
    for edit in [json!({"grub.conf": "2"}), json!({"notes": "1"})] {
        cluster.edit_package("kernel", json!({"configMap": edit}));
        cluster.wait_status(OS, "blocked");
    }
    cluster.safety().assert_reboots(&nodes[..1], 0).assert_reboots(&nodes[1..], 1);
    cluster.label(NODE, "gpu-0", &key("ignore"), None);
    cluster.wait_complete(OS);
    cluster.safety().assert_safe(1).assert_reboots(&nodes, 1);
}

#[test]
fn config_edited_under_a_running_stage_lets_it_finish_and_then_runs_again() {
    let (cluster, _) = start(1);
    let configuring = cluster.kubelet().hold(on().stage("config").times(1));
    install(&cluster, rebooting(json!({"configMap": {"a.conf": "1"}})));
    cluster.wait_eq("the entry", || cluster.entry("gpu-0", "kernel|1.0.0"), "config in_progress");
    cluster.edit_package("kernel", json!({"configMap": {"a.conf": "2"}}));
    cluster.wait_status(OS, "in_progress");
    cluster.settle();
    configuring.release();
    cluster.wait_complete(OS);
    assert_eq!(stages_since(&cluster, 0), ["apply", "config", "config", "interrupt", "post-interrupt"]);
    assert!(cluster.kubelet().runs().iter().all(|run| run.exit_code == Some(0)));
}

#[test]
fn an_edit_mends_a_failing_interrupt_which_is_still_owed_and_finds_its_folder() {
    let cluster = Cluster::start();
    cluster.add_nodes(1);
    cluster.operator().env("JOB_BACKOFF_LIMIT", "0").start();
    cluster.kubelet().fail(on().stage("interrupt").times(1), 1, "containerd: bad config");
    install(
        &cluster,
        plain(json!({"interrupt": {"type": "service", "services": ["containerd"]}, "configMap": {"a": "bad"}})),
    );
    cluster.wait_status(OS, "erroring");
    assert_eq!(stages_for(&cluster, json!({"configMap": {"a": "good"}})), INSTALL_WITH_INTERRUPT[1..]);

    let folder = |run: &Run| {
        cluster.get(POD, &run.pod)["spec"]["containers"][0]["args"]
            .as_array()
            .unwrap()
            .iter()
            .find(|it| text(it).starts_with("/var/"))
            .cloned()
    };
    let folders: Vec<_> = cluster.kubelet().runs()[3..].iter().map(|run| folder(run).unwrap()).collect();
    assert_eq!(folders, [&folders[0]; 3].map(Clone::clone));
}

/// Rewrites one node's state as a user would, and waits for the work that follows.
fn stages_after_state_edit(cluster: &Cluster, edit: impl Fn(&mut Value)) -> Vec<String> {
    let earlier = cluster.kubelet().run_count();
    let mut state = cluster.node_state("gpu-0", OS);
    edit(&mut state);
    cluster.annotate(NODE, "gpu-0", &key("nodeState_os"), (!state.is_null()).then(|| state.to_string()).as_deref());
    cluster.wait("work to start", || cluster.kubelet().run_count() > earlier);
    cluster.wait_node("gpu-0", OS, "complete");
    stages_since(cluster, earlier)
}

#[test]
fn a_reset_or_a_rerun_runs_again_and_really_reboots() {
    let (cluster, nodes) = start(1);
    install(&cluster, rebooting(json!({})));
    cluster.wait_complete(OS);
    assert_eq!(stages_after_state_edit(&cluster, |state| *state = Value::Null), INSTALL_WITH_INTERRUPT);
    let rerun = |stage| {
        move |state: &mut Value| {
            *state = with(state.take(), json!({"kernel|1.0.0": {"stage": stage, "state": "in_progress"}}))
        }
    };
    assert_eq!(stages_after_state_edit(&cluster, rerun("post-interrupt")), ["post-interrupt"]);
    assert_eq!(stages_after_state_edit(&cluster, rerun("interrupt")), ["interrupt", "post-interrupt"]);
    cluster.safety().assert_safe(1).assert_reboots(&nodes, 3);
}

#[test]
fn a_users_edit_wins_over_a_stage_in_flight_and_keeps_the_other_packages_progress() {
    let (cluster, _) = start(1);
    let hung = cluster.kubelet().hold(on().package("kernel"));
    cluster.apply(&nodewright(OS, json!({"packages": {"kernel": package("1.0.0"), "sysctl": package("1.0.0")}})));
    cluster.wait_hit(&hung, 1);
    cluster.wait_eq("sysctl's entry", || cluster.entry("gpu-0", "sysctl|1.0.0"), "config complete");
    let skipped =
        with(cluster.node_state("gpu-0", OS), json!({"kernel|1.0.0": {"stage": "config", "state": "complete"}}));
    cluster.annotate(NODE, "gpu-0", &key("nodeState_os"), Some(&skipped.to_string()));
    cluster.wait_complete(OS);
    assert_eq!(cluster.node_state("gpu-0", OS), skipped);
    assert_eq!(cluster.kubelet().stages("gpu-0", "kernel"), ["apply"]);
}

#[test]
fn the_spec_is_never_rewritten() {
    let (cluster, _) = start(1);
    let resources =
        json!({"cpuRequest": "4000m", "cpuLimit": "4000m", "memoryRequest": "1024Mi", "memoryLimit": "1024Mi"});
    let created =
        cluster.create(&nodewright(OS, json!({"packages": {"kernel": plain(json!({"resources": resources}))}})));
    let settled = cluster.wait_complete(OS);
    assert_eq!((&settled["spec"], &settled["metadata"]["generation"]), (&created["spec"], &json!(1)));
    assert_eq!(settled["metadata"]["finalizers"], json!([key("nodewright")]));
    assert_eq!(
        cluster.package_pods()[0]["spec"]["containers"][0]["resources"]["limits"],
        json!({"cpu": "4", "memory": "1Gi"})
    );
}

#[test]
fn a_config_edit_that_mends_one_node_does_not_cut_short_the_interrupt_of_another() {
    let cluster = Cluster::start();
    cluster.add_nodes(2);
    cluster.operator().env("JOB_BACKOFF_LIMIT", "0").start();
    cluster.kubelet().fail(on().node("gpu-0").stage("config").times(1), 1, "bad value");
    let restarting = cluster.kubelet().hold(on().node("gpu-1").stage("interrupt"));
    let kernel = json!({"interrupt": {"type": "service", "services": ["containerd"]}, "configMap": {"a": "bad"}});
    cluster.apply(&nodewright(OS, json!({"interruptionBudget": {"count": 2}, "packages": {"kernel": plain(kernel)}})));
    cluster.wait_node("gpu-0", OS, "erroring");
    cluster.wait_hit(&restarting, 1);

    cluster.edit_package("kernel", json!({"configMap": {"a": "good"}}));
    cluster.wait_node("gpu-0", OS, "complete");
    restarting.release();
    cluster.wait_complete(OS);
    assert_eq!(
        cluster.kubelet().stages("gpu-1", "kernel"),
        ["apply", "config", "interrupt", "config", "post-interrupt"]
    );
    assert!(cluster.kubelet().runs_of(on().node("gpu-1")).iter().all(|run| run.exit_code == Some(0)));
}

#[test]
fn an_interrupt_added_to_an_installed_package_runs_within_the_budget() {
    let (cluster, nodes) = start(2);
    install(&cluster, package("1.0.0"));
    cluster.wait_complete(OS);
    let stages = stages_for(&cluster, json!({"interrupt": {"type": "reboot"}}));
    assert_eq!(stages, INSTALL_WITH_INTERRUPT[2..].repeat(2));
    cluster.safety().assert_safe(1).assert_reboots(&nodes, 1);
}
