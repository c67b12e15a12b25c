//! How the operator calls the agent: arguments, variables and paths.

use std::{fmt, str::FromStr};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Serialize};

use crate::{Interrupt, InterruptType, Package, Stage, UnknownValue, text};

/// Where the host's root is mounted in a package's containers.
pub const HOST_ROOT: &str = "/root";
/// Where a package image keeps its files.
pub const PACKAGE_DIR: &str = "/skyhook-package";
/// Where a package's `configMap` is mounted.
pub const CONFIG_DIR: &str = "/skyhook-package/configmaps";
/// Where the Node's labels and annotations are mounted.
pub const METADATA_DIR: &str = "/skyhook-package/node-metadata";

/// The command that runs a stage and its check.
pub const RUN: &str = "run";
/// Its flag for the host's root.
pub const ROOT_FLAG: &str = "--root";
/// Its flag for the host folder that the package is copied to.
pub const COPY_FLAG: &str = "--copy";
/// The command that runs an interrupt.
pub const INTERRUPT: &str = "interrupt";
/// The command that sees whether stages could start.
pub const PREFLIGHT: &str = "preflight";
/// The command that runs checks alone.
pub const VERIFY: &str = "verify";

/// The unit that applies a host's sysctl settings, which is all that `restartAllServices` restarts.
pub const SYSCTL_SERVICE: &str = "systemd-sysctl.service";

/// The whole termination message of an `upgrade` container that exits 0 having had no step to run.
pub const NO_UPGRADE_STEPS: &str = "the package has no upgrade steps, so its upgrade stage ran none";

/// How the agent ends, other than with 0.
///
/// With each of these, its termination message is the cause, on one line. When it is killed, as for lack of memory,
/// the message names the step that was running: `apply step install.sh did not finish`.
pub mod exit {
    /// A stage or a preflight failed. From a verify run: the checks could not run, so nothing is known.
    pub const FAILED: u8 = 1;
    /// Wrong arguments.
    pub const USAGE: u8 = 2;
    /// Only from a verify run: a check ran and failed, or a named check has no steps.
    pub const NOT_IN_EFFECT: u8 = 3;
}

/// The names of the environment variables.
pub mod env {
    /// Names the run; see [`resource_id`](super::resource_id).
    pub const RESOURCE_ID: &str = "SKYHOOK_RESOURCE_ID";
    /// The host folder of the agent's flags and history.
    pub const ROOT_DIR: &str = "SKYHOOK_ROOT_DIR";
    /// The host folder of the steps' logs.
    pub const LOG_DIR: &str = "SKYHOOK_LOG_DIR";
    /// Where the package's files are in the container.
    pub const DATA_DIR: &str = "SKYHOOK_DATA_DIR";
    /// For steps: the package's copy on the host.
    pub const SKYHOOK_DIR: &str = "SKYHOOK_DIR";
    /// The node's place in the rollout, from 0.
    pub const NODE_ORDER: &str = "SKYHOOK_NODE_ORDER";
    /// Whether the pod's `resolv.conf` is copied to the host.
    pub const COPY_RESOLV: &str = "COPY_RESOLV";
    /// Runs steps even if their flags say that they have run.
    pub const ALWAYS_RUN_STEP: &str = "OVERLAY_ALWAYS_RUN_STEP";
    /// Whether the steps' output is also kept on the host.
    pub const WRITE_LOGS: &str = "SKYHOOK_AGENT_WRITE_LOGS";
    /// For steps: the folder that holds them.
    pub const STEP_ROOT: &str = "STEP_ROOT";
    /// For upgrade steps: the version that was installed.
    pub const PREVIOUS_VERSION: &str = "PREVIOUS_VERSION";
    /// For upgrade steps: the version that is being installed.
    pub const CURRENT_VERSION: &str = "CURRENT_VERSION";
    /// Carries `skipChecks`. A package's `env` may not set it.
    pub const SKIP_CHECKS: &str = "NODEWRIGHT_SKIP_CHECKS";
    /// The boot that a reboot is to end. A host that has left it already is not rebooted.
    pub const BOOT_ID: &str = "NODEWRIGHT_BOOT_ID";

    /// The variables that the operator sets after a package's own, so that its values win.
    pub const SET_BY_OPERATOR: [&str; 5] = [LOG_DIR, ROOT_DIR, COPY_RESOLV, RESOURCE_ID, NODE_ORDER];
}

/// An argument or a setting that is not of this protocol.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// Not the name of a [`Protocol`].
    #[error("the agent protocol {} is not v1 or v2", text::quoted(.0))]
    Protocol(String),
    /// An interrupt's data is not base64.
    #[error("the interrupt data is not base64: {0}")]
    Base64(String),
    /// An interrupt's data is not [`InterruptData`].
    #[error("the interrupt data is not valid: {0}")]
    Json(String),
}

/// Which arguments an agent understands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Protocol {
    /// Any agent: a stage and its check are separate calls.
    V1,
    /// Ours: one call runs a stage and its check.
    #[default]
    V2,
}

impl Protocol {
    /// The protocol for one package, given the operator's. Nothing is known of an agent that the package names.
    pub fn for_package(self, package: &Package) -> Self {
        if package.agent_override().is_some() { Self::V1 } else { self }
    }
}

impl FromStr for Protocol {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match text {
            "v1" => Ok(Self::V1),
            "v2" => Ok(Self::V2),
            _ => Err(Error::Protocol(text.to_owned())),
        }
    }
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(if *self == Self::V1 { "v1" } else { "v2" })
    }
}

/// Runs a stage and then its check. A v1 agent exits 2 on these arguments.
pub fn run_args(stage: Stage, copy: &str) -> Vec<String> {
    [RUN, stage.as_str(), ROOT_FLAG, HOST_ROOT, COPY_FLAG, copy].map(String::from).into()
}

/// Sees that these stages and their checks could start, and runs no step. Only for [`Protocol::V2`].
///
/// It holds the package to all that a stage would before its first step: a valid `config.json`, the steps' files and
/// line endings, the expected config files, `root_dir`, `env:` arguments, and a folder that is not mounted noexec. It
/// exits 0, or [`exit::FAILED`] with the cause. Interrupt stages have no steps, and are left out.
///
/// The containers are those of a stage, with the same mounts and variables: one that copies the package to `copy`,
/// then the agent. `copy` is the [`scratch_dir`] for [`PREFLIGHT`]. One Pod may hold a pair for each package.
pub fn preflight_args(stages: &[Stage], copy: &str) -> Vec<String> {
    let stages: Vec<_> = stages.iter().copied().filter(|stage| !stage.is_interrupt()).collect();
    [PREFLIGHT, &comma_separated(&stages), ROOT_FLAG, HOST_ROOT, COPY_FLAG, copy].map(String::from).into()
}

/// Runs the checks of these stages: one or more of `apply`, `config` and `post-interrupt`. Only for [`Protocol::V2`].
///
/// It writes no flag, history or log on the host, lays no `root_dir` over it, and pays no heed to `skipChecks`. It
/// exits 0 if all pass, and [`exit::NOT_IN_EFFECT`] with the check's own words if one does not. Any other ending
/// means that nothing is known.
///
/// The agent's container is that of a stage, with the same mounts and variables. `copy` is either:
///
/// - the [`copy_dir`] that the package's last `config` stage ran from, with no container to copy it. It stays. Prefer
///   this for an installed package: no package image is pulled, and some steps leave files there for their checks.
/// - the [`scratch_dir`] for [`VERIFY`], after a container that copies the package to it.
pub fn verify_args(checks: &[Stage], copy: &str) -> Vec<String> {
    [VERIFY, &comma_separated(checks), ROOT_FLAG, HOST_ROOT, COPY_FLAG, copy].map(String::from).into()
}

/// Runs a stage alone.
pub fn stage_args(stage: Stage, copy: &str) -> Vec<String> {
    [stage.as_str(), HOST_ROOT, copy].map(String::from).into()
}

/// Runs a stage's check alone.
pub fn check_args(stage: Stage, copy: &str) -> Vec<String> {
    [&format!("{stage}-check"), HOST_ROOT, copy].map(String::from).into()
}

/// Runs an interrupt.
pub fn interrupt_args(copy: &str, data: &InterruptData) -> Vec<String> {
    [INTERRUPT, HOST_ROOT, copy, &data.encode()].map(String::from).into()
}

/// The host folder that a package is copied to for one run.
pub fn copy_dir(root: &str, resource: &str, package: &str, version: &str, uid: &str, run: u64) -> String {
    format!("{}/{resource}/{package}-{version}-{uid}-{run}", root.trim_end_matches('/'))
}

/// Turns a [`copy_dir`] into the folder for one run of `purpose`: [`PREFLIGHT`] or [`VERIFY`].
///
/// It lies apart from the copies in effect, so neither disturbs the other. The agent removes it when it ends, with
/// those of the package's earlier runs. [`env::ROOT_DIR`] must be `<root>/<resource>`, as for a stage.
pub fn scratch_dir(copy_dir: &str, purpose: &str) -> String {
    let (state, name) = copy_dir.rsplit_once('/').unwrap_or_default();
    format!("{state}/{purpose}/{name}")
}

/// The value of [`env::RESOURCE_ID`]. Packages split it at its underscores.
pub fn resource_id(resource: &str, uid: &str, number: u64, package: &str, version: &str) -> String {
    format!("{resource}-{uid}-{number}_{package}_{version}")
}

/// The value of [`env::SKIP_CHECKS`].
pub fn format_skip_checks(stages: &[Stage]) -> String {
    comma_separated(stages)
}

fn comma_separated(stages: &[Stage]) -> String {
    stages.iter().map(|stage| stage.as_str()).collect::<Vec<_>>().join(",")
}

/// Reads the value of [`env::SKIP_CHECKS`].
pub fn parse_skip_checks(value: &str) -> Result<Vec<Stage>, UnknownValue> {
    value.split(',').filter(|word| !word.is_empty()).map(str::parse).collect()
}

/// The last argument of an interrupt.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct InterruptData {
    /// What to do.
    #[serde(rename = "type")]
    pub kind: InterruptKind,
    /// The units to restart.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub services: Vec<String>,
}

/// The agent's name for an [`InterruptType`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum InterruptKind {
    /// [`InterruptType::Reboot`].
    NodeRestart,
    /// [`InterruptType::Service`].
    ServiceRestart,
    /// [`InterruptType::RestartAllServices`].
    RestartAllServices,
    /// [`InterruptType::Noop`].
    NoOp,
    /// Accepted by agents, and never sent.
    ScriptInterrupt,
}

impl InterruptKind {
    /// The word as the agent spells it.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::NodeRestart => "node_restart",
            Self::ServiceRestart => "service_restart",
            Self::RestartAllServices => "restart_all_services",
            Self::NoOp => "no_op",
            Self::ScriptInterrupt => "script_interrupt",
        }
    }
}

/// A `restartAllServices` that `service` interrupts were merged into lists their services. It is sent as a restart of
/// [`SYSCTL_SERVICE`] and then of those, which every agent understands.
impl From<&Interrupt> for InterruptData {
    fn from(interrupt: &Interrupt) -> Self {
        let (kind, services) = match interrupt.type_ {
            InterruptType::Reboot => (InterruptKind::NodeRestart, Vec::new()),
            InterruptType::Service => (InterruptKind::ServiceRestart, interrupt.services.clone()),
            InterruptType::RestartAllServices if !interrupt.services.is_empty() => {
                (InterruptKind::ServiceRestart, [&[SYSCTL_SERVICE.to_owned()], &interrupt.services[..]].concat())
            }
            InterruptType::RestartAllServices => (InterruptKind::RestartAllServices, Vec::new()),
            InterruptType::Noop => (InterruptKind::NoOp, Vec::new()),
        };
        Self { kind, services }
    }
}

impl InterruptData {
    /// JSON in base64.
    pub fn encode(&self) -> String {
        BASE64_STANDARD.encode(crate::compact_json(self))
    }

    /// Reads what [`Self::encode`] wrote.
    pub fn decode(data: &str) -> Result<Self, Error> {
        let json = BASE64_STANDARD.decode(data).map_err(|error| Error::Base64(error.to_string()))?;
        serde_json::from_slice(&json).map_err(|error| Error::Json(text::safe(&error.to_string(), 200)))
    }
}
