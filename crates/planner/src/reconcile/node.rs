//! A node's reconcile: plan, read afresh if the plan disrupts, store one guarded patch, and only then act.

use jiff::{SignedDuration, Timestamp};

use super::{
    replies::Answers,
    request::{Request, Step},
};
use crate::{
    cache::Cache,
    node::{NewPod, NodePlan},
    observed::{Name, Workload},
    time,
};

/// A Pod that was said to exist may come and go in a gap of the watch, with no event at all.
const UNSEEN_POD_RECHECK: SignedDuration = SignedDuration::from_secs(5);

/// The node controller answers a cordon with a taint, so one conflict is routine. After more, the queue backs off.
const MOST_CONFLICTS: u32 = 3;

#[derive(Debug)]
pub(super) struct NodeReconcile {
    name: Name,
    /// Of the Node that it began with.
    uid: Option<String>,
    state: State,
    /// The node's pods, from its watch or from a list.
    workloads: Option<Vec<Workload>>,
    is_watched: bool,
    /// The NodeWrights that were read just before `workloads` were listed. `None` if nothing was.
    confirmed: Option<Vec<Name>>,
    conflicts: u32,
    /// Whether the cache is the cluster, as in a forecast, so that no read could be fresher.
    pub is_exact: bool,
}

/// What the last requests were for.
#[derive(Debug, Default)]
enum State {
    #[default]
    Planning,
    /// The Node is read before its pods, so an empty list shows that nothing landed ahead of the cordon.
    ReadingNode,
    Storing(NodePlan),
    Acting(NodePlan),
}

impl NodeReconcile {
    pub fn new(name: Name, workloads: Option<Vec<Workload>>) -> Self {
        Self {
            name,
            uid: None,
            state: State::Planning,
            is_watched: workloads.is_some(),
            workloads,
            confirmed: None,
            conflicts: 0,
            is_exact: false,
        }
    }

    pub fn step(&mut self, cache: &mut Cache, answers: Answers, now: Timestamp) -> Step {
        if let Some(error) = answers.error {
            return Step::Failed(error);
        }
        let Some(node) = cache.world.node(&self.name) else { return Step::Done(None) };
        // What was read or planned does not hold for a successor, which is due by itself.
        if *self.uid.get_or_insert_with(|| node.uid.clone()) != node.uid {
            return Step::Done(None);
        }
        let get_node = Request::GetNode { name: self.name.clone(), uid: node.uid.clone() };
        match std::mem::take(&mut self.state) {
            State::Planning => {
                self.workloads = answers.workloads.or(self.workloads.take());
                self.plan(cache, get_node, now)
            }
            State::ReadingNode => {
                let resource_version = node.resource_version.clone();
                Step::Send(vec![Request::ListPods { node: self.name.clone(), resource_version }])
            }
            State::Storing(_) if answers.is_conflict && self.conflicts == MOST_CONFLICTS => {
                Step::Failed(format!("node {} changes faster than it can be patched", self.name))
            }
            State::Storing(_) if answers.is_conflict => {
                (self.conflicts, self.confirmed) = (self.conflicts + 1, None);
                Step::Send(vec![get_node])
            }
            State::Storing(plan) => self.act(cache, plan),
            State::Acting(plan) => {
                let is_seen = |new: &NewPod| cache.world.pods_on(&self.name).iter().any(|pod| pod.run == Some(new.run));
                let recheck = (!plan.new_pods.iter().all(is_seen)).then(|| time::after(now, UNSEEN_POD_RECHECK));
                Step::Done(time::earliest(plan.wake_at, recheck))
            }
        }
    }

    fn plan(&mut self, cache: &mut Cache, get_node: Request, now: Timestamp) -> Step {
        let plan = cache.plan_node(&self.name, self.workloads.as_deref(), now);
        let is_confirmed = |name| self.confirmed.as_ref().is_some_and(|confirmed| confirmed.contains(name));
        if !self.is_exact && !plan.confirm.iter().all(is_confirmed) {
            let confirmed = self.confirmed.get_or_insert_default();
            confirmed.extend(plan.confirm);
            confirmed.sort();
            confirmed.dedup();
            let uid = |name: &Name| cache.world.rollout(name).map(|rollout| rollout.desired.uid.clone());
            let reads = confirmed.iter().map(|name| Request::GetNodeWright { name: name.clone(), uid: uid(name) });
            self.state = State::ReadingNode;
            return Step::Send(reads.chain([get_node]).collect());
        }
        let Some(patch) = plan.patch.clone() else { return self.act(cache, plan) };
        self.state = State::Storing(plan);
        Step::Send(vec![Request::PatchNode { name: self.name.clone(), patch }])
    }

    fn act(&mut self, cache: &mut Cache, mut plan: NodePlan) -> Step {
        let node = || self.name.clone();
        cache.world.note_plan(&self.name, plan.watches_workloads, &plan.emptiness);
        let mut requests = Vec::new();
        if plan.watches_workloads != self.is_watched {
            let known = if plan.watches_workloads { self.workloads.take() } else { None };
            requests.push(Request::WatchPods { node: node(), known });
        }
        let (events, timings) = (std::mem::take(&mut plan.events), std::mem::take(&mut plan.timings));
        if !(events.is_empty() && timings.is_empty()) {
            requests.push(Request::Publish { node: Some(node()), events, timings });
        }
        requests.extend(plan.new_pods.iter().map(|new| Request::CreatePod { node: node(), new: new.clone().into() }));
        requests.extend(plan.stops.drain(..).map(Request::StopPod));
        requests.extend(plan.deletions.drain(..).map(|pod| Request::DeletePod { pod, at_once: false }));
        requests.extend(plan.evictions.drain(..).map(|eviction| Request::Evict { node: node(), eviction }));
        if requests.is_empty() {
            return Step::Done(plan.wake_at);
        }
        self.state = State::Acting(plan);
        Step::Send(requests)
    }
}
