//! What a rollout must remember and no Node can: the JSON of the NodeWright's `checkpoint` annotation.
//!
//! It is an annotation because backups restore those and drop the status. Most rollouts never need one.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::format::stored;
use crate::time;

stored! {
    /// One NodeWright's memory.
    Checkpoint {
        /// The revision of the work that all this is about.
        pub revision: i64,
        /// When the change was made. Kept only for `busyNodes.evictAfter`.
        pub changed_at: Option<Timestamp>,
        /// A digest of the `nodeSelectors` that `changed_at` is about.
        pub selected: String,
        /// Since when every node that is left has been failed or barred. Kept only for that too.
        pub stalled_at: Option<Timestamp>,
        /// The last value of the `resumed-at` annotation that was acted on.
        pub resumed: String,
        /// When that was. Earlier casualties stop nothing.
        pub resumed_at: Option<Timestamp>,
        /// The casualties in a row that stopped the rollout.
        pub stopped_by: Vec<String>,
        /// The compartments that their policy has stopped.
        pub stopped: BTreeSet<String>,
        /// By the Node's name.
        pub lost: BTreeMap<String, LostNode>,
    }
}

stored! {
    /// A Node that was deleted as a casualty or in the middle of a change.
    LostNode {
        /// When it went.
        pub at: Timestamp,
        /// When its change began, unless it was lost to another NodeWright or has been excused.
        pub failed: Option<Timestamp>,
        /// Whether it still uses up the budget.
        pub has_slot: bool,
        /// Whether it counts even against the default budget.
        pub disrupts: bool,
        /// Whether it has registered again and finished.
        pub is_back: bool,
        /// Whether it had been lost to this change before, so that a stop does not let it try again.
        pub is_repeat: bool,
        /// Whether it was a control-plane node that no newer one has replaced.
        pub is_control_plane: bool,
        /// The compartment that it was in.
        pub compartment: String,
        /// The domain that it was in.
        pub domain: Option<String>,
        /// Which host it was.
        pub host: String,
        /// The boot that a reboot under way was to end.
        pub boot_id: String,
        /// The version of each package that the host has rebooted for, once it has left that boot.
        pub rebooted: BTreeMap<String, String>,
    }
}

impl LostNode {
    /// Whether etcd may be a member short for it.
    pub(crate) fn holds_control_plane(&self) -> bool {
        self.is_control_plane && self.failed.is_some() && !self.is_back
    }
}

impl Checkpoint {
    /// The annotation's value, if there is anything to remember.
    pub(crate) fn to_json(&self) -> Option<String> {
        let is_empty = *self == Self { revision: self.revision, ..Self::default() };
        if is_empty { None } else { serde_json::to_string(self).ok() }
    }

    /// The lost nodes that count as failures.
    pub fn failures(&self) -> impl Iterator<Item = (&String, &LostNode)> {
        self.lost.iter().filter(|(_, node)| node.failed.is_some())
    }

    /// Whether the rollout is unfinished, however well the nodes that are left have done.
    pub(crate) fn holds_completion(&self) -> bool {
        let is_stopped = !self.stopped_by.is_empty() || !self.stopped.is_empty();
        self.failures().any(|(_, node)| !node.is_back && (node.has_slot || is_stopped))
    }

    /// Frees a name for the Node that has it now. A failure under that name still counts, under another.
    pub(crate) fn set_aside(&mut self, name: &str) {
        if let Some(lost) = self.lost.remove(name).filter(|lost| lost.failed.is_some()) {
            self.lost.insert(format!("{name} (deleted {})", time::whole_seconds(lost.at)), lost);
        }
    }

    /// Lifts the stop and forgives the losses. What the hosts have rebooted for stays true.
    pub(crate) fn excuse(&mut self) {
        self.stopped_by.clear();
        self.stopped.clear();
        self.lost.values_mut().for_each(|node| (node.failed, node.has_slot) = (None, false));
    }
}
