//! What the operator reports.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{NodeState, Status, is_default};

/// The rollout as the operator last saw it. The record of progress is on the Nodes; in a very large cluster the
/// per-node maps here list only unfinished nodes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeWrightStatus {
    /// Where the rollout stands as a whole.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<Status>,

    /// The `metadata.generation` that this status describes.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(range(min = -1))]
    pub observed_generation: i64,

    /// `Ready` is true once every selected node is complete. The others say what holds the rollout up.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,

    /// Each node's status.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(with = "BTreeMap<String, String>", extend("x-kubernetes-map-type" = "atomic"))]
    pub node_status: BTreeMap<String, Status>,

    /// Each node's packages, by node and then by name and version.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("x-kubernetes-map-type" = "atomic"))]
    pub node_state: BTreeMap<String, NodeState>,

    /// The last boot ID seen on each node.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("x-kubernetes-map-type" = "atomic"))]
    pub node_boot_ids: BTreeMap<String, String>,

    /// The nodes being worked on, and when each was picked.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("x-kubernetes-map-type" = "atomic"))]
    pub node_priority: BTreeMap<String, Time>,

    /// How many nodes are complete, and so have left `nodePriority`.
    #[serde(skip_serializing_if = "is_default")]
    pub node_order_offset: i64,

    /// For each package, the `configMap` keys that its latest edit changed.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub config_updates: BTreeMap<String, Vec<String>>,

    /// The progress of each compartment. Without a policy, every node is in `__default__`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub compartment_statuses: BTreeMap<String, CompartmentStatus>,

    /// How many nodes are `in_progress` or `erroring`.
    pub nodes_in_progress: i64,

    /// Complete nodes out of selected nodes, such as `3/8`.
    #[serde(skip_serializing_if = "String::is_empty")]
    #[schemars(extend("default" = "0/0"))]
    pub complete_nodes: String,

    /// The packages as `name:version`, sorted and joined by commas.
    pub package_list: String,

    /// When the next maintenance window opens.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_maintenance_window: Option<Time>,
}

impl NodeWrightStatus {
    /// The condition of this type.
    pub fn condition(&self, type_: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.type_ == type_)
    }
}

/// The progress of one compartment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CompartmentStatus {
    /// How many nodes are in the compartment, or how many domains with a `topologyKey`.
    pub matched: i64,

    /// The most that its budget lets be worked on at once.
    pub ceiling: i64,

    /// How many are being worked on.
    pub in_progress: i64,

    /// How many are complete.
    pub completed: i64,

    /// `completed` as a percentage of `matched`.
    pub progress_percent: i64,

    /// Where the strategy stands.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub batch_state: Option<BatchState>,
}

/// Where a compartment's strategy stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct BatchState {
    /// The number of the current batch, from 1.
    #[serde(skip_serializing_if = "is_default")]
    pub current_batch: i64,

    /// How many bad batches there were in a row.
    #[serde(skip_serializing_if = "is_default")]
    pub consecutive_failures: i64,

    /// How many nodes had completed when the last batch ended.
    #[serde(skip_serializing_if = "is_default")]
    pub completed_nodes: i64,

    /// How many nodes had failed when the last batch ended.
    #[serde(skip_serializing_if = "is_default")]
    pub failed_nodes: i64,

    /// Whether `failureThreshold` has stopped the rollout.
    #[serde(skip_serializing_if = "is_default")]
    pub should_stop: bool,

    /// The size of the last batch.
    #[serde(skip_serializing_if = "is_default")]
    pub last_batch_size: i64,

    /// Whether the last batch was bad.
    #[serde(skip_serializing_if = "is_default")]
    pub last_batch_failed: bool,

    /// Marks which nodes' results have been judged. A reset leaves it alone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub evaluated_through: Option<i64>,

    /// A digest of the packages that these batches roll out. When it changes, they start over.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<i64>,
}
