//! A Pod that runs a package, and what its container statuses say.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use nodewright_types::{
    NodeTest, Stage,
    agent_protocol::{NO_UPGRADE_STEPS, PREFLIGHT, VERIFY, exit},
    keys::{self, Prefix},
    names, text,
};
use serde::{Deserialize, Serialize};

use super::{Name, StringMap, View};

/// Pod label: its run's ID.
pub const RUN_LABEL: &str = "nodewright.nvidia.com/run";
/// Pod label: its number in that run.
pub const ATTEMPT_LABEL: &str = "nodewright.nvidia.com/attempt";

/// Causes are stored on the Node, so they are kept short.
const MAX_CAUSE: usize = 600;

/// The JSON of a Pod's `package` annotation.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[expect(missing_docs, reason = "the other fields are the object's own")]
pub struct PackageAnnotation {
    pub name: String,
    pub version: String,
    #[serde(rename = "skyhook")]
    pub node_wright: String,
    pub stage: Stage,
    pub image: String,
    #[serde(rename = "containerSHA", skip_serializing_if = "String::is_empty")]
    pub container_sha: String,
}

/// A package Pod, as decisions see it.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "Wire")]
#[expect(missing_docs, reason = "the other fields are the object's own")]
pub struct PackagePod {
    pub name: Name,
    pub uid: String,
    pub resource_version: String,
    pub node: Name,
    pub created: Timestamp,
    pub node_wright: String,
    pub package: String,
    pub version: String,
    /// The first stage that it runs.
    pub stage: Stage,
    pub purpose: PodPurpose,
    /// What a `verify` check said, if it ran and failed.
    pub not_in_effect: Option<String>,
    /// Whether the agent found no step for its upgrade stage.
    pub lacks_upgrade_steps: bool,
    /// The run and the attempt. `None` for a pod of the Go operator.
    pub run: Option<(u64, u32)>,
    pub terminating: bool,
    /// Whether the kubelet was given a deadline for it.
    pub has_deadline: bool,
    pub disrupted: bool,
    /// Set once the phase is final: the kubelet's reason and message, which may be empty.
    pub ended: Option<String>,
    /// In the order that they run.
    pub containers: Box<[Container]>,
}

/// What a package Pod is for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PodPurpose {
    /// Stages or an interrupt.
    #[default]
    Change,
    /// The check that the packages can start at all.
    Preflight,
    /// The checks that a package is in effect.
    Verify,
    /// `returnToService.test`.
    Test,
}

impl PodPurpose {
    /// By its `stage` label.
    pub(crate) fn of(label: Option<&str>) -> Self {
        match label {
            Some(PREFLIGHT) => Self::Preflight,
            Some(VERIFY) => Self::Verify,
            Some(NodeTest::STAGE) => Self::Test,
            _ => Self::Change,
        }
    }

    /// Whether nothing has to wait for such a Pod to end.
    pub fn only_looks(self) -> bool {
        matches!(self, Self::Preflight | Self::Verify)
    }
}

/// One of a package Pod's own containers.
#[derive(Clone, Debug, PartialEq)]
#[expect(missing_docs, reason = "the other fields are the object's own")]
pub struct Container {
    pub name: String,
    pub state: ContainerState,
}

/// What a container's status comes to. The words are the kubelet's.
#[derive(Clone, Debug, PartialEq)]
#[expect(missing_docs, reason = "the names say it")]
pub enum ContainerState {
    Waiting,
    CannotPull(String),
    CannotStart(String),
    Running,
    Passed(Option<Timestamp>),
    Failed {
        at: Option<Timestamp>,
        cause: String,
    },
    /// The kubelet lost track of it, as it does across a reboot.
    Lost,
}

/// Why a pod is not getting on.
#[derive(Clone, Debug, PartialEq)]
pub enum Trouble {
    /// An image cannot be pulled.
    CannotPull(String),
    /// A container cannot be created.
    CannotStart(String),
    /// The package failed.
    Failed(String),
    /// The pod ended through no fault of the package.
    Disrupted(String),
}

impl PackagePod {
    /// Whether nothing of it runs or will. The phase lags the containers by a second or so.
    pub fn is_finished(&self) -> bool {
        let stopped = |it: &Container| matches!(it.state, ContainerState::Failed { .. } | ContainerState::Lost);
        self.ended.is_some() || self.has_succeeded() || self.containers.iter().any(stopped)
    }

    /// Whether it may be changing or testing the host.
    pub fn is_at_work(&self) -> bool {
        !self.purpose.only_looks() && !self.is_finished()
    }

    /// Whether its last container passed.
    pub fn has_succeeded(&self) -> bool {
        self.containers.last().is_some_and(|last| matches!(last.state, ContainerState::Passed(_)))
    }

    /// Whether any container has run.
    pub fn has_started(&self) -> bool {
        use ContainerState::{CannotPull, CannotStart, Waiting};
        self.containers.iter().any(|it| !matches!(it.state, Waiting | CannotPull(_) | CannotStart(_)))
    }

    /// When its last container to end did.
    pub fn finished_at(&self) -> Timestamp {
        let ends = self.containers.iter().filter_map(|container| match container.state {
            ContainerState::Passed(at) | ContainerState::Failed { at, .. } => at,
            _ => None,
        });
        ends.max().unwrap_or(self.created)
    }

    /// Whether the stage passed, with its check if that has a container of its own.
    pub fn has_passed(&self, stage: Stage) -> bool {
        let last = [names::check_container(&self.package, stage), names::stage_container(&self.package, stage)];
        let container = last.iter().find_map(|name| self.containers.iter().find(|it| it.name == *name));
        container.is_some_and(|container| matches!(container.state, ContainerState::Passed(_)))
    }

    /// `None` while it is getting on, and once it has succeeded.
    pub fn trouble(&self) -> Option<Trouble> {
        let pending = self.containers.iter().find(|it| !matches!(it.state, ContainerState::Passed(_)))?;
        let interfered = self.disrupted || self.terminating;
        match &pending.state {
            ContainerState::Failed { cause, .. } if !interfered => Some(Trouble::Failed(cause.clone())),
            _ if self.is_finished() || self.terminating => {
                let reason = self.ended.as_deref().filter(|reason| !reason.is_empty());
                Some(Trouble::Disrupted(reason.unwrap_or("the pod was stopped from outside").to_owned()))
            }
            ContainerState::CannotPull(cause) => Some(Trouble::CannotPull(cause.clone())),
            ContainerState::CannotStart(cause) => Some(Trouble::CannotStart(cause.clone())),
            _ => None,
        }
    }
}

impl View for PackagePod {
    type Object = Pod;

    fn name(&self) -> &str {
        &self.name
    }

    fn resource_version(&self) -> &str {
        &self.resource_version
    }
}

type Wire = super::Object<Spec, Status>;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: Name,
    active_deadline_seconds: Option<i64>,
    init_containers: Vec<Named>,
    containers: Vec<Named>,
}

#[derive(Deserialize)]
struct Named {
    name: String,
    #[serde(default)]
    resources: Resources,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Resources {
    limits: StringMap,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: String,
    reason: String,
    message: String,
    conditions: Vec<Condition>,
    init_container_statuses: Vec<ContainerStatus>,
    container_statuses: Vec<ContainerStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    #[serde(rename = "type")]
    type_: String,
    status: String,
    reason: String,
    message: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ContainerStatus {
    name: String,
    state: States,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct States {
    waiting: Option<Why>,
    running: Option<Why>,
    terminated: Option<Terminated>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Terminated {
    exit_code: i32,
    finished_at: Option<Timestamp>,
    reason: String,
    message: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Why {
    reason: String,
    message: String,
}

fn describe(reason: &str, message: &str) -> String {
    // "Error" says no more than the exit code does.
    let parts: Vec<_> = [reason, message.trim()].into_iter().filter(|part| !matches!(*part, "" | "Error")).collect();
    text::safe(&parts.join(": "), MAX_CAUSE)
}

impl ContainerStatus {
    fn to_state(&self, memory_limit: Option<&str>) -> ContainerState {
        match &self.state {
            States { terminated: Some(end), .. } => match (end.exit_code, end.reason.as_str()) {
                (0, _) => ContainerState::Passed(end.finished_at),
                (_, "ContainerStatusUnknown" | "Unknown") => ContainerState::Lost,
                (_, "OOMKilled") => {
                    let limit = memory_limit.map_or("the node's memory".to_owned(), |it| format!("its limit of {it}"));
                    let advice = "set the package's resources.memoryLimit higher";
                    let last_words = describe("", &end.message);
                    let cause = format!("{} was OOMKilled at {limit}: {advice}. {last_words}", self.name);
                    ContainerState::Failed { at: end.finished_at, cause: cause.trim_end().to_owned() }
                }
                (code, _) => {
                    let cause =
                        format!("{} exited with code {code}: {}", self.name, describe(&end.reason, &end.message));
                    ContainerState::Failed { at: end.finished_at, cause: cause.trim_end_matches(": ").to_owned() }
                }
            },
            States { running: Some(_), .. } => ContainerState::Running,
            States { waiting: Some(why), .. } => match why.reason.as_str() {
                "" | "PodInitializing" | "ContainerCreating" => ContainerState::Waiting,
                reason if reason.contains("Image") => ContainerState::CannotPull(describe(&why.reason, &why.message)),
                _ => ContainerState::CannotStart(describe(&why.reason, &why.message)),
            },
            _ => ContainerState::Waiting,
        }
    }
}

impl From<Wire> for PackagePod {
    fn from(Wire { metadata, spec, status }: Wire) -> Self {
        let annotation = Prefix::ALL.iter().find_map(|prefix| metadata.annotations.get(prefix.package()));
        let package: PackageAnnotation =
            annotation.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
        let run = metadata.labels.get(RUN_LABEL).and_then(|run| run.parse().ok());
        let attempt = metadata.labels.get(ATTEMPT_LABEL).and_then(|attempt| attempt.parse().ok());

        // Sidecars that admission injects say nothing about the package.
        let stem = format!("{}-", package.name);
        let purpose = PodPurpose::of(metadata.labels.get(keys::STAGE));
        let of_any_package = [names::init_container(""), names::inspection_container("", PREFLIGHT)];
        let ours = |it: &Named| match purpose {
            PodPurpose::Preflight => of_any_package.iter().any(|ending| it.name.ends_with(ending)),
            PodPurpose::Test => it.name == NodeTest::STAGE,
            _ => it.name.starts_with(&stem) || it.name == names::INTERRUPT_CONTAINER,
        };
        let unscheduled = status.conditions.iter().find(|it| it.type_ == "PodScheduled" && it.status == "False");
        let unstarted = || {
            unscheduled
                .map_or(ContainerState::Waiting, |it| ContainerState::CannotStart(describe(&it.reason, &it.message)))
        };
        let statuses = || status.init_container_statuses.iter().chain(&status.container_statuses);
        let containers =
            spec.init_containers.into_iter().chain(spec.containers).filter(ours).map(|Named { name, resources }| {
                let state = statuses()
                    .find(|it| it.name == name)
                    .map_or_else(unstarted, |it| it.to_state(resources.limits.get("memory")));
                Container { name, state }
            });
        let is_check = purpose == PodPurpose::Verify;
        let checks = statuses().filter(|it| is_check && it.name == names::inspection_container(&package.name, VERIFY));
        let not_in_effect = checks
            .filter_map(|it| it.state.terminated.as_ref())
            .find(|it| it.exit_code == i32::from(exit::NOT_IN_EFFECT))
            .map(|it| describe("", &it.message));
        Self {
            containers: containers.collect(),
            name: metadata.name.into(),
            uid: metadata.uid,
            resource_version: metadata.resource_version,
            // A test has no `nodeName` until the scheduler has bound it.
            node: metadata.annotations.get(keys::NODE).map_or(spec.node_name, Name::from),
            created: metadata.creation_timestamp.unwrap_or_default(),
            node_wright: package.node_wright,
            package: package.name,
            version: package.version,
            stage: package.stage,
            purpose,
            not_in_effect,
            lacks_upgrade_steps: statuses()
                .filter_map(|it| it.state.terminated.as_ref())
                .any(|it| it.message.trim() == NO_UPGRADE_STEPS),
            run: run.zip(attempt),
            terminating: metadata.deletion_timestamp.is_some(),
            has_deadline: spec.active_deadline_seconds.is_some(),
            disrupted: status.conditions.iter().any(|it| it.type_ == "DisruptionTarget" && it.status == "True"),
            ended: matches!(status.phase.as_str(), "Succeeded" | "Failed")
                .then(|| describe(&status.reason, &status.message)),
        }
    }
}
