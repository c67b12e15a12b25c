//! What keeps workloads off a node, whichever NodeWright it comes from.

use nodewright_types::{keys, taint};

use super::reason::Reason;
use crate::{
    observed::NodeView,
    summary::NodeSummary,
    world::{Rollout, World},
};

type Members<'a> = [(&'a Rollout, &'a NodeSummary)];

pub(super) fn of(world: &World, node: &NodeView, members: &Members) -> Vec<Reason> {
    let notes = [not_ready(node), runtime_required_taint(world, node, members), cordon(world, node, members)];
    notes.into_iter().flatten().collect()
}

fn not_ready(node: &NodeView) -> Option<Reason> {
    let reason = Reason::new("NodeNotReady", "not Ready").to("look at the node", &["describe", "node", &node.name]);
    match () {
        () if node.is_ready() => None,
        () if node.is_silent() => {
            Some(reason.since(node.reported_at("Ready")).detail("its kubelet has stopped reporting"))
        }
        () => Some(reason),
    }
}

fn runtime_required_taint(world: &World, node: &NodeView, members: &Members) -> Option<Reason> {
    let found = node.taints.iter().find(|it| world.settings.is_runtime_required(it))?;
    let reason = Reason::new("RuntimeRequiredTaint", format!("the taint {} keeps workloads off", taint::format(found)));
    let gating = members.iter().filter(|(it, summary)| it.desired.spec.runtime_required && summary.placement.selected);
    Some(match gating.map(|(rollout, _)| rollout.name()).collect::<Vec<_>>().as_slice() {
        [] => reason
            .detail("no NodeWright with runtimeRequired selects this node, so nothing will remove it")
            .to("remove it", &["taint", "node", &node.name, &format!("{}:{}-", found.key, found.effect)]),
        names => reason.detail(&format!("it goes once these are complete here: {}", names.join(", "))),
    })
}

fn cordon(world: &World, node: &NodeView, members: &Members) -> Option<Reason> {
    let owners = || members.iter().filter(|(_, summary)| summary.lifecycle.cordon);
    let summary = match () {
        () if !node.unschedulable => return None,
        () if node.annotations.contains(keys::RUNTIME_REQUIRED_CORDON) => "cordoned by runtimeRequiredCordonAfter",
        () if owners().next().is_some() => {
            let names: Vec<_> = owners().map(|(rollout, _)| rollout.name()).collect();
            let since = owners().filter_map(|(_, summary)| summary.cordoned_since(node)).min();
            return Some(Reason::new("Cordoned", format!("cordoned for NodeWright {}", names.join(", "))).since(since));
        }
        () => "cordoned by someone else",
    };
    let reason = Reason::new("Cordon", summary).to("look at the node", &["describe", "node", &node.name]);
    if let Some(mark) = world.settings.claim_on(node) {
        return Some(
            reason.detail(&format!("another operator has claimed it, with {mark}, and lifts the cordon itself")),
        );
    }
    let reason = reason.detail("the operator never lifts this cordon");
    // Lifting it under a drain would only let pods in to be evicted.
    let is_at_work = members.iter().any(|(_, summary)| summary.is_engaged());
    Some(if is_at_work { reason } else { reason.to("lift it", &["uncordon", &node.name]) })
}
