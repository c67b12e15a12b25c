//! A run: the work of one Pod, through all its attempts.

use std::collections::BTreeMap;

use jiff::Timestamp;
use nodewright_types::{
    Interrupt, InterruptType, NodeTest, Stage, State,
    agent_protocol::{PREFLIGHT, VERIFY},
};
use serde::{Deserialize, Serialize};

use super::format::stored;
use crate::hold::Failure;

stored! {
    /// The Pods, attempts and deadline of one piece of work, whatever its [`Purpose`].
    Run {
        /// Unique on the node. It is stored before the first Pod exists, and names it.
        pub id: u64,
        /// Numbers the current or next Pod.
        pub attempt: u32,
        /// The attempts that it has spent.
        pub failures: u32,
        /// Pods that were refused or disrupted. They lengthen the backoff but spend no attempt.
        pub setbacks: u32,
        /// Where the current attempt stands.
        #[serde(rename = "phase")]
        pub state: RunState,
        /// What went wrong last.
        #[serde(rename = "cause")]
        pub failure: Option<Failure>,
        /// What the Pod takes from outside the package's containers. A change replaces it unless it is doing well.
        pub inputs: String,
        /// The boot in which its current attempt began.
        pub boot_id: String,
        /// How often the host went down under it.
        pub boots: u32,
    }
}

/// Where a run's current attempt stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum RunState {
    /// It gets a Pod as soon as its gates allow.
    #[default]
    Due,
    /// The Pod exists, or is about to. The deadline counts from this time.
    Launched(Timestamp),
    /// The last Pod ended badly.
    BackingOffUntil(Timestamp),
    /// No attempt is left.
    GaveUp {
        /// When the last one failed.
        at: Timestamp,
        /// Whether the last Pod is kept, so that deleting it asks for a retry.
        pod_kept: bool,
    },
}

/// What a run is for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose<'a> {
    /// A package's stage.
    Stage(Stage),
    /// The interrupt of one or more packages.
    Interrupt(&'a Interrupt),
    /// The check that the packages can start at all.
    Preflight,
    /// The checks that a package is in effect.
    Verify,
    /// `returnToService.test`.
    Test,
}

stored! {
    /// A run that checks all the packages that a node has yet to get.
    PreflightRun {
        /// Its attempts.
        pub run: Run,
        /// The package in whose name it runs.
        pub owner: String,
    }
}

stored! {
    /// A run of one package's stages.
    StageRun {
        /// Its attempts.
        pub run: Run,
        /// The stage that it has reached.
        pub stage: Stage,
        /// The package's version.
        pub version: String,
        /// A digest of its containers. A change replaces the Pod at once.
        pub containers: String,
        /// The ConfigMap that its Pod mounts.
        pub config_map: Option<String>,
    }
}

stored! {
    /// A run of the one interrupt that serves a node's packages.
    InterruptRun {
        /// Its attempts.
        pub run: Run,
        /// The packages' interrupts, merged.
        pub interrupt: Interrupt,
        /// The package in whose name it runs.
        pub owner: String,
        /// The version and stage of each package that it serves.
        pub members: BTreeMap<String, (String, Stage)>,
        /// The boot that a reboot ends.
        pub boot_id: String,
        /// The resource ID under which the Go operator began this reboot.
        pub inherited_id: Option<String>,
        /// Since when it has waited to share another NodeWright's reboot, which completes it.
        pub parked: Option<Timestamp>,
    }
}

impl Purpose<'_> {
    /// The `stage` label of its Pods.
    pub fn label(self) -> &'static str {
        match self {
            Self::Stage(stage) => stage.as_str(),
            Self::Interrupt(_) => Stage::Interrupt.as_str(),
            Self::Preflight => PREFLIGHT,
            Self::Verify => VERIFY,
            Self::Test => NodeTest::STAGE,
        }
    }

    /// The others only look.
    pub(crate) fn changes_host(self) -> bool {
        matches!(self, Self::Stage(_) | Self::Interrupt(_))
    }

    /// What users call it.
    pub fn title(self, package: &str) -> String {
        match self {
            Self::Interrupt(Interrupt { type_: InterruptType::Reboot, .. }) => "reboot".to_owned(),
            Self::Interrupt(Interrupt { type_: InterruptType::Service, services }) => {
                format!("restart of {}", services.join(", "))
            }
            Self::Interrupt(Interrupt { type_, .. }) => format!("{type_} interrupt"),
            Self::Preflight => PREFLIGHT.to_owned(),
            Self::Stage(_) | Self::Verify | Self::Test => format!("{package} {}", self.label()),
        }
    }
}

impl Run {
    /// Whether its Pod exists, or is about to.
    pub fn is_launched(&self) -> bool {
        matches!(self.state, RunState::Launched(_))
    }

    /// Whether no attempt is left.
    pub fn has_given_up(&self) -> bool {
        matches!(self.state, RunState::GaveUp { .. })
    }

    /// Whether the kubelet refused its last Pod because the node is full.
    pub(crate) fn lacks_room(&self) -> bool {
        matches!(&self.failure, Some(Failure::CannotRun(words)) if words.starts_with("OutOf"))
    }

    /// The run and attempt labels of its current Pod.
    pub(crate) fn pod_key(&self) -> (u64, u32) {
        (self.id, self.attempt)
    }

    /// What its entry in `nodeState` reads, unless a user has edited that: the state and the restarts.
    pub(crate) fn shown(&self) -> (State, i32) {
        let state = if self.failures > 0 { State::Erroring } else { State::InProgress };
        (state, i32::try_from(self.failures).unwrap_or(i32::MAX))
    }

    /// Forgets its failures. The ID stays, so the agent's marker still stops a second reboot.
    pub(crate) fn start_over(&mut self) {
        *self =
            Self { id: self.id, attempt: self.attempt, inputs: std::mem::take(&mut self.inputs), ..Self::default() };
    }
}

impl InterruptRun {
    /// Whether only a new boot ID completes it.
    pub fn is_reboot(&self) -> bool {
        self.interrupt.type_ == InterruptType::Reboot
    }
}
