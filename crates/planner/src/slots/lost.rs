//! Nodes that are deleted as casualties, or in the middle of a change.

use nodewright_types::{InterruptType, Package};

use super::census::Census;
use crate::{
    desired::Desired,
    observed::NodeView,
    record::{InterruptRun, LostNode, Run},
    stored::StoredState,
    summary::NodeSummary,
    work,
    world::{Rollout, World},
};

impl World {
    /// Call before the node's summaries go. Deleting a healthy node that is not being changed means nothing.
    pub(crate) fn note_loss(&mut self, node: &NodeView) {
        let is_lost = |rollout: &Rollout| rollout.summary(&node.name).is_some_and(|it| is_lost(it, node));
        if !self.rollouts.iter().any(is_lost) {
            return;
        }
        // Each of its NodeWrights would reboot the host again, if it came back with no record.
        for rollout in self.rollouts.iter_mut().filter(|it| !it.desired.deleting || node.is_control_plane()) {
            let Some(summary) = rollout.summary(&node.name) else { continue };
            let (life, has_failed) = (&summary.lifecycle, is_lost(rollout));
            let census = Census::of(rollout);
            let compartment = &census.compartments[census.compartment_of(summary, life.slot.as_deref())].compartment;
            let stored = work::read(node, &rollout.desired).unwrap_or_default();
            let lost = LostNode {
                failed: has_failed.then(|| life.changed.or(life.outage_began).unwrap_or(self.clock)),
                has_slot: has_failed,
                is_repeat: rollout.checkpoint.lost.get(&*node.name).is_some_and(|it| it.failed.is_some()),
                disrupts: life.slot.as_ref().is_some_and(|it| it.disrupts())
                    || life.casualty.as_ref().is_some_and(|it| it.disrupts),
                is_control_plane: node.is_control_plane(),
                compartment: compartment.name.clone(),
                domain: summary.placement.domain.as_deref().map(str::to_owned),
                host: node.host.clone(),
                ..reboots(&rollout.desired, &stored)
            };
            if has_failed || !lost.rebooted.is_empty() {
                rollout.checkpoint.set_aside(&node.name);
                rollout.checkpoint.lost.insert(node.name.to_string(), lost);
                rollout.allocation_due = true;
            }
        }
    }
}

/// An autoscaler may take a node under work that needs no drain, since we do not guard those.
fn is_lost(summary: &NodeSummary, node: &NodeView) -> bool {
    let is_changing = summary.lifecycle.is_changing && !node.is_leaving();
    let is_at_work = summary.lifecycle.slot.is_some() && (summary.has_begun() || is_changing);
    !summary.is_ignored() && (is_at_work || summary.lifecycle.casualty.is_some())
}

fn reboots(desired: &Desired, stored: &StoredState) -> LostNode {
    // A reboot that has timed out may still end.
    let was_tried = |run: &Run| run.is_launched() || run.failures > 0;
    let is_under_way = |it: &&InterruptRun| it.is_reboot() && (was_tried(&it.run) || it.parked.is_some());
    let under_way = stored.record.interrupt.as_ref().filter(is_under_way);
    let has_rebooted = |(name, package): &(&String, &Package)| {
        let reboots = package.interrupt.as_ref().is_some_and(|it| it.type_ == InterruptType::Reboot);
        let is_served = under_way.is_some_and(|it| it.members.contains_key(*name));
        reboots && !desired.uninstalls(package) && (is_served || !work::owes_own_interrupt(name, package, stored))
    };
    let rebooted = desired.spec.packages.iter().filter(has_rebooted);
    LostNode {
        boot_id: under_way.map(|it| it.boot_id.clone()).unwrap_or_default(),
        rebooted: rebooted.map(|(name, package)| (name.clone(), package.version.clone())).collect(),
        ..LostNode::default()
    }
}
