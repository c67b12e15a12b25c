//! Where observations come in. What the Go operator left is translated here, so the [`World`] holds only our own format.

use std::{collections::BTreeSet, sync::Arc};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;

use crate::{
    legacy::takeover::{GoObject, GoRun, Takeover},
    node::{self, NodePlan},
    observed::{Name, NodeView, NodeWrightView, Workload, is_older},
    settings::Settings,
    slots, time,
    world::{Due, World},
};

/// All that the operator knows. Watches and replies feed it.
#[derive(Clone, Debug)]
pub struct Cache {
    pub(crate) world: World,
    takeover: Takeover,
}

impl Cache {
    /// One that knows of nothing yet.
    pub fn new(settings: Arc<Settings>) -> Self {
        Self { world: World::new(settings), takeover: Takeover::default() }
    }

    /// The cluster, as plans read it.
    pub fn world(&self) -> &World {
        &self.world
    }

    /// For the kinds that need no translation: package Pods, protected pods, policies and our ConfigMaps.
    pub fn world_mut(&mut self) -> &mut World {
        &mut self.world
    }

    /// What the Go operator left.
    pub fn takeover(&self) -> &Takeover {
        &self.takeover
    }

    /// Grants the slots that are free, and returns what is due. The time is when to call again if nothing changes.
    pub fn dispatch(&mut self, now: Timestamp) -> (Due, Option<Timestamp>) {
        let again = time::earliest(slots::allocate(&mut self.world, now), self.world.report_jobs());
        (std::mem::take(&mut self.world.due), again)
    }

    /// What to do about a node. `workloads` are all its pods, if they are at hand; a plan that needs them says so.
    pub fn plan_node(&self, name: &str, workloads: Option<&[Workload]>, now: Timestamp) -> NodePlan {
        self.takeover.plan_node(&self.world, name, now, || node::plan(&self.world, name, workloads, now))
    }

    /// Takes in a Node from a list or a watch.
    pub fn observe_node(&mut self, node: NodeView) {
        if self.world.node(&node.name).is_none_or(|known| !is_older(&node.resource_version, &known.resource_version)) {
            let translated = self.takeover.translate_node(&self.world, node);
            self.world.observe_node(translated);
        }
    }

    /// Takes in a reply, which must not bring back a Node that the watch has since seen deleted.
    pub(crate) fn refresh_node(&mut self, node: NodeView) {
        if self.world.node(&node.name).is_some() {
            self.observe_node(node);
        }
    }

    /// A list did not show it.
    pub fn forget_node(&mut self, name: &str) {
        self.takeover.forget_node(name);
        self.world.forget_node(name);
    }

    /// It was deleted. A successor of the same name stays.
    pub fn forget_node_with_uid(&mut self, name: &str, uid: &str) {
        if self.world.node(name).is_some_and(|node| node.uid == uid) {
            self.forget_node(name);
        }
    }

    /// Takes in a NodeWright from a list or a watch.
    pub fn observe_node_wright(&mut self, view: NodeWrightView) {
        let known = self.world.rollout(&view.name).map(|rollout| &rollout.view.resource_version);
        if known.is_none_or(|known| !is_older(&view.resource_version, known))
            && self.world.observe_node_wright(self.takeover.translate_node_wright(view))
        {
            self.translate_all();
        }
    }

    /// Takes in a reply, which must not bring back a NodeWright that the watch has since seen deleted.
    pub(crate) fn refresh_node_wright(&mut self, view: NodeWrightView) {
        if self.world.rollout(&view.name).is_some() {
            self.observe_node_wright(view);
        }
    }

    /// A list did not show it.
    pub fn forget_node_wright(&mut self, name: &str) {
        self.takeover.forget_node_wright(name);
        self.world.forget_node_wright(name);
        self.translate_all();
    }

    /// It was deleted. A successor of the same name stays.
    pub fn forget_node_wright_with_uid(&mut self, name: &str, uid: &str) {
        if self.world.rollout(name).is_some_and(|rollout| rollout.view.uid == uid) {
            self.forget_node_wright(name);
        }
    }

    /// Takes in a Pod or a Job of the Go operator.
    pub fn observe_go_run(&mut self, run: GoRun) {
        let node = run.node.clone();
        self.takeover.observe_run(run);
        self.translate_again(&node);
    }

    /// It was deleted.
    pub fn forget_go_run(&mut self, run: &GoRun) {
        self.takeover.forget_run(run);
        self.translate_again(&run.node);
    }

    /// Takes in the Go operator's ConfigMaps. Nothing writes these any more, so one list is all there is.
    pub fn list_go_config_maps(&mut self, config_maps: impl IntoIterator<Item = ConfigMap>) {
        self.takeover.list_config_maps(config_maps);
        self.translate_all();
    }

    /// Takes in the Skyhooks that have never had a twin. Returns whether any still has no NodeWright.
    pub fn await_twins(&mut self, mut skyhooks: BTreeSet<String>) -> bool {
        skyhooks.retain(|name| self.world.rollout(name).is_none());
        let is_waiting = !skyhooks.is_empty();
        if self.takeover.await_twins(skyhooks) {
            self.translate_all();
        }
        is_waiting
    }

    pub(crate) fn note_go_object(&mut self, object: &GoObject, is_deleted: bool) {
        if let Some(node) = self.takeover.note_object(object, is_deleted) {
            self.translate_again(&node);
        }
    }

    fn translate_all(&mut self) {
        self.takeover.nodes_to_translate().iter().for_each(|name| self.translate_again(name));
    }

    fn translate_again(&mut self, name: &Name) {
        if let Some(node) = self.takeover.original(&self.world, name) {
            self.observe_node(node);
            self.world.wake_node(name);
        }
    }
}
