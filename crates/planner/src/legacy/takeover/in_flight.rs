//! Seeing the Go operator's last stages and interrupts to their end, and recording what they achieved.

use jiff::{SignedDuration, Timestamp};
use nodewright_types::{PackageStatus, State};

use super::{
    Takeover,
    go_run::{GoRun, Outcome},
};
use crate::{
    desired::Desired,
    node::NodePlan,
    observed::NodeView,
    record::{Inherited, InterruptRun, Membership, Run, RunState, Slot},
    stored::StoredState,
    time,
    work::{self, Next, Work},
    world::World,
};

/// The Go operator forgets a node's old boot ID as soon as it sees the new one, so a reboot that it started may be
/// over though no change was seen. The agent's exit 0 is believed once the node has stayed up this long after it.
const PROOF_OF_STAYING_UP: SignedDuration = SignedDuration::from_mins(3);

/// The Go operator's work for one NodeWright on one node.
pub(super) struct InFlight<'a> {
    pub takeover: &'a Takeover,
    pub world: &'a World,
    pub node: &'a NodeView,
    pub desired: &'a Desired,
    pub now: Timestamp,
}

/// Whether its entry still waits for it.
fn is_wanted(stored: &StoredState, run: &GoRun) -> bool {
    let entry = stored.state.get(&run.package, &run.version);
    entry.is_some_and(|entry| entry.stage == run.stage && entry.state != State::Complete)
}

fn is_interrupting(stored: &StoredState) -> bool {
    stored.state.entries().any(|it| it.stage.is_interrupt() && !matches!(it.state, State::Complete | State::Skipped))
}

impl InFlight<'_> {
    pub fn follow(&self, stored: &mut StoredState, is_first: bool, plan: &mut NodePlan) {
        if is_first {
            self.inherit(stored);
        }
        if let Some(inherited) = stored.record.inherited.take() {
            for run in self.runs().filter(|it| !it.stage.is_interrupt() && matches!(it.outcome, Outcome::Passed(_))) {
                if is_wanted(stored, run) {
                    stored.pass_stage(&run.package, &run.version, run.stage);
                }
            }
            let awaits_reboot = self.follow_interrupt(stored, &inherited, plan);
            if awaits_reboot || self.runs().any(|run| run.is_live(self.node) && is_wanted(stored, run)) {
                stored.record.inherited = Some(inherited);
            } else {
                self.resume_reboot(stored, inherited);
            }
        }
        // A reboot that was retried under the Go operator's ID may turn out to have happened already.
        let has_happened = |it: &mut InterruptRun| {
            let mut pods = self.world.pods_on(&self.node.name).iter();
            let passed = pods.find(|pod| pod.run == Some(it.run.pod_key()) && pod.has_succeeded());
            it.inherited_id.is_some() && passed.is_some_and(|pod| self.has_stayed_up(pod.finished_at(), plan))
        };
        if let Some(interrupt) = stored.record.interrupt.take_if(has_happened) {
            stored.pass_interrupt(&interrupt, None);
        }
    }

    /// The runs whose results the Go operator had yet to record, or that it gave up on.
    fn runs(&self) -> impl Iterator<Item = &GoRun> {
        let all = self.takeover.runs_on(&self.node.name);
        let counts = |it: &GoRun| !(it.is_invalid || (it.is_recorded && matches!(it.outcome, Outcome::Passed(_))));
        let job_counts = move |uid: &String| all.iter().any(|job| job.object.uid == *uid && counts(job));
        all.iter().filter(move |it| {
            it.object.node_wright == *self.desired.name && counts(it) && it.job.as_ref().is_none_or(job_counts)
        })
    }

    fn inherit(&self, stored: &mut StoredState) {
        let Self { node, desired, now: since, .. } = *self;
        // It starts a run first and notes that on the Node afterwards, and may have been stopped in between.
        for run in self.runs().filter(|it| it.outcome != Outcome::Stopped && !it.object.terminating) {
            let Some(package) = desired.spec.packages.get(&run.package).filter(|it| it.version == run.version) else {
                continue;
            };
            if work::next(desired, &run.package, package, stored) == Next::Run(run.stage) && !is_wanted(stored, run) {
                let interrupt_pending = work::owes_own_interrupt(&run.package, package, stored);
                let entry = PackageStatus::new(&run.package, package, run.stage, State::InProgress);
                stored.state.insert(PackageStatus { interrupt_pending, ..entry });
            }
        }
        let wanted: Vec<_> = self.runs().filter(|run| is_wanted(stored, run)).collect();
        if wanted.is_empty() && !is_interrupting(stored) {
            return;
        }
        let drains = is_interrupting(stored) && node.unschedulable;
        let known_boot = self.takeover.handovers.get(&desired.name).and_then(|it| it.boot_ids.get(&*node.name));
        let record = &mut stored.record;
        record.inherited = Some(Inherited {
            since,
            boot_id: known_boot.unwrap_or(&node.boot_id).clone(),
            reboot_id: wanted.iter().find_map(|run| run.reboot_id.clone()).filter(|id| !id.is_empty()),
        });
        // Work under way counts against the budget, also where it runs under no cordon or under someone else's.
        if drains || wanted.iter().any(|run| run.is_live(node)) {
            let domain = desired.domain_of(node).map(ToString::to_string);
            record.slot.get_or_insert(Slot { since, domain, drains, ..Slot::default() });
        }
        if drains {
            record.outage.get_or_insert(Membership { began: since, ..Membership::default() });
            stored.change();
        }
    }

    /// Returns whether an accepted reboot has yet to show.
    fn follow_interrupt(&self, stored: &mut StoredState, inherited: &Inherited, plan: &mut NodePlan) -> bool {
        if !is_interrupting(stored) {
            return false;
        }
        let passed = self.runs().find_map(|run| match run.outcome {
            Outcome::Passed(at) if run.stage.is_interrupt() && is_wanted(stored, run) => Some((run, at)),
            _ => None,
        });
        // A reboot does all that any other interrupt does.
        let has_booted = !inherited.boot_id.is_empty() && self.node.has_booted_since(&inherited.boot_id);
        match passed {
            _ if has_booted => {}
            // A deletion resumes no reboot, but the host may be going down though its Pod has failed or is gone.
            None if self.desired.deleting && inherited.reboot_id.is_some() => {
                let until = time::after(inherited.since, PROOF_OF_STAYING_UP);
                if self.now < until {
                    plan.wake_by(until);
                }
                return self.now < until;
            }
            None => return false,
            // Once the node is down, the reboot goes on as a run of our own, which has a deadline.
            Some((run, at)) if run.reboot_id.is_some() && !self.has_stayed_up(at, plan) => return self.node.is_ready(),
            Some(_) => {}
        }
        let waiting = stored.state.entries().filter(|it| it.stage.is_interrupt() && it.state != State::Complete);
        let members = waiting.map(|it| (it.name.clone(), (it.version.clone(), it.stage))).collect();
        stored.pass_interrupt(&InterruptRun { members, ..InterruptRun::default() }, None);
        false
    }

    fn has_stayed_up(&self, since: Timestamp, plan: &mut NodePlan) -> bool {
        let proven_at = time::after(since, PROOF_OF_STAYING_UP);
        if self.now < proven_at {
            plan.wake_by(proven_at);
        }
        self.now >= proven_at && self.node.is_ready()
    }

    /// Makes an unfinished reboot a run of our own, which a new boot ID still completes and the agent's marker stops.
    fn resume_reboot(&self, stored: &mut StoredState, Inherited { since, boot_id, reboot_id }: Inherited) {
        let wanted = Work::of(self.desired, stored).interrupt().map(|(wanted, _)| wanted);
        if let Some(wanted) = wanted.filter(|it| it.is_reboot() && is_interrupting(stored) && !boot_id.is_empty()) {
            let state = if self.node.is_ready() { RunState::Due } else { RunState::Launched(since) };
            let run = Run { id: stored.record.next_run_id(self.now), state, ..Run::default() };
            stored.record.interrupt = Some(InterruptRun { run, boot_id, inherited_id: reboot_id, ..wanted });
        }
    }
}
