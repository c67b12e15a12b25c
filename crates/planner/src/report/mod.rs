//! What a NodeWright reports. Nothing is decided from a status but the next batch.

mod conditions;
mod drift;
mod faults;
mod holds;
mod maps;
mod progress;
mod survey;
mod tally;
mod waits;

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use nodewright_types::{NodeWrightStatus, Status};

use self::survey::Survey;
pub use self::{
    survey::node_status,
    tally::{CompartmentTally, PackageTally, Tally},
    waits::{CordonState, Group, Waits},
};
use crate::{
    event::Event,
    observed::status_digest,
    slots::batches::int,
    work,
    world::{Rollout, World},
};

/// A NodeWright's status, and what goes out with it.
#[derive(Clone, Debug)]
pub struct Report {
    /// The whole status.
    pub status: NodeWrightStatus,
    /// Whether it differs from the stored status.
    pub is_news: bool,
    /// To publish once the status is stored.
    pub events: Vec<Event>,
    /// For metrics.
    pub tally: Tally,
    /// When time alone changes it.
    pub wake_at: Option<Timestamp>,
}

/// What the NodeWright has to say now.
pub fn report(world: &World, rollout: &Rollout, now: Timestamp) -> Report {
    let survey = Survey::new(world, rollout);
    let tally = Tally::of(&survey);
    let count = |status| tally.nodes.get(&status).copied().unwrap_or_default();
    let next_window = rollout.desired.windows.next_opening(now);
    let mut status = NodeWrightStatus {
        status: Some(survey.status),
        observed_generation: rollout.desired.generation,
        node_order_offset: int(count(Status::Complete)),
        config_updates: config_updates(&survey),
        compartment_statuses: tally.compartments.iter().map(|it| (it.name.clone(), it.status)).collect(),
        nodes_in_progress: int(count(Status::InProgress) + count(Status::Erroring)),
        complete_nodes: format!("{}/{}", tally.finished, tally.selected),
        package_list: rollout.desired.spec.package_list(),
        next_maintenance_window: next_window.map(Time),
        ..NodeWrightStatus::default()
    };
    // The spec is not in force, so what batches are judged by stays as it was.
    if rollout.desired.fault.is_some() || rollout.desired.policy_fault.is_some() {
        let stored = &rollout.view.stored.summary;
        if !stored.compartment_statuses.is_empty() {
            status.compartment_statuses.clone_from(&stored.compartment_statuses);
            status.package_list.clone_from(&stored.package_list);
        }
    }
    let mut conditions = conditions::Conditions::new(rollout, now);
    progress::add(&mut conditions, &survey);
    faults::add(&mut conditions, &survey);
    holds::add(&mut conditions, &survey);
    drift::add(&mut conditions, &survey);
    maps::fill(&mut status, &mut conditions, &survey);
    let events;
    (status.conditions, events) = conditions.finish();
    Report {
        is_news: status_digest(&status) != rollout.view.stored.digest,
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
    stored.observed_generation != rollout.desired.generation
        || (stored.status == Some(Status::Complete)) != (rollout.is_complete() && is_complete())
}

/// The keys of each package's latest config edit. They outlive its rollout, but not its version.
fn config_updates(survey: &Survey) -> BTreeMap<String, Vec<String>> {
    let (desired, reported) = (&survey.rollout.desired, &survey.rollout.view.stored.summary);
    let updates = desired.spec.packages.iter().enumerate().filter_map(|(index, (name, package))| {
        let stored =
            survey.latest_start(index).and_then(|(_, node)| work::read(survey.world.node(node)?, desired).ok());
        let is_reported = |it: &str| it.split_once(':') == Some((name, &package.version));
        let keys: Vec<_> = match stored.as_ref().and_then(|stored| stored.package(name).owed.latest_edit()) {
            Some(keys) => keys.iter().cloned().collect(),
            None if reported.package_list.split(',').any(is_reported) => reported.config_updates.get(name)?.clone(),
            None => return None,
        };
        (!keys.is_empty()).then(|| (name.clone(), keys))
    });
    updates.collect()
}
