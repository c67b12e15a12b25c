//! A node's reboot, as the kubelet and the node controller report it.

use std::sync::Arc;

use http::Method;
use serde_json::{Value, json};
use tokio::sync::oneshot;

use super::rules::Action;
use super::{Run, Shared};
use crate::api::{MERGE, STRATEGIC_MERGE, items, kinds::NODE};
use crate::fixtures::{boot_id, now, ready_condition};

const UNREACHABLE: &str = "node.kubernetes.io/unreachable";

impl Shared {
    /// Like the agent, reboots a node once for each resource ID.
    pub(super) fn should_reboot(&self, run: &Run) -> bool {
        let marker = || (run.node.clone(), run.env.get("SKYHOOK_RESOURCE_ID").cloned().unwrap_or_default());
        run.is_reboot() && self.rules.hit(Action::SkipReboot, [run]).is_none() && self.markers.lock().insert(marker())
    }

    /// Takes the node down once `start` ends, and brings it back with a new boot ID.
    pub(super) async fn reboot(self: Arc<Self>, cause: Run, start: oneshot::Receiver<()>) {
        let node = &cause.node;
        self.down.send_if_modified(|down| down.insert(node.clone()));
        start.await.ok();
        self.patch_node_status(node, json!({"conditions": [ready_condition(false, &now())]})).await;
        let taints = ["NoSchedule", "NoExecute"].map(|effect| json!({"key": UNREACHABLE, "effect": effect}));
        self.set_unreachable_taints(node, &taints).await;
        if let Some(rule) = self.rules.hit(Action::HoldReboot, [&cause]) {
            rule.released().await;
        }
        let time = self.pace.lock().reboot;
        tokio::time::sleep(time).await;
        let back = json!({"conditions": [ready_condition(true, &now())], "nodeInfo": {"bootID": boot_id()}});
        self.patch_node_status(node, back).await;
        self.set_unreachable_taints(node, &[]).await;
        self.down.send_if_modified(|down| down.remove(node));
    }

    pub(super) async fn node_is_up(&self, node: &str) {
        self.down.subscribe().wait_for(|down| !down.contains(node)).await.ok();
    }

    pub(super) async fn patch_node_status(&self, node: &str, status: Value) {
        let path = format!("{}/status", NODE.path(node));
        self.write(Method::PATCH, &path, STRATEGIC_MERGE, &json!({"status": status})).await;
    }

    async fn set_unreachable_taints(&self, node: &str, wanted: &[Value]) {
        let path = NODE.path(node);
        loop {
            let found = self.send(Method::GET, &path, None).await;
            let Some(node) = found.is_ok().then(|| serde_json::from_str::<Value>(&found.text).ok()).flatten() else {
                return;
            };
            let others = items(&node["spec"]["taints"]).iter().filter(|taint| taint["key"] != UNREACHABLE);
            let patch = json!({
                "metadata": {"resourceVersion": node["metadata"]["resourceVersion"]},
                "spec": {"taints": others.chain(wanted).collect::<Vec<_>>()},
            });
            if self.write(Method::PATCH, &path, MERGE, &patch).await != 409 {
                return;
            }
        }
    }
}
