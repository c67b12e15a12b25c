//! One package on one node.

use std::fmt;

use jiff::Timestamp;
use nodewright_types::{Package, PackageStatus, Stage, State, keys, version};
use serde::{Serialize, Serializer};

use crate::{
    desired::Desired,
    explain::Reason,
    observed::{Name, NodeView},
    record::{Action, Answer, Finding},
    stored::StoredState,
    work::{self, Next},
};

/// What is wanted of a package on a node, and what is there.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    /// The node's name.
    pub node: Name,
    /// The NodeWright's.
    pub node_wright: Name,
    /// The package's.
    pub package: String,
    /// What it all comes to.
    pub state: Compliance,
    /// The version that should be installed.
    pub wanted: Option<String>,
    /// The version whose stages have all passed, unless another has begun since or a check has failed.
    pub in_effect: Option<String>,
    /// The digest that the installed version was pinned to.
    pub digest: Option<String>,
    /// Whether the installed version has the spec's config.
    pub config_current: Option<bool>,
    /// When it was complete, or was found to be.
    pub installed_at: When,
    /// When the host last rebooted for it.
    pub rebooted_at: When,
    /// When its checks last passed.
    pub verified_at: When,
    /// What they last said.
    pub check: Option<Finding>,
    /// What its work waits for. See [`super::Inventory::explain`].
    pub hold: Option<Reason>,
    /// The `nodeState` entry of the version that ran last.
    #[serde(skip)]
    pub entry: Option<PackageStatus>,
    /// Whether it is installed and has no stage left to run.
    #[serde(skip)]
    pub is_complete: bool,
    /// Whether the package has checks to run here.
    #[serde(skip)]
    pub is_verifiable: bool,
    /// Whether a user has asked for them, and the answer has yet to come.
    #[serde(skip)]
    pub is_asked: bool,
}

/// Whether a package is as its NodeWright wants it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Compliance {
    /// The wanted version, digest and config are in effect.
    Current,
    /// It is not installed, and should not be.
    Absent,
    /// It was left behind, and nothing asks for it or for its removal.
    Unmanaged,
    /// It is wanted, and the node has no record of it.
    Missing,
    /// Another version, digest or config is in effect.
    Outdated,
    /// It has yet to be uninstalled.
    Unwanted,
    /// Its stages have begun and not ended.
    Changing,
    /// One of them has failed.
    Failed,
    /// Its latest check failed.
    Drifted,
    /// Its latest check could not run.
    Unverified,
    /// The node's annotations cannot be parsed.
    #[default]
    Unreadable,
}

/// A time that may not have been stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum When {
    /// It has not happened.
    #[default]
    Never,
    /// An earlier operator, or a user, wrote the entry.
    Unknown,
    /// Then.
    At(Timestamp),
}

impl Row {
    /// `stored` is `None` if it cannot be read.
    pub(super) fn of(node: &NodeView, desired: &Desired, stored: Option<&StoredState>, name: &str) -> Self {
        // A deletion wants nothing more of a package that it does not uninstall.
        let package = desired.spec.packages.get(name).filter(|it| !desired.deleting || desired.uninstalls(it));
        let wanted = package.filter(|it| !desired.uninstalls(it));
        let mut row = Self {
            node: node.name.clone(),
            node_wright: desired.name.clone(),
            package: name.to_owned(),
            wanted: wanted.map(|it| it.version.clone()),
            is_verifiable: wanted.is_some_and(|it| it.verify.is_some()),
            ..Self::default()
        };
        let Some(stored) = stored else {
            return Self { installed_at: When::Unknown, rebooted_at: When::Unknown, verified_at: When::Unknown, ..row };
        };
        let check = stored.record.checks.get(name);
        row.is_asked = check.is_some_and(|it| it.asked) || node.annotations.contains(&keys::verify(&desired.name));
        let next = package.map(|package| work::next(desired, name, package, stored));
        let is_lost = work::is_new_host(node, stored) || work::is_reapply_due(node, desired, stored);
        if !is_lost || stored.record.is_changing() {
            row.entry = latest_entry(stored, name, package).cloned();
            row.check = check.and_then(|it| it.finding.clone());
        }
        let is_at_rest = row.entry.as_ref().is_some_and(|entry| has_run_to_its_end(stored, entry, next));
        if let Some(entry) = row.entry.clone().filter(|entry| is_at_rest || is_being_edited(stored, entry)) {
            row.describe(stored, &entry);
            let delivered = wanted.and(stored.package(name).config.as_ref());
            row.config_current = delivered.map(|it| is_at_rest && *it == desired.config(name).digest);
        }
        row.is_complete = is_at_rest && next.is_none_or(|next| next == Next::Done);
        row.state = row.judge(package, is_at_rest);
        row
    }

    /// Fills in what is known of the installed version.
    fn describe(&mut self, stored: &StoredState, entry: &PackageStatus) {
        let installed = stored.package(&entry.name).installed.as_ref().filter(|it| it.version == entry.version);
        let check = stored.record.checks.get(&entry.name).filter(|it| it.version == entry.version);
        self.in_effect = (!check.is_some_and(|it| it.has_failed())).then(|| entry.version.clone());
        // A config edit renews the entry's digest, though the install ran from the image before.
        let digests = installed.map(|it| &it.digest).into_iter().chain([&entry.container_sha]);
        self.digest = digests.into_iter().find(|it| !it.is_empty()).cloned();
        self.installed_at = installed.and_then(|it| it.at).map_or(When::Unknown, When::At);
        let unrecorded = if self.installed_at == When::Unknown { When::Unknown } else { When::Never };
        self.rebooted_at = installed.and_then(|it| it.rebooted).map_or(unrecorded, When::At);
        self.verified_at = check.and_then(|it| it.passed_at).map_or(When::Never, When::At);
    }

    fn judge(&self, package: Option<&Package>, is_at_rest: bool) -> Compliance {
        let Some(package) = package else { return Compliance::Unmanaged };
        let Some(entry) = &self.entry else {
            return if self.wanted.is_some() { Compliance::Missing } else { Compliance::Absent };
        };
        let is_other_image = self.digest.as_deref().zip(package.digest()).is_some_and(|(has, wanted)| has != wanted);
        match self.check.as_ref().map(|it| it.answer) {
            _ if entry.state == State::Erroring => Compliance::Failed,
            _ if !is_at_rest => Compliance::Changing,
            _ if self.wanted.is_none() => Compliance::Unwanted,
            Some(Answer::NotInEffect) if entry.version == package.version => Compliance::Drifted,
            _ if !self.is_complete || is_other_image => Compliance::Outdated,
            Some(Answer::Unknown) => Compliance::Unverified,
            _ => Compliance::Current,
        }
    }
}

/// The entry that tells what is on the host. Going back to a lower version leaves the higher one's entry beside it.
fn latest_entry<'a>(stored: &'a StoredState, name: &'a str, package: Option<&Package>) -> Option<&'a PackageStatus> {
    let checked = stored.record.checks.get(name).filter(|it| it.has_failed()).map(|it| &it.version);
    // One that waits for a repair counts as superseded too.
    let live =
        stored.entries_of(name).filter(|it| stored.entry(name, &it.version).is_some() || checked == Some(&it.version));
    // The Go operator marks none as superseded. Its upgrades remove the lower entry, so of two, that one ran last.
    let rank =
        |it: &PackageStatus| (package.is_none_or(|package| package.version != it.version), it.state == State::Complete);
    live.min_by(|one, other| rank(one).cmp(&rank(other)).then_with(|| version::compare(&one.version, &other.version)))
}

/// Whether every stage that the entry's own version called for has passed.
fn has_run_to_its_end(stored: &StoredState, entry: &PackageStatus, next: Option<Next>) -> bool {
    let owed = &stored.package(&entry.name).owed;
    let is_last = matches!(entry.stage, Stage::Config | Stage::PostInterrupt) && entry.state == State::Complete;
    let owes = entry.interrupt_pending || owed.post_interrupt() || owed.uninterrupted_keys().is_some();
    match next {
        Some(Next::Done) => is_last,
        Some(Next::Run(Stage::Interrupt | Stage::PostInterrupt)) => false,
        _ => is_last && !owes,
    }
}

/// A config edit leaves the version as it is.
fn is_being_edited(stored: &StoredState, entry: &PackageStatus) -> bool {
    let record = stored.package(&entry.name);
    let is_edit = record.change.as_ref().is_some_and(|it| it.action == Action::Configure);
    is_edit && record.owed.latest_edit().is_some() && !entry.interrupt_pending
}

impl Compliance {
    /// Whether it is not as wanted.
    pub fn is_amiss(self) -> bool {
        !matches!(self, Self::Current | Self::Absent | Self::Unmanaged)
    }
}

impl fmt::Display for Compliance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Current => "current",
            Self::Absent => "absent",
            Self::Unmanaged => "unmanaged",
            Self::Missing => "missing",
            Self::Outdated => "outdated",
            Self::Unwanted => "unwanted",
            Self::Changing => "changing",
            Self::Failed => "failed",
            Self::Drifted => "drifted",
            Self::Unverified => "unverified",
            Self::Unreadable => "unreadable",
        })
    }
}

impl Serialize for Compliance {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// Empty for what has not happened.
impl fmt::Display for When {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Never => Ok(()),
            Self::Unknown => f.pad("unknown"),
            Self::At(time) => write!(f, "{time:.0}"),
        }
    }
}

impl Serialize for When {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if *self == Self::Never { serializer.serialize_none() } else { serializer.collect_str(self) }
    }
}
