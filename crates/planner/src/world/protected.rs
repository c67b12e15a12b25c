//! The pods that match each `podNonInterruptLabels`, by node.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::{Due, Rollout, World};
use crate::observed::{Name, Workload};

#[derive(Clone, Debug, Default)]
pub(super) struct Protected {
    id: u64,
    is_listed: bool,
    by_node: BTreeMap<Name, Vec<ProtectedPod>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ProtectedPod {
    /// `namespace/name`.
    pub path: String,
    pub created: Timestamp,
}

impl World {
    /// The label queries whose pods must be fed in before anything is drained. A query that returns after falling out
    /// of use has a new number, and must be listed again.
    pub fn protection_queries(&self) -> impl Iterator<Item = (u64, &str)> {
        self.protected.iter().map(|(query, protected)| (protected.id, query.as_str()))
    }

    pub(super) fn follow_protection_queries(&mut self) {
        let queries: BTreeSet<_> = self.rollouts.iter().filter_map(|it| it.resource.protection_query.clone()).collect();
        self.protected.retain(|query, _| queries.contains(query));
        for query in queries {
            self.queries_so_far += 1;
            self.protected.entry(query).or_insert(Protected { id: self.queries_so_far, ..Protected::default() });
        }
    }

    /// Where a pod that matches a query counts, if it does.
    pub fn as_protected(&self, pod: &Workload) -> Option<(Name, ProtectedPod)> {
        let counts = !(pod.finished || pod.node.is_empty() || pod.is_package_pod(&self.settings.namespace));
        counts.then(|| (pod.node.clone(), ProtectedPod { path: pod.path(), created: pod.created }))
    }

    pub fn list_protected(&mut self, query: &str, pods: impl IntoIterator<Item = (Name, ProtectedPod)>) {
        let Some(protected) = self.protected.get_mut(query) else { return };
        *protected = Protected { id: protected.id, is_listed: true, by_node: BTreeMap::new() };
        for (node, pod) in pods {
            protected.by_node.entry(node).or_default().push(pod);
        }
        self.wake_all();
    }

    pub fn observe_protected(&mut self, query: &str, pod: &Workload) {
        self.set_protected(query, pod, self.as_protected(pod).map(|(_, pod)| pod));
    }

    pub fn forget_protected(&mut self, query: &str, pod: &Workload) {
        self.set_protected(query, pod, None);
    }

    fn set_protected(&mut self, query: &str, pod: &Workload, new: Option<ProtectedPod>) {
        let Some(by_node) = self.protected.get_mut(query).map(|protected| &mut protected.by_node) else { return };
        let (path, pods) = (pod.path(), by_node.entry(pod.node.clone()).or_default());
        let is_same = pods.iter().find(|known| known.path == path) == new.as_ref();
        if !is_same {
            pods.retain(|known| known.path != path);
            pods.extend(new);
        }
        if pods.is_empty() {
            by_node.remove(&pod.node);
        }
        let users = self.rollouts.iter_mut().filter(|it| it.resource.protection_query.as_deref() == Some(query));
        users.filter(|_| !is_same).for_each(|rollout| protection_changed(rollout, &mut self.due));
    }

    /// A node that gains or loses its labels moves its protected pods between domains, whether it is selected or not.
    pub(super) fn follow_protected_node(&mut self, node: &str) {
        for index in 0..self.rollouts.len() {
            if self.protected_on(&self.rollouts[index], node).is_some() {
                protection_changed(&mut self.rollouts[index], &mut self.due);
            }
        }
    }

    /// The oldest pod on the node that this NodeWright must not disturb.
    pub fn protected_on(&self, rollout: &Rollout, node: &str) -> Option<&ProtectedPod> {
        oldest(self.protected_by_node(rollout)?.get(node)?)
    }

    /// Every node with a pod that this NodeWright must not disturb, selected or not.
    pub(crate) fn protected_nodes(&self, rollout: &Rollout) -> impl Iterator<Item = (&Name, &ProtectedPod)> {
        self.protected_by_node(rollout).into_iter().flatten().filter_map(|(node, pods)| Some((node, oldest(pods)?)))
    }

    pub(crate) fn knows_protected(&self, rollout: &Rollout) -> bool {
        let query = rollout.resource.protection_query.as_ref();
        query.and_then(|query| self.protected.get(query)).is_none_or(|protected| protected.is_listed)
    }

    fn protected_by_node(&self, rollout: &Rollout) -> Option<&BTreeMap<Name, Vec<ProtectedPod>>> {
        Some(&self.protected.get(rollout.resource.protection_query.as_ref()?)?.by_node)
    }
}

fn protection_changed(rollout: &mut Rollout, due: &mut Due) {
    if rollout.is_complete() {
        return;
    }
    rollout.allocation_due = true;
    due.resources.insert(rollout.resource.name.clone());
    if rollout.resource.spec.topology_key().is_some() {
        let holders = rollout.standings().filter(|(_, standing)| standing.holds_drain_slot());
        due.nodes.extend(holders.map(|(name, _)| name.clone()));
    }
}

fn oldest(pods: &[ProtectedPod]) -> Option<&ProtectedPod> {
    pods.iter().min_by_key(|pod| (pod.created, &pod.path))
}
