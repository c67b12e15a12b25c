//! Decides when a legacy object is looked at. Only metadata is watched: a status can be large, and most clusters have
//! no legacy object at all.

use std::{
    collections::HashMap,
    pin::pin,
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
        reflector::ObjectRef,
        watcher::{self, watch_object},
    },
};
use nodewright_planner::legacy::Remembering;
use nodewright_types::keys;
use parking_lot::Mutex;
use tracing::{info, warn};

use super::pass::{self, Pass};
use crate::metrics::Metrics;

const CONCURRENT_OBJECTS: u16 = 4;
/// Folds a burst of changes into one pass.
const DEBOUNCE: Duration = Duration::from_millis(20);
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(30);

/// A legacy kind that tasks can share.
pub(super) trait Kind: Remembering<Twin: PartialEq + Send + Sync + 'static> + Send + Sync + 'static {}

impl<L: Remembering<Twin: PartialEq + Send + Sync + 'static> + Send + Sync + 'static> Kind for L {}

/// Runs the mirror for one kind, starting afresh whenever its CRD is installed.
pub(super) async fn while_installed<L: Kind>(client: &Client, namespace: &str, metrics: &Metrics) {
    let name = format!("{}.{}", L::plural(&()), keys::LEGACY_GROUP);
    let crds = Api::<PartialObjectMeta<CustomResourceDefinition>>::all(client.clone());
    let mut changes = pin!(watch_object(crds, &name).default_backoff());
    let mut installed = None;
    let mut running = future::pending().boxed();
    loop {
        let change = tokio::select! {
            Some(change) = changes.next() => change,
            () = &mut running => return,
        };
        match change.map(|crd| crd.and_then(|crd| crd.uid())) {
            Ok(uid) if uid == installed => {}
            Ok(uid) => {
                info!(crd = name, installed = uid.is_some(), "legacy CRD changed");
                running = match uid {
                    Some(_) => mirror::<L>(client.clone(), namespace, metrics.clone()).boxed(),
                    None => future::pending().boxed(),
                };
                installed = uid;
            }
            Err(error) => warn!(crd = name, %error, "cannot watch the legacy CRD"),
        }
    }
}

struct Context<L: Kind> {
    pass: Pass<L>,
    metrics: Metrics,
    /// How many passes in a row have failed, by name.
    failures: Mutex<HashMap<String, u32>>,
}

async fn mirror<L: Kind>(client: Client, namespace: &str, metrics: Metrics) {
    let controller = Controller::new(Api::<PartialObjectMeta<L>>::all(client.clone()), watcher::Config::default());
    let twins = Api::<PartialObjectMeta<L::Twin>>::all(client.clone());
    let context = Context { pass: Pass::<L>::new(client, namespace), metrics, failures: Mutex::default() };
    controller
        .with_config(controller::Config::default().concurrency(CONCURRENT_OBJECTS).debounce(DEBOUNCE))
        .watches(twins, watcher::Config::default(), |twin| Some(ObjectRef::new(&twin.name_any())))
        .run(reconcile, retry, Arc::new(context))
        .for_each(|outcome| {
            if let Err(controller::Error::QueueError(error)) = outcome {
                warn!(kind = %L::kind(&()), %error, "a watch of the legacy mirror failed");
            }
            future::ready(())
        })
        .await;
}

async fn reconcile<L: Kind>(
    legacy: Arc<PartialObjectMeta<L>>,
    context: Arc<Context<L>>,
) -> Result<Action, pass::Error> {
    let (name, started) = (legacy.name_any(), Instant::now());
    let outcome = context.pass.run(&name).await;
    context.metrics.observe_reconcile("legacy", started.elapsed(), outcome.is_ok());
    outcome?;
    context.failures.lock().remove(&name);
    Ok(Action::await_change())
}

fn retry<L: Kind>(legacy: Arc<PartialObjectMeta<L>>, error: &pass::Error, context: Arc<Context<L>>) -> Action {
    warn!(kind = %L::kind(&()), name = legacy.name_any(), %error, "cannot mirror a legacy object");
    let mut failures = context.failures.lock();
    let count = failures.entry(legacy.name_any()).or_default();
    let delay = FIRST_RETRY.saturating_mul(2u32.saturating_pow(*count)).min(LONGEST_RETRY);
    *count = count.saturating_add(1);
    Action::requeue(delay)
}
