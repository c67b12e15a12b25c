//! What is known of the cluster, indexed so that work follows what changed.
//!
//! Watches and replies feed it; plans only read it. It never goes back to an older version of an object.

mod pods;
mod protected;
mod refusals;
mod resources;
mod rollout;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use nodewright_types::Sequencing;

pub use pods::Expired;
pub use protected::ProtectedPod;
pub use refusals::Refusal;
pub use rollout::{Grant, Rollout};

use crate::{
    Settings,
    legacy::takeover::Leftovers,
    observed::{Interner, Name, NodeView, PolicyView, is_older},
    standing::Standing,
};

#[derive(Clone, Debug)]
pub struct World {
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
    refusals: BTreeMap<Name, refusals::Refusals>,
    pub(crate) leftovers: Leftovers,
    pub(crate) due: Due,
    strings: Interner,
}

/// The objects whose plans may have changed.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Due {
    pub nodes: BTreeSet<Name>,
    pub resources: BTreeSet<Name>,
}

impl World {
    pub fn new(settings: Arc<Settings>) -> Self {
        Self {
            settings,
            nodes: BTreeMap::new(),
            rollouts: Vec::new(),
            policies: BTreeMap::new(),
            config_maps: BTreeMap::new(),
            pods: pods::Pods::default(),
            protected: BTreeMap::new(),
            queries_so_far: 0,
            refusals: BTreeMap::new(),
            leftovers: Leftovers::default(),
            due: Due::default(),
            strings: Interner::default(),
        }
    }

    pub fn node(&self, name: &str) -> Option<&NodeView> {
        self.nodes.get(name)
    }

    pub fn nodes(&self) -> impl ExactSizeIterator<Item = &NodeView> {
        self.nodes.values()
    }

    pub fn rollout(&self, name: &str) -> Option<&Rollout> {
        self.rollouts.iter().find(|rollout| rollout.name() == name)
    }

    /// In the order that they run.
    pub fn rollouts(&self) -> &[Rollout] {
        &self.rollouts
    }

    /// Call [`World::allocate`] first, so that a node's first plan already has its slot.
    pub fn take_due(&mut self) -> Due {
        std::mem::take(&mut self.due)
    }

    /// An earlier NodeWright that this one waits for on the node.
    pub fn held_by(&self, rollout: &Rollout, node: &str) -> Option<&Rollout> {
        self.earlier_than(rollout).find(|earlier| match earlier.resource.spec.sequencing {
            Sequencing::All => !earlier.is_complete(),
            Sequencing::Node => earlier.is_outstanding_on(node),
        })
    }

    /// The NodeWrights that go before this one, nearest first.
    pub(crate) fn earlier_than<'a>(&'a self, rollout: &Rollout) -> impl Iterator<Item = &'a Rollout> + use<'a> {
        let position = self.rollouts.partition_point(|other| other.rank() < rollout.rank());
        self.rollouts[..position].iter().rev().filter(|earlier| earlier.resource.holds_later())
    }

    pub fn observe_node(&mut self, mut node: NodeView) {
        match self.nodes.get_mut(&node.name) {
            Some(known) if is_older(&node.resource_version, &known.resource_version) => return,
            Some(known) if known.uid != node.uid => self.forget_node(&node.name),
            Some(known) => {
                known.resource_version.clone_from(&node.resource_version);
                if *known == node {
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
        if was_out != Some(node.is_out()) {
            self.fleet_changed();
        }
        if self.nodes.get(&name).is_none_or(|known| known.labels != node.labels) {
            self.follow_protected_node(&name);
        }
        let progressed = self.nodes.get(&name).and_then(|known| node.only_progress_since(known));
        self.nodes.insert(name.clone(), node);
        self.reassess_node(&name, progressed.as_deref());
    }

    /// Takes in a reply, which must not bring back a node that the watch has since seen deleted.
    pub fn refresh_node(&mut self, node: NodeView) {
        if self.nodes.contains_key(&node.name) {
            self.observe_node(node);
        }
    }

    pub fn forget_node(&mut self, name: &str) {
        let Some((name, _)) = self.nodes.remove_entry(name) else { return };
        self.refusals.remove(&name);
        self.follow_protected_node(&name);
        self.fleet_changed();
        self.reassess_node(&name, None);
    }

    /// A change that is only the progress of some NodeWrights leaves the others where they stand.
    fn reassess_node(&mut self, name: &Name, progressed: Option<&[String]>) {
        self.due.nodes.insert(name.clone());
        for index in 0..self.rollouts.len() {
            let resource = &self.rollouts[index].resource;
            if resource.reads_our_labels || progressed.is_none_or(|names| names.iter().any(|it| *it == *resource.name))
            {
                self.reassess(index, name);
            }
        }
    }

    fn reassess(&mut self, index: usize, name: &Name) {
        let (node, rollout) = (self.nodes.get(name), &mut self.rollouts[index]);
        let standing = node.and_then(|node| Standing::assess(node, &rollout.resource, &self.settings));
        let change = rollout.update(name, standing, node.is_some(), &mut self.due);
        if change.slot {
            self.fleet_changed();
        }
        if change.completion_everywhere {
            self.order_changed(index);
        }
        if change.completion_here {
            self.release_later(index, name);
        }
    }

    /// Only the NodeWrights that were waiting for just this one have anything new to grant.
    fn release_later(&mut self, index: usize, node: &Name) {
        for later in index + 1..self.rollouts.len() {
            let rollout = &self.rollouts[later];
            let Some(standing) = rollout.standing(node) else { continue };
            let is_grouped = rollout.resource.spec.topology_key().is_some();
            if is_grouped {
                self.due.nodes.extend(rollout.holding_mates(standing).cloned());
            }
            // A node that is held again no longer waits for what the allocator last said.
            let is_in_line = is_grouped || rollout.wait(node).is_some() || self.held_by(rollout, node).is_none();
            if standing.wants_slot() && is_in_line {
                self.rollouts[later].allocation_due = true;
            }
        }
    }

    /// The NodeWright became complete, or stopped being so.
    fn order_changed(&mut self, index: usize) {
        let resource = &self.rollouts[index].resource;
        if resource.spec.sequencing == Sequencing::All || resource.disabled {
            self.wake_all();
        }
    }

    fn fleet_changed(&mut self) {
        if self.settings.max_unavailable.is_some() {
            self.rollouts.iter_mut().for_each(|rollout| rollout.allocation_due = true);
        }
    }

    pub fn wake_node(&mut self, name: &Name) {
        self.due.nodes.insert(name.clone());
    }

    pub fn wake_resource(&mut self, name: &Name) {
        self.due.resources.insert(name.clone());
    }

    /// Has everything planned afresh.
    pub fn wake_all(&mut self) {
        self.due.nodes.extend(self.nodes.keys().cloned());
        for rollout in &mut self.rollouts {
            rollout.allocation_due = true;
            self.due.resources.insert(rollout.resource.name.clone());
        }
    }
}
