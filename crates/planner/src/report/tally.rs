//! A rollout in numbers, for metrics and the plugin.

use std::collections::BTreeMap;

use nodewright_types::{CompartmentStatus, Growth, Stage, State, Status};

use super::Survey;
use crate::{
    resource::has_interrupts,
    slots::{
        batches::{self, int},
        census::{Census, Part},
    },
    world::Rollout,
};

/// Counts that are absent from a map are zero.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tally {
    pub status: Status,
    pub selected: usize,
    pub nodes: BTreeMap<Status, usize>,
    pub packages: Vec<PackageTally>,
    pub policy: Option<String>,
    pub compartments: Vec<CompartmentTally>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PackageTally {
    pub name: String,
    pub version: String,
    pub states: BTreeMap<State, usize>,
    pub stages: BTreeMap<Stage, usize>,
    pub restarts: i64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct CompartmentTally {
    pub name: String,
    /// `fixed`, `linear`, `exponential` or `unknown`.
    pub strategy: &'static str,
    pub status: CompartmentStatus,
}

impl Tally {
    pub(super) fn of(survey: &Survey) -> Self {
        let spec = &survey.rollout.resource.spec;
        let package = |(name, package): (&String, &nodewright_types::Package)| PackageTally {
            name: name.clone(),
            version: package.version.clone(),
            ..PackageTally::default()
        };
        let mut tally = Self {
            status: survey.status,
            selected: survey.nodes.len(),
            nodes: BTreeMap::new(),
            packages: spec.packages.iter().map(package).collect(),
            policy: spec.policy_name().map(str::to_owned),
            compartments: Census::of(survey.rollout)
                .parts
                .iter()
                .map(|part| compartment(survey.rollout, part))
                .collect(),
        };
        for (_, standing, status) in &survey.nodes {
            *tally.nodes.entry(*status).or_default() += 1;
            for (package, progress) in tally.packages.iter_mut().zip(&standing.progress) {
                let Some(progress) = progress else { continue };
                *package.states.entry(progress.state).or_default() += 1;
                *package.stages.entry(progress.stage).or_default() += 1;
                package.restarts += i64::from(progress.restarts);
            }
        }
        tally
    }
}

fn compartment(rollout: &Rollout, part: &Part) -> CompartmentTally {
    let spec = &rollout.resource.spec;
    let (matched, completed) = (part.units.len(), part.count(|unit| !unit.outstanding));
    let is_limited = part.compartment.budget.is_some() || has_interrupts(spec);
    let strategy = match part.compartment.strategy.map(|strategy| strategy.growth) {
        None if spec.policy_name().is_some() => "unknown",
        None | Some(Growth::Fixed) => "fixed",
        Some(Growth::Linear { .. }) => "linear",
        Some(Growth::Exponential { .. }) => "exponential",
    };
    let status = CompartmentStatus {
        matched: int(matched),
        ceiling: int(if is_limited { part.ceiling() } else { matched }),
        in_progress: int(part.count(|unit| unit.has_slot && !unit.failed)),
        completed: int(completed),
        progress_percent: int(completed * 100 / matched.max(1)),
        batch_state: batches::judge(rollout, part),
    };
    CompartmentTally { name: part.compartment.name.clone(), strategy, status }
}
