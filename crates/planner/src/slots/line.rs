//! Who wants a slot, and in what order.

use std::collections::BTreeMap;

use super::census::Unit;
use crate::{
    summary::NodeSummary,
    work::Need,
    world::{Busy, Member, Rollout, World},
};

/// A unit, with those of its nodes that have no slot.
pub(super) struct Candidate<'a> {
    pub unit: Unit<'a>,
    pub nodes: Vec<Member<'a>>,
    /// What its drain would have to wait for.
    pub busy: Option<Busy>,
}

impl<'a> Candidate<'a> {
    pub fn new(world: &World, rollout: &Rollout, unit: Unit<'a>, nodes: Vec<Member<'a>>) -> Self {
        let drained = nodes.iter().find(|(_, it)| it.work.need == Need::Drain);
        Self { unit, busy: drained.and_then(|(node, _)| world.busy(rollout, node)), nodes }
    }

    pub fn any(&self, test: impl Fn(&NodeSummary) -> bool) -> bool {
        self.nodes.iter().any(|(_, summary)| test(summary))
    }

    /// Whether a cordon would cost it no capacity.
    pub fn is_busy_everywhere(&self, world: &World, rollout: &Rollout) -> bool {
        let is_busy =
            |(node, it): &Member| it.work.need == Need::Drain && world.protected_on(rollout, node).next().is_some();
        self.busy.is_some() && self.nodes.iter().all(is_busy)
    }
}

/// Work that was cut short goes first, then queued nodes that have fallen idle, then other idle ones, and then the busy
/// ones that cost least to wait for.
pub(super) fn line_up<'a>(world: &'a World, rollout: &'a Rollout) -> Vec<Candidate<'a>> {
    if rollout.desired.is_halted() || !world.has_config_maps(rollout) {
        return Vec::new();
    }
    let mut units: BTreeMap<_, Vec<_>> = BTreeMap::new();
    let queued = rollout.summaries().filter(|(node, it)| it.is_queued() && rollout.grant(node).is_none());
    for (node, summary) in
        rollout.unserved().chain(world.knows_protected(rollout).then_some(queued).into_iter().flatten())
    {
        let is_free =
            || world.kept_out_by(rollout, node).is_none() && world.node(node).is_some_and(|it| !it.takeover_pending);
        if summary.has_begun() || summary.is_queued() || summary.placement.domain.is_some() || is_free() {
            units.entry(Unit::of(node, summary)).or_default().push((node, summary));
        }
    }
    // A domain is judged whole, once it has answered all that it was offered.
    units.retain(|unit, _| !matches!(unit, Unit::Domain(it) if rollout.domain(it).any(|(node, _)| rollout.grant(node).is_some())));
    let candidates = units.into_iter().map(|(unit, nodes)| Candidate::new(world, rollout, unit, nodes));
    let stays_queued = |it: &Candidate| !it.any(|node| !node.is_queued()) && it.is_busy_everywhere(world, rollout);
    let mut line: Vec<_> = candidates.filter(|it| !stays_queued(it)).collect();
    line.sort_by_cached_key(|it| {
        let created = it.nodes.iter().filter_map(|(node, _)| world.node(node)).map(|node| node.created).min();
        let joins = it.nodes.iter().any(|(node, _)| world.behind(rollout, node).is_some());
        let claims = [NodeSummary::has_begun, NodeSummary::is_queued].map(|test| !it.any(test));
        let history = (!it.any(|node| node.lifecycle.yielded), !it.any(NodeSummary::is_midway));
        (claims[0], !joins, it.busy.is_some(), claims[1], it.busy, history, created)
    });
    line
}
