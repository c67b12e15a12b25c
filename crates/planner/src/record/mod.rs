//! What the operator keeps on a Node beside `nodeState`: the JSON of the `record_<name>` annotation.
//!
//! This is stored data. Every field has a default, so fields may be added, but none may change its meaning.

mod change;
mod check;
mod checkpoint;
mod format;
mod history;
mod package;
mod run;

use std::collections::BTreeMap;

use jiff::Timestamp;
use nodewright_types::NodeTest;
use serde::{Deserialize, Deserializer, Serialize};

use self::format::stored;
pub use self::{
    change::{Casualty, Change},
    check::{Answer, Check, Finding},
    checkpoint::{Checkpoint, LostNode},
    history::{Action, History, Installed, PackageChange},
    package::{ConfigDigest, InheritedCopy, Owed, PackageRecord},
    run::{InterruptRun, PreflightRun, Purpose, Run, RunState, StageRun},
};
use crate::hold::{Cause, Hold};

/// Where a node is in one NodeWright's lifecycle. `node/phases.rs` has the step of each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Phase {
    /// In service, and not picked: complete, or in line for a slot.
    #[default]
    Idle,
    /// Picked, and still in service.
    Preparing,
    /// Cordoned, until protected pods have ended and its domain is ready.
    Waiting,
    /// Cordoned, while its pods are evicted.
    Draining,
    /// Stages and the interrupt run. Cordoned if the work needs a drain.
    Changing,
    /// The work is done, and the node has yet to prove fit.
    Verifying,
    /// Back in service after a change.
    Watched,
}

impl Phase {
    /// In the order of a lifecycle.
    pub const ALL: [Self; 7] =
        [Self::Idle, Self::Preparing, Self::Waiting, Self::Draining, Self::Changing, Self::Verifying, Self::Watched];
}

stored! {
    /// One NodeWright's record of one node.
    Record {
        /// The NodeWright that the slot and the runs belong to.
        pub uid: String,
        /// The last boot seen.
        pub boot_id: String,
        /// The host that the packages are on.
        pub machine_id: String,
        /// The last grant that was taken or declined.
        pub granted: u64,
        /// When the node last finished or failed, as a stamp that batches are judged by.
        pub ended: u64,
        /// The last run ID.
        pub last_run: u64,
        /// Changed only by the transitions in `stored/transitions.rs`.
        pub phase: Phase,
        /// What the phase's step last waited for.
        #[serde(deserialize_with = "known_hold")]
        pub hold: Option<Hold>,
        /// Its place in the budget.
        pub slot: Option<Slot>,
        /// Whether it fell idle in the queue when no slot was free, and so goes first next time.
        pub yielded: bool,
        /// The preflight under way.
        pub preflight: Option<PreflightRun>,
        /// The inputs for which preflight has passed.
        pub preflighted: String,
        /// Whether a job left it no room instead, so that it is tried again when the node is idle.
        pub preflight_put_off: bool,
        /// The latest change to the host.
        pub change: Option<Change>,
        /// How that change went wrong.
        pub casualty: Option<Casualty>,
        /// Ahead of a change, the last amount above zero of each resource that must be back after it. A DRA driver's
        /// devices are under `dra:<driver>`.
        pub allocatable: BTreeMap<String, String>,
        /// Its part in the node's outage.
        pub outage: Option<Membership>,
        /// The progress of [`Phase::Verifying`].
        pub verification: Option<Verification>,
        /// The test of `returnToService`, until it has passed.
        pub test: Option<Run>,
        /// The inputs for which it has passed in this outage.
        pub tested: String,
        /// The interrupt under way.
        pub interrupt: Option<InterruptRun>,
        /// The wait for work that the Go operator had under way.
        pub inherited: Option<Inherited>,
        /// By name.
        pub packages: BTreeMap<String, PackageRecord>,
        /// For each package with `verify`.
        pub checks: BTreeMap<String, Check>,
    }
}

stored! {
    /// Leave to work on the node, with its place in the budgets as it was at the grant.
    Slot {
        /// When it was granted.
        pub since: Timestamp,
        /// The compartment whose budget it uses.
        pub compartment: String,
        /// The value of the topology label.
        pub domain: Option<String>,
        /// How many nodes went before it.
        pub order: u32,
        /// Whether it allows a cordon, a drain and an interrupt.
        pub drains: bool,
        /// A node that has never served, which the default budget and maintenance windows do not hold.
        pub empty_new: bool,
        /// Only a place in the queue of busy nodes: it allows a cordon and nothing more, and uses no budget.
        pub queued: bool,
        /// Granted to share an outage that an earlier NodeWright had begun.
        pub joined: bool,
        /// The revision that the ramp let through, if no budget limits this slot. A canary has none: it may be
        /// the canary of an edit too.
        pub ramped: Option<i64>,
        /// Format version 1 only.
        pub(crate) held_since: Option<Timestamp>,
    }
}

stored! {
    /// A NodeWright's part in a node's outage, from its first eviction to the return to service.
    Membership {
        /// The point of no return.
        pub began: Timestamp,
        /// What the node had before.
        pub allocatable: BTreeMap<String, String>,
        /// Whether the drain reached its end. An edit can call it off halfway.
        pub drained: bool,
        /// Whether `drainConfig.timeout` has passed, so that nothing more is evicted.
        pub drain_timed_out: bool,
        /// Format version 1 only.
        pub(crate) comeback: Option<Verification>,
    }
}

stored! {
    /// The wait between the last stage and the return to service.
    Verification {
        /// When the last stage ended.
        pub since: Timestamp,
        /// Since when every rule has held.
        pub fit_since: Option<Timestamp>,
        /// Whether `returnToService.timeout` has passed with the node unfit.
        pub timed_out: bool,
        /// Format version 1 only.
        pub(crate) unfit: Option<String>,
    }
}

stored! {
    /// The wait for work that the Go operator had under way.
    Inherited {
        /// When it was found.
        pub since: Timestamp,
        /// The last boot ID known from before its interrupt.
        pub boot_id: String,
        /// The resource ID of its reboot.
        pub reboot_id: Option<String>,
    }
}

/// A hold only reports, so one that a later release wrote must not make the record unreadable.
fn known_hold<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Hold>, D::Error> {
    Ok(serde_json::from_value(serde_json::Value::deserialize(deserializer)?).ok())
}

impl Slot {
    /// Whether the ramp gave it for another revision. An edit is a new change, which has passed no canary.
    pub(crate) fn is_outdated(&self, revision: i64) -> bool {
        self.ramped.is_some_and(|ramped| ramped != revision)
    }

    /// Whether it takes a serving node out, which even the default budget limits.
    pub(crate) fn disrupts(&self) -> bool {
        self.drains && !self.empty_new
    }
}

impl Record {
    /// Every run, with the package in whose name it runs.
    pub fn runs(&self) -> impl Iterator<Item = (&str, Purpose<'_>, &Run)> {
        let stages = self.packages.iter().filter_map(|(name, package)| Some((name, package.run.as_ref()?)));
        let stages = stages.map(|(name, it)| (name.as_str(), Purpose::Stage(it.stage), &it.run));
        let interrupt = self.interrupt.iter().map(|it| (it.owner.as_str(), Purpose::Interrupt(&it.interrupt), &it.run));
        let preflight = self.preflight.iter().map(|it| (it.owner.as_str(), Purpose::Preflight, &it.run));
        let checks =
            self.checks.iter().filter_map(|(name, it)| Some((name.as_str(), Purpose::Verify, it.run.as_ref()?)));
        let test = self.test.iter().map(|run| (NodeTest::PACKAGE, Purpose::Test, run));
        stages.chain(interrupt).chain(preflight).chain(checks).chain(test)
    }

    pub(crate) fn runs_mut(&mut self) -> impl Iterator<Item = &mut Run> {
        let stages = self.packages.values_mut().filter_map(|package| package.run.as_mut()).map(|it| &mut it.run);
        stages
            .chain(self.interrupt.iter_mut().map(|it| &mut it.run))
            .chain(self.preflight.iter_mut().map(|it| &mut it.run))
            .chain(self.checks.values_mut().filter_map(|it| it.run.as_mut()))
            .chain(&mut self.test)
    }

    /// Whether something may be changing the host now.
    pub(crate) fn is_in_flight(&self) -> bool {
        self.inherited.is_some() || self.runs().any(|(_, purpose, run)| purpose.changes_host() && run.is_launched())
    }

    pub(crate) fn is_interrupting(&self) -> bool {
        self.interrupt.as_ref().is_some_and(|it| it.run.is_launched())
    }

    pub(crate) fn has_drain_slot(&self) -> bool {
        self.slot.as_ref().is_some_and(|slot| slot.drains)
    }

    /// Whether a change has begun and not ended.
    pub(crate) fn is_changing(&self) -> bool {
        self.change.as_ref().is_some_and(|change| change.watched_until.is_none())
    }

    pub(crate) fn is_queued(&self) -> bool {
        self.slot.as_ref().is_some_and(|slot| slot.queued)
    }

    pub(crate) fn is_empty_new(&self) -> bool {
        self.slot.as_ref().is_some_and(|slot| slot.empty_new)
    }

    pub(crate) fn has_drain_timed_out(&self) -> bool {
        self.outage.as_ref().is_some_and(|outage| outage.drain_timed_out)
    }

    /// Whether the node will get no further without a fix or the passing of time.
    pub fn has_failed(&self) -> bool {
        self.runs().any(|(.., run)| run.has_given_up())
            || self.casualty.is_some()
            || self.has_drain_timed_out()
            || self.verification.as_ref().is_some_and(|it| it.timed_out)
    }

    /// A run ID that no reset or edit has used, nor will.
    pub(crate) fn next_run_id(&mut self, now: Timestamp) -> u64 {
        self.last_run = crate::time::stamp_after(self.last_run, now);
        self.last_run
    }

    /// Gives a phase to a record with work under way and none: one of format version 1, or one made in a takeover.
    pub fn migrate(&mut self, is_draining: bool) {
        if self.phase != Phase::Idle || (self.slot.is_none() && self.outage.is_none()) {
            return;
        }
        self.verification = self.outage.as_mut().and_then(|outage| outage.comeback.take());
        let held_since = self.slot.as_mut().and_then(|slot| slot.held_since.take());
        self.phase = match &self.outage {
            Some(_) if self.verification.is_some() => Phase::Verifying,
            Some(_) if is_draining => Phase::Draining,
            _ if held_since.is_some() => Phase::Waiting,
            None if self.has_drain_slot() => Phase::Waiting,
            _ => Phase::Changing,
        };
        self.outage.iter_mut().for_each(|outage| outage.drained = self.phase >= Phase::Changing);
        // The next plan names the pod.
        let protected = Cause::ProtectedPod { node: "".into(), pod: "".into() };
        self.hold = held_since.map(|since| Hold { since: Some(since), ..protected.into() });
        if let Some(it) = &mut self.verification
            && let Some(reason) = it.unfit.take()
        {
            let cause = Cause::Unfit { reason: reason.into(), timed_out: it.timed_out };
            self.hold = Some(Hold { since: Some(it.since), ..cause.into() });
        }
    }
}
