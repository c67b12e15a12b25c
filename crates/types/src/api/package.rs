//! One package of a NodeWright.

use std::collections::BTreeMap;

use jiff::SignedDuration;
use k8s_openapi::{
    api::core::v1::{EnvVar, ResourceRequirements},
    apimachinery::pkg::api::resource,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{InterruptType, Stage, Verify};
use crate::{duration::GoDuration, glob, quantity::Quantity};

/// A container image whose steps change the host.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Package {
    /// Leave this out: a package is named by its key in `packages`. If set, it must equal that key.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 43), pattern(r"^[a-z][-a-z0-9]{0,41}[a-z]$"))]
    pub name: Option<String>,

    /// A semantic version, such as `1.2.3`. It is the image's tag, and raising it upgrades the package.
    pub version: String,

    /// The image's repository, such as `ghcr.io/nvidia/skyhook-packages/tuning`. The tag comes from `version`.
    #[schemars(pattern(r"^\S+$"))]
    pub image: String,

    /// A digest to pull in place of the tag. `version` still decides what is an upgrade.
    #[serde(rename = "containerSHA", skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(r"^sha256:[0-9a-f]{64}$"))]
    pub container_sha: Option<String>,

    /// A full image reference for the agent that runs this package, in place of the operator's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent_image_override: Option<String>,

    /// What the node needs after the package is configured, and after it is uninstalled. The node is drained first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interrupt: Option<Interrupt>,

    /// Packages of this NodeWright that must be complete on the node first, as name and version.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub depends_on: BTreeMap<String, String>,

    /// Files for the package, by file name. An edit runs the config stage again, within the budget.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub config_map: BTreeMap<String, String>,

    /// Interrupts to run when a file of `configMap` changes, by file name or by a glob such as `*.conf`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub config_interrupts: BTreeMap<String, Interrupt>,

    /// Environment variables for the package's steps.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub env: Vec<EnvVar>,

    /// CPU and memory for the package's containers. Set all four fields or none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resources: Option<Resources>,

    /// How long a running step gets to finish when its pod is stopped, such as `5m`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub graceful_shutdown: Option<GoDuration>,

    /// How long one attempt at a stage may take, such as `2h`. Unset means the operator's default, and `0` no limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stage_timeout: Option<GoDuration>,

    /// Whether the package can be uninstalled, and whether to do so now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uninstall: Option<Uninstall>,

    /// Stages whose check is taken as passed, for platforms where it cannot pass. The stage itself still runs. Needs
    /// the operator's own agent.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("items" = {"type": "string", "enum": Stage::SKIPPABLE_CHECKS}))]
    pub skip_checks: Vec<Stage>,

    /// The checks that prove the package is in effect, and when to run them. Needs the operator's own agent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verify: Option<Verify>,
}

impl Package {
    /// `image` without an inline tag, as node state records it.
    pub fn repository(&self) -> &str {
        Image::split(&self.image).repository
    }

    /// The digest, unless it is unset or empty.
    pub fn digest(&self) -> Option<&str> {
        self.container_sha.as_deref().filter(|digest| !digest.is_empty())
    }

    /// The reference to pull.
    pub fn image_reference(&self) -> String {
        Image::reference(self.repository(), &self.version, self.digest())
    }

    /// The agent image, unless it is unset or empty.
    pub fn agent_override(&self) -> Option<&str> {
        self.agent_image_override.as_deref().filter(|image| !image.is_empty())
    }

    /// Whether `uninstall.enabled` is set.
    pub fn uninstall_enabled(&self) -> bool {
        self.uninstall.is_some_and(|uninstall| uninstall.enabled)
    }

    /// Whether both `uninstall.enabled` and `uninstall.apply` are set.
    pub fn uninstall_requested(&self) -> bool {
        self.uninstall.is_some_and(|uninstall| uninstall.enabled && uninstall.apply)
    }

    /// The limit on one attempt, given the operator's default. `None` is no limit.
    pub fn stage_timeout(&self, default: Option<SignedDuration>) -> Option<SignedDuration> {
        self.stage_timeout.as_ref().map_or(default, GoDuration::positive)
    }

    /// `gracefulShutdown` rounded up, if it is set and valid.
    pub fn graceful_shutdown_seconds(&self) -> Option<i64> {
        self.graceful_shutdown.as_ref().and_then(GoDuration::whole_seconds)
    }

    /// The one interrupt that a change to this `configMap` key sets off.
    pub fn config_interrupt_for(&self, key: &str) -> Option<Interrupt> {
        Interrupt::merge(self.interrupts_for_key(key))
    }

    /// The entries of `configInterrupts` that a change to this `configMap` key sets off.
    pub fn interrupts_for_key<'a>(&'a self, key: &'a str) -> impl Iterator<Item = &'a Interrupt> {
        let matching = move |pattern: &str| pattern == key || glob::matches(pattern, key) == Ok(true);
        self.config_interrupts.iter().filter(move |(pattern, _)| matching(pattern)).map(|(_, interrupt)| interrupt)
    }
}

/// The parts of an image reference.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Image<'a> {
    /// With its registry.
    pub repository: &'a str,
    /// What follows the colon.
    pub tag: Option<&'a str>,
    /// What follows the `@`.
    pub digest: Option<&'a str>,
}

impl<'a> Image<'a> {
    /// Splits `repository[:tag][@digest]`. A registry's port is part of the repository.
    pub fn split(reference: &'a str) -> Self {
        let (name, digest) = reference.split_once('@').map_or((reference, None), |(name, sha)| (name, Some(sha)));
        match name.rsplit_once(':') {
            Some((repository, tag)) if !tag.contains('/') => Self { repository, tag: Some(tag), digest },
            _ => Self { repository: name, tag: None, digest },
        }
    }

    /// What to pull for a package: the digest if there is one, else the version as a tag.
    pub fn reference(repository: &str, version: &str, digest: Option<&str>) -> String {
        digest.map_or_else(|| format!("{repository}:{version}"), |digest| format!("{repository}@{digest}"))
    }
}

/// A disruptive action on the node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Interrupt {
    /// `reboot` reboots the node, `service` restarts the listed `services`, `restartAllServices` reloads the sysctl
    /// settings, and `noop` does nothing after the drain.
    #[serde(rename = "type")]
    pub type_: InterruptType,

    /// The systemd units to restart, for the type `service`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub services: Vec<String>,
}

/// CPU and memory for a package's containers.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Resources {
    /// The CPU to reserve, such as `500m`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_request: Option<Quantity>,

    /// The most CPU to use. At least `cpuRequest`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_limit: Option<Quantity>,

    /// The memory to reserve, such as `256Mi`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_request: Option<Quantity>,

    /// The most memory to use. At least `memoryRequest`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_limit: Option<Quantity>,
}

impl Resources {
    /// A container's `resources`. `None` unless all four are set and not zero.
    pub fn requirements(&self) -> Option<ResourceRequirements> {
        let entry = |name: &str, quantity: &Option<Quantity>| {
            let quantity = quantity.as_ref().filter(|quantity| !quantity.is_zero())?;
            Some((name.to_owned(), resource::Quantity(quantity.to_string())))
        };
        Some(ResourceRequirements {
            requests: Some([entry("cpu", &self.cpu_request)?, entry("memory", &self.memory_request)?].into()),
            limits: Some([entry("cpu", &self.cpu_limit)?, entry("memory", &self.memory_limit)?].into()),
            ..ResourceRequirements::default()
        })
    }
}

/// Whether a package can be uninstalled, and whether to do so now.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!self.apply || self.enabled",
    "message": "uninstall.apply requires uninstall.enabled to be true",
}]))]
pub struct Uninstall {
    /// The package has uninstall steps. They run on request, when the NodeWright is deleted, and before a lower version
    /// is installed. The package cannot be removed from the spec until they have.
    pub enabled: bool,

    /// Uninstall the package from the selected nodes, within the budget. Needs `enabled`.
    pub apply: bool,
}

impl Interrupt {
    /// The one interrupt that does all that these do: the strongest type and, short of a reboot, every service.
    pub fn merge<'a>(all: impl IntoIterator<Item = &'a Self>) -> Option<Self> {
        let all: Vec<_> = all.into_iter().collect();
        let type_ = all.iter().map(|it| it.type_).max()?;
        let restarts = all.iter().filter(|it| it.type_ != InterruptType::Noop && type_ != InterruptType::Reboot);
        let services: std::collections::BTreeSet<_> = restarts.flat_map(|it| &it.services).collect();
        Some(Self { type_, services: services.into_iter().cloned().collect() })
    }
}
