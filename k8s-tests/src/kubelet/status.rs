//! Pod statuses in the shape that a real kubelet writes.

use serde_json::{Value, json};

use super::pod::SlimPod;
use crate::fixtures::now;

#[derive(Clone)]
enum State {
    Waiting { reason: &'static str, message: String },
    Running { since: String },
    Terminated { since: String, until: String, exit_code: i32, message: String },
}

/// The state of each of a pod's containers, init containers first.
pub struct Progress {
    containers: Vec<(String, String, State)>,
    init_count: usize,
    start_time: String,
    /// Why the kubelet itself failed the pod.
    failure: Option<(String, String)>,
}

impl Progress {
    pub fn new(pod: &SlimPod) -> Self {
        let init_count = pod.spec.init_containers.len();
        let reason = if init_count > 0 { "PodInitializing" } else { "ContainerCreating" };
        let waiting = State::Waiting { reason, message: String::new() };
        let containers = pod.all_containers().map(|each| (each.name.clone(), each.image.clone(), waiting.clone()));
        Self { containers: containers.collect(), init_count, start_time: now(), failure: None }
    }

    pub fn fail_pull(&mut self, index: usize) {
        let (_, image, state) = &mut self.containers[index];
        let message = format!("Back-off pulling image \"{image}\": ErrImagePull: not found");
        *state = State::Waiting { reason: "ImagePullBackOff", message };
    }

    pub fn start(&mut self, index: usize) {
        self.containers[index].2 = State::Running { since: now() };
    }

    /// Ends a container, if it is running.
    pub fn exit(&mut self, index: usize, exit_code: i32, message: &str) {
        let state = &mut self.containers[index].2;
        if let State::Running { since } = state {
            *state = State::Terminated { since: since.clone(), until: now(), exit_code, message: message.to_owned() };
        }
    }

    /// Kills whatever runs, and fails the pod.
    pub fn abort(&mut self, exit_code: i32, reason: &str, message: &str) {
        (0..self.containers.len()).for_each(|index| self.exit(index, exit_code, ""));
        self.failure = Some((reason.to_owned(), message.to_owned()));
    }

    /// For a pod that the kubelet never admitted, and so reports no containers for.
    pub fn refuse(&mut self, reason: &str) {
        (self.containers, self.init_count) = (Vec::new(), 0);
        self.abort(0, reason, &format!("Pod was rejected: Node didn't have enough resource ({reason})"));
    }

    pub fn status(&self) -> Value {
        let (init, main) = self.containers.split_at(self.init_count);
        let exit_code = |(_, _, state): &(String, String, State)| match state {
            State::Terminated { exit_code, .. } => Some(*exit_code),
            _ => None,
        };
        let phase = if self.failure.is_some() || self.containers.iter().filter_map(exit_code).any(|code| code != 0) {
            "Failed"
        } else if main.iter().all(|container| exit_code(container).is_some()) {
            "Succeeded"
        } else if main.iter().any(|(_, _, state)| matches!(state, State::Waiting { .. })) {
            "Pending"
        } else {
            "Running"
        };
        let condition = |kind: &str, holds: bool| json!({"type": kind, "status": if holds { "True" } else { "False" }});
        let (reason, message) = self.failure.clone().unwrap_or_default();
        json!({
            "phase": phase, "reason": reason, "message": message, "startTime": self.start_time,
            "conditions": [
                condition("PodScheduled", true),
                condition("Initialized", init.iter().all(|container| exit_code(container) == Some(0))),
                condition("ContainersReady", phase == "Running"),
                condition("Ready", phase == "Running"),
            ],
            "initContainerStatuses": init.iter().map(|each| container_status(each, true)).collect::<Vec<_>>(),
            "containerStatuses": main.iter().map(|each| container_status(each, false)).collect::<Vec<_>>(),
        })
    }
}

fn container_status((name, image, state): &(String, String, State), is_init: bool) -> Value {
    let running = matches!(state, State::Running { .. });
    let (state, ready) = match state {
        State::Waiting { reason, message } => (json!({"waiting": {"reason": reason, "message": message}}), false),
        State::Running { since } => (json!({"running": {"startedAt": since}}), !is_init),
        State::Terminated { since, until, exit_code, message } => {
            let reason = match exit_code {
                0 => "Completed",
                255 => "Unknown",
                _ => "Error",
            };
            let terminated = json!({
                "exitCode": exit_code, "reason": reason, "message": message, "startedAt": since, "finishedAt": until,
            });
            (json!({"terminated": terminated}), is_init && *exit_code == 0)
        }
    };
    json!({"name": name, "image": image, "imageID": "", "state": state, "ready": ready, "started": running, "restartCount": 0})
}
