//! `verify`: ask the operator to run the packages' checks now, and wait for the answers.

use std::{collections::BTreeMap, process::ExitCode, time::Duration};

use anyhow::{Context, Result, ensure};
use clap::Args;
use nodewright_planner::{
    Cache,
    inventory::{self, Compliance, Row},
    observed::Name,
    record::Answer,
};
use nodewright_types::{keys, text};
use serde::Serialize;
use tokio::time::{Instant, timeout_at};

use crate::{
    arguments::{Confirmation, Global, duration, object_name},
    cluster::{Cluster, Mirror, Node},
    edit::{Change, Edit},
    output::{self, word},
    selection::select,
};

const HEADERS: [&str; 5] = ["NODE", "PACKAGE", "VERSION", "ANSWER", "MESSAGE"];
/// Answers that come together are looked at together.
const GATHER_FOR: Duration = Duration::from_millis(100);

#[derive(Args)]
pub struct Verify {
    /// The NodeWright
    #[arg(value_name = "NODEWRIGHT", value_parser = object_name)]
    name: String,

    /// A node's name, or a regular expression for whole names; repeatable [default: every selected node]
    #[arg(long = "node", value_name = "NODE")]
    nodes: Vec<String>,

    /// How long to wait for the answers
    #[arg(long, default_value = "10m", value_name = "DURATION", value_parser = duration)]
    timeout: Duration,
}

#[derive(Serialize)]
struct Reply {
    node: Name,
    package: String,
    version: String,
    answer: Answer,
    message: String,
}

/// By node, the rows that have checks.
type Rows = BTreeMap<Name, Vec<Row>>;

impl Verify {
    pub async fn run(&self, global: &Global) -> Result<ExitCode> {
        let name = &self.name;
        let cluster = Cluster::with_node_wrights(&global.connection).await?;
        let (nodes, snapshot) = tokio::try_join!(cluster.nodes(), cluster.specs())?;
        let selection = select(nodes, &self.nodes)?;
        let mut cache = snapshot.with_nodes(selection.nodes.clone()).into_cache();
        let rollout =
            cache.world().rollout(name).with_context(|| format!("the cluster has no NodeWright \"{name}\""))?;
        ensure!(rollout.desired.fault.is_none(), "NodeWright \"{name}\" is not valid, so it runs nothing");
        ensure!(rollout.desired.verified().next().is_some(), "no package of NodeWright \"{name}\" has `verify`");
        let unmatched = selection.unmatched.first().map(|it| text::quoted(it));
        ensure!(unmatched.is_none(), "no node matches {}", unmatched.unwrap_or_default());
        let before = cache.world().nodes().map(|node| (node.name.clone(), self.rows(&cache, &node.name)));
        let before: Rows = before.filter(|(_, rows)| !rows.is_empty()).collect();
        ensure!(!before.is_empty(), "NodeWright \"{name}\" has nothing to check on these nodes");

        let is_readable = |rows: &Vec<Row>| rows.iter().all(|row| row.state != Compliance::Unreadable);
        let request =
            || Change { annotations: [(keys::verify(name), Some(keys::TRUE.into()))].into(), ..Change::default() };
        let mut edit =
            Edit::new(selection, |node| Ok(before.get(&node.view.name).is_some_and(is_readable).then(request)));
        if global.dry_run {
            edit.show(global, "Nodes to check")?;
            return Confirmation::GIVEN.allows(global).map(|_| edit.finish());
        }
        edit.apply(&cluster).await;
        let after = self.await_answers(&cluster, &mut cache, &before).await?;

        let reply = |row: &Row| Reply::to(row, after[&row.node].iter().find(|it| it.package == row.package));
        let replies: Vec<_> = before.values().flatten().map(reply).collect();
        global.output.print_rows(&replies, &HEADERS, |it| {
            vec![it.node.to_string(), it.package.clone(), it.version.clone(), word(it.answer), it.message.clone()]
        })?;
        let code = edit.finish();
        let count = |answer| replies.iter().filter(|it| it.answer == answer).count();
        let (failed, unknown, total) = (count(Answer::NotInEffect), count(Answer::Unknown), replies.len());
        ensure!(failed + unknown == 0, "of {total} check(s), {failed} failed and {unknown} could not run");
        Ok(code)
    }

    fn rows(&self, cache: &Cache, node: &str) -> Vec<Row> {
        let world = cache.world();
        let inventories = world.node(node).into_iter().flat_map(|it| inventory::of_node(world, it, Some(&self.name)));
        inventories.flat_map(|it| it.rows).filter(|row| row.is_verifiable).collect()
    }

    /// Each node's rows once it has answered, or else as they are at the timeout.
    async fn await_answers(&self, cluster: &Cluster, cache: &mut Cache, before: &Rows) -> Result<Rows> {
        let deadline = Instant::now() + self.timeout;
        // Listed after the requests were stored, so a Node that shows none has answered its own.
        let mut nodes = Mirror::<Node>::new(cluster.api());
        nodes.changed().await?;
        let (mut awaited, mut after) = (Vec::from_iter(before.keys().cloned()), Rows::new());
        loop {
            let listed = nodes.objects().unwrap_or_default();
            awaited.retain(|name| {
                let Ok(index) = listed.binary_search_by(|it| it.view.name.cmp(name)) else {
                    after.insert(name.clone(), Vec::new());
                    return false;
                };
                let node = &listed[index].view;
                let is_seen = cache.world().node(name).is_some_and(|it| it.resource_version == node.resource_version);
                if !is_seen || !after.contains_key(name) {
                    cache.observe_node(node.clone());
                    after.insert(name.clone(), self.rows(cache, name));
                }
                after[name].iter().any(|row| row.is_asked)
            });
            if awaited.is_empty() || Instant::now() >= deadline {
                return Ok(after);
            }
            let mut until = deadline;
            while let Ok(changed) = timeout_at(until, nodes.changed()).await {
                changed.unwrap_or_else(|error| output::warn(format_args!("{error}; trying again")));
                until = until.min(Instant::now() + GATHER_FOR);
            }
        }
    }
}

impl Reply {
    /// Only an answer that came after the request counts.
    fn to(before: &Row, after: Option<&Row>) -> Self {
        let unknown = |message: &str| (Answer::Unknown, message.to_owned());
        let (answer, message) = match after {
            None => unknown("the node is gone, or no longer selected"),
            Some(row) if row.state == Compliance::Unreadable => unknown("the node's annotations cannot be parsed"),
            Some(row) if row.is_asked => unknown("no answer came in time"),
            Some(Row { check: Some(it), .. }) if before.check.as_ref() != Some(it) => (it.answer, it.words.clone()),
            Some(_) => unknown("the request was not stored, or the package changed meanwhile"),
        };
        let version = before.wanted.clone().unwrap_or_default();
        Self { node: before.node.clone(), package: before.package.clone(), version, answer, message }
    }
}
