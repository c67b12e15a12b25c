//! The plan for one node, covering every NodeWright on it.
//!
//! Each NodeWright's part is planned in `member.rs`, by the step of its phase in `phases.rs`. What a step may wait for
//! is in `gates.rs`. The cordon is the node's, and belongs to `outage.rs`.

mod attempts;
mod casualty;
mod checks;
mod cleanup;
mod context;
mod drain;
mod emptiness;
mod gates;
mod health;
mod history;
mod interrupt;
mod maintenance;
mod marks;
mod member;
mod outage;
mod phases;
mod plan;
mod preflight;
mod reboots;
mod retry;
mod sharing;
mod slot;
mod stages;
mod test;

use std::collections::BTreeSet;

use jiff::Timestamp;
use nodewright_types::keys::{self, NodeCondition, NodeKey, Prefix};

use self::outage::Outage;
pub(crate) use self::outage::guard_against_scale_down;
pub use self::{
    drain::{Verdict, verdict},
    plan::{Eviction, NewPod, NodePlan, PodRef, Timing},
    retry::retry,
};
use crate::{
    desired::Desired,
    observed::{NodeView, NodeWrightView, Workload},
    patch::Draft,
    world::{Rollout, World},
};

pub(crate) fn plan(world: &World, name: &str, workloads: Option<&[Workload]>, now: Timestamp) -> NodePlan {
    let Some(node) = world.node(name) else { return NodePlan::default() };
    let vanished = vanished(world, node);
    let is_involved = |rollout: &&Rollout| rollout.summary(name).is_some() || rollout.grant(name).is_some();
    let mut outage = Outage::new(node, vanished.iter().chain(world.rollouts().iter().filter(is_involved)));
    let (mut draft, mut plan) = (Draft::new(node, now), NodePlan::default());

    marks::taint_new_node(world, node, &mut draft);
    marks::drop_lifted_runtime_cordon(node, &mut draft);
    for rollout in outage.rollouts() {
        let context =
            context::Context { world, node, workloads, now, rollout, desired: &rollout.desired, outage: &outage };
        if let Some(summary) = member::plan(&context, &mut draft, &mut plan) {
            outage.update(rollout, summary);
        }
    }
    marks::lift_runtime_required_taint(world, node, &outage, &mut draft);
    marks::let_auto_taint_give_way(world, node, &outage, &mut draft, &mut plan);
    marks::label_across_node_wrights(node, &outage, &mut draft, now);
    guard_against_scale_down(&mut draft, outage.members().any(|(_, summary)| summary.lifecycle.cordon));
    maintenance::publish(node, &outage, &mut draft);
    marks::stay_touched(node, &mut draft);

    let is_ownerless = |name: &str| outage.members().all(|(rollout, _)| rollout.name() != name);
    let pods = world.pods_on(name).iter().filter(|pod| pod.run.is_some() && !pod.terminating && !pod.has_succeeded());
    plan.deletions.extend(pods.filter(|pod| is_ownerless(&pod.node_wright)).map(PodRef::from));
    NodePlan { patch: draft.into_patch(), ..plan }
}

/// NodeWrights that went away without their finalizer running, and left their marks on this node.
pub(crate) fn vanished(world: &World, node: &NodeView) -> Vec<Rollout> {
    let has = |key: fn(&str) -> String, name: &str| node.annotations.contains(&key(name));
    let recorded = node.annotations.keys().filter_map(|key| match NodeKey::parse(key)? {
        (Prefix::Current, NodeKey::Status | NodeKey::Cordon, name) if has(keys::record, name) => Some(name),
        _ => None,
    });
    let conditions_only = node.conditions.keys().filter_map(|type_| match NodeCondition::parse(type_)? {
        (Prefix::Current, _, name) if !has(keys::status, name) => Some(name),
        _ => None,
    });
    let names: BTreeSet<_> = recorded.chain(conditions_only).filter(|name| world.rollout(name).is_none()).collect();
    let stand_in = |name| Rollout::new(Desired::vanished(name, world.settings.clone()), NodeWrightView::default());
    names.into_iter().map(stand_in).collect()
}
