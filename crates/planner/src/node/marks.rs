//! What a node carries for all its NodeWrights together: the runtime-required taint, and its overall status.

use jiff::Timestamp;
use nodewright_types::{
    Status,
    keys::{self, Prefix},
};

use super::{outage::Outage, plan::NodePlan};
use crate::{
    event::{Event, EventKind},
    observed::NodeView,
    patch::Draft,
    settings::Settings,
    time,
    world::{Rollout, World},
};

const TOUCHED: &str = "nodewright.nvidia.com/touched";

fn is_touched<'a>(mut annotations: impl Iterator<Item = &'a str>) -> bool {
    annotations.any(|key| Prefix::split(key).is_some())
}

/// Runs before anything else is drafted, so the taint and its marker are in the first write to the node.
pub(super) fn taint_new_node(world: &World, node: &NodeView, draft: &mut Draft) {
    let is_wanted = world.rollouts().iter().any(|rollout| rollout.desired.taints_new(node));
    if is_wanted && !is_touched(node.annotations.keys()) && add_runtime_required_taint(&world.settings, draft) {
        draft.set_flag(&keys::auto_taint(&world.settings.runtime_required_taint.key), true);
    }
}

/// A node that has been managed is never new again. Runs last, when all else has been removed.
pub(super) fn stay_touched(node: &NodeView, draft: &mut Draft) {
    if !is_touched(draft.annotation_keys()) && is_touched(node.annotations.keys()) {
        draft.set_flag(TOUCHED, true);
    }
}

/// Returns whether it had to be added.
pub(super) fn add_runtime_required_taint(settings: &Settings, draft: &mut Draft) -> bool {
    let ours = &settings.runtime_required_taint;
    // The API server allows one taint per key and effect.
    let is_gated = draft
        .taints
        .iter()
        .any(|it| settings.is_runtime_required(it) || (it.key == ours.key && it.effect == ours.effect));
    draft.taints.extend((!is_gated).then(|| ours.clone()));
    !is_gated
}

pub(super) fn drop_lifted_runtime_cordon(node: &NodeView, draft: &mut Draft) {
    if !node.unschedulable {
        draft.set_flag(keys::RUNTIME_REQUIRED_CORDON, false);
    }
}

pub(super) fn lift_runtime_required_taint(world: &World, node: &NodeView, outage: &Outage, draft: &mut Draft) {
    if node.takeover_pending || !draft.taints.iter().any(|taint| world.settings.is_runtime_required(taint)) {
        return;
    }
    let gating: Vec<_> = outage.members().filter(|(rollout, _)| rollout.desired.gates(node)).collect();
    let is_open = match gating.is_empty() {
        true => outage
            .members()
            .any(|(it, summary)| world.awaits_taint_removal(it, node) && !summary.owes_uninstall(&it.desired)),
        false => gating.iter().all(|(it, summary)| summary.is_complete() && !it.desired.is_undecodable()),
    };
    if !is_open {
        return;
    }
    draft.taints.retain(|taint| !world.settings.is_runtime_required(taint));
    if gating.iter().any(|(rollout, _)| rollout.desired.spec.runtime_required_cordon_after) {
        draft.unschedulable = true;
        draft.set_flag(keys::RUNTIME_REQUIRED_CORDON, true);
    }
}

/// Our own taint on nodes that serve must not wedge the drain that would lift it. One that an admin or an autoscaler
/// put there stays.
pub(super) fn let_auto_taint_give_way(
    world: &World,
    node: &NodeView,
    outage: &Outage,
    draft: &mut Draft,
    plan: &mut NodePlan,
) {
    let Some((rollout, _)) = outage.members().find(|(it, _)| it.taint_gives_way) else { return };
    let is_ours = node.annotations.contains(&keys::auto_taint(&world.settings.runtime_required_taint.key));
    let is_serving = rollout.tainted_in_service(node) || rollout.emptiness.get(&node.name) == Some(&false);
    let is_waiting = !node.labels.contains(keys::BOOTSTRAPPED) && outage.members().all(|(_, it)| !it.is_engaged());
    if is_ours && is_serving && is_waiting && draft.taints.iter().any(|it| world.settings.is_runtime_required(it)) {
        draft.taints.retain(|taint| !world.settings.is_runtime_required(taint));
        let note = format!("lifted the auto-taint of serving node [{}], so that evicted pods have a place", node.name);
        plan.events.push(Event::new(EventKind::TAINT_GAVE_WAY, &rollout.desired.name, &note));
    }
}

pub(super) fn label_across_node_wrights(node: &NodeView, outage: &Outage, draft: &mut Draft, now: Timestamp) {
    let counts = |rollout: &Rollout| rollout.desired.holds_later() && !rollout.desired.deleting;
    let members = || outage.members().filter(|(rollout, summary)| counts(rollout) && summary.is_member());
    // Its first write comes with its finalizer, and until then its status would be a guess.
    if node.takeover_pending || members().any(|(rollout, _)| !rollout.desired.has_finalizer) {
        return;
    }
    let statuses: Vec<_> = members().map(|(rollout, summary)| summary.status(&rollout.desired, false)).collect();
    use Status::{Blocked, Complete, Erroring, InProgress, Paused, Unknown, Waiting};
    let status = [Erroring, Blocked, InProgress, Paused, Waiting, Unknown, Complete]
        .into_iter()
        .find(|it| statuses.contains(it));
    draft.set_label(keys::STATUS, status.map(Status::as_str));
    if status == Some(Complete) {
        draft.set_label(keys::BOOTSTRAPPED, Some(keys::TRUE));
        if draft.annotation(keys::BOOTSTRAPPED_AT).is_none() {
            draft.set_annotation(keys::BOOTSTRAPPED_AT, Some(&time::whole_seconds(now).to_string()));
        }
    }
}
