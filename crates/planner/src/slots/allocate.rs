//! The allocator: one for all NodeWrights, so that a budget and the fleet's ceiling are granted together.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use jiff::Timestamp;

use super::{
    Wait, batches,
    census::{Census, Part, Unit},
    domains,
    fleet::Fleet,
};
use crate::{
    observed::Name,
    record::Slot,
    standing::Standing,
    time,
    work::Need,
    world::{Grant, Rollout, World},
};

impl World {
    /// Grants the slots that are free. Returns when to call again if nothing changes before then.
    pub fn allocate(&mut self, now: Timestamp) -> Option<Timestamp> {
        let mut fleet = None;
        for index in 0..self.rollouts.len() {
            let rollout = &self.rollouts[index];
            if !rollout.allocation_due && rollout.allocate_at.is_none_or(|at| at > now) {
                continue;
            }
            let line = line_up(self, rollout);
            let outcome = match line.is_empty() {
                true => Outcome::default(),
                false => Round::new(self, rollout, fleet.get_or_insert_with(|| Fleet::promised(self)), now).run(line),
            };
            if self.settings.reapply_on_reboot
                && self.settings.max_unavailable.is_some()
                && rollout.waits != outcome.waits
            {
                // These may be waiting for it to apply its packages again.
                let later = self.rollouts[index + 1..].iter().flat_map(Rollout::standings);
                self.due.nodes.extend(later.filter(|(_, it)| it.begun).map(|(node, _)| node.clone()));
            }
            let rollout = &mut self.rollouts[index];
            if !outcome.grants.is_empty() || rollout.waits != outcome.waits {
                self.due.resources.insert(rollout.resource.name.clone());
            }
            self.due.nodes.extend(outcome.grants.keys().cloned().chain(outcome.split));
            rollout.add_grants(outcome.grants);
            rollout.waits = outcome.waits;
            rollout.allocation_due = false;
            // A window that closes grants nothing, but changes what the waiting nodes wait for.
            let windows = Some(&rollout.resource.windows).filter(|_| !rollout.waits.is_empty());
            rollout.allocate_at = windows.and_then(|it| time::earliest(it.next_opening(now), it.closes_at(now)));
        }
        self.rollouts.iter().filter_map(|rollout| rollout.allocate_at).min()
    }
}

#[derive(Default)]
struct Outcome {
    grants: BTreeMap<Name, Grant>,
    waits: BTreeMap<Name, Wait>,
    /// Holders whose domain cannot be made whole, and who must look at their slots again.
    split: Vec<Name>,
}

struct Candidate<'a> {
    unit: Unit<'a>,
    nodes: Vec<(&'a Name, &'a Standing)>,
}

/// The units that want a slot: work that was cut short first, then nodes with no protected pod, then the oldest.
fn line_up<'a>(world: &'a World, rollout: &'a Rollout) -> Vec<Candidate<'a>> {
    if rollout.resource.is_halted() || !world.is_prepared(rollout) {
        return Vec::new();
    }
    let mut units: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (node, standing) in rollout.unserved() {
        let is_free = || world.held_by(rollout, node).is_none() && !world.is_taken_by_go(node);
        if standing.begun || standing.domain.is_some() || is_free() {
            units.entry(Unit::of(node, standing)).or_default().push((node, standing));
        }
    }
    let mut line: Vec<_> = units.into_iter().map(|(unit, nodes)| Candidate { unit, nodes }).collect();
    line.sort_by_cached_key(|Candidate { nodes, .. }| {
        let is_protected =
            |(node, it): &(&Name, &Standing)| it.need == Need::Drain && world.protected_on(rollout, node).is_some();
        let created = nodes.iter().filter_map(|(node, _)| world.node(node)).map(|node| node.created).min();
        (
            !nodes.iter().any(|(_, it)| it.begun),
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
    batch: Option<Result<usize, Wait>>,
}

impl Room {
    fn new(rollout: &Rollout, part: &Part) -> Self {
        let name = Name::from(part.compartment.name.as_str());
        let batch = part.compartment.strategy.zip(batches::judge(rollout, part)).map(|(strategy, state)| {
            let is_stored = batches::stored(rollout, &name) == Some(state);
            if state.should_stop {
                Err(Wait::Stopped { compartment: name.clone() })
            } else if !is_stored || part.units.values().any(|unit| unit.active) {
                Err(Wait::Batch { compartment: name.clone() })
            } else {
                // Nodes that wait with a slot are carried into the next batch.
                let carried = part.count(|unit| unit.has_slot && !unit.failed);
                Ok(batches::size(&state, &strategy, part).saturating_sub(carried))
            }
        });
        Self { ceiling: part.ceiling(), counted: part.count(|unit| unit.counted), batch, name }
    }

    fn full(&self) -> Wait {
        Wait::Budget { compartment: self.name.clone(), ceiling: self.ceiling }
    }

    fn check(&self) -> Result<(), Wait> {
        match self.batch.clone().transpose()? {
            _ if self.counted >= self.ceiling => Err(self.full()),
            Some(0) => Err(Wait::Batch { compartment: self.name.clone() }),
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
    protected_domains: HashMap<&'a str, Wait>,
    closed_window: Option<Wait>,
}

impl<'a> Round<'a> {
    fn new(world: &'a World, rollout: &'a Rollout, fleet: &'a mut Option<Fleet>, now: Timestamp) -> Self {
        let census = Census::of(rollout);
        let rooms = census.parts.iter().map(|part| Room::new(rollout, part)).collect();
        let windows = &rollout.resource.windows;
        let closed_window = (!windows.is_open(now)).then(|| Wait::Window { opens: windows.next_opening(now) });
        Self {
            world,
            rollout,
            fleet,
            now,
            census,
            rooms,
            protected_domains: domains::protected(world, rollout),
            closed_window,
        }
    }

    fn run(mut self, line: Vec<Candidate<'a>>) -> Outcome {
        let rollout = self.rollout;
        let latest = rollout.standings().map(|(_, it)| it.granted).chain(rollout.grants.values().map(|it| it.id)).max();
        let id = time::stamp_after(latest.unwrap_or_default(), self.now);
        let started = rollout.members().filter(|(_, it)| it.is_complete() || it.slot.is_some()).count();
        let mut order = u32::try_from(started + rollout.grants.len()).unwrap_or_default();
        let mut outcome = Outcome::default();
        for Candidate { unit, nodes } in line {
            let refusal = self.admit(unit, &nodes).err();
            let (mut admitted, mut waiting): (Vec<_>, Vec<_>) =
                nodes.iter().partition(|(_, it)| refusal.is_none() || it.begun);
            // Nodes that are drained already go on without mates that must wait.
            if refusal.is_some() && !admitted.is_empty() && self.admit(unit, &admitted).is_err() {
                waiting.append(&mut admitted);
            }
            for (node, standing) in admitted {
                let compartment = self.rooms[self.census.part_of(standing, None)].name.to_string();
                let domain = standing.domain.as_deref().map(str::to_owned);
                let slot = Slot { since: self.now, compartment, domain, order, ..self.kind_of_slot(node, standing) };
                outcome.grants.insert(node.clone(), Grant { id, slot });
                order += 1;
            }
            let Some(wait) = refusal else { continue };
            if let Some((_, standing)) = waiting.iter().find(|(node, _)| rollout.waits.get(*node) != Some(&wait)) {
                outcome.split.extend(rollout.holding_mates(standing).cloned());
            }
            outcome.waits.extend(waiting.into_iter().map(|(node, _)| (node.clone(), wait.clone())));
        }
        outcome
    }

    fn kind_of_slot(&self, node: &str, standing: &Standing) -> Slot {
        let drains = standing.need == Need::Drain;
        let is_empty_new = standing.is_new && self.rollout.emptiness.get(node) == Some(&true);
        Slot { drains, empty_new: drains && is_empty_new, ..Slot::default() }
    }

    /// Takes all that the unit needs, or nothing.
    fn admit(&mut self, unit: Unit<'a>, nodes: &[(&'a Name, &'a Standing)]) -> Result<(), Wait> {
        let slots: Vec<_> = nodes.iter().map(|(node, standing)| self.kind_of_slot(node, standing)).collect();
        let has_begun = nodes.iter().all(|(_, standing)| standing.begun);
        if let Unit::Domain(domain) = unit {
            domains::unready_member(self.world, self.rollout, domain).map_or(Ok(()), Err)?;
        }
        if slots.iter().any(|slot| slot.drains && !slot.empty_new) {
            self.check_protection(unit)?;
            self.closed_window.clone().filter(|_| !has_begun).map_or(Ok(()), Err)?;
        }
        let parts = nodes.iter().zip(&slots).map(|((_, standing), slot)| (self.census.part_of(standing, None), slot));
        let mut to_take = BTreeSet::new();
        for (index, _) in parts.filter(|(index, slot)| self.census.parts[*index].limits(slot)) {
            let room = &self.rooms[index];
            if !self.census.parts[index].units.get(&unit).is_some_and(|it| it.counted) {
                room.check()?;
                to_take.insert(index);
            } else if room.counted > room.ceiling && !has_begun {
                // Its domain has a slot, but may be the surplus that is being handed back.
                return Err(room.full());
            }
        }
        if let Some(fleet) = self.fleet {
            let going_out: Vec<_> =
                nodes.iter().filter(|(_, it)| it.need == Need::Drain).map(|(node, _)| *node).collect();
            fleet.check(unit, &going_out)?;
            fleet.take(going_out);
        }
        to_take.into_iter().for_each(|index| self.rooms[index].take());
        Ok(())
    }

    /// A lone node is cordoned and then waits, which keeps new jobs off it. That would idle a whole domain.
    fn check_protection(&self, unit: Unit) -> Result<(), Wait> {
        let wait = match unit {
            _ if !self.world.knows_protected(self.rollout) => Some(Wait::ProtectedPodsUnknown),
            _ if self.rollout.resource.spec.topology_key().is_none() => None,
            Unit::Domain(domain) => self.protected_domains.get(&**domain).cloned(),
            Unit::Node(node) => {
                let pod = self.world.protected_on(self.rollout, node);
                pod.map(|pod| Wait::ProtectedPod { node: node.clone(), pod: pod.path.as_str().into() })
            }
        };
        wait.map_or(Ok(()), Err)
    }
}
