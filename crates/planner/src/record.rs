//! What the operator keeps on a Node beside `nodeState`: the JSON of the `record_<name>` annotation.
//!
//! This is stored data. Every field has a default, so fields may be added, but none may change its meaning.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use nodewright_types::{Interrupt, InterruptType, Stage, State, names};
use serde::{Deserialize, Serialize};

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Declares a stored struct, whose fields are left out while they hold their defaults.
macro_rules! stored {
    ($(#[$meta:meta])* $name:ident { $($(#[$field_meta:meta])* $field:ident: $type:ty,)+ }) => {
        $(#[$meta])*
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        pub struct $name {
            $($(#[$field_meta])* #[serde(skip_serializing_if = "is_default")] pub $field: $type,)+
        }
    };
}

stored! {
    Record {
        /// The NodeWright that the slot and the runs belong to.
        uid: String,
        boot_id: String,
        /// The last grant that was taken or declined.
        granted: u64,
        /// When the node last finished or failed, as a stamp that batches are judged by.
        ended: u64,
        last_run: u64,
        slot: Option<Slot>,
        /// While a drain is ahead, the last amount above zero of each resource that must be back after it.
        allocatable: BTreeMap<String, String>,
        outage: Option<Outage>,
        interrupt: Option<InterruptRun>,
        inherited: Option<Inherited>,
        packages: BTreeMap<String, PackageRecord>,
    }
}

stored! {
    /// Leave to work on the node, with its place in the budgets as it was at the grant.
    Slot {
        since: Timestamp,
        compartment: String,
        domain: Option<String>,
        order: u32,
        /// Whether it allows a cordon, a drain and an interrupt.
        drains: bool,
        /// A node that has never served, which the default budget and maintenance windows do not hold.
        empty_new: bool,
        /// Since when a protected pod has held the drain.
        held_since: Option<Timestamp>,
    }
}

stored! {
    /// Lasts from the start of a node's drain to its return to service.
    Outage {
        began: Timestamp,
        allocatable: BTreeMap<String, String>,
        drain_timed_out: bool,
        comeback: Option<Comeback>,
    }
}

stored! {
    /// The wait between the last stage and the return to service.
    Comeback {
        since: Timestamp,
        fit_since: Option<Timestamp>,
        unfit: Option<String>,
        timed_out: bool,
    }
}

stored! {
    PackageRecord {
        /// The config last delivered. `None` never means "changed".
        config: Option<ConfigDigest>,
        /// The keys that the latest config edits added or changed here.
        changed: BTreeSet<String>,
        /// Whether the interrupts for those keys have yet to run.
        changes_owed: bool,
        /// Whether the config stage last ran for an edit, which does not call for the package's own interrupt.
        updated: bool,
        /// Whether post-interrupt has yet to pass, though the entry has gone back to an earlier stage.
        verify: bool,
        /// Versions whose entries are left over from before another version ran.
        superseded: BTreeSet<String>,
        /// Whether it is being applied again because the node rebooted.
        reapplying: bool,
        /// The version whose reboot stays counted as done while it is applied again.
        rebooted: Option<String>,
        /// Names the folder on the host that all stages of this install or edit share.
        copy: u64,
        /// Names that folder instead, if the Go operator began the install or edit.
        inherited_copy: Option<InheritedCopy>,
        run: Option<StageRun>,
    }
}

stored! {
    /// Names a folder in which the Go operator's stages may have left files for the later ones.
    #[derive(Eq)]
    InheritedCopy {
        uid: String,
        generation: u64,
    }
}

stored! {
    /// A Pod's work, through all its attempts.
    Run {
        id: u64,
        /// Numbers the current or next Pod.
        attempt: u32,
        failures: u32,
        /// Pods that were refused or disrupted. They lengthen the backoff but spend no attempt.
        setbacks: u32,
        phase: Phase,
        cause: Option<Cause>,
        /// What the Pod takes from outside the package's containers. A change replaces it unless it is doing well.
        inputs: String,
    }
}

stored! {
    StageRun {
        run: Run,
        stage: Stage,
        version: String,
        /// A change replaces the Pod at once.
        containers: String,
        config_map: Option<String>,
    }
}

stored! {
    InterruptRun {
        run: Run,
        interrupt: Interrupt,
        /// The package in whose name it runs.
        owner: String,
        /// The version and stage of each package that it serves.
        members: BTreeMap<String, (String, Stage)>,
        /// The boot that a reboot ends.
        boot_id: String,
        /// The resource ID under which the Go operator began this reboot.
        inherited_id: Option<String>,
    }
}

stored! {
    /// The wait for work that the Go operator had under way.
    Inherited {
        since: Timestamp,
        /// The last boot ID known from before its interrupt.
        boot_id: String,
        reboot_id: Option<String>,
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Phase {
    #[default]
    Due,
    /// The Pod exists, or is about to. The stage's deadline counts from this time.
    Launched(Timestamp),
    BackingOffUntil(Timestamp),
    GaveUp {
        at: Timestamp,
        /// Whether the last Pod is kept, so that deleting it asks for a retry.
        pod_kept: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Cause {
    Failed(String),
    CannotPull(String),
    CannotRun(String),
}

impl Cause {
    pub fn message(&self) -> &str {
        let (Self::Failed(message) | Self::CannotPull(message) | Self::CannotRun(message)) = self;
        message
    }
}

impl Record {
    pub fn runs(&self) -> impl Iterator<Item = &Run> {
        let stages = self.packages.values().filter_map(|package| package.run.as_ref()).map(|it| &it.run);
        stages.chain(self.interrupt.as_ref().map(|it| &it.run))
    }

    pub fn is_in_flight(&self) -> bool {
        self.inherited.is_some() || self.runs().any(Run::is_launched)
    }

    pub fn is_interrupting(&self) -> bool {
        self.interrupt.as_ref().is_some_and(|it| it.run.is_launched())
    }

    /// Whether the node will get no further without a fix or the passing of time.
    pub fn has_failed(&self) -> bool {
        let timed_out = |it: &Outage| it.drain_timed_out || it.comeback.as_ref().is_some_and(|it| it.timed_out);
        self.runs().any(Run::has_given_up) || self.outage.as_ref().is_some_and(timed_out)
    }

    /// A run ID that no reset or edit has used, nor will.
    pub(crate) fn next_run_id(&mut self, now: Timestamp) -> u64 {
        self.last_run = crate::time::stamp_after(self.last_run, now);
        self.last_run
    }
}

impl Run {
    pub fn is_launched(&self) -> bool {
        matches!(self.phase, Phase::Launched(_))
    }

    pub fn has_given_up(&self) -> bool {
        matches!(self.phase, Phase::GaveUp { .. })
    }

    /// What its entry in `nodeState` reads, unless a user has edited that.
    pub fn state(&self) -> State {
        if self.failures > 0 { State::Erroring } else { State::InProgress }
    }
}

impl InterruptRun {
    pub fn is_reboot(&self) -> bool {
        self.interrupt.type_ == InterruptType::Reboot
    }
}

/// A hash of each config file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ConfigDigest(BTreeMap<String, String>);

impl ConfigDigest {
    pub const EMPTY: Self = Self(BTreeMap::new());

    pub fn of(files: &BTreeMap<String, String>) -> Self {
        Self(files.iter().map(|(key, text)| (key.clone(), names::digest(&[text]))).collect())
    }

    pub fn keeps_keys_of(&self, earlier: &Self) -> bool {
        earlier.0.keys().all(|key| self.0.contains_key(key))
    }

    /// The keys that were added or changed since `earlier`.
    pub fn changed_since<'a>(&'a self, earlier: &'a Self) -> impl Iterator<Item = &'a String> {
        self.0.iter().filter(|(key, hash)| earlier.0.get(*key) != Some(hash)).map(|(key, _)| key)
    }
}
