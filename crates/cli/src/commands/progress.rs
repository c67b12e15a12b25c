//! `node list`, `node status` and `package status`: the inventory, in the shapes that the Go plugin gave it.

use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Args;
use nodewright_planner::{
    Cache,
    inventory::{self, Compliance, Inventory, Progress, Row},
    observed::NodeView,
};
use nodewright_types::{PackageStatus, State, keys, text};
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    arguments::{Global, Owner, object_name},
    cluster::Cluster,
    output::{self, or_dash, say},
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

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Summary<'a> {
    node_name: &'a str,
    status: &'static str,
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

/// A row's `nodeState` entry. Empty but for its name and state where the package has yet to start.
#[derive(Serialize)]
struct Entry<'a> {
    name: &'a str,
    version: &'a str,
    stage: &'static str,
    state: &'static str,
    restarts: i32,
    image: &'a str,
}

impl<'a> Entry<'a> {
    /// `None` for a package that is neither there nor wanted.
    fn of(row: &'a Row) -> Option<Self> {
        let name = &row.package;
        let Some(PackageStatus { version, stage, state, restarts, image, .. }) = &row.entry else {
            let waiting = Self { name, version: "", stage: "", state: "waiting", restarts: 0, image: "" };
            return row.wanted.is_some().then_some(waiting);
        };
        let is_abandoned = row.state == Compliance::Unmanaged && *state == State::InProgress;
        let state = if is_abandoned { "abandoned" } else { state.as_str() };
        Some(Self { name, version, stage: stage.as_str(), state, restarts: *restarts, image })
    }

    fn cells(&self) -> [String; 6] {
        [self.name, self.version, self.stage, self.state, &self.restarts.to_string(), self.image].map(or_dash)
    }
}

fn summary<'a>(inventory: &Inventory<'a>) -> Summary<'a> {
    let (packages_complete, packages_total) = inventory.completion();
    Summary { node_name: &inventory.node.name, status: inventory.status.as_str(), packages_complete, packages_total }
}

fn fraction(inventory: &Inventory) -> String {
    let (complete, total) = inventory.completion();
    format!("{complete}/{total}")
}

fn entries<'a>(inventory: &'a Inventory) -> impl Iterator<Item = Entry<'a>> {
    inventory.rows.iter().filter_map(Entry::of)
}

fn restarts(inventory: &Inventory) -> i64 {
    entries(inventory).map(|entry| i64::from(entry.restarts)).sum()
}

/// Whether the node is cordoned, and whether that is the cordon that outlasts the rollout.
fn cordons(node: &NodeView) -> [bool; 2] {
    [node.unschedulable, node.annotations.contains(keys::RUNTIME_REQUIRED_CORDON)]
}

async fn read(global: &Global, patterns: &[String]) -> Result<Cache> {
    let cluster = Cluster::with_node_wrights(&global.connection).await?;
    let (nodes, snapshot) = tokio::join!(cluster.nodes(), cluster.specs());
    let selection = select(nodes?, patterns)?;
    selection.unmatched.iter().for_each(|it| output::warn(format_args!("no node matches {}", text::quoted(it))));
    Ok(snapshot?.with_nodes(selection.nodes).into_cache())
}

/// The inventories that can be read. Any that cannot are reported, and fail the command.
pub fn readable(mut inventories: Vec<Inventory>) -> (Vec<Inventory>, ExitCode) {
    let mut code = ExitCode::SUCCESS;
    inventories.retain(|it| {
        let Some(error) = &it.error else { return true };
        output::note(format_args!("Error: {}: NodeWright \"{}\": {error}", it.node.name, it.node_wright));
        code = ExitCode::FAILURE;
        false
    });
    (inventories, code)
}

pub async fn list(global: &Global, Owner { resource }: &Owner) -> Result<ExitCode> {
    let cache = read(global, &[]).await?;
    let (nodes, code) = readable(inventory::of_fleet(cache.world(), Some(resource)));
    let listed = nodes.iter().map(|it| Joined { first: summary(it), second: json!({"restarts": restarts(it)}) });
    global.output.print(&json!({"skyhookName": resource, "nodes": listed.collect::<Vec<_>>()}), || {
        if nodes.is_empty() {
            return say!("No nodes found for NodeWright \"{resource}\"");
        }
        let count = |status| nodes.iter().filter(|it| it.status == status).count();
        let usual = [Progress::Complete, Progress::Erroring, Progress::InProgress];
        let others = [Progress::Waiting, Progress::Deselected, Progress::Deleted].into_iter();
        let counts = usual.into_iter().chain(others.filter(|it| count(*it) > 0));
        let counts: Vec<_> = counts.map(|it| format!("{} {}", count(it), it.as_str().replace('_', " "))).collect();
        say!("NodeWright: {resource}")?;
        say!()?;
        say!("Summary: {} nodes ({})", nodes.len(), counts.join(", "))?;
        say!()?;
        let headers = ["NODE", "STATUS", "PACKAGES", "RESTARTS"];
        let cells = |it: &Inventory| {
            let status = if it.status == Progress::Erroring { "ERRORING" } else { it.status.as_str() };
            vec![it.node.name.to_string(), status.to_owned(), fraction(it), restarts(it).to_string()]
        };
        output::table(if global.output.is_wide() { &headers } else { &headers[..3] }, nodes.iter().map(cells))
    })?;
    Ok(code)
}

impl NodeStatus {
    pub async fn run(&self, global: &Global) -> Result<ExitCode> {
        let cache = read(global, &self.nodes).await?;
        let (inventories, code) = readable(inventory::of_fleet(cache.world(), self.resource.as_deref()));
        global.output.print(&inventories.iter().map(Self::to_json).collect::<Vec<_>>(), || {
            if inventories.is_empty() {
                return say!("No NodeWright activity found on specified nodes");
            }
            let middle: &[&str] = match global.output.is_wide() {
                true => &["PACKAGE", "VERSION", "STAGE", "STATE", "RESTARTS", "IMAGE"],
                false => &["STATUS", "PACKAGES"],
            };
            let headers = [&["NODE", "SKYHOOK"], middle, &["CORDONED", "RUNTIME-REQUIRED-CORDON"]].concat();
            output::table(&headers, inventories.iter().flat_map(|it| Self::cells(it, global.output.is_wide())))
        })?;
        Ok(code)
    }

    fn cells(inventory: &Inventory, wide: bool) -> Vec<Vec<String>> {
        let around = |middle: &[String]| {
            let names = [inventory.node.name.to_string(), inventory.node_wright.to_owned()];
            [&names, middle, &cordons(inventory.node).map(|flag| flag.to_string())].concat()
        };
        match wide {
            true => entries(inventory).map(|entry| around(&entry.cells())).collect(),
            false => vec![around(&[inventory.status.as_str().to_owned(), fraction(inventory)])],
        }
    }

    fn to_json<'a>(inventory: &Inventory<'a>) -> Joined<Summary<'a>, Value> {
        let [cordoned, runtime_required_cordon] = cordons(inventory.node);
        let second = json!({
            "skyhookName": inventory.node_wright,
            "cordoned": cordoned,
            "runtimeRequiredCordon": runtime_required_cordon,
            "packages": entries(inventory).collect::<Vec<_>>(),
        });
        Joined { first: summary(inventory), second }
    }
}

impl StatusOfPackage {
    pub async fn run(&self, global: &Global) -> Result<ExitCode> {
        let name = &self.owner.resource;
        let cache = read(global, &self.nodes).await?;
        let inventories = inventory::of_fleet(cache.world(), Some(name));
        let spec = cache.world().rollout(name).map(|it| &it.desired.spec);
        ensure!(spec.is_some() || !inventories.is_empty(), "the cluster has no NodeWright \"{name}\"");
        let (inventories, code) = readable(inventories);
        let rows = inventories.iter().flat_map(|it| &it.rows).filter(|row| row.package == self.package);
        let rows: Vec<_> = rows.filter_map(|row| Some((row, Entry::of(row)?))).collect();
        global.output.print(&rows.iter().map(Self::to_json).collect::<Vec<_>>(), || {
            if rows.is_empty() {
                return say!("No status found for package \"{}\" of NodeWright \"{name}\"", self.package);
            }
            say!("NodeWright: {name}{}", if spec.is_some() { "" } else { " (deleted)" })?;
            spec.into_iter().try_for_each(|spec| say!("Packages: {}", spec.package_list().replace(',', ", ")))?;
            say!()?;
            let headers = ["NODE", "PACKAGE", "VERSION", "STAGE", "STATE", "RESTARTS", "IMAGE"];
            let cells = rows.iter().map(|(row, entry)| [&[row.node.to_string()][..], &entry.cells()].concat());
            output::table(if global.output.is_wide() { &headers } else { &headers[..5] }, cells)
        })?;
        Ok(code)
    }

    /// The entry as it is stored, which leaves out its empty fields.
    fn to_json((row, entry): &(&Row, Entry)) -> Value {
        let mut json = row.entry.as_ref().map_or_else(|| json!(entry), |stored| json!(stored));
        (json["state"], json["nodeName"]) = (entry.state.into(), (*row.node).into());
        json
    }
}
