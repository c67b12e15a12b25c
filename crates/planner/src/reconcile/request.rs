//! What a reconcile asks of the cluster, and what it is told.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::Value;

use crate::{
    event::Event,
    legacy::takeover::TakeoverWrite,
    node::{Eviction, NewPod, PodRef, Timing},
    observed::{Name, NodeView, NodeWrightView, PackagePod, Workload},
    patch::NodePatch,
    report::Tally,
    world::Notice,
};

/// What comes of a step.
#[derive(Debug)]
pub enum Step {
    /// Make these requests, in any order or at once, and step again with all their replies.
    Send(Vec<Request>),
    /// Reconcile again at this time, if nothing makes the object due sooner.
    Done(Option<Timestamp>),
    /// Reconcile again after a backoff.
    Failed(String),
}

/// One call. Those that name no response answer [`Response::Done`].
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "each request describes its fields")]
pub enum Request {
    /// Answers [`Response::Node`]. `uid` is the one known when it was asked for.
    GetNode { name: Name, uid: String },
    /// A strategic merge patch, to the status if it [goes there](NodePatch::goes_to_status). Answers the Node.
    PatchNode { name: Name, patch: NodePatch },
    /// All the node's pods, no older than this resourceVersion of the Node. Answers [`Response::Workloads`].
    ListPods { node: Name, resource_version: String },
    /// Keep the node's pods current from these on, and wake the node when they change. `None` stops that.
    WatchPods { node: Name, known: Option<Vec<Workload>> },
    /// Answers [`Response::Pod`].
    CreatePod { node: Name, new: Box<NewPod> },
    /// Sets `activeDeadlineSeconds` to 1, which ends the Pod and keeps its log. Answers [`Response::Pod`].
    StopPod(PodRef),
    /// Deletes the package Pod with this UID; `at_once` with no grace period.
    DeletePod { pod: PodRef, at_once: bool },
    /// Evicts a workload, with no retry: a PodDisruptionBudget refuses with 429.
    Evict { node: Name, eviction: Eviction },
    /// Annotates a protected pod with the time of its eviction, and sends it an event.
    GiveNotice { node_wright: Name, notice: Notice },
    /// Answers [`Response::NodeWright`]. `uid` is the one known when it was asked for, if any was.
    GetNodeWright { name: Name, uid: Option<String> },
    /// A merge patch to its metadata. Answers the NodeWright.
    PatchNodeWright { name: Name, patch: Value },
    /// A JSON patch to its status. Answers the NodeWright.
    PatchStatus { name: Name, patch: String },
    /// In the operator's namespace.
    CreateConfigMap { node_wright: Name, config_map: Box<ConfigMap> },
    /// By name.
    DeleteConfigMap(String),
    /// Answers the NodeWright, if it is one that is written to.
    Takeover(TakeoverWrite),
    /// Events and histograms, about a node or else a NodeWright. It cannot fail.
    Publish { node: Option<Name>, events: Vec<Event>, timings: Vec<Timing> },
    /// A NodeWright's gauges. It cannot fail.
    Measure { name: Name, tally: Box<Tally> },
}

/// The answer to a [`Request`].
pub type Reply = Result<Response, ApiError>;

/// A call that succeeded.
#[derive(Clone, Debug)]
pub enum Response {
    /// With nothing to tell.
    Done,
    /// The Node as it is stored.
    Node(Box<NodeView>),
    /// The NodeWright as it is stored.
    NodeWright(Box<NodeWrightView>),
    /// The package Pod as it is stored.
    Pod(Box<PackagePod>),
    /// The pods of a node.
    Workloads(Vec<Workload>),
}

/// A call that failed.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ApiError {
    /// The API server's answer. `None` if there was none, in which case a write may have happened all the same.
    pub code: Option<u16>,
    /// Its words.
    pub message: String,
    /// Whether a PodDisruptionBudget is the cause.
    pub is_disruption_budget: bool,
}

impl Request {
    /// What it is for, to follow "cannot".
    pub(super) fn action(&self) -> String {
        match self {
            Self::GetNode { name, .. } => format!("read node {name}"),
            Self::PatchNode { name, .. } => format!("patch node {name}"),
            Self::ListPods { node, .. } | Self::WatchPods { node, .. } => format!("list the pods of {node}"),
            Self::CreatePod { new, .. } => format!("create pod {}", new.pod.metadata.name.as_deref().unwrap_or("")),
            Self::StopPod(pod) | Self::DeletePod { pod, .. } => format!("end pod {}", pod.name),
            Self::Evict { eviction, .. } => format!("evict pod {}/{}", eviction.namespace, eviction.name),
            Self::GiveNotice { notice, .. } => format!("give notice to pod {}/{}", notice.namespace, notice.name),
            Self::GetNodeWright { name, .. } => format!("read NodeWright {name}"),
            Self::PatchNodeWright { name, .. } => format!("patch NodeWright {name}"),
            Self::PatchStatus { name, .. } => format!("write the status of {name}"),
            Self::CreateConfigMap { config_map, .. } => {
                format!("create ConfigMap {}", config_map.metadata.name.as_deref().unwrap_or(""))
            }
            Self::DeleteConfigMap(name) => format!("delete ConfigMap {name}"),
            Self::Takeover(write) => format!("take over {}", write.name()),
            Self::Publish { .. } | Self::Measure { .. } => "publish".to_owned(),
        }
    }
}
