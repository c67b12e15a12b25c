//! The takeover's writes to a Node: its translation, the Go operator's last results, and pruning the legacy keys.

use jiff::Timestamp;
use nodewright_types::keys::{self, NodeCondition, NodeKey, Prefix};

use super::{
    Takeover,
    adoption::{carry_shared_keys, has_legacy_keys},
    in_flight::InFlight,
    objects::window_end,
};
use crate::{
    node::{NodePlan, guard_against_scale_down, vanished},
    observed::NodeView,
    patch::{Draft, NodePatch},
    time, work,
    world::World,
};

impl Takeover {
    /// The takeover writes first. Once it has nothing to write, `ordinary` plans the node like any other.
    pub(crate) fn plan_node(
        &self,
        world: &World,
        name: &str,
        now: Timestamp,
        ordinary: impl FnOnce() -> NodePlan,
    ) -> NodePlan {
        let has_inherited = |node: &NodeView| node.annotations.iter().any(|(_, json)| json.contains("\"inherited"));
        let Some(node) = world.node(name).filter(|it| self.translated.contains_key(name) || has_inherited(it)) else {
            return ordinary();
        };
        let Some(original) = self.original(world, name) else { return ordinary() };
        let (mut draft, mut own) = (Draft::new(&original, now), NodePlan::default());
        carry_shared_keys(&original, &mut draft);
        let vanished = vanished(world, node);
        for rollout in vanished.iter().chain(world.rollouts().iter().filter(|it| it.summary(name).is_some())) {
            let (desired, record_key) = (&*rollout.desired, keys::record(rollout.name()));
            let is_frozen = desired.is_frozen() && !desired.deleting;
            let (true, Ok(before)) = (node.annotations.contains(&record_key) && !is_frozen, work::read(node, desired))
            else {
                continue;
            };
            let (mut stored, is_first) = (before.clone(), !original.annotations.contains(&record_key));
            InFlight { takeover: self, world, node, desired, now }.follow(&mut stored, is_first, &mut own);
            if is_first || stored != before {
                stored.write(&mut draft, &desired.name);
                if stored.cordon {
                    guard_against_scale_down(&mut draft, true);
                }
                for key in [keys::version(&desired.name), keys::status(&desired.name)] {
                    draft.set_annotation(&key, node.annotations.get(&key));
                }
            } else if has_legacy_keys(&original, &desired.name) {
                match window_end(rollout, &world.settings) {
                    Some(end) if end <= now => prune(&mut draft, &desired.name),
                    end => end.into_iter().for_each(|end| own.wake_by(end)),
                }
            }
        }
        if let Some(patch) = draft.into_patch() {
            // A stored translation is no news to the cache, so nothing else would bring the ordinary plan.
            return NodePlan { patch: Some(patch), wake_at: Some(now), ..own };
        }
        let mut plan = ordinary();
        plan.wake_at = time::earliest(plan.wake_at, own.wake_at);
        plan.patch.iter_mut().for_each(|patch| prune_on_leaving(&original, patch));
        plan
    }
}

/// Keys left behind by a NodeWright that leaves the node would be adopted by the next one of its name.
fn prune_on_leaving(node: &NodeView, patch: &mut NodePatch) {
    let mut draft = Draft::new(node, Timestamp::UNIX_EPOCH);
    for (key, _) in patch.annotations.iter().filter(|(_, value)| value.is_none()) {
        if let Some((Prefix::Current, NodeKey::Status, name)) = NodeKey::parse(key)
            && node.annotations.contains(&keys::record(name))
        {
            prune(&mut draft, name);
        }
    }
    // Conditions cannot go with a change to the spec, so they follow with ours.
    for (type_, _) in patch.conditions.iter().filter(|(_, condition)| condition.is_none()) {
        NodeCondition::parse(type_)
            .into_iter()
            .for_each(|(_, it, name)| draft.remove_condition(it.key(Prefix::Legacy, name)));
    }
    let pruned = draft.into_patch().unwrap_or_default();
    patch.annotations.extend(pruned.annotations);
    patch.labels.extend(pruned.labels);
    if patch.goes_to_status() {
        patch.conditions.extend(pruned.conditions);
    }
}

fn prune(draft: &mut Draft, name: &str) {
    NodeKey::ALL.into_iter().for_each(|key| draft.set_annotation(&key.key(Prefix::Legacy, name), None));
    draft.set_label(&NodeKey::Status.key(Prefix::Legacy, name), None);
    NodeCondition::ALL.into_iter().for_each(|condition| draft.remove_condition(condition.key(Prefix::Legacy, name)));
}
