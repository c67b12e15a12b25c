//! Leaving a node, when the NodeWright is deleted or no longer selects it.

use nodewright_types::keys::{self, NodeCondition, NodeKey, Prefix};

use super::{Draft, Pass, Visit, interrupt::LONGEST_REBOOT, writing::write_progress};
use crate::{
    observed::PackagePod,
    record::{InterruptRun, Phase, Record},
    resource::{Fault, Resource},
    standing::Standing,
    time,
};

/// Whether a deletion has to wait for this node. What cannot be read is never taken for "nothing installed".
pub(crate) fn owes_uninstall(resource: &Resource, standing: &Standing) -> bool {
    let owes = match (&resource.fault, &standing.corrupt) {
        (Some(Fault::Undecodable(_)), _) => standing.has_entries,
        (_, Some(_)) => resource.spec.packages.values().any(|package| package.uninstall_enabled()),
        _ => standing.unfinished,
    };
    owes && standing.is_member() && !standing.ignored
}

impl Visit<'_, '_> {
    pub(super) fn may_clean(&self, standing: &Standing) -> bool {
        let is_leaving = match self.resource.deleting {
            true => !owes_uninstall(self.resource, standing) && (standing.ignored || !standing.is_held()),
            false => !standing.is_member(),
        };
        // A grant is forgotten only once the Node has acknowledged it.
        is_leaving && !standing.interrupting && self.rollout.grant(&self.node.name).is_none()
    }

    /// What is installed stays on record, so that a NodeWright of the same name repeats nothing.
    pub(super) fn clean(&mut self) {
        let name = &*self.resource.name;
        self.release_cordon();
        self.ledger.record = at_rest(std::mem::take(&mut self.ledger.record));
        let draft = &mut self.pass.draft;
        remove_marks(draft, name);
        // A node that loses its labels as it boots must remember its reboots, or it would repeat them for ever.
        let awaits_reapply = !self.resource.deleting && self.ledger.record.packages.values().any(|it| it.reapplying);
        if self.ledger.state.is_empty() && !awaits_reapply {
            for key in [NodeKey::NodeState, NodeKey::Version, NodeKey::Record] {
                draft.set_annotation(&key.key(Prefix::Current, name), None);
            }
        } else {
            write_progress(draft, name, &self.ledger);
        }
        if self.resource.uid.is_empty() {
            self.require_fresh_reads();
        }
    }
}

impl Pass<'_> {
    /// A node that has been managed is never new again. Runs last, when all else has been removed.
    pub(super) fn stay_touched(&mut self) {
        if !is_touched(&self.draft) && is_touched(&Draft::new(self.node, self.now)) {
            self.draft.set_flag(TOUCHED, true);
        }
    }

    /// State that cannot be read is left for someone to look at.
    pub(super) fn clean_unreadable(&mut self, resource: &Resource, standing: Standing) -> Standing {
        let key = keys::record(&resource.name);
        let record: Option<Record> = self.draft.annotation(&key).and_then(|json| serde_json::from_str(json).ok());
        if record.as_ref().and_then(|it| it.interrupt.as_ref()).is_some_and(|it| self.awaits_interrupt(it)) {
            return standing;
        }
        if standing.cordon {
            self.draft.release_cordon(&resource.name);
        }
        let kept = record.and_then(|record| serde_json::to_string(&at_rest(record)).ok());
        if kept.is_some() || standing.slot.is_some() {
            self.draft.set_annotation(&key, kept.as_deref());
        }
        remove_marks(&mut self.draft, &resource.name);
        Standing { slot: None, cordon: false, begun: false, ..standing }
    }

    /// The host goes down whatever has become of its state, so its cordon stays until then.
    fn awaits_interrupt(&mut self, interrupt: &InterruptRun) -> bool {
        let Phase::Launched(since) = interrupt.run.phase else { return false };
        let is_running = |pod: &PackagePod| pod.run.is_some_and(|(id, _)| id == interrupt.run.id) && !pod.is_finished();
        let is_under_way = match interrupt.is_reboot() {
            true => !self.node.has_booted_since(&interrupt.boot_id),
            false => self.world.pods_on(&self.node.name).iter().any(is_running),
        };
        let until = Some(time::after(since, LONGEST_REBOOT)).filter(|until| is_under_way && *until > self.now);
        until.inspect(|until| self.plan.wake_by(*until)).is_some()
    }
}

/// What was applied, without what is under way.
fn at_rest(mut record: Record) -> Record {
    record.packages.values_mut().for_each(|package| package.run = None);
    Record { slot: None, outage: None, interrupt: None, inherited: None, ..record }
}

const TOUCHED: &str = "nodewright.nvidia.com/touched";

pub(super) fn is_touched(draft: &Draft) -> bool {
    draft.annotation_keys().any(|key| Prefix::ALL.iter().any(|prefix| prefix.strip(key).is_some()))
}

fn remove_marks(draft: &mut Draft, resource: &str) {
    for key in [NodeKey::Status, NodeKey::Cordon, NodeKey::DrainStart, NodeKey::DrainBlocked] {
        draft.set_annotation(&key.key(Prefix::Current, resource), None);
    }
    draft.set_label(&keys::status(resource), None);
    for condition in NodeCondition::ALL {
        draft.remove_condition(condition.key(Prefix::Current, resource));
    }
}
