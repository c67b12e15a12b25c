//! Deadlines, backoff and giving up, for stages and interrupts alike.

use jiff::SignedDuration;
use nodewright_types::{Stage, duration};

use super::{Timing, Visit};
use crate::{
    event::EventKind,
    observed::Trouble,
    record::{Cause, Phase, Run},
    time,
};

const FIRST_FAILURE_BACKOFF: SignedDuration = SignedDuration::from_secs(5);
const FIRST_SETBACK_BACKOFF: SignedDuration = SignedDuration::from_secs(1);
const LONGEST_BACKOFF: SignedDuration = SignedDuration::from_mins(5);

/// What a run is for.
#[derive(Clone, Copy)]
pub(super) struct Subject<'s> {
    pub package: &'s str,
    pub version: &'s str,
    pub stage: Stage,
    pub timeout: Option<SignedDuration>,
}

impl Visit<'_, '_> {
    /// Moves a run on by what has become of its Pod, short of success.
    pub(super) fn follow_attempt(&mut self, run: &mut Run, subject: Subject, trouble: Option<Trouble>) {
        let (now, pod) = (self.pass.now, self.pod_of(run));
        let since = match run.phase {
            Phase::Launched(since) => since,
            Phase::GaveUp { at, pod_kept } => return self.retry_if_asked(run, at, pod_kept),
            // Its creation seemed to fail, but did not.
            _ if pod.is_some() => now,
            _ => return,
        };
        run.phase = Phase::Launched(since);
        let refusal = self.pass.world.pod_refusal(&self.node.name, (run.id, run.attempt)).filter(|_| pod.is_none());
        match trouble.or(refusal.map(|cause| Trouble::Disrupted(cause.to_owned()))) {
            Some(Trouble::Failed(cause)) => return self.fail(run, subject, Cause::Failed(cause), false),
            Some(Trouble::Disrupted(cause)) => return self.set_back(run, cause),
            // The kubelet words these differently from one try to the next. The first wording stands.
            Some(Trouble::CannotPull(cause)) if !matches!(run.cause, Some(Cause::CannotPull(_))) => {
                self.event(EventKind::CANNOT_PULL, &format!("{}: {cause}", self.describe(subject)));
                run.cause = Some(Cause::CannotPull(cause));
            }
            Some(Trouble::CannotStart(cause)) if !matches!(run.cause, Some(Cause::CannotRun(_))) => {
                run.cause = Some(Cause::CannotRun(cause));
            }
            None if pod.is_some_and(|pod| pod.has_started()) => {
                run.cause.take_if(|cause| !matches!(cause, Cause::Failed(_)));
            }
            _ => {}
        }
        let Some(timeout) = subject.timeout else { return };
        if now < time::after(since, timeout) {
            return self.pass.plan.wake_by(time::after(since, timeout));
        }
        let timed_out = format!("timed out after {}", duration::format(timeout));
        let cause = match run.cause.take() {
            Some(Cause::CannotPull(cause)) => Cause::CannotPull(cause),
            Some(Cause::CannotRun(cause)) => Cause::Failed(format!("{timed_out}: {cause}")),
            _ if pod.is_some_and(|pod| pod.has_succeeded()) => {
                Cause::Failed(format!("{timed_out} waiting for a new boot ID"))
            }
            _ => Cause::Failed(timed_out),
        };
        // An interrupt's deadline is for all its attempts together.
        self.fail(run, subject, cause, subject.stage.is_interrupt());
    }

    fn fail(&mut self, run: &mut Run, subject: Subject, cause: Cause, is_final: bool) {
        let (now, name) = (self.pass.now, self.describe(subject));
        self.time_stage(run, subject.stage, false);
        let pod_kept = self.pod_of(run).is_some_and(|pod| pod.has_started() && !pod.terminating && !pod.disrupted);
        run.failures = run.failures.saturating_add(1);
        run.attempt = run.attempt.wrapping_add(1);
        run.phase = if is_final || run.failures > self.pass.world.settings.backoff_limit {
            self.event(EventKind::GAVE_UP, &format!("{name}: stage {} failed: {}", subject.stage, cause.message()));
            self.pass.plan.wake_by(time::after(now, self.pass.world.settings.failed_pod_ttl));
            Phase::GaveUp { at: now, pod_kept }
        } else {
            self.event(EventKind::ATTEMPT_FAILED, &format!("{name}: state erroring: {}", cause.message()));
            Phase::BackingOffUntil(time::after(
                now,
                time::backoff(FIRST_FAILURE_BACKOFF, LONGEST_BACKOFF, run.failures),
            ))
        };
        run.cause = Some(cause);
    }

    fn set_back(&self, run: &mut Run, cause: String) {
        run.setbacks = run.setbacks.saturating_add(1);
        run.attempt = run.attempt.wrapping_add(1);
        let backoff = time::backoff(FIRST_SETBACK_BACKOFF, LONGEST_BACKOFF, run.setbacks);
        run.phase = Phase::BackingOffUntil(time::after(self.pass.now, backoff));
        run.cause = Some(Cause::CannotRun(cause));
    }

    /// A run that gave up starts over when its last Pod is deleted or expires.
    fn retry_if_asked(&mut self, run: &mut Run, gave_up_at: jiff::Timestamp, pod_kept: bool) {
        let expiry = time::after(gave_up_at, self.pass.world.settings.failed_pod_ttl);
        let last = Some((run.id, run.attempt.wrapping_sub(1)));
        if self.pass.now >= expiry || (pod_kept && !self.pods().any(|pod| pod.run == last)) {
            start_over(run);
        } else {
            self.pass.plan.wake_by(expiry);
        }
    }

    /// Whether the run needs a Pod now.
    pub(super) fn is_due(&mut self, run: &Run) -> bool {
        match run.phase {
            Phase::GaveUp { .. } => false,
            Phase::BackingOffUntil(until) if until > self.pass.now => {
                self.pass.plan.wake_by(until);
                false
            }
            _ => self.pod_of(run).is_none(),
        }
    }

    /// Starts the attempt's clock, which also runs while its Pod waits for an older one to end.
    pub(super) fn mark_launched(&mut self, run: &mut Run, timeout: Option<SignedDuration>) {
        if !run.is_launched() {
            run.phase = Phase::Launched(self.pass.now);
            if let Some(timeout) = timeout {
                self.pass.plan.wake_by(time::after(self.pass.now, timeout));
            }
        }
    }

    /// Whether the run's Pod has started and given no cause for concern.
    pub(super) fn is_doing_well(&self, run: &Run) -> bool {
        run.failures == 0 && self.pod_of(run).is_some_and(|pod| pod.has_started() && pod.trouble().is_none())
    }

    pub(super) fn time_stage(&mut self, run: &Run, stage: Stage, passed: bool) {
        if let Phase::Launched(since) = run.phase {
            self.pass.plan.timings.push(Timing::Stage { stage, took: self.pass.now.duration_since(since), passed });
        }
    }

    fn describe(&self, Subject { package, version, .. }: Subject) -> String {
        format!("package [{package}:{version}] of [nodewright:{}] on node [{}]", self.resource.name, self.node.name)
    }
}

pub(super) fn start_over(run: &mut Run) {
    *run = Run { id: run.id, attempt: run.attempt, inputs: std::mem::take(&mut run.inputs), ..Run::default() };
}

pub(super) fn restarts(run: &Run) -> i32 {
    i32::try_from(run.failures).unwrap_or(i32::MAX)
}
