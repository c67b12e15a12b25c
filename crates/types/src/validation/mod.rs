//! The rules for a valid object, shared by admission, the controller and the plugin. A check reports every fault it
//! finds, each with the path of its field.

mod dependencies;
mod package;
mod policy;
mod return_to_service;
mod spec;
mod update;

use std::{fmt, ops::RangeInclusive};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

pub use self::{
    dependencies::dependency_faults,
    policy::{policy, policy_deletion},
    spec::node_wright,
    update::{needs_node_state, node_wright_update},
};
pub use crate::MAX_PACKAGES;
use crate::{GoDuration, Package, agent_protocol::Protocol, selector, text};

/// The most bytes in one package's `configMap`, names included: what a ConfigMap holds.
pub const MAX_CONFIG_BYTES: usize = 1 << 20;
/// The most entries in one package's `configMap`, each of which is a mount, and in its `configInterrupts`.
pub const MAX_CONFIG_FILES: usize = 256;
/// The most that one NodeWright may record on a Node, whose annotations hold 256 KiB in all.
pub const MAX_RECORD_BYTES: usize = 200 * 1024;
/// What a config file takes of that, beside its name: a hash, and punctuation.
pub const RECORD_BYTES_PER_FILE: usize = 22;
/// The longest version. It is part of folder names on the host, which hold 255 bytes.
pub const MAX_VERSION_LENGTH: usize = 100;
/// The most maintenance windows in a NodeWright.
pub const MAX_WINDOWS: usize = 32;
/// The most compartments in a policy.
pub const MAX_COMPARTMENTS: usize = 1000;

const MAX_FAULTS_IN_SUMMARY: usize = 20;
const MAX_PATH: usize = 200;
const MAX_MESSAGE: usize = 600;

/// What the rules need to know besides the object.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Context {
    /// The protocol of the operator's agent.
    pub agent_protocol: Protocol,
    /// Whether the policy that the spec names is known not to exist.
    pub policy_missing: bool,
}

/// Something wrong with one field. Both parts are safe to print.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    /// Such as `spec.packages[tuning].version`.
    pub path: String,
    /// What is wrong with it.
    pub message: String,
}

impl Fault {
    fn new(path: &str, message: impl fmt::Display) -> Self {
        Self { path: text::safe(path, MAX_PATH), message: text::safe(&message.to_string(), MAX_MESSAGE) }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.path, self.message)
    }
}

/// What a check found.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Report {
    /// Reasons to refuse the object.
    pub faults: Vec<Fault>,
    /// Things that are allowed but may not be meant.
    pub warnings: Vec<Fault>,
}

impl Report {
    /// Whether there is no fault. Warnings do not count.
    pub fn is_valid(&self) -> bool {
        self.faults.is_empty()
    }

    /// The faults on one line that is short enough for a condition's message.
    pub fn summary(&self) -> String {
        let mut parts: Vec<_> = self.faults.iter().take(MAX_FAULTS_IN_SUMMARY).map(Fault::to_string).collect();
        if self.faults.len() > parts.len() {
            parts.push(format!("and {} more", self.faults.len() - parts.len()));
        }
        parts.join("; ")
    }

    fn refuse(&mut self, path: &str, message: impl fmt::Display) {
        self.faults.push(Fault::new(path, message));
    }

    fn warn(&mut self, path: &str, message: impl fmt::Display) {
        self.warnings.push(Fault::new(path, message));
    }

    /// Refuses a size above its limit, and says whether it is within it.
    fn within_limit(&mut self, path: &str, size: usize, limit: usize, unit: &str) -> bool {
        if size > limit {
            self.refuse(path, format!("has {size} {unit}, and the limit is {limit}"));
        }
        size <= limit
    }

    fn check_range(&mut self, path: &str, value: Option<i64>, range: RangeInclusive<i64>) {
        match (value.filter(|value| !range.contains(value)), range.into_inner()) {
            (None, _) => {}
            (Some(value), (low, i64::MAX)) => self.refuse(path, format!("must be at least {low}, not {value}")),
            (Some(value), (low, high)) => self.refuse(path, format!("must be from {low} to {high}, not {value}")),
        }
    }

    fn check_duration(&mut self, parent: &str, field: &str, duration: Option<&GoDuration>) {
        let path = format!("{parent}.{field}");
        match duration.map(GoDuration::parse) {
            Some(Err(error)) => self.refuse(&path, error),
            Some(Ok(parsed)) if parsed.is_negative() => {
                self.refuse(&path, format!("{field} must be greater than or equal to 0"));
            }
            _ => {}
        }
    }

    fn check_selector(&mut self, path: &str, complaint: &str, selector: &LabelSelector) {
        for error in selector::validate(selector) {
            self.refuse(path, format!("{complaint}: {error}"));
        }
    }
}

/// What a package takes of a Node's annotations: 1 KiB, and its config files' names.
pub fn record_bytes(package: &Package) -> usize {
    1024 + package.config_map.keys().map(|name| name.len() + RECORD_BYTES_PER_FILE).sum::<usize>()
}

fn package_path(name: &str) -> String {
    format!("spec.packages[{}]", text::safe(name, 64))
}
