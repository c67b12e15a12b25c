//! `package logs`.

use std::{cmp::Reverse, pin::pin, process::ExitCode};

use anyhow::{Context, Result};
use clap::Args;
use futures::{AsyncBufReadExt, AsyncReadExt, StreamExt, stream};
use k8s_openapi::api::core::v1::{ContainerStatus, Pod};
use kube::{
    Api, ResourceExt,
    api::{ListParams, LogParams},
};
use nodewright_planner::observed::PackageAnnotation;
use nodewright_types::{Stage, keys, names};

use crate::{
    arguments::{Global, Owner, stage_among},
    cluster::Cluster,
    output::{self, say},
    selection::matching,
};

/// A longer line is printed in pieces.
const MAX_LINE_BYTES: u64 = 1 << 20;
const MAX_FOLLOWED: usize = 32;

#[derive(Args)]
pub struct Logs {
    /// The package's name
    package: String,

    #[command(flatten)]
    owner: Owner,

    /// A node's name, or a regular expression for whole names
    #[arg(long)]
    node: Option<String>,

    /// Only this stage
    #[arg(long, value_parser = stage_among(&Stage::ALL))]
    stage: Option<Stage>,

    /// Go on printing what the running steps write
    #[arg(short, long)]
    follow: bool,

    /// How many lines to show from the end of each log; -1 is all
    #[arg(long, default_value_t = -1, allow_negative_numbers = true, value_name = "LINES")]
    tail: i64,
}

/// One container's log.
struct Source<'a> {
    pod: &'a Pod,
    container: &'a ContainerStatus,
}

fn node_of(pod: &Pod) -> &str {
    pod.spec.as_ref().and_then(|spec| spec.node_name.as_deref()).unwrap_or_default()
}

impl Logs {
    pub async fn run(&self, global: &Global) -> Result<ExitCode> {
        let cluster = Cluster::with_node_wrights(&global.connection).await?;
        let namespace = cluster.settings().await.namespace;
        let api = Api::<Pod>::namespaced(cluster.client.clone(), &namespace);
        let pods = self.pods(&cluster, &api).await?;
        let sources: Vec<_> = pods.iter().flat_map(|pod| self.sources(pod)).collect();
        if sources.is_empty() {
            let Self { package, owner: Owner { resource }, .. } = self;
            say!("No logs of package \"{package}\" of NodeWright \"{resource}\" match in namespace \"{namespace}\"")?;
        }

        // What is still being written comes last and side by side, or one step would hide all the others.
        let (live, ended): (Vec<_>, Vec<_>) = sources.iter().partition(|it| self.follow && it.is_running());
        let interleaved = live.len() > 1;
        let ended = stream::iter(ended).then(|source| self.print(&cluster, &api, source, false));
        let live = stream::iter(live).map(|source| self.print(&cluster, &api, source, interleaved));
        let mut results = pin!(ended.chain(live.buffer_unordered(MAX_FOLLOWED)));
        let mut code = ExitCode::SUCCESS;
        while let Some(result) = results.next().await {
            match result {
                Err(error) if output::is_closed_pipe(&error) => return Err(error),
                Err(error) => {
                    output::note(format_args!("Error: {error:#}"));
                    code = ExitCode::FAILURE;
                }
                Ok(()) => {}
            }
        }
        Ok(code)
    }

    /// Newest first.
    async fn pods(&self, cluster: &Cluster, api: &Api<Pod>) -> Result<Vec<Pod>> {
        let labelled = ListParams::default().labels(&format!("{}={}", keys::NAME, self.owner.resource));
        let mut pods = cluster.list(api, labelled).await?;
        // By the annotation: the label's `<name>-<version>` cannot tell `gpu` from `gpu-driver`.
        pods.retain(|pod| {
            let package = pod.annotations().get(keys::PACKAGE).and_then(|it| serde_json::from_str(it).ok());
            package.is_some_and(|package: PackageAnnotation| package.name == self.package)
        });
        if let Some(pattern) = &self.node {
            let nodes = matching(pattern, pods.iter().map(node_of))?;
            pods.retain(|pod| nodes.contains(node_of(pod)));
        }
        pods.sort_by_key(|pod| Reverse(pod.creation_timestamp()));
        Ok(pods)
    }

    /// The steps that have started, and the one that the pod is stuck before.
    fn sources<'a>(&self, pod: &'a Pod) -> Vec<Source<'a>> {
        let statuses = pod.status.iter().flat_map(|it| [&it.init_container_statuses, &it.container_statuses]);
        let mut sources = Vec::new();
        for container in statuses.flatten().flatten() {
            let source = Source { pod, container };
            let ends_here = source.waiting().is_some() || source.exit_code().is_some_and(|code| code != 0);
            let is_copy = container.name == names::init_container(&self.package);
            if self.wants(&source) && (ends_here || !is_copy) && container.name != "pause" {
                sources.push(source);
            }
            if ends_here {
                break;
            }
        }
        sources
    }

    fn wants(&self, Source { pod, container }: &Source) -> bool {
        self.stage.is_none_or(|stage| match container.name.as_str() {
            names::INTERRUPT_CONTAINER => pod.labels().get(keys::STAGE).is_some_and(|label| label == stage.as_str()),
            name => {
                name == names::stage_container(&self.package, stage)
                    || name == names::check_container(&self.package, stage)
            }
        })
    }

    async fn print(&self, cluster: &Cluster, api: &Api<Pod>, source: &Source<'_>, interleaved: bool) -> Result<()> {
        let (pod, container, node) = (source.pod.name_any(), &source.container.name, node_of(source.pod));
        let outcome = source.exit_code().map(|code| format!(" (exit {code})")).unwrap_or_default();
        say!("==> Pod: {pod}, Container: {container}{outcome}, Node: {node} <==")?;
        if let Some(reason) = source.waiting() {
            return Ok(say!("(no logs available: {reason})")?);
        }
        let params = LogParams {
            container: Some(container.clone()),
            follow: self.follow,
            tail_lines: (self.tail >= 0).then_some(self.tail),
            ..LogParams::default()
        };
        let action = format!("read the log of {pod}/{container}");
        let mut log = pin!(cluster.request(&action, api.log_stream(&pod, &params)).await?);
        let prefix = if interleaved { format!("[{node}] ") } else { String::new() };
        let mut bytes = Vec::new();
        loop {
            bytes.clear();
            let read = log.as_mut().take(MAX_LINE_BYTES).read_until(b'\n', &mut bytes).await;
            if read.with_context(|| format!("cannot {action}"))? == 0 {
                return Ok(());
            }
            let line = String::from_utf8_lossy(&bytes);
            let line = format!("{prefix}{}", console::strip_ansi_codes(line.trim_end_matches(['\r', '\n'])));
            output::fields(line.split('\t'))?;
        }
    }
}

impl Source<'_> {
    fn is_running(&self) -> bool {
        self.container.state.as_ref().is_some_and(|state| state.running.is_some())
    }

    fn exit_code(&self) -> Option<i32> {
        Some(self.container.state.as_ref()?.terminated.as_ref()?.exit_code)
    }

    /// Why it has never run. One that waits to be restarted does have a log.
    fn waiting(&self) -> Option<String> {
        let has_run = self.container.last_state.as_ref().is_some_and(|state| state.terminated.is_some());
        let waiting = self.container.state.as_ref()?.waiting.as_ref().filter(|_| !has_run)?;
        Some([&waiting.reason, &waiting.message].into_iter().flatten().cloned().collect::<Vec<_>>().join(" - "))
    }
}
