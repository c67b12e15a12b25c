//! What keeps a topology domain from going down together.

use std::collections::HashMap;

use super::Wait;
use crate::{
    observed::Name,
    work::Need,
    world::{Rollout, World},
};

/// A protected pod in each domain that has one. Every node with the label counts, even one that is ignored or not
/// selected: its job dies with its rack-mates all the same.
pub(crate) fn protected<'a>(world: &'a World, rollout: &'a Rollout) -> HashMap<&'a str, Wait> {
    let mut found = HashMap::new();
    let Some(key) = rollout.resource.spec.topology_key() else { return found };
    for (node, pod) in world.protected_nodes(rollout) {
        let granted = rollout.standing(node).and_then(|standing| standing.domain.as_deref());
        for domain in granted.into_iter().chain(world.node(node).and_then(|node| node.labels.get(key))) {
            found
                .entry(domain)
                .or_insert_with(|| Wait::ProtectedPod { node: node.clone(), pod: pod.path.as_str().into() });
        }
    }
    found
}

/// A member with work that it cannot start.
pub(crate) fn unready_member(world: &World, rollout: &Rollout, domain: &str) -> Option<Wait> {
    let mut with_work = rollout.domain(domain).filter(|(_, member)| member.need != Need::Nothing && !member.begun);
    with_work.find_map(|(node, member)| match (&member.untolerated, world.held_by(rollout, node)) {
        (Some(taint), _) => Some(Wait::MateTainted { node: node.clone(), taint: Name::from(&**taint) }),
        (None, Some(earlier)) => Some(Wait::MateHeld { node: node.clone(), by: earlier.resource.name.clone() }),
        (None, None) => None,
    })
}
