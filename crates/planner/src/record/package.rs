//! What is recorded of one package on one node.

use std::collections::{BTreeMap, BTreeSet};

use nodewright_types::{names, validation::RECORD_BYTES_PER_FILE};
use serde::{Deserialize, Serialize};

use super::{
    format::stored,
    history::{Installed, PackageChange},
    run::StageRun,
};

stored! {
    /// One package's part of a node's record.
    PackageRecord {
        /// The config last delivered. `None` never means "changed".
        pub config: Option<ConfigDigest>,
        /// What it owes beyond what its entry in `nodeState` shows.
        #[serde(flatten)]
        pub owed: Owed,
        /// Versions whose entries are left over from before another version ran.
        pub superseded: BTreeSet<String>,
        /// Names the folder on the host that all stages of this install or edit share.
        pub copy: u64,
        /// Names that folder instead, if the Go operator began the install or edit.
        pub inherited_copy: Option<InheritedCopy>,
        /// The stages under way.
        pub run: Option<StageRun>,
        /// The change that they are part of, until it goes into the history.
        pub change: Option<PackageChange>,
        /// Unknown for a package that an earlier operator installed.
        pub installed: Option<Installed>,
    }
}

stored! {
    /// Names a folder in which the Go operator's stages may have left files for the later ones.
    #[derive(Eq)]
    InheritedCopy {
        /// Of the object that the Go operator rolled out.
        pub uid: String,
        /// Of that object.
        pub generation: u64,
    }
}

stored! {
    /// The interrupts and checks that a package still owes. Only the transitions below change it.
    Owed {
        /// The keys that the latest config edits added or changed here.
        changed: BTreeSet<String>,
        /// Whether the interrupts for those keys have yet to run.
        changes_owed: bool,
        /// Whether the config stage last ran for an edit, which does not call for the package's own interrupt.
        updated: bool,
        /// Whether post-interrupt has yet to pass, though the entry has gone back to an earlier stage.
        #[serde(rename = "verify")]
        post_interrupt: bool,
        /// Whether it is being applied again because the host forgot it.
        reapplying: bool,
        /// The version whose reboot stays counted as done while it is applied again.
        rebooted: Option<String>,
    }
}

impl Owed {
    /// An install, an upgrade or a config edit begins, and brings these changed keys.
    pub(crate) fn deliver(&mut self, is_edit: bool, changes: Vec<String>, owes_post_interrupt: bool) {
        if !self.changes_owed {
            self.changed.clear();
        }
        self.changes_owed |= !changes.is_empty();
        self.changed.extend(changes);
        self.updated = is_edit;
        self.post_interrupt = owes_post_interrupt && (is_edit || self.reapplying);
    }

    /// Its interrupt has run.
    pub(crate) fn interrupted(&mut self) {
        self.changes_owed = false;
    }

    /// Its post-interrupt stage has passed.
    pub(crate) fn checked(&mut self) {
        self.post_interrupt = false;
    }

    /// It is complete. The keys of its latest edit stay, for the status.
    pub(crate) fn settle(&mut self) {
        *self = Self { changed: std::mem::take(&mut self.changed), updated: self.updated, ..Self::default() };
    }

    /// It was found complete, by an entry that we did not write. It owes no interrupt, whatever the spec declares.
    pub(crate) fn found_complete(&mut self) {
        self.updated = true;
    }

    /// It is to be applied again. A reboot that was done stays done: repeating it would start this over, for ever.
    pub(crate) fn reapply(&mut self, rebooted_for: Option<String>, was_interrupted: bool) {
        self.post_interrupt = rebooted_for.is_some() || was_interrupted;
        (self.reapplying, self.rebooted) = (true, rebooted_for);
    }

    /// The config keys whose interrupts have yet to run.
    pub(crate) fn uninterrupted_keys(&self) -> Option<&BTreeSet<String>> {
        self.changes_owed.then_some(&self.changed)
    }

    /// The keys of the edit that the config stage last ran for, unless that was an install.
    pub(crate) fn latest_edit(&self) -> Option<&BTreeSet<String>> {
        self.updated.then_some(&self.changed)
    }

    pub(crate) fn post_interrupt(&self) -> bool {
        self.post_interrupt
    }

    pub(crate) fn is_reapplying(&self) -> bool {
        self.reapplying
    }

    pub(crate) fn has_rebooted_for(&self, version: &str) -> bool {
        self.rebooted.as_deref() == Some(version)
    }
}

/// A hash of each config file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ConfigDigest(BTreeMap<String, String>);

impl ConfigDigest {
    pub(crate) const EMPTY: Self = Self(BTreeMap::new());

    pub(crate) fn of(files: &BTreeMap<String, String>) -> Self {
        Self(files.iter().map(|(key, text)| (key.clone(), names::digest(&[text]))).collect())
    }

    /// What it takes in the record.
    pub(crate) fn bytes(&self) -> usize {
        self.0.keys().map(|key| key.len() + RECORD_BYTES_PER_FILE).sum()
    }

    pub(crate) fn keeps_keys_of(&self, earlier: &Self) -> bool {
        earlier.0.keys().all(|key| self.0.contains_key(key))
    }

    /// The keys that were added or changed since `earlier`.
    pub(crate) fn changed_since<'a>(&'a self, earlier: &'a Self) -> impl Iterator<Item = &'a String> {
        self.0.iter().filter(|(key, hash)| earlier.0.get(*key) != Some(hash)).map(|(key, _)| key)
    }
}
