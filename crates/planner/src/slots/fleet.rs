//! `MAX_UNAVAILABLE`: one ceiling on the nodes that are out, whoever took them out.

use std::collections::{BTreeMap, HashSet};

use nodewright_types::keys;

use super::{Wait, census::Unit};
use crate::{
    observed::{Name, NodeView},
    world::{Rollout, World},
};

pub(super) struct Fleet {
    limit: usize,
    out: HashSet<Name>,
}

impl Fleet {
    /// Counts every node that is out or has been promised to a drain.
    pub fn promised(world: &World) -> Option<Self> {
        let mut fleet = Self::counting(world, NodeView::is_out)?;
        for rollout in world.rollouts() {
            let holders = rollout.standings().filter(|(_, it)| it.holds_drain_slot()).map(|(node, _)| node);
            let granted = rollout.grants.iter().filter(|(_, grant)| grant.slot.drains).map(|(node, _)| node);
            fleet.take(holders.chain(granted));
        }
        Some(fleet)
    }

    fn counting(world: &World, is_out: impl Fn(&NodeView) -> bool) -> Option<Self> {
        let limit = world.settings.max_unavailable?.of(world.nodes().len());
        Some(Self { limit, out: world.nodes().filter(|node| is_out(node)).map(|node| node.name.clone()).collect() })
    }

    /// A node that is out already costs nothing.
    pub fn check(&self, unit: Unit, nodes: &[&Name]) -> Result<(), Wait> {
        let (cost, limit) = (nodes.iter().filter(|node| !self.out.contains(**node)).count(), self.limit);
        match unit {
            _ if cost == 0 || self.out.len() + cost <= limit => Ok(()),
            Unit::Domain(domain) if nodes.len() > limit => {
                Err(Wait::DomainTooLarge { domain: domain.clone(), size: nodes.len(), limit })
            }
            _ => Err(Wait::MaxUnavailable { limit }),
        }
    }

    pub fn take<'a>(&mut self, nodes: impl IntoIterator<Item = &'a Name>) {
        self.out.extend(nodes.into_iter().cloned());
    }

    /// Whether a unit that has not begun to drain still fits, behind those that were granted before it.
    pub fn still_fits(world: &World, mine: &Rollout, unit: Unit) -> bool {
        let is_ours = |node: &NodeView| {
            let holds =
                |rollout: &Rollout| rollout.standing(&node.name).is_some_and(|it| it.cordon && it.holds_drain_slot());
            !node.annotations.contains(keys::RUNTIME_REQUIRED_CORDON) && world.rollouts().iter().any(holds)
        };
        let is_out_anyway = |node: &NodeView| !node.is_ready() || (node.unschedulable && !is_ours(node));
        let Some(mut fleet) = Self::counting(world, is_out_anyway) else { return true };
        let mut units: BTreeMap<_, (bool, u64, Vec<_>)> = BTreeMap::new();
        for rollout in world.rollouts() {
            for (node, standing) in rollout.standings().filter(|(_, it)| it.holds_drain_slot()) {
                let (begun, granted, nodes) = units.entry((rollout.name(), Unit::of(node, standing))).or_default();
                (*begun, *granted) = (*begun || standing.begun, standing.granted.max(*granted));
                nodes.push(node);
            }
        }
        let mut line: Vec<_> = units.into_iter().collect();
        line.sort_by_key(|(_, (begun, granted, _))| (!begun, *granted));
        for ((rollout, candidate), (begun, _, nodes)) in line {
            let fits = begun || fleet.check(candidate, &nodes).is_ok();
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
