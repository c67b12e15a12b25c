//! The promises that make a rollout safe, checked against every version of every Node and Pod.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::api::{items, kinds::NODE, text};
use crate::etcd::Change;
use crate::fixtures::key;

/// What has happened to the nodes so far.
#[derive(Clone, Debug, Default)]
pub struct Safety {
    /// The most nodes under the operator's cordon at one moment.
    pub most_cordoned: usize,
    /// The most that were under it with their interrupt begun. A queue cordons more nodes than the budget, but not these.
    pub most_interrupted: usize,
    /// The nodes under the operator's cordon, after each change to that set.
    pub cordoned: Vec<BTreeSet<String>>,
    /// Changes of boot ID, by node.
    pub reboots: BTreeMap<String, usize>,
    /// Interrupt Pods created, by node.
    pub interrupts: BTreeMap<String, usize>,
    pub violations: Vec<String>,
    nodes: BTreeMap<String, Value>,
    interrupted: BTreeSet<String>,
    /// For each pod, the node that it keeps from being drained.
    pods: BTreeMap<String, Option<String>>,
}

impl Safety {
    /// At most `budget` nodes were ever cordoned, and every interrupt began on a cordoned, drained node.
    #[track_caller]
    pub fn assert_safe(&self, budget: usize) -> &Self {
        assert!(self.violations.is_empty(), "unsafe:\n{}", self.violations.join("\n"));
        let over = self.cordoned.iter().find(|nodes| nodes.len() > budget);
        assert!(over.is_none(), "the budget is {budget}, but these were cordoned at once: {over:?}");
        self
    }

    /// Each of these nodes has rebooted exactly this often.
    #[track_caller]
    pub fn assert_reboots(&self, nodes: &[impl AsRef<str>], expected: usize) -> &Self {
        for node in nodes.iter().map(AsRef::as_ref) {
            assert_eq!(self.reboots.get(node).copied().unwrap_or(0), expected, "reboots of {node}");
        }
        self
    }

    pub(crate) fn observe(&mut self, change: Change) {
        if change.kind == NODE {
            self.observe_node(change.name, change.object);
        } else {
            self.observe_pod(change.name, change.object);
        }
    }

    fn observe_node(&mut self, name: String, node: Option<Value>) {
        let mut cordoned = self.cordoned.last().cloned().unwrap_or_default();
        let ours = node.as_ref().is_some_and(has_our_cordon);
        if if ours { cordoned.insert(name.clone()) } else { cordoned.remove(&name) } {
            self.most_cordoned = self.most_cordoned.max(cordoned.len());
            self.cordoned.push(cordoned);
        }
        self.interrupted.retain(|it| ours || *it != name);
        let before = self.nodes.remove(&name);
        let Some(node) = node else { return };
        if before.is_some_and(|before| before["status"]["nodeInfo"]["bootID"] != node["status"]["nodeInfo"]["bootID"]) {
            *self.reboots.entry(name.clone()).or_default() += 1;
        }
        self.nodes.insert(name, node);
    }

    fn observe_pod(&mut self, name: String, pod: Option<Value>) {
        let Some(pod) = pod else {
            self.pods.remove(&name);
            return;
        };
        let node = text(&pod["spec"]["nodeName"]);
        let is_new = self.pods.insert(name.clone(), must_be_drained(&pod).then(|| node.to_owned())).is_none();
        if !is_new || !is_interrupt(&pod) {
            return;
        }
        *self.interrupts.entry(node.to_owned()).or_default() += 1;
        self.interrupted.extend(self.nodes.contains_key(node).then(|| node.to_owned()));
        self.most_interrupted = self.most_interrupted.max(self.interrupted.len());
        if self.nodes.get(node).is_some_and(|node| node["spec"]["unschedulable"] != true) {
            self.violations.push(format!("{name} interrupted {node}, which was not cordoned"));
        }
        for (other, _) in self.pods.iter().filter(|(_, on)| on.as_deref() == Some(node)) {
            self.violations.push(format!("{name} interrupted {node} while {other} was on it"));
        }
    }
}

fn has_our_cordon(node: &Value) -> bool {
    let mut annotations = node["metadata"]["annotations"].as_object().into_iter().flat_map(|all| all.keys());
    node["spec"]["unschedulable"] == true && annotations.any(|name| name.contains(".nvidia.com/cordon_"))
}

fn is_interrupt(pod: &Value) -> bool {
    let mut containers = items(&pod["spec"]["initContainers"]).iter().chain(items(&pod["spec"]["containers"]));
    containers.any(|container| container["args"][0] == "interrupt")
}

fn must_be_drained(pod: &Value) -> bool {
    let tolerates_cordon = |toleration: &Value| match text(&toleration["key"]) {
        "" => toleration["operator"] == "Exists",
        taint => taint == "node.kubernetes.io/unschedulable",
    };
    let metadata = &pod["metadata"];
    !matches!(text(&pod["status"]["phase"]), "Succeeded" | "Failed")
        && metadata["labels"][key("package")].is_null()
        && metadata["annotations"]["kubernetes.io/config.mirror"].is_null()
        && !items(&metadata["ownerReferences"]).iter().any(|owner| owner["kind"] == "DaemonSet")
        && !items(&pod["spec"]["tolerations"]).iter().any(tolerates_cordon)
}
