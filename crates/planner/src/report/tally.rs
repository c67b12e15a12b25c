//! A rollout in numbers, for metrics and the plugin.

use std::collections::BTreeMap;

use nodewright_types::{CompartmentStatus, Growth, Stage, State, Status};

use super::{survey::Survey, waits::Waits};
use crate::{
    record::{Answer, Phase},
    slots::{
        batches::{self, int},
        census::{Census, CompartmentCount},
    },
    world::Rollout,
};

/// One NodeWright. Counts that are absent from a map are zero.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tally {
    /// Its overall status.
    pub status: Status,
    /// How many nodes it has.
    pub selected: usize,
    /// Those, by status.
    pub nodes: BTreeMap<Status, usize>,
    /// Those, by phase.
    pub phases: BTreeMap<Phase, usize>,
    /// Those that are done, even if a pause hides that in their status.
    pub finished: usize,
    /// What the others wait for.
    pub waits: Waits,
    /// Those on which a package's `verify` checks failed.
    pub drifted: usize,
    /// Those on which they could not run.
    pub unverified: usize,
    /// In the spec's order.
    pub packages: Vec<PackageTally>,
    /// The name of its DeploymentPolicy.
    pub policy: Option<String>,
    /// The default one is last.
    pub compartments: Vec<CompartmentTally>,
}

/// One package across the nodes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PackageTally {
    /// Its name.
    pub name: String,
    /// The version in the spec.
    pub version: String,
    /// Its entries, by state.
    pub states: BTreeMap<State, usize>,
    /// Its entries, by stage.
    pub stages: BTreeMap<Stage, usize>,
    /// The sum of their restarts.
    pub restarts: i64,
}

/// One compartment.
#[derive(Clone, Debug, PartialEq)]
pub struct CompartmentTally {
    /// Its name.
    pub name: String,
    /// `fixed`, `linear`, `exponential` or `unknown`.
    pub strategy: &'static str,
    /// Its part of the status.
    pub status: CompartmentStatus,
}

impl Tally {
    pub(super) fn of(survey: &Survey) -> Self {
        let spec = &survey.rollout.desired.spec;
        let package = |(name, package): (&String, &nodewright_types::Package)| PackageTally {
            name: name.clone(),
            version: package.version.clone(),
            ..PackageTally::default()
        };
        let mut tally = Self {
            status: survey.status,
            selected: survey.nodes.len(),
            packages: spec.packages.iter().map(package).collect(),
            policy: spec.policy_name().map(str::to_owned),
            compartments: CompartmentTally::all(survey.rollout),
            waits: Waits::of(survey),
            ..Self::default()
        };
        for node in &survey.nodes {
            *tally.nodes.entry(node.status).or_default() += 1;
            *tally.phases.entry(node.summary.lifecycle.phase).or_default() += 1;
            tally.finished += usize::from(node.is_finished());
            let has = |wanted| usize::from(node.summary.findings.iter().any(|(_, answer, _)| *answer == wanted));
            tally.drifted += has(Answer::NotInEffect);
            tally.unverified += has(Answer::Unknown);
            for (package, progress) in tally.packages.iter_mut().zip(&node.summary.work.progress) {
                let Some(progress) = progress else { continue };
                *package.states.entry(progress.state).or_default() += 1;
                *package.stages.entry(progress.stage).or_default() += 1;
                package.restarts += i64::from(progress.restarts);
            }
        }
        tally
    }
}

impl CompartmentTally {
    pub(crate) fn all(rollout: &Rollout) -> Vec<Self> {
        Census::of(rollout).compartments.iter().map(|count| compartment(rollout, count)).collect()
    }
}

fn compartment(rollout: &Rollout, count: &CompartmentCount) -> CompartmentTally {
    let spec = &rollout.desired.spec;
    let (matched, completed) = (count.size(), count.units_where(|unit| !unit.outstanding));
    let is_limited = count.compartment.budget.is_some() || spec.has_interrupts();
    let strategy = match count.compartment.strategy.map(|strategy| strategy.growth) {
        None if spec.policy_name().is_some() => "unknown",
        None | Some(Growth::Fixed) => "fixed",
        Some(Growth::Linear { .. }) => "linear",
        Some(Growth::Exponential { .. }) => "exponential",
    };
    let status = CompartmentStatus {
        matched: int(matched),
        ceiling: int(if is_limited { count.ceiling() } else { matched }),
        in_progress: int(count.units_where(|unit| unit.has_slot && !unit.failed)),
        completed: int(completed),
        progress_percent: int(completed * 100 / matched.max(1)),
        batch_state: batches::judge(rollout, count),
    };
    CompartmentTally { name: count.compartment.name.clone(), strategy, status }
}
