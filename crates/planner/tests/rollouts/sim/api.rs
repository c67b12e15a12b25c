//! The API server: the true objects, their versions, and how they stood a moment ago.

use std::{
    collections::{BTreeMap, VecDeque},
    rc::Rc,
};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::ConfigMap;
use nodewright_planner::{
    observed::{Name, NodeView, NodeWrightView, PolicyView, Workload},
    patch::NodePatch,
    reconcile::ApiError,
};
use nodewright_types::{DeploymentPolicySpec, NodeWrightStatus, keys};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};

use super::{Flaw, Pod, Sim, engine::Feed, mins, taint};

pub const NOT_FOUND: u16 = 404;
pub const CONFLICT: u16 = 409;
const INVALID: u16 = 422;

pub fn error(code: u16, message: impl ToString) -> ApiError {
    ApiError { code: Some(code), message: message.to_string(), is_disruption_budget: false }
}

#[derive(Default)]
pub struct Api {
    pub state: State,
    pub statuses: BTreeMap<Name, NodeWrightStatus>,
    pub pods: BTreeMap<Name, Pod>,
    /// Each with its NodeWright and its files.
    pub config_maps: BTreeMap<String, (Name, BTreeMap<String, String>)>,
    pub go_config_maps: BTreeMap<String, ConfigMap>,
    pub version: u64,
    /// Earlier states, each with the time at which it ended.
    history: VecDeque<(Timestamp, State)>,
}

#[derive(Clone, Default)]
pub struct State {
    pub nodes: BTreeMap<Name, Rc<Node>>,
    pub node_wrights: BTreeMap<Name, Rc<NodeWrightView>>,
    pub policies: BTreeMap<Name, Rc<DeploymentPolicySpec>>,
    pub workloads: Vec<Rc<Workload>>,
}

pub struct Node {
    pub view: NodeView,
    /// The `record_` annotations by NodeWright, read without the planner's types.
    pub records: BTreeMap<Name, Record>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Record {
    pub phase: Option<String>,
    pub slot: Option<Slot>,
    outage: Option<IgnoredAny>,
    pub verification: Option<IgnoredAny>,
    pub casualty: Option<IgnoredAny>,
    pub last_run: u64,
    interrupt: Value,
    preflight: Value,
    change: Value,
    packages: BTreeMap<String, Value>,
}

impl Record {
    pub fn has_launched_run(&self) -> bool {
        let mut runs = self.packages.values().map(|package| &package["run"]).chain([&self.interrupt, &self.preflight]);
        runs.any(|it| it["run"]["phase"].get("launched").is_some())
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Slot {
    pub since: Timestamp,
    pub compartment: String,
    pub domain: Option<String>,
    pub drains: bool,
    pub empty_new: bool,
    pub queued: bool,
    pub joined: bool,
}

impl Node {
    pub fn slot(&self, node_wright: &str) -> Option<&Slot> {
        self.records.get(node_wright)?.slot.as_ref()
    }

    /// Whether its drain has begun and it has yet to return to service.
    pub fn has_begun(&self, node_wright: &str) -> bool {
        self.records.get(node_wright).is_some_and(|record| record.outage.is_some())
    }

    /// Whether a change that began on a healthy host is under way.
    pub fn is_answerable(&self, node_wright: &str) -> bool {
        let change = self.records.get(node_wright).and_then(|record| record.change.as_object());
        change.is_some_and(|it| !it.contains_key("watchedUntil") && !it.contains_key("excused"))
    }

    /// Whether its interrupt waits to share a reboot.
    pub fn is_parked(&self, node_wright: &str) -> bool {
        self.records.get(node_wright).is_some_and(|record| record.interrupt.get("parked").is_some())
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
        if !self.is_judged() {
            return &mut self.api.state;
        }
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
            let node_wright = key.strip_prefix("nodewright.nvidia.com/record_")?;
            let same = old.as_ref().filter(|old| old.view.annotations.get(key) == Some(json));
            let record = same.and_then(|old| old.records.get(node_wright).cloned());
            Some((node_wright.into(), record.or_else(|| serde_json::from_str(json).ok())?))
        });
        let node = Rc::new(Node { records: records.collect(), view: view.clone() });
        self.change().nodes.insert(name.clone(), node.clone());
        self.deliver(Feed::Nodes, move |sim| sim.cache().observe_node(view));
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

    pub(super) fn patch_node(&mut self, name: &str, patch: &NodePatch) -> Result<NodeView, ApiError> {
        let before = self.api.state.nodes.get(name).ok_or_else(|| error(NOT_FOUND, "not found"))?.clone();
        if before.view.resource_version != patch.resource_version {
            self.count("conflict");
            return Err(error(CONFLICT, "the object has been modified"));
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
        let mut view = patch.applied_to(&before.view);
        if self.flaw_of(name) == Some(Flaw::AdmissionStripsRecords) {
            let records = view.annotations.keys().filter(|key| key.starts_with("nodewright.nvidia.com/record_"));
            view.annotations = view.annotations.with(records.map(|key| (key, None)));
            self.edit_node(name, |node| *node = view);
            return Ok(self.node(name).clone());
        }
        self.put_node(view);
        if self.is_judged() {
            self.judge_node_patch(&before);
        }
        Ok(self.node(name).clone())
    }

    pub fn edit_node_wright(&mut self, name: &str, edit: impl FnOnce(&mut NodeWrightView)) {
        let Some(old) = self.api.state.node_wrights.get(name) else { return };
        let mut view = NodeWrightView::clone(old);
        edit(&mut view);
        view.generation += i64::from(view.spec != old.spec || view.deleted_at != old.deleted_at);
        if view != **old {
            self.put_node_wright(view);
        }
    }

    fn wire(&self, view: &NodeWrightView) -> Value {
        let metadata = json!({
            "name": &*view.name, "uid": view.uid, "resourceVersion": view.resource_version, "generation": view.generation,
            "deletionTimestamp": view.deleted_at, "finalizers": view.finalizers,
            "annotations": BTreeMap::from_iter(view.annotations.iter()),
        });
        json!({"metadata": metadata, "spec": view.spec, "status": self.api.statuses.get(&view.name)})
    }

    pub(super) fn node_wright_json(&self, name: &str) -> Option<Value> {
        Some(self.wire(self.api.state.node_wrights.get(name)?))
    }

    /// Returns it as the writer is shown it, even if this write is the end of it.
    pub(super) fn put_node_wright(&mut self, mut view: NodeWrightView) -> NodeWrightView {
        view.resource_version = self.api.next_version();
        let view: NodeWrightView = serde_json::from_value(self.wire(&view)).unwrap();
        let (name, event) = (view.name.clone(), view.clone());
        if view.deleted_at.is_some() && view.finalizers.is_empty() {
            self.note("NodeWright gone", &name);
            self.change().node_wrights.remove(&name);
            self.api.statuses.remove(&name);
            self.collect_garbage(&view);
            self.deliver(Feed::NodeWrights, move |sim| sim.cache().forget_node_wright_with_uid(&name, &event.uid));
            return view;
        }
        let stored = Rc::new(view.clone());
        self.evidence.changed_at.entry(name.clone()).or_insert(self.now);
        self.evidence.specs.entry((view.uid.clone(), view.generation)).or_insert_with(|| stored.clone());
        self.change().node_wrights.insert(name, stored);
        self.deliver(Feed::NodeWrights, move |sim| sim.cache().observe_node_wright(event));
        view
    }

    fn collect_garbage(&mut self, owner: &NodeWrightView) {
        let pods = self.api.pods.values().filter(|pod| pod.owner.uid == owner.uid);
        pods.map(|pod| pod.view.name.clone()).collect::<Vec<_>>().iter().for_each(|pod| self.delete_pod(pod, false));
        let config_maps = self.api.config_maps.iter().filter(|(_, (node_wright, _))| *node_wright == owner.name);
        config_maps
            .map(|(name, _)| name.clone())
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|it| self.delete_config_map(it));
    }

    pub(super) fn patch_metadata(&mut self, name: &str, patch: &Value) -> Result<NodeWrightView, ApiError> {
        let mut object = self.node_wright_json(name).ok_or_else(|| error(NOT_FOUND, "not found"))?;
        let differs = |key: &&str| patch["metadata"].get(key).is_some_and(|it| *it != object["metadata"][key]);
        if ["uid", "resourceVersion"].iter().any(differs) {
            return Err(error(CONFLICT, "the object has been modified"));
        }
        self.log(format_args!("metadata of {name}: {patch}"));
        json_patch::merge(&mut object, patch);
        Ok(self.put_node_wright(serde_json::from_value(object).unwrap()))
    }

    pub(super) fn patch_status(&mut self, name: &str, patch: &str) -> Result<NodeWrightView, ApiError> {
        let mut object = self.node_wright_json(name).ok_or_else(|| error(NOT_FOUND, "not found"))?;
        json_patch::patch(&mut object, &serde_json::from_str::<json_patch::Patch>(patch).unwrap())
            .map_err(|it| error(INVALID, it))?;
        let status = NodeWrightStatus::deserialize(&object["status"]).unwrap();
        if self.is_judged() {
            self.judge_status(name, &status);
        }
        Ok(self.put_status(name, status))
    }

    pub fn put_status(&mut self, name: &str, status: NodeWrightStatus) -> NodeWrightView {
        self.api.statuses.insert(name.into(), status);
        self.put_node_wright((*self.api.state.node_wrights[name]).clone())
    }

    pub fn put_policy(&mut self, name: &str, spec: Value) {
        self.log(format_args!("policy {name}: {spec}"));
        let object = json!({"metadata": {"name": name, "resourceVersion": self.api.next_version()}, "spec": spec});
        let view: PolicyView = serde_json::from_value(object).unwrap();
        self.change().policies.insert(name.into(), Rc::new(view.spec.clone().unwrap()));
        self.deliver(Feed::Policies, move |sim| sim.cache().world_mut().observe_policy(view));
    }

    pub(super) fn create_config_map(&mut self, owner: &Name, config_map: &ConfigMap) -> Result<(), ApiError> {
        let (name, owner) = (config_map.metadata.name.clone().unwrap(), owner.clone());
        if self.api.config_maps.contains_key(&name) {
            return Err(error(CONFLICT, "already exists"));
        }
        self.api.config_maps.insert(name.clone(), (owner.clone(), config_map.data.clone().unwrap()));
        self.deliver(Feed::ConfigMaps, move |sim| sim.cache().world_mut().observe_config_map(&name, &owner));
        Ok(())
    }

    pub(super) fn delete_config_map(&mut self, name: String) {
        if self.api.config_maps.remove(&name).is_some() {
            self.note("config map deleted", &name);
            self.deliver(Feed::ConfigMaps, move |sim| sim.cache().world_mut().forget_config_map(&name));
        }
    }
}
