//! What the operator will do to a cluster, found by running its own plans on a copy in which every step passes at once.

mod obstacles;
mod rehearsal;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use nodewright_types::{InterruptType, Stage};
use serde::Serialize;

pub use obstacles::{BlockingPod, DisruptionBudget, Obstacle};

use crate::{observed::Workload, world::World};

/// What one NodeWright will do.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Forecast {
    pub selected: usize,
    /// The nodes on which something runs.
    pub nodes: BTreeMap<String, NodeForecast>,
    /// The nodes that start together, if all take equally long.
    pub waves: Vec<BTreeSet<String>>,
    /// The pods that hold a drain up. The rest of the forecast takes it that they go.
    pub blocking_pods: Vec<BlockingPod>,
    /// When a maintenance window first lets the drains start, if that is not now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub window_opens: Option<Timestamp>,
    /// The nodes that stay incomplete, by what they wait for.
    pub unfinished: BTreeMap<String, Vec<String>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct NodeForecast {
    /// Each package's stages, in the order that they run.
    pub stages: BTreeMap<String, Vec<Stage>>,
    pub drains: usize,
    /// The pods that are there now. Those that other drains move there are not foreseen.
    pub evictions: usize,
    pub interrupts: Vec<InterruptType>,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("the plans for node {0} never come to rest")]
pub struct Restless(String);

impl Forecast {
    pub fn drains(&self) -> usize {
        self.nodes.values().map(|node| node.drains).sum()
    }

    pub fn evictions(&self) -> usize {
        self.nodes.values().map(|node| node.evictions).sum()
    }

    pub fn reboots(&self) -> usize {
        self.interrupts().filter(|interrupt| *interrupt == InterruptType::Reboot).count()
    }

    pub fn interrupts(&self) -> impl Iterator<Item = InterruptType> {
        self.nodes.values().flat_map(|node| node.interrupts.iter().copied())
    }

    /// How many nodes run each sequence of stages, by package.
    pub fn stages(&self) -> BTreeMap<(&str, &[Stage]), usize> {
        let mut counts = BTreeMap::new();
        for (package, stages) in self.nodes.values().flat_map(|node| &node.stages) {
            *counts.entry((package.as_str(), stages.as_slice())).or_default() += 1;
        }
        counts
    }
}

/// The forecast for each NodeWright in `world`, by name. Work that is under way counts as still to come.
pub fn forecast(
    mut world: World,
    mut workloads: Vec<Workload>,
    budgets: &[DisruptionBudget],
    now: Timestamp,
) -> Result<BTreeMap<String, Forecast>, Restless> {
    let mut forecasts = BTreeMap::new();
    for rollout in world.rollouts() {
        let blocking_pods = obstacles::find(&world, rollout, &workloads, budgets);
        let forecast = Forecast { selected: rollout.members().count(), blocking_pods, ..Forecast::default() };
        forecasts.insert(rollout.name().to_owned(), forecast);
    }

    // A pod that a PodDisruptionBudget guards is evicted in the end. The others end or are deleted by their owners.
    let blocking = forecasts.values().flat_map(|forecast| &forecast.blocking_pods);
    let gone: BTreeSet<_> =
        blocking.filter(|it| it.obstacle != Obstacle::PodDisruptionBudget).map(|it| &it.pod).collect();
    workloads.retain(|pod| gone.is_empty() || !gone.contains(&pod.path()));
    for query in world.protection_queries().map(|(_, query)| query.to_owned()).collect::<Vec<_>>() {
        world.list_protected(&query, []);
    }
    rehearsal::Rehearsal::new(world, workloads, forecasts, now).run()
}
