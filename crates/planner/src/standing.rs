//! Where one node stands with one NodeWright: small enough to keep for every pair.

use jiff::Timestamp;
use nodewright_types::{
    Stage, State, Status,
    keys::{self, NodeCondition, NodeKey, Prefix},
    taint,
};

use crate::{
    Settings,
    ledger::{Corrupt, Ledger},
    legacy::takeover,
    node,
    observed::{Name, NodeView},
    record::{Record, Slot},
    resource::Resource,
    work::{Need, Work},
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Standing {
    pub selected: bool,
    pub ignored: bool,
    /// Whether it is behind the runtime-required taint.
    pub is_new: bool,
    /// A taint that keeps work from starting.
    pub untolerated: Option<Box<str>>,
    pub corrupt: Option<Box<Corrupt>>,
    /// The value of the topology label, or what it was at the grant.
    pub domain: Option<Name>,
    /// Indexes of the compartments whose selectors match.
    pub compartments: Box<[usize]>,

    pub need: Need,
    /// Whether any package is incomplete, even if it cannot run.
    pub unfinished: bool,
    /// Packages that cannot run, each with the dependency that was uninstalled.
    pub stuck: Box<[(String, String)]>,
    /// Whether a reboot has yet to reset the node's state.
    pub reapply_due: bool,
    /// Each spec package's entry, in the spec's order.
    pub progress: Box<[Option<Progress>]>,
    pub has_entries: bool,

    pub slot: Option<Box<Slot>>,
    pub cordon: bool,
    /// Whether its drain has begun and it is not yet back in service.
    pub begun: bool,
    pub begun_at: Option<Timestamp>,
    pub in_flight: bool,
    pub interrupting: bool,
    pub failed: bool,
    /// Whether its ledger holds a cause to report.
    pub troubled: bool,
    pub granted: u64,
    pub ended: u64,
    pub runs: Box<[u64]>,
    pub config_maps: Box<[String]>,

    /// The status that the Node shows.
    pub shown: Status,
    /// Whether the Node carries anything that goes when the NodeWright does.
    pub marked: bool,
    pub trace: takeover::Trace,
    /// Whether it is complete or merely waiting, and the Node says just that. Set only by [`Self::assess`].
    pub at_rest: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Progress {
    pub stage: Stage,
    pub state: State,
    pub restarts: i32,
    /// When its latest install or edit started, as a run ID.
    pub started: u64,
}

impl Standing {
    /// `None` if the two have nothing to do with each other.
    pub fn assess(node: &NodeView, resource: &Resource, settings: &Settings) -> Option<Self> {
        let ledger = Ledger::read(node, resource);
        let is_involved =
            resource.selects(node) || is_marked(node, &resource.name) || ledger.as_ref().is_ok_and(Ledger::is_held);
        let standing = is_involved.then(|| Self::of(node, resource, ledger.as_ref(), settings))?;
        let at_rest = ledger.is_ok_and(|ledger| node::is_at_rest(node, resource, &ledger, &standing));
        Some(Self { at_rest, ..standing })
    }

    pub(crate) fn of(
        node: &NodeView,
        resource: &Resource,
        ledger: Result<&Ledger, &Corrupt>,
        settings: &Settings,
    ) -> Self {
        let slot = ledger.ok().and_then(|ledger| ledger.record.slot.as_ref());
        let label = || resource.spec.topology_key().and_then(|key| node.labels.get_shared(key)).cloned();
        let matching =
            resource.compartments.iter().enumerate().filter(|(_, compartment)| {
                compartment.selector.as_ref().is_some_and(|selector| node.matches(selector))
            });
        let base = Self {
            selected: resource.selects(node),
            ignored: takeover::is_ignored(node),
            is_new: node.taints.iter().any(|it| settings.is_runtime_required(it)),
            untolerated: resource.untolerated_taint(node, slot.is_some()).map(|it| taint::format(it).into()),
            domain: slot.map_or_else(label, |slot| slot.domain.as_deref().map(Name::from)),
            compartments: matching.map(|(index, _)| index).collect(),
            marked: is_marked(node, &resource.name),
            trace: takeover::Trace::of(node, &resource.name, ledger.ok()),
            ..Self::default()
        };
        match ledger {
            Ok(ledger) => base.with_ledger(node, resource, ledger, settings),
            Err(corrupt) => {
                // It keeps its slot. If that cannot be read either, a cordon still uses up the budget.
                let cordon = node.annotations.is_true(&keys::cordon(&resource.name));
                let record = readable_record(node, &resource.name);
                let domain = base.domain.as_deref().map(str::to_owned);
                let slot = record.slot.or(cordon.then(|| Slot { drains: true, domain, ..Slot::default() }));
                Self {
                    corrupt: Some(Box::new(corrupt.clone())),
                    domain: slot.as_ref().map_or(base.domain, |slot| slot.domain.as_deref().map(Name::from)),
                    slot: slot.filter(|_| !base.ignored).map(Box::new),
                    cordon,
                    begun: cordon || record.outage.is_some(),
                    unfinished: true,
                    has_entries: true,
                    failed: true,
                    ..base
                }
            }
        }
    }

    fn with_ledger(self, node: &NodeView, resource: &Resource, ledger: &Ledger, settings: &Settings) -> Self {
        let record = &ledger.record;
        let work = if self.selected || ledger.is_held() { Work::of(resource, ledger) } else { Work::default() };
        let stuck = work.0.iter().filter_map(|task| Some((task.name.to_owned(), task.lost_dependency?.to_owned())));
        let progress = resource.spec.packages.iter().map(|(name, package)| {
            let entry = ledger.entry(name, &package.version)?;
            Some(Progress {
                stage: entry.stage,
                state: entry.state,
                restarts: entry.restarts,
                started: ledger.package(name).copy,
            })
        });
        let is_coming_back = record.outage.as_ref().is_some_and(|outage| outage.comeback.is_some());
        let not_ready = node.conditions.get(&NodeCondition::NotReady.key(Prefix::Current, &resource.name));
        let begun = record.outage.is_some();
        Self {
            // All that a drained node has left to do is done before it goes back.
            need: if begun && work.need() == Need::Slot { Need::Drain } else { work.need() },
            unfinished: !work.0.is_empty(),
            stuck: stuck.collect(),
            reapply_due: is_reapply_due(node, resource, ledger, settings),
            progress: progress.collect(),
            has_entries: !ledger.state.is_empty(),
            slot: record.slot.clone().map(Box::new),
            cordon: ledger.cordon,
            begun,
            begun_at: record.outage.as_ref().map(|outage| outage.began),
            in_flight: record.is_in_flight(),
            interrupting: record.is_interrupting(),
            failed: record.has_failed(),
            troubled: record.has_failed()
                || is_coming_back
                || !ledger.blockers.is_empty()
                || record.runs().any(|run| run.cause.is_some()),
            granted: record.granted,
            ended: record.ended,
            runs: record.runs().map(|run| run.id).collect(),
            config_maps: record.packages.values().filter_map(|it| it.run.as_ref()?.config_map.clone()).collect(),
            shown: if ledger.status == Status::Complete && not_ready != Some("False") {
                Status::InProgress
            } else {
                ledger.status
            },
            ..self
        }
    }

    pub fn is_held(&self) -> bool {
        self.slot.is_some() || self.begun || self.cordon
    }

    /// Whether the node counts as one of the NodeWright's. One that is held does, whatever its labels have become.
    pub fn is_member(&self) -> bool {
        self.selected || self.is_held()
    }

    pub fn is_complete(&self) -> bool {
        !(self.unfinished || self.is_held() || self.in_flight || self.reapply_due)
    }

    /// Whether the NodeWright is not done with this node.
    pub fn is_outstanding(&self) -> bool {
        self.is_member() && !self.is_complete()
    }

    /// Whether the user keeps work from starting here.
    pub fn is_barred(&self) -> bool {
        self.ignored || (self.untolerated.is_some() && !self.begun)
    }

    pub fn wants_slot(&self) -> bool {
        let is_eligible = (self.selected || self.begun) && !self.is_barred() && !self.reapply_due;
        is_eligible && self.slot.is_none() && self.need != Need::Nothing
    }

    /// Whether some stage was started and is not complete.
    pub fn is_midway(&self) -> bool {
        self.progress.iter().flatten().any(|progress| progress.state != State::Complete)
    }

    pub fn holds_drain_slot(&self) -> bool {
        self.slot.as_ref().is_some_and(|slot| slot.drains)
    }

    /// The node's status, given whether the NodeWright is complete on all its nodes.
    pub fn status(&self, resource: &Resource, all_complete: bool) -> Status {
        let has_only_stuck_work = self.need == Need::Nothing && !self.stuck.is_empty() && !self.is_held();
        match () {
            () if resource.paused => Status::Paused,
            () if resource.disabled && !all_complete => Status::Disabled,
            () if self.is_complete() && resource.fault.is_none() => Status::Complete,
            () if self.is_barred() || has_only_stuck_work || resource.fault.is_some() => Status::Blocked,
            () if self.failed => Status::Erroring,
            () if self.is_held() || self.in_flight => Status::InProgress,
            () if resource.policy_fault.is_some() => Status::Unknown,
            () => Status::Waiting,
        }
    }
}

pub(crate) fn is_reapply_due(node: &NodeView, resource: &Resource, ledger: &Ledger, settings: &Settings) -> bool {
    let boot_id = &ledger.record.boot_id;
    settings.reapply_on_reboot && !resource.deleting && !boot_id.is_empty() && node.has_booted_since(boot_id)
}

fn readable_record(node: &NodeView, resource: &str) -> Record {
    node.annotations.get(&keys::record(resource)).and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
}

/// The status annotation is written first and removed last but for the conditions, which may need a write of their own.
pub(crate) fn is_marked(node: &NodeView, resource: &str) -> bool {
    let has = |key: NodeKey| node.annotations.contains(&key.key(Prefix::Current, resource));
    has(NodeKey::Status)
        || has(NodeKey::Cordon)
        || NodeCondition::ALL.iter().any(|it| node.conditions.contains(&it.key(Prefix::Current, resource)))
}
