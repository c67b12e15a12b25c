//! One NodeWright's part of a node's plan: record what happened, then take the step of its phase.

use super::{
    attempts, casualty, checks, cleanup,
    context::Context,
    emptiness, gates, health, history, interrupt, marks, outage, phases,
    plan::{NodePlan, Timing},
    preflight, reboots, sharing, slot, stages, test,
};
use crate::{
    event::Event,
    hold::Hold,
    observed::PackagePod,
    patch::Draft,
    stored::StoredState,
    summary::NodeSummary,
    work::{self, Work},
};

/// Returns the summary that the node will have once the patch is stored, unless that stays as it is.
pub(super) fn plan(cx: &Context, draft: &mut Draft, plan: &mut NodePlan) -> Option<NodeSummary> {
    let Context { node, rollout, desired, .. } = *cx;
    let is_undisturbed = rollout.grant(&node.name).is_none() && cx.pods().all(PackagePod::has_succeeded);
    if let (true, Some(summary)) = (is_undisturbed, rollout.summary(&node.name).filter(|summary| summary.at_rest)) {
        emptiness::look(cx, summary, plan);
        return None;
    }
    let stored = work::read(node, desired);
    let before = NodeSummary::of(node, desired, stored.as_ref());
    let may_leave = desired.deleting && !before.owes_uninstall(desired);
    Some(match stored {
        _ if desired.is_frozen() && !may_leave => before,
        Ok(stored) => advance(cx, stored, &before, draft, plan),
        Err(_) if may_leave || !before.is_member() => cleanup::leave_unreadable(cx, before, draft, plan),
        Err(_) => {
            before.write_status(draft, desired, false);
            before
        }
    })
}

fn advance(
    cx: &Context,
    mut stored: StoredState,
    before: &NodeSummary,
    draft: &mut Draft,
    plan: &mut NodePlan,
) -> NodeSummary {
    record_news(cx, &mut stored, draft, plan);
    let work = if before.is_member() { Work::of(cx.desired, &stored) } else { Work::default() };
    stages::drop_stale(cx, &mut stored, &work);
    interrupt::drop_stale(cx, &mut stored, &work);
    preflight::follow(cx, &mut stored, &work, plan);
    test::follow(cx, &mut stored, &work, plan);
    slot::answer_grant(cx, &mut stored);
    health::remember_allocatable(cx, &mut stored, &work);
    casualty::judge(cx, &mut stored, before, plan);

    let hold = phases::run(cx, &work, &mut stored, plan);
    record_hold(cx, &mut stored, hold, plan);
    casualty::follow_change(cx, &mut stored, before);
    casualty::judge(cx, &mut stored, before, plan);
    sharing::linger(cx, &mut stored, before);
    settle_cordon(cx, &mut stored, before, draft, plan);
    checks::start(cx, &mut stored, plan);
    attempts::tend_pods(cx, &mut stored, plan);
    if stored.record.has_failed() && !before.lifecycle.failed {
        slot::stamp_ending(cx, &mut stored);
    }

    let summary = cx.summary(&stored);
    emptiness::look(cx, &summary, plan);
    if cleanup::may_leave(cx, &summary) {
        cleanup::leave(cx, stored, draft, plan);
    } else {
        stored.write(draft, &cx.desired.name);
        summary.write_status(draft, cx.desired, cx.rollout.is_complete());
    }
    summary
}

/// What has happened since the last plan: to its Pods, and to its host.
fn record_news(cx: &Context, stored: &mut StoredState, draft: &mut Draft, plan: &mut NodePlan) {
    let (record, uid) = (&mut stored.record, &cx.desired.uid);
    if !uid.is_empty() && record.uid != *uid {
        // What an earlier NodeWright of the same name started does not count for this one.
        if !record.uid.is_empty() {
            record.packages.values_mut().for_each(|package| (package.run, package.copy) = (None, 0));
        }
        if std::mem::replace(&mut record.uid, uid.clone()).is_empty() {
            reboots::recall(cx, stored);
        }
    }
    stages::follow(cx, stored, plan);
    interrupt::follow(cx, stored, plan);
    history::follow(cx, stored);
    // The reset, the taint and the new boot ID are stored in one write, so none can be lost without the others.
    if reboots::follow(cx, stored, plan) && cx.desired.taints_new(cx.node) {
        marks::add_runtime_required_taint(&cx.world.settings, draft);
    }
    work::tidy(cx.desired, stored);
    checks::follow(cx, stored, draft, plan);
}

/// A wait that goes on keeps its start.
fn record_hold(cx: &Context, stored: &mut StoredState, hold: Option<Hold>, plan: &mut NodePlan) {
    let earlier = stored.record.hold.take();
    let Some(mut hold) = hold else { return };
    hold.until.into_iter().for_each(|until| plan.wake_by(until));
    let earlier = earlier.filter(|it| std::mem::discriminant(&it.cause) == std::mem::discriminant(&hold.cause));
    if earlier.is_none() {
        plan.events.extend(Event::for_hold(&hold, &cx.desired.name, &cx.node.name));
    }
    hold.since = hold.since.or(earlier.and_then(|it| it.since)).or(Some(cx.now));
    stored.record.hold = Some(hold);
}

/// Keeps the NodeWright's share of the cordon in step with its phase. Nothing else cordons a node for its work.
fn settle_cordon(cx: &Context, stored: &mut StoredState, before: &NodeSummary, draft: &mut Draft, plan: &mut NodePlan) {
    let name = &cx.desired.name;
    // Someone lifted the cordon, so whatever cordon comes next is not ours until we place it.
    stored.cordon &= cx.node.unschedulable;
    if stored.wants_cordon() {
        if stored.record.slot.is_some() && !cx.desired.is_halted() {
            stored.cordon = outage::cordon(draft, name, stored.cordon);
        }
    } else if stored.cordon && gates::may_uncordon(cx, stored).is_ok() && (!cx.node.is_ignored() || cx.desired.deleting)
    {
        stored.cordon = false;
        outage::uncordon(draft, name, before.is_claimed());
        let since = before.lifecycle.slot.as_ref().map(|slot| slot.since).filter(|since| since.as_second() > 0);
        plan.timings.extend(since.map(|since| Timing::Cordon { took: cx.now.duration_since(since) }));
    }
}
