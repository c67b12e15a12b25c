//! The second count, made before a node's first eviction.

use super::{
    census::{Census, Unit},
    control_plane,
    fleet::Fleet,
};
use crate::{
    observed::Name,
    summary::NodeSummary,
    world::{Rollout, World},
};

/// Whether the slot is more than the budget or the fleet's ceiling allows by now. The latest grants give way first.
pub(crate) fn is_surplus(world: &World, rollout: &Rollout, node: &Name, summary: &NodeSummary) -> bool {
    let Some(slot) = summary.lifecycle.slot.as_deref() else { return true };
    let census = Census::of(rollout);
    let count = &census.compartments[census.compartment_of(summary, Some(slot))];
    let unit = Unit::of(node, summary);
    let Some(mine) = count.units.get(&unit) else { return true };
    // A slot that did not count at its grant queues behind all that did.
    let place = (!mine.begun, if mine.counted { mine.granted } else { u64::MAX }, unit);
    let ahead = count.units.iter().filter(|(other, it)| it.counted && (!it.begun, it.granted, **other) < place);
    (count.limits(slot) && ahead.count() >= count.ceiling())
        || !Fleet::still_fits(world, rollout, unit)
        || (summary.placement.is_control_plane && control_plane::another_is_out(world, node).is_some())
}
