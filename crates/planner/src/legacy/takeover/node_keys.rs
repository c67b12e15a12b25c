//! The `skyhook.nvidia.com` keys on a Node: carried over, kept for a rollback, and pruned.

use nodewright_types::keys::{self, AUTO_TAINT_STEM, NodeCondition, NodeKey, Prefix};

use super::chores::window_end;
use crate::{
    legacy::handover::is_go_version,
    node::{Draft, Pass, Visit},
    observed::{NodeView, owner_of},
    settings::OPERATOR_VERSION,
};

/// Set while the legacy `ignore` label has been copied, so that removing either label is noticed.
const IGNORE_COPIED: &str = "nodewright.nvidia.com/legacyIgnore";

pub(super) fn has_legacy_keys(node: &NodeView, resource: &str) -> bool {
    node.keyed()
        .into_iter()
        .flat_map(|map| map.keys_under(Prefix::Legacy.as_str()))
        .any(|key| owner_of(key) == Some(resource))
}

/// The `ignore` label as it is once a change to the legacy one has been carried over.
pub(crate) fn is_ignored(node: &NodeView) -> bool {
    let is_set = node.labels.is_true(keys::legacy::IGNORE);
    if is_set == node.annotations.is_true(IGNORE_COPIED) { node.labels.is_true(keys::IGNORE) } else { is_set }
}

/// Copies the keys that belong to no one NodeWright. They are never pruned.
pub(crate) fn carry_shared_keys(pass: &mut Pass) {
    let (node, draft) = (pass.node, &mut pass.draft);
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

/// Runs after the ledger has been written to the draft, so the legacy keys never go before what they said is stored.
pub(crate) fn prune(visit: &mut Visit) {
    let (name, pass) = (&*visit.resource.name, &mut *visit.pass);
    let is_first_record = !visit.node.annotations.contains(&keys::record(name));
    if is_first_record && pass.draft.annotation(&keys::version(name)).is_some_and(is_go_version) {
        pass.draft.set_annotation(&keys::version(name), Some(OPERATOR_VERSION));
    }
    if !has_legacy_keys(visit.node, name) {
        return;
    }
    // Keys left behind by a NodeWright that leaves the node would be adopted by the next one of its name.
    let has_left = pass.draft.annotation(&keys::status(name)).is_none();
    match window_end(visit.rollout, &pass.world.settings) {
        _ if has_left => {}
        Some(end) if end <= pass.now => {}
        Some(end) => return pass.plan.wake_by(end),
        None => return,
    }
    for key in NodeKey::ALL {
        pass.draft.set_annotation(&key.key(Prefix::Legacy, name), None);
    }
    pass.draft.set_label(&NodeKey::Status.key(Prefix::Legacy, name), None);
    for condition in NodeCondition::ALL {
        pass.draft.remove_condition(condition.key(Prefix::Legacy, name));
    }
}

/// A legacy cordon key holds the node only until it has been adopted. After that it is a copy kept for rollback.
pub(crate) fn legacy_cordon_counts(draft: &Draft, resource: &str) -> bool {
    [keys::version(resource), keys::record(resource)].iter().all(|key| draft.annotation(key).is_none())
}
