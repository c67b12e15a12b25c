//! The outage belongs to the node. NodeWrights are its members: the first to join cordons it, the last to leave
//! uncordons it.

use std::{borrow::Cow, collections::BTreeMap};

use nodewright_types::keys::{self, NodeKey, Prefix};

use crate::{observed::NodeView, patch::Draft, summary::NodeSummary, world::Rollout};

/// How cluster-autoscaler and Karpenter are told to leave a node alone.
const SCALE_DOWN_GUARDS: [&str; 2] =
    ["cluster-autoscaler.kubernetes.io/scale-down-disabled", "karpenter.sh/do-not-disrupt"];

/// The guards that we set, each with the value that it replaced.
const OUR_GUARDS: &str = "nodewright.nvidia.com/scaleDownGuards";

/// The NodeWrights on a node in the order that they run, each with its summary as far as the plan has got.
pub(super) struct Outage<'a>(Vec<(&'a Rollout, Cow<'a, NodeSummary>)>);

impl<'a> Outage<'a> {
    pub fn new(node: &NodeView, rollouts: impl Iterator<Item = &'a Rollout>) -> Self {
        Self(rollouts.map(|it| (it, it.summary(&node.name).map(Cow::Borrowed).unwrap_or_default())).collect())
    }

    pub fn rollouts(&self) -> Vec<&'a Rollout> {
        self.0.iter().map(|(rollout, _)| *rollout).collect()
    }

    pub fn members(&self) -> impl Iterator<Item = (&'a Rollout, &NodeSummary)> {
        self.0.iter().map(|(rollout, summary)| (*rollout, &**summary))
    }

    pub fn summary(&self, rollout: &Rollout) -> Option<&NodeSummary> {
        self.members().find(|(member, _)| member.name() == rollout.name()).map(|(_, summary)| summary)
    }

    /// A NodeWright whose spec is invalid holds nobody.
    pub fn others(&self, mine: &Rollout) -> impl Iterator<Item = &NodeSummary> {
        let counts = |other: &Rollout| other.name() != mine.name() && other.desired.fault.is_none();
        self.members().filter(move |(other, _)| counts(other)).map(|(_, summary)| summary)
    }

    pub fn update(&mut self, rollout: &Rollout, summary: NodeSummary) {
        if let Some((_, known)) = self.0.iter_mut().find(|(member, _)| member.name() == rollout.name()) {
            *known = Cow::Owned(summary);
        }
    }
}

/// An autoscaler would remove the node that we have just emptied, and bring up an unpatched one.
pub(crate) fn guard_against_scale_down(draft: &mut Draft, is_cordoned: bool) {
    let stored = draft.annotation(OUR_GUARDS).and_then(|json| serde_json::from_str(json).ok());
    let mut replaced: BTreeMap<String, Option<String>> = stored.unwrap_or_default();
    for guard in SCALE_DOWN_GUARDS {
        let value = draft.annotation(guard).map(str::to_owned);
        let is_set = value.as_deref() == Some(keys::TRUE);
        if is_cordoned && !is_set {
            replaced.insert(guard.to_owned(), value);
            draft.set_flag(guard, true);
        } else if !is_cordoned && let (Some(earlier), true) = (replaced.remove(guard), is_set) {
            draft.set_annotation(guard, earlier.as_deref());
        }
    }
    let json = if replaced.is_empty() { None } else { serde_json::to_string(&replaced).ok() };
    draft.set_annotation(OUR_GUARDS, json.as_deref());
}

/// Cordons the node, and returns whether the NodeWright is now an owner. Someone else's cordon is used, never owned.
pub(super) fn cordon(draft: &mut Draft, node_wright: &str, owns_already: bool) -> bool {
    let owns = owns_already || !draft.unschedulable || has_another_owner(draft, node_wright);
    draft.set_flag(&keys::cordon(node_wright), owns);
    draft.unschedulable = true;
    owns
}

/// Lets go of the cordon, which is lifted with its last owner. On a claimed node it passes to the claimant.
pub(super) fn uncordon(draft: &mut Draft, node_wright: &str, is_claimed: bool) {
    draft.set_flag(&keys::cordon(node_wright), false);
    draft.unschedulable &= is_claimed || has_another_owner(draft, node_wright);
}

/// Whether the node is cordoned for a reason of ours other than this NodeWright's work.
fn has_another_owner(draft: &Draft, mine: &str) -> bool {
    draft.annotation_keys().any(|key| match NodeKey::parse(key) {
        Some((Prefix::Current, NodeKey::Cordon, owner)) => owner != mine,
        _ => key == keys::RUNTIME_REQUIRED_CORDON,
    })
}
