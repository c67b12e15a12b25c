//! What the operator will do to a cluster, found by reconciling a copy in which every step passes at once.

mod cluster;
mod outcome;

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

pub use self::{
    cluster::{Cluster, DisruptionBudget},
    outcome::{BlockingPod, Forecast, NodeForecast},
};
use crate::{
    cache::Cache,
    hold::Cause,
    observed::{Name, Workload},
};

/// Far more steps than the longest chain of packages takes.
const MAX_ROUNDS: usize = 10_000;

/// A node that waits for something that never comes may still ask to be woken, as at the end of each window.
const MAX_IDLE_WAVES: usize = 20;

/// A fault of the planner, which would also keep the operator busy for ever.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("the plans for node {0} never come to rest")]
pub struct Restless(String);

/// The forecast for each NodeWright in `cache`, by name. Work that is under way counts as still to come.
pub fn forecast(
    cache: Cache,
    workloads: Vec<Workload>,
    budgets: &[DisruptionBudget],
    now: Timestamp,
) -> Result<BTreeMap<String, Forecast>, Restless> {
    let mut run = Rehearsal { cluster: Cluster::new(cache, workloads, budgets, now) };
    // The nodes at work keep their slots until the first grants are made, and so belong to the first wave.
    let due = run.take_due();
    run.settle(due, false)?;
    run.cluster.cache.world.wake_all();
    let mut idle = 0;
    while idle < MAX_IDLE_WAVES {
        run.cluster.store_batches();
        let (due, window) = run.cluster.cache.dispatch(run.cluster.now);
        run.note_closed_windows();
        let has_moved = run.settle(due.nodes, true)?;
        idle = if run.cluster.end_wave() { 0 } else { idle + 1 };
        if has_moved {
            continue;
        }
        // Nodes that get no slot while a pod is there wait until all others are done.
        let nodes: Vec<_> = run.cluster.cache.world.nodes().map(|node| node.name.clone()).collect();
        if run.cluster.end_blocking_pods(&nodes, false) {
            idle = 0;
        } else if !run.let_time_pass(window) {
            break;
        }
    }
    Ok(run.finish())
}

struct Rehearsal<'a> {
    cluster: Cluster<'a>,
}

impl Rehearsal<'_> {
    fn take_due(&mut self) -> BTreeSet<Name> {
        std::mem::take(&mut self.cluster.cache.world.due).nodes
    }

    /// Reconciles nodes until none has anything to do without a new slot. Tells whether anything changed.
    fn settle(&mut self, mut due: BTreeSet<Name>, pods_finish: bool) -> Result<bool, Restless> {
        let (changes, mut seen) = (self.cluster.changes, BTreeSet::new());
        for _ in 0..MAX_ROUNDS {
            for node in &due {
                self.cluster.reconcile(node);
                if pods_finish {
                    self.cluster.play_kubelet(node);
                }
            }
            seen.append(&mut due);
            due = self.take_due();
            // Only now, since another NodeWright may evict the pod that this one waits for.
            if due.is_empty() && pods_finish {
                self.cluster.end_blocking_pods(&std::mem::take(&mut seen), true);
                due = self.take_due();
            }
            if due.is_empty() {
                return Ok(self.cluster.changes != changes);
            }
        }
        Err(Restless(due.first().map(ToString::to_string).unwrap_or_default()))
    }

    fn note_closed_windows(&mut self) {
        for rollout in self.cluster.cache.world.rollouts().iter().filter(|it| !it.desired.windows.is_empty()) {
            let opens =
                rollout.waits.values().find_map(|it| if let Cause::Window { opens } = it { *opens } else { None });
            let forecast = self.cluster.forecasts.entry(rollout.name().to_owned()).or_default();
            forecast.window_opens = forecast.window_opens.or(opens);
        }
    }

    /// Skips to the end of a soak or a backoff, or to the next window. A failed node's retry is a day away, and no
    /// more likely to pass than its last.
    fn let_time_pass(&mut self, window: Option<Timestamp>) -> bool {
        let world = &self.cluster.cache.world;
        let has_failed =
            |node: &Name| world.rollouts().iter().filter_map(|it| it.summary(node)).any(|it| it.lifecycle.failed);
        self.cluster.alarms.retain(|node, _| !has_failed(node));
        let Some(next) = self.cluster.next_alarm().into_iter().chain(window).min() else { return false };
        self.cluster.skip_to(next);
        true
    }

    fn finish(self) -> BTreeMap<String, Forecast> {
        let (world, mut forecasts) = (&self.cluster.cache.world, self.cluster.forecasts);
        for rollout in world.rollouts() {
            let unfinished = &mut forecasts.entry(rollout.name().to_owned()).or_default().unfinished;
            for (node, _) in rollout.members().filter(|(_, summary)| summary.is_outstanding()) {
                let cause = world.holds(rollout, node).first().map(|hold| hold.cause.to_string());
                unfinished.entry(cause.unwrap_or_default()).or_default().push(node.to_string());
            }
        }
        forecasts
    }
}
