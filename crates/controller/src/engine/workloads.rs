//! Other people's pods: watched only while they hold something up, and evicted.

use std::{collections::HashMap, sync::Arc};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api,
    api::EvictParams,
    runtime::watcher::{Config, Event},
};
use nodewright_planner::{
    World,
    ledger::BlockerReason,
    node::Eviction,
    observed::{Name, Slim, Workload},
};
use nodewright_types::text;
use parking_lot::Mutex;
use tokio::task::JoinHandle;

use super::{
    Engine,
    error::{CONFLICT, Context, Error, NOT_FOUND, unless},
    feeds, pods,
};
use crate::metrics;

/// A watch that ends when this is dropped.
struct Running(JoinHandle<()>);

impl Running {
    fn start(engine: &Engine, config: Config, on_event: impl FnMut(Event<Slim<Workload>>) + Send + 'static) -> Self {
        Self(tokio::spawn(feeds::watch(Api::all(engine.clients.retrying.clone()), config, on_event)))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.abort();
    }
}

type SharedPods = Arc<Mutex<Vec<Workload>>>;

/// The pods of each node that waits on them.
#[derive(Default)]
pub(super) struct Watches(Mutex<HashMap<Name, (SharedPods, Running)>>);

impl Watches {
    pub fn get(&self, node: &str) -> Option<Vec<Workload>> {
        self.0.lock().get(node).map(|(pods, _)| pods.lock().clone())
    }

    pub fn stop(&self, node: &str) {
        self.0.lock().remove(node);
    }

    pub fn start(&self, engine: &Arc<Engine>, node: &Name, known: Vec<Workload>) {
        self.0.lock().entry(node.clone()).or_insert_with(|| {
            let shared = Arc::new(Mutex::new(known));
            let (pods, waker, name, mut listed) = (shared.clone(), engine.clone(), node.clone(), Vec::new());
            // A cached list will do: nothing disruptive is done on the word of this watch alone.
            let running =
                Running::start(engine, Config::default().fields(&on_node(node)).any_semantic(), move |event| {
                    match event {
                        Event::Init => return listed.clear(),
                        Event::InitApply(pod) => return listed.push(pod.view),
                        Event::InitDone => *pods.lock() = std::mem::take(&mut listed),
                        Event::Delete(pod) => pods.lock().retain(|known| known.uid != pod.view.uid),
                        Event::Apply(pod) => {
                            let mut pods = pods.lock();
                            pods.retain(|known| known.uid != pod.view.uid);
                            pods.push(pod.view);
                        }
                    }
                    waker.update(|world| world.wake_node(&name));
                });
            (shared, running)
        });
    }
}

pub(super) fn on_node(node: &str) -> String {
    format!("spec.nodeName={node}")
}

/// One watch for each distinct `podNonInterruptLabels`, by the world's number for it.
#[derive(Default)]
pub(super) struct ProtectedWatches(HashMap<u64, Running>);

impl ProtectedWatches {
    pub fn follow(&mut self, engine: &Arc<Engine>, world: &World) {
        self.0.retain(|id, _| world.protection_queries().any(|(wanted, _)| wanted == *id));
        for (id, query) in world.protection_queries() {
            self.0.entry(id).or_insert_with(|| {
                let (config, feeder, query) = (Config::default().labels(query), engine.clone(), query.to_owned());
                let mut listed = Vec::new();
                Running::start(engine, config, move |event| match event {
                    Event::Init => listed.clear(),
                    Event::InitApply(pod) => listed.extend(feeder.read(|world| world.as_protected(&pod.view))),
                    Event::InitDone => feeder.update(|world| world.list_protected(&query, std::mem::take(&mut listed))),
                    Event::Apply(pod) => feeder.update(|world| world.observe_protected(&query, &pod.view)),
                    Event::Delete(pod) => feeder.update(|world| world.forget_protected(&query, &pod.view)),
                })
            });
        }
    }
}

/// A refusal is no error: the planner paces the next try and names the pod.
pub(super) async fn evict(engine: &Engine, node: &Name, eviction: &Eviction) -> Result<(), Error> {
    let Eviction { namespace, name, uid, grace_period_seconds, delete } = eviction;
    // The retrying client would take a PodDisruptionBudget's 429 for throttling.
    let api = Api::<Pod>::namespaced(engine.clients.direct.clone(), namespace);
    let options = pods::only(uid, grace_period_seconds.map(|seconds| u32::try_from(seconds).unwrap_or(u32::MAX)));
    let result = match delete {
        true => api.delete(name, &options).await.map(drop),
        false => api.evict(name, &EvictParams { delete_options: Some(options), ..Default::default() }).await.map(drop),
    };
    let status = match unless(&[NOT_FOUND, CONFLICT], result) {
        Err(kube::Error::Api(status)) => status,
        result => {
            if result.to("evict pod", &format!("{namespace}/{name}"))?.is_some() {
                tracing::info!(%node, namespace, pod = name, "evicted");
                engine.metrics.count_eviction(metrics::Eviction::Evicted);
            }
            return Ok(());
        }
    };
    let budget =
        status.details.iter().flat_map(|details| &details.causes).find(|cause| cause.reason == "DisruptionBudget");
    let (reason, detail, outcome) = match budget {
        Some(cause) => (BlockerReason::PodDisruptionBudget, &cause.message, metrics::Eviction::Refused),
        None => (BlockerReason::EvictionRefused, &status.message, metrics::Eviction::Failed),
    };
    engine.metrics.count_eviction(outcome);
    engine.update(|world| world.note_eviction_refused(node, uid, reason, text::safe(detail, 300), Timestamp::now()));
    Ok(())
}
