//! The operator's Prometheus metrics. None has a per-node label.

mod resources;
mod waits;

use std::{sync::Arc, time::Duration};

use http::StatusCode;
use jiff::Timestamp;
use nodewright_planner::report::Tally;
use prometheus::{Histogram, HistogramOpts, HistogramVec, IntCounterVec, IntGauge, Opts, Registry, core::Collector};

use self::{resources::Published, waits::PublishedWaits};

const CALL_SECONDS: &[f64] = &[0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 30.0];
const HOST_SECONDS: &[f64] = &[1.0, 5.0, 15.0, 60.0, 180.0, 600.0, 1800.0, 3600.0, 14_400.0, 86_400.0];

/// How the API server answered an eviction.
#[derive(Clone, Copy, Debug)]
pub enum Eviction {
    Evicted,
    /// A disruption budget allows none for now.
    Refused,
    Failed,
}

/// A handle to every metric; clones share them.
#[derive(Clone)]
pub struct Metrics(Arc<Instruments>);

struct Instruments {
    registry: Registry,
    resources: Published,
    waits: PublishedWaits,
    leader: IntGauge,
    api_calls: IntCounterVec,
    api_seconds: HistogramVec,
    reconcile_seconds: HistogramVec,
    stage_seconds: HistogramVec,
    cordon_seconds: Histogram,
    drain_seconds: HistogramVec,
    evictions: IntCounterVec,
}

impl Metrics {
    /// With `publish_legacy`, each resource's gauges also appear under the `skyhook_` prefix.
    pub fn new(publish_legacy: bool) -> Result<Self, prometheus::Error> {
        let registry = Registry::new();
        let counter = |name, help, labels| register(&registry, IntCounterVec::new(Opts::new(name, help), labels));
        let options = |name, help, buckets: &[f64]| HistogramOpts::new(name, help).buckets(buckets.to_vec());
        let histogram =
            |name, help, buckets, labels| register(&registry, HistogramVec::new(options(name, help, buckets), labels));
        let instruments = Instruments {
            resources: register(&registry, Published::new(publish_legacy))?,
            waits: register(&registry, PublishedWaits::new())?,
            leader: register(&registry, IntGauge::new("nodewright_leader", "1 on the replica that does the work"))?,
            api_calls: counter(
                "nodewright_api_requests_total",
                "Requests to the API server, by status code",
                &["verb", "resource", "code"],
            )?,
            api_seconds: histogram(
                "nodewright_api_request_duration_seconds",
                "Time until the API server answered",
                CALL_SECONDS,
                &["verb"],
            )?,
            reconcile_seconds: histogram(
                "nodewright_reconcile_duration_seconds",
                "Time spent on one reconcile",
                CALL_SECONDS,
                &["controller", "result"],
            )?,
            stage_seconds: histogram(
                "nodewright_stage_duration_seconds",
                "Time that one attempt at a stage took on one node",
                HOST_SECONDS,
                &["stage", "result"],
            )?,
            cordon_seconds: register(
                &registry,
                Histogram::with_opts(options(
                    "nodewright_cordon_duration_seconds",
                    "Time from cordoning a node to returning it to service",
                    HOST_SECONDS,
                )),
            )?,
            drain_seconds: histogram(
                "nodewright_drain_duration_seconds",
                "Time until a node was drained or its drain timed out",
                HOST_SECONDS,
                &["result"],
            )?,
            evictions: counter("nodewright_evictions_total", "Evictions requested, by answer", &["result"])?,
            registry: registry.clone(),
        };
        // A rate misses the step from no series to the first sample, and these events are rare.
        for result in ["evicted", "refused", "failed"] {
            instruments.evictions.with_label_values(&[result]);
        }
        for succeeded in [true, false] {
            instruments.drain_seconds.with_label_values(&[result(succeeded)]);
        }
        Ok(Self(Arc::new(instruments)))
    }

    /// For serving the metrics, and for adding those of other parts of the operator.
    pub fn registry(&self) -> &Registry {
        &self.0.registry
    }

    /// Replaces every series of the NodeWright `name`.
    pub fn publish(&self, name: &str, tally: &Tally) {
        self.0.resources.insert(name, tally);
        self.0.waits.insert(name, tally, Timestamp::now());
    }

    /// Removes every series of the NodeWright `name`.
    pub fn forget(&self, name: &str) {
        self.0.resources.remove(name);
        self.0.waits.remove(name);
    }

    pub fn observe_reconcile(&self, controller: &'static str, took: Duration, succeeded: bool) {
        self.0.reconcile_seconds.with_label_values(&[controller, result(succeeded)]).observe(took.as_secs_f64());
    }

    pub fn observe_stage(&self, stage: &str, took: Duration, succeeded: bool) {
        self.0.stage_seconds.with_label_values(&[stage, result(succeeded)]).observe(took.as_secs_f64());
    }

    pub fn observe_cordon(&self, took: Duration) {
        self.0.cordon_seconds.observe(took.as_secs_f64());
    }

    pub fn observe_drain(&self, took: Duration, succeeded: bool) {
        self.0.drain_seconds.with_label_values(&[result(succeeded)]).observe(took.as_secs_f64());
    }

    pub fn count_eviction(&self, eviction: Eviction) {
        let result = match eviction {
            Eviction::Evicted => "evicted",
            Eviction::Refused => "refused",
            Eviction::Failed => "failed",
        };
        self.0.evictions.with_label_values(&[result]).inc();
    }

    pub fn set_leader(&self, leading: bool) {
        self.0.leader.set(leading.into());
    }

    /// `status` is `None` when no answer came.
    pub(crate) fn observe_api_call(&self, verb: &str, resource: &str, status: Option<StatusCode>, took: Duration) {
        let code = status.as_ref().map_or("none", StatusCode::as_str);
        self.0.api_calls.with_label_values(&[verb, resource, code]).inc();
        self.0.api_seconds.with_label_values(&[verb]).observe(took.as_secs_f64());
    }
}

fn result(succeeded: bool) -> &'static str {
    if succeeded { "success" } else { "error" }
}

fn register<C>(registry: &Registry, collector: Result<C, prometheus::Error>) -> Result<C, prometheus::Error>
where
    C: Collector + Clone + 'static,
{
    let collector = collector?;
    registry.register(Box::new(collector.clone()))?;
    Ok(collector)
}
