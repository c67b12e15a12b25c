//! From one document to a checked object.

use k8s_openapi::{Resource, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use nodewright_types::{
    DeploymentPolicy, NodeWright, Skyhook, decode,
    keys::Prefix,
    syntax, text,
    validation::{self, Context, Fault, Report},
};
use serde_json::Value;

use super::{Manifest, Place, unknown_fields};

/// An object of either group, in the shape that they share.
#[derive(Clone)]
pub enum Content {
    Rollout(Box<NodeWright>),
    Policy(Box<DeploymentPolicy>),
}

fn fault(path: &str, message: impl Into<String>) -> Fault {
    Fault { path: path.to_owned(), message: message.into() }
}

impl Manifest {
    pub(super) fn unreadable(place: Place, cause: String) -> Self {
        let report = Report { faults: vec![fault("", cause)], warnings: Vec::new() };
        Self { place, kind: String::new(), name: String::new(), group: Prefix::Current, content: None, report }
    }

    /// `None` for an object that is someone else's.
    pub(super) fn decode(mut document: Value, place: Place) -> Option<Self> {
        let field = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let (api_version, kind) = (field(&document["apiVersion"]), field(&document["kind"]));
        if api_version.is_empty() || kind.is_empty() {
            return Some(Self::unreadable(place, "not a Kubernetes object: apiVersion and kind must be set".into()));
        }
        let group = Prefix::ALL.into_iter().find(|it| api_version.split('/').next() == Some(it.group()));
        // A mistyped group must not let one of our objects through unchecked.
        let looks_ours = [NodeWright::KIND, Skyhook::KIND].iter().any(|ours| ours.eq_ignore_ascii_case(&kind))
            || (kind == DeploymentPolicy::KIND && api_version.contains("nvidia"));
        if group.is_none() && !looks_ours {
            return None;
        }

        let mut report = Report::default();
        let name = field(&document["metadata"]["name"]);
        let content = match unknown_fields::schema(&api_version, &kind) {
            Some(schema) => {
                // The API server drops it on create and update.
                document.as_object_mut().and_then(|fields| fields.remove("status"));
                whole_numbers_as_integers(&mut document);
                let unknown = unknown_fields::find(&document, schema);
                report.faults.extend(unknown.iter().map(|path| fault(path, "unknown field")));
                Content::decode(&kind, document, &mut report)
            }
            None => {
                report.faults.push(fault("apiVersion", no_such_kind(&api_version, &kind)));
                None
            }
        };
        Some(Self { place, kind, name, group: group.unwrap_or(Prefix::Current), content, report })
    }
}

/// kubectl sends `1.0` as `1`.
fn whole_numbers_as_integers(value: &mut Value) {
    match value {
        Value::Object(fields) => fields.values_mut().for_each(whole_numbers_as_integers),
        Value::Array(items) => items.iter_mut().for_each(whole_numbers_as_integers),
        Value::Number(number) if number.is_f64() => {
            if let Some(whole) = number.as_f64().and_then(|float| float.to_string().parse::<i64>().ok()) {
                *number = whole.into();
            }
        }
        _ => {}
    }
}

fn no_such_kind(api_version: &str, kind: &str) -> String {
    format!(
        "{} has no kind {}: NodeWright is in {}, Skyhook in {}, and DeploymentPolicy in both",
        text::quoted(api_version),
        text::quoted(kind),
        NodeWright::API_VERSION,
        Skyhook::API_VERSION
    )
}

impl Content {
    fn decode(kind: &str, document: Value, report: &mut Report) -> Option<Self> {
        let decoded = if kind == DeploymentPolicy::KIND {
            decode::from_value(document).map(|mut policy: DeploymentPolicy| {
                policy.spec.apply_defaults();
                let rules = validation::policy(&policy.spec);
                (metadata_faults(&policy.metadata), rules, Self::Policy(policy.into()))
            })
        } else {
            decode::from_value(document).map(|resource: NodeWright| {
                let rules = validation::node_wright(resource.name(), &resource.spec, &Context::default());
                (metadata_faults(&resource.metadata), rules, Self::Rollout(resource.into()))
            })
        };
        match decoded {
            Ok((metadata, rules, content)) => {
                let is_new = |it: &Fault| rules.faults.iter().all(|other| other.path != it.path);
                report.faults.extend(metadata.into_iter().filter(is_new));
                report.faults.extend(rules.faults);
                report.warnings.extend(rules.warnings);
                Some(content)
            }
            Err(error) => {
                report.faults.push(fault("", error.to_string()));
                None
            }
        }
    }
}

/// What the API server itself would refuse.
fn metadata_faults(metadata: &ObjectMeta) -> Vec<Fault> {
    let mut faults = Vec::new();
    match metadata.name.as_deref().unwrap_or_default() {
        "" => faults.push(fault("metadata.name", "a name is required")),
        name if !syntax::is_dns_subdomain(name) => {
            faults.push(fault("metadata.name", "a name has lower-case letters, digits, `-` and `.`"));
        }
        _ => {}
    }
    for (key, value) in metadata.labels.iter().flatten() {
        if !syntax::is_label_key(key) || !syntax::is_label_value(value) {
            faults
                .push(fault("metadata.labels", format!("{} is not a label", text::quoted(&format!("{key}={value}")))));
        }
    }
    for key in metadata.annotations.iter().flat_map(|annotations| annotations.keys()) {
        if !syntax::is_label_key(&key.to_lowercase()) {
            faults.push(fault("metadata.annotations", format!("{} is not a valid key", text::quoted(key))));
        }
    }
    faults
}
