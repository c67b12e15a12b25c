//! Feeds the engine what the Go operator left, and carries out the takeover's writes to anything but Nodes.

use std::{collections::HashSet, sync::Arc, time::Duration};

use futures::{FutureExt, StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::{
    batch::v1::Job,
    core::v1::{ConfigMap, Pod},
};
use kube::{
    Api, ResourceExt,
    api::{ApiResource, DeleteParams, DynamicObject, ListParams, PartialObjectMeta, Patch, PatchParams},
    core::DeserializeGuard,
};
use nodewright_planner::{
    World,
    legacy::{
        Remembering,
        takeover::{Chore, GoJob, GoPod, Identity, Kind, chores},
    },
    observed::{RUN_LABEL, ResourceView, Slim},
    upkeep::CONFIG_LABEL,
};
use nodewright_types::{
    Skyhook,
    keys::{self, Prefix},
};
use tokio::{
    sync::oneshot,
    time::{sleep, timeout},
};
use tracing::{info, warn};

use super::{
    Engine,
    error::{CONFLICT, NOT_FOUND, unless},
    feeds::{Feed, Handlers, feed},
    pods::only,
    until,
};

const CHORES_AT_ONCE: usize = 4;
const REST: Duration = Duration::from_millis(200);
const RETRY: Duration = Duration::from_secs(5);

/// The engine plans nothing until each of these has been listed.
pub(crate) fn feeds(engine: &Arc<Engine>) -> [Feed; 4] {
    let (client, namespace) = (|| engine.clients.retrying.clone(), &engine.settings.namespace);
    let pods = |retain| Handlers::<Slim<GoPod>> {
        observe: |world, pod| world.observe_go_launch(pod.view.0),
        forget: |world, pod| world.forget_go_launch(&pod.view.0),
        retain,
    };
    let bare_pods = pods(|world, listed| retain(world, listed, Kind::Pod, true));
    let job_pods = pods(|world, listed| retain(world, listed, Kind::Pod, false));
    let jobs = Handlers::<Slim<GoJob>> {
        observe: |world, job| world.observe_go_launch(job.view.0),
        forget: |world, job| world.forget_go_launch(&job.view.0),
        retain: |world, listed| retain(world, listed, Kind::Job, false),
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

fn retain(world: &mut World, listed: &HashSet<String>, kind: Kind, has_legacy_label: bool) {
    let is_gone =
        |it: &Identity| (it.kind, it.has_legacy_label()) == (kind, has_legacy_label) && !listed.contains(&it.name);
    let gone: Vec<_> = world.go_launches().filter(|launch| is_gone(&launch.identity)).cloned().collect();
    gone.iter().for_each(|launch| world.forget_go_launch(launch));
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
    let (mut of_packages, mut of_nodes) = (Vec::new(), Vec::<PartialObjectMeta<ConfigMap>>::new());
    for prefix in Prefix::ALL {
        of_packages
            .extend(api.list(&ListParams::default().labels(&format!("{},!{CONFIG_LABEL}", prefix.name()))).await?);
        of_nodes.extend(api.list_metadata(&ListParams::default().labels(prefix.node_meta())).await?);
    }
    let of_packages = of_packages.iter().map(|it| (&it.metadata, it.data.as_ref()));
    engine.update(|world| world.list_go_config_maps(of_packages.chain(of_nodes.iter().map(|it| (&it.metadata, None)))));
    Ok(())
}

/// Returns whether any Skyhook still waits for its first twin.
async fn list_skyhooks(engine: &Engine) -> kube::Result<bool> {
    let api = Api::<DeserializeGuard<Skyhook>>::all(engine.clients.retrying.clone());
    let skyhooks = unless(&[NOT_FOUND], api.list(&ListParams::default()).await)?.into_iter().flatten();
    let is_awaited = |it: &Skyhook| it.metadata.deletion_timestamp.is_none() && !it.had_twin();
    let awaited = skyhooks.filter(|it| it.0.as_ref().map_or(true, is_awaited)).map(|it| it.name_any()).collect();
    Ok(engine.update(|world| world.await_twins(awaited)))
}

/// Does the chores as they come due. Never returns.
pub(crate) async fn tend(engine: &Engine) {
    loop {
        let chores = engine.read(|world| chores(world, Timestamp::now()));
        let outcomes = stream::iter(chores.due).map(|chore| carry_out(engine, chore)).buffer_unordered(CHORES_AT_ONCE);
        let has_failed = outcomes.fold(false, |has_failed, succeeded| async move { has_failed || !succeeded }).await;
        sleep(if has_failed { RETRY } else { REST }).await;
        if !has_failed {
            // Either way, it is time to look again.
            let _ = timeout(chores.wake_at.map_or(Duration::MAX, until), engine.leftovers_changed.notified()).await;
        }
    }
}

/// Returns whether it succeeded.
async fn carry_out(engine: &Engine, chore: Chore) -> bool {
    let (params, gone) = (PatchParams::default(), [NOT_FOUND, CONFLICT]);
    let (action, name, result) = match &chore {
        Chore::Annotate(name, patch) => {
            let api = Api::<Slim<ResourceView>>::all(engine.clients.retrying.clone());
            let result = unless(&gone, api.patch(name, &params, &Patch::Merge(patch)).await);
            let refresh = |stored: Slim<ResourceView>| engine.update(|world| world.refresh_resource(stored.view));
            ("annotate", &**name, result.map(|stored| stored.into_iter().for_each(refresh)))
        }
        Chore::Reparent(object, patch) => {
            let result = unless(&gone, api_of(engine, object).patch(&object.name, &params, &Patch::Merge(patch)).await);
            (
                "re-parent",
                &*object.name,
                result.map(|it| engine.update(|world| world.note_go_object(object, it.is_none()))),
            )
        }
        Chore::Delete(object) => {
            // A Job's default is to leave its pods behind.
            let params =
                DeleteParams { preconditions: only(&object.uid, None).preconditions, ..DeleteParams::background() };
            let result = unless(&gone, api_of(engine, object).delete(&object.name, &params).await);
            ("delete", &*object.name, result.map(|_| engine.update(|world| world.note_go_object(object, true))))
        }
    };
    match &result {
        Ok(()) => info!(action, name, "taking over from the Go operator"),
        Err(error) => warn!(action, name, %error, "a step of the takeover failed"),
    }
    result.is_ok()
}

fn api_of(engine: &Engine, object: &Identity) -> Api<DynamicObject> {
    let resource = match object.kind {
        Kind::Pod => ApiResource::erase::<Pod>(&()),
        Kind::Job => ApiResource::erase::<Job>(&()),
        Kind::ConfigMap => ApiResource::erase::<ConfigMap>(&()),
    };
    Api::namespaced_with(engine.clients.retrying.clone(), &engine.settings.namespace, &resource)
}
