//! What a changed node must show before it serves again, and for how long it is watched afterwards.

use std::collections::BTreeMap;

use jiff::SignedDuration;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::is_default;
use crate::{Quantity, duration::GoDuration};

const DEFAULT_WATCH: SignedDuration = SignedDuration::from_mins(15);

/// What must hold before a changed node counts as finished.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ReturnToService {
    /// Resources, such as `nvidia.com/gpu`, that must be back at the amount that the node had before the change.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub allocatable: Vec<String>,

    /// DRA drivers, such as `gpu.nvidia.com`, whose ResourceSlices must again list as many devices for the node as
    /// before the change. Needs Kubernetes 1.32 or later, with the API group `resource.k8s.io` served.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub devices: Vec<String>,

    /// Node conditions that must hold, such as those set by node-problem-detector.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<RequiredCondition>,

    /// A pod that must succeed on a drained node before it is uncordoned. It starts once `allocatable`, `devices` and
    /// `conditions` hold. One failure makes the node a casualty. Work that needs no drain is not tested, nor is an empty new node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub test: Option<NodeTest>,

    /// For how long `allocatable`, `devices` and `conditions` must hold without a break, such as `5m`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub soak: Option<GoDuration>,

    /// How long to wait before the node is `erroring`. It still completes if it recovers later. Unset or `0` means no
    /// limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout: Option<GoDuration>,

    /// For how long after its last stage a node that goes NotReady still counts as a casualty of the change. Watching a
    /// healthy node delays nothing. Unset means `15m`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub watch: Option<GoDuration>,
}

impl ReturnToService {
    /// Zero watches nothing.
    pub fn watch(&self) -> SignedDuration {
        self.watch.as_ref().map_or(DEFAULT_WATCH, |watch| watch.positive().unwrap_or_default())
    }

    /// Zero when unset.
    pub fn soak(&self) -> SignedDuration {
        self.soak.as_ref().and_then(GoDuration::positive).unwrap_or_default()
    }

    /// `None` is no limit.
    pub fn timeout(&self) -> Option<SignedDuration> {
        self.timeout.as_ref().and_then(GoDuration::positive)
    }
}

/// One unprivileged container, run in the operator's namespace.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct NodeTest {
    /// The whole reference, with its tag or digest.
    #[schemars(pattern(r"^\S+$"))]
    pub image: String,

    /// Replaces the image's entrypoint.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub command: Vec<String>,

    /// Replaces the image's arguments.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub args: Vec<String>,

    /// What the container asks for.
    #[serde(default, skip_serializing_if = "is_default")]
    pub resources: TestResources,

    /// How long the pod may take to be scheduled, pull its image and succeed. Unset means the operator's
    /// `JOB_STAGE_TIMEOUT`, and `0` no limit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeout: Option<GoDuration>,
}

impl NodeTest {
    /// Stands for the test wherever a package is named. No package can have this name.
    pub const PACKAGE: &'static str = "returnToService";
    /// The `stage` label of its pods, and the name of their container.
    pub const STAGE: &'static str = "test";

    /// `None` is no limit.
    pub fn timeout(&self, default: Option<SignedDuration>) -> Option<SignedDuration> {
        self.timeout.as_ref().map_or(default, GoDuration::positive)
    }
}

/// The resources of a test's container.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct TestResources {
    /// As in a container. A device plugin's resources go here, such as `nvidia.com/gpu: 8`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub limits: BTreeMap<String, Quantity>,

    /// As in a container.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub requests: BTreeMap<String, Quantity>,

    /// For DRA: the names of ResourceClaimTemplates in the operator's namespace. The container gets a claim from each.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub claim_templates: Vec<String>,
}

/// A Node condition and the status that it must have.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RequiredCondition {
    /// The condition's type, such as `KernelDeadlock`.
    #[serde(rename = "type")]
    #[schemars(length(min = 1))]
    pub type_: String,

    /// The status that it must have. Quote it in YAML.
    #[schemars(extend("enum" = RequiredCondition::STATUSES))]
    pub status: String,

    /// After a reboot, count the condition only once it has been reported since that boot. Set it to false for a
    /// reporter that writes only when the status changes. Unset means true.
    #[serde(default, rename = "sinceBoot", skip_serializing_if = "Option::is_none")]
    pub since_boot: Option<bool>,
}

impl RequiredCondition {
    /// What a condition's status can be.
    pub const STATUSES: [&'static str; 3] = ["True", "False", "Unknown"];
}
