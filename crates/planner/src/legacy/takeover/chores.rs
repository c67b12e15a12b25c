//! The takeover's writes to anything but Nodes: the handover, the rollback window, and the Go operator's objects.

use jiff::Timestamp;
use nodewright_types::keys::{self, Prefix};
use serde_json::{Map, Value, json};

use super::{Identity, Launch, launch::Outcome};
use crate::{
    Settings, World,
    legacy::handover::{self, Handover, is_go_version},
    observed::Name,
    time,
    world::Rollout,
};

#[derive(Clone, Debug, PartialEq)]
pub enum Chore {
    /// A merge patch to a NodeWright.
    Annotate(Name, Value),
    /// A merge patch, after which deleting the Skyhook no longer takes the object with it.
    Reparent(Identity, Value),
    Delete(Identity),
}

#[derive(Debug, Default)]
pub struct Chores {
    pub due: Vec<Chore>,
    pub wake_at: Option<Timestamp>,
}

impl Chores {
    /// Whether the time has come. If not, the chores are looked at again when it does.
    fn has_come(&mut self, at: Option<Timestamp>, now: Timestamp) -> bool {
        self.wake_at = time::earliest(self.wake_at, at.filter(|at| *at > now));
        at.is_some_and(|at| at <= now)
    }
}

/// Whether the stored status is the Go operator's, and must stay until what it knows has been kept.
pub(crate) fn awaits_handover(rollout: &Rollout) -> bool {
    handover::is_due(&rollout.view.annotations)
}

/// When the rollback window ends. `None` until it has begun.
pub(super) fn window_end(rollout: &Rollout, settings: &Settings) -> Option<Timestamp> {
    if !settings.legacy_cleanup_delay.is_positive() {
        return Some(Timestamp::MIN);
    }
    let start = rollout.view.annotations.get(keys::LEGACY_MIGRATED_AT)?;
    Some(start.parse().map_or(Timestamp::MIN, |start| time::after(start, settings.legacy_cleanup_delay)))
}

pub fn chores(world: &World, now: Timestamp) -> Chores {
    let mut chores = Chores::default();
    for rollout in world.rollouts() {
        for_resource(world, rollout, now, &mut chores);
    }
    for launch in world.go_launches().filter(|launch| !launch.identity.terminating) {
        if is_spent(world, launch, now, &mut chores) {
            chores.due.push(Chore::Delete(launch.identity.clone()));
        } else {
            chores.due.extend(world.rollout(&launch.identity.resource).and_then(|it| reparent(it, &launch.identity)));
        }
    }
    chores
}

fn for_resource(world: &World, rollout: &Rollout, now: Timestamp, chores: &mut Chores) {
    let (view, name) = (&rollout.view, rollout.name());
    let config_maps = || world.leftovers.config_maps().filter(|it| it.resource == name);
    let traces = || rollout.members().map(|(_, standing)| standing.trace);
    let is_adopted = traces().all(|trace| trace.is_settled());
    let is_over = chores.has_come(window_end(rollout, &world.settings), now);
    for config_map in config_maps() {
        // Kept any longer, it would look like a config edit to a Go operator that was brought back.
        let chore =
            if is_over && is_adopted { Some(Chore::Delete(config_map.clone())) } else { reparent(rollout, config_map) };
        chores.due.extend(chore);
    }

    let has_leftovers = config_maps().next().is_some()
        || traces().any(|trace| trace.has_legacy_keys)
        || world.go_launches().any(|launch| launch.identity.resource == name);
    let mut annotations = Map::new();
    if has_leftovers != view.annotations.contains(keys::LEGACY_MIGRATED_AT) {
        let start = has_leftovers.then(|| time::whole_seconds(now));
        annotations.insert(keys::LEGACY_MIGRATED_AT.to_owned(), json!(start));
    }
    if awaits_handover(rollout) {
        annotations.insert(handover::ANNOTATION.to_owned(), view.handover.to_json().into());
    } else if !has_leftovers && is_adopted && !view.stored.summary.compartment_statuses.is_empty() {
        // Beside the Go operator's version, an empty one says that the status is no longer that operator's.
        let marker =
            view.annotations.get(keys::VERSION).is_some_and(is_go_version).then(|| Handover::default().to_json());
        if view.annotations.get(handover::ANNOTATION) != marker.as_deref() {
            annotations.insert(handover::ANNOTATION.to_owned(), json!(marker));
        }
    }
    if !annotations.is_empty() {
        let patch = json!({"metadata": {"uid": view.uid, "annotations": annotations}});
        chores.due.push(Chore::Annotate(view.name.clone(), patch));
    }
}

fn reparent(rollout: &Rollout, object: &Identity) -> Option<Chore> {
    if !object.belongs_to_skyhook {
        return None;
    }
    let mut metadata = json!({"uid": object.uid, "ownerReferences": [rollout.resource.owner_reference()]});
    if let Some(suffix) = Prefix::Legacy.strip(object.label).filter(|_| object.kind == super::Kind::ConfigMap) {
        metadata["labels"] = json!({Prefix::Current.key(suffix): object.resource});
    }
    Some(Chore::Reparent(object.clone(), json!({"metadata": metadata})))
}

/// Whether a Pod or Job has nothing more to give, or stands in the way of a retry by us.
fn is_spent(world: &World, launch: &Launch, now: Timestamp, chores: &mut Chores) -> bool {
    let beside = world.leftovers.launches_on(&launch.node);
    let has_job = |uid: &String| beside.iter().any(|job| job.identity.uid == *uid && !job.identity.terminating);
    if launch.job.as_ref().is_some_and(has_job) {
        return false;
    }
    let is_own_pod = |pod: &&Launch| pod.job.as_ref() == Some(&launch.identity.uid);
    let is_looping = beside.iter().filter(is_own_pod).chain([launch]).any(|it| it.outcome == Outcome::Looping);
    let Some(rollout) = world.rollout(&launch.identity.resource) else { return is_looping };
    let trace = rollout.standing(&launch.node).map(|standing| standing.trace);
    match trace {
        Some(trace) if !trace.is_recorded => is_looping && rollout.resource.fault.is_some(),
        _ if is_looping || world.node(&launch.node).is_none() => true,
        Some(trace) if !trace.is_settled() => {
            let default = world.settings.stage_timeout;
            let package = rollout.resource.spec.packages.get(&launch.package);
            let timeout = package.map_or(default, |package| package.stage_timeout(default));
            let deadline = trace.waits_since.zip(timeout).map(|(since, timeout)| time::after(since, timeout));
            world.is_live(launch) && chores.has_come(deadline, now)
        }
        // One that the Go operator had recorded expires by itself, and until then has logs to show.
        _ if launch.is_recorded => chores.has_come(window_end(rollout, &world.settings), now),
        _ => true,
    }
}
