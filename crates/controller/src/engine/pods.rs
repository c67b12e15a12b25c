//! Creating, stopping and clearing away package Pods.

use std::time::Duration;

use futures::{StreamExt, stream};
use jiff::Timestamp;
use kube::{
    Api,
    api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions},
    core::Request,
};
use nodewright_planner::{
    World,
    node::{Launch, PodRef},
    observed::{Name, PackagePod, Slim},
};
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::{
    Engine,
    error::{CONFLICT, Context, NOT_FOUND, RequestError, refusal, unless},
    until,
};

const SWEEP_REST: Duration = Duration::from_secs(2);
const SWEEPS_AT_ONCE: usize = 4;

pub(super) async fn create(engine: &Engine, node: &Name, Launch { run, pod }: &Launch) -> Result<(), RequestError> {
    let name = pod.metadata.name.as_deref().unwrap_or_default();
    // Built by hand so that the reply is decoded into the slim type.
    let send = async {
        let body = serde_json::to_vec(pod).map_err(kube::Error::SerdeError)?;
        let request = Request::new(pods(engine).resource_url()).create(&PostParams::default(), body);
        engine.clients.retrying.request::<PackagePod>(request.map_err(kube::Error::BuildRequest)?).await
    };
    let lists = engine.read(World::pod_lists);
    let result = unless(&[CONFLICT], send.await);
    if let Some(cause) = refusal(&result) {
        tracing::warn!(%node, pod = name, cause, "the API server refused a package pod");
        engine.update(|world| world.note_pod_refused(node, *run, cause));
    } else if let Some(created) = result.to("create pod", name)? {
        tracing::debug!(%node, pod = name, "created a package pod");
        take_reply(engine, created, lists);
    }
    Ok(())
}

pub(super) async fn stop(engine: &Engine, PodRef { name, uid }: &PodRef) -> Result<(), RequestError> {
    let patch = Patch::Merge(json!({"metadata": {"uid": uid}, "spec": {"activeDeadlineSeconds": 1}}));
    let lists = engine.read(World::pod_lists);
    let result = pods(engine).patch(name, &PatchParams::default(), &patch).await;
    if let Some(stopped) = unless(&[NOT_FOUND, CONFLICT], result).to("stop pod", name)? {
        take_reply(engine, stopped.view, lists);
    }
    Ok(())
}

fn take_reply(engine: &Engine, pod: PackagePod, lists_at_request: u64) {
    engine.update(|world| {
        if world.pod_lists() == lists_at_request {
            world.refresh_pod(pod);
        }
    });
}

pub(super) async fn delete(
    engine: &Engine,
    node: &str,
    PodRef { name, uid }: &PodRef,
    grace: Option<u32>,
) -> Result<(), RequestError> {
    unless(&[NOT_FOUND, CONFLICT], pods(engine).delete(name, &only(uid, grace)).await).to("delete pod", name)?;
    engine.update(|world| world.note_pod_deleted(node, uid));
    Ok(())
}

/// Deletes the very pod that was planned for, and not a successor of the same name.
pub(crate) fn only(uid: &str, grace_period_seconds: Option<u32>) -> DeleteParams {
    let preconditions = Some(Preconditions { uid: Some(uid.to_owned()), resource_version: None });
    DeleteParams { preconditions, grace_period_seconds, ..DeleteParams::default() }
}

/// Deletes finished Pods as they expire.
pub(super) async fn sweep(engine: &Engine) {
    loop {
        let (expired, next) = engine.read(|world| {
            let expired = world.expired_pods(Timestamp::now());
            (expired.pods.iter().map(|pod| (pod.node.clone(), PodRef::from(*pod))).collect::<Vec<_>>(), expired.next)
        });
        let is_idle = expired.is_empty();
        let deletions = stream::iter(expired).for_each_concurrent(SWEEPS_AT_ONCE, |(node, pod)| async move {
            // Nothing of it runs, or no kubelet is left to say so.
            if let Err(error) = delete(engine, &node, &pod, Some(0)).await {
                tracing::warn!(%error, "cannot clear away a finished pod");
            }
        });
        deletions.await;
        sleep(SWEEP_REST).await;
        if is_idle {
            // Either way, it is time to look again.
            let _ = timeout(next.map_or(Duration::MAX, until), engine.pods_changed.notified()).await;
        }
    }
}

fn pods(engine: &Engine) -> Api<Slim<PackagePod>> {
    Api::namespaced(engine.clients.retrying.clone(), &engine.settings.namespace)
}
