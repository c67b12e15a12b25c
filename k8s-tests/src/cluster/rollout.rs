//! What a user sees of a rollout.

use serde_json::Value;

use super::Cluster;
use crate::api::{items, kinds::*, text};
use crate::fixtures::key;
use crate::wait;

impl Cluster {
    /// A NodeWright's `status.status`; empty before it has one.
    #[track_caller]
    pub fn status(&self, resource: &str) -> String {
        text(&self.get(NODEWRIGHT, resource)["status"]["status"]).to_owned()
    }

    /// Waits until a NodeWright has this status for its current spec, and returns the object.
    #[track_caller]
    pub fn wait_status(&self, resource: &str, expected: &str) -> Value {
        wait::until(&format!("{resource} to be {expected}"), || {
            let object = self.get(NODEWRIGHT, resource);
            let (status, generation) = (&object["status"], &object["metadata"]["generation"]);
            if status["status"] == expected && status["observedGeneration"] == *generation {
                return Ok(object);
            }
            Err(format!("it is {} for generation {} of {generation}", status["status"], status["observedGeneration"]))
        })
    }

    #[track_caller]
    pub fn wait_complete(&self, resource: &str) -> Value {
        self.wait_status(resource, "complete")
    }

    #[track_caller]
    pub fn condition(&self, resource: &str, kind: &str) -> Option<Value> {
        items(&self.get(NODEWRIGHT, resource)["status"]["conditions"]).iter().find(|it| it["type"] == kind).cloned()
    }

    /// Waits until a NodeWright's condition is `True`, and returns the condition.
    #[track_caller]
    pub fn wait_condition(&self, resource: &str, kind: &str) -> Value {
        self.wait_for(&format!("{resource} to have the condition {kind}"), || {
            self.condition(resource, kind).filter(|condition| condition["status"] == "True")
        })
    }

    #[track_caller]
    pub fn node_annotation(&self, node: &str, key: &str) -> Option<String> {
        self.get(NODE, node)["metadata"]["annotations"][key].as_str().map(str::to_owned)
    }

    /// A node's entries for a NodeWright, by `name|version`; null if it has no such annotation.
    #[track_caller]
    pub fn node_state(&self, node: &str, resource: &str) -> Value {
        let state = self.node_annotation(node, &key(&format!("nodeState_{resource}")));
        state.map_or(Value::Null, |state| serde_json::from_str(&state).expect("nodeState is JSON"))
    }

    /// A node's status for a NodeWright; empty before it has one.
    #[track_caller]
    pub fn node_status(&self, node: &str, resource: &str) -> String {
        self.node_annotation(node, &key(&format!("status_{resource}"))).unwrap_or_default()
    }

    #[track_caller]
    pub fn is_cordoned(&self, node: &str) -> bool {
        self.get(NODE, node)["spec"]["unschedulable"] == true
    }

    /// The keys of a node's taints.
    #[track_caller]
    pub fn taints(&self, node: &str) -> Vec<String> {
        items(&self.get(NODE, node)["spec"]["taints"]).iter().map(|taint| text(&taint["key"]).to_owned()).collect()
    }

    /// The operator's pods that exist now.
    #[track_caller]
    pub fn package_pods(&self) -> Vec<Value> {
        self.list(POD).into_iter().filter(|pod| !pod["metadata"]["labels"][key("package")].is_null()).collect()
    }

    /// The `events.k8s.io` events with this reason.
    #[track_caller]
    pub fn events(&self, reason: &str) -> Vec<Value> {
        self.list(EVENT).into_iter().filter(|event| event["reason"] == reason).collect()
    }
}
