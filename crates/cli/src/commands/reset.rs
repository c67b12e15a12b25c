//! `reset` and `node reset`: forgetting what has run, so that it runs again.

use std::{collections::BTreeMap, process::ExitCode};

use anyhow::Result;
use clap::{Args, builder::NonEmptyStringValueParser};
use nodewright_planner::settings::OPERATOR_VERSION;
use nodewright_types::{NodeWright, keys};
use serde_json::{Value, json};

use super::batches::first_batch;
use crate::{
    arguments::{Confirmation, Global, Owner, object_name},
    cluster::{Cluster, Node, Subresource, optional},
    edit::{Change, Edit, record_of, state_of},
    output::say,
    selection::select,
};

#[derive(Args)]
pub struct Reset {
    /// The NodeWright
    #[arg(value_name = "NODEWRIGHT", value_parser = object_name)]
    name: String,

    /// Reset only this package, and keep the batch state
    #[arg(long, value_name = "NAME[:VERSION]", value_parser = NonEmptyStringValueParser::new())]
    package: Option<String>,

    /// Keep the batch state and the order of the nodes
    #[arg(long)]
    skip_batch_reset: bool,

    #[command(flatten)]
    confirmation: Confirmation,
}

#[derive(Args)]
pub struct ResetNodes {
    /// A node's name, or a regular expression for whole names
    #[arg(required = true, value_name = "NODE")]
    nodes: Vec<String>,

    #[command(flatten)]
    owner: Owner,

    #[command(flatten)]
    confirmation: Confirmation,
}

/// What is reset on each node.
struct Scope<'a> {
    name: &'a str,
    /// `None` once it is deleted, which may leave its state on the nodes.
    resource: Option<NodeWright>,
    package: Option<&'a str>,
}

impl Reset {
    pub async fn run(&self, global: &Global) -> Result<ExitCode> {
        let name = &self.name;
        let cluster = Cluster::with_node_wrights(&global.connection).await?;
        let scope = Scope { name, resource: optional(cluster.get(name).await)?, package: self.package.as_deref() };
        let mut edit = Edit::new(select(cluster.nodes().await?, &[])?, |node| scope.change(node));
        if !scope.show(global, &edit)? {
            return Ok(edit.finish());
        }
        let whole = scope.resource.clone().filter(|_| self.package.is_none());
        let resets_batches = whole.is_some() && !self.skip_batch_reset;
        if resets_batches {
            say!("Batch state will also be reset (use --skip-batch-reset to preserve).")?;
        }
        if self.confirmation.allows(global)? {
            // Before the nodes, or the first of them would go out in a batch as large as the last rollout's last.
            if let Some(resource) = whole {
                cluster.update(resource, Subresource::Status, |resource| Ok(self.status_patch(resource))).await?;
            }
            if resets_batches {
                say!("Batch state reset for NodeWright \"{name}\"")?;
            }
            scope.report(edit.apply(&cluster).await)?;
        }
        Ok(edit.finish())
    }

    fn status_patch(&self, resource: &NodeWright) -> Option<Value> {
        let status = resource.status.as_ref()?;
        if self.skip_batch_reset {
            return (!status.config_updates.is_empty()).then(|| json!({"status": {"configUpdates": null}}));
        }
        let mut patch = first_batch(resource, |_| true).unwrap_or_default();
        for field in ["configUpdates", "nodeOrderOffset", "nodePriority"] {
            patch["status"][field] = Value::Null;
        }
        Some(patch)
    }
}

impl ResetNodes {
    pub async fn run(&self, global: &Global) -> Result<ExitCode> {
        let name = &self.owner.resource;
        let cluster = Cluster::with_node_wrights(&global.connection).await?;
        let scope = Scope { name, resource: optional(cluster.get(name).await)?, package: None };
        let mut edit = Edit::new(select(cluster.nodes().await?, &self.nodes)?, |node| scope.change(node));
        if scope.show(global, &edit)? && self.confirmation.allows(global)? {
            scope.report(edit.apply(&cluster).await)?;
        }
        Ok(edit.finish())
    }
}

impl Scope<'_> {
    /// Tells whether there is anything to reset.
    fn show(&self, global: &Global, edit: &Edit<impl Fn(&Node) -> Result<Option<Change>>>) -> Result<bool> {
        let name = self.name;
        if edit.is_empty() {
            let of_package = self.package.map(|package| format!("package \"{package}\" of ")).unwrap_or_default();
            say!("No nodes have state for {of_package}NodeWright \"{name}\"")?;
            return Ok(false);
        }
        say!("NodeWright: {name}")?;
        edit.show(global, "Nodes to reset")?;
        match (&self.resource, self.package) {
            (None, _) => say!("The NodeWright no longer exists, so nothing will run.")?,
            (Some(_), Some(package)) => {
                say!("Package \"{package}\" will run again, with its interrupt if it has one.")?
            }
            (Some(_), None) => say!("All packages will run again from the beginning, with their interrupts.")?,
        }
        say!("A reset does not taint the nodes again: workloads can be scheduled on them meanwhile.")?;
        Ok(true)
    }

    fn report(&self, changed: usize) -> std::io::Result<()> {
        say!("Successfully reset {changed} node(s) for NodeWright \"{}\"", self.name)
    }

    fn change(&self, node: &Node) -> Result<Option<Change>> {
        let change = match self.package {
            Some(package) => self.without_package(node, package)?,
            None => self.without_state(node),
        };
        // With this stamp the node never passes for a new one, to be tainted or to take over its legacy state again.
        let version = keys::version(self.name);
        let stamp = (!node.view.annotations.contains(&version)).then(|| (version, Some(OPERATOR_VERSION.to_owned())));
        Ok(change.map(|mut change| {
            change.annotations.extend(stamp);
            change
        }))
    }

    fn without_package(&self, node: &Node, package: &str) -> Result<Option<Change>> {
        let (name, version) = package.split_once(':').map_or((package, None), |(name, version)| (name, Some(version)));
        let mut state = state_of(node, self.name)?;
        let matching = state.0.extract_if(.., |_, it| it.name == name && version.is_none_or(|only| only == it.version));
        let removed: Vec<_> = matching.map(|(_, entry)| format!("{}:{}", entry.name, entry.version)).collect();
        Ok((!removed.is_empty()).then(|| Change::state(self.name, &state, removed.join(", "))))
    }

    fn without_state(&self, node: &Node) -> Option<Change> {
        let (name, annotations) = (self.name, &node.view.annotations);
        let mut note = match state_of(node, name) {
            Ok(state) => format!("{} packages", state.0.len()),
            Err(_) => "unreadable state".to_owned(),
        };
        let mut removed =
            vec![keys::node_state(name), keys::status(name), keys::drain_start(name), keys::drain_blocked(name)];
        // A record that can be read stays: it may hold the node's place in the budget, or a reboot under way.
        if record_of(node, name).is_err() {
            removed.push(keys::record(name));
        }
        // The operator releases the cordons that it has a record of. Without its mark, it would never lift one.
        let is_selected = self.resource.as_ref().is_some_and(|it| node.view.matches(&it.spec.node_selectors));
        if !is_selected && !annotations.contains(&keys::record(name)) && annotations.contains(&keys::cordon(name)) {
            removed.push(keys::cordon(name));
            note.push_str(if node.view.unschedulable { "; stays cordoned" } else { "" });
        }
        removed.retain(|key| annotations.contains(key));
        (!removed.is_empty()).then(|| Change {
            note,
            annotations: removed.into_iter().map(|key| (key, None)).collect(),
            labels: BTreeMap::from([(keys::status(name), None)]),
        })
    }
}
