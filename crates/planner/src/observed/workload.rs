//! Any pod, as a drain sees it.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Pod, Taint, Toleration};
use nodewright_types::{
    keys::{self, Prefix},
    taint,
};
use serde::{Deserialize, de::IgnoredAny};

use super::{Name, StringMap, View};

/// Any pod, as a drain sees it.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "Wire")]
#[expect(missing_docs, reason = "the other fields are the object's own")]
pub struct Workload {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    pub node: Name,
    pub created: Timestamp,
    pub labels: StringMap,
    pub finished: bool,
    pub terminating: bool,
    pub mirror: bool,
    /// The kind of the controller that would re-create it.
    pub controller: Option<String>,
    pub has_empty_dir: bool,
    pub tolerates_cordon: bool,
}

impl Workload {
    /// `namespace/name`.
    pub fn path(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }

    /// Judged by namespace and labels, since admission may rewrite a pod's tolerations.
    pub fn is_package_pod(&self, operator_namespace: &str) -> bool {
        let labelled = |prefix: &Prefix| self.labels.contains(prefix.name()) && self.labels.contains(prefix.package());
        self.namespace == operator_namespace && Prefix::ALL.iter().any(labelled)
    }
}

impl View for Workload {
    type Object = Pod;

    fn name(&self) -> &str {
        &self.name
    }

    fn resource_version(&self) -> &str {
        &self.resource_version
    }
}

type Wire = super::Object<Spec, Status>;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: Name,
    tolerations: Vec<Toleration>,
    volumes: Vec<Volume>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Volume {
    empty_dir: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    phase: String,
}

impl From<Wire> for Workload {
    fn from(Wire { metadata, spec, status }: Wire) -> Self {
        let cordon = Taint { key: keys::UNSCHEDULABLE_TAINT.into(), effect: "NoSchedule".into(), ..Taint::default() };
        Self {
            namespace: metadata.namespace,
            name: metadata.name,
            uid: metadata.uid,
            resource_version: metadata.resource_version,
            node: spec.node_name,
            created: metadata.creation_timestamp.unwrap_or_default(),
            labels: metadata.labels,
            finished: matches!(status.phase.as_str(), "Succeeded" | "Failed"),
            terminating: metadata.deletion_timestamp.is_some(),
            mirror: metadata.annotations.contains(keys::MIRROR_POD),
            controller: metadata.owner_references.into_iter().find(|owner| owner.controller).map(|owner| owner.kind),
            has_empty_dir: spec.volumes.iter().any(|volume| volume.empty_dir.is_some()),
            tolerates_cordon: taint::is_tolerated(&spec.tolerations, &cordon),
        }
    }
}
