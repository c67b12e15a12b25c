//! The last few changes to a host: the JSON of the `history_<name>` annotation.
//!
//! It is apart from the record, which every plan parses, and which a reset may remove.

use jiff::Timestamp;
use nodewright_types::MAX_PACKAGES;
use serde::{Deserialize, Serialize};

use super::format::stored;

/// How many changes are kept. Beyond that, only each package's latest is.
const KEPT: usize = 10;

/// Oldest first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct History(pub Vec<PackageChange>);

stored! {
    /// One change of one package.
    PackageChange {
        /// The package's name.
        pub package: String,
        /// What was done.
        pub action: Action,
        /// The version that it was done with.
        pub version: String,
        /// The image's digest, if the package pinned one.
        pub digest: String,
        /// When its first stage began.
        pub began: Timestamp,
        /// When the host was seen back from a reboot for it.
        pub rebooted: Option<Timestamp>,
        /// When its last stage had passed. `None` while it is under way, and if it never got that far.
        pub finished: Option<Timestamp>,
    }
}

/// What a change does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Action {
    /// Installs it, for the first time or after a reset or a reboot.
    #[default]
    Install,
    /// Raises its version.
    Upgrade,
    /// Goes back from a higher version.
    Revert,
    /// Installs it again after drift.
    Repair,
    /// Runs its config stage again.
    Configure,
    /// Removes it.
    Uninstall,
    /// Nothing: `verify.beforeInstall` found it in effect.
    Found,
    /// Nothing: the Node has a new machine ID, so the package went with the old host.
    NewHost,
}

stored! {
    /// How the version in effect got there.
    Installed {
        /// The version.
        pub version: String,
        /// The digest that it was pinned to then.
        pub digest: String,
        /// When it was complete, or was found to be.
        pub at: Option<Timestamp>,
        /// When its latest config was.
        pub configured: Option<Timestamp>,
        /// When the host last rebooted for it.
        pub rebooted: Option<Timestamp>,
    }
}

impl History {
    /// It only reports, so one that cannot be read starts afresh.
    pub fn parse(annotation: Option<&str>) -> Self {
        annotation.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
    }

    pub(crate) fn add(&mut self, change: PackageChange) {
        self.0.push(change);
        while self.0.len() > KEPT {
            let is_outdated = |index: &usize| self.0[index + 1..].iter().any(|it| it.package == self.0[*index].package);
            let oldest = (0..self.0.len() - KEPT).find(is_outdated);
            let Some(index) = oldest.or((self.0.len() > KEPT + MAX_PACKAGES).then_some(0)) else { break };
            self.0.remove(index);
        }
    }

    /// Whether some version of the package may still be on the host.
    pub(crate) fn has_touched(&self, package: &str) -> bool {
        let latest = self.0.iter().rev().find(|it| it.package == package);
        latest.is_some_and(|it| !(matches!(it.action, Action::Uninstall | Action::NewHost) && it.finished.is_some()))
    }
}

impl Action {
    /// Whether the steps must run although the host's flags say that they have.
    pub(crate) fn redoes_steps(self) -> bool {
        matches!(self, Self::Revert | Self::Repair)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_ten_changes_are_kept_with_the_latest_of_each_package() {
        let mut history = History::default();
        let change = |package: &str, version: usize| PackageChange {
            package: package.to_owned(),
            version: version.to_string(),
            ..PackageChange::default()
        };
        history.add(change("kernel", 0));
        (1..=30).for_each(|version| history.add(change("sysctl", version)));
        let versions: Vec<usize> = history.0.iter().map(|it| it.version.parse().unwrap()).collect();
        assert_eq!(versions, [0, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30]);

        (0..500).for_each(|number| history.add(change(&format!("renamed-{number}"), 1)));
        assert_eq!(history.0.len(), KEPT + MAX_PACKAGES);
    }
}
