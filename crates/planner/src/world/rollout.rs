//! One NodeWright across its nodes.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;

use super::Due;
use crate::{
    observed::{Name, ResourceView},
    record::Slot,
    resource::Resource,
    slots::Wait,
    standing::Standing,
    work::Need,
};

#[derive(Clone, Debug)]
pub struct Rollout {
    pub resource: Arc<Resource>,
    pub view: ResourceView,
    standings: BTreeMap<Name, Standing>,
    domains: BTreeMap<Name, BTreeSet<Name>>,
    outstanding: usize,
    /// Slots that count already, though their Nodes do not show them yet.
    pub(crate) grants: BTreeMap<Name, Grant>,
    /// The nodes that want a slot and have no grant.
    unserved: BTreeSet<Name>,
    pub(crate) waits: BTreeMap<Name, Wait>,
    /// For waiting nodes behind the runtime-required taint, whether a drain would find nothing to do.
    pub(crate) emptiness: BTreeMap<Name, bool>,
    /// Why its ConfigMaps cannot be created.
    pub(crate) config_error: Option<String>,
    pub(crate) allocation_due: bool,
    pub(crate) allocate_at: Option<Timestamp>,
}

/// A slot on offer. It counts until the Node acknowledges it, whether by taking it or not: only that shows that no
/// earlier write can still land.
#[derive(Clone, Debug, PartialEq)]
pub struct Grant {
    /// Shared by the grants that were made together.
    pub id: u64,
    pub slot: Slot,
}

/// What an update means for other NodeWrights.
#[derive(Default)]
pub(super) struct Change {
    pub slot: bool,
    pub completion_here: bool,
    pub completion_everywhere: bool,
}

impl Rollout {
    pub(crate) fn new(resource: Resource, view: ResourceView) -> Self {
        Self {
            resource: Arc::new(resource),
            view,
            standings: BTreeMap::new(),
            domains: BTreeMap::new(),
            outstanding: 0,
            grants: BTreeMap::new(),
            unserved: BTreeSet::new(),
            waits: BTreeMap::new(),
            emptiness: BTreeMap::new(),
            config_error: None,
            allocation_due: true,
            allocate_at: None,
        }
    }

    pub fn name(&self) -> &str {
        &self.resource.name
    }

    pub(crate) fn rank(&self) -> (i64, &str) {
        (self.resource.spec.priority(), self.name())
    }

    pub fn standing(&self, node: &str) -> Option<&Standing> {
        self.standings.get(node)
    }

    /// Includes nodes that it no longer selects but has yet to clean.
    pub fn standings(&self) -> impl Iterator<Item = (&Name, &Standing)> {
        self.standings.iter()
    }

    pub fn members(&self) -> impl Iterator<Item = (&Name, &Standing)> {
        self.standings().filter(|(_, standing)| standing.is_member())
    }

    /// The members of a domain, leaving out ignored nodes.
    pub fn domain<'a>(&'a self, domain: &str) -> impl Iterator<Item = (&'a Name, &'a Standing)> + use<'a> {
        let nodes = self.domains.get(domain).into_iter().flatten().filter_map(|it| self.standings.get_key_value(it));
        nodes.filter(|(_, standing)| standing.is_member() && !standing.ignored)
    }

    /// The members of a node's domain, itself included. None if it has no domain.
    pub fn mates<'a>(&'a self, standing: &Standing) -> impl Iterator<Item = (&'a Name, &'a Standing)> + use<'a> {
        standing.domain.as_deref().map(|domain| self.domain(domain)).into_iter().flatten()
    }

    pub(crate) fn holding_mates<'a>(&'a self, standing: &Standing) -> impl Iterator<Item = &'a Name> + use<'a> {
        self.mates(standing).filter(|(_, mate)| mate.is_held()).map(|(name, _)| name)
    }

    /// Whether a node goes on to the end whatever happens: its drain has begun, or one in its domain has since its
    /// grant. A mate that has been stuck for days commits nobody.
    pub(crate) fn is_committed(&self, standing: &Standing) -> bool {
        let granted_at = standing.slot.as_ref().map(|slot| slot.since);
        let has_begun = |(_, mate): (_, &Standing)| mate.slot.is_some() && mate.begun_at >= granted_at;
        standing.begun || (standing.holds_drain_slot() && self.mates(standing).any(has_begun))
    }

    /// The mates that a drained node's interrupt waits for. Each begins only on a fresh read of its own pods, so a job
    /// on one is safe however far the watch of protected pods lags. An empty new node is no part of that job.
    pub(crate) fn mates_before_gate<'a>(
        &'a self,
        node: &'a str,
        standing: &Standing,
    ) -> impl Iterator<Item = &'a str> + use<'a> {
        let waits = standing.begun && !standing.slot.as_ref().is_some_and(|slot| slot.empty_new);
        let is_before_gate = |it: &Standing| it.holds_drain_slot() && it.need == Need::Drain && !it.begun && !it.failed;
        let mates = self.mates(standing).filter(move |(name, mate)| waits && ***name != *node && is_before_gate(mate));
        mates.map(|(name, _)| &**name)
    }

    pub(crate) fn unserved(&self) -> impl Iterator<Item = (&Name, &Standing)> {
        self.unserved.iter().filter_map(|node| self.standings.get_key_value(node))
    }

    pub(crate) fn add_grants(&mut self, grants: BTreeMap<Name, Grant>) {
        self.unserved.retain(|node| !grants.contains_key(node));
        self.grants.extend(grants);
    }

    pub fn grant(&self, node: &str) -> Option<&Grant> {
        self.grants.get(node)
    }

    /// Why the allocator last passed the node over. For its own earlier NodeWrights, ask `World::held_by`.
    pub fn wait(&self, node: &str) -> Option<&Wait> {
        self.waits.get(node).filter(|_| self.standing(node).is_some_and(Standing::wants_slot))
    }

    pub(crate) fn awaits_ceiling(&self) -> bool {
        self.waits.values().any(|wait| matches!(wait, Wait::MaxUnavailable { .. }))
    }

    pub fn is_complete(&self) -> bool {
        self.outstanding == 0
    }

    pub fn is_outstanding_on(&self, node: &str) -> bool {
        self.standing(node).is_some_and(Standing::is_outstanding)
    }

    pub(super) fn update(&mut self, node: &Name, new: Option<Standing>, node_exists: bool, due: &mut Due) -> Change {
        self.settle_grant(node, new.as_ref(), node_exists, due);
        if new.as_ref().is_some_and(Standing::wants_slot) && !self.grants.contains_key(node) {
            self.unserved.insert(node.clone());
        } else {
            self.unserved.remove(node);
        }
        // A status reports boot IDs and a deletion waits for taints, and a standing holds neither.
        if new.is_some() || self.standings.contains_key(node) {
            due.resources.insert(self.resource.name.clone());
        }
        if self.standings.get(node) == new.as_ref() {
            return Change::default();
        }
        let old = self.standings.remove(node).unwrap_or_default();
        let was_complete = self.is_complete();
        let unrelated = Standing::default();
        let now = new.as_ref().unwrap_or(&unrelated);
        self.outstanding = self.outstanding + usize::from(now.is_outstanding()) - usize::from(old.is_outstanding());
        self.move_between_domains(node, old.domain.as_ref(), now.domain.as_ref());
        if !(now.wants_slot() && now.is_new) {
            self.emptiness.remove(node);
        }
        if place_in_line(&old) != place_in_line(now) {
            self.allocation_due = true;
            due.nodes.extend(self.holding_mates(&old).chain(self.holding_mates(now)).cloned());
        }
        let change = Change {
            slot: old.holds_drain_slot() != now.holds_drain_slot(),
            completion_here: old.is_outstanding() != now.is_outstanding(),
            completion_everywhere: was_complete != self.is_complete(),
        };
        self.standings.extend(new.map(|standing| (node.clone(), standing)));
        change
    }

    fn settle_grant(&mut self, node: &Name, standing: Option<&Standing>, node_exists: bool, due: &mut Due) {
        let Some(Grant { id, slot }) = self.grants.get(node) else { return };
        let (id, drains) = (*id, slot.drains);
        let is_acknowledged = standing.is_some_and(|standing| standing.granted >= id || standing.corrupt.is_some());
        if node_exists && !is_acknowledged && self.resource.fault.is_none() {
            return;
        }
        self.grants.remove(node);
        self.allocation_due |= standing.is_none_or(|standing| standing.slot.is_none());
        // Drains wait until every cordon of their batch is stored.
        if drains && !self.grants.values().any(|other| other.id == id) {
            let waiting = self.standings().filter(|(_, it)| it.holds_drain_slot() && !it.begun);
            due.nodes.extend(waiting.map(|(name, _)| name.clone()));
        }
    }

    fn move_between_domains(&mut self, node: &Name, from: Option<&Name>, to: Option<&Name>) {
        if from == to {
            return;
        }
        if let Some(from) = from
            && self.domains.get_mut(from).is_some_and(|members| members.remove(node) && members.is_empty())
        {
            self.domains.remove(from);
        }
        if let Some(to) = to {
            self.domains.entry(to.clone()).or_default().insert(node.clone());
        }
    }
}

/// All of a standing that slots and domains depend on.
fn place_in_line(it: &Standing) -> impl PartialEq {
    let state = (it.is_member(), it.is_complete(), it.is_barred(), it.wants_slot(), it.begun, it.failed, it.cordon);
    (state, it.ignored, it.is_new, &it.untolerated, it.need, it.ended, &it.slot, &it.domain, &it.compartments)
}
