//! What a compartment has left to give in one round: by its budget, its batches and its ramp.

use super::{
    batches,
    census::{CompartmentCount, Unit, UnitState},
};
use crate::{
    hold::Cause,
    observed::{Name, NodeView},
    time,
    world::{Rollout, World},
};

pub(super) struct Room {
    pub name: Name,
    pub ceiling: usize,
    counted: usize,
    /// The places left in the next batch. `None` without a strategy.
    batch: Option<Result<usize, Cause>>,
    ramp: Ramp,
}

/// With no budget, work that needs no drain goes to one unit, then to a tenth, and then to the rest.
struct Ramp {
    /// How many units may have begun. `None` once that many have passed.
    limit: Option<usize>,
    /// A casualty is not among them, so the next unit replaces it.
    begun: usize,
    /// When the canary passed, as a stamp.
    first_passed: Option<u64>,
}

impl Room {
    pub fn new(world: &World, rollout: &Rollout, count: &CompartmentCount) -> Self {
        let name = Name::from(count.compartment.name.as_str());
        let batch = count.compartment.strategy.zip(batches::judge(rollout, count)).map(|(strategy, state)| {
            let is_stored = batches::stored(rollout, &name) == Some(state);
            if state.should_stop {
                Err(Cause::Stopped { compartment: name.clone() })
            } else if !is_stored || count.units.values().any(|unit| unit.active) {
                Err(Cause::Batch { compartment: name.clone() })
            } else {
                // Nodes that wait with a slot are carried into the next batch.
                let carried = count.units_where(|unit| unit.has_slot && !unit.failed);
                Ok(batches::size(&state, &strategy, count).saturating_sub(carried))
            }
        });
        // A deletion leaves no record on the nodes that it is done with, and nothing stops it but the ramp.
        let is_deleting = rollout.desired.deleting;
        let has_passed = |unit: &UnitState| !unit.outstanding && (unit.changed || is_deleting);
        let passed = count.units_where(has_passed);
        // A Node that cannot be written can neither pass nor fail.
        let unwritable = world.patch_refusals().filter_map(|(node, _)| Some(Unit::of(node, rollout.summary(node)?)));
        let unwritable: Vec<_> = unwritable.collect();
        let is_at_work = |unit: &Unit, it: &UnitState| {
            it.outstanding && it.has_slot && (!it.failed || is_deleting) && !unwritable.contains(unit)
        };
        let at_work = count.units.iter().filter(|(unit, it)| is_at_work(unit, it)).count();
        // Nor can a full one. Before any has passed, only a tenth may wait for room, since all may get it at once.
        let full = count.units_where(|unit| unit.lacks_room && unit.has_slot && !unit.failed);
        let full = if passed == 0 { full.min(count.ceiling()) } else { full };
        let ramp = Ramp {
            limit: [1, 1 + count.ceiling()].into_iter().find(|limit| passed < *limit),
            begun: passed + at_work.saturating_sub(full),
            first_passed: count.units.values().filter(|it| has_passed(it)).map(|it| it.ended).min(),
        };
        Self { ceiling: count.ceiling(), counted: count.units_where(|unit| unit.counted), batch, name, ramp }
    }

    pub fn full(&self) -> Cause {
        Cause::Budget { compartment: self.name.clone(), ceiling: self.ceiling }
    }

    pub fn is_overdrawn(&self) -> bool {
        self.counted > self.ceiling
    }

    /// Whether it would have a place, if one unit gave up its slot.
    pub fn is_one_short(&self) -> bool {
        !self.is_overdrawn() && self.batch.as_ref().is_none_or(Result::is_ok)
    }

    pub fn check(&self) -> Result<(), Cause> {
        match self.batch.clone().transpose()? {
            _ if self.counted >= self.ceiling => Err(self.full()),
            Some(0) => Err(Cause::Batch { compartment: self.name.clone() }),
            _ => Ok(()),
        }
    }

    /// A node that joined after the canary had passed does not wait.
    pub fn check_ramp(&self, node: &NodeView) -> Result<(), Cause> {
        let joined_later = self.ramp.first_passed.is_some_and(|passed| time::stamp_after(0, node.created) > passed);
        match self.ramp.limit {
            Some(limit) if self.ramp.begun >= limit && !joined_later => Err(Cause::Ramp { limit }),
            _ => Ok(()),
        }
    }

    pub fn is_past_canary(&self) -> bool {
        self.ramp.first_passed.is_some()
    }

    pub fn take(&mut self) {
        self.counted += 1;
        if let Some(Ok(left)) = &mut self.batch {
            *left -= 1;
        }
    }

    pub fn take_ramp(&mut self) {
        self.ramp.begun += 1;
    }
}
