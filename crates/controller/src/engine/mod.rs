//! The rollout engine. Watches feed the planner's [`World`]; whatever that says is due gets planned and carried out.

mod dispatch;
mod events;
pub(crate) mod feeds;
mod node;
pub(crate) mod pods;
mod pulse;
mod queue;
mod resource;
mod rewind;
mod takeover;
mod workloads;

use std::{collections::HashMap, sync::Arc};

use futures::future::join_all;
use jiff::Timestamp;
use nodewright_client::error;
use nodewright_planner::{Settings, World, observed::Name};
use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

pub use self::pulse::Pulse;
use crate::{client::Clients, metrics::Metrics};

pub(crate) struct Engine {
    pub clients: Clients,
    pub settings: Arc<Settings>,
    metrics: Metrics,
    world: Mutex<World>,
    /// Wakes the dispatcher.
    changed: Notify,
    /// Wakes the sweeper of finished Pods.
    pods_changed: Notify,
    /// Wakes the takeover's chores.
    pub leftovers_changed: Notify,
    /// Told when the cluster turns out to be older than what is known of it.
    rewound: Notify,
    workloads: workloads::Watches,
    events: events::Sink,
    /// When each NodeWright's status may next be worked out.
    next_report: Mutex<HashMap<Name, Instant>>,
}

impl Engine {
    pub fn read<R>(&self, read: impl FnOnce(&World) -> R) -> R {
        read(&self.world.lock())
    }

    pub fn update<R>(&self, update: impl FnOnce(&mut World) -> R) -> R {
        let result = update(&mut self.world.lock());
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
        world: Mutex::new(World::new(settings.clone())),
        clients,
        settings,
        metrics,
        changed: Notify::new(),
        pods_changed: Notify::new(),
        leftovers_changed: Notify::new(),
        rewound: Notify::new(),
        workloads: workloads::Watches::default(),
        events,
        next_report: Mutex::default(),
    });
    let (feeds, listings): (Vec<_>, Vec<_>) =
        feeds::all(&engine).into_iter().chain(takeover::feeds(&engine)).map(|it| (it.run, it.listed)).unzip();
    let work = async {
        join_all(listings).await;
        let (nodes, nodewrights) = engine.read(|world| (world.nodes().len(), world.rollouts().len()));
        tracing::info!(nodes, nodewrights, "listed the cluster");
        tokio::join!(dispatch::run(&engine), pods::sweep(&engine), takeover::tend(&engine))
    };
    tokio::select! {
        biased;
        () = engine.rewound.notified() => {}
        _ = async { tokio::join!(join_all(feeds), work, publisher) } => {}
    }
    engine.read(|world| world.rollouts().iter().for_each(|rollout| engine.metrics.forget(rollout.name())));
}

pub(crate) fn until(time: Timestamp) -> std::time::Duration {
    time.duration_since(Timestamp::now()).try_into().unwrap_or_default()
}
