//! The pods that match each `podNonInterruptLabels`, by node.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use nodewright_types::selector;

use super::{Due, World, rollout::Rollout};
use crate::{
    hold::Cause,
    observed::{Name, NodeView, Workload},
};

#[derive(Clone, Debug, Default)]
pub(super) struct Protected {
    id: u64,
    is_listed: bool,
    by_node: BTreeMap<Name, Vec<ProtectedPod>>,
}

/// The little that is kept of a protected pod.
#[derive(Clone, Debug, PartialEq)]
pub struct ProtectedPod {
    /// `namespace/name`.
    path: Name,
    pub(super) created: Timestamp,
}

impl ProtectedPod {
    pub(crate) fn cause(&self, node: &Name) -> Cause {
        Cause::ProtectedPod { node: node.clone(), pod: self.path.clone() }
    }
}

impl World {
    /// The label queries whose pods must be fed in before anything is drained. A query that returns after falling out
    /// of use has a new number, and must be listed again.
    pub fn protection_queries(&self) -> impl Iterator<Item = (u64, &str)> {
        self.protected.iter().map(|(query, protected)| (protected.id, query.as_str()))
    }

    pub(super) fn follow_protection_queries(&mut self) {
        let queries: BTreeSet<_> = self.rollouts.iter().filter_map(|it| it.desired.protection_query.clone()).collect();
        self.protected.retain(|query, _| queries.contains(query));
        for query in queries {
            self.queries_so_far += 1;
            self.protected.entry(query).or_insert(Protected { id: self.queries_so_far, ..Protected::default() });
        }
    }

    /// Where a pod that matches a query counts, if it does.
    pub fn as_protected(&self, pod: &Workload) -> Option<(Name, ProtectedPod)> {
        let counts = !(pod.finished || pod.node.is_empty() || pod.is_package_pod(&self.settings.namespace));
        counts.then(|| (pod.node.clone(), ProtectedPod { path: pod.path().into(), created: pod.created }))
    }

    /// Takes in all of a query's pods.
    pub fn list_protected(&mut self, query: &str, pods: impl IntoIterator<Item = (Name, ProtectedPod)>) {
        let Some(protected) = self.protected.get_mut(query) else { return };
        *protected = Protected { id: protected.id, is_listed: true, by_node: BTreeMap::new() };
        for (node, pod) in pods {
            protected.by_node.entry(node).or_default().push(pod);
        }
        self.wake_all();
    }

    /// Takes in a pod that matches a query.
    pub fn observe_protected(&mut self, query: &str, pod: &Workload) {
        self.set_protected(query, pod, self.as_protected(pod).map(|(_, pod)| pod));
    }

    /// It was deleted, or no longer matches.
    pub fn forget_protected(&mut self, query: &str, pod: &Workload) {
        self.set_protected(query, pod, None);
    }

    fn set_protected(&mut self, query: &str, pod: &Workload, new: Option<ProtectedPod>) {
        let Some(by_node) = self.protected.get_mut(query).map(|protected| &mut protected.by_node) else { return };
        let (path, pods) = (Name::from(pod.path()), by_node.entry(pod.node.clone()).or_default());
        let is_same = pods.iter().find(|known| known.path == path) == new.as_ref();
        if !is_same {
            pods.retain(|known| known.path != path);
            pods.extend(new);
        }
        if pods.is_empty() {
            by_node.remove(&pod.node);
        }
        if !is_same {
            let users = self.rollouts.iter_mut().filter(|it| it.desired.protection_query.as_deref() == Some(query));
            users.for_each(|rollout| protection_changed(rollout, &pod.node, &mut self.due));
        }
    }

    /// A node that gains or loses its labels moves its protected pods between domains, whether it is selected or not.
    pub(super) fn follow_protected_node(&mut self, node: &Name) {
        for index in 0..self.rollouts.len() {
            if self.protected_on(&self.rollouts[index], node).is_some() {
                protection_changed(&mut self.rollouts[index], node, &mut self.due);
            }
        }
    }

    /// The oldest pod on the node that this NodeWright must not disturb.
    pub(crate) fn protected_on(&self, rollout: &Rollout, node: &str) -> Option<&ProtectedPod> {
        oldest(self.protected_by_node(rollout)?.get(node)?)
    }

    /// Whether the pod must end by itself before this NodeWright drains its node.
    pub(crate) fn is_protected(&self, rollout: &Rollout, pod: &Workload) -> bool {
        let labels = &rollout.desired.spec.pod_non_interrupt_labels;
        let counts = !pod.finished && !pod.is_package_pod(&self.settings.namespace);
        counts && !selector::is_empty(labels) && selector::matches(labels, |key| pod.labels.get(key))
    }

    /// A protected pod in each domain that has one. Every node with the label counts, even one that is ignored or not
    /// selected: its job dies with its rack-mates all the same.
    pub(crate) fn protected_domains<'a>(&'a self, rollout: &'a Rollout) -> BTreeMap<&'a str, Cause> {
        let mut found = BTreeMap::new();
        let Some(key) = rollout.desired.spec.topology_key() else { return found };
        for (node, pods) in self.protected_by_node(rollout).into_iter().flatten() {
            let granted = rollout.summary(node).and_then(|summary| summary.placement.domain.as_deref());
            let domains = granted.into_iter().chain(self.node(node).and_then(|node| node.labels.get(key)));
            for (domain, pod) in domains.filter_map(|domain| Some((domain, oldest(pods)?))) {
                found.entry(domain).or_insert_with(|| pod.cause(node));
            }
        }
        found
    }

    /// A protected pod on the node, in the domain that it was granted in, or in the one that its label gives it now.
    pub(crate) fn protected_around(&self, rollout: &Rollout, node: &NodeView, granted: Option<&str>) -> Option<Cause> {
        self.protected_on(rollout, &node.name).map(|pod| pod.cause(&node.name)).or_else(|| {
            let mut protected = self.protected_domains(rollout);
            granted
                .into_iter()
                .chain(rollout.desired.domain_of(node).map(|it| &**it))
                .find_map(|it| protected.remove(it))
        })
    }

    pub(crate) fn knows_protected(&self, rollout: &Rollout) -> bool {
        let query = rollout.desired.protection_query.as_ref();
        query.and_then(|query| self.protected.get(query)).is_none_or(|protected| protected.is_listed)
    }

    fn protected_by_node(&self, rollout: &Rollout) -> Option<&BTreeMap<Name, Vec<ProtectedPod>>> {
        Some(&self.protected.get(rollout.desired.protection_query.as_ref()?)?.by_node)
    }
}

fn protection_changed(rollout: &mut Rollout, node: &Name, due: &mut Due) {
    if rollout.is_complete() {
        return;
    }
    rollout.allocation_due = true;
    due.node_wrights.insert(rollout.desired.name.clone());
    if rollout.desired.spec.topology_key().is_some() {
        let holders = rollout.summaries().filter(|(_, summary)| summary.has_drain_slot());
        due.nodes.extend(holders.map(|(name, _)| name.clone()));
    } else if rollout.summary(node).is_some_and(|summary| summary.is_engaged()) {
        due.nodes.insert(node.clone());
    }
}

fn oldest(pods: &[ProtectedPod]) -> Option<&ProtectedPod> {
    pods.iter().min_by_key(|pod| (pod.created, &pod.path))
}
