//! NodeWrights and policies, decoded so that a bad one spoils only itself.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use jiff::Timestamp;
use nodewright_types::{
    DeploymentPolicy, DeploymentPolicySpec, NodeWright, NodeWrightSpec, NodeWrightStatus, PackageStatus, State, decode,
    keys, validation,
};
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};

use super::{Metadata, Name, StringMap, View};

/// A NodeWright, as decisions see it.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "Wire")]
#[expect(missing_docs, reason = "the other fields are the object's own")]
pub struct NodeWrightView {
    pub name: Name,
    pub uid: String,
    pub resource_version: String,
    pub generation: i64,
    pub created: Timestamp,
    pub deleted_at: Option<Timestamp>,
    pub annotations: StringMap,
    pub finalizers: Vec<String>,
    /// If it does not decode, only what decides which nodes it gates.
    pub spec: NodeWrightSpec,
    pub decode_error: Option<String>,
    /// The size of everything but the status.
    pub bytes: usize,
    pub stored: StoredStatus,
}

/// What is kept of a stored status.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct StoredStatus {
    /// Without the per-node maps, which are large and which no rule reads.
    pub summary: NodeWrightStatus,
    /// Of the whole status.
    pub digest: u64,
    /// `compartmentStatuses` exactly as stored, for a write to check that nobody has reset a batch since.
    pub compartments: Option<Value>,
    /// The nodes that it shows in the middle of a change.
    pub changing: Vec<String>,
    /// With the per-node maps. The cache takes it out at once.
    pub whole: Option<Box<NodeWrightStatus>>,
}

/// Tells whether two statuses differ without keeping both.
pub fn status_digest(status: &NodeWrightStatus) -> u64 {
    let mut hasher = DefaultHasher::new();
    serde_json::to_vec(status).ok().hash(&mut hasher);
    hasher.finish()
}

impl NodeWrightView {
    /// Whether it has ours.
    pub fn has_finalizer(&self) -> bool {
        self.finalizers.iter().any(|finalizer| finalizer == keys::FINALIZER)
    }
}

impl View for NodeWrightView {
    type Object = NodeWright;

    fn name(&self) -> &str {
        &self.name
    }

    fn resource_version(&self) -> &str {
        &self.resource_version
    }
}

/// A DeploymentPolicy, as decisions see it.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "Wire")]
#[expect(missing_docs, reason = "the other fields are the object's own")]
pub struct PolicyView {
    pub name: Name,
    pub resource_version: String,
    /// Or why it cannot be used.
    pub spec: Result<DeploymentPolicySpec, String>,
}

impl View for PolicyView {
    type Object = DeploymentPolicy;

    fn name(&self) -> &str {
        &self.name
    }

    fn resource_version(&self) -> &str {
        &self.resource_version
    }
}

#[derive(Deserialize)]
struct Wire {
    metadata: Metadata,
    spec: Option<Value>,
    /// As text, since a tree of values would take many times the room.
    status: Option<Box<RawValue>>,
}

impl From<Wire> for NodeWrightView {
    fn from(Wire { metadata, spec, status }: Wire) -> Self {
        let spec = spec.unwrap_or_else(|| json!({}));
        let annotation_bytes: usize = metadata.annotations.iter().map(|(key, value)| key.len() + value.len()).sum();
        let bytes = spec.to_string().len() + annotation_bytes;
        let gate = json!({"nodeSelectors": spec["nodeSelectors"], "runtimeRequired": spec["runtimeRequired"]});
        let (spec, decode_error) = match decode::from_value(spec) {
            Ok(spec) => (spec, None),
            Err(error) => (decode::from_value(gate).unwrap_or_default(), Some(error.to_string())),
        };
        Self {
            name: metadata.name.into(),
            uid: metadata.uid,
            resource_version: metadata.resource_version,
            generation: metadata.generation,
            created: metadata.creation_timestamp.unwrap_or_default(),
            deleted_at: metadata.deletion_timestamp,
            annotations: metadata.annotations,
            finalizers: metadata.finalizers,
            spec,
            decode_error,
            bytes,
            stored: StoredStatus::parse(status.as_deref().unwrap_or(RawValue::NULL).get()),
        }
    }
}

impl StoredStatus {
    /// A per-node map that does not decode costs nothing else.
    fn parse(json: &str) -> Self {
        let whole: Option<Box<NodeWrightStatus>> = serde_json::from_str(json).ok();
        let mut fields: BTreeMap<&str, &RawValue> = serde_json::from_str(json).unwrap_or_default();
        fields.retain(|key, _| !matches!(*key, "nodeStatus" | "nodeState" | "nodeBootIds" | "nodePriority"));
        let status = json!(fields);
        let compartments = status.get("compartmentStatuses").cloned();
        let digest = whole.as_deref().map_or(0, status_digest);
        let changing = whole.iter().flat_map(|it| {
            let is_midway = |node| it.node_state.get(node).is_some_and(|it| it.entries().any(is_unfinished));
            it.node_priority.keys().filter(move |node| is_midway(*node)).cloned()
        });
        let changing = changing.collect();
        Self { summary: serde_json::from_value(status).unwrap_or_default(), digest, compartments, changing, whole }
    }
}

fn is_unfinished(entry: &PackageStatus) -> bool {
    entry.state != State::Complete
}

impl From<Wire> for PolicyView {
    fn from(Wire { metadata, spec, .. }: Wire) -> Self {
        let spec = decode::from_value(spec.unwrap_or_default()).map_err(|error| error.to_string()).and_then(|spec| {
            let report = validation::policy(&spec);
            if report.is_valid() { Ok(spec) } else { Err(report.summary()) }
        });
        Self { name: metadata.name.into(), resource_version: metadata.resource_version, spec }
    }
}
