//! `node ignore` and `node unignore`.

use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use nodewright_planner::observed::View;
use nodewright_types::keys;

use crate::{
    arguments::{Confirmation, Global},
    cluster::{Cluster, Node},
    edit::{Change, Edit},
    output::say,
    selection::select,
};

#[derive(Args)]
pub struct Nodes {
    /// A node's name, or a regular expression for whole names
    #[arg(required = true, value_name = "NODE")]
    nodes: Vec<String>,
}

impl Nodes {
    pub async fn set_ignored(&self, global: &Global, ignored: bool) -> Result<ExitCode> {
        let cluster = Cluster::with_node_wrights(&global.connection).await?;
        let selection = select(cluster.nodes().await?, &self.nodes)?;
        let (verb, unchanged) = if ignored { ("ignore", "already ignored") } else { ("unignore", "not ignored") };
        let change = |node: &Node| {
            let wanted = ignored.then_some(keys::TRUE);
            let labels = [(keys::IGNORE.to_owned(), wanted.map(str::to_owned))].into();
            Ok((node.view.labels.get(keys::IGNORE) != wanted).then(|| Change { labels, ..Change::default() }))
        };
        for node in selection.nodes.iter().filter(|node| matches!(change(node), Ok(None))) {
            say!("{}: {unchanged}", node.view.name())?;
        }
        let mut edit = Edit::new(selection, change);
        if !edit.is_empty() {
            edit.show(global, &format!("Nodes to {verb}"))?;
            if Confirmation::GIVEN.allows(global)? {
                say!("Successfully {verb}d {} node(s)", edit.apply(&cluster).await)?;
            }
        }
        Ok(edit.finish())
    }
}
