//! `deployment-policy reset`, and the batch state that other commands reset too.

use std::process::ExitCode;

use anyhow::Result;
use clap::Args;

use nodewright_types::{BatchState, NodeWright, State, Status, keys};
use serde_json::{Map, Value, json};

use crate::{
    arguments::{Confirmation, Global, object_name},
    cluster::{Cluster, Node, Subresource},
    edit::{Change, Edit, record_of, state_of},
    output::say,
    selection::select,
};

#[derive(Args)]
pub struct ResetBatches {
    /// The NodeWright
    #[arg(value_name = "NODEWRIGHT", value_parser = object_name)]
    name: String,

    /// First set the nodes that read `erroring` without any failure back to `waiting`
    #[arg(long)]
    clear_stale_erroring: bool,

    #[command(flatten)]
    confirmation: Confirmation,
}

/// The compartments that have a batch state.
pub fn batches(resource: &NodeWright) -> impl Iterator<Item = (&String, BatchState)> {
    let compartments = resource.status.iter().flat_map(|status| &status.compartment_statuses);
    compartments.filter_map(|(name, compartment)| Some((name, compartment.batch_state?)))
}

/// A merge patch for `status` that takes the chosen compartments back to their first batch.
pub fn first_batch(resource: &NodeWright, chosen: impl Fn(&BatchState) -> bool) -> Option<Value> {
    // Spelled out, since a merge patch keeps whatever it does not name.
    let fresh = json!({"batchState": {
        "currentBatch": 1,
        "consecutiveFailures": 0,
        "completedNodes": 0,
        "failedNodes": 0,
        "lastBatchSize": 0,
        "shouldStop": false,
        "lastBatchFailed": false,
    }});
    let compartments: Map<_, _> =
        batches(resource).filter(|(_, batch)| chosen(batch)).map(|(name, _)| (name.clone(), fresh.clone())).collect();
    (!compartments.is_empty()).then(|| json!({"status": {"compartmentStatuses": compartments}}))
}

impl ResetBatches {
    pub async fn run(&self, global: &Global) -> Result<ExitCode> {
        let name = &self.name;
        let cluster = Cluster::with_node_wrights(&global.connection).await?;
        let resource: NodeWright = cluster.get(name).await?;
        let nodes = if self.clear_stale_erroring { cluster.nodes().await? } else { Vec::new() };
        let mut stale = Edit::new(select(nodes, &[])?, |node| clear_stale_erroring(node, name));
        if batches(&resource).next().is_none() && stale.is_empty() {
            say!("NodeWright \"{name}\" has no batch state to reset")?;
            return Ok(stale.finish());
        }

        say!("NodeWright: {name}")?;
        say!("Batch state to reset:")?;
        for (compartment, batch) in batches(&resource) {
            let BatchState { current_batch, completed_nodes, failed_nodes, .. } = batch;
            let stopped = if batch.should_stop { ", stopped" } else { "" };
            say!(
                "  - {compartment}: batch {current_batch}, {completed_nodes} completed, {failed_nodes} failed{stopped}"
            )?;
        }
        if !stale.is_empty() {
            stale.show(global, "Nodes to set from erroring to waiting")?;
        }
        if self.confirmation.allows(global)? {
            stale.apply(&cluster).await;
            cluster.update(resource, Subresource::Status, |resource| Ok(first_batch(resource, |_| true))).await?;
            say!("Successfully reset batch state for NodeWright \"{name}\"")?;
        }
        Ok(stale.finish())
    }
}

fn clear_stale_erroring(node: &Node, resource: &str) -> Result<Option<Change>> {
    let (key, annotations) = (keys::status(resource), &node.view.annotations);
    let is_stale = annotations.get(&key) == Some(Status::Erroring.as_str())
        && !annotations.contains(&keys::drain_start(resource))
        && !record_of(node, resource)?.has_failed()
        && state_of(node, resource)?.entries().all(|entry| entry.state != State::Erroring);
    let waiting = || [(key.clone(), Some(Status::Waiting.to_string()))].into();
    Ok(is_stale.then(|| Change { annotations: waiting(), labels: waiting(), ..Change::default() }))
}
