//! What a NodeWright asks for.

use std::collections::BTreeMap;

use jiff::SignedDuration;
use k8s_openapi::{api::core::v1::Toleration, apimachinery::pkg::apis::meta::v1::LabelSelector};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{BusyNodes, DeploymentPolicySpec, Package, ReturnToService, Sequencing, is_default, size};
use crate::duration::GoDuration;

/// The most packages in a NodeWright. Their state shares the 256 KiB of a Node's annotations.
pub const MAX_PACKAGES: usize = 100;
/// The priority of a spec that names none.
pub const DEFAULT_PRIORITY: i64 = 200;

/// The packages, the nodes that get them, and how carefully they are rolled out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!has(self.deploymentPolicy) || size(self.deploymentPolicy) == 0 || !has(self.interruptionBudget) \
             || !(has(self.interruptionBudget.percent) || has(self.interruptionBudget.count))",
    "message": "deploymentPolicy and interruptionBudget are mutually exclusive",
}]))]
pub struct NodeWrightSpec {
    /// The nodes that get the packages. An empty selector selects every node.
    #[serde(skip_serializing_if = "is_default")]
    pub node_selectors: LabelSelector,

    /// The packages to install, by name. A name has 2 to 43 lower-case letters, digits and dashes, and starts and ends
    /// with a letter.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = MAX_PACKAGES))]
    pub packages: BTreeMap<String, Package>,

    /// Run one package at a time on each node. Otherwise packages that do not depend on each other run side by side.
    pub serial: bool,

    /// The order among the NodeWrights on a node: lower runs first, and ties go by name.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1), extend("default" = DEFAULT_PRIORITY))]
    pub priority: Option<i64>,

    /// How this NodeWright holds back later ones. With `node`, a node moves on as soon as it is complete itself. With
    /// `all`, it waits until every selected node is.
    pub sequencing: Sequencing,

    /// How many nodes may be worked on at once. With neither this nor `deploymentPolicy`, work that needs a drain takes
    /// 10% of the selected nodes at a time (at least one). Other work goes to one node, then to 10%, then to the rest.
    /// Empty nodes behind the runtime-required taint wait for neither.
    #[serde(skip_serializing_if = "is_default")]
    pub interruption_budget: InterruptionBudget,

    /// The name of a DeploymentPolicy in the same API group that paces the rollout, in place of `interruptionBudget`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deployment_policy: Option<String>,

    /// Overrides for the DeploymentPolicy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deployment_policy_options: Option<DeploymentPolicyOptions>,

    /// Protected pods. A node is not drained or interrupted until those on it have ended by themselves. An empty
    /// selector protects none.
    #[serde(skip_serializing_if = "is_default")]
    pub pod_non_interrupt_labels: LabelSelector,

    /// How a node is drained before an interrupt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub drain_config: Option<DrainConfig>,

    /// Taints to tolerate, both when choosing nodes and in the package pods. A node with any other taint is blocked.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub additional_tolerations: Vec<Toleration>,

    /// Keep a node's runtime-required taint until this NodeWright is complete on it.
    pub runtime_required: bool,

    /// Put the runtime-required taint on selected nodes that no NodeWright has ever touched. Takes effect only with
    /// `runtimeRequired`.
    pub auto_taint_new_nodes: bool,

    /// Cordon a node when its runtime-required taint is removed, and leave it cordoned. Takes effect only with
    /// `runtimeRequired`.
    pub runtime_required_cordon_after: bool,

    /// A node label, such as `nvidia.com/gpu.clique`. Nodes with the same value form a domain that is taken out and
    /// returned together, and budgets and batches count domains. A node without the label is its own domain.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topology_key: Option<String>,

    /// What must hold after the last stage before a node counts as finished and is uncordoned, besides being Ready.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub return_to_service: Option<ReturnToService>,

    /// When a drain may start. A node that has begun to drain goes on to the end. With no window, any time will do.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub maintenance_windows: Vec<MaintenanceWindow>,

    /// How nodes that run protected pods get their turn.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub busy_nodes: Option<BusyNodes>,

    /// Share one reboot with the node's other NodeWrights that have the same `priority` and also set this. Their stages
    /// then run in order before it, and side by side after it.
    #[serde(skip_serializing_if = "is_default")]
    pub share_interrupts: bool,
}

impl NodeWrightSpec {
    /// `priority`, or its default.
    pub fn priority(&self) -> i64 {
        self.priority.unwrap_or(DEFAULT_PRIORITY)
    }

    /// The policy's name, unless it is unset or empty.
    pub fn policy_name(&self) -> Option<&str> {
        self.deployment_policy.as_deref().filter(|name| !name.is_empty())
    }

    /// The topology label, unless it is unset or empty.
    pub fn topology_key(&self) -> Option<&str> {
        self.topology_key.as_deref().filter(|key| !key.is_empty())
    }

    /// `drainConfig` with its defaults applied.
    pub fn drain(&self) -> DrainSettings {
        let unset = DrainConfig::default();
        let config = self.drain_config.as_ref().unwrap_or(&unset);
        DrainSettings {
            disable_eviction: config.disable_eviction.unwrap_or(false),
            delete_empty_dir_data: config.delete_empty_dir_data.unwrap_or(true),
            force: config.force.unwrap_or(false),
            ignore_daemon_sets: config.ignore_daemon_sets.unwrap_or(true),
            timeout: config.timeout.as_ref().and_then(GoDuration::positive),
            grace_period_seconds: config.grace_period.as_ref().and_then(GoDuration::whole_seconds),
        }
    }

    /// Whether batches start small again after a rollout: this spec's choice, else the policy's, else no.
    pub fn resets_batch_state(&self, policy: Option<&DeploymentPolicySpec>) -> bool {
        match &self.deployment_policy_options {
            Some(options) => options.reset_batch_state_on_completion.unwrap_or(true),
            None => policy.is_some_and(|policy| policy.reset_batch_state_on_completion.unwrap_or(true)),
        }
    }

    /// Whether any package has an interrupt, and so may drain a node.
    pub fn has_interrupts(&self) -> bool {
        self.packages.values().any(|package| package.interrupt.is_some() || !package.config_interrupts.is_empty())
    }

    /// The value of `status.packageList`.
    pub fn package_list(&self) -> String {
        let mut list: Vec<_> =
            self.packages.iter().map(|(name, package)| format!("{name}:{}", package.version)).collect();
        list.sort();
        list.join(",")
    }
}

/// How many nodes may be worked on at once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!(has(self.percent) && has(self.count))",
    "message": "both percent and count can not be set at the same time",
}]))]
pub struct InterruptionBudget {
    /// A share of the selected nodes, rounded down but at least one.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = 100), extend("nullable" = true))]
    pub percent: Option<i64>,

    /// A number of nodes. 0 counts as 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0), extend("nullable" = true))]
    pub count: Option<i64>,
}

impl InterruptionBudget {
    /// Whether either field is set.
    pub fn is_set(&self) -> bool {
        self.percent.is_some() || self.count.is_some()
    }

    /// `percent` as a size.
    pub fn percent(&self) -> Option<usize> {
        self.percent.map(size)
    }

    /// `count` as a size.
    pub fn count(&self) -> Option<usize> {
        self.count.map(size)
    }
}

/// Overrides for the DeploymentPolicy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DeploymentPolicyOptions {
    /// Start the next rollout from the first batch again. Overrides the policy's field of the same name.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("default" = true))]
    pub reset_batch_state_on_completion: Option<bool>,
}

/// How a node is drained. Read it through [`NodeWrightSpec::drain`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DrainConfig {
    /// Delete pods instead of evicting them, which bypasses PodDisruptionBudgets.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("default" = false, "nullable" = true))]
    pub disable_eviction: Option<bool>,

    /// Evict pods that have `emptyDir` volumes, losing that data. If false, such a pod blocks the drain.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("default" = true, "nullable" = true))]
    pub delete_empty_dir_data: Option<bool>,

    /// Evict pods that no controller would create again. If false, such a pod blocks the drain.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("default" = false, "nullable" = true))]
    pub force: Option<bool>,

    /// Leave the pods of DaemonSets running. Even if false, those that tolerate a cordon stay, as most do.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("default" = true, "nullable" = true))]
    pub ignore_daemon_sets: Option<bool>,

    /// How long a drain may take before the node is `erroring`, such as `30m`. Unset or `0` means no limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("nullable" = true))]
    pub timeout: Option<GoDuration>,

    /// How long each evicted pod gets to stop, such as `90s`. Unset means the pod's own grace period.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("nullable" = true))]
    pub grace_period: Option<GoDuration>,
}

/// [`DrainConfig`] with its defaults applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DrainSettings {
    /// Delete pods instead of evicting them.
    pub disable_eviction: bool,
    /// Evict pods that have `emptyDir` volumes.
    pub delete_empty_dir_data: bool,
    /// Evict pods that have no controller.
    pub force: bool,
    /// Leave the pods of DaemonSets running.
    pub ignore_daemon_sets: bool,
    /// `None` is no limit.
    pub timeout: Option<SignedDuration>,
    /// `None` is the pod's own.
    pub grace_period_seconds: Option<i64>,
}

impl Default for DrainSettings {
    fn default() -> Self {
        NodeWrightSpec::default().drain()
    }
}

/// A recurring period in which drains may start.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MaintenanceWindow {
    /// When the window opens, as five cron fields: minute, hour, day of month, month, day of week. `0 2 * * SAT` is
    /// 02:00 on Saturdays. A time that daylight saving skips opens when the clocks change; one that it repeats opens
    /// the first time.
    pub schedule: String,

    /// How long it stays open, in elapsed time, such as `4h`.
    pub duration: GoDuration,

    /// The IANA time zone of the schedule, such as `Europe/Berlin`. Unset means UTC.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_zone: Option<String>,
}
