//! Translating a Node that the Go operator has written to into our own format.

use nodewright_types::{
    Stage, State, Status,
    keys::{self, AUTO_TAINT_STEM, NodeCondition, NodeKey, Prefix},
    names,
};

use super::Takeover;
use crate::{
    desired::Desired,
    legacy::handover::is_go_version,
    observed::{NodeView, owner_of},
    patch::Draft,
    settings::OPERATOR_VERSION,
    stored::StoredState,
    world::World,
};

/// Set while the legacy `ignore` label has been copied, so that removing either label is noticed.
const IGNORE_COPIED: &str = "nodewright.nvidia.com/legacyIgnore";

pub(super) fn legacy_keys(node: &NodeView) -> impl Iterator<Item = &str> {
    node.keyed().into_iter().flat_map(|map| map.keys_under(Prefix::Legacy.as_str()))
}

pub(super) fn has_legacy_keys(node: &NodeView, node_wright: &str) -> bool {
    legacy_keys(node).any(|key| owner_of(key) == Some(node_wright))
}

/// `None` for a Node with nothing of the Go operator's on it, which most are.
pub(super) fn translate(takeover: &Takeover, world: &World, node: &NodeView) -> Option<NodeView> {
    let is_unrecorded = |key: &str| match NodeKey::parse(key) {
        Some((_, NodeKey::Version | NodeKey::NodeState, name)) => !node.annotations.contains(&keys::record(name)),
        _ => key == IGNORE_COPIED,
    };
    let runs = takeover.runs_on(&node.name);
    if runs.is_empty() && legacy_keys(node).next().is_none() && !node.annotations.keys().any(is_unrecorded) {
        return None;
    }
    let mut draft = Draft::new(node, jiff::Timestamp::UNIX_EPOCH);
    carry_shared_keys(node, &mut draft);
    for rollout in world.rollouts().iter().filter(|it| !node.annotations.contains(&keys::record(it.name()))) {
        adopt(takeover, node, &rollout.desired, &mut draft);
    }
    // A legacy cordon holds the node until it has been adopted. After that it is a copy kept for rollback.
    for (_, _, name) in legacy_keys(node).filter_map(NodeKey::parse).filter(|(_, key, _)| *key == NodeKey::Cordon) {
        if [keys::version(name), keys::record(name)].iter().all(|key| draft.annotation(key).is_none()) {
            draft.set_flag(&keys::cordon(&format!("skyhook/{name}")), true);
        }
    }
    // Twins appear one by one. Until one has, nothing may overtake what its Skyhook has left to do on the node.
    let is_awaited = |name: &String| {
        let status = node.annotations.get(&NodeKey::Status.key(Prefix::Legacy, name));
        let is_unfinished = status.is_some_and(|it| !matches!(it.parse(), Ok(Status::Complete | Status::Disabled)));
        is_unfinished && world.rollout(name).is_none() && !is_renamed(node, name)
    };
    let takeover_pending = runs.iter().any(|run| run.is_live(node)) || takeover.awaited.iter().any(is_awaited);
    Some(NodeView { takeover_pending, ..draft.into_patch().unwrap_or_default().applied_to(node) })
}

/// Copies the keys that belong to no one NodeWright. They are never pruned.
pub(super) fn carry_shared_keys(node: &NodeView, draft: &mut Draft) {
    let is_set = node.labels.is_true(keys::legacy::IGNORE);
    if is_set != node.annotations.is_true(IGNORE_COPIED) {
        draft.set_label(keys::IGNORE, is_set.then_some(keys::TRUE));
        draft.set_flag(IGNORE_COPIED, is_set);
    }
    for (key, value) in node.annotations.iter() {
        let taint = Prefix::Legacy.strip(key).and_then(|suffix| suffix.strip_prefix(AUTO_TAINT_STEM));
        if let Some(copy) = taint.map(keys::auto_taint).filter(|copy| !node.annotations.contains(copy)) {
            draft.set_annotation(&copy, Some(value));
        }
    }
}

/// Whether the current keys are the ones that count, and the legacy ones only a copy kept for rollback.
fn is_renamed(node: &NodeView, name: &str) -> bool {
    let has = |key: NodeKey| node.annotations.contains(&key.key(Prefix::Current, name));
    let condition = |it: NodeCondition| node.conditions.get(&it.key(Prefix::Current, name));
    // Conditions outlast a reset. But with a status alone, they only report that the legacy state cannot be read.
    let reports_unreadable = has(NodeKey::Status) && condition(NodeCondition::Erroring) == Some("True");
    [NodeKey::Record, NodeKey::Version, NodeKey::NodeState].into_iter().any(has)
        || (condition(NodeCondition::NotReady).is_some() && !reports_unreadable)
}

/// Drafts the annotations of a NodeWright that has no record on the node yet.
fn adopt(takeover: &Takeover, node: &NodeView, desired: &Desired, draft: &mut Draft) {
    let name = &*desired.name;
    let prefix = if is_renamed(node, name) { Prefix::Current } else { Prefix::Legacy };
    let found = |key: NodeKey| node.annotations.get(&key.key(prefix, name));
    // With our version, our own record was removed. The node may have moved on since the Go operator's ConfigMaps.
    let is_ours = prefix == Prefix::Current && found(NodeKey::Version).is_some_and(|it| !is_go_version(it));
    let has_runs = takeover.runs_on(&node.name).iter().any(|run| run.object.node_wright == name);
    let is_marked = node.annotations.contains(&keys::status(name)) || found(NodeKey::Cordon).is_some();
    if is_ours
        || !(desired.selects(node) || is_marked)
        || !(has_runs || NodeKey::ALL.into_iter().any(|it| found(it).is_some()))
    {
        return;
    }
    let carried = [NodeKey::NodeState, NodeKey::Cordon, NodeKey::Status, NodeKey::DrainStart];
    let carried: Vec<_> =
        carried.into_iter().filter_map(|it| Some((it.key(Prefix::Current, name), found(it)?))).collect();
    let annotations = node.annotations.with(carried.iter().map(|(key, value)| (key.as_str(), Some(*value))));
    let Ok(mut stored) = StoredState::parse(&NodeView { annotations, ..node.clone() }, desired) else {
        return draft.set_annotation(&keys::node_state(name), found(NodeKey::NodeState));
    };
    // A paused node's status hides that it is complete. Its condition does not.
    let is_settled = stored.status == Status::Complete
        || node.conditions.get(&NodeCondition::NotReady.key(prefix, name)) == Some("False");
    seed_configs(takeover, desired, &mut stored, is_settled);
    // A boot that the Go operator did not live to see is still one after which packages are applied again.
    let known_boot = takeover.handovers.get(name).and_then(|it| it.boot_ids.get(&*node.name));
    stored.record.boot_id = known_boot.cloned().unwrap_or_default();
    stored.write(draft, name);
    draft.set_annotation(&keys::version(name), Some(OPERATOR_VERSION));
    draft.set_annotation(&keys::status(name), Some(stored.status.as_str()));
}

/// Adds what the Go operator knew of the node but did not write on it.
fn seed_configs(takeover: &Takeover, desired: &Desired, stored: &mut StoredState, is_settled: bool) {
    let handover = takeover.handovers.get(&desired.name);
    for (name, package) in &desired.spec.packages {
        let Some(entry) = stored.state.get(name, &package.version) else { continue };
        let is_finished = is_settled && entry.state == State::Complete && !entry.interrupt_pending;
        let is_before_interrupt =
            entry.stage == Stage::Config || (entry.stage == Stage::Interrupt && entry.state != State::Complete);
        let edit =
            handover.and_then(|it| it.config_updates.get(name)).filter(|keys| !keys.is_empty() && is_before_interrupt);
        // What it last delivered. An edit that it had put off is not in there, and to it, emptying a config is no edit.
        let delivered = takeover.config_maps.get(&names::legacy_config_map(&desired.name, name, &package.version));
        let delivered = delivered.filter(|(it, _)| it.node_wright == *desired.name && !package.config_map.is_empty());
        let record = stored.package_mut(name);
        record.config = Some(delivered.map_or(&desired.config(name).digest, |(_, digest)| digest).clone());
        record.inherited_copy = handover.and_then(|it| it.copy.clone());
        match edit {
            _ if is_finished => record.owed.found_complete(),
            Some(keys) => record.owed.deliver(true, keys.clone(), false),
            None => {}
        }
    }
}
