//! A NodeWright's own upkeep: its finalizer and its ConfigMaps.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::core::ObjectMeta;
use nodewright_types::{Package, keys};
use serde_json::{Value, json};

use crate::{
    node,
    resource::Resource,
    settings::OPERATOR_VERSION,
    world::{Rollout, World},
};

/// Tells our immutable ConfigMaps from the Go operator's, which carry the same `name` label.
pub const CONFIG_LABEL: &str = "nodewright.nvidia.com/package-config";

#[derive(Debug, Default)]
pub struct Upkeep {
    /// A merge patch, guarded by the resourceVersion. It never touches the spec.
    pub metadata: Option<Value>,
    pub create: Vec<ConfigMap>,
    pub delete: Vec<String>,
}

pub fn upkeep(world: &World, rollout: &Rollout) -> Upkeep {
    let resource = &*rollout.resource;
    let metadata = metadata_patch(world, rollout);
    let is_let_go = resource.deleting && (metadata.is_some() || !rollout.view.has_finalizer());
    if resource.fault.is_some() || is_let_go {
        return Upkeep { metadata, ..Upkeep::default() };
    }
    let create = resource.spec.packages.iter().filter_map(|(package_name, package)| {
        let name = resource.config(package_name).config_map.as_deref().filter(|name| !world.has_config_map(name))?;
        Some(config_map(world, resource, name, package_name, package))
    });
    let is_in_use = |name: &str| {
        resource.configs.values().any(|config| config.config_map.as_deref() == Some(name))
            || rollout.standings().any(|(_, standing)| standing.config_maps.iter().any(|used| used == name))
    };
    let unused = world.config_maps().filter(|(name, owner)| *owner == rollout.name() && !is_in_use(name));
    Upkeep { metadata, create: create.collect(), delete: unused.map(|(name, _)| name.to_owned()).collect() }
}

fn metadata_patch(world: &World, rollout: &Rollout) -> Option<Value> {
    let (view, resource) = (&rollout.view, &rollout.resource);
    let others = view.finalizers.iter().map(String::as_str).filter(|finalizer| *finalizer != keys::FINALIZER);
    let version = view.annotations.get(keys::VERSION);
    let mut metadata = if resource.deleting {
        (view.has_finalizer() && is_clean(world, rollout)).then(|| json!({"finalizers": others.collect::<Vec<_>>()}))?
    } else if resource.fault.is_none() && !(view.has_finalizer() && version.is_some()) {
        let finalizers: Vec<_> = others.chain([keys::FINALIZER]).collect();
        json!({"finalizers": finalizers, "annotations": {keys::VERSION: version.unwrap_or(OPERATOR_VERSION)}})
    } else {
        return None;
    };
    metadata["resourceVersion"] = view.resource_version.as_str().into();
    Some(json!({"metadata": metadata}))
}

/// Whether every node has been released and cleaned.
fn is_clean(world: &World, rollout: &Rollout) -> bool {
    rollout.grants.is_empty()
        && rollout.standings().all(|(name, standing)| {
            let is_tainted = world.node(name).is_some_and(|node| node::awaits_taint_removal(world, rollout, node));
            !(standing.marked || standing.is_held() || is_tainted || node::owes_uninstall(&rollout.resource, standing))
        })
}

fn config_map(world: &World, resource: &Resource, name: &str, package_name: &str, package: &Package) -> ConfigMap {
    let pairs = |pairs: [(&str, &str); 2]| Some(pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).into());
    ConfigMap {
        metadata: ObjectMeta {
            name: Some(name.to_owned()),
            namespace: Some(world.settings.namespace.clone()),
            labels: pairs([(keys::NAME, &resource.name), (CONFIG_LABEL, keys::TRUE)]),
            annotations: pairs([(keys::NAME, &resource.name), (keys::PACKAGE_NAME, package_name)]),
            owner_references: Some(vec![resource.owner_reference()]),
            ..ObjectMeta::default()
        },
        data: Some(package.config_map.clone()),
        immutable: Some(true),
        binary_data: None,
    }
}
