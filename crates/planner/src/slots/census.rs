//! A rollout's nodes, counted by compartment in the units that budgets use.

use std::collections::HashMap;

use crate::{
    budget::Compartment,
    observed::Name,
    record::Slot,
    summary::NodeSummary,
    world::{Grant, Rollout},
};

/// What takes one slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Unit<'a> {
    Domain(&'a Name),
    Node(&'a Name),
}

impl<'a> Unit<'a> {
    pub fn of(node: &'a Name, summary: &'a NodeSummary) -> Self {
        summary.placement.domain.as_ref().map_or(Self::Node(node), Self::Domain)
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

/// The units of one compartment.
pub(crate) struct CompartmentCount<'a> {
    pub compartment: &'a Compartment,
    pub units: HashMap<Unit<'a>, UnitState>,
}

impl CompartmentCount<'_> {
    pub fn units_where(&self, test: impl Fn(&UnitState) -> bool) -> usize {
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
    pub compartments: Vec<CompartmentCount<'a>>,
    /// Each compartment's place when several match a node.
    precedence: Vec<(u8, usize, &'a str)>,
}

impl<'a> Census<'a> {
    pub fn of(rollout: &'a Rollout) -> Self {
        let compartments = &rollout.desired.compartments;
        let mut matched = vec![0; compartments.len()];
        rollout
            .members()
            .flat_map(|(_, summary)| &summary.placement.compartments)
            .for_each(|index| matched[*index] += 1);
        let place =
            |(it, matched): (&'a Compartment, usize)| (it.caution_rank(), it.ceiling(matched), it.name.as_str());
        let mut census = Self {
            compartments: compartments
                .iter()
                .map(|compartment| CompartmentCount { compartment, units: HashMap::new() })
                .collect(),
            precedence: compartments.iter().zip(matched).map(place).collect(),
        };
        for (node, summary) in rollout.members() {
            census.add(node, summary, rollout.grant(node));
        }
        static UNRELATED: std::sync::LazyLock<NodeSummary> = std::sync::LazyLock::new(NodeSummary::default);
        for (node, grant) in &rollout.grants {
            if !rollout.summary(node).is_some_and(NodeSummary::is_member) {
                census.add(node, &UNRELATED, Some(grant));
            }
        }
        census
    }

    /// A node with a slot stays where it was at the grant, for as long as that compartment exists.
    pub fn compartment_of(&self, summary: &NodeSummary, slot: Option<&Slot>) -> usize {
        let granted =
            slot.and_then(|slot| self.compartments.iter().position(|it| it.compartment.name == slot.compartment));
        let matching = || summary.placement.compartments.iter().copied().min_by_key(|index| self.precedence[*index]);
        granted.or_else(matching).unwrap_or(self.compartments.len() - 1)
    }

    fn add(&mut self, node: &'a Name, summary: &'a NodeSummary, grant: Option<&Grant>) {
        let slot = summary.lifecycle.slot.as_deref().or(grant.map(|grant| &grant.slot));
        let index = self.compartment_of(summary, slot);
        let count = &mut self.compartments[index];
        let counted = slot.is_some_and(|slot| count.limits(slot));
        let unit = count.units.entry(Unit::of(node, summary)).or_default();
        // A domain is done without its ignored nodes, but a node on its own is not done by being ignored.
        unit.outstanding |= summary.is_outstanding() && !(summary.is_ignored() && summary.placement.domain.is_some());
        unit.ended = unit.ended.max(summary.lifecycle.ended);
        unit.failed |= summary.lifecycle.failed && !summary.is_ignored();
        if slot.is_some() {
            unit.has_slot = true;
            unit.counted |= counted;
            unit.active |= !summary.lifecycle.failed && !summary.is_barred() && !summary.waits_for_protected_pod();
            unit.begun |= summary.has_begun();
            unit.granted = unit.granted.max(grant.map_or(summary.lifecycle.granted, |grant| grant.id));
        }
    }
}
