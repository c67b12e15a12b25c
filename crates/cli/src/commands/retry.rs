//! `retry`: another go at what has failed.

use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use nodewright_types::{NodeWright, State, keys};

use super::batches::{batches, first_batch};
use crate::{
    arguments::{Confirmation, Global, object_name},
    cluster::{Cluster, Node, Part},
    edit::{Change, Edit, record_of, state_of},
    output::say,
    selection::select,
};

#[derive(Args)]
pub struct Retry {
    /// The NodeWright
    #[arg(value_name = "NODEWRIGHT", value_parser = object_name)]
    name: String,

    /// A node's name, or a regular expression for whole names; repeatable [default: every node]
    #[arg(long = "node", value_name = "NODE")]
    nodes: Vec<String>,

    /// Accepted as on the commands that ask
    #[arg(short = 'y', long = "confirm", alias = "yes", hide = true)]
    _confirm: bool,
}

impl Retry {
    pub async fn run(&self, global: &Global) -> Result<ExitCode> {
        let name = &self.name;
        let cluster = Cluster::with_node_wrights(&global.connection).await?;
        let (resource, nodes) = tokio::try_join!(cluster.get::<NodeWright>(name), cluster.all::<Node>())?;
        let change = |node: &Node| retry(node, &resource);
        let failed = |nodes: &[Node]| nodes.iter().filter(|node| matches!(change(node), Ok(Some(_)))).count();
        let failed_in_all = failed(&nodes);
        let selection = select(nodes, &self.nodes)?;
        // Trying a fix on a few of the failed nodes must not let the rollout loose on all the others.
        let failed_elsewhere = failed_in_all - failed(&selection.nodes);
        let may_resume = failed_elsewhere == 0 && selection.unmatched.is_empty();
        let mut edit = Edit::new(selection, change);
        let stopped: Vec<_> = batches(&resource).filter(|(_, it)| it.should_stop).map(|(it, _)| it.as_str()).collect();
        let resumes = may_resume && !stopped.is_empty();

        if !edit.is_empty() {
            edit.show(global, "Nodes to retry")?;
        }
        if resumes {
            say!("Compartments to resume from their first batch: {}", stopped.join(", "))?;
        } else if !stopped.is_empty() {
            say!(
                "The rollout stays stopped: {failed_elsewhere} other node(s) have failed. Leave out --node to resume."
            )?;
        }
        if edit.is_empty() && !resumes {
            say!("Nothing to retry for NodeWright \"{name}\"")?;
        } else if Confirmation::GIVEN.allows(global)? {
            say!("Retrying {} node(s) for NodeWright \"{name}\"", edit.apply(&cluster).await)?;
            if resumes {
                let patch = |resource: &NodeWright| Ok(first_batch(resource, |batch| batch.should_stop));
                cluster.update(resource.clone(), Part::Status, patch).await?;
                say!("Resumed the rollout")?;
            }
            if resource.is_paused() || resource.is_disabled() {
                let (state, command) = if resource.is_paused() { ("paused", "resume") } else { ("disabled", "enable") };
                say!("The NodeWright is {state}: nothing runs before `kubectl nodewright {command} {name}`")?;
            }
        }
        Ok(edit.finish())
    }
}

/// The operator starts a stage afresh when it finds the entry edited, and a drain when it finds its start gone.
fn retry(node: &Node, resource: &NodeWright) -> Result<Option<Change>> {
    let name = resource.name();
    let mut state = state_of(node, name)?;
    let mut failures = Vec::new();
    for entry in state.0.values_mut().filter(|entry| entry.state == State::Erroring) {
        let package = resource.spec.packages.get(&entry.name);
        // An entry that the spec has left behind will never run again, so it stays as the record of what happened.
        if package.is_some_and(|package| package.version == entry.version || entry.stage.is_uninstall()) {
            (entry.state, entry.restarts) = (State::InProgress, 0);
            failures.push(format!("{} {}", entry.name, entry.stage));
        }
    }
    let mut change = if failures.is_empty() { Change::default() } else { Change::state(name, &state, String::new()) };

    let drain_start = node.view.annotations.get(&keys::drain_start(name));
    let deadline = drain_start.and_then(|it| it.parse::<jiff::Timestamp>().ok()).zip(resource.spec.drain().timeout);
    let is_overdue = deadline.is_some_and(|(start, limit)| jiff::Timestamp::now().duration_since(start) >= limit);
    let is_timed_out = record_of(node, name)?.outage.is_some_and(|outage| outage.drain_timed_out);
    if drain_start.is_some() && (is_timed_out || is_overdue) {
        change.annotations.insert(keys::drain_start(name), None);
        failures.push("drain".to_owned());
    }
    Ok((!failures.is_empty()).then(|| Change { note: failures.join(", "), ..change }))
}
