//! What the Go operator left: on Nodes, in its ConfigMaps, and in its Pods and Jobs.
//!
//! A Node is translated into our own format as it is observed, so the rest of the planner knows nothing of this. Its
//! first plan stores the translation, and sees the Go operator's last work to its end.

mod adoption;
mod go_run;
mod in_flight;
mod node_plan;
mod object;
mod objects;

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::ConfigMap;

pub(crate) use self::objects::awaits_handover;
pub use self::{
    go_run::{GoJob, GoPod, GoRun},
    object::{GoObject, GoObjectKind},
    objects::{TakeoverPlan, TakeoverWrite},
};
use super::handover::Handover;
use crate::{
    observed::{Name, NodeView, NodeWrightView},
    patch::NodePatch,
    record::ConfigDigest,
    world::World,
};

/// All that is known of the Go operator's leftovers.
#[derive(Clone, Debug, Default)]
pub struct Takeover {
    runs: BTreeMap<Name, Vec<GoRun>>,
    config_maps: BTreeMap<String, (GoObject, ConfigDigest)>,
    /// Skyhooks that are yet to get their first twin.
    awaited: BTreeSet<String>,
    handovers: BTreeMap<Name, Handover>,
    /// For each Node with anything of the Go operator's on it, the patch that undoes its translation.
    translated: BTreeMap<Name, NodePatch>,
}

impl Takeover {
    /// The Go operator's Pods and Jobs.
    pub fn runs(&self) -> impl Iterator<Item = &GoRun> {
        self.runs.values().flatten()
    }

    fn runs_on(&self, node: &str) -> &[GoRun] {
        self.runs.get(node).map_or(&[], Vec::as_slice)
    }

    pub(crate) fn observe_run(&mut self, mut run: GoRun) {
        if !run.runs_a_package() {
            return;
        }
        let runs = self.runs.entry(run.node.clone()).or_default();
        match runs.iter_mut().find(|it| (it.object.kind, &it.object.name) == (run.object.kind, &run.object.name)) {
            Some(known) => {
                run.object.terminating |= known.object.terminating && known.object.uid == run.object.uid;
                *known = run;
            }
            None => runs.push(run),
        }
    }

    pub(crate) fn forget_run(&mut self, run: &GoRun) {
        self.runs.get_mut(&run.node).into_iter().for_each(|runs| runs.retain(|it| it.object.uid != run.object.uid));
        self.runs.retain(|_, runs| !runs.is_empty());
    }

    /// A node's metadata comes without its `data`.
    pub(crate) fn list_config_maps(&mut self, config_maps: impl IntoIterator<Item = ConfigMap>) {
        for ConfigMap { metadata, data, .. } in config_maps {
            let object = GoObject::new(GoObjectKind::ConfigMap, &metadata);
            self.config_maps
                .insert(object.name.clone(), (object, data.as_ref().map(ConfigDigest::of).unwrap_or_default()));
        }
    }

    /// Notes that an object was re-parented, or else deleted, so that it is not asked for again. Returns its node.
    pub(crate) fn note_object(&mut self, object: &GoObject, is_deleted: bool) -> Option<Name> {
        if object.kind == GoObjectKind::ConfigMap {
            self.config_maps.get_mut(&object.name)?.0.belongs_to_skyhook = false;
            self.config_maps.retain(|name, _| !is_deleted || *name != object.name);
            return None;
        }
        let run = self.runs.values_mut().flatten().find(|run| run.object.uid == object.uid)?;
        (run.object.belongs_to_skyhook, run.object.terminating) = (false, run.object.terminating || is_deleted);
        Some(run.node.clone())
    }

    /// Returns whether that is news.
    pub(crate) fn await_twins(&mut self, skyhooks: BTreeSet<String>) -> bool {
        std::mem::replace(&mut self.awaited, skyhooks) != self.awaited
    }

    /// Keeps what only the Go operator's status knows. A stopped rollout stays stopped.
    pub(crate) fn translate_node_wright(&mut self, mut view: NodeWrightView) -> NodeWrightView {
        let status = view.stored.whole.take();
        let handover = Handover::of(&view.annotations, status.as_deref(), &view.uid, view.generation);
        for (name, batch) in &handover.batch_states {
            view.stored.summary.compartment_statuses.entry(name.clone()).or_default().batch_state.get_or_insert(*batch);
        }
        self.handovers.insert(view.name.clone(), handover);
        view
    }

    pub(crate) fn forget_node_wright(&mut self, name: &str) {
        self.handovers.remove(name);
    }

    pub(crate) fn translate_node(&mut self, world: &World, node: NodeView) -> NodeView {
        let Some(translated) = adoption::translate(self, world, &node) else {
            self.translated.remove(&node.name);
            return node;
        };
        self.translated.insert(node.name.clone(), NodePatch::metadata_between(&translated, &node));
        translated
    }

    pub(crate) fn forget_node(&mut self, name: &str) {
        self.translated.remove(name);
    }

    /// The Node as it is stored.
    pub(crate) fn original(&self, world: &World, name: &str) -> Option<NodeView> {
        let node = world.node(name)?;
        let original = self.translated.get(name).map_or_else(|| node.clone(), |undo| undo.applied_to(node));
        Some(NodeView { takeover_pending: false, ..original })
    }

    /// The Nodes whose translation may depend on a NodeWright or a ConfigMap.
    pub(crate) fn nodes_to_translate(&self) -> Vec<Name> {
        self.translated.keys().cloned().collect()
    }

    /// Whether the Go operator was the last to work on some node.
    pub fn is_unadopted(&self, world: &World) -> bool {
        let is_virtual = |undo: &NodePatch, name| undo.annotations.contains_key(&nodewright_types::keys::record(name));
        self.translated.values().any(|undo| world.rollouts().iter().any(|it| is_virtual(undo, it.name())))
    }
}
