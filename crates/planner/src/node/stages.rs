//! Starting a package's stages and recording their results.

use std::cmp::Ordering;

use nodewright_types::{Package, PackageStatus, Stage, State, version};

use super::{
    Launch, Visit,
    attempts::{Subject, restarts},
};
use crate::{
    pods::{self, PodContext},
    record::{Phase, Run, StageRun},
    work::{self, Task, Work},
};

impl<'a> Visit<'a, '_> {
    pub(super) fn follow_stages(&mut self) {
        for name in self.ledger.record.packages.keys().cloned().collect::<Vec<_>>() {
            let Some(stage_run) = self.ledger.package_mut(&name).run.take() else { continue };
            let entry = self.ledger.state.get(&name, &stage_run.version);
            // An entry that does not read as we left it was edited, and the edit wins over the run.
            if entry.is_some_and(|entry| (entry.stage, entry.state) == (stage_run.stage, stage_run.run.state())) {
                self.ledger.package_mut(&name).run = self.follow_stage(&name, stage_run);
            }
        }
    }

    /// Returns the run unless it has finished.
    fn follow_stage(&mut self, name: &str, mut stage_run: StageRun) -> Option<StageRun> {
        let pod = self.pod_of(&stage_run.run);
        while pod.is_some_and(|pod| pod.has_passed(stage_run.stage)) {
            self.time_stage(&stage_run.run, stage_run.stage, true);
            self.record_pass(name, &stage_run.version, stage_run.stage);
            let &[_, next] = pods::stages_from(stage_run.stage) else { return None };
            let Run { id, attempt, inputs, .. } = stage_run.run;
            stage_run.stage = next;
            stage_run.run = Run { id, attempt, inputs, phase: Phase::Launched(self.pass.now), ..Run::default() };
            self.show_run(name, &stage_run);
        }
        let timeout = self.timeout_of(name);
        let subject = Subject { package: name, version: &stage_run.version, stage: stage_run.stage, timeout };
        self.follow_attempt(&mut stage_run.run, subject, pod.and_then(|pod| pod.trouble()));
        self.show_run(name, &stage_run);
        Some(stage_run)
    }

    fn show_run(&mut self, name: &str, StageRun { run, stage, version, .. }: &StageRun) {
        if let Some(entry) = self.ledger.state.get_mut(name, version) {
            (entry.stage, entry.state, entry.restarts) = (*stage, run.state(), restarts(run));
        }
    }

    pub(crate) fn record_pass(&mut self, name: &str, version: &str, stage: Stage) {
        // After a downgrade the higher version's entry stays.
        let is_replaced = |entry: &PackageStatus| match stage {
            Stage::Upgrade => true,
            Stage::Apply => version::compare(&entry.version, version) != Ordering::Greater,
            _ => false,
        };
        self.ledger.state.0.retain(|_, entry| entry.name != name || entry.version == *version || !is_replaced(entry));
        if let Some(entry) = self.ledger.state.get_mut(name, version) {
            entry.state = State::Complete;
        }
        self.ledger.package_mut(name).verify &= stage != Stage::PostInterrupt;
    }

    pub(super) fn timeout_of(&self, name: &str) -> Option<jiff::SignedDuration> {
        let default = self.pass.world.settings.stage_timeout;
        self.resource.spec.packages.get(name).map_or(default, |package| package.stage_timeout(default))
    }

    /// A Pod that is doing well is left to finish unless its own containers changed: a step cut short helps nobody.
    pub(super) fn drop_stale_stages(&mut self, work: &Work) {
        let is_stale = |name: &str, it: &StageRun| {
            let (Some(package), Some(stage)) = (self.resource.spec.packages.get(name), work.stage_of(name)) else {
                return true;
            };
            let is_cancelled = it.stage == Stage::Uninstall && stage != Stage::Uninstall;
            let is_outdated = stage != it.stage || it.run.inputs != self.pod_context(name, package).stage_inputs();
            is_cancelled
                || it.version != package.version
                || it.containers != pods::containers_digest(package)
                || (is_outdated && !self.is_doing_well(&it.run))
        };
        let runs = self.ledger.record.packages.iter().filter_map(|(name, record)| Some((name, record.run.as_ref()?)));
        for name in runs.filter(|(name, run)| is_stale(name, run)).map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            self.ledger.package_mut(&name).run = None;
        }
    }

    pub(super) fn start_stages(&mut self, work: &Work<'a>, may_start: bool) {
        let is_interrupting =
            self.ledger.record.is_interrupting() || self.pass.others(self.rollout).any(|it| it.interrupting);
        let tasks = || work.0.iter().filter(|task| !task.stage.is_interrupt());
        let is_launched =
            |task: &&Task| self.ledger.package(task.name).run.as_ref().is_some_and(|it| it.run.is_launched());
        let turn = work.0.iter().find(is_launched).or_else(|| tasks().find(|task| task.runnable)).map(|task| task.name);
        for task in tasks() {
            let has_turn = !self.resource.spec.serial || turn == Some(task.name);
            self.start_stage(task, may_start && has_turn && task.runnable && !is_interrupting);
        }
    }

    fn start_stage(&mut self, task: &Task<'a>, may_start: bool) {
        let known = self.ledger.package(task.name).run.clone();
        if known.as_ref().is_some_and(|known| !self.is_due(&known.run)) {
            return;
        }
        let config_map = self.resource.config(task.name).config_map.as_deref();
        // Post-interrupt follows a drain that has been checked twice already.
        let is_gated = task.needs_drain && !(task.stage == Stage::PostInterrupt && self.ledger.record.outage.is_some());
        let may_start = may_start && config_map.is_none_or(|name| self.pass.world.has_config_map(name));
        if !may_start || (is_gated && !self.pass_gate()) {
            if let Some(known) = self.ledger.package_mut(task.name).run.as_mut().filter(|it| it.run.is_launched()) {
                known.run.phase = Phase::Due;
            }
            return;
        }
        let mut stage_run = known.unwrap_or_else(|| self.begin_run(task));
        self.mark_launched(&mut stage_run.run, self.timeout_of(task.name));
        let all_pods = self.pass.world.pods_on(&self.node.name).iter();
        let mut running = all_pods.filter(|pod| !pod.is_finished());
        if !running
            .any(|pod| pod.stage.is_interrupt() || (pod.resource == *self.resource.name && pod.package == task.name))
        {
            let pod =
                self.pod_context(task.name, task.package).stage_pod(&stage_run, self.ledger.package(task.name).copy);
            self.pass.plan.launches.push(Launch { run: (stage_run.run.id, stage_run.run.attempt), pod });
        }
        self.ledger.package_mut(task.name).run = Some(stage_run);
    }

    /// Records what the run delivers and what that leaves owed, before its Pod exists.
    fn begin_run(&mut self, &Task { name, package, stage, .. }: &Task<'a>) -> StageRun {
        let config = self.resource.config(name);
        let previous = self.ledger.entry(name, &package.version).map(|entry| (entry.stage, entry.state));
        let changes: Vec<_> = work::pending_changes(self.resource, name, package, &self.ledger).cloned().collect();
        let verify = work::owes_post_interrupt(name, package, &self.ledger);
        let is_install = matches!(stage, Stage::Apply | Stage::Upgrade);
        let others: Vec<_> =
            self.ledger.entries_of(name).map(|it| it.version.clone()).filter(|it| *it != package.version).collect();
        let mut entry = PackageStatus::new(name, package, stage, State::InProgress);
        if is_install {
            self.ledger.state.remove(name, &package.version);
        }
        entry.interrupt_pending = !stage.is_uninstall() && work::owes_own_interrupt(name, package, &self.ledger);
        self.ledger.state.insert(entry);

        let id = self.ledger.record.next_run_id(self.pass.now);
        let record = self.ledger.package_mut(name);
        let is_edit = stage == Stage::Config && record.config.as_ref() != Some(&config.digest);
        // An install that is being mended keeps the files of its earlier steps, unless some must go.
        let is_mending = matches!(previous, Some((Stage::Config, State::Erroring | State::InProgress)))
            && record.config.as_ref().is_some_and(|delivered| config.digest.keeps_keys_of(delivered));
        if is_install || stage == Stage::Uninstall || (is_edit && !is_mending) {
            (record.copy, record.inherited_copy) = (id, None);
        } else if record.copy == 0 {
            record.copy = id;
        }
        if is_install || is_edit {
            if !record.changes_owed {
                record.changed.clear();
            }
            record.changes_owed |= !changes.is_empty();
            record.changed.extend(changes);
            record.updated = is_edit;
            record.verify = verify && (is_edit || record.reapplying);
            record.config = Some(config.digest.clone());
        }
        record.superseded = others.into_iter().collect();
        StageRun {
            run: Run { id, inputs: self.pod_context(name, package).stage_inputs(), ..Run::default() },
            stage,
            version: package.version.clone(),
            containers: pods::containers_digest(package),
            config_map: config.config_map.clone(),
        }
    }

    pub(super) fn pod_context<'s>(&'s self, name: &'s str, package: &'s Package) -> PodContext<'s> {
        let order = self.ledger.record.slot.as_ref().map_or(0, |slot| slot.order);
        PodContext {
            settings: &self.pass.world.settings,
            resource: self.resource,
            node: self.node,
            name,
            package,
            order,
            inherited_copy: self.ledger.package(name).inherited_copy.as_ref(),
        }
    }
}
