//! The API server: the true objects, their versions, and how they stood a moment ago.

use std::{
    collections::{BTreeMap, VecDeque},
    rc::Rc,
};

use jiff::{SignedDuration, Timestamp};
use nodewright_planner::{
    node::NodePatch,
    observed::{Name, NodeView, PolicyView, ResourceView, StoredStatus, Workload, status_digest},
};
use nodewright_types::{DeploymentPolicySpec, NodeWrightStatus, keys};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};

use super::{Pod, Sim, engine::Feed, mins, taint};

#[derive(Default)]
pub struct Api {
    pub state: State,
    pub statuses: BTreeMap<Name, NodeWrightStatus>,
    pub pods: BTreeMap<Name, Pod>,
    /// Each with its NodeWright and its files.
    pub config_maps: BTreeMap<String, (Name, BTreeMap<String, String>)>,
    pub version: u64,
    /// Earlier states, each with the time at which it ended.
    history: VecDeque<(Timestamp, State)>,
}

#[derive(Clone, Default)]
pub struct State {
    pub nodes: BTreeMap<Name, Rc<Node>>,
    pub resources: BTreeMap<Name, Rc<ResourceView>>,
    pub policies: BTreeMap<Name, Rc<DeploymentPolicySpec>>,
    pub workloads: Vec<Rc<Workload>>,
}

pub struct Node {
    pub view: NodeView,
    /// The `record_` annotations by NodeWright, read without the planner's types.
    pub records: BTreeMap<Name, Record>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Record {
    pub slot: Option<Slot>,
    outage: Option<IgnoredAny>,
    pub last_run: u64,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Slot {
    pub since: Timestamp,
    pub compartment: String,
    pub domain: Option<String>,
    pub drains: bool,
    pub empty_new: bool,
}

impl Node {
    pub fn slot(&self, resource: &str) -> Option<&Slot> {
        self.records.get(resource)?.slot.as_ref()
    }

    /// Whether its drain has begun and it has yet to return to service.
    pub fn has_begun(&self, resource: &str) -> bool {
        self.records.get(resource).is_some_and(|record| record.outage.is_some())
    }

    pub fn has_our_cordon(&self) -> bool {
        self.view.annotations.keys().any(|key| key.starts_with("nodewright.nvidia.com/cordon_"))
    }
}

impl Api {
    pub fn next_version(&mut self) -> String {
        self.version += 1;
        self.version.to_string()
    }
}

impl Sim {
    /// Every state that the cluster has been in for this long, the present one first.
    pub fn within(&self, span: SignedDuration) -> impl Iterator<Item = &State> + Clone {
        let since = self.now - span;
        let past = self.api.history.iter().rev().take_while(move |(ended, _)| *ended >= since);
        [&self.api.state].into_iter().chain(past.map(|(_, state)| state))
    }

    pub(super) fn change(&mut self) -> &mut State {
        let Api { history, state, .. } = &mut self.api;
        history.drain(..history.partition_point(|(ended, _)| *ended < self.now - mins(3)));
        history.push_back((self.now, state.clone()));
        state
    }

    pub fn node(&self, name: &str) -> &NodeView {
        &self.api.state.nodes[name].view
    }

    pub fn edit_node(&mut self, name: &str, edit: impl FnOnce(&mut NodeView)) {
        let Some(node) = self.api.state.nodes.get(name) else { return };
        let mut view = node.view.clone();
        edit(&mut view);
        if view != node.view {
            self.put_node(view);
        }
    }

    pub(super) fn put_node(&mut self, mut view: NodeView) {
        view.resource_version = self.api.next_version();
        let (name, old) = (view.name.clone(), self.api.state.nodes.get(&view.name).cloned());
        let records = view.annotations.iter().filter_map(|(key, json)| {
            let resource = key.strip_prefix("nodewright.nvidia.com/record_")?;
            let same = old.as_ref().filter(|old| old.view.annotations.get(key) == Some(json));
            let record = same.and_then(|old| old.records.get(resource).cloned());
            Some((resource.into(), record.or_else(|| serde_json::from_str(json).ok())?))
        });
        let node = Rc::new(Node { records: records.collect(), view: view.clone() });
        self.change().nodes.insert(name.clone(), node.clone());
        self.deliver(Feed::Nodes, move |sim| sim.world().observe_node(view));
        if old.as_ref().is_some_and(|old| old.view.unschedulable != node.view.unschedulable) {
            self.mirror_cordon_as_taint(name.clone());
        }
        if node.is_schedulable() && !old.is_some_and(|old| old.is_schedulable()) {
            self.attract_jobs(name);
        }
    }

    /// The node controller's write, which races with the operator's next one.
    fn mirror_cordon_as_taint(&mut self, name: Name) {
        let wait = self.millis(1..=100);
        self.after(wait, move |sim| {
            sim.edit_node(&name, |node| {
                node.taints.retain(|it| it.key != keys::UNSCHEDULABLE_TAINT);
                node.taints.extend(node.unschedulable.then(|| taint(keys::UNSCHEDULABLE_TAINT)));
            });
        });
    }

    /// `None` on a conflict.
    pub(super) fn patch_node(&mut self, name: &str, patch: &NodePatch) -> Option<NodeView> {
        let before = self.api.state.nodes.get(name)?.clone();
        if before.view.resource_version != patch.resource_version {
            self.count("conflict");
            return None;
        }
        let has_spec = patch.taints.is_some() || patch.unschedulable.is_some();
        assert!(!(has_spec && patch.goes_to_status()), "the status subresource would drop this patch's spec");
        let short = |key: &str| key.trim_start_matches("nodewright.nvidia.com/").to_owned();
        let mut changes: Vec<_> = patch
            .annotations
            .iter()
            .map(|(key, it)| format!("{}={}", short(key), it.as_deref().unwrap_or("-")))
            .collect();
        changes.extend(patch.unschedulable.map(|it| format!("UNSCHEDULABLE={it}")));
        changes.extend(
            patch.taints.as_ref().map(|all| format!("TAINTS={:?}", Vec::from_iter(all.iter().map(|it| &it.key)))),
        );
        self.note("node patch", format_args!("{name} {}", changes.join(" ")));
        self.put_node(patch.applied_to(&before.view));
        self.judge_node_patch(&before);
        Some(self.node(name).clone())
    }

    pub fn edit_resource(&mut self, name: &str, edit: impl FnOnce(&mut ResourceView)) {
        let Some(old) = self.api.state.resources.get(name) else { return };
        let mut view = ResourceView::clone(old);
        edit(&mut view);
        view.generation += i64::from(view.spec != old.spec || view.deleted_at != old.deleted_at);
        if view != **old {
            self.put_resource(view);
        }
    }

    pub(super) fn put_resource(&mut self, mut view: ResourceView) {
        view.resource_version = self.api.next_version();
        let name = view.name.clone();
        if view.deleted_at.is_some() && view.finalizers.is_empty() {
            self.note("resource gone", &name);
            self.change().resources.remove(&name);
            self.api.statuses.remove(&name);
            self.collect_garbage(&view);
            return self.deliver(Feed::Resources, move |sim| sim.world().forget_resource(&name));
        }
        let stored = Rc::new(view.clone());
        self.evidence.specs.entry((view.uid.clone(), view.generation)).or_insert_with(|| stored.clone());
        self.change().resources.insert(name, stored);
        self.deliver(Feed::Resources, move |sim| sim.world().observe_resource(view));
    }

    fn collect_garbage(&mut self, owner: &ResourceView) {
        let pods = self.api.pods.values().filter(|pod| pod.owner.uid == owner.uid);
        pods.map(|pod| pod.view.name.clone()).collect::<Vec<_>>().iter().for_each(|pod| self.delete_pod(pod, false));
        let config_maps = self.api.config_maps.iter().filter(|(_, (resource, _))| *resource == owner.name);
        config_maps
            .map(|(name, _)| name.clone())
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|it| self.delete_config_map(it));
    }

    pub(super) fn patch_metadata(&mut self, name: &str, patch: &Value) {
        let metadata = &patch["metadata"];
        self.edit_resource(name, |view| {
            if metadata["resourceVersion"] == view.resource_version {
                view.finalizers = Vec::deserialize(&metadata["finalizers"]).unwrap();
                let annotations = metadata["annotations"].as_object().into_iter().flatten();
                view.annotations =
                    view.annotations.with(annotations.map(|(key, value)| (key.as_str(), value.as_str())));
            }
        });
    }

    pub fn put_status(&mut self, name: &str, status: NodeWrightStatus) {
        let mut summary = status.clone();
        (summary.node_status, summary.node_state, summary.node_boot_ids, summary.node_priority) = Default::default();
        let compartments = Some(json!(status.compartment_statuses));
        let stored = StoredStatus { summary, digest: status_digest(&status), compartments };
        self.api.statuses.insert(name.into(), status);
        self.edit_resource(name, |view| view.stored = stored);
    }

    pub fn put_policy(&mut self, name: &str, spec: Value) {
        self.log(format_args!("policy {name}: {spec}"));
        let object = json!({"metadata": {"name": name, "resourceVersion": self.api.next_version()}, "spec": spec});
        let view: PolicyView = serde_json::from_value(object).unwrap();
        self.change().policies.insert(name.into(), Rc::new(view.spec.clone().unwrap()));
        self.deliver(Feed::Policies, move |sim| sim.world().observe_policy(view));
    }

    pub(super) fn create_config_map(&mut self, name: String, resource: Name, files: BTreeMap<String, String>) {
        if self.api.config_maps.insert(name.clone(), (resource.clone(), files)).is_none() {
            self.deliver(Feed::ConfigMaps, move |sim| sim.world().observe_config_map(&name, &resource));
        }
    }

    pub(super) fn delete_config_map(&mut self, name: String) {
        if self.api.config_maps.remove(&name).is_some() {
            self.note("config map deleted", &name);
            self.deliver(Feed::ConfigMaps, move |sim| sim.world().forget_config_map(&name));
        }
    }
}
