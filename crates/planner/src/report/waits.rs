//! What a rollout's nodes wait for and since when, and what its cordons cost, in numbers.

use std::collections::BTreeMap;

use jiff::Timestamp;
use nodewright_types::conditions;

use super::survey::{Member, Survey};
use crate::{
    hold::{Cause, EndedBy},
    observed::Name,
    record::RunState,
    summary::Activity,
    time, work,
};

/// One NodeWright's waits. Groups that are absent from a map are empty.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Waits {
    /// The unfinished nodes, by the [kind](Cause::kind) of each thing that they wait for, and by who ends that.
    pub holds: BTreeMap<(&'static str, EndedBy), Group>,
    /// The nodes under its cordon, each with when it was cordoned. An ignored node is its admin's, and is left out.
    pub cordons: BTreeMap<Name, (CordonState, Option<Timestamp>)>,
    /// When the oldest interrupt that is under way was launched.
    pub interrupting_since: Option<Timestamp>,
}

/// Some nodes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Group {
    /// How many.
    pub nodes: usize,
    /// Since when the first of them has been among them, as far as that is on record.
    pub since: Option<Timestamp>,
}

/// What a cordoned node is good for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CordonState {
    /// A protected pod still runs on it.
    Busy,
    /// A stage or an interrupt runs on it, or it soaks.
    Changing,
    /// It is unused, and waits for a protected pod elsewhere in its domain.
    Reserved,
    /// It is unused, and waits for anything else.
    Idle,
}

impl CordonState {
    /// Each with its word.
    pub const ALL: [(Self, &'static str); 4] =
        [(Self::Busy, "busy"), (Self::Changing, "changing"), (Self::Reserved, "reserved"), (Self::Idle, "idle")];
}

impl Group {
    fn add(&mut self, since: Option<Timestamp>) {
        (self.nodes, self.since) = (self.nodes + 1, time::earliest(self.since, since));
    }
}

impl Waits {
    pub(super) fn of(survey: &Survey) -> Self {
        let (mut waits, mut kinds) = (Self::default(), BTreeMap::new());
        for node in &survey.nodes {
            for hold in &node.holds {
                let since = kinds.entry((hold.cause.kind(), hold.cause.ended_by())).or_default();
                *since = time::earliest(*since, hold.since.filter(time::is_known));
            }
            while let Some((kind, since)) = kinds.pop_first() {
                waits.holds.entry(kind).or_default().add(since);
            }
            if node.summary.lifecycle.cordon && !node.summary.is_ignored() {
                let since = survey.world.node(node.name).and_then(|view| node.summary.cordoned_since(view));
                waits.cordons.insert(node.name.into(), (cordon_state(survey, node), since));
            }
            waits.interrupting_since = time::earliest(waits.interrupting_since, interrupted_at(survey, node));
        }
        // No hold can be recorded on a Node that cannot be written.
        for _ in survey.world.patch_refusals().filter(|(node, _)| survey.rollout.summary(node).is_some()) {
            waits.holds.entry((conditions::NODE_WRITE_REFUSED, EndedBy::Person)).or_default().add(None);
        }
        waits
    }
}

fn cordon_state(survey: &Survey, node: &Member) -> CordonState {
    let waits =
        |test: fn(&Cause) -> bool| !survey.rollout.desired.is_halted() && node.holds.iter().any(|it| test(&it.cause));
    let is_changing =
        |cause: &Cause| matches!(cause, Cause::EarlierNodeWright { .. } | Cause::SharedInterrupt | Cause::Soaking);
    match () {
        () if survey.world.protected_on(survey.rollout, node.name).next().is_some() => CordonState::Busy,
        () if node.summary.lifecycle.activity != Activity::None || waits(is_changing) => CordonState::Changing,
        () if waits(|cause| matches!(cause, Cause::ProtectedPod { .. })) => CordonState::Reserved,
        () => CordonState::Idle,
    }
}

fn interrupted_at(survey: &Survey, node: &Member) -> Option<Timestamp> {
    let view = survey.world.node(node.name).filter(|_| node.summary.lifecycle.activity == Activity::Interrupt)?;
    match work::read(view, &survey.rollout.desired).ok()?.record.interrupt?.run.state {
        RunState::Launched(at) => Some(at).filter(time::is_known),
        _ => None,
    }
}
