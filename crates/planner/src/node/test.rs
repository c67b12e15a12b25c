//! `returnToService.test`: a Pod that must succeed on a drained node before it serves again.

use nodewright_types::{NodeTest, names};

use super::{
    attempts::{self, Subject},
    context::Context,
    gates,
    plan::{NewPod, NodePlan},
};
use crate::{
    hold::{Cause, Hold},
    observed::PackagePod,
    pods,
    record::{Purpose, Record, Run},
    stored::StoredState,
    work::{Need, Work},
};

/// A result holds for as long as these stay the same.
fn inputs(cx: &Context) -> String {
    let secret = cx.world.settings.image_pull_secret.as_deref().unwrap_or_default();
    names::digest(&[&cx.desired.revision.to_string(), secret])
}

/// Without a drain, jobs hold the devices that a test asks for.
fn owed<'a>(cx: &Context<'a>, record: &Record) -> Option<&'a NodeTest> {
    let is_drained = record.outage.as_ref().is_some_and(|outage| outage.drained);
    cx.desired.spec.return_to_service.as_ref()?.test.as_ref().filter(|_| is_drained)
}

pub(super) fn follow(cx: &Context, stored: &mut StoredState, work: &Work, plan: &mut NodePlan) {
    let record = &mut stored.record;
    let Some(test) = owed(cx, record) else {
        (record.test, record.tested) = (None, String::new());
        return;
    };
    // More work voids a pass, but not a failure: the test itself may have brought the host down.
    if work.need() != Need::Nothing {
        record.tested.clear();
    }
    let Some(mut run) = record.test.take().filter(|run| run.inputs == inputs(cx)) else { return };
    let (pod, purpose) = (cx.pod_of(&run), Purpose::Test);
    if pod.is_some_and(PackagePod::has_succeeded) {
        attempts::time_stage(cx, &run, purpose.label(), true, plan);
        record.tested = run.inputs;
        return;
    }
    let timeout = test.timeout(cx.world.settings.stage_timeout);
    let subject = Subject { package: NodeTest::PACKAGE, version: "", purpose, timeout };
    attempts::follow(cx, &mut run, subject, pod.and_then(PackagePod::trouble), plan);
    record.test = Some(run);
}

/// Starts it if it is due, and holds until it has passed.
pub(super) fn pass(cx: &Context, stored: &mut StoredState, plan: &mut NodePlan) -> Result<(), Hold> {
    // On an empty new node, whatever offers the devices may wait for our taint to go.
    let is_excused = stored.record.is_empty_new() || stored.record.tested == inputs(cx);
    let Some(test) = owed(cx, &stored.record).filter(|_| !is_excused) else {
        stored.record.test = None;
        return Ok(());
    };
    if !cx.desired.is_halted() && stored.record.test.as_ref().is_none_or(|run| attempts::is_due(cx, run)) {
        // Not in the middle of another operator's repair.
        gates::may_uncordon(cx, stored)?;
        let record = &mut stored.record;
        let earlier = record.test.take();
        let mut run =
            earlier.unwrap_or_else(|| Run { id: record.next_run_id(cx.now), inputs: inputs(cx), ..Run::default() });
        attempts::launch(cx, &mut run, test.timeout(cx.world.settings.stage_timeout), plan);
        plan.create(NewPod { run: run.pod_key(), pod: pods::test_pod(cx.desired, cx.node, test, &run) });
        record.test = Some(run);
    }
    Err(Cause::Testing.into())
}
