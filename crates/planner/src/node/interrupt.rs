//! The one interrupt that serves a node's packages, and when it counts as done.

use jiff::SignedDuration;
use nodewright_types::{Stage, State};

use super::{
    attempts::{self, Subject},
    context::Context,
    gates,
    plan::{NewPod, NodePlan},
};
use crate::{
    event::EventKind,
    observed::{PackagePod, Trouble},
    record::{InterruptRun, Purpose, Run},
    stored::StoredState,
    time,
    work::{self, Task, Work},
};

/// A shutdown kills the Pod that asked for it, so a failed reboot Pod is believed only if the node stays up this long.
const SHUTDOWN_ALLOWANCE: SignedDuration = SignedDuration::from_mins(2);

/// Bounds the wait for a new boot ID where stages have no deadline.
pub(super) const LONGEST_REBOOT: SignedDuration = SignedDuration::from_hours(1);

pub(super) fn follow(cx: &Context, stored: &mut StoredState, plan: &mut NodePlan) {
    let Some(mut it) = stored.record.interrupt.take() else { return };
    let Some((version, stage)) = it.members.get(&it.owner).cloned() else { return };
    let pod = cx.pod_of(&it.run);
    let ends_with_boot = it.is_reboot() || it.parked.is_some();
    if if ends_with_boot { cx.node.has_booted_since(&it.boot_id) } else { pod.is_some_and(PackagePod::has_succeeded) } {
        attempts::time_stage(cx, &it.run, stage.as_str(), true, plan);
        return stored.pass_interrupt(&it, ends_with_boot.then(|| time::whole_seconds(cx.now)));
    }
    let shown = stored.state.get(&it.owner, &version).map(|entry| (entry.stage, entry.state));
    let is_ours = shown == Some((stage, it.run.shown().0));
    let is_retried = it.run.failures > 0 && shown == Some((stage, State::InProgress));
    if is_retried {
        let launched = it.run.is_launched().then_some(it.run.state);
        it.run.start_over();
        it.run.state = launched.unwrap_or_default();
    }
    let (trouble, timeout) = (pod.and_then(|pod| believed_trouble(cx, &it, pod, plan)), timeout_of(cx, &it));
    let subject =
        Subject { package: &it.owner, version: &version, purpose: Purpose::Interrupt(&it.interrupt), timeout };
    attempts::follow(cx, &mut it.run, subject, trouble, plan);
    if let (Some(entry), true) = (stored.state.get_mut(&it.owner, &version), is_ours || is_retried) {
        (entry.state, entry.restarts) = it.run.shown();
    }
    stored.record.interrupt = Some(it);
}

fn timeout_of(cx: &Context, interrupt: &InterruptRun) -> Option<SignedDuration> {
    cx.timeout_of(&interrupt.owner).or(interrupt.is_reboot().then_some(LONGEST_REBOOT))
}

fn believed_trouble(cx: &Context, interrupt: &InterruptRun, pod: &PackagePod, plan: &mut NodePlan) -> Option<Trouble> {
    let trouble = pod.trouble()?;
    let (true, Trouble::Failed(_) | Trouble::Disrupted(_)) = (interrupt.is_reboot(), &trouble) else {
        return Some(trouble);
    };
    let believed_from = time::after(pod.finished_at(), SHUTDOWN_ALLOWANCE);
    if pod.has_started() && cx.now < believed_from {
        plan.wake_by(believed_from);
        return None;
    }
    cx.node.is_ready().then_some(trouble)
}

/// An interrupt that may be under way is seen to its end, whatever has changed: the host goes down regardless.
pub(super) fn drop_stale(cx: &Context, stored: &mut StoredState, work: &Work) {
    let Some(mut it) = stored.record.interrupt.take() else { return };
    if gates::has_reopened(cx, stored) {
        attempts::withdraw_if_stuck(cx, &mut it.run);
    }
    let cannot_start = cx.pod_of(&it.run).is_some_and(|pod| !pod.has_started() && pod.trouble().is_some());
    if !it.run.is_launched() || cannot_start {
        let is_same = |wanted: &InterruptRun| (&wanted.interrupt, &wanted.members) == (&it.interrupt, &it.members);
        let Some((_, owner)) = work.interrupt().filter(|(wanted, _)| is_same(wanted)) else { return };
        let inputs = cx.pod_context(stored, owner.name, &owner.package).interrupt_inputs();
        if inputs != it.run.inputs {
            it.run.start_over();
            (it.run.attempt, it.run.inputs) = (it.run.attempt.wrapping_add(1), inputs);
        }
    }
    stored.record.interrupt = Some(it);
}

/// Whether it needs a Pod, no stage of this NodeWright runs, and no package is on its way to the same interrupt.
pub(super) fn is_due(cx: &Context, stored: &StoredState, work: &Work) -> bool {
    let Some((wanted, _)) = work.interrupt() else { return false };
    let run_of = |task: &Task| stored.package(task.name).run.as_ref().map(|it| &it.run);
    let is_on_its_way = |task: &Task| {
        let is_before_interrupt = !task.stage.is_interrupt() && task.stage != Stage::PostInterrupt;
        is_before_interrupt && task.interrupt.is_some() && !run_of(task).is_some_and(Run::has_given_up)
    };
    stored.record.interrupt.as_ref().is_none_or(|it| it.members == wanted.members && attempts::is_due(cx, &it.run))
        && !work.runnable().any(is_on_its_way)
        && !work.0.iter().filter_map(run_of).any(Run::is_launched)
}

pub(super) fn start(cx: &Context, stored: &mut StoredState, work: &Work, plan: &mut NodePlan) {
    let Some((wanted, owner)) = work.interrupt() else { return };
    let is_new = stored.record.interrupt.as_ref().is_none_or(|it| it.parked.is_some());
    let mut it = stored.record.interrupt.take().unwrap_or_else(|| begin(cx, stored, wanted, owner));
    if is_new {
        let (node, type_, version) = (&cx.node.name, it.interrupt.type_, &owner.package.version);
        let note = format!("Interrupting node [{node}] with [{type_}] for package [{}:{version}]", owner.name);
        cx.event(plan, EventKind::INTERRUPTING, &note);
    }
    it.parked = None;
    let timeout = timeout_of(cx, &it);
    attempts::launch(cx, &mut it.run, timeout, plan);
    let copy = Some(stored.package(owner.name).copy).filter(|copy| *copy != 0);
    let pod = cx.pod_context(stored, owner.name, &owner.package).interrupt_pod(&it, owner.stage, copy);
    plan.create(NewPod { run: it.run.pod_key(), pod });
    store(stored, it);
}

/// Records the interrupt with no Pod, so that another NodeWright's reboot completes it.
pub(super) fn park(cx: &Context, stored: &mut StoredState, work: &Work) {
    if let (None, Some((wanted, owner))) = (&stored.record.interrupt, work.interrupt()) {
        let it = begin(cx, stored, wanted, owner);
        store(stored, InterruptRun { parked: Some(cx.now), ..it });
    }
}

fn store(stored: &mut StoredState, it: InterruptRun) {
    for (name, (version, stage)) in &it.members {
        if let Some(entry) = stored.state.get_mut(name, version) {
            entry.stage = *stage;
            (entry.state, entry.restarts) = if *name == it.owner { it.run.shown() } else { (State::Skipped, 0) };
        }
    }
    stored.record.interrupt = Some(it);
}

fn begin(cx: &Context, stored: &mut StoredState, wanted: InterruptRun, owner: &Task) -> InterruptRun {
    // What the entries owe must not be lost when they leave the config stage.
    for (name, (version, _)) in &wanted.members {
        let package = cx.desired.spec.packages.get(name);
        let owes_own = package.is_some_and(|package| work::owes_own_interrupt(name, package, stored));
        if let Some(entry) = stored.state.get_mut(name, version).filter(|entry| !entry.stage.is_uninstall()) {
            entry.interrupt_pending = owes_own;
        }
    }
    let id = stored.record.next_run_id(cx.now);
    let inputs = cx.pod_context(stored, owner.name, &owner.package).interrupt_inputs();
    InterruptRun { run: Run { id, inputs, ..Run::default() }, boot_id: cx.node.boot_id.clone(), ..wanted }
}
