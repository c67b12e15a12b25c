//! The reconcile step: replies in, requests out.
//!
//! The controller sends the requests to the API server. The forecast and the tests' simulator answer them themselves.
//! All three therefore run the same decisions, in the same order.

mod node;
mod node_wright;
mod replies;
mod request;

use jiff::{SignedDuration, Timestamp};

use self::replies::Answers;
pub use self::request::{ApiError, Reply, Request, Response, Step};
use crate::{
    cache::Cache,
    node::PodRef,
    observed::{Name, Workload},
};

/// One reconcile, from its first step to its last. Two for the same object must not overlap.
#[derive(Debug)]
pub struct Reconcile {
    task: Task,
    /// [`crate::World::pod_lists`] when the last requests were made.
    pod_lists: u64,
}

#[derive(Debug)]
enum Task {
    Node(Box<node::NodeReconcile>),
    NodeWright(Box<node_wright::NodeWrightReconcile>),
    Sweep,
    Takeover,
    /// A batch of writes is out. With none, the wake-up alone ends the reconcile.
    Sent,
}

/// How soon a batch of writes is followed by another look.
const LOOK_AGAIN: SignedDuration = SignedDuration::from_millis(200);

impl Reconcile {
    /// For a node that is due. `watched` are its pods, while a [`Request::WatchPods`] is in force.
    pub fn node(name: Name, watched: Option<Vec<Workload>>) -> Self {
        Self::new(Task::Node(Box::new(node::NodeReconcile::new(name, watched))))
    }

    /// For a node whose pods are these, in a cache that cannot be behind.
    pub(crate) fn exact_node(name: Name, pods: Vec<Workload>) -> Self {
        let mut task = node::NodeReconcile::new(name, Some(pods));
        task.is_exact = true;
        Self::new(Task::Node(Box::new(task)))
    }

    /// For a NodeWright that is due: its finalizer, its ConfigMaps and its status.
    pub fn node_wright(name: Name) -> Self {
        Self::new(Task::NodeWright(Box::new(node_wright::NodeWrightReconcile::new(name))))
    }

    /// Deletes the package Pods that have expired. Run it some time after any node was due.
    pub fn sweep() -> Self {
        Self::new(Task::Sweep)
    }

    /// Makes the takeover's writes to anything but Nodes. Run it some time after any change.
    pub fn takeover() -> Self {
        Self::new(Task::Takeover)
    }

    fn new(task: Task) -> Self {
        Self { task, pod_lists: 0 }
    }

    /// Takes the last step's requests with their replies, which is nothing the first time.
    pub fn step(&mut self, cache: &mut Cache, replies: Vec<(Request, Reply)>, now: Timestamp) -> Step {
        let answers = Answers::take_in(cache, replies, self.pod_lists, now);
        self.pod_lists = cache.world().pod_lists();
        let (requests, wake_at): (Vec<_>, _) = match &mut self.task {
            Task::Node(task) => return task.step(cache, answers, now),
            Task::NodeWright(task) => return task.step(cache, answers, now),
            Task::Sent => return answers.error.map_or(Step::Done(Some(now + LOOK_AGAIN)), Step::Failed),
            Task::Sweep => {
                let expired = cache.world().expired_pods(now);
                // Nothing of them runs, or no kubelet is left to say so.
                let delete = |pod| Request::DeletePod { pod: PodRef::from(pod), at_once: true };
                let sweep = (expired.pods.into_iter().map(delete).collect(), expired.next);
                cache.world.note_sweep();
                sweep
            }
            Task::Takeover => {
                let plan = cache.takeover().plan_objects(cache.world(), now);
                (plan.writes.into_iter().map(Request::Takeover).collect(), plan.wake_at)
            }
        };
        self.task = Task::Sent;
        if requests.is_empty() { Step::Done(wake_at) } else { Step::Send(requests) }
    }
}
