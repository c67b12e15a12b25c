//! `plan`: what applying files would make the operator do. It only reads.

mod packages;
mod print;
mod proposal;

use std::process::ExitCode;

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, api::ListParams};
use nodewright_planner::{
    Cache, World,
    forecast::{DisruptionBudget, Forecast, Outlook, forecast},
    observed::{PackagePod, Slim, Workload},
    unmatched::Unmatched,
    work::Need,
    world::Rollout,
};
use nodewright_types::keys::{self, Prefix};
use proposal::Action;
use serde::Serialize;
use serde_json::json;

use super::validate::findings;
use crate::{
    arguments::Global,
    cluster::{Cluster, RequestError},
    manifest::{Files, Manifest},
    output,
};

/// One NodeWright's part of the plan.
#[derive(Serialize)]
struct Entry {
    name: String,
    /// `None` for one that is not in the files, and has work left all the same.
    action: Option<Action>,
    drains: usize,
    reboots: usize,
    evictions: usize,
    /// What in its spec matches no node.
    warnings: Vec<String>,
    #[serde(flatten)]
    forecast: Forecast,
}

pub async fn run(global: &Global, files: &Files) -> Result<ExitCode> {
    let mut manifests = files.read()?;
    if manifests.iter().any(|manifest| !manifest.report.is_valid()) {
        admit(&manifests)?;
    }
    let cluster = Cluster::with_node_wrights(&global.connection).await?;
    let ownership = try_join_all(manifests.iter().map(|manifest| proposal::check_ownership(&cluster, manifest)));
    let (mut snapshot, _) = tokio::try_join!(async { Ok(cluster.snapshot().await?) }, ownership)?;
    let by_package_policy = packages::judge(&cluster, &snapshot.node_wrights, &manifests).await?;
    let actions = proposal::apply(&mut snapshot, &mut manifests)?;
    manifests.iter_mut().zip(by_package_policy).for_each(|(manifest, report)| manifest.add_findings(report));
    admit(&manifests)?;

    let mut cache = snapshot.into_cache();
    add_inherited_configs(&cluster, &mut cache).await?;
    let (package_pods, (workloads, budgets)) =
        tokio::try_join!(package_pods(&cluster, cache.world()), workloads(&cluster, cache.world()))?;
    package_pods.into_iter().for_each(|pod| cache.world_mut().observe_pod(pod.view));
    let world = cache.world();
    let order: Vec<_> = world.rollouts().iter().map(|it| (it.name().to_owned(), mismatches(world, it))).collect();
    let Outlook { mut node_wrights, total } = forecast(cache, workloads, &budgets, Timestamp::now())?;
    let entry = |(name, warnings): (String, Vec<String>)| {
        let forecast = node_wrights.remove(&name)?;
        let action = actions.iter().rfind(|(applied, _)| *applied == name).map(|(_, action)| *action);
        let (drains, reboots, evictions) = (forecast.drains(), forecast.reboots(), forecast.evictions());
        (action.is_some() || !forecast.nodes.is_empty()).then_some(Entry {
            name,
            action,
            drains,
            reboots,
            evictions,
            warnings,
            forecast,
        })
    };
    let entries: Vec<_> = order.into_iter().filter_map(entry).collect();
    let plan = json!({"nodeWrights": entries, "total": total});
    global.output.print(&plan, || print::plan(&entries, total, global.output.is_wide()))?;
    Ok(ExitCode::SUCCESS)
}

fn mismatches(world: &World, rollout: &Rollout) -> Vec<String> {
    let mut nodes = rollout.members().filter_map(|(name, _)| world.node(name)).peekable();
    if nodes.peek().is_none() {
        return vec!["spec.nodeSelectors: no node matches".to_owned()];
    }
    Unmatched::among(&rollout.desired.spec, nodes).warnings()
}

fn admit(manifests: &[Manifest]) -> Result<()> {
    manifests.iter().flat_map(findings).for_each(output::note);
    ensure!(
        manifests.iter().all(|manifest| manifest.report.is_valid()),
        "the cluster would refuse this, for the errors above"
    );
    Ok(())
}

/// The Go operator kept a package's config in a ConfigMap alone. Without that, an edit would look like no change.
async fn add_inherited_configs(cluster: &Cluster, cache: &mut Cache) -> Result<(), RequestError> {
    if !cache.takeover().is_unadopted(cache.world()) {
        return Ok(());
    }
    output::warn("the Go operator was the last to work on some nodes; this plan holds once this operator replaces it");
    let api = Api::<ConfigMap>::namespaced(cluster.client.clone(), &cache.world().settings.namespace);
    let list = |prefix: Prefix| cluster.list(&api, ListParams::default().labels(prefix.name()));
    let config_maps = try_join_all(Prefix::ALL.map(list)).await?;
    cache.list_go_config_maps(config_maps.into_iter().flatten());
    Ok(())
}

/// The ones that still run, and the failed ones, whose absence would ask for a retry.
async fn package_pods(cluster: &Cluster, world: &World) -> Result<Vec<Slim<PackagePod>>, RequestError> {
    let api = Api::namespaced(cluster.client.clone(), &world.settings.namespace);
    cluster.cached(&api, ListParams::default().labels(keys::NAME).fields("status.phase!=Succeeded")).await
}

/// Every pod in the cluster is a lot to ask for, so only a plan with a drain in it does.
async fn workloads(cluster: &Cluster, world: &World) -> Result<(Vec<Workload>, Vec<DisruptionBudget>), RequestError> {
    if world
        .rollouts()
        .iter()
        .flat_map(|rollout| rollout.members())
        .all(|(_, summary)| summary.work.need != Need::Drain)
    {
        return Ok(Default::default());
    }
    let (pods, budgets) =
        tokio::try_join!(cluster.views(ListParams::default().fields(Workload::UNFINISHED)), cluster.all())?;
    Ok((pods, budgets.into_iter().filter_map(DisruptionBudget::if_exhausted).collect()))
}
