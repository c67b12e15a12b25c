//! `node list`, `node status` and `package status`: what the nodes' annotations say.

use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use nodewright_planner::observed::View;
use nodewright_types::{
    NodeState, NodeWright, PackageStatus, State,
    keys::{self, NodeKey, Prefix},
    text,
};
use serde::Serialize;
use serde_json::json;

use crate::{
    arguments::{Global, Owner, object_name},
    cluster::{Cluster, Node},
    output::{self, say},
    selection::select,
};

#[derive(Args)]
pub struct NodeStatus {
    /// A node's name, or a regular expression for whole names [default: every node]
    #[arg(value_name = "NODE")]
    nodes: Vec<String>,

    /// Show only this NodeWright
    #[arg(long = "nodewright", alias = "skyhook", value_name = "NODEWRIGHT", value_parser = object_name)]
    resource: Option<String>,
}

#[derive(Args)]
pub struct StatusOfPackage {
    /// The package's name
    package: String,

    #[command(flatten)]
    owner: Owner,

    /// A node's name, or a regular expression for whole names; repeatable
    #[arg(long = "node", value_name = "NODE")]
    nodes: Vec<String>,
}

/// One resource on one node.
struct Row<'a> {
    node: &'a Node,
    resource: &'a str,
    state: NodeState,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Summary<'a> {
    node_name: &'a str,
    status: State,
    packages_complete: usize,
    packages_total: usize,
}

/// The fields of `first`, then those of `second`.
#[derive(Serialize)]
struct Joined<A, B> {
    #[serde(flatten)]
    first: A,
    #[serde(flatten)]
    second: B,
}

impl Row<'_> {
    fn count(&self, state: State) -> usize {
        self.state.entries().filter(|entry| entry.state == state).count()
    }

    fn summary(&self) -> Summary<'_> {
        let (complete, total) = (self.count(State::Complete), self.state.0.len());
        let status = if self.count(State::Erroring) > 0 {
            State::Erroring
        } else if complete == total && total > 0 {
            State::Complete
        } else if complete + self.count(State::InProgress) > 0 {
            State::InProgress
        } else {
            State::Unknown
        };
        Summary { node_name: self.node.view.name(), status, packages_complete: complete, packages_total: total }
    }

    fn packages(&self) -> String {
        format!("{}/{}", self.count(State::Complete), self.state.0.len())
    }

    fn restarts(&self) -> i64 {
        self.state.entries().map(|entry| i64::from(entry.restarts)).sum()
    }

    /// Whether the node is cordoned, and whether that is the cordon that outlasts the rollout.
    fn cordons(&self) -> [bool; 2] {
        [self.node.view.unschedulable, self.node.view.annotations.get(keys::RUNTIME_REQUIRED_CORDON).is_some()]
    }
}

/// The rows that can be read. Any that cannot are reported, and fail the command.
fn rows<'a>(nodes: &'a [Node], only: Option<&str>) -> (Vec<Row<'a>>, ExitCode) {
    let (mut rows, mut code) = (Vec::new(), ExitCode::SUCCESS);
    for node in nodes {
        for (key, value) in node.view.annotations.iter() {
            let Some((Prefix::Current, NodeKey::NodeState, resource)) = NodeKey::parse(key) else { continue };
            if only.is_some_and(|only| only != resource) {
                continue;
            }
            match NodeState::parse(value) {
                Ok(state) => rows.push(Row { node, resource, state }),
                Err(error) => {
                    output::note(format_args!("Error: {}: NodeWright \"{resource}\": {error}", node.view.name()));
                    code = ExitCode::FAILURE;
                }
            }
        }
    }
    (rows, code)
}

async fn nodes(cluster: &Cluster, patterns: &[String]) -> Result<Vec<Node>> {
    let selection = select(cluster.all().await?, patterns)?;
    selection.unmatched.iter().for_each(|it| output::warn(format_args!("no node matches {}", text::quoted(it))));
    Ok(selection.nodes)
}

fn entry_cells(entry: &PackageStatus) -> [String; 6] {
    let PackageStatus { name, version, stage, state, restarts, image, .. } = entry;
    [name.clone(), version.clone(), stage.to_string(), state.to_string(), restarts.to_string(), image.clone()]
}

pub async fn list(global: &Global, Owner { resource }: &Owner) -> Result<ExitCode> {
    let cluster = Cluster::with_node_wrights(&global.connection).await?;
    let nodes = nodes(&cluster, &[]).await?;
    let (rows, code) = rows(&nodes, Some(resource));
    let listed = rows.iter().map(|row| Joined { first: row.summary(), second: json!({"restarts": row.restarts()}) });
    global.output.print(&json!({"skyhookName": resource, "nodes": listed.collect::<Vec<_>>()}), || {
        if rows.is_empty() {
            return say!("No nodes found for NodeWright \"{resource}\"");
        }
        let count = |status| rows.iter().filter(|row| row.summary().status == status).count();
        let (total, complete, erroring) = (rows.len(), count(State::Complete), count(State::Erroring));
        say!("NodeWright: {resource}")?;
        say!()?;
        let rest = total - complete - erroring;
        say!("Summary: {total} nodes ({complete} complete, {erroring} erroring, {rest} in progress)")?;
        say!()?;
        let headers = ["NODE", "STATUS", "PACKAGES", "RESTARTS"];
        let cells = |row: &Row| {
            let status = row.summary().status;
            let status = if status == State::Erroring { status.as_str().to_uppercase() } else { status.to_string() };
            vec![row.node.view.name().to_owned(), status, row.packages(), row.restarts().to_string()]
        };
        output::table(if global.output.is_wide() { &headers } else { &headers[..3] }, rows.iter().map(cells))
    })?;
    Ok(code)
}

impl NodeStatus {
    pub async fn run(&self, global: &Global) -> Result<ExitCode> {
        let cluster = Cluster::with_node_wrights(&global.connection).await?;
        let nodes = nodes(&cluster, &self.nodes).await?;
        let (rows, code) = rows(&nodes, self.resource.as_deref());
        global.output.print(&rows.iter().map(Self::to_json).collect::<Vec<_>>(), || {
            if rows.is_empty() {
                return say!("No NodeWright activity found on specified nodes");
            }
            let middle: &[&str] = match global.output.is_wide() {
                true => &["PACKAGE", "VERSION", "STAGE", "STATE", "RESTARTS", "IMAGE"],
                false => &["STATUS", "PACKAGES"],
            };
            let headers = [&["NODE", "SKYHOOK"], middle, &["CORDONED", "RUNTIME-REQUIRED-CORDON"]].concat();
            output::table(&headers, rows.iter().flat_map(|row| Self::cells(row, global.output.is_wide())))
        })?;
        Ok(code)
    }

    fn cells(row: &Row, wide: bool) -> Vec<Vec<String>> {
        let around = |middle: &[String]| {
            let names = [row.node.view.name().to_owned(), row.resource.to_owned()];
            [&names, middle, &row.cordons().map(|flag| flag.to_string())].concat()
        };
        match wide {
            true => row.state.entries().map(|entry| around(&entry_cells(entry))).collect(),
            false => vec![around(&[row.summary().status.to_string(), row.packages()])],
        }
    }

    fn to_json<'a>(row: &'a Row) -> impl Serialize + use<'a> {
        let package = |entry: &PackageStatus| {
            let PackageStatus { name, version, stage, state, restarts, image, .. } = entry;
            json!({"name": name, "version": version, "stage": stage, "state": state, "restarts": restarts, "image": image})
        };
        let [cordoned, runtime_required_cordon] = row.cordons();
        let second = json!({
            "skyhookName": row.resource,
            "cordoned": cordoned,
            "runtimeRequiredCordon": runtime_required_cordon,
            "packages": row.state.entries().map(package).collect::<Vec<_>>(),
        });
        Joined { first: row.summary(), second }
    }
}

impl StatusOfPackage {
    pub async fn run(&self, global: &Global) -> Result<ExitCode> {
        let name = &self.owner.resource;
        let cluster = Cluster::with_node_wrights(&global.connection).await?;
        let resource: NodeWright = cluster.get(name).await?;
        let nodes = nodes(&cluster, &self.nodes).await?;
        let (rows, code) = rows(&nodes, Some(name));
        let entries: Vec<_> = (rows.iter())
            .flat_map(|row| row.state.entries().map(|entry| (row.node.view.name(), entry)))
            .filter(|(_, entry)| entry.name == self.package)
            .collect();
        let joined = entries.iter().map(|(node, entry)| Joined { first: entry, second: json!({"nodeName": node}) });
        global.output.print(&joined.collect::<Vec<_>>(), || {
            if entries.is_empty() {
                return say!("No status found for package \"{}\" of NodeWright \"{name}\"", self.package);
            }
            say!("NodeWright: {name}")?;
            say!("Packages: {}", resource.spec.package_list().replace(',', ", "))?;
            say!()?;
            let headers = ["NODE", "PACKAGE", "VERSION", "STAGE", "STATE", "RESTARTS", "IMAGE"];
            let cells = entries.iter().map(|(node, entry)| [&[(*node).to_owned()][..], &entry_cells(entry)].concat());
            output::table(if global.output.is_wide() { &headers } else { &headers[..5] }, cells)
        })?;
        Ok(code)
    }
}
