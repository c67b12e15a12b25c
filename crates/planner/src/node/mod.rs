//! The plan for one node, covering every NodeWright on it.

mod attempts;
mod cleanup;
mod drain;
mod gate;
mod interrupt;
mod marks;
mod patch;
mod plan;
mod reapply;
mod service;
mod slot;
mod stages;
mod visit;
mod writing;

use std::collections::BTreeSet;

use jiff::Timestamp;
use nodewright_types::keys::{self, NodeCondition as ConditionKey, NodeKey, Prefix};

pub(crate) use cleanup::owes_uninstall;
pub use drain::{Verdict, is_protected, verdict};
pub(crate) use marks::awaits_taint_removal;
pub(crate) use patch::Draft;
pub use patch::{NodeCondition, NodePatch};
pub use plan::{Eviction, Launch, NodePlan, PodRef, Timing};
pub(crate) use visit::Visit;
pub(crate) use writing::is_at_rest;

use crate::{
    observed::{NodeView, ResourceView, Workload},
    resource::Resource,
    standing::Standing,
    world::{Rollout, World},
};

/// `workloads` are all the pods on the node, if they are at hand. A plan that needs them says so.
pub fn plan_node(world: &World, name: &str, workloads: Option<&[Workload]>, now: Timestamp) -> NodePlan {
    let Some(node) = world.node(name) else { return NodePlan::default() };
    let vanished = vanished(world, node);
    let mut pass = Pass {
        world,
        node,
        workloads,
        now,
        draft: Draft::new(node, now),
        plan: NodePlan::default(),
        visited: Vec::new(),
    };
    pass.gate_new_node();
    crate::legacy::takeover::carry_shared_keys(&mut pass);
    pass.drop_lifted_runtime_cordon();
    let is_involved = |rollout: &&Rollout| rollout.standing(name).is_some() || rollout.grant(name).is_some();
    for rollout in vanished.iter().chain(world.rollouts().iter().filter(is_involved)) {
        let standing = visit::visit(&mut pass, rollout);
        pass.visited.push((rollout, standing));
    }
    pass.lift_runtime_required_taint();
    pass.label_across_resources();
    pass.guard_against_scale_down();
    pass.stay_touched();
    pass.delete_ownerless_pods();
    NodePlan { patch: pass.draft.into_patch(), ..pass.plan }
}

/// The state that the visits to one node share.
pub(crate) struct Pass<'a> {
    pub world: &'a World,
    pub node: &'a NodeView,
    pub workloads: Option<&'a [Workload]>,
    pub now: Timestamp,
    pub draft: Draft<'a>,
    pub plan: NodePlan,
    /// Each NodeWright so far, with its standing once the patch is stored.
    visited: Vec<(&'a Rollout, Standing)>,
}

impl Pass<'_> {
    /// The standings of the node's other NodeWrights, as far as this plan has got.
    fn others<'s>(&'s self, mine: &'s Rollout) -> impl Iterator<Item = &'s Standing> {
        let others = self.world.rollouts().iter().filter(|it| it.name() != mine.name() && it.resource.fault.is_none());
        others.filter_map(|other| {
            let planned = self.visited.iter().find(|(visited, _)| visited.name() == other.name());
            planned.map(|(_, standing)| standing).or_else(|| other.standing(&self.node.name))
        })
    }

    fn delete_ownerless_pods(&mut self) {
        let is_visited = |resource: &str| self.visited.iter().any(|(rollout, _)| rollout.name() == resource);
        let pods = self.world.pods_on(&self.node.name).iter();
        let ownerless =
            pods.filter(|it| it.run.is_some() && !it.terminating && !it.has_succeeded() && !is_visited(&it.resource));
        self.plan.deletions.extend(ownerless.map(PodRef::from));
    }
}

/// NodeWrights that went away without their finalizer running, and left their marks on this node.
fn vanished(world: &World, node: &NodeView) -> Vec<Rollout> {
    let has = |key: fn(&str) -> String, resource: &str| node.annotations.contains(&key(resource));
    let recorded = node.annotations.keys().filter_map(|key| match NodeKey::parse(key)? {
        (Prefix::Current, NodeKey::Status | NodeKey::Cordon, resource) => {
            Some(resource).filter(|it| has(keys::record, it))
        }
        _ => None,
    });
    let conditions_only = node.conditions.keys().filter_map(|type_| match ConditionKey::parse(type_)? {
        (Prefix::Current, _, resource) => Some(resource).filter(|it| !has(keys::status, it)),
        _ => None,
    });
    let names: BTreeSet<_> = recorded.chain(conditions_only).filter(|name| world.rollout(name).is_none()).collect();
    names
        .into_iter()
        .map(|name| Rollout::new(Resource::vanished(name, &world.settings), ResourceView::default()))
        .collect()
}
