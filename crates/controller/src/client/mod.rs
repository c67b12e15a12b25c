//! API clients with a deadline on every call, a bound on concurrent calls, metrics and a write fence.

mod call;
mod fence;

use std::{sync::Arc, time::Duration};

use http::{Request, Response, StatusCode};
use kube::{
    Client, Config,
    client::{Body, retry::RetryPolicy},
};
use nodewright_client::{Backoff, error::cause, watch::LONGEST_SILENCE};
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep, timeout},
};
use tower::{BoxError, ServiceBuilder};

use self::call::Call;
pub use self::fence::{Fence, Fenced};
use crate::metrics::Metrics;

/// Calls in flight per set of clients. Each one costs a connection, since kube speaks HTTP/1.1.
const CONCURRENT_CALLS: usize = 32;
/// The longest that one attempt may take, from the first byte sent to the last byte read.
const ATTEMPT_DEADLINE: Duration = Duration::from_secs(30);
/// The longest that a caller waits, with queueing and retries.
const CALL_DEADLINE: Duration = Duration::from_secs(60);
/// How often a later page of a list is asked for again.
const PAGE_RETRIES: usize = 4;

/// Two ways to the same API server, sharing one bound on concurrent calls.
#[derive(Clone)]
pub struct Clients {
    /// Retries 429, 503 and 504, honouring `Retry-After`.
    pub retrying: Client,
    /// Sends once. For evictions, where 429 is a disruption budget's answer, and for Leases.
    pub direct: Client,
}

/// A connection pool to the API server, from which [`Clients`] are made.
#[derive(Clone)]
pub struct Connection {
    pool: Client,
    metrics: Metrics,
}

impl Connection {
    pub fn new(mut config: Config, metrics: Metrics) -> Result<Self, kube::Error> {
        // Retries sit above the fence, so that each attempt is checked against it.
        config.default_retry = false;
        // What cuts off a watch without a word does the same to the idle connections, and this closes those too.
        (config.read_timeout, config.reset_reader_on_write) = (Some(LONGEST_SILENCE), true);
        Ok(Self { pool: Client::try_from(config)?, metrics })
    }

    /// Clients for work that every replica does. Each set has its own bound, so none can starve another.
    pub fn unfenced(&self) -> Clients {
        self.clients(None)
    }

    /// Clients that write only while `fence` is open.
    pub fn fenced(&self, fence: Fence) -> Clients {
        self.clients(Some(fence))
    }

    fn clients(&self, fence: Option<Fence>) -> Clients {
        let sender = Arc::new(Sender { connection: self.clone(), permits: Semaphore::new(CONCURRENT_CALLS), fence });
        let once = tower::service_fn(move |request| {
            let sender = Arc::clone(&sender);
            async move { sender.send(request).await }
        });
        let bounded = ServiceBuilder::new().timeout(CALL_DEADLINE);
        let namespace = self.pool.default_namespace();
        Clients {
            retrying: Client::new(bounded.clone().retry(RetryPolicy::server_retry()).service(once.clone()), namespace),
            direct: Client::new(bounded.service(once), namespace),
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the API server did not answer {} {} within {ATTEMPT_DEADLINE:?}", .0.verb, .0.resource)]
struct NoAnswer(Call);

struct Sender {
    connection: Connection,
    permits: Semaphore,
    fence: Option<Fence>,
}

impl Sender {
    /// A page that fails starts its list over, so a server that fails now and then would never get through a long one.
    async fn send(&self, request: Request<Body>) -> Result<Response<Body>, BoxError> {
        if request.uri().query().is_none_or(|query| !query.split('&').any(|pair| pair.starts_with("continue="))) {
            return self.send_once(request).await;
        }
        let (head, mut backoff) = (request.into_parts().0, Backoff::default());
        let page = || self.send_once(Request::from_parts(head.clone(), Body::empty()));
        for _ in 0..PAGE_RETRIES {
            match page().await {
                Ok(response) if response.status() != StatusCode::INTERNAL_SERVER_ERROR => return Ok(response),
                _ => sleep(backoff.after_failure()).await,
            }
        }
        page().await
    }

    async fn send_once(&self, request: Request<Body>) -> Result<Response<Body>, BoxError> {
        let call = Call::of(request.method(), request.uri());
        let _permit = self.permits.acquire().await?;
        match &self.fence {
            Some(fence) if call.writes() => fence.guard(self.attempt(call, request)).await?,
            _ => self.attempt(call, request).await,
        }
    }

    async fn attempt(&self, call: Call, request: Request<Body>) -> Result<Response<Body>, BoxError> {
        let started = Instant::now();
        let outcome = timeout(ATTEMPT_DEADLINE, self.exchange(&call, request)).await;
        let status = match &outcome {
            Ok(Ok(response)) => Some(response.status()),
            _ => None,
        };
        self.connection.metrics.observe_api_call(call.verb, &call.resource, status, started.elapsed());
        Ok(outcome.map_err(|_| NoAnswer(call))?.map_err(|error| cause(&error))?)
    }

    /// Reads the whole answer, so that the deadline covers its body. A watch is handed over once it has begun.
    async fn exchange(&self, call: &Call, request: Request<Body>) -> Result<Response<Body>, kube::Error> {
        let response = self.connection.pool.send(request).await?;
        if call.is_watch() && response.status().is_success() {
            return Ok(response);
        }
        let (head, body) = response.into_parts();
        Ok(Response::from_parts(head, Body::from(body.collect_bytes().await?)))
    }
}

#[cfg(test)]
mod tests;
