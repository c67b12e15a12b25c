//! `status`: how far the rollouts are, once or live.

mod board;
mod layout;
mod screen;

use std::{
    io::{self, Write},
    process::ExitCode,
    sync::Arc,
    time::Duration,
};

use anyhow::{Result, ensure};
use board::Board;
use clap::Args;
use jiff::Timestamp;
use layout::Layout;
use nodewright_planner::{
    Cache, Settings, World,
    observed::{NodeView, NodeWrightView, PolicyView, Slim},
};
use screen::Screen;
use tokio::time::{Instant, sleep_until};

use crate::{
    arguments::{Global, object_name},
    cluster::{Cluster, Mirror, ProtectedPods, RequestError, Snapshot, add_protected, queries_in_use},
    output,
};

const MAX_NODES_SHOWN: usize = 20;
/// How soon a change is shown, and how often the ages are when nothing changes.
const AFTER_A_CHANGE: Duration = Duration::from_millis(200);
const WHEN_IDLE: Duration = Duration::from_secs(1);
const RELIST_PROTECTED_EVERY: Duration = Duration::from_secs(10);
/// Longer than the watchers wait between attempts, so that a warning lasts as long as its cause.
const WARNING_LASTS: Duration = Duration::from_secs(70);

#[derive(Args)]
pub struct Status {
    /// The NodeWright [default: all]
    #[arg(value_name = "NODEWRIGHT", value_parser = object_name)]
    name: Option<String>,

    /// Keep the view up to date
    #[arg(short, long)]
    watch: bool,

    /// Stop watching once everything shown is complete
    #[arg(long, requires = "watch")]
    until_complete: bool,
}

impl Status {
    pub async fn run(&self, global: &Global) -> Result<ExitCode> {
        let cluster = Cluster::with_node_wrights(&global.connection).await?;
        if self.watch {
            return self.follow(global, &cluster).await;
        }
        let mut cache = cluster.snapshot().await?.into_cache();
        self.check_exists(cache.world())?;
        match cluster.protected_pods(cache.world()).await {
            Ok(pods) => add_protected(cache.world_mut(), &pods),
            Err(error) => output::warn(error),
        }
        let now = Timestamp::now();
        let board = Board::of(cache, self.name.as_deref(), now);
        let layout = Layout {
            columns: screen::terminal_size().map(|(_, columns)| columns.into()),
            nodes: (!global.output.is_wide()).then_some(MAX_NODES_SHOWN),
        };
        global.output.print(&board, || writeln!(io::stdout(), "{}", layout.lines(&board, now).join("\n")))?;
        Ok(ExitCode::SUCCESS)
    }

    fn check_exists(&self, world: &World) -> Result<()> {
        let name = self.name.as_deref().unwrap_or_default();
        ensure!(self.name.is_none() || world.rollout(name).is_some(), "the cluster has no NodeWright \"{name}\"");
        Ok(())
    }

    async fn follow(&self, global: &Global, cluster: &Cluster) -> Result<ExitCode> {
        let mut feed = Feed::new(cluster).await;
        let mut screen = Screen::new(global.output);
        loop {
            let cache = feed.next().await?;
            self.check_exists(cache.world())?;
            let now = Timestamp::now();
            let board = Board::of(cache, self.name.as_deref(), now);
            let is_over = self.until_complete && board.is_complete();
            screen.show(board, feed.warning(), now)?;
            if is_over {
                return Ok(ExitCode::SUCCESS);
            }
        }
    }
}

/// The cluster as it changes.
struct Feed<'a> {
    cluster: &'a Cluster,
    settings: Arc<Settings>,
    resources: Mirror<Slim<NodeWrightView>>,
    policies: Mirror<Slim<PolicyView>>,
    nodes: Mirror<Slim<NodeView>>,
    protected: ProtectedPods,
    protected_at: Option<Instant>,
    trouble: Option<(Instant, String)>,
}

impl<'a> Feed<'a> {
    async fn new(cluster: &'a Cluster) -> Self {
        Self {
            cluster,
            settings: Arc::new(cluster.settings().await),
            resources: Mirror::new(cluster.api()),
            policies: Mirror::new(cluster.api()),
            nodes: Mirror::new(cluster.api()),
            protected: ProtectedPods::new(),
            protected_at: None,
            trouble: None,
        }
    }

    /// Each cache is built afresh, or the slots that its allocator grants would pile up in it.
    async fn next(&mut self) -> Result<Cache, RequestError> {
        let mut cache = loop {
            self.pause().await?;
            if let Some(snapshot) = self.snapshot() {
                break snapshot.into_cache();
            }
        };
        let is_new =
            self.trouble.is_none() && queries_in_use(cache.world()).any(|query| !self.protected.contains_key(query));
        if is_new || self.protected_at.is_none_or(|at| at.elapsed() >= RELIST_PROTECTED_EVERY) {
            match self.cluster.protected_pods(cache.world()).await {
                Ok(pods) => self.protected = pods,
                Err(error) => self.trouble = Some((Instant::now(), error.to_string())),
            }
            self.protected_at = Some(Instant::now());
        }
        add_protected(cache.world_mut(), &self.protected);
        Ok(cache)
    }

    /// Takes in changes until it is time for the next frame.
    async fn pause(&mut self) -> Result<(), RequestError> {
        let mut until = Instant::now() + WHEN_IDLE;
        loop {
            let changed = tokio::select! {
                changed = self.resources.changed() => changed,
                changed = self.policies.changed() => changed,
                changed = self.nodes.changed() => changed,
                () = sleep_until(until) => return Ok(()),
            };
            match changed {
                Ok(()) => self.trouble = None,
                // Before the first frame there is no view to keep up, and no place for a warning.
                Err(error) if error.is_refusal() || self.protected_at.is_none() => return Err(error),
                Err(error) => self.trouble = Some((Instant::now(), error.to_string())),
            }
            until = until.min(Instant::now() + AFTER_A_CHANGE);
        }
    }

    fn snapshot(&self) -> Option<Snapshot> {
        Some(Snapshot {
            settings: self.settings.clone(),
            node_wrights: self.resources.objects()?.iter().map(|it| it.view.clone()).collect(),
            policies: self.policies.objects()?.iter().map(|it| it.view.clone()).collect(),
            nodes: self.nodes.objects()?.iter().map(|it| it.view.clone()).collect(),
        })
    }

    fn warning(&self) -> Option<&str> {
        self.trouble.as_ref().filter(|(at, _)| at.elapsed() < WARNING_LASTS).map(|(_, warning)| warning.as_str())
    }
}
