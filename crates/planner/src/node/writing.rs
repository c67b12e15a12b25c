//! Putting a ledger back on its Node.

use jiff::Timestamp;
use nodewright_types::{
    State, Status,
    keys::{self, NodeCondition, Prefix},
};

use super::Draft;
use crate::{
    ledger::Ledger, observed::NodeView, resource::Resource, settings::OPERATOR_VERSION, standing::Standing, work::Need,
};

/// Whether a visit would change nothing until the node is granted a slot. Most of a node's NodeWrights are like this
/// most of the time, and passing them by keeps a plan's cost from growing with their number.
pub(crate) fn is_at_rest(node: &NodeView, resource: &Resource, ledger: &Ledger, standing: &Standing) -> bool {
    let record = &ledger.record;
    let is_current = record.uid == resource.uid && record.boot_id == node.boot_id && !standing.trace.has_legacy_keys;
    let is_idle = !standing.is_held() && !standing.in_flight && standing.runs.is_empty();
    let has_drain_marks = ledger.drain_start.is_some() || !ledger.blockers.is_empty() || !record.allocatable.is_empty();
    let is_plain = standing.selected && standing.need != Need::Drain && !resource.deleting && !resource.is_halted();
    is_current && is_idle && is_plain && !has_drain_marks && {
        let mut draft = Draft::new(node, Timestamp::UNIX_EPOCH);
        write_ledger(&mut draft, resource, ledger, standing, false);
        draft.into_patch().is_none()
    }
}

pub(super) fn write_ledger(
    draft: &mut Draft,
    resource: &Resource,
    ledger: &Ledger,
    standing: &Standing,
    all_complete: bool,
) {
    let name = &*resource.name;
    write_progress(draft, name, ledger);
    draft.set_flag(&keys::cordon(name), ledger.cordon);
    draft.set_annotation(&keys::drain_start(name), ledger.drain_start.map(|it| format!("{it:.9}")).as_deref());
    let blockers = serde_json::to_string(&ledger.blockers).ok().filter(|_| !ledger.blockers.is_empty());
    draft.set_annotation(&keys::drain_blocked(name), blockers.as_deref());
    // A node that was deselected, and is about to be cleaned, has no work only because nobody asks for any.
    let status = if standing.is_member() { standing.status(resource, all_complete) } else { Status::Waiting };
    let is_erroring = standing.progress.iter().flatten().any(|it| matches!(it.state, State::Erroring | State::Unknown));
    write_status(draft, name, status, standing.is_member() && standing.is_complete(), is_erroring);
}

pub(super) fn write_progress(draft: &mut Draft, resource: &str, ledger: &Ledger) {
    let state_key = keys::node_state(resource);
    if !ledger.state.is_empty() || draft.annotation(&state_key).is_some() {
        draft.set_annotation(&state_key, Some(&ledger.state.to_json()));
    }
    if draft.annotation(&keys::version(resource)).is_none() {
        draft.set_annotation(&keys::version(resource), Some(OPERATOR_VERSION));
    }
    if let Ok(record) = serde_json::to_string(&ledger.record) {
        draft.set_annotation(&keys::record(resource), Some(&record));
    }
}

pub(super) fn write_status(draft: &mut Draft, resource: &str, status: Status, is_complete: bool, is_erroring: bool) {
    draft.set_annotation(&keys::status(resource), Some(status.as_str()));
    draft.set_label(&keys::status(resource), Some(status.as_str()));
    let reason = if is_complete { "Complete" } else { "Incomplete" };
    let message = || format!("NodeWright {resource} Ready");
    draft.set_condition(NodeCondition::NotReady.key(Prefix::Current, resource), !is_complete, reason, message);
    let reason = if is_erroring { "Package(s) Erroring or Unknown" } else { "Not Erroring" };
    let message = || format!("Package Erroring or Unknown for {resource}");
    draft.set_condition(NodeCondition::Erroring.key(Prefix::Current, resource), is_erroring, reason, message);
}
