//! What a NodeWright reports. Nothing is decided from a status but the next batch.

mod conditions;
mod maps;
mod problems;
mod progress;
mod tally;

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use nodewright_types::{NodeWrightStatus, Sequencing, Status};

pub use tally::{CompartmentTally, PackageTally, Tally};

use crate::{
    event::Event,
    ledger::Ledger,
    observed::{Name, status_digest},
    slots::batches::int,
    standing::Standing,
    world::{Rollout, World},
};

#[derive(Clone, Debug)]
pub struct Report {
    pub status: NodeWrightStatus,
    /// Whether it differs from the stored status.
    pub is_news: bool,
    /// To publish once the status is stored.
    pub events: Vec<Event>,
    pub tally: Tally,
    pub wake_at: Option<Timestamp>,
}

pub fn report(world: &World, rollout: &Rollout, now: Timestamp) -> Report {
    let survey = Survey::new(world, rollout);
    let tally = Tally::of(&survey);
    let count = |status| tally.nodes.get(&status).copied().unwrap_or_default();
    let next_window = rollout.resource.windows.next_opening(now);
    let mut status = NodeWrightStatus {
        status: Some(survey.status),
        observed_generation: rollout.resource.generation,
        node_order_offset: int(count(Status::Complete)),
        config_updates: survey.config_updates(),
        compartment_statuses: tally.compartments.iter().map(|it| (it.name.clone(), it.status)).collect(),
        nodes_in_progress: int(count(Status::InProgress) + count(Status::Erroring)),
        complete_nodes: format!("{}/{}", count(Status::Complete), tally.selected),
        package_list: rollout.resource.spec.package_list(),
        next_maintenance_window: next_window.map(Time),
        ..NodeWrightStatus::default()
    };
    // The spec is not in force, so what batches are judged by stays as it was.
    if rollout.resource.fault.is_some() || rollout.resource.policy_fault.is_some() {
        let stored = &rollout.view.stored.summary;
        if !stored.compartment_statuses.is_empty() {
            status.compartment_statuses.clone_from(&stored.compartment_statuses);
            status.package_list.clone_from(&stored.package_list);
        }
    }
    let mut conditions = conditions::Conditions::new(rollout, now);
    progress::add(&mut conditions, &survey);
    problems::add(&mut conditions, &survey);
    maps::fill(&mut status, &mut conditions, &survey);
    let events;
    (status.conditions, events) = conditions.finish();
    Report {
        is_news: status_digest(&status) != rollout.view.stored.digest
            && !crate::legacy::takeover::awaits_handover(rollout),
        status,
        events,
        tally,
        wake_at: next_window,
    }
}

/// Whether the stored status is wrong about being complete, which is what pipelines wait on.
pub fn is_urgent(rollout: &Rollout) -> bool {
    let stored = &rollout.view.stored.summary;
    let is_complete = || rollout.members().all(|(node, it)| node_status(rollout, node, it) == Status::Complete);
    stored.observed_generation != rollout.resource.generation
        || (stored.status == Some(Status::Complete)) != (rollout.is_complete() && is_complete())
}

/// The node's status as reported: `complete` only once the Node itself says so, and in progress from its grant.
pub fn node_status(rollout: &Rollout, node: &str, standing: &Standing) -> Status {
    match standing.status(&rollout.resource, rollout.is_complete()) {
        Status::Complete if standing.shown != Status::Complete && !rollout.resource.deleting => Status::InProgress,
        Status::Waiting if rollout.grant(node).is_some() => Status::InProgress,
        status => status,
    }
}

/// A rollout's nodes with their statuses, gathered once for all parts of a report.
struct Survey<'a> {
    world: &'a World,
    rollout: &'a Rollout,
    /// Sorted by name.
    nodes: Vec<(&'a Name, &'a Standing, Status)>,
    status: Status,
}

impl<'a> Survey<'a> {
    fn new(world: &'a World, rollout: &'a Rollout) -> Self {
        let nodes: Vec<_> = rollout.members().map(|(node, it)| (node, it, node_status(rollout, node, it))).collect();
        let resource = &rollout.resource;
        let any = |wanted| nodes.iter().any(|(_, _, status)| *status == wanted);
        let is_queued =
            |earlier: &Rollout| earlier.resource.spec.sequencing == Sequencing::All && !earlier.is_complete();
        let status = match () {
            () if resource.paused => Status::Paused,
            () if resource.disabled && !rollout.is_complete() => Status::Disabled,
            () if resource.fault.is_some() || resource.policy_fault.is_some() => Status::Blocked,
            () if any(Status::InProgress) => Status::InProgress,
            () if rollout.is_complete() => Status::Complete,
            () if world.earlier_than(rollout).any(is_queued) => Status::Waiting,
            () => {
                [Status::Erroring, Status::Waiting, Status::Blocked].into_iter().find(|it| any(*it)).unwrap_or_default()
            }
        };
        Self { world, rollout, nodes, status }
    }

    fn names(&self, test: impl Fn(&Standing) -> bool) -> Vec<&'a str> {
        self.nodes.iter().filter(|(_, standing, _)| test(standing)).map(|(node, ..)| &***node).collect()
    }

    fn ledger(&self, node: &str) -> Option<Ledger> {
        Ledger::read(self.world.node(node)?, &self.rollout.resource).ok()
    }

    /// The node that last started the package at this place in the spec, with when it did.
    fn latest_start(&self, index: usize) -> Option<(u64, &'a Name)> {
        let starts =
            self.nodes.iter().filter_map(|(node, it, _)| Some((it.progress.get(index)?.as_ref()?.started, *node)));
        starts.filter(|(started, _)| *started > 0).max()
    }

    /// The keys of each package's latest config edit. They outlive its rollout, but not its version.
    fn config_updates(&self) -> BTreeMap<String, Vec<String>> {
        let stored = &self.rollout.view.stored.summary;
        let updates = self.rollout.resource.spec.packages.iter().enumerate().filter_map(|(index, (name, package))| {
            let ledger = self.latest_start(index).and_then(|(_, node)| self.ledger(node));
            let latest = ledger.as_ref().map(|ledger| ledger.package(name)).filter(|record| record.updated);
            let is_same_version =
                stored.package_list.split(',').any(|it| it.split_once(':') == Some((name, &package.version)));
            let earlier = || stored.config_updates.get(name).filter(|_| is_same_version).cloned();
            let keys: Vec<_> = latest.map(|record| record.changed.iter().cloned().collect()).or_else(earlier)?;
            (!keys.is_empty()).then(|| (name.clone(), keys))
        });
        updates.collect()
    }
}
