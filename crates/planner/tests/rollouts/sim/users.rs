//! What people and other controllers do to the cluster.

use k8s_openapi::api::core::v1::Taint;
use nodewright_planner::{
    observed::{Name, NodeView, NodeWrightView, StringMap},
    slots::reset_batch,
};
use nodewright_types::{NodeState, NodeWrightSpec, Stage, State, keys, validation};
use serde_json::{Value, json};

use super::{GPU, HEALTH, Host, Sim, engine::Feed};

pub const SELECTED: &str = "tuned";
pub const RACK: &str = "rack";
pub const POOL: &str = "pool";
pub const ALL_GPUS: &str = "8";

pub fn set(map: &mut StringMap, key: &str, value: Option<&str>) {
    *map = map.with([(key, value)]);
}

pub fn taint(key: &str) -> Taint {
    Taint { key: key.to_owned(), effect: "NoSchedule".to_owned(), ..Taint::default() }
}

impl Sim {
    pub fn add_node(&mut self, name: &str, shape: impl FnOnce(&mut NodeView)) {
        let mut view = NodeView {
            name: name.into(),
            uid: self.api.next_version(),
            created: self.now,
            labels: [(SELECTED, "true")].into_iter().collect(),
            boot_id: "boot-0".to_owned(),
            host: format!("host-{}", self.api.version),
            allocatable: [(GPU, ALL_GPUS)].into_iter().collect(),
            conditions: [("Ready", "True"), (HEALTH, "True")].into_iter().collect(),
            ..NodeView::default()
        };
        shape(&mut view);
        self.note(
            "node joins",
            format_args!("{name} {:?} {:?} {} taint(s)", view.labels, view.annotations, view.taints.len()),
        );
        let mut host = Host::default();
        (host.is_up, host.registered) = (true, view.clone());
        self.hosts.insert(name.into(), host);
        self.put_node(view);
    }

    pub fn remove_node(&mut self, name: Name) {
        self.note("node leaves", &name);
        self.hosts.remove(&name);
        let uid = self.change().nodes.remove(&name).unwrap().view.uid.clone();
        self.workloads_on(&name).iter().for_each(|pod| self.end_job(&pod.name));
        self.deliver(Feed::Nodes, move |sim| sim.cache().forget_node_with_uid(&name, &uid));
    }

    /// A new machine takes the name a moment later, as in a cloud's repair.
    pub(super) fn replace_node(&mut self, name: Name) {
        self.count("Node re-created");
        let Host { registered, boots, .. } = self.hosts.remove(&name).unwrap();
        self.remove_node(name.clone());
        let pods = self.api.pods.values().filter(|pod| pod.view.node == name).map(|pod| pod.view.name.clone());
        pods.collect::<Vec<_>>().iter().for_each(|pod| self.delete_pod(pod, true));
        self.later(1..=3, move |sim| {
            sim.witness_new_host(&name);
            let boot_id = format!("boot-{}", boots + 1);
            sim.add_node(&name, |node| {
                let (uid, host) = (node.uid.clone(), node.host.clone());
                *node = NodeView { uid, host, created: node.created, boot_id, ..registered };
            });
            sim.hosts.get_mut(&name).unwrap().boots = boots + 1;
        });
    }

    /// As `kubectl replace --force` does once the finalizer has been taken off.
    pub(super) fn replace_node_wright(&mut self, name: Name) {
        self.count("NodeWright re-created");
        let mut spec = self.api.state.node_wrights[&name].spec.clone();
        spec.priority = spec.priority.map(|priority| priority.max(1));
        self.delete_past_the_finalizer(&name);
        self.later(1..=3, move |sim| {
            if !sim.api.state.node_wrights.contains_key(&name) {
                sim.create(&name, json!(spec));
            }
        });
    }

    pub fn delete_past_the_finalizer(&mut self, name: &str) {
        self.count("finalizer removed by hand");
        self.edit_node_wright(name, |view| view.finalizers.clear());
        self.delete(name);
    }

    pub fn create(&mut self, name: &str, spec: Value) {
        self.note("NodeWright created", format_args!("{name} {spec}"));
        let metadata = json!({"name": name, "uid": format!("uid{}", self.api.next_version()), "generation": 1});
        let view: NodeWrightView = serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap();
        let report = validation::node_wright(name, &view.spec, &validation::Context::default());
        assert!(view.decode_error.is_none() && report.is_valid(), "{:?} {}", view.decode_error, report.summary());
        self.witness_edit(name, &NodeWrightSpec::default(), &view.spec);
        self.put_node_wright(view);
    }

    /// Returns whether it changed anything and admission let it through.
    pub fn edit_spec(&mut self, name: &str, edit: impl FnOnce(&mut NodeWrightSpec)) -> bool {
        let Some(old) = self.api.state.node_wrights.get(name).cloned() else { return false };
        let mut spec = old.spec.clone();
        edit(&mut spec);
        let is_on_a_node = |package: &str, version: &str| {
            self.api.state.nodes.keys().any(|node| self.node_state(node, name).get(package, version).is_some())
        };
        let context = validation::Context::default();
        if spec == old.spec
            || !validation::node_wright_update(name, &old.spec, &spec, &context, is_on_a_node).is_valid()
        {
            return false;
        }
        self.log(format_args!("edit of {name}, generation {}: {}", old.generation + 1, json!(spec)));
        self.witness_edit(name, &old.spec, &spec);
        self.edit_node_wright(name, |view| view.spec = spec);
        true
    }

    pub fn delete(&mut self, name: &str) {
        self.note("NodeWright deleted", name);
        let Some(spec) = self.api.state.node_wrights.get(name).map(|view| view.spec.clone()) else { return };
        self.witness_edit(name, &NodeWrightSpec::default(), &spec);
        let now = self.now;
        self.edit_node_wright(name, |view| view.deleted_at = view.deleted_at.or(Some(now)));
    }

    pub fn annotate(&mut self, name: &str, key: &str, is_set: bool) {
        self.log(format_args!("{name}: {key}={is_set}"));
        self.edit_node_wright(name, |view| set(&mut view.annotations, key, is_set.then_some("true")));
    }

    pub fn label(&mut self, node: &str, key: &str, value: Option<&str>) {
        self.log(format_args!("{node}: label {key}={value:?}"));
        self.edit_node(node, |node| set(&mut node.labels, key, value));
    }

    pub fn drop_label_for_a_while(&mut self, node: &Name, key: &'static str) {
        let Some(value) = self.node(node).labels.get(key).map(str::to_owned) else { return };
        self.label(node, key, None);
        let node = node.clone();
        self.later(5..=300, move |sim| sim.label(&node, key, Some(&value)));
    }

    pub fn taint_for_a_while(&mut self, node: &Name) {
        let (node, key) = (node.clone(), format!("example.com/taint-{}", self.api.next_version()));
        self.note("foreign taint", &node);
        self.edit_node(&node, |node| node.taints.push(taint(&key)));
        self.later(5..=300, move |sim| {
            sim.log(format_args!("{node} loses {key}"));
            sim.edit_node(&node, |node| node.taints.retain(|it| it.key != key));
        });
    }

    pub fn cordon(&mut self, node: &str, unschedulable: bool) {
        self.note(if unschedulable { "foreign cordon" } else { "foreign uncordon" }, node);
        self.witness_cordon(node, unschedulable);
        self.edit_node(node, |node| node.unschedulable = unschedulable);
    }

    pub fn node_state(&self, node: &str, node_wright: &str) -> NodeState {
        NodeState::from_annotation(self.node(node).annotations.get(&keys::node_state(node_wright))).unwrap_or_default()
    }

    /// Has every package run again.
    pub fn reset(&mut self, node: &str, node_wright: &str) {
        self.note("reset", format_args!("{node} {node_wright}"));
        let state = self.node_state(node, node_wright);
        state.entries().for_each(|entry| self.witness_rerun(node, node_wright, &entry.name, Stage::Apply));
        self.edit_node(node, |node| set(&mut node.annotations, &keys::node_state(node_wright), None));
    }

    /// Has one package run again, from the start or from config.
    pub fn rerun(&mut self, node: &str, node_wright: &str, package: &str, stage: Stage) {
        let mut state = self.node_state(node, node_wright);
        if stage == Stage::Apply {
            state.0.retain(|_, entry| entry.name != package);
        }
        let is_done = |stage, state| matches!(stage, Stage::Config | Stage::PostInterrupt) && state == State::Complete;
        let version = self.api.state.node_wrights[node_wright].spec.packages[package].version.clone();
        if let Some(entry) = state.get_mut(package, &version).filter(|it| is_done(it.stage, it.state)) {
            (entry.stage, entry.state) = (stage, State::InProgress);
        }
        if state != self.node_state(node, node_wright) {
            self.note("rerun", format_args!("{node} {node_wright}/{package} from {stage}"));
            self.witness_rerun(node, node_wright, package, stage);
            self.edit_node(node, |node| {
                set(&mut node.annotations, &keys::node_state(node_wright), Some(&state.to_json()))
            });
        }
    }

    /// Lifts a stop, as `kubectl nodewright retry` does.
    pub fn resume(&mut self, node_wright: &str) {
        let now = self.now.to_string();
        self.edit_node_wright(node_wright, |view| set(&mut view.annotations, keys::RESUMED_AT, Some(&now)));
    }

    pub fn reset_batches(&mut self, node_wright: &str) {
        self.note("batch reset", node_wright);
        let mut status = self.api.statuses[node_wright].clone();
        status.compartment_statuses.values_mut().for_each(|it| it.batch_state = it.batch_state.map(reset_batch));
        self.put_status(node_wright, status);
    }
}
