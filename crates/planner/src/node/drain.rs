//! Emptying a node of its workloads.

use jiff::SignedDuration;
use nodewright_types::{DrainSettings, NodeWrightSpec, duration, selector};

use super::{Eviction, Timing, Visit};
use crate::{
    event::EventKind,
    ledger::{Blocker, BlockerReason},
    observed::Workload,
    time,
};

const FIRST_EVICTION_RETRY: SignedDuration = SignedDuration::from_secs(5);
const LONGEST_EVICTION_RETRY: SignedDuration = SignedDuration::from_secs(30);

/// Keeps the Node's annotation small.
const MAX_BLOCKERS: usize = 20;

/// What a drain does about a pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Leave,
    Await,
    Block(BlockerReason),
    Evict,
}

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

/// Whether the pod must end by itself before its node is drained.
pub fn is_protected(pod: &Workload, spec: &NodeWrightSpec, operator_namespace: &str) -> bool {
    let labels = &spec.pod_non_interrupt_labels;
    let counts = !pod.finished && !pod.is_package_pod(operator_namespace);
    counts && !selector::is_empty(labels) && selector::matches(labels, |key| pod.labels.get(key))
}

impl Visit<'_, '_> {
    /// Returns whether the node is drained: its pods are gone, not just told to go.
    pub(super) fn drain(&mut self, workloads: &[Workload]) -> bool {
        let (settings, namespace, now) =
            (self.resource.spec.drain(), &self.pass.world.settings.namespace, self.pass.now);
        let verdicts = workloads.iter().map(|pod| (pod, verdict(pod, &settings, namespace)));
        let mut left: Vec<_> = verdicts.filter(|(_, verdict)| *verdict != Verdict::Leave).collect();
        if left.is_empty() {
            let took = self.ledger.drain_start.map(|start| now.duration_since(start));
            self.pass.plan.timings.extend(took.map(|took| Timing::Drain { took, finished: true }));
            self.require_fresh_reads();
            return true;
        }
        (self.is_draining, self.pass.plan.watches_workloads) = (true, true);
        if self.ledger.drain_start.is_none() {
            self.ledger.drain_start = Some(now);
            let note = format!("draining node [{}] for [nodewright:{}]", self.node.name, self.resource.name);
            self.event(EventKind::DRAINING, &note);
        }
        let may_evict = !self.has_drain_timed_out(settings.timeout);
        left.sort_by_key(|(pod, _)| (&pod.namespace, &pod.name));
        let blockers = left.into_iter().filter_map(|(pod, verdict)| {
            let (reason, detail) = match verdict {
                Verdict::Block(reason) => (reason, String::new()),
                Verdict::Evict => self.evict(pod, &settings, may_evict)?,
                Verdict::Leave | Verdict::Await => return None,
            };
            Some(Blocker { namespace: pod.namespace.clone(), name: pod.name.clone(), reason, detail })
        });
        self.ledger.blockers = blockers.collect();
        self.ledger.blockers.truncate(MAX_BLOCKERS);
        false
    }

    fn has_drain_timed_out(&mut self, timeout: Option<SignedDuration>) -> bool {
        let (now, node) = (self.pass.now, self.node);
        let deadline = self.ledger.drain_start.zip(timeout).map(|(start, timeout)| time::after(start, timeout));
        deadline.into_iter().filter(|deadline| *deadline > now).for_each(|deadline| self.pass.plan.wake_by(deadline));
        let timed_out = deadline.is_some_and(|deadline| deadline <= now);
        let was_timed_out =
            self.ledger.record.outage.as_mut().is_some_and(|it| std::mem::replace(&mut it.drain_timed_out, timed_out));
        if let Some(took) = timeout.filter(|_| timed_out && !was_timed_out) {
            self.pass.plan.timings.push(Timing::Drain { took, finished: false });
            let note = format!("drain timed out after {} on node [{}]", duration::format(took), node.name);
            self.event(EventKind::DRAIN_TIMEOUT, &note);
        }
        timed_out
    }

    /// Evicts the pod unless that was refused a moment ago. Returns the last refusal.
    fn evict(&mut self, pod: &Workload, settings: &DrainSettings, may_evict: bool) -> Option<(BlockerReason, String)> {
        let refusal = self.pass.world.eviction_refusal(&self.node.name, &pod.uid);
        let retry_at =
            refusal.map(|it| time::after(it.at, time::backoff(FIRST_EVICTION_RETRY, LONGEST_EVICTION_RETRY, it.count)));
        match retry_at.filter(|retry_at| *retry_at > self.pass.now) {
            _ if !may_evict => {}
            Some(retry_at) => self.pass.plan.wake_by(retry_at),
            None if self.pass.plan.evictions.iter().any(|planned| planned.uid == pod.uid) => {}
            None => {
                self.require_fresh_reads();
                self.pass.plan.evictions.push(Eviction {
                    namespace: pod.namespace.clone(),
                    name: pod.name.clone(),
                    uid: pod.uid.clone(),
                    grace_period_seconds: settings.grace_period_seconds,
                    delete: settings.disable_eviction,
                });
            }
        }
        // A new leader knows of a refusal only from the Node.
        let is_refusal =
            |it: &&Blocker| matches!(it.reason, BlockerReason::PodDisruptionBudget | BlockerReason::EvictionRefused);
        let recorded = self
            .ledger
            .blockers
            .iter()
            .filter(is_refusal)
            .find(|it| it.namespace == pod.namespace && it.name == pod.name);
        refusal.map(|it| (it.reason, it.detail.clone())).or(recorded.map(|it| (it.reason, it.detail.clone())))
    }
}
