//! A node whose image has the change already is spared.

use super::*;

#[test]
fn a_node_that_complies_is_never_cordoned_but_is_not_spared_an_upgrade_or_a_reset() {
    let (cluster, _) = start(3);
    cluster.kubelet().fail(checks_on("gpu-1"), NOT_IN_EFFECT, "iommu is off");
    cluster.kubelet().fail(checks_on("gpu-2"), 1, "cannot read config.json");
    cluster.apply(&nodewright(OS, verified(json!({"beforeInstall": true}))));
    cluster.wait_complete(OS);
    cluster.safety().assert_safe(1).assert_reboots(&["gpu-1", "gpu-2"], 1);
    let is_cordoned = |node: &Value| node["spec"]["unschedulable"] == true;
    assert!(!cluster.history(NODE).iter().any(|it| it.name == "gpu-0" && it.object.as_ref().is_some_and(is_cordoned)));
    assert_eq!((stages(&cluster, "gpu-0").len(), history(&cluster, "gpu-0")), (0, vec!["found 1.0.0".to_owned()]));
    assert_eq!([cluster.condition(OS, "Drifted"), cluster.condition(OS, "Unverified")], [None, None]);

    cluster.edit_package("kernel", json!({"version": "2.0.0"}));
    cluster.wait_complete(OS);
    cluster.plugin(&["node", "reset", "gpu-0", "--nodewright", OS, "-y"]).ok();
    cluster.wait_eq("the history", || history(&cluster, "gpu-0"), ["found 1.0.0", "upgrade 2.0.0", "install 2.0.0"]);
    assert_eq!(cluster.kubelet().runs_of(checks_on("gpu-0")).len(), 1);
}

#[test]
fn a_spared_node_is_no_canary() {
    let (cluster, nodes) = start(12);
    nodes[6..].iter().for_each(|node| drop(cluster.kubelet().fail(checks_on(node), NOT_IN_EFFECT, "absent")));
    let applying = cluster.kubelet().hold(on().stage("apply"));
    let motd = with(package("1.0.0"), json!({"verify": {"checks": ["apply"], "beforeInstall": true}}));
    cluster.apply(&nodewright(OS, json!({"packages": {"motd": motd}})));
    nodes[..6].iter().for_each(|node| cluster.wait_node(node, OS, "complete"));
    cluster.wait_hit(&applying, 1);
    cluster.settle();
    assert_eq!(applying.hits(), 1);
    applying.release();
    cluster.wait_complete(OS);
}
