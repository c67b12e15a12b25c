//! What one NodeWright's part of a node's plan may read.

use jiff::{SignedDuration, Timestamp};
use nodewright_types::Package;

use super::{outage::Outage, plan::NodePlan};
use crate::{
    desired::Desired,
    event::{Event, EventKind},
    observed::{NodeView, PackagePod, Workload},
    pods::PodContext,
    record::Run,
    stored::StoredState,
    summary::NodeSummary,
    world::{Rollout, World},
};

/// Nothing in it changes while that part is planned.
pub(super) struct Context<'a> {
    pub world: &'a World,
    pub node: &'a NodeView,
    /// All the pods on the node, if they are at hand.
    pub workloads: Option<&'a [Workload]>,
    pub now: Timestamp,
    pub rollout: &'a Rollout,
    pub desired: &'a Desired,
    /// The node's other NodeWrights, as far as the plan has got.
    pub outage: &'a Outage<'a>,
}

impl<'a> Context<'a> {
    /// The summary as far as the plan has got.
    pub fn summary(&self, stored: &StoredState) -> NodeSummary {
        NodeSummary::of(self.node, self.desired, Ok(stored))
    }

    /// Our Pods for this NodeWright on this node.
    pub fn pods(&self) -> impl Iterator<Item = &'a PackagePod> + use<'a> {
        let name = &*self.desired.name;
        self.world.pods_on(&self.node.name).iter().filter(move |pod| pod.run.is_some() && pod.node_wright == name)
    }

    pub fn pod_of(&self, run: &Run) -> Option<&'a PackagePod> {
        self.pods().filter(|pod| pod.run == Some(run.pod_key())).max_by_key(|pod| pod.created)
    }

    /// Whether anything of this NodeWright's still runs here. On a node that is down, a deleted Pod never goes.
    pub fn is_running(&self, stored: &StoredState) -> bool {
        let is_running = |pod: &PackagePod| pod.is_at_work() && (!pod.terminating || self.node.is_ready());
        stored.record.is_in_flight() || self.pods().any(is_running)
    }

    /// Whether a protected pod runs on the node, or in its domain.
    pub fn is_busy(&self) -> bool {
        self.world.protected_around(self.rollout, &self.node.name).is_some()
    }

    pub fn timeout_of(&self, package: &str) -> Option<SignedDuration> {
        self.desired.stage_timeout(package)
    }

    pub fn pod_context<'s>(&'s self, stored: &'s StoredState, name: &'s str, package: &'s Package) -> PodContext<'s> {
        let order = stored.record.slot.as_ref().map_or(0, |slot| slot.order);
        let inherited_copy = stored.package(name).inherited_copy.as_ref();
        let redoes_steps = stored.package(name).change.as_ref().is_some_and(|it| it.action.redoes_steps());
        PodContext { desired: self.desired, node: self.node, name, package, order, inherited_copy, redoes_steps }
    }

    pub fn event(&self, plan: &mut NodePlan, kind: EventKind, note: &str) {
        plan.events.push(Event::new(kind, &self.desired.name, note));
    }

    /// The node's pods, for a decision that must not rest on a cache. Without them, the plan only asks for them.
    pub fn fresh_workloads(&self, plan: &mut NodePlan) -> Option<&'a [Workload]> {
        plan.require_fresh_reads(&self.desired.name);
        self.workloads
    }
}
