//! The conditions that say how far a rollout has got and what it is waiting for.

use std::collections::BTreeSet;

use nodewright_types::{Stage, State, Status, conditions as types};

use super::{
    Survey,
    conditions::{Conditions, MAX_LISTED, list},
};
use crate::{
    event::EventKind,
    slots::{Wait, batches},
    standing::{Progress, Standing},
};

pub(super) fn add(conditions: &mut Conditions, survey: &Survey) {
    ready(conditions, survey);
    last_applied(conditions, survey);
    let tainted = survey.names(|it| it.untolerated.is_some() && !it.begun && !it.is_complete());
    skipped(
        conditions,
        types::TAINT_NOT_TOLERABLE,
        &tainted,
        "taints that are not tolerable",
        "All nodes have tolerable taints.",
    );
    let ignored = survey.names(|it| it.ignored);
    skipped(conditions, types::NODES_IGNORED, &ignored, "ignore label set", "No nodes have ignore label set.");
    uninstalls(conditions, survey);
    waits(conditions, survey);
    let skipping = survey.rollout.resource.spec.packages.iter().filter(|(_, package)| !package.skip_checks.is_empty());
    conditions.raise_for(
        types::CHECKS_SKIPPED,
        types::CHECKS_SKIPPED,
        skipping.map(|(name, package)| {
            let stages: Vec<_> = package.skip_checks.iter().map(|stage| stage.as_str()).collect();
            format!("package {name} skips the check of {}", stages.join(", "))
        }),
    );
}

fn ready(conditions: &mut Conditions, survey: &Survey) {
    use Status::{Blocked, Complete, Disabled, Erroring, InProgress, Paused, Unknown, Waiting};
    let (rollout, status) = (survey.rollout, survey.status);
    let is_done = |(_, standing, status): &&(_, &Standing, Status)| {
        *status == Complete || (*status == Paused && standing.is_complete())
    };
    let done: Vec<_> = survey.nodes.iter().filter(is_done).map(|(node, ..)| &***node).collect();
    let mut message = format!("{}/{} nodes complete{}", done.len(), survey.nodes.len(), list(&done));
    for group in [InProgress, Blocked, Erroring, Waiting, Paused, Disabled, Unknown] {
        let names: Vec<_> =
            survey.nodes.iter().filter(|(.., status)| *status == group).map(|(node, ..)| &***node).collect();
        if !names.is_empty() {
            message += &format!(", {} {}{}", names.len(), group.as_str().replace('_', " "), list(&names));
        }
    }
    let is_ready =
        done.len() == survey.nodes.len() && matches!(status, Complete | Paused) && rollout.resource.fault.is_none();
    let is_repeat = conditions.stored(types::READY).is_some_and(|stored| stored.message == message);
    conditions.set(types::READY, is_ready, types::ready_reason(status), &message);

    let previous = rollout.view.stored.summary.status.unwrap_or_default();
    if previous != status {
        conditions.event(EventKind::TRANSITION, &format!("NodeWright transitioned [{previous}] -> [{status}]"));
        message = format!("Transitioned [{previous}] -> [{status}]");
    } else if let Some(stored) = conditions.stored(types::TRANSITION).filter(|_| is_repeat) {
        message.clone_from(&stored.message);
    }
    conditions.set(types::TRANSITION, is_ready, status.as_str(), &message);
}

fn last_applied(conditions: &mut Conditions, survey: &Survey) {
    let packages = survey.rollout.resource.spec.packages.iter().enumerate();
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
        |test: fn(&Progress) -> bool| survey.names(|standing| standing.progress.iter().flatten().any(test));
    let running = nodes_with(|it| Stage::is_uninstall(it.stage));
    let failing = nodes_with(|it| it.stage.is_uninstall() && it.state == State::Erroring);
    for (type_, reason, verb, nodes) in [
        (types::UNINSTALL_IN_PROGRESS, types::UNINSTALL_IN_PROGRESS, "running", running),
        (types::UNINSTALL_FAILED, "UninstallPodFailing", "failing", failing),
    ] {
        if !nodes.is_empty() {
            conditions.raise(
                type_,
                reason,
                &format!("an uninstall is {verb} on {} node(s){}", nodes.len(), list(&nodes)),
            );
        }
    }
}

/// Waiting one's turn under a budget is routine, and has no condition.
fn waits(conditions: &mut Conditions, survey: &Survey) {
    let rollout = survey.rollout;
    let waits: Vec<_> = survey.nodes.iter().filter_map(|(node, ..)| rollout.wait(node)).collect();
    let causes = |test: fn(&Wait) -> bool| -> BTreeSet<_> {
        waits.iter().filter(|it| test(it)).map(ToString::to_string).collect()
    };
    conditions.raise_for(types::WAITING_FOR_WINDOW, "WindowClosed", causes(|it| matches!(it, Wait::Window { .. })));
    let split = causes(|it| matches!(it, Wait::ProtectedPod { .. } | Wait::MateHeld { .. } | Wait::MateTainted { .. }));
    conditions.raise_for(types::WAITING_FOR_DOMAIN, "DomainNotClear", split);
    match causes(|it| matches!(it, Wait::DomainTooLarge { .. })) {
        too_large if !too_large.is_empty() => conditions.raise_for(types::MAX_UNAVAILABLE, "DomainTooLarge", too_large),
        _ => conditions.raise_for(
            types::MAX_UNAVAILABLE,
            "CeilingReached",
            causes(|it| matches!(it, Wait::MaxUnavailable { .. })),
        ),
    }
    let stopped = rollout
        .resource
        .compartments
        .iter()
        .filter(|it| batches::stored(rollout, &it.name).is_some_and(|it| it.should_stop));
    let stopped = stopped.map(|it| Wait::Stopped { compartment: it.name.as_str().into() }.to_string());
    conditions.raise_for(types::ROLLOUT_STOPPED, "FailureThresholdReached", stopped);
}
