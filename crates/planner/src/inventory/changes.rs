//! How a node's packages got there.

use nodewright_types::keys::{self, NodeKey};
use serde::Serialize;

use super::{Compliance, Inventory, Row, When, owners};
use crate::{
    observed::NodeView,
    record::{Action, History, PackageChange},
};

/// One change of one package.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ChangeRow {
    /// The NodeWright's name. It may no longer exist.
    pub node_wright: String,
    /// The package's.
    pub package: String,
    /// `None` for a package that was installed before any history was kept.
    pub action: Option<Action>,
    /// The version that it was done with.
    pub version: String,
    /// The image's digest, if the package pinned one.
    pub digest: Option<String>,
    /// When its first stage began.
    pub began_at: When,
    /// When the host was seen back from a reboot for it.
    pub rebooted_at: When,
    /// When its last stage had passed.
    pub finished_at: When,
    /// How it ended.
    pub outcome: Outcome,
}

/// How a change ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Outcome {
    /// Its last stage passed.
    Finished,
    /// It has yet to end.
    UnderWay,
    /// It is stuck at a stage that failed.
    Failed,
    /// It was given up for another change, or with its NodeWright.
    Unfinished,
}

/// The changes on record, oldest first, given all the node's inventories.
pub fn changes(node: &NodeView, inventories: &[Inventory]) -> Vec<ChangeRow> {
    let mut changes = Vec::new();
    for name in owners(node, NodeKey::History) {
        let History(ended) = History::parse(node.annotations.get(&keys::history(name)));
        changes.extend(ended.iter().map(|it| ChangeRow::of(name, it, Outcome::Unfinished)));
    }
    for inventory in inventories {
        for row in &inventory.rows {
            let open = inventory.record.packages.get(&row.package).and_then(|it| it.change.as_ref());
            let outcome = match row.state {
                Compliance::Unmanaged => Outcome::Unfinished,
                Compliance::Failed => Outcome::Failed,
                _ => Outcome::UnderWay,
            };
            changes.extend(open.map(|it| ChangeRow::of(inventory.node_wright, it, outcome)));
            changes.extend(ChangeRow::unrecorded(row));
        }
    }
    changes.sort_by_key(|it| if let When::At(time) = it.began_at { Some(time) } else { None });
    changes
}

impl ChangeRow {
    fn of(node_wright: &str, change: &PackageChange, unless_finished: Outcome) -> Self {
        Self {
            node_wright: node_wright.to_owned(),
            package: change.package.clone(),
            action: Some(change.action),
            version: change.version.clone(),
            digest: Some(change.digest.clone()).filter(|it| !it.is_empty()),
            began_at: When::At(change.began),
            rebooted_at: change.rebooted.map_or(When::Never, When::At),
            finished_at: change.finished.map_or(When::Never, When::At),
            outcome: if change.finished.is_some() { Outcome::Finished } else { unless_finished },
        }
    }

    /// The install of a version that no change on record accounts for.
    fn unrecorded(row: &Row) -> Option<Self> {
        let entry = row.entry.as_ref().filter(|_| row.installed_at == When::Unknown)?;
        Some(Self {
            node_wright: row.node_wright.to_string(),
            package: row.package.clone(),
            action: None,
            version: entry.version.clone(),
            digest: row.digest.clone(),
            began_at: When::Unknown,
            rebooted_at: When::Unknown,
            finished_at: When::Unknown,
            outcome: Outcome::Finished,
        })
    }
}
