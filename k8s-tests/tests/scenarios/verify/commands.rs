//! `verify`, `report` and `history`, with an operator at work.

use super::*;

#[test]
fn verify_waits_for_fresh_answers_and_the_report_shows_them() {
    let cluster = Cluster::start();
    cluster.add_nodes(3);
    let operator = cluster.start_operator();
    cluster.apply(&nodewright(OS, verified(json!({}))));
    cluster.wait_complete(OS);
    let plugin = |arguments: &str| cluster.plugin(&Vec::from_iter(arguments.split(' ')));
    let times = || rows(&cluster, "report", &["installedAt", "rebootedAt", "verifiedAt"]);
    let known = |line: &String| line.split(' ').filter(|it| it.parse::<jiff::Timestamp>().is_ok()).count();
    assert!(plugin("verify os --dry-run").ok().contains("Nodes to check (3)"));
    assert!(plugin("verify os --node gpu-9").failed().contains("no node matches \"gpu-9\""));
    assert_eq!(Vec::from_iter(times().iter().map(known)), [2; 3]);
    assert!(plugin("verify os --node gpu-0").ok().contains("gpu-0  kernel   1.0.0    inEffect  -\n"));
    assert_eq!(Vec::from_iter(times().iter().map(known)), [3, 2, 2]);
    plugin("report").ok();

    cluster.kubelet().fail(checks_on("gpu-0"), NOT_IN_EFFECT, "=iommu is off");
    cluster.kubelet().refuse(checks_on("gpu-1"), "OutOfcpu");
    let verified = plugin("verify os");
    assert!(verified.stdout.contains("gpu-0  kernel   1.0.0    notInEffect  =iommu is off\n"), "{}", verified.stdout);
    assert!(verified.failed().contains("of 3 check(s), 1 failed and 1 could not run"));
    assert_eq!(rows(&cluster, "report", &["state", "inEffect"]), ["drifted -", "unverified 1.0.0", "current 1.0.0"]);
    let report = plugin("report -o csv");
    assert!(report.stdout.contains(",'=iommu is off\n") && report.stdout.contains("OutOfcpu"), "{}", report.stdout);
    assert!(report.failed().contains("2 of 3 row(s) are not as wanted"));

    // The pass on record is not taken for an answer.
    operator.kill();
    let unanswered = rows(&cluster, "verify os --node gpu-2 --timeout 1s", &["answer", "message"]);
    assert_eq!(unanswered, ["unknown no answer came in time"]);
}

#[test]
fn the_report_follows_an_edit_a_rollback_an_uninstall_and_a_deletion() {
    let (cluster, _) = start(1);
    let digest = |digit: &str| format!("sha256:{}", digit.repeat(64));
    let motd = with(package("2.0.0"), json!({"containerSHA": digest("a"), "configMap": {"message": "one"}}));
    let tool = with(package("1.0.0"), json!({"uninstall": {"enabled": true}}));
    cluster.apply(&nodewright(OS, json!({"packages": {"motd": motd, "tool": tool}})));
    cluster.wait_complete(OS);
    let report = || rows(&cluster, "report", &["package", "state", "wanted", "inEffect"]);
    assert!(cluster.plugin(&["verify", OS]).failed().contains("no package of NodeWright \"os\" has `verify`"));

    let configuring = cluster.kubelet().hold(on().stage("config"));
    cluster.edit_package("motd", json!({"containerSHA": digest("b"), "configMap": {"message": "two"}}));
    cluster.wait_hit(&configuring, 1);
    assert_eq!(report()[0], "motd changing 2.0.0 2.0.0");
    assert_eq!(rows(&cluster, "history gpu-0", &["action", "outcome"])[2], "configure underWay");
    configuring.release();
    cluster.wait_complete(OS);
    // Only the config stage has run from the new image.
    assert_eq!(rows(&cluster, "report --package motd", &["state", "digest"]), [format!("outdated {}", digest("a"))]);

    cluster.plugin(&["pause", OS, "-y"]).ok();
    cluster.edit(json!({"packages": {"motd": {"version": "1.0.0"}, "tool": {"uninstall": {"apply": true}}}}));
    assert_eq!(report(), ["motd outdated 1.0.0 2.0.0", "tool unwanted - 1.0.0"]);
    cluster.plugin(&["resume", OS, "-y"]).ok();
    cluster.wait_complete(OS);
    assert_eq!(cluster.node_state("gpu-0", OS)["motd|2.0.0"]["state"], "complete");
    assert_eq!(report(), ["motd current 1.0.0 1.0.0", "tool absent - -"]);
    cluster.plugin(&["report"]).ok();

    cluster.kubectl(&["delete", "nodewright", OS]).ok();
    assert_eq!(report(), ["motd unmanaged - 1.0.0"]);
    assert!(cluster.plugin(&["report", OS]).failed().contains("no NodeWright \"os\" wants a package on any node"));
    assert_eq!(rows(&cluster, "node status", &["status"]), ["deleted"]);
    assert_eq!(rows(&cluster, "package status motd --nodewright os", &["version", "state"]), ["1.0.0 complete"]);
    assert_eq!(rows(&cluster, "history gpu-0", &["outcome"]), ["finished"; 5]);
}
