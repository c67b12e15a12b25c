//! Deadlines, backoff and giving up, for runs of every purpose.

use jiff::{SignedDuration, Timestamp};
use nodewright_types::duration;

use super::{
    context::Context,
    plan::{NodePlan, PodRef, Timing},
};
use crate::{
    event::EventKind,
    hold::Failure,
    observed::{PackagePod, Trouble},
    record::{Purpose, Run, RunState},
    stored::StoredState,
    time,
};

const FIRST_FAILURE_BACKOFF: SignedDuration = SignedDuration::from_secs(5);
const FIRST_SETBACK_BACKOFF: SignedDuration = SignedDuration::from_secs(1);
const LONGEST_BACKOFF: SignedDuration = SignedDuration::from_mins(5);

/// What a run is about.
#[derive(Clone, Copy)]
pub(super) struct Subject<'s> {
    pub package: &'s str,
    pub version: &'s str,
    pub purpose: Purpose<'s>,
    pub timeout: Option<SignedDuration>,
}

/// Moves a run on by what has become of its Pod, short of success.
pub(super) fn follow(cx: &Context, run: &mut Run, subject: Subject, trouble: Option<Trouble>, plan: &mut NodePlan) {
    if follow_boot(cx, run, subject, plan) {
        return;
    }
    let pod = cx.pod_of(run);
    let since = match run.state {
        RunState::Launched(since) => since,
        // Tried often enough, a flaky device would pass.
        RunState::GaveUp { .. } if subject.purpose == Purpose::Test => return,
        RunState::GaveUp { at, pod_kept } => return retry_if_asked(cx, run, at, pod_kept),
        // Its creation seemed to fail, but did not.
        _ if pod.is_some() => cx.now,
        _ => return,
    };
    run.state = RunState::Launched(since);
    let refusal = if pod.is_none() { cx.world.pod_refusal(&cx.node.name, run.pod_key()) } else { None };
    match trouble.or(refusal.map(|cause| Trouble::Disrupted(cause.to_owned()))) {
        Some(Trouble::Failed(cause)) => return fail(cx, run, subject, Failure::Failed(cause), false, plan),
        Some(Trouble::Disrupted(cause)) => return set_back(run, cause, cx.now),
        // The kubelet words these differently from one try to the next. The first wording stands.
        Some(Trouble::CannotPull(cause)) if !matches!(run.failure, Some(Failure::CannotPull(_))) => {
            cx.event(plan, EventKind::CANNOT_PULL, &format!("{}: {cause}", describe(cx, subject)));
            run.failure = Some(Failure::CannotPull(cause));
        }
        Some(Trouble::CannotStart(cause)) if !matches!(run.failure, Some(Failure::CannotRun(_))) => {
            run.failure = Some(Failure::CannotRun(cause));
        }
        None if pod.is_some_and(|pod| pod.has_started()) => {
            run.failure.take_if(|failure| !matches!(failure, Failure::Failed(_)));
        }
        _ => {}
    }
    let Some(timeout) = subject.timeout else { return };
    if cx.now < time::after(since, timeout) {
        return plan.wake_by(time::after(since, timeout));
    }
    let timed_out = format!("timed out after {}", duration::format(timeout));
    let failure = match run.failure.take() {
        Some(Failure::CannotPull(cause)) => Failure::CannotPull(cause),
        Some(Failure::CannotRun(cause)) => Failure::Failed(format!("{timed_out}: {cause}")),
        _ if pod.is_some_and(|pod| pod.has_succeeded()) => {
            Failure::Failed(format!("{timed_out} waiting for a new boot ID"))
        }
        _ => Failure::Failed(timed_out),
    };
    // An interrupt's deadline is for all its attempts together.
    fail(cx, run, subject, failure, matches!(subject.purpose, Purpose::Interrupt(_)), plan);
}

/// An attempt belongs to the boot that it began in: the kubelet never goes on with its Pod. It may also be what brought
/// the host down, so it counts as a failure. Returns whether the attempt has ended so.
fn follow_boot(cx: &Context, run: &mut Run, subject: Subject, plan: &mut NodePlan) -> bool {
    if run.boot_id.is_empty() || !cx.node.has_booted_since(&run.boot_id) {
        return false;
    }
    run.boot_id.clear();
    // The kubelet may report the Pod as lost before it reports the boot.
    let was_running = run.is_launched() || matches!(run.failure, Some(Failure::CannotRun(_)));
    if was_running && subject.purpose == Purpose::Preflight {
        set_back(run, "the host went down".to_owned(), cx.now);
    } else if was_running {
        run.boots += 1;
        let failure = Failure::Failed("the host rebooted or lost power while the stage ran".to_owned());
        fail(cx, run, subject, failure, run.boots > cx.world.settings.backoff_limit, plan);
    }
    was_running
}

fn fail(cx: &Context, run: &mut Run, subject: Subject, failure: Failure, is_final: bool, plan: &mut NodePlan) {
    let (name, stage, cause) = (describe(cx, subject), subject.purpose.label(), failure.message());
    time_stage(cx, run, stage, false, plan);
    let pod_kept = cx.pod_of(run).is_some_and(|pod| pod.has_started() && !pod.terminating && !pod.disrupted);
    run.failures = run.failures.saturating_add(1);
    run.attempt = run.attempt.wrapping_add(1);
    // A device that fails one test in four is not fit to serve.
    run.state = if is_final || subject.purpose == Purpose::Test || run.failures > cx.world.settings.backoff_limit {
        cx.event(plan, EventKind::GAVE_UP, &format!("{name}: stage {stage} failed: {cause}"));
        RunState::GaveUp { at: cx.now, pod_kept }
    } else {
        cx.event(plan, EventKind::ATTEMPT_FAILED, &format!("{name}: state erroring: {cause}"));
        RunState::BackingOffUntil(time::after(
            cx.now,
            time::backoff(FIRST_FAILURE_BACKOFF, LONGEST_BACKOFF, run.failures),
        ))
    };
    run.failure = Some(failure);
}

fn set_back(run: &mut Run, cause: String, now: Timestamp) {
    run.setbacks = run.setbacks.saturating_add(1);
    run.attempt = run.attempt.wrapping_add(1);
    let backoff = time::backoff(FIRST_SETBACK_BACKOFF, LONGEST_BACKOFF, run.setbacks);
    (run.state, run.failure) = (RunState::BackingOffUntil(time::after(now, backoff)), Some(Failure::CannotRun(cause)));
}

fn expiry(cx: &Context, gave_up_at: Timestamp) -> Timestamp {
    time::after(gave_up_at, cx.world.settings.failed_pod_ttl)
}

/// A run that gave up starts over when its last Pod is deleted or expires.
fn retry_if_asked(cx: &Context, run: &mut Run, gave_up_at: Timestamp, pod_kept: bool) {
    let has_expired = cx.now >= expiry(cx, gave_up_at);
    let last = Some((run.id, run.attempt.wrapping_sub(1)));
    if has_expired || (pod_kept && !cx.pods().any(|pod| pod.run == last)) {
        run.start_over();
    }
}

/// Whether the run needs a Pod now.
pub(super) fn is_due(cx: &Context, run: &Run) -> bool {
    match run.state {
        RunState::GaveUp { .. } => false,
        RunState::BackingOffUntil(until) if until > cx.now => false,
        _ => cx.pod_of(run).is_none(),
    }
}

/// Starts the attempt's clock, unless it runs already.
pub(super) fn launch(cx: &Context, run: &mut Run, timeout: Option<SignedDuration>, plan: &mut NodePlan) {
    if !run.is_launched() {
        run.state = RunState::Launched(cx.now);
        run.boot_id.clone_from(&cx.node.boot_id);
        timeout.into_iter().for_each(|timeout| plan.wake_by(time::after(cx.now, timeout)));
    }
}

/// Calls off a Pod that is stuck, or the kubelet would start it whenever it can. The next one passes the gates again.
pub(super) fn withdraw_if_stuck(cx: &Context, run: &mut Run) {
    let trouble = cx.pod_of(run).and_then(PackagePod::trouble);
    if run.is_launched() && matches!(trouble, Some(Trouble::CannotPull(_) | Trouble::CannotStart(_))) {
        (run.state, run.attempt) = (RunState::Due, run.attempt.wrapping_add(1));
    }
}

/// Whether the run's Pod has started and given no cause for concern.
pub(super) fn is_doing_well(cx: &Context, run: &Run) -> bool {
    run.failures == 0 && cx.pod_of(run).is_some_and(|pod| pod.has_started() && pod.trouble().is_none())
}

pub(super) fn time_stage(cx: &Context, run: &Run, stage: &'static str, passed: bool, plan: &mut NodePlan) {
    if let RunState::Launched(since) = run.state {
        plan.timings.push(Timing::Stage { stage, took: cx.now.duration_since(since), passed });
    }
}

/// Runs last. Keeps each run's current Pod and, while it is failing, the ones that failed.
pub(super) fn tend_pods(cx: &Context, stored: &mut StoredState, plan: &mut NodePlan) {
    // A reboot whose Pod has gone may be under way all the same.
    let reboot = stored.record.interrupt.as_ref().filter(|it| it.is_reboot()).map(|it| it.run.id);
    for run in stored.record.runs_mut() {
        let has_pod = cx.pod_of(run).is_some() || plan.new_pods.iter().any(|new| new.run == run.pod_key());
        match run.state {
            RunState::Launched(_) if !has_pod && reboot != Some(run.id) => run.state = RunState::Due,
            RunState::BackingOffUntil(until) if until > cx.now => plan.wake_by(until),
            RunState::GaveUp { at, .. } if expiry(cx, at) > cx.now => plan.wake_by(expiry(cx, at)),
            _ => {}
        }
    }
    for pod in cx.pods().filter(|pod| !pod.terminating && !pod.has_succeeded()) {
        let Some((id, attempt)) = pod.run else { continue };
        let run = stored.record.runs().map(|(.., run)| run).find(|run| run.id == id);
        let is_evidence = run.is_some_and(|run| run.failures > 0) && pod.has_started() && !pod.disrupted;
        match run {
            Some(run) if run.attempt == attempt => {}
            _ if !is_evidence => plan.deletions.push(PodRef::from(pod)),
            _ if !pod.is_finished() && !pod.has_deadline => plan.stops.push(PodRef::from(pod)),
            _ => {}
        }
    }
}

fn describe(cx: &Context, Subject { package, version, purpose, .. }: Subject) -> String {
    let what = if purpose == Purpose::Test { package.to_owned() } else { format!("package [{package}:{version}]") };
    format!("{what} of [nodewright:{}] on node [{}]", cx.desired.name, cx.node.name)
}
