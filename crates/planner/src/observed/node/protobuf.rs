//! A list of Nodes as protobuf, which the API server writes about four times as fast as JSON.
//!
//! The tags are those of Kubernetes' `generated.proto`. Each message has only the fields that a [`NodeView`] needs.

use jiff::Timestamp;
use k8s_openapi::{api::core::v1 as core, apimachinery::pkg::apis::meta::v1 as meta};
use kube::core::{ListMeta, ObjectList, TypeMeta};
use prost::{DecodeError, Message};
use serde::de::IgnoredAny;

use super::{NodeView, Wire};
use crate::observed::{self, Slim, StringMap};

/// For the `Accept` header.
pub const MEDIA_TYPE: &str = "application/vnd.kubernetes.protobuf";
const MAGIC: &[u8] = b"k8s\0";

/// One page of a list.
pub fn node_list(body: &[u8]) -> Result<ObjectList<Slim<NodeView>>, DecodeError> {
    let List { metadata, items } = Envelope::decode(body.strip_prefix(MAGIC).unwrap_or(body))?.list;
    Ok(ObjectList {
        types: TypeMeta::default(),
        metadata: ListMeta { continue_: metadata.next_page, ..ListMeta::default() },
        items: items.into_iter().map(|node| NodeView::from(Wire::from(node)).into()).collect(),
    })
}

#[derive(Message)]
struct Envelope {
    #[prost(message, required, tag = 2)]
    list: List,
}

#[derive(Message)]
struct List {
    #[prost(message, required, tag = 1)]
    metadata: Paging,
    #[prost(message, repeated, tag = 2)]
    items: Vec<Node>,
}

#[derive(Message)]
struct Paging {
    #[prost(string, optional, tag = 3)]
    next_page: Option<String>,
}

#[derive(Message)]
struct Node {
    #[prost(message, required, tag = 1)]
    metadata: Metadata,
    #[prost(message, required, tag = 2)]
    spec: Spec,
    #[prost(message, required, tag = 3)]
    status: Status,
}

#[derive(Message)]
struct Metadata {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(string, tag = 5)]
    uid: String,
    #[prost(string, tag = 6)]
    resource_version: String,
    #[prost(message, required, tag = 8)]
    created: Time,
    #[prost(message, required, tag = 9)]
    deleted: Time,
    #[prost(message, repeated, tag = 11)]
    labels: Vec<Entry>,
    #[prost(message, repeated, tag = 12)]
    annotations: Vec<Entry>,
}

#[derive(Message)]
struct Entry {
    #[prost(string, tag = 1)]
    key: String,
    #[prost(string, tag = 2)]
    value: String,
}

#[derive(Message)]
struct Time {
    #[prost(int64, optional, tag = 1)]
    seconds: Option<i64>,
}

#[derive(Message)]
struct Spec {
    #[prost(bool, tag = 4)]
    unschedulable: bool,
    #[prost(message, repeated, tag = 5)]
    taints: Vec<Taint>,
}

#[derive(Message)]
struct Taint {
    #[prost(string, tag = 1)]
    key: String,
    #[prost(string, tag = 2)]
    value: String,
    #[prost(string, tag = 3)]
    effect: String,
    #[prost(message, required, tag = 4)]
    added: Time,
}

#[derive(Message)]
struct Status {
    #[prost(message, repeated, tag = 2)]
    allocatable: Vec<Resource>,
    #[prost(message, repeated, tag = 4)]
    conditions: Vec<Condition>,
    #[prost(message, required, tag = 7)]
    node_info: NodeInfo,
    #[prost(message, repeated, tag = 10)]
    volumes_attached: Vec<()>,
}

#[derive(Message)]
struct Resource {
    #[prost(string, tag = 1)]
    name: String,
    /// A Quantity, which is a message of one string.
    #[prost(message, required, tag = 2)]
    amount: String,
}

#[derive(Message)]
struct Condition {
    #[prost(string, tag = 1)]
    type_: String,
    #[prost(string, tag = 2)]
    status: String,
    #[prost(message, required, tag = 3)]
    heartbeat: Time,
    #[prost(message, required, tag = 4)]
    transition: Time,
    #[prost(string, tag = 5)]
    reason: String,
}

#[derive(Message)]
struct NodeInfo {
    #[prost(string, tag = 1)]
    machine_id: String,
    #[prost(string, tag = 2)]
    system_uuid: String,
    #[prost(string, tag = 3)]
    boot_id: String,
}

impl Time {
    fn get(&self) -> Option<Timestamp> {
        Timestamp::from_second(self.seconds?).ok()
    }
}

impl From<Node> for Wire {
    fn from(Node { metadata, spec, status }: Node) -> Self {
        let map = |entries: Vec<Entry>| entries.into_iter().map(|it| (it.key, it.value)).collect::<StringMap>();
        let taint = |Taint { key, value, effect, added }| core::Taint {
            key,
            value: Some(value).filter(|value| !value.is_empty()),
            effect,
            time_added: added.get().map(meta::Time),
        };
        let condition = |Condition { type_, status, heartbeat, transition, reason }| observed::Condition {
            type_,
            status,
            reason,
            last_heartbeat_time: heartbeat.get(),
            last_transition_time: transition.get(),
        };
        let NodeInfo { machine_id, system_uuid, boot_id } = status.node_info;
        Self {
            metadata: observed::Metadata {
                name: metadata.name,
                uid: metadata.uid,
                resource_version: metadata.resource_version,
                creation_timestamp: metadata.created.get(),
                deletion_timestamp: metadata.deleted.get(),
                labels: map(metadata.labels),
                annotations: map(metadata.annotations),
                ..observed::Metadata::default()
            },
            spec: super::Spec {
                taints: spec.taints.into_iter().map(taint).collect(),
                unschedulable: spec.unschedulable,
            },
            status: super::Status {
                allocatable: status.allocatable.into_iter().map(|it| (it.name, it.amount)).collect(),
                conditions: status.conditions.into_iter().map(condition).collect(),
                node_info: super::NodeInfo { boot_id, machine_id, system_uuid },
                volumes_attached: vec![IgnoredAny; status.volumes_attached.len()],
            },
        }
    }
}
