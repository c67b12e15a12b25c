//! Any pod, as a drain sees it.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{Pod, Taint, Toleration};
use nodewright_types::{
    keys::{self, Prefix},
    taint,
};
use serde::{Deserialize, de::IgnoredAny};

use super::{Condition, Name, StringMap, View};

/// Kueue's label for the most seconds that a job may run.
const KUEUE_LIMIT: &str = "kueue.x-k8s.io/max-exec-time-seconds";
/// Slinky's annotation for when the last Slurm job on a worker ends.
const SLINKY_DEADLINE: &str = "nodeset.slinky.slurm.net/pod-deadline";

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
    pub ready: bool,
    /// The kind of the controller that would re-create it.
    pub controller: Option<String>,
    pub has_empty_dir: bool,
    pub tolerates_cordon: bool,
    /// The UID of its controller, or else its own. The pods of one job share it.
    pub job: String,
    /// When it ends at the latest, if it says.
    pub ends_by: Option<Timestamp>,
    /// The time of eviction that it was given notice of.
    pub evict_at: Option<Timestamp>,
    /// How many persistent volumes it mounts.
    pub claims: usize,
}

impl Workload {
    /// A field selector for the pods that any decision reads. A node may have hundreds of finished ones, ours among them.
    pub const UNFINISHED: &str = "status.phase!=Succeeded,status.phase!=Failed";

    /// That, for one node.
    pub fn unfinished_on(node: &str) -> String {
        format!("spec.nodeName={node},{}", Self::UNFINISHED)
    }

    /// `namespace/name`.
    pub fn path(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }

    /// Whether it does someone's work, and is not merely part of any node or of this operator.
    pub(crate) fn serves(&self, operator_namespace: &str) -> bool {
        let is_daemon = self.controller.as_deref() == Some("DaemonSet");
        let is_proxy = self.mirror && self.name.starts_with("kube-proxy-");
        let is_operator =
            self.namespace == operator_namespace && self.labels.get("control-plane") == Some("controller-manager");
        !(self.finished || is_daemon || is_proxy || is_operator || self.is_package_pod(operator_namespace))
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
    active_deadline_seconds: Option<i64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Volume {
    empty_dir: Option<IgnoredAny>,
    persistent_volume_claim: Option<IgnoredAny>,
    ephemeral: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: String,
    start_time: Option<Timestamp>,
    conditions: Vec<Condition>,
}

impl From<Wire> for Workload {
    fn from(Wire { metadata, spec, status }: Wire) -> Self {
        let cordon = Taint { key: keys::UNSCHEDULABLE_TAINT.into(), effect: "NoSchedule".into(), ..Taint::default() };
        let started = status.start_time.or(metadata.creation_timestamp).unwrap_or_default();
        let limits = [spec.active_deadline_seconds, metadata.labels.get(KUEUE_LIMIT).and_then(|it| it.parse().ok())];
        let ends =
            limits.into_iter().flatten().filter_map(|it| started.checked_add(SignedDuration::from_secs(it)).ok());
        let time = |key| metadata.annotations.get(key).and_then(|time| time.parse::<Timestamp>().ok());
        let controller = metadata.owner_references.into_iter().find(|owner| owner.controller);
        let is_claim = |it: &&Volume| it.persistent_volume_claim.is_some() || it.ephemeral.is_some();
        Self {
            ends_by: ends.chain(time(SLINKY_DEADLINE)).min(),
            evict_at: time(keys::EVICT_AT),
            job: controller.as_ref().map_or(&metadata.uid, |owner| &owner.uid).clone(),
            claims: spec.volumes.iter().filter(is_claim).count(),
            namespace: metadata.namespace,
            name: metadata.name,
            uid: metadata.uid,
            resource_version: metadata.resource_version,
            node: spec.node_name,
            created: metadata.creation_timestamp.unwrap_or_default(),
            labels: metadata.labels,
            finished: matches!(status.phase.as_str(), "Succeeded" | "Failed"),
            ready: status.conditions.iter().any(|it| it.type_ == "Ready" && it.status == "True"),
            terminating: metadata.deletion_timestamp.is_some(),
            mirror: metadata.annotations.contains(keys::MIRROR_POD),
            controller: controller.map(|owner| owner.kind),
            has_empty_dir: spec.volumes.iter().any(|volume| volume.empty_dir.is_some()),
            tolerates_cordon: taint::is_tolerated(&spec.tolerations, &cordon),
        }
    }
}
