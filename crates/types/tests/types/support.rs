use std::{
    fs,
    path::{Path, PathBuf},
};

use nodewright_types::{
    DeploymentPolicy, DeploymentPolicySpec, LegacyDeploymentPolicy, NodeWright, NodeWrightSpec, Skyhook, decode,
    validation::{self, Context, Fault, Report},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

pub fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
}

pub fn read(file: &Path) -> Vec<Value> {
    decode::documents(&fs::read_to_string(file).unwrap()).unwrap()
}

pub fn spec(value: Value) -> NodeWrightSpec {
    decode::from_value(value).unwrap()
}

pub fn policy(value: Value) -> DeploymentPolicySpec {
    decode::from_value(value).unwrap()
}

/// A valid package with these fields on top.
pub fn package(mut fields: Value) -> Value {
    for (name, value) in [("version", "1.2.3"), ("image", "example.com/tuning")] {
        fields.as_object_mut().unwrap().entry(name).or_insert(value.into());
    }
    fields
}

/// A spec whose one package, `aa`, has these fields.
pub fn with_package(fields: Value) -> Value {
    json!({"packages": {"aa": package(fields)}})
}

#[track_caller]
pub fn assert_only(faults: &[Fault], path: &str, words: &str) {
    let expected = matches!(faults, [only] if only.path == path && only.message.contains(words));
    assert!(expected, "wanted only {words:?} at {path}, got {faults:#?}");
}

/// Validates a manifest of any of the four kinds, and asserts that decoding it loses nothing.
pub fn check_manifest(manifest: &Value, context: &Context) -> Report {
    let is_legacy = manifest["apiVersion"] == "skyhook.nvidia.com/v1alpha1";
    let name = manifest["metadata"]["name"].as_str().unwrap();
    match manifest["kind"].as_str().unwrap() {
        "NodeWright" => validation::node_wright(name, &round_trip::<NodeWright>(manifest).spec, context),
        "Skyhook" => validation::node_wright(name, &round_trip::<Skyhook>(manifest).spec, context),
        _ if is_legacy => validation::policy(&round_trip::<LegacyDeploymentPolicy>(manifest).spec),
        _ => validation::policy(&round_trip::<DeploymentPolicy>(manifest).spec),
    }
}

pub fn round_trip<K: Serialize + DeserializeOwned>(manifest: &Value) -> K {
    let object = decode::from_value(manifest.clone()).unwrap();
    assert_kept("", manifest, &serde_json::to_value(&object).unwrap());
    object
}

fn assert_kept(path: &str, sent: &Value, kept: &Value) {
    match sent {
        Value::Null => {}
        Value::Object(fields) => {
            fields.iter().for_each(|(name, field)| assert_kept(&format!("{path}.{name}"), field, &kept[name]));
        }
        Value::Array(items) => {
            items.iter().enumerate().for_each(|(i, item)| assert_kept(&format!("{path}[{i}]"), item, &kept[i]));
        }
        _ => assert_eq!(sent, kept, "{path} was not kept"),
    }
}
