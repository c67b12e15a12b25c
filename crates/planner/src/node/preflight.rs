//! Preflight: nothing is cordoned or drained for a package that cannot start.

use nodewright_types::{Stage, names};

use super::{
    attempts::{self, Subject},
    context::Context,
    plan::{NewPod, NodePlan},
};
use crate::{
    hold::{Cause, Hold},
    observed::PackagePod,
    pods,
    record::{PreflightRun, Purpose, Run},
    stored::StoredState,
    work::{Need, Task, Work},
};

/// A pass holds for as long as these stay the same.
fn inputs(cx: &Context) -> String {
    let settings = &cx.world.settings;
    let secret = settings.image_pull_secret.as_deref().unwrap_or_default();
    names::digest(&[&cx.desired.revision.to_string(), &settings.agent_image, secret])
}

pub(super) fn follow(cx: &Context, stored: &mut StoredState, work: &Work, plan: &mut NodePlan) {
    let record = &mut stored.record;
    if work.need() != Need::Drain || record.outage.is_some() {
        (record.preflight, record.preflighted, record.preflight_put_off) = (None, String::new(), false);
        return;
    }
    if record.preflight_put_off && record.slot.is_some() && cx.world.knows_protected(cx.rollout) && !cx.is_busy() {
        (record.preflighted, record.preflight_put_off) = (String::new(), false);
    }
    let Some(mut it) = record.preflight.take().filter(|it| it.run.inputs == inputs(cx)) else { return };
    let (pod, purpose) = (cx.pod_of(&it.run), Purpose::Preflight);
    if pod.is_some_and(PackagePod::has_succeeded) {
        attempts::time_stage(cx, &it.run, purpose.label(), true, plan);
        record.preflighted = it.run.inputs;
        return;
    }
    let version = cx.desired.spec.packages.get(&it.owner).map_or("", |package| &package.version);
    let subject = Subject { package: &it.owner, version, purpose, timeout: cx.timeout_of(&it.owner) };
    attempts::follow(cx, &mut it.run, subject, pod.and_then(PackagePod::trouble), plan);
    // Only the drain would make room for it.
    if it.run.lacks_room() {
        (record.preflighted, record.preflight_put_off) = (it.run.inputs, cx.is_busy());
    } else {
        record.preflight = Some(it);
    }
}

/// Starts it if it is due, and returns whether it has passed. A node that is drained already, or serves nothing, has
/// nothing to lose.
pub(super) fn pass(cx: &Context, work: &Work, stored: &mut StoredState, plan: &mut NodePlan) -> Result<bool, Hold> {
    let tasks: Vec<_> = work.0.iter().filter(|it| it.lost_dependency.is_none() && !it.stage.is_interrupt()).collect();
    let record = &mut stored.record;
    let is_needless = record.outage.is_some() || record.is_empty_new() || work.need() != Need::Drain;
    let (Some(first), false) = (tasks.first(), is_needless || record.preflighted == inputs(cx)) else {
        record.preflight = None;
        return Ok(true);
    };
    if !cx.world.has_config_maps(cx.rollout) {
        return Err(Cause::ConfigMapMissing.into());
    }
    let mut it = match record.preflight.take() {
        Some(it) => it,
        None => {
            let run = Run { id: record.next_run_id(cx.now), inputs: inputs(cx), ..Run::default() };
            PreflightRun { run, owner: first.name.to_owned() }
        }
    };
    // Ahead of its slot a node gets one try.
    if attempts::is_due(cx, &it.run) && (record.slot.is_some() || it.run.attempt == 0) {
        attempts::launch(cx, &mut it.run, cx.timeout_of(&it.owner), plan);
        let packages: Vec<_> =
            tasks.iter().map(|it| (cx.pod_context(stored, it.name, &it.package), stages_ahead(it))).collect();
        pods::preflight_pod(&it.run, &packages)
            .into_iter()
            .for_each(|pod| plan.create(NewPod { run: it.run.pod_key(), pod }));
    }
    stored.record.preflight = Some(it);
    Ok(false)
}

fn stages_ahead(task: &Task) -> Vec<Stage> {
    let is_checked_later = task.interrupt.is_some() && !task.stage.is_uninstall() && task.stage != Stage::PostInterrupt;
    pods::stages_from(task.stage).iter().copied().chain(is_checked_later.then_some(Stage::PostInterrupt)).collect()
}
