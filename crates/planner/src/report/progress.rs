//! The conditions that say how far a rollout has got.

use nodewright_types::{State, Status, conditions as types};

use super::{
    conditions::{Conditions, MAX_LISTED, list},
    survey::Survey,
};
use crate::{
    event::EventKind,
    hold::{Cause, EndedBy},
    summary::Progress,
};

pub(super) fn add(conditions: &mut Conditions, survey: &Survey) {
    ready(conditions, survey);
    health(conditions, survey);
    last_applied(conditions, survey);
    let tainted = survey.names(|node| node.holds.iter().any(|hold| matches!(hold.cause, Cause::Taint { .. })));
    let (some, none) = ("taints that are not tolerable", "All nodes have tolerable taints.");
    skipped(conditions, types::TAINT_NOT_TOLERABLE, &tainted, some, none);
    let ignored = survey.names(|node| node.summary.is_ignored());
    skipped(conditions, types::NODES_IGNORED, &ignored, "ignore label set", "No nodes have ignore label set.");
    uninstalls(conditions, survey);
    let skipping = survey.rollout.desired.spec.packages.iter().filter(|(_, package)| !package.skip_checks.is_empty());
    let skipping = skipping.map(|(name, package)| {
        let stages: Vec<_> = package.skip_checks.iter().map(|stage| stage.as_str()).collect();
        format!("package {name} skips the check of {}", stages.join(", "))
    });
    conditions.raise_for(types::CHECKS_SKIPPED, types::CHECKS_SKIPPED, skipping);
}

fn ready(conditions: &mut Conditions, survey: &Survey) {
    use Status::{Blocked, Complete, Disabled, Erroring, InProgress, Paused, Unknown, Waiting};
    let (rollout, status) = (survey.rollout, survey.status);
    let done = survey.names(|node| node.is_finished());
    let mut message = format!("{}/{} nodes complete{}", done.len(), survey.nodes.len(), list(&done));
    for group in [InProgress, Blocked, Erroring, Waiting, Paused, Disabled, Unknown] {
        let names = survey.names(|node| node.status == group);
        if !names.is_empty() {
            message += &format!(", {} {}{}", names.len(), group.as_str().replace('_', " "), list(&names));
        }
    }
    let is_ready =
        done.len() == survey.nodes.len() && matches!(status, Complete | Paused) && rollout.desired.fault.is_none();
    let is_repeat = conditions.stored(types::READY).is_some_and(|stored| stored.message == message);
    conditions.set(types::READY, is_ready, types::ready_reason(status), &message);

    let previous = rollout.view.stored.summary.status.unwrap_or_default();
    if previous != status {
        conditions.event(EventKind::TRANSITION, &format!("NodeWright transitioned [{previous}] -> [{status}]"));
        message = format!("Transitioned [{previous}] -> [{status}]");
    } else if is_repeat && let Some(stored) = conditions.stored(types::TRANSITION) {
        message.clone_from(&stored.message);
    }
    conditions.set(types::TRANSITION, is_ready, status.as_str(), &message);
}

/// Helm takes `Stalled` for final, so it waits until nothing else can move.
fn health(conditions: &mut Conditions, survey: &Survey) {
    let (rollout, status) = (survey.rollout, survey.status);
    if matches!(status, Status::Complete | Status::Paused | Status::Disabled) {
        return;
    }
    let holds = || survey.nodes.iter().flat_map(|node| node.holds.iter().map(|hold| (node.name, &hold.cause)));
    let will_start = |cause: &Cause| matches!(cause, Cause::SlotFree | Cause::Window { opens: Some(_) });
    let is_moving = survey.nodes.iter().any(|node| node.status == Status::InProgress && !node.needs_a_person())
        || holds().any(|(_, cause)| will_start(cause));
    let of_all =
        rollout.desired.halts().chain(rollout.stop_by_casualties()).find(|it| it.ended_by() == EndedBy::Person);
    let of_one = holds().find(|(_, cause)| !is_moving && cause.ended_by() == EndedBy::Person);
    match (of_all, of_one) {
        (Some(cause), _) => conditions.raise(types::STALLED, cause.kind(), &cause.to_string()),
        (_, Some((node, cause))) => conditions.raise(types::STALLED, cause.kind(), &format!("{node}: {cause}")),
        _ => conditions.raise(types::RECONCILING, types::ready_reason(status), "The rollout is not finished."),
    }
}

fn last_applied(conditions: &mut Conditions, survey: &Survey) {
    let packages = survey.rollout.desired.spec.packages.iter().enumerate();
    let starts =
        packages.filter_map(|(index, (name, package))| Some((survey.latest_start(index)?, name, &package.version)));
    let latest =
        starts.max().map(|((_, node), name, version)| format!("Applying package [{name}:{version}] to node [{node}]"));
    if let Some(message) = latest.or_else(|| Some(conditions.stored(types::APPLY_PACKAGE)?.message.clone())) {
        conditions.raise(types::APPLY_PACKAGE, types::APPLY_PACKAGE, &message);
    }
}

fn skipped(conditions: &mut Conditions, type_: &str, nodes: &[&str], what: &str, otherwise: &str) {
    let message = match nodes.len() {
        0 => otherwise.to_owned(),
        1..=MAX_LISTED => format!("Node [{}] has {what}. Skipping.", nodes.join(", ")),
        count => format!("{count} nodes have {what}. Skipping."),
    };
    conditions.set(type_, !nodes.is_empty(), type_, &message);
}

fn uninstalls(conditions: &mut Conditions, survey: &Survey) {
    let nodes_with =
        |test: fn(&Progress) -> bool| survey.names(|node| node.summary.work.progress.iter().flatten().any(test));
    let running = nodes_with(|it| it.stage.is_uninstall());
    let failing = nodes_with(|it| it.stage.is_uninstall() && it.state == State::Erroring);
    for (type_, reason, verb, nodes) in [
        (types::UNINSTALL_IN_PROGRESS, types::UNINSTALL_IN_PROGRESS, "running", running),
        (types::UNINSTALL_FAILED, "UninstallPodFailing", "failing", failing),
    ] {
        if !nodes.is_empty() {
            let message = format!("an uninstall is {verb} on {} node(s){}", nodes.len(), list(&nodes));
            conditions.raise(type_, reason, &message);
        }
    }
}
