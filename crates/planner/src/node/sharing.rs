//! What NodeWrights share on a node: one outage, and with `shareInterrupts` one reboot.

use jiff::SignedDuration;
use nodewright_types::{InterruptType, Sequencing};

use super::context::Context;
use crate::{
    hold::{Cause, Hold},
    stored::StoredState,
    summary::NodeSummary,
    time,
    world::{Member, Rollout},
};

/// After this long an interrupt goes ahead alone, so no cycle of waits can last.
const LONGEST_SHARED_WAIT: SignedDuration = SignedDuration::from_mins(30);

/// A node that stays out for later NodeWrights stays in the budget of the one that took it out.
pub(super) fn linger(cx: &Context, stored: &mut StoredState, before: &NodeSummary) {
    let has_joined = |(rollout, it): (&Rollout, &NodeSummary)| {
        let is_in = it.lifecycle.cordon && it.has_drain_slot() && !it.is_queued() && !it.waits_for_protected_pod();
        // Its domain may be waiting for the very slot that this would hold.
        let needs_our_slot = |(mate, _): Member| cx.rollout.summary(mate).is_some_and(NodeSummary::wants_slot);
        let is_getting_on =
            !it.lifecycle.failed && !rollout.desired.is_halted() && !rollout.mates(it).any(needs_our_slot);
        rollout.rank() > cx.rollout.rank() && is_in && is_getting_on
    };
    let can_be_joined = cx.desired.spec.sequencing == Sequencing::Node && !cx.desired.deleting;
    let was_out = (before.has_begun() && !before.is_empty_new()) || before.lifecycle.lingers;
    let lingers = was_out && stored.record.slot.is_none() && can_be_joined && cx.outage.members().any(has_joined);
    stored.record.change.iter_mut().for_each(|change| change.shared = lingers);
}

/// Order holds within an outage. An earlier NodeWright that waits to share its reboot lets the next one catch up.
pub(super) fn is_its_turn(cx: &Context, summary: &NodeSummary) -> Result<(), Hold> {
    let goes_first = |earlier: &&Rollout| {
        let (theirs, is_peer) = (cx.outage.summary(earlier), earlier.desired.shares_interrupts_with(cx.desired));
        let is_parked = is_peer && theirs.is_some_and(|it| it.lifecycle.is_parked);
        // Once it has begun it goes on to its end, but for the reboot that it shares.
        !is_parked && (!summary.has_begun() || (is_peer && earlier.is_under_way(&cx.node.name)))
    };
    cx.world.ahead(cx.rollout, &cx.node.name).find(goes_first).map_or(Ok(()), |it| Err(it.as_cause().into()))
}

/// Whether an interrupt that is due should wait. The first member that needs a reboot makes it, once all have reached
/// theirs, and the new boot completes the interrupts of all.
pub(super) fn await_shared_reboot(cx: &Context, stored: &StoredState, is_reboot: bool) -> Result<(), Hold> {
    let run = stored.record.interrupt.as_ref();
    let since = run.and_then(|it| it.parked).unwrap_or(cx.now);
    let until = time::after(since, LONGEST_SHARED_WAIT);
    if !cx.desired.spec.share_interrupts || until <= cx.now || run.is_some_and(|it| it.parked.is_none()) {
        return Ok(());
    }
    let is_peer = |(rollout, it): &(&Rollout, &NodeSummary)| {
        let is_in = it.has_drain_slot() && !it.is_queued() && !it.is_troubled() && !rollout.desired.is_halted();
        rollout.desired.shares_interrupts_with(cx.desired) && is_in && it.work.interrupt.is_some()
    };
    let reboots = |it: &NodeSummary| it.work.interrupt == Some(InterruptType::Reboot);
    let members = || cx.outage.members().filter(|(rollout, it)| it.is_outstanding() && rollout.desired.holds_later());
    let mut earlier = members().filter(|(rollout, _)| rollout.rank() < cx.rollout.rank()).filter(is_peer);
    // One that shares nothing stands between those before and after it.
    let later = || members().filter(|(rollout, _)| rollout.rank() > cx.rollout.rank()).take_while(is_peer);
    let is_left_to_another = earlier.any(|(_, it)| it.lifecycle.is_parked && reboots(it))
        || (!is_reboot && later().any(|(_, it)| reboots(it)));
    if is_left_to_another || (is_reboot && later().any(|(_, it)| !it.lifecycle.is_parked)) {
        return Err(Hold { since: Some(since), ..Cause::SharedInterrupt.until(until) });
    }
    Ok(())
}
