//! The takeover's writes to anything but Nodes: the handover, the rollback window, and the Go operator's objects.

use jiff::Timestamp;
use nodewright_types::keys::{self, Prefix};
use serde_json::{Map, Value, json};

use super::{
    Takeover,
    adoption::has_legacy_keys,
    go_run::{GoRun, Outcome},
    object::{GoObject, GoObjectKind},
};
use crate::{
    legacy::handover::{self, Handover, is_go_version},
    observed::{Name, NodeWrightView},
    settings::Settings,
    stored,
    summary::Activity,
    time,
    world::{Rollout, World},
};

/// One write.
#[derive(Clone, Debug, PartialEq)]
pub enum TakeoverWrite {
    /// A merge patch to a NodeWright.
    Annotate(Name, Value),
    /// A merge patch, after which deleting the Skyhook no longer takes the object with it.
    Reparent(GoObject, Value),
    /// With its dependents.
    Delete(GoObject),
}

/// The writes that are due.
#[derive(Debug, Default)]
pub struct TakeoverPlan {
    /// In any order.
    pub writes: Vec<TakeoverWrite>,
    pub(crate) wake_at: Option<Timestamp>,
}

impl TakeoverWrite {
    /// The name of the object that is written to.
    pub fn name(&self) -> &str {
        match self {
            Self::Annotate(name, _) => name,
            Self::Reparent(object, _) | Self::Delete(object) => &object.name,
        }
    }
}

impl TakeoverPlan {
    /// Whether the time has come. If not, the plan is made again when it does.
    fn reaches(&mut self, at: Option<Timestamp>, now: Timestamp) -> bool {
        self.wake_at = time::earliest(self.wake_at, at.filter(|at| *at > now));
        at.is_some_and(|at| at <= now)
    }
}

/// How far the takeover has come on one node.
#[derive(PartialEq)]
enum Adoption {
    Unstored,
    WaitsSince(Timestamp),
    Settled,
}

/// Whether the stored status is the Go operator's, and must stay until what it knows has been kept.
pub(crate) fn awaits_handover(view: &NodeWrightView) -> bool {
    handover::is_due(&view.annotations)
}

/// When the rollback window ends. `None` until it has begun.
pub(super) fn window_end(rollout: &Rollout, settings: &Settings) -> Option<Timestamp> {
    if !settings.legacy_cleanup_delay.is_positive() {
        return Some(Timestamp::MIN);
    }
    let start = rollout.view.annotations.get(keys::LEGACY_MIGRATED_AT)?;
    Some(start.parse().map_or(Timestamp::MIN, |start| time::after(start, settings.legacy_cleanup_delay)))
}

impl Takeover {
    /// What to write to NodeWrights and to the Go operator's objects.
    pub fn plan_objects(&self, world: &World, now: Timestamp) -> TakeoverPlan {
        let mut plan = TakeoverPlan::default();
        world.rollouts().iter().for_each(|rollout| self.plan_node_wright(world, rollout, now, &mut plan));
        for run in self.runs().filter(|run| !run.object.terminating) {
            if self.is_spent(world, run, now, &mut plan) {
                plan.writes.push(TakeoverWrite::Delete(run.object.clone()));
            } else {
                plan.writes.extend(world.rollout(&run.object.node_wright).and_then(|it| reparent(it, &run.object)));
            }
        }
        plan
    }

    /// `None` if the two have nothing to do with each other.
    fn adoption(&self, world: &World, rollout: &Rollout, node: &str) -> Option<Adoption> {
        let summary = rollout.summary(node)?;
        let record = keys::record(rollout.name());
        if summary.is_unreadable()
            || self.translated.get(node).is_some_and(|undo| undo.annotations.contains_key(&record))
        {
            return Some(Adoption::Unstored);
        }
        if summary.lifecycle.activity == Activity::None {
            return Some(Adoption::Settled);
        }
        let inherited =
            stored::parse_record(world.node(node)?, rollout.name()).ok().flatten().and_then(|it| it.inherited);
        Some(inherited.map_or(Adoption::Settled, |it| Adoption::WaitsSince(it.since)))
    }

    fn plan_node_wright(&self, world: &World, rollout: &Rollout, now: Timestamp, plan: &mut TakeoverPlan) {
        let (view, name) = (&rollout.view, rollout.name());
        let config_maps = || self.config_maps.values().map(|(it, _)| it).filter(|it| it.node_wright == name);
        let nodes = || self.translated.keys().filter(|node| rollout.summary(node).is_some_and(|it| it.is_member()));
        let is_adopted = nodes().all(|node| self.adoption(world, rollout, node) == Some(Adoption::Settled));
        // Kept any longer, a ConfigMap would look like a config edit to a Go operator that was brought back.
        let is_over = plan.reaches(window_end(rollout, &world.settings), now) && is_adopted;
        let write =
            |it: &GoObject| if is_over { Some(TakeoverWrite::Delete(it.clone())) } else { reparent(rollout, it) };
        plan.writes.extend(config_maps().filter_map(write));

        let has_leftovers = config_maps().next().is_some()
            || nodes().filter_map(|node| world.node(node)).any(|node| has_legacy_keys(node, name))
            || self.runs().any(|run| run.object.node_wright == name);
        let mut annotations = Map::new();
        if has_leftovers != view.annotations.contains(keys::LEGACY_MIGRATED_AT) {
            let start = has_leftovers.then(|| time::whole_seconds(now));
            annotations.insert(keys::LEGACY_MIGRATED_AT.to_owned(), json!(start));
        }
        if awaits_handover(view) {
            annotations.insert(handover::ANNOTATION.to_owned(), json!(self.handovers.get(name).map(Handover::to_json)));
        } else if !has_leftovers && is_adopted && view.stored.compartments.is_some() {
            // Beside the Go operator's version, an empty one says that the status is no longer that operator's.
            let marker =
                view.annotations.get(keys::VERSION).is_some_and(is_go_version).then(|| Handover::default().to_json());
            if view.annotations.get(handover::ANNOTATION) != marker.as_deref() {
                annotations.insert(handover::ANNOTATION.to_owned(), json!(marker));
            }
        }
        if !annotations.is_empty() {
            let patch = json!({"metadata": {"uid": view.uid, "annotations": annotations}});
            plan.writes.push(TakeoverWrite::Annotate(view.name.clone(), patch));
        }
    }

    /// Whether a Pod or Job has nothing more to give, or stands in the way of a retry by us.
    fn is_spent(&self, world: &World, run: &GoRun, now: Timestamp, plan: &mut TakeoverPlan) -> bool {
        let beside = self.runs_on(&run.node);
        let has_job = |uid: &String| beside.iter().any(|job| job.object.uid == *uid && !job.object.terminating);
        if run.job.as_ref().is_some_and(has_job) {
            return false;
        }
        let is_own_pod = |pod: &&GoRun| pod.job.as_ref() == Some(&run.object.uid);
        let is_looping = beside.iter().filter(is_own_pod).chain([run]).any(|it| it.outcome == Outcome::Looping);
        let Some(rollout) = world.rollout(&run.object.node_wright) else { return is_looping };
        let Some(node) = world.node(&run.node) else { return true };
        match self.adoption(world, rollout, &run.node) {
            Some(Adoption::Unstored) => is_looping && rollout.desired.fault.is_some(),
            _ if is_looping => true,
            Some(Adoption::WaitsSince(since)) => {
                let deadline = rollout.desired.stage_timeout(&run.package).map(|timeout| time::after(since, timeout));
                run.is_live(node) && plan.reaches(deadline, now)
            }
            // One that the Go operator had recorded expires by itself, and until then has logs to show.
            _ if run.is_recorded => plan.reaches(window_end(rollout, &world.settings), now),
            _ => true,
        }
    }
}

fn reparent(rollout: &Rollout, object: &GoObject) -> Option<TakeoverWrite> {
    if !object.belongs_to_skyhook {
        return None;
    }
    let mut metadata = json!({"uid": object.uid, "ownerReferences": [rollout.desired.owner_reference()]});
    if let (Some(suffix), GoObjectKind::ConfigMap) = (Prefix::Legacy.strip(object.label), object.kind) {
        metadata["labels"] = json!({Prefix::Current.key(suffix): object.node_wright});
    }
    Some(TakeoverWrite::Reparent(object.clone(), json!({"metadata": metadata})))
}
