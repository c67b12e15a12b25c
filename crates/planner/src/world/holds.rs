//! All that a node waits for, gathered from where each wait was decided.

use super::{World, rollout::Rollout};
use crate::{
    hold::{Cause, Hold},
    summary::NodeSummary,
    work::Need,
};

impl World {
    /// Foremost first: the NodeWright's halts, the node's bars, the holds on its record, and its place in line.
    pub fn holds(&self, rollout: &Rollout, node: &str) -> Vec<Hold> {
        let Some((node, summary)) = self.node(node).zip(rollout.summary(node)) else { return Vec::new() };
        let bars = summary.bars.iter().cloned();
        if summary.is_complete() && rollout.desired.fault.is_none() {
            return bars.map(Hold::from).collect();
        }
        let mut holds: Vec<_> = rollout.desired.halts().chain(bars).map(Hold::from).collect();
        let is_in_line = holds.is_empty() && summary.wants_slot();
        // An earlier NodeWright's reboot explains a taint better than the taint does.
        let rebooting =
            self.behind(rollout, &node.name).filter(|it| it.summary(&node.name).is_some_and(NodeSummary::has_begun));
        if let (Some(earlier), false) =
            (rebooting, summary.bars.is_empty() || summary.is_ignored() || rollout.desired.is_halted())
        {
            holds.insert(0, earlier.as_cause().into());
        }
        holds.extend(summary.holds.iter().filter(|it| !summary.bars.contains(&it.cause)).cloned());
        if is_in_line {
            let earlier = if summary.has_begun() { None } else { self.behind(rollout, &node.name) };
            let earlier = earlier.filter(|it| !it.is_under_way(&node.name) || rollout.wait(&node.name).is_none());
            let earlier = earlier.map(Rollout::as_cause);
            let otherwise = match () {
                () if node.takeover_pending => Cause::Takeover,
                () if !self.has_config_maps(rollout) => Cause::ConfigMapMissing,
                () => Cause::SlotFree,
            };
            let cause = earlier.or_else(|| rollout.wait(&node.name).cloned()).unwrap_or(otherwise);
            let until = if let Cause::Window { opens } = cause { opens } else { None };
            holds.push(cause.until(until));
        }
        let is_named =
            holds.iter().any(|it| matches!(&it.cause, Cause::ProtectedPod { node: on, .. } if *on == node.name));
        if summary.work.need == Need::Drain && !summary.is_ignored() && !is_named {
            let pod = self.oldest_protected(rollout, &node.name);
            holds.extend(pod.map(|pod| Hold { since: Some(pod.created), ..pod.cause(&node.name).into() }));
        }
        holds
    }
}
