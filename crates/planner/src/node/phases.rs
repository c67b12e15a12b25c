//! The lifecycle: one step function for each phase.
//!
//! ```text
//! Idle -> Preparing -> Waiting -> Draining -> Changing -> Verifying -> Watched
//!         in service   |------------------ cordoned -----------------|  in service
//! ```
//!
//! A step makes a named transition, does its phase's work, or returns the [`Hold`] of the first gate that is shut.

use jiff::SignedDuration;

use super::{
    checks,
    context::Context,
    drain, gates, health, interrupt,
    plan::NodePlan,
    preflight, sharing,
    slot::{self, Review},
    stages,
};
use crate::{
    event::EventKind,
    hold::{Cause, Hold},
    record::Phase,
    stored::StoredState,
    time,
    work::{Need, Task, Work},
};

/// More than the longest way through the phases in one plan.
const MOST_TRANSITIONS: usize = 12;

/// How often a deletion looks again at a node that is down while others have yet to uninstall.
const DELETION_RECHECK: SignedDuration = SignedDuration::from_secs(30);

/// What a step did, unless it is held.
enum Stepped {
    /// It made a transition, so the next phase's step follows.
    Moved,
    /// Its work goes on, or it has none. Or it is halted, barred or in line, which needs no record on the Node.
    Stays,
}

use Stepped::{Moved, Stays};

type Step = fn(&Context, &Work, &mut StoredState, &mut NodePlan) -> Result<Stepped, Hold>;

/// Steps until the phase stays. Returns what it then waits for.
pub(super) fn run(cx: &Context, work: &Work, stored: &mut StoredState, plan: &mut NodePlan) -> Option<Hold> {
    for _ in 0..MOST_TRANSITIONS {
        if slot::review(cx, stored, plan) == Review::HandingBack {
            return (!stored.record.is_in_flight()).then(|| Cause::OtherPod.into());
        }
        let step: Step = match stored.record.phase {
            Phase::Idle => idle,
            Phase::Preparing => preparing,
            Phase::Waiting => waiting,
            Phase::Draining => draining,
            Phase::Changing => changing,
            Phase::Verifying => verifying,
            Phase::Watched => watched,
        };
        match step(cx, work, stored, plan) {
            Ok(Moved) => {}
            Ok(Stays) => break,
            Err(hold) => return Some(hold),
        }
    }
    None
}

fn idle(cx: &Context, work: &Work, stored: &mut StoredState, plan: &mut NodePlan) -> Result<Stepped, Hold> {
    if stored.record.slot.is_some() {
        stored.prepare();
        return Ok(Moved);
    }
    if stored.cordon && !cx.node.is_ignored() {
        gates::may_uncordon(cx, stored)?;
    }
    if cx.rollout.next_up.contains(&cx.node.name) && !cx.desired.is_halted() && cx.summary(stored).wants_slot() {
        preflight::pass(cx, work, stored, plan)?;
    }
    Ok(Stays)
}

fn preparing(cx: &Context, work: &Work, stored: &mut StoredState, plan: &mut NodePlan) -> Result<Stepped, Hold> {
    if cx.desired.is_halted() {
        return Ok(Stays);
    }
    checks::have_answered_before_install(cx, stored)?;
    gates::devices_are_listed(cx)?;
    if !stored.record.has_drain_slot() {
        stored.change();
        return Ok(Moved);
    }
    if !preflight::pass(cx, work, stored, plan)? {
        return Ok(Stays);
    }
    gates::domain_is_prepared(cx, stored)?;
    stored.await_drain();
    Ok(Moved)
}

fn waiting(cx: &Context, work: &Work, stored: &mut StoredState, plan: &mut NodePlan) -> Result<Stepped, Hold> {
    if work.need() != Need::Drain {
        stored.change();
        return Ok(Moved);
    }
    if stored.record.is_queued() {
        gates::no_protected_pod_is_known(cx, stored)?;
        return Err(Cause::Queued.into());
    }
    // The spec may have been edited while the node waited.
    if !gates::may_work(cx, stored)? || !preflight::pass(cx, work, stored, plan)? {
        return Ok(Stays);
    }
    if start_harmless(cx, work, stored, plan)?.is_none() {
        return Ok(Stays);
    }
    gates::no_protected_pod_is_known(cx, stored)?;
    gates::cordon_is_stored(cx, stored)?;
    let Some(workloads) = drain::look_at_pods(cx, plan)? else { return Ok(Stays) };
    if stored.record.outage.is_none() {
        gates::devices_are_listed(cx)?;
        if !slot::count_again(cx, stored, workloads)? {
            return Ok(Moved);
        }
        plan.require_fresh_reads(&cx.desired.name);
    }
    stored.begin_drain(cx.node, cx.now);
    Ok(Moved)
}

fn draining(cx: &Context, work: &Work, stored: &mut StoredState, plan: &mut NodePlan) -> Result<Stepped, Hold> {
    if work.need() != Need::Drain {
        stored.change();
        return Ok(Moved);
    }
    gates::protected_pods_are_listed(cx)?;
    if gates::may_work(cx, stored) == Ok(true) && gates::is_still_closed(cx, stored) {
        start_harmless(cx, work, stored, plan)?;
        match drain::look_at_pods(cx, plan) {
            Ok(None) => return Ok(Stays),
            Ok(Some(workloads)) => {
                drain::evict(cx, stored, workloads, plan)?;
                stored.end_drain();
                return Ok(Moved);
            }
            Err(_) => {}
        }
    }
    // Nothing may be evicted now. A drain that has timed out stays so; any other starts afresh later.
    if stored.record.has_drain_timed_out() && stored.drain_start.is_some() {
        return Err(drain::hold(cx, stored));
    }
    stored.await_drain();
    Ok(Moved)
}

fn changing(cx: &Context, work: &Work, stored: &mut StoredState, plan: &mut NodePlan) -> Result<Stepped, Hold> {
    if work.need() == Need::Nothing {
        if gates::is_left_alone(cx) || stored.record.is_in_flight() {
            return Ok(Stays);
        }
        gates::own_pods_have_ended(cx, stored)?;
        stored.verify(cx.now);
        return Ok(Moved);
    }
    if !gates::may_work(cx, stored)? {
        return Ok(Stays);
    }
    let Some(disruptive) = start_harmless(cx, work, stored, plan)? else { return Ok(Stays) };
    // Whatever was found before, nothing disruptive starts on the word of a cache.
    let Some(workloads) = cx.fresh_workloads(plan) else { return Ok(Stays) };
    gates::protected_pods_are_listed(cx)?;
    if stored.record.outage.is_none() || !gates::is_still_closed(cx, stored) || !drain::is_drained(cx, workloads) {
        stored.await_drain();
        return Ok(Moved);
    }
    match disruptive {
        Disruptive::Stages(tasks) => tasks.into_iter().for_each(|task| stages::start(cx, stored, task, plan)),
        Disruptive::Interrupt => {
            let is_reboot = work.interrupt().is_some_and(|(it, _)| it.is_reboot());
            sharing::await_shared_reboot(cx, stored, is_reboot).inspect_err(|_| interrupt::park(cx, stored, work))?;
            gates::domain_is_drained(cx, stored)?;
            if is_reboot {
                gates::volumes_have_detached(cx, stored, workloads)?;
            }
            interrupt::start(cx, stored, work, plan);
        }
    }
    Ok(Stays)
}

fn verifying(cx: &Context, work: &Work, stored: &mut StoredState, plan: &mut NodePlan) -> Result<Stepped, Hold> {
    if work.need() != Need::Nothing || gates::is_left_alone(cx) {
        stored.change();
        return Ok(Moved);
    }
    let was_changed = stored.record.outage.is_some() || stored.record.is_changing();
    // A deletion must finish, so it waits for a node only while another has yet to uninstall.
    let is_awaited = !cx.desired.deleting || cx.rollout.members().any(|(_, other)| other.wants_slot());
    if cx.desired.deleting && is_awaited {
        plan.wake_by(time::after(cx.now, DELETION_RECHECK));
        gates::survived_uninstall(cx, stored)?;
    } else if was_changed && !cx.desired.deleting {
        health::verify(cx, stored, plan)?;
    }
    if was_changed && is_awaited && cx.node.is_control_plane() && !gates::is_excused(cx, stored) {
        let Some(workloads) = cx.workloads.or_else(|| cx.fresh_workloads(plan)) else { return Ok(Stays) };
        gates::static_pods_are_ready(workloads).inspect_err(|_| plan.watches_workloads = true)?;
    }
    if stored.cordon {
        gates::may_uncordon(cx, stored)?;
    }
    gates::domain_is_done(cx, stored)?;
    if stored.record.outage.is_some() {
        cx.event(plan, EventKind::BACK_IN_SERVICE, &format!("NodeWright [{}] complete.", cx.desired.name));
    }
    health::note_missing_drivers(cx, stored, plan);
    stored.return_to_service();
    slot::stamp_ending(cx, stored);
    Ok(Moved)
}

fn watched(cx: &Context, work: &Work, stored: &mut StoredState, plan: &mut NodePlan) -> Result<Stepped, Hold> {
    idle(cx, work, stored, plan)
}

/// Work that is due, and needs the node empty.
enum Disruptive<'w> {
    Stages(Vec<&'w Task<'w>>),
    Interrupt,
}

/// Starts the stages that need no drain, and returns what does.
fn start_harmless<'w>(
    cx: &Context,
    work: &'w Work,
    stored: &mut StoredState,
    plan: &mut NodePlan,
) -> Result<Option<Disruptive<'w>>, Hold> {
    let (due, waits) = stages::due(cx, stored, work);
    let (disruptive, harmless): (Vec<_>, Vec<_>) = due.into_iter().partition(|task| stages::needs_drain(stored, task));
    harmless.into_iter().for_each(|task| stages::start(cx, stored, task, plan));
    if !disruptive.is_empty() {
        return Ok(Some(Disruptive::Stages(disruptive)));
    }
    waits.map_or(Ok(()), Err)?;
    if !interrupt::is_due(cx, stored, work) {
        return Ok(None);
    }
    gates::may_interrupt(cx, stored)?;
    Ok(Some(Disruptive::Interrupt))
}
