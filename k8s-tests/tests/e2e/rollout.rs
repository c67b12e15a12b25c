//! One package's whole life, from `helm install` to its removal from the hosts.

use std::collections::{BTreeMap, BTreeSet};

use k8s_tests::lab::NODE_LABEL;
use k8s_tests::prelude::*;

use crate::site::{Site, WORKLOADS};

const MOTD: &str = "/etc/motd.d/nodewright";
const JOURNAL: &str = "/var/log/nodewright-motd";
const STATE: &str = "/var/lib/skyhook/motd";
const RESOURCE: &str = "nodewrights.nodewright.nvidia.com/motd";

#[test]
#[ignore = "needs real kubelets: make e2e"]
fn a_package_is_installed_with_reboots_then_edited_upgraded_and_removed() {
    let site = Site::start();
    // One retry, so that the failing check gives up sooner.
    site.install(&["controllerManager.manager.env.jobBackoffLimit=1"]);

    install_with_reboots(&site);
    let boots: Vec<_> = site.nodes.iter().map(|node| site.boot_id(node)).collect();
    edit_the_config(&site);
    upgrade(&site);
    fail_a_check_then_skip_it(&site);
    uninstall(&site);
    assert_eq!(site.nodes.iter().map(|node| site.boot_id(node)).collect::<Vec<_>>(), boots, "a second reboot");

    site.helm(&["uninstall", "nodewright", "--wait"]).ok();
}

/// The NodeWright, one node at a time. Its package can be uninstalled.
fn apply(site: &Site, message: &str, mut package: Value) {
    package["uninstall"] = json!({"enabled": true, "apply": false});
    let mut resource = site.motd(message, package);
    resource["spec"]["interruptionBudget"] = json!({"count": 1});
    site.apply(&resource);
}

#[track_caller]
fn assert_on_hosts(site: &Site, path: &str, content: Option<&str>) {
    for node in &site.nodes {
        assert_eq!(site.host_file(node, path).as_deref(), content, "{path} on {node}");
    }
}

fn keep_available(site: &Site, pods: usize) {
    site.apply(&json!({
        "apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "serving", "namespace": WORKLOADS},
        "spec": {"minAvailable": pods, "selector": {"matchLabels": {"app": "serving"}}},
    }));
}

fn install_with_reboots(site: &Site) {
    let count = site.nodes.len();
    site.start_serving();
    keep_available(site, count);
    let pods = |namespace, selector| site.names(&["pods", "--namespace", namespace, "--selector", selector]);
    let first_pods = || [pods(WORKLOADS, "app=serving"), pods(NAMESPACE, "control-plane=controller-manager")];
    let [serving, operators] = first_pods();
    assert_eq!(operators.len(), 2);
    let boots: Vec<_> = site.nodes.iter().map(|node| site.boot_id(node)).collect();
    let template = "{.metadata.name},{.spec.unschedulable},{.status.nodeInfo.bootID}";
    let nodes = site.watch(&["nodes", "--selector", NODE_LABEL], template);
    let ready = site.watch(&["deployment/serving", "--namespace", WORKLOADS], "{.status.readyReplicas}");

    apply(site, "first", json!({"interrupt": {"type": "reboot"}}));
    // No pod may go yet, so the drain waits, says why, and reboots nothing.
    site.wait_described("motd", &["serving-", "PodDisruptionBudget"]);
    assert_eq!(pods(WORKLOADS, "app=serving"), serving);
    assert_eq!(site.nodes.iter().map(|node| site.boot_id(node)).collect::<Vec<_>>(), boots);
    keep_available(site, count - 1);
    site.wait_status("motd", "complete");

    assert_on_hosts(site, MOTD, Some("first"));
    for node in &site.nodes {
        let journal = format!("installed\nrunning on boot {}\n", site.boot_id(node));
        assert_eq!(site.host_file(node, JOURNAL), Some(journal));
        assert_eq!(site.get(&["node", node])["spec"]["unschedulable"], Value::Null);
    }
    assert!(nodes.exit_status().is_none() && ready.exit_status().is_none(), "a watch ended early");
    assert_each_rebooted_once_and_alone(&nodes.log(), count);
    let fewest_ready = ready.log().lines().map(|ready| ready.parse().unwrap_or(0)).min();
    assert_eq!(fewest_ready, Some(count - 1));
    let [left, operators_now] = first_pods();
    assert!(!serving.iter().any(|pod| left.contains(pod)), "not all were evicted: {left:?}");
    assert_eq!(operators_now, operators, "the operator rides out its own reboots");
}

/// Reads every version of every Node, as `name,unschedulable,boot ID`.
fn assert_each_rebooted_once_and_alone(versions: &str, count: usize) {
    let mut cordoned = BTreeSet::new();
    let mut boots = BTreeMap::<&str, Vec<&str>>::new();
    for line in versions.lines() {
        let [node, unschedulable, boot] = line.split(',').collect::<Vec<_>>()[..] else { panic!("{line}") };
        let seen = boots.entry(node).or_insert_with(|| vec![boot]);
        if !seen.contains(&boot) {
            assert!(cordoned.contains(node), "{node} rebooted in service:\n{versions}");
            seen.push(boot);
        }
        cordoned.retain(|&other| other != node);
        cordoned.extend((unschedulable == "true").then_some(node));
        assert!(cordoned.len() <= 1, "{cordoned:?} were out at once:\n{versions}");
    }
    assert_eq!(boots.values().map(Vec::len).collect::<Vec<_>>(), vec![2; count], "{versions}");
}

fn edit_the_config(site: &Site) {
    apply(site, "second", json!({"interrupt": {"type": "reboot"}}));
    site.wait_status("motd", "complete");
    assert_on_hosts(site, MOTD, Some("second"));
}

fn upgrade(site: &Site) {
    apply(site, "second", json!({"version": "2.0.0"}));
    site.wait_status("motd", "complete");
    for node in &site.nodes {
        let journal = site.host_file(node, JOURNAL).unwrap();
        assert!(journal.ends_with("\nupgraded from 1.0.0 to 2.0.0\n"), "{journal}");
    }
}

fn fail_a_check_then_skip_it(site: &Site) {
    let too_wide = "wide ".repeat(20);
    apply(site, &too_wide, json!({"version": "2.0.0"}));
    site.wait_described(
        "motd",
        &["config-check step motd_check.sh failed: exit code 1", "the message is wider than 80 columns"],
    );
    site.wait_status("motd", "erroring");
    let changed = site.nodes.iter().filter(|node| site.host_file(node, MOTD).as_ref() == Some(&too_wide));
    assert_eq!(changed.count(), 1, "the failure must stay within the budget");

    apply(site, &too_wide, json!({"version": "2.0.0", "skipChecks": ["config"]}));
    site.wait_status("motd", "complete");
    site.wait_described("motd", &["ChecksSkipped"]);
    assert_on_hosts(site, MOTD, Some(&too_wide));
    assert_on_hosts(site, &format!("{STATE}/flags/config-check_ALL_CHECKED"), Some(""));
}

fn uninstall(site: &Site) {
    site.kubectl(&["delete", RESOURCE]).ok();
    assert_on_hosts(site, MOTD, None);
    for node in &site.nodes {
        let copies = site.host_folder(node, STATE).into_iter().filter(|name| name.starts_with("motd-"));
        assert_eq!(copies.count(), 1, "only the uninstall's copy folder stays on {node}");
        let metadata = site.get(&["node", node])["metadata"].clone();
        let keys = json!([metadata["annotations"], metadata["labels"]]).to_string();
        assert!(!keys.contains("motd"), "{node} keeps {keys}");
    }
}
