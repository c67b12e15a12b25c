//! Whether a node is an empty new one, which the default budget, the ramp and maintenance windows do not hold.

use super::{context::Context, plan::NodePlan};
use crate::{hold::Cause, observed::Workload, record::Phase, stored::StoredState, summary::NodeSummary, work::Need};

/// Beyond so many, waiting nodes are looked at again only when they are planned.
const MOST_WATCHED: usize = 100;

fn may_be_empty(cx: &Context) -> bool {
    // Another NodeWright's reboot may put the taint back on a node that its drain has emptied.
    let drained_it = |it: &NodeSummary| it.lifecycle.lingers || (it.has_begun() && !it.is_empty_new());
    let was_serving = || cx.rollout.tainted_in_service(cx.node) || cx.outage.others(cx.rollout).any(drained_it);
    cx.world.settings.is_behind_taint(cx.node) && !cx.node.is_control_plane() && !was_serving()
}

/// Whether changing the node would disturb nobody. A pod that tolerates our taint serves all the same.
pub(super) fn is_empty_new(cx: &Context, workloads: &[Workload]) -> bool {
    let is_in_use = |pod| Workload::serves(pod, &cx.world.settings.namespace) || cx.world.is_protected(cx.rollout, pod);
    may_be_empty(cx) && !workloads.iter().any(is_in_use)
}

/// A node may get its slot before anyone has looked at its pods, or fall empty while it waits for its domain's job.
pub(super) fn follow(cx: &Context, stored: &mut StoredState, plan: &mut NodePlan) {
    let record = &mut stored.record;
    let is_open = record.outage.is_none() && record.phase < Phase::Draining && !cx.desired.is_halted();
    let slot = record.slot.as_mut().filter(|slot| is_open && slot.disrupts() && !slot.queued && may_be_empty(cx));
    let Some(slot) = slot else { return };
    let Some(workloads) = cx.workloads.or_else(|| cx.fresh_workloads(plan)) else { return };
    slot.empty_new = is_empty_new(cx, workloads);
    plan.watches_workloads |= !slot.empty_new;
}

/// Tells the allocator about a waiting node, where that makes a difference, and again when its pods change.
pub(super) fn look(cx: &Context, summary: &NodeSummary, plan: &mut NodePlan) {
    let (desired, known) = (cx.desired, &cx.rollout.emptiness);
    let matters = match summary.work.need {
        Need::Drain => {
            !desired.windows.is_empty()
                || desired.spec.topology_key().is_some()
                || desired.compartments.iter().any(|it| it.budget.is_none())
        }
        _ => matches!(cx.rollout.wait(&cx.node.name), Some(Cause::Ramp { .. })),
    };
    if !(matters && summary.wants_slot() && may_be_empty(cx))
        || desired.is_halted()
        || known.get(&cx.node.name) == Some(&true)
    {
        return;
    }
    let Some(workloads) = cx.workloads.or_else(|| cx.fresh_workloads(plan)) else { return };
    let is_empty = is_empty_new(cx, workloads);
    plan.watches_workloads |= !is_empty && known.values().filter(|is_empty| !**is_empty).count() <= MOST_WATCHED;
    plan.emptiness.push((desired.name.clone(), is_empty));
}
