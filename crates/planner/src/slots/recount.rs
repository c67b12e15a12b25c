//! The second count, made before a node's first eviction.

use super::{
    census::{Census, Unit},
    fleet::Fleet,
};
use crate::{
    observed::Name,
    record::Slot,
    standing::Standing,
    world::{Rollout, World},
};

/// Whether the slot is more than the budget or the fleet's ceiling allows by now. The latest grants give way first.
pub(crate) fn is_surplus(world: &World, rollout: &Rollout, node: &Name, standing: &Standing, slot: &Slot) -> bool {
    let census = Census::of(rollout);
    let part = &census.parts[census.part_of(standing, Some(slot))];
    let unit = Unit::of(node, standing);
    let Some(mine) = part.units.get(&unit) else { return true };
    // A slot that did not count at its grant queues behind all that did.
    let place = (!mine.begun, if mine.counted { mine.granted } else { u64::MAX }, unit);
    let ahead = part.units.iter().filter(|(other, it)| it.counted && (!it.begun, it.granted, **other) < place);
    (part.limits(slot) && ahead.count() >= part.ceiling()) || !Fleet::still_fits(world, rollout, unit)
}
