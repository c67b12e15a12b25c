//! NodeWrights, their policies and their ConfigMaps coming and going.

use std::sync::Arc;

use nodewright_types::keys;

use super::{World, rollout::Rollout};
use crate::{
    desired::Desired,
    observed::{NodeWrightView, PolicyView},
};

impl World {
    /// Returns whether what it asks for has changed.
    pub(crate) fn observe_node_wright(&mut self, view: NodeWrightView) -> bool {
        let name = view.name.clone();
        match self.rollouts.iter_mut().find(|rollout| rollout.desired.name == name) {
            Some(known) if known.view.uid == view.uid => {
                let is_same = intent(&known.view) == intent(&view);
                known.allocation_due |= known.view.stored.compartments != view.stored.compartments;
                known.view = view;
                if is_same {
                    self.due.node_wrights.insert(name);
                    return false;
                }
            }
            _ => {
                self.forget_node_wright(&name);
                self.rollouts.push(Rollout::new(Desired::vanished(&name, self.settings.clone()), view));
            }
        }
        self.recompile(&name);
        true
    }

    fn rollout_mut(&mut self, name: &str) -> Option<&mut Rollout> {
        self.rollouts.iter_mut().find(|rollout| rollout.name() == name)
    }

    pub(crate) fn forget_node_wright(&mut self, name: &str) {
        let Some(index) = self.rollouts.iter().position(|rollout| rollout.name() == name) else { return };
        self.due.node_wrights.insert(self.rollouts.remove(index).view.name);
        self.follow_protection_queries();
        self.wake_all();
    }

    /// In the order of their names.
    pub fn policies(&self) -> impl Iterator<Item = &PolicyView> {
        self.policies.values()
    }

    /// Takes in a DeploymentPolicy.
    pub fn observe_policy(&mut self, policy: PolicyView) {
        let name = policy.name.clone();
        if self.policies.get(&name).is_none_or(|known| known.spec != policy.spec) {
            self.policies.insert(name.clone(), policy);
            self.recompile_users_of(&name);
        }
    }

    /// It was deleted.
    pub fn forget_policy(&mut self, name: &str) {
        self.policies.remove(name);
        self.recompile_users_of(name);
    }

    fn recompile_users_of(&mut self, policy: &str) {
        let users = self.rollouts.iter().filter(|rollout| rollout.desired.spec.policy_name() == Some(policy));
        for name in users.map(|rollout| rollout.desired.name.clone()).collect::<Vec<_>>() {
            self.recompile(&name);
        }
    }

    /// Works out afresh all that follows from a NodeWright's spec.
    fn recompile(&mut self, name: &str) {
        let Some(rollout) = self.rollouts.iter_mut().find(|rollout| rollout.name() == name) else { return };
        let policy = rollout.view.spec.policy_name().and_then(|policy| self.policies.get(policy));
        rollout.desired = Arc::new(Desired::new(&rollout.view, policy, self.settings.clone()));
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
        self.config_maps.iter().map(|(name, node_wright)| (name.as_str(), &**node_wright))
    }

    pub(crate) fn has_config_map(&self, name: &str) -> bool {
        self.config_maps.contains_key(name)
    }

    /// Takes in one of our ConfigMaps.
    pub fn observe_config_map(&mut self, name: &str, node_wright: &str) {
        if self.config_maps.insert(name.to_owned(), node_wright.into()).is_none() {
            self.wake_all();
        }
    }

    /// It was deleted.
    pub fn forget_config_map(&mut self, name: &str) {
        self.due.node_wrights.extend(self.config_maps.remove(name));
    }

    /// Remembers, for the status, why a NodeWright's ConfigMaps cannot be created.
    pub(crate) fn note_config_error(&mut self, node_wright: &str, error: Option<String>) {
        self.rollout_mut(node_wright).into_iter().for_each(|rollout| rollout.config_error.clone_from(&error));
    }

    pub(crate) fn rest_status(&mut self, node_wright: &str, until: jiff::Timestamp) {
        self.rollout_mut(node_wright).into_iter().for_each(|rollout| rollout.status_rests_until = until);
    }

    /// Whether all that its Pods mount exists.
    pub(crate) fn has_config_maps(&self, rollout: &Rollout) -> bool {
        rollout.desired.configs.values().filter_map(|it| it.config_map.as_deref()).all(|name| self.has_config_map(name))
    }
}

/// All of a NodeWright that its plans depend on, but for what we store on it.
fn intent(view: &NodeWrightView) -> impl PartialEq {
    let is_ours = |key: &str| key.starts_with(keys::Prefix::Current.as_str());
    let annotations: Vec<_> =
        view.annotations.iter().filter(|(key, _)| is_ours(key) && *key != keys::CHECKPOINT).collect();
    (view.generation, &view.spec, view.deleted_at, view.has_finalizer(), annotations)
}
