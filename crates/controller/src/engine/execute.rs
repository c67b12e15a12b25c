//! Drives the planner's reconcile step against the API server. All of the engine's reads and writes are made here.

use std::sync::Arc;

use futures::{StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::{
    batch::v1::Job,
    core::v1::{ConfigMap, Pod},
};
use kube::{
    Api,
    api::{ApiResource, DeleteParams, DynamicObject, EvictParams, Patch, PatchParams, PostParams, Preconditions},
};
use nodewright_planner::{
    legacy::takeover::{GoObject, GoObjectKind, TakeoverWrite},
    node::{Eviction, Timing},
    observed::{NodeView, NodeWrightView, PackagePod, Slim, is_older},
    patch::NodePatch,
    reconcile::{ApiError, Reconcile, Request, Response, Step},
};
use nodewright_types::keys;
use serde_json::json;
use tracing::{debug, info, warn};

use super::{Engine, queue::Reconciled, until, workloads};
use crate::metrics;

const REQUESTS_AT_ONCE: usize = 16;

pub(super) async fn run(engine: &Arc<Engine>, mut reconcile: Reconcile) -> Reconciled {
    let mut replies = Vec::new();
    loop {
        // A step that has no reply to take in changes nothing that another task waits for.
        let step = match replies.is_empty() {
            true => reconcile.step(&mut engine.cache.lock(), replies, Timestamp::now()),
            false => engine.update(|cache| reconcile.step(cache, replies, Timestamp::now())),
        };
        let requests = match step {
            Step::Send(requests) => requests,
            Step::Done(again) => return Ok(again.map(until)),
            Step::Failed(error) => return Err(error),
        };
        let answer = |request| async move {
            let reply = send(engine, &request).await.map_err(describe);
            (request, reply)
        };
        replies = stream::iter(requests).map(answer).buffer_unordered(REQUESTS_AT_ONCE).collect().await;
    }
}

async fn send(engine: &Arc<Engine>, request: &Request) -> kube::Result<Response> {
    let (client, namespace) = (engine.clients.retrying.clone(), &engine.settings.namespace);
    let node_wrights = || Api::<Slim<NodeWrightView>>::all(client.clone());
    let pods = || Api::<Slim<PackagePod>>::namespaced(client.clone(), namespace);
    let config_maps = || Api::<ConfigMap>::namespaced(client.clone(), namespace);
    let node_wright = |stored: Slim<NodeWrightView>| Response::NodeWright(stored.view.into());
    let params = PatchParams::default();
    match request {
        Request::GetNode { name, .. } => return get_node(engine, name).await,
        Request::PatchNode { name, patch } => return patch_node(engine, name, patch).await,
        Request::ListPods { node, resource_version } => {
            return workloads::list(engine, node, resource_version).await.map(Response::Workloads);
        }
        Request::WatchPods { node, known: Some(known) } => engine.workloads.start(engine, node, known.clone()),
        Request::WatchPods { node, known: None } => engine.workloads.stop(node),
        Request::CreatePod { node, new } => {
            // Built by hand so that the reply is decoded into the slim type.
            let body = serde_json::to_vec(&new.pod).map_err(kube::Error::SerdeError)?;
            let create = kube::core::Request::new(pods().resource_url()).create(&PostParams::default(), body);
            let pod = new.pod.metadata.name.as_deref();
            let created = client.request(create.map_err(kube::Error::BuildRequest)?).await;
            match &created {
                Ok(_) => debug!(%node, pod, "created a package pod"),
                Err(error) => warn!(%node, pod, %error, "cannot create a package pod"),
            }
            return created.map(Response::Pod);
        }
        Request::StopPod(pod) => {
            let patch = Patch::Merge(json!({"metadata": {"uid": pod.uid}, "spec": {"activeDeadlineSeconds": 1}}));
            return pods().patch(&pod.name, &params, &patch).await.map(|pod| Response::Pod(pod.view.into()));
        }
        Request::DeletePod { pod, at_once } => {
            // kube would build a tree of values from a reply that nobody reads.
            let request = kube::core::Request::new(pods().resource_url());
            let request = request.delete(&pod.name, &only(&pod.uid, at_once.then_some(0)));
            client.request_text(request.map_err(kube::Error::BuildRequest)?).await?;
        }
        Request::Evict { node, eviction } => evict(engine, node, eviction).await?,
        Request::GiveNotice { node_wright, notice } => {
            let annotations = json!({keys::EVICT_AT: notice.evict_at});
            let patch = Patch::Merge(json!({"metadata": {"uid": notice.uid, "annotations": annotations}}));
            let pods = Api::<Pod>::namespaced(client.clone(), &notice.namespace);
            pods.patch_metadata(&notice.name, &params, &patch).await?;
            engine.events.give_notice(node_wright, notice);
        }
        Request::GetNodeWright { name, .. } => return node_wrights().get(name).await.map(node_wright),
        Request::PatchNodeWright { name, patch } | Request::Takeover(TakeoverWrite::Annotate(name, patch)) => {
            return node_wrights().patch(name, &params, &Patch::Merge(patch)).await.map(node_wright);
        }
        Request::PatchStatus { name, patch } => {
            // kube would take the patch only as a tree of values.
            let empty = Patch::<()>::Json(Default::default());
            let request = kube::core::Request::new(node_wrights().resource_url());
            let request =
                request.patch_subresource("status", name, &params, &empty).map_err(kube::Error::BuildRequest)?;
            return client.request(request.map(|_| patch.clone().into_bytes())).await.map(node_wright);
        }
        Request::CreateConfigMap { config_map, .. } => {
            drop(config_maps().create(&PostParams::default(), config_map).await?)
        }
        Request::DeleteConfigMap(name) => drop(config_maps().delete(name, &DeleteParams::default()).await?),
        Request::Takeover(TakeoverWrite::Reparent(object, patch)) => {
            api_of(engine, object).patch(&object.name, &params, &Patch::Merge(patch)).await?;
            info!(action = "re-parent", name = object.name, "taking over from the Go operator");
        }
        Request::Takeover(TakeoverWrite::Delete(object)) => {
            // A Job's default is to leave its pods behind.
            let params =
                DeleteParams { preconditions: only(&object.uid, None).preconditions, ..DeleteParams::background() };
            api_of(engine, object).delete(&object.name, &params).await?;
            info!(action = "delete", name = object.name, "taking over from the Go operator");
        }
        Request::Publish { node, events, timings } => {
            engine.events.publish(engine, node.as_deref(), events);
            timings.iter().for_each(|timing| observe(engine, *timing));
        }
        Request::Measure { name, tally } => engine.metrics.publish(name, tally),
    }
    Ok(Response::Done)
}

async fn get_node(engine: &Engine, name: &str) -> kube::Result<Response> {
    let known = engine.read(|world| world.node(name).map(|node| node.resource_version.clone()));
    let node = Api::<Slim<NodeView>>::all(engine.clients.retrying.clone()).get(name).await?.view;
    if known.is_some_and(|known| is_older(&node.resource_version, &known)) {
        engine.rewound.notify_one();
    }
    Ok(Response::Node(node.into()))
}

async fn patch_node(engine: &Engine, name: &str, patch: &NodePatch) -> kube::Result<Response> {
    let nodes = Api::<Slim<NodeView>>::all(engine.clients.retrying.clone());
    let (params, body) = (PatchParams::default(), Patch::Strategic(patch.to_json()));
    let node = match patch.goes_to_status() {
        true => nodes.patch_status(name, &params, &body).await?,
        false => nodes.patch(name, &params, &body).await?,
    };
    if let Some(cordoned) = patch.unschedulable {
        info!(node = %name, "{}", if cordoned { "cordoned" } else { "uncordoned" });
    }
    Ok(Response::Node(node.view.into()))
}

async fn evict(engine: &Engine, node: &str, eviction: &Eviction) -> kube::Result<()> {
    let Eviction { namespace, name, uid, grace_period_seconds, delete } = eviction;
    // The retrying client would take a PodDisruptionBudget's 429 for throttling.
    let api = Api::<Pod>::namespaced(engine.clients.direct.clone(), namespace);
    let options = only(uid, grace_period_seconds.map(|seconds| u32::try_from(seconds).unwrap_or(u32::MAX)));
    let result = match delete {
        true => api.delete(name, &options).await.map(drop),
        false => api.evict(name, &EvictParams { delete_options: Some(options), ..Default::default() }).await.map(drop),
    };
    match &result {
        Ok(()) => {
            info!(node, namespace, pod = name, "evicted");
            engine.metrics.count_eviction(metrics::Eviction::Evicted);
        }
        Err(kube::Error::Api(status)) if !(status.is_not_found() || status.is_conflict()) => {
            let is_refused = budget_cause(status).is_some();
            engine.metrics.count_eviction(if is_refused {
                metrics::Eviction::Refused
            } else {
                metrics::Eviction::Failed
            });
        }
        Err(_) => {}
    }
    result
}

fn observe(engine: &Engine, timing: Timing) {
    match timing {
        Timing::Stage { stage, took, passed } => engine.metrics.observe_stage(stage, took.unsigned_abs(), passed),
        Timing::Drain { took, finished } => engine.metrics.observe_drain(took.unsigned_abs(), finished),
        Timing::Cordon { took } => engine.metrics.observe_cordon(took.unsigned_abs()),
    }
}

/// Deletes the very object that was planned for, and not a successor of the same name.
fn only(uid: &str, grace_period_seconds: Option<u32>) -> DeleteParams {
    let preconditions = Some(Preconditions { uid: Some(uid.to_owned()), resource_version: None });
    DeleteParams { preconditions, grace_period_seconds, ..DeleteParams::default() }
}

fn api_of(engine: &Engine, object: &GoObject) -> Api<DynamicObject> {
    let resource = match object.kind {
        GoObjectKind::Pod => ApiResource::erase::<Pod>(&()),
        GoObjectKind::Job => ApiResource::erase::<Job>(&()),
        GoObjectKind::ConfigMap => ApiResource::erase::<ConfigMap>(&()),
    };
    Api::namespaced_with(engine.clients.retrying.clone(), &engine.settings.namespace, &resource)
}

fn budget_cause(status: &kube::core::Status) -> Option<&String> {
    let mut causes = status.details.iter().flat_map(|details| &details.causes);
    causes.find(|cause| cause.reason == "DisruptionBudget").map(|cause| &cause.message)
}

fn describe(error: kube::Error) -> ApiError {
    match error {
        kube::Error::Api(status) => ApiError {
            code: Some(status.code),
            message: budget_cause(&status).unwrap_or(&status.message).clone(),
            is_disruption_budget: budget_cause(&status).is_some(),
        },
        other => ApiError { message: nodewright_client::error::cause(&other), ..ApiError::default() },
    }
}
