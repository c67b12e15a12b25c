//! The checks that prove a package is in effect on a host.

use jiff::SignedDuration;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Stage, is_default};
use crate::duration::GoDuration;

/// Which of a package's checks prove that it is in effect, and when to run them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Verify {
    /// The stages whose checks to run. They must only read the host. One with no steps is a failure.
    #[schemars(length(min = 1), extend("items" = {"type": "string", "enum": Verify::CHECKS}))]
    pub checks: Vec<Stage>,

    /// Check before a first install. A node that passes is recorded as complete, with no drain or reboot. Never done
    /// for an upgrade.
    #[serde(default, skip_serializing_if = "is_default")]
    pub before_install: bool,

    /// Check each node this often, such as `1h`. At least `1m`. A failure sets the condition `Drifted`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub every: Option<GoDuration>,

    /// Install the package again on a node that has drifted, within the budget.
    #[serde(default, skip_serializing_if = "is_default")]
    pub repair: bool,
}

impl Verify {
    /// The stages that `checks` may list.
    pub const CHECKS: [Stage; 3] = [Stage::Apply, Stage::Config, Stage::PostInterrupt];

    /// The least that `every` may be.
    pub const SHORTEST_PERIOD: SignedDuration = SignedDuration::from_mins(1);

    /// `None` is only on request.
    pub fn every(&self) -> Option<SignedDuration> {
        self.every.as_ref().and_then(GoDuration::positive)
    }
}
