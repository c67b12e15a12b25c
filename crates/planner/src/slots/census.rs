//! A rollout's nodes, counted by compartment in the units that budgets use.

use std::collections::HashMap;

use crate::{
    budget::Compartment,
    observed::Name,
    record::{LostNode, Phase, Slot},
    summary::NodeSummary,
    time,
    world::{Grant, Rollout},
};

/// What takes one slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Unit<'a> {
    Domain(&'a str),
    Node(&'a str),
}

impl<'a> Unit<'a> {
    pub fn of(node: &'a Name, summary: &'a NodeSummary) -> Self {
        summary.placement.domain.as_ref().map_or(Self::Node(node), |domain| Self::Domain(domain))
    }
}

/// Each flag is set if it holds for any of the unit's nodes.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct UnitState {
    /// Whether it has a Node, and is not just the memory of a lost one.
    pub present: bool,
    pub outstanding: bool,
    /// Whether it is in the queue of busy nodes, which is no slot.
    pub queued: bool,
    /// Whether it has yet to pass preflight.
    pub preparing: bool,
    pub failed: bool,
    pub has_slot: bool,
    /// Whether it has one that the ramp did not give for an earlier revision.
    pub is_let_through: bool,
    /// Whether its slot counts against the ceiling.
    pub counted: bool,
    /// Whether it has a slot and is getting on.
    pub active: bool,
    pub begun: bool,
    /// Whether it is too full for a stage's Pod.
    pub lacks_room: bool,
    /// Whether the current work has run on it. One that needed none, or is unwell and excused, proves nothing.
    pub changed: bool,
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

    pub fn size(&self) -> usize {
        self.units_where(|unit| unit.present)
    }

    pub fn ceiling(&self) -> usize {
        self.compartment.ceiling(self.size())
    }

    /// With no budget set, only a drain of a node that is in service is limited.
    pub fn limits(&self, slot: &Slot) -> bool {
        !slot.queued && self.counts(slot.disrupts())
    }

    fn counts(&self, disrupts: bool) -> bool {
        self.compartment.budget.is_some() || disrupts
    }
}

pub(crate) struct Census<'a> {
    pub compartments: Vec<CompartmentCount<'a>>,
    /// Each compartment's place when several match a node.
    precedence: Vec<(u8, usize, &'a str)>,
    revision: i64,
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
            revision: rollout.desired.revision,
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
        rollout.checkpoint.failures().for_each(|(name, lost)| census.add_lost(rollout, name, lost));
        census
    }

    fn add_lost(&mut self, rollout: &Rollout, name: &'a str, lost: &'a LostNode) {
        let index = self.compartments.iter().position(|it| it.compartment.name == lost.compartment);
        let index = index.unwrap_or(self.compartments.len() - 1);
        let count = &mut self.compartments[index];
        let (counted, ended) = (lost.has_slot && count.counts(lost.disrupts), time::stamp_after(0, lost.at));
        let judged = rollout.view.stored.summary.compartment_statuses.get(&count.compartment.name);
        let judged = judged.and_then(|it| u64::try_from(it.batch_state?.evaluated_through?).ok());
        let unit = count.units.entry(lost.domain.as_deref().map_or(Unit::Node(name), Unit::Domain)).or_default();
        unit.outstanding |= !unit.present;
        (unit.counted, unit.begun) = (unit.counted || counted, unit.begun || counted);
        if !unit.present || judged.is_none_or(|judged| judged < ended) {
            (unit.failed, unit.ended) = (true, unit.ended.max(ended));
        }
    }

    /// A node with a slot stays where it was at the grant, for as long as that compartment exists.
    pub fn compartment_of(&self, summary: &NodeSummary, slot: Option<&Slot>) -> usize {
        let granted =
            slot.and_then(|slot| self.compartments.iter().position(|it| it.compartment.name == slot.compartment));
        let matching = || summary.placement.compartments.iter().copied().min_by_key(|index| self.precedence[*index]);
        granted.or_else(matching).unwrap_or(self.compartments.len() - 1)
    }

    fn add(&mut self, node: &'a Name, summary: &'a NodeSummary, grant: Option<&Grant>) {
        // Until a grant is answered, the larger of the two claims counts.
        let (life, offered) = (&summary.lifecycle, grant.and_then(|grant| grant.slot.as_ref()));
        let slots = || life.slot.as_deref().into_iter().chain(offered);
        let slot = slots().find(|slot| !slot.queued);
        let index = self.compartment_of(summary, slots().next());
        let count = &mut self.compartments[index];
        let is_down = life.casualty.as_ref().is_some_and(|it| count.counts(it.disrupts) && !summary.is_ignored());
        let counted = slot.is_some_and(|slot| count.limits(slot));
        let unit = count.units.entry(Unit::of(node, summary)).or_default();
        unit.present = true;
        unit.changed |= life.changed.is_some() && !life.is_excused;
        unit.lacks_room |= life.lacks_room;
        unit.queued |= slots().any(|slot| slot.queued);
        unit.preparing |= life.phase == Phase::Preparing || (life.slot.is_none() && offered.is_some());
        if is_down || life.lingers {
            (unit.counted, unit.begun, unit.active) = (true, true, unit.active || life.lingers);
        }
        // A domain is done without its ignored nodes, but a node on its own is not done by being ignored.
        unit.outstanding |= summary.is_outstanding() && !(summary.is_ignored() && summary.placement.domain.is_some());
        unit.ended = unit.ended.max(summary.lifecycle.ended);
        unit.failed |= summary.lifecycle.failed && !summary.is_ignored();
        if slot.is_some() {
            unit.has_slot = true;
            unit.is_let_through |= slots().any(|slot| !slot.queued && !slot.is_outdated(self.revision));
            unit.counted |= counted;
            unit.active |= !summary.lifecycle.failed && !summary.is_barred() && !summary.waits_for_protected_pod();
            unit.begun |= summary.has_begun();
            unit.granted = unit.granted.max(grant.map_or(summary.lifecycle.granted, |grant| grant.id));
        }
    }
}
