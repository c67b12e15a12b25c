//! The shipped reconcile step as the fleet's operator, on the cluster that `kubectl nodewright plan` uses.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Taint;
use nodewright_planner::forecast::Cluster;
use nodewright_planner::observed::{Name, NodeView, PackagePod, Workload};
use nodewright_planner::summary::NodeSummary;
use nodewright_planner::{Cache, Settings};
use nodewright_types::{Stage, keys};
use serde_json::{Value, json};

use super::jobs::{Job, RACK};
use super::run::{BUDGET_PERCENT, Fleet, INSTALL, POST_INTERRUPT, PREFLIGHT, Patcher, REBOOT};

/// When the change is made.
const START: Timestamp = Timestamp::constant(1_800_000_000, 0);

/// What jobs say of their ends.
#[derive(Clone, Copy, PartialEq)]
pub enum Ends {
    Unstated,
    Exact,
    Overstated,
}

pub struct Shipped {
    cluster: Cluster<'static>,
    names: Vec<Name>,
    indexes: BTreeMap<Name, usize>,
    ends: Ends,
    /// The package Pods that the kubelets have started, by UID.
    started: BTreeSet<String>,
    /// Those that still run, by their ends.
    running: BTreeMap<(i64, String), Running>,
}

struct Running {
    node: usize,
    is_reboot: bool,
}

fn time(seconds: i64) -> Timestamp {
    START + SignedDuration::from_secs(seconds)
}

impl Shipped {
    /// Each NodeWright has one rebooting package, and the fields in `more`.
    pub fn new(fleet: &Fleet, node_wrights: usize, more: &Value, ends: Ends) -> Self {
        let mut cache = Cache::new(Arc::new(Settings::default()));
        for index in 0..node_wrights {
            let mut spec = json!({
                "interruptionBudget": {"percent": BUDGET_PERCENT},
                "podNonInterruptLabels": {"matchLabels": {"workload": "training"}},
                "packages": {"os": {"version": "1.0.0", "image": "example.com/os", "interrupt": {"type": "reboot"}}},
                "topologyKey": (fleet.unit > 1).then_some("rack"),
            });
            json_patch::merge(&mut spec, more);
            let name = format!("team-{index}");
            let object =
                json!({"metadata": {"name": name, "uid": name, "finalizers": [keys::FINALIZER]}, "spec": spec});
            cache.observe_node_wright(serde_json::from_value(object).expect("a NodeWright"));
        }
        let names: Vec<Name> = (0..fleet.size()).map(|index| format!("gpu-{index:05}").into()).collect();
        for (index, name) in names.iter().enumerate() {
            cache.observe_node(NodeView {
                name: name.clone(),
                boot_id: "boot".to_owned(),
                labels: [("rack", format!("rack-{:03}", index / RACK))].into_iter().collect(),
                conditions: [("Ready", "True")].into_iter().collect(),
                ..NodeView::default()
            });
        }
        let mut shipped = Self {
            cluster: Cluster::new(cache, Vec::new(), &[], START),
            indexes: names.iter().cloned().zip(0..).collect(),
            names,
            ends,
            started: BTreeSet::new(),
            running: BTreeMap::new(),
        };
        fleet.scheduler.running().for_each(|job| shipped.job_started(job));
        shipped
    }

    fn end_package_pods(&mut self, now: i64) {
        while let Some(entry) = self.running.first_entry().filter(|entry| entry.key().0 <= now) {
            let ((_, uid), Running { node, is_reboot }) = entry.remove_entry();
            if is_reboot {
                self.cluster.play_kubelet(&self.names[node]);
            } else {
                self.cluster.pass_pods(&self.names[node], |pod| pod.uid == uid);
            }
        }
    }

    /// Takes in what a reconcile has done to the node, and starts its new Pods.
    fn follow(&mut self, node: usize, fleet: &mut Fleet) {
        let (name, world) = (&self.names[node], self.cluster.cache.world());
        fleet.set_cordon(node, world.node(name).is_some_and(|it| it.unschedulable));
        if world.rollouts().iter().all(|it| it.summary(name).is_some_and(NodeSummary::is_complete)) {
            fleet.set_patched(node);
        }
        if self.cluster.pods_on(name).is_empty() {
            fleet.kill(node);
        }
        let mut goes_down = false;
        for pod in world.pods_on(name).iter().filter(|it| !it.is_finished() && self.started.insert(it.uid.clone())) {
            let is_reboot = pod.stage.is_interrupt();
            self.running.insert((fleet.now + length(pod), pod.uid.clone()), Running { node, is_reboot });
            goes_down |= is_reboot;
        }
        if goes_down {
            fleet.reboot(node);
            let taint = Taint { key: keys::UNREACHABLE_TAINT.into(), effect: "NoSchedule".into(), ..Taint::default() };
            self.cluster.edit_node(name, |it| NodeView {
                conditions: it.conditions.with([("Ready", Some("Unknown"))]),
                taints: vec![taint],
                ..it.clone()
            });
        }
    }
}

fn length(pod: &PackagePod) -> i64 {
    match pod.stage {
        _ if pod.purpose.only_looks() => PREFLIGHT,
        Stage::Interrupt => REBOOT,
        Stage::PostInterrupt => POST_INTERRUPT,
        _ => INSTALL,
    }
}

fn pod_name(job: &Job, node: usize) -> String {
    format!("job-{}-{node}", job.id)
}

impl Patcher for Shipped {
    fn job_started(&mut self, job: &Job) {
        let pod = Workload {
            namespace: "jobs".to_owned(),
            created: time(job.start),
            labels: [("workload", "training")].into_iter().collect(),
            controller: Some("Job".to_owned()),
            job: job.id.to_string(),
            ends_by: match self.ends {
                Ends::Unstated => None,
                Ends::Exact => Some(time(job.end)),
                Ends::Overstated => Some(time(job.limit)),
            },
            ..Workload::default()
        };
        for node in job.nodes.iter().copied() {
            let (name, node) = (pod_name(job, node), self.names[node].clone());
            self.cluster.start_workload(Workload { uid: name.clone(), name, node, ..pod.clone() });
        }
    }

    fn job_ended(&mut self, job: &Job) {
        job.nodes.iter().for_each(|node| self.cluster.end_workload(&self.names[*node], &pod_name(job, *node)));
    }

    /// What one round of reconciles makes due follows a second later.
    fn step(&mut self, fleet: &mut Fleet) -> Option<i64> {
        self.cluster.skip_to(time(fleet.now));
        self.end_package_pods(fleet.now);
        let (due, again) = self.cluster.cache.dispatch(time(fleet.now));
        for name in &due.nodes {
            self.cluster.reconcile(name);
            self.follow(self.indexes[name], fleet);
        }
        let alarms = again.into_iter().chain(self.cluster.next_alarm()).map(|at| at.duration_since(START).as_secs());
        let pods = self.running.keys().next().map(|(end, _)| *end);
        alarms.chain(pods).chain((!due.nodes.is_empty()).then_some(fleet.now)).min()
    }
}
