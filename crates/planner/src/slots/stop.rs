//! Keeping a rollout's checkpoint: three casualties in a row stop it, and a lost node keeps its slot for a while.

use jiff::{SignedDuration, Timestamp};
use nodewright_types::{BusyNodes, keys, names, selector};

use super::{batches, census::Census};
use crate::{
    observed::NodeView,
    record::{Checkpoint, LostNode},
    summary::NodeSummary,
    time,
    world::{Notice, Rollout, World},
};

const CASUALTIES_IN_A_ROW: usize = 3;
const LOST_SLOT: SignedDuration = SignedDuration::from_mins(15);
/// For how long a lost host's reboots are remembered.
const LOST_MEMORY: SignedDuration = SignedDuration::from_hours(24);
/// A shorter one, as from a passing taint on the last busy node, does not restart the clock of `evictAfter`.
const LONG_STALL: SignedDuration = SignedDuration::from_hours(1);
/// Keeps the annotation small.
const MOST_LOST: usize = 100;

/// What the checkpoint should be now.
pub(super) fn checkpoint(world: &World, rollout: &Rollout, now: Timestamp) -> Checkpoint {
    let mut it = follow(world, rollout, now);
    if !rollout.desired.deleting {
        return it;
    }
    // Nothing stops a deletion, short of a risk to etcd.
    it.lost.retain(|_, lost| lost.holds_control_plane());
    it.lost.values_mut().for_each(|lost| lost.has_slot = false);
    Checkpoint { revision: it.revision, resumed: it.resumed, lost: it.lost, ..Checkpoint::default() }
}

fn follow(world: &World, rollout: &Rollout, now: Timestamp) -> Checkpoint {
    let (desired, mut it) = (&rollout.desired, rollout.checkpoint.clone());
    if desired.fault.is_some() || desired.policy_fault.is_some() {
        release_lost(&mut it, now);
        return it;
    }
    if it.revision != desired.revision {
        it.excuse();
        (it.revision, it.changed_at) = (desired.revision, None);
    }
    let resumed = rollout.view.annotations.get(keys::RESUMED_AT).unwrap_or_default();
    if !resumed.is_empty() && resumed != it.resumed {
        it.excuse();
        (it.resumed, it.resumed_at) = (resumed.to_owned(), Some(now));
    }
    follow_lost(world, rollout, &mut it, now);
    for compartment in desired.compartments.iter().map(|it| &it.name) {
        match batches::stored(rollout, compartment) {
            Some(state) if state.should_stop && !batches::has_work_changed(rollout, &state) => {
                it.stopped.insert(compartment.clone());
            }
            Some(_) => drop(it.stopped.remove(compartment)),
            None => {}
        }
    }
    it.stopped.retain(|name| desired.compartments.iter().any(|it| it.name == *name && it.strategy.is_some()));
    let is_done = !rollout.members().any(|(_, summary)| summary.is_outstanding());
    if is_done && !it.holds_completion() {
        it.stopped_by.clear();
    } else if it.stopped_by.is_empty() {
        it.stopped_by = casualties_in_a_row(rollout, &it);
    }
    keep_eviction_clock(rollout, &mut it, now);
    it
}

/// A deadline that has passed must not be in force for work that comes later: nodes that are selected afresh, or a
/// reset long after all but one dead node were done.
fn keep_eviction_clock(rollout: &Rollout, it: &mut Checkpoint, now: Timestamp) {
    let spec = &rollout.desired.spec;
    let mut outstanding = rollout.members().map(|(_, it)| it).filter(|it| it.is_outstanding()).peekable();
    if spec.busy_nodes.as_ref().and_then(BusyNodes::evict_after).is_none() || outstanding.peek().is_none() {
        (it.changed_at, it.selected, it.stalled_at) = (None, String::new(), None);
    } else if outstanding.all(|it| it.is_barred() || it.lifecycle.failed) {
        it.stalled_at.get_or_insert(now);
    } else {
        let selected = names::digest(&[&selector::to_query(&spec.node_selectors).unwrap_or_default()]);
        let was_stalled = it.stalled_at.take().is_some_and(|at| time::after(at, LONG_STALL) <= now);
        it.changed_at = it.changed_at.filter(|_| it.selected == selected && !was_stalled).or(Some(now));
        it.selected = selected;
    }
}

fn follow_lost(world: &World, rollout: &Rollout, it: &mut Checkpoint, now: Timestamp) {
    if !rollout.is_recovered && rollout.view.stored.summary.observed_generation == rollout.desired.generation {
        // These went while no operator ran, or before it could say so.
        for name in rollout.view.stored.changing.iter().filter(|name| world.node(name).is_none()) {
            let disrupts = rollout.desired.spec.has_interrupts();
            let lost = LostNode { failed: Some(now), has_slot: true, disrupts, ..LostNode::default() };
            it.lost.entry(name.clone()).or_insert(lost);
        }
    }
    // Another machine under the same name is a new node, with no claim to the slot or the reboots of the lost one.
    for (name, lost) in rollout.checkpoint.lost.iter().filter(|(_, lost)| !lost.host.is_empty()) {
        if world.node(name).is_some_and(|node| node.host != lost.host) {
            it.set_aside(name);
        }
    }
    for (name, lost) in &mut it.lost {
        lost.is_back |= rollout.summary(name).is_some_and(|it| it.placement.selected && it.is_complete());
        let is_successor = |node: &NodeView| node.is_control_plane() && Some(node.created) > lost.failed;
        lost.is_control_plane = lost.is_control_plane && !world.nodes().any(is_successor);
    }
    release_lost(it, now);
    let is_stopped = !it.stopped_by.is_empty() || !it.stopped.is_empty();
    let is_needed = |lost: &LostNode| (is_stopped && lost.failed.is_some()) || lost.holds_control_plane();
    it.lost.retain(|_, lost| is_needed(lost) || now < time::after(lost.at, LOST_MEMORY));
    while it.lost.len() > MOST_LOST
        && let Some(oldest) =
            it.lost.iter().min_by_key(|(_, lost)| (lost.has_slot, lost.at)).map(|(name, _)| name.clone())
    {
        it.lost.remove(&oldest);
    }
}

/// Time passes even under an invalid spec, or the allocator would be due for ever.
fn release_lost(it: &mut Checkpoint, now: Timestamp) {
    for lost in it.lost.values_mut() {
        if lost.at == Timestamp::UNIX_EPOCH {
            lost.at = now;
        }
        lost.has_slot &= !lost.is_back && now < time::after(lost.at, LOST_SLOT);
    }
}

/// When a lost node next gives up its slot.
pub(super) fn next_release(checkpoint: &Checkpoint) -> Option<Timestamp> {
    checkpoint.lost.values().filter(|lost| lost.has_slot).map(|lost| time::after(lost.at, LOST_SLOT)).min()
}

/// In the order that the nodes began. One that passed, or has no result yet, breaks the row: scattered hardware
/// failures stop nothing. A compartment with a `failureThreshold` of its own is left to that, while there is a
/// batch for it to stop.
fn casualties_in_a_row(rollout: &Rollout, checkpoint: &Checkpoint) -> Vec<String> {
    let casualties = rollout.members().filter(|(_, it)| it.lifecycle.casualty.is_some()).count();
    if casualties + checkpoint.failures().count() < CASUALTIES_IN_A_ROW {
        return Vec::new();
    }
    let (census, compartments) = (Census::of(rollout), &rollout.desired.compartments);
    let has_batches_left = rollout.members().any(|(_, it)| it.wants_slot() && it.lifecycle.casualty.is_none());
    let has_threshold = |name: &str| {
        let mut strategies = compartments.iter().filter(|it| it.name == name).filter_map(|it| it.strategy);
        has_batches_left && strategies.any(|it| it.failure_threshold.is_some())
    };
    let present = rollout.members().filter_map(|(name, it)| {
        let life = &it.lifecycle;
        let compartment = &compartments[census.compartment_of(it, life.slot.as_deref())].name;
        // A node that fails its preflight has begun no change.
        let began = life.changed.or(life
            .slot
            .as_ref()
            .filter(|slot| life.is_preflighting || !slot.queued)
            .map(|it| it.since))?;
        let has_failed = life.casualty.as_ref().is_some_and(|it| Some(it.since) > checkpoint.resumed_at);
        // One that only waits for a job, or repeats a lost attempt, says nothing about the change.
        let is_silent = !it.has_begun() && it.waits_for_protected_pod();
        let is_repeat = !has_failed && checkpoint.lost.get(&**name).is_some_and(|lost| lost.failed.is_some());
        let is_answered = life.casualty.is_some() && !has_failed;
        let counts = !(has_threshold(compartment) || is_silent || is_repeat || is_answered);
        counts.then_some((began, &**name, has_failed))
    });
    let lost = checkpoint.failures().filter(|(_, lost)| !has_threshold(&lost.compartment));
    let mut results: Vec<_> = present.chain(lost.filter_map(|(name, it)| Some((it.failed?, &**name, true)))).collect();
    results.sort();
    let row = results.windows(CASUALTIES_IN_A_ROW).find(|row| row.iter().all(|(.., has_failed)| *has_failed));
    row.into_iter().flatten().map(|(_, name, _)| (*name).to_owned()).collect()
}

/// The notices to give now. A job under a policy's stop would save its work for nothing, and use its notice up.
pub(crate) fn notices(world: &World, rollout: &Rollout, now: Timestamp) -> Vec<Notice> {
    let (mut notices, stopped) = (world.notices(rollout, now), &rollout.checkpoint.stopped);
    if !notices.is_empty() && !stopped.is_empty() {
        let (census, unselected) = (Census::of(rollout), NodeSummary::default());
        notices.retain(|notice| {
            let it = rollout.summary(&notice.node).unwrap_or(&unselected);
            let compartment = &rollout.desired.compartments[census.compartment_of(it, it.lifecycle.slot.as_deref())];
            it.has_begun() || !stopped.contains(&compartment.name)
        });
    }
    notices
}
