//! Whether a node that was changed is fit to serve.

use nodewright_types::{ReturnToService, quantity, text};

use super::{context::Context, gates, plan::NodePlan, test};
use crate::{
    event::EventKind,
    hold::{Cause, Hold},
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
    let resources = cx.desired.spec.return_to_service.iter().flat_map(|rules| &rules.allocatable);
    let resources = resources.filter_map(|it| Some((it.clone(), cx.node.allocatable.get(it)?.to_owned())));
    let count =
        |driver: &String| Some((driver_key(driver), cx.world.devices.count(&cx.node.name, driver, None)?.to_string()));
    let is_out = cx.outage.others(cx.rollout).any(|it| it.has_begun() || it.lifecycle.lingers);
    for (key, amount) in resources.chain(cx.desired.drivers().iter().filter_map(count)) {
        let has_fallen = record.allocatable.get(&key).is_some_and(|before| is_less(&amount, before));
        if amount != "0" && !(is_out && has_fallen) {
            record.allocatable.insert(key, amount);
        }
    }
}

fn is_less(amount: &str, than: &str) -> bool {
    quantity::parse(amount).unwrap_or_default() < quantity::parse(than).unwrap_or_default()
}

/// No resource's name has a colon.
fn driver_key(driver: &str) -> String {
    format!("dra:{driver}")
}

/// A node that had no devices is not held for any, which a mistyped driver would otherwise hide.
pub(super) fn note_missing_drivers(cx: &Context, stored: &StoredState, plan: &mut NodePlan) {
    let is_missing = |driver: &&String| cx.world.devices.count(&cx.node.name, driver, None) == Some(0);
    for driver in cx.desired.drivers().iter().filter(is_missing).filter(|_| stored.record.is_changing()) {
        let note = format!("node [{}] returns to service with no device of the driver {driver}", cx.node.name);
        cx.event(plan, EventKind::NO_DEVICES, &note);
    }
}

/// Holds until the node has met `returnToService` for its whole soak, and has passed its test.
pub(super) fn verify(cx: &Context, stored: &mut StoredState, plan: &mut NodePlan) -> Result<(), Hold> {
    let (now, rules) = (cx.now, cx.desired.spec.return_to_service.clone().unwrap_or_default());
    if gates::is_excused(cx, stored) {
        return Ok(());
    }
    gates::devices_are_listed(cx)?;
    let unfit = unfit(cx, &rules, &stored.record);
    let progress = stored.record.verification.get_or_insert(Verification { since: now, ..Verification::default() });
    let deadline = rules.timeout().map(|timeout| time::after(progress.since, timeout));
    let is_late = deadline.is_some_and(|deadline| deadline <= now);
    let was_timed_out = progress.timed_out;
    progress.timed_out = is_late && (was_timed_out || unfit.is_some());
    let Some(reason) = unfit else {
        let since = *progress.fit_since.get_or_insert(now);
        let until = time::after(since, rules.soak());
        test::pass(cx, stored, plan)?;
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
fn unfit(cx: &Context, rules: &ReturnToService, record: &Record) -> Option<String> {
    let (node, booted_at) = (cx.node, record.change.as_ref().and_then(|change| change.booted_at));
    let amounts_before = record.outage.as_ref().map_or(&record.allocatable, |it| &it.allocatable);
    let short = rules.allocatable.iter().filter_map(|resource| {
        let before = amounts_before.get(resource)?;
        let now = node.allocatable.get(resource).unwrap_or("0");
        is_less(now, before).then(|| format!("allocatable {resource} is {now}, and was {before} before the change"))
    });
    // A kubelet deletes its node's slices as it starts, but that may be seen later than its new boot ID.
    let began = record.outage.as_ref().map(|outage| time::whole_seconds(outage.began));
    let since = began.filter(|_| booted_at >= began);
    let missing = rules.devices.iter().filter_map(|driver| {
        let before: usize = amounts_before.get(&driver_key(driver))?.parse().ok()?;
        let now = cx.world.devices.count(&node.name, driver, since)?;
        (now < before).then(|| format!("the driver {driver} has {now} device(s), and had {before} before the change"))
    });
    let unmet = rules.conditions.iter().filter_map(|required| {
        let status = node.conditions.get(&required.type_).unwrap_or("absent");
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
    let reasons: Vec<_> = not_ready.into_iter().chain(short).chain(missing).chain(unmet).collect();
    (!reasons.is_empty()).then(|| text::safe(&reasons.join("; "), 600))
}
