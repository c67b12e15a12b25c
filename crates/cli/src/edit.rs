//! Changing many nodes: show what would change, ask, write each node under a guard, and report every failure.

use std::{collections::BTreeMap, io, process::ExitCode};

use anyhow::{Context, Result};
use futures::{StreamExt, stream};
use nodewright_planner::{observed::View, record::Record};
use nodewright_types::{NodeState, keys, text};
use serde_json::{Value, json};

use crate::{
    arguments::Global,
    cluster::{Cluster, Node, Subresource},
    output::{self, say},
    selection::Selection,
};

const CONCURRENT_WRITES: usize = 16;

/// What to do to one node. `None` removes a key.
#[derive(Default)]
pub struct Change {
    /// Shown beside the node's name.
    pub note: String,
    pub annotations: BTreeMap<String, Option<String>>,
    pub labels: BTreeMap<String, Option<String>>,
}

impl Change {
    /// Stores `state` as the resource's progress on the node.
    pub fn state(resource: &str, state: &NodeState, note: String) -> Self {
        let value = (!state.is_empty()).then(|| state.to_json());
        Self { note, annotations: [(keys::node_state(resource), value)].into(), ..Self::default() }
    }

    fn patch(&self) -> Value {
        json!({"metadata": {"annotations": self.annotations, "labels": self.labels}})
    }
}

/// A resource's progress on a node.
pub fn state_of(node: &Node, resource: &str) -> Result<NodeState> {
    Ok(NodeState::from_annotation(node.view.annotations.get(&keys::node_state(resource)))?)
}

/// What the operator keeps beside that.
pub fn record_of(node: &Node, resource: &str) -> Result<Record> {
    let record = node.view.annotations.get(&keys::record(resource)).map(serde_json::from_str).transpose();
    Ok(record.context("record annotation cannot be parsed")?.unwrap_or_default())
}

/// The nodes that a command is about to change.
pub struct Edit<F> {
    /// Asked again if the node has changed by the time of the write.
    change: F,
    targets: Vec<(Node, Change)>,
    failures: Vec<String>,
}

impl<F: Fn(&Node) -> Result<Option<Change>>> Edit<F> {
    pub fn new(selection: Selection, change: F) -> Self {
        let no_match = |pattern: &String| format!("no node matches {}", text::quoted(pattern));
        let mut failures: Vec<_> = selection.unmatched.iter().map(no_match).collect();
        let mut targets = Vec::new();
        for node in selection.nodes {
            match change(&node) {
                Ok(Some(planned)) => targets.push((node, planned)),
                Ok(None) => {}
                Err(error) => failures.push(format!("{}: {error:#}", node.view.name())),
            }
        }
        Self { change, targets, failures }
    }

    pub fn is_empty(&self) -> bool {
        self.targets.is_empty()
    }

    pub fn show(&self, global: &Global, heading: &str) -> io::Result<()> {
        say!("{heading} ({}):", self.targets.len())?;
        for (node, change) in &self.targets {
            match change.note.as_str() {
                "" => say!("  - {}", node.view.name())?,
                note => say!("  - {} ({note})", node.view.name())?,
            }
            if global.verbose {
                say!("    {}", change.patch())?;
            }
        }
        Ok(())
    }

    /// Tells how many nodes were changed. One node's failure does not stop the others.
    pub async fn apply(&mut self, cluster: &Cluster) -> usize {
        let patch = |node: &Node| Ok((self.change)(node)?.map(|change| change.patch()));
        let writes = stream::iter(self.targets.drain(..)).map(|(node, _)| async {
            (node.view.name().to_owned(), cluster.update(node, Subresource::None, patch).await)
        });
        let mut changed = 0;
        for (name, result) in writes.buffered(CONCURRENT_WRITES).collect::<Vec<_>>().await {
            match result {
                Ok(written) => changed += usize::from(written),
                Err(error) => self.failures.push(format!("{name}: {error:#}")),
            }
        }
        changed
    }

    /// Reports the failures, of which any one fails the command.
    pub fn finish(self) -> ExitCode {
        self.failures.iter().for_each(|failure| output::note(format_args!("Error: {failure}")));
        if self.failures.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
    }
}
