//! How long nodes are out of service.

use std::collections::HashMap;
use std::time::Instant;

use futures::StreamExt;
use k8s_openapi::api::core::v1::Node;
use k8s_tests::prelude::*;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, ResourceExt};

#[derive(Default)]
pub struct Cordons {
    since: HashMap<String, Instant>,
    /// Summed over the nodes.
    pub total: Duration,
    pub most_at_once: usize,
}

impl Cordons {
    /// Watches the nodes while `work` runs.
    pub fn during(client: Client, work: impl FnOnce()) -> Self {
        let mut cordons = Self::default();
        let nodes = watcher(Api::<Node>::all(client), watcher::Config::default()).default_backoff().applied_objects();
        std::thread::scope(|scope| {
            let (_until_done, done) = tokio::sync::oneshot::channel::<()>();
            scope.spawn(|| {
                // The last uncordon may reach the watch after the work has seen its end.
                let late = async {
                    done.await.ok();
                    tokio::time::sleep(Duration::from_secs(1)).await
                };
                let mut changes = std::pin::pin!(nodes.take_until(late));
                while let Some(change) = block_on(changes.next()) {
                    change.iter().for_each(|node| cordons.observe(node));
                }
            });
            work();
        });
        assert!(cordons.since.is_empty(), "nodes were left cordoned");
        cordons
    }

    fn observe(&mut self, node: &Node) {
        if is_cordoned(node) {
            self.since.entry(node.name_any()).or_insert_with(Instant::now);
            self.most_at_once = self.most_at_once.max(self.since.len());
        } else if let Some(since) = self.since.remove(&node.name_any()) {
            self.total += since.elapsed();
        }
    }
}

pub fn is_cordoned(node: &Node) -> bool {
    node.spec.as_ref().and_then(|spec| spec.unschedulable) == Some(true)
}
