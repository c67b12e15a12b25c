//! What a user's request for another go changes on a Node.

use jiff::Timestamp;
use nodewright_types::State;

use crate::{
    desired::Desired,
    observed::NodeView,
    patch::{Draft, NodePatch},
    stored::{Corrupt, StoredState},
};

/// The patch that has the operator try again whatever has failed on the node, with a word for each such thing. It
/// starts a stage afresh when it finds the entry edited, and a drain when it finds its start gone.
pub fn retry(node: &NodeView, desired: &Desired) -> Result<Option<(NodePatch, Vec<String>)>, Corrupt> {
    let (mut stored, mut failures) = (StoredState::parse(node, desired)?, Vec::new());
    for entry in stored.state.0.values_mut().filter(|entry| entry.state == State::Erroring) {
        let package = desired.spec.packages.get(&entry.name);
        // An entry that the spec has left behind will never run again, so it stays as the record of what happened.
        if package.is_some_and(|package| package.version == entry.version || entry.stage.is_uninstall()) {
            (entry.state, entry.restarts) = (State::InProgress, 0);
            failures.push(format!("{} {}", entry.name, entry.stage));
        }
    }
    if stored.record.has_drain_timed_out() && stored.drain_start.take().is_some() {
        failures.push("drain".to_owned());
    }
    let before = stored.record.clone();
    if stored.record.preflight.take_if(|it| it.run.failures > 0).is_some() {
        failures.push("preflight".to_owned());
    }
    if stored.record.test.take_if(|run| run.failures > 0).is_some() {
        failures.push("test".to_owned());
    }
    if stored.record.verification.take_if(|it| it.timed_out).is_some() {
        failures.push("return to service".to_owned());
    }
    if let Some(casualty) = stored.record.casualty.clone().filter(|it| !it.ailment.is_empty()) {
        stored.excuse();
        failures.push(casualty.ailment);
    }
    if failures.is_empty() {
        return Ok(None);
    }
    let mut draft = Draft::new(node, Timestamp::UNIX_EPOCH);
    if stored.record == before {
        stored.write_editable(&mut draft, &desired.name);
    } else {
        stored.write(&mut draft, &desired.name);
    }
    Ok(draft.into_patch().map(|patch| (patch, failures)))
}
