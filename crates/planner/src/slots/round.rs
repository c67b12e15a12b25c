//! One NodeWright's turn at the allocator: each unit in line gets a slot, a place in the queue, or a reason to wait.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use nodewright_types::BusyNodes;

use super::{
    census::{Census, Unit, UnitState},
    control_plane, domains,
    fleet::Fleet,
    line::Candidate,
    room::Room,
};
use crate::{
    budget::Share,
    hold::Cause,
    observed::Name,
    record::Slot,
    summary::NodeSummary,
    time,
    work::Need,
    world::{Grant, Member, Rollout, World},
};

/// For how long a unit in service must have been idle to take a waiter's slot. Between two jobs it only looks so.
pub(super) const TRULY_IDLE: SignedDuration = SignedDuration::from_secs(5);

#[derive(Default)]
pub(super) struct Outcome {
    pub grants: BTreeMap<Name, Grant>,
    pub waits: BTreeMap<Name, Cause>,
    pub next_up: BTreeSet<Name>,
    pub idle_since: BTreeMap<Name, Timestamp>,
    /// Nodes that must look again: at a slot whose domain cannot be made whole, or at whether they are empty.
    pub to_wake: Vec<Name>,
}

pub(super) struct Round<'a> {
    world: &'a World,
    rollout: &'a Rollout,
    fleet: &'a mut Option<Fleet>,
    now: Timestamp,
    census: Census<'a>,
    rooms: Vec<Room>,
    closed_window: Option<Cause>,
    /// The places left in the queue of busy nodes, and how many units may yet start their preflight for one.
    queue: usize,
    preflights: usize,
    /// How many more units may run their preflight ahead of their slots.
    ahead: usize,
    /// The busy units that hold slots, by compartment. The last will be free latest.
    waiters: Option<Vec<(usize, Candidate<'a>)>>,
    /// Set once an idle unit waits for the fleet's ceiling, so that no busy one takes what is freed for it.
    reserved: Option<Cause>,
    control_plane: Option<&'a Name>,
    grant_id: u64,
    order: u32,
    outcome: Outcome,
}

impl<'a> Round<'a> {
    pub fn new(world: &'a World, rollout: &'a Rollout, fleet: &'a mut Option<Fleet>, now: Timestamp) -> Self {
        let census = Census::of(rollout);
        let rooms: Vec<_> = census.compartments.iter().map(|count| Room::new(world, rollout, count)).collect();
        let units = |test: fn(&UnitState) -> bool| census.compartments.iter().map(|it| it.units_where(test)).sum();
        let queue = match rollout.desired.spec.busy_nodes.as_ref().and_then(BusyNodes::queue) {
            None | Some((0, _)) => 0,
            Some((percent, true)) => Share::Percent(percent).of(units(|unit| unit.present)),
            Some((count, false)) => count,
        };
        let slots: usize = rooms.iter().map(|room| room.ceiling).sum();
        let granted = rollout.summaries().map(|(_, it)| it.lifecycle.granted);
        let latest = granted.chain(rollout.grants.values().map(|it| it.id)).max();
        let started =
            rollout.members().filter(|(_, it)| it.is_complete() || (it.lifecycle.slot.is_some() && !it.is_queued()));
        let windows = &rollout.desired.windows;
        Self {
            closed_window: (!windows.is_open(now)).then(|| Cause::Window { opens: windows.next_opening(now) }),
            queue: queue.saturating_sub(units(|unit| unit.queued)),
            preflights: slots.saturating_sub(units(|unit| unit.queued && unit.preparing && !unit.failed)),
            // Until one node has got past its preflight, the packages may not start anywhere.
            ahead: if rollout.members().any(|(_, it)| it.lifecycle.changed.is_some()) { slots } else { 0 },
            grant_id: time::stamp_after(latest.unwrap_or_default(), now),
            order: u32::try_from(started.count() + rollout.grants.len()).unwrap_or_default(),
            waiters: None,
            reserved: None,
            control_plane: None,
            outcome: Outcome::default(),
            world,
            rollout,
            fleet,
            now,
            census,
            rooms,
        }
    }

    pub fn run(mut self, line: Vec<Candidate<'a>>) -> Outcome {
        line.into_iter().for_each(|candidate| self.serve(candidate));
        self.outcome
    }

    fn serve(&mut self, candidate: Candidate<'a>) {
        let Candidate { unit, ref nodes, busy } = candidate;
        let is_counted = |(_, it): &Member| self.state_of(unit, it).counted;
        let mut mates = nodes.iter().take(1).flat_map(|(_, it)| self.rollout.mates(it));
        let refusal = match () {
            // The rest of its domain has just made room, which a slot for these would take back.
            () if mates.any(|(mate, _)| self.outcome.grants.contains_key(mate)) => {
                Some(self.rooms[self.room_of(nodes[0].1)].full())
            }
            () if !nodes.iter().any(is_counted) && self.may_queue(&candidate) => match self.preflights {
                // Its turn in the queue comes within seconds, and a slot would be wasted on it.
                0 => return self.hold(nodes, &Cause::QueueFilling),
                _ => return self.enqueue(&candidate),
            },
            () if busy.is_some() && self.reserved.is_some() && !nodes.iter().any(is_counted) => self.reserved.clone(),
            () => self.admit(unit, nodes).err(),
        };
        let Some(wait) = refusal else { return self.grant(nodes, false) };
        // Nodes that are drained already, or serve nothing, go on without mates that must wait.
        let goes_alone = |(node, it): &Member| it.has_begun() || self.kind_of_slot(node, it).empty_new;
        let (mut alone, mut waiting): (Vec<_>, Vec<_>) = nodes.iter().copied().partition(goes_alone);
        if !alone.is_empty() && !waiting.is_empty() && self.admit(unit, &alone).is_ok() {
            self.grant(&alone, false);
        } else {
            waiting.append(&mut alone);
        }
        let is_next = busy.is_none() && self.make_room(&candidate, &wait);
        if !is_next {
            self.recall(waiting.iter().filter(|(_, it)| it.is_queued()));
        }
        self.hold(&waiting, &wait);
    }

    fn hold(&mut self, nodes: &[Member<'a>], wait: &Cause) {
        let (rollout, outcome) = (self.rollout, &mut self.outcome);
        if let Some((_, summary)) = nodes.iter().find(|(node, _)| rollout.waits.get(*node) != Some(wait)) {
            outcome.to_wake.extend(rollout.engaged_mates(summary).cloned());
        }
        if self.ahead > 0 && matches!(wait, Cause::Budget { .. } | Cause::Batch { .. }) {
            self.ahead -= 1;
            outcome
                .next_up
                .extend(nodes.iter().filter(|(_, it)| it.work.need == Need::Drain).map(|(node, _)| (*node).clone()));
        }
        let may_be_empty = |(node, it): &&Member| it.placement.is_new && rollout.waits.get(*node) != Some(wait);
        outcome.to_wake.extend(nodes.iter().filter(may_be_empty).map(|(node, _)| (*node).clone()));
        outcome.waits.extend(nodes.iter().map(|(node, _)| ((*node).clone(), wait.clone())));
    }

    fn room_of(&self, summary: &NodeSummary) -> usize {
        self.census.compartment_of(summary, summary.lifecycle.slot.as_deref())
    }

    fn state_of(&self, unit: Unit, summary: &NodeSummary) -> UnitState {
        self.census.compartments[self.room_of(summary)].units.get(&unit).copied().unwrap_or_default()
    }

    fn kind_of_slot(&self, node: &str, summary: &NodeSummary) -> Slot {
        let empty_new = summary.placement.is_new && self.rollout.emptiness.get(node) == Some(&true);
        let joined = !summary.has_begun() && self.world.behind(self.rollout, node).is_some();
        Slot { drains: summary.work.need == Need::Drain, empty_new, joined, ..Slot::default() }
    }

    fn grant(&mut self, nodes: &[Member<'a>], queued: bool) {
        for (node, summary) in nodes.iter().filter(|(_, it)| !(queued && it.is_queued())) {
            let (room, kind) = (self.room_of(summary), self.kind_of_slot(node, summary));
            let compartment = self.rooms[room].name.to_string();
            let (domain, order) = (summary.placement.domain.as_deref().map(str::to_owned), self.order);
            let is_ramped = !kind.drains && !self.census.compartments[room].limits(&kind);
            let ramped = (is_ramped && self.rooms[room].is_past_canary()).then_some(self.rollout.desired.revision);
            let slot = Slot { since: self.now, compartment, domain, order, queued, ramped, ..kind };
            self.outcome.grants.insert((*node).clone(), Grant { id: self.grant_id, slot: Some(slot) });
            self.order += u32::from(!queued);
        }
    }

    fn recall<'n>(&mut self, nodes: impl Iterator<Item = &'n Member<'n>>) {
        self.outcome.grants.extend(nodes.map(|(node, _)| ((*node).clone(), Grant { id: self.grant_id, slot: None })));
    }

    /// What keeps a unit from any cordon or work, however much room there is.
    fn check_may_begin(&self, unit: Unit, nodes: &[Member<'a>]) -> Result<(), Cause> {
        let (world, rollout) = (self.world, self.rollout);
        for (node, summary) in nodes {
            let slot = self.kind_of_slot(node, summary);
            rollout.stop(node, summary, &self.rooms[self.room_of(summary)].name).map_or(Ok(()), Err)?;
            if slot.disrupts() && !world.knows_protected(rollout) {
                return Err(Cause::ProtectedPodsUnknown);
            }
            if summary.placement.is_control_plane {
                control_plane::check(world, rollout, node, self.control_plane)?;
            }
        }
        if let Unit::Domain(domain) = unit {
            domains::unready_member(world, rollout, domain).map_or(Ok(()), Err)?;
        }
        let begins_outage = |(node, it): &Member| self.kind_of_slot(node, it).disrupts() && !it.has_begun();
        self.closed_window
            .clone()
            .map_or(Ok(()), |closed| if nodes.iter().any(begins_outage) { Err(closed) } else { Ok(()) })
    }

    /// Takes all that the unit needs, or nothing.
    fn admit(&mut self, unit: Unit<'a>, nodes: &[Member<'a>]) -> Result<(), Cause> {
        self.check_may_begin(unit, nodes)?;
        let has_begun = nodes.iter().all(|(_, summary)| summary.has_begun());
        let (mut budgets, mut ramps) = (BTreeSet::new(), BTreeSet::new());
        for (node, summary) in nodes {
            let (slot, index, state) =
                (self.kind_of_slot(node, summary), self.room_of(summary), self.state_of(unit, summary));
            let room = &self.rooms[index];
            if !self.census.compartments[index].limits(&slot) {
                let is_exempt = slot.empty_new || state.is_let_through || summary.lifecycle.casualty.is_some();
                if let (Some(view), false) = (self.world.node(node), is_exempt) {
                    room.check_ramp(view)?;
                    ramps.insert(index);
                }
            } else if !state.counted {
                room.check()?;
                budgets.insert(index);
            } else if room.is_overdrawn() && !has_begun && summary.lifecycle.casualty.is_none() {
                // Its domain has a slot, but may be the surplus that is being handed back.
                return Err(room.full());
            }
        }
        let going_out: Vec<_> = nodes.iter().filter(|(_, it)| it.work.need == Need::Drain).collect();
        if let Some(fleet) = self.fleet {
            let names: Vec<_> = going_out.iter().map(|(node, _)| *node).collect();
            fleet.check(unit, &names)?;
            fleet.take(names);
        }
        self.control_plane =
            self.control_plane.or(nodes.iter().find(|(_, it)| it.placement.is_control_plane).map(|it| it.0));
        budgets.into_iter().for_each(|index| self.rooms[index].take());
        ramps.into_iter().for_each(|index| self.rooms[index].take_ramp());
        Ok(())
    }

    fn may_queue(&self, it: &Candidate<'a>) -> bool {
        // A domain whose jobs end one by one would only be let go again when the first does.
        let has_straddled = it.nodes.len() > 1 && it.any(|node| node.lifecycle.yielded);
        (self.queue > 0 || it.any(NodeSummary::is_queued))
            && !(has_straddled && it.busy.is_some_and(|busy| busy.jobs > 1))
            && it.is_busy_everywhere(self.world, self.rollout)
            && !it.any(|node| node.has_begun() || node.placement.is_control_plane)
            && it.nodes.iter().all(|(node, _)| self.world.behind(self.rollout, node).is_none())
            && self.check_may_begin(it.unit, &it.nodes).is_ok()
    }

    fn enqueue(&mut self, it: &Candidate<'a>) {
        self.queue -= usize::from(!it.any(NodeSummary::is_queued));
        self.preflights = self.preflights.saturating_sub(1);
        self.grant(&it.nodes, true);
    }

    /// An idle unit takes the slot of one that only waits for a job. That one lets go first, so this returns whether a
    /// slot is on its way.
    fn make_room(&mut self, idle: &Candidate<'a>, wait: &Cause) -> bool {
        let mut waiters = self.waiters.take().unwrap_or_else(|| self.find_waiters());
        let mut chosen = self.choose_waiters(idle, wait, &waiters);
        if !chosen.is_empty() && !self.stays_idle(idle) {
            chosen.clear();
        }
        // What is freed in one place must keep until the rest is.
        let spans_rooms = idle.nodes.windows(2).any(|pair| self.room_of(pair[0].1) != self.room_of(pair[1].1));
        let reserves = matches!(wait, Cause::MaxUnavailable { .. }) || (spans_rooms && !chosen.is_empty());
        self.reserved = self.reserved.take().or(reserves.then(|| wait.clone()));
        for (_, waiter) in chosen.iter().rev().map(|index| waiters.remove(*index)) {
            match () {
                () if self.is_letting_go(&waiter) => {}
                () if self.may_queue(&waiter) && !waiter.any(|it| it.lifecycle.is_changing) => self.enqueue(&waiter),
                () => self.recall(waiter.nodes.iter()),
            }
        }
        self.waiters = Some(waiters);
        !chosen.is_empty()
    }

    /// Nothing can land on a cordoned unit. Any other has to show it.
    fn stays_idle(&mut self, unit: &Candidate<'a>) -> bool {
        let first = unit.nodes[0].0;
        let since = self.rollout.idle_since.get(first).copied().unwrap_or(self.now);
        self.outcome.idle_since.insert(first.clone(), since);
        let is_cordoned = unit.nodes.iter().all(|(node, _)| self.world.node(node).is_some_and(|it| it.unschedulable));
        is_cordoned || time::after(since, TRULY_IDLE) <= self.now
    }

    /// The waiters whose slots would let the idle unit in. None, unless they are all that it lacks: a cordon that is
    /// lifted for nothing lets the next job in.
    fn choose_waiters(&self, idle: &Candidate<'a>, wait: &Cause, waiters: &[(usize, Candidate)]) -> BTreeSet<usize> {
        if !matches!(wait, Cause::Budget { .. } | Cause::Batch { .. } | Cause::MaxUnavailable { .. }) {
            return BTreeSet::new();
        }
        let lacks_place = |(node, it): &&Member| {
            self.census.compartments[self.room_of(it)].limits(&self.kind_of_slot(node, it))
                && !self.state_of(idle.unit, it).counted
                && self.rooms[self.room_of(it)].check().is_err()
        };
        let in_room =
            |index: usize| waiters.iter().rposition(|(room, _)| *room == index && self.rooms[index].is_one_short());
        let chosen: Option<BTreeSet<_>> =
            idle.nodes.iter().filter(lacks_place).map(|(_, it)| in_room(self.room_of(it))).collect();
        let Some(mut chosen) = chosen else { return BTreeSet::new() };
        let Some(fleet) = self.fleet.as_ref() else { return chosen };
        let going_out = idle.nodes.iter().filter(|(_, it)| it.work.need == Need::Drain);
        let going_out: Vec<_> = going_out.map(|(node, _)| *node).collect();
        let fits = |chosen: &BTreeSet<usize>| {
            let freed = chosen.iter().flat_map(|index| &waiters[*index].1.nodes).map(|(node, _)| *node);
            fleet.without(freed).check(idle.unit, &going_out).is_ok()
        };
        let mut rest = (0..waiters.len()).rev();
        while !fits(&chosen) {
            let Some(index) = rest.next() else { return BTreeSet::new() };
            chosen.insert(index);
        }
        chosen
    }

    fn is_letting_go(&self, waiter: &Candidate) -> bool {
        waiter.nodes.iter().any(|(node, it)| self.rollout.grant(node).is_some() || !it.has_drain_slot())
    }

    fn find_waiters(&self) -> Vec<(usize, Candidate<'a>)> {
        let (world, rollout) = (self.world, self.rollout);
        let mut units: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (node, summary) in rollout.members().filter(|(_, it)| it.lifecycle.slot.is_some() && !it.is_queued()) {
            units.entry((self.room_of(summary), Unit::of(node, summary))).or_default().push((node, summary));
        }
        let holders =
            units.into_iter().map(|((room, unit), nodes)| (room, Candidate::new(world, rollout, unit, nodes)));
        let is_pinned =
            |it: &NodeSummary| rollout.is_committed(it) || it.is_troubled() || it.is_barred() || it.is_empty_new();
        let mut waiters: Vec<_> = holders.filter(|(_, it)| it.busy.is_some() && !it.any(is_pinned)).collect();
        waiters.sort_by_cached_key(|(_, it)| (self.is_letting_go(it), it.busy));
        waiters
    }
}
