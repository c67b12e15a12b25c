//! A host that is changed behind the operator's back.

use std::collections::BTreeSet;

use k8s_tests::lab::NODE_LABEL;
use k8s_tests::prelude::*;

use crate::site::{Site, WORKLOADS};

const SETTING: &str = "/etc/nodewright-e2e-setting";

#[test]
#[ignore = "needs real kubelets: make e2e"]
fn a_node_that_complies_is_spared_and_drift_is_found_and_repaired() {
    let site = Site::start();
    site.install(&[]);
    start_editors(&site);
    let plugin = |arguments: &[&str]| run(site.command(binary("kubectl-nodewright")).args(arguments));
    let set = |node: &str, value: &str| drop(on_host(&site, node, &format!("echo {value} >.{SETTING}")));
    let (complying, others) = site.nodes.split_first().unwrap();
    set(complying, "on");
    others.iter().for_each(|node| set(node, "unset"));
    let watch = || site.watch(&["nodes", "--selector", NODE_LABEL], "{.metadata.name},{.spec.unschedulable}");

    let installing = watch();
    apply(&site, false);
    site.wait_status("setting", "complete");
    assert_eq!(cordoned_one_at_a_time(&installing.log()), others);
    assert!(plugin(&["history", complying]).ok().contains("found"));

    let files = "busybox find var/lib/skyhook/setting var/log/skyhook -type f ! -path '*/verify/*' \
                 -exec busybox stat -c '%n %s %y' {} + | busybox sort";
    let on_hosts = || Vec::from_iter(site.nodes.iter().map(|node| on_host(&site, node, files)));
    let before = on_hosts();
    assert!(before[1].contains("/flags/") && before[1].contains("/history/"), "{before:?}");
    plugin(&["verify", "setting"]).ok();
    plugin(&["report"]).ok();

    site.nodes.iter().for_each(|node| set(node, "off"));
    let words = Vec::from_iter(site.nodes.iter().map(|node| format!("setting on {node}: ")));
    let words = words.iter().map(String::as_str).chain(["Drifted", "the setting is off"]);
    site.wait_described("setting", &Vec::from_iter(words));
    assert_eq!(plugin(&["report"]).stdout.matches("drifted").count(), site.nodes.len());
    assert_eq!(on_hosts(), before, "checks that pass or fail leave no flag, history or log");

    let repairing = watch();
    apply(&site, true);
    plugin(&["wait", "setting", "--timeout=5m"]).ok();
    plugin(&["verify", "setting"]).ok();
    assert_eq!(cordoned_one_at_a_time(&repairing.log()), site.nodes);
    for node in &site.nodes {
        assert_eq!(site.host_file(node, SETTING).as_deref(), Some("on\n"));
        assert!(plugin(&["history", node]).ok().contains("repair"));
        on_host(&site, node, &format!("busybox rm .{SETTING}"));
    }
}

/// Its step is one that runs once on a host, so a repair has to go past its flag.
fn apply(site: &Site, repair: bool) {
    let check = format!(r#"read -r now <{SETTING}; [ "$now" = on ] || {{ echo "the setting is $now" >&2; exit 1; }}"#);
    let package = json!({
        "version": "1.0.0", "image": site.repository("scripted"), "interrupt": {"type": "noop"},
        "configMap": {"apply": format!("echo on >{SETTING}"), "apply-check": check},
        "verify": {"checks": ["apply"], "beforeInstall": true, "every": "1m", "repair": repair},
    });
    let spec = json!({
        "nodeSelectors": {"matchLabels": {NODE_LABEL: "true"}},
        "interruptionBudget": {"count": 1}, "packages": {"setting": package},
    });
    site.apply(&nodewright("setting", spec));
}

/// Pods through which the test changes the hosts, as an admin's shell would.
fn start_editors(site: &Site) {
    let mut editors = site.workload("DaemonSet", "editor");
    let pod = &mut editors["spec"]["template"]["spec"];
    pod["containers"][0]["volumeMounts"] = json!([{"name": "host", "mountPath": "/host"}]);
    pod["volumes"] = json!([{"name": "host", "hostPath": {"path": "/"}}]);
    site.apply(&editors);
    site.kubectl(&["rollout", "status", "daemonset/editor", "--namespace", WORKLOADS, "--timeout=2m"]).ok();
}

/// Runs a script in the host's root folder.
#[track_caller]
fn on_host(site: &Site, node: &str, script: &str) -> String {
    let here = format!("--field-selector=spec.nodeName={node}");
    let editors = site.names(&["pods", "--namespace", WORKLOADS, "--selector=app=editor", &here]);
    site.kubectl(&["exec", "--namespace", WORKLOADS, &editors[0], "--", "sh", "-c", &format!("cd /host; {script}")])
        .ok()
}

/// The nodes that were ever cordoned, from every version of every Node as `name,unschedulable`.
#[track_caller]
fn cordoned_one_at_a_time(versions: &str) -> Vec<&str> {
    let (mut now, mut ever) = (BTreeSet::new(), BTreeSet::new());
    for (node, unschedulable) in versions.lines().map(|line| line.split_once(',').unwrap()) {
        now.remove(node);
        now.extend((unschedulable == "true").then_some(node));
        assert!(now.len() <= 1, "{now:?} were out at once:\n{versions}");
        ever.extend(&now);
    }
    Vec::from_iter(ever)
}
