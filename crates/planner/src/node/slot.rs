//! Taking a slot, keeping it, and handing it back.

use nodewright_types::keys;

use super::{Timing, Visit, drain};
use crate::{
    legacy::takeover,
    slots::{batches, domains},
    standing::Standing,
    time,
    work::Need,
    world::Rollout,
};

impl Visit<'_, '_> {
    pub(super) fn answer_grant(&mut self) {
        let grant = self.rollout.grant(&self.node.name).filter(|grant| grant.id > self.ledger.record.granted);
        let Some(grant) = grant else { return };
        let standing = self.standing();
        self.ledger.record.granted = grant.id;
        let fits = grant.slot.drains == (standing.need == Need::Drain)
            && grant.slot.domain.as_deref() == standing.domain.as_deref();
        if fits && standing.wants_slot() && !self.resource.is_halted() {
            self.ledger.record.slot = Some(grant.slot.clone());
        }
    }

    /// Keeps the cordon in step with the slot. Returns whether new work may start.
    pub(super) fn keep_slot(&mut self) -> bool {
        self.end_outage_if_taken_back();
        let standing = self.standing();
        // Someone lifted the cordon, so whatever cordon comes next is not ours until we place it.
        if !self.node.unschedulable {
            self.ledger.cordon = false;
            self.pass.draft.set_flag(&keys::cordon(&self.resource.name), false);
        }
        if standing.ignored {
            self.ledger.record.slot = None;
        }
        let Some(drains) = self.ledger.record.slot.as_ref().map(|slot| slot.drains) else {
            // It lost its slot by being ignored, and waits for the next one in service like any other node.
            if !(standing.ignored || standing.begun || self.resource.is_halted()) {
                self.stop_draining();
            }
            return false;
        };
        let is_committed = self.rollout.is_committed(&standing);
        if !is_committed && self.must_hand_back(&standing, drains) {
            self.hand_back();
            return false;
        }
        if self.resource.is_halted() {
            return false;
        }
        if drains && !is_committed && standing.need == Need::Slot {
            return self.stop_draining();
        }
        if drains {
            self.ledger.cordon = self.pass.draft.cordon(&self.resource.name, self.ledger.cordon);
        }
        if is_committed { !self.awaits_earlier_reapply() } else { standing.untolerated.is_none() }
    }

    /// A node that was uncordoned while we had to leave it alone is in service, so its next drain is a new one.
    fn end_outage_if_taken_back(&mut self) {
        let is_left_alone = self.resource.is_halted() || takeover::is_ignored(self.node);
        if is_left_alone && !self.node.unschedulable && !self.ledger.record.is_interrupting() {
            self.ledger.record.outage = None;
        }
    }

    fn must_hand_back(&mut self, standing: &Standing, drains: bool) -> bool {
        if !standing.selected || self.pass.world.held_by(self.rollout, &self.node.name).is_some() {
            return true;
        }
        if !drains {
            return standing.need == Need::Drain || standing.untolerated.is_some();
        }
        // Another NodeWright may have lifted the taint that let the node past the budget.
        let has_entered_service = self.is_empty_new() && !standing.is_new;
        standing.need == Need::Drain
            && (has_entered_service || self.is_window_closed() || self.is_domain_split(standing))
    }

    pub(super) fn is_window_closed(&mut self) -> bool {
        let (windows, now) = (&self.resource.windows, self.pass.now);
        if self.is_empty_new() {
            return false;
        }
        windows.closes_at(now).into_iter().for_each(|closing| self.pass.plan.wake_by(closing));
        !windows.is_open(now)
    }

    fn is_empty_new(&self) -> bool {
        self.ledger.record.slot.as_ref().is_some_and(|slot| slot.empty_new)
    }

    /// Whether the domain can no longer go down as a whole.
    fn is_domain_split(&self, standing: &Standing) -> bool {
        let (world, rollout) = (self.pass.world, self.rollout);
        let is_refused =
            |(mate, _): (&crate::observed::Name, _)| rollout.wait(mate).is_some() && rollout.grant(mate).is_none();
        standing.domain.as_deref().is_some_and(|domain| domains::unready_member(world, rollout, domain).is_some())
            || rollout.mates(standing).filter(|(mate, _)| **mate != self.node.name).any(is_refused)
            || (!self.is_empty_new() && self.protected_in_domain(standing).is_some())
    }

    /// A protected pod that holds the whole domain. A node without the label is a domain of its own. One whose label has
    /// come back since its grant is also held by the domain that it is in now.
    pub(super) fn protected_in_domain(&self, standing: &Standing) -> Option<String> {
        let (world, rollout) = (self.pass.world, self.rollout);
        let label = self.node.labels.get(self.resource.spec.topology_key()?);
        let protected = domains::protected(world, rollout);
        let wait = standing.domain.as_deref().into_iter().chain(label).find_map(|domain| protected.get(domain));
        wait.map(ToString::to_string)
            .or_else(|| world.protected_on(rollout, &self.node.name).map(|pod| pod.path.clone()))
    }

    /// After a reboot a host's packages are applied again in their order, even though this one is in mid-run. The order
    /// gives way where the earlier ones wait for the fleet's ceiling, which this very node helps to fill.
    fn awaits_earlier_reapply(&self) -> bool {
        let (world, node) = (self.pass.world, &self.node.name);
        let is_outstanding = |earlier: &&Rollout| {
            let planned = self.pass.visited.iter().find(|(visited, _)| visited.name() == earlier.name());
            planned.is_some_and(|(_, standing)| standing.is_outstanding())
        };
        let can_start = |earlier: &Rollout| earlier.wait(node).is_none() && world.held_by(earlier, node).is_none();
        let earlier = || world.earlier_than(self.rollout);
        self.ledger.record.packages.values().any(|package| package.reapplying)
            && earlier().filter(is_outstanding).any(|it| can_start(it) || !earlier().any(Rollout::awaits_ceiling))
    }

    /// Gives up the cordon at once, and the slot when nothing runs under it any more.
    pub(super) fn hand_back(&mut self) {
        if self.stop_draining() && !self.is_busy() {
            self.ledger.record.slot = None;
        }
    }

    /// Returns whether the node is rid of our cordon, which is lifted only while it is Ready.
    fn stop_draining(&mut self) -> bool {
        if self.ledger.cordon && !self.node.is_ready() {
            return false;
        }
        self.release_cordon();
        if let Some(slot) = &mut self.ledger.record.slot {
            (slot.drains, slot.empty_new) = (false, false);
        }
        true
    }

    pub(super) fn release_cordon(&mut self) {
        if std::mem::take(&mut self.ledger.cordon) {
            self.pass.draft.release_cordon(&self.resource.name);
            let since = self.ledger.record.slot.as_ref().map(|slot| slot.since).filter(|since| since.as_second() > 0);
            self.pass
                .plan
                .timings
                .extend(since.map(|since| Timing::Cordon { took: self.pass.now.duration_since(since) }));
        }
    }

    /// Marks a result for the batch to be judged by.
    pub(super) fn stamp_ending(&mut self) {
        let judged = self
            .resource
            .compartments
            .iter()
            .filter_map(|it| batches::stored(self.rollout, &it.name)?.evaluated_through);
        let latest = judged.filter_map(|stamp| u64::try_from(stamp).ok()).fold(self.ledger.record.ended, u64::max);
        self.ledger.record.ended = time::stamp_after(latest, self.pass.now);
    }

    /// Tells the allocator whether a waiting node is an empty new one, where that makes a difference.
    pub(super) fn look_for_emptiness(&mut self) {
        let resource = self.resource;
        let matters = !resource.windows.is_empty()
            || resource.spec.topology_key().is_some()
            || resource.compartments.iter().any(|it| it.budget.is_none());
        let is_known = self.rollout.emptiness.contains_key(&self.node.name);
        let is_waiting = |it: &Standing| it.is_new && it.wants_slot() && it.need == Need::Drain;
        if !matters || is_known || resource.is_halted() || !is_waiting(&self.standing()) {
            return;
        }
        self.pass.plan.needs_fresh_reads = true;
        if let Some(workloads) = self.pass.workloads {
            self.pass.plan.emptiness.push((resource.name.clone(), self.has_no_work_for_a_drain(workloads)));
        }
    }

    pub(super) fn has_no_work_for_a_drain(&self, workloads: &[crate::observed::Workload]) -> bool {
        let (spec, namespace) = (&self.resource.spec, &self.pass.world.settings.namespace);
        workloads.iter().all(|pod| {
            !drain::is_protected(pod, spec, namespace)
                && drain::verdict(pod, &spec.drain(), namespace) == drain::Verdict::Leave
        })
    }
}
