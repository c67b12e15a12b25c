//! What a changed node must show before it serves again, and for how long it is watched afterwards.

use jiff::SignedDuration;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::duration::GoDuration;

const DEFAULT_WATCH: SignedDuration = SignedDuration::from_mins(15);

/// What must hold before a changed node counts as finished.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ReturnToService {
    /// Resources, such as `nvidia.com/gpu`, that must be back at the amount that the node had before the change.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub allocatable: Vec<String>,

    /// Node conditions that must hold, such as those set by node-problem-detector.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<RequiredCondition>,

    /// For how long all of that must hold without a break, such as `5m`.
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
