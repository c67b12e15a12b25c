//! Feeds the engine what the Go operator left.

use std::{collections::HashSet, sync::Arc, time::Duration};

use futures::FutureExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, ResourceExt, api::ListParams, core::DeserializeGuard};
use nodewright_planner::{
    Cache,
    legacy::{
        Remembering,
        takeover::{GoJob, GoObject, GoObjectKind, GoPod},
    },
    observed::{RUN_LABEL, Slim},
    owned::CONFIG_LABEL,
};
use nodewright_types::{
    Skyhook,
    keys::{self, Prefix},
};
use tokio::{sync::oneshot, time::sleep};
use tracing::warn;

use super::{
    Engine,
    error::{NOT_FOUND, unless},
    feeds::{Feed, Handlers, feed},
};

const RETRY: Duration = Duration::from_secs(5);

/// The engine plans nothing until each of these has been listed.
pub(crate) fn feeds(engine: &Arc<Engine>) -> [Feed; 4] {
    let (client, namespace) = (|| engine.clients.retrying.clone(), &engine.settings.namespace);
    let pods = |retain| Handlers::<Slim<GoPod>> {
        observe: |cache, pod| cache.observe_go_run(pod.view.0),
        forget: |cache, pod| cache.forget_go_run(&pod.view.0),
        retain,
    };
    let bare_pods = pods(|cache, listed| retain(cache, listed, GoObjectKind::Pod, true));
    let job_pods = pods(|cache, listed| retain(cache, listed, GoObjectKind::Pod, false));
    let jobs = Handlers::<Slim<GoJob>> {
        observe: |cache, job| cache.observe_go_run(job.view.0),
        forget: |cache, job| cache.forget_go_run(&job.view.0),
        retain: |cache, listed| retain(cache, listed, GoObjectKind::Job, false),
    };
    let current = format!("{},!{},!{RUN_LABEL}", keys::NAME, keys::legacy::NAME);
    let (is_listed, listed) = oneshot::channel();
    [
        feed(engine, Api::namespaced(client(), namespace), keys::legacy::NAME, bare_pods),
        feed(engine, Api::namespaced(client(), namespace), &current, job_pods),
        feed(engine, Api::namespaced(client(), namespace), &current, jobs),
        Feed { run: list(engine.clone(), is_listed).boxed(), listed },
    ]
}

fn retain(cache: &mut Cache, listed: &HashSet<String>, kind: GoObjectKind, has_legacy_label: bool) {
    let is_gone =
        |it: &GoObject| (it.kind, it.has_legacy_label()) == (kind, has_legacy_label) && !listed.contains(&it.name);
    let gone: Vec<_> = cache.takeover().runs().filter(|run| is_gone(&run.object)).cloned().collect();
    gone.iter().for_each(|run| cache.forget_go_run(run));
}

/// Reads the ConfigMaps once, and the Skyhooks until each has a twin.
async fn list(engine: Arc<Engine>, is_listed: oneshot::Sender<()>) {
    while let Err(error) = list_config_maps(&engine).await {
        warn!(%error, "cannot list the Go operator's ConfigMaps");
        sleep(RETRY).await;
    }
    let mut is_listed = Some(is_listed);
    loop {
        match list_skyhooks(&engine).await {
            Ok(is_awaited) => {
                is_listed.take().map(|is_listed| is_listed.send(()));
                if !is_awaited {
                    return;
                }
            }
            Err(error) => warn!(%error, "cannot list the Skyhooks"),
        }
        sleep(RETRY).await;
    }
}

async fn list_config_maps(engine: &Engine) -> kube::Result<()> {
    let api = Api::<ConfigMap>::namespaced(engine.clients.retrying.clone(), &engine.settings.namespace);
    let mut all = Vec::new();
    for prefix in Prefix::ALL {
        all.extend(api.list(&ListParams::default().labels(&format!("{},!{CONFIG_LABEL}", prefix.name()))).await?);
        let of_nodes = api.list_metadata(&ListParams::default().labels(prefix.node_meta())).await?;
        all.extend(of_nodes.into_iter().map(|it| ConfigMap { metadata: it.metadata, ..ConfigMap::default() }));
    }
    engine.update(|cache| cache.list_go_config_maps(all));
    Ok(())
}

/// Returns whether any Skyhook still waits for its first twin.
async fn list_skyhooks(engine: &Engine) -> kube::Result<bool> {
    let api = Api::<DeserializeGuard<Skyhook>>::all(engine.clients.retrying.clone());
    let skyhooks = unless(&[NOT_FOUND], api.list(&ListParams::default()).await)?.into_iter().flatten();
    let is_awaited = |it: &Skyhook| it.metadata.deletion_timestamp.is_none() && !it.had_twin();
    let awaited = skyhooks.filter(|it| it.0.as_ref().map_or(true, is_awaited)).map(|it| it.name_any()).collect();
    Ok(engine.update(|cache| cache.await_twins(awaited)))
}
