//! The generated files. The drift test includes this module too.

#[path = "chart.rs"]
pub mod chart;

use std::error::Error;

use nodewright_types::{crd, keys, syntax, validation};
use serde_json::Value;

const NOTICE: &str = "Generated from crates/types by `make generate`. Do not edit.";

/// Each file's path in the repository, and its content.
pub fn all() -> Result<Vec<(String, String)>, Box<dyn Error>> {
    let definitions = crd::all();
    let mut files = Vec::new();
    let mut kustomization =
        format!("# {NOTICE}\napiVersion: kustomize.config.k8s.io/v1beta1\nkind: Kustomization\nresources:\n");
    for definition in &definitions {
        let spec = &definition["spec"];
        let path = format!("bases/{}_{}.yaml", plain(&spec["group"]), plain(&spec["names"]["plural"]));
        kustomization += &format!("  - {path}\n");
        files.push((format!("config/crd/{path}"), format!("# {NOTICE}\n{}", serde_saphyr::to_string(definition)?)));
    }
    files.push(("config/crd/kustomization.yaml".to_owned(), kustomization));
    files.push(("docs/reference.md".to_owned(), reference(&definitions[..2])));
    files.extend(chart::copies(&files)?);
    Ok(files)
}

fn reference(definitions: &[Value]) -> String {
    let mut page = format!(
        include_str!("introduction.md"),
        notice = NOTICE,
        resource_name = keys::MAX_RESOURCE_NAME,
        package_name = syntax::MAX_PACKAGE_NAME,
        version = validation::MAX_VERSION_LENGTH,
        packages = validation::MAX_PACKAGES,
        config_files = validation::MAX_CONFIG_FILES,
        config_kib = validation::MAX_CONFIG_BYTES / 1024,
        record_kib = validation::MAX_RECORD_BYTES / 1024,
        file_bytes = validation::RECORD_BYTES_PER_FILE,
        windows = validation::MAX_WINDOWS,
        compartments = validation::MAX_COMPARTMENTS,
    );
    for definition in definitions {
        let schema = &definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
        page += &format!("\n## {}\n\n{}\n", plain(&definition["spec"]["names"]["kind"]), plain(&schema["description"]));
        let mut described = Vec::new();
        for part in ["spec", "status"] {
            section(&mut page, part, &schema["properties"][part], &mut described);
        }
    }
    page
}

/// Adds a table of an object's fields, then a section for each object in it. A shape that recurs is described once.
fn section<'a>(page: &mut String, path: &str, schema: &'a Value, described: &mut Vec<(&'a Value, String)>) {
    let Some(fields) = schema["properties"].as_object() else { return };
    *page += &format!("\n### `{path}`\n\n| Field | Type | Default | Description |\n|---|---|---|---|\n");
    let mut nested = Vec::new();
    for (name, field) in fields {
        let (element, element_path) = element(field, format!("{path}.{name}"));
        let shape = &element["properties"];
        let element_type = match described.iter().find(|(earlier, _)| *earlier == shape) {
            Some((_, earlier_path)) => format!("as `{earlier_path}`"),
            None if shape.is_object() && kubernetes_type(shape).is_none() => {
                described.push((shape, element_path.clone()));
                nested.push((element_path, element));
                "object".to_owned()
            }
            None => kubernetes_type(shape).map_or_else(|| scalar_type(element), str::to_owned),
        };
        let required = schema["required"].as_array().is_some_and(|names| names.iter().any(|it| it == name));
        let default = match field.get("default") {
            _ if required => "required".to_owned(),
            default => default.map(|value| format!("`{value}`")).unwrap_or_default(),
        };
        let (type_, description) = (wrapped_type(field, element_type), plain(&field["description"]));
        *page += &format!("| `{name}` | {type_} | {default} | {description} |\n");
    }
    for (path, schema) in nested {
        section(page, &path, schema, described);
    }
}

/// What a field holds inside its lists and maps, and the path to that.
fn element(field: &Value, path: String) -> (&Value, String) {
    match (field.get("items"), field.get("additionalProperties")) {
        (Some(item), _) => element(item, format!("{path}[]")),
        (_, Some(value)) => element(value, format!("{path}.*")),
        _ => (field, path),
    }
}

fn wrapped_type(field: &Value, element_type: String) -> String {
    match (field.get("items"), field.get("additionalProperties")) {
        (Some(item), _) => format!("list of {}", wrapped_type(item, element_type)),
        (_, Some(value)) => format!("map of {}", wrapped_type(value, element_type)),
        _ => element_type,
    }
}

/// The name of a type that Kubernetes documents, told by a field that only it has.
fn kubernetes_type(shape: &Value) -> Option<&'static str> {
    let types = [
        ("matchLabels", "LabelSelector"),
        ("tolerationSeconds", "Toleration"),
        ("valueFrom", "EnvVar"),
        ("lastTransitionTime", "Condition"),
    ];
    types.into_iter().find(|(field, _)| shape.get(field).is_some()).map(|(_, name)| name)
}

fn scalar_type(schema: &Value) -> String {
    if let Some(words) = schema["enum"].as_array() {
        return words.iter().map(|word| format!("`{}`", plain(word))).collect::<Vec<_>>().join(", ");
    }
    match (schema["type"].as_str(), schema.get("minimum"), schema.get("maximum")) {
        (None, ..) => "quantity".to_owned(),
        (Some(_), ..) if schema["format"] == "date-time" => "time".to_owned(),
        (Some(type_), Some(low), Some(high)) => format!("{type_}, {low} to {high}"),
        (Some(type_), Some(low), None) => format!("{type_}, at least {low}"),
        (Some(type_), ..) => type_.to_owned(),
    }
}

fn plain(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
