//! `why`: what one node is waiting for.

use std::{io, process::ExitCode};

use anyhow::{Context, Result};
use clap::Args;
use jiff::Timestamp;
use kube::api::ListParams;
use nodewright_planner::{
    explain::{Explanation, Reason, explain},
    observed::{Slim, Workload},
};

use crate::{
    arguments::{Global, object_name},
    cluster::{Cluster, add_protected},
    output::{self, say},
};

#[derive(Args)]
pub struct Why {
    /// The node's name
    #[arg(value_name = "NODE", value_parser = object_name)]
    node: String,
}

impl Why {
    pub async fn run(&self, global: &Global) -> Result<ExitCode> {
        let cluster = Cluster::with_node_wrights(&global.connection).await?;
        let here = ListParams::default().fields(&Workload::unfinished_on(&self.node));
        let pods = cluster.api::<Slim<Workload>>();
        let (snapshot, pods) = tokio::try_join!(cluster.snapshot(), cluster.cached(&pods, here))?;
        let workloads: Vec<_> = pods.into_iter().map(|pod| pod.view).collect();
        let mut cache = snapshot.into_cache();
        let protected = cluster.protected_pods(cache.world()).await?;
        add_protected(cache.world_mut(), &protected);
        let now = Timestamp::now();
        let explanation = explain(cache, &self.node, &workloads, now)
            .with_context(|| format!("the cluster has no node \"{}\"", self.node))?;
        global.output.print(&explanation, || print(&explanation, now))?;
        Ok(ExitCode::SUCCESS)
    }
}

fn print(Explanation { node, node_wrights, notes }: &Explanation, now: Timestamp) -> io::Result<()> {
    if node_wrights.is_empty() {
        say!("No NodeWright selects {node}")?;
    }
    for account in node_wrights {
        say!("NodeWright {} on {node}: {}", account.name, account.status)?;
        account.reasons.iter().try_for_each(|reason| print_reason(reason, now))?;
    }
    if !notes.is_empty() {
        say!("Node {node}:")?;
    }
    notes.iter().try_for_each(|note| print_reason(note, now))
}

fn print_reason(reason: &Reason, now: Timestamp) -> io::Result<()> {
    let age = reason.since.map(|since| format!(" (for {})", output::age(since, now))).unwrap_or_default();
    let detail = reason.detail.as_ref().map(|detail| format!(": {detail}")).unwrap_or_default();
    say!("  - {}{age}{detail}", reason.summary)?;
    reason.remedies.iter().try_for_each(|remedy| say!("      To {}: {}", remedy.purpose, remedy.command))
}
