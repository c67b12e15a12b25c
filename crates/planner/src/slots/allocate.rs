//! The allocator: one for all NodeWrights, so that a budget and the fleet's ceiling are granted together.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::{
    batches,
    census::{Census, CompartmentCount, Unit},
    domains,
    fleet::Fleet,
};
use crate::{
    hold::Cause,
    observed::Name,
    record::Slot,
    summary::NodeSummary,
    time,
    work::Need,
    world::{Grant, Rollout, World},
};

/// Grants the slots that are free. Returns when to call again if nothing changes before then.
pub(crate) fn allocate(world: &mut World, now: Timestamp) -> Option<Timestamp> {
    let mut fleet = None;
    for index in 0..world.rollouts.len() {
        let rollout = &world.rollouts[index];
        if !rollout.allocation_due && rollout.allocate_at.is_none_or(|at| at > now) {
            continue;
        }
        let line = line_up(world, rollout);
        let outcome = match line.is_empty() {
            true => Outcome::default(),
            false => Round::new(world, rollout, fleet.get_or_insert_with(|| Fleet::promised(world)), now).run(line),
        };
        if world.settings.reapply_on_reboot
            && world.settings.max_unavailable.is_some()
            && rollout.waits != outcome.waits
        {
            // These may be waiting for it to apply its packages again.
            let later = world.rollouts[index + 1..].iter().flat_map(Rollout::summaries);
            world.due.nodes.extend(later.filter(|(_, it)| it.has_begun()).map(|(node, _)| node.clone()));
        }
        let rollout = &mut world.rollouts[index];
        if !outcome.grants.is_empty() || rollout.waits != outcome.waits {
            world.due.node_wrights.insert(rollout.desired.name.clone());
        }
        world.due.nodes.extend(outcome.grants.keys().cloned().chain(outcome.split));
        rollout.add_grants(outcome.grants);
        rollout.waits = outcome.waits;
        rollout.allocation_due = false;
        // A window that closes grants nothing, but changes what the waiting nodes wait for.
        let windows = &rollout.desired.windows;
        let next = || time::earliest(windows.next_opening(now), windows.closes_at(now));
        rollout.allocate_at = if rollout.waits.is_empty() { None } else { next() };
    }
    world.rollouts.iter().filter_map(|rollout| rollout.allocate_at).min()
}

#[derive(Default)]
struct Outcome {
    grants: BTreeMap<Name, Grant>,
    waits: BTreeMap<Name, Cause>,
    /// Holders whose domain cannot be made whole, and who must look at their slots again.
    split: Vec<Name>,
}

struct Candidate<'a> {
    unit: Unit<'a>,
    nodes: Vec<(&'a Name, &'a NodeSummary)>,
}

/// The units that want a slot: work that was cut short first, then nodes with no protected pod, then the oldest.
fn line_up<'a>(world: &'a World, rollout: &'a Rollout) -> Vec<Candidate<'a>> {
    if rollout.desired.is_halted() || !world.has_config_maps(rollout) {
        return Vec::new();
    }
    let mut units: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (node, summary) in rollout.unserved() {
        let is_free =
            || world.behind(rollout, node).is_none() && world.node(node).is_some_and(|it| !it.takeover_pending);
        if summary.has_begun() || summary.placement.domain.is_some() || is_free() {
            units.entry(Unit::of(node, summary)).or_default().push((node, summary));
        }
    }
    let mut line: Vec<_> = units.into_iter().map(|(unit, nodes)| Candidate { unit, nodes }).collect();
    line.sort_by_cached_key(|Candidate { nodes, .. }| {
        let is_protected = |(node, it): &(&Name, &NodeSummary)| {
            it.work.need == Need::Drain && world.protected_on(rollout, node).is_some()
        };
        let created = nodes.iter().filter_map(|(node, _)| world.node(node)).map(|node| node.created).min();
        (
            !nodes.iter().any(|(_, it)| it.has_begun()),
            nodes.iter().any(is_protected),
            !nodes.iter().any(|(_, it)| it.is_midway()),
            created,
        )
    });
    line
}

/// What a compartment has left to give in this round.
struct Room {
    name: Name,
    ceiling: usize,
    counted: usize,
    /// The places left in the next batch. `None` without a strategy.
    batch: Option<Result<usize, Cause>>,
}

impl Room {
    fn new(rollout: &Rollout, count: &CompartmentCount) -> Self {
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
        Self { ceiling: count.ceiling(), counted: count.units_where(|unit| unit.counted), batch, name }
    }

    fn full(&self) -> Cause {
        Cause::Budget { compartment: self.name.clone(), ceiling: self.ceiling }
    }

    fn check(&self) -> Result<(), Cause> {
        match self.batch.clone().transpose()? {
            _ if self.counted >= self.ceiling => Err(self.full()),
            Some(0) => Err(Cause::Batch { compartment: self.name.clone() }),
            _ => Ok(()),
        }
    }

    fn take(&mut self) {
        self.counted += 1;
        if let Some(Ok(left)) = &mut self.batch {
            *left -= 1;
        }
    }
}

struct Round<'a> {
    world: &'a World,
    rollout: &'a Rollout,
    fleet: &'a mut Option<Fleet>,
    now: Timestamp,
    census: Census<'a>,
    rooms: Vec<Room>,
    protected_domains: BTreeMap<&'a str, Cause>,
    closed_window: Option<Cause>,
}

impl<'a> Round<'a> {
    fn new(world: &'a World, rollout: &'a Rollout, fleet: &'a mut Option<Fleet>, now: Timestamp) -> Self {
        let census = Census::of(rollout);
        let rooms = census.compartments.iter().map(|count| Room::new(rollout, count)).collect();
        let windows = &rollout.desired.windows;
        let closed_window = (!windows.is_open(now)).then(|| Cause::Window { opens: windows.next_opening(now) });
        Self {
            world,
            rollout,
            fleet,
            now,
            census,
            rooms,
            protected_domains: world.protected_domains(rollout),
            closed_window,
        }
    }

    fn run(mut self, line: Vec<Candidate<'a>>) -> Outcome {
        let rollout = self.rollout;
        let latest = rollout
            .summaries()
            .map(|(_, it)| it.lifecycle.granted)
            .chain(rollout.grants.values().map(|it| it.id))
            .max();
        let id = time::stamp_after(latest.unwrap_or_default(), self.now);
        let started = rollout.members().filter(|(_, it)| it.is_complete() || it.lifecycle.slot.is_some()).count();
        let mut order = u32::try_from(started + rollout.grants.len()).unwrap_or_default();
        let mut outcome = Outcome::default();
        for Candidate { unit, nodes } in line {
            let refusal = self.admit(unit, &nodes).err();
            let (mut admitted, mut waiting): (Vec<_>, Vec<_>) =
                nodes.iter().partition(|(_, it)| refusal.is_none() || it.has_begun());
            // Nodes that are drained already go on without mates that must wait.
            if refusal.is_some() && !admitted.is_empty() && self.admit(unit, &admitted).is_err() {
                waiting.append(&mut admitted);
            }
            for (node, summary) in admitted {
                let compartment = self.rooms[self.census.compartment_of(summary, None)].name.to_string();
                let domain = summary.placement.domain.as_deref().map(str::to_owned);
                let slot = Slot { since: self.now, compartment, domain, order, ..self.kind_of_slot(node, summary) };
                outcome.grants.insert(node.clone(), Grant { id, slot });
                order += 1;
            }
            let Some(wait) = refusal else { continue };
            if let Some((_, summary)) = waiting.iter().find(|(node, _)| rollout.waits.get(*node) != Some(&wait)) {
                outcome.split.extend(rollout.engaged_mates(summary).cloned());
            }
            outcome.waits.extend(waiting.into_iter().map(|(node, _)| (node.clone(), wait.clone())));
        }
        outcome
    }

    fn kind_of_slot(&self, node: &str, summary: &NodeSummary) -> Slot {
        let drains = summary.work.need == Need::Drain;
        let is_empty_new = summary.placement.is_new && self.rollout.emptiness.get(node) == Some(&true);
        Slot { drains, empty_new: drains && is_empty_new, ..Slot::default() }
    }

    /// Takes all that the unit needs, or nothing.
    fn admit(&mut self, unit: Unit<'a>, nodes: &[(&'a Name, &'a NodeSummary)]) -> Result<(), Cause> {
        let slots: Vec<_> = nodes.iter().map(|(node, summary)| self.kind_of_slot(node, summary)).collect();
        let has_begun = nodes.iter().all(|(_, summary)| summary.has_begun());
        if let Unit::Domain(domain) = unit {
            domains::unready_member(self.world, self.rollout, domain).map_or(Ok(()), Err)?;
        }
        if slots.iter().any(|slot| slot.drains && !slot.empty_new) {
            self.check_protection(unit)?;
            if !has_begun {
                self.closed_window.clone().map_or(Ok(()), Err)?;
            }
        }
        let compartments =
            nodes.iter().zip(&slots).map(|((_, summary), slot)| (self.census.compartment_of(summary, None), slot));
        let mut to_take = BTreeSet::new();
        for (index, _) in compartments.filter(|(index, slot)| self.census.compartments[*index].limits(slot)) {
            let room = &self.rooms[index];
            if !self.census.compartments[index].units.get(&unit).is_some_and(|it| it.counted) {
                room.check()?;
                to_take.insert(index);
            } else if room.counted > room.ceiling && !has_begun {
                // Its domain has a slot, but may be the surplus that is being handed back.
                return Err(room.full());
            }
        }
        if let Some(fleet) = self.fleet {
            let going_out: Vec<_> =
                nodes.iter().filter(|(_, it)| it.work.need == Need::Drain).map(|(node, _)| *node).collect();
            fleet.check(unit, &going_out)?;
            fleet.take(going_out);
        }
        to_take.into_iter().for_each(|index| self.rooms[index].take());
        Ok(())
    }

    /// A lone node is cordoned and then waits, which keeps new jobs off it. That would idle a whole domain.
    fn check_protection(&self, unit: Unit) -> Result<(), Cause> {
        let wait = match unit {
            _ if !self.world.knows_protected(self.rollout) => Some(Cause::ProtectedPodsUnknown),
            _ if self.rollout.desired.spec.topology_key().is_none() => None,
            Unit::Domain(domain) => self.protected_domains.get(&**domain).cloned(),
            Unit::Node(node) => self.world.protected_on(self.rollout, node).map(|pod| pod.cause(node)),
        };
        wait.map_or(Ok(()), Err)
    }
}
