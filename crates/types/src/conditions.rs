//! The types of a NodeWright's conditions.

use crate::Status;

pub const READY: &str = "Ready";
pub const TRANSITION: &str = "nodewright.nvidia.com/Transition";
pub const APPLY_PACKAGE: &str = "ApplyPackage";
pub const TAINT_NOT_TOLERABLE: &str = "TaintNotTolerable";
pub const NODES_IGNORED: &str = "NodesIgnored";
pub const DEPLOYMENT_POLICY_NOT_FOUND: &str = "DeploymentPolicyNotFound";
pub const BLOCKED: &str = "Blocked";
pub const DRAIN_BLOCKED: &str = "DrainBlocked";
pub const UNINSTALL_IN_PROGRESS: &str = "UninstallInProgress";
pub const UNINSTALL_FAILED: &str = "UninstallFailed";
pub const DELETION_BLOCKED: &str = "DeletionBlocked";
pub const NODE_STATE_MALFORMED: &str = "NodeStateMalformed";
pub const IMAGE_PULL_FAILED: &str = "ImagePullFailed";
pub const DEPENDENCY_GRAPH_INVALID: &str = "DependencyGraphInvalid";
pub const SPEC_INVALID: &str = "SpecInvalid";
pub const STATUS_TRUNCATED: &str = "StatusTruncated";
pub const CHECKS_SKIPPED: &str = "ChecksSkipped";
pub const PACKAGE_FAILED: &str = "PackageFailed";
pub const NODE_WRITE_REFUSED: &str = "NodeWriteRefused";
pub const POD_CANNOT_RUN: &str = "PodCannotRun";
pub const ROLLOUT_STOPPED: &str = "RolloutStopped";
pub const WAITING_FOR_WINDOW: &str = "WaitingForWindow";
pub const WAITING_FOR_DOMAIN: &str = "WaitingForDomain";
pub const MAX_UNAVAILABLE: &str = "MaxUnavailableReached";
pub const NOT_BACK_IN_SERVICE: &str = "NotBackInService";

/// The types that are written twice: bare, and under the group's prefix.
pub const ALSO_PREFIXED: [&str; 5] =
    [READY, APPLY_PACKAGE, TAINT_NOT_TOLERABLE, NODES_IGNORED, DEPLOYMENT_POLICY_NOT_FOUND];

/// The reason of the [`READY`] condition.
pub const fn ready_reason(status: Status) -> &'static str {
    match status {
        Status::Complete => "NodesConverged",
        Status::InProgress => "Progressing",
        Status::Blocked => "Blocked",
        Status::Erroring => "Erroring",
        Status::Paused => "Paused",
        Status::Waiting => "Waiting",
        Status::Disabled => "Disabled",
        Status::Unknown => "Unknown",
    }
}
