//! Control-plane and etcd nodes are changed last, and one at a time across all NodeWrights.

use crate::{
    hold::Cause,
    observed::{Name, NodeView},
    summary::NodeSummary,
    world::{Member, Rollout, World},
};

/// Another control-plane node that is down, or promised to a change.
pub(super) fn another_is_out<'a>(world: &'a World, mine: &str) -> Option<&'a Name> {
    let is_taken = |node: &NodeView, rollout: &Rollout| {
        let is_ours =
            |it: &NodeSummary| it.lifecycle.slot.is_some() || it.has_begun() || it.lifecycle.casualty.is_some();
        rollout.summary(&node.name).is_some_and(is_ours)
            || rollout.grant(&node.name).is_some_and(|it| it.slot.is_some())
    };
    // In a new cluster none is Ready before its packages are in, and then none has anything to lose.
    let is_up = world.node(mine).is_some_and(NodeView::is_ready);
    let is_out = |node: &&NodeView| (is_up && !node.is_ready()) || world.rollouts().iter().any(|it| is_taken(node, it));
    world.nodes().filter(|node| *node.name != *mine && node.is_control_plane()).find(is_out).map(|node| &node.name)
}

/// `granted` is the one that this round has given a slot already.
pub(super) fn check(world: &World, rollout: &Rollout, node: &Name, granted: Option<&Name>) -> Result<(), Cause> {
    // A worker that needs a person holds nobody.
    let is_stuck = |it: &NodeSummary| it.lifecycle.failed || it.is_barred() || it.lifecycle.lacks_room;
    let has_yet_to_go = |(name, it): Member| {
        let is_to_go = it.wants_slot() || it.lifecycle.slot.is_some();
        let waits_on_stuck = || world.ahead(rollout, name).any(|earlier| earlier.summary(name).is_some_and(is_stuck));
        !it.placement.is_control_plane && is_to_go && !is_stuck(it) && !waits_on_stuck()
    };
    if !rollout.summary(node).is_some_and(NodeSummary::has_begun) && rollout.members().any(has_yet_to_go) {
        return Err(Cause::WorkersFirst);
    }
    for other in world.rollouts() {
        let mut lost = other.checkpoint.lost.iter().filter(|(name, it)| it.holds_control_plane() && **name != **node);
        if let Some((name, _)) = lost.next() {
            return Err(Cause::ControlPlaneLost { node: name.as_str().into(), name: other.desired.name.clone() });
        }
    }
    granted
        .or_else(|| another_is_out(world, node))
        .map_or(Ok(()), |node| Err(Cause::ControlPlaneOut { node: node.clone() }))
}
