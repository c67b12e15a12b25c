//! The `node-metadata` files. They travel in the Pod's own annotations, so no node needs a ConfigMap.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{DownwardAPIVolumeFile, DownwardAPIVolumeSource, ObjectFieldSelector, Volume};
use nodewright_types::{
    keys::{NodeKey, Prefix},
    names,
};
use serde_json::{Map, Value, json};

use super::PodContext;

pub(super) const FILES: [&str; 3] = ["labels.json", "annotations.json", "packages.json"];

/// For each of the first two files, so that all three fit the 256 KiB that an object's annotations may take.
const MAX_MAP_BYTES: usize = 96 * 1024;

pub(super) fn volume() -> Volume {
    let file = |path: &str| DownwardAPIVolumeFile {
        path: path.to_owned(),
        field_ref: Some(ObjectFieldSelector {
            api_version: None,
            field_path: format!("metadata.annotations['{}']", Prefix::Current.key(path)),
        }),
        ..DownwardAPIVolumeFile::default()
    };
    let source = DownwardAPIVolumeSource { items: Some(FILES.map(file).into()), default_mode: None };
    Volume { name: names::METADATA_VOLUME.to_owned(), downward_api: Some(source), ..Volume::default() }
}

pub(super) fn annotations(context: &PodContext) -> impl Iterator<Item = (String, String)> + use<> {
    let is_record = |key: &str| matches!(NodeKey::parse(key), Some((_, NodeKey::Record | NodeKey::History, _)));
    let node_annotations = context.node.annotations.iter().filter(|(key, _)| !is_record(key));
    let contents = [bounded_json(context.node.labels.iter()), bounded_json(node_annotations), packages_json(context)];
    FILES.map(|file| Prefix::Current.key(file)).into_iter().zip(contents)
}

/// Past the limit, the longest values are left out.
fn bounded_json<'a>(pairs: impl Iterator<Item = (&'a str, &'a str)>) -> String {
    let mut pairs: Vec<_> = pairs.collect();
    pairs.sort_by_key(|(_, value)| value.len());
    let mut bytes = "{".len();
    let fitting = pairs.into_iter().take_while(|pair| {
        // As a list it has two brackets, where in the map it has one comma.
        bytes += serde_json::to_string(pair).map_or(0, |json| json.len() - 1);
        bytes <= MAX_MAP_BYTES
    });
    serde_json::to_string(&fitting.collect::<BTreeMap<_, _>>()).unwrap_or_default()
}

fn packages_json(PodContext { desired, .. }: &PodContext) -> String {
    let packages = desired.spec.packages.iter().map(|(name, package)| {
        let config_interrupts = Some(&package.config_interrupts).filter(|interrupts| !interrupts.is_empty());
        let mut fields = json!({
            "name": name,
            "version": package.version,
            "image": package.repository(),
            "agentImageOverride": package.agent_override(),
            "interrupt": package.interrupt,
            "configInterrupts": config_interrupts,
        });
        fields.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
        (name.clone(), fields)
    });
    let agent_version = desired.settings.agent_image.rsplit(':').next();
    json!({"agentVersion": agent_version, "packages": packages.collect::<Map<String, Value>>()}).to_string()
}
