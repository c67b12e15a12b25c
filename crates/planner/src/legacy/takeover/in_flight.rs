//! Seeing the Go operator's last stages and interrupts to their end, and recording what they achieved.

use jiff::{SignedDuration, Timestamp};
use nodewright_types::{PackageStatus, State, keys};

use super::{Launch, launch::Outcome};
use crate::{
    node::Visit,
    observed::PackagePod,
    record::{Inherited, InterruptRun, Outage, Phase, Run, Slot},
    time,
    work::{self, Next, Work},
};

/// The Go operator forgets a node's old boot ID as soon as it sees the new one, so a reboot that it started may be
/// over though no change was seen. The agent's exit 0 is believed once the node has stayed up this long after it.
const PROOF_OF_STAYING_UP: SignedDuration = SignedDuration::from_mins(3);

/// Returns whether the Go operator's work still holds the node, so that nothing of ours may start.
pub(crate) fn follow(visit: &mut Visit) -> bool {
    let world = visit.pass.world;
    if !visit.node.annotations.contains(&keys::record(&visit.resource.name)) {
        inherit(visit);
    }
    if let Some(inherited) = visit.ledger.record.inherited.take() {
        record_stages(visit);
        let awaits_reboot = follow_interrupt(visit, &inherited);
        let is_live = |launch: &Launch| world.is_live(launch) && is_wanted(visit, launch);
        if awaits_reboot || launches(visit).any(is_live) {
            visit.ledger.record.inherited = Some(inherited);
        } else {
            resume_reboot(visit, inherited);
        }
    }
    visit.ledger.record.inherited.is_some() || world.is_taken_by_go(&visit.node.name)
}

/// This NodeWright's launches on the node whose results the Go operator had yet to record, or that it gave up on.
fn launches<'a>(visit: &Visit<'a, '_>) -> impl Iterator<Item = &'a Launch> + use<'a> {
    let (all, resource) = (visit.pass.world.leftovers.launches_on(&visit.node.name), visit.resource);
    let counts = |it: &Launch| !(it.is_invalid || (it.is_recorded && matches!(it.outcome, Outcome::Passed(_))));
    let job_counts = move |uid: &String| all.iter().any(|job| job.identity.uid == *uid && counts(job));
    all.iter().filter(move |it| {
        it.identity.resource == *resource.name && counts(it) && it.job.as_ref().is_none_or(job_counts)
    })
}

/// Whether its entry still waits for it.
fn is_wanted(visit: &Visit, launch: &Launch) -> bool {
    let entry = visit.ledger.state.get(&launch.package, &launch.version);
    entry.is_some_and(|entry| entry.stage == launch.stage && entry.state != State::Complete)
}

fn is_interrupting(entry: &PackageStatus) -> bool {
    entry.stage.is_interrupt() && !matches!(entry.state, State::Complete | State::Skipped)
}

fn inherit(visit: &mut Visit) {
    let (node, resource) = (visit.node, visit.resource);
    // It launches first and notes that on the Node afterwards, and may have been stopped in between.
    for launch in launches(visit).filter(|it| it.outcome != Outcome::Stopped && !it.identity.terminating) {
        let package = resource.spec.packages.get(&launch.package).filter(|package| package.version == launch.version);
        let is_next =
            |package: &&_| work::next(resource, &launch.package, package, &visit.ledger) == Next::Run(launch.stage);
        if let Some(package) = package.filter(is_next).filter(|_| !is_wanted(visit, launch)) {
            let interrupt_pending = work::owes_own_interrupt(&launch.package, package, &visit.ledger);
            let entry = PackageStatus::new(&launch.package, package, launch.stage, State::InProgress);
            visit.ledger.state.insert(PackageStatus { interrupt_pending, ..entry });
        }
    }
    let wanted: Vec<_> = launches(visit).filter(|launch| is_wanted(visit, launch)).collect();
    let is_interrupting = visit.ledger.state.entries().any(is_interrupting);
    if wanted.is_empty() && !is_interrupting {
        return;
    }
    let (record, since) = (&mut visit.ledger.record, visit.pass.now);
    record.inherited = Some(Inherited {
        since,
        boot_id: resource.inheritance.handover.boot_ids.get(&*node.name).unwrap_or(&node.boot_id).clone(),
        reboot_id: wanted.iter().find_map(|launch| launch.reboot_id.clone()).filter(|id| !id.is_empty()),
    });
    // Work under way counts against the budget, also where it runs under no cordon or under someone else's.
    let drains = is_interrupting && node.unschedulable;
    if drains || wanted.iter().any(|launch| visit.pass.world.is_live(launch)) {
        let domain = resource.spec.topology_key().and_then(|key| node.labels.get(key)).map(str::to_owned);
        record.slot.get_or_insert(Slot { since, domain, drains, ..Slot::default() });
    }
    if drains {
        record.outage.get_or_insert(Outage { began: since, ..Outage::default() });
    }
}

fn record_stages(visit: &mut Visit) {
    for launch in launches(visit).filter(|it| !it.stage.is_interrupt() && matches!(it.outcome, Outcome::Passed(_))) {
        if is_wanted(visit, launch) {
            visit.record_pass(&launch.package, &launch.version, launch.stage);
        }
    }
}

/// Returns whether an accepted reboot has yet to show.
fn follow_interrupt(visit: &mut Visit, inherited: &Inherited) -> bool {
    if !visit.ledger.state.entries().any(is_interrupting) {
        return false;
    }
    let passed = launches(visit).find_map(|launch| match launch.outcome {
        Outcome::Passed(at) if launch.stage.is_interrupt() && is_wanted(visit, launch) => Some((launch, at)),
        _ => None,
    });
    // A reboot does all that any other interrupt does.
    let has_booted = !inherited.boot_id.is_empty() && visit.node.has_booted_since(&inherited.boot_id);
    match passed {
        _ if has_booted => {}
        None => return false,
        // Once the node is down, the reboot goes on as a run of our own, which has a deadline.
        Some((launch, at)) if launch.reboot_id.is_some() && !has_stayed_up(visit, at) => return visit.node.is_ready(),
        Some(_) => {}
    }
    for entry in visit.ledger.state.0.values_mut().filter(|it| it.stage.is_interrupt() && it.state != State::Complete) {
        (entry.state, entry.interrupt_pending) = (State::Complete, false);
        visit.ledger.record.packages.entry(entry.name.clone()).or_default().changes_owed = false;
    }
    false
}

fn has_stayed_up(visit: &mut Visit, since: Timestamp) -> bool {
    let proven_at = time::after(since, PROOF_OF_STAYING_UP);
    if visit.pass.now < proven_at {
        visit.pass.plan.wake_by(proven_at);
    }
    visit.pass.now >= proven_at && visit.node.is_ready()
}

/// Makes an unfinished reboot a run of our own, which a new boot ID still completes and the agent's marker still stops.
fn resume_reboot(visit: &mut Visit, Inherited { since, boot_id, reboot_id }: Inherited) {
    let work = Work::of(visit.resource, &visit.ledger);
    let Some((wanted, _)) = Visit::merge(&work).filter(|(wanted, _)| wanted.is_reboot()) else { return };
    if visit.ledger.state.entries().any(is_interrupting) && !boot_id.is_empty() {
        let phase = if visit.node.is_ready() { Phase::Due } else { Phase::Launched(since) };
        let run = Run { id: visit.ledger.record.next_run_id(visit.pass.now), phase, ..Run::default() };
        visit.ledger.record.interrupt = Some(InterruptRun { run, boot_id, inherited_id: reboot_id, ..wanted });
    }
}

/// Whether a reboot retried under the Go operator's ID turned out to have happened already.
pub(crate) fn trusts_exit(visit: &mut Visit, interrupt: &InterruptRun, pod: Option<&PackagePod>) -> bool {
    let passed = pod.filter(|pod| interrupt.inherited_id.is_some() && pod.has_succeeded());
    passed.is_some_and(|pod| has_stayed_up(visit, pod.finished_at()))
}
