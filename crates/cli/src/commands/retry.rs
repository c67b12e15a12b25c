//! `retry`: another go at what has failed.

use std::{process::ExitCode, sync::Arc};

use anyhow::Result;
use clap::Args;
use jiff::Timestamp;
use nodewright_planner::{desired::Desired, node, record::Checkpoint};
use nodewright_types::{NodeWright, keys};
use serde_json::json;

use super::batches::{batches, first_batch};
use crate::{
    arguments::{Confirmation, Global, object_name},
    cluster::{Cluster, Node, Subresource},
    edit::{Change, Edit},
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
        let (resource, nodes) = tokio::try_join!(cluster.get::<NodeWright>(name), cluster.nodes())?;
        // Neither the policy nor the operator's settings bear on what has failed.
        let desired = Desired::new(&serde_json::from_value(json!(resource))?, None, Arc::default());
        let change = |node: &Node| retry(node, &desired);
        let failed = |nodes: &[Node]| nodes.iter().filter(|node| matches!(change(node), Ok(Some(_)))).count();
        let failed_in_all = failed(&nodes);
        let selection = select(nodes, &self.nodes)?;
        // Trying a fix on a few of the failed nodes must not let the rollout loose on all the others.
        let failed_elsewhere = failed_in_all - failed(&selection.nodes);
        let may_resume = failed_elsewhere == 0 && selection.unmatched.is_empty();
        let mut edit = Edit::new(selection, change);
        let stopped: Vec<_> = batches(&resource).filter(|(_, it)| it.should_stop).map(|(it, _)| it.as_str()).collect();
        let checkpoint = resource.metadata.annotations.as_ref().and_then(|it| it.get(keys::CHECKPOINT));
        let checkpoint: Checkpoint = checkpoint.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
        let has_casualties = !checkpoint.stopped_by.is_empty() || checkpoint.failures().any(|(_, it)| !it.is_back);
        let is_stopped = has_casualties || !stopped.is_empty();
        let resumes = may_resume && is_stopped;

        if !edit.is_empty() {
            edit.show(global, "Nodes to retry")?;
        }
        if resumes && !stopped.is_empty() {
            say!("Compartments to resume from their first batch: {}", stopped.join(", "))?;
        } else if !resumes && is_stopped {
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
                cluster.update(resource.clone(), Subresource::Status, patch).await?;
                if has_casualties {
                    let resumed = json!({"metadata": {"annotations": {keys::RESUMED_AT: Timestamp::now()}}});
                    cluster.update(resource.clone(), Subresource::None, |_| Ok(Some(resumed.clone()))).await?;
                }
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

fn retry(node: &Node, desired: &Desired) -> Result<Option<Change>> {
    let Some((patch, failures)) = node::retry(&node.view, desired)? else { return Ok(None) };
    Ok(Some(Change { note: failures.join(", "), annotations: patch.annotations, labels: patch.labels }))
}
