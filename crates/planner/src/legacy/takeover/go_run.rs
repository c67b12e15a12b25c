//! The Go operator's Pods and Jobs, decoded into what became of the stage that each was to run.

use jiff::Timestamp;
use k8s_openapi::{
    api::{
        batch::v1::Job,
        core::v1::{ContainerStatus, Pod, PodSpec},
    },
    apimachinery::pkg::apis::meta::v1::Time,
};
use kube::core::ObjectMeta;
use nodewright_types::{
    Stage,
    agent_protocol::{InterruptData, InterruptKind, env},
    keys::{self, Prefix},
    names,
};
use serde::Deserialize;

use super::object::{GoObject, GoObjectKind};
use crate::observed::{Name, NodeView, PackageAnnotation, View};

const STATE_RECORDED: &str = "nodewright.nvidia.com/state-recorded";

/// A reboot kills its container, so only repeated failures mean that it does not work.
const REBOOT_RESTARTS: i32 = 3;

/// One stage of one package on one node.
#[derive(Clone, Debug, PartialEq)]
pub struct GoRun {
    /// Its Pod or Job.
    pub object: GoObject,
    pub(crate) node: Name,
    pub(super) package: String,
    pub(super) version: String,
    pub(super) stage: Stage,
    pub(super) created: Timestamp,
    /// For a Pod, the UID of its Job.
    pub(super) job: Option<String>,
    /// For a reboot, the ID under which the agent keeps its marker.
    pub(super) reboot_id: Option<String>,
    /// Whether the Go operator has recorded its result, and set it to expire.
    pub(super) is_recorded: bool,
    /// Whether the Go operator had disowned it.
    pub(super) is_invalid: bool,
    pub(super) outcome: Outcome,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Outcome {
    Running,
    /// It fails, and the kubelet will try it for ever.
    Looping,
    Passed(Timestamp),
    /// Nothing of it runs or will: it failed for good, or is suspended.
    Stopped,
}

/// A Pod, with its resourceVersion.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Pod")]
pub struct GoPod(pub GoRun, String);

/// A Job, with its resourceVersion.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Job")]
pub struct GoJob(pub GoRun, String);

macro_rules! view {
    ($view:ty, $object:ty) => {
        impl View for $view {
            type Object = $object;

            fn name(&self) -> &str {
                &self.0.object.name
            }

            fn resource_version(&self) -> &str {
                &self.1
            }
        }
    };
}

view!(GoPod, Pod);
view!(GoJob, Job);

#[derive(Default, Deserialize)]
struct About {
    #[serde(flatten)]
    package: PackageAnnotation,
    #[serde(default)]
    invalid: bool,
}

impl GoRun {
    fn new(kind: GoObjectKind, metadata: &ObjectMeta, spec: &PodSpec) -> Self {
        let annotations = metadata.annotations.as_ref();
        let about = Prefix::ALL.iter().find_map(|prefix| annotations?.get(prefix.package()));
        let About { package, invalid } = about.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
        let job = metadata.owner_references.iter().flatten().find(|owner| owner.kind == "Job");
        Self {
            object: GoObject::new(kind, metadata),
            node: spec.node_name.as_deref().unwrap_or_default().into(),
            package: package.name,
            version: package.version,
            stage: package.stage,
            created: metadata.creation_timestamp.as_ref().map(|time| time.0).unwrap_or_default(),
            job: job.map(|owner| owner.uid.clone()),
            reboot_id: reboot_id(spec),
            is_recorded: keys::is_true(annotations, STATE_RECORDED),
            is_invalid: invalid,
            outcome: Outcome::Running,
        }
    }

    /// Whether the host may still be changed by it. On a node that is down, a deleted Pod never goes.
    pub(super) fn is_live(&self, node: &NodeView) -> bool {
        matches!(self.outcome, Outcome::Running | Outcome::Looping) && (!self.object.terminating || node.is_ready())
    }

    /// A Pod that bears the label but runs no package is somebody else's.
    pub(super) fn runs_a_package(&self) -> bool {
        !self.package.is_empty() && !self.node.is_empty()
    }

    /// The package's work is all in the init containers. What follows them is a `pause` that may never end.
    fn outcome_of(&self, pod: &Pod) -> Outcome {
        let stem = format!("{}-", self.package);
        let containers = pod.spec.iter().flat_map(|spec| spec.init_containers.iter().flatten());
        let work = containers.filter(|it| it.name.starts_with(&stem) || it.name == names::INTERRUPT_CONTAINER);
        let statuses = pod.status.iter().flat_map(|status| status.init_container_statuses.iter().flatten());
        let work: Vec<_> = work.map(|container| statuses.clone().find(|it| it.name == container.name)).collect();
        let passed_at = |status: &Option<&ContainerStatus>| {
            let end = (*status)?.state.as_ref()?.terminated.as_ref().filter(|end| end.exit_code == 0)?;
            Some(end.finished_at.as_ref().map_or(self.created, |time| time.0))
        };
        let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
        let retries = pod.spec.as_ref().is_some_and(|spec| spec.restart_policy.as_deref() != Some("Never"));
        match work.last().and_then(passed_at) {
            Some(at) => Outcome::Passed(at),
            None if matches!(phase, Some("Succeeded" | "Failed")) => Outcome::Stopped,
            None if work.iter().flatten().any(|status| self.is_looping(status, retries)) => Outcome::Looping,
            None => Outcome::Running,
        }
    }

    fn is_looping(&self, status: &ContainerStatus, retries: bool) -> bool {
        let Some(state) = &status.state else { return false };
        let reason = state.waiting.as_ref().and_then(|waiting| waiting.reason.as_deref());
        let has_failed =
            reason == Some("CrashLoopBackOff") || state.terminated.as_ref().is_some_and(|end| end.exit_code != 0);
        let is_believed = self.reboot_id.is_none() || status.restart_count >= REBOOT_RESTARTS;
        (has_failed && retries && is_believed) || matches!(reason, Some("ImagePullBackOff" | "InvalidImageName"))
    }
}

fn reboot_id(spec: &PodSpec) -> Option<String> {
    let container = spec.init_containers.iter().flatten().find(|it| it.name == names::INTERRUPT_CONTAINER)?;
    let data = InterruptData::decode(container.args.as_ref()?.last()?).ok()?;
    let id = container.env.iter().flatten().rfind(|variable| variable.name == env::RESOURCE_ID);
    (data.kind == InterruptKind::NodeRestart).then(|| id.and_then(|id| id.value.clone()).unwrap_or_default())
}

impl From<Pod> for GoPod {
    fn from(pod: Pod) -> Self {
        let run = GoRun::new(GoObjectKind::Pod, &pod.metadata, pod.spec.as_ref().unwrap_or(&PodSpec::default()));
        Self(GoRun { outcome: run.outcome_of(&pod), ..run }, pod.metadata.resource_version.unwrap_or_default())
    }
}

impl From<Job> for GoJob {
    fn from(Job { metadata, spec, status }: Job) -> Self {
        let (spec, status) = (spec.unwrap_or_default(), status.unwrap_or_default());
        let run = GoRun::new(GoObjectKind::Job, &metadata, &spec.template.spec.unwrap_or_default());
        let holds = |type_: &str| status.conditions.iter().flatten().any(|it| it.type_ == type_ && it.status == "True");
        let outcome = if holds("Complete") {
            Outcome::Passed(status.completion_time.as_ref().map_or(run.created, |Time(at)| *at))
        } else if holds("Failed") || holds("FailureTarget") || spec.suspend == Some(true) || run.object.terminating {
            Outcome::Stopped
        } else {
            Outcome::Running
        };
        Self(GoRun { outcome, ..run }, metadata.resource_version.unwrap_or_default())
    }
}
