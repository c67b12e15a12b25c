//! What only the Go operator's status knows, kept on the NodeWright because that status is about to be replaced.

use std::collections::BTreeMap;

use kube::api::ObjectMeta;
use nodewright_types::{BatchState, NodeState, NodeWrightStatus, State, Status};
use serde::{Deserialize, Serialize};
use serde_json::json;

pub const ANNOTATION: &str = "nodewright.nvidia.com/handover";

/// Keeps the annotation far below the 256 KiB that an object's annotations may have. Other nodes go by their pods.
const MAX_BOOT_IDS: usize = 400;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Handover {
    /// For each package, the keys that its latest config edit changed.
    pub config_updates: BTreeMap<String, Vec<String>>,
    /// For each node that may be rebooting, the last boot ID that the Go operator saw.
    pub boot_ids: BTreeMap<String, String>,
    /// Each compartment's batch state, so that a stopped rollout stays stopped.
    pub batch_states: BTreeMap<String, BatchState>,
}

impl Handover {
    pub fn from_status(status: &NodeWrightStatus) -> Self {
        let is_interrupted = |state: &NodeState| {
            state.entries().any(|entry| entry.stage.is_interrupt() && entry.state != State::Complete)
        };
        // The status can lag the Node, so any node that is being worked on may be rebooting.
        let may_reboot = |node: &str| {
            status.node_status.get(node) == Some(&Status::InProgress)
                || status.node_state.get(node).is_some_and(is_interrupted)
        };
        Self {
            config_updates: status.config_updates.clone(),
            boot_ids: (status.node_boot_ids.iter())
                .filter(|(node, _)| may_reboot(node))
                .take(MAX_BOOT_IDS)
                .map(|(node, id)| (node.clone(), id.clone()))
                .collect(),
            batch_states: (status.compartment_statuses.iter())
                .filter_map(|(name, compartment)| Some((name.clone(), compartment.batch_state?)))
                .collect(),
        }
    }

    pub fn from_metadata(metadata: &ObjectMeta) -> Option<Self> {
        serde_json::from_str(metadata.annotations.as_ref()?.get(ANNOTATION)?).ok()
    }

    /// `None` if there is nothing to keep.
    pub fn annotation(&self) -> Option<(String, String)> {
        (*self != Self::default()).then(|| (ANNOTATION.to_owned(), json!(self).to_string()))
    }
}
