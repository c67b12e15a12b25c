//! Renaming a Skyhook to a NodeWright in the source that deploys it.

use k8s_tests::prelude::*;

use super::{INSTALL, spec, wait_skyhook_complete};

fn rolled_out_by(deploy: impl FnOnce(&Cluster)) -> Cluster {
    let cluster = Cluster::start();
    cluster.start_controllers();
    cluster.add_nodes(2);
    cluster.operator().webhooks().start();
    deploy(&cluster);
    wait_skyhook_complete(&cluster, "tuning");
    cluster
}

/// Renames, and checks that the NodeWright is still the same object and that no node noticed.
fn assert_harmless(cluster: &Cluster, rename: impl FnOnce()) {
    let identity = || {
        let metadata = cluster.get(NODEWRIGHT, "tuning")["metadata"].take();
        json!([metadata["uid"], metadata["deletionTimestamp"]])
    };
    cluster.settle();
    let before = (identity(), cluster.kubelet().runs().len(), cluster.safety().cordoned.len());
    rename();
    cluster.wait_gone(SKYHOOK, "tuning");
    cluster.wait_complete("tuning");
    cluster.settle();
    assert_eq!((identity(), cluster.kubelet().runs().len(), cluster.safety().cordoned.len()), before);
}

fn kubectl_apply(cluster: &Cluster, object: &Value) {
    let mut kubectl = cluster.command(tool("kubectl"));
    run_with_input(kubectl.args(["apply", "--filename=-"]), &object.to_string()).ok();
}

fn prune(cluster: &Cluster) {
    let output = cluster.kubectl(&["delete", "skyhook", "tuning", "--cascade=foreground"]);
    assert!(output.code == 0 && output.stderr.contains("NodeWright"), "{}", output.stderr);
}

#[test]
fn applying_the_nodewright_and_then_pruning_the_skyhook_runs_nothing() {
    let cluster = rolled_out_by(|cluster| kubectl_apply(cluster, &skyhook("tuning", spec("1.0.0"))));
    assert_harmless(&cluster, || {
        kubectl_apply(&cluster, &nodewright("tuning", spec("1.0.0")));
        prune(&cluster);
    });
}

#[test]
fn pruning_the_skyhook_and_then_applying_the_nodewright_runs_nothing() {
    let cluster = rolled_out_by(|cluster| kubectl_apply(cluster, &skyhook("tuning", spec("1.0.0"))));
    assert_harmless(&cluster, || {
        prune(&cluster);
        cluster.settle();
        kubectl_apply(&cluster, &nodewright("tuning", spec("1.0.0")));
    });
}

#[test]
fn one_helm_upgrade_renames_and_the_chart_then_owns_the_nodewright() {
    let upgrade = |cluster: &Cluster, values: &str| {
        let chart = repo("k8s-tests/tests/fixtures/legacy/chart");
        cluster.helm(&["upgrade", "--install", "tuning", chart.to_str().unwrap(), "--set", values]).ok();
    };
    let cluster = rolled_out_by(|cluster| upgrade(cluster, "renamed=false"));
    assert_harmless(&cluster, || upgrade(&cluster, "renamed=true,revision=second"));

    // Helm applies server-side, so neither of these works while the mirror claims the fields.
    upgrade(&cluster, "renamed=true,revision=third,sysctl=2.0.0,kernel=false");
    cluster.wait_complete("tuning");
    assert_eq!(cluster.get(NODEWRIGHT, "tuning")["status"]["packageList"], "sysctl:2.0.0");
    assert_eq!(cluster.kubelet().stages("gpu-0", "kernel"), INSTALL);
}
