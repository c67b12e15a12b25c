//! What a package's `verify` checks have said of one node.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{format::stored, run::Run};

stored! {
    /// The checks of one version and config of a package.
    Check {
        /// A digest of what is checked, and how. A change voids all the rest.
        pub subject: String,
        /// The version that is checked.
        pub version: String,
        /// Whether a user waits for an answer.
        pub asked: bool,
        /// The check under way. It has one attempt.
        pub run: Option<Run>,
        /// The latest answer since the package last ran a stage.
        pub finding: Option<Finding>,
        /// When it last passed.
        pub passed_at: Option<Timestamp>,
        /// Whether the package was installed again for drift, and has yet to stay in effect for a whole period.
        pub repaired: bool,
        /// When it first passed after that repair.
        pub holding_since: Option<Timestamp>,
    }
}

stored! {
    /// The result of one check.
    Finding {
        /// When it came.
        pub at: Timestamp,
        /// What it comes to.
        pub answer: Answer,
        /// The check's own words, or why it could not run.
        pub words: String,
    }
}

/// Whether a package is in effect.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Answer {
    /// The checks could not run.
    #[default]
    Unknown,
    /// They passed.
    InEffect,
    /// One ran and failed. For an installed package, that is drift.
    NotInEffect,
}

impl Check {
    /// Whether the latest check ran and failed.
    pub fn has_failed(&self) -> bool {
        self.finding.as_ref().is_some_and(|it| it.answer == Answer::NotInEffect)
    }
}
