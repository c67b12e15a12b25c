//! All that a Node's annotations say about one NodeWright, and how they are read and written.

mod transitions;

use std::{cmp::Ordering, sync::LazyLock};

use jiff::Timestamp;
use nodewright_types::{NodeState, Package, PackageStatus, Stage, State, Status, keys, text, version};

use crate::{
    desired::Desired,
    hold::{Blocker, Cause, Hold, RunTrouble},
    observed::NodeView,
    patch::Draft,
    record::{Finding, History, InterruptRun, PackageChange, PackageRecord, Record, RunState, Slot},
    settings::OPERATOR_VERSION,
};

/// One NodeWright's annotations on one Node, parsed.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct StoredState {
    /// `nodeState_<name>`, which users may edit.
    pub state: NodeState,
    /// `record_<name>`.
    pub record: Record,
    /// `cordon_<name>`: whether this NodeWright is one of the owners of the node's cordon.
    pub(crate) cordon: bool,
    /// `status_<name>`.
    pub(crate) status: Status,
    /// `drainStart_<name>`. Removing it restarts the drain's timeout.
    pub(crate) drain_start: Option<Timestamp>,
    /// `drainBlocked_<name>`.
    pub(crate) blockers: Vec<Blocker>,
    /// To add to `history_<name>`.
    pub(crate) ended_changes: Vec<PackageChange>,
}

/// Annotations that cannot be parsed. Never to be read as "nothing installed".
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Corrupt {
    /// The `nodeState` annotation.
    #[error(transparent)]
    State(#[from] nodewright_types::node_state::Error),
    /// The `record` annotation.
    #[error("record annotation cannot be parsed: {0}")]
    Record(String),
}

/// The record alone, which may be readable when `nodeState` is not.
pub(crate) fn parse_record(node: &NodeView, node_wright: &str) -> Result<Option<Record>, Corrupt> {
    let record = node.annotations.get(&keys::record(node_wright)).map(serde_json::from_str).transpose();
    record.map_err(|error| Corrupt::Record(text::safe(&error.to_string(), 200)))
}

impl StoredState {
    /// As it is on the Node. [`crate::work::read`] also takes the steps that need no Pod.
    pub fn parse(node: &NodeView, desired: &Desired) -> Result<Self, Corrupt> {
        let annotation = |key: fn(&str) -> String| node.annotations.get(&key(&desired.name));
        let record = parse_record(node, &desired.name)?;
        let is_recorded = record.is_some();
        let blockers = annotation(keys::drain_blocked).and_then(|json| serde_json::from_str(json).ok());
        let mut stored = Self {
            state: NodeState::from_annotation(annotation(keys::node_state))?,
            record: record.unwrap_or_default(),
            cordon: annotation(keys::cordon) == Some(keys::TRUE),
            status: annotation(keys::status).and_then(|status| status.parse().ok()).unwrap_or_default(),
            drain_start: annotation(keys::drain_start).and_then(|time| time.parse().ok()),
            blockers: blockers.unwrap_or_default(),
            ended_changes: Vec::new(),
        };
        if !is_recorded && stored.cordon && node.unschedulable {
            stored.count_unrecorded_cordon(node, desired);
        }
        stored.record.migrate(stored.drain_start.is_some());
        Ok(stored)
    }

    /// A cordon that came without a record is a disruption under way, and counts against the budget like any other.
    fn count_unrecorded_cordon(&mut self, node: &NodeView, desired: &Desired) {
        let domain = desired.domain_of(node).map(ToString::to_string);
        self.record.slot = Some(Slot { domain, drains: true, ..Slot::default() });
        let is_started = |(name, package): (&String, &Package)| {
            package.interrupt.is_some() && self.state.get(name, &package.version).is_some()
        };
        if self.drain_start.is_some() || desired.spec.packages.iter().any(is_started) {
            self.record.outage.get_or_insert_default();
        }
    }

    /// Writes all but the status.
    pub(crate) fn write(&self, draft: &mut Draft, node_wright: &str) {
        self.write_editable(draft, node_wright);
        if draft.annotation(&keys::version(node_wright)).is_none() {
            draft.set_annotation(&keys::version(node_wright), Some(OPERATOR_VERSION));
        }
        if let Ok(record) = serde_json::to_string(&self.record) {
            draft.set_annotation(&keys::record(node_wright), Some(&record));
        }
        if !self.ended_changes.is_empty() {
            let mut history = History::parse(draft.annotation(&keys::history(node_wright)));
            self.ended_changes.iter().for_each(|change| history.add(change.clone()));
            draft.set_annotation(&keys::history(node_wright), serde_json::to_string(&history).ok().as_deref());
        }
        draft.set_flag(&keys::cordon(node_wright), self.cordon);
        let blockers = if self.blockers.is_empty() { None } else { serde_json::to_string(&self.blockers).ok() };
        draft.set_annotation(&keys::drain_blocked(node_wright), blockers.as_deref());
    }

    /// Writes the annotations that users may edit too.
    pub(crate) fn write_editable(&self, draft: &mut Draft, node_wright: &str) {
        let state_key = keys::node_state(node_wright);
        if !self.state.is_empty() || draft.annotation(&state_key).is_some() {
            draft.set_annotation(&state_key, Some(&self.state.to_json()));
        }
        draft.set_annotation(&keys::drain_start(node_wright), self.drain_start.map(|it| format!("{it:.9}")).as_deref());
    }

    /// The waits on record, the gravest first: runs in trouble, the step's own hold, and the pods in a drain's way.
    pub(crate) fn holds(&self) -> Vec<Hold> {
        let troubled = self.record.runs().filter_map(|(package, purpose, run)| {
            let trouble = RunTrouble {
                package: package.to_owned(),
                stage: purpose.label().to_owned(),
                title: purpose.title(package),
                failure: run.failure.clone()?,
                failures: run.failures,
                gave_up: run.has_given_up(),
            };
            let (since, until) = match run.state {
                RunState::Launched(at) | RunState::GaveUp { at, .. } => (Some(at), None),
                RunState::BackingOffUntil(until) => (None, Some(until)),
                RunState::Due => (None, None),
            };
            Some(Hold { cause: Cause::Run(Box::new(trouble)), since, until })
        });
        let mut holds: Vec<_> = troubled.collect();
        holds.sort_by_key(|hold| std::cmp::Reverse(hold.cause.ended_by()));
        let down = self.record.casualty.iter().filter(|it| !it.ailment.is_empty());
        let down =
            down.map(|it| Hold { since: Some(it.since), ..Cause::Casualty { ailment: (*it.ailment).into() }.into() });
        holds.splice(0..0, down);
        holds.extend(self.record.inherited.iter().map(|it| Hold { since: Some(it.since), ..Cause::Takeover.into() }));
        // A drain that merely goes on says less than the pods that block it.
        let is_covered = |hold: &&Hold| hold.cause == Cause::Draining { timed_out: false } && !self.blockers.is_empty();
        holds.extend(self.record.hold.iter().filter(|hold| !is_covered(hold)).cloned());
        let blocked =
            |it: &Blocker| Hold { since: self.drain_start, ..Cause::DrainBlocked(Box::new(it.clone())).into() };
        holds.extend(self.blockers.iter().map(blocked));
        holds
    }

    /// The entry for a package's version, unless another version has run since.
    pub fn entry(&self, name: &str, version: &str) -> Option<&PackageStatus> {
        if self.package(name).superseded.contains(version) { None } else { self.state.get(name, version) }
    }

    /// What the checks of an installed package last said.
    pub fn finding(&self, name: &str) -> Option<&Finding> {
        let check = self.record.checks.get(name)?;
        self.state.get(name, &check.version).and(check.finding.as_ref())
    }

    pub(crate) fn entries_of<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a PackageStatus> {
        self.state.entries().filter(move |entry| entry.name == name)
    }

    pub(crate) fn package(&self, name: &str) -> &PackageRecord {
        static NONE: LazyLock<PackageRecord> = LazyLock::new(PackageRecord::default);
        self.record.packages.get(name).unwrap_or(&NONE)
    }

    pub(crate) fn package_mut(&mut self, name: &str) -> &mut PackageRecord {
        self.record.packages.entry(name.to_owned()).or_default()
    }

    pub(crate) fn remove_entries_of(&mut self, name: &str) {
        self.state.0.retain(|_, entry| entry.name != name);
    }

    /// Whether this NodeWright has a slot, a cordon, a drain or a casualty on the node, and so must see it through.
    pub(crate) fn is_engaged(&self) -> bool {
        self.cordon || self.record.slot.is_some() || self.record.outage.is_some() || self.record.casualty.is_some()
    }

    pub(crate) fn pass_stage(&mut self, name: &str, version: &str, stage: Stage) {
        // After a downgrade the higher version's entry stays.
        let is_replaced = |entry: &PackageStatus| match stage {
            Stage::Upgrade => true,
            Stage::Apply => version::compare(&entry.version, version) != Ordering::Greater,
            _ => false,
        };
        self.state.0.retain(|_, entry| entry.name != name || entry.version == *version || !is_replaced(entry));
        if let Some(entry) = self.state.get_mut(name, version) {
            entry.state = State::Complete;
        }
        if stage == Stage::PostInterrupt {
            self.package_mut(name).owed.checked();
        }
    }

    /// Completes the entries that still wait for this interrupt. One that a user has moved elsewhere stays there.
    pub(crate) fn pass_interrupt(&mut self, interrupt: &InterruptRun, rebooted: Option<Timestamp>) {
        for (name, (version, stage)) in &interrupt.members {
            if let Some(entry) = self.state.get_mut(name, version).filter(|entry| entry.stage == *stage) {
                (entry.state, entry.interrupt_pending) = (State::Complete, false);
                let record = self.package_mut(name);
                record.owed.interrupted();
                record.change.iter_mut().for_each(|change| change.rebooted = rebooted.or(change.rebooted));
            }
        }
    }
}
