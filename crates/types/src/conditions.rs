//! The types of a NodeWright's conditions.

use crate::Status;

/// Every selected node is complete.
pub const READY: &str = "Ready";
/// The last change of the overall status.
pub const TRANSITION: &str = "nodewright.nvidia.com/Transition";
/// Names the package and the node that were started last.
pub const APPLY_PACKAGE: &str = "ApplyPackage";
/// A selected node has a taint that the spec does not tolerate.
pub const TAINT_NOT_TOLERABLE: &str = "TaintNotTolerable";
/// A selected node carries the `ignore` label.
pub const NODES_IGNORED: &str = "NodesIgnored";
/// The policy that the spec names does not exist.
pub const DEPLOYMENT_POLICY_NOT_FOUND: &str = "DeploymentPolicyNotFound";
/// Work cannot go on, for the cause in the reason.
pub const BLOCKED: &str = "Blocked";
/// Pods keep a node from being drained.
pub const DRAIN_BLOCKED: &str = "DrainBlocked";
/// A package is being uninstalled.
pub const UNINSTALL_IN_PROGRESS: &str = "UninstallInProgress";
/// An uninstall has failed.
pub const UNINSTALL_FAILED: &str = "UninstallFailed";
/// The NodeWright is being deleted, and its uninstalls cannot run.
pub const DELETION_BLOCKED: &str = "DeletionBlocked";
/// A node's stored state cannot be read.
pub const NODE_STATE_MALFORMED: &str = "NodeStateMalformed";
/// A package's or the agent's image cannot be pulled.
pub const IMAGE_PULL_FAILED: &str = "ImagePullFailed";
/// `dependsOn` has a cycle, or names a package that is not in the spec.
pub const DEPENDENCY_GRAPH_INVALID: &str = "DependencyGraphInvalid";
/// The stored spec breaks a rule of admission.
pub const SPEC_INVALID: &str = "SpecInvalid";
/// No selected node has the `topologyKey` label, or something that `returnToService` names.
pub const NAMES_UNMATCHED: &str = "NamesUnmatched";
/// The per-node maps leave nodes out, to fit in the object.
pub const STATUS_TRUNCATED: &str = "StatusTruncated";
/// A package has `skipChecks`.
pub const CHECKS_SKIPPED: &str = "ChecksSkipped";
/// A stage failed or timed out.
pub const PACKAGE_FAILED: &str = "PackageFailed";
/// The API server refuses our patches of a Node.
pub const NODE_WRITE_REFUSED: &str = "NodeWriteRefused";
/// The kubelet or the API server refused a pod or its ConfigMap.
pub const POD_CANNOT_RUN: &str = "PodCannotRun";
/// Failures have stopped the rollout.
pub const ROLLOUT_STOPPED: &str = "RolloutStopped";
/// Drains wait for a maintenance window.
pub const WAITING_FOR_WINDOW: &str = "WaitingForWindow";
/// Nodes wait for others of their domain.
pub const WAITING_FOR_DOMAIN: &str = "WaitingForDomain";
/// The operator's ceiling on unavailable nodes is reached.
pub const MAX_UNAVAILABLE: &str = "MaxUnavailableReached";
/// A node does not yet meet `returnToService`.
pub const NOT_BACK_IN_SERVICE: &str = "NotBackInService";
/// A change failed on a node, made it unhealthy, or was under way when its Node was deleted.
pub const CASUALTIES: &str = "Casualties";
/// Another operator has claimed a node.
pub const NODES_HELD: &str = "NodesHeld";
/// A package's `verify` checks say that it is no longer in effect on a node.
pub const DRIFTED: &str = "Drifted";
/// A package's `verify` checks could not run on a node, so nothing is known.
pub const UNVERIFIED: &str = "Unverified";
/// For kstatus: the rollout is working, or waits for something that ends by itself.
pub const RECONCILING: &str = "Reconciling";
/// For kstatus: the rollout gets no further until a person acts.
pub const STALLED: &str = "Stalled";
/// Counts the nodes whose wait has no condition of its own, by cause.
pub const WAITING: &str = "Waiting";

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
