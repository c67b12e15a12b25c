//! What to do about one node.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Pod;

use crate::{
    event::Event,
    observed::{Name, PackagePod},
    patch::NodePatch,
    time,
};

/// The patch is stored first. Nothing else is done if that fails.
#[derive(Clone, Debug, Default)]
pub struct NodePlan {
    /// If there are any, the plan would disrupt the node or depends on pods that were not supplied. It is carried out
    /// only if these NodeWrights, the Node and its pods have just been read from the API server.
    pub confirm: Vec<Name>,
    /// The one write to the Node.
    pub patch: Option<NodePatch>,
    /// Our Pods to create.
    pub new_pods: Vec<NewPod>,
    /// Our Pods to end through their deadline, which keeps their logs.
    pub stops: Vec<PodRef>,
    /// Our Pods to delete.
    pub deletions: Vec<PodRef>,
    /// Workloads to evict.
    pub evictions: Vec<Eviction>,
    /// Whether the plan waits on the node's pods, and so is due again when they change.
    pub(crate) watches_workloads: bool,
    /// Whether the node is an empty new one, for each NodeWright that asked.
    pub(crate) emptiness: Vec<(Name, bool)>,
    pub(crate) events: Vec<Event>,
    pub(crate) timings: Vec<Timing>,
    /// When it is due again if nothing changes.
    pub wake_at: Option<Timestamp>,
}

/// A package Pod to create.
#[derive(Clone, Debug)]
pub struct NewPod {
    /// Its run and attempt.
    pub run: (u64, u32),
    /// Its manifest.
    pub pod: Pod,
}

/// A package Pod, and not a successor of the same name.
#[derive(Clone, Debug, PartialEq)]
pub struct PodRef {
    /// Where it runs.
    pub node: Name,
    /// Its name.
    pub name: Name,
    /// Its UID.
    pub uid: String,
}

/// A workload to evict.
#[derive(Clone, Debug, PartialEq)]
pub struct Eviction {
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// Its UID, as a precondition.
    pub uid: String,
    /// `None` is the pod's own.
    pub grace_period_seconds: Option<i64>,
    /// Delete it outright, past any PodDisruptionBudget.
    pub delete: bool,
}

/// How long something took, for a histogram.
#[derive(Clone, Copy, Debug, PartialEq)]
#[expect(missing_docs, reason = "the names are those of the histograms and their labels")]
pub enum Timing {
    Stage { stage: &'static str, took: SignedDuration, passed: bool },
    Drain { took: SignedDuration, finished: bool },
    Cordon { took: SignedDuration },
}

impl NodePlan {
    /// Whether carrying it out changes nothing in the cluster.
    pub fn writes_nothing(&self) -> bool {
        self.patch.is_none()
            && self.new_pods.is_empty()
            && self.stops.is_empty()
            && self.deletions.is_empty()
            && self.evictions.is_empty()
    }

    pub(crate) fn wake_by(&mut self, at: Timestamp) {
        self.wake_at = time::earliest(self.wake_at, Some(at));
    }

    pub(super) fn require_fresh_reads(&mut self, node_wright: &Name) {
        if !self.confirm.contains(node_wright) {
            self.confirm.push(node_wright.clone());
        }
    }

    /// The steps of several phases may ask for the same Pod.
    pub(super) fn create(&mut self, new: NewPod) {
        if self.new_pods.iter().all(|planned| planned.pod.metadata.name != new.pod.metadata.name) {
            self.new_pods.push(new);
        }
    }
}

impl From<&PackagePod> for PodRef {
    fn from(pod: &PackagePod) -> Self {
        Self { node: pod.node.clone(), name: pod.name.clone(), uid: pod.uid.clone() }
    }
}
