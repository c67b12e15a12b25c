//! Carries out a NodeWright's upkeep and writes its status.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, Patch, PatchParams, PostParams},
};
use nodewright_planner::{
    observed::{Name, ResourceView, Slim},
    report::{self, Report},
    upkeep::{self, Upkeep},
};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{
    Engine,
    error::{CONFLICT, Context, INVALID, NOT_FOUND, RequestError, unless},
    queue::Reconciled,
    until,
};

/// A status rests for this many times as long as it took to write, so a large one is written less often.
const REST_FACTOR: u32 = 10;
const SHORTEST_REST: Duration = Duration::from_millis(200);
const LONGEST_REST: Duration = Duration::from_secs(10);

pub(super) async fn reconcile(engine: Arc<Engine>, name: Name) -> Reconciled {
    let Some(upkeep) = engine.read(|world| Some(upkeep::upkeep(world, world.rollout(&name)?))) else { return Ok(None) };
    let prepares = upkeep.metadata.is_some() || !upkeep.create.is_empty();
    let kept_up = keep_up(&engine, &name, upkeep).await;
    if prepares && kept_up.is_ok() {
        // Its first status waits for the grants that follow.
        engine.update(|world| world.wake_resource(&name));
        return Ok(None);
    }
    let reported = report(&engine, &name).await;
    kept_up.and(reported)
}

pub(super) async fn refresh(engine: &Engine, name: &str) -> Result<(), RequestError> {
    let resource = resources(engine).get_opt(name).await.to("read NodeWright", name)?;
    engine.update(|world| match resource {
        Some(resource) => world.refresh_resource(resource.view),
        None => world.forget_resource(name),
    });
    Ok(())
}

async fn keep_up(
    engine: &Engine,
    name: &Name,
    Upkeep { metadata, create, delete }: Upkeep,
) -> Result<(), RequestError> {
    if let Some(patch) = metadata {
        let result = resources(engine).patch(name, &PatchParams::default(), &Patch::Merge(patch)).await;
        unless(&[CONFLICT, NOT_FOUND], result).to("patch the finalizers of", name)?;
        // The reply to a finalizer's removal still shows the object, which is gone by then.
        refresh(engine, name).await?;
    }
    let config_maps = Api::<ConfigMap>::namespaced(engine.clients.retrying.clone(), &engine.settings.namespace);
    for config_map in create {
        let config_name = config_map.name_any();
        let result = unless(&[CONFLICT], config_maps.create(&PostParams::default(), &config_map).await);
        let result = result.to("create ConfigMap", &config_name);
        engine.update(|world| world.note_config_error(name, result.as_ref().err().map(ToString::to_string)));
        result?;
        engine.update(|world| world.observe_config_map(&config_name, name));
    }
    for config_name in delete {
        unless(&[NOT_FOUND], config_maps.delete(&config_name, &DeleteParams::default()).await)
            .to("delete ConfigMap", &config_name)?;
        engine.update(|world| world.forget_config_map(&config_name));
    }
    Ok(())
}

async fn report(engine: &Engine, name: &Name) -> Reconciled {
    let started = Instant::now();
    let rest = engine.next_report.lock().get(name).map_or(Duration::ZERO, |next| *next - started);
    let planned = engine.read(|world| {
        let rollout = world.rollout(name).filter(|rollout| rest.is_zero() || report::is_urgent(rollout))?;
        let report = report::report(world, rollout, Timestamp::now());
        engine.metrics.publish(name, &report.tally);
        Some((status_patch(&rollout.view, &report), report))
    });
    let Some((patch, report)) = planned else { return Ok(Some(rest).filter(|rest| !rest.is_zero())) };
    let shortest = if report.is_news { SHORTEST_REST } else { Duration::ZERO };
    if let Some(patch) = patch {
        store(engine, name, patch, &report).await?;
    }
    let rest = (started.elapsed() * REST_FACTOR).clamp(shortest, LONGEST_REST);
    engine.next_report.lock().insert(name.clone(), Instant::now() + rest);
    Ok(report.wake_at.map(until))
}

/// No resourceVersion, so other writers cause no conflict. The tests guard what a stale status could harm: a
/// successor of the same name, and a batch that a user has just reset.
fn status_patch(view: &ResourceView, report: &Report) -> Option<Value> {
    report.is_news.then(|| {
        let test = |path: &str, value: Value| json!({"op": "test", "path": path, "value": value});
        let batches = view.stored.compartments.clone().map(|stored| test("/status/compartmentStatuses", stored));
        let replace = json!({"op": "add", "path": "/status", "value": report.status});
        [test("/metadata/uid", view.uid.as_str().into())].into_iter().chain(batches).chain([replace]).collect()
    })
}

async fn store(engine: &Engine, name: &Name, patch: Value, report: &Report) -> Result<(), RequestError> {
    let send = async {
        let patch = Patch::<()>::Json(serde_json::from_value(patch).map_err(kube::Error::SerdeError)?);
        resources(engine).patch_status(name, &PatchParams::default(), &patch).await
    };
    let result = send.await;
    if matches!(&result, Err(kube::Error::Api(status)) if [INVALID, NOT_FOUND].contains(&status.code)) {
        refresh(engine, name).await?;
    }
    if let Some(stored) = unless(&[NOT_FOUND], result).to("write the status of", name)? {
        engine.update(|world| world.refresh_resource(stored.view));
        engine.events.publish(engine, None, &report.events);
    }
    Ok(())
}

fn resources(engine: &Engine) -> Api<Slim<ResourceView>> {
    Api::all(engine.clients.retrying.clone())
}
