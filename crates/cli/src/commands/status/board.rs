//! What `status` shows, before it is laid out.

use std::collections::BTreeMap;

use jiff::Timestamp;
use nodewright_planner::{
    Cache, World,
    explain::{self, Reason},
    report::{Tally, report},
    summary::Activity,
    world::Rollout,
};
use nodewright_types::{CompartmentStatus, DEFAULT_COMPARTMENT, Status};
use serde::Serialize;

#[derive(PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Board {
    /// In the order that they run.
    pub node_wrights: Vec<Progress>,
}

#[derive(PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Progress {
    pub name: String,
    pub status: Status,
    pub selected: usize,
    /// How many nodes have each status.
    pub nodes: BTreeMap<Status, usize>,
    pub compartments: BTreeMap<String, CompartmentStatus>,
    /// Failed nodes first.
    pub in_flight: Vec<InFlight>,
    /// The other unfinished nodes, by what they wait for.
    pub waiting: BTreeMap<String, Vec<String>>,
    /// Whether the operator too says that it is complete.
    #[serde(skip)]
    pub is_settled: bool,
}

#[derive(PartialEq, Serialize)]
pub struct InFlight {
    pub node: String,
    pub failed: bool,
    /// Never empty.
    pub reasons: Vec<Reason>,
}

impl Board {
    pub fn of(mut cache: Cache, only: Option<&str>, now: Timestamp) -> Self {
        let is_shown = |rollout: &&Rollout| only.is_none_or(|name| rollout.name() == name);
        let world = cache.world();
        // Counted before allocating: a slot that only this copy has granted is not progress.
        let tallies: Vec<_> = world.rollouts().iter().filter(is_shown).map(|it| report(world, it, now).tally).collect();
        cache.dispatch(now);
        let world = cache.world();
        let shown = world.rollouts().iter().filter(is_shown);
        Self { node_wrights: shown.zip(tallies).map(|(rollout, tally)| Progress::of(world, rollout, tally)).collect() }
    }

    pub fn is_complete(&self) -> bool {
        !self.node_wrights.is_empty() && self.node_wrights.iter().all(|progress| progress.is_settled)
    }
}

impl Progress {
    fn of(world: &World, rollout: &Rollout, tally: Tally) -> Self {
        let (mut in_flight, mut waiting) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for (node, summary) in rollout.members() {
            let reasons = explain::reasons(world, rollout, node);
            let failed = summary.lifecycle.failed;
            match reasons.first() {
                None => {}
                Some(_) if summary.is_engaged() || summary.lifecycle.activity != Activity::None || failed => {
                    in_flight.push(InFlight { node: node.to_string(), failed, reasons });
                }
                Some(reason) => waiting.entry(reason.summary.clone()).or_default().push(node.to_string()),
            }
        }
        in_flight.sort_by_key(|it| (!it.failed, it.reasons.iter().all(|reason| reason.detail.is_none())));
        let stored = &rollout.view.stored.summary;
        let is_reported =
            stored.status == Some(Status::Complete) && stored.observed_generation == rollout.view.generation;
        Self {
            name: rollout.name().to_owned(),
            status: tally.status,
            selected: tally.selected,
            nodes: tally.nodes,
            compartments: tally.compartments.into_iter().map(|it| (it.name, it.status)).collect(),
            in_flight,
            waiting,
            is_settled: tally.status == Status::Complete && is_reported,
        }
    }

    pub fn count(&self, status: Status) -> usize {
        self.nodes.get(&status).copied().unwrap_or_default()
    }

    /// Every node of a paused NodeWright reads `paused`, finished or not.
    pub fn finished(&self) -> usize {
        match self.status {
            Status::Paused | Status::Disabled => {
                self.selected.saturating_sub(self.in_flight.len() + self.waiting.values().flatten().count())
            }
            _ => self.count(Status::Complete),
        }
    }

    /// The compartments that have nodes, unless all there is to say is what the NodeWright's own line says.
    pub fn compartments_worth_a_line(&self) -> impl Iterator<Item = (&String, &CompartmentStatus)> {
        let is_plain = |name: &str, it: &CompartmentStatus| {
            self.compartments.len() == 1 && name == DEFAULT_COMPARTMENT && it.batch_state.is_none()
        };
        self.compartments.iter().filter(move |(name, it)| it.matched > 0 && !is_plain(name, it))
    }
}

impl InFlight {
    /// Everything that it is doing, with the first thing's cause.
    pub fn doing(&self) -> String {
        let summaries: Vec<_> = self.reasons.iter().map(|reason| reason.summary.as_str()).collect();
        let cause = self.reasons.iter().find_map(|reason| reason.detail.as_ref());
        format!("{}{}", summaries.join(", "), cause.map(|cause| format!(": {cause}")).unwrap_or_default())
    }

    pub fn since(&self) -> Option<Timestamp> {
        self.reasons.iter().find_map(|reason| reason.since)
    }
}

/// A compartment's budget and batch, in words.
pub fn pace(compartment: &CompartmentStatus) -> String {
    let batch = compartment
        .batch_state
        .map(|batch| format!(", batch {}{}", batch.current_batch, if batch.should_stop { ", stopped" } else { "" }));
    format!("budget {}{}", compartment.ceiling, batch.unwrap_or_default())
}
