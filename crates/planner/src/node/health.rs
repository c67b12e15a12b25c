//! Whether a node that was changed is fit to serve.

use nodewright_types::{ReturnToService, quantity, text};

use super::{context::Context, plan::NodePlan};
use crate::{
    event::EventKind,
    hold::{Cause, Hold},
    observed::NodeView,
    record::{Record, Verification},
    stored::StoredState,
    time,
    work::{Need, Work},
};

/// A node that an earlier NodeWright has just rebooted is Ready before its devices are back, and the amount at that
/// moment would let it return with any number.
pub(super) fn remember_allocatable(cx: &Context, stored: &mut StoredState, work: &Work) {
    let record = &mut stored.record;
    if record.outage.is_some() || (work.need() != Need::Drain && record.slot.is_none()) {
        return record.allocatable.clear();
    }
    if record.is_changing() {
        return;
    }
    for resource in cx.desired.spec.return_to_service.iter().flat_map(|rules| &rules.allocatable) {
        let amount = cx.node.allocatable.get(resource).filter(|amount| *amount != "0");
        record.allocatable.extend(amount.map(|amount| (resource.clone(), amount.to_owned())));
    }
}

/// A node that has never been well in this change is held to nothing: its network may wait for our taint to go. One
/// that we drained in service is never handed back sick.
pub(super) fn is_excused(cx: &Context, stored: &StoredState) -> bool {
    let was_serving = stored.cordon && !cx.world.settings.is_behind_taint(cx.node);
    stored.record.change.as_ref().is_some_and(|change| change.excused) && !was_serving && !cx.node.is_silent()
}

/// Holds until the node has met `returnToService` for its whole soak.
pub(super) fn verify(cx: &Context, stored: &mut StoredState, plan: &mut NodePlan) -> Result<(), Hold> {
    let (now, rules) = (cx.now, cx.desired.spec.return_to_service.clone().unwrap_or_default());
    if is_excused(cx, stored) {
        return Ok(());
    }
    let unfit = unfit(cx.node, &rules, &stored.record);
    let progress = stored.record.verification.get_or_insert(Verification { since: now, ..Verification::default() });
    let deadline = rules.timeout().map(|timeout| time::after(progress.since, timeout));
    let is_late = deadline.is_some_and(|deadline| deadline <= now);
    let was_timed_out = progress.timed_out;
    progress.timed_out = is_late && (was_timed_out || unfit.is_some());
    let Some(reason) = unfit else {
        let since = *progress.fit_since.get_or_insert(now);
        let until = time::after(since, rules.soak());
        return if until <= now { Ok(()) } else { Err(Hold { since: Some(since), ..Cause::Soaking.until(until) }) };
    };
    progress.fit_since = None;
    if is_late && !was_timed_out {
        cx.event(plan, EventKind::UNFIT, &format!("node [{}] has not returned to service: {reason}", cx.node.name));
    }
    let cause = Cause::Unfit { reason: reason.into(), timed_out: is_late };
    Err(Hold { cause, since: Some(progress.since), until: if is_late { None } else { deadline } })
}

/// Why the node may not serve yet.
fn unfit(node: &NodeView, rules: &ReturnToService, record: &Record) -> Option<String> {
    let short = rules.allocatable.iter().filter_map(|resource| {
        let before = record.outage.as_ref().map_or(&record.allocatable, |it| &it.allocatable).get(resource)?;
        let now = node.allocatable.get(resource).unwrap_or("0");
        let is_short = quantity::parse(now).unwrap_or_default() < quantity::parse(before).unwrap_or_default();
        is_short.then(|| format!("allocatable {resource} is {now}, and was {before} before the change"))
    });
    let unmet = rules.conditions.iter().filter_map(|required| {
        let status = node.conditions.get(&required.type_).unwrap_or("absent");
        let booted_at = record.change.as_ref().and_then(|change| change.booted_at);
        let is_stale = required.since_boot != Some(false) && node.reported_at(&required.type_) < booted_at;
        match () {
            () if status != required.status => {
                Some(format!("condition {} is {status}, not {}", required.type_, required.status))
            }
            () => is_stale.then(|| format!("condition {} has not been reported since the reboot", required.type_)),
        }
    });
    let not_ready = node
        .ailment()
        .map(|_| if node.is_ready() { "the node is short of disk" } else { "the node is not Ready" }.to_owned());
    let reasons: Vec<_> = not_ready.into_iter().chain(short).chain(unmet).collect();
    (!reasons.is_empty()).then(|| text::safe(&reasons.join("; "), 600))
}
