//! A Node without its images and addresses.

pub mod protobuf;

use jiff::Timestamp;
use k8s_openapi::{
    api::core::v1::{Node, Taint},
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};
use nodewright_types::{
    keys::{self, NodeCondition, NodeKey},
    names, selector,
};
use serde::{Deserialize, de::IgnoredAny};

use super::{Condition, Name, StringMap, View};

/// Each is `node-role.kubernetes.io/<role>`.
const CONTROL_PLANE_ROLES: [&str; 4] = ["control-plane", "master", "etcd", "controlplane"];

/// How cluster-autoscaler and Karpenter mark a node that they are removing.
const SCALE_DOWN_TAINTS: [&str; 2] = ["ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted"];

/// The kubelet reports these together with `Ready` and the boot ID.
const KUBELET_CONDITIONS: [&str; 3] = ["MemoryPressure", "DiskPressure", "PIDPressure"];

/// A Node, as decisions see it.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "Wire")]
#[expect(missing_docs, reason = "the other fields are the object's own")]
pub struct NodeView {
    pub name: Name,
    pub uid: String,
    pub resource_version: String,
    pub created: Timestamp,
    pub labels: StringMap,
    pub annotations: StringMap,
    pub taints: Vec<Taint>,
    pub unschedulable: bool,
    pub deleting: bool,
    pub boot_id: String,
    pub machine_id: String,
    /// A digest of its `machineID` and `systemUUID`, which tells a host from another of the same name.
    pub host: String,
    /// How many volumes are attached.
    pub attached: usize,
    /// When `Ready`, and each condition of other reporters, was last reported.
    pub reported: Box<[(Box<str>, Timestamp)]>,
    pub allocatable: StringMap,
    /// Each condition's status, by type.
    pub conditions: StringMap,
    /// The types of the lifecycle conditions that we set. Others may set them too.
    pub our_maintenance: Vec<String>,
    /// Not on the wire: whether work of the operator before us runs here, or is not known yet. Nothing may overtake it.
    pub takeover_pending: bool,
}

impl NodeView {
    /// By its `Ready` condition.
    pub fn is_ready(&self) -> bool {
        self.conditions.get("Ready") == Some("True")
    }

    /// Whether its kubelet has stopped reporting.
    pub fn is_silent(&self) -> bool {
        self.conditions.get("Ready") == Some("Unknown")
    }

    /// What keeps it from serving, of the things that a package can do to a host.
    pub(crate) fn ailment(&self) -> Option<&'static str> {
        match () {
            () if !self.is_ready() => Some("went NotReady"),
            () if self.conditions.get("DiskPressure") == Some("True") => Some("ran short of disk"),
            () => None,
        }
    }

    /// Whether it has a control-plane or an etcd role.
    pub fn is_control_plane(&self) -> bool {
        let mut roles = self.labels.iter().filter_map(|(key, value)| match value {
            "false" => None,
            _ => key.strip_prefix("node-role.kubernetes.io/"),
        });
        roles.any(|role| CONTROL_PLANE_ROLES.contains(&role))
    }

    /// Whether it is being removed on purpose.
    pub(crate) fn is_leaving(&self) -> bool {
        self.deleting || self.taints.iter().any(|taint| SCALE_DOWN_TAINTS.contains(&taint.key.as_str()))
    }

    pub(crate) fn reported_at(&self, condition: &str) -> Option<Timestamp> {
        let condition = if KUBELET_CONDITIONS.contains(&condition) { "Ready" } else { condition };
        self.reported.iter().find(|(type_, _)| **type_ == *condition).map(|(_, at)| *at)
    }

    /// Whether it has the ignore label.
    pub fn is_ignored(&self) -> bool {
        self.labels.is_true(keys::IGNORE)
    }

    /// Whether new workloads cannot use the node, for whatever reason.
    pub fn is_out(&self) -> bool {
        self.unschedulable || !self.is_ready()
    }

    /// By its labels.
    pub fn matches(&self, labels: &LabelSelector) -> bool {
        selector::matches(labels, |key| self.labels.get(key))
    }

    /// The maps that hold each NodeWright's keys.
    pub(crate) fn keyed(&self) -> [&StringMap; 3] {
        [&self.labels, &self.annotations, &self.conditions]
    }

    /// The NodeWrights whose keys have changed since `earlier`, provided that nothing else has but our summary label.
    pub(crate) fn only_progress_since(&self, earlier: &Self) -> Option<Vec<String>> {
        let is_same_host = (self.unschedulable, &self.boot_id, &self.machine_id, &self.taints, &self.allocatable)
            == (earlier.unschedulable, &earlier.boot_id, &earlier.machine_id, &earlier.taints, &earlier.allocatable);
        let maps = self.keyed().into_iter().zip(earlier.keyed());
        let changed = maps.flat_map(|(now, before)| now.differing_keys(before)).filter(|key| *key != keys::STATUS);
        if is_same_host { changed.map(|key| owner_of(key).map(str::to_owned)).collect() } else { None }
    }

    /// Whether it reports a boot other than this one.
    pub fn has_booted_since(&self, boot_id: &str) -> bool {
        !self.boot_id.is_empty() && self.boot_id != boot_id
    }
}

/// The NodeWright that a label, an annotation or a condition belongs to.
pub(crate) fn owner_of(key: &str) -> Option<&str> {
    NodeKey::parse(key).map(|(.., owner)| owner).or_else(|| NodeCondition::parse(key).map(|(.., owner)| owner))
}

impl View for NodeView {
    type Object = Node;

    fn name(&self) -> &str {
        &self.name
    }

    fn resource_version(&self) -> &str {
        &self.resource_version
    }
}

type Wire = super::Object<Spec, Status>;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    taints: Vec<Taint>,
    unschedulable: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    allocatable: StringMap,
    conditions: Vec<Condition>,
    node_info: NodeInfo,
    volumes_attached: Vec<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeInfo {
    #[serde(rename = "bootID")]
    boot_id: String,
    #[serde(rename = "machineID")]
    machine_id: String,
    #[serde(rename = "systemUUID")]
    system_uuid: String,
}

impl From<Wire> for NodeView {
    fn from(Wire { metadata, spec, status }: Wire) -> Self {
        let is_kept = |it: &&Condition| !KUBELET_CONDITIONS.contains(&&*it.type_) && owner_of(&it.type_).is_none();
        let reported =
            status.conditions.iter().filter(is_kept).filter_map(|it| {
                Some((it.type_.as_str().into(), it.last_heartbeat_time.max(it.last_transition_time)?))
            });
        let ours = status.conditions.iter().filter(|it| it.reason == keys::MAINTENANCE_REASON);
        Self {
            our_maintenance: ours.map(|it| it.type_.clone()).collect(),
            reported: reported.collect(),
            deleting: metadata.deletion_timestamp.is_some(),
            host: names::digest(&[&status.node_info.machine_id, &status.node_info.system_uuid]),
            attached: status.volumes_attached.len(),
            name: metadata.name.into(),
            uid: metadata.uid,
            resource_version: metadata.resource_version,
            created: metadata.creation_timestamp.unwrap_or_default(),
            labels: metadata.labels,
            annotations: metadata.annotations,
            taints: spec.taints,
            unschedulable: spec.unschedulable,
            takeover_pending: false,
            boot_id: status.node_info.boot_id,
            machine_id: status.node_info.machine_id,
            allocatable: status.allocatable,
            conditions: status.conditions.into_iter().map(|condition| (condition.type_, condition.status)).collect(),
        }
    }
}
