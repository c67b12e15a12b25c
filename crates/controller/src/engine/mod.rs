//! The rollout engine. Watches feed the planner's [`Cache`], and whatever that says is due gets reconciled.

mod devices;
mod dispatch;
mod events;
mod execute;
mod feeds;
mod pulse;
mod queue;
mod rewind;
mod takeover;
mod workloads;

use std::sync::Arc;

use futures::{
    FutureExt, StreamExt,
    future::{BoxFuture, join_all},
    stream::FuturesUnordered,
};
use jiff::Timestamp;
use nodewright_client::error;
use nodewright_planner::{Cache, Settings, World};
use parking_lot::Mutex;
use tokio::sync::Notify;

pub use self::pulse::Pulse;
use crate::{client::Clients, metrics::Metrics};

pub(crate) struct Engine {
    pub clients: Clients,
    pub settings: Arc<Settings>,
    metrics: Metrics,
    cache: Mutex<Cache>,
    /// Wakes the dispatcher.
    changed: Notify,
    /// Wakes the sweeper of finished Pods.
    pods_changed: Notify,
    /// Wakes the takeover's writes.
    pub leftovers_changed: Notify,
    /// Told when the cluster turns out to be older than what is known of it.
    rewound: Notify,
    workloads: workloads::Watches,
    events: events::Sink,
}

impl Engine {
    pub fn read<R>(&self, read: impl FnOnce(&World) -> R) -> R {
        read(self.cache.lock().world())
    }

    pub fn update<R>(&self, update: impl FnOnce(&mut Cache) -> R) -> R {
        let result = update(&mut self.cache.lock());
        self.changed.notify_one();
        self.leftovers_changed.notify_one();
        result
    }
}

/// Runs until dropped. Everything is listed afresh before anything is granted or written.
pub async fn run(clients: Clients, settings: Arc<Settings>, metrics: Metrics, pulse: Pulse) {
    let work = async {
        loop {
            run_until_rewound(clients.clone(), settings.clone(), metrics.clone()).await;
            tracing::warn!("a resourceVersion went backwards, as after a restore of etcd; starting afresh");
        }
    };
    tokio::join!(work, pulse.beat());
}

/// The world never goes back to an older version of an object, so a cluster that does gets a new world.
async fn run_until_rewound(clients: Clients, settings: Arc<Settings>, metrics: Metrics) {
    let (events, publisher) = events::Sink::new(clients.retrying.clone());
    let engine = Arc::new(Engine {
        cache: Mutex::new(Cache::new(settings.clone())),
        clients,
        settings,
        metrics,
        changed: Notify::new(),
        pods_changed: Notify::new(),
        leftovers_changed: Notify::new(),
        rewound: Notify::new(),
        workloads: workloads::Watches::default(),
        events,
    });
    let (feeds, listings): (Vec<_>, Vec<_>) =
        feeds::all(&engine).into_iter().chain(takeover::feeds(&engine)).map(|it| (it.run, it.listed)).unzip();
    let work = async {
        join_all(listings).await;
        let (nodes, nodewrights) = engine.read(|world| (world.nodes().len(), world.rollouts().len()));
        tracing::info!(nodes, nodewrights, "listed the cluster");
        dispatch::run(&engine).await
    };
    tokio::select! {
        biased;
        () = engine.rewound.notified() => {}
        () = together(feeds.into_iter().chain([work.boxed(), publisher.boxed()])) => {}
    }
    engine.read(|world| world.rollouts().iter().for_each(|rollout| engine.metrics.forget(rollout.name())));
}

/// Polls only the parts that were woken, where `join!` would poll every watch for each reply.
async fn together<'a>(parts: impl IntoIterator<Item = BoxFuture<'a, ()>>) {
    FuturesUnordered::from_iter(parts).collect().await
}

pub(crate) fn until(time: Timestamp) -> std::time::Duration {
    time.duration_since(Timestamp::now()).try_into().unwrap_or_default()
}
