//! What a node is doing or waiting for, in words, with the command that would move it.
//!
//! Nothing is decided here: these are the node's holds and runs, put into sentences.

mod ahead;
mod notes;
mod reason;
mod remedies;

use jiff::Timestamp;
use nodewright_types::{Status, conditions};
use serde::Serialize;

pub use self::reason::{Reason, Remedy, some_of};
use crate::{
    cache::Cache,
    hold::{Cause, EndedBy, Hold},
    observed::Workload,
    record::RunState,
    summary::NodeSummary,
    work,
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
        // A preflight ahead of its slot is not what the node waits for.
        let place = holds.iter().take_while(|hold| is_grave(hold) || !summary.is_engaged()).count();
        reasons.splice(place..place, running);
    }
    reasons.splice(..0, write_refusal(rollout, name));
    if reasons.is_empty()
        && let Some(slot) = &summary.lifecycle.slot
    {
        reasons.push(Reason::new("Starting", "about to take its next step").since(Some(slot.since)));
    }
    reasons
}

/// The one wait that a Node cannot record, so that only its NodeWright's condition tells of it.
fn write_refusal(rollout: &Rollout, node: &str) -> Option<Reason> {
    let condition = rollout.view.stored.summary.condition(conditions::NODE_WRITE_REFUSED)?;
    let cause = condition.message.split("; ").find_map(|line| line.strip_prefix(node)?.strip_prefix(": "))?;
    let reason = Reason::new(conditions::NODE_WRITE_REFUSED, "the operator cannot write to the Node").detail(cause);
    let admission = "mutatingwebhookconfigurations,validatingwebhookconfigurations";
    Some(Reason { ended_by: Some(EndedBy::Person), ..reason }.to("find what refuses it", &["get", admission]))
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
            ahead::nodes(world, rollout, node).into_iter().chain(ahead::pods(world, rollout, node, summary, workloads));
        reasons.extend(named.filter(|reason| reason.detail.is_some()));
        let status = summary.status(&rollout.desired, rollout.is_complete());
        Account { name: rollout.name().to_owned(), status, reasons }
    };
    Some(Explanation {
        node: name.to_owned(),
        node_wrights: members.iter().map(account).collect(),
        notes: notes::of(world, node, &members),
    })
}
