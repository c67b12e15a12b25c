//! Package Pods by node, and which finished ones to let go.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::World;
use crate::{
    observed::{Name, PackagePod, is_older},
    time,
};

/// Succeeded Pods are kept for their logs, but not so many that they weigh on the API server.
const MAX_SUCCEEDED: usize = 1000;

#[derive(Clone, Debug, Default)]
pub(super) struct Pods {
    by_node: BTreeMap<Name, Vec<PackagePod>>,
    /// The newest version that the watch has delivered.
    watched_through: String,
    lists: u64,
    /// Whether a quota has refused a Pod since the last sweep.
    pub is_quota_full: bool,
}

/// Pods that no node's plan needs any more.
#[derive(Debug, Default)]
pub struct Expired<'a> {
    /// To delete now.
    pub pods: Vec<&'a PackagePod>,
    /// When the next one expires.
    pub next: Option<Timestamp>,
}

impl World {
    /// Our package Pods on a node.
    pub fn pods_on(&self, node: &str) -> &[PackagePod] {
        self.pods.by_node.get(node).map_or(&[], Vec::as_slice)
    }

    /// All our package Pods.
    pub fn pods(&self) -> impl Iterator<Item = &PackagePod> {
        self.pods.by_node.values().flatten()
    }

    /// Takes in a package Pod from a list or a watch.
    pub fn observe_pod(&mut self, pod: PackagePod) {
        self.advance_pod_watch(&pod);
        self.store_pod(pod);
    }

    /// Takes in a reply, unless the watch is past it and may have seen the Pod deleted.
    pub(crate) fn refresh_pod(&mut self, pod: PackagePod) {
        if is_older(&self.pods.watched_through, &pod.resource_version) {
            self.store_pod(pod);
        }
    }

    /// Counts finished lists. A reply to a request from before one is void: no watch would report that Pod's deletion.
    pub fn pod_lists(&self) -> u64 {
        self.pods.lists
    }

    /// Forgets the Pods that a list did not show.
    pub fn retain_pods(&mut self, is_listed: impl Fn(&str) -> bool) {
        self.pods.lists += 1;
        for pod in self.pods().filter(|pod| !is_listed(&pod.name)).cloned().collect::<Vec<_>>() {
            self.forget_pod(&pod);
        }
    }

    /// It was deleted.
    pub fn forget_pod(&mut self, pod: &PackagePod) {
        self.advance_pod_watch(pod);
        let Some(pods) = self.pods.by_node.get_mut(&pod.node) else { return };
        pods.retain(|known| known.uid != pod.uid);
        if pods.is_empty() {
            self.pods.by_node.remove(&pod.node);
        }
        self.due.nodes.insert(pod.node.clone());
    }

    /// Notes a delete that was accepted, so that it is not sent again before the watch shows it.
    pub(crate) fn note_pod_deleted(&mut self, node: &str, uid: &str) {
        let pods = self.pods.by_node.get_mut(node).into_iter().flatten();
        for pod in pods.filter(|pod| pod.uid == uid) {
            pod.terminating = true;
            // The watch will bring no news, and on a node that is down the Pod stays like this.
            self.due.nodes.extend((!pod.is_finished()).then(|| pod.node.clone()));
        }
    }

    fn advance_pod_watch(&mut self, pod: &PackagePod) {
        if is_older(&self.pods.watched_through, &pod.resource_version) {
            self.pods.watched_through.clone_from(&pod.resource_version);
        }
    }

    fn store_pod(&mut self, mut pod: PackagePod) {
        // It only shares a label with package Pods, and must not hold up the node.
        if pod.package.is_empty() {
            return;
        }
        let pods = self.pods.by_node.entry(pod.node.clone()).or_default();
        let node = pod.node.clone();
        match pods.iter_mut().find(|known| known.name == pod.name) {
            Some(known) if is_older(&pod.resource_version, &known.resource_version) => return,
            Some(known) => {
                known.resource_version.clone_from(&pod.resource_version);
                pod.terminating |= known.terminating && known.uid == pod.uid;
                if *known == pod {
                    return;
                }
                *known = pod;
            }
            None => {
                pods.reserve_exact(1);
                pods.push(pod);
            }
        }
        self.due.nodes.insert(node);
    }

    /// The finished Pods have been told to give way.
    pub(crate) fn note_sweep(&mut self) {
        self.pods.is_quota_full = false;
    }

    /// Succeeded Pods that are past their time or their number or fill a quota, and Pods whose node is gone.
    pub fn expired_pods(&self, now: Timestamp) -> Expired<'_> {
        let mut expired = Expired::default();
        let mut succeeded = Vec::new();
        for pod in self.pods().filter(|pod| !pod.terminating) {
            let Some((run, _)) = pod.run else { continue };
            let summary = self.rollout(&pod.node_wright).and_then(|rollout| rollout.summary(&pod.node));
            let is_needed = summary.is_some_and(|it| it.is_unreadable() || it.runs.contains(&run));
            if self.node(&pod.node).is_none() {
                expired.pods.push(pod);
            } else if pod.has_succeeded() && !is_needed {
                succeeded.push((time::after(pod.finished_at(), self.settings.succeeded_pod_ttl), pod));
            }
        }
        succeeded.sort_by_key(|(expiry, _)| *expiry);
        let stale = succeeded.partition_point(|(expiry, _)| *expiry <= now || self.pods.is_quota_full);
        let (gone, kept) = succeeded.split_at(stale.max(succeeded.len().saturating_sub(MAX_SUCCEEDED)));
        expired.pods.extend(gone.iter().map(|(_, pod)| *pod));
        expired.next = kept.first().map(|(expiry, _)| *expiry);
        expired
    }
}
