//! What a node is doing or waiting for, in words, with the command that would move it.
//!
//! Nothing is decided here: these are the node's holds and runs, put into sentences.

mod reason;
mod remedies;

use jiff::Timestamp;
use nodewright_types::{Status, keys, taint};
use serde::Serialize;

pub use self::reason::{Reason, Remedy, some_of};
use crate::{
    cache::Cache,
    hold::{Blocker, Cause, EndedBy, Hold},
    node::{Verdict, verdict},
    observed::{NodeView, RUN_LABEL, Workload},
    record::{Phase, RunState},
    summary::NodeSummary,
    work::{self, Need},
    world::{Rollout, World},
};

/// All about one node.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    /// Its name.
    pub node: String,
    /// In the order that they run.
    pub node_wrights: Vec<Account>,
    /// What keeps workloads off the node, whichever NodeWright it comes from.
    pub notes: Vec<Reason>,
}

/// One NodeWright on the node.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Account {
    /// The NodeWright's name.
    pub name: String,
    /// The node's status with it.
    pub status: Status,
    /// Foremost first.
    pub reasons: Vec<Reason>,
}

/// What the NodeWright is doing or waiting for on the node, foremost first. Call [`Cache::dispatch`] before.
pub fn reasons(world: &World, rollout: &Rollout, name: &str) -> Vec<Reason> {
    let (Some(node), Some(summary)) = (world.node(name), rollout.summary(name)) else { return Vec::new() };
    if !summary.is_member() || (summary.is_complete() && rollout.desired.fault.is_none()) {
        return Vec::new();
    }
    let holds = world.holds(rollout, name);
    let mut reasons: Vec<_> = holds.iter().map(|hold| remedies::of_hold(rollout, node, hold)).collect();
    if !summary.runs.is_empty()
        && let Ok(stored) = work::read(node, &rollout.desired)
    {
        let running = stored.record.runs().filter_map(|(package, purpose, run)| {
            let (RunState::Launched(since), None) = (run.state, &run.failure) else { return None };
            let reason = Reason::new("Running", purpose.title(package)).since(Some(since));
            Some(remedies::with_log(reason, rollout.name(), name, package))
        });
        let is_grave = |hold: &&Hold| hold.cause.ended_by() == EndedBy::Person || matches!(hold.cause, Cause::Run(_));
        let place = holds.iter().take_while(is_grave).count();
        reasons.splice(place..place, running);
    }
    if reasons.is_empty()
        && let Some(slot) = &summary.lifecycle.slot
    {
        reasons.push(Reason::new("Starting", "about to take its next step").since(Some(slot.since)));
    }
    reasons
}

/// All about one node, whose pods are `workloads`.
pub fn explain(mut cache: Cache, name: &str, workloads: &[Workload], now: Timestamp) -> Option<Explanation> {
    // The node's own plan finds out whether it is an empty new one, which the allocator goes by.
    let plan = cache.plan_node(name, Some(workloads), now);
    cache.world.note_plan(&name.into(), plan.watches_workloads, &plan.emptiness);
    cache.dispatch(now);
    let (world, node) = (&cache.world, cache.world.node(name)?);
    let members = world.rollouts().iter().filter_map(|rollout| Some((rollout, rollout.summary(&node.name)?)));
    let members: Vec<_> = members.filter(|(_, summary)| summary.is_member()).collect();
    let account = |&(rollout, summary): &(&Rollout, &NodeSummary)| {
        let mut reasons = reasons(world, rollout, &node.name);
        let named =
            nodes_ahead(world, rollout, node).into_iter().chain(pods_ahead(world, rollout, node, summary, workloads));
        reasons.extend(named.filter(|reason| reason.detail.is_some()));
        let status = summary.status(&rollout.desired, rollout.is_complete());
        Account { name: rollout.name().to_owned(), status, reasons }
    };
    let notes = runtime_required_taint(world, node, &members).into_iter().chain(lasting_cordon(node, &members));
    Some(Explanation {
        node: name.to_owned(),
        node_wrights: members.iter().map(account).collect(),
        notes: notes.collect(),
    })
}

/// The nodes that this one queues behind. Apart from the other reasons, since it takes a look at every node.
fn nodes_ahead(world: &World, rollout: &Rollout, node: &NodeView) -> Vec<Reason> {
    let compartment = match rollout.wait(&node.name) {
        Some(Cause::Budget { compartment, .. } | Cause::Batch { compartment }) => compartment,
        Some(Cause::MaxUnavailable { .. }) => {
            let out = world.nodes().filter(|node| node.is_out()).map(|node| &node.name);
            return vec![Reason::new("NodesOut", "cordoned or not Ready").naming(out)];
        }
        _ => return Vec::new(),
    };
    let has_slot = |it: &NodeSummary| it.lifecycle.slot.as_ref().is_some_and(|slot| slot.compartment == **compartment);
    let holders = |failed| {
        rollout.members().filter(move |(_, it)| has_slot(it) && it.lifecycle.failed == failed).map(|(node, _)| &**node)
    };
    let failed = Reason::new("FailedSlotHolders", "failed nodes keep their slots")
        .to("try them again", &["nodewright", "retry", rollout.name()])
        .to("leave one out and free its slot", &["nodewright", "node", "ignore", holders(true).next().unwrap_or("")]);
    vec![Reason::new("SlotHolders", "slots are in use").naming(holders(false)), failed.naming(holders(true))]
}

/// What only the node's pods show: those that its drain waits for, or will have to.
fn pods_ahead(
    world: &World,
    rollout: &Rollout,
    node: &NodeView,
    summary: &NodeSummary,
    pods: &[Workload],
) -> Vec<Reason> {
    let (drain, namespace) = (rollout.desired.spec.drain(), &world.settings.namespace);
    let mut reasons = Vec::new();
    if summary.is_outstanding() {
        let inherited =
            pods.iter().filter(|it| it.is_package_pod(namespace) && !it.labels.contains(RUN_LABEL) && !it.finished);
        reasons.push(
            Reason::new("InheritedPods", "pods of the Go operator still run").naming(inherited.map(Workload::path)),
        );
    }
    let verdicts =
        pods.iter().filter(|pod| !world.is_protected(rollout, pod)).map(|pod| (pod, verdict(pod, &drain, namespace)));
    if summary.lifecycle.phase == Phase::Draining {
        let leaving = verdicts.filter(|(_, verdict)| *verdict == Verdict::Await).map(|(pod, _)| pod.path());
        reasons.push(Reason::new("Terminating", "waiting for pods to shut down").naming(leaving));
    } else if summary.work.need == Need::Drain && !summary.has_begun() {
        for (pod, verdict) in verdicts {
            let Verdict::Block(reason) = verdict else { continue };
            let blocker =
                Blocker { namespace: pod.namespace.clone(), name: pod.name.clone(), reason, detail: String::new() };
            let reason = remedies::of_hold(rollout, node, &Cause::DrainBlocked(blocker.into()).into());
            reasons.push(Reason { summary: format!("its drain will be blocked by {}", pod.path()), ..reason });
        }
    }
    reasons
}

fn runtime_required_taint(world: &World, node: &NodeView, members: &[(&Rollout, &NodeSummary)]) -> Option<Reason> {
    let found = node.taints.iter().find(|it| world.settings.is_runtime_required(it))?;
    let reason = Reason::new("RuntimeRequiredTaint", format!("the taint {} keeps workloads off", taint::format(found)));
    let gating = members.iter().filter(|(it, summary)| it.desired.spec.runtime_required && summary.placement.selected);
    Some(match gating.map(|(rollout, _)| rollout.name()).collect::<Vec<_>>().as_slice() {
        [] => reason
            .detail("no NodeWright with runtimeRequired selects this node, so nothing will remove it")
            .to("remove it", &["taint", "node", &node.name, &format!("{}:{}-", found.key, found.effect)]),
        names => reason.detail(&format!("it goes once these are complete here: {}", names.join(", "))),
    })
}

fn lasting_cordon(node: &NodeView, members: &[(&Rollout, &NodeSummary)]) -> Option<Reason> {
    let summary = match () {
        () if !node.unschedulable => return None,
        () if node.annotations.contains(keys::RUNTIME_REQUIRED_CORDON) => "cordoned by runtimeRequiredCordonAfter",
        () if members.iter().any(|(_, summary)| summary.lifecycle.cordon) => return None,
        () => "cordoned by someone else",
    };
    let reason = Reason::new("Cordon", summary).detail("the operator never lifts this cordon");
    // Lifting it under a drain would only let pods in to be evicted.
    let is_at_work = members.iter().any(|(_, summary)| summary.is_engaged());
    Some(if is_at_work { reason } else { reason.to("lift it", &["uncordon", &node.name]) })
}
