//! Grants slots and queues whatever has become due.

use std::{sync::Arc, time::Duration};

use futures::FutureExt;
use jiff::Timestamp;
use nodewright_client::Backoff;
use nodewright_planner::{observed::Name, reconcile::Reconcile};
use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout},
};

use super::{
    Engine,
    devices::DeviceWatch,
    execute,
    queue::{Queue, Reconciled},
    together, until,
    workloads::ProtectedWatches,
};

const NODES_AT_ONCE: u16 = 16;
const NODE_WRIGHTS_AT_ONCE: u16 = 4;

/// A round rests for this many times as long as it took, which caps its share of a core on a large cluster.
const REST_FACTOR: u32 = 10;
/// Lets a burst of events, such as a Pod's last two statuses, become one plan.
const SHORTEST_REST: Duration = Duration::from_millis(5);
const SWEEP_REST: Duration = Duration::from_secs(2);
const TAKEOVER_REST: Duration = Duration::from_millis(200);

pub(super) async fn run(engine: &Arc<Engine>) {
    let (mut nodes, node_workers) = Queue::new(engine, "node", NODES_AT_ONCE, reconcile_node);
    let (mut node_wrights, node_wright_workers) =
        Queue::new(engine, "nodewright", NODE_WRIGHTS_AT_ONCE, reconcile_node_wright);
    let rounds = async {
        let (mut protected, mut devices) = (ProtectedWatches::default(), DeviceWatch::default());
        let mut resync_at = Instant::now();
        loop {
            let started = Instant::now();
            let allocate_at = {
                let mut cache = engine.cache.lock();
                if started >= resync_at {
                    cache.world_mut().wake_all();
                    resync_at = started + engine.settings.resync_interval.unsigned_abs();
                }
                protected.follow(engine, cache.world());
                devices.follow(engine, cache.world_mut());
                let (due, allocate_at) = cache.dispatch(Timestamp::now());
                let world = cache.world();
                if !due.nodes.is_empty() {
                    engine.pods_changed.notify_one();
                }
                for name in due.nodes {
                    if world.node(&name).is_some() {
                        nodes.wake(&name);
                    } else {
                        nodes.forget(&name);
                        engine.workloads.stop(&name);
                    }
                }
                for name in due.node_wrights {
                    if world.rollout(&name).is_some() {
                        node_wrights.wake(&name);
                    } else {
                        node_wrights.forget(&name);
                        engine.metrics.forget(&name);
                    }
                }
                allocate_at
            };
            sleep((started.elapsed() * REST_FACTOR).clamp(SHORTEST_REST, Duration::from_secs(1))).await;
            let patience = allocate_at.map_or(Duration::MAX, until).min(resync_at - Instant::now());
            // Either way, it is time for another round.
            let _ = timeout(patience, engine.changed.notified()).await;
        }
    };
    let sweeper = repeat(engine, Reconcile::sweep, &engine.pods_changed, SWEEP_REST);
    let takeover = repeat(engine, Reconcile::takeover, &engine.leftovers_changed, TAKEOVER_REST);
    together([rounds.boxed(), node_workers.boxed(), node_wright_workers.boxed(), sweeper.boxed(), takeover.boxed()])
        .await;
}

async fn reconcile_node(engine: Arc<Engine>, name: Name) -> Reconciled {
    let watched = engine.workloads.get(&name);
    execute::run(&engine, Reconcile::node(name, watched)).await
}

async fn reconcile_node_wright(engine: Arc<Engine>, name: Name) -> Reconciled {
    execute::run(&engine, Reconcile::node_wright(name)).await
}

/// Runs a reconcile that belongs to no one object whenever it is woken or due. Never returns.
async fn repeat(engine: &Arc<Engine>, reconcile: fn() -> Reconcile, woken: &Notify, rest: Duration) {
    let mut backoff = Backoff::default();
    loop {
        match execute::run(engine, reconcile()).await {
            Ok(again) => {
                backoff = Backoff::default();
                let due = timeout(again.unwrap_or(Duration::MAX), woken.notified());
                // Either way, it is time to look again.
                let _ = tokio::join!(sleep(rest), due);
            }
            Err(error) => {
                tracing::warn!(%error, "reconcile failed; trying again");
                sleep(backoff.after_failure().max(rest)).await;
            }
        }
    }
}
