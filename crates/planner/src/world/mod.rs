//! What is known of the cluster, in our own format, indexed so that work follows what changed.
//!
//! The [`crate::Cache`] feeds it; plans only read it. It never goes back to an older version of an object.

mod devices;
mod holds;
mod node_wrights;
mod order;
mod pods;
mod protected;
mod refusals;
mod rollout;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;
use nodewright_types::Sequencing;

pub use devices::Devices;
pub use pods::Expired;
pub(crate) use protected::{Busy, wake_waiting};
pub use protected::{Notice, ProtectedPod};
pub(crate) use rollout::Member;
pub use rollout::{Grant, Rollout};

use crate::{
    observed::{Interner, Name, NodeView, PolicyView, is_older},
    record::Phase,
    settings::Settings,
    summary::NodeSummary,
};

/// Nodes, NodeWrights, our Pods and protected pods, with a summary for each pair of node and NodeWright.
#[derive(Clone, Debug)]
pub struct World {
    /// The operator's.
    pub settings: Arc<Settings>,
    nodes: BTreeMap<Name, NodeView>,
    /// In the order that they run: by priority, then name.
    pub(crate) rollouts: Vec<Rollout>,
    policies: BTreeMap<Name, PolicyView>,
    /// Our ConfigMaps, each with the name of its NodeWright.
    config_maps: BTreeMap<String, Name>,
    pods: pods::Pods,
    protected: BTreeMap<String, protected::Protected>,
    queries_so_far: u64,
    pub(crate) devices: Devices,
    refusals: BTreeMap<Name, refusals::Refusals>,
    pub(crate) due: Due,
    /// The time of the last dispatch. A protection ends by it, so that the allocator and the nodes agree.
    pub(crate) clock: Timestamp,
    strings: Interner,
}

/// The objects whose plans may have changed.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Due {
    /// By name.
    pub nodes: BTreeSet<Name>,
    /// By name.
    pub node_wrights: BTreeSet<Name>,
}

impl World {
    pub(crate) fn new(settings: Arc<Settings>) -> Self {
        Self {
            settings,
            nodes: BTreeMap::new(),
            rollouts: Vec::new(),
            policies: BTreeMap::new(),
            config_maps: BTreeMap::new(),
            pods: pods::Pods::default(),
            protected: BTreeMap::new(),
            queries_so_far: 0,
            devices: Devices::default(),
            refusals: BTreeMap::new(),
            due: Due::default(),
            clock: Timestamp::UNIX_EPOCH,
            strings: Interner::default(),
        }
    }

    /// By name.
    pub fn node(&self, name: &str) -> Option<&NodeView> {
        self.nodes.get(name)
    }

    /// In the order of their names.
    pub fn nodes(&self) -> impl ExactSizeIterator<Item = &NodeView> {
        self.nodes.values()
    }

    /// By the NodeWright's name.
    pub fn rollout(&self, name: &str) -> Option<&Rollout> {
        self.rollouts.iter().find(|rollout| rollout.name() == name)
    }

    /// In the order that they run.
    pub fn rollouts(&self) -> &[Rollout] {
        &self.rollouts
    }

    /// Whether a NodeWright that is being deleted is the last one behind the node's taint.
    pub(crate) fn awaits_taint_removal(&self, rollout: &Rollout, node: &NodeView) -> bool {
        let desired = &rollout.desired;
        (desired.deleting && desired.spec.runtime_required && desired.selects(node))
            && self.settings.is_behind_taint(node)
            && !self.rollouts.iter().any(|other| other.desired.gates(node))
    }

    pub(crate) fn observe_node(&mut self, mut node: NodeView) {
        match self.nodes.get_mut(&node.name) {
            Some(known) if is_older(&node.resource_version, &known.resource_version) => return,
            Some(known) if known.uid != node.uid => self.forget_node(&node.name),
            Some(known) => {
                known.resource_version.clone_from(&node.resource_version);
                let was_reported = std::mem::replace(&mut known.reported, node.reported.clone()) != node.reported;
                if *known == node {
                    // Heartbeats matter only to a node that waits for a report.
                    let is_verifying = |it: &NodeSummary| it.lifecycle.phase == Phase::Verifying;
                    if was_reported && self.rollouts.iter().filter_map(|it| it.summary(&node.name)).any(is_verifying) {
                        self.due.nodes.insert(node.name);
                    }
                    return;
                }
                node.name = known.name.clone();
            }
            None => {}
        }
        for map in [&mut node.labels, &mut node.annotations, &mut node.allocatable, &mut node.conditions] {
            self.strings.share(map);
        }
        let name = node.name.clone();
        let was_out = self.nodes.get(&name).map(NodeView::is_out);
        if was_out != Some(node.is_out()) || node.is_control_plane() {
            self.fleet_changed(node.is_control_plane());
        }
        if self.nodes.get(&name).is_some_and(|known| known.takeover_pending != node.takeover_pending) {
            self.rollouts.iter_mut().for_each(|rollout| rollout.allocation_due = true);
        }
        if self.nodes.get(&name).is_none_or(|known| known.labels != node.labels) {
            self.follow_protected_node(&name);
        }
        let progressed = self.nodes.get(&name).and_then(|known| node.only_progress_since(known));
        self.nodes.insert(name.clone(), node);
        self.reassess_node(&name, progressed.as_deref());
    }

    pub(crate) fn forget_node(&mut self, name: &str) {
        let Some((name, node)) = self.nodes.remove_entry(name) else { return };
        self.note_loss(&node);
        self.refusals.remove(&name);
        self.follow_protected_node(&name);
        self.fleet_changed(node.is_control_plane());
        self.reassess_node(&name, None);
    }

    /// A change that is only the progress of some NodeWrights leaves the others where they stand.
    fn reassess_node(&mut self, name: &Name, progressed: Option<&[String]>) {
        self.due.nodes.insert(name.clone());
        let mut has_moved = false;
        for index in 0..self.rollouts.len() {
            let desired = &self.rollouts[index].desired;
            let is_its_own = progressed.is_none_or(|names| names.iter().any(|it| *it == *desired.name));
            if desired.reads_our_labels || is_its_own {
                has_moved |= self.reassess(index, name);
            }
        }
        for rollout in &self.rollouts {
            // A status reports boot IDs and a deletion waits for taints, and a summary holds neither. An unfinished
            // node's status also has its entries, and says where the other NodeWrights stand.
            let is_shown = |summary: &NodeSummary| match progressed {
                Some(names) => !summary.is_complete() && (has_moved || names.iter().any(|it| it == rollout.name())),
                None => true,
            };
            if rollout.summary(name).is_some_and(is_shown) {
                self.due.node_wrights.insert(rollout.desired.name.clone());
            }
        }
    }

    /// Returns whether the summary has changed.
    fn reassess(&mut self, index: usize, name: &Name) -> bool {
        let (node, rollout) = (self.nodes.get(name), &mut self.rollouts[index]);
        let summary = node.and_then(|node| NodeSummary::assess(node, &rollout.desired));
        rollout.note_label(name, node.and_then(|node| node.labels.get_shared(rollout.desired.spec.topology_key()?)));
        let change = rollout.update(name, summary, node.is_some(), &mut self.due);
        if change.slot {
            self.fleet_changed(false);
        }
        if change.completion_everywhere {
            self.order_changed(index);
        }
        if change.completion_here || change.outage {
            self.release_later(index, name);
        }
        change.any
    }

    /// Only the NodeWrights that were waiting for just this one have anything new to grant.
    fn release_later(&mut self, index: usize, node: &Name) {
        for later in index + 1..self.rollouts.len() {
            let rollout = &self.rollouts[later];
            let Some(summary) = rollout.summary(node) else { continue };
            if summary.wants_slot() {
                // Its status names the NodeWright that the node waits for.
                self.due.node_wrights.insert(rollout.desired.name.clone());
            }
            let is_grouped = rollout.desired.spec.topology_key().is_some();
            if is_grouped {
                self.due.nodes.extend(rollout.engaged_mates(summary).cloned());
            }
            // A node that is held again no longer waits for what the allocator last said.
            let is_in_line = is_grouped || rollout.wait(node).is_some() || self.kept_out_by(rollout, node).is_none();
            if summary.wants_slot() && is_in_line {
                self.rollouts[later].allocation_due = true;
            }
        }
    }

    /// The NodeWright became complete, or stopped being so.
    pub(crate) fn order_changed(&mut self, index: usize) {
        let desired = &self.rollouts[index].desired;
        if desired.spec.sequencing == Sequencing::All || desired.disabled {
            self.wake_all();
        }
    }

    pub(crate) fn fleet_changed(&mut self, in_control_plane: bool) {
        if in_control_plane || self.settings.max_unavailable.is_some() {
            self.rollouts.iter_mut().for_each(|rollout| rollout.allocation_due = true);
        }
    }

    /// Has it planned afresh.
    pub fn wake_node(&mut self, name: &Name) {
        self.due.nodes.insert(name.clone());
    }

    pub(crate) fn wake_node_wright(&mut self, name: &Name) {
        self.due.node_wrights.insert(name.clone());
    }

    /// Has everything planned afresh.
    pub fn wake_all(&mut self) {
        self.due.nodes.extend(self.nodes.keys().cloned());
        for rollout in &mut self.rollouts {
            rollout.allocation_due = true;
            self.due.node_wrights.insert(rollout.desired.name.clone());
        }
    }
}
