//! Taking a slot, keeping it, and handing it back.

use super::{context::Context, emptiness, plan::NodePlan};
use crate::{
    hold::{Cause, Hold},
    observed::Workload,
    record::{Phase, Slot},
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
    let Some(slot) = &grant.slot else {
        if summary.lifecycle.slot.is_some() && !cx.rollout.is_committed(&summary) {
            stored.record.yielded |= summary.is_queued();
            hand_back(cx, stored);
        }
        return;
    };
    let fits = slot.drains == (summary.work.need == Need::Drain)
        && slot.domain.as_deref() == summary.placement.domain.as_deref()
        && cx.rollout.stop(&cx.node.name, &summary, &slot.compartment).is_none();
    let changes_place = summary.has_drain_slot() && !cx.rollout.is_committed(&summary);
    if fits && (summary.wants_slot() || changes_place) && !cx.desired.is_halted() {
        stored.record.yielded &= slot.queued;
        stored.record.slot = Some(slot.clone());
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
    if cx.node.is_ignored() || is_slot_wasted(cx, stored) {
        stored.record.slot = None;
    }
    emptiness::follow(cx, stored, plan);
    let summary = cx.summary(stored);
    if stored.record.slot.is_none() {
        let keeps_cordon = is_left_alone && stored.cordon && cx.node.unschedulable;
        if !summary.has_begun() && !keeps_cordon {
            stored.release();
        }
    } else if !summary.has_begun() && cannot_begin(cx, &summary) {
        return hand_back(cx, stored);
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

/// Whether the node is down through no fault of the change, so that its slot would hold up the others for nothing.
fn is_slot_wasted(cx: &Context, stored: &StoredState) -> bool {
    let record = &stored.record;
    let is_excused = record.change.as_ref().is_some_and(|it| it.excused && it.watched_until.is_none());
    let is_untouched = !record.is_changing() && !record.is_in_flight() && record.phase < Phase::Changing;
    let is_down = cx.node.is_silent() && !record.is_interrupting() && !awaits_its_turn(cx, record.slot.as_ref());
    is_down && record.casualty.is_none() && (is_excused || is_untouched)
}

/// Whether it has joined the outage of another NodeWright, whose reboot silences and taints the node for a while.
fn awaits_its_turn(cx: &Context, slot: Option<&Slot>) -> bool {
    slot.is_some_and(|slot| slot.joined) && cx.outage.others(cx.rollout).any(|it| it.has_begun() && !it.is_troubled())
}

/// What takes the slot even from a node whose domain has begun without it.
fn cannot_begin(cx: &Context, summary: &NodeSummary) -> bool {
    let is_shut_out = summary.lifecycle.slot.as_ref().is_some_and(|slot| slot.joined)
        && cx.world.kept_out_by(cx.rollout, &cx.node.name).is_some();
    is_shut_out || (summary.is_claimed() && !summary.lifecycle.is_changing)
}

/// For a node that has not passed the point of no return.
fn must_hand_back(cx: &Context, summary: &NodeSummary, plan: &mut NodePlan) -> bool {
    let Some(slot) = summary.lifecycle.slot.as_ref() else { return false };
    // What a change does to its node, be it a taint or a label, never frees the slot for the next one.
    let is_changing = summary.lifecycle.is_changing;
    if is_changing && (summary.work.need == Need::Nothing || summary.is_barred()) {
        return false;
    }
    let is_deselected = !summary.placement.selected && !(is_changing && summary.is_troubled());
    let is_stopped = !summary.lifecycle.failed && cx.rollout.stop(&cx.node.name, summary, &slot.compartment).is_some();
    if is_deselected || is_stopped || (summary.is_barred() && !awaits_its_turn(cx, Some(slot))) {
        return true;
    }
    let is_kept_out = cx.world.kept_out_by(cx.rollout, &cx.node.name).is_some();
    if !slot.drains || summary.work.need != Need::Drain {
        let is_untried = slot.is_outdated(cx.desired.revision) && !summary.is_troubled();
        return is_kept_out || is_untried || slot.queued || summary.work.need == Need::Drain;
    }
    let is_split = || domains::is_split(cx.world, cx.rollout, cx.node, summary);
    if slot.empty_new {
        // Another NodeWright may have lifted the taint that let the node past the budget.
        return is_kept_out || !summary.placement.is_new || is_split();
    }
    cx.desired.windows.closes_at(cx.now).into_iter().for_each(|closing| plan.wake_by(closing));
    // A cordon that waits out a job outlasts what happens elsewhere: lifting it would let the next job in.
    let is_idle = cx.world.knows_protected(cx.rollout) && !cx.is_busy();
    let is_stranded = slot.queued && cx.desired.is_halted();
    !cx.desired.windows.is_open(cx.now) || (is_idle && (is_kept_out || is_stranded || is_split()))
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
    if !cx.rollout.summary(&cx.node.name).is_some_and(|it| it.has_drain_slot() && !it.is_queued()) {
        return Err(Cause::Cordoning.into());
    }
    let is_empty_new = emptiness::is_empty_new(cx, workloads);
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
