//! What is on each host: `verify` checks, the history, and going back by a revert.

mod before_install;
mod commands;
mod drift;
mod revert;

use k8s_tests::api::{items, text};
use k8s_tests::prelude::*;

use crate::lifecycle::{OS, Steps, one_at_a_time, start, with};

/// The agent's exit code when a check has run and failed.
const NOT_IN_EFFECT: i32 = 3;

/// One rebooting package, `kernel`, whose `config` check proves it.
fn verified(verify: Value) -> Value {
    one_at_a_time(json!({"packages": {"kernel": {"verify": with(json!({"checks": ["config"]}), verify)}}}))
}

fn checks_on(node: &str) -> Match {
    on().node(node).stage("verify")
}

fn annotation(cluster: &Cluster, node: &str, stem: &str) -> Value {
    let json = cluster.node_annotation(node, &key(&format!("{stem}_{OS}")));
    json.map_or(Value::Null, |json| serde_json::from_str(&json).unwrap())
}

/// Asks for a check, and returns its answer.
#[track_caller]
fn check(cluster: &Cluster, node: &str) -> String {
    let request = key(&format!("verify_{OS}"));
    cluster.annotate(NODE, node, &request, Some("true"));
    cluster.wait("the request to be seen", || cluster.node_annotation(node, &request).is_none());
    let answered =
        || Some(annotation(cluster, node, "record")["checks"]["kernel"].take()).filter(|it| it["asked"] != true);
    cluster.wait_for("an answer", answered)["finding"]["answer"].as_str().unwrap_or("unknown").to_owned()
}

/// `action version` for each change, with `!` after one that never finished.
fn history(cluster: &Cluster, node: &str) -> Vec<String> {
    let line = |it: &Value| {
        let mark = if it["finished"].is_null() { "!" } else { "" };
        format!("{} {}{mark}", it["action"].as_str().unwrap_or("install"), text(&it["version"]))
    };
    items(&annotation(cluster, node, "history")).iter().map(line).collect()
}

/// These fields of each row that the plugin prints as JSON, joined by spaces. `-` is null.
#[track_caller]
fn rows(cluster: &Cluster, arguments: &str, fields: &[&str]) -> Vec<String> {
    let output = cluster.plugin(&[arguments.split(' ').collect(), vec!["-o", "json"]].concat());
    let rows: Value = serde_json::from_str(&output.stdout).unwrap_or_else(|_| panic!("{}", output.stderr));
    let line = |row: &Value| Vec::from_iter(fields.iter().map(|it| row[it].as_str().unwrap_or("-"))).join(" ");
    items(&rows).iter().map(line).collect()
}

fn stages(cluster: &Cluster, node: &str) -> Vec<String> {
    let work = cluster.kubelet().runs_of(on().node(node)).into_iter().filter(|run| run.stage != "verify");
    work.map(|run| format!("{} {}", run.stage, run.version)).collect()
}

#[test]
fn the_history_is_bounded_and_survives_edits_resets_and_restarts() {
    let cluster = Cluster::start();
    cluster.add_nodes(1);
    let operator = cluster.start_operator();
    cluster.apply(&nodewright(OS, one_at_a_time(json!({}))));
    cluster.wait_complete(OS);
    cluster.edit_package("kernel", json!({"version": "2.0.0"}));
    cluster.wait_complete(OS);
    operator.restart();
    cluster.plugin(&["reset", OS, "-y"]).ok();
    let changes = ["install 1.0.0", "upgrade 2.0.0", "install 2.0.0"];
    cluster.wait_eq("the history", || history(&cluster, "gpu-0"), changes);
    assert!(items(&annotation(&cluster, "gpu-0", "history")).iter().all(|it| it["rebooted"].is_string()));

    for edit in 1..=9 {
        cluster.edit_package("kernel", json!({"configMap": {"grub.conf": edit.to_string()}}));
        cluster.wait_complete(OS);
    }
    assert_eq!(history(&cluster, "gpu-0"), [&["install 2.0.0"][..], &["configure 2.0.0"; 9]].concat());
}

#[test]
fn a_new_machine_id_is_a_new_host_unless_our_own_reboot_brought_it() {
    let (cluster, nodes) = start(1);
    let identify = |id: &str| cluster.patch_status(NODE, "gpu-0", json!({"status": {"nodeInfo": {"machineID": id}}}));
    identify("first");
    let down = cluster.kubelet().hold_reboot(on().times(1));
    cluster.apply(&nodewright(OS, one_at_a_time(json!({}))));
    cluster.wait_hit(&down, 1);
    identify("made-up-at-boot");
    down.release();
    cluster.wait_complete(OS);
    cluster.safety().assert_reboots(&nodes, 1);

    identify("reimaged");
    cluster.wait_eq("the history", || history(&cluster, "gpu-0"), ["install 1.0.0", "newHost 1.0.0", "install 1.0.0"]);
    cluster.wait_complete(OS);
    cluster.safety().assert_safe(1).assert_reboots(&nodes, 2);
}
