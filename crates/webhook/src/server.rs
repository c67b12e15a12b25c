//! The HTTPS server that the API server calls.

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use axum_server::Handle;
use axum_server::accept::NoDelayAcceptor;
use axum_server::tls_rustls::{RustlsAcceptor, RustlsConfig};
use kube::core::admission::AdmissionResponse;
use rustls::ServerConfig;

use crate::Error;
use crate::admission::{Admission, Endpoint, Review};
use crate::body::{BodyReader, Refusal};
use crate::certificate::{Serving, crypto};
use crate::metrics::Metrics;

/// For the handshake, and again for the head of a connection's first request.
const OPENING_TIMEOUT: Duration = Duration::from_secs(5);
/// Longer than the API server keeps an idle connection (90 s), so we never close one that it is about to use.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
const LARGEST_HEAD: usize = 64 * 1024;
const SHUTDOWN_GRACE: Duration = Duration::from_secs(5);

pub struct Server {
    inner: axum_server::Server<SocketAddr, RustlsAcceptor<NoDelayAcceptor>>,
    routes: Router,
}

struct Shared {
    admission: Admission,
    bodies: BodyReader,
    metrics: Metrics,
}

impl Server {
    pub fn new(
        listener: TcpListener,
        serving: Arc<Serving>,
        admission: Admission,
        metrics: Metrics,
    ) -> Result<Self, Error> {
        let mut tls = ServerConfig::builder_with_provider(Arc::new(crypto()))
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_cert_resolver(serving);
        tls.alpn_protocols = vec![b"http/1.1".to_vec()];
        let acceptor = RustlsAcceptor::new(RustlsConfig::from_config(Arc::new(tls)))
            .handshake_timeout(OPENING_TIMEOUT)
            .acceptor(NoDelayAcceptor);
        let mut inner =
            axum_server::from_tcp(listener)?.acceptor(acceptor).http1_only().first_request_timeout(OPENING_TIMEOUT);
        inner.http_builder().http1().header_read_timeout(IDLE_TIMEOUT).max_buf_size(LARGEST_HEAD);

        let mut routes = Router::new();
        for endpoint in Endpoint::all() {
            routes = routes.route(&format!("/{endpoint}"), post(move |shared, body| handle(shared, endpoint, body)));
        }
        Ok(Self {
            inner,
            routes: routes.with_state(Arc::new(Shared { admission, bodies: BodyReader::new(), metrics })),
        })
    }

    pub async fn serve_until(self, stop: impl Future<Output = ()>) -> std::io::Result<()> {
        let handle = Handle::new();
        let mut serving = std::pin::pin!(self.inner.handle(handle.clone()).serve(self.routes.into_make_service()));
        tokio::select! {
            result = &mut serving => return result,
            () = stop => handle.graceful_shutdown(Some(SHUTDOWN_GRACE)),
        }
        serving.await
    }
}

async fn handle(State(shared): State<Arc<Shared>>, endpoint: Endpoint, body: Body) -> Response {
    let started = Instant::now();
    let (result, response) = match answer(&shared, endpoint, body).await {
        Ok(answer) => {
            let result = match (answer.allowed, answer.result.code) {
                (true, _) => "allowed",
                (false, 500..) => "error",
                (false, _) => "denied",
            };
            (result, Json(answer.into_review()).into_response())
        }
        Err(refusal) => {
            tracing::debug!(%endpoint, %refusal, "refused a request");
            ("error", refusal.into_response())
        }
    };
    shared.metrics.record(&endpoint.to_string(), result, started.elapsed());
    response
}

async fn answer(shared: &Shared, endpoint: Endpoint, body: Body) -> Result<AdmissionResponse, Refusal> {
    let received = shared.bodies.read(body).await?;
    let review: Review = serde_json::from_slice(&received.bytes)?;
    Ok(shared.admission.review(endpoint, review).await)
}
