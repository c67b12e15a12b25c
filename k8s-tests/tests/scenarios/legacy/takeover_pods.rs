//! Taking over from the Go operator up to v0.17: Skyhooks, `skyhook.nvidia.com` keys and bare Pods.

use k8s_tests::prelude::*;

use super::{
    go_operator::{
        FINISHED, GoOperator, NEW, OLD, REBOOTING, SYSCTL_DONE, assert_in_service, cordoned_node, node, our_folders,
        our_work, spec, state,
    },
    wait_mirrored, wait_skyhook_complete,
};

const WHOLE_INSTALL: [&str; 6] =
    ["sysctl apply", "sysctl config", "kernel apply", "kernel config", "kernel interrupt", "kernel post-interrupt"];

fn settled(cluster: &Cluster) {
    GoOperator::with_pods(cluster, spec(1), json!({"status": "complete", "observedGeneration": 1}));
    cluster.add_node(node(OLD, "done", "complete", &FINISHED).annotation("skyhook.nvidia.com/pool", "a"));
}

/// The status of a rollout in which these nodes are rebooting.
fn rebooting(nodes: &[&str]) -> Value {
    let each = |value: Value| Value::Object(nodes.iter().map(|node| ((*node).to_owned(), value.clone())).collect());
    json!({"status": "in_progress", "nodeBootIds": each(json!("first")), "nodeState": each(state(&REBOOTING))})
}

fn legacy_keys(cluster: &Cluster, name: &str) -> Vec<String> {
    let node = cluster.get(NODE, name);
    let keys = ["annotations", "labels"]
        .into_iter()
        .flat_map(|map| node["metadata"][map].as_object().unwrap().keys().cloned());
    let conditions =
        node["status"]["conditions"].as_array().unwrap().iter().map(|it| it["type"].as_str().unwrap().to_owned());
    keys.chain(conditions).filter_map(|key| Some(key.strip_prefix("skyhook.nvidia.com/")?.to_owned())).collect()
}

fn go_config_maps(cluster: &Cluster) -> Vec<Value> {
    cluster.list(CONFIG_MAP).into_iter().filter(|map| map["metadata"]["labels"].to_string().contains(OLD)).collect()
}

#[test]
fn a_settled_cluster_is_adopted_with_its_keys_kept_and_nothing_run() {
    let cluster = Cluster::start();
    cluster.start_controllers();
    settled(&cluster);
    // An edit that needed no interrupt leaves a package at config, though it declares a reboot.
    let edited = node(OLD, "edited", "complete", &[SYSCTL_DONE, ("kernel", "config", "complete")]);
    cluster.add_node(edited.annotation("skyhook.nvidia.com/autoTaint_skyhook.nvidia.com", "true"));
    let before = legacy_keys(&cluster, "done");
    cluster.operator().webhooks().start();
    cluster.wait("the twin", || cluster.find(NODEWRIGHT, "tuning").is_some());
    cluster.wait_complete("tuning");
    assert_eq!(wait_skyhook_complete(&cluster, "tuning")["completeNodes"], "2/2");

    assert_eq!(cluster.node_state("done", "tuning"), state(&FINISHED));
    assert_eq!(legacy_keys(&cluster, "done"), before);
    assert_eq!(cluster.node_annotation("edited", &key("autoTaint_skyhook.nvidia.com")).as_deref(), Some("true"));
    cluster.wait("the rollback window to start", || {
        cluster.get(NODEWRIGHT, "tuning")["metadata"]["annotations"][key("legacy-migrated-at")].is_string()
    });

    cluster.delete(SKYHOOK, "tuning");
    cluster.wait_gone(SKYHOOK, "tuning");
    cluster.assert_quiet();
    let owners: Vec<_> =
        go_config_maps(&cluster).iter().map(|map| map["metadata"]["ownerReferences"][0]["kind"].clone()).collect();
    assert_eq!(owners, ["NodeWright"; 3]);
    assert_eq!(cluster.kubelet().runs().len(), 0);
    assert_eq!(cluster.safety().most_cordoned, 0);
    assert_in_service(&cluster);
}

#[test]
fn a_reset_after_adoption_is_not_undone() {
    let cluster = Cluster::start();
    settled(&cluster);
    for name in ["by-plugin", "wiped"] {
        cluster.add_node(node(OLD, name, "complete", &FINISHED));
    }
    cluster.start_operator();
    cluster.wait("the twin", || cluster.find(NODEWRIGHT, "tuning").is_some());
    cluster.wait_complete("tuning");

    cluster.plugin(&["node", "reset", "by-plugin", "--skyhook", "tuning", "--confirm"]).ok();
    cluster.wait_eq("the install to run again", || our_work(&cluster, "by-plugin"), WHOLE_INSTALL);

    // What the Go operator's plugin removes, and then every annotation of ours.
    let mut removed = json!({});
    for (name, stems) in [("done", &["nodeState", "status", "version"][..]), ("wiped", &["record"])] {
        stems.iter().for_each(|stem| removed[key(&format!("{stem}_tuning"))] = Value::Null);
        cluster.patch(NODE, name, json!({"metadata": {"annotations": removed}}));
        cluster.wait_eq("the install to run again", || our_work(&cluster, name), WHOLE_INSTALL);
    }
}

#[test]
fn a_reboot_in_flight_is_awaited_and_not_repeated() {
    let cluster = Cluster::start();
    let go = GoOperator::with_pods(&cluster, spec(1), rebooting(&["rebooting"]));
    cluster.add_node(node(OLD, "done", "complete", &FINISHED));
    cluster.add_node(cordoned_node(OLD, "rebooting", "in_progress", &REBOOTING));
    cluster.add_node(node(OLD, "waiting", "waiting", &[]).taint(OLD, "runtime-required", "NoSchedule"));
    let down = cluster.kubelet().hold_reboot(on().node("rebooting"));
    let pod = go.pod("rebooting", "kernel", "interrupt");
    cluster.wait("the node to go down", || down.hits() == 1);

    let operator = cluster.start_operator();
    cluster.wait_eq("its status", || cluster.node_status("rebooting", "tuning"), "in_progress");
    operator.restart();
    cluster.settle();
    assert!(our_work(&cluster, "waiting").is_empty(), "the rebooting node has the only slot");
    down.release();

    assert_eq!(wait_skyhook_complete(&cluster, "tuning")["completeNodes"], "3/3");
    cluster.wait_gone(POD, &pod);
    assert_eq!(our_work(&cluster, "rebooting"), ["kernel post-interrupt"]);
    assert_eq!(our_work(&cluster, "waiting"), WHOLE_INSTALL);
    cluster.safety().assert_safe(1).assert_reboots(&["rebooting", "waiting"], 1).assert_reboots(&["done"], 0);
    assert_in_service(&cluster);
}

#[test]
fn an_install_goes_on_in_the_go_operators_folder_and_the_next_edit_gets_its_own() {
    for group in [OLD, NEW] {
        let cluster = Cluster::start();
        let applied = [SYSCTL_DONE, ("kernel", "apply", "complete")];
        let status = json!({"status": "in_progress", "nodeState": {"midway": state(&applied)}});
        let start = if group == OLD { GoOperator::with_pods } else { GoOperator::with_jobs };
        let go = start(&cluster, spec(1), status);
        cluster.add_node(cordoned_node(group, "midway", "in_progress", &applied));
        cluster.start_operator();
        cluster.wait_eq("the rest of the install", || our_work(&cluster, "midway"), WHOLE_INSTALL[3..].to_vec());
        cluster.wait_complete("tuning");
        assert_eq!(our_folders(&cluster, "midway"), [go.copy_folder("kernel")].into());

        let edit = json!({"spec": {"packages": {"kernel": {"configMap": {"extra.conf": "a=1"}}}}});
        cluster.patch(NODEWRIGHT, "tuning", edit);
        cluster.wait_complete("tuning");
        assert_eq!(our_folders(&cluster, "midway").len(), 2);
    }
}

#[test]
fn a_rename_in_the_same_sync_as_the_upgrade_does_not_kill_a_running_pod() {
    let cluster = Cluster::start();
    cluster.start_controllers();
    let go = GoOperator::with_pods(&cluster, spec(1), json!({"status": "in_progress"}));
    cluster.add_node(cordoned_node(OLD, "busy", "in_progress", &[SYSCTL_DONE, ("kernel", "apply", "in_progress")]));
    let slow = cluster.kubelet().hold(on().stage("apply"));
    let pod = go.pod("busy", "kernel", "apply");
    cluster.apply(&nodewright("tuning", spec(1)));
    cluster.delete(SKYHOOK, "tuning");
    cluster.start_operator();

    cluster.wait_gone(SKYHOOK, "tuning");
    cluster.settle();
    let metadata = cluster.get(POD, &pod)["metadata"].take();
    assert_eq!(
        json!([metadata["ownerReferences"][0]["kind"], metadata["deletionTimestamp"]]),
        json!(["NodeWright", null])
    );
    slow.release();
    cluster.wait_complete("tuning");
    assert_eq!(our_work(&cluster, "busy"), WHOLE_INSTALL[3..]);
    assert_in_service(&cluster);
}

#[test]
fn a_reboot_that_ended_with_no_operator_running_counts_even_without_its_pod() {
    let cluster = Cluster::start();
    GoOperator::with_pods(&cluster, spec(2), rebooting(&["back", "never-left"]));
    let back = cordoned_node(OLD, "back", "in_progress", &REBOOTING);
    cluster.add_node(back.with(json!({"status": {"nodeInfo": {"bootID": "second"}}})));
    cluster.add_node(cordoned_node(OLD, "never-left", "in_progress", &REBOOTING));
    cluster.start_operator();

    wait_skyhook_complete(&cluster, "tuning");
    assert_eq!(our_work(&cluster, "back"), ["kernel post-interrupt"]);
    assert_eq!(our_work(&cluster, "never-left"), ["kernel interrupt", "kernel post-interrupt"]);
    assert_in_service(&cluster);
}

#[test]
fn only_a_node_with_a_running_pod_waits_and_what_that_pod_finishes_is_kept() {
    let cluster = Cluster::start();
    let go = GoOperator::with_pods(&cluster, spec(3), json!({"status": "in_progress"}));
    let slow = cluster.kubelet().hold(on().node("running").package("sysctl").stage("apply-check"));
    cluster.kubelet().fail(on().pod("go-sysctl-apply-failing").stage("apply"), 1, "");
    for name in ["running", "finished", "failing"] {
        cluster.add_node(node(OLD, name, "in_progress", &[("sysctl", "apply", "in_progress")]));
        go.pod(name, "sysctl", "apply");
    }
    cluster.wait("the check to run", || slow.hits() == 1);
    cluster.start_operator();
    cluster.apply(&nodewright("other", json!({"priority": 1, "packages": {"motd": package("1.0.0")}})));

    for name in ["finished", "failing"] {
        cluster.wait_eq("its status", || cluster.node_status(name, "tuning"), "complete");
    }
    cluster.settle();
    assert!(our_work(&cluster, "running").is_empty());
    slow.release();
    wait_skyhook_complete(&cluster, "tuning");

    let tuning_work =
        |name| our_work(&cluster, name).into_iter().filter(|it| !it.starts_with("motd")).collect::<Vec<_>>();
    assert_eq!(tuning_work("running"), WHOLE_INSTALL[1..]);
    assert_eq!(tuning_work("finished"), WHOLE_INSTALL[1..]);
    assert_eq!(tuning_work("failing"), WHOLE_INSTALL);
    assert!(cluster.list(POD).iter().all(|pod| !pod["metadata"]["labels"].to_string().contains(OLD)));
    assert_in_service(&cluster);
}

#[test]
fn a_config_update_under_way_ends_with_its_own_interrupt_and_no_reboot() {
    let cluster = Cluster::start();
    GoOperator::with_pods(
        &cluster,
        spec(1),
        json!({"status": "in_progress", "configUpdates": {"kernel": ["limits.conf"]}}),
    );
    cluster.add_node(node(OLD, "done", "complete", &FINISHED));
    cluster.add_node(node(OLD, "due", "in_progress", &[SYSCTL_DONE, ("kernel", "config", "in_progress")]));
    cluster.add_node(cordoned_node(OLD, "half", "in_progress", &[SYSCTL_DONE, ("kernel", "config", "complete")]));
    cluster.start_operator();

    wait_skyhook_complete(&cluster, "tuning");
    assert!(our_work(&cluster, "done").is_empty());
    assert_eq!(our_work(&cluster, "due"), WHOLE_INSTALL[3..]);
    assert_eq!(our_work(&cluster, "half"), WHOLE_INSTALL[4..]);
    cluster.safety().assert_safe(1).assert_reboots(&["done", "due", "half"], 0);
}

#[test]
fn an_edit_that_the_go_operator_had_put_off_is_rolled_out_and_a_lost_config_map_changes_nothing() {
    let cluster = Cluster::start();
    settled(&cluster);
    cluster.patch(SKYHOOK, "tuning", json!({"spec": {"packages": {"sysctl": {"configMap": {"sysctl.conf": "new"}}}}}));
    cluster.delete(CONFIG_MAP, "tuning-kernel-1.0.0");
    cluster.start_operator();

    wait_skyhook_complete(&cluster, "tuning");
    assert_eq!(our_work(&cluster, "done"), ["sysctl config"]);
    assert_eq!(cluster.safety().most_cordoned, 0);
}

#[test]
fn a_rollout_that_its_policy_had_stopped_stays_stopped() {
    let cluster = Cluster::start();
    let strategy = json!({"fixed": {"failureThreshold": 1}});
    let mut careful = policy("careful", json!({"default": {"budget": {"count": 1}, "strategy": strategy}}));
    careful["apiVersion"] = json!("skyhook.nvidia.com/v1alpha1");
    cluster.apply(&careful);
    let mut spec = spec(1);
    json_patch::merge(&mut spec, &json!({"interruptionBudget": null, "deploymentPolicy": "careful"}));
    let stopped = json!({
        "matched": 1, "ceiling": 1, "inProgress": 0, "completed": 0, "progressPercent": 0,
        "batchState": {"currentBatch": 2, "consecutiveFailures": 1, "shouldStop": true, "lastBatchSize": 1},
    });
    GoOperator::with_pods(
        &cluster,
        spec,
        json!({"status": "waiting", "compartmentStatuses": {"__default__": stopped}}),
    );
    cluster.add_node(node(OLD, "waiting", "waiting", &[]));
    cluster.start_operator();

    cluster.wait("the node to be adopted", || cluster.node_annotation("waiting", &key("status_tuning")).is_some());
    cluster.settle();
    let status = cluster.get(NODEWRIGHT, "tuning")["status"].take();
    assert_eq!(status["compartmentStatuses"]["__default__"]["batchState"]["shouldStop"], true);
    assert_eq!(cluster.kubelet().runs().len(), 0);
}

#[test]
fn a_node_stays_gated_while_a_skyhook_that_is_unfinished_there_has_no_twin() {
    let cluster = Cluster::start();
    let mut spec = spec(1);
    json_patch::merge(&mut spec, &json!({"interruptionBudget": null, "deploymentPolicy": "missing"}));
    GoOperator::with_pods(&cluster, spec, json!({"status": "blocked"}));
    cluster.add_node(node(OLD, "gated", "waiting", &[]).taint(OLD, "runtime-required", "NoSchedule"));
    cluster.add_node(node(OLD, "done", "complete", &FINISHED));
    cluster.operator().webhooks().start();
    wait_mirrored(&cluster, "tuning", "CreateFailed");
    cluster.apply(&nodewright(
        "later",
        json!({"priority": 300, "runtimeRequired": true, "packages": {"motd": package("1.0.0")}}),
    ));

    cluster.wait_eq("its status", || cluster.node_status("done", "later"), "complete");
    cluster.settle();
    assert!(our_work(&cluster, "gated").is_empty());
    assert_eq!(cluster.taints("gated"), [OLD]);

    cluster.patch(SKYHOOK, "tuning", json!({"spec": {"deploymentPolicy": null}}));
    cluster.wait_complete("later");
    assert_eq!(our_work(&cluster, "gated")[..6], WHOLE_INSTALL);
}

#[test]
fn the_legacy_ignore_label_holds_until_it_is_removed_under_either_name() {
    let cluster = Cluster::start();
    GoOperator::with_pods(&cluster, spec(2), json!({"status": "blocked"}));
    let names = [("old-way", "skyhook.nvidia.com/ignore"), ("new-way", "nodewright.nvidia.com/ignore")];
    for (name, _) in names {
        cluster.add_node(node(OLD, name, "blocked", &[]).label("skyhook.nvidia.com/ignore", "true"));
    }
    cluster.start_operator();
    for (name, _) in names {
        cluster.wait("the label's copy", || cluster.get(NODE, name)["metadata"]["labels"][key("ignore")] == "true");
    }
    cluster.settle();
    assert_eq!(cluster.kubelet().runs().len(), 0);

    names.iter().for_each(|(name, label)| cluster.label(NODE, name, label, None));
    wait_skyhook_complete(&cluster, "tuning");
}

#[test]
fn what_is_legacy_is_pruned_when_the_rollback_window_ends() {
    let cluster = Cluster::start();
    settled(&cluster);
    cluster.operator().env("LEGACY_CLEANUP_DELAY", "2s").start();

    cluster.wait_eq("the node's legacy keys", || legacy_keys(&cluster, "done"), ["pool"]);
    cluster.wait("the ConfigMaps to go", || go_config_maps(&cluster).is_empty());
    cluster.wait("the window to be closed", || {
        let annotations = cluster.get(NODEWRIGHT, "tuning")["metadata"]["annotations"].take();
        annotations[key("legacy-migrated-at")].is_null() && annotations[key("handover")].is_null()
    });
    cluster.assert_quiet();
    assert_eq!(cluster.node_state("done", "tuning"), state(&FINISHED));
    assert_eq!(cluster.kubelet().runs().len(), 0);
}

#[test]
fn a_deleted_nodewright_leaves_no_legacy_keys_for_its_successor_to_adopt() {
    let cluster = Cluster::start();
    let mut spec = spec(1);
    for package in ["sysctl", "kernel"] {
        spec["packages"][package]["uninstall"] = json!({"enabled": true, "apply": false});
    }
    GoOperator::with_pods(&cluster, spec.clone(), json!({"status": "complete"}));
    cluster.add_node(node(OLD, "done", "complete", &FINISHED));
    cluster.start_operator();
    wait_skyhook_complete(&cluster, "tuning");

    cluster.delete(NODEWRIGHT, "tuning");
    cluster.wait_gone(NODEWRIGHT, "tuning");
    assert!(legacy_keys(&cluster, "done").is_empty());
    cluster.apply(&nodewright("tuning", spec));
    cluster.wait_complete("tuning");
    assert!(our_work(&cluster, "done").ends_with(&WHOLE_INSTALL.map(str::to_owned)));
}
