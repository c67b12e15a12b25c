//! What the controller puts around the shipped reconcile step: watches, a queue and a dispatcher. It has no resync: it
//! reconciles only what the planner says is due, so a lost wake-up stays lost.

mod calls;
mod watches;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::{SignedDuration, Timestamp};
use nodewright_planner::{
    Cache, Settings,
    observed::{Name, Workload},
    reconcile::{Reconcile, Reply, Request, Step},
};

pub use self::{calls::Call, watches::Feed};
use super::Sim;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Task {
    Dispatch,
    Sweep,
    Takeover,
    Node(Name),
    NodeWright(Name),
}

/// A reconcile that waits for its replies.
struct Waiting {
    reconcile: Reconcile,
    requests: usize,
    replies: Vec<(Request, Reply)>,
}

/// One life of the operator's process.
pub struct Operator {
    cache: Cache,
    life: u32,
    is_up: bool,
    delivered_by: BTreeMap<Feed, Timestamp>,
    /// Calls and watch events that are on their way.
    under_way: usize,
    scheduled: BTreeMap<Task, Timestamp>,
    /// With whether each was woken again meanwhile.
    running: BTreeMap<Task, bool>,
    waiting: BTreeMap<Task, Waiting>,
    failures: BTreeMap<Task, u32>,
    watched: BTreeMap<Name, Vec<Workload>>,
    queries: BTreeSet<u64>,
    /// The version at which each query's pods were listed.
    listed_at: BTreeMap<String, u64>,
}

impl Operator {
    pub fn new(settings: &Arc<Settings>, life: u32) -> Self {
        Self {
            cache: Cache::new(settings.clone()),
            life,
            is_up: true,
            delivered_by: BTreeMap::new(),
            under_way: 0,
            scheduled: BTreeMap::new(),
            running: BTreeMap::new(),
            waiting: BTreeMap::new(),
            failures: BTreeMap::new(),
            watched: BTreeMap::new(),
            queries: BTreeSet::new(),
            listed_at: BTreeMap::new(),
        }
    }

    pub fn cache(&self) -> &Cache {
        &self.cache
    }
}

const DISPATCH_REST: SignedDuration = SignedDuration::from_millis(20);
const TAKEOVER_REST: SignedDuration = SignedDuration::from_millis(200);
const SWEEP_REST: SignedDuration = SignedDuration::from_secs(2);
/// The longest that the planner puts a status off.
const STATUS_REST: SignedDuration = SignedDuration::from_secs(10);

impl Sim {
    /// Any change wakes the dispatcher.
    pub(super) fn cache(&mut self) -> &mut Cache {
        self.schedule(Task::Dispatch, self.now + DISPATCH_REST);
        &mut self.operator.cache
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

    pub fn crash(&mut self) {
        if self.operator.is_up {
            self.note("crash", "the operator is down");
            self.stop_operator();
            self.later(1..=20, Self::start_operator);
        }
    }

    pub fn is_operator_running(&self) -> bool {
        self.operator.is_up
    }

    pub fn stop_operator(&mut self) {
        self.operator.is_up = false;
    }

    pub fn start_operator(&mut self) {
        self.log("the operator lists the cluster");
        self.operator = Operator::new(&self.settings, self.operator.life + 1);
        self.list_cluster();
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
        let reconcile = match &task {
            _ if is_running => return,
            Task::Dispatch => return self.dispatch(),
            Task::Sweep => Reconcile::sweep(),
            Task::Takeover => Reconcile::takeover(),
            Task::Node(name) => Reconcile::node(name.clone(), self.operator.watched.get(name).cloned()),
            Task::NodeWright(name) => Reconcile::node_wright(name.clone()),
        };
        self.step(task, reconcile, Vec::new());
    }

    fn step(&mut self, task: Task, mut reconcile: Reconcile, replies: Vec<(Request, Reply)>) {
        let (now, only_reads) = (self.now, replies.is_empty() && matches!(task, Task::Sweep | Task::Takeover));
        let cache = if only_reads { &mut self.operator.cache } else { self.cache() };
        match reconcile.step(cache, replies, now) {
            Step::Send(requests) => {
                assert!(!requests.is_empty(), "{task:?} waits for no reply");
                let waiting = Waiting { reconcile, requests: requests.len(), replies: Vec::new() };
                self.operator.waiting.insert(task.clone(), waiting);
                requests.into_iter().for_each(|request| self.send(task.clone(), request));
            }
            Step::Done(again) => {
                self.operator.failures.remove(&task);
                self.finish(task, again);
            }
            Step::Failed(error) => {
                self.log(format_args!("{task:?} failed: {error}"));
                let failures = self.operator.failures.entry(task.clone()).or_default();
                let backoff = SignedDuration::from_millis(100 << (*failures).min(8));
                *failures += 1;
                self.finish(task, Some(now + backoff));
            }
        }
    }

    fn receive(&mut self, task: Task, request: Request, reply: Reply) {
        let waiting = self.operator.waiting.get_mut(&task).unwrap();
        waiting.replies.push((request, reply));
        if waiting.replies.len() == waiting.requests {
            let Waiting { reconcile, replies, .. } = self.operator.waiting.remove(&task).unwrap();
            self.step(task, reconcile, replies);
        }
    }

    fn finish(&mut self, task: Task, again: Option<Timestamp>) {
        let was_woken = self.operator.running.remove(&task) == Some(true);
        if let Some(at) = was_woken.then_some(self.now).or(again) {
            self.schedule(task, at);
        }
    }

    fn dispatch(&mut self) {
        self.follow_protection_queries();
        let (due, again) = self.operator.cache.dispatch(self.now);
        if !due.nodes.is_empty() {
            self.schedule(Task::Sweep, self.now + SWEEP_REST);
        }
        self.schedule(Task::Takeover, self.now + TAKEOVER_REST);
        for task in due.nodes.into_iter().map(Task::Node).chain(due.node_wrights.into_iter().map(Task::NodeWright)) {
            self.schedule(task, self.now);
        }
        self.finish(Task::Dispatch, again);
    }

    /// Whether the operator has caught up and waits for a deadline or a change.
    pub fn is_operator_idle(&self) -> bool {
        let Operator { is_up, under_way, scheduled, running, failures, .. } = &self.operator;
        let rest = |task: &Task| match task {
            Task::NodeWright(_) => STATUS_REST,
            Task::Takeover => TAKEOVER_REST,
            _ => DISPATCH_REST,
        };
        *is_up
            && *under_way == 0
            && running.is_empty()
            && failures.is_empty()
            && scheduled.iter().all(|(task, at)| *at > self.now + rest(task))
    }

    /// What a resync would write that the idle operator has not.
    pub fn overlooked_work(&self) -> Option<String> {
        let mut cache = self.operator.cache.clone();
        cache.world_mut().wake_all();
        let (due, _) = cache.dispatch(self.now);
        let of_nodes = due.nodes.iter().find_map(|node| {
            let plan = cache.plan_node(node, Some(&self.workloads_on(node)), self.now);
            (!plan.writes_nothing()).then(|| format!("{node}: {plan:?}"))
        });
        let mut others = due.node_wrights.into_iter().map(Reconcile::node_wright).chain([Reconcile::takeover()]);
        of_nodes.or_else(|| {
            others.find_map(|mut reconcile| {
                let Step::Send(requests) = reconcile.step(&mut cache, Vec::new(), self.now) else { return None };
                requests.iter().find_map(|request| match request {
                    Request::Measure { .. } => None,
                    Request::PatchStatus { name, patch } => {
                        let patch: Vec<serde_json::Value> = serde_json::from_str(patch).unwrap();
                        let status = &patch.last()?["value"];
                        Some(format!("{name}: {}", json_patch::diff(&self.node_wright_json(name)?["status"], status)))
                    }
                    write => Some(format!("{write:?}")),
                })
            })
        })
    }
}
