//! A rollout's nodes with their statuses and holds, gathered once for all parts of a report.

use nodewright_types::{Sequencing, Status};

use crate::{
    hold::{EndedBy, Hold},
    summary::NodeSummary,
    world::{Rollout, World},
};

pub(super) struct Survey<'a> {
    pub world: &'a World,
    pub rollout: &'a Rollout,
    /// Sorted by name.
    pub nodes: Vec<Member<'a>>,
    pub status: Status,
    /// For each package of the spec, whether any node has an entry.
    pub is_installed: Vec<bool>,
}

pub(super) struct Member<'a> {
    pub name: &'a str,
    pub summary: &'a NodeSummary,
    pub status: Status,
    /// None for a node that is complete.
    pub holds: Vec<Hold>,
}

impl Member<'_> {
    /// Every node of a paused or disabled NodeWright has that status, done or not.
    pub fn is_finished(&self) -> bool {
        let is_switched_off = matches!(self.status, Status::Paused | Status::Disabled);
        self.status == Status::Complete || (is_switched_off && self.summary.is_complete())
    }

    pub fn needs_a_person(&self) -> bool {
        self.holds.iter().any(|hold| hold.cause.ended_by() == EndedBy::Person)
    }
}

/// The node's status as reported: `complete` only once the Node itself says so, and in progress from its grant.
pub fn node_status(rollout: &Rollout, node: &str, summary: &NodeSummary) -> Status {
    match summary.status(&rollout.desired, rollout.is_complete()) {
        Status::Complete if summary.shown != Some(Status::Complete) && !rollout.desired.deleting => Status::InProgress,
        Status::Waiting if rollout.grant(node).is_some_and(|it| it.slot.is_some()) => Status::InProgress,
        status => status,
    }
}

impl<'a> Survey<'a> {
    pub fn new(world: &'a World, rollout: &'a Rollout) -> Self {
        let nodes = rollout.members().map(|(name, summary)| {
            let holds = if summary.is_complete() { Vec::new() } else { world.holds(rollout, name) };
            Member { name, summary, status: node_status(rollout, name, summary), holds }
        });
        let (nodes, desired): (Vec<_>, _) = (nodes.collect(), &rollout.desired);
        let any = |wanted: &Status| nodes.iter().any(|node| node.status == *wanted);
        let goes_first = |it: &Rollout| it.desired.spec.sequencing == Sequencing::All && !it.is_complete();
        let status = match () {
            () if desired.paused => Status::Paused,
            () if desired.disabled && !rollout.is_complete() => Status::Disabled,
            () if desired.fault.is_some() || desired.policy_fault.is_some() => Status::Blocked,
            () if any(&Status::InProgress) => Status::InProgress,
            () if rollout.is_complete() => Status::Complete,
            () if rollout.checkpoint.holds_completion() || rollout.stop_by_casualties().is_some() => Status::Erroring,
            () if world.earlier_than(rollout).any(goes_first) => Status::Waiting,
            () => [Status::Erroring, Status::Waiting, Status::Blocked].into_iter().find(any).unwrap_or_default(),
        };
        let has_entry = |index| nodes.iter().any(|it| matches!(it.summary.work.progress.get(index), Some(Some(_))));
        let is_installed = (0..desired.spec.packages.len()).map(has_entry).collect();
        Self { world, rollout, nodes, status, is_installed }
    }

    pub fn names(&self, test: impl Fn(&Member) -> bool) -> Vec<&'a str> {
        self.nodes.iter().filter(|node| test(node)).map(|node| node.name).collect()
    }

    /// The node that last started the package at this place in the spec, with when it did.
    pub fn latest_start(&self, index: usize) -> Option<(u64, &'a str)> {
        let start = |node: &Member<'a>| Some((node.summary.work.progress.get(index)?.as_ref()?.started, node.name));
        self.nodes.iter().filter_map(start).filter(|(started, _)| *started > 0).max()
    }
}
