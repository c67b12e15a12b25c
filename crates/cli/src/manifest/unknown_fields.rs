//! Finding the fields that the CRDs do not have, which are mostly typing and indentation mistakes.

use std::sync::LazyLock;

use nodewright_types::crd;
use serde_json::Value;

/// A CRD's schema says nothing of these.
const METADATA_FIELDS: [&str; 15] = [
    "annotations",
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "finalizers",
    "generateName",
    "generation",
    "labels",
    "managedFields",
    "name",
    "namespace",
    "ownerReferences",
    "resourceVersion",
    "selfLink",
    "uid",
];

static DEFINITIONS: LazyLock<[Value; 4]> = LazyLock::new(crd::all);

pub fn schema(api_version: &str, kind: &str) -> Option<&'static Value> {
    let (group, version) = api_version.split_once('/')?;
    let definition =
        DEFINITIONS.iter().find(|it| it["spec"]["group"] == group && it["spec"]["names"]["kind"] == kind)?;
    let served = definition["spec"]["versions"].as_array()?.iter().find(|it| it["name"] == version)?;
    Some(&served["schema"]["openAPIV3Schema"])
}

/// The paths of the unknown fields in an object.
pub fn find(object: &Value, schema: &Value) -> Vec<String> {
    let mut unknown = Vec::new();
    for (name, value) in object.as_object().into_iter().flatten() {
        match name.as_str() {
            "apiVersion" | "kind" => {}
            "metadata" => {
                let names = value.as_object().into_iter().flatten().map(|(name, _)| name.as_str());
                unknown.extend(names.filter(|it| !METADATA_FIELDS.contains(it)).map(|it| format!("metadata.{it}")));
            }
            _ => walk(value, schema["properties"].get(name), name.clone(), &mut unknown),
        }
    }
    unknown
}

fn walk(value: &Value, schema: Option<&Value>, path: String, unknown: &mut Vec<String>) {
    let Some(schema) = schema else { return unknown.push(path) };
    match value {
        // A value of the wrong type is the decoder's to report.
        Value::Object(fields) if schema["type"] == "object" => {
            for (name, value) in fields {
                let field = schema["properties"].get(name).or(schema.get("additionalProperties"));
                walk(value, field, format!("{path}.{name}"), unknown);
            }
        }
        Value::Array(items) if schema["type"] == "array" => {
            for (index, item) in items.iter().enumerate() {
                walk(item, schema.get("items"), format!("{path}[{index}]"), unknown);
            }
        }
        _ => {}
    }
}
