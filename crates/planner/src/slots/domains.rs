//! What keeps a topology domain from going down together.

use crate::{
    hold::Cause,
    observed::NodeView,
    summary::NodeSummary,
    work::Need,
    world::{Rollout, World},
};

/// A member with work that it cannot start.
pub(super) fn unready_member(world: &World, rollout: &Rollout, domain: &str) -> Option<Cause> {
    let mut with_work = rollout.domain(domain).filter(|(_, it)| it.work.need != Need::Nothing && !it.has_begun());
    with_work.find_map(|(node, member)| match (member.untolerated_taint(), world.kept_out_by(rollout, node)) {
        (Some(taint), _) => Some(Cause::MateTainted { node: node.clone(), taint: taint.clone() }),
        (None, Some(earlier)) => Some(Cause::MateBehind { node: node.clone(), by: earlier.desired.name.clone() }),
        (None, None) => None,
    })
}

/// Whether the domain of a node that has a slot can no longer go down as a whole.
pub(crate) fn is_split(world: &World, rollout: &Rollout, node: &NodeView, summary: &NodeSummary) -> bool {
    let domain = summary.placement.domain.as_deref();
    let is_refused = |mate: &str| *mate != *node.name && rollout.wait(mate).is_some() && rollout.grant(mate).is_none();
    domain.is_some_and(|domain| unready_member(world, rollout, domain).is_some())
        || (!summary.is_empty_new() && rollout.mates(summary).any(|(mate, _)| is_refused(mate)))
}
