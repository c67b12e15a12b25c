//! All that a Node says about one NodeWright.

use jiff::Timestamp;
use nodewright_types::{NodeState, Package, PackageStatus, Stage, State, Status, keys, text};
use serde::{Deserialize, Serialize};

use crate::{
    legacy::takeover,
    observed::NodeView,
    record::{PackageRecord, Record, Slot},
    resource::Resource,
    work::{self, Next},
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Ledger {
    pub state: NodeState,
    pub record: Record,
    /// Whether this NodeWright is one of the holders of the node's cordon.
    pub cordon: bool,
    pub status: Status,
    pub drain_start: Option<Timestamp>,
    pub blockers: Vec<Blocker>,
}

/// A pod that a drain cannot remove.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Blocker {
    pub namespace: String,
    pub name: String,
    pub reason: BlockerReason,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum BlockerReason {
    PodDisruptionBudget,
    UnmanagedPod,
    EmptyDirData,
    EvictionRefused,
}

/// Never to be read as "nothing installed".
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Corrupt {
    #[error(transparent)]
    State(#[from] nodewright_types::node_state::Error),
    #[error("record annotation cannot be parsed: {0}")]
    Record(String),
}

impl Ledger {
    pub fn read(node: &NodeView, resource: &Resource) -> Result<Self, Corrupt> {
        let annotation = |key: fn(&str) -> String| node.annotations.get(&key(&resource.name));
        let record = annotation(keys::record).map(serde_json::from_str::<Record>).transpose();
        let record = record.map_err(|error| Corrupt::Record(text::safe(&error.to_string(), 200)))?;
        let is_recorded = record.is_some();
        let mut ledger = Self {
            state: NodeState::from_annotation(annotation(keys::node_state))?,
            record: record.unwrap_or_default(),
            cordon: node.annotations.is_true(&keys::cordon(&resource.name)),
            status: annotation(keys::status).and_then(|status| status.parse().ok()).unwrap_or_default(),
            drain_start: annotation(keys::drain_start).and_then(|time| time.parse().ok()),
            blockers: annotation(keys::drain_blocked)
                .and_then(|json| serde_json::from_str(json).ok())
                .unwrap_or_default(),
        };
        if !is_recorded {
            takeover::adopt(node, resource, &mut ledger)?;
            ledger.count_unrecorded_cordon(node, resource);
        }
        ledger.seed_packages(resource);
        ledger.tidy(resource);
        Ok(ledger)
    }

    /// The entry for a package's version, unless another version has run since.
    pub fn entry(&self, name: &str, version: &str) -> Option<&PackageStatus> {
        self.state.get(name, version).filter(|_| !self.package(name).superseded.contains(version))
    }

    pub fn entries_of<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a PackageStatus> {
        self.state.entries().filter(move |entry| entry.name == name)
    }

    pub fn package(&self, name: &str) -> &PackageRecord {
        static NONE: std::sync::LazyLock<PackageRecord> = std::sync::LazyLock::new(PackageRecord::default);
        self.record.packages.get(name).unwrap_or(&NONE)
    }

    pub(crate) fn package_mut(&mut self, name: &str) -> &mut PackageRecord {
        self.record.packages.entry(name.to_owned()).or_default()
    }

    pub(crate) fn remove_entries_of(&mut self, name: &str) {
        self.state.0.retain(|_, entry| entry.name != name);
    }

    /// Whether the node is held for this NodeWright in any way.
    pub fn is_held(&self) -> bool {
        self.cordon || self.record.slot.is_some() || self.record.outage.is_some()
    }

    /// A cordon that came without a record is a disruption under way, and counts against the budget like any other.
    fn count_unrecorded_cordon(&mut self, node: &NodeView, resource: &Resource) {
        if self.cordon && node.unschedulable {
            let domain = resource.spec.topology_key().and_then(|key| node.labels.get(key)).map(str::to_owned);
            self.record.slot.get_or_insert(Slot { domain, drains: true, ..Slot::default() });
            let is_started = |(name, package): (&String, &Package)| {
                package.interrupt.is_some() && self.state.get(name, &package.version).is_some()
            };
            if self.drain_start.is_some() || resource.spec.packages.iter().any(is_started) {
                self.record.outage.get_or_insert_default();
            }
        }
    }

    /// Entries that we did not write are taken to stand for the config that the spec has now.
    fn seed_packages(&mut self, resource: &Resource) {
        for (name, package) in &resource.spec.packages {
            let Some(entry) = self.state.get(name, &package.version) else { continue };
            // A settled node at config owes no interrupt, whatever the package declares.
            let settled = self.status == Status::Complete && entry.state == State::Complete && !entry.interrupt_pending;
            let record = self.package_mut(name);
            if record.config.is_none() {
                record.config = Some(resource.config(name).digest.clone());
                record.updated |= settled;
            }
        }
    }

    /// Takes the steps that need no Pod.
    pub(crate) fn tidy(&mut self, resource: &Resource) {
        for (name, package) in &resource.spec.packages {
            match work::next(resource, name, package, self) {
                Next::Remove => {
                    self.remove_entries_of(name);
                    self.record.packages.remove(name);
                }
                Next::SkipInterrupt => {
                    if let Some(entry) = self.state.get_mut(name, &package.version) {
                        (entry.stage, entry.state, entry.restarts) = (Stage::Config, State::Complete, 0);
                    }
                }
                _ => {}
            }
            let is_done = !resource.deleting && work::next(resource, name, package, self) == Next::Done;
            if let Some(record) = self.record.packages.get_mut(name).filter(|_| is_done) {
                (record.changes_owed, record.verify, record.reapplying, record.rebooted) = (false, false, false, None);
            }
        }
        let state = &self.state;
        self.record.packages.retain(|name, record| {
            record.superseded.retain(|version| state.get(name, version).is_some());
            let awaits_reapply = record.reapplying && resource.spec.packages.contains_key(name);
            awaits_reapply || record.run.is_some() || state.entries().any(|entry| entry.name == *name)
        });
    }
}
