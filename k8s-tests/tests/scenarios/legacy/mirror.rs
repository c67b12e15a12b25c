//! A client that knows only Skyhook, and one that uses both kinds.

use k8s_tests::prelude::*;

use super::{INSTALL, mirrored, spec, wait_mirrored, wait_skyhook_complete};

fn legacy_policy(name: &str, count: u32) -> Value {
    let mut legacy = policy(name, json!({"default": {"budget": {"count": count}, "strategy": {"fixed": {}}}}));
    legacy["apiVersion"] = json!("skyhook.nvidia.com/v1alpha1");
    legacy
}

#[test]
fn kubectl_wait_returns_and_the_whole_status_is_on_the_skyhook() {
    let cluster = Cluster::start();
    cluster.add_nodes(2);
    cluster.operator().webhooks().start();
    let warnings = cluster.try_apply(&skyhook("tuning", spec("1.0.0"))).warnings;
    assert!(warnings.iter().any(|warning| warning.contains("deprecated")), "{warnings:?}");

    cluster.kubectl(&["wait", "--for=jsonpath={.status.status}=complete", "skyhook/tuning", "--timeout=120s"]).ok();
    cluster.kubectl(&["wait", "--for=condition=skyhook.nvidia.com/Ready", "skyhook/tuning", "--timeout=120s"]).ok();
    cluster.settle();

    let mut shown = cluster.get(SKYHOOK, "tuning")["status"].take();
    assert_eq!(shown["completeNodes"], "2/2");
    assert_eq!(shown["conditions"].as_array_mut().unwrap().pop().unwrap()["type"], "Mirrored");
    let in_new_terms = shown.to_string().replace("skyhook.nvidia.com/", "nodewright.nvidia.com/");
    assert_eq!(in_new_terms, cluster.get(NODEWRIGHT, "tuning")["status"].to_string());
}

#[test]
fn a_stale_complete_from_before_the_operator_is_replaced() {
    let cluster = Cluster::start();
    cluster.add_nodes(1);
    cluster.apply(&skyhook("tuning", spec("1.0.0")));
    let stale = json!({"status": "complete", "completeNodes": "9/9", "nodeStatus": {"gone": "complete"}});
    cluster.patch_status(SKYHOOK, "tuning", json!({"status": stale}));
    let held = cluster.kubelet().hold(on().stage("apply"));
    cluster.start_operator();

    cluster.wait_eq(
        "the Skyhook's status",
        || cluster.get(SKYHOOK, "tuning")["status"]["status"].take(),
        json!("in_progress"),
    );
    assert_eq!(cluster.get(SKYHOOK, "tuning")["status"]["nodeStatus"], json!({"gpu-0": "in_progress"}));
    held.release();
    assert_eq!(wait_skyhook_complete(&cluster, "tuning")["completeNodes"], "1/1");
}

#[test]
fn edits_pause_and_disable_take_effect() {
    let cluster = Cluster::start();
    cluster.add_nodes(1);
    cluster.operator().webhooks().start();
    cluster.apply(&skyhook("tuning", spec("1.0.0")));
    wait_skyhook_complete(&cluster, "tuning");

    for (switch, status, version) in [("pause", "paused", "1.1.0"), ("disable", "disabled", "1.2.0")] {
        let switch = format!("skyhook.nvidia.com/{switch}");
        cluster.annotate(SKYHOOK, "tuning", &switch, Some("true"));
        cluster.apply(&skyhook("tuning", spec(version)));
        cluster.wait_eq(
            "the Skyhook's status",
            || cluster.get(SKYHOOK, "tuning")["status"]["status"].take(),
            json!(status),
        );
        cluster.settle();
        assert!(cluster.kubelet().runs_of(on().version(version)).is_empty());

        cluster.annotate(SKYHOOK, "tuning", &switch, None);
        assert_eq!(wait_skyhook_complete(&cluster, "tuning")["packageList"], format!("kernel:1.0.0,sysctl:{version}"));
    }
    assert_eq!(
        cluster.kubelet().stages("gpu-0", "sysctl"),
        ["apply", "config", "upgrade", "config", "upgrade", "config"]
    );
    assert_eq!(cluster.kubelet().stages("gpu-0", "kernel"), INSTALL);
}

#[test]
fn a_skyhook_recreated_by_a_hook_reruns_only_what_changed() {
    let cluster = Cluster::start();
    let nodes = cluster.add_nodes(2);
    cluster.operator().webhooks().start();
    cluster.apply(&skyhook("tuning", spec("1.0.0")));
    wait_skyhook_complete(&cluster, "tuning");
    let twin = cluster.get(NODEWRIGHT, "tuning")["metadata"]["uid"].take();

    for version in ["1.0.0", "2.0.0"] {
        cluster.delete(SKYHOOK, "tuning");
        cluster.wait_gone(SKYHOOK, "tuning");
        cluster.create(&skyhook("tuning", spec(version)));
        assert_eq!(wait_skyhook_complete(&cluster, "tuning")["packageList"], format!("kernel:1.0.0,sysctl:{version}"));
    }

    assert_eq!(cluster.get(NODEWRIGHT, "tuning")["metadata"]["uid"], twin);
    assert_eq!(cluster.kubelet().stages("gpu-1", "sysctl"), ["apply", "config", "upgrade", "config"]);
    cluster.safety().assert_safe(1).assert_reboots(&nodes, 1);
    for skyhook in cluster.history(SKYHOOK).into_iter().filter_map(|change| change.object) {
        if skyhook["status"]["status"] == "complete" {
            let version = skyhook["spec"]["packages"]["sysctl"]["version"].as_str().unwrap();
            assert_eq!(skyhook["status"]["packageList"], format!("kernel:1.0.0,sysctl:{version}"));
        }
    }
}

#[test]
fn a_twin_that_was_edited_directly_keeps_its_spec() {
    let cluster = Cluster::start();
    cluster.add_nodes(1);
    cluster.operator().webhooks().start();
    cluster.apply(&skyhook("tuning", spec("1.0.0")));
    wait_skyhook_complete(&cluster, "tuning");

    cluster.patch(NODEWRIGHT, "tuning", json!({"spec": spec("3.0.0")}));
    wait_mirrored(&cluster, "tuning", "TwinOwnsSpec");
    let refusal = cluster.try_apply(&skyhook("tuning", spec("2.0.0"))).refusal();
    assert!(refusal.to_lowercase().contains("nodewright"), "{refusal}");
    assert_eq!(wait_skyhook_complete(&cluster, "tuning")["packageList"], "kernel:1.0.0,sysctl:3.0.0");

    // Making the two agree hands the spec back.
    cluster.apply(&skyhook("tuning", spec("3.0.0")));
    wait_mirrored(&cluster, "tuning", "InSync");
    cluster.apply(&skyhook("tuning", spec("4.0.0")));
    assert_eq!(wait_skyhook_complete(&cluster, "tuning")["packageList"], "kernel:1.0.0,sysctl:4.0.0");
}

#[test]
fn a_nodewright_of_the_same_name_is_left_alone() {
    let cluster = Cluster::start();
    cluster.add_nodes(1);
    cluster.start_operator();
    cluster.apply(&nodewright("tuning", spec("1.0.0")));
    cluster.wait_complete("tuning");
    cluster.settle();
    let before = cluster.get(NODEWRIGHT, "tuning");

    cluster.apply(&skyhook("tuning", spec("2.0.0")));
    cluster.annotate(SKYHOOK, "tuning", "skyhook.nvidia.com/pause", Some("true"));
    wait_mirrored(&cluster, "tuning", "NameTaken");
    cluster.settle();
    assert_eq!(cluster.get(SKYHOOK, "tuning")["status"]["status"], "blocked");
    assert_eq!(cluster.get(NODEWRIGHT, "tuning"), before);
}

#[test]
fn a_deleted_twin_stays_deleted_until_the_skyhook_changes() {
    let cluster = Cluster::start();
    cluster.add_nodes(1);
    let operator = cluster.start_operator();
    cluster.apply(&skyhook("tuning", spec("1.0.0")));
    wait_skyhook_complete(&cluster, "tuning");

    cluster.delete(NODEWRIGHT, "tuning");
    wait_mirrored(&cluster, "tuning", "TwinDeleted");
    operator.restart();
    cluster.label(SKYHOOK, "tuning", "team", Some("a"));
    cluster.settle();
    assert_eq!(cluster.find(NODEWRIGHT, "tuning"), None);

    cluster.apply(&skyhook("tuning", spec("2.0.0")));
    wait_skyhook_complete(&cluster, "tuning");
}

#[test]
fn a_twin_that_cannot_be_created_shows_why_and_holds_no_other_skyhook_up() {
    let cluster = Cluster::start();
    cluster.add_nodes(1);
    cluster.apply(&skyhook("paced", json!({"deploymentPolicy": "slow", "packages": {"motd": package("1.0.0")}})));
    cluster.operator().webhooks().start();
    cluster.wait("the cause", || mirrored(&cluster, "paced")["message"].to_string().contains("not found"));
    assert!(wait_mirrored(&cluster, "paced", "CreateFailed").contains(r#"deploymentPolicy "slow""#));
    assert_eq!(cluster.get(SKYHOOK, "paced")["status"]["status"], "blocked");

    cluster.apply(&skyhook("tuning", spec("1.0.0")));
    wait_skyhook_complete(&cluster, "tuning");
    cluster.apply(&legacy_policy("slow", 1));
    wait_skyhook_complete(&cluster, "paced");
}

#[test]
fn a_twin_that_cannot_be_updated_shows_why_and_does_not_read_complete() {
    let cluster = Cluster::start();
    cluster.add_nodes(1);
    let without_admission = cluster.start_operator();
    let mut installed = spec("1.0.0");
    installed["packages"]["sysctl"]["uninstall"] = json!({"enabled": true, "apply": false});
    cluster.apply(&skyhook("tuning", installed.clone()));
    wait_skyhook_complete(&cluster, "tuning");

    // Nothing checks this Skyhook, which drops a package that must be uninstalled first.
    without_admission.kill();
    cluster.delete(SKYHOOK, "tuning");
    cluster.create(&skyhook("tuning", json!({"packages": {"motd": package("1.0.0")}})));
    cluster.operator().webhooks().start();
    cluster
        .wait("the cause", || mirrored(&cluster, "tuning")["message"].to_string().contains("uninstall.enabled=true"));
    wait_mirrored(&cluster, "tuning", "UpdateFailed");
    assert_eq!(cluster.get(SKYHOOK, "tuning")["status"]["status"], "blocked");
    assert!(!cluster.events("UpdateFailed").is_empty());

    cluster.patch(SKYHOOK, "tuning", json!({"spec": installed}));
    assert_eq!(wait_skyhook_complete(&cluster, "tuning")["packageList"], "kernel:1.0.0,motd:1.0.0,sysctl:1.0.0");
}

#[test]
fn a_skyhook_stored_under_a_laxer_schema_says_what_is_wrong_and_can_be_deleted() {
    let cluster = Cluster::start();
    let mut lax = cluster.get(CRD, "skyhooks.skyhook.nvidia.com");
    lax["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]["priority"] =
        json!({"x-kubernetes-int-or-string": true});
    cluster.patch(CRD, "skyhooks.skyhook.nvidia.com", json!({"spec": lax["spec"]}));
    let mut odd = skyhook("odd", json!({"priority": "high"}));
    odd["spec"]["packages"]["tool"] = package("1.0.0");
    odd["spec"]["packages"]["tool"]["configMap"] = json!({"token": "not-for-logs"});
    odd["metadata"]["finalizers"] = json!(["skyhook.nvidia.com/skyhook"]);
    cluster.wait("the schema to be served", || cluster.try_apply(&odd).is_ok());
    cluster.apply(&skyhook("tuning", spec("1.0.0")));
    cluster.add_nodes(1);
    let operator = cluster.start_operator();

    let message = wait_mirrored(&cluster, "odd", "CreateFailed");
    assert!(message.contains("spec.priority"), "{message}");
    wait_skyhook_complete(&cluster, "tuning");
    cluster.assert_quiet();
    cluster.delete(SKYHOOK, "odd");
    cluster.wait_gone(SKYHOOK, "odd");
    assert!(!operator.log().contains("not-for-logs"));
}

#[test]
fn a_legacy_policy_is_mirrored_like_a_skyhook() {
    let cluster = Cluster::start();
    cluster.operator().webhooks().start();
    let count = || cluster.find(POLICY, "slow").unwrap_or_default()["spec"]["default"]["budget"]["count"].take();
    for wanted in [1, 2] {
        cluster.apply(&legacy_policy("slow", wanted));
        cluster.wait_eq("the twin's budget", count, json!(wanted));
    }
    cluster.settle();
    cluster.delete(POLICY, "slow");
    cluster.assert_quiet();
    assert_eq!(cluster.find(POLICY, "slow"), None);

    cluster.apply(&legacy_policy("slow", 3));
    cluster.wait_eq("the twin's budget", count, json!(3));
    cluster.patch(POLICY, "slow", json!({"spec": {"default": {"budget": {"count": 9}}}}));
    cluster.try_apply(&legacy_policy("slow", 4)).refusal();
    cluster.delete(LEGACY_POLICY, "slow");
    cluster.settle();
    assert_eq!(count(), 9);
}

#[test]
fn the_legacy_crds_may_be_absent_or_come_and_go() {
    let cluster = Cluster::start();
    let crds = ["skyhooks.skyhook.nvidia.com", "deploymentpolicies.skyhook.nvidia.com"];
    let remove_crds = || {
        crds.iter().for_each(|name| cluster.delete(CRD, name));
        crds.iter().for_each(|name| cluster.wait_gone(CRD, name));
    };
    remove_crds();
    cluster.add_nodes(1);
    cluster.start_operator();
    cluster.apply(&nodewright("plain", json!({"packages": {"motd": package("1.0.0")}})));
    cluster.wait_complete("plain");

    for version in ["1.0.0", "2.0.0"] {
        cluster.install_crds(&repo("config/crd/bases"));
        let mut tuning = skyhook("tuning", spec(version));
        tuning["metadata"]["finalizers"] = json!(["skyhook.nvidia.com/skyhook"]);
        cluster.apply(&tuning);
        wait_skyhook_complete(&cluster, "tuning");
        remove_crds();
    }
    cluster.wait_complete("tuning");
    assert_eq!(cluster.kubelet().stages("gpu-0", "sysctl"), ["apply", "config", "upgrade", "config"]);
}
