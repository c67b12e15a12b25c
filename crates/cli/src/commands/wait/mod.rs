//! `wait`: the readiness gate for deployment pipelines.

mod gate;
mod threshold;

use std::{collections::BTreeSet, io, process::ExitCode, time::Duration};

use anyhow::{Context, Result};
use clap::Args;
use gate::{Finding, Gate, Rollout, SELECTS_NO_NODE};
use k8s_openapi::api::core::v1::Taint;
use nodewright_planner::Settings;
use nodewright_types::{NodeWright, Skyhook, taint};
use serde::Serialize;
use threshold::Threshold;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use crate::{
    arguments::{Global, duration, object_name},
    cluster::{Cluster, Mirror, Node, Object, RequestError, Served},
    output::{self, say},
};

const COULD_NOT_TELL: u8 = 2;
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// How often to look for an operator that is being installed or upgraded meanwhile.
const REDISCOVER_EVERY: Duration = Duration::from_secs(5);
/// How long one look at the cluster may take, even when the timeout is nearer.
const ONE_LOOK: Duration = Duration::from_secs(20);
const MAX_NODES_SHOWN: usize = 20;

#[derive(Args)]
pub struct Wait {
    /// The NodeWrights to wait for [default: all, of which there must be one]
    #[arg(value_name = "NODEWRIGHT", value_parser = object_name)]
    names: Vec<String>,

    /// How long to wait; 0 looks once
    #[arg(long, default_value = "30m", value_name = "DURATION", value_parser = duration)]
    timeout: Duration,

    /// For how long everything must stay ready
    #[arg(long, default_value = "2s", value_name = "DURATION", value_parser = duration)]
    stable_for: Duration,

    /// How many of each one's nodes must be ready, such as 70 or 98% [default: all]
    #[arg(long, value_name = "COUNT|PERCENT")]
    nodes: Option<Threshold>,

    /// Let a named NodeWright pass although it selects no node
    #[arg(long)]
    allow_empty: bool,
}

/// What to read, and which taints hold workloads off.
#[derive(PartialEq)]
struct Installation {
    served: Served,
    taints: Vec<Taint>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
enum Outcome {
    Ready,
    Timeout,
    Error,
}

#[derive(Serialize)]
struct Verdict {
    ready: bool,
    outcome: Outcome,
    #[serde(skip_serializing_if = "Option::is_none")]
    kind: Option<String>,
    /// What no single resource accounts for.
    #[serde(skip_serializing_if = "Option::is_none")]
    message: Option<String>,
    resources: Vec<Finding>,
}

impl Wait {
    pub async fn run(&self, global: &Global) -> Result<ExitCode> {
        let verdict = self.verdict(global).await;
        let verdict = verdict.unwrap_or_else(|error| Verdict::without_resources(Outcome::Error, format!("{error:#}")));
        global.output.print(&verdict, || verdict.print(global.output.is_wide()))?;
        Ok(match verdict.outcome {
            Outcome::Ready => ExitCode::SUCCESS,
            Outcome::Timeout => ExitCode::FAILURE,
            Outcome::Error => ExitCode::from(COULD_NOT_TELL),
        })
    }

    async fn verdict(&self, global: &Global) -> Result<Verdict> {
        let deadline = Instant::now() + self.timeout;
        let cluster = Cluster::connect(&global.connection).await?;
        let mut last_warning = String::new();
        loop {
            match self.attempt(&cluster, deadline).await {
                Ok(Some(verdict)) => return Ok(verdict),
                Ok(None) => {}
                Err(error) => {
                    let may_pass = error.downcast_ref::<RequestError>().is_some_and(|error| !error.is_refusal());
                    if !may_pass || Instant::now() >= deadline {
                        return Err(error);
                    }
                    let warning = format!("{error}; trying again");
                    if warning != last_warning {
                        output::warn(&warning);
                        last_warning = warning;
                    }
                }
            }
            sleep(RETRY_AFTER).await;
        }
    }

    /// `None` asks for another attempt.
    async fn attempt(&self, cluster: &Cluster, deadline: Instant) -> Result<Option<Verdict>> {
        let installation = Installation::find(cluster, deadline).await?;
        match installation.served {
            Served::NodeWrights => self.watch::<NodeWright>(cluster, &installation, deadline).await,
            Served::Skyhooks => self.watch::<Skyhook>(cluster, &installation, deadline).await,
            Served::Neither => Ok((Instant::now() >= deadline).then(|| {
                Verdict::without_resources(
                    Outcome::Timeout,
                    "the cluster serves neither NodeWrights nor Skyhooks".into(),
                )
            })),
        }
    }

    /// Watches rather than polls, so that the briefest relapse starts the stable period again.
    async fn watch<K>(
        &self,
        cluster: &Cluster,
        installation: &Installation,
        deadline: Instant,
    ) -> Result<Option<Verdict>>
    where
        K: Object,
        for<'a> &'a K: Into<Rollout<'a>>,
    {
        let (mut rollouts, mut nodes) = (Mirror::<K>::new(cluster.api()), Mirror::<Node>::new(cluster.api()));
        let (mut open_since, mut told_empty) = (None, BTreeSet::new());
        let mut next_discovery = Instant::now() + REDISCOVER_EVERY;
        let mut last_look = Instant::now();
        loop {
            let now = Instant::now();
            let is_current = !rollouts.is_behind() && !nodes.is_behind();
            let objects = if is_current { rollouts.objects().zip(nodes.objects()) } else { None };
            let gate = objects.as_ref().map(|(rollouts, nodes)| Gate {
                names: &self.names,
                rollouts: rollouts.iter().map(|rollout| (&**rollout).into()).collect(),
                nodes: nodes.iter().map(|node| &node.view).collect(),
                taints: &installation.taints,
                threshold: self.nodes,
                // Among all of a cluster's NodeWrights, one for a pool that is scaled to zero is no mistake.
                allows_empty: self.allow_empty || self.names.is_empty(),
            });
            open_since = gate.as_ref().is_some_and(Gate::is_open).then(|| open_since.unwrap_or(now));
            // A stable period that has begun by the deadline may run to its end.
            let decided_at = match (&gate, open_since) {
                (_, Some(since)) => since + self.stable_for,
                (Some(_), None) => deadline,
                (None, None) => deadline.max(last_look + ONE_LOOK),
            };
            if gate.is_some() {
                last_look = now;
            }
            if now >= decided_at.min(next_discovery) && gate.is_some() {
                if Installation::find(cluster, deadline).await? != *installation {
                    return Ok(None);
                }
                next_discovery = Instant::now() + REDISCOVER_EVERY;
            }
            if now >= decided_at {
                let gate =
                    gate.with_context(|| format!("the cluster did not list its {} and nodes", K::plural(&())))?;
                return Ok(Some(Verdict::of(&gate, &K::kind(&()))));
            }
            // Its nodes may yet come, but a typing mistake should not take the whole timeout to show.
            for name in gate.iter().flat_map(Gate::empty).filter(|name| told_empty.insert((*name).to_owned())) {
                output::warn(format_args!("waiting for {} \"{name}\": {SELECTS_NO_NODE}", K::kind(&())));
            }
            let wake = if gate.is_some() { decided_at.min(next_discovery) } else { decided_at };
            tokio::select! {
                biased;
                changed = rollouts.changed() => changed?,
                changed = nodes.changed() => changed?,
                () = sleep_until(wake) => {}
            }
        }
    }
}

impl Installation {
    async fn find(cluster: &Cluster, deadline: Instant) -> Result<Self> {
        let requests = async { tokio::try_join!(cluster.served(), cluster.operators()) };
        let answers = timeout_at(deadline.max(Instant::now() + ONE_LOOK), requests).await;
        let (served, operators) = answers.ok().context("the cluster did not answer")??;
        // While a rename leaves two Deployments, the taint of either counts.
        let mut taints = operators.iter().map(|it| it.runtime_required_taint()).collect::<Result<Vec<_>>>()?;
        taints.extend(operators.is_empty().then(|| Settings::default().runtime_required_taint));
        taints.push(taint::legacy_runtime_required());
        Ok(Self { served, taints })
    }
}

impl Verdict {
    fn of(gate: &Gate, kind: &str) -> Self {
        let (ready, resources) = (gate.is_open(), gate.findings());
        Self {
            ready,
            outcome: if ready { Outcome::Ready } else { Outcome::Timeout },
            kind: Some(kind.to_owned()),
            message: resources.is_empty().then(|| format!("the cluster has no {kind}")),
            resources,
        }
    }

    fn without_resources(outcome: Outcome, message: String) -> Self {
        Self { ready: false, outcome, kind: None, message: Some(message), resources: Vec::new() }
    }

    fn print(&self, every_node: bool) -> io::Result<()> {
        let kind = self.kind.as_deref().unwrap_or_default();
        for Finding { name, selected, reason, nodes, .. } in &self.resources {
            match reason {
                None if *selected == 0 => say!("{kind} \"{name}\" is ready, but selects no node")?,
                None if !nodes.is_empty() => {
                    say!("{kind} \"{name}\" is ready, but for {} of its {selected} nodes", nodes.len())?
                }
                None => say!("{kind} \"{name}\" is ready")?,
                Some(reason) => say!("{kind} \"{name}\" is not ready: {reason}")?,
            }
            let shown = if every_node { nodes.len() } else { nodes.len().min(MAX_NODES_SHOWN) };
            nodes[..shown].iter().try_for_each(|node| say!("  {}: {}", node.name, node.reason))?;
            if shown < nodes.len() {
                say!("  and {} more, which -o wide lists", nodes.len() - shown)?;
            }
        }
        let message = self.message.as_ref().map(|message| format!(": {message}")).unwrap_or_default();
        match self.outcome {
            Outcome::Ready => {}
            Outcome::Timeout => output::note(format_args!("Error: timed out{message}")),
            Outcome::Error => output::note(format_args!("Error: cannot tell whether the nodes are ready{message}")),
        }
        Ok(())
    }
}
