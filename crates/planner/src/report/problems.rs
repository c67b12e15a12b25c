//! The conditions that name what is wrong, and where.

use std::collections::BTreeSet;

use jiff::Timestamp;
use nodewright_types::{Status, conditions as types, validation};

use super::{
    Survey,
    conditions::{Conditions, list, summary},
};
use crate::{
    event::EventKind,
    ledger::Ledger,
    node,
    record::{Cause, Run},
    resource::Fault,
    slots::Wait,
    time,
    work::Need,
};

pub(super) fn add(conditions: &mut Conditions, survey: &Survey) {
    let troubled = survey.nodes.iter().filter(|(_, standing, _)| standing.troubled);
    let ledgers: Vec<_> = troubled.filter_map(|(node, ..)| Some((&***node, survey.ledger(node)?))).collect();
    spec(conditions, survey);
    unreadable_state(conditions, survey);
    let refused = survey.world.patch_refusals().filter(|(node, _)| survey.rollout.standing(node).is_some());
    let refused = refused.map(|(node, cause)| format!("{node}: {cause}"));
    conditions.raise_for(types::NODE_WRITE_REFUSED, types::NODE_WRITE_REFUSED, refused);
    runs(conditions, survey, &ledgers);
    if let Some((reason, message)) = lost_dependencies(survey).or_else(|| protected_pods(survey)) {
        conditions.raise(types::BLOCKED, reason, &message);
    }
    drains(conditions, survey, &ledgers);
    comebacks(conditions, &ledgers);
    if let Some((reason, message)) = deletion_block(survey) {
        if conditions.stored(types::DELETION_BLOCKED).is_none_or(|stored| stored.reason != reason) {
            conditions.event(EventKind::DELETION_BLOCKED, &format!("Cannot delete NodeWright: {message}"));
        }
        conditions.raise(types::DELETION_BLOCKED, reason, &message);
    }
}

fn spec(conditions: &mut Conditions, survey: &Survey) {
    let resource = &survey.rollout.resource;
    match &resource.fault {
        Some(Fault::Undecodable(cause)) => conditions.raise(types::SPEC_INVALID, "DecodeFailed", cause),
        Some(Fault::Invalid(cause)) => {
            conditions.raise(types::SPEC_INVALID, "ValidationFailed", cause);
            let faults = validation::dependency_faults(&resource.spec);
            conditions.raise_for(
                types::DEPENDENCY_GRAPH_INVALID,
                "InvalidDependencies",
                faults.iter().map(ToString::to_string),
            );
        }
        None => {}
    }
    conditions.raise_for(
        types::DEPLOYMENT_POLICY_NOT_FOUND,
        types::DEPLOYMENT_POLICY_NOT_FOUND,
        resource.policy_fault.clone(),
    );
}

fn unreadable_state(conditions: &mut Conditions, survey: &Survey) {
    let corrupt: Vec<_> =
        survey.nodes.iter().filter_map(|(node, it, _)| Some(format!("{node} ({})", it.corrupt.as_ref()?))).collect();
    let count = corrupt.len();
    if let Some(nodes) = summary(corrupt) {
        let message = format!("nodeState annotation cannot be parsed on {count} node(s): {nodes}");
        conditions.raise(types::NODE_STATE_MALFORMED, "ParseError", &message);
    }
}

fn runs(conditions: &mut Conditions, survey: &Survey, ledgers: &[(&str, Ledger)]) {
    let (mut failed, mut unpulled, mut not_running) = (Vec::new(), Vec::new(), Vec::new());
    not_running.extend(survey.rollout.config_error.clone());
    let mut has_given_up = false;
    for (node, Ledger { record, .. }) in ledgers {
        let stages = record
            .packages
            .iter()
            .filter_map(|(name, it)| it.run.as_ref().map(|it| (name, it.stage.as_str(), &it.run)));
        let interrupt = record.interrupt.iter().map(|it| (&it.owner, "interrupt", &it.run));
        for (package, stage, run @ Run { cause, failures, .. }) in stages.chain(interrupt) {
            let Some(cause) = cause else { continue };
            let described = |what: &str| format!("{package} on {node} {what}: {}", cause.message());
            match cause {
                Cause::CannotPull(_) => unpulled.push(described("cannot pull a package image")),
                Cause::CannotRun(_) => not_running.push(described(&format!("cannot run {stage}"))),
                Cause::Failed(_) => {}
            }
            if *failures > 0 && !matches!(cause, Cause::CannotRun(_)) {
                failed.push(described(&format!("failed {stage} {failures} time(s)")));
                has_given_up |= run.has_given_up();
            }
        }
    }
    conditions.raise_for(types::PACKAGE_FAILED, if has_given_up { "RetriesExhausted" } else { "Retrying" }, failed);
    conditions.raise_for(types::IMAGE_PULL_FAILED, types::IMAGE_PULL_FAILED, unpulled);
    conditions.raise_for(types::POD_CANNOT_RUN, types::POD_CANNOT_RUN, not_running);
}

fn lost_dependencies(survey: &Survey) -> Option<(&'static str, String)> {
    let packages = &survey.rollout.resource.spec.packages;
    let stuck: BTreeSet<_> = survey.nodes.iter().flat_map(|(_, standing, _)| &standing.stuck).collect();
    let causes = stuck.into_iter().map(|(package, dependency)| {
        let index = packages.keys().position(|name| name == dependency).unwrap_or_default();
        let is_present = survey.nodes.iter().any(|(_, it, _)| it.progress.get(index).is_some_and(Option::is_some));
        let tense = if is_present { "is being" } else { "has been" };
        format!("package {package} is blocked: dependency {dependency} {tense} uninstalled")
    });
    Some(("DependencyUninstalled", summary(causes)?))
}

fn protected_pods(survey: &Survey) -> Option<(&'static str, String)> {
    let needs_drain = survey.nodes.iter().filter(|(_, standing, _)| standing.need == Need::Drain && !standing.ignored);
    let held: Vec<_> = needs_drain
        .filter_map(|(node, it, _)| Some((node, it, survey.world.protected_on(survey.rollout, node)?)))
        .collect();
    let pods = summary(held.iter().map(|(node, standing, pod)| {
        let since = standing.slot.as_ref().and_then(|slot| slot.held_since).unwrap_or(pod.created);
        format!("{} on {node} since {}", pod.path, time::whole_seconds(since))
    }))?;
    let names: Vec<_> = held.iter().map(|(node, ..)| &****node).collect();
    let noun = if names.len() == 1 { "node" } else { "nodes" };
    let message = format!("{} {noun} blocked by non-interrupt pods{}. Waiting. {pods}", names.len(), list(&names));
    Some(("NonInterruptPodsRunning", message))
}

fn drains(conditions: &mut Conditions, survey: &Survey, ledgers: &[(&str, Ledger)]) {
    let has_timed_out = |ledger: &Ledger| ledger.record.outage.as_ref().is_some_and(|outage| outage.drain_timed_out);
    let blocked: Vec<_> =
        ledgers.iter().filter(|(_, ledger)| !ledger.blockers.is_empty() || has_timed_out(ledger)).collect();
    let causes = blocked.iter().flat_map(|(node, ledger)| {
        let since = time::whole_seconds(ledger.drain_start.unwrap_or(Timestamp::UNIX_EPOCH));
        let timeout = has_timed_out(ledger).then(|| format!("the drain of {node}, begun at {since}, timed out"));
        let pods = ledger.blockers.iter().map(move |it| {
            let cause = if it.detail.is_empty() { format!("{:?}", it.reason) } else { it.detail.clone() };
            format!("{}/{} on {node}: {cause} (since {since})", it.namespace, it.name)
        });
        pods.chain(timeout)
    });
    let Some(causes) = summary(causes) else { return };
    let reasons: BTreeSet<_> =
        blocked.iter().flat_map(|(_, ledger)| &ledger.blockers).map(|blocker| blocker.reason).collect();
    let reason = match reasons.first() {
        None => "DrainTimeout".to_owned(),
        Some(only) if reasons.len() == 1 => format!("{only:?}"),
        Some(_) => "MultipleCauses".to_owned(),
    };
    let names: Vec<_> = blocked.iter().map(|(node, _)| *node).collect();
    let message = format!("{}/{} nodes blocked draining{}; {causes}", names.len(), survey.nodes.len(), list(&names));
    conditions.raise(types::DRAIN_BLOCKED, &reason, &message);
}

fn comebacks(conditions: &mut Conditions, ledgers: &[(&str, Ledger)]) {
    let comebacks =
        || ledgers.iter().filter_map(|(node, it)| Some((node, it.record.outage.as_ref()?.comeback.as_ref()?)));
    let reason = if comebacks().any(|(_, comeback)| comeback.timed_out) { "TimedOut" } else { "Waiting" };
    let causes = comebacks().map(|(node, comeback)| match (&comeback.unfit, comeback.fit_since) {
        (Some(unfit), _) => format!("{node}: {unfit}"),
        (None, since) => format!("{node}: soaking since {}", time::whole_seconds(since.unwrap_or(comeback.since))),
    });
    conditions.raise_for(types::NOT_BACK_IN_SERVICE, reason, causes);
}

/// Why a deletion is going nowhere, with the way out.
fn deletion_block(survey: &Survey) -> Option<(&'static str, String)> {
    let (rollout, resource) = (survey.rollout, &survey.rollout.resource);
    let owing: Vec<_> =
        survey.nodes.iter().filter(|(_, it, _)| resource.deleting && node::owes_uninstall(resource, it)).collect();
    let any = |status| owing.iter().any(|(.., it)| *it == status);
    let is_stalled =
        survey.status != Status::InProgress && owing.iter().all(|(node, ..)| rollout.grant(node).is_none());
    let waits_for_ever = |node| matches!(rollout.wait(node), Some(Wait::Stopped { .. } | Wait::DomainTooLarge { .. }));
    let (reason, cause) = match () {
        () if owing.is_empty() => return None,
        () if owing.iter().any(|(_, it, _)| it.corrupt.is_some()) => {
            ("MalformedNodeState", "a node's state cannot be read; repair or reset it")
        }
        () if resource.fault.is_some() => ("SpecInvalid", "the spec is invalid; correct it"),
        () if resource.paused => ("PausedWithPendingUninstall", "it is paused; resume it"),
        () if resource.disabled => ("DisabledWithPendingUninstall", "it is disabled; enable it"),
        () if any(Status::Erroring) => ("UninstallFailed", "an uninstall failed; correct the package"),
        () if any(Status::Blocked) || any(Status::Unknown) || owing.iter().any(|(node, ..)| waits_for_ever(node)) => {
            ("UninstallBlocked", "the uninstall cannot start; see the other conditions")
        }
        () if is_stalled && owing.iter().any(|(node, ..)| survey.world.held_by(rollout, node).is_some()) => {
            ("UninstallBlocked", "an earlier NodeWright has yet to finish; let it")
        }
        () => return None,
    };
    let names: Vec<_> = owing.iter().map(|(node, ..)| &***node).collect();
    let pending = format!("{} node(s){} have yet to uninstall", names.len(), list(&names));
    Some((reason, format!("{pending}, but {cause}, or set uninstall.enabled to false to leave the packages in place")))
}
