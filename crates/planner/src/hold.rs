//! Why a node waits. Gates return these values, and conditions, metrics and the plugin only render them.
//!
//! A node's own hold is stored in its record, so variants may be added, but none may change its meaning.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::observed::Name;

/// One wait.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hold {
    /// What is waited for.
    pub cause: Cause,
    /// When the wait began, where that is on record.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub since: Option<Timestamp>,
    /// When time alone changes it. Without a deadline, [`Cause::ended_by`] says what does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<Timestamp>,
}

/// What a node can wait for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
#[expect(missing_docs, reason = "`Display` describes each cause, in the words that users read")]
pub enum Cause {
    // The NodeWright may start nothing.
    NotTakenUp,
    SpecInvalid { error: Name },
    Paused,
    Disabled,
    PolicyUnusable { error: Name },
    ConfigMapMissing,

    // The node is barred.
    StateUnreadable { error: Name },
    Ignored,
    Taint { taint: Name },
    DependencyUninstalled { package: Name, dependency: Name },
    Rebooted,
    KubeletSilent,
    NoRoomForRecord,
    Claimed { mark: Name },

    // It waits in line for a slot.
    EarlierNodeWright { name: Name, everywhere: bool },
    ProtectedPodsUnknown,
    MateBehind { node: Name, by: Name },
    MateTainted { node: Name, taint: Name },
    Window { opens: Option<Timestamp> },
    Budget { compartment: Name, ceiling: usize },
    Batch { compartment: Name },
    Stopped { compartment: Name },
    Casualties { nodes: Name },
    Ramp { limit: usize },
    WorkersFirst,
    ControlPlaneOut { node: Name },
    ControlPlaneLost { node: Name, name: Name },
    MaxUnavailable { limit: usize },
    DomainTooLarge { domain: Name, size: usize, limit: usize },
    QueueFilling,
    SlotFree,

    // A step of its lifecycle waits.
    Takeover,
    Checking,
    DevicesUnknown { why: Name },
    NoDeviceApi,
    DomainPreparing,
    Queued,
    Cordoning,
    ProtectedPod { node: Name, pod: Name },
    Draining { timed_out: bool },
    DrainBlocked(Box<Blocker>),
    DomainDraining,
    OtherPod,
    VolumesAttached,
    SharedInterrupt,
    Casualty { ailment: Name },
    Run(Box<RunTrouble>),
    NotReady,
    Unfit { reason: Name, timed_out: bool },
    StaticPod { pod: Name },
    Testing,
    Soaking,
    DomainChanging,
}

/// Who ends a wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum EndedBy {
    /// The rollout itself, as it goes on.
    Rollout,
    /// Someone's pod or another controller, in its own time.
    Others,
    /// Nobody, until a person acts.
    Person,
}

/// A pod that a drain cannot remove.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Blocker {
    /// The pod's namespace.
    pub namespace: String,
    /// The pod's name.
    pub name: String,
    /// Why it stays.
    pub reason: BlockerReason,
    /// What the API server said.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub detail: String,
}

/// Why a drain cannot remove a pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum BlockerReason {
    /// Its PodDisruptionBudget has no room.
    PodDisruptionBudget,
    /// No controller would create it again.
    UnmanagedPod,
    /// Its `emptyDir` would be lost.
    EmptyDirData,
    /// The API server refused for another reason.
    EvictionRefused,
    /// It was put on the node after the drain began, past the scheduler.
    PodReturns,
}

/// A run that is not getting on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RunTrouble {
    /// The package in whose name it runs.
    pub package: String,
    /// Its Pods' `stage` label.
    pub stage: String,
    /// What users call it, such as `kernel config` or `reboot`.
    pub title: String,
    /// What went wrong last.
    pub failure: Failure,
    /// How many attempts it has spent.
    pub failures: u32,
    /// Whether it has no attempt left.
    pub gave_up: bool,
}

/// What went wrong with a Pod, with the kubelet's or the step's own words.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Failure {
    /// It ran and failed, or ran out of time.
    Failed(String),
    /// An image cannot be pulled.
    CannotPull(String),
    /// It was refused, evicted or deleted.
    CannotRun(String),
}

impl Failure {
    /// The words alone.
    pub fn message(&self) -> &str {
        let (Self::Failed(message) | Self::CannotPull(message) | Self::CannotRun(message)) = self;
        message
    }
}

impl From<Cause> for Hold {
    fn from(cause: Cause) -> Self {
        Self { cause, since: None, until: None }
    }
}

impl Cause {
    pub(crate) fn until(self, until: impl Into<Option<Timestamp>>) -> Hold {
        Hold { cause: self, since: None, until: until.into() }
    }

    /// One word, for programs and metrics.
    pub fn kind(&self) -> &'static str {
        self.classify().0
    }

    /// Who ends the wait.
    pub fn ended_by(&self) -> EndedBy {
        self.classify().1
    }

    fn classify(&self) -> (&'static str, EndedBy) {
        use EndedBy::{Others, Person, Rollout};
        match self {
            Self::NotTakenUp => ("NotTakenUp", Rollout),
            Self::SpecInvalid { .. } => ("SpecInvalid", Person),
            Self::Paused => ("Paused", Person),
            Self::Disabled => ("Disabled", Person),
            Self::PolicyUnusable { .. } => ("PolicyUnusable", Person),
            Self::ConfigMapMissing => ("ConfigMapMissing", Rollout),
            Self::StateUnreadable { .. } => ("StateUnreadable", Person),
            Self::Ignored => ("Ignored", Person),
            Self::Taint { .. } => ("Taint", Others),
            Self::DependencyUninstalled { .. } => ("DependencyUninstalled", Person),
            Self::Rebooted => ("Rebooted", Rollout),
            Self::KubeletSilent => ("KubeletSilent", Person),
            Self::NoRoomForRecord => ("NoRoomForRecord", Person),
            Self::Claimed { .. } => ("Claimed", Others),
            Self::Casualties { .. } => ("Stopped", Person),
            Self::Ramp { .. } => ("Ramp", Rollout),
            Self::WorkersFirst => ("ControlPlane", Rollout),
            Self::ControlPlaneOut { .. } => ("ControlPlane", Others),
            Self::ControlPlaneLost { .. } => ("ControlPlane", Person),
            Self::Checking => ("Checking", Rollout),
            Self::DevicesUnknown { .. } => ("DevicesUnknown", Others),
            Self::NoDeviceApi => ("NoDeviceApi", Person),
            Self::Queued => ("Queued", Rollout),
            Self::VolumesAttached => ("VolumesAttached", Others),
            Self::SharedInterrupt => ("SharedInterrupt", Rollout),
            Self::Casualty { .. } => ("Casualty", Person),
            Self::DomainPreparing => ("Domain", Rollout),
            Self::EarlierNodeWright { .. } => ("EarlierNodeWright", Rollout),
            Self::ProtectedPodsUnknown => ("ProtectedPodsUnknown", Rollout),
            Self::MateBehind { .. } | Self::DomainDraining | Self::DomainChanging => ("Domain", Rollout),
            Self::MateTainted { .. } => ("Domain", Others),
            Self::Window { opens } => ("Window", if opens.is_some() { Rollout } else { Person }),
            Self::Budget { .. } => ("Budget", Rollout),
            Self::Batch { .. } => ("Batch", Rollout),
            Self::Stopped { .. } => ("Stopped", Person),
            Self::MaxUnavailable { .. } => ("MaxUnavailable", Others),
            Self::DomainTooLarge { .. } => ("DomainTooLarge", Person),
            Self::QueueFilling => ("Queued", Rollout),
            Self::SlotFree => ("SlotFree", Rollout),
            Self::Takeover => ("Inherited", Others),
            Self::Cordoning => ("Starting", Rollout),
            Self::ProtectedPod { .. } => ("ProtectedPod", Others),
            Self::Draining { timed_out: false } => ("Draining", Others),
            Self::Draining { timed_out: true } => ("DrainTimedOut", Person),
            Self::DrainBlocked(blocker) => match blocker.reason {
                BlockerReason::PodDisruptionBudget => ("PodDisruptionBudget", Others),
                BlockerReason::UnmanagedPod => ("UnmanagedPod", Person),
                BlockerReason::EmptyDirData => ("EmptyDirData", Person),
                BlockerReason::EvictionRefused => ("EvictionRefused", Others),
                BlockerReason::PodReturns => ("PodReturns", Person),
            },
            Self::OtherPod => ("OtherPod", Rollout),
            Self::Run(run) if run.gave_up => ("Failed", Person),
            Self::Run(run) => match run.failure {
                Failure::Failed(_) => ("Retrying", Rollout),
                Failure::CannotPull(_) => ("CannotPull", Others),
                Failure::CannotRun(_) => ("CannotRun", Others),
            },
            Self::NotReady => ("NotReady", Others),
            Self::Unfit { timed_out, .. } => ("ReturnToService", if *timed_out { Person } else { Others }),
            Self::StaticPod { .. } => ("StaticPod", Others),
            Self::Testing => ("Testing", Rollout),
            Self::Soaking => ("Soaking", Rollout),
        }
    }
}

/// Short, and the same for nodes that wait for the same thing, as far as it can be.
impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotTakenUp => write!(f, "the operator has not taken this NodeWright up"),
            Self::SpecInvalid { .. } => write!(f, "the spec is not valid"),
            Self::Paused => write!(f, "paused"),
            Self::Disabled => write!(f, "disabled"),
            Self::PolicyUnusable { error } => write!(f, "{error}"),
            Self::ConfigMapMissing => write!(f, "a package's ConfigMap has yet to be created"),
            Self::StateUnreadable { .. } => write!(f, "its state cannot be read"),
            Self::Ignored => write!(f, "the node is ignored"),
            Self::Taint { taint } => write!(f, "the taint {taint} is not tolerated"),
            Self::DependencyUninstalled { package, dependency } => {
                write!(f, "{package} depends on {dependency}, which is set to be uninstalled")
            }
            Self::Rebooted => {
                write!(f, "it has rebooted or is a new host, so its packages are about to be applied again")
            }
            Self::KubeletSilent => write!(f, "its kubelet has stopped reporting"),
            Self::NoRoomForRecord => {
                write!(
                    f,
                    "the Node's annotations would pass their limit of 256 KiB; use fewer packages or config files"
                )
            }
            Self::Claimed { mark } => write!(f, "another operator has claimed it, with {mark}"),
            Self::EarlierNodeWright { name, everywhere } => {
                let place = if *everywhere { "on all its nodes" } else { "on the node" };
                write!(f, "NodeWright {name} must finish {place} first")
            }
            Self::ProtectedPodsUnknown => write!(f, "the protected pods are not listed yet"),
            Self::MateBehind { node, by } => write!(f, "{node}, in the same domain, waits for NodeWright {by}"),
            Self::MateTainted { node, taint } => write!(f, "{node}, in the same domain, has the taint {taint}"),
            Self::Window { opens: Some(opens) } => write!(f, "the next maintenance window opens at {opens}"),
            Self::Window { opens: None } => write!(f, "no maintenance window ever opens"),
            Self::Budget { compartment, ceiling } => {
                write!(f, "compartment {compartment} has no free slot (its budget is {ceiling})")
            }
            Self::Batch { compartment } => write!(f, "compartment {compartment} has yet to finish its current batch"),
            Self::Stopped { compartment } => write!(f, "compartment {compartment} stopped after too many failures"),
            Self::Casualties { nodes } => write!(f, "the rollout stopped after three casualties in a row ({nodes})"),
            Self::Ramp { limit } => write!(f, "the change must pass on its first {limit} node(s) before it goes on"),
            Self::WorkersFirst => write!(f, "control-plane nodes go last"),
            Self::ControlPlaneOut { node } => write!(f, "control-plane nodes go one at a time, and {node} is out"),
            Self::ControlPlaneLost { node, name } => {
                write!(f, "control-plane node {node} was deleted under NodeWright {name}, and none has replaced it")
            }
            Self::MaxUnavailable { limit } => write!(f, "MAX_UNAVAILABLE allows only {limit} node(s) to be out"),
            Self::DomainTooLarge { domain, size, limit } => {
                write!(f, "domain {domain} needs {size} nodes out at once, but MAX_UNAVAILABLE allows only {limit}")
            }
            Self::QueueFilling => write!(f, "it joins the queue once the nodes ahead have passed preflight"),
            Self::SlotFree => write!(f, "a slot is free, so it starts as soon as the operator acts"),
            Self::Takeover => write!(f, "waiting for work that the Go operator started"),
            Self::Checking => write!(f, "checking whether its packages are in effect already"),
            Self::DevicesUnknown { why } => write!(f, "returnToService.devices needs the ResourceSlices, but {why}"),
            Self::NoDeviceApi => write!(
                f,
                "returnToService.devices needs ResourceSlices, and this cluster does not serve resource.k8s.io; \
                 enable DRA or remove the field"
            ),
            Self::DomainPreparing => write!(f, "waiting for its domain to pass preflight"),
            Self::Queued => write!(f, "idle in the queue, and about to take a slot or be uncordoned"),
            Self::Cordoning => write!(f, "about to drain"),
            Self::ProtectedPod { .. } => write!(f, "waiting for a protected pod to end"),
            Self::Draining { timed_out: false } => write!(f, "draining"),
            Self::Draining { timed_out: true } => write!(f, "drain timed out"),
            Self::DrainBlocked(pod) => write!(f, "drain blocked by {}/{}", pod.namespace, pod.name),
            Self::DomainDraining => write!(f, "waiting for its domain to drain"),
            Self::OtherPod => write!(f, "waiting for another package pod on the node to end"),
            Self::VolumesAttached => write!(f, "waiting for the evicted pods' volumes to detach"),
            Self::SharedInterrupt => write!(f, "waiting to share one reboot with other NodeWrights"),
            Self::Casualty { ailment } => write!(f, "{ailment} under the change"),
            Self::Run(run) => run.fmt(f),
            Self::NotReady => write!(f, "waiting for the node to be Ready"),
            Self::Unfit { timed_out: false, .. } => write!(f, "not fit for service yet"),
            Self::Unfit { timed_out: true, .. } => write!(f, "did not return to service in time"),
            Self::StaticPod { pod } => write!(f, "waiting for the control plane's pod {pod} to be Ready"),
            Self::Testing => write!(f, "its test has yet to pass"),
            Self::Soaking => write!(f, "soaking"),
            Self::DomainChanging => write!(f, "done, and waiting for its domain"),
        }
    }
}

impl fmt::Display for RunTrouble {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { title, failures, .. } = self;
        match self.failure {
            _ if self.gave_up => write!(f, "{title} failed {failures} time(s) and was given up"),
            Failure::Failed(_) => write!(f, "{title} failed {failures} time(s) and is being retried"),
            Failure::CannotPull(_) => write!(f, "{title} cannot pull its image"),
            Failure::CannotRun(_) => write!(f, "{title} cannot run"),
        }
    }
}
