//! What the Go operator leaves behind when it is stopped in the middle of a rollout.
//!
//! Under the legacy prefix that is a Skyhook's twin and bare Pods; under the current one, a NodeWright and Jobs.

use std::rc::Rc;

use k8s_openapi::api::core::v1::ConfigMap;
use nodewright_planner::{
    legacy::{
        handover::Handover,
        takeover::{GoJob, GoPod, GoRun},
    },
    observed::{Container, ContainerState, Name, NodeWrightView, PackagePod},
    reconcile::ApiError,
};
use nodewright_types::{
    InterruptType, NodeState, NodeWrightStatus, PackageStatus, Stage, State, Status,
    agent_protocol::env,
    keys::{self, NodeCondition, NodeKey, Prefix},
    names,
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{
    Job, Pod, Sim, Step,
    api::{NOT_FOUND, error},
    set,
};

const GO_VERSION: &str = "v0.19.0";
/// `{"type":"node_restart"}`, as the agent takes it.
pub const REBOOT_DATA: &str = "eyJ0eXBlIjoibm9kZV9yZXN0YXJ0In0=";

/// How far it had got on a node.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Progress {
    Complete,
    /// With the workloads still there.
    Cordoned,
    /// That stage's Pod has just been created. The interrupt is a reboot.
    Running(Stage),
}

/// What tells one of its Pods from ours.
#[derive(Clone, Copy)]
pub struct GoOrigin {
    prefix: Prefix,
    belongs_to_skyhook: bool,
}

fn decode<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

fn skyhook(is_owner: bool) -> Value {
    let owner = json!({"apiVersion": "skyhook.nvidia.com/v1alpha1", "kind": "Skyhook", "name": "", "uid": "skyhook"});
    is_owner.then_some(owner).into_iter().collect()
}

impl Sim {
    /// Has the Go operator be the last to have worked for this NodeWright. Ours must be stopped. On a node that is not
    /// complete it was at the last package with a reboot, and it must have one.
    pub fn hand_over(&mut self, name: &str, prefix: Prefix, nodes: &[(Name, Progress)]) {
        let view = self.api.state.node_wrights[name].clone();
        let origin = GoOrigin { prefix, belongs_to_skyhook: prefix == Prefix::Legacy };
        self.count(if prefix == Prefix::Legacy { "takeover of a Skyhook" } else { "takeover of a NodeWright" });
        let mut status = NodeWrightStatus { status: Some(Status::InProgress), ..NodeWrightStatus::default() };
        for (node, progress) in nodes {
            self.log(format_args!("the Go operator leaves {node} {progress:?} for {name} under {prefix:?}"));
            let state = self.work_as_go_did(&view, origin, node, *progress);
            let shown = if *progress == Progress::Complete { Status::Complete } else { Status::InProgress };
            let key = |key: NodeKey| key.key(prefix, name);
            self.edit_node(node, |node| {
                let json = (!state.is_empty()).then(|| state.to_json());
                set(&mut node.annotations, &key(NodeKey::NodeState), json.as_deref());
                set(&mut node.annotations, &key(NodeKey::Version), Some(GO_VERSION));
                set(&mut node.annotations, &key(NodeKey::Status), Some(shown.as_str()));
                set(&mut node.labels, &key(NodeKey::Status), Some(shown.as_str()));
                node.unschedulable = shown == Status::InProgress;
                set(&mut node.annotations, &key(NodeKey::Cordon), node.unschedulable.then_some(keys::TRUE));
                let not_ready = if node.unschedulable { "True" } else { "False" };
                set(&mut node.conditions, &NodeCondition::NotReady.key(prefix, name), Some(not_ready));
            });
            status.node_status.insert(node.to_string(), shown);
            status.node_state.insert(node.to_string(), state);
            status.node_boot_ids.insert(node.to_string(), self.node(node).boot_id.clone());
        }
        for (package_name, package) in view.spec.packages.iter().filter(|(_, it)| !it.config_map.is_empty()) {
            let map_name = names::legacy_config_map(name, package_name, &package.version);
            let owners = skyhook(origin.belongs_to_skyhook);
            let metadata =
                json!({"name": map_name, "uid": map_name, "labels": {prefix.name(): name}, "ownerReferences": owners});
            let config_map: ConfigMap = decode(json!({"metadata": metadata, "data": package.config_map}));
            self.api.go_config_maps.insert(map_name, config_map);
        }
        if prefix == Prefix::Legacy {
            let handover = Handover::from_status(&status, "skyhook", 1).annotation();
            self.edit_node_wright(name, |view| {
                handover.iter().for_each(|(key, json)| set(&mut view.annotations, key, Some(json)));
            });
        } else {
            self.edit_node_wright(name, |view| {
                view.finalizers = vec![keys::FINALIZER.to_owned()];
                set(&mut view.annotations, keys::VERSION, Some(GO_VERSION));
            });
            self.put_status(name, status);
        }
    }

    /// A package at a time, from the last: in these tests only an earlier one depends on a later one.
    fn work_as_go_did(
        &mut self,
        view: &Rc<NodeWrightView>,
        go: GoOrigin,
        node: &Name,
        progress: Progress,
    ) -> NodeState {
        let mut state = NodeState::default();
        for (name, package) in view.spec.packages.iter().rev() {
            let interrupt = package.interrupt.as_ref().map(|it| it.type_);
            let is_under_way = progress != Progress::Complete && interrupt == Some(InterruptType::Reboot);
            let stages = [Stage::Apply, Stage::Config, Stage::Interrupt, Stage::PostInterrupt];
            for stage in stages.into_iter().take(if interrupt.is_some() { 4 } else { 2 }) {
                let pod = self.go_pod(view, go, node, name, stage);
                if is_under_way && progress == Progress::Cordoned {
                    self.witness_go_cordon(node, &view.name);
                    return state;
                }
                if is_under_way && progress == Progress::Running(stage) {
                    self.witness_go_cordon(node, &view.name);
                    let workloads = self.workloads_on(node);
                    workloads.iter().filter(|it| !Job::Daemon.is(it)).for_each(|it| self.end_job(&it.name));
                    state.insert(PackageStatus::new(name, package, stage, State::InProgress));
                    self.admit_pod(pod);
                    return state;
                }
                self.witness_go_stage(&pod);
                state.insert(PackageStatus::new(name, package, stage, State::Complete));
            }
        }
        assert_eq!(progress, Progress::Complete, "no package reboots");
        state
    }

    fn go_pod(&mut self, owner: &Rc<NodeWrightView>, go: GoOrigin, node: &Name, package: &str, stage: Stage) -> Pod {
        let version = owner.spec.packages[package].version.clone();
        let (container, step) = match stage {
            Stage::Interrupt => (names::INTERRUPT_CONTAINER.to_owned(), Step::Interrupt(InterruptType::Reboot)),
            _ => (names::stage_container(package, stage), Step::Stage(stage)),
        };
        Pod {
            resource_id: format!("{}-go-1_{package}_{version}", owner.name),
            view: PackagePod {
                name: format!("go-{node}-{package}-{stage}").into(),
                uid: self.api.next_version(),
                node: node.clone(),
                created: self.now,
                node_wright: owner.name.to_string(),
                package: package.to_owned(),
                version,
                stage,
                containers: [Container { name: container, state: ContainerState::Waiting }].into(),
                ..PackagePod::default()
            },
            owner: owner.clone(),
            planned_after: self.now,
            steps: vec![step],
            config_map: None,
            boot_id: None,
            go: Some(go),
        }
    }

    pub(super) fn reparent_go_object(&mut self, name: &str) -> Result<(), ApiError> {
        if let Some(config_map) = self.api.go_config_maps.get_mut(name) {
            config_map.metadata.owner_references = None;
            return Ok(());
        }
        let go = self.api.pods.get_mut(name).and_then(|pod| pod.go.as_mut());
        go.ok_or_else(|| error(NOT_FOUND, "not found"))?.belongs_to_skyhook = false;
        self.edit_pod(name, |_| {});
        Ok(())
    }

    /// A Job has its Pod's name, and goes with it.
    pub(super) fn delete_go_object(&mut self, name: &str) {
        self.note("Go object deleted", name);
        self.api.go_config_maps.remove(name);
        self.delete_pod(&name.into(), false);
    }
}

impl Pod {
    /// One of the Go operator's as the API server shows it, and its Job if it has one.
    pub(super) fn go_runs(&self) -> Vec<GoRun> {
        let (view, GoOrigin { prefix, belongs_to_skyhook }) = (&self.view, self.go.unwrap());
        let about =
            json!({"name": view.package, "version": view.version, "skyhook": view.node_wright, "stage": view.stage});
        let metadata = |uid: &str, owners: Value| {
            json!({
                "name": &*view.name, "uid": uid, "resourceVersion": view.resource_version, "ownerReferences": owners,
                "creationTimestamp": view.created, "deletionTimestamp": view.terminating.then_some(view.created),
                "labels": {prefix.name(): view.node_wright}, "annotations": {prefix.package(): about.to_string()},
            })
        };
        let Container { name, state } = &view.containers[0];
        let args = if view.stage == Stage::Interrupt { json!(["interrupt", REBOOT_DATA]) } else { json!([view.stage]) };
        let container =
            json!({"name": name, "args": args, "env": [{"name": env::RESOURCE_ID, "value": self.resource_id}]});
        let spec =
            json!({"nodeName": &*view.node, "restartPolicy": "Never", "initContainers": [container], "containers": []});
        let state = match state {
            ContainerState::Running => json!({"running": {}}),
            ContainerState::Passed(at) => json!({"terminated": {"exitCode": 0, "finishedAt": at}}),
            ContainerState::Failed { .. } | ContainerState::Lost => json!({"terminated": {"exitCode": 1}}),
            ContainerState::CannotPull(_) => json!({"waiting": {"reason": "ImagePullBackOff"}}),
            ContainerState::Waiting | ContainerState::CannotStart(_) => json!({"waiting": {}}),
        };
        let (phase, condition) = match () {
            () if view.has_succeeded() => ("Succeeded", Some("Complete")),
            () if view.is_finished() => ("Failed", Some("Failed")),
            () => ("Pending", None),
        };
        let status = json!({"phase": phase, "initContainerStatuses": [{"name": name, "state": state}]});
        let pod = |owners| {
            decode::<GoPod>(json!({"metadata": metadata(&view.uid, owners), "spec": spec, "status": status})).0
        };
        if prefix == Prefix::Legacy {
            return vec![pod(skyhook(belongs_to_skyhook))];
        }
        let uid = format!("job-{}", view.uid);
        let conditions = Vec::from_iter(condition.map(|type_| json!({"type": type_, "status": "True"})));
        let status =
            json!({"conditions": conditions, "completionTime": view.has_succeeded().then(|| view.finished_at())});
        let job =
            json!({"metadata": metadata(&uid, json!([])), "spec": {"template": {"spec": spec}}, "status": status});
        vec![
            decode::<GoJob>(job).0,
            pod(json!([{"apiVersion": "batch/v1", "kind": "Job", "name": &*view.name, "uid": uid}])),
        ]
    }
}
