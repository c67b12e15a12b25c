//! `history`: the last few changes to one node.

use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Args;
use nodewright_planner::inventory::{self, ChangeRow};

use super::progress::readable;
use crate::{
    arguments::{Global, object_name},
    cluster::{Cluster, Node},
    output::word,
};

const HEADERS: [&str; 9] =
    ["BEGAN", "NODEWRIGHT", "PACKAGE", "ACTION", "VERSION", "DIGEST", "OUTCOME", "REBOOTED", "FINISHED"];

#[derive(Args)]
pub struct History {
    /// The node's name
    #[arg(value_name = "NODE", value_parser = object_name)]
    node: String,
}

impl History {
    pub async fn run(&self, global: &Global) -> Result<ExitCode> {
        let cluster = Cluster::with_node_wrights(&global.connection).await?;
        let (node, snapshot) = tokio::try_join!(cluster.get::<Node>(&self.node), cluster.specs())?;
        let cache = snapshot.with_nodes(vec![node]).into_cache();
        let node = cache.world().node(&self.node).context("the cluster answered with another node")?;
        let (inventories, code) = readable(inventory::of_node(cache.world(), node, None));
        global.output.print_rows(&inventory::changes(node, &inventories), &HEADERS, |it: &ChangeRow| {
            vec![
                it.began_at.to_string(),
                it.node_wright.clone(),
                it.package.clone(),
                it.action.map_or("unknown".to_owned(), word),
                it.version.clone(),
                global.output.digest(it.digest.as_deref()),
                word(it.outcome),
                it.rebooted_at.to_string(),
                it.finished_at.to_string(),
            ]
        })?;
        Ok(code)
    }
}
