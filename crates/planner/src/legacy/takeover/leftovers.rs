//! The objects of the Go operator that are still in the cluster.

use std::collections::{BTreeMap, BTreeSet};

use kube::core::ObjectMeta;
use nodewright_types::{
    Status,
    keys::{NodeKey, Prefix},
    names,
};

use super::{Inheritance, Launch, adoption::is_renamed, launch::Outcome};
use crate::{
    World,
    observed::{Name, ResourceView},
    record::ConfigDigest,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Pod,
    Job,
    ConfigMap,
}

/// An object in the operator's namespace that the Go operator made.
#[derive(Clone, Debug, PartialEq)]
pub struct Identity {
    pub kind: Kind,
    pub name: String,
    pub uid: String,
    /// The name of its Skyhook or NodeWright, and the label that gives it.
    pub(super) resource: String,
    pub(super) label: &'static str,
    pub(super) belongs_to_skyhook: bool,
    pub(super) terminating: bool,
}

impl Identity {
    pub(super) fn new(kind: Kind, metadata: &ObjectMeta) -> Self {
        let mut labels = [Prefix::Legacy, Prefix::Current].into_iter().flat_map(|it| [it.name(), it.node_meta()]);
        let found = labels.find_map(|label| Some((label, metadata.labels.as_ref()?.get(label)?.clone())));
        let (label, resource) = found.unwrap_or_default();
        Self {
            kind,
            name: metadata.name.clone().unwrap_or_default(),
            uid: metadata.uid.clone().unwrap_or_default(),
            resource,
            label,
            belongs_to_skyhook: metadata.owner_references.iter().flatten().any(|owner| owner.kind == "Skyhook"),
            terminating: metadata.deletion_timestamp.is_some(),
        }
    }

    pub fn has_legacy_label(&self) -> bool {
        Prefix::Legacy.strip(self.label).is_some()
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Leftovers {
    launches: BTreeMap<Name, Vec<Launch>>,
    config_maps: BTreeMap<String, (Identity, ConfigDigest)>,
    /// Skyhooks that are yet to get their first twin.
    awaited: BTreeSet<String>,
}

impl Leftovers {
    pub(super) fn launches_on(&self, node: &str) -> &[Launch] {
        self.launches.get(node).map_or(&[], Vec::as_slice)
    }

    pub(super) fn config_maps(&self) -> impl Iterator<Item = &Identity> {
        self.config_maps.values().map(|(identity, _)| identity)
    }

    pub fn inheritance(&self, view: &ResourceView) -> Inheritance {
        let configs = view.spec.packages.iter().filter_map(|(name, package)| {
            let (identity, digest) =
                self.config_maps.get(&names::legacy_config_map(&view.name, name, &package.version))?;
            (identity.resource == *view.name).then(|| (name.clone(), digest.clone()))
        });
        Inheritance { handover: view.handover.clone(), configs: configs.collect() }
    }
}

impl World {
    pub fn go_launches(&self) -> impl Iterator<Item = &Launch> {
        self.leftovers.launches.values().flatten()
    }

    pub fn observe_go_launch(&mut self, mut launch: Launch) {
        if !launch.runs_a_package() {
            return;
        }
        let node = launch.node.clone();
        let launches = self.leftovers.launches.entry(node.clone()).or_default();
        match launches
            .iter_mut()
            .find(|it| (it.identity.kind, &it.identity.name) == (launch.identity.kind, &launch.identity.name))
        {
            Some(known) => {
                launch.identity.terminating |= known.identity.terminating && known.identity.uid == launch.identity.uid;
                *known = launch;
            }
            None => launches.push(launch),
        }
        self.go_work_changed(&node);
    }

    pub fn forget_go_launch(&mut self, launch: &Launch) {
        let Some(launches) = self.leftovers.launches.get_mut(&launch.node) else { return };
        launches.retain(|known| known.identity.uid != launch.identity.uid);
        if launches.is_empty() {
            self.leftovers.launches.remove(&launch.node);
        }
        self.go_work_changed(&launch.node);
    }

    fn go_work_changed(&mut self, node: &Name) {
        self.wake_node(node);
        self.rollouts.iter_mut().for_each(|rollout| rollout.allocation_due = true);
    }

    /// Nothing writes these any more, so one list is all there is. A node's metadata comes without its `data`.
    pub fn list_go_config_maps<'a>(
        &mut self,
        all: impl Iterator<Item = (&'a ObjectMeta, Option<&'a BTreeMap<String, String>>)>,
    ) {
        for (metadata, data) in all {
            let identity = Identity::new(Kind::ConfigMap, metadata);
            let digest = data.map(ConfigDigest::of).unwrap_or_default();
            self.leftovers.config_maps.insert(identity.name.clone(), (identity, digest));
        }
        for name in self.rollouts.iter().map(|rollout| rollout.resource.name.clone()).collect::<Vec<_>>() {
            self.recompile(&name);
        }
    }

    /// Notes that an object was re-parented, or else deleted, so that it is not asked for again.
    pub fn note_go_object(&mut self, object: &Identity, is_deleted: bool) {
        let Leftovers { launches, config_maps, .. } = &mut self.leftovers;
        let known = match object.kind {
            Kind::ConfigMap if is_deleted => return drop(config_maps.remove(&object.name)),
            Kind::ConfigMap => config_maps.get_mut(&object.name).map(|(identity, _)| identity),
            Kind::Pod | Kind::Job => {
                launches.values_mut().flatten().map(|it| &mut it.identity).find(|it| it.uid == object.uid)
            }
        };
        if let Some(known) = known {
            known.belongs_to_skyhook = false;
            known.terminating |= is_deleted;
        }
    }

    /// Takes the Skyhooks that have never had a twin. Returns whether any still has no NodeWright.
    pub fn await_twins(&mut self, mut skyhooks: BTreeSet<String>) -> bool {
        skyhooks.retain(|name| self.rollout(name).is_none());
        if self.leftovers.awaited != skyhooks {
            self.leftovers.awaited = skyhooks;
            self.wake_all();
        }
        !self.leftovers.awaited.is_empty()
    }

    /// Twins appear one by one. Until one has, nothing may overtake what its Skyhook has left to do on the node.
    pub(crate) fn awaits_twin_on(&self, node: &str) -> bool {
        self.leftovers.awaited.iter().filter(|name| self.rollout(name).is_none()).any(|name| {
            let node = self.node(node).filter(|node| !is_renamed(node, name));
            let status = node.and_then(|node| node.annotations.get(&NodeKey::Status.key(Prefix::Legacy, name)));
            status.is_some_and(|status| !matches!(status.parse(), Ok(Status::Complete | Status::Disabled)))
        })
    }

    /// Whether the host may still be changed by it. On a node that is down, a deleted Pod never goes.
    pub(super) fn is_live(&self, launch: &Launch) -> bool {
        matches!(launch.outcome, Outcome::Running | Outcome::Looping)
            && (!launch.identity.terminating || self.node(&launch.node).is_some_and(|node| node.is_ready()))
    }

    /// Whether nothing of ours may start on the node because of the Go operator.
    pub(crate) fn is_taken_by_go(&self, node: &str) -> bool {
        self.leftovers.launches_on(node).iter().any(|launch| self.is_live(launch)) || self.awaits_twin_on(node)
    }
}
