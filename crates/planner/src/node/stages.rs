//! Starting a package's stages and recording their results.

use nodewright_types::{PackageStatus, Stage, State, agent_protocol::NO_UPGRADE_STEPS};

use super::{
    attempts::{self, Subject},
    context::Context,
    gates, history,
    plan::{NewPod, NodePlan},
};
use crate::{
    event::EventKind,
    hold::{Cause, Failure, Hold},
    pods,
    record::{Purpose, Run, RunState, StageRun},
    stored::StoredState,
    summary::Activity,
    work::{self, Task, Work},
};

pub(super) fn follow(cx: &Context, stored: &mut StoredState, plan: &mut NodePlan) {
    for name in stored.record.packages.keys().cloned().collect::<Vec<_>>() {
        let Some(stage_run) = stored.package_mut(&name).run.take() else { continue };
        let entry = stored.state.get(&name, &stage_run.version);
        if has_left_no_trace(cx, &name, &stage_run) {
            stored.state.remove(&name, &stage_run.version);
            history::forget(stored, &name);
            continue;
        }
        // An entry that does not read as we left it was edited, and the edit wins over the run.
        if entry.is_some_and(|entry| (entry.stage, entry.state) == (stage_run.stage, stage_run.run.shown().0)) {
            stored.package_mut(&name).run = follow_run(cx, stored, &name, stage_run, plan);
        }
    }
}

/// Whether the spec has dropped a version whose image was never pulled. It could not be uninstalled, and need not be.
fn has_left_no_trace(cx: &Context, name: &str, it: &StageRun) -> bool {
    let is_dropped = cx.desired.spec.packages.get(name).is_some_and(|package| package.version != it.version);
    let has_started = cx.pods().any(|pod| pod.run.is_some_and(|(id, _)| id == it.run.id) && pod.has_started());
    let is_install = matches!(it.stage, Stage::Apply | Stage::Upgrade);
    is_dropped && is_install && matches!(it.run.failure, Some(Failure::CannotPull(_))) && !has_started
}

/// Returns the run unless it has finished.
fn follow_run(
    cx: &Context,
    stored: &mut StoredState,
    name: &str,
    mut it: StageRun,
    plan: &mut NodePlan,
) -> Option<StageRun> {
    let pod = cx.pod_of(&it.run);
    while pod.is_some_and(|pod| pod.has_passed(it.stage)) {
        attempts::time_stage(cx, &it.run, it.stage.as_str(), true, plan);
        if it.stage == Stage::Upgrade && pod.is_some_and(|pod| pod.lacks_upgrade_steps) {
            let note = format!("package [{name}:{}] on node [{}]: {NO_UPGRADE_STEPS}", it.version, cx.node.name);
            cx.event(plan, EventKind::NO_UPGRADE_STEPS, &note);
        }
        stored.pass_stage(name, &it.version, it.stage);
        let &[_, next] = pods::stages_from(it.stage) else { return None };
        let Run { id, attempt, inputs, boot_id, boots, .. } = it.run;
        (it.stage, it.run) =
            (next, Run { id, attempt, inputs, boot_id, boots, state: RunState::Launched(cx.now), ..Run::default() });
        show(stored, name, &it);
    }
    let (purpose, timeout) = (Purpose::Stage(it.stage), cx.timeout_of(name));
    let subject = Subject { package: name, version: &it.version, purpose, timeout };
    attempts::follow(cx, &mut it.run, subject, pod.and_then(|pod| pod.trouble()), plan);
    show(stored, name, &it);
    Some(it)
}

fn show(stored: &mut StoredState, name: &str, it: &StageRun) {
    if let Some(entry) = stored.state.get_mut(name, &it.version) {
        (entry.stage, (entry.state, entry.restarts)) = (it.stage, it.run.shown());
    }
}

/// A Pod that is doing well is left to finish unless its own containers changed: a step cut short helps nobody.
pub(super) fn drop_stale(cx: &Context, stored: &mut StoredState, work: &Work) {
    let is_stale = |name: &str, it: &StageRun| {
        let Some(&Task { ref package, stage, .. }) = work.0.iter().find(|task| task.name == name) else { return true };
        let is_cancelled = it.stage == Stage::Uninstall && stage != Stage::Uninstall;
        let is_outdated = stage != it.stage || it.run.inputs != cx.pod_context(stored, name, package).stage_inputs();
        is_cancelled
            || it.version != package.version
            || it.containers != pods::containers_digest(package)
            || (is_outdated && !attempts::is_doing_well(cx, &it.run))
    };
    let runs = stored.record.packages.iter().filter_map(|(name, record)| Some((name, record.run.as_ref()?)));
    for name in runs.filter(|(name, run)| is_stale(name, run)).map(|(name, _)| name.clone()).collect::<Vec<_>>() {
        stored.package_mut(&name).run = None;
    }
    for task in &work.0 {
        if stored.package(task.name).run.is_some() && needs_drain(stored, task) && gates::has_reopened(cx, stored) {
            stored.package_mut(task.name).run.iter_mut().for_each(|it| attempts::withdraw_if_stuck(cx, &mut it.run));
        }
    }
}

/// The tasks that need a Pod and may have one, and what keeps another from it.
pub(super) fn due<'w>(cx: &Context, stored: &StoredState, work: &'w Work) -> (Vec<&'w Task<'w>>, Option<Hold>) {
    let run_of = |task: &Task| stored.package(task.name).run.as_ref().map(|it| &it.run);
    let tasks = || work.runnable().filter(|task| !task.stage.is_interrupt());
    let turn = work.0.iter().find(|task| run_of(task).is_some_and(Run::is_launched)).or_else(|| tasks().next());
    let has_turn = |task: &Task| !cx.desired.spec.serial || turn.is_some_and(|turn| turn.name == task.name);
    let is_interrupted = cx.outage.others(cx.rollout).any(|other| other.lifecycle.activity == Activity::Interrupt);
    let (mut due, mut hold) = (Vec::new(), None);
    for task in tasks().filter(|task| has_turn(task) && run_of(task).is_none_or(|run| attempts::is_due(cx, run))) {
        let mut running = cx.world.pods_on(&cx.node.name).iter().filter(|pod| pod.is_at_work());
        let is_in_the_way = running
            .any(|pod| pod.stage.is_interrupt() || (pod.node_wright == *cx.desired.name && pod.package == task.name));
        if cx.desired.config(task.name).config_map.as_deref().is_some_and(|name| !cx.world.has_config_map(name)) {
            hold = Some(Cause::ConfigMapMissing.into());
        } else if is_in_the_way || is_interrupted || stored.record.is_interrupting() {
            hold = Some(Cause::OtherPod.into());
        } else {
            due.push(task);
        }
    }
    (due, hold)
}

/// Post-interrupt follows a drain that has been checked twice already. A stage that the node is too full for gets its
/// room from the drain that is ahead anyway.
pub(super) fn needs_drain(stored: &StoredState, task: &Task) -> bool {
    let lacks_room = stored.package(task.name).run.as_ref().is_some_and(|it| it.run.lacks_room());
    (lacks_room && stored.record.has_drain_slot())
        || (task.needs_drain && !(task.stage == Stage::PostInterrupt && stored.record.outage.is_some()))
}

pub(super) fn start(cx: &Context, stored: &mut StoredState, task: &Task, plan: &mut NodePlan) {
    let mut it = stored.package_mut(task.name).run.take().unwrap_or_else(|| begin_run(cx, stored, task));
    attempts::launch(cx, &mut it.run, cx.timeout_of(task.name), plan);
    let pod = cx.pod_context(stored, task.name, &task.package).stage_pod(&it, stored.package(task.name).copy);
    plan.create(NewPod { run: it.run.pod_key(), pod });
    stored.package_mut(task.name).run = Some(it);
}

/// Records what the run delivers and what that leaves owed, before its Pod exists.
fn begin_run(cx: &Context, stored: &mut StoredState, task: &Task) -> StageRun {
    let &Task { name, ref package, stage, .. } = task;
    history::begin(cx, stored, task);
    let config = cx.desired.config(name);
    let previous = stored.entry(name, &package.version).map(|entry| (entry.stage, entry.state));
    let changes: Vec<_> = work::pending_changes(cx.desired, name, package, stored).cloned().collect();
    let owes_post_interrupt = work::owes_post_interrupt(name, package, stored);
    let is_install = matches!(stage, Stage::Apply | Stage::Upgrade);
    // A revert's uninstall leaves its entry until here, so that the install is known to be part of it.
    stored.state.0.retain(|_, it| !(is_install && it.name == name && work::is_uninstalled(it)));
    let others = stored.entries_of(name).map(|it| it.version.clone()).filter(|it| *it != package.version).collect();
    let mut entry = PackageStatus::new(name, package, stage, State::InProgress);
    if is_install {
        stored.state.remove(name, &package.version);
    }
    entry.interrupt_pending = !stage.is_uninstall() && work::owes_own_interrupt(name, package, stored);
    stored.state.insert(entry);

    let id = stored.record.next_run_id(cx.now);
    let record = stored.package_mut(name);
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
        record.owed.deliver(is_edit, changes, owes_post_interrupt);
        record.config = Some(config.digest.clone());
    }
    record.superseded = others;
    StageRun {
        run: Run { id, inputs: cx.pod_context(stored, name, package).stage_inputs(), ..Run::default() },
        stage,
        version: package.version.clone(),
        containers: pods::containers_digest(package),
        config_map: config.config_map.clone(),
    }
}
