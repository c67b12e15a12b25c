//! Decides when a legacy object is looked at. Only metadata is watched: a status can be large, and most clusters have
//! no legacy object at all.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{FutureExt, StreamExt, future};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{
    Api, Client, ResourceExt,
    api::PartialObjectMeta,
    runtime::{
        Controller, WatchStreamExt,
        controller::{self, Action},
        reflector::{self, ObjectRef},
        watcher,
    },
};
use nodewright_client::{Backoff, watch};
use nodewright_types::keys;
use parking_lot::Mutex;
use tracing::{info, warn};

use super::reconciler::{self, Mirrored, Reconciler};
use crate::metrics::Metrics;

const CONCURRENT_OBJECTS: u16 = 4;
/// Folds a burst of changes into one reconcile.
const DEBOUNCE: Duration = Duration::from_millis(20);

/// Runs the mirror for one kind, starting afresh whenever its CRD is installed.
pub(super) async fn while_installed<L: Mirrored>(client: &Client, namespace: &str, metrics: &Metrics) {
    let name = format!("{}.{}", L::plural(&()), keys::LEGACY_GROUP);
    let crds = Api::<PartialObjectMeta<CustomResourceDefinition>>::all(client.clone());
    let (store, writer) = reflector::store();
    let named = watcher::Config::default().fields(&format!("metadata.name={name}"));
    let mut changes = watch::logged(crds, named).map(Ok).reflect(writer).boxed();
    let mut installed = None;
    let mut running = future::pending().boxed();
    loop {
        tokio::select! {
            _ = changes.next() => {}
            () = &mut running => return,
        }
        let uid = store.state().first().and_then(|crd| crd.uid());
        if uid != installed {
            info!(crd = name, installed = uid.is_some(), "legacy CRD changed");
            running = match uid {
                Some(_) => mirror::<L>(client.clone(), namespace, metrics.clone()).boxed(),
                None => future::pending().boxed(),
            };
            installed = uid;
        }
    }
}

struct Context<L: Mirrored> {
    reconciler: Reconciler<L>,
    metrics: Metrics,
    /// For each object whose last reconcile failed.
    failures: Mutex<HashMap<String, Backoff>>,
}

async fn mirror<L: Mirrored>(client: Client, namespace: &str, metrics: Metrics) {
    let (store, writer) = reflector::store();
    let legacy = watch::logged(Api::<PartialObjectMeta<L>>::all(client.clone()), watcher::Config::default());
    let twins = watch::logged(Api::<PartialObjectMeta<L::Twin>>::all(client.clone()), watcher::Config::default());
    let context = Context { reconciler: Reconciler::<L>::new(client, namespace), metrics, failures: Mutex::default() };
    Controller::for_stream(legacy.map(Ok).reflect(writer).applied_objects(), store)
        .with_config(controller::Config::default().concurrency(CONCURRENT_OBJECTS).debounce(DEBOUNCE))
        .watches_stream(twins.map(Ok).touched_objects(), |twin| Some(ObjectRef::new(&twin.name_any())))
        .run(reconcile, retry, Arc::new(context))
        .for_each(|_| future::ready(()))
        .await;
}

async fn reconcile<L: Mirrored>(
    legacy: Arc<PartialObjectMeta<L>>,
    context: Arc<Context<L>>,
) -> Result<Action, reconciler::Error> {
    let (name, started) = (legacy.name_any(), Instant::now());
    let outcome = context.reconciler.run(&name).await;
    context.metrics.observe_reconcile("legacy", started.elapsed(), outcome.is_ok());
    outcome?;
    context.failures.lock().remove(&name);
    Ok(Action::await_change())
}

fn retry<L: Mirrored>(
    legacy: Arc<PartialObjectMeta<L>>,
    error: &reconciler::Error,
    context: Arc<Context<L>>,
) -> Action {
    warn!(kind = %L::kind(&()), name = legacy.name_any(), %error, "cannot mirror a legacy object");
    Action::requeue(context.failures.lock().entry(legacy.name_any()).or_default().after_failure())
}
