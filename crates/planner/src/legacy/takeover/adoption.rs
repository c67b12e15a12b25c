//! Reading the ledger of a node that the Go operator was the last to write.

use std::collections::BTreeMap;

use jiff::Timestamp;
use nodewright_types::{
    NodeState, Stage, State, Status,
    keys::{self, NodeCondition, NodeKey, Prefix},
};

use super::node_keys;
use crate::{
    ledger::{Corrupt, Ledger},
    legacy::handover::{Handover, is_go_version},
    observed::NodeView,
    record::ConfigDigest,
    resource::Resource,
};

/// What the Go operator knew of a NodeWright's nodes but did not write on them.
#[derive(Clone, Debug, Default)]
pub struct Inheritance {
    pub handover: Handover,
    /// The config that it last delivered, by package. An edit that it had put off is not in here.
    pub configs: BTreeMap<String, ConfigDigest>,
}

/// How far the takeover has come on one node.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Trace {
    pub has_legacy_keys: bool,
    pub is_recorded: bool,
    /// Since when the node has waited for work that the Go operator started.
    pub waits_since: Option<Timestamp>,
}

impl Trace {
    pub(crate) fn of(node: &NodeView, resource: &str, ledger: Option<&Ledger>) -> Self {
        Self {
            has_legacy_keys: node_keys::has_legacy_keys(node, resource),
            is_recorded: ledger.is_some() && node.annotations.contains(&keys::record(resource)),
            waits_since: ledger.and_then(|ledger| ledger.record.inherited.as_ref()).map(|it| it.since),
        }
    }

    /// Whether all that the Go operator did here is stored in our own record.
    pub(super) fn is_settled(self) -> bool {
        self.is_recorded && self.waits_since.is_none()
    }
}

/// Whether the current keys are the ones that count, and the legacy ones only a copy kept for rollback.
pub(super) fn is_renamed(node: &NodeView, resource: &str) -> bool {
    let has = |key: NodeKey| node.annotations.contains(&key.key(Prefix::Current, resource));
    let condition = |it: NodeCondition| node.conditions.get(&it.key(Prefix::Current, resource));
    // Conditions outlast a reset. But with a status alone, they only report that the legacy state cannot be read.
    let reports_unreadable = has(NodeKey::Status) && condition(NodeCondition::Erroring) == Some("True");
    [NodeKey::Record, NodeKey::Version, NodeKey::NodeState].into_iter().any(has)
        || (condition(NodeCondition::NotReady).is_some() && !reports_unreadable)
}

/// Fills in the ledger of a node that has no record of ours yet.
pub(crate) fn adopt(node: &NodeView, resource: &Resource, ledger: &mut Ledger) -> Result<(), Corrupt> {
    let name = &*resource.name;
    let prefix = if is_renamed(node, name) { Prefix::Current } else { Prefix::Legacy };
    let annotation = |key: NodeKey| node.annotations.get(&key.key(prefix, name));
    if prefix == Prefix::Legacy {
        ledger.state = NodeState::from_annotation(annotation(NodeKey::NodeState))?;
        ledger.cordon |= annotation(NodeKey::Cordon) == Some(keys::TRUE);
        ledger.status = annotation(NodeKey::Status).and_then(|status| status.parse().ok()).unwrap_or_default();
        ledger.drain_start = annotation(NodeKey::DrainStart).and_then(|time| time.parse().ok());
    } else if annotation(NodeKey::Version).is_some_and(|version| !is_go_version(version)) {
        // Our own record was removed. The node may have moved on since the Go operator's ConfigMaps.
        return Ok(());
    }
    // A paused node's status hides that it is complete. Its condition does not.
    let is_settled = ledger.status == Status::Complete
        || node.conditions.get(&NodeCondition::NotReady.key(prefix, name)) == Some("False");
    seed_configs(resource, ledger, is_settled);
    Ok(())
}

fn seed_configs(resource: &Resource, ledger: &mut Ledger, is_settled: bool) {
    let Inheritance { handover, configs } = &resource.inheritance;
    for (name, package) in &resource.spec.packages {
        let Some(entry) = ledger.state.get(name, &package.version) else { continue };
        let is_finished = is_settled && entry.state == State::Complete && !entry.interrupt_pending;
        let is_before_interrupt =
            entry.stage == Stage::Config || (entry.stage == Stage::Interrupt && entry.state != State::Complete);
        let edit = handover.config_updates.get(name).filter(|keys| !keys.is_empty() && is_before_interrupt);
        // To the Go operator, emptying a config is no edit.
        let delivered = configs.get(name).filter(|_| !package.config_map.is_empty());
        let record = ledger.package_mut(name);
        record.config = Some(delivered.unwrap_or(&resource.config(name).digest).clone());
        record.updated = is_finished || edit.is_some();
        record.inherited_copy = handover.copy.clone();
        if let Some(keys) = edit.filter(|_| !is_finished) {
            record.changed = keys.iter().cloned().collect();
            record.changes_owed = true;
        }
    }
}
