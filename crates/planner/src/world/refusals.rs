//! What carrying out a node's plan taught, for its next plan to act on.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::World;
use crate::{hold::BlockerReason, observed::Name};

#[derive(Clone, Debug, Default)]
pub(super) struct Refusals {
    /// By the pod's UID.
    evictions: BTreeMap<String, Refusal>,
    /// By run and attempt.
    creations: BTreeMap<(u64, u32), String>,
    /// Of the Node's own patch, which therefore cannot record it.
    patch: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Refusal {
    pub reason: BlockerReason,
    pub detail: String,
    pub at: Timestamp,
    pub count: u32,
}

impl World {
    /// Call once a plan's patch is stored, and before its other steps.
    pub(crate) fn note_plan(&mut self, node: &Name, watches_workloads: bool, emptiness: &[(Name, bool)]) {
        self.note_patch_refused(node, None);
        if let Some(refusals) = self.refusals.get_mut(node) {
            refusals.creations.clear();
            if !watches_workloads {
                self.refusals.remove(node);
            }
        }
        for (node_wright, is_empty) in emptiness {
            if let Some(rollout) = self.rollouts.iter_mut().find(|rollout| rollout.desired.name == *node_wright) {
                rollout.allocation_due |= rollout.emptiness.insert(node.clone(), *is_empty) != Some(*is_empty);
            }
        }
    }

    pub(crate) fn note_patch_refused(&mut self, node: &Name, cause: Option<String>) {
        if self.refusals.get(node).and_then(|refusals| refusals.patch.as_ref()) != cause.as_ref() {
            self.refusals.entry(node.clone()).or_default().patch = cause;
            self.rollouts.iter_mut().for_each(|rollout| rollout.allocation_due = true);
            self.due.node_wrights.extend(self.rollouts.iter().map(|rollout| rollout.desired.name.clone()));
        }
    }

    pub(crate) fn patch_refusals(&self) -> impl Iterator<Item = (&Name, &str)> {
        self.refusals.iter().filter_map(|(node, refusals)| Some((node, refusals.patch.as_deref()?)))
    }

    pub(crate) fn note_eviction_refused(
        &mut self,
        node: &Name,
        uid: &str,
        reason: BlockerReason,
        detail: String,
        at: Timestamp,
    ) {
        let evictions = &mut self.refusals.entry(node.clone()).or_default().evictions;
        let count = evictions.get(uid).map_or(1, |earlier| earlier.count.saturating_add(1));
        evictions.insert(uid.to_owned(), Refusal { reason, detail, at, count });
        self.due.nodes.insert(node.clone());
    }

    pub(crate) fn note_pod_refused(&mut self, node: &Name, run: (u64, u32), cause: String) {
        self.pods.is_quota_full |= cause.contains("exceeded quota");
        self.refusals.entry(node.clone()).or_default().creations.insert(run, cause);
        self.due.nodes.insert(node.clone());
    }

    pub(crate) fn eviction_refusal(&self, node: &str, uid: &str) -> Option<&Refusal> {
        self.refusals.get(node)?.evictions.get(uid)
    }

    pub(crate) fn pod_refusal(&self, node: &str, run: (u64, u32)) -> Option<&str> {
        self.refusals.get(node)?.creations.get(&run).map(String::as_str)
    }
}
