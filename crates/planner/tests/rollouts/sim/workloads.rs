//! Other people's pods: the scheduler, evictions and disruption budgets.

use std::rc::Rc;

use nodewright_planner::{
    node::Eviction,
    observed::{Name, Workload},
    reconcile::ApiError,
    world::Notice,
};

use super::{
    Node, Sim,
    api::{NOT_FOUND, error},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Job {
    Plain,
    /// Has the label that NodeWrights protect.
    Training,
    /// Its PodDisruptionBudget refuses evictions.
    Budgeted,
    Unmanaged,
    Daemon,
}

impl Job {
    pub const LABEL: &str = "job";

    pub fn is(self, pod: &Workload) -> bool {
        pod.labels.get(Self::LABEL) == Some(&format!("{self:?}"))
    }
}

impl Node {
    pub fn is_schedulable(&self) -> bool {
        !self.view.unschedulable && self.view.taints.is_empty()
    }
}

impl Sim {
    pub fn workloads_on(&self, node: &str) -> Vec<Workload> {
        self.api.state.workloads.iter().filter(|pod| *pod.node == *node).map(|pod| (**pod).clone()).collect()
    }

    /// Puts the pod there whatever the node's state, and returns its name.
    pub fn place_job(&mut self, node: &str, job: Job) -> String {
        let name = format!("{job:?}-{}", self.api.next_version());
        self.log(format_args!("job {name} lands on {node}"));
        let controller = match job {
            Job::Unmanaged => None,
            Job::Daemon => Some("DaemonSet".to_owned()),
            _ => Some("ReplicaSet".to_owned()),
        };
        let pod = Workload {
            namespace: "jobs".to_owned(),
            name: name.clone(),
            uid: name.clone(),
            job: name.clone(),
            node: node.into(),
            created: self.now,
            labels: [(Job::LABEL, format!("{job:?}"))].into_iter().collect(),
            controller,
            ..Workload::default()
        };
        self.change().workloads.push(Rc::new(pod.clone()));
        self.announce_workload(pod, false);
        name
    }

    /// As the scheduler would: only on a node that takes pods.
    pub fn schedule_job(&mut self, node: &str, job: Job) -> Option<String> {
        self.api.state.nodes.get(node).is_some_and(|node| node.is_schedulable()).then(|| self.place_job(node, job))
    }

    /// A busy cluster fills a node the moment it may.
    pub(super) fn attract_jobs(&mut self, node: Name) {
        self.later(0..=1, move |sim| {
            if !sim.workloads_on(&node).iter().any(|pod| Job::Plain.is(pod)) {
                sim.schedule_job(&node, Job::Plain);
            }
        });
    }

    pub fn end_job(&mut self, name: &str) {
        let Some(index) = self.api.state.workloads.iter().position(|pod| pod.name == name) else { return };
        self.api.next_version();
        let pod = self.change().workloads.remove(index);
        self.log(format_args!("job {name} is gone from {}", pod.node));
        self.announce_workload((*pod).clone(), true);
    }

    fn find_workload(&self, uid: &str) -> Result<Workload, ApiError> {
        let found = self.api.state.workloads.iter().find(|pod| pod.uid == uid);
        found.map(|pod| (**pod).clone()).ok_or_else(|| error(NOT_FOUND, "not found"))
    }

    fn put_workload(&mut self, pod: Workload) {
        self.api.next_version();
        self.change().workloads.iter_mut().filter(|it| it.uid == pod.uid).for_each(|it| *it = Rc::new(pod.clone()));
        self.announce_workload(pod, false);
    }

    pub(super) fn give_notice(&mut self, notice: &Notice) -> Result<(), ApiError> {
        let pod = Workload { evict_at: Some(notice.evict_at), ..self.find_workload(&notice.uid)? };
        self.note("notice", format_args!("{} may be evicted at {}", pod.name, notice.evict_at));
        self.evidence.noticed_at.entry(pod.uid.clone()).or_insert(self.now);
        self.put_workload(pod);
        Ok(())
    }

    pub(super) fn evict(&mut self, eviction: &Eviction) -> Result<(), ApiError> {
        let pod = Workload { terminating: true, ..self.find_workload(&eviction.uid)? };
        if self.is_judged() {
            self.judge_eviction(&pod, eviction.delete);
        }
        if Job::Budgeted.is(&pod) && !eviction.delete {
            self.note("eviction refused", &pod.name);
            return Err(ApiError {
                is_disruption_budget: true,
                ..error(429, "The disruption budget needs 1 healthy pod")
            });
        }
        self.note("eviction", format_args!("{} from {}", pod.name, pod.node));
        self.put_workload(pod.clone());
        self.later(1..=30, move |sim| {
            if sim.hosts.get(&pod.node).is_some_and(|host| host.is_up) {
                sim.end_job(&pod.name);
            }
        });
        Ok(())
    }

    pub(super) fn clear_terminating_workloads(&mut self, node: &str) {
        self.workloads_on(node).iter().filter(|pod| pod.terminating).for_each(|pod| self.end_job(&pod.name));
    }
}
