//! What the operator will do to a cluster, found by reconciling a copy in which every step passes at once.

mod cluster;
mod outcome;

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};

pub use self::{
    cluster::{Cluster, DisruptionBudget},
    outcome::{BlockingPod, Forecast, NodeForecast, Outlook, Total},
};
use crate::{
    cache::Cache,
    hold::Cause,
    observed::{Name, Workload},
    time,
};

/// Far more steps than the longest chain of packages takes.
const MAX_ROUNDS: usize = 10_000;

/// A node that waits for something that never comes may still ask to be woken, as at the end of each window.
const MAX_IDLE_WAVES: u32 = 20;

/// A fault of the planner, which would also keep the operator busy for ever.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("the plans for node {0} never come to rest")]
pub struct Restless(String);

/// What will become of the cluster in `cache`. Work that is under way counts as still to come.
pub fn forecast(
    cache: Cache,
    workloads: Vec<Workload>,
    budgets: &[DisruptionBudget],
    now: Timestamp,
) -> Result<Outlook, Restless> {
    let mut run = Rehearsal { cluster: Cluster::new(cache, workloads, budgets, now), allocate_at: None };
    // The nodes at work keep their slots until the first grants are made, and so belong to the first wave.
    let due = run.take_due();
    run.settle(due, |_, _| {})?;
    run.cluster.cache.world.wake_all();
    let mut idle = 0;
    loop {
        let changes = run.cluster.changes;
        let wave = run.begin_wave()?;
        run.settle(wave, Cluster::play_kubelet)?;
        idle = if run.cluster.end_wave() { 0 } else { idle + 1 };
        let is_patient = idle < MAX_IDLE_WAVES;
        if is_patient && run.cluster.changes != changes {
            continue;
        }
        if run.end_protected_pods()? {
            idle = 0;
        } else if !(is_patient && run.let_time_pass(idle)) {
            let Some(deadline) = run.next_deadline() else { return Ok(run.finish()) };
            run.skip_to(deadline);
            idle = 0;
        }
    }
}

struct Rehearsal<'a> {
    cluster: Cluster<'a>,
    /// When the allocator asked to be called again.
    allocate_at: Option<Timestamp>,
}

impl<'a> Rehearsal<'a> {
    fn take_due(&mut self) -> BTreeSet<Name> {
        std::mem::take(&mut self.cluster.cache.world.due).nodes
    }

    /// Grants slots and drains their nodes, but lets none finish, so that later NodeWrights can join their outages.
    /// Returns the nodes that it has reconciled.
    fn begin_wave(&mut self) -> Result<BTreeSet<Name>, Restless> {
        let mut wave = BTreeSet::new();
        for _ in 0..MAX_ROUNDS {
            self.cluster.store_batches();
            let (mut due, allocate_at) = self.cluster.cache.dispatch(self.cluster.now);
            self.allocate_at = allocate_at;
            self.cluster.give_notices();
            self.note_times();
            due.nodes.append(&mut self.take_due());
            let changes = self.cluster.changes;
            wave.append(&mut self.settle(due.nodes, Cluster::prepare)?);
            if self.cluster.changes == changes {
                return Ok(wave);
            }
        }
        Err(Restless::at(&wave))
    }

    /// Reconciles nodes until none has anything to do without a new slot. Returns those that it has reconciled.
    fn settle(
        &mut self,
        mut due: BTreeSet<Name>,
        kubelet: fn(&mut Cluster<'a>, &Name),
    ) -> Result<BTreeSet<Name>, Restless> {
        let (mut seen, mut lately) = (BTreeSet::new(), BTreeSet::new());
        for _ in 0..MAX_ROUNDS {
            for node in &due {
                self.cluster.reconcile(node);
                kubelet(&mut self.cluster, node);
            }
            lately.append(&mut due);
            due = self.take_due();
            // Only now, since another NodeWright may evict the pod that this one waits for.
            if due.is_empty() {
                self.cluster.end_blocking_pods(&lately, false);
                seen.append(&mut lately);
                due = self.take_due();
            }
            if due.is_empty() {
                return Ok(seen);
            }
        }
        Err(Restless::at(&due))
    }

    /// Jobs outlast all that can go on without them, or a NodeWright that does not protect one would find it gone.
    fn end_protected_pods(&mut self) -> Result<bool, Restless> {
        let nodes = self.cluster.cache.world.nodes().map(|node| node.name.clone()).collect();
        let mut has_ended = false;
        // A hold names one pod at a time.
        while self.cluster.end_blocking_pods(&nodes, true) {
            let due = self.take_due();
            let seen = self.settle(due, |_, _| {})?;
            seen.iter().for_each(|node| self.cluster.cache.world.wake_node(node));
            has_ended = true;
        }
        Ok(has_ended)
    }

    fn note_times(&mut self) {
        for rollout in self.cluster.cache.world.rollouts() {
            let mut waits = rollout.waits.values().take_while(|_| !rollout.desired.windows.is_empty());
            let opens = waits.find_map(|it| if let Cause::Window { opens } = it { *opens } else { None });
            let forecast = self.cluster.forecasts.entry(rollout.name().to_owned()).or_default();
            forecast.window_opens = forecast.window_opens.or(opens);
            forecast.evicts_at = forecast.evicts_at.or(rollout.evicts_at());
        }
    }

    /// Skips to the end of a soak or a backoff, or to the next window. A failed node's retry is a day away, and no
    /// more likely to pass than its last. The strides grow, so that periodic checks cannot use up the idle waves.
    fn let_time_pass(&mut self, idle: u32) -> bool {
        let world = &self.cluster.cache.world;
        self.cluster.alarms.retain(|node, _| {
            let mut summaries = world.rollouts().iter().filter_map(|it| it.summary(node));
            summaries.clone().any(|it| it.is_engaged()) && !summaries.any(|it| it.lifecycle.failed)
        });
        let stride = time::after(self.cluster.now, SignedDuration::from_secs(1 << idle));
        let next = time::earliest(self.cluster.next_alarm().map(|at| at.max(stride)), self.allocate_at);
        next.inspect(|next| self.skip_to(*next)).is_some()
    }

    /// When `busyNodes.evictAfter` next changes anything, however many windows come before.
    fn next_deadline(&self) -> Option<Timestamp> {
        let world = &self.cluster.cache.world;
        world.rollouts().iter().filter_map(|it| world.next_expiry(it)).min()
    }

    fn skip_to(&mut self, time: Timestamp) {
        let is_deadline = self.next_deadline().is_some_and(|at| at <= time);
        self.cluster.skip_to(time);
        if is_deadline {
            self.cluster.end_overdue_pods();
        }
    }

    fn finish(self) -> Outlook {
        let (world, mut node_wrights) = (&self.cluster.cache.world, self.cluster.forecasts);
        for rollout in world.rollouts() {
            let unfinished = &mut node_wrights.entry(rollout.name().to_owned()).or_default().unfinished;
            for (node, _) in rollout.members().filter(|(_, summary)| summary.is_outstanding()) {
                let cause = world.holds(rollout, node).first().map(|hold| hold.cause.to_string());
                unfinished.entry(cause.unwrap_or_default()).or_default().push(node.to_string());
            }
        }
        let total = Total {
            nodes: node_wrights.values().flat_map(|it| it.nodes.keys()).collect::<BTreeSet<_>>().len(),
            evictions: node_wrights.values().map(Forecast::evictions).sum(),
            reboots: node_wrights.values().map(Forecast::reboots).sum(),
            ..self.cluster.total
        };
        Outlook { node_wrights, total }
    }
}

impl Restless {
    fn at(nodes: &BTreeSet<Name>) -> Self {
        Self(nodes.first().map(ToString::to_string).unwrap_or_default())
    }
}
