//! What a node that has been picked is doing, from its record.

use jiff::Timestamp;
use nodewright_types::{InterruptType, Stage, duration};

use super::{Case, MAX_NAMED, Reason, some_of, waiting::protected};
use crate::{
    ledger::{Blocker, BlockerReason, Ledger},
    node::{Verdict, is_protected, verdict},
    observed::{RUN_LABEL, Workload},
    record::{Cause, Comeback, InterruptRun, Phase, Run},
    time,
    work::Need,
};

impl Case<'_> {
    /// Failures first. A halted node has only what its record shows, since nothing is about to start.
    pub(super) fn activities(self, ledger: &Ledger, is_halted: bool) -> Vec<Reason> {
        let record = &ledger.record;
        let stages = record.packages.iter().filter_map(|(package, it)| Some((package, it.run.as_ref()?)));
        let mut runs: Vec<_> = stages.map(|(package, it)| (&it.run, self.stage(package, it.stage, &it.run))).collect();
        runs.extend(record.interrupt.as_ref().map(|it| (&it.run, self.interrupt(it))));
        runs.retain(|(run, _)| run.phase != Phase::Due || run.cause.is_some());
        runs.sort_by_key(|(run, _)| (!run.has_given_up(), run.cause.is_none()));

        let mut reasons: Vec<_> = runs.into_iter().map(|(_, reason)| reason).collect();
        let inherited = Reason::new("Inherited", "waiting for work that the Go operator started");
        reasons.extend(record.inherited.as_ref().map(|it| inherited.since(it.since)));
        let slot = record.slot.as_ref();
        reasons.extend(slot.and_then(|slot| slot.held_since).map(|since| self.held().since(since)));
        reasons.extend(ledger.drain_start.into_iter().flat_map(|start| self.drain(ledger, start)));
        reasons.extend(record.outage.as_ref().and_then(|it| it.comeback.as_ref()).map(|it| self.comeback(it)));
        if let Some(slot) = slot.filter(|_| reasons.is_empty() && !is_halted) {
            reasons.push(self.between_steps().since(slot.since));
        }
        reasons
    }

    fn stage(self, package: &str, stage: Stage, run: &Run) -> Reason {
        self.run(format!("{package} {stage}"), package, run)
    }

    fn interrupt(self, InterruptRun { run, interrupt, owner, .. }: &InterruptRun) -> Reason {
        let what = match interrupt.type_ {
            InterruptType::Reboot => "reboot".to_owned(),
            InterruptType::Service => format!("restart of {}", interrupt.services.join(", ")),
            InterruptType::RestartAllServices | InterruptType::Noop => format!("{} interrupt", interrupt.type_),
        };
        self.run(what, owner, run)
    }

    fn run(self, what: String, package: &str, run: &Run) -> Reason {
        let (name, node, failures) = (&*self.resource.name, &*self.node.name, run.failures);
        let reason = match (run.phase, &run.cause) {
            (Phase::GaveUp { at, .. }, _) => {
                Reason::new("Failed", format!("{what} failed {failures} time(s) and was given up")).since(at)
            }
            (_, Some(Cause::CannotPull(_))) => Reason::new("CannotPull", format!("{what} cannot pull its image")),
            (_, Some(Cause::CannotRun(_))) => Reason::new("CannotRun", format!("{what} cannot run")),
            (_, Some(Cause::Failed(_))) => {
                Reason::new("Retrying", format!("{what} failed {failures} time(s) and is being retried"))
            }
            (_, None) => Reason::new("Running", what),
        };
        let reason = if let Phase::Launched(since) = run.phase { reason.since(since) } else { reason };
        let reason = reason.detail(run.cause.as_ref().map(Cause::message).unwrap_or_default());
        let logs = ["nodewright", "package", "logs", package, "--nodewright", name, "--node", node];
        match run.cause {
            Some(Cause::CannotPull(_)) => reason.to("mend the image or version", &["edit", "nodewright", name]),
            Some(Cause::CannotRun(_)) => reason.to("see what the node has room for", &["describe", "node", node]),
            _ if run.has_given_up() => self.with_retry(reason.to("see its log", &logs)),
            _ => reason.to("see its log", &logs),
        }
    }

    fn with_retry(self, reason: Reason) -> Reason {
        reason.to("try again", &["nodewright", "retry", &self.resource.name, "--node", &self.node.name])
    }

    fn held(self) -> Reason {
        let mut nodes = [&self.node.name].into_iter().chain(self.rollout.mates(self.standing).map(|(mate, _)| mate));
        let pod = nodes.find_map(|node| self.world.protected_on(self.rollout, node));
        pod.map_or_else(
            || Reason::new("ProtectedPod", "waiting for a protected pod to end"),
            |pod| protected(&pod.path),
        )
    }

    fn drain(self, ledger: &Ledger, start: Timestamp) -> Vec<Reason> {
        let mut reasons: Vec<_> =
            ledger.blockers.iter().map(|it| self.blocker(it, "drain blocked").since(start)).collect();
        if ledger.record.outage.as_ref().is_some_and(|outage| outage.drain_timed_out) {
            let limit = self.resource.spec.drain().timeout.map(duration::format).unwrap_or_default();
            reasons.insert(0, self.with_retry(Reason::new("DrainTimedOut", format!("drain timed out after {limit}"))));
        }
        if reasons.is_empty() {
            reasons.push(Reason::new("Draining", "draining").since(start));
        }
        reasons
    }

    fn blocker(self, Blocker { namespace, name, reason, detail }: &Blocker, what: &str) -> Reason {
        let by = |kind, cause: &str| Reason::new(kind, format!("{what} by {namespace}/{name}")).detail(cause);
        let edit = ["edit", "nodewright", &self.resource.name];
        let delete = ["delete", "pod", name, "-n", namespace];
        match reason {
            BlockerReason::PodDisruptionBudget => {
                by("PodDisruptionBudget", format!("a PodDisruptionBudget forbids its eviction. {detail}").trim_end())
                    .to("see what the budget lacks", &["get", "poddisruptionbudgets", "-n", namespace])
            }
            BlockerReason::UnmanagedPod => by("UnmanagedPod", "no controller would create it again")
                .to("give the pod up", &delete)
                .to("evict all such pods, with drainConfig.force", &edit),
            BlockerReason::EmptyDirData => by("EmptyDirData", "its emptyDir data would be lost")
                .to("give the data up", &delete)
                .to("evict all such pods, with drainConfig.deleteEmptyDirData", &edit),
            BlockerReason::EvictionRefused => by("EvictionRefused", &format!("its eviction was refused: {detail}"))
                .to("look at it", &["describe", "pod", name, "-n", namespace]),
        }
    }

    fn comeback(self, comeback: &Comeback) -> Reason {
        let node = &*self.node.name;
        if let Some(unfit) = &comeback.unfit {
            let summary =
                if comeback.timed_out { "did not return to service in time" } else { "not fit for service yet" };
            return Reason::new("ReturnToService", summary)
                .detail(unfit)
                .since(comeback.since)
                .to("look at the node", &["describe", "node", node])
                .to("leave it cordoned and free its slot", &["nodewright", "node", "ignore", node]);
        }
        let at_work = self.mates_at_work();
        let soak = self.resource.spec.return_to_service.as_ref().map(|rules| rules.soak()).unwrap_or_default();
        let since = comeback.fit_since.unwrap_or(comeback.since);
        let reason = match () {
            () if !at_work.is_empty() => {
                Reason::new("Domain", "done, and waiting for its domain").detail(some_of(&at_work, MAX_NAMED))
            }
            () if soak.is_zero() => Reason::new("ReturnToService", "returning to service"),
            () => Reason::new("Soaking", "soaking")
                .detail(format!("until {}", time::whole_seconds(time::after(since, soak)))),
        };
        reason.since(since)
    }

    /// The other nodes of its domain that have work left, and are getting on with it.
    fn mates_at_work(&self) -> Vec<&str> {
        let mates = self.rollout.mates(self.standing).filter(|(name, _)| **name != self.node.name);
        mates.filter(|(_, mate)| mate.need != Need::Nothing && !mate.failed).map(|(name, _)| &**name).collect()
    }

    fn between_steps(self) -> Reason {
        let behind: Vec<_> = self.rollout.mates_before_gate(&self.node.name, self.standing).collect();
        match () {
            () if !self.node.is_ready() => Reason::new("NotReady", "waiting for the node to be Ready")
                .to("look at the node", &["describe", "node", &self.node.name]),
            () if !behind.is_empty() => {
                Reason::new("Domain", "waiting for its domain to drain").detail(some_of(&behind, MAX_NAMED))
            }
            () if self.awaits_drain() => Reason::new("Starting", "about to drain"),
            () => Reason::new("Starting", "about to take its next step"),
        }
    }

    /// What only the node's pods show: those that its drain waits for, or will have to.
    pub(super) fn pods_in_the_way(self, workloads: &[Workload]) -> Vec<Reason> {
        let (spec, namespace) = (&self.resource.spec, &self.world.settings.namespace);
        let paths = |test: &dyn Fn(&Workload) -> bool| {
            let paths: Vec<_> = workloads.iter().filter(|pod| test(pod)).map(Workload::path).collect();
            (!paths.is_empty()).then(|| some_of(&paths, MAX_NAMED))
        };
        let mut reasons = Vec::new();
        if self.standing.is_outstanding() {
            let is_inherited = |pod: &Workload| pod.is_package_pod(namespace) && !pod.labels.contains(RUN_LABEL);
            let inherited = paths(&|pod| is_inherited(pod) && !pod.finished);
            reasons.extend(
                inherited.map(|it| Reason::new("InheritedPods", "pods of the Go operator still run").detail(it)),
            );
        }
        if self.standing.begun && !self.standing.in_flight && self.standing.need == Need::Drain {
            let leaving = paths(&|pod| verdict(pod, &spec.drain(), namespace) == Verdict::Await);
            reasons.extend(leaving.map(|it| Reason::new("Terminating", "waiting for pods to shut down").detail(it)));
        }
        if self.awaits_drain() {
            let is_told = self.standing.slot.is_some() || spec.topology_key().is_some();
            let later = paths(&|pod| !is_told && is_protected(pod, spec, namespace));
            reasons
                .extend(later.map(|it| Reason::new("ProtectedPod", "it goes last, for its protected pods").detail(it)));
            for pod in workloads.iter().filter(|pod| !is_protected(pod, spec, namespace)) {
                let Verdict::Block(reason) = verdict(pod, &spec.drain(), namespace) else { continue };
                let (namespace, name) = (pod.namespace.clone(), pod.name.clone());
                let blocker = Blocker { namespace, name, reason, detail: String::new() };
                reasons.push(self.blocker(&blocker, "its drain will be blocked"));
            }
        }
        reasons
    }
}
