//! Package Pods, run a container at a time.

use std::rc::Rc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1 as core;
use nodewright_planner::{
    observed::{ContainerState, Name, NodeWrightView, PackagePod, PodPurpose},
    reconcile::ApiError,
};
use nodewright_types::{
    InterruptType, Stage,
    agent_protocol::{InterruptData, InterruptKind, env},
    keys,
};
use serde_json::json;

use super::{
    Flaw, Sim,
    api::{CONFLICT, error},
    go_operator::GoOrigin,
};

#[derive(Clone)]
pub struct Pod {
    pub view: PackagePod,
    /// The NodeWright as it was when the Pod was planned.
    pub owner: Rc<NodeWrightView>,
    /// Nothing that its plan read afresh is older than this.
    pub planned_after: Timestamp,
    pub steps: Vec<Step>,
    pub config_map: Option<String>,
    pub resource_id: String,
    /// The only boot that the agent may end.
    pub boot_id: Option<String>,
    /// Set if the Go operator created it.
    pub go: Option<GoOrigin>,
}

/// What a container does to its host.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    Nothing,
    Stage(Stage),
    Interrupt(InterruptType),
}

impl Step {
    fn of(container: &core::Container) -> Self {
        match container.args.iter().flatten().map(String::as_str).collect::<Vec<_>>()[..] {
            ["interrupt", .., data] => Self::Interrupt(match InterruptData::decode(data).unwrap().kind {
                InterruptKind::NodeRestart => InterruptType::Reboot,
                InterruptKind::RestartAllServices => InterruptType::RestartAllServices,
                InterruptKind::ServiceRestart => InterruptType::Service,
                InterruptKind::NoOp | InterruptKind::ScriptInterrupt => InterruptType::Noop,
            }),
            ["run", stage, ..] | [stage, ..] => stage.parse().map_or(Self::Nothing, Self::Stage),
            [] => Self::Nothing,
        }
    }
}

impl Sim {
    pub(super) fn create_pod(&mut self, manifest: &core::Pod) -> Result<PackagePod, ApiError> {
        let (metadata, spec) = (&manifest.metadata, manifest.spec.as_ref().unwrap());
        let containers = || spec.init_containers.iter().flatten().chain(&spec.containers);
        let names: Vec<_> = containers().map(|it| json!({"name": it.name})).collect();
        let mut annotations = metadata.annotations.clone().unwrap();
        annotations.retain(|key, _| [keys::PACKAGE, keys::NODE].contains(&key.as_str()));
        let mut view: PackagePod = serde_json::from_value(json!({
            "metadata": {"name": metadata.name, "labels": metadata.labels, "annotations": annotations},
            "spec": {"nodeName": spec.node_name.as_deref().unwrap_or_default(), "containers": names},
        }))
        .unwrap();
        if self.api.pods.contains_key(&view.name) {
            return Err(error(CONFLICT, "already exists"));
        }
        if self.flaw_of(&view.node) == Some(Flaw::AdmissionRefusesPods) {
            self.note("pod refused", &view.name);
            return Err(error(403, "exceeded quota"));
        }
        (view.uid, view.created) = (self.api.next_version(), self.now);
        let uid = metadata.owner_references.as_ref().unwrap()[0].uid.clone();
        let generation = metadata.labels.as_ref().unwrap()[keys::GENERATION].parse().unwrap();
        let variable = |name: &str| spec.containers[0].env.iter().flatten().find(|it| it.name == name)?.value.clone();
        let pod = Pod {
            view,
            owner: self.evidence.specs[&(uid, generation)].clone(),
            planned_after: self.now - self.in_flight(),
            go: None,
            steps: containers().map(Step::of).collect(),
            config_map: spec.volumes.iter().flatten().find_map(|it| Some(it.config_map.as_ref()?.name.clone())),
            resource_id: variable(env::RESOURCE_ID).unwrap_or_default(),
            boot_id: variable(env::BOOT_ID),
        };
        if pod.view.purpose == PodPurpose::Test {
            self.note("test", describe(&pod.view));
            self.judge_preflight(&pod);
        } else if pod.view.purpose.only_looks() {
            self.note("preflight", describe(&pod.view));
            self.judge_preflight(&pod);
        } else {
            self.note("pod created", describe(&pod.view));
            if self.is_judged() {
                self.judge_launch(&pod);
            }
        }
        Ok(self.admit_pod(pod))
    }

    pub(super) fn admit_pod(&mut self, pod: Pod) -> PackagePod {
        let name = pod.view.name.clone();
        self.api.pods.insert(name.clone(), pod);
        let created = self.edit_pod(&name, |_| {});
        self.sync_soon(&name);
        created.unwrap()
    }

    pub(super) fn edit_pod(&mut self, name: &str, edit: impl FnOnce(&mut PackagePod)) -> Option<PackagePod> {
        let version = self.api.next_version();
        let pod = self.api.pods.get_mut(name)?;
        edit(&mut pod.view);
        pod.view.resource_version = version;
        let pod = pod.clone();
        self.announce_pod(&pod, false);
        Some(pod.view)
    }

    pub(super) fn stop_pod(&mut self, name: &Name) -> Option<PackagePod> {
        self.note("pod stopped", name);
        self.sync_soon(name);
        self.edit_pod(name, |pod| pod.has_deadline = true)
    }

    pub fn delete_pod(&mut self, name: &Name, at_once: bool) {
        let Some(view) = self.api.pods.get(name).map(|pod| pod.view.clone()) else { return };
        if at_once || view.ended.is_some() {
            if !view.has_succeeded() {
                self.log(format_args!("pod gone: {}", describe(&view)));
            }
            let mut pod = self.api.pods.remove(name).unwrap();
            pod.view.resource_version = self.api.next_version();
            self.announce_pod(&pod, true);
        } else if !view.terminating {
            self.log(format_args!("pod terminating: {}", describe(&view)));
            self.edit_pod(name, |pod| pod.terminating = true);
            self.sync_soon(name);
        }
    }

    fn sync_soon(&mut self, name: &Name) {
        let name = name.clone();
        self.later(0..=2, move |sim| sim.sync_pod(&name));
    }

    /// The kubelet looks at all of a node's pods, none of which runs any more if it has rebooted.
    pub(super) fn sync_pods_on(&mut self, node: &str, has_rebooted: bool) {
        let pods = self.api.pods.values().filter(|pod| *pod.view.node == *node && pod.view.ended.is_none());
        for pod in pods.map(|pod| pod.view.clone()).collect::<Vec<_>>() {
            if has_rebooted && pod.has_started() {
                self.end_container(&pod.name, ContainerState::Lost);
            }
            self.sync_soon(&pod.name);
        }
    }

    fn sync_pod(&mut self, name: &Name) {
        let Some(pod) = self.api.pods.get(name).cloned() else { return };
        let Some(host) = self.hosts.get(&pod.view.node).filter(|host| host.is_up) else { return };
        let (view, flaw, boots) = (&pod.view, host.flaw, host.boots);
        if view.terminating {
            return self.delete_pod(name, true);
        }
        let Some(index) = current(view).filter(|_| view.ended.is_none()) else { return };
        let lacks_config = pod.config_map.as_ref().is_some_and(|it| !self.api.config_maps.contains_key(it));
        match flaw {
            _ if view.has_deadline => self.fail_container(name),
            _ if view.containers[index].state == ContainerState::Running => {}
            _ if index == 0 && lacks_config => self.later(30..=60, {
                let name = name.clone();
                move |sim| sim.sync_pod(&name)
            }),
            Some(Flaw::KubeletRefusesPods) if index == 0 => {
                self.note("pod refused", describe(view));
                self.edit_pod(name, |pod| pod.ended = Some("OutOfcpu".to_owned()));
            }
            Some(Flaw::CannotPull) if index == 0 => {
                self.note("cannot pull", describe(view));
                self.edit_pod(name, |pod| pod.containers[0].state = ContainerState::CannotPull("ErrImagePull".into()));
            }
            _ => {
                self.edit_pod(name, |pod| pod.containers[index].state = ContainerState::Running);
                if flaw == Some(Flaw::StagesHang) && matches!(pod.steps[index], Step::Stage(_)) {
                    return self.note("stage hangs", describe(view));
                }
                let files =
                    pod.config_map.as_ref().and_then(|it| self.api.config_maps.get(it)).map(|(_, files)| files.clone());
                self.evidence.config_files.extend(pod.config_map.clone().zip(files));
                self.later(1..=if pod.steps[index] == Step::Nothing { 1 } else { 6 }, move |sim| {
                    let is_same_boot = sim.hosts.get(&pod.view.node).is_some_and(|it| it.is_up && it.boots == boots);
                    let is_alive = |it: &Pod| it.view.uid == pod.view.uid && it.view.ended.is_none();
                    if is_same_boot && sim.api.pods.get(&pod.view.name).is_some_and(is_alive) {
                        sim.run_step(&pod, pod.steps[index]);
                    }
                });
            }
        }
    }

    pub(super) fn pass_container(&mut self, name: &Name) {
        self.end_container(name, ContainerState::Passed(Some(self.now)));
        self.sync_pod(name);
    }

    pub(super) fn fail_container(&mut self, name: &Name) {
        self.end_container(name, ContainerState::Failed { at: Some(self.now), cause: "exited with code 1".to_owned() });
    }

    fn end_container(&mut self, name: &str, state: ContainerState) {
        self.edit_pod(name, |pod| {
            let index = current(pod).unwrap();
            pod.containers[index].state = state;
            pod.ended = pod.is_finished().then(String::new);
        });
    }
}

/// The first container that has yet to pass.
fn current(pod: &PackagePod) -> Option<usize> {
    pod.containers.iter().position(|it| !matches!(it.state, ContainerState::Passed(_)))
}

pub(super) fn describe(pod: &PackagePod) -> String {
    let (run, attempt) = pod.run.unwrap_or_default();
    format!("{} {}/{} {} {} run {run}.{attempt}", pod.node, pod.node_wright, pod.package, pod.version, pod.stage)
}
