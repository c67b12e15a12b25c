//! Taking a slot, keeping it, and handing it back.

use super::{context::Context, drain, plan::NodePlan};
use crate::{
    hold::{Cause, Hold},
    observed::Workload,
    record::Phase,
    slots::{batches, domains, recount},
    stored::StoredState,
    summary::NodeSummary,
    time,
    work::Need,
};

/// The grant is acknowledged either way, and taken only if it still fits.
pub(super) fn answer_grant(cx: &Context, stored: &mut StoredState) {
    let Some(grant) = cx.rollout.grant(&cx.node.name).filter(|grant| grant.id > stored.record.granted) else { return };
    let summary = cx.summary(stored);
    stored.record.granted = grant.id;
    let fits = grant.slot.drains == (summary.work.need == Need::Drain)
        && grant.slot.domain.as_deref() == summary.placement.domain.as_deref();
    if fits && summary.wants_slot() && !cx.desired.is_halted() {
        stored.record.slot = Some(grant.slot.clone());
    }
}

#[derive(PartialEq)]
pub(super) enum Review {
    Settled,
    /// The slot goes as soon as nothing runs under it, and nothing more may start.
    HandingBack,
}

/// The transitions that any phase makes when its slot is lost, or is no longer the right one.
pub(super) fn review(cx: &Context, stored: &mut StoredState, plan: &mut NodePlan) -> Review {
    if matches!(stored.record.phase, Phase::Idle | Phase::Watched) && stored.record.slot.is_none() {
        return Review::Settled;
    }
    let is_left_alone = cx.desired.is_halted() || cx.node.is_ignored();
    // A node that was uncordoned while we had to leave it alone is in service, so its next drain is a new one.
    let is_taken_back = is_left_alone && !cx.node.unschedulable && !stored.record.is_interrupting();
    if is_taken_back && stored.record.outage.take().is_some() {
        stored.await_drain();
    }
    if cx.node.is_ignored() {
        stored.record.slot = None;
    }
    let summary = cx.summary(stored);
    if stored.record.slot.is_none() {
        let keeps_cordon = is_left_alone && stored.cordon && cx.node.unschedulable;
        if !summary.has_begun() && !keeps_cordon {
            stored.release();
        }
    } else if !cx.rollout.is_committed(&summary) {
        if must_hand_back(cx, &summary, plan) {
            return hand_back(cx, stored);
        }
        if summary.has_drain_slot() && summary.work.need == Need::Slot && !cx.desired.is_halted() {
            stored.call_off_drain();
        }
    }
    Review::Settled
}

/// For a node that has not passed the point of no return.
fn must_hand_back(cx: &Context, summary: &NodeSummary, plan: &mut NodePlan) -> bool {
    if !summary.placement.selected || cx.world.behind(cx.rollout, &cx.node.name).is_some() {
        return true;
    }
    let Some(slot) = summary.lifecycle.slot.as_ref().filter(|slot| slot.drains) else {
        return summary.work.need == Need::Drain || summary.is_barred();
    };
    if summary.work.need != Need::Drain {
        return false;
    }
    if slot.empty_new {
        // Another NodeWright may have lifted the taint that let the node past the budget.
        return !summary.placement.is_new || domains::is_split(cx.world, cx.rollout, cx.node, summary);
    }
    cx.desired.windows.closes_at(cx.now).into_iter().for_each(|closing| plan.wake_by(closing));
    !cx.desired.windows.is_open(cx.now) || domains::is_split(cx.world, cx.rollout, cx.node, summary)
}

/// Gives up the cordon at once, and the slot when nothing runs under it any more.
fn hand_back(cx: &Context, stored: &mut StoredState) -> Review {
    if cx.is_running(stored) {
        stored.call_off_drain();
        return Review::HandingBack;
    }
    stored.release();
    Review::Settled
}

/// The last look before the point of no return. Returns whether the slot stands; if not, it has been handed back.
pub(super) fn count_again(cx: &Context, stored: &mut StoredState, workloads: &[Workload]) -> Result<bool, Hold> {
    // A slot that was taken in this very plan is counted once it is stored.
    if !cx.rollout.summary(&cx.node.name).is_some_and(NodeSummary::has_drain_slot) {
        return Err(Cause::Cordoning.into());
    }
    let is_empty_new = cx.world.settings.is_behind_taint(cx.node) && drain::is_empty(cx, workloads);
    let was_empty_new = stored.record.is_empty_new();
    stored.record.slot.iter_mut().for_each(|slot| slot.empty_new = is_empty_new);
    if was_empty_new && !is_empty_new {
        // The gates that it was excused from come first.
        return Ok(false);
    }
    let summary = cx.summary(stored);
    let stands =
        cx.rollout.is_committed(&summary) || !recount::is_surplus(cx.world, cx.rollout, &cx.node.name, &summary);
    if !stands {
        hand_back(cx, stored);
    }
    Ok(stands)
}

/// Marks a result for the batch to be judged by.
pub(super) fn stamp_ending(cx: &Context, stored: &mut StoredState) {
    let judged =
        cx.desired.compartments.iter().filter_map(|it| batches::stored(cx.rollout, &it.name)?.evaluated_through);
    let latest = judged.filter_map(|stamp| u64::try_from(stamp).ok()).fold(stored.record.ended, u64::max);
    stored.record.ended = time::stamp_after(latest, cx.now);
}

/// Tells the allocator whether a waiting node is an empty new one, where that makes a difference.
pub(super) fn look_for_emptiness(cx: &Context, summary: &NodeSummary, plan: &mut NodePlan) {
    let desired = cx.desired;
    let matters = !desired.windows.is_empty()
        || desired.spec.topology_key().is_some()
        || desired.compartments.iter().any(|it| it.budget.is_none());
    let is_waiting = summary.placement.is_new && summary.wants_slot() && summary.work.need == Need::Drain;
    let is_known = cx.rollout.emptiness.contains_key(&cx.node.name);
    if matters && is_waiting && !is_known && !desired.is_halted() {
        let workloads = cx.fresh_workloads(plan);
        plan.emptiness.extend(workloads.map(|workloads| (desired.name.clone(), drain::is_empty(cx, workloads))));
    }
}
