//! Kubernetes' well-known lifecycle conditions (KEP-5683), while a node is cordoned for our work.
//!
//! Anyone may write them, and nothing locks them. One that is true already is left to its writer, and only those that
//! have our reason are removed.

use nodewright_types::keys;

use super::outage::Outage;
use crate::{observed::NodeView, patch::Draft, record::Phase, summary::NodeSummary};

type Test = fn(&NodeSummary) -> bool;

/// Readers may give up on a node's pods once maintenance is in progress, so it is not while a protected pod holds it.
const CONDITIONS: [(&str, Test); 4] = [
    ("MaintenancePlanned", |it| it.lifecycle.phase == Phase::Waiting && it.waits_for_protected_pod()),
    ("MaintenanceInProgress", |it| it.has_begun() && !it.waits_for_protected_pod()),
    ("DrainInProgress", |it| it.lifecycle.phase == Phase::Draining),
    ("Drained", |it| it.lifecycle.is_drained && it.lifecycle.phase >= Phase::Changing),
];

pub(super) fn publish(node: &NodeView, outage: &Outage, draft: &mut Draft) {
    for (type_, is_true_of) in CONDITIONS {
        match outage.members().find(|(_, summary)| draft.unschedulable && is_true_of(summary)) {
            Some((rollout, _)) => {
                let message = || format!("for NodeWright {}", rollout.name());
                draft.set_condition(type_.to_owned(), true, keys::MAINTENANCE_REASON, message);
            }
            None if node.our_maintenance.iter().any(|it| it == type_) => draft.remove_condition(type_.to_owned()),
            None => {}
        }
    }
}
