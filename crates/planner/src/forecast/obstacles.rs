//! The pods that would hold up a drain.

use std::collections::BTreeSet;

use k8s_openapi::{api::policy::v1::PodDisruptionBudget, apimachinery::pkg::apis::meta::v1::LabelSelector};
use nodewright_types::selector;
use serde::Serialize;

use crate::{
    ledger::BlockerReason,
    node::{Verdict, is_protected, verdict},
    observed::Workload,
    work::Need,
    world::{Rollout, World},
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct BlockingPod {
    pub node: String,
    /// `namespace/name`.
    pub pod: String,
    #[serde(rename = "reason")]
    pub obstacle: Obstacle,
    /// The PodDisruptionBudget's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub budget: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Obstacle {
    ProtectedPod,
    UnmanagedPod,
    EmptyDirData,
    PodDisruptionBudget,
}

/// A PodDisruptionBudget that allows no eviction at present.
#[derive(Clone, Debug, PartialEq)]
pub struct DisruptionBudget {
    namespace: String,
    name: String,
    selector: LabelSelector,
}

impl DisruptionBudget {
    /// `None` for one that has room, or that selects nothing.
    pub fn if_exhausted(budget: PodDisruptionBudget) -> Option<Self> {
        let allowed = budget.status.map_or(0, |status| status.disruptions_allowed);
        let selector = budget.spec?.selector.filter(|_| allowed <= 0)?;
        Some(Self { namespace: budget.metadata.namespace?, name: budget.metadata.name?, selector })
    }

    fn covers(&self, pod: &Workload) -> bool {
        self.namespace == pod.namespace && selector::matches(&self.selector, |key| pod.labels.get(key))
    }
}

pub(super) fn find(
    world: &World,
    rollout: &Rollout,
    workloads: &[Workload],
    budgets: &[DisruptionBudget],
) -> Vec<BlockingPod> {
    let (spec, namespace) = (&rollout.resource.spec, &world.settings.namespace);
    let drained: Vec<_> = rollout.members().filter(|(_, it)| it.need == Need::Drain && !it.is_barred()).collect();
    if drained.is_empty() || rollout.resource.is_halted() {
        return Vec::new();
    }
    let nodes: BTreeSet<&str> = drained.iter().map(|(node, _)| &***node).collect();
    let domains: BTreeSet<&str> = drained.iter().filter_map(|(_, standing)| standing.domain.as_deref()).collect();
    let is_in_a_domain = |node: &str| {
        let domain = spec.topology_key().and_then(|key| world.node(node)?.labels.get(key));
        domain.is_some_and(|domain| domains.contains(domain))
    };

    let drain = spec.drain();
    let blocking = |pod: &Workload| {
        let is_drained = nodes.contains(&*pod.node);
        let (obstacle, budget) = match verdict(pod, &drain, namespace) {
            _ if is_protected(pod, spec, namespace) && (is_drained || is_in_a_domain(&pod.node)) => {
                (Obstacle::ProtectedPod, None)
            }
            _ if !is_drained => return None,
            Verdict::Block(BlockerReason::EmptyDirData) => (Obstacle::EmptyDirData, None),
            Verdict::Block(_) => (Obstacle::UnmanagedPod, None),
            Verdict::Evict if !drain.disable_eviction => {
                (Obstacle::PodDisruptionBudget, Some(budgets.iter().find(|budget| budget.covers(pod))?.name.clone()))
            }
            Verdict::Evict | Verdict::Await | Verdict::Leave => return None,
        };
        Some(BlockingPod { node: pod.node.to_string(), pod: pod.path(), obstacle, budget })
    };
    let mut found: Vec<_> = workloads.iter().filter_map(blocking).collect();
    found.sort();
    found
}
