//! The kubelets of all nodes, simulated. They run nothing, and report what a real one would.

mod life;
mod pod;
mod reboot;
mod rules;
mod status;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use http::Method;
use kube::runtime::watcher::{self, Event};
use kube::{Api, ResourceExt};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::{Semaphore, oneshot, watch};
use tokio::task::JoinHandle;

use self::life::{Fate, Life};
use self::pod::SlimPod;
use self::rules::{Action, Rules};
pub use self::rules::{Match, Rule, on};
use crate::api::{Http, Reply};
use crate::fixtures::now;
use crate::{RUNTIME, block_on};

const RETRY_PAUSE: Duration = Duration::from_millis(200);

/// One container of a package's pod.
#[derive(Clone, Debug, Default)]
pub struct Run {
    pub node: String,
    /// The NodeWright's name.
    pub resource: String,
    pub package: String,
    pub version: String,
    /// The agent's mode.
    pub stage: String,
    pub pod: String,
    pub image: String,
    pub env: BTreeMap<String, String>,
    /// The data of an interrupt, decoded.
    pub interrupt: Option<Value>,
    /// None while it runs.
    pub exit_code: Option<i32>,
}

impl Run {
    pub fn is_reboot(&self) -> bool {
        self.interrupt.as_ref().is_some_and(|data| data["type"] == "node_restart")
    }

    /// Whether it calls the agent. The Go operator ends its pods with `done` or `pause`.
    fn is_work(&self) -> bool {
        !matches!(self.stage.as_str(), "" | "copy" | "preflight" | "done" | "pause")
    }

    fn never_exits(&self) -> bool {
        matches!(self.stage.as_str(), "" | "pause")
    }
}

/// How long things take.
#[derive(Clone, Copy, Debug)]
pub struct Pace {
    /// At zero, a pod goes straight to its last status.
    pub container: Duration,
    pub reboot: Duration,
}

impl Default for Pace {
    fn default() -> Self {
        Self { container: Duration::from_millis(10), reboot: Duration::from_millis(100) }
    }
}

/// By default every container passes, and a reboot interrupt reboots its node.
pub struct Kubelet(Arc<Shared>);

struct Shared {
    http: Http,
    in_flight: Semaphore,
    rules: Rules,
    pace: Mutex<Pace>,
    runs: Mutex<Vec<Run>>,
    /// The resource IDs that each node has rebooted for.
    markers: Mutex<HashSet<(String, String)>>,
    /// The nodes that are rebooting.
    down: watch::Sender<HashSet<String>>,
    stopped: watch::Sender<bool>,
}

impl Kubelet {
    pub(crate) fn start(http: Http) -> Self {
        let shared = Arc::new(Shared {
            http,
            in_flight: Semaphore::new(32),
            rules: Rules::default(),
            pace: Mutex::default(),
            runs: Mutex::default(),
            markers: Mutex::default(),
            down: watch::Sender::default(),
            stopped: watch::Sender::new(false),
        });
        shared.spawn(Arc::clone(&shared).watch_pods());
        Self(shared)
    }

    pub(crate) fn stop(&self) {
        self.0.stopped.send_replace(true);
    }

    pub fn set_pace(&self, pace: Pace) {
        *self.0.pace.lock() = pace;
    }

    fn rule(&self, action: Action, matching: Match) -> Rule {
        self.0.rules.add(action, matching, 0, "")
    }

    /// The container keeps running.
    pub fn hold(&self, matching: Match) -> Rule {
        self.rule(Action::Hold, matching)
    }

    /// The container exits with this code and termination message.
    pub fn fail(&self, matching: Match, exit_code: i32, message: &str) -> Rule {
        self.0.rules.add(Action::Fail, matching, exit_code, message)
    }

    /// The pod is not admitted, for a reason such as `OutOfcpu`.
    pub fn refuse(&self, matching: Match, reason: &str) -> Rule {
        self.0.rules.add(Action::Refuse, matching, 0, reason)
    }

    /// The container waits in `ImagePullBackOff`.
    pub fn fail_pull(&self, matching: Match) -> Rule {
        self.rule(Action::FailPull, matching)
    }

    /// The pod is never touched, so that a scenario can write its status.
    pub fn ignore(&self, matching: Match) -> Rule {
        self.rule(Action::Ignore, matching)
    }

    /// The rebooting node stays down.
    pub fn hold_reboot(&self, matching: Match) -> Rule {
        self.rule(Action::HoldReboot, matching)
    }

    /// The interrupt exits 0, but the node does not reboot.
    pub fn skip_reboot(&self, matching: Match) -> Rule {
        self.rule(Action::SkipReboot, matching)
    }

    /// The reboot kills the interrupt's container before it can exit.
    pub fn die_in_reboot(&self, matching: Match) -> Rule {
        self.rule(Action::DieInReboot, matching)
    }

    /// A deleted or evicted pod stays `Terminating`.
    pub fn hold_deletion(&self, matching: Match) -> Rule {
        self.rule(Action::HoldDeletion, matching)
    }

    /// Starts a reboot that no pod asked for.
    pub fn reboot(&self, node: &str) {
        let cause = Run { node: node.to_owned(), ..Run::default() };
        self.0.spawn(Arc::clone(&self.0).reboot(cause, oneshot::channel().1));
    }

    /// The node dies, and stays down until the rule that this returns is released. Then it boots.
    pub fn power_off(&self, node: &str) -> Rule {
        let rule = self.hold_reboot(on().node(node).times(1));
        self.reboot(node);
        crate::wait::until("the node to go down", || if rule.hits() > 0 { Ok(()) } else { Err("it is up".to_owned()) });
        rule
    }

    /// Posts one of a node's conditions, as a health checker does.
    pub fn report_condition(&self, node: &str, kind: &str, status: &str, time: &str) {
        let condition = json!({"type": kind, "status": status, "lastHeartbeatTime": time, "lastTransitionTime": time});
        block_on(self.0.patch_node_status(node, json!({"conditions": [condition]})));
    }

    /// Posts a node's periodic status, in which only the heartbeat time changes.
    pub fn heartbeat(&self, node: &str) {
        block_on(
            self.0.patch_node_status(node, json!({"conditions": [{"type": "Ready", "lastHeartbeatTime": now()}]})),
        );
    }

    /// Every call of the agent so far, in the order they began.
    pub fn runs(&self) -> Vec<Run> {
        self.runs_of(on())
    }

    pub fn run_count(&self) -> usize {
        self.0.runs.lock().len()
    }

    pub fn runs_of(&self, matching: Match) -> Vec<Run> {
        self.0.runs.lock().iter().filter(|run| matching.covers(run)).cloned().collect()
    }

    /// The stages that a package has begun on a node, in order.
    pub fn stages(&self, node: &str, package: &str) -> Vec<String> {
        self.runs_of(on().node(node).package(package)).into_iter().map(|run| run.stage).collect()
    }
}

impl Shared {
    /// Runs a task until it ends or the kubelet stops.
    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) -> JoinHandle<()> {
        let mut stopped = self.stopped.subscribe();
        RUNTIME.spawn(async move {
            tokio::select! {
                biased;
                _ = stopped.wait_for(|stopped| *stopped) => {}
                () = task => {}
            }
        })
    }

    async fn watch_pods(self: Arc<Self>) {
        let pods = Api::<SlimPod>::all(self.http.client.clone());
        let watch = || watcher::watcher(pods.clone(), watcher::Config::default().fields("spec.nodeName!=")).boxed();
        let mut events = watch();
        let mut fates: HashMap<String, watch::Sender<Fate>> = HashMap::new();
        // During a relist, the pods that it has not shown yet.
        let mut unseen = HashSet::new();
        while let Some(event) = events.next().await {
            match event {
                Ok(Event::Init) => unseen = fates.keys().cloned().collect(),
                Ok(Event::Apply(pod) | Event::InitApply(pod)) => {
                    let uid = pod.uid().unwrap_or_default();
                    unseen.remove(&uid);
                    let fate = match pod.metadata.deletion_timestamp {
                        Some(_) => Fate::Terminating,
                        None => Fate::Wanted(pod.spec.active_deadline_seconds),
                    };
                    if let Some(known) = fates.get(&uid) {
                        known.send_replace(fate);
                    } else if !pod.has_ended() {
                        let (sender, receiver) = watch::channel(fate);
                        fates.insert(uid, sender);
                        self.spawn(Life::new(Arc::clone(&self), &pod).live(receiver));
                    }
                }
                Ok(Event::Delete(pod)) => forget(&mut fates, &pod.uid().unwrap_or_default()),
                Ok(Event::InitDone) => unseen.drain().for_each(|uid| forget(&mut fates, &uid)),
                Err(_) => {
                    tokio::time::sleep(RETRY_PAUSE).await;
                    // From a list, since etcd may have been restored.
                    events = watch();
                }
            }
        }
    }

    fn record(&self, run: Run) -> usize {
        let mut runs = self.runs.lock();
        runs.push(run);
        runs.len() - 1
    }

    /// Sends a request until the API server gives it a final answer.
    async fn send(&self, method: Method, path: &str, body: Option<(&str, &Value)>) -> Reply {
        let _turn = self.in_flight.acquire().await;
        loop {
            match self.http.send(method.clone(), path, body).await {
                Ok(reply) if reply.code < 500 && reply.code != 429 => return reply,
                _ => tokio::time::sleep(RETRY_PAUSE).await,
            }
        }
    }

    async fn write(&self, method: Method, path: &str, media: &str, body: &Value) -> u16 {
        let reply = self.send(method, path, Some((media, body))).await;
        // The object may have gone, changed or been replaced. Anything else is a fault of the simulation.
        if !reply.is_ok() && !matches!(reply.code, 404 | 409) && !reply.text.contains("metadata.uid") {
            eprintln!("kubelet: {} answered {}", reply.request, reply.text);
        }
        reply.code
    }
}

fn forget(fates: &mut HashMap<String, watch::Sender<Fate>>, uid: &str) {
    if let Some(fate) = fates.remove(uid) {
        fate.send_replace(Fate::Gone);
    }
}
