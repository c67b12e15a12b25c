//! Tracking the node's boots, and applying its packages again after one.

use nodewright_types::{InterruptType, Stage};

use super::{context::Context, plan::NodePlan};
use crate::{event::EventKind, stored::StoredState, work};

/// Returns whether the node's packages were reset.
pub(super) fn follow(cx: &Context, stored: &mut StoredState, plan: &mut NodePlan) -> bool {
    let Context { node, desired, .. } = *cx;
    let is_reset = work::is_reapply_due(node, desired, stored);
    if is_reset {
        reset_for_reapply(cx, stored);
        let note = format!("detected reboot of node [{}], applying [nodewright:{}] again", node.name, desired.name);
        cx.event(plan, EventKind::REAPPLYING, &note);
    }
    // A deletion applies nothing again, and leaves that for a later NodeWright of the same name to find.
    let is_left_for_later = desired.deleting && cx.world.settings.reapply_on_reboot;
    if !node.boot_id.is_empty() && !is_left_for_later {
        stored.record.boot_id.clone_from(&node.boot_id);
    }
    is_reset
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
        record.run = None;
    }
}
