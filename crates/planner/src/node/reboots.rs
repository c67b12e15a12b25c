//! Tracking the node's boots and its host, and applying its packages again when the host has lost them.

use nodewright_types::{InterruptType, PackageStatus, Stage};

use super::{context::Context, history, plan::NodePlan};
use crate::{
    event::EventKind,
    record::{Action, StageRun},
    stored::StoredState,
    time, work,
};

/// Returns whether the node's packages were reset.
pub(super) fn follow(cx: &Context, stored: &mut StoredState, plan: &mut NodePlan) -> bool {
    let Context { node, desired, .. } = *cx;
    let is_new_host = follow_host(cx, stored, plan);
    let is_reset = work::is_reapply_due(node, desired, stored) && !is_new_host;
    if is_reset {
        reset_for_reapply(cx, stored);
        let note = format!("detected reboot of node [{}], applying [nodewright:{}] again", node.name, desired.name);
        cx.event(plan, EventKind::REAPPLYING, &note);
    }
    if !stored.record.boot_id.is_empty() && node.has_booted_since(&stored.record.boot_id) && stored.record.is_changing()
    {
        // By the kubelet's clock, as the reports that are compared with it are by the host's.
        let booted_at = node.reported_at("Ready").unwrap_or(cx.now).min(cx.now);
        stored
            .record
            .change
            .iter_mut()
            .for_each(|it| it.booted_at = Some(time::whole_seconds(booted_at.max(it.since))));
    }
    // A deletion applies nothing again, and leaves that for a later NodeWright of the same name to find.
    let is_left_for_later = desired.deleting && cx.world.settings.reapply_on_reboot;
    if !node.boot_id.is_empty() && !is_left_for_later {
        stored.record.boot_id.clone_from(&node.boot_id);
    }
    is_reset || is_new_host
}

/// Returns whether the Node has a new host, on which nothing is installed.
fn follow_host(cx: &Context, stored: &mut StoredState, plan: &mut NodePlan) -> bool {
    // Some hosts make up a machine ID at each boot. Taking our own reboot for a new host would repeat it for ever.
    let mut stored_summaries = cx.world.rollouts().iter().filter_map(|it| it.summary(&cx.node.name));
    let is_ours = stored_summaries.any(|it| it.has_begun() && !it.lifecycle.failed);
    let is_new = work::is_new_host(cx.node, stored) && !is_ours && !stored.record.is_in_flight();
    if !cx.node.machine_id.is_empty() {
        stored.record.machine_id.clone_from(&cx.node.machine_id);
    }
    if is_new {
        for (name, package) in &cx.desired.spec.packages {
            if stored.entries_of(name).next().is_some() {
                history::note(cx, stored, name, package, Action::NewHost);
            }
        }
        stored.state.0.clear();
        (stored.record.packages, stored.record.checks, stored.record.interrupt) = Default::default();
        let note = format!("node [{}] is a new host, applying [nodewright:{}] again", cx.node.name, cx.desired.name);
        cx.event(plan, EventKind::REAPPLYING, &note);
    }
    is_new
}

/// A host whose Node was deleted and has registered again is not rebooted a second time.
pub(super) fn recall(cx: &Context, stored: &mut StoredState) {
    let lost = cx.rollout.checkpoint.lost.get(&*cx.node.name);
    let lost =
        lost.filter(|it| it.host == cx.node.host && cx.node.has_booted_since(&it.boot_id) && stored.state.is_empty());
    for (name, version) in lost.into_iter().flat_map(|it| &it.rebooted) {
        if cx.desired.spec.packages.get(name).is_some_and(|package| package.version == *version) {
            stored.package_mut(name).owed.reapply(Some(version.clone()), true);
        }
    }
}

fn reset_for_reapply(cx: &Context, stored: &mut StoredState) {
    for (name, package) in cx.desired.spec.packages.iter().filter(|(_, package)| !cx.desired.uninstalls(package)) {
        let entry = stored.entry(name, &package.version);
        if stored.entries_of(name).next().is_none() || entry.is_some_and(|entry| entry.stage.is_uninstall()) {
            continue;
        }
        let reboots = package.interrupt.as_ref().is_some_and(|interrupt| interrupt.type_ == InterruptType::Reboot);
        let has_rebooted = reboots && !work::owes_own_interrupt(name, package, stored);
        let was_interrupted = work::owes_post_interrupt(name, package, stored)
            || entry.is_some_and(|entry| entry.stage == Stage::PostInterrupt);
        stored.remove_entries_of(name);
        let record = stored.package_mut(name);
        record.owed.reapply(has_rebooted.then(|| package.version.clone()), was_interrupted);
        // A stage that brings the host down keeps its count, or it would do so for ever.
        let cut_short = record.run.take().filter(|it| it.run.boots > 0 && it.version == package.version);
        if let Some(it) = cut_short {
            let (state, restarts) = it.run.shown();
            record.run = Some(StageRun { stage: Stage::Apply, ..it });
            stored.state.insert(PackageStatus { restarts, ..PackageStatus::new(name, package, Stage::Apply, state) });
        }
    }
}
