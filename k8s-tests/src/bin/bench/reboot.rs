//! A rebooting rollout, where what costs money is the time that nodes are out of service.

use std::collections::HashMap;
use std::time::Instant;

use futures::StreamExt;
use k8s_openapi::api::core::v1::Node;
use k8s_tests::prelude::*;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, ResourceExt};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::Options;
use crate::contender::Contender;
use crate::fleet::Fleet;
use crate::table::Figures;

/// Most nodes drain within a second, and one in ten takes five to ten.
fn drain_time(node: usize) -> Option<Duration> {
    let mut random = StdRng::seed_from_u64(node as u64);
    let millis = if random.random_bool(0.1) { 5000..10_000 } else { 200..1000 };
    Some(Duration::from_millis(random.random_range(millis)))
}

#[derive(Default)]
struct Cordons {
    since: HashMap<String, Instant>,
    total: Duration,
    most: usize,
}

impl Cordons {
    fn observe(&mut self, node: &Node) {
        if node.spec.as_ref().and_then(|spec| spec.unschedulable) == Some(true) {
            self.since.entry(node.name_any()).or_insert_with(Instant::now);
            self.most = self.most.max(self.since.len());
        } else if let Some(since) = self.since.remove(&node.name_any()) {
            self.total += since.elapsed();
        }
    }
}

pub fn measure(options: &Options, contender: &Contender, figures: &mut Figures) {
    let fleet = Fleet::start(options, contender, drain_time);
    let mut kernel = package("1.0.0");
    kernel["interrupt"] = json!({"type": "reboot"});
    let spec = json!({"interruptionBudget": {"percent": 10}, "packages": {"kernel": kernel}});

    let mut cordons = Cordons::default();
    let nodes = watcher(Api::<Node>::all(fleet.cluster.client()), watcher::Config::default());
    std::thread::scope(|scope| {
        let (_until_done, done) = tokio::sync::oneshot::channel::<()>();
        scope.spawn(|| {
            let mut changes = std::pin::pin!(nodes.default_backoff().applied_objects().take_until(done));
            while let Some(change) = block_on(changes.next()) {
                change.iter().for_each(|node| cordons.observe(node));
            }
        });
        fleet.roll_out("reboot", &[contender.resource("kernel", spec)], figures);
    });
    assert!(cordons.since.is_empty(), "nodes were left cordoned");
    figures.add("reboot", "cordoned, node-seconds", cordons.total.as_secs_f64());
    figures.add("reboot", "most nodes cordoned at once", cordons.most as f64);
}
