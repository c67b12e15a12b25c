//! The admission and certificate metrics.

use std::time::Duration;

use prometheus::{HistogramVec, IntCounterVec, IntGauge, Registry, histogram_opts, opts};

#[derive(Clone)]
pub struct Metrics {
    requests: IntCounterVec,
    duration: HistogramVec,
    pub certificate_expiry: IntGauge,
}

impl Metrics {
    pub fn register(registry: &Registry) -> prometheus::Result<Self> {
        let requests = IntCounterVec::new(
            opts!("nodewright_admission_requests_total", "Admission requests, by result: allowed, denied or error"),
            &["webhook", "result"],
        )?;
        let buckets = vec![0.0005, 0.001, 0.005, 0.025, 0.1, 0.5, 1.0, 2.5, 10.0];
        let duration = HistogramVec::new(
            histogram_opts!(
                "nodewright_admission_duration_seconds",
                "Time taken to answer an admission request",
                buckets
            ),
            &["webhook"],
        )?;
        let certificate_expiry = IntGauge::new(
            "nodewright_webhook_certificate_expiry_timestamp_seconds",
            "When the certificate that this replica serves expires, in Unix time; 0 while it has none",
        )?;
        registry.register(Box::new(requests.clone()))?;
        registry.register(Box::new(duration.clone()))?;
        registry.register(Box::new(certificate_expiry.clone()))?;
        Ok(Self { requests, duration, certificate_expiry })
    }

    pub fn record(&self, webhook: &str, result: &str, took: Duration) {
        self.requests.with_label_values(&[webhook, result]).inc();
        self.duration.with_label_values(&[webhook]).observe(took.as_secs_f64());
    }
}
