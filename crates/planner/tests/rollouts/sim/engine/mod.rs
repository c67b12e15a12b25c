//! The controller's engine, step for step, with every call taking time and able to fail. It has no resync: it plans
//! only what the planner says is due, so a lost wake-up stays lost.

mod reconcile;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::{SignedDuration, Timestamp};
use nodewright_planner::{
    Settings, World,
    node::plan_node,
    observed::{Name, PolicyView, ResourceView, StoredStatus, Workload},
    report::report,
    upkeep::upkeep,
};
use serde_json::json;

use super::{LONGEST_LAG, Sim};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Feed {
    Nodes,
    Resources,
    Policies,
    Pods,
    ConfigMaps,
    Workloads,
    Protected,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Task {
    Dispatch,
    Sweep,
    Node(Name),
    Resource(Name),
}

/// A call that gave an error, whether or not it took effect.
struct Failed;

/// One life of the operator's process.
pub struct Operator {
    world: World,
    life: u32,
    is_up: bool,
    delivered_by: BTreeMap<Feed, Timestamp>,
    /// Calls and watch events that are on their way.
    under_way: usize,
    scheduled: BTreeMap<Task, Timestamp>,
    /// With whether each was woken again meanwhile.
    running: BTreeMap<Task, bool>,
    failures: BTreeMap<Task, u32>,
    next_report: BTreeMap<Name, Timestamp>,
    watched: BTreeMap<Name, Vec<Workload>>,
    queries: BTreeSet<u64>,
    /// The version at which each query's pods were listed.
    listed_at: BTreeMap<String, u64>,
}

impl Operator {
    pub fn new(settings: &Arc<Settings>, life: u32) -> Self {
        Self {
            world: World::new(settings.clone()),
            life,
            is_up: true,
            delivered_by: BTreeMap::new(),
            under_way: 0,
            scheduled: BTreeMap::new(),
            running: BTreeMap::new(),
            failures: BTreeMap::new(),
            next_report: BTreeMap::new(),
            watched: BTreeMap::new(),
            queries: BTreeSet::new(),
            listed_at: BTreeMap::new(),
        }
    }
}

const DISPATCH_REST: SignedDuration = SignedDuration::from_millis(20);
const SWEEP_REST: SignedDuration = SignedDuration::from_secs(2);

impl Sim {
    /// Any change wakes the dispatcher.
    pub(super) fn world(&mut self) -> &mut World {
        self.schedule(Task::Dispatch, self.now + DISPATCH_REST);
        &mut self.operator.world
    }

    fn in_this_life(&mut self, wait: SignedDuration, action: impl FnOnce(&mut Self) + 'static) {
        let life = self.operator.life;
        self.after(wait, move |sim| {
            if sim.operator.is_up && sim.operator.life == life {
                action(sim);
            }
        });
    }

    fn arrive(&mut self, wait: SignedDuration, action: impl FnOnce(&mut Self) + 'static) {
        self.operator.under_way += 1;
        self.in_this_life(wait, |sim| {
            sim.operator.under_way -= 1;
            action(sim);
        });
    }

    /// One leg of a request.
    fn call(&mut self, action: impl FnOnce(&mut Self) + 'static) {
        let wait = self.millis(1..=40);
        self.arrive(wait, action);
    }

    /// Each watch keeps its order, but lags on its own.
    pub(super) fn deliver(&mut self, feed: Feed, event: impl FnOnce(&mut Self) + 'static) {
        let mut lag = self.millis(1..=60);
        if self.chance(self.faults.watch_stalls) {
            lag = self.millis(500..=LONGEST_LAG.as_secs() * 1000);
            self.count("watch stall");
        }
        let at = self.operator.delivered_by.entry(feed).or_default();
        *at = (self.now + lag).max(*at);
        let wait = at.duration_since(self.now);
        self.arrive(wait, event);
    }

    pub fn stall_protected_watch(&mut self, length: SignedDuration) {
        self.operator.delivered_by.insert(Feed::Protected, self.now + length);
    }

    pub(super) fn announce_workload(&mut self, pod: Workload, is_gone: bool) {
        let (node, pods, version) = (pod.node.clone(), self.workloads_on(&pod.node), self.api.version);
        self.deliver(Feed::Workloads, move |sim| {
            if let Some(watched) = sim.operator.watched.get_mut(&node) {
                *watched = pods;
                sim.world().wake_node(&node);
            }
        });
        self.deliver(Feed::Protected, move |sim| {
            for (query, listed_at) in sim.operator.listed_at.clone() {
                match is_gone {
                    _ if version <= listed_at || !matches_query(&pod, &query) => {}
                    true => sim.world().forget_protected(&query, &pod),
                    false => sim.world().observe_protected(&query, &pod),
                }
            }
        });
    }

    fn write<R>(&mut self, kind: &'static str, apply: impl FnOnce(&mut Self) -> R) -> Result<R, Failed> {
        if !self.operator.is_up || self.chance(self.faults.write_fails) {
            return Err(Failed);
        }
        self.count(kind);
        let result = apply(self);
        if self.chance(self.faults.crash_after_write) {
            self.crash();
        } else if self.chance(self.faults.reply_is_lost) {
            self.note("lost reply", kind);
        } else {
            return Ok(result);
        }
        Err(Failed)
    }

    pub fn crash(&mut self) {
        if std::mem::take(&mut self.operator.is_up) {
            self.note("crash", "the operator is down");
            self.later(1..=20, Self::restart);
        }
    }

    fn restart(&mut self) {
        self.log("the operator lists the cluster");
        self.operator = Operator::new(&self.settings, self.operator.life + 1);
        let (api, world) = (&self.api, &mut self.operator.world);
        api.state.nodes.values().for_each(|node| world.observe_node(node.view.clone()));
        for (name, spec) in &api.state.policies {
            world.observe_policy(PolicyView {
                name: name.clone(),
                resource_version: "1".into(),
                spec: Ok((**spec).clone()),
            });
        }
        for (name, view) in &api.state.resources {
            let stored = api.statuses.get(name).map(|status| StoredStatus::from(json!(status))).unwrap_or_default();
            let compartments = view.stored.compartments.clone();
            world
                .observe_resource(ResourceView { stored: StoredStatus { compartments, ..stored }, ..(**view).clone() });
        }
        api.pods.values().for_each(|pod| world.observe_pod(pod.view.clone()));
        api.config_maps.iter().for_each(|(name, (resource, _))| world.observe_config_map(name, resource));
        self.world().wake_all();
    }

    /// As in kube's scheduler, a task has one place in the queue: its earliest.
    fn schedule(&mut self, task: Task, at: Timestamp) {
        if self.operator.scheduled.get(&task).is_some_and(|earlier| *earlier <= at) {
            return;
        }
        self.operator.scheduled.insert(task.clone(), at);
        self.in_this_life(at.duration_since(self.now), move |sim| {
            if sim.operator.scheduled.get(&task) == Some(&at) {
                sim.operator.scheduled.remove(&task);
                sim.start(task);
            }
        });
    }

    fn start(&mut self, task: Task) {
        let is_running = self.operator.running.contains_key(&task);
        self.operator.running.insert(task.clone(), is_running);
        match task {
            _ if is_running => {}
            Task::Dispatch => self.dispatch(),
            Task::Sweep => self.sweep(),
            Task::Node(name) => self.reconcile_node(name),
            Task::Resource(name) => self.reconcile_resource(name),
        }
    }

    fn finish(&mut self, task: Task, result: Result<Option<Timestamp>, Failed>) {
        let failures = self.operator.failures.remove(&task).unwrap_or_default();
        let again = result.unwrap_or_else(|Failed| {
            self.operator.failures.insert(task.clone(), failures + 1);
            Some(self.now + SignedDuration::from_millis(100 << failures.min(8)))
        });
        let was_woken = self.operator.running.remove(&task) == Some(true);
        if let Some(at) = was_woken.then_some(self.now).or(again) {
            self.schedule(task, at);
        }
    }

    fn dispatch(&mut self) {
        self.follow_protection_queries();
        let again = self.operator.world.allocate(self.now);
        let due = self.operator.world.take_due();
        if !due.nodes.is_empty() {
            self.schedule(Task::Sweep, self.now + SWEEP_REST);
        }
        for task in due.nodes.into_iter().map(Task::Node).chain(due.resources.into_iter().map(Task::Resource)) {
            self.schedule(task, self.now);
        }
        self.finish(Task::Dispatch, Ok(again));
    }

    fn follow_protection_queries(&mut self) {
        let queries: Vec<_> = self.operator.world.protection_queries().map(|(id, it)| (id, it.to_owned())).collect();
        for (id, query) in queries {
            if self.operator.queries.insert(id) {
                self.operator.listed_at.remove(&query);
                self.deliver(Feed::Protected, move |sim| {
                    let pods = sim.api.state.workloads.iter().filter(|pod| matches_query(pod, &query));
                    let pods: Vec<_> = pods.filter_map(|pod| sim.operator.world.as_protected(pod)).collect();
                    sim.world().list_protected(&query, pods);
                    sim.operator.listed_at.insert(query, sim.api.version);
                });
            }
        }
    }

    fn sweep(&mut self) {
        let expired = self.operator.world.expired_pods(self.now);
        let (pods, next): (Vec<_>, _) = (expired.pods.into_iter().cloned().collect(), expired.next);
        for pod in &pods {
            if self.write("write: sweep", |sim| sim.delete_pod(&pod.name, true)).is_ok() {
                self.world().note_pod_deleted(&pod.node, &pod.uid);
            }
        }
        let rested = self.now + SWEEP_REST;
        self.finish(Task::Sweep, Ok(if pods.is_empty() { next.map(|next| next.max(rested)) } else { Some(rested) }));
    }

    /// Whether the operator has caught up and waits for a deadline or a change.
    pub fn is_operator_idle(&self) -> bool {
        let Operator { is_up, under_way, scheduled, running, failures, next_report, .. } = &self.operator;
        let soon = self.now + DISPATCH_REST;
        *is_up
            && *under_way == 0
            && running.is_empty()
            && failures.is_empty()
            && scheduled.values().all(|at| *at > soon)
            && next_report.values().all(|at| *at < self.now)
    }

    /// What a resync would write that the idle operator has not.
    pub fn overlooked_work(&self) -> Option<String> {
        let mut world = self.operator.world.clone();
        world.wake_all();
        world.allocate(self.now);
        let of_nodes = world.nodes().find_map(|node| {
            let plan = plan_node(&world, &node.name, Some(&self.workloads_on(&node.name)), self.now);
            (!plan.writes_nothing())
                .then(|| format!("{}: {:?} {plan:?}", node.name, plan.patch.as_ref().map(|it| &it.annotations)))
        });
        of_nodes.or_else(|| {
            world.rollouts().iter().find_map(|rollout| {
                let (upkeep, report) = (upkeep(&world, rollout), report(&world, rollout, self.now));
                let has_upkeep = upkeep.metadata.is_some() || !upkeep.create.is_empty() || !upkeep.delete.is_empty();
                let news = || json_patch::diff(&json!(self.api.statuses.get(rollout.name())), &json!(report.status));
                (has_upkeep || report.is_news).then(|| format!("{}: {} {upkeep:?}", rollout.name(), news()))
            })
        })
    }
}

fn matches_query(pod: &Workload, query: &str) -> bool {
    let (key, value) = query.split_once('=').unwrap();
    pod.labels.get(key) == Some(value)
}
