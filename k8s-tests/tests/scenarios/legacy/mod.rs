//! The `skyhook.nvidia.com` group, and taking over from the Go operator.

mod contention;
mod go_operator;
mod mirror;
mod rename;
mod takeover_corpus;
mod takeover_jobs;
mod takeover_pods;

use k8s_tests::prelude::*;

/// The stages of a package with an interrupt.
const INSTALL: [&str; 4] = ["apply", "config", "interrupt", "post-interrupt"];

/// A package that reboots, and one that does not, at the given version.
fn spec(sysctl: &str) -> Value {
    json!({
        "interruptionBudget": {"count": 1},
        "packages": {
            "kernel": {"version": "1.0.0", "image": "example.com/kernel", "interrupt": {"type": "reboot"}},
            "sysctl": {"version": sysctl, "image": "example.com/sysctl"},
        },
    })
}

/// Waits for a `complete` that this operator wrote about the present spec, and returns the status.
fn wait_skyhook_complete(cluster: &Cluster, name: &str) -> Value {
    cluster.wait_for("the Skyhook to be complete", || {
        let mut skyhook = cluster.get(SKYHOOK, name);
        let status = skyhook["status"].take();
        let is_current = status["observedGeneration"] == skyhook["metadata"]["generation"]
            && status["conditions"].to_string().contains("Mirrored");
        (is_current && status["status"] == "complete").then_some(status)
    })
}

fn mirrored(cluster: &Cluster, name: &str) -> Value {
    let skyhook = cluster.get(SKYHOOK, name);
    let mut conditions = skyhook["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|condition| condition["type"] == "Mirrored").cloned().unwrap_or_default()
}

/// Returns the condition's message.
fn wait_mirrored(cluster: &Cluster, name: &str, reason: &str) -> String {
    cluster.wait_eq("the reason of Mirrored", || mirrored(cluster, name)["reason"].clone(), json!(reason));
    mirrored(cluster, name)["message"].as_str().unwrap_or_default().to_owned()
}
