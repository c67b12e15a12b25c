//! Carries out one node's plan. This is the only writer of our keys on a Node.

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use jiff::Timestamp;
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use nodewright_planner::{
    World,
    node::{Launch, NodePatch, NodePlan, Timing, plan_node},
    observed::{Name, NodeView, Slim, Workload, is_older},
};

use super::{
    Engine,
    error::{CONFLICT, Context, NOT_FOUND, RequestError, refusal, unless},
    pods,
    queue::Reconciled,
    resource, until, workloads,
};

/// A Pod that was said to exist may come and go in a gap of the watch, with no event at all.
const UNSEEN_POD_RECHECK: Duration = Duration::from_secs(5);

pub(super) async fn reconcile(engine: Arc<Engine>, name: Name) -> Reconciled {
    let plan_with =
        |workloads: Option<&[Workload]>| engine.read(|world| plan_node(world, &name, workloads, Timestamp::now()));
    let mut workloads = engine.workloads.get(&name);
    let mut plan = plan_with(workloads.as_deref());
    if plan.needs_fresh_reads {
        let confirmed = plan.confirm;
        workloads = Some(read_afresh(&engine, &name, &confirmed).await?);
        plan = plan_with(workloads.as_deref());
        if plan.confirm.iter().any(|resource| !confirmed.contains(resource)) {
            plan.confirm.extend(confirmed);
            workloads = Some(read_afresh(&engine, &name, &plan.confirm).await?);
            plan = plan_with(workloads.as_deref());
        }
    }
    if let Some(patch) = &plan.patch
        && !store(&engine, &name, patch).await?
    {
        return Ok(Some(Duration::ZERO));
    }
    engine.update(|world| world.note_plan(&name, &plan));
    match workloads.filter(|_| plan.watches_workloads) {
        Some(workloads) => engine.workloads.start(&engine, &name, workloads),
        None => engine.workloads.stop(&name),
    }
    announce(&engine, &name, &plan);
    act(&engine, &name, &plan).await?;
    let is_unseen = |world: &World| {
        let is_seen = |launch: &Launch| world.pods_on(&name).iter().any(|pod| pod.run == Some(launch.run));
        !plan.launches.iter().all(is_seen)
    };
    Ok(plan.wake_at.map(until).into_iter().chain(engine.read(is_unseen).then_some(UNSEEN_POD_RECHECK)).min())
}

/// The Node is read before its pods, so an empty list shows that nothing landed ahead of the cordon.
async fn read_afresh(engine: &Engine, name: &str, resources: &[Name]) -> Result<Vec<Workload>, RequestError> {
    join_all(resources.iter().map(|it| resource::refresh(engine, it))).await.into_iter().collect::<Result<(), _>>()?;
    match refresh(engine, name).await? {
        Some(version) => workloads::list(engine, name, &version).await,
        None => Ok(Vec::new()),
    }
}

/// Returns the Node's resourceVersion, unless it is gone.
async fn refresh(engine: &Engine, name: &str) -> Result<Option<String>, RequestError> {
    let known = engine.read(|world| world.node(name).map(|node| node.resource_version.clone()));
    let node = nodes(engine).get_opt(name).await.to("read node", name)?;
    let version = node.as_ref().map(|node| node.view.resource_version.clone());
    if version.as_ref().zip(known).is_some_and(|(read, known)| is_older(read, &known)) {
        engine.rewound.notify_one();
    }
    engine.update(|world| match node {
        Some(node) => world.refresh_node(node.view),
        None => world.forget_node(name),
    });
    Ok(version)
}

/// Returns false if the Node has changed since the plan was made.
async fn store(engine: &Engine, name: &Name, patch: &NodePatch) -> Result<bool, RequestError> {
    let (nodes, params, body) = (nodes(engine), PatchParams::default(), Patch::Strategic(patch.to_json()));
    let result = match patch.goes_to_status() {
        true => nodes.patch_status(name, &params, &body).await,
        false => nodes.patch(name, &params, &body).await,
    };
    let result = unless(&[CONFLICT, NOT_FOUND], result);
    if let Some(cause) = refusal(&result) {
        engine.update(|world| world.note_patch_refused(name, Some(cause)));
    }
    let Some(node) = result.to("patch node", name)? else {
        return refresh(engine, name).await.map(|_| false);
    };
    if let Some(cordoned) = patch.unschedulable {
        tracing::info!(node = %name, "{}", if cordoned { "cordoned" } else { "uncordoned" });
    }
    engine.update(|world| world.refresh_node(node.view));
    Ok(true)
}

fn announce(engine: &Engine, name: &str, plan: &NodePlan) {
    engine.events.publish(engine, Some(name), &plan.events);
    for timing in &plan.timings {
        match *timing {
            Timing::Stage { stage, took, passed } => {
                engine.metrics.observe_stage(stage.as_str(), took.unsigned_abs(), passed)
            }
            Timing::Drain { took, finished } => engine.metrics.observe_drain(took.unsigned_abs(), finished),
            Timing::Cordon { took } => engine.metrics.observe_cordon(took.unsigned_abs()),
        }
    }
}

/// Every step is tried, and the first error is returned.
async fn act(engine: &Engine, name: &Name, plan: &NodePlan) -> Result<(), RequestError> {
    let (launches, stops, deletions, evictions) = tokio::join!(
        join_all(plan.launches.iter().map(|launch| pods::create(engine, name, launch))),
        join_all(plan.stops.iter().map(|pod| pods::stop(engine, pod))),
        join_all(plan.deletions.iter().map(|pod| pods::delete(engine, name, pod, None))),
        join_all(plan.evictions.iter().map(|eviction| workloads::evict(engine, name, eviction))),
    );
    [launches, stops, deletions, evictions].into_iter().flatten().collect()
}

fn nodes(engine: &Engine) -> Api<Slim<NodeView>> {
    Api::all(engine.clients.retrying.clone())
}
