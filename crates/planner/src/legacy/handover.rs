//! What only the Go operator's status knows, kept on the NodeWright because that status is about to be replaced.

use std::collections::BTreeMap;

use nodewright_types::{BatchState, NodeState, NodeWrightStatus, State, Status, keys, version};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{observed::StringMap, record::InheritedCopy};

/// The NodeWright annotation that holds it.
pub const ANNOTATION: &str = "nodewright.nvidia.com/handover";

/// Keeps the annotation far below the 256 KiB that an object's annotations may have. Other nodes go by their pods.
const MAX_BOOT_IDS: usize = 400;

/// Whether a `version` annotation was written by the Go operator, whose numbers end where ours begin.
pub(crate) fn is_go_version(stamp: &str) -> bool {
    version::compare(stamp, "v0.23.0").is_lt()
}

/// Whether a NodeWright with these annotations still has the status that the Go operator wrote, and no copy of it.
pub(crate) fn is_due(annotations: &StringMap) -> bool {
    annotations.get(keys::VERSION).is_some_and(is_go_version) && !annotations.contains(ANNOTATION)
}

/// The part of the Go operator's status that its work in progress depends on.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Handover {
    /// For each package, the keys that its latest config edit changed.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub config_updates: BTreeMap<String, Vec<String>>,
    /// For each node that may be rebooting, the last boot ID that the Go operator saw.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub boot_ids: BTreeMap<String, String>,
    /// Each compartment's batch state, so that a stopped rollout stays stopped.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub batch_states: BTreeMap<String, BatchState>,
    /// The host folder that its next stage would have run from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub copy: Option<InheritedCopy>,
}

impl Handover {
    /// `uid` and `generation` are those of the object that the Go operator was rolling out.
    pub fn from_status(status: &NodeWrightStatus, uid: &str, generation: i64) -> Self {
        let is_interrupted = |state: &NodeState| {
            state.entries().any(|entry| entry.stage.is_interrupt() && entry.state != State::Complete)
        };
        // The status can lag the Node, so any node that is being worked on may be rebooting.
        let may_reboot = |node: &str| {
            status.node_status.get(node) == Some(&Status::InProgress)
                || status.node_state.get(node).is_some_and(is_interrupted)
        };
        let copy = InheritedCopy { uid: uid.to_owned(), generation: generation.unsigned_abs() };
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
            copy: (!status.node_state.is_empty()).then_some(copy),
        }
    }

    /// The handover of a NodeWright, whether or not it has been kept yet.
    pub(crate) fn of(annotations: &StringMap, status: Option<&NodeWrightStatus>, uid: &str, generation: i64) -> Self {
        if is_due(annotations) {
            return status.map(|status| Self::from_status(status, uid, generation)).unwrap_or_default();
        }
        annotations.get(ANNOTATION).and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
    }

    pub(crate) fn to_json(&self) -> String {
        json!(self).to_string()
    }

    /// `None` if there is nothing to keep.
    pub fn annotation(&self) -> Option<(String, String)> {
        (*self != Self::default()).then(|| (ANNOTATION.to_owned(), self.to_json()))
    }
}
