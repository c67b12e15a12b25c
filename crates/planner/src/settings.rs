//! The operator's settings that decisions depend on.

use jiff::SignedDuration;
use k8s_openapi::api::core::v1::Taint;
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
        }
    }
}

impl Settings {
    pub(crate) fn is_behind_taint(&self, node: &NodeView) -> bool {
        node.taints.iter().any(|taint| self.is_runtime_required(taint))
    }

    /// Whether this is the configured runtime-required taint or the legacy one.
    pub fn is_runtime_required(&self, candidate: &Taint) -> bool {
        taint::same(candidate, &self.runtime_required_taint)
            || taint::same(candidate, &taint::legacy_runtime_required())
    }
}
