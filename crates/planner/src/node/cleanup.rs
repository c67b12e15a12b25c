//! Leaving a node, when the NodeWright is deleted or no longer selects it.

use nodewright_types::keys::{self, NodeCondition, NodeKey, Prefix};

use super::{context::Context, interrupt::LONGEST_REBOOT, outage, plan::NodePlan};
use crate::{
    observed::PackagePod,
    patch::Draft,
    record::{InterruptRun, RunState},
    stored::{self, StoredState},
    summary::{Activity, Lifecycle, NodeSummary},
    time,
};

pub(super) fn may_leave(cx: &Context, summary: &NodeSummary) -> bool {
    let is_leaving = match cx.desired.deleting {
        true => !summary.owes_uninstall(cx.desired) && (summary.is_ignored() || !summary.is_engaged()),
        false => !summary.is_member(),
    };
    // A grant is forgotten only once the Node has acknowledged it.
    is_leaving && summary.lifecycle.activity != Activity::Interrupt && cx.rollout.grant(&cx.node.name).is_none()
}

/// What is installed stays on record, so that a NodeWright of the same name repeats nothing.
pub(super) fn leave(cx: &Context, mut stored: StoredState, draft: &mut Draft, plan: &mut NodePlan) {
    let name = &*cx.desired.name;
    if std::mem::take(&mut stored.cordon) {
        outage::uncordon(draft, name, cx.world.settings.claim_on(cx.node).is_some());
    }
    stored.abandon();
    stored.write(draft, name);
    remove_marks(draft, name);
    // A node that loses its labels as it boots must remember its reboots, or it would repeat them for ever.
    let awaits_reapply = !cx.desired.deleting && stored.record.packages.values().any(|it| it.owed.is_reapplying());
    if stored.state.is_empty() && !awaits_reapply {
        for key in [NodeKey::NodeState, NodeKey::Version, NodeKey::Record, NodeKey::History] {
            draft.set_annotation(&key.key(Prefix::Current, name), None);
        }
    }
    // It may only seem to have vanished.
    if cx.desired.uid.is_empty() {
        plan.require_fresh_reads(&cx.desired.name);
    }
}

/// State that cannot be read is left for someone to look at.
pub(super) fn leave_unreadable(
    cx: &Context,
    summary: NodeSummary,
    draft: &mut Draft,
    plan: &mut NodePlan,
) -> NodeSummary {
    let name = &*cx.desired.name;
    let record = stored::parse_record(cx.node, name).ok().flatten();
    // The host goes down whatever has become of its state, so its cordon stays until then.
    if let Some(until) = record.as_ref().and_then(|it| under_way_until(cx, it.interrupt.as_ref()?)) {
        plan.wake_by(until);
        return summary;
    }
    if summary.lifecycle.cordon {
        outage::uncordon(draft, name, cx.world.settings.claim_on(cx.node).is_some());
    }
    let kept = record.and_then(|record| {
        let mut stored = StoredState { record, ..StoredState::default() };
        stored.abandon();
        serde_json::to_string(&stored.record).ok()
    });
    if kept.is_some() || summary.lifecycle.slot.is_some() {
        draft.set_annotation(&keys::record(name), kept.as_deref());
    }
    remove_marks(draft, name);
    NodeSummary { lifecycle: Lifecycle::default(), ..summary }
}

fn under_way_until(cx: &Context, interrupt: &InterruptRun) -> Option<jiff::Timestamp> {
    let RunState::Launched(since) = interrupt.run.state else { return None };
    let is_running = |pod: &PackagePod| pod.run.is_some_and(|(id, _)| id == interrupt.run.id) && !pod.is_finished();
    let is_under_way =
        if interrupt.is_reboot() { !cx.node.has_booted_since(&interrupt.boot_id) } else { cx.pods().any(is_running) };
    let until = time::after(since, LONGEST_REBOOT);
    (is_under_way && until > cx.now).then_some(until)
}

fn remove_marks(draft: &mut Draft, node_wright: &str) {
    for key in [NodeKey::Status, NodeKey::Cordon, NodeKey::DrainStart, NodeKey::DrainBlocked, NodeKey::Verify] {
        draft.set_annotation(&key.key(Prefix::Current, node_wright), None);
    }
    draft.set_label(&keys::status(node_wright), None);
    for condition in NodeCondition::ALL {
        draft.remove_condition(condition.key(Prefix::Current, node_wright));
    }
}
