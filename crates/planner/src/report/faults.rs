//! The conditions that say what is wrong with the NodeWright as a whole.

use nodewright_types::{Status, conditions as types, validation};

use super::{
    conditions::{Conditions, list},
    survey::{Member, Survey},
};
use crate::{
    desired::Fault,
    event::EventKind,
    hold::{Cause, EndedBy},
    slots::batches,
    unmatched::Unmatched,
};

pub(super) fn add(conditions: &mut Conditions, survey: &Survey) {
    let (rollout, desired) = (survey.rollout, &survey.rollout.desired);
    match &desired.fault {
        Some(Fault::Undecodable(cause)) => conditions.raise(types::SPEC_INVALID, "DecodeFailed", cause),
        Some(Fault::Invalid(cause)) => {
            conditions.raise(types::SPEC_INVALID, "ValidationFailed", cause);
            let faults = validation::dependency_faults(&desired.spec).into_iter().map(|it| it.to_string());
            conditions.raise_for(types::DEPENDENCY_GRAPH_INVALID, "InvalidDependencies", faults);
        }
        None => {}
    }
    let no_policy = types::DEPLOYMENT_POLICY_NOT_FOUND;
    conditions.raise_for(no_policy, no_policy, desired.policy_fault.clone());

    let unmatched = Unmatched::among(&desired.spec, survey.nodes.iter().filter_map(|it| survey.world.node(it.name)));
    conditions.raise_for(
        types::NAMES_UNMATCHED,
        "NoSelectedNodeHasIt",
        unmatched.warnings().into_iter().chain(unmatched_drivers(survey)),
    );

    let refused = survey.world.patch_refusals().filter(|(node, _)| rollout.summary(node).is_some());
    let refused = refused.map(|(node, cause)| format!("{node}: {cause}"));
    conditions.raise_for(types::NODE_WRITE_REFUSED, types::NODE_WRITE_REFUSED, refused);

    let stopped =
        desired.compartments.iter().filter(|it| batches::stored(rollout, &it.name).is_some_and(|it| it.should_stop));
    let stopped = stopped.map(|it| Cause::Stopped { compartment: it.name.as_str().into() }.to_string());
    if let Some(stop) = rollout.stop_by_casualties() {
        let message = format!("{stop}; correct the spec, or run kubectl nodewright retry {}", rollout.name());
        if conditions.stored(types::ROLLOUT_STOPPED).is_none() {
            conditions.event(EventKind::STOPPED, &message);
        }
        conditions.raise(types::ROLLOUT_STOPPED, "CasualtiesInARow", &message);
    } else {
        conditions.raise_for(types::ROLLOUT_STOPPED, "FailureThresholdReached", stopped);
    }

    if let Some((reason, message)) = deletion_block(survey) {
        if conditions.stored(types::DELETION_BLOCKED).is_none_or(|stored| stored.reason != reason) {
            conditions.event(EventKind::DELETION_BLOCKED, &format!("Cannot delete NodeWright: {message}"));
        }
        conditions.raise(types::DELETION_BLOCKED, reason, &message);
    }
}

/// Why a deletion is going nowhere, with the way out.
fn deletion_block(survey: &Survey) -> Option<(&'static str, String)> {
    let desired = &survey.rollout.desired;
    let owes = |node: &Member| desired.deleting && node.summary.owes_uninstall(desired);
    let owing = || survey.nodes.iter().filter(|node| owes(node));
    let any = |status| owing().any(|node| node.status == status);
    let waits = |test: fn(&Cause) -> bool| owing().flat_map(|node| &node.holds).any(|hold| test(&hold.cause));
    let names = survey.names(owes);
    let (reason, cause) = match () {
        () if names.is_empty() => return None,
        () if waits(|it| matches!(it, Cause::StateUnreadable { .. })) => {
            ("MalformedNodeState", "a node's state cannot be read; repair or reset it")
        }
        () if desired.fault.is_some() => ("SpecInvalid", "the spec is invalid; correct it"),
        () if desired.paused => ("PausedWithPendingUninstall", "it is paused; resume it"),
        () if desired.disabled => ("DisabledWithPendingUninstall", "it is disabled; enable it"),
        () if any(Status::Erroring) => ("UninstallFailed", "an uninstall failed; correct the package"),
        () if any(Status::Blocked) || waits(|it| it.ended_by() == EndedBy::Person) => {
            ("UninstallBlocked", "the uninstall cannot start; see the other conditions")
        }
        () if survey.status != Status::InProgress && waits(|it| matches!(it, Cause::EarlierNodeWright { .. })) => {
            ("UninstallBlocked", "an earlier NodeWright has yet to finish; let it")
        }
        () => return None,
    };
    let pending = format!("{} node(s){} have yet to uninstall", names.len(), list(&names));
    Some((reason, format!("{pending}, but {cause}, or set uninstall.enabled to false to leave the packages in place")))
}

/// Only the operator knows the ResourceSlices. A node that is engaged may have lost its own for now.
fn unmatched_drivers<'a>(survey: &'a Survey) -> impl Iterator<Item = String> + 'a {
    let is_unmatched = |driver: &&String| {
        let mut serving = survey.nodes.iter().filter(|it| !it.summary.is_engaged()).peekable();
        serving.peek().is_some() && serving.all(|it| survey.world.devices.count(it.name, driver, None) == Some(0))
    };
    survey.rollout.desired.drivers().iter().filter(is_unmatched).map(|driver| {
        format!(
            "spec.returnToService.devices: no selected node has a device of {driver}, so nothing checks that it is back"
        )
    })
}
