//! `kubectl nodewright`, as a real program against a real API server.

mod connection;
mod editing;
mod lint;
mod logs;
mod plan;
mod reading;
mod report;
mod status;
mod validate;
mod wait;
mod why;

use std::process::Command;

use k8s_tests::prelude::*;

const DEPLOYMENT: Kind = Kind::namespaced("apps/v1", "deployments");

/// The plugin with these arguments, none of which has a space in it.
fn command(cluster: &Cluster, arguments: &str) -> Command {
    let mut command = cluster.command(binary("kubectl-nodewright"));
    command.args(arguments.split_whitespace());
    command
}

#[track_caller]
fn plugin(cluster: &Cluster, arguments: &str) -> Output {
    run(&mut command(cluster, arguments))
}

#[track_caller]
fn json_of(output: &str) -> Value {
    serde_json::from_str(output).unwrap_or_else(|error| panic!("{error} in:\n{output}"))
}

#[track_caller]
fn assert_has(output: &str, parts: &[&str]) {
    for part in parts {
        assert!(output.contains(part), "no {part:?} in:\n{output}");
    }
}

#[track_caller]
fn assert_inert(output: &str) {
    assert!(!output.chars().any(|it| it.is_control() && !matches!(it, '\n' | '\t')), "{output:?}");
}

/// The NodeWright `os`, with the packages `kernel` and `sysctl`.
fn os() -> Value {
    nodewright("os", json!({"packages": {"kernel": package("1.0.0"), "sysctl": package("2.0.0")}}))
}

/// The NodeWright `os`, with this spec and a package `kernel` that reboots.
fn rebooting(mut spec: Value) -> Value {
    spec["packages"]["kernel"] = package("1.0.0");
    spec["packages"]["kernel"]["interrupt"] = json!({"type": "reboot"});
    nodewright("os", spec)
}

/// A PodDisruptionBudget, named after the `app` label that it selects, which allows no eviction.
fn add_exhausted_budget(cluster: &Cluster, app: &str) {
    cluster.apply(&json!({
        "apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": app, "namespace": "default"},
        "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": app}}},
    }));
    let status = json!({"observedGeneration": 1, "disruptionsAllowed": 0, "currentHealthy": 1, "desiredHealthy": 1, "expectedPods": 1});
    cluster.patch_status(PDB, &format!("default/{app}"), json!({"status": status}));
}

fn entry(name: &str, version: &str, stage: &str, state: &str) -> Value {
    json!({"name": name, "version": version, "image": "example.com/package", "stage": stage, "state": state})
}

/// The value of a `nodeState` annotation.
fn state(entries: &[Value]) -> String {
    let keyed =
        |it: &Value| (format!("{}|{}", it["name"].as_str().unwrap(), it["version"].as_str().unwrap()), it.clone());
    Value::Object(entries.iter().map(keyed).collect()).to_string()
}

/// A node on which [`os`] is complete.
fn finished(name: &str) -> GpuNode {
    let entries = [entry("kernel", "1.0.0", "config", "complete"), entry("sysctl", "2.0.0", "config", "complete")];
    GpuNode::new(name)
        .annotation(&key("nodeState_os"), &state(&entries))
        .annotation(&key("status_os"), "complete")
        .annotation(&key("version_os"), "v0.23.0")
        .label(&key("status_os"), "complete")
}

/// The operator's Deployment, for the plugin to find. Nothing runs it.
fn add_deployment(cluster: &Cluster, namespace: &str, image: &str, env: Value) {
    let labels = json!({"control-plane": "controller-manager"});
    cluster.apply(&json!({
        "apiVersion": "apps/v1", "kind": "Deployment",
        "metadata": {"name": "manager", "namespace": namespace, "labels": labels},
        "spec": {"selector": {"matchLabels": labels}, "template": {
            "metadata": {"labels": labels},
            "spec": {"containers": [{"name": "manager", "image": image, "env": env}]},
        }},
    }));
}
