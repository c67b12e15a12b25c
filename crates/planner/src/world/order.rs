//! The order of the NodeWrights on a node, and when a later one may join an earlier one's outage.

use nodewright_types::Sequencing;

use super::{World, rollout::Rollout};
use crate::{hold::Cause, summary::NodeSummary};

impl World {
    /// The NodeWrights that go before this one, nearest first.
    pub(crate) fn earlier_than<'a>(&'a self, rollout: &Rollout) -> impl Iterator<Item = &'a Rollout> + use<'a> {
        let position = self.rollouts.partition_point(|other| other.rank() < rollout.rank());
        self.rollouts[..position].iter().rev().filter(|earlier| earlier.desired.holds_later())
    }

    /// The earlier NodeWrights that have yet to finish before this one may start on the node.
    pub(crate) fn ahead<'a>(&'a self, rollout: &Rollout, node: &str) -> impl Iterator<Item = &'a Rollout> {
        self.earlier_than(rollout).filter(move |earlier| match earlier.desired.spec.sequencing {
            Sequencing::All => !earlier.is_complete(),
            Sequencing::Node => earlier.summary(node).is_some_and(NodeSummary::is_outstanding),
        })
    }

    /// The nearest of those.
    pub(crate) fn behind(&self, rollout: &Rollout, node: &str) -> Option<&Rollout> {
        self.ahead(rollout, node).next()
    }

    /// An earlier NodeWright that keeps this one from holding a slot on the node. None does once the node's outage has
    /// begun and all of them are getting on with it: nobody then waits for another's slot.
    pub(crate) fn kept_out_by(&self, rollout: &Rollout, node: &str) -> Option<&Rollout> {
        let nearest = self.behind(rollout, node)?;
        let has_slot = rollout.summary(node).is_some_and(|it| it.lifecycle.slot.is_some() && !it.is_queued());
        let is_out = || self.ahead(rollout, node).any(|it| it.summary(node).is_some_and(NodeSummary::has_begun));
        if has_slot || is_out() { self.ahead(rollout, node).find(|it| !it.is_under_way(node)) } else { Some(nearest) }
    }
}

impl Rollout {
    /// Whether it has all that it needs to finish on the node, and then lets later NodeWrights go on.
    pub(crate) fn is_under_way(&self, node: &str) -> bool {
        let has_slot = |it: &NodeSummary| match self.grant(node) {
            Some(grant) => grant.slot.as_ref().is_some_and(|slot| !slot.queued),
            None => it.lifecycle.slot.is_some() && !it.is_queued(),
        };
        let is_getting_on = |it: &NodeSummary| has_slot(it) && !it.lifecycle.failed && !it.is_claimed();
        self.desired.spec.sequencing == Sequencing::Node
            && !self.desired.is_halted()
            && self.summary(node).is_some_and(is_getting_on)
    }

    /// The wait for it to finish.
    pub(crate) fn as_cause(&self) -> Cause {
        let everywhere = self.desired.spec.sequencing == Sequencing::All;
        Cause::EarlierNodeWright { name: self.desired.name.clone(), everywhere }
    }
}
