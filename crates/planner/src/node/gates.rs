//! What a step may have to wait for. A gate only reads, and a shut one returns the [`Hold`] that users are shown.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Taint;
use nodewright_types::{keys, taint};

use super::{context::Context, sharing};
use crate::{
    hold::{Cause, Hold},
    observed::{Name, Workload},
    stored::StoredState,
    summary::{Activity, NodeSummary},
    time,
    work::Need,
    world::{Devices, Rollout},
};

/// How long drains wait for a cordon of their batch that is slow to come.
const BATCH_CORDON_WAIT: SignedDuration = SignedDuration::from_secs(10);

/// How long a reboot waits for the volumes of evicted pods, which could not be mounted elsewhere while it lasts.
const DETACH_WAIT: SignedDuration = SignedDuration::from_mins(2);

type Gate = Result<(), Hold>;

fn open_if(is_open: bool, otherwise: impl Into<Hold>) -> Gate {
    if is_open { Ok(()) } else { Err(otherwise.into()) }
}

/// When a bounded wait ends, counted from the plan that first met it.
fn deadline(cx: &Context, stored: &StoredState, cause: &Cause, longest: SignedDuration) -> Timestamp {
    let waiting = stored.record.hold.as_ref().filter(|hold| hold.cause == *cause);
    waiting.and_then(|hold| hold.until).unwrap_or(time::after(cx.now, longest))
}

/// A paused rollout changes nothing, which includes letting workloads back on.
pub(super) fn is_left_alone(cx: &Context) -> bool {
    (cx.desired.paused || cx.node.is_ignored()) && !cx.desired.deleting
}

/// Whether anything new may start. It is `false` for what [`crate::World::holds`] tells without a record: the
/// NodeWright is halted, or the node is barred or has no slot.
pub(super) fn may_work(cx: &Context, stored: &StoredState) -> Result<bool, Hold> {
    let summary = cx.summary(stored);
    let is_committed = cx.rollout.is_committed(&summary);
    let is_barred = summary.is_claimed() || (summary.is_barred() && !is_committed);
    if stored.record.slot.is_none() || stored.record.inherited.is_some() || cx.desired.is_halted() || is_barred {
        return Ok(false);
    }
    open_if(!cx.node.takeover_pending, Cause::Takeover)?;
    sharing::is_its_turn(cx, &summary)?;
    if is_committed {
        earlier_ones_are_reapplied(cx, stored)?;
    }
    Ok(true)
}

/// After a reboot a host's packages are applied again in their order, even though this one is in mid-run. The order
/// gives way where the earlier ones wait for the fleet's ceiling, which this very node helps to fill.
fn earlier_ones_are_reapplied(cx: &Context, stored: &StoredState) -> Gate {
    if !stored.record.packages.values().any(|package| package.owed.is_reapplying()) {
        return Ok(());
    }
    let (world, node) = (cx.world, &cx.node.name);
    let earlier = || world.earlier_than(cx.rollout);
    let is_outstanding = |it: &&Rollout| cx.outage.summary(it).is_some_and(NodeSummary::is_outstanding);
    let can_start = |it: &Rollout| it.wait(node).is_none() && world.behind(it, node).is_none();
    let first = earlier().filter(is_outstanding).find(|it| can_start(it) || !earlier().any(Rollout::awaits_ceiling));
    first.map_or(Ok(()), |it| Err(Cause::EarlierNodeWright { name: it.desired.name.clone(), everywhere: false }.into()))
}

/// No part of a domain is cordoned while another may turn out not to start.
pub(super) fn domain_is_prepared(cx: &Context, stored: &StoredState) -> Gate {
    let summary = cx.summary(stored);
    let is_preparing = |(name, mate): (&Name, &NodeSummary)| {
        let has_yet_to_start = mate.lifecycle.slot.is_none() && cx.rollout.grant(name).is_some();
        *name != cx.node.name && !mate.lifecycle.failed && (mate.lifecycle.is_preflighting || has_yet_to_start)
    };
    let goes_alone = summary.is_empty_new() || cx.rollout.is_committed(&summary);
    open_if(goes_alone || !cx.rollout.mates(&summary).any(is_preparing), Cause::DomainPreparing)
}

/// The cordon must be stored, not just planned, or replacements would land on this very node. Before the first
/// eviction, so must those of its batch and of its whole domain.
pub(super) fn cordon_is_stored(cx: &Context, stored: &StoredState) -> Gate {
    open_if(cx.node.unschedulable, Cause::Cordoning)?;
    if stored.record.outage.is_some() {
        return Ok(());
    }
    let until = deadline(cx, stored, &Cause::Cordoning, BATCH_CORDON_WAIT);
    open_if(cx.rollout.has_cordoned_batch(stored.record.granted) || until <= cx.now, Cause::Cordoning.until(until))?;
    let is_cordoned = |(name, mate): (&Name, &NodeSummary)| {
        let has_slot = mate.has_drain_slot() && !mate.is_queued() && cx.rollout.grant(name).is_none();
        let is_left_out = mate.work.need != Need::Drain || mate.lifecycle.failed || stored.record.is_empty_new();
        is_left_out || (has_slot && cx.world.node(name).is_some_and(|node| node.unschedulable))
    };
    let summary = cx.summary(stored);
    open_if(cx.rollout.is_committed(&summary) || cx.rollout.mates(&summary).all(is_cordoned), Cause::Cordoning)
}

pub(super) fn protected_pods_are_listed(cx: &Context) -> Gate {
    open_if(cx.world.knows_protected(cx.rollout), Cause::ProtectedPodsUnknown)
}

/// A node whose devices were not counted before the change could return with any number.
pub(super) fn devices_are_listed(cx: &Context) -> Gate {
    match &cx.world.devices {
        Devices::Unknown(cause) if !cx.desired.drivers().is_empty() => Err(cause.clone().into()),
        _ => Ok(()),
    }
}

/// By the watch of protected pods, which also covers the rest of its domain. An empty new node is no part of their job.
pub(super) fn no_protected_pod_is_known(cx: &Context, stored: &StoredState) -> Gate {
    protected_pods_are_listed(cx)?;
    let found = match stored.record.is_empty_new() {
        true => cx.world.oldest_protected(cx.rollout, &cx.node.name).map(|pod| pod.cause(&cx.node.name)),
        false => cx.world.protected_around(cx.rollout, &cx.node.name),
    };
    found.map_or(Ok(()), |cause| Err(cause.into()))
}

/// Whether what was true when the drain began still is: the node is cordoned, and no protected pod has come.
pub(super) fn is_still_closed(cx: &Context, stored: &StoredState) -> bool {
    cx.node.unschedulable && no_protected_pod_is_known(cx, stored).is_ok()
}

/// Whether that is known not to hold any more.
pub(super) fn has_reopened(cx: &Context, stored: &StoredState) -> bool {
    !cx.node.unschedulable || (cx.world.knows_protected(cx.rollout) && !is_still_closed(cx, stored))
}

/// No package of any NodeWright runs here, and the kubelet can be reached: a Pod left for a node that is down would
/// reboot it again as soon as it came up.
pub(super) fn may_interrupt(cx: &Context, stored: &StoredState) -> Gate {
    let not_ready = Taint { key: keys::NOT_READY_TAINT.into(), effect: "NoSchedule".into(), ..Taint::default() };
    let is_up_but_unready = cx.node.conditions.get("Ready") == Some("False");
    let is_reachable =
        cx.node.is_ready() || (is_up_but_unready && taint::is_tolerated(&cx.desired.tolerations, &not_ready));
    open_if(is_reachable, Cause::NotReady)?;
    let are_others_idle = cx.outage.others(cx.rollout).all(|other| other.lifecycle.activity == Activity::None);
    let have_pods_ended = cx.world.pods_on(&cx.node.name).iter().all(|pod| !pod.is_at_work());
    open_if(are_others_idle && have_pods_ended && stored.record.inherited.is_none(), Cause::OtherPod)
}

/// The pods that stay keep their own volumes.
pub(super) fn volumes_have_detached(cx: &Context, stored: &StoredState, workloads: &[Workload]) -> Gate {
    let kept: usize = workloads.iter().filter(|pod| !pod.finished).map(|pod| pod.claims).sum();
    let until = deadline(cx, stored, &Cause::VolumesAttached, DETACH_WAIT);
    let is_under_way = stored.record.interrupt.as_ref().is_some_and(|it| it.parked.is_none());
    open_if(cx.node.attached <= kept || until <= cx.now || is_under_way, Cause::VolumesAttached.until(until))
}

pub(super) fn domain_is_drained(cx: &Context, stored: &StoredState) -> Gate {
    open_if(cx.rollout.undrained_beside(&cx.node.name, &cx.summary(stored)).is_empty(), Cause::DomainDraining)
}

pub(super) fn own_pods_have_ended(cx: &Context, stored: &StoredState) -> Gate {
    open_if(!cx.is_running(stored), Cause::OtherPod)
}

/// A kubelet is Ready before its etcd has rejoined, and the next member's reboot would then lose the quorum.
pub(super) fn static_pods_are_ready(workloads: &[Workload]) -> Gate {
    let unready = workloads.iter().find(|pod| pod.mirror && !pod.ready && !pod.finished && !pod.terminating);
    unready.map_or(Ok(()), |pod| Err(Cause::StaticPod { pod: pod.path().into() }.into()))
}

/// A job that landed here would keep the rest of the domain from its reboot.
pub(super) fn domain_is_done(cx: &Context, stored: &StoredState) -> Gate {
    open_if(cx.rollout.changing_beside(&cx.node.name, &cx.summary(stored)).is_empty(), Cause::DomainChanging)
}

/// A node that has never been well in this change is held to nothing: its network may wait for our taint to go. One
/// that we drained in service is never handed back sick.
pub(super) fn is_excused(cx: &Context, stored: &StoredState) -> bool {
    let was_serving = stored.cordon && !cx.world.settings.is_behind_taint(cx.node);
    stored.record.change.as_ref().is_some_and(|change| change.excused) && !was_serving && !cx.node.is_silent()
}

/// An uncordon would cancel another operator's repair. A deletion always finishes, so it alone lets go of any node.
pub(super) fn may_uncordon(cx: &Context, stored: &StoredState) -> Gate {
    match cx.world.settings.claim_on(cx.node) {
        _ if cx.desired.deleting => Ok(()),
        Some(mark) => Err(Cause::Claimed { mark: mark.into() }.into()),
        None => open_if(cx.node.is_ready() || is_excused(cx, stored), Cause::NotReady),
    }
}

/// An uninstall that takes nodes down must not cross the fleet.
pub(super) fn survived_uninstall(cx: &Context, stored: &StoredState) -> Gate {
    let was_changed = stored.record.outage.is_some()
        || stored.record.change.as_ref().is_some_and(|it| !it.excused && it.watched_until.is_none());
    open_if(!was_changed || cx.node.is_ready(), Cause::NotReady)
}
