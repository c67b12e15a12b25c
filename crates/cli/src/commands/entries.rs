//! `update-state` and `package rerun`: rewriting one package's entry on some nodes.

use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::{ArgGroup, Args};
use kube::api::ListParams;
use nodewright_types::{NodeWright, Package, PackageStatus, Stage, State, text};

use crate::{
    arguments::{Confirmation, Global, Owner, object_name, stage_among, state},
    cluster::{Cluster, Node},
    edit::{Change, Edit, state_of},
    output::say,
    selection::select,
};

const RERUN_STAGES: [Stage; 4] = [Stage::Apply, Stage::Config, Stage::Interrupt, Stage::PostInterrupt];

#[derive(Args)]
#[command(group(ArgGroup::new("targets").args(["nodes", "selector"]).multiple(true)))]
pub struct UpdateState {
    /// The NodeWright
    #[arg(value_name = "NODEWRIGHT", value_parser = object_name)]
    resource: String,

    /// The package's name
    package: String,

    /// Its version in the NodeWright
    #[arg(value_name = "VERSION")]
    package_version: String,

    /// The stage to record
    #[arg(value_parser = stage_among(&Stage::ALL))]
    stage: Stage,

    /// The state to record
    #[arg(value_parser = state())]
    state: State,

    /// A node's name, or a regular expression for whole names; repeatable [default: every node with the entry]
    #[arg(long = "node", value_name = "NODE")]
    nodes: Vec<String>,

    /// Only the nodes with these labels
    #[arg(short = 'l', long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    selector: Option<String>,

    /// Create the entry where it is missing, and leave the existing ones
    #[arg(long, requires = "targets")]
    add: bool,

    #[command(flatten)]
    confirmation: Confirmation,
}

#[derive(Args)]
pub struct Rerun {
    /// The package's name
    package: String,

    #[command(flatten)]
    owner: Owner,

    /// A node's name, or a regular expression for whole names; repeatable
    #[arg(long = "node", required = true, value_name = "NODE")]
    nodes: Vec<String>,

    /// Start from this stage instead of the beginning
    #[arg(long, value_parser = stage_among(&RERUN_STAGES))]
    stage: Option<Stage>,

    #[command(flatten)]
    confirmation: Confirmation,
}

async fn package_of(cluster: &Cluster, resource: &str, name: &str) -> Result<Package> {
    let mut packages = cluster.get::<NodeWright>(resource).await?.spec.packages;
    packages.remove(name).with_context(|| {
        let known: Vec<_> = packages.into_keys().collect();
        format!("NodeWright \"{resource}\" has no package {}; it has: {}", text::quoted(name), known.join(", "))
    })
}

fn current(entry: &PackageStatus) -> String {
    format!("current state: {}, stage: {}", entry.state, entry.stage)
}

impl UpdateState {
    pub async fn run(&self, global: &Global) -> Result<ExitCode> {
        let Self { resource, package: name, package_version: version, stage, state, .. } = self;
        let cluster = Cluster::with_node_wrights(&global.connection).await?;
        let package = package_of(&cluster, resource, name).await?;
        ensure!(
            package.version == *version,
            "NodeWright \"{resource}\" has {name} at version {}, not {}",
            package.version,
            text::quoted(version)
        );
        let labelled = ListParams { label_selector: self.selector.clone(), ..ListParams::default() };
        let selection = select(cluster.list(&cluster.api(), labelled).await?, &self.nodes)?;
        let mut edit = Edit::new(selection, |node| self.change(node, &package));
        if edit.is_empty() {
            let reason = if self.add { "lacks an entry" } else { "has a different entry" };
            say!("Nothing to change: no matched node {reason} for package \"{name}\" (version {version})")?;
            return Ok(edit.finish());
        }
        say!("NodeWright: {resource}")?;
        say!("Package: {name} (version {version})")?;
        say!("New stage: {stage}, state: {state}")?;
        edit.show(global, "Nodes to update")?;
        if self.confirmation.allows(global)? {
            say!("Successfully updated package \"{name}\" on {} node(s)", edit.apply(&cluster).await)?;
        }
        Ok(edit.finish())
    }

    fn change(&self, node: &Node, package: &Package) -> Result<Option<Change>> {
        let mut state = state_of(node, &self.resource)?;
        let note = match (state.get_mut(&self.package, &package.version), self.add) {
            (Some(entry), false) if (entry.stage, entry.state) != (self.stage, self.state) => {
                let note = current(entry);
                (entry.stage, entry.state, entry.restarts) = (self.stage, self.state, 0);
                note
            }
            (None, true) => {
                state.insert(PackageStatus::new(&self.package, package, self.stage, self.state));
                "new entry".to_owned()
            }
            _ => return Ok(None),
        };
        Ok(Some(Change::state(&self.resource, &state, note)))
    }
}

impl Rerun {
    pub async fn run(&self, global: &Global) -> Result<ExitCode> {
        let (resource, name) = (&self.owner.resource, &self.package);
        let cluster = Cluster::with_node_wrights(&global.connection).await?;
        let version = package_of(&cluster, resource, name).await?.version;
        let mut edit = Edit::new(select(cluster.nodes().await?, &self.nodes)?, |node| self.change(node, &version));
        if edit.is_empty() {
            say!("Package \"{name}\" (version {version}) has no state on matched nodes")?;
            return Ok(edit.finish());
        }
        say!("Package: {name} (version {version})")?;
        say!("NodeWright: {resource}")?;
        edit.show(global, "Nodes to reset")?;
        match self.stage {
            Some(stage) => say!("The package will run again from its {stage} stage.")?,
            None => say!("The package will run again from the beginning, with its interrupt if it has one.")?,
        }
        if self.confirmation.allows(global)? {
            say!("Successfully reset package \"{name}\" on {} node(s)", edit.apply(&cluster).await)?;
        }
        Ok(edit.finish())
    }

    fn change(&self, node: &Node, version: &str) -> Result<Option<Change>> {
        let mut state = state_of(node, &self.owner.resource)?;
        let Some(entry) = state.remove(&self.package, version) else { return Ok(None) };
        let note = current(&entry);
        if let Some(stage) = self.stage {
            state.insert(PackageStatus { stage, state: State::InProgress, restarts: 0, ..entry });
        }
        Ok(Some(Change::state(&self.owner.resource, &state, note)))
    }
}
