//! Other people's pods: watched only while they hold something up.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use futures::{FutureExt, StreamExt};
use kube::{
    Api, Resource,
    api::{ListParams, ObjectList, VersionMatch},
    runtime::{
        reflector::{Store, store::Writer},
        watcher::{Config, Event},
    },
};
use nodewright_client::watch;
use nodewright_planner::{
    World,
    observed::{Name, Slim, Workload},
};
use parking_lot::Mutex;
use tokio::task::JoinHandle;

use super::{Engine, error::unless, feeds};

/// The API server's answer once it has waited three seconds for its cache.
const CACHE_IS_BEHIND: u16 = 504;
/// Enough to span the five seconds between etcd's progress reports, as kubeadm sets them.
const CACHE_TRIES: usize = 2;
/// With fewer nodes a scan is cheap, and pods change so seldom that the cache is usually behind.
const CACHE_FROM_NODES: usize = 50;

/// A watch that ends when this is dropped.
pub(super) struct Running(pub JoinHandle<()>);

impl Running {
    fn start(
        engine: &Arc<Engine>,
        config: Config,
        mut on_event: impl FnMut(&Engine, Event<Slim<Workload>>) + Send + 'static,
    ) -> Self {
        let mut events = watch::logged(Api::all(engine.clients.retrying.clone()), config);
        // Weak, since the engine owns this task.
        let engine = Arc::downgrade(engine);
        Self(tokio::spawn(async move {
            while let Some((event, engine)) = events.next().await.zip(Weak::upgrade(&engine)) {
                on_event(&engine, event);
            }
        }))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// The pods of one node.
struct NodePods {
    /// What was read before the watch began, which stands until the watch has listed.
    read: Vec<Workload>,
    store: Store<Slim<Workload>>,
    _watch: Running,
}

/// The pods of each node that waits on them.
#[derive(Default)]
pub(super) struct Watches(Mutex<HashMap<Name, NodePods>>);

impl Watches {
    pub fn get(&self, node: &str) -> Option<Vec<Workload>> {
        let watches = self.0.lock();
        let NodePods { read, store, .. } = watches.get(node)?;
        let mut pods = match store.wait_until_ready().now_or_never() {
            Some(Ok(())) => store.state().iter().map(|pod| pod.view.clone()).collect(),
            _ => read.clone(),
        };
        pods.sort_unstable_by(|left, right| (&left.namespace, &left.name).cmp(&(&right.namespace, &right.name)));
        Some(pods)
    }

    pub fn stop(&self, node: &str) {
        self.0.lock().remove(node);
    }

    pub fn start(&self, engine: &Arc<Engine>, node: &Name, read: Vec<Workload>) {
        self.0.lock().entry(node.clone()).or_insert_with(|| {
            let (mut writer, name) = (Writer::default(), node.clone());
            let store = writer.as_reader();
            // A cached list will do: nothing disruptive is done on the word of this watch alone. It must have no page
            // size, or kube leaves out the resourceVersion that asks for the cache.
            let config =
                Config { page_size: None, ..Config::default().fields(&Workload::unfinished_on(node)).any_semantic() };
            let watch = Running::start(engine, config, move |engine, event| {
                // The store tells pods apart by their metadata, which is slim too.
                let event = event.modify(|pod| pod.meta_mut().namespace = Some(pod.view.namespace.clone()));
                writer.apply_watcher_event(&event);
                if !matches!(event, Event::Init | Event::InitApply(_)) {
                    engine.update(|cache| cache.world_mut().wake_node(&name));
                }
            });
            NodePods { read, store, _watch: watch }
        });
    }
}

/// The pods of a node, at least as fresh as the Node's `resource_version`, and so as its cordon.
///
/// Before Kubernetes 1.31, a list that names no version scans every pod in etcd. One that does is served from the
/// cache, which learns of a Node's version only from a later change to any pod or from etcd's periodic progress
/// report. So a large cluster's etcd is scanned only when none of its pods has changed for some seconds.
pub(super) async fn list(engine: &Engine, node: &str, resource_version: &str) -> kube::Result<Vec<Workload>> {
    let from_etcd = ListParams::default().fields(&Workload::unfinished_on(node));
    let from_cache = from_etcd.clone().at(resource_version).matching(VersionMatch::NotOlderThan);
    // The retrying client would go on asking a cache that is behind.
    let (direct, retrying) = (Api::all(engine.clients.direct.clone()), Api::all(engine.clients.retrying.clone()));
    let views = |pods: ObjectList<Slim<Workload>>| pods.into_iter().map(|pod| pod.view).collect();
    let tries = if engine.read(|world| world.nodes().len()) >= CACHE_FROM_NODES { CACHE_TRIES } else { 0 };
    for _ in 0..tries {
        if let Some(pods) = unless(&[CACHE_IS_BEHIND], direct.list(&from_cache).await)? {
            return Ok(views(pods));
        }
    }
    retrying.list(&from_etcd).await.map(views)
}

/// One watch for each distinct `podNonInterruptLabels`, by the world's number for it.
#[derive(Default)]
pub(super) struct ProtectedWatches(HashMap<u64, Running>);

impl ProtectedWatches {
    pub fn follow(&mut self, engine: &Arc<Engine>, world: &World) {
        self.0.retain(|id, _| world.protection_queries().any(|(wanted, _)| wanted == *id));
        for (id, query) in world.protection_queries() {
            self.0.entry(id).or_insert_with(|| {
                let config = Config::default().labels(query).fields(Workload::UNFINISHED).page_size(feeds::PAGE_SIZE);
                let (query, mut listed) = (query.to_owned(), Vec::new());
                Running::start(engine, config, move |engine, event| match event {
                    Event::Init => listed.clear(),
                    Event::InitApply(pod) => listed.extend(engine.read(|world| world.as_protected(&pod.view))),
                    Event::InitDone => {
                        engine.update(|cache| cache.world_mut().list_protected(&query, std::mem::take(&mut listed)))
                    }
                    Event::Apply(pod) => engine.update(|cache| cache.world_mut().observe_protected(&query, &pod.view)),
                    Event::Delete(pod) => engine.update(|cache| cache.world_mut().forget_protected(&query, &pod.view)),
                })
            });
        }
    }
}
