//! A Skyhook's status: its twin's, told in terms of the Skyhook's own spec and generation.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use nodewright_types::{NodeWright, NodeWrightStatus, Skyhook, Status, conditions, keys::Prefix};

use super::Link;

/// The Skyhook's condition that says whether its twin follows it, and if not, why.
pub const MIRRORED: &str = "Mirrored";

pub(super) fn mirrored(skyhook: &Skyhook) -> Option<&Condition> {
    skyhook.status.as_ref()?.condition(MIRRORED)
}

pub(super) fn reflect(skyhook: &Skyhook, twin: Option<&NodeWright>, link: Link, now: Timestamp) -> NodeWrightStatus {
    let generation = skyhook.metadata.generation;
    let previous = skyhook.status.clone().unwrap_or_default();
    let condition = |type_: &str, holds: bool, reason: &str, message: String| {
        let status = if holds { "True" } else { "False" };
        let since = previous.condition(type_).filter(|before| before.status == status);
        Condition {
            type_: type_.to_owned(),
            status: status.to_owned(),
            reason: reason.to_owned(),
            message,
            observed_generation: generation,
            last_transition_time: since.map_or(Time(now), |before| before.last_transition_time.clone()),
        }
    };

    let reported = twin.and_then(|twin| twin.status.as_ref()).filter(|status| status.status.is_some());
    let mut status = match (reported, link) {
        (Some(reported), _) => renamed(reported, generation),
        (None, Link::TwinDeleted) => NodeWrightStatus::default(),
        // What the Go operator wrote is still needed by the twin that is to come.
        (None, _) => previous.clone(),
    };
    if status.complete_nodes.is_empty() {
        // The schema's default. Without it, what is stored would never equal what was written.
        status.complete_nodes = "0/0".to_owned();
    }

    let is_current =
        reported.map(|status| status.observed_generation) == twin.and_then(|twin| twin.metadata.generation);
    let overruled = match (link.is_delivered(), is_current) {
        (false, _) => Some((Status::Blocked, link.message(skyhook))),
        (true, false) => Some((Status::Unknown, "The NodeWright has not reported on this spec yet.".to_owned())),
        (true, true) => None,
    };
    status.observed_generation = match overruled {
        Some((Status::Unknown, _)) => previous.observed_generation,
        _ => generation.unwrap_or_default(),
    };
    if let Some((word, message)) = overruled {
        status.status = Some(word);
        status.conditions = [conditions::READY.to_owned(), Prefix::Legacy.key(conditions::READY)]
            .map(|type_| condition(&type_, false, conditions::ready_reason(word), message.clone()))
            .into();
    }

    let mut link_condition = condition(MIRRORED, link == Link::InSync, link.reason(), link.message(skyhook));
    if let Some(deleted_at) = twin.and_then(|twin| twin.metadata.deletion_timestamp.as_ref()) {
        // A spec that arrives during the twin's deletion has had no twin yet, and gets one afterwards.
        let predates = skyhook.metadata.creation_timestamp.as_ref() < Some(deleted_at);
        link_condition.observed_generation =
            mirrored(skyhook).map_or(generation.filter(|_| predates), |before| before.observed_generation);
    }
    status.conditions.push(link_condition);
    status
}

/// The twin's status with the legacy group's condition types.
fn renamed(reported: &NodeWrightStatus, generation: Option<i64>) -> NodeWrightStatus {
    let mut status = reported.clone();
    status
        .conditions
        .retain(|condition| condition.type_ != MIRRORED && Prefix::Legacy.strip(&condition.type_).is_none());
    for condition in &mut status.conditions {
        condition.observed_generation = generation;
        if let Some(suffix) = Prefix::Current.strip(&condition.type_) {
            condition.type_ = Prefix::Legacy.key(suffix);
        }
    }
    status
}
