//! What a node carries for all its NodeWrights together: the runtime-required taint, labels and autoscaler marks.

use std::collections::BTreeMap;

use nodewright_types::{Status, keys};

use super::{Pass, cleanup, owes_uninstall};
use crate::{
    legacy::takeover,
    observed::NodeView,
    resource::Resource,
    time,
    world::{Rollout, World},
};

/// How cluster-autoscaler and Karpenter are told to leave a node alone.
const SCALE_DOWN_GUARDS: [&str; 2] =
    ["cluster-autoscaler.kubernetes.io/scale-down-disabled", "karpenter.sh/do-not-disrupt"];

/// The guards that we set, each with the value that it replaced.
const OUR_GUARDS: &str = "nodewright.nvidia.com/scaleDownGuards";

fn gates(resource: &Resource, node: &NodeView) -> bool {
    resource.spec.runtime_required && !resource.deleting && resource.selects(node)
}

/// Whether a NodeWright that is being deleted is the last one behind the node's taint.
pub(crate) fn awaits_taint_removal(world: &World, rollout: &Rollout, node: &NodeView) -> bool {
    let resource = &rollout.resource;
    resource.deleting
        && resource.spec.runtime_required
        && resource.selects(node)
        && node.taints.iter().any(|taint| world.settings.is_runtime_required(taint))
        && !world.rollouts().iter().any(|other| gates(&other.resource, node))
}

impl Pass<'_> {
    /// Runs before anything else is drafted, so the taint and its marker are in the first write to the node.
    pub(super) fn gate_new_node(&mut self) {
        let node = self.node;
        let asks = |resource: &Resource| {
            resource.spec.auto_taint_new_nodes && resource.fault.is_none() && gates(resource, node)
        };
        let is_wanted = self.world.rollouts().iter().any(|rollout| asks(&rollout.resource));
        if is_wanted
            && !cleanup::is_touched(&self.draft)
            && !takeover::is_ignored(node)
            && self.add_runtime_required_taint()
        {
            self.draft.set_flag(&keys::auto_taint(&self.world.settings.runtime_required_taint.key), true);
        }
    }

    /// Returns whether it had to be added.
    pub(super) fn add_runtime_required_taint(&mut self) -> bool {
        let (settings, taints) = (&self.world.settings, &mut self.draft.taints);
        let ours = &settings.runtime_required_taint;
        // The API server allows one taint per key and effect.
        let is_gated = taints
            .iter()
            .any(|it| settings.is_runtime_required(it) || (it.key == ours.key && it.effect == ours.effect));
        taints.extend((!is_gated).then(|| ours.clone()));
        !is_gated
    }

    pub(super) fn drop_lifted_runtime_cordon(&mut self) {
        if !self.node.unschedulable {
            self.draft.set_flag(keys::RUNTIME_REQUIRED_CORDON, false);
        }
    }

    pub(super) fn lift_runtime_required_taint(&mut self) {
        let (world, node) = (self.world, self.node);
        if !self.draft.taints.iter().any(|taint| world.settings.is_runtime_required(taint)) {
            return;
        }
        let gating: Vec<_> = self.visited.iter().filter(|(rollout, _)| gates(&rollout.resource, node)).collect();
        let is_open = match gating.is_empty() {
            true => self
                .visited
                .iter()
                .any(|(it, standing)| awaits_taint_removal(world, it, node) && !owes_uninstall(&it.resource, standing)),
            false => gating.iter().all(|(it, standing)| standing.is_complete() && it.view.decode_error.is_none()),
        };
        if !is_open || world.awaits_twin_on(&node.name) {
            return;
        }
        self.draft.taints.retain(|taint| !world.settings.is_runtime_required(taint));
        if gating.iter().any(|(rollout, _)| rollout.resource.spec.runtime_required_cordon_after) {
            self.draft.unschedulable = true;
            self.draft.set_flag(keys::RUNTIME_REQUIRED_CORDON, true);
        }
    }

    pub(super) fn label_across_resources(&mut self) {
        let counts = |rollout: &Rollout| rollout.resource.holds_later() && !rollout.resource.deleting;
        let members = || self.visited.iter().filter(|(rollout, standing)| counts(rollout) && standing.is_member());
        // Its first write comes with its finalizer, and until then its status would be a guess.
        if members().any(|(rollout, _)| !rollout.view.has_finalizer()) || self.world.awaits_twin_on(&self.node.name) {
            return;
        }
        let statuses: Vec<_> = members().map(|(rollout, standing)| standing.status(&rollout.resource, false)).collect();
        use Status::{Blocked, Complete, Erroring, InProgress, Paused, Unknown, Waiting};
        let status = [Erroring, Blocked, InProgress, Paused, Waiting, Unknown, Complete]
            .into_iter()
            .find(|it| statuses.contains(it));
        self.draft.set_label(keys::STATUS, status.map(Status::as_str));
        if status == Some(Complete) {
            self.draft.set_label(keys::BOOTSTRAPPED, Some(keys::TRUE));
            if self.draft.annotation(keys::BOOTSTRAPPED_AT).is_none() {
                self.draft.set_annotation(keys::BOOTSTRAPPED_AT, Some(&time::whole_seconds(self.now).to_string()));
            }
        }
    }

    /// An autoscaler would remove the node that we have just emptied, and bring up an unpatched one.
    pub(super) fn guard_against_scale_down(&mut self) {
        let is_held = self.visited.iter().any(|(_, standing)| standing.cordon);
        let draft = &mut self.draft;
        let stored = draft.annotation(OUR_GUARDS).and_then(|json| serde_json::from_str(json).ok());
        let mut replaced: BTreeMap<String, Option<String>> = stored.unwrap_or_default();
        for guard in SCALE_DOWN_GUARDS {
            let value = draft.annotation(guard).map(str::to_owned);
            let is_set = value.as_deref() == Some(keys::TRUE);
            if is_held && !is_set {
                replaced.insert(guard.to_owned(), value);
                draft.set_flag(guard, true);
            } else if !is_held && let Some(earlier) = replaced.remove(guard).filter(|_| is_set) {
                draft.set_annotation(guard, earlier.as_deref());
            }
        }
        let json = serde_json::to_string(&replaced).ok().filter(|_| !replaced.is_empty());
        draft.set_annotation(OUR_GUARDS, json.as_deref());
    }
}
