//! What a NodeWright owns: its finalizer, its checkpoint and its ConfigMaps.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::core::ObjectMeta;
use nodewright_types::{Package, keys};
use serde_json::{Value, json};

use crate::{
    desired::Desired,
    settings::OPERATOR_VERSION,
    world::{Rollout, World},
};

/// Tells our immutable ConfigMaps from the Go operator's, which carry the same `name` label.
pub const CONFIG_LABEL: &str = "nodewright.nvidia.com/package-config";

/// What to write before the status.
#[derive(Debug, Default)]
pub(crate) struct OwnedPlan {
    /// A merge patch, guarded by the resourceVersion. It never touches the spec.
    pub metadata: Option<Value>,
    /// The ConfigMaps that nothing uses any more.
    pub delete: Vec<String>,
}

pub(crate) fn plan(world: &World, rollout: &Rollout) -> OwnedPlan {
    let is_in_use = |name: &str| {
        rollout.desired.configs.values().any(|config| config.config_map.as_deref() == Some(name))
            || rollout.summaries().any(|(_, summary)| summary.config_maps.iter().any(|used| used == name))
    };
    let own = world.config_maps().filter(|(_, owner)| *owner == rollout.name() && keeps_config_maps(&rollout.desired));
    let delete = own.filter(|(name, _)| !is_in_use(name)).map(|(name, _)| name.to_owned()).collect();
    OwnedPlan { metadata: metadata_patch(world, rollout), delete }
}

pub(crate) fn missing_config_maps(world: &World, rollout: &Rollout) -> Vec<ConfigMap> {
    let desired = &*rollout.desired;
    let missing = desired.spec.packages.iter().filter_map(|(package_name, package)| {
        let name = desired.config(package_name).config_map.as_deref().filter(|name| !world.has_config_map(name))?;
        Some(config_map(world, desired, name, package_name, package))
    });
    if keeps_config_maps(desired) { missing.collect() } else { Vec::new() }
}

fn keeps_config_maps(desired: &Desired) -> bool {
    desired.fault.is_none() && desired.has_finalizer
}

fn metadata_patch(world: &World, rollout: &Rollout) -> Option<Value> {
    let (view, desired) = (&rollout.view, &rollout.desired);
    let others = view.finalizers.iter().map(String::as_str).filter(|finalizer| *finalizer != keys::FINALIZER);
    let (version, checkpoint) = (view.annotations.get(keys::VERSION), rollout.checkpoint.to_json());
    if desired.deleting && !view.has_finalizer() {
        return None;
    }
    let mut metadata = if desired.deleting && is_clean(world, rollout) {
        json!({"finalizers": others.collect::<Vec<_>>()})
    } else if !desired.deleting && desired.fault.is_none() && !(view.has_finalizer() && version.is_some()) {
        let finalizers: Vec<_> = others.chain([keys::FINALIZER]).collect();
        json!({"finalizers": finalizers, "annotations": {keys::VERSION: version.unwrap_or(OPERATOR_VERSION)}})
    } else if rollout.is_recovered && checkpoint.as_deref() != view.annotations.get(keys::CHECKPOINT) {
        json!({"annotations": {keys::CHECKPOINT: checkpoint}})
    } else {
        return None;
    };
    metadata["resourceVersion"] = view.resource_version.as_str().into();
    Some(json!({"metadata": metadata}))
}

/// Whether every node has been released and cleaned.
fn is_clean(world: &World, rollout: &Rollout) -> bool {
    rollout.grants.is_empty()
        && rollout.summaries().all(|(name, summary)| {
            let is_tainted = world.node(name).is_some_and(|node| world.awaits_taint_removal(rollout, node));
            !(summary.shown.is_some() || summary.is_engaged() || is_tainted || summary.owes_uninstall(&rollout.desired))
        })
}

fn config_map(world: &World, desired: &Desired, name: &str, package_name: &str, package: &Package) -> ConfigMap {
    let pairs = |pairs: [(&str, &str); 2]| Some(pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).into());
    ConfigMap {
        metadata: ObjectMeta {
            name: Some(name.to_owned()),
            namespace: Some(world.settings.namespace.clone()),
            labels: pairs([(keys::NAME, &desired.name), (CONFIG_LABEL, keys::TRUE)]),
            annotations: pairs([(keys::NAME, &desired.name), (keys::PACKAGE_NAME, package_name)]),
            owner_references: Some(vec![desired.owner_reference()]),
            ..ObjectMeta::default()
        },
        data: Some(package.config_map.clone()),
        immutable: Some(true),
        binary_data: None,
    }
}
