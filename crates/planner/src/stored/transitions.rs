//! The named transitions between phases. Nothing else changes a phase, or the data that belongs to one.

use jiff::Timestamp;

use super::StoredState;
use crate::{
    observed::NodeView,
    record::{Membership, Phase, Verification},
};

impl StoredState {
    /// Whether the phase calls for a cordon. `node/outage.rs` places and lifts it by this alone.
    pub(crate) fn wants_cordon(&self) -> bool {
        match self.record.phase {
            Phase::Idle | Phase::Watched => false,
            // One that joins an outage keeps it open, unless its packages cannot start.
            Phase::Preparing => {
                self.record.slot.as_ref().is_some_and(|slot| slot.joined && slot.drains)
                    && self.record.preflight.as_ref().is_none_or(|it| it.run.failure.is_none())
            }
            Phase::Waiting | Phase::Draining => true,
            Phase::Changing | Phase::Verifying => self.record.outage.is_some() || self.record.has_drain_slot(),
        }
    }

    /// Idle or Watched -> Preparing: the node was picked.
    pub(crate) fn prepare(&mut self) {
        self.enter(Phase::Preparing);
    }

    /// -> Waiting: a drain is ahead, or has to be done again.
    pub(crate) fn await_drain(&mut self) {
        self.enter(Phase::Waiting);
    }

    /// Waiting -> Draining. The first time, this is the point of no return.
    pub(crate) fn begin_drain(&mut self, node: &NodeView, now: Timestamp) {
        if self.record.outage.is_none() {
            let present = node.allocatable.iter().map(|(name, amount)| (name.to_owned(), amount.to_owned()));
            let allocatable = present.chain(std::mem::take(&mut self.record.allocatable)).collect();
            self.record.outage = Some(Membership { began: now, allocatable, ..Membership::default() });
        }
        self.enter(Phase::Draining);
    }

    /// Draining -> Changing: its pods are gone.
    pub(crate) fn end_drain(&mut self) {
        self.record.outage.iter_mut().for_each(|outage| outage.drained = true);
        self.enter(Phase::Changing);
    }

    /// -> Changing: the node need not be drained, or it was verifying and has work again.
    pub(crate) fn change(&mut self) {
        self.enter(Phase::Changing);
    }

    /// -> Changing, before any eviction: the slot no longer stands for a drain, so the cordon goes.
    pub(crate) fn call_off_drain(&mut self) {
        if let Some(slot) = &mut self.record.slot {
            (slot.drains, slot.empty_new, slot.queued) = (false, false, false);
        }
        self.enter(Phase::Changing);
    }

    /// Changing -> Verifying: the last stage has ended.
    pub(crate) fn verify(&mut self, now: Timestamp) {
        self.enter(Phase::Verifying);
        self.record.verification = Some(Verification { since: now, ..Verification::default() });
    }

    /// Verifying -> Watched: the node is back in service, and its slot is free.
    pub(crate) fn return_to_service(&mut self) {
        self.release();
        self.enter(Phase::Watched);
    }

    /// -> Idle: the node gives up its slot and its part in the outage, finished or not.
    pub(crate) fn release(&mut self) {
        (self.record.slot, self.record.outage) = (None, None);
        (self.record.test, self.record.tested) = (None, String::new());
        self.enter(Phase::Idle);
    }

    /// -> Idle: the NodeWright leaves the node. What was applied stays, without what is under way.
    pub(crate) fn abandon(&mut self) {
        self.release();
        (self.record.hold, self.record.interrupt, self.record.inherited) = (None, None, None);
        (self.record.preflight, self.record.change, self.record.casualty) = (None, None, None);
        self.record.packages.values_mut().for_each(|package| package.run = None);
        self.record.checks.values_mut().for_each(|check| (check.run, check.asked) = (None, false));
    }

    /// A person has answered a casualty, with a retry or a new spec. A node that stays down no longer counts as one.
    pub(crate) fn excuse(&mut self) {
        self.record.casualty = None;
        self.record.change.iter_mut().for_each(|change| change.excused = true);
    }

    /// Drops what belonged to the phase before.
    fn enter(&mut self, phase: Phase) {
        (self.record.phase, self.record.verification, self.drain_start) = (phase, None, None);
        self.blockers.clear();
        if let Some(outage) = &mut self.record.outage {
            outage.drain_timed_out = false;
        }
    }
}
