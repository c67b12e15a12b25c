//! A rollout's nodes, counted by compartment in the units that budgets use.

use std::collections::HashMap;

use crate::{
    budget::Compartment,
    observed::Name,
    record::Slot,
    standing::Standing,
    world::{Grant, Rollout},
};

/// What takes one slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Unit<'a> {
    Domain(&'a Name),
    Node(&'a Name),
}

impl<'a> Unit<'a> {
    pub fn of(node: &'a Name, standing: &'a Standing) -> Self {
        standing.domain.as_ref().map_or(Self::Node(node), Self::Domain)
    }
}

/// Each flag is set if it holds for any of the unit's nodes.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct UnitState {
    pub outstanding: bool,
    pub failed: bool,
    pub has_slot: bool,
    /// Whether its slot counts against the ceiling.
    pub counted: bool,
    /// Whether it has a slot and is getting on.
    pub active: bool,
    pub begun: bool,
    pub granted: u64,
    pub ended: u64,
}

pub(crate) struct Part<'a> {
    pub compartment: &'a Compartment,
    pub units: HashMap<Unit<'a>, UnitState>,
}

impl Part<'_> {
    pub fn count(&self, test: impl Fn(&UnitState) -> bool) -> usize {
        self.units.values().filter(|unit| test(unit)).count()
    }

    pub fn ceiling(&self) -> usize {
        self.compartment.ceiling(self.units.len())
    }

    /// With no budget set, only a drain of a node that is in service is limited.
    pub fn limits(&self, slot: &Slot) -> bool {
        self.compartment.budget.is_some() || (slot.drains && !slot.empty_new)
    }
}

pub(crate) struct Census<'a> {
    pub parts: Vec<Part<'a>>,
    /// Each compartment's place when several match a node.
    precedence: Vec<(u8, usize, &'a str)>,
}

impl<'a> Census<'a> {
    pub fn of(rollout: &'a Rollout) -> Self {
        let compartments = &rollout.resource.compartments;
        let mut matched = vec![0; compartments.len()];
        rollout.members().flat_map(|(_, standing)| &standing.compartments).for_each(|index| matched[*index] += 1);
        let place =
            |(it, matched): (&'a Compartment, usize)| (it.caution_rank(), it.ceiling(matched), it.name.as_str());
        let mut census = Self {
            parts: compartments.iter().map(|compartment| Part { compartment, units: HashMap::new() }).collect(),
            precedence: compartments.iter().zip(matched).map(place).collect(),
        };
        for (node, standing) in rollout.members() {
            census.add(node, standing, rollout.grant(node));
        }
        static UNRELATED: std::sync::LazyLock<Standing> = std::sync::LazyLock::new(Standing::default);
        for (node, grant) in &rollout.grants {
            if !rollout.standing(node).is_some_and(Standing::is_member) {
                census.add(node, &UNRELATED, Some(grant));
            }
        }
        census
    }

    /// A node with a slot stays where it was at the grant, for as long as that compartment exists.
    pub fn part_of(&self, standing: &Standing, slot: Option<&Slot>) -> usize {
        let granted = slot.and_then(|slot| self.parts.iter().position(|it| it.compartment.name == slot.compartment));
        let matching = || standing.compartments.iter().copied().min_by_key(|index| self.precedence[*index]);
        granted.or_else(matching).unwrap_or(self.parts.len() - 1)
    }

    fn add(&mut self, node: &'a Name, standing: &'a Standing, grant: Option<&Grant>) {
        let slot = standing.slot.as_deref().or(grant.map(|grant| &grant.slot));
        let index = self.part_of(standing, slot);
        let part = &mut self.parts[index];
        let counted = slot.is_some_and(|slot| part.limits(slot));
        let unit = part.units.entry(Unit::of(node, standing)).or_default();
        // A domain is done without its ignored nodes, but a node on its own is not done by being ignored.
        unit.outstanding |= standing.is_outstanding() && !(standing.ignored && standing.domain.is_some());
        unit.ended = unit.ended.max(standing.ended);
        unit.failed |= standing.failed && !standing.ignored;
        if let Some(slot) = slot {
            unit.has_slot = true;
            unit.counted |= counted;
            unit.active |= !standing.failed && !standing.is_barred() && slot.held_since.is_none();
            unit.begun |= standing.begun;
            unit.granted = unit.granted.max(grant.map_or(standing.granted, |grant| grant.id));
        }
    }
}
