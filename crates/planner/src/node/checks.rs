//! A package's `verify` checks: before a first install, every period, and on request.
//!
//! A check only looks. It needs no slot, has one attempt, and gives way to any change of the host.

use jiff::{SignedDuration, Timestamp};
use nodewright_types::{Package, PackageStatus, Stage, State, Verify, keys, names};

use super::{
    attempts,
    context::Context,
    history,
    plan::{NewPod, NodePlan, PodRef},
};
use crate::{
    event::EventKind,
    hold::{Cause, Hold},
    observed::Trouble,
    patch::Draft,
    record::{Action, Answer, Check, Finding, History, Phase, Run, RunState},
    stored::StoredState,
    summary::Activity,
    time,
    work::{self, Need, Next, Work},
};

/// A periodic check may start this late, or a sixtieth of its period. Later it waits for its next turn, so that the
/// checks of a fleet never pile up.
const SHORTEST_TURN: SignedDuration = SignedDuration::from_secs(30);

/// Takes in a user's request, and the answers that have come.
pub(super) fn follow(cx: &Context, stored: &mut StoredState, draft: &mut Draft, plan: &mut NodePlan) {
    let request = keys::verify(&cx.desired.name);
    let is_asked = cx.node.annotations.contains(&request);
    draft.set_annotation(&request, None);
    for (name, package, verify) in cx.desired.verified() {
        if is_asked {
            let check = check_mut(cx, stored, name, package);
            (check.asked, check.run) = (true, None);
        }
        let Some(run) = stored.record.checks.get(name).and_then(|it| it.run.as_ref()) else { continue };
        let Some((answer, words)) = outcome(cx, name, run, plan) else { continue };
        // Only a failed one is left for `attempts::tend_pods`.
        plan.deletions.extend(cx.pod_of(run).filter(|pod| pod.has_succeeded()).map(PodRef::from));
        if answer == Answer::InEffect && is_first_install(cx, stored, name, verify) {
            spare(cx, stored, name, package);
        }
        record(cx, stored, (name, package, verify), Finding { at: cx.now, answer, words }, plan);
    }
}

/// `None` while the check is getting on.
fn outcome(cx: &Context, name: &str, run: &Run, plan: &mut NodePlan) -> Option<(Answer, String)> {
    let (pod, unknown) = (cx.pod_of(run), |words: &str| Some((Answer::Unknown, words.to_owned())));
    match pod {
        Some(pod) if pod.has_succeeded() => return Some((Answer::InEffect, String::new())),
        Some(pod) if pod.not_in_effect.is_some() => return Some((Answer::NotInEffect, pod.not_in_effect.clone()?)),
        Some(pod) => {
            use Trouble::{CannotPull, CannotStart, Disrupted, Failed};
            if let Some(CannotPull(words) | CannotStart(words) | Failed(words) | Disrupted(words)) = pod.trouble() {
                return unknown(&words);
            }
        }
        None => {
            if let Some(words) = cx.world.pod_refusal(&cx.node.name, run.pod_key()) {
                return unknown(words);
            }
        }
    }
    if cx.node.is_silent() || cx.node.has_booted_since(&run.boot_id) {
        return unknown("the node went down");
    }
    let (RunState::Launched(since), Some(timeout)) = (run.state, cx.timeout_of(name)) else { return None };
    plan.wake_by(time::after(since, timeout).max(cx.now));
    if cx.now < time::after(since, timeout) { None } else { unknown("the check timed out") }
}

type Verified<'a> = (&'a String, &'a Package, &'a Verify);

fn record(cx: &Context, stored: &mut StoredState, (name, package, verify): Verified, it: Finding, plan: &mut NodePlan) {
    let is_installed = is_installed(cx, stored, name, package);
    if is_installed {
        // `work::tidy` asks for the repair again if this answer calls for it too.
        stored.package_mut(name).superseded.remove(&package.version);
    }
    let check = check_mut(cx, stored, name, package);
    if it.answer == Answer::NotInEffect && is_installed && !check.has_failed() {
        let note = format!("package [{name}:{}] has drifted on node [{}]: {}", package.version, cx.node.name, it.words);
        cx.event(plan, EventKind::DRIFTED, &note);
    }
    let at = time::whole_seconds(it.at);
    if it.answer == Answer::InEffect {
        // Drift that keeps coming back is reported, and not repaired over and over.
        let proven_at =
            time::after(check.holding_since.unwrap_or(at), verify.every().unwrap_or(Verify::SHORTEST_PERIOD));
        check.repaired &= at < proven_at;
        (check.passed_at, check.holding_since) =
            (Some(at), check.holding_since.or(Some(at)).filter(|_| check.repaired));
    } else if it.answer == Answer::NotInEffect {
        check.holding_since = None;
    }
    (check.asked, check.run, check.finding) = (false, None, Some(it));
    work::tidy(cx.desired, stored);
}

/// Records the package as complete, and frees a slot that nothing is left for.
fn spare(cx: &Context, stored: &mut StoredState, name: &str, package: &Package) {
    let stage = if package.interrupt.is_some() { Stage::PostInterrupt } else { Stage::Config };
    stored.state.insert(PackageStatus::new(name, package, stage, State::Complete));
    stored.package_mut(name).config = Some(cx.desired.config(name).digest.clone());
    stored.package_mut(name).owed.found_complete();
    history::note(cx, stored, name, package, Action::Found);
    if stored.record.phase == Phase::Preparing && Work::of(cx.desired, stored).need() == Need::Nothing {
        stored.release();
    }
}

/// Starts the checks that are due. Runs after the phase's step, which may have begun to change the host.
pub(super) fn start(cx: &Context, stored: &mut StoredState, plan: &mut NodePlan) {
    for verified @ (name, package, verify) in cx.desired.verified() {
        let check = stored.record.checks.get(name).cloned().unwrap_or_default();
        let is_before_install = awaits_answer_before_install(cx, stored, name, verify);
        let is_its_turn = verify.every().is_some_and(|every| is_turn(cx, stored, name, every, plan));
        let follows_repair = check.repaired && check.finding.is_none();
        let is_wanted = check.asked || check.run.is_some() || is_before_install || is_its_turn || follows_repair;
        let unknown = |words: &str| Finding { at: cx.now, answer: Answer::Unknown, words: words.to_owned() };
        match obstacle(cx, stored, name, package, is_before_install) {
            _ if !is_wanted => {}
            Some(words) if check.asked => record(cx, stored, verified, unknown(words), plan),
            Some(_) => stored.record.checks.get_mut(name).into_iter().for_each(|check| check.run = None),
            // A new node may have yet to start its kubelet, and would then be changed for nothing.
            None if cx.node.is_silent() && is_before_install && !check.asked => {}
            None if !cx.node.is_ready() && !is_before_install => {
                record(cx, stored, verified, unknown("the node is not Ready"), plan);
            }
            None => launch(cx, stored, verified, plan),
        }
    }
}

fn launch(cx: &Context, stored: &mut StoredState, (name, package, verify): Verified, plan: &mut NodePlan) {
    let running = check_mut(cx, stored, name, package).run.take();
    let mut run = running.unwrap_or_else(|| Run { id: stored.record.next_run_id(cx.now), ..Run::default() });
    if attempts::is_due(cx, &run) {
        attempts::launch(cx, &mut run, cx.timeout_of(name), plan);
        let known = stored.package(name);
        let copy = (known.copy != 0 || known.inherited_copy.is_some()).then_some(known.copy);
        let pod = cx.pod_context(stored, name, package).verify_pod(&run, &verify.checks, copy);
        plan.create(NewPod { run: run.pod_key(), pod });
    }
    check_mut(cx, stored, name, package).run = Some(run);
}

/// Why the check would mean nothing now, or may not run.
fn obstacle(
    cx: &Context,
    stored: &StoredState,
    name: &str,
    package: &Package,
    is_before_install: bool,
) -> Option<&'static str> {
    let own = cx.summary(stored);
    let mut members = cx.outage.others(cx.rollout).chain([&own]);
    // An outage that has been joined may wait for the answer.
    let is_changing =
        members.any(|it| it.lifecycle.activity != Activity::None || (it.has_begun() && !is_before_install));
    match () {
        () if cx.desired.is_halted() || cx.desired.deleting => {
            Some("the NodeWright is paused, disabled or being deleted")
        }
        () if cx.node.is_ignored() || !own.is_member() => Some("the node is ignored, or no longer selected"),
        () if is_changing || cx.node.takeover_pending => Some("the node is being changed"),
        () if !is_before_install && !is_installed(cx, stored, name, package) => Some("the package has work left"),
        () if !cx.world.has_config_maps(cx.rollout) => Some("a package's ConfigMap has yet to be created"),
        () => None,
    }
}

/// Each pair of node and package has its own moment in the period, which spreads a fleet's checks evenly.
fn is_turn(cx: &Context, stored: &StoredState, name: &str, every: SignedDuration, plan: &mut NodePlan) -> bool {
    let hash = i128::from_str_radix(&names::digest(&[&cx.node.name, &cx.desired.name, name]), 16).unwrap_or_default();
    let late = (i128::from(cx.now.as_millisecond()) + hash).rem_euclid(every.as_millis().max(1));
    let late = SignedDuration::from_millis(i64::try_from(late).unwrap_or_default());
    let turn = Timestamp::from_millisecond(cx.now.as_millisecond()).map_or(cx.now, |now| time::after(now, -late));
    plan.wake_by(time::after(turn, every));
    let answered = stored.record.checks.get(name).and_then(|check| Some(check.finding.as_ref()?.at));
    // An install has only just run its own checks.
    let configured = stored.package(name).installed.as_ref().and_then(|it| it.configured);
    answered.max(configured) < Some(turn) && late < SHORTEST_TURN.max(every / 60)
}

/// Whether the package is complete at the spec's version and config, even if it waits for a repair.
fn is_installed(cx: &Context, stored: &StoredState, name: &str, package: &Package) -> bool {
    let has_drifted = stored.finding(name).is_some_and(|it| it.answer == Answer::NotInEffect);
    let is_done = || work::next(cx.desired, name, package, stored) == Next::Done && !cx.desired.uninstalls(package);
    has_drifted || (stored.entry(name, &package.version).is_some() && is_done())
}

/// Checks pass on an old version too, so a host that has had any version is never spared.
fn is_first_install(cx: &Context, stored: &StoredState, name: &str, verify: &Verify) -> bool {
    let history = || History::parse(cx.node.annotations.get(&keys::history(&cx.desired.name)));
    let is_replaced = stored.ended_changes.iter().any(|it| it.package == name && it.action == Action::NewHost);
    (verify.before_install && stored.record.phase != Phase::Changing && stored.record.outage.is_none())
        && cx.desired.spec.packages.get(name).is_some_and(|package| !cx.desired.uninstalls(package))
        && (stored.entries_of(name).next().is_none() && !stored.package(name).owed.is_reapplying())
        && (is_replaced || !history().has_touched(name))
}

fn awaits_answer_before_install(cx: &Context, stored: &StoredState, name: &str, verify: &Verify) -> bool {
    stored.record.checks.get(name).is_none_or(|it| it.finding.is_none()) && is_first_install(cx, stored, name, verify)
}

/// The gate: nothing is done to a node that may turn out to need nothing.
pub(super) fn have_answered_before_install(cx: &Context, stored: &StoredState) -> Result<(), Hold> {
    let is_awaited = |(name, _, verify): Verified| awaits_answer_before_install(cx, stored, name, verify);
    if cx.desired.verified().any(is_awaited) && !cx.desired.deleting { Err(Cause::Checking.into()) } else { Ok(()) }
}

fn check_mut<'s>(cx: &Context, stored: &'s mut StoredState, name: &str, package: &Package) -> &'s mut Check {
    let (subject, version) = (cx.desired.config(name).check_subject.clone(), package.version.clone());
    stored.record.checks.entry(name.to_owned()).or_insert(Check { subject, version, ..Check::default() })
}
