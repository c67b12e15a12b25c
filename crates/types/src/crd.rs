//! The CustomResourceDefinitions, derived from the Rust types.

use k8s_openapi::Resource;
use schemars::{JsonSchema, Schema, generate::SchemaSettings, transform::RecursiveTransform};
use serde_json::{Value, json};

use crate::{
    DeploymentPolicy, DeploymentPolicySpec, LegacyDeploymentPolicy, NodeWright, NodeWrightSpec, NodeWrightStatus,
    Skyhook,
};

const ROLLOUT: &str =
    "Packages to install and configure on a set of nodes, with the drains and reboots that they need.";
const POLICY: &str = "How fast the rollouts that name this policy go: groups of nodes, budgets and batches.";

/// The definitions of NodeWright, DeploymentPolicy, Skyhook and the legacy DeploymentPolicy, in that order.
pub fn all() -> [Value; 4] {
    let mut rollout = version::<NodeWrightSpec>(ROLLOUT);
    rollout["schema"]["openAPIV3Schema"]["properties"]["status"] = structural_schema::<NodeWrightStatus>();
    // Tools that follow kstatus take an object with no status for a healthy one.
    rollout["schema"]["openAPIV3Schema"]["properties"]["status"]["default"] = json!({"observedGeneration": -1});
    let package = "/schema/openAPIV3Schema/properties/spec/properties/packages/additionalProperties";
    if let Some(sources) = rollout.pointer_mut(&format!("{package}/properties/env/items/properties/valueFrom")) {
        widen_variable_sources(&mut sources["properties"]);
    }
    rollout["subresources"] = json!({"status": {}});
    rollout["additionalPrinterColumns"] = json!([
        {"name": "Status", "type": "string", "jsonPath": ".status.status"},
        {"name": "Priority", "type": "integer", "jsonPath": ".spec.priority"},
        {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
        {"name": "Nodes In-Progress", "type": "integer", "jsonPath": ".status.nodesInProgress"},
        {"name": "Complete Nodes", "type": "string", "jsonPath": ".status.completeNodes"},
        {"name": "Packages", "type": "string", "jsonPath": ".status.packageList"},
        {"name": "Policy", "type": "string", "jsonPath": ".spec.deploymentPolicy"},
    ]);
    let policy = version::<DeploymentPolicySpec>(POLICY);
    [
        definition::<NodeWright>(rollout.clone()),
        definition::<DeploymentPolicy>(policy.clone()),
        deprecated_definition::<Skyhook, NodeWright>(rollout),
        deprecated_definition::<LegacyDeploymentPolicy, DeploymentPolicy>(policy),
    ]
}

/// The Go operator's schema takes more than our `EnvVar` does, and an upgrade must not prune what it stored.
fn widen_variable_sources(sources: &mut Value) {
    for source in ["configMapKeyRef", "secretKeyRef"] {
        sources[source]["required"] = json!(["key"]);
        sources[source]["properties"]["name"]["default"] = "".into();
    }
    sources["fileKeyRef"] = json!({
        "description": "Refused by validation: it reads an emptyDir volume, and a package's pod has none.",
        "type": "object",
        "properties": {
            "key": {"description": "The key in the file.", "type": "string"},
            "optional": {"description": "Whether the key may be missing.", "type": "boolean", "default": false},
            "path": {"description": "The file's path in the volume.", "type": "string"},
            "volumeName": {"description": "The volume that has the file.", "type": "string"},
        },
    });
}

fn definition<K: Resource>(mut version: Value) -> Value {
    version["name"] = K::VERSION.into();
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{}.{}", K::URL_PATH_SEGMENT, K::GROUP)},
        "spec": {
            "group": K::GROUP,
            "names": {
                "kind": K::KIND,
                "listKind": format!("{}List", K::KIND),
                "plural": K::URL_PATH_SEGMENT,
                "singular": K::KIND.to_lowercase(),
            },
            "scope": "Cluster",
            "versions": [version],
        },
    })
}

fn deprecated_definition<Old: Resource, New: Resource>(mut version: Value) -> Value {
    let (old, new) = ([Old::API_VERSION, Old::KIND].join(" "), [New::API_VERSION, New::KIND].join(" "));
    version["deprecated"] = true.into();
    version["deprecationWarning"] = format!("{old} is deprecated; migrate to {new}").into();
    definition::<Old>(version)
}

fn version<Spec: JsonSchema>(description: &str) -> Value {
    json!({
        "served": true,
        "storage": true,
        "schema": {"openAPIV3Schema": {
            "description": description,
            "type": "object",
            "properties": {
                "apiVersion": {"type": "string"},
                "kind": {"type": "string"},
                "metadata": {"type": "object"},
                "spec": structural_schema::<Spec>(),
            },
        }},
    })
}

fn structural_schema<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft07().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    settings.with_transform(RecursiveTransform(make_structural)).into_generator().into_root_schema_for::<T>().into()
}

/// Kubernetes takes one type for each field and has no `null` type: an optional field is one that is not required.
fn make_structural(schema: &mut Schema) {
    let Some(fields) = schema.as_object_mut() else { return };
    if let Some(Value::Array(choices)) = fields.remove("anyOf") {
        let present = choices.into_iter().find(|choice| choice["type"] != "null");
        for (key, value) in present.iter().filter_map(Value::as_object).flatten() {
            fields.entry(key).or_insert_with(|| value.clone());
        }
    }
    if let Some(Value::Array(types)) = fields.get("type") {
        let present = types.iter().find(|type_| *type_ != "null").cloned();
        fields.extend(present.map(|type_| ("type".to_owned(), type_)));
    }
    if let Some(Value::Array(words)) = fields.get_mut("enum") {
        words.retain(|word| !word.is_null());
    }
    if let Some(Value::String(description)) = fields.get_mut("description") {
        // Doc comments are wrapped for the source, and `kubectl explain` wraps them again.
        *description = description.split("\n\n").map(|part| part.replace('\n', " ")).collect::<Vec<_>>().join("\n\n");
    }
    fields.remove("title");
}
