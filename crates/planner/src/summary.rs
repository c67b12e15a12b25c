//! Where one node is with one NodeWright: small enough to keep for every pair.

use jiff::Timestamp;
use nodewright_types::{
    InterruptType, Stage, State, Status,
    keys::{self, NodeCondition, Prefix},
    taint,
};

use crate::{
    desired::Desired,
    hold::{Blocker, BlockerReason, Cause, Hold},
    observed::{Name, NodeView},
    patch::Draft,
    record::{Answer, Casualty, Change, Phase, Purpose, Slot},
    stored::{self, Corrupt, StoredState},
    time,
    work::{self, Need, Work},
};

/// What the allocator and the reports need to know of a node. It follows from the Node and the spec alone.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeSummary {
    /// Where its labels and taints put it.
    pub placement: Placement,
    /// What it has yet to do.
    pub work: WorkLeft,
    /// How far it has got.
    pub lifecycle: Lifecycle,
    /// What keeps work from starting here, whatever the budgets allow.
    pub(crate) bars: Box<[Cause]>,
    /// The waits on its record.
    pub(crate) holds: Box<[Hold]>,
    /// Each installed package whose latest check did not pass, with the answer and its words.
    pub(crate) findings: Box<[(Name, Answer, Name)]>,
    /// The IDs of its runs and the ConfigMaps that they mount, which must not be cleared away.
    pub(crate) runs: Box<[u64]>,
    pub(crate) config_maps: Box<[String]>,
    /// The status that the Node shows. `None` if it carries nothing that goes when the NodeWright does.
    pub(crate) shown: Option<Status>,
    /// Whether a plan would change nothing until it gets a slot. Most pairs are like this most of the time, and passing
    /// them by keeps a plan's cost from growing with the number of NodeWrights.
    pub(crate) at_rest: bool,
}

/// Where a node's labels and taints put it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Placement {
    /// Whether `nodeSelectors` match.
    pub selected: bool,
    /// Whether it is behind the runtime-required taint.
    pub is_new: bool,
    /// Whether it has a control-plane or an etcd role.
    pub is_control_plane: bool,
    /// The value of the topology label, or what it was at the grant.
    pub domain: Option<Name>,
    /// Indexes of the compartments whose selectors match.
    pub(crate) compartments: Box<[usize]>,
}

/// What a node has yet to do.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct WorkLeft {
    /// The kind of slot that it takes.
    pub need: Need,
    /// The strongest interrupt that is still ahead.
    pub interrupt: Option<InterruptType>,
    /// Whether any package is incomplete, even if it cannot run.
    pub unfinished: bool,
    /// Whether `nodeState` has any entry, even for a package that has left the spec.
    pub has_entries: bool,
    /// Each spec package's entry, in the spec's order.
    pub progress: Box<[Option<Progress>]>,
}

/// One package's entry in `nodeState`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Progress {
    /// The stage that it has reached.
    pub stage: Stage,
    /// That stage's state.
    pub state: State,
    /// That stage's failures.
    pub restarts: i32,
    /// When its latest install or edit started, as a run ID.
    pub started: u64,
}

/// How far a node has got.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Lifecycle {
    /// Its phase.
    pub phase: Phase,
    /// Its place in the budget.
    pub slot: Option<Box<Slot>>,
    /// Whether this NodeWright is one of the owners of its cordon.
    pub cordon: bool,
    /// When its drain began, until it is back in service.
    pub outage_began: Option<Timestamp>,
    /// Whether that drain has reached its end.
    pub(crate) is_drained: bool,
    /// What runs on its host.
    pub activity: Activity,
    /// Whether it will get no further without a fix.
    pub failed: bool,
    /// How the current revision went wrong here.
    pub casualty: Option<Box<Casualty>>,
    /// When the current revision's first stage began.
    pub(crate) changed: Option<Timestamp>,
    /// Whether a change has begun and not ended.
    pub(crate) is_changing: bool,
    /// Whether it is done, but still out with later NodeWrights.
    pub(crate) lingers: bool,
    /// Whether its interrupt waits to share a reboot.
    pub(crate) is_parked: bool,
    /// Whether it has yet to pass preflight with its slot.
    pub(crate) is_preflighting: bool,
    /// Whether it has been unwell since before the change, or was excused a failure.
    pub(crate) is_excused: bool,
    /// Whether the node is too full for a stage's Pod.
    pub(crate) lacks_room: bool,
    pub(crate) yielded: bool,
    pub(crate) granted: u64,
    pub(crate) ended: u64,
}

/// What runs on a host.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Activity {
    /// Nothing that changes it.
    #[default]
    None,
    /// A package's stage.
    Stage,
    /// An interrupt.
    Interrupt,
}

impl NodeSummary {
    /// `None` if the two have nothing to do with each other.
    pub(crate) fn assess(node: &NodeView, desired: &Desired) -> Option<Self> {
        let stored = work::read(node, desired);
        let is_engaged = stored.as_ref().is_ok_and(StoredState::is_engaged);
        if !(is_engaged || desired.selects(node) || shown_status(node, &desired.name).is_some()) {
            return None;
        }
        let summary = Self::of(node, desired, stored.as_ref());
        Some(Self { at_rest: stored.is_ok_and(|stored| summary.is_at_rest(node, desired, &stored)), ..summary })
    }

    pub(crate) fn of(node: &NodeView, desired: &Desired, stored: Result<&StoredState, &Corrupt>) -> Self {
        let salvaged;
        let (stored, corrupt) = match stored {
            Ok(stored) => (stored, None),
            Err(corrupt) => {
                salvaged = salvage(node, desired);
                (&salvaged, Some(corrupt))
            }
        };
        let (record, selected) = (&stored.record, desired.selects(node));
        let matching = desired.compartments.iter().enumerate();
        let matching = matching.filter(|(_, it)| it.selector.as_ref().is_some_and(|selector| node.matches(selector)));
        let placement = Placement {
            selected,
            is_new: desired.settings.is_behind_taint(node),
            is_control_plane: node.is_control_plane(),
            domain: match &record.slot {
                Some(slot) => slot.domain.as_deref().map(Name::from),
                None => desired.domain_of(node).cloned(),
            },
            compartments: matching.map(|(index, _)| index).collect(),
        };
        let has_work = corrupt.is_none() && (selected || stored.is_engaged());
        let work = if has_work { Work::of(desired, stored) } else { Work::default() };
        let progress = desired.spec.packages.iter().map(|(name, package)| {
            let (it, started) = (stored.entry(name, &package.version)?, stored.package(name).copy);
            Some(Progress { stage: it.stage, state: it.state, restarts: it.restarts, started })
        });
        let lost = work.0.iter().filter_map(|task| {
            Some(Cause::DependencyUninstalled { package: task.name.into(), dependency: task.lost_dependency?.into() })
        });
        let findings = record.checks.keys().filter_map(|name| {
            stored.finding(name).map(|it| (name.as_str().into(), it.answer, it.words.as_str().into()))
        });
        Self {
            placement,
            work: WorkLeft {
                // All that a drained node has left to do is done before it goes back.
                need: if record.outage.is_some() && work.need() == Need::Slot { Need::Drain } else { work.need() },
                interrupt: work.strongest_interrupt(),
                unfinished: corrupt.is_some() || !work.0.is_empty(),
                has_entries: corrupt.is_some() || !stored.state.is_empty(),
                progress: progress.collect(),
            },
            lifecycle: Lifecycle {
                phase: record.phase,
                slot: record.slot.clone().map(Box::new),
                cordon: stored.cordon,
                outage_began: record.outage.as_ref().map(|outage| outage.began),
                is_drained: record.outage.as_ref().is_some_and(|outage| outage.drained),
                activity: match () {
                    () if record.is_interrupting() => Activity::Interrupt,
                    () if record.is_in_flight() => Activity::Stage,
                    () => Activity::None,
                },
                failed: corrupt.is_some() || record.has_failed(),
                casualty: record.casualty.clone().filter(|it| it.revision == desired.revision).map(Box::new),
                changed: record.change.as_ref().filter(|it| it.revision == desired.revision).map(|it| it.since),
                is_changing: record.is_changing(),
                lingers: record.change.as_ref().is_some_and(|change| change.shared),
                is_parked: record.interrupt.as_ref().is_some_and(|it| it.parked.is_some()),
                is_preflighting: record.phase == Phase::Preparing && record.preflight.is_some(),
                is_excused: record.change.as_ref().is_some_and(|change| change.excused),
                lacks_room: record.runs().any(|(.., run)| run.lacks_room()),
                yielded: record.yielded,
                granted: record.granted,
                ended: record.ended,
            },
            bars: bars(node, desired, stored, &work, corrupt),
            holds: stored.holds().into_iter().chain(lost.map(Hold::from)).collect(),
            findings: findings.filter(|(_, answer, _)| *answer != Answer::InEffect).collect(),
            // Without the checks, which come and go on a settled fleet and are nothing to report.
            runs: record.runs().filter(|(_, purpose, _)| *purpose != Purpose::Verify).map(|(.., run)| run.id).collect(),
            config_maps: record.packages.values().filter_map(|it| it.run.as_ref()?.config_map.clone()).collect(),
            shown: shown_status(node, &desired.name),
            at_rest: false,
        }
    }

    fn is_at_rest(&self, node: &NodeView, desired: &Desired, stored: &StoredState) -> bool {
        let record = &stored.record;
        let is_same_host = record.boot_id == node.boot_id && record.machine_id == node.machine_id;
        let is_current = record.uid == desired.uid && is_same_host && record.allocatable.is_empty();
        let has_checks = desired.verified().next().is_some() || node.annotations.contains(&keys::verify(&desired.name));
        let is_idle =
            matches!(record.phase, Phase::Idle | Phase::Watched) && !self.is_engaged() && self.runs.is_empty();
        let is_plain = self.placement.selected && self.work.need != Need::Drain && !desired.deleting;
        let is_well = |it: &Change| node.ailment().is_none() && !it.shared && !it.excused && it.settles_by.is_none();
        let is_settled = record.hold.is_none() && !record.is_changing() && record.change.as_ref().is_none_or(is_well);
        is_current && is_idle && is_plain && !has_checks && !desired.is_halted() && is_settled && {
            let mut draft = Draft::new(node, Timestamp::UNIX_EPOCH);
            stored.write(&mut draft, &desired.name);
            self.write_status(&mut draft, desired, false);
            draft.into_patch().is_none()
        }
    }

    /// Shows the node's status on the Node: as an annotation, a label and two conditions.
    pub(crate) fn write_status(&self, draft: &mut Draft, desired: &Desired, all_complete: bool) {
        let name = &*desired.name;
        // A node that was deselected, and is about to be cleaned, has no work only because nobody asks for any.
        let status = if self.is_member() { self.status(desired, all_complete) } else { Status::Waiting };
        draft.set_annotation(&keys::status(name), Some(status.as_str()));
        draft.set_label(&keys::status(name), Some(status.as_str()));
        let is_complete = self.is_member() && self.is_complete();
        let reason = if is_complete { "Complete" } else { "Incomplete" };
        let message = || format!("NodeWright {name} Ready");
        draft.set_condition(NodeCondition::NotReady.key(Prefix::Current, name), !is_complete, reason, message);
        let is_failing = |it: &Progress| matches!(it.state, State::Erroring | State::Unknown);
        let is_erroring = self.is_unreadable()
            || self.lifecycle.casualty.is_some()
            || self.work.progress.iter().flatten().any(is_failing);
        let (reason, words) = match is_erroring {
            true => ("Package(s) Erroring or Unknown", "Package Erroring or Unknown"),
            false => ("Not Erroring", "No package is failing"),
        };
        let message = || format!("{words} for {name}");
        draft.set_condition(NodeCondition::Erroring.key(Prefix::Current, name), is_erroring, reason, message);
    }

    /// Whether this NodeWright has a slot, a cordon, a drain or a casualty on the node, and so must see it through.
    pub fn is_engaged(&self) -> bool {
        self.lifecycle.slot.is_some() || self.lifecycle.cordon || self.has_begun() || self.lifecycle.casualty.is_some()
    }

    /// Whether its drain has begun and it is not yet back in service.
    pub fn has_begun(&self) -> bool {
        self.lifecycle.outage_began.is_some()
    }

    /// When the node was cordoned. The unschedulable taint outlasts a change of slot, but not every cluster dates it.
    pub(crate) fn cordoned_since(&self, node: &NodeView) -> Option<Timestamp> {
        let taint = node.taints.iter().find(|it| it.key == keys::UNSCHEDULABLE_TAINT);
        let own = [self.lifecycle.slot.as_ref().map(|slot| slot.since), self.lifecycle.outage_began];
        taint.and_then(|it| Some(it.time_added.as_ref()?.0)).or(own.into_iter().flatten().filter(time::is_known).min())
    }

    /// Whether the node counts as one of the NodeWright's. An engaged one does, whatever its labels have become.
    pub fn is_member(&self) -> bool {
        self.placement.selected || self.is_engaged()
    }

    /// Whether all its work is done, and it is back in service.
    pub fn is_complete(&self) -> bool {
        let is_active = self.is_engaged() || self.lifecycle.activity != Activity::None;
        !(self.work.unfinished || is_active || self.bars.contains(&Cause::Rebooted))
    }

    /// Whether the NodeWright is not done with this node.
    pub fn is_outstanding(&self) -> bool {
        self.is_member() && !self.is_complete()
    }

    /// Whether it has the ignore label.
    pub fn is_ignored(&self) -> bool {
        self.bars.contains(&Cause::Ignored)
    }

    pub(crate) fn is_unreadable(&self) -> bool {
        self.bars.iter().any(|bar| matches!(bar, Cause::StateUnreadable { .. }))
    }

    /// Whether someone else keeps work from starting here.
    pub(crate) fn is_barred(&self) -> bool {
        self.bars.iter().any(|bar| !matches!(bar, Cause::StateUnreadable { .. } | Cause::Rebooted))
    }

    /// Whether it is out of our hands for now, so that its domain goes on without it.
    pub(crate) fn is_absent(&self) -> bool {
        self.bars.iter().any(|bar| matches!(bar, Cause::KubeletSilent | Cause::Claimed { .. }))
    }

    pub(crate) fn is_claimed(&self) -> bool {
        self.bars.iter().any(|bar| matches!(bar, Cause::Claimed { .. }))
    }

    /// Whether any of its runs is in trouble.
    pub(crate) fn is_troubled(&self) -> bool {
        self.lifecycle.failed || self.holds.iter().any(|hold| matches!(hold.cause, Cause::Run(_)))
    }

    pub(crate) fn untolerated_taint(&self) -> Option<&Name> {
        self.bars.iter().find_map(|bar| if let Cause::Taint { taint } = bar { Some(taint) } else { None })
    }

    pub(crate) fn wants_slot(&self) -> bool {
        let is_eligible = (self.placement.selected || self.has_begun()) && self.bars.is_empty();
        is_eligible && self.lifecycle.slot.is_none() && self.work.need != Need::Nothing
    }

    /// Whether some stage was started and is not complete.
    pub(crate) fn is_midway(&self) -> bool {
        self.work.progress.iter().flatten().any(|progress| progress.state != State::Complete)
    }

    pub(crate) fn has_drain_slot(&self) -> bool {
        self.lifecycle.slot.as_ref().is_some_and(|slot| slot.drains)
    }

    /// Whether it is only in the queue of busy nodes.
    pub fn is_queued(&self) -> bool {
        self.lifecycle.slot.as_ref().is_some_and(|slot| slot.queued)
    }

    pub(crate) fn is_empty_new(&self) -> bool {
        self.lifecycle.slot.as_ref().is_some_and(|slot| slot.empty_new)
    }

    pub(crate) fn is_blocked_by_budget(&self) -> bool {
        let is_budget = |it: &Blocker| it.reason == BlockerReason::PodDisruptionBudget;
        self.holds.iter().any(|hold| matches!(&hold.cause, Cause::DrainBlocked(blocker) if is_budget(blocker)))
    }

    pub(crate) fn waits_for_protected_pod(&self) -> bool {
        self.holds.iter().any(|hold| matches!(hold.cause, Cause::ProtectedPod { .. }))
    }

    /// Whether a deletion has to wait for this node. What cannot be read is never taken for "nothing installed".
    pub(crate) fn owes_uninstall(&self, desired: &Desired) -> bool {
        let owes = match () {
            () if desired.is_undecodable() => self.work.has_entries,
            () if self.is_unreadable() => desired.spec.packages.values().any(|package| package.uninstall_enabled()),
            () => self.work.unfinished,
        };
        owes && self.is_member() && !self.is_ignored()
    }

    /// The node's status, given whether the NodeWright is complete on all its nodes.
    pub fn status(&self, desired: &Desired, all_complete: bool) -> Status {
        let is_stuck = self.work.need == Need::Nothing
            && !self.is_engaged()
            && self.holds.iter().any(|hold| matches!(hold.cause, Cause::DependencyUninstalled { .. }));
        match () {
            () if desired.paused => Status::Paused,
            () if desired.disabled && !all_complete => Status::Disabled,
            () if self.is_complete() && desired.fault.is_none() => Status::Complete,
            () if self.lifecycle.casualty.is_some() && !self.is_ignored() && desired.fault.is_none() => {
                Status::Erroring
            }
            () if self.is_barred() || is_stuck || desired.fault.is_some() => Status::Blocked,
            () if self.lifecycle.failed => Status::Erroring,
            () if self.is_engaged() || self.lifecycle.activity != Activity::None => Status::InProgress,
            () if desired.policy_fault.is_some() => Status::Unknown,
            () => Status::Waiting,
        }
    }
}

fn bars(
    node: &NodeView,
    desired: &Desired,
    stored: &StoredState,
    work: &Work,
    corrupt: Option<&Corrupt>,
) -> Box<[Cause]> {
    let record = &stored.record;
    let taint = if record.outage.is_some() { None } else { desired.untolerated_taint(node, record.slot.is_some()) };
    // A node that we have changed may be down for our interrupt, or else is a casualty.
    let is_ours = record.slot.is_some() && (record.is_changing() || record.is_in_flight());
    let bars = [
        corrupt.map(|corrupt| Cause::StateUnreadable { error: corrupt.to_string().into() }),
        node.is_ignored().then_some(Cause::Ignored),
        desired.settings.claim_on(node).map(|mark| Cause::Claimed { mark: mark.into() }),
        (node.is_silent() && !is_ours).then_some(Cause::KubeletSilent),
        (!stored.is_engaged() && !work.fits_on(node, desired, stored)).then_some(Cause::NoRoomForRecord),
        taint.map(|it| Cause::Taint { taint: taint::format(it).into() }),
        (work::is_reapply_due(node, desired, stored) || work::is_new_host(node, stored)).then_some(Cause::Rebooted),
    ];
    bars.into_iter().flatten().collect()
}

/// A node with unreadable state keeps its slot. If that cannot be read either, a cordon still uses up the budget.
fn salvage(node: &NodeView, desired: &Desired) -> StoredState {
    let known = stored::parse_record(node, &desired.name).ok().flatten().unwrap_or_default();
    let mut stored =
        StoredState { cordon: node.annotations.is_true(&keys::cordon(&desired.name)), ..Default::default() };
    let domain = desired.domain_of(node).map(ToString::to_string);
    if !node.is_ignored() {
        stored.record.slot = known.slot.or(stored.cordon.then(|| Slot { drains: true, domain, ..Slot::default() }));
    }
    (stored.record.phase, stored.record.outage) = (known.phase, known.outage.or(stored.cordon.then(Default::default)));
    stored
}

/// The status annotation is written first and removed last but for the conditions, which may need a write of their own.
fn shown_status(node: &NodeView, node_wright: &str) -> Option<Status> {
    let condition = |it: NodeCondition| node.conditions.get(&it.key(Prefix::Current, node_wright));
    let status = node.annotations.get(&keys::status(node_wright));
    let is_marked = status.is_some()
        || node.annotations.contains(&keys::cordon(node_wright))
        || NodeCondition::ALL.into_iter().any(|it| condition(it).is_some());
    is_marked.then(|| match status.and_then(|status| status.parse().ok()).unwrap_or_default() {
        Status::Complete if condition(NodeCondition::NotReady) != Some("False") => Status::InProgress,
        status => status,
    })
}
