//! The operator's requests: what each does to the cluster, and what can go wrong on its way there and back.

use jiff::SignedDuration;
use nodewright_planner::{
    legacy::takeover::TakeoverWrite,
    node::PodRef,
    reconcile::{ApiError, Reply, Request, Response},
};

use super::Task;
use crate::sim::{
    LONGEST_LAG, Sim,
    api::{CONFLICT, NOT_FOUND, error},
};

/// A call whose reply a successor of the same name can overtake.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Call {
    /// It finds the Node deleted.
    NodeRead,
    /// It finds the NodeWright deleted.
    NodeWrightRead,
    /// A patch that a Pod is to follow, other than a preflight. The Node is deleted just after it.
    Launch,
}

impl Sim {
    /// The next such call's object is deleted, and its reply arrives after the watch has shown a successor.
    pub fn recreate_during_next(&mut self, call: Option<Call>) {
        self.recreates = call;
    }

    pub(super) fn send(&mut self, task: Task, request: Request) {
        let is_local = matches!(request, Request::WatchPods { .. } | Request::Publish { .. } | Request::Measure { .. });
        if !matches!(request, Request::Measure { .. }) {
            self.count("request");
        }
        let way_there = if is_local { SignedDuration::ZERO } else { self.millis(1..=40) };
        self.arrive(way_there, move |sim| {
            let is_overtaken = sim.recreate_before(&request);
            let reply = match kind_of_write(&request, &task) {
                Some(kind) => sim.write(kind, &request),
                None => sim.answer(&request),
            };
            let is_overtaken = is_overtaken || (reply.is_ok() && sim.recreate_after(&request));
            let way_back = match () {
                () if is_local => SignedDuration::ZERO,
                () if is_overtaken => sim.hold_reply_up(&task, LONGEST_LAG),
                () if sim.chance(sim.faults.reply_is_late) => {
                    let wait = sim.millis(500..=LONGEST_LAG.as_secs() * 1000);
                    sim.hold_reply_up(&task, wait)
                }
                () => sim.millis(1..=40),
            };
            sim.arrive(way_back, move |sim| sim.receive(task, request, reply));
        });
    }

    fn hold_reply_up(&mut self, task: &Task, wait: SignedDuration) -> SignedDuration {
        self.note("late reply", format_args!("{task:?} waits {wait:#}"));
        self.witness_late_reply(wait);
        wait
    }

    fn recreate_before(&mut self, request: &Request) -> bool {
        let state = &self.api.state;
        match (self.recreates, request) {
            (Some(Call::NodeRead), Request::GetNode { name, .. }) if state.nodes.contains_key(name) => {
                self.replace_node(name.clone());
            }
            (Some(Call::NodeWrightRead), Request::GetNodeWright { name, .. })
                if state.node_wrights.contains_key(name) =>
            {
                self.replace_node_wright(name.clone());
            }
            _ => return false,
        }
        self.recreates.take().is_some()
    }

    fn recreate_after(&mut self, request: &Request) -> bool {
        let (Some(Call::Launch), Request::PatchNode { name, patch }) = (self.recreates, request) else { return false };
        let launches = |json: &String| json.contains("launched") && !json.contains(r#""preflight":"#);
        if !patch.annotations.values().flatten().any(launches) {
            return false;
        }
        self.replace_node(name.clone());
        self.recreates.take().is_some()
    }

    fn write(&mut self, kind: &'static str, request: &Request) -> Reply {
        if self.chance(self.faults.write_fails) {
            return Err(error(500, "etcd has no leader"));
        }
        self.count(kind);
        let reply = self.answer(request);
        if self.chance(self.faults.crash_after_write) {
            self.crash();
        } else if self.chance(self.faults.reply_is_lost) {
            self.note("lost reply", kind);
            return Err(ApiError { message: "connection reset".to_owned(), ..ApiError::default() });
        }
        reply
    }

    fn answer(&mut self, request: &Request) -> Reply {
        let missing = || error(NOT_FOUND, "not found");
        match request {
            Request::GetNode { name, .. } => {
                return Ok(Response::Node(self.api.state.nodes.get(name).ok_or_else(missing)?.view.clone().into()));
            }
            Request::PatchNode { name, patch } => return Ok(Response::Node(self.patch_node(name, patch)?.into())),
            Request::ListPods { node, .. } => return Ok(Response::Workloads(self.workloads_on(node))),
            Request::WatchPods { node, known } => self.watch_workloads(node, known.clone()),
            Request::CreatePod { new, .. } => return Ok(Response::Pod(self.create_pod(&new.pod)?.into())),
            Request::StopPod(pod) => {
                self.find_pod(pod)?;
                return Ok(Response::Pod(self.stop_pod(&pod.name).ok_or_else(missing)?.into()));
            }
            Request::DeletePod { pod, at_once } => {
                self.find_pod(pod)?;
                self.delete_pod(&pod.name, *at_once);
            }
            Request::Evict { eviction, .. } => self.evict(eviction)?,
            Request::GetNodeWright { name, .. } => {
                let view = self.api.state.node_wrights.get(name).ok_or_else(missing)?;
                return Ok(Response::NodeWright((**view).clone().into()));
            }
            Request::PatchNodeWright { name, patch } | Request::Takeover(TakeoverWrite::Annotate(name, patch)) => {
                return Ok(Response::NodeWright(self.patch_metadata(name, patch)?.into()));
            }
            Request::PatchStatus { name, patch } => {
                return Ok(Response::NodeWright(self.patch_status(name, patch)?.into()));
            }
            Request::CreateConfigMap { node_wright, config_map } => self.create_config_map(node_wright, config_map)?,
            Request::DeleteConfigMap(name) => self.delete_config_map(name.clone()),
            Request::Takeover(TakeoverWrite::Reparent(object, _)) => self.reparent_go_object(&object.name)?,
            Request::Takeover(TakeoverWrite::Delete(object)) => self.delete_go_object(&object.name),
            Request::GiveNotice { notice, .. } => self.give_notice(notice)?,
            Request::Publish { .. } | Request::Measure { .. } => {}
        }
        Ok(Response::Done)
    }

    fn find_pod(&self, pod: &PodRef) -> Result<(), ApiError> {
        let found = self.api.pods.get(&pod.name).ok_or_else(|| error(NOT_FOUND, "not found"))?;
        if found.view.uid == pod.uid { Ok(()) } else { Err(error(CONFLICT, "the UID does not match")) }
    }
}

/// What it is counted as. `None` if it changes nothing in the cluster.
fn kind_of_write(request: &Request, task: &Task) -> Option<&'static str> {
    Some(match request {
        Request::PatchNode { .. } => "write: node",
        Request::CreatePod { .. } => "write: create pod",
        Request::StopPod(_) => "write: stop pod",
        Request::DeletePod { .. } if *task == Task::Sweep => "write: sweep",
        Request::DeletePod { .. } => "write: delete pod",
        Request::Evict { .. } => "write: evict",
        Request::PatchNodeWright { .. } => "write: metadata",
        Request::GiveNotice { .. } => "write: notice",
        Request::PatchStatus { .. } => "write: status",
        Request::CreateConfigMap { .. } | Request::DeleteConfigMap(_) => "write: config map",
        Request::Takeover(_) => "write: takeover",
        Request::GetNode { .. }
        | Request::GetNodeWright { .. }
        | Request::ListPods { .. }
        | Request::WatchPods { .. }
        | Request::Publish { .. }
        | Request::Measure { .. } => return None,
    })
}
