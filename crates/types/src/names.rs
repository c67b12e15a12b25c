//! Names and label values derived from users' names. Each is valid for any legal input, and distinct inputs give
//! distinct results: where the readable part is cut or altered, a digest of the whole input follows it.

use std::collections::BTreeMap;

use sha2::{Digest, Sha256};

use crate::{
    Stage,
    syntax::{MAX_LABEL, is_label_value},
};

/// The container that runs an interrupt.
pub const INTERRUPT_CONTAINER: &str = "interrupt";
/// The volume of the host's root.
pub const ROOT_VOLUME: &str = "root-mount";
/// The volume of the Node's labels and annotations.
pub const METADATA_VOLUME: &str = "node-metadata";
/// The volume of the package's `configMap`.
pub const CONFIG_VOLUME: &str = "package-config";

const DIGEST_BYTES: usize = 8;

/// What identifies a Pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PodName<'a> {
    /// The NodeWright's name.
    pub resource: &'a str,
    /// The package's name.
    pub package: &'a str,
    /// The package's version.
    pub version: &'a str,
    /// The stage that the pod runs.
    pub stage: &'a str,
    /// The node's name.
    pub node: &'a str,
    /// The run's ID.
    pub run: u64,
    /// Which attempt of that run it is.
    pub attempt: u32,
}

/// A name that is the same for the same attempt, so that creating its pod twice makes one.
pub fn pod(pod: &PodName<'_>) -> String {
    let PodName { resource, package, version, stage, node, run, attempt } = *pod;
    let identity = [resource, package, version, stage, node, &run.to_string(), &attempt.to_string()];
    object_name(&[resource, package, stage, node], &identity)
}

/// The name of the immutable ConfigMap with this content. The UID keeps a NodeWright that was deleted and made again
/// from using a ConfigMap that is about to be garbage-collected.
pub fn config_map(resource: &str, uid: &str, package: &str, data: &BTreeMap<String, String>) -> String {
    object_name(&[resource, package], &[resource, uid, package, &config_hash(data)])
}

/// A digest of a package's `configMap`.
pub fn config_hash(data: &BTreeMap<String, String>) -> String {
    digest(&data.iter().flat_map(|(key, value)| [key.as_str(), value]).collect::<Vec<_>>())
}

/// Sixteen hex digits that depend on each part and on where it ends.
pub fn digest(parts: &[&str]) -> String {
    let mut hasher = Sha256::new();
    for part in parts {
        hasher.update((part.len() as u64).to_be_bytes());
        hasher.update(part);
    }
    hex::encode(&hasher.finalize()[..DIGEST_BYTES])
}

/// The container that copies a package to the host.
pub fn init_container(package: &str) -> String {
    format!("{package}-init")
}

/// The container that runs a stage.
pub fn stage_container(package: &str, stage: Stage) -> String {
    format!("{package}-{stage}")
}

/// The container that looks at a package without changing the host, for `preflight` or `verify`.
pub fn inspection_container(package: &str, purpose: &str) -> String {
    format!("{package}-{purpose}")
}

/// The container of a stage's check, for an agent that runs it apart from the stage.
pub fn check_container(package: &str, stage: Stage) -> String {
    format!("{package}-{stage}check")
}

/// The value of the `node` label: the node's name, if that fits.
pub fn node_label(node: &str) -> String {
    label_value(node)
}

/// The value of the `package` label: `<name>-<version>`, if that fits. It always starts with `<name>-`.
pub fn package_label(package: &str, version: &str) -> String {
    label_value(&format!("{package}-{version}"))
}

/// The name that the Go operator gives a package's ConfigMap.
pub fn legacy_config_map(resource: &str, package: &str, version: &str) -> String {
    format!("{resource}-{package}-{version}").to_lowercase()
}

/// The name that the Go operator derives from `parts`, for finding its objects. It takes `a.b` for `a-b`.
pub fn safe(max: usize, parts: &[&str]) -> String {
    let joined = parts.join("-").replace('.', "-");
    let start: String = joined.chars().take(max.saturating_sub(9)).collect();
    format!("{start}-{}", hex::encode(&Sha256::digest(&joined)[..4])).to_lowercase()
}

fn object_name(readable: &[&str], identity: &[&str]) -> String {
    let start = readable_start(&readable.join("-")).replace('.', "-").to_ascii_lowercase();
    format!("{}-{}", start.trim_end_matches('-'), digest(identity))
}

fn label_value(text: &str) -> String {
    if is_label_value(text) {
        return text.to_owned();
    }
    // No node name or version has an underscore, so this cannot equal a value that was kept whole.
    format!("{}_{}", readable_start(text), digest(&[text]))
}

/// As much of `text` as leaves room for a separator and a digest.
fn readable_start(text: &str) -> String {
    let plain = |character: char| if character.is_ascii_alphanumeric() || character == '.' { character } else { '-' };
    text.chars().take(MAX_LABEL - 1 - 2 * DIGEST_BYTES).map(plain).collect()
}
