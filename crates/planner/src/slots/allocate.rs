//! The allocator: one for all NodeWrights, so that a budget and the fleet's ceiling are granted together.

use jiff::Timestamp;

use super::{
    fleet::Fleet,
    line::line_up,
    round::{Outcome, Round, TRULY_IDLE},
    stop,
};
use crate::{
    record::LostNode,
    summary::NodeSummary,
    time,
    world::{Rollout, World, wake_waiting},
};

/// Grants the slots that are free. Returns when to call again if nothing changes before then.
pub(crate) fn allocate(world: &mut World, now: Timestamp) -> Option<Timestamp> {
    world.clock = now;
    if world.rollouts.iter().any(|it| it.evicts_at().is_some() && it.allocate_at.is_some_and(|at| at <= now)) {
        // A protection may have run out, and any NodeWright may have been waiting for that.
        world.rollouts.iter_mut().for_each(|rollout| wake_waiting(rollout, &mut world.due));
    }
    let mut fleet = None;
    for index in 0..world.rollouts.len() {
        let rollout = &world.rollouts[index];
        if !rollout.allocation_due && rollout.allocate_at.is_none_or(|at| at > now) {
            continue;
        }
        keep_checkpoint(world, index, now);
        let rollout = &world.rollouts[index];
        let line = line_up(world, rollout);
        let outcome = match line.is_empty() {
            true => Outcome::default(),
            false => Round::new(world, rollout, fleet.get_or_insert_with(|| Fleet::promised(world)), now).run(line),
        };
        apply(world, index, outcome, now);
    }
    world.rollouts.iter().filter_map(|rollout| rollout.allocate_at).min()
}

fn keep_checkpoint(world: &mut World, index: usize, now: Timestamp) {
    let checkpoint = stop::checkpoint(world, &world.rollouts[index], now);
    let rollout = &mut world.rollouts[index];
    rollout.is_recovered = true;
    if rollout.checkpoint != checkpoint {
        let was_complete = rollout.is_complete();
        let held_control_plane = rollout.checkpoint.lost.values().any(LostNode::holds_control_plane);
        rollout.checkpoint = checkpoint;
        wake_waiting(rollout, &mut world.due);
        if was_complete != rollout.is_complete() {
            world.order_changed(index);
        }
        if held_control_plane {
            world.fleet_changed(true);
        }
    }
}

fn apply(world: &mut World, index: usize, outcome: Outcome, now: Timestamp) {
    let rollout = &world.rollouts[index];
    if world.settings.reapply_on_reboot && world.settings.max_unavailable.is_some() && rollout.waits != outcome.waits {
        // These may be waiting for it to apply its packages again.
        let later = world.rollouts[index + 1..].iter().flat_map(Rollout::summaries);
        world.due.nodes.extend(later.filter(|(_, it)| it.has_begun()).map(|(node, _)| node.clone()));
    }
    let (gives_way, expiry) = (taint_gives_way(world, rollout), world.next_expiry(rollout));
    let (rollout, due) = (&mut world.rollouts[index], &mut world.due);
    if !outcome.grants.is_empty() || rollout.waits != outcome.waits {
        due.node_wrights.insert(rollout.desired.name.clone());
    }
    if gives_way && !rollout.taint_gives_way {
        due.nodes.extend(rollout.members().filter(|(_, it)| it.placement.is_new).map(|(node, _)| node.clone()));
    }
    due.nodes.extend(outcome.next_up.difference(&rollout.next_up).cloned());
    due.nodes.extend(outcome.grants.keys().cloned().chain(outcome.to_wake));
    rollout.add_grants(outcome.grants);
    (rollout.waits, rollout.next_up, rollout.taint_gives_way) = (outcome.waits, outcome.next_up, gives_way);
    rollout.allocation_due = false;
    // A window that closes grants nothing, but changes what the waiting nodes wait for.
    let windows = &rollout.desired.windows;
    let window =
        if rollout.waits.is_empty() { None } else { time::earliest(windows.next_opening(now), windows.closes_at(now)) };
    rollout.idle_since = outcome.idle_since;
    let idle = rollout.idle_since.values().map(|since| time::after(*since, TRULY_IDLE)).filter(|at| *at > now).min();
    rollout.allocate_at = [window, expiry, idle, stop::next_release(&rollout.checkpoint)].into_iter().flatten().min();
}

/// Whether a drain's pods have nowhere to go: their budget waits for replacements, or our taint is on every node.
fn taint_gives_way(world: &World, rollout: &Rollout) -> bool {
    let any = |test: fn(&NodeSummary) -> bool| rollout.members().any(|(_, summary)| test(summary));
    let is_any_open = || world.nodes().any(|node| !node.is_out() && node.taints.is_empty());
    rollout.desired.spec.auto_taint_new_nodes
        && (any(NodeSummary::is_blocked_by_budget)
            || (any(|it| it.has_begun() && !it.is_empty_new()) && !is_any_open()))
}
