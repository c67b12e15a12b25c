//! Where the engine meets what the Go operator left on a node.

use nodewright_types::keys;

use crate::{
    ledger::{Corrupt, Ledger},
    node::{Draft, Visit},
    observed::NodeView,
    resource::Resource,
};

/// Fills in the ledger of a node that has no record of ours yet.
pub(crate) fn adopt(_node: &NodeView, _resource: &Resource, _ledger: &mut Ledger) -> Result<(), Corrupt> {
    Ok(())
}

/// Returns whether the Go operator's pods still run on the node, so that nothing of ours may start.
pub(crate) fn follow(visit: &mut Visit) -> bool {
    visit.pass.world.pods_on(&visit.node.name).iter().any(|pod| pod.run.is_none() && !pod.is_finished())
}

/// Runs after the ledger has been written to the draft.
pub(crate) fn prune(_visit: &mut Visit) {}

pub(crate) fn is_ignored(node: &NodeView) -> bool {
    node.labels.is_true(keys::IGNORE) || node.labels.is_true(keys::legacy::IGNORE)
}

/// A legacy cordon key holds the node only until it has been adopted. After that it is a copy kept for rollback.
pub(crate) fn legacy_cordon_counts(draft: &Draft, resource: &str) -> bool {
    draft.annotation(&keys::version(resource)).is_none()
}
