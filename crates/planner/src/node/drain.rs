//! Emptying a node of its workloads.

use jiff::{SignedDuration, Timestamp};
use nodewright_types::{DrainSettings, duration};

use super::{
    context::Context,
    plan::{Eviction, NodePlan, Timing},
};
use crate::{
    event::EventKind,
    hold::{Blocker, BlockerReason, Cause, Hold},
    observed::Workload,
    stored::StoredState,
    time,
};

const FIRST_EVICTION_RETRY: SignedDuration = SignedDuration::from_secs(5);
const LONGEST_EVICTION_RETRY: SignedDuration = SignedDuration::from_secs(30);
const FIRST_RETURN_WAIT: SignedDuration = SignedDuration::from_secs(3);
const LONGEST_RETURN_WAIT: SignedDuration = SignedDuration::from_mins(5);

/// Keeps the Node's annotation small.
const MAX_BLOCKERS: usize = 20;

/// What a drain does about a pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It stays through the interrupt.
    Leave,
    /// It is on its way out.
    Await,
    /// It may not be removed.
    Block(BlockerReason),
    /// It is evicted.
    Evict,
}

/// For a pod that is not protected.
pub fn verdict(pod: &Workload, drain: &DrainSettings, operator_namespace: &str) -> Verdict {
    let is_exempt_daemon = drain.ignore_daemon_sets && pod.controller.as_deref() == Some("DaemonSet");
    if pod.finished || pod.is_package_pod(operator_namespace) || pod.tolerates_cordon || is_exempt_daemon || pod.mirror
    {
        Verdict::Leave
    } else if pod.terminating {
        Verdict::Await
    } else if pod.controller.is_none() && !drain.force {
        Verdict::Block(BlockerReason::UnmanagedPod)
    } else if pod.has_empty_dir && !drain.delete_empty_dir_data {
        Verdict::Block(BlockerReason::EmptyDirData)
    } else {
        Verdict::Evict
    }
}

fn verdict_on(cx: &Context, pod: &Workload) -> Verdict {
    verdict(pod, &cx.desired.spec.drain(), &cx.world.settings.namespace)
}

/// Whether its pods are gone, not just told to go.
pub(super) fn is_drained(cx: &Context, workloads: &[Workload]) -> bool {
    workloads.iter().all(|pod| !cx.world.is_protected(cx.rollout, pod) && verdict_on(cx, pod) == Verdict::Leave)
}

/// The node's pods, once none is protected: the watch of protected pods may lag. `None` until they have been read.
pub(super) fn look_at_pods<'a>(cx: &Context<'a>, plan: &mut NodePlan) -> Result<Option<&'a [Workload]>, Hold> {
    let Some(workloads) = cx.workloads.or_else(|| cx.fresh_workloads(plan)) else { return Ok(None) };
    let Some(pod) = workloads.iter().find(|pod| cx.world.is_protected(cx.rollout, pod)) else {
        return Ok(Some(workloads));
    };
    plan.watches_workloads = true;
    Err(Cause::ProtectedPod { node: cx.node.name.clone(), pod: pod.path().into() }.into())
}

/// What a node that is being drained waits for.
pub(super) fn hold(cx: &Context, stored: &StoredState) -> Hold {
    let timed_out = stored.record.has_drain_timed_out();
    let timeout = if timed_out { None } else { cx.desired.spec.drain().timeout };
    let until = stored.drain_start.zip(timeout).map(|(start, timeout)| time::after(start, timeout));
    Hold { cause: Cause::Draining { timed_out }, since: stored.drain_start, until }
}

/// Evicts what may be evicted now, and holds until the node is drained.
pub(super) fn evict(
    cx: &Context,
    stored: &mut StoredState,
    workloads: &[Workload],
    plan: &mut NodePlan,
) -> Result<(), Hold> {
    let mut left: Vec<_> = workloads.iter().filter(|pod| verdict_on(cx, pod) != Verdict::Leave).collect();
    if left.is_empty() {
        let took = stored.drain_start.map(|start| cx.now.duration_since(start));
        plan.timings.extend(took.map(|took| Timing::Drain { took, finished: true }));
        plan.require_fresh_reads(&cx.desired.name);
        return Ok(());
    }
    plan.watches_workloads = true;
    keep_time(cx, stored, plan);
    left.sort_by_key(|pod| (&pod.namespace, &pod.name));
    let mut blockers = Vec::new();
    for pod in left {
        let is_spared = returned(stored, pod).is_some_and(|due| due > cx.now);
        let blocked = match verdict_on(cx, pod) {
            Verdict::Block(reason) => Some((reason, String::new())),
            Verdict::Leave | Verdict::Await => None,
            Verdict::Evict if is_spared => {
                returned(stored, pod).into_iter().for_each(|due| plan.wake_by(due));
                Some((BlockerReason::PodReturns, String::new()))
            }
            Verdict::Evict => {
                if !stored.record.has_drain_timed_out() {
                    evict_when_due(cx, stored, pod, plan);
                }
                last_refusal(cx, stored, pod)
            }
        };
        let (namespace, name) = (pod.namespace.clone(), pod.name.clone());
        blockers.extend(blocked.map(|(reason, detail)| Blocker { namespace, name, reason, detail }));
    }
    blockers.truncate(MAX_BLOCKERS);
    stored.blockers = blockers;
    Err(hold(cx, stored))
}

/// When to evict a pod that came after the drain began. It gets as long as the drain had run by then, which backs off
/// from a controller that keeps putting it back.
fn returned(stored: &StoredState, pod: &Workload) -> Option<Timestamp> {
    let late_by = pod.created.duration_since(stored.record.outage.as_ref()?.began);
    late_by.is_positive().then(|| time::after(pod.created, late_by.clamp(FIRST_RETURN_WAIT, LONGEST_RETURN_WAIT)))
}

/// Starts the drain's clock, and notes when it has run out.
fn keep_time(cx: &Context, stored: &mut StoredState, plan: &mut NodePlan) {
    let node = &cx.node.name;
    if stored.drain_start.is_none() {
        cx.event(plan, EventKind::DRAINING, &format!("draining node [{node}] for [nodewright:{}]", cx.desired.name));
    }
    let start = *stored.drain_start.get_or_insert(cx.now);
    let passed = cx.desired.spec.drain().timeout.filter(|timeout| time::after(start, *timeout) <= cx.now);
    if let (Some(took), false) = (passed, stored.record.has_drain_timed_out()) {
        plan.timings.push(Timing::Drain { took, finished: false });
        let note = format!("drain timed out after {} on node [{node}]", duration::format(took));
        cx.event(plan, EventKind::DRAIN_TIMEOUT, &note);
    }
    stored.record.outage.iter_mut().for_each(|outage| outage.drain_timed_out = passed.is_some());
}

fn evict_when_due(cx: &Context, stored: &StoredState, pod: &Workload, plan: &mut NodePlan) {
    let refusal = cx.world.eviction_refusal(&cx.node.name, &pod.uid);
    let backoff = |count| time::backoff(FIRST_EVICTION_RETRY, LONGEST_EVICTION_RETRY, count);
    // A pod's creation is known only to the second, so one from the drain's first second may have come back.
    let began = stored.record.outage.as_ref().map(|outage| outage.began);
    let may_be_back = began.is_some_and(|began| began < cx.now && pod.created == time::whole_seconds(began));
    let next_second = may_be_back.then(|| time::after(pod.created, SignedDuration::from_secs(1)));
    let retry = refusal.map(|it| time::after(it.at, backoff(it.count)));
    if let Some(due) = retry.max(next_second).filter(|due| *due > cx.now) {
        plan.wake_by(due);
    } else if !plan.evictions.iter().any(|planned| planned.uid == pod.uid) {
        let settings = cx.desired.spec.drain();
        plan.require_fresh_reads(&cx.desired.name);
        plan.evictions.push(Eviction {
            namespace: pod.namespace.clone(),
            name: pod.name.clone(),
            uid: pod.uid.clone(),
            grace_period_seconds: settings.grace_period_seconds,
            delete: settings.disable_eviction,
        });
    }
}

/// A new leader knows of a refusal only from the Node.
fn last_refusal(cx: &Context, stored: &StoredState, pod: &Workload) -> Option<(BlockerReason, String)> {
    let is_refusal = |it: &&Blocker| {
        matches!(it.reason, BlockerReason::PodDisruptionBudget | BlockerReason::EvictionRefused)
            && (&it.namespace, &it.name) == (&pod.namespace, &pod.name)
    };
    let known = cx.world.eviction_refusal(&cx.node.name, &pod.uid).map(|it| (it.reason, it.detail.clone()));
    known.or_else(|| stored.blockers.iter().find(is_refusal).map(|it| (it.reason, it.detail.clone())))
}
