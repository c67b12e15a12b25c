//! The one interrupt that serves a node's packages, and when it counts as done.

use std::collections::BTreeMap;

use jiff::SignedDuration;
use k8s_openapi::api::core::v1::Taint;
use nodewright_types::{Stage, State, keys, taint};

use super::{
    Launch, Visit,
    attempts::{self, Subject},
};
use crate::{
    event::EventKind,
    legacy::takeover,
    observed::{PackagePod, Trouble},
    record::{InterruptRun, Phase, Run},
    time,
    work::{self, Task, Work},
};

/// A shutdown kills the Pod that asked for it, so a failed reboot Pod is believed only if the node stays up this long.
const SHUTDOWN_ALLOWANCE: SignedDuration = SignedDuration::from_mins(2);

/// Bounds the wait for a new boot ID where stages have no deadline.
pub(super) const LONGEST_REBOOT: SignedDuration = SignedDuration::from_hours(1);

impl<'a> Visit<'a, '_> {
    pub(super) fn follow_interrupt(&mut self) {
        let Some(mut interrupt) = self.ledger.record.interrupt.take() else { return };
        let Some((version, stage)) = interrupt.members.get(&interrupt.owner).cloned() else { return };
        let pod = self.pod_of(&interrupt.run);
        let is_done = match interrupt.is_reboot() {
            true => self.node.has_booted_since(&interrupt.boot_id) || takeover::trusts_exit(self, &interrupt, pod),
            false => pod.is_some_and(PackagePod::has_succeeded),
        };
        if is_done {
            self.time_stage(&interrupt.run, stage, true);
            return self.credit(&interrupt);
        }
        let shown = self.ledger.state.get(&interrupt.owner, &version).map(|entry| (entry.stage, entry.state));
        let is_ours = shown == Some((stage, interrupt.run.state()));
        let is_retried = interrupt.run.failures > 0 && shown == Some((stage, State::InProgress));
        if is_retried {
            // The run stays the same, so the agent's marker still stops a second reboot.
            let phase = interrupt.run.phase;
            attempts::start_over(&mut interrupt.run);
            if matches!(phase, Phase::Launched(_)) {
                interrupt.run.phase = phase;
            }
        }
        let trouble = pod.and_then(|pod| self.believed_trouble(&interrupt, pod));
        let subject =
            Subject { package: &interrupt.owner, version: &version, stage, timeout: self.deadline_of(&interrupt) };
        self.follow_attempt(&mut interrupt.run, subject, trouble);
        if let Some(entry) = self.ledger.state.get_mut(&interrupt.owner, &version).filter(|_| is_ours || is_retried) {
            (entry.state, entry.restarts) = (interrupt.run.state(), attempts::restarts(&interrupt.run));
        }
        self.ledger.record.interrupt = Some(interrupt);
    }

    fn deadline_of(&self, interrupt: &InterruptRun) -> Option<SignedDuration> {
        self.timeout_of(&interrupt.owner).or(interrupt.is_reboot().then_some(LONGEST_REBOOT))
    }

    fn believed_trouble(&mut self, interrupt: &InterruptRun, pod: &PackagePod) -> Option<Trouble> {
        let trouble = pod.trouble()?;
        let (true, Trouble::Failed(_) | Trouble::Disrupted(_)) = (interrupt.is_reboot(), &trouble) else {
            return Some(trouble);
        };
        let believed_from = time::after(pod.finished_at(), SHUTDOWN_ALLOWANCE);
        if pod.has_started() && self.pass.now < believed_from {
            self.pass.plan.wake_by(believed_from);
            return None;
        }
        Some(trouble).filter(|_| self.node.is_ready())
    }

    /// Completes the entries that still wait for this interrupt. One that a user has moved elsewhere stays there.
    fn credit(&mut self, interrupt: &InterruptRun) {
        for (name, (version, stage)) in &interrupt.members {
            if let Some(entry) = self.ledger.state.get_mut(name, version).filter(|entry| entry.stage == *stage) {
                (entry.state, entry.interrupt_pending) = (State::Complete, false);
                self.ledger.package_mut(name).changes_owed = false;
            }
        }
    }

    /// An interrupt that may be under way is seen to its end, whatever has changed: the host goes down regardless.
    pub(super) fn drop_stale_interrupt(&mut self, work: &Work) {
        let Some(mut interrupt) = self.ledger.record.interrupt.take() else { return };
        let wanted = Self::merge(work);
        let is_wanted = wanted
            .as_ref()
            .is_some_and(|(it, _)| (&it.interrupt, &it.members) == (&interrupt.interrupt, &interrupt.members));
        let inputs = wanted.map(|(_, owner)| self.pod_context(owner.name, owner.package).interrupt_inputs());
        let cannot_start = self.pod_of(&interrupt.run).is_some_and(|pod| !pod.has_started() && pod.trouble().is_some());
        let is_under_way = interrupt.run.is_launched() && !cannot_start;
        if !is_wanted && !is_under_way {
            return;
        }
        if let Some(inputs) = inputs.filter(|inputs| *inputs != interrupt.run.inputs && !is_under_way) {
            attempts::start_over(&mut interrupt.run);
            (interrupt.run.attempt, interrupt.run.inputs) = (interrupt.run.attempt.wrapping_add(1), inputs);
        }
        self.ledger.record.interrupt = Some(interrupt);
    }

    /// The interrupt for the packages that have reached theirs, and its owner.
    pub(crate) fn merge<'w, 't>(work: &'w Work<'t>) -> Option<(InterruptRun, &'w Task<'t>)> {
        let tasks: Vec<_> = work.runnable().filter(|task| task.stage.is_interrupt()).collect();
        let (interrupt, owner) = work::merge_interrupts(&tasks)?;
        let members: BTreeMap<_, _> =
            tasks.iter().map(|it| (it.name.to_owned(), (it.package.version.clone(), it.stage))).collect();
        Some((InterruptRun { interrupt, owner: owner.name.to_owned(), members, ..InterruptRun::default() }, owner))
    }

    pub(super) fn start_interrupt(&mut self, work: &Work<'a>, may_start: bool) {
        let known = self.ledger.record.interrupt.clone();
        if known.as_ref().is_some_and(|known| !self.is_due(&known.run)) {
            return;
        }
        let wanted =
            Self::merge(work).filter(|(wanted, _)| known.as_ref().is_none_or(|it| it.members == wanted.members));
        let wanted = wanted.filter(|_| {
            let is_ready = may_start && self.is_node_quiet(work, known.as_ref()) && self.pass_gate();
            is_ready && self.rollout.mates_before_gate(&self.node.name, &self.standing()).next().is_none()
        });
        let Some((wanted, owner)) = wanted else {
            // A reboot whose Pod has gone may be under way all the same.
            if let Some(known) =
                self.ledger.record.interrupt.as_mut().filter(|it| it.run.is_launched() && !it.is_reboot())
            {
                known.run.phase = Phase::Due;
            }
            return;
        };
        let mut interrupt = known.unwrap_or_else(|| self.begin_interrupt(wanted, owner));
        let deadline = self.deadline_of(&interrupt);
        self.mark_launched(&mut interrupt.run, deadline);
        if self.pods().all(PackagePod::is_finished) {
            let copy = Some(self.ledger.package(owner.name).copy).filter(|copy| *copy != 0);
            let pod = self.pod_context(owner.name, owner.package).interrupt_pod(&interrupt, owner.stage, copy);
            self.pass.plan.launches.push(Launch { run: (interrupt.run.id, interrupt.run.attempt), pod });
        }
        for (name, (version, stage)) in &interrupt.members {
            if let Some(entry) = self.ledger.state.get_mut(name, version) {
                let is_owner = *name == interrupt.owner;
                entry.stage = *stage;
                entry.state = if is_owner { interrupt.run.state() } else { State::Skipped };
                entry.restarts = if is_owner { attempts::restarts(&interrupt.run) } else { 0 };
            }
        }
        self.ledger.record.interrupt = Some(interrupt);
    }

    /// Whether no package of any NodeWright runs here, and none of this one is on its way to the same interrupt.
    fn is_node_quiet(&self, work: &Work, known: Option<&InterruptRun>) -> bool {
        let run_of = |task: &Task| self.ledger.package(task.name).run.as_ref().map(|it| &it.run);
        let is_on_its_way = |task: &Task| {
            let is_before_interrupt = !task.stage.is_interrupt() && task.stage != Stage::PostInterrupt;
            is_before_interrupt && !task.interrupts.is_empty() && !run_of(task).is_some_and(Run::has_given_up)
        };
        let is_own = |pod: &PackagePod| {
            pod.resource == *self.resource.name
                && known.is_some_and(|it| pod.run.is_some_and(|(id, _)| id == it.run.id))
        };
        self.can_reach_kubelet()
            && !work.runnable().any(is_on_its_way)
            && !work.0.iter().filter_map(run_of).any(Run::is_launched)
            && !self.pass.others(self.rollout).any(|other| other.in_flight)
            && self.pass.world.pods_on(&self.node.name).iter().all(|pod| pod.is_finished() || is_own(pod))
    }

    /// A Pod left for a node that is down would reboot it again as soon as it came up.
    fn can_reach_kubelet(&self) -> bool {
        let not_ready = Taint { key: keys::NOT_READY_TAINT.into(), effect: "NoSchedule".into(), ..Taint::default() };
        let is_up_but_unready = self.node.conditions.get("Ready") == Some("False");
        self.node.is_ready() || (is_up_but_unready && taint::is_tolerated(&self.resource.tolerations, &not_ready))
    }

    fn begin_interrupt(&mut self, wanted: InterruptRun, owner: &Task) -> InterruptRun {
        let (node, type_) = (&self.node.name, wanted.interrupt.type_);
        let note =
            format!("Interrupting node [{node}] with [{type_}] for package [{}:{}]", owner.name, owner.package.version);
        self.event(EventKind::INTERRUPTING, &note);
        // What the entries owe must not be lost when they leave the config stage.
        for (name, (version, _)) in &wanted.members {
            let package = self.resource.spec.packages.get(name);
            let owes_own = package.is_some_and(|package| work::owes_own_interrupt(name, package, &self.ledger));
            if let Some(entry) = self.ledger.state.get_mut(name, version).filter(|entry| !entry.stage.is_uninstall()) {
                entry.interrupt_pending = owes_own;
            }
        }
        let id = self.ledger.record.next_run_id(self.pass.now);
        let run = Run { id, inputs: self.pod_context(owner.name, owner.package).interrupt_inputs(), ..Run::default() };
        InterruptRun { run, boot_id: self.node.boot_id.clone(), ..wanted }
    }
}
