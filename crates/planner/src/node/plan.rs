//! What to do about one node.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Pod;
use nodewright_types::Stage;

use super::NodePatch;
use crate::{
    event::Event,
    observed::{Name, PackagePod},
    time,
};

/// The patch is stored first. Nothing else is done if that fails.
#[derive(Clone, Debug, Default)]
pub struct NodePlan {
    /// The plan would disrupt the node, or depends on pods that were not supplied. Read the Node, its pods and the
    /// NodeWrights in `confirm` from the API server, plan again with those, and carry out only that second plan.
    pub needs_fresh_reads: bool,
    pub confirm: Vec<Name>,
    pub patch: Option<NodePatch>,
    pub launches: Vec<Launch>,
    /// Our Pods to end through their deadline, which keeps their logs.
    pub stops: Vec<PodRef>,
    pub deletions: Vec<PodRef>,
    pub evictions: Vec<Eviction>,
    /// Whether the plan waits on the node's pods, and so is due again when they change.
    pub watches_workloads: bool,
    /// Whether the node is an empty new one, for each NodeWright that asked.
    pub emptiness: Vec<(Name, bool)>,
    pub events: Vec<Event>,
    pub timings: Vec<Timing>,
    pub wake_at: Option<Timestamp>,
}

#[derive(Clone, Debug)]
pub struct Launch {
    pub run: (u64, u32),
    pub pod: Pod,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PodRef {
    pub name: Name,
    pub uid: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Eviction {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub grace_period_seconds: Option<i64>,
    /// Delete it outright, past any PodDisruptionBudget.
    pub delete: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Timing {
    Stage { stage: Stage, took: SignedDuration, passed: bool },
    Drain { took: SignedDuration, finished: bool },
    Cordon { took: SignedDuration },
}

impl NodePlan {
    pub fn writes_nothing(&self) -> bool {
        self.patch.is_none()
            && self.launches.is_empty()
            && self.stops.is_empty()
            && self.deletions.is_empty()
            && self.evictions.is_empty()
    }

    pub(crate) fn wake_by(&mut self, at: Timestamp) {
        self.wake_at = time::earliest(self.wake_at, Some(at));
    }
}

impl From<&PackagePod> for PodRef {
    fn from(pod: &PackagePod) -> Self {
        Self { name: pod.name.clone(), uid: pod.uid.clone() }
    }
}
