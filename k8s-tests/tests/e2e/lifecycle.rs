//! The operator's own life: upgrades, rollback and removal with Helm, the same with kustomize, and being scraped.

use std::collections::BTreeSet;
use std::{env, fs};

use k8s_tests::api::{items, text};
use k8s_tests::lab::NODE_LABEL;
use k8s_tests::prelude::*;
use k8s_tests::process::scratch;
use k8s_tests::prometheus::Prometheus;
use k8s_tests::wait;

use crate::site::{Site, WORKLOADS};

const RESOURCES: &str = "nodewrights.nodewright.nvidia.com,skyhooks.skyhook.nvidia.com";
const FORCE: &str = "nodewright.nvidia.com/force-uninstall=true";

#[test]
#[ignore = "needs real kubelets: make e2e"]
fn resources_survive_renaming_upgrades_a_rollback_and_an_uninstall() {
    let site = Site::start();
    site.install(&[]);
    let selector = json!({"matchLabels": {NODE_LABEL: "true"}});
    let noop = json!({"version": "1.0.0", "image": site.repository("noop")});
    site.apply(&skyhook("old", json!({"nodeSelectors": selector, "packages": {"noop": noop}})));
    assert_works(&site, "installed");
    site.wait_status("old", "complete");
    let resources = uids(&site);
    assert_eq!(resources.len(), 3);

    site.install(&["fullnameOverride=fleet"]);
    assert_works(&site, "renamed");
    assert_eq!(site.names(&["deployments", "--namespace", NAMESPACE]), ["fleet-controller-manager"]);
    site.install(&["fullnameOverride=fleet", "webhook.serviceName=admit"]);
    assert_works(&site, "another service");
    site.helm(&["rollback", "nodewright", "1", "--wait"]).ok();
    assert_works(&site, "rolled back");

    site.helm(&["uninstall", "nodewright", "--wait"]).ok();
    assert_only_resources_are_left(&site, NAMESPACE);
    assert_eq!(uids(&site), resources);
    site.install(&[]);
    assert_works(&site, "installed again");
}

#[test]
#[ignore = "needs real kubelets: make e2e"]
fn uninstall_is_refused_while_a_node_is_cordoned_unless_forced() {
    let site = Site::start();
    site.install(&[]);
    // Nothing would re-create this pod, so it holds the drain for good.
    let node = &site.nodes[0];
    let mut spec = site.workload("Deployment", "precious")["spec"]["template"]["spec"].clone();
    spec["nodeName"] = json!(node);
    let metadata = json!({"name": "precious", "namespace": WORKLOADS});
    site.apply(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}));
    let mut motd = site.motd("held", json!({"interrupt": {"type": "reboot"}}));
    motd["spec"]["nodeSelectors"]["matchLabels"]["kubernetes.io/hostname"] = json!(node);
    site.apply(&motd);
    site.kubectl(&["wait", "node", node, "--for=jsonpath={.spec.unschedulable}=true", "--timeout=2m"]).ok();

    let refused = site.helm(&["uninstall", "nodewright"]).failed();
    assert!(refused.contains(&format!("has cordoned {node}")) && refused.contains(FORCE), "{refused}");
    wait_admission(&site);
    site.helm(&["rollback", "nodewright", "1", "--wait"]).ok();

    site.kubectl(&["annotate", "--namespace", NAMESPACE, "deployment", "nodewright-controller-manager", FORCE]).ok();
    site.helm(&["uninstall", "nodewright", "--wait"]).ok();
    assert_only_resources_are_left(&site, NAMESPACE);
}

#[test]
#[ignore = "needs real kubelets: make e2e"]
fn the_example_overlay_installs_it_and_the_documented_removal_keeps_the_resources() {
    let site = Site::with_namespaces(&["gpu-ops"]);
    let dir = scratch();
    run(isolated("cp").arg("-r").arg(repo("config/.")).arg(dir.path())).ok();
    let overlay = dir.path().join("overlays/example");
    let file = overlay.join("kustomization.yaml");
    let example = fs::read_to_string(&file).unwrap();
    fs::write(&file, example.replace("registry.example.com/nodewright/", &site.repository(""))).unwrap();
    let overlay = overlay.to_str().unwrap();

    site.kubectl(&["apply", "-k", overlay]).ok();
    let deployment = "fleet-nodewright-controller-manager";
    site.kubectl(&["rollout", "status", "--namespace=gpu-ops", "deployment", deployment, "--timeout=2m"]).ok();
    assert_works(&site, "by kustomize");
    let resources = uids(&site);

    let mut hook = site.command(binary("nodewright-operator"));
    hook.args(["pre-delete", "--namespace=gpu-ops", "--deployment", deployment]);
    hook.args(["mutating", "validating"].map(|it| format!("--webhook-configuration=fleet-nodewright-{it}-webhook")));
    run(&mut hook).ok();
    site.kubectl(&["delete", "-k", overlay, "--ignore-not-found", "--selector=app.kubernetes.io/part-of=nodewright"])
        .ok();
    assert_only_resources_are_left(&site, "gpu-ops");
    assert_eq!(uids(&site), resources);
}

/// Only in the lab can a program outside the cluster reach its pods, so `make e2e` leaves this out elsewhere.
#[test]
#[ignore = "needs real kubelets: make e2e"]
fn prometheus_scrapes_both_replicas_with_the_shipped_example() {
    let site = Site::start();
    let scraper = format!("metrics.addServiceAccountBinding=true,metrics.serviceAccountNamespace={WORKLOADS}");
    site.install(&["fullnameOverride=fleet", &scraper]);
    site.kubectl(&["create", "serviceaccount", "prometheus", "--namespace", WORKLOADS]).ok();
    let token = site.kubectl(&["create", "token", "prometheus", "--namespace", WORKLOADS]).ok();
    let prometheus = Prometheus::start(env::var_os("KUBECONFIG").unwrap().as_ref(), token.trim());
    assert_works(&site, "scraped");

    let complete = r#"skyhook_node_status_count{skyhook_name="motd",status="complete"}"#;
    let wait_value = |query: &str, expected: usize| {
        wait::until(&format!("{query} to be {expected}"), || match prometheus.value(query) {
            Some(value) if value == expected as f64 => Ok(()),
            other => Err(format!("{other:?}")),
        });
    };
    wait_value("sum(up)", 2);
    wait_value("sum(nodewright_leader)", 1);
    wait_value(complete, site.nodes.len());

    // A wait has a series only while some node is in it.
    site.kubectl(&["annotate", "nodewright", "motd", &format!("{}=true", key("pause"))]).ok();
    site.apply(&site.motd("edited", json!({})));
    wait_value(r#"sum(nodewright_nodes_held{cause="Paused"})"#, site.nodes.len());
    assert_eq!(prometheus.missing_metrics(), BTreeSet::new());
}

/// Admission refuses a bad NodeWright on its merits, and a good one reaches every host.
#[track_caller]
fn assert_works(site: &Site, message: &str) {
    wait_admission(site);
    site.apply(&site.motd(message, json!({})));
    site.wait_status("motd", "complete");
    for node in &site.nodes {
        assert_eq!(site.host_file(node, "/etc/motd.d/nodewright").as_deref(), Some(message));
    }
}

#[track_caller]
fn wait_admission(site: &Site) {
    let invalid = nodewright("invalid", json!({"deploymentPolicy": "absent"}));
    wait::until("admission to answer", || {
        let refusal = site.try_apply(&invalid).failed();
        if refusal.contains("absent") && !refusal.contains("failed calling webhook") { Ok(()) } else { Err(refusal) }
    });
}

fn uids(site: &Site) -> Vec<String> {
    items(&site.get(&[RESOURCES])["items"]).iter().map(|it| text(&it["metadata"]["uid"]).to_owned()).collect()
}

#[track_caller]
fn assert_only_resources_are_left(site: &Site, namespace: &str) {
    let global = "validatingwebhookconfigurations,mutatingwebhookconfigurations,clusterroles,clusterrolebindings";
    assert_eq!(site.names(&[global, "--selector=app.kubernetes.io/part-of=nodewright"]), [""; 0]);
    assert_eq!(site.names(&["deployments,jobs,leases,roles,secrets,services", "--namespace", namespace]), [""; 0]);
    for resource in items(&site.get(&[RESOURCES])["items"]) {
        assert_eq!(resource["metadata"]["finalizers"], Value::Null, "{}", resource["metadata"]["name"]);
    }
}
