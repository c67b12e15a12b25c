//! One NodeWright across its nodes.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;
use nodewright_types::keys;

use super::Due;
use crate::{
    desired::Desired,
    hold::Cause,
    observed::{Name, NodeView, NodeWrightView},
    record::{Checkpoint, Phase, Slot},
    summary::NodeSummary,
    work::Need,
};

/// A NodeWright, a summary of each of its nodes, and what the allocator last decided for them.
#[derive(Clone, Debug)]
pub struct Rollout {
    /// What it asks for.
    pub desired: Arc<Desired>,
    /// The object as it is stored.
    pub view: NodeWrightView,
    /// Read from the object at first sight. From then on this is the original, and the annotation its copy.
    pub checkpoint: Checkpoint,
    /// Whether Nodes that went while no operator ran have been looked for.
    pub(crate) is_recovered: bool,
    summaries: BTreeMap<Name, NodeSummary>,
    /// Every node that has the topology label, selected or not: by node, and by its value.
    labels: BTreeMap<Name, Name>,
    labelled: BTreeMap<Name, BTreeSet<Name>>,
    domains: BTreeMap<Name, BTreeSet<Name>>,
    outstanding: usize,
    /// Slots that count already, though their Nodes do not show them yet.
    pub(crate) grants: BTreeMap<Name, Grant>,
    /// The nodes that are about to be cordoned, each after the ID of its grant.
    preparing: BTreeSet<(u64, Name)>,
    /// The nodes that want a slot and have no grant.
    unserved: BTreeSet<Name>,
    pub(crate) waits: BTreeMap<Name, Cause>,
    /// The nodes at the front of the line, which run their preflight ahead of their slots.
    pub(crate) next_up: BTreeSet<Name>,
    /// The units that would take a waiter's slot, each by its first node.
    pub(crate) idle_since: BTreeMap<Name, Timestamp>,
    /// Whether its auto-taint leaves evicted pods nowhere to go.
    pub(crate) taint_gives_way: bool,
    /// For waiting nodes behind the runtime-required taint, whether they serve nothing.
    pub(crate) emptiness: BTreeMap<Name, bool>,
    /// Why its ConfigMaps cannot be created.
    pub(crate) config_error: Option<String>,
    pub(crate) allocation_due: bool,
    pub(crate) allocate_at: Option<Timestamp>,
    pub(crate) status_rests_until: Timestamp,
    /// When its status catches up with the jobs that have come and gone on nodes that stayed busy.
    pub(super) reports_jobs_at: Option<Timestamp>,
}

/// A slot on offer. It counts until the Node acknowledges it, whether by taking it or not: only that shows that no
/// earlier write can still land.
#[derive(Clone, Debug, PartialEq)]
pub struct Grant {
    /// Shared by the grants that were made together.
    pub id: u64,
    /// What is offered, in place of any slot that the node has. `None` recalls that slot.
    pub slot: Option<Slot>,
}

impl Grant {
    /// Whether it takes the node out, and more than into the queue.
    pub(crate) fn takes_out(&self) -> bool {
        self.slot.as_ref().is_some_and(|slot| slot.drains && !slot.queued)
    }
}

/// What an update means for other NodeWrights.
#[derive(Default)]
pub(super) struct Change {
    /// Whether the summary differs at all.
    pub any: bool,
    pub slot: bool,
    /// Whether others may now join its outage, or no longer.
    pub outage: bool,
    pub completion_here: bool,
    pub completion_everywhere: bool,
}

/// A node and its summary.
pub(crate) type Member<'a> = (&'a Name, &'a NodeSummary);

impl Rollout {
    pub(crate) fn new(desired: Desired, view: NodeWrightView) -> Self {
        let checkpoint = view.annotations.get(keys::CHECKPOINT).and_then(|json| serde_json::from_str(json).ok());
        Self {
            desired: Arc::new(desired),
            view,
            checkpoint: checkpoint.unwrap_or_default(),
            is_recovered: false,
            labels: BTreeMap::new(),
            labelled: BTreeMap::new(),
            next_up: BTreeSet::new(),
            idle_since: BTreeMap::new(),
            taint_gives_way: false,
            summaries: BTreeMap::new(),
            domains: BTreeMap::new(),
            outstanding: 0,
            grants: BTreeMap::new(),
            preparing: BTreeSet::new(),
            unserved: BTreeSet::new(),
            waits: BTreeMap::new(),
            emptiness: BTreeMap::new(),
            config_error: None,
            allocation_due: true,
            reports_jobs_at: None,
            allocate_at: None,
            status_rests_until: Timestamp::MIN,
        }
    }

    /// The NodeWright's name.
    pub fn name(&self) -> &str {
        &self.desired.name
    }

    pub(crate) fn rank(&self) -> (i64, &str) {
        (self.desired.spec.priority(), self.name())
    }

    /// `None` if the two have nothing to do with each other.
    pub fn summary(&self, node: &str) -> Option<&NodeSummary> {
        self.summaries.get(node)
    }

    /// Includes nodes that it no longer selects but has yet to clean.
    pub fn summaries(&self) -> impl Iterator<Item = (&Name, &NodeSummary)> {
        self.summaries.iter()
    }

    /// The nodes that count as its own, by name.
    pub fn members(&self) -> impl Iterator<Item = (&Name, &NodeSummary)> {
        self.summaries().filter(|(_, summary)| summary.is_member())
    }

    /// The members of a domain, leaving out the nodes that it goes on without.
    pub(crate) fn domain<'a>(&'a self, domain: &str) -> impl Iterator<Item = Member<'a>> + use<'a> {
        let nodes = self.domains.get(domain).into_iter().flatten().filter_map(|it| self.summaries.get_key_value(it));
        nodes.filter(|(_, summary)| summary.is_member() && !summary.is_ignored() && !summary.is_absent())
    }

    /// Every node that goes down with a domain, even one that is ignored or not selected: its job dies all the same.
    pub(crate) fn hosts_of<'a>(&'a self, domain: &str) -> impl Iterator<Item = &'a Name> + use<'a> {
        static NONE: BTreeSet<Name> = BTreeSet::new();
        self.labelled.get(domain).unwrap_or(&NONE).union(self.domains.get(domain).unwrap_or(&NONE))
    }

    /// The domains that the node's jobs hold up: the one that its label gives, and the one that it was granted in.
    pub(crate) fn domains_of(&self, node: &str) -> impl Iterator<Item = &Name> {
        let (granted, labelled) =
            (self.summary(node).and_then(|it| it.placement.domain.as_ref()), self.labels.get(node));
        granted.into_iter().chain(labelled.filter(|it| Some(*it) != granted))
    }

    pub(super) fn note_label(&mut self, node: &Name, domain: Option<&Name>) {
        let before = match domain {
            Some(domain) => self.labels.insert(node.clone(), domain.clone()),
            None => self.labels.remove(node),
        };
        move_between(&mut self.labelled, node, before.as_ref(), domain);
    }

    /// The members of a node's domain, itself included. None if it has no domain.
    pub(crate) fn mates<'a>(&'a self, summary: &NodeSummary) -> impl Iterator<Item = Member<'a>> + use<'a> {
        summary.placement.domain.as_deref().map(|domain| self.domain(domain)).into_iter().flatten()
    }

    pub(crate) fn engaged_mates<'a>(&'a self, summary: &NodeSummary) -> impl Iterator<Item = &'a Name> + use<'a> {
        self.mates(summary).filter(|(_, mate)| mate.is_engaged()).map(|(name, _)| name)
    }

    /// Whether a node goes on to the end whatever happens: its drain has begun, or one in its domain has since its
    /// grant. A mate that has been stuck for days commits nobody.
    pub(crate) fn is_committed(&self, summary: &NodeSummary) -> bool {
        let granted_at = summary.lifecycle.slot.as_ref().map(|slot| slot.since);
        let has_begun = |(_, mate): Member| {
            mate.lifecycle.slot.is_some() && !mate.is_empty_new() && mate.lifecycle.outage_began >= granted_at
        };
        summary.has_begun() || (summary.has_drain_slot() && !summary.is_queued() && self.mates(summary).any(has_begun))
    }

    /// The mates that a drained node's interrupt waits for. Each begins only on a fresh read of its own pods, so a job
    /// on one is safe however far the watch of protected pods lags. An empty new node is no part of that job.
    pub(crate) fn undrained_beside<'a>(&'a self, node: &str, summary: &NodeSummary) -> Vec<&'a Name> {
        self.at_work_beside(node, summary, |mate| mate.work.need == Need::Drain && !mate.has_begun())
    }

    /// The mates that a finished node's return to service waits for. Not those that came later, or a domain that keeps
    /// growing would keep its nodes for ever.
    pub(crate) fn changing_beside<'a>(&'a self, node: &str, summary: &NodeSummary) -> Vec<&'a Name> {
        let came_with_it =
            |it: &NodeSummary| it.lifecycle.slot.as_ref().map(|it| it.since) <= summary.lifecycle.outage_began;
        self.at_work_beside(node, summary, |mate| mate.work.need != Need::Nothing && came_with_it(mate))
    }

    fn at_work_beside(&self, node: &str, summary: &NodeSummary, test: impl Fn(&NodeSummary) -> bool) -> Vec<&Name> {
        let is_at_work = |mate: &NodeSummary| {
            summary.has_begun() && !summary.is_empty_new() && mate.has_drain_slot() && !mate.lifecycle.failed
        };
        let mates = self.mates(summary).filter(|(name, mate)| ***name != *node && is_at_work(mate) && test(mate));
        mates.map(|(name, _)| name).collect()
    }

    /// Whom [`Cause::DomainDraining`] waits for.
    pub(crate) fn mates_undrained(&self, node: &str) -> impl Iterator<Item = &Name> {
        self.summary(node).map(|summary| self.undrained_beside(node, summary)).into_iter().flatten()
    }

    /// Whom [`Cause::DomainChanging`] waits for.
    pub(crate) fn mates_changing(&self, node: &str) -> impl Iterator<Item = &Name> {
        self.summary(node).map(|summary| self.changing_beside(node, summary)).into_iter().flatten()
    }

    /// Whether none of the nodes that were granted together has its cordon still to come.
    pub(crate) fn has_cordoned_batch(&self, id: u64) -> bool {
        let is_preparing = self.preparing.range((id, Name::default())..).next().is_some_and(|(it, _)| *it == id);
        !is_preparing && !self.grants.values().any(|grant| grant.id == id && grant.takes_out())
    }

    pub(crate) fn unserved(&self) -> impl Iterator<Item = Member<'_>> {
        self.unserved.iter().filter_map(|node| self.summaries.get_key_value(node))
    }

    pub(crate) fn add_grants(&mut self, grants: BTreeMap<Name, Grant>) {
        self.unserved.retain(|node| !grants.contains_key(node));
        self.grants.extend(grants);
    }

    /// The slot that the node has been offered and has yet to answer.
    pub fn grant(&self, node: &str) -> Option<&Grant> {
        self.grants.get(node)
    }

    /// Why the allocator last passed the node over.
    pub(crate) fn wait(&self, node: &str) -> Option<&Cause> {
        if self.summary(node)?.wants_slot() { self.waits.get(node) } else { None }
    }

    pub(crate) fn awaits_ceiling(&self) -> bool {
        self.waits.values().any(|wait| matches!(wait, Cause::MaxUnavailable { .. }))
    }

    /// Whether it is done with all its nodes.
    pub fn is_complete(&self) -> bool {
        self.outstanding == 0 && !self.checkpoint.holds_completion()
    }

    /// Why the node may not begin, if the rollout or this compartment has stopped. A host that has been changed already
    /// may finish.
    pub(crate) fn stop(&self, node: &str, summary: &NodeSummary, compartment: &str) -> Option<Cause> {
        let checkpoint = &self.checkpoint;
        let is_wanted = |(name, version)| self.desired.spec.packages.get(name).map(|it| &it.version) == Some(version);
        let lost = checkpoint.lost.get(node).filter(|lost| lost.failed.is_some() && !lost.is_back && !lost.is_repeat);
        let has_rebooted = lost.is_some_and(|lost| lost.rebooted.iter().any(is_wanted));
        // Stages that ran while it waited for a job do not commit it to a drain.
        let is_midway = summary.lifecycle.is_changing && summary.work.need != Need::Drain;
        match () {
            () if summary.has_begun() || is_midway || has_rebooted => None,
            () if checkpoint.stopped.contains(compartment) => Some(Cause::Stopped { compartment: compartment.into() }),
            () => self.stop_by_casualties(),
        }
    }

    pub(crate) fn stop_by_casualties(&self) -> Option<Cause> {
        let nodes = &self.checkpoint.stopped_by;
        (!nodes.is_empty()).then(|| Cause::Casualties { nodes: nodes.join(", ").into() })
    }

    /// Whether our auto-taint found the node already in the cluster, and so probably serving.
    pub(crate) fn tainted_in_service(&self, node: &NodeView) -> bool {
        let marker = keys::auto_taint(&self.desired.settings.runtime_required_taint.key);
        node.created < self.view.created
            && node.annotations.contains(&marker)
            && !node.labels.contains(keys::BOOTSTRAPPED)
    }

    pub(super) fn update(&mut self, node: &Name, new: Option<NodeSummary>, node_exists: bool, due: &mut Due) -> Change {
        let answered = self.settle_grant(node, new.as_ref(), node_exists, due);
        let prepared = self.follow_preparation(node, new.as_ref());
        // Drains wait until every cordon of their batch is stored.
        if answered.into_iter().chain(prepared).any(|id| self.has_cordoned_batch(id)) {
            let waiting = self.summaries().filter(|(_, it)| it.has_drain_slot() && !it.is_queued() && !it.has_begun());
            due.nodes.extend(waiting.map(|(name, _)| name.clone()));
        }
        if new.as_ref().is_some_and(NodeSummary::wants_slot) && !self.grants.contains_key(node) {
            self.unserved.insert(node.clone());
        } else {
            self.unserved.remove(node);
        }
        if self.summaries.get(node) == new.as_ref() {
            return Change::default();
        }
        due.node_wrights.insert(self.desired.name.clone());
        let old = self.summaries.remove(node).unwrap_or_default();
        let was_complete = self.is_complete();
        let unrelated = NodeSummary::default();
        let now = new.as_ref().unwrap_or(&unrelated);
        self.outstanding = self.outstanding + usize::from(now.is_outstanding()) - usize::from(old.is_outstanding());
        move_between(&mut self.domains, node, old.placement.domain.as_ref(), now.placement.domain.as_ref());
        if !(now.wants_slot() && now.placement.is_new) {
            self.emptiness.remove(node);
        }
        if place_in_line(&old) != place_in_line(now) {
            self.allocation_due = true;
            due.nodes.extend(self.engaged_mates(&old).chain(self.engaged_mates(now)).cloned());
        }
        let change = Change {
            any: true,
            slot: (old.has_drain_slot(), old.is_queued()) != (now.has_drain_slot(), now.is_queued()),
            outage: (old.has_begun(), old.lifecycle.failed, old.wants_slot())
                != (now.has_begun(), now.lifecycle.failed, now.wants_slot())
                || old.lifecycle.slot.as_ref().is_some_and(|it| it.joined)
                    != now.lifecycle.slot.as_ref().is_some_and(|it| it.joined),
            completion_here: old.is_outstanding() != now.is_outstanding(),
            completion_everywhere: was_complete != self.is_complete(),
        };
        self.summaries.extend(new.map(|summary| (node.clone(), summary)));
        change
    }

    /// Returns the ID of a grant that would have taken the node out, once it has been answered.
    fn settle_grant(
        &mut self,
        node: &Name,
        summary: Option<&NodeSummary>,
        node_exists: bool,
        due: &mut Due,
    ) -> Option<u64> {
        let (id, drains) = self.grants.get(node).map(|grant| (grant.id, grant.takes_out()))?;
        let is_acknowledged = summary.is_some_and(|it| it.lifecycle.granted >= id || it.is_unreadable());
        if node_exists && !is_acknowledged && self.desired.fault.is_none() {
            return None;
        }
        self.grants.remove(node);
        due.node_wrights.insert(self.desired.name.clone());
        self.allocation_due = true;
        due.nodes.extend(summary.into_iter().flat_map(|it| self.engaged_mates(it)).cloned());
        drains.then_some(id)
    }

    /// Returns the ID of the grant under which the node was preparing, if it no longer is.
    fn follow_preparation(&mut self, node: &Name, new: Option<&NodeSummary>) -> Option<u64> {
        let grant_of = |it: &NodeSummary| {
            let is_preparing = it.lifecycle.phase == Phase::Preparing && !it.is_troubled();
            (is_preparing && it.has_drain_slot() && !it.is_queued()).then_some(it.lifecycle.granted)
        };
        let (before, now) = (self.summary(node).and_then(grant_of), new.and_then(grant_of));
        let ended = before.filter(|id| Some(*id) != now && self.preparing.remove(&(*id, node.clone())));
        self.preparing.extend(now.map(|id| (id, node.clone())));
        ended
    }
}

fn move_between(domains: &mut BTreeMap<Name, BTreeSet<Name>>, node: &Name, from: Option<&Name>, to: Option<&Name>) {
    if from == to {
        return;
    }
    if let Some(from) = from
        && domains.get_mut(from).is_some_and(|members| members.remove(node) && members.is_empty())
    {
        domains.remove(from);
    }
    if let Some(to) = to {
        domains.entry(to.clone()).or_default().insert(node.clone());
    }
}

/// All of a summary that slots and domains depend on.
fn place_in_line(it: &NodeSummary) -> impl PartialEq {
    let life = &it.lifecycle;
    let progress =
        (it.is_complete(), it.has_begun(), it.waits_for_protected_pod(), life.failed, life.cordon, life.ended);
    let preparation = (life.phase == Phase::Preparing, life.is_preflighting, life.changed, it.is_blocked_by_budget());
    (
        progress,
        preparation,
        (life.lingers, life.lacks_room, life.is_excused),
        &life.casualty,
        &life.slot,
        &it.placement,
        &it.bars,
        it.work.need,
    )
}
