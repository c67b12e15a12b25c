//! The operator's settings that decisions depend on.

use jiff::SignedDuration;
use k8s_openapi::{api::core::v1::Taint, apimachinery::pkg::apis::meta::v1::LabelSelector};
use nodewright_types::{agent_protocol::Protocol, keys, taint};

use crate::{budget::Share, observed::NodeView};

/// The version that the operator stamps on what it manages.
pub const OPERATOR_VERSION: &str = concat!("v", env!("CARGO_PKG_VERSION"));

/// `docs/configuration.md` describes each, under its variable.
#[derive(Clone, Debug, PartialEq)]
#[expect(missing_docs, reason = "`environment.rs` gives the variable of each field")]
pub struct Settings {
    pub namespace: String,
    pub image_pull_secret: Option<String>,
    pub copy_dir_root: String,
    pub agent_log_root: String,
    pub reapply_on_reboot: bool,
    pub runtime_required_taint: Taint,
    pub agent_image: String,
    pub agent_protocol: Protocol,
    pub succeeded_pod_ttl: SignedDuration,
    pub failed_pod_ttl: SignedDuration,
    /// `None` lets a stage run without limit.
    pub stage_timeout: Option<SignedDuration>,
    pub backoff_limit: u32,
    pub legacy_cleanup_delay: SignedDuration,
    pub resync_interval: SignedDuration,
    pub max_unavailable: Option<Share>,
    pub hold_nodes: Vec<Claim>,
    pub protected_pods: Option<LabelSelector>,
    pub package_priority_class: Option<String>,
}

/// A mark by which another operator claims a node.
#[derive(Clone, Debug, PartialEq)]
pub struct Claim {
    /// Whether it is a label, and not an annotation.
    pub is_label: bool,
    /// Its key.
    pub key: String,
    /// `None` is any value.
    pub value: Option<String>,
}

/// gpu-operator's states between taking a node and giving it back. Not `upgrade-required`, which may wait for nodes
/// that we have cordoned, nor `upgrade-failed`, which a package may be the cure for.
const DRIVER_UPGRADE_STATES: [&str; 9] = [
    "cordon-required",
    "wait-for-jobs-required",
    "pod-deletion-required",
    "drain-required",
    "node-maintenance-required",
    "post-maintenance-required",
    "pod-restart-required",
    "validation-required",
    "uncordon-required",
];

fn default_claims() -> Vec<Claim> {
    let quarantine = Claim { is_label: false, key: "quarantineHealthEvent".to_owned(), value: None };
    let key = "nvidia.com/gpu-driver-upgrade-state";
    let upgrade = |state: &str| Claim { is_label: true, key: key.to_owned(), value: Some(state.to_owned()) };
    [quarantine].into_iter().chain(DRIVER_UPGRADE_STATES.map(upgrade)).collect()
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            namespace: "nodewright".to_owned(),
            image_pull_secret: None,
            copy_dir_root: "/var/lib/skyhook".to_owned(),
            agent_log_root: "/var/log/skyhook".to_owned(),
            reapply_on_reboot: false,
            runtime_required_taint: Taint { key: keys::GROUP.to_owned(), ..taint::legacy_runtime_required() },
            agent_image: format!("registry.invalid/nodewright/agent:{OPERATOR_VERSION}"),
            agent_protocol: Protocol::default(),
            succeeded_pod_ttl: SignedDuration::from_hours(1),
            failed_pod_ttl: SignedDuration::from_hours(24),
            stage_timeout: Some(SignedDuration::from_hours(1)),
            backoff_limit: 3,
            legacy_cleanup_delay: SignedDuration::from_hours(24),
            resync_interval: SignedDuration::from_mins(10),
            max_unavailable: None,
            hold_nodes: default_claims(),
            protected_pods: None,
            package_priority_class: None,
        }
    }
}

impl Settings {
    /// The key by which another operator has claimed the node.
    pub(crate) fn claim_on(&self, node: &NodeView) -> Option<&str> {
        let is_present = |claim: &&Claim| {
            let found = if claim.is_label { &node.labels } else { &node.annotations }.get(&claim.key);
            found.is_some_and(|found| claim.value.as_deref().is_none_or(|value| value == found))
        };
        self.hold_nodes.iter().find(is_present).map(|claim| claim.key.as_str())
    }

    pub(crate) fn is_behind_taint(&self, node: &NodeView) -> bool {
        node.taints.iter().any(|taint| self.is_runtime_required(taint))
    }

    /// Whether this is the configured runtime-required taint or the legacy one.
    pub fn is_runtime_required(&self, candidate: &Taint) -> bool {
        taint::same(candidate, &self.runtime_required_taint)
            || taint::same(candidate, &taint::legacy_runtime_required())
    }
}
