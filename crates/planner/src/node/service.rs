//! Returning a node to service once its work is done.

use jiff::SignedDuration;
use nodewright_types::{ReturnToService, quantity, text};

use super::Visit;
use crate::{
    event::EventKind,
    observed::{Name, NodeView},
    record::{Comeback, Outage},
    standing::Standing,
    time,
    work::{Need, Work},
};

/// How often a deletion looks again at a node that is down while others have yet to uninstall.
const DELETION_RECHECK: SignedDuration = SignedDuration::from_secs(30);

impl Visit<'_, '_> {
    /// A node that an earlier NodeWright has just rebooted is Ready before its devices are back, and the amount at that
    /// moment would let it return with any number.
    pub(super) fn remember_allocatable(&mut self, work: &Work) {
        let record = &mut self.ledger.record;
        if record.outage.is_some() || work.need() != Need::Drain {
            return record.allocatable.clear();
        }
        for resource in self.resource.spec.return_to_service.iter().flat_map(|rules| &rules.allocatable) {
            let amount = self.node.allocatable.get(resource).filter(|amount| *amount != "0");
            record.allocatable.extend(amount.map(|amount| (resource.clone(), amount.to_owned())));
        }
    }

    pub(super) fn finish_if_done(&mut self) {
        if !self.ledger.is_held() {
            return;
        }
        let standing = self.standing();
        let is_done = standing.need == Need::Nothing && !self.is_busy();
        // A paused rollout changes nothing, which includes letting workloads back on.
        let is_left_alone = (self.resource.paused || standing.ignored) && !self.resource.deleting;
        if !is_done || is_left_alone {
            self.ledger.record.outage.iter_mut().for_each(|outage| outage.comeback = None);
            return;
        }
        let may_return = match self.ledger.record.outage.take() {
            outage if self.resource.deleting => {
                self.ledger.record.outage = outage;
                self.may_leave_with_deletion()
            }
            Some(mut outage) => {
                let is_fit = self.has_come_back(&mut outage);
                self.ledger.record.outage = Some(outage);
                is_fit
            }
            None => !self.ledger.cordon || self.node.is_ready(),
        };
        if !may_return || self.is_domain_at_work(&standing) {
            return;
        }
        self.release_cordon();
        self.ledger.record.slot = None;
        self.stamp_ending();
        if self.ledger.record.outage.take().is_some() {
            self.event(EventKind::BACK_IN_SERVICE, &format!("NodeWright [{}] complete.", self.resource.name));
        }
    }

    /// A job that landed here would keep the rest of the domain from its reboot.
    fn is_domain_at_work(&self, standing: &Standing) -> bool {
        let is_at_work = |(name, mate): (&Name, &Standing)| {
            *name != self.node.name && mate.holds_drain_slot() && mate.need != Need::Nothing && !mate.failed
        };
        standing.begun && self.rollout.mates(standing).any(is_at_work)
    }

    /// A deletion always finishes, but an uninstall that takes nodes down must not cross the fleet.
    fn may_leave_with_deletion(&mut self) -> bool {
        let is_waiting = |(_, other): (_, &Standing)| other.wants_slot();
        let must_stay =
            self.ledger.record.outage.is_some() && !self.node.is_ready() && self.rollout.members().any(is_waiting);
        if must_stay {
            self.pass.plan.wake_by(time::after(self.pass.now, DELETION_RECHECK));
        }
        !must_stay
    }

    fn has_come_back(&mut self, outage: &mut Outage) -> bool {
        let (now, rules) = (self.pass.now, self.resource.spec.return_to_service.clone().unwrap_or_default());
        let unfit = unfit(self.node, &rules, outage);
        let comeback = outage.comeback.get_or_insert(Comeback { since: now, ..Comeback::default() });
        comeback.fit_since = unfit.is_none().then(|| comeback.fit_since.unwrap_or(now));
        let soaked_at = comeback.fit_since.map(|since| time::after(since, rules.soak()));
        let deadline = rules.timeout().map(|timeout| time::after(comeback.since, timeout));
        let is_late = deadline.is_some_and(|deadline| deadline <= now);
        if let Some(reason) = unfit.as_ref().filter(|_| is_late && !comeback.timed_out) {
            self.event(EventKind::UNFIT, &format!("node [{}] has not returned to service: {reason}", self.node.name));
        }
        comeback.timed_out = is_late && (comeback.timed_out || unfit.is_some());
        comeback.unfit = unfit;
        soaked_at.into_iter().chain(deadline).filter(|at| *at > now).for_each(|at| self.pass.plan.wake_by(at));
        soaked_at.is_some_and(|soaked_at| soaked_at <= now)
    }
}

/// Why the node may not serve yet. All of it is read from the Node status that carries the new boot ID.
fn unfit(node: &NodeView, rules: &ReturnToService, outage: &Outage) -> Option<String> {
    let short = rules.allocatable.iter().filter_map(|resource| {
        let (before, now) = (outage.allocatable.get(resource)?, node.allocatable.get(resource).unwrap_or("0"));
        let is_short = quantity::parse(now).unwrap_or_default() < quantity::parse(before).unwrap_or_default();
        is_short.then(|| format!("allocatable {resource} is {now}, and was {before} before the drain"))
    });
    let unmet = rules.conditions.iter().filter_map(|required| {
        let status = node.conditions.get(&required.type_).unwrap_or("absent");
        (status != required.status)
            .then(|| format!("condition {} is {status}, not {}", required.type_, required.status))
    });
    let not_ready = (!node.is_ready()).then(|| "the node is not Ready".to_owned());
    let reasons: Vec<_> = not_ready.into_iter().chain(short).chain(unmet).collect();
    (!reasons.is_empty()).then(|| text::safe(&reasons.join("; "), 600))
}
