//! Grants slots and queues whatever has become due.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::time::{Instant, sleep, timeout};

use super::{Engine, node, queue::Queue, resource, until, workloads::ProtectedWatches};

const NODES_AT_ONCE: u16 = 16;
const RESOURCES_AT_ONCE: u16 = 4;

/// A round rests for this many times as long as it took, which caps its share of a core on a large cluster.
const REST_FACTOR: u32 = 10;
/// Lets a burst of events, such as a Pod's last two statuses, become one plan.
const SHORTEST_REST: Duration = Duration::from_millis(5);

pub(super) async fn run(engine: &Arc<Engine>) {
    let (mut nodes, node_workers) = Queue::new(engine, "node", NODES_AT_ONCE, node::reconcile);
    let (mut resources, resource_workers) = Queue::new(engine, "nodewright", RESOURCES_AT_ONCE, resource::reconcile);
    let rounds = async {
        let mut protected = ProtectedWatches::default();
        let mut resync_at = Instant::now();
        loop {
            let started = Instant::now();
            let allocate_at = {
                let mut world = engine.world.lock();
                if started >= resync_at {
                    world.wake_all();
                    resync_at = started + engine.settings.resync_interval.unsigned_abs();
                }
                protected.follow(engine, &world);
                let allocate_at = world.allocate(Timestamp::now());
                let due = world.take_due();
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
                for name in due.resources {
                    if world.rollout(&name).is_some() {
                        resources.wake(&name);
                    } else {
                        resources.forget(&name);
                        engine.next_report.lock().remove(&name);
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
    tokio::join!(rounds, node_workers, resource_workers);
}
