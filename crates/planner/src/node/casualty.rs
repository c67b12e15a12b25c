//! Watching a changed node, and calling it a casualty.

use jiff::SignedDuration;

use super::{context::Context, plan::NodePlan};
use crate::{
    event::EventKind,
    record::{Casualty, Change, Phase, Slot},
    stored::StoredState,
    summary::{Activity, NodeSummary},
    time,
};

/// How long a node may take to be Ready after an interrupt of ours: between this and a third more.
const SETTLING: SignedDuration = SignedDuration::from_mins(15);

/// Opens the change with its first stage, and starts the watch when the work has ended.
pub(super) fn follow_change(cx: &Context, stored: &mut StoredState, before: &NodeSummary) {
    let record = &mut stored.record;
    let is_at_work = record.is_in_flight() || (record.outage.is_some() && record.phase >= Phase::Changing);
    if is_at_work && !record.is_changing() {
        // Work that an earlier operator began is no excuse.
        let is_first_step = before.lifecycle.activity == Activity::None && before.lifecycle.phase != Phase::Verifying;
        let excused = is_first_step && cx.node.ailment().is_some() && !cx.node.is_silent();
        record.change = Some(Change { since: cx.now, revision: cx.desired.revision, excused, ..Change::default() });
    }
    let (disrupts, is_in_flight) = (record.slot.as_ref().is_some_and(Slot::disrupts), record.is_in_flight());
    let Some(change) = record.change.as_mut().filter(|change| change.watched_until.is_none()) else { return };
    change.disrupts |= disrupts;
    if is_in_flight && change.revision != cx.desired.revision {
        (change.since, change.revision) = (cx.now, cx.desired.revision);
    }
    if !is_in_flight && record.slot.is_none() && record.outage.is_none() {
        change.watched_until = Some(time::after(cx.now, cx.desired.watch()));
    }
}

/// A casualty stays one until it recovers, is ignored or retried, or the work changes.
pub(super) fn judge(cx: &Context, stored: &mut StoredState, before: &NodeSummary, plan: &mut NodePlan) {
    if stored.record.casualty.as_ref().is_some_and(|it| it.revision != cx.desired.revision) {
        stored.excuse();
    }
    let ailment = ailment(cx, stored, before, plan);
    let record = &mut stored.record;
    let has_failed = record.runs().any(|(.., run)| run.has_given_up())
        || record.verification.as_ref().is_some_and(|it| it.timed_out);
    let was_ours = record.slot.is_some() || record.change.is_some() || record.casualty.is_some();
    if cx.desired.deleting || cx.node.is_ignored() || !was_ours || !(has_failed || ailment.is_some()) {
        record.casualty = None;
        return;
    }
    if let (None, Some(ailment)) = (&record.casualty, ailment) {
        let note = format!("node [{}] {ailment} under [nodewright:{}]", cx.node.name, cx.desired.name);
        cx.event(plan, EventKind::CASUALTY, &note);
    }
    let disrupts = record.slot.as_ref().map_or(record.change.as_ref().is_some_and(|it| it.disrupts), Slot::disrupts);
    let new = Casualty { since: cx.now, revision: cx.desired.revision, disrupts, ailment: String::new() };
    ailment.unwrap_or_default().clone_into(&mut record.casualty.get_or_insert(new).ailment);
}

/// What ails the node, if the change has to answer for it.
fn ailment(cx: &Context, stored: &mut StoredState, before: &NodeSummary, plan: &mut NodePlan) -> Option<&'static str> {
    let is_interrupted = stored.record.is_interrupting()
        || stored.record.inherited.is_some()
        || cx.outage.others(cx.rollout).chain([before]).any(|it| it.lifecycle.activity == Activity::Interrupt);
    let was_casualty = stored.record.casualty.is_some();
    let change = stored.record.change.as_mut()?;
    let Some(ailment) = cx.node.ailment() else {
        (change.excused, change.settles_by) = (false, None);
        return None;
    };
    let is_watched = change.watched_until.is_none_or(|until| cx.now < until && !cx.node.is_leaving());
    if change.excused || !(is_watched || was_casualty) {
        return None;
    }
    if was_casualty {
        return Some(ailment);
    }
    if is_interrupted && change.settles_by.is_none_or(|by| by < time::after(cx.now, SETTLING)) {
        change.settles_by = Some(time::after(cx.now, SETTLING + SETTLING / 3));
    }
    let settles_by = change.settles_by.filter(|by| *by > cx.now);
    settles_by.into_iter().for_each(|by| plan.wake_by(by));
    settles_by.is_none().then_some(ailment)
}
