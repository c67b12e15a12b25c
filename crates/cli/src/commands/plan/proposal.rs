//! Laying the objects of the files over a snapshot, as applying them would.

use anyhow::{Result, ensure};
use kube::ResourceExt;
use nodewright_planner::{
    legacy::{Legacy, Owner, Specified, owner},
    observed::{NodeWrightView, PolicyView},
};
use nodewright_types::{
    LegacyDeploymentPolicy, NodeState, NodeWright, Skyhook,
    keys::{self, Prefix},
    validation::{self, Context, Report},
};
use serde::Serialize;
use serde_json::json;

use crate::{
    cluster::{Cluster, Snapshot, optional},
    manifest::{Content, Manifest},
};

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Action {
    Create,
    Update,
    Unchanged,
}

/// A legacy object's spec is rolled out only while it is the one that its same-name twin follows.
pub async fn check_ownership(cluster: &Cluster, manifest: &Manifest) -> Result<()> {
    let is_followed = match (&manifest.content, manifest.group) {
        (Some(Content::Rollout(it)), Prefix::Legacy) => {
            follows(cluster, Skyhook::new(it.name(), it.spec.clone())).await?
        }
        (Some(Content::Policy(it)), Prefix::Legacy) => {
            follows(cluster, LegacyDeploymentPolicy::new(it.name(), it.spec.clone())).await?
        }
        _ => true,
    };
    let group = keys::GROUP;
    ensure!(
        is_followed,
        "{manifest} would have no effect: the object of that name in {group} has its own spec; edit that"
    );
    Ok(())
}

async fn follows<L: Legacy + Send + 'static>(cluster: &Cluster, proposed: L) -> Result<bool>
where
    L::Twin: Send + 'static,
{
    let name = proposed.name_any();
    let Some(twin) = optional(cluster.get::<L::Twin>(&name).await)? else { return Ok(true) };
    let live = optional(cluster.get::<L>(&name).await)?;
    Ok(twin.fingerprint() == proposed.fingerprint()
        || owner(live.as_ref().unwrap_or(&proposed), &twin) == Owner::Legacy)
}

/// Returns what becomes of each NodeWright. What admission would say of it in this cluster replaces its report.
pub fn apply(snapshot: &mut Snapshot, manifests: &mut [Manifest]) -> Result<Vec<(String, Action)>> {
    for manifest in manifests.iter() {
        if let Some(Content::Policy(policy)) = &manifest.content {
            let view: PolicyView = serde_json::from_value(json!(policy))?;
            snapshot.policies.retain(|live| live.name != view.name);
            snapshot.policies.push(view);
        }
    }
    let mut actions = Vec::new();
    for manifest in manifests {
        let Some(Content::Rollout(proposed)) = &manifest.content else { continue };
        let live = snapshot.node_wrights.extract_if(.., |live| *live.name == *proposed.name()).next();
        manifest.report = admit(snapshot, live.as_ref(), proposed);
        let view = overlay(live.clone(), proposed, manifest.group)?;
        let action = match live {
            None => Action::Create,
            Some(live) if live.spec.same_as(&view.spec) && live.annotations == view.annotations => Action::Unchanged,
            Some(_) => Action::Update,
        };
        actions.push((manifest.name.clone(), action));
        snapshot.node_wrights.push(view);
    }
    // The operator adds its finalizer before anything else.
    for resource in snapshot.node_wrights.iter_mut().filter(|it| !it.has_finalizer() && it.deleted_at.is_none()) {
        resource.finalizers.push(keys::FINALIZER.to_owned());
    }
    Ok(actions)
}

fn admit(snapshot: &Snapshot, live: Option<&NodeWrightView>, proposed: &NodeWright) -> Report {
    let (name, spec) = (proposed.name(), &proposed.spec);
    let policy_missing =
        spec.policy_name().is_some_and(|policy| snapshot.policies.iter().all(|it| *it.name != *policy));
    let context = Context { agent_protocol: snapshot.settings.agent_protocol, policy_missing };
    let Some(live) = live else { return validation::node_wright(name, spec, &context) };
    let is_on_a_node = |package: &str, version: &str| {
        let selected = snapshot.nodes.iter().filter(|node| node.matches(&live.spec.node_selectors));
        let mut states = selected.map(|node| NodeState::from_annotation(node.annotations.get(&keys::node_state(name))));
        states.any(|state| state.map_or(true, |state| state.get(package, version).is_some()))
    };
    validation::node_wright_update(name, &live.spec, spec, &context, is_on_a_node)
}

/// The file's spec and switches, on all else that the live object has.
fn overlay(live: Option<NodeWrightView>, proposed: &NodeWright, group: Prefix) -> Result<NodeWrightView> {
    let new = || serde_json::from_value(json!({"metadata": {"name": proposed.name(), "uid": "planned"}}));
    let live = live.map_or_else(new, Ok)?;
    let switches = [(keys::PAUSE, group.pause()), (keys::DISABLE, group.disable())];
    let set =
        switches.into_iter().filter_map(|(key, written)| Some((key, Some(&**proposed.annotations().get(written)?))));
    Ok(NodeWrightView {
        annotations: live.annotations.with(set),
        spec: proposed.spec.clone(),
        decode_error: None,
        ..live
    })
}
