//! The gate before disruptive work: cordoned, clear of protected pods, counted again, and drained.

use jiff::SignedDuration;

use super::{Visit, drain};
use crate::{
    event::EventKind, observed::Workload, record::Outage, slots::recount, standing::Standing, time, work::Need,
};

/// How long drains wait for a cordon of their batch that cannot be stored.
const BATCH_CORDON_WAIT: SignedDuration = SignedDuration::from_secs(10);

impl Visit<'_, '_> {
    /// Whether disruptive work may start now. If not, takes the next step towards that.
    pub(super) fn pass_gate(&mut self) -> bool {
        let is_open = self.gate.unwrap_or_else(|| self.try_gate());
        self.gate = Some(is_open);
        is_open
    }

    fn try_gate(&mut self) -> bool {
        let standing = self.standing();
        // The cordon must be stored, not just planned, or replacements would land on this very node.
        if !standing.holds_drain_slot() || !self.node.unschedulable || !self.pass.world.knows_protected(self.rollout) {
            return false;
        }
        if !standing.begun && !self.is_company_ready(&standing) {
            return false;
        }
        let Some(workloads) = self.pass.workloads else {
            self.require_fresh_reads();
            return false;
        };
        let is_empty_new = standing.is_new && self.has_no_work_for_a_drain(workloads);
        if let Some(slot) = self.ledger.record.slot.as_mut().filter(|_| !standing.begun) {
            slot.empty_new = is_empty_new;
        }
        if let Some(holder) = self.protected_pod(workloads, &standing) {
            self.wait_for_protected(&holder);
            return false;
        }
        (standing.begun || self.begin_outage(&standing)) && self.drain(workloads)
    }

    /// Whether the cordons of its batch and of its whole domain are stored.
    fn is_company_ready(&mut self, standing: &Standing) -> bool {
        let (world, rollout) = (self.pass.world, self.rollout);
        let is_cordoned = |(name, mate): (&crate::observed::Name, &Standing)| {
            mate.need != Need::Drain
                || (mate.holds_drain_slot() && world.node(name).is_some_and(|node| node.unschedulable))
        };
        let unstored = rollout.grants.values().find(|grant| grant.id == standing.granted && grant.slot.drains);
        let patience = unstored
            .map(|grant| time::after(grant.slot.since, BATCH_CORDON_WAIT))
            .filter(|until| *until > self.pass.now);
        patience.into_iter().for_each(|until| self.pass.plan.wake_by(until));
        patience.is_none() && (rollout.is_committed(standing) || rollout.mates(standing).all(is_cordoned))
    }

    fn protected_pod(&self, workloads: &[Workload], standing: &Standing) -> Option<String> {
        let (spec, namespace) = (&self.resource.spec, &self.pass.world.settings.namespace);
        let here = workloads.iter().find(|pod| drain::is_protected(pod, spec, namespace)).map(Workload::path);
        let is_empty_new = self.ledger.record.slot.as_ref().is_some_and(|slot| slot.empty_new);
        here.or_else(|| self.protected_in_domain(standing).filter(|_| !is_empty_new))
    }

    fn wait_for_protected(&mut self, holder: &str) {
        self.is_held_by_pods = true;
        self.pass.plan.watches_workloads = true;
        if let Some(slot) = self.ledger.record.slot.as_mut().filter(|slot| slot.held_since.is_none()) {
            slot.held_since = Some(self.pass.now);
            let note = format!("drain blocked by non-interrupt pods on node [{}]: {holder}", self.node.name);
            self.event(EventKind::PROTECTED_PODS, &note);
        }
    }

    /// The point of no return. A slot that the budget no longer covers is handed back instead.
    fn begin_outage(&mut self, standing: &Standing) -> bool {
        self.require_fresh_reads();
        let (world, rollout, node) = (self.pass.world, self.rollout, self.node);
        let slot = self.ledger.record.slot.clone().unwrap_or_default();
        // A slot that was taken in this very plan is counted once it is stored.
        if !rollout.standing(&node.name).is_some_and(Standing::holds_drain_slot) {
            return false;
        }
        let is_committed = rollout.is_committed(standing);
        if !is_committed
            && (self.is_window_closed() || recount::is_surplus(world, rollout, &node.name, standing, &slot))
        {
            self.hand_back();
            return false;
        }
        let present = node.allocatable.iter().map(|(name, amount)| (name.to_owned(), amount.to_owned()));
        let allocatable = present.chain(std::mem::take(&mut self.ledger.record.allocatable)).collect();
        self.ledger.record.outage = Some(Outage { began: self.pass.now, allocatable, ..Outage::default() });
        true
    }

    pub(super) fn require_fresh_reads(&mut self) {
        let plan = &mut self.pass.plan;
        plan.needs_fresh_reads = true;
        if !plan.confirm.contains(&self.resource.name) {
            plan.confirm.push(self.resource.name.clone());
        }
    }

    /// Clears the marks of waits that are over.
    pub(super) fn close_gate(&mut self) {
        if let Some(slot) = self.ledger.record.slot.as_mut().filter(|_| !self.is_held_by_pods) {
            slot.held_since = None;
        }
        if !self.is_draining {
            self.ledger.drain_start = None;
            self.ledger.blockers.clear();
            self.ledger.record.outage.iter_mut().for_each(|outage| outage.drain_timed_out = false);
        }
    }
}
