//! Which labels and annotations flow from a legacy object to its twin.

use std::collections::BTreeMap;

use nodewright_types::{
    keys::{self, Prefix},
    names,
};

use super::handover;

/// The twin's annotation that says what the mirror last gave it.
pub const STAMP: &str = "nodewright.nvidia.com/mirrored-content";

/// A policy has no status, so this annotation remembers that its present spec has had a twin.
pub(super) const TWIN_SEEN: &str = "nodewright.nvidia.com/twin-seen";

pub(super) type Map = BTreeMap<String, String>;

/// Each key with a digest of its value.
pub(super) type Digests = Map;

/// Keys by which a deployment tool claims an object. On the twin, they would have it pruned or run as a hook.
const TRACKING: [&str; 13] = [
    "app.kubernetes.io/instance",
    "applyset.kubernetes.io/",
    "argocd.argoproj.io/",
    "config.k8s.io/owning-inventory",
    "configmanagement.gke.io/",
    "configsync.gke.io/",
    "fluxcd.io/",
    "helm.sh/hook",
    "helm.toolkit.fluxcd.io/",
    "kapp.k14s.io/",
    "kubectl.kubernetes.io/last-applied-configuration",
    "kustomize.toolkit.fluxcd.io/",
    "objectset.rio.cattle.io/",
];

/// What the operator keeps about one object, and is untrue of another.
const BOOKKEEPING: [&str; 8] = [
    keys::VERSION,
    keys::CHECKPOINT,
    keys::MIRRORED_FROM,
    keys::MIRRORED_GENERATION,
    keys::LEGACY_MIGRATED_AT,
    STAMP,
    handover::ANNOTATION,
    TWIN_SEEN,
];

/// The legacy object's labels or annotations as the twin gets them.
pub(super) fn carried(source: &Map) -> Map {
    let renamed =
        source.iter().filter_map(|(key, value)| Some((Prefix::Current.key(Prefix::Legacy.strip(key)?), value)));
    // These come last, so that a key given under both prefixes takes the current one's value.
    let kept = source.iter().filter(|(key, _)| Prefix::Legacy.strip(key).is_none());
    renamed
        .chain(kept.map(|(key, value)| (key.clone(), value)))
        .filter(|(key, _)| !BOOKKEEPING.contains(&key.as_str()) && !TRACKING.iter().any(|stem| key.starts_with(stem)))
        .map(|(key, value)| (key, value.clone()))
        .collect()
}

pub(super) fn digests(carried: &Map) -> Digests {
    carried.iter().map(|(key, value)| (key.clone(), names::digest(&[value]))).collect()
}

/// The twin's map with the legacy object's changes since `before`. What was set on the twin itself stays.
pub(super) fn merged(twin: &Map, carried: &Map, before: &Digests) -> Map {
    let mut merged = twin.clone();
    merged.retain(|key, _| carried.contains_key(key) || !before.contains_key(key));
    let changed = carried.iter().filter(|(key, value)| before.get(*key) != Some(&names::digest(&[value])));
    merged.extend(changed.map(|(key, value)| (key.clone(), value.clone())));
    merged
}
