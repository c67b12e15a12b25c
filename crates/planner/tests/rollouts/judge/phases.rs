//! A node is in one phase, which its marks agree with, and never waits without a reason.

use nodewright_planner::{Cache, hold::Cause, observed::NodeWrightView};
use nodewright_types::keys;

use super::{disruption::halts, is_ignored, is_ready};
use crate::sim::{Node, Record, Sim};

impl Sim {
    /// The operator has caught up. Of all the invariants only this one asks it, since its reasons are what is judged.
    pub fn judge_rest(&self, cache: &Cache) {
        for (name, view) in &self.api.state.node_wrights {
            let rollout = cache.world().rollout(name).unwrap_or_else(|| panic!("wake-up: {name} is forgotten"));
            for (node_name, node) in &self.api.state.nodes {
                assert!(cache.world().node(node_name).is_some(), "wake-up: {node_name} is forgotten");
                let record = node.records.get(name);
                let is_unfinished = record.is_some_and(|it| it.slot.is_some() || node.has_begun(name))
                    || rollout.summary(node_name).is_some_and(|summary| summary.is_outstanding());
                if let Some(record) = record {
                    judge_phase(node, view, record);
                }
                if is_unfinished && !record.is_some_and(Record::has_launched_run) {
                    let holds = cache.world().holds(rollout, node_name);
                    let has_reason = holds.iter().any(|hold| hold.cause != Cause::SlotFree);
                    assert!(has_reason, "hold: {node_name} waits for {name} with {holds:?} in {record:?}");
                }
            }
        }
    }
}

fn judge_phase(node: &Node, view: &NodeWrightView, record: &Record) {
    let (name, annotations) = (&view.name, &node.view.annotations);
    let (has_slot, has_begun, owns_cordon) =
        (record.slot.is_some(), node.has_begun(name), annotations.contains(&keys::cordon(name)));
    // With an invalid spec or damaged state nothing is written, so the marks are those of an earlier moment.
    let is_frozen = view.spec.priority == Some(0) || annotations.get(&keys::node_state(name)) == Some("{");
    let is_left_alone = is_frozen || halts(view) || is_ignored(node);
    let is_for_drain = has_begun || record.slot.as_ref().is_some_and(|slot| slot.drains);
    let is_kept_closed = node.view.unschedulable || is_left_alone || !has_slot;
    let is_engaged = has_slot || has_begun || (owns_cordon && is_left_alone);
    // A cordon outlasts its reason only on a node that could not serve.
    let is_open = !owns_cordon || !is_ready(node) || is_left_alone;
    let agrees = match record.phase.as_deref().unwrap_or("Idle") {
        "Idle" | "Watched" => !has_slot && !has_begun && is_open,
        "Preparing" => is_engaged && !has_begun && (is_open || record.slot.as_ref().is_some_and(|slot| slot.joined)),
        "Waiting" => is_engaged && is_kept_closed,
        "Draining" => has_begun && is_kept_closed,
        "Changing" | "Verifying" => is_engaged && if is_for_drain { is_kept_closed } else { is_open },
        _ => false,
    };
    let is_verifying = record.phase.as_deref() == Some("Verifying");
    assert!(
        agrees && record.verification.is_some() == is_verifying,
        "phase: {} (unschedulable: {}, owned: {owns_cordon}) has for {name} {record:?}",
        node.view.name,
        node.view.unschedulable
    );
}
