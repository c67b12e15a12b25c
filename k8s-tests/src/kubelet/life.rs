//! One pod's life on its node.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use http::Method;
use kube::ResourceExt;
use serde_json::json;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::pod::SlimPod;
use super::rules::Action;
use super::status::Progress;
use super::{Run, Shared};
use crate::api::{JSON, STRATEGIC_MERGE, kinds::POD};
use crate::fixtures::SHUTDOWN_MILLIS;

/// What the API server last said of a pod.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    /// With its `activeDeadlineSeconds`, which can be patched in while it runs.
    Wanted(Option<u64>),
    Terminating,
    Gone,
}

pub struct Life {
    kubelet: Arc<Shared>,
    path: String,
    uid: String,
    node: String,
    runs: Vec<Run>,
    progress: Progress,
    restarts: bool,
    shutdown: Duration,
    /// The container that is running now, as an index into the kubelet's record.
    recorded: Option<usize>,
}

impl Life {
    pub fn new(kubelet: Arc<Shared>, pod: &SlimPod) -> Self {
        let shutdown = pod.annotations().get(SHUTDOWN_MILLIS).and_then(|millis| millis.parse().ok());
        Self {
            kubelet,
            path: POD.path(&format!("{}/{}", pod.namespace().unwrap_or_default(), pod.name_any())),
            uid: pod.uid().unwrap_or_default(),
            node: pod.spec.node_name.clone(),
            runs: pod.runs(),
            progress: Progress::new(pod),
            restarts: pod.spec.restart_policy != "Never",
            shutdown: Duration::from_millis(shutdown.unwrap_or(0)),
            recorded: None,
        }
    }

    pub async fn live(mut self, mut fate: watch::Receiver<Fate>) {
        if self.kubelet.rules.hit(Action::Ignore, &self.runs).is_some() {
            return;
        }
        let expired = tokio::select! {
            biased;
            expired = expired_or_deleted(&mut fate) => expired,
            () = self.run() => false,
        };
        if expired {
            self.kubelet.node_is_up(&self.node).await;
            self.abort(137, "DeadlineExceeded", "Pod was active on the node longer than the specified deadline").await;
        }
        let terminating =
            fate.wait_for(|fate| !matches!(fate, Fate::Wanted(_))).await.is_ok_and(|now| *now == Fate::Terminating);
        if terminating {
            tokio::select! {
                _ = fate.wait_for(|fate| *fate == Fate::Gone) => {}
                () = self.terminate() => {}
            }
        }
        self.record_exit(137);
    }

    async fn run(&mut self) {
        self.kubelet.node_is_up(&self.node).await;
        if let Some(rule) = self.kubelet.rules.hit(Action::Refuse, &self.runs) {
            self.progress.refuse(rule.message());
            return self.report().await;
        }
        for index in 0..self.runs.len() {
            if let Some(rule) = self.kubelet.rules.hit(Action::FailPull, [&self.runs[index]]) {
                self.progress.fail_pull(index);
                self.report().await;
                rule.released().await;
            }
            self.progress.start(index);
            if self.runs[index].never_exits() {
                if index + 1 < self.runs.len() {
                    continue;
                }
                self.report().await;
                return pending().await;
            }
            if !self.run_container(index).await {
                break;
            }
        }
        self.report().await;
    }

    /// Returns whether it passed.
    async fn run_container(&mut self, index: usize) -> bool {
        let (kubelet, run) = (Arc::clone(&self.kubelet), self.runs[index].clone());
        self.recorded = run.is_work().then(|| kubelet.record(run.clone()));
        let time = kubelet.pace.lock().container;
        if !time.is_zero() {
            self.report().await;
            sleep(time).await;
        }
        if let Some(rule) = kubelet.rules.hit(Action::Hold, [&run]) {
            self.report().await;
            rule.released().await;
        }
        kubelet.node_is_up(&self.node).await;
        let failure = kubelet.rules.hit(Action::Fail, [&run]);
        let (mut exit_code, message) = failure.as_ref().map_or((0, ""), |rule| (rule.exit_code(), rule.message()));
        if exit_code == 0 && kubelet.should_reboot(&run) {
            let dies = kubelet.rules.hit(Action::DieInReboot, [&run]).is_some();
            let finishes_first = !dies && !self.restarts;
            if finishes_first {
                self.progress.exit(index, 0, "");
                self.record_exit(0);
            }
            let (accepted, on_accepted) = tokio::sync::oneshot::channel();
            // The reboot is a task of its own, as deleting the pod does not stop it.
            let reboot = kubelet.spawn(Arc::clone(&kubelet).reboot(run, on_accepted));
            self.report().await;
            drop(accepted);
            if !finishes_first {
                reboot.await.ok();
                exit_code = if self.restarts { 0 } else { 255 };
            }
        }
        self.progress.exit(index, exit_code, message);
        self.record_exit(exit_code);
        exit_code == 0
    }

    async fn terminate(&mut self) {
        if let Some(rule) = self.kubelet.rules.hit(Action::HoldDeletion, &self.runs) {
            rule.released().await;
        }
        sleep(self.shutdown).await;
        self.kubelet.node_is_up(&self.node).await;
        if matches!(self.progress.status()["phase"].as_str(), Some("Pending" | "Running")) {
            self.abort(143, "", "").await;
        }
        let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": self.uid}});
        self.kubelet.write(Method::DELETE, &self.path, JSON, &options).await;
    }

    async fn abort(&mut self, exit_code: i32, reason: &str, message: &str) {
        self.progress.abort(exit_code, reason, message);
        self.record_exit(exit_code);
        self.report().await;
    }

    fn record_exit(&mut self, exit_code: i32) {
        if let Some(index) = self.recorded.take() {
            self.kubelet.runs.lock()[index].exit_code = Some(exit_code);
        }
    }

    async fn report(&self) {
        let patch = json!({"metadata": {"uid": self.uid}, "status": self.progress.status()});
        self.kubelet.write(Method::PATCH, &format!("{}/status", self.path), STRATEGIC_MERGE, &patch).await;
    }
}

/// Returns true at the pod's deadline, or false once the pod is being deleted.
async fn expired_or_deleted(fate: &mut watch::Receiver<Fate>) -> bool {
    let start = Instant::now();
    loop {
        let Fate::Wanted(seconds) = *fate.borrow_and_update() else { return false };
        let left = seconds.map_or(Duration::MAX, Duration::from_secs).saturating_sub(start.elapsed());
        match tokio::time::timeout(left, fate.changed()).await {
            Ok(Ok(())) => {}
            Ok(Err(_)) => return false,
            Err(_) => return true,
        }
    }
}
