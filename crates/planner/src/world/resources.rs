//! NodeWrights, their policies and their ConfigMaps coming and going.

use std::sync::Arc;

use super::{Rollout, World};
use crate::{
    observed::{Name, PolicyView, ResourceView, is_older},
    resource::Resource,
};

impl World {
    pub fn observe_resource(&mut self, view: ResourceView) {
        let name = view.name.clone();
        match self.rollouts.iter_mut().find(|rollout| rollout.resource.name == name) {
            Some(known) if is_older(&view.resource_version, &known.view.resource_version) => return,
            Some(known) if known.view.uid == view.uid => {
                let is_same = intent(&known.view) == intent(&view);
                known.allocation_due |= known.view.stored.compartments != view.stored.compartments;
                known.view = view;
                if is_same {
                    self.due.resources.insert(name);
                    return;
                }
            }
            _ => {
                self.forget_resource(&name);
                self.rollouts.push(Rollout::new(Resource::vanished(&name, &self.settings), view));
            }
        }
        self.recompile(&name);
    }

    /// Takes in a reply, which must not bring back a NodeWright that the watch has since seen deleted.
    pub fn refresh_resource(&mut self, view: ResourceView) {
        if self.rollout(&view.name).is_some() {
            self.observe_resource(view);
        }
    }

    pub fn forget_resource(&mut self, name: &str) {
        let Some(index) = self.rollouts.iter().position(|rollout| rollout.name() == name) else { return };
        self.due.resources.insert(self.rollouts.remove(index).view.name);
        self.follow_protection_queries();
        self.wake_all();
    }

    pub fn policies(&self) -> impl Iterator<Item = &PolicyView> {
        self.policies.values()
    }

    pub fn observe_policy(&mut self, policy: PolicyView) {
        let name = policy.name.clone();
        if self.policies.get(&name).is_none_or(|known| known.spec != policy.spec) {
            self.policies.insert(name.clone(), policy);
            self.recompile_users_of(&name);
        }
    }

    pub fn forget_policy(&mut self, name: &str) {
        self.policies.remove(name);
        self.recompile_users_of(name);
    }

    fn recompile_users_of(&mut self, policy: &str) {
        let users = self.rollouts.iter().filter(|rollout| rollout.resource.spec.policy_name() == Some(policy));
        for name in users.map(|rollout| rollout.resource.name.clone()).collect::<Vec<_>>() {
            self.recompile(&name);
        }
    }

    /// Works out afresh all that follows from a NodeWright's spec.
    pub(crate) fn recompile(&mut self, name: &str) {
        let Some(rollout) = self.rollouts.iter_mut().find(|rollout| rollout.name() == name) else { return };
        let policy = rollout.view.spec.policy_name().and_then(|policy| self.policies.get(policy));
        let inheritance = self.leftovers.inheritance(&rollout.view);
        rollout.resource = Arc::new(Resource::new(&rollout.view, policy, &self.settings).inheriting(inheritance));
        self.rollouts.sort_by(|one, other| one.rank().cmp(&other.rank()));
        if let Some(index) = self.rollouts.iter().position(|rollout| rollout.name() == name) {
            for node in self.nodes.keys().cloned().collect::<Vec<_>>() {
                self.reassess(index, &node);
            }
        }
        self.follow_protection_queries();
        self.wake_all();
    }

    /// Our ConfigMaps, each with the name of its NodeWright.
    pub fn config_maps(&self) -> impl Iterator<Item = (&str, &str)> {
        self.config_maps.iter().map(|(name, resource)| (name.as_str(), &**resource))
    }

    pub fn has_config_map(&self, name: &str) -> bool {
        self.config_maps.contains_key(name)
    }

    pub fn observe_config_map(&mut self, name: &str, resource: &str) {
        if self.config_maps.insert(name.to_owned(), resource.into()).is_none() {
            self.wake_all();
        }
    }

    pub fn forget_config_map(&mut self, name: &str) {
        self.due.resources.extend(self.config_maps.remove(name));
    }

    /// Remembers, for the status, why a NodeWright's ConfigMaps cannot be created.
    pub fn note_config_error(&mut self, resource: &Name, error: Option<String>) {
        if let Some(rollout) = self.rollouts.iter_mut().find(|rollout| rollout.resource.name == *resource) {
            rollout.config_error = error;
        }
    }

    /// Whether all that its Pods need exists. The finalizer comes first, so that nothing is left behind.
    pub fn is_prepared(&self, rollout: &Rollout) -> bool {
        let mut config_maps = rollout.resource.configs.values().filter_map(|config| config.config_map.as_deref());
        rollout.view.has_finalizer() && config_maps.all(|name| self.has_config_map(name))
    }
}

/// All of a NodeWright that its plans depend on, but for the stored batch state.
fn intent(view: &ResourceView) -> impl PartialEq {
    let is_ours = |key: &str| key.starts_with(nodewright_types::keys::Prefix::Current.as_str());
    let annotations: Vec<_> = view.annotations.iter().filter(|(key, _)| is_ours(key)).collect();
    (view.generation, &view.spec, view.deleted_at, view.has_finalizer(), annotations)
}
