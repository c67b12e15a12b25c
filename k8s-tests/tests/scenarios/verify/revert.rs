//! Going back by applying the old manifest.

use super::*;

const INSTALL: [&str; 4] = ["apply 1.0.0", "config 1.0.0", "interrupt 1.0.0", "post-interrupt 1.0.0"];

/// Returns what ran on each of the two nodes that got the bad version, from the revert on.
fn revert(uninstalls: bool, changes: &[&str]) -> Vec<String> {
    let cluster = Cluster::start();
    let nodes = cluster.add_nodes(5);
    cluster.operator().env("JOB_BACKOFF_LIMIT", "0").webhooks().start();
    let manifest = |version: &str| {
        let kernel = json!({"version": version, "uninstall": {"enabled": uninstalls}});
        nodewright(OS, one_at_a_time(json!({"interruptionBudget": {"count": 2}, "packages": {"kernel": kernel}})))
    };
    cluster.apply(&manifest("1.0.0"));
    cluster.wait_complete(OS);
    cluster.kubelet().fail(on().version("2.0.0").stage("post-interrupt"), 1, "no GPU");
    cluster.apply(&manifest("2.0.0"));
    nodes[..2].iter().for_each(|node| cluster.wait_node(node, OS, "erroring"));
    cluster.settle();
    let report = || rows(&cluster, "report", &["state", "wanted", "inEffect"]);
    assert_eq!(report(), [&["failed 2.0.0 -"; 2][..], &["outdated 2.0.0 1.0.0"; 3]].concat());
    assert_eq!(rows(&cluster, "history gpu-0", &["version", "outcome"]), ["1.0.0 finished", "2.0.0 failed"]);
    let cordons = cluster.safety().cordoned.len();

    cluster.apply(&manifest("1.0.0"));
    cluster.wait_complete(OS);
    assert!(cluster.safety().cordoned.len() <= cordons + 2, "the two nodes are released, and none is cordoned again");
    nodes[2..].iter().for_each(|node| assert_eq!(stages(&cluster, node), INSTALL));
    cluster.safety().assert_safe(2).assert_reboots(&nodes[..2], 3);
    assert_eq!(history(&cluster, "gpu-0"), changes);
    assert_eq!(report(), ["current 1.0.0 1.0.0"; 5]);
    assert_eq!(rows(&cluster, "history gpu-0", &["action", "outcome"])[1], "upgrade unfinished");
    assert_eq!(rows(&cluster, "package status kernel --nodewright os", &["version", "state"]), ["1.0.0 complete"; 5]);
    assert!(cluster.plugin(&["node", "list", "--nodewright", OS]).ok().contains("gpu-0  complete  1/1\n"));
    let applied = cluster.kubelet().runs_of(on().node("gpu-0").stage("apply"));
    assert_eq!(applied[1].env["OVERLAY_ALWAYS_RUN_STEP"], "true", "the first install's flags are still on the host");
    assert_eq!(stages(&cluster, "gpu-0"), stages(&cluster, "gpu-1"));
    stages(&cluster, "gpu-0").split_off(8)
}

#[test]
fn the_old_manifest_undoes_a_bad_version_on_just_the_nodes_that_got_it() {
    assert_eq!(revert(false, &["install 1.0.0", "upgrade 2.0.0!", "revert 1.0.0"]), INSTALL);
}

#[test]
fn with_uninstall_enabled_the_bad_version_is_uninstalled_first_in_the_same_outage() {
    let changes = ["install 1.0.0", "upgrade 2.0.0!", "uninstall 2.0.0", "revert 1.0.0"];
    assert_eq!(revert(true, &changes), [&["uninstall 2.0.0"][..], &INSTALL].concat());
}

#[test]
fn a_version_whose_image_was_never_pulled_is_not_uninstalled() {
    let (cluster, _) = start(1);
    let motd = with(package("1.0.0"), json!({"uninstall": {"enabled": true}}));
    cluster.apply(&nodewright(OS, json!({"packages": {"motd": motd}})));
    cluster.wait_complete(OS);
    cluster.kubelet().fail_pull(on().version("2.0.0"));
    cluster.edit_package("motd", json!({"version": "2.0.0"}));
    cluster.wait_condition(OS, "ImagePullFailed");
    cluster.edit_package("motd", json!({"version": "1.0.0"}));
    cluster.wait_complete(OS);
    assert!(cluster.kubelet().runs_of(on().version("2.0.0")).is_empty());
    assert!(cluster.node_state("gpu-0", OS)["motd|2.0.0"].is_null());
}
