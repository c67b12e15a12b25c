//! `MAX_UNAVAILABLE`: one ceiling on the nodes that are out, whoever took them out.

use std::collections::{BTreeMap, HashSet};

use nodewright_types::keys;

use super::census::Unit;
use crate::{
    hold::Cause,
    observed::{Name, NodeView},
    world::{Rollout, World},
};

pub(super) struct Fleet {
    limit: usize,
    /// The nodes that would be out even if every slot that has yet to drain were handed back.
    gone: HashSet<Name>,
    out: HashSet<Name>,
}

impl Fleet {
    /// Counts every node that is out or has been promised to a drain.
    pub fn promised(world: &World) -> Option<Self> {
        let mut fleet = Self::of(world)?;
        for rollout in world.rollouts() {
            let holders =
                rollout.summaries().filter(|(_, it)| it.has_drain_slot() && !it.is_queued()).map(|(node, _)| node);
            let granted = rollout.grants.iter().filter(|(_, grant)| grant.takes_out()).map(|(node, _)| node);
            fleet.take(holders.chain(granted));
        }
        Some(fleet)
    }

    fn of(world: &World) -> Option<Self> {
        let limit = world.settings.max_unavailable?.of(world.nodes().len());
        let is_only_reserved = |node: &NodeView| {
            let mut holders = world
                .rollouts()
                .iter()
                .filter_map(|it| it.summary(&node.name))
                .filter(|it| it.lifecycle.cordon)
                .peekable();
            node.is_ready()
                && !node.annotations.contains(keys::RUNTIME_REQUIRED_CORDON)
                && holders.peek().is_some()
                && holders.all(|it| it.has_drain_slot() && !it.has_begun())
        };
        let gone = world.nodes().filter(|node| node.is_out() && !is_only_reserved(node));
        let gone: HashSet<_> = gone.map(|node| node.name.clone()).collect();
        Some(Self { limit, out: gone.clone(), gone })
    }

    /// A node that is out already costs nothing. The grant and the second count must agree on that, or a slot would be
    /// granted and handed back for ever.
    pub fn check(&self, unit: Unit, nodes: &[&Name]) -> Result<(), Cause> {
        let (cost, limit) = (nodes.iter().filter(|node| !self.out.contains(**node)).count(), self.limit);
        match unit {
            _ if nodes.iter().all(|node| self.gone.contains(*node)) || self.out.len() + cost <= limit => Ok(()),
            Unit::Domain(domain) if nodes.len() > limit => {
                Err(Cause::DomainTooLarge { domain: domain.into(), size: nodes.len(), limit })
            }
            _ => Err(Cause::MaxUnavailable { limit }),
        }
    }

    /// As it would be if these nodes handed back their slots.
    pub fn without<'a>(&self, nodes: impl IntoIterator<Item = &'a Name>) -> Self {
        let freed: HashSet<_> = nodes.into_iter().filter(|node| !self.gone.contains(*node)).collect();
        let out = self.out.iter().filter(|node| !freed.contains(node)).cloned().collect();
        Self { limit: self.limit, gone: self.gone.clone(), out }
    }

    pub fn take<'a>(&mut self, nodes: impl IntoIterator<Item = &'a Name>) {
        self.out.extend(nodes.into_iter().cloned());
    }

    /// Whether a unit that has not begun to drain still fits, behind those that were granted before it.
    pub fn still_fits(world: &World, mine: &Rollout, unit: Unit) -> bool {
        let Some(mut fleet) = Self::of(world) else { return true };
        let mut units: BTreeMap<_, (u64, Vec<_>)> = BTreeMap::new();
        for rollout in world.rollouts() {
            for (node, summary) in rollout.summaries().filter(|(_, it)| it.has_drain_slot() && !it.is_queued()) {
                if rollout.is_committed(summary) {
                    fleet.take([node]);
                    continue;
                }
                let (granted, nodes) = units.entry((rollout.name(), Unit::of(node, summary))).or_default();
                *granted = summary.lifecycle.granted.max(*granted);
                nodes.push(node);
            }
        }
        let mut line: Vec<_> = units.into_iter().collect();
        line.sort_by_key(|(_, (granted, _))| *granted);
        for ((rollout, candidate), (_, nodes)) in line {
            let fits = fleet.check(candidate, &nodes).is_ok();
            if (rollout, candidate) == (mine.name(), unit) {
                return fits;
            }
            if fits {
                fleet.take(nodes);
            }
        }
        false
    }
}
