//! What a forecast finds.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use nodewright_types::{InterruptType, Stage};
use serde::Serialize;

/// What the operator will do.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Outlook {
    /// By name.
    pub node_wrights: BTreeMap<String, Forecast>,
    /// Over all of them.
    pub total: Total,
}

/// What all the NodeWrights cost together. An outage or a reboot that several share counts once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Total {
    /// The nodes on which something runs.
    pub nodes: usize,
    /// How often a node is taken out of service.
    pub drains: usize,
    /// As in [`NodeForecast::evictions`].
    pub evictions: usize,
    /// How often a node reboots.
    pub reboots: usize,
    /// The most nodes that are drained at once, if all take equally long.
    pub peak: usize,
}

/// What one NodeWright will do.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Forecast {
    /// How many nodes it has.
    pub selected: usize,
    /// The nodes on which something runs.
    pub nodes: BTreeMap<String, NodeForecast>,
    /// The nodes that start together, if all take equally long.
    pub waves: Vec<BTreeSet<String>>,
    /// The pods that hold a drain up. The rest of the forecast takes it that they go.
    pub blocking_pods: BTreeSet<BlockingPod>,
    /// The nodes that run a preflight before they are cordoned.
    pub preflights: BTreeSet<String>,
    /// The busy nodes that are cordoned beyond the budget, under `busyNodes.queue`.
    pub queued: BTreeSet<String>,
    /// When `busyNodes.evictAfter` passes. Protected pods that do not say they end sooner are taken to run until then.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub evicts_at: Option<Timestamp>,
    /// By package, the nodes that `verify.beforeInstall` checks first. The rest of the forecast takes it that none passes.
    pub may_be_spared: BTreeMap<String, BTreeSet<String>>,
    /// How many of its drains find the node drained for another NodeWright.
    pub shared_drains: usize,
    /// How many of its interrupts another NodeWright's reboot serves.
    pub shared_interrupts: usize,
    /// When a maintenance window first lets the drains start, if that is not now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub window_opens: Option<Timestamp>,
    /// The nodes that stay incomplete, by what they wait for.
    pub unfinished: BTreeMap<String, Vec<String>>,
}

/// What one NodeWright will do to one node.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct NodeForecast {
    /// Each package's stages, in the order that they run.
    pub stages: BTreeMap<String, Vec<Stage>>,
    /// How often it is taken out of service.
    pub drains: usize,
    /// The pods that are there now. Those that other drains move there are not foreseen.
    pub evictions: usize,
    /// In the order that they run.
    pub interrupts: Vec<InterruptType>,
}

/// A pod that a hold names.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct BlockingPod {
    /// Where it runs.
    pub node: String,
    /// `namespace/name`.
    pub pod: String,
    /// The hold's [kind](crate::hold::Cause::kind).
    pub reason: &'static str,
    /// The name of the PodDisruptionBudget, if one is the reason.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub budget: Option<String>,
}

impl Forecast {
    /// Over all nodes.
    pub fn drains(&self) -> usize {
        self.nodes.values().map(|node| node.drains).sum()
    }

    /// Over all nodes.
    pub fn evictions(&self) -> usize {
        self.nodes.values().map(|node| node.evictions).sum()
    }

    /// Over all nodes.
    pub fn reboots(&self) -> usize {
        self.interrupts().filter(|interrupt| *interrupt == InterruptType::Reboot).count()
    }

    /// Those of all nodes, reboots included.
    pub fn interrupts(&self) -> impl Iterator<Item = InterruptType> {
        self.nodes.values().flat_map(|node| node.interrupts.iter().copied())
    }

    /// How many nodes run each sequence of stages, by package.
    pub fn stages(&self) -> BTreeMap<(&str, &[Stage]), usize> {
        let mut counts = BTreeMap::new();
        for (package, stages) in self.nodes.values().flat_map(|node| &node.stages) {
            *counts.entry((package.as_str(), stages.as_slice())).or_default() += 1;
        }
        counts
    }
}
