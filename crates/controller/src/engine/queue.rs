//! kube-runtime's work queue, keyed by name: no name is queued twice, nor reconciled twice at once.

use std::{collections::HashMap, convert::Infallible, sync::Arc, time::Duration};

use futures::{FutureExt, StreamExt, channel::mpsc};
use k8s_openapi::api::core::v1::Node;
use kube::{
    ResourceExt,
    api::{ObjectMeta, PartialObjectMeta, PartialObjectMetaExt},
    runtime::{
        applier,
        controller::{Action, Config},
        reflector::{ObjectRef, store::Writer},
        watcher::Event,
    },
};
use nodewright_client::Backoff;
use nodewright_planner::observed::Name;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::Engine;

/// The queue wants a store of objects. These hold a name and nothing else, whatever kind they stand for.
type Key = PartialObjectMeta<Node>;

pub(super) struct Queue {
    keys: Writer<Key>,
    requests: mpsc::UnboundedSender<ObjectRef<Key>>,
    failures: Arc<Mutex<HashMap<Name, Backoff>>>,
}

/// When to reconcile again even if nothing changes.
pub(super) type Reconciled = Result<Option<Duration>, String>;

impl Queue {
    pub fn new<F: Future<Output = Reconciled> + Send + 'static>(
        engine: &Arc<Engine>,
        controller: &'static str,
        concurrency: u16,
        reconcile: fn(Arc<Engine>, Name) -> F,
    ) -> (Self, impl Future<Output = ()> + use<F>) {
        let mut keys = Writer::default();
        keys.apply_watcher_event(&Event::InitDone);
        let (requests, requested) = mpsc::unbounded::<ObjectRef<Key>>();
        let failures = Arc::<Mutex<HashMap<Name, Backoff>>>::default();
        let counts = failures.clone();
        let attempt = move |key: Arc<Key>, engine: Arc<Engine>| {
            let (name, failures) = (Name::from(key.name_any()), counts.clone());
            async move {
                let started = Instant::now();
                let result = reconcile(engine.clone(), name.clone()).await;
                engine.metrics.observe_reconcile(controller, started.elapsed(), result.is_ok());
                let mut failures = failures.lock();
                let again = result.inspect(|_| _ = failures.remove(&name)).unwrap_or_else(|error| {
                    tracing::warn!(controller, %name, %error, "reconcile failed; trying again");
                    Some(failures.entry(name).or_default().after_failure())
                });
                // The resync comes sooner than any longer wait.
                let again = again.filter(|wait| *wait <= engine.settings.resync_interval.unsigned_abs() * 2);
                Ok::<_, Infallible>(again.map_or_else(Action::await_change, Action::requeue))
            }
            .boxed()
        };
        let config = Config::default().concurrency(concurrency);
        let never_fails = |_, error: &Infallible, _| match *error {};
        let results =
            applier(attempt, never_fails, engine.clone(), keys.as_reader(), requested.map(Ok::<_, Infallible>), config);
        (Self { keys, requests, failures }, results.for_each(|_| async {}))
    }

    pub fn wake(&mut self, name: &str) {
        let reference = ObjectRef::new(name);
        if self.keys.as_reader().get(&reference).is_none() {
            self.keys.apply_watcher_event(&Event::Apply(key(name)));
        }
        // The receiver lives as long as the engine.
        let _ = self.requests.unbounded_send(reference);
    }

    pub fn forget(&mut self, name: &str) {
        self.keys.apply_watcher_event(&Event::Delete(key(name)));
        self.failures.lock().remove(name);
    }
}

fn key(name: &str) -> Key {
    ObjectMeta { name: Some(name.to_owned()), ..ObjectMeta::default() }.into_request_partial()
}
