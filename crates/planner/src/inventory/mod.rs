//! What is on each host, beside what is wanted there: one row for each node and package.
//!
//! Nothing is decided here. Every command that lists packages renders these rows, so no two can disagree.

mod changes;
mod row;

use std::collections::BTreeSet;

use nodewright_types::keys::{NodeKey, Prefix};

pub use self::{
    changes::{ChangeRow, Outcome, changes},
    row::{Compliance, Row, When},
};
use crate::{
    desired::Desired,
    explain,
    observed::NodeView,
    record::Record,
    stored::StoredState,
    summary::NodeSummary,
    work,
    world::{Rollout, World},
};

/// One NodeWright's packages on one node.
#[derive(Clone, Debug)]
pub struct Inventory<'a> {
    /// The node.
    pub node: &'a NodeView,
    /// The NodeWright's name. It may no longer exist.
    pub node_wright: &'a str,
    /// How far that has got on the node.
    pub status: Progress,
    /// Why the node's annotations cannot be read.
    pub error: Option<String>,
    /// By package: those of the spec, and any other that the node still has.
    pub rows: Vec<Row>,
    record: Record,
}

/// How far a NodeWright has got on a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// No work is left.
    Complete,
    /// It has work left, and none is under way.
    Waiting,
    /// Work is under way.
    InProgress,
    /// Something has failed.
    Erroring,
    /// The NodeWright no longer selects the node.
    Deselected,
    /// The NodeWright is gone.
    Deleted,
}

impl Progress {
    /// As it is printed.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Complete => "complete",
            Self::Waiting => "waiting",
            Self::InProgress => "in_progress",
            Self::Erroring => "erroring",
            Self::Deselected => "deselected",
            Self::Deleted => "deleted",
        }
    }

    fn of(summary: &NodeSummary, rows: &[Row]) -> Self {
        let any = |state| rows.iter().any(|row| row.state == state);
        match () {
            () if summary.lifecycle.failed || any(Compliance::Failed) => Self::Erroring,
            () if summary.is_complete() => Self::Complete,
            () if summary.is_engaged() || any(Compliance::Changing) => Self::InProgress,
            () => Self::Waiting,
        }
    }
}

/// Every node's, by node and then by NodeWright. `only` names one NodeWright.
pub fn of_fleet<'a>(world: &'a World, only: Option<&str>) -> Vec<Inventory<'a>> {
    world.nodes().flat_map(|node| of_node(world, node, only)).collect()
}

/// One for each NodeWright that counts the node as its own, or has left packages on it.
pub fn of_node<'a>(world: &'a World, node: &'a NodeView, only: Option<&str>) -> Vec<Inventory<'a>> {
    let existing = world.rollouts().iter().map(Rollout::name);
    let names: BTreeSet<_> = existing.chain(owners(node, NodeKey::NodeState)).collect();
    let asked = names.into_iter().filter(|name| only.is_none_or(|only| only == *name));
    asked.filter_map(|name| Inventory::of(world, node, name)).collect()
}

/// The NodeWrights that have this annotation on the node.
fn owners(node: &NodeView, wanted: NodeKey) -> impl Iterator<Item = &str> {
    let parsed = node.annotations.keys().filter_map(NodeKey::parse);
    parsed.filter_map(move |(prefix, key, name)| (prefix == Prefix::Current && key == wanted).then_some(name))
}

impl<'a> Inventory<'a> {
    fn of(world: &World, node: &'a NodeView, node_wright: &'a str) -> Option<Self> {
        let rollout = world.rollout(node_wright);
        let member = rollout.and_then(|it| Some((&*it.desired, it.summary(&node.name).filter(|it| it.is_member())?)));
        let stand_in;
        let desired = match member {
            Some((desired, _)) => desired,
            None if !owners(node, NodeKey::NodeState).any(|it| it == node_wright) => return None,
            // It wants nothing here, so its spec has no bearing on what is left.
            None => {
                stand_in = Desired::vanished(node_wright, world.settings.clone());
                &stand_in
            }
        };
        let (stored, error) = match work::read(node, desired) {
            Ok(stored) => (stored, None),
            Err(error) => (StoredState::default(), Some(error.to_string())),
        };
        let left = stored.state.entries().map(|entry| &entry.name);
        let names: BTreeSet<_> = desired.spec.packages.keys().chain(left).collect();
        let row = |name: &String| Row::of(node, desired, error.is_none().then_some(&stored), name);
        let rows: Vec<_> = names.into_iter().map(row).collect();
        let status = match (member, rollout) {
            (Some((_, summary)), _) => Progress::of(summary, &rows),
            _ if rows.is_empty() && error.is_none() => return None,
            (None, Some(_)) => Progress::Deselected,
            (None, None) => Progress::Deleted,
        };
        Some(Self { node, node_wright, status, error, rows, record: stored.record })
    }

    /// Whether the NodeWright counts the node as its own.
    pub fn is_managed(&self) -> bool {
        !matches!(self.status, Progress::Deselected | Progress::Deleted)
    }

    /// How many packages are complete, and of how many. One that has left the spec does not count.
    pub fn completion(&self) -> (usize, usize) {
        let counts = |row: &&Row| match row.state {
            Compliance::Absent => false,
            Compliance::Unmanaged => !self.is_managed(),
            _ => true,
        };
        let counted = self.rows.iter().filter(counts);
        (counted.clone().filter(|row| row.is_complete).count(), counted.count())
    }

    /// Says what holds each row that has work left. Call [`crate::Cache::dispatch`] before.
    pub fn explain(&mut self, world: &World) {
        let Some(rollout) = world.rollout(self.node_wright) else { return };
        let hold = explain::reasons(world, rollout, &self.node.name).into_iter().next();
        let unfinished = self.rows.iter_mut().filter(|row| !row.is_complete && row.state.is_amiss());
        unfinished.for_each(|row| row.hold.clone_from(&hold));
    }
}
