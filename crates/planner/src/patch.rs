//! One guarded write to a Node, and the draft that it is made from.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Taint;
use nodewright_types::keys;
use serde_json::{Map, Value, json};

use crate::{
    observed::{NodeView, StringMap},
    time,
};

/// A write to a Node. In each map, `None` removes the key.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodePatch {
    /// The guard: the write fails if the Node has changed since.
    pub resource_version: String,
    /// By key.
    pub labels: BTreeMap<String, Option<String>>,
    /// By key.
    pub annotations: BTreeMap<String, Option<String>>,
    /// By type.
    pub conditions: BTreeMap<String, Option<NodeCondition>>,
    /// The whole list.
    pub taints: Option<Vec<Taint>>,
    /// The cordon.
    pub unschedulable: Option<bool>,
}

/// A condition to set on a Node.
#[derive(Clone, Debug, PartialEq)]
pub struct NodeCondition {
    status: &'static str,
    reason: &'static str,
    message: String,
    since: Timestamp,
}

impl NodePatch {
    /// The status subresource takes metadata too, which saves a write. It takes no spec.
    pub fn goes_to_status(&self) -> bool {
        !self.conditions.is_empty()
    }

    /// As a strategic merge patch.
    pub fn to_json(&self) -> Value {
        let object = |fields: [(&str, Option<Value>); 3]| -> Map<String, Value> {
            fields.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))).collect()
        };
        let changes = |map: &BTreeMap<String, Option<String>>| (!map.is_empty()).then(|| json!(map));
        let conditions = self.conditions.iter().map(|(type_, condition)| match condition {
            Some(NodeCondition { status, reason, message, since }) => json!({
                "type": type_, "status": status, "reason": reason, "message": message,
                "lastHeartbeatTime": since, "lastTransitionTime": since,
            }),
            None => json!({"type": type_, "$patch": "delete"}),
        });
        let metadata = object([
            ("resourceVersion", Some(json!(self.resource_version))),
            ("labels", changes(&self.labels)),
            ("annotations", changes(&self.annotations)),
        ]);
        let mut spec = Map::new();
        spec.extend(self.taints.as_ref().map(|taints| ("taints".to_owned(), json!(taints))));
        spec.extend(self.unschedulable.map(|unschedulable| ("unschedulable".to_owned(), json!(unschedulable))));
        Value::Object(object([
            ("metadata", Some(metadata.into())),
            ("spec", (!spec.is_empty()).then(|| spec.into())),
            ("status", self.goes_to_status().then(|| json!({"conditions": conditions.collect::<Vec<_>>()}))),
        ]))
    }

    /// The changes to labels and annotations that turn one form of a Node into the other.
    pub(crate) fn metadata_between(from: &NodeView, to: &NodeView) -> Self {
        let changes = |from: &StringMap, to: &StringMap| {
            from.differing_keys(to).map(|key| (key.to_owned(), to.get(key).map(str::to_owned))).collect()
        };
        let (labels, annotations) = (changes(&from.labels, &to.labels), changes(&from.annotations, &to.annotations));
        Self { labels, annotations, ..Self::default() }
    }

    /// A part of the patch that the reply to it lacks, as when a mutating webhook strips annotations.
    pub(crate) fn missing_from(&self, node: &NodeView) -> Option<&str> {
        let changes = [(&self.annotations, &node.annotations), (&self.labels, &node.labels)];
        let mut lost = changes.into_iter().flat_map(|(changes, stored)| {
            changes.iter().filter(move |(key, value)| stored.get(key) != value.as_deref()).map(|(key, _)| key.as_str())
        });
        let is_cordon_lost = self.unschedulable.is_some_and(|wanted| wanted != node.unschedulable);
        lost.next().or(is_cordon_lost.then_some("spec.unschedulable"))
    }

    /// The node as the API server would store it, but for its resourceVersion.
    pub fn applied_to(&self, node: &NodeView) -> NodeView {
        let with = |map: &StringMap, changes: &BTreeMap<String, Option<String>>| {
            map.with(changes.iter().map(|(key, value)| (key.as_str(), value.as_deref())))
        };
        let conditions = self.conditions.iter().map(|(type_, it)| (type_.as_str(), it.as_ref().map(|it| it.status)));
        let kept = node.our_maintenance.iter().filter(|type_| !self.conditions.contains_key(*type_));
        let is_maintenance =
            |it: &Option<NodeCondition>| it.as_ref().is_some_and(|it| it.reason == keys::MAINTENANCE_REASON);
        let added = self.conditions.iter().filter(|(_, it)| is_maintenance(it)).map(|(type_, _)| type_);
        NodeView {
            our_maintenance: kept.chain(added).cloned().collect(),
            labels: with(&node.labels, &self.labels),
            annotations: with(&node.annotations, &self.annotations),
            conditions: node.conditions.with(conditions),
            taints: self.taints.clone().unwrap_or_else(|| node.taints.clone()),
            unschedulable: self.unschedulable.unwrap_or(node.unschedulable),
            ..node.clone()
        }
    }
}

/// A node with the changes that its plan has made so far.
pub(crate) struct Draft<'a> {
    node: &'a NodeView,
    now: Timestamp,
    patch: NodePatch,
    pub taints: Vec<Taint>,
    pub unschedulable: bool,
}

impl<'a> Draft<'a> {
    pub fn new(node: &'a NodeView, now: Timestamp) -> Self {
        Self { node, now, patch: NodePatch::default(), taints: node.taints.clone(), unschedulable: node.unschedulable }
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.patch.annotations.get(key).map_or_else(|| self.node.annotations.get(key), Option::as_deref)
    }

    pub fn annotation_keys(&self) -> impl Iterator<Item = &str> {
        let keys = self.node.annotations.keys().chain(self.patch.annotations.keys().map(String::as_str));
        keys.filter(|key| self.annotation(key).is_some())
    }

    pub fn set_annotation(&mut self, key: &str, value: Option<&str>) {
        set(&mut self.patch.annotations, &self.node.annotations, key, value);
    }

    pub fn set_flag(&mut self, key: &str, is_set: bool) {
        self.set_annotation(key, is_set.then_some(keys::TRUE));
    }

    pub fn set_label(&mut self, key: &str, value: Option<&str>) {
        set(&mut self.patch.labels, &self.node.labels, key, value);
    }

    pub fn set_condition(&mut self, type_: String, is_true: bool, reason: &'static str, message: impl Fn() -> String) {
        let status = if is_true { "True" } else { "False" };
        if self.node.conditions.get(&type_) != Some(status) {
            let since = time::whole_seconds(self.now);
            self.patch.conditions.insert(type_, Some(NodeCondition { status, reason, message: message(), since }));
        }
    }

    pub fn remove_condition(&mut self, type_: String) {
        if self.node.conditions.contains(&type_) {
            self.patch.conditions.insert(type_, None);
        }
    }

    pub fn into_patch(self) -> Option<NodePatch> {
        let mut patch = self.patch;
        patch.taints = (self.taints != self.node.taints).then_some(self.taints);
        patch.unschedulable = (self.unschedulable != self.node.unschedulable).then_some(self.unschedulable);
        if patch.taints.is_some() || patch.unschedulable.is_some() {
            // They follow in the next write.
            patch.conditions.clear();
        }
        let resource_version = self.node.resource_version.clone();
        (patch != NodePatch::default()).then_some(NodePatch { resource_version, ..patch })
    }
}

fn set(changes: &mut BTreeMap<String, Option<String>>, current: &StringMap, key: &str, value: Option<&str>) {
    if current.get(key) == value {
        changes.remove(key);
    } else {
        changes.insert(key.to_owned(), value.map(str::to_owned));
    }
}
