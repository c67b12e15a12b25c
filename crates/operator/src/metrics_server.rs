//! `/metrics` over HTTPS, for callers that the API server vouches for.

use std::{
    collections::HashMap,
    net::TcpListener,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use axum::{
    Router,
    extract::State,
    http::{HeaderMap, StatusCode, header},
    response::IntoResponse,
    routing::get,
};
use axum_server::tls_rustls::RustlsConfig;
use k8s_openapi::api::{
    authentication::v1::{TokenReview, TokenReviewSpec, UserInfo},
    authorization::v1::{NonResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec},
};
use kube::{Api, Client, api::PostParams};
use nodewright_controller::metrics::Metrics;
use parking_lot::Mutex;
use prometheus::{TEXT_FORMAT, TextEncoder};

const PATH: &str = "/metrics";
/// How long a token that was allowed is not reviewed again. Refusals are not remembered, so strangers fill no cache.
const ALLOWED_FOR: Duration = Duration::from_secs(60);
const MAX_TOKEN_BYTES: usize = 16 * 1024;

type Refusal = (StatusCode, &'static str);
const UNAUTHORIZED: Refusal = (StatusCode::UNAUTHORIZED, "a valid bearer token is required\n");
const FORBIDDEN: Refusal = (StatusCode::FORBIDDEN, "this user may not get /metrics: bind the metrics-reader role\n");

struct Server {
    client: Client,
    metrics: Metrics,
    /// When each token was last allowed.
    allowed: Mutex<HashMap<String, Instant>>,
}

pub async fn serve(listener: TcpListener, client: Client, metrics: Metrics) -> Result<()> {
    let identity = rcgen::generate_simple_self_signed(["localhost".to_owned()])?;
    let tls = RustlsConfig::from_der(vec![identity.cert.der().to_vec()], identity.signing_key.serialize_der()).await?;
    let server = Arc::new(Server { client, metrics, allowed: Mutex::default() });
    let routes = Router::new().route(PATH, get(scrape)).with_state(server);
    axum_server::from_tcp_rustls(listener, tls)?
        .serve(routes.into_make_service())
        .await
        .context("the metrics server failed")
}

async fn scrape(State(server): State<Arc<Server>>, headers: HeaderMap) -> Result<impl IntoResponse, Refusal> {
    server.admit(bearer_token(&headers).ok_or(UNAUTHORIZED)?).await?;
    let text = TextEncoder::new().encode_to_string(&server.metrics.registry().gather()).map_err(failed)?;
    Ok(([(header::CONTENT_TYPE, TEXT_FORMAT)], text))
}

fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    Some(token.trim()).filter(|it| scheme.eq_ignore_ascii_case("bearer") && (1..=MAX_TOKEN_BYTES).contains(&it.len()))
}

fn failed(error: impl std::error::Error) -> Refusal {
    tracing::warn!(%error, "could not answer a scrape");
    (StatusCode::INTERNAL_SERVER_ERROR, "the operator's log has the cause\n")
}

impl Server {
    async fn admit(&self, token: &str) -> Result<(), Refusal> {
        {
            let mut allowed = self.allowed.lock();
            allowed.retain(|_, since| since.elapsed() < ALLOWED_FOR);
            if allowed.contains_key(token) {
                return Ok(());
            }
        }
        let user = self.authenticate(token).await.map_err(failed)?.ok_or(UNAUTHORIZED)?;
        if !self.may_read(user).await.map_err(failed)? {
            return Err(FORBIDDEN);
        }
        self.allowed.lock().insert(token.to_owned(), Instant::now());
        Ok(())
    }

    async fn authenticate(&self, token: &str) -> kube::Result<Option<UserInfo>> {
        let spec = TokenReviewSpec { token: token.to_owned().into(), ..Default::default() };
        let review = TokenReview { spec, ..Default::default() };
        let review = Api::all(self.client.clone()).create(&PostParams::default(), &review).await?;
        Ok(review.status.filter(|status| status.authenticated == Some(true)).and_then(|status| status.user))
    }

    async fn may_read(&self, user: UserInfo) -> kube::Result<bool> {
        let spec = SubjectAccessReviewSpec {
            user: user.username,
            uid: user.uid,
            groups: user.groups,
            extra: user.extra,
            non_resource_attributes: Some(NonResourceAttributes { path: Some(PATH.into()), verb: Some("get".into()) }),
            resource_attributes: None,
        };
        let review = SubjectAccessReview { spec, ..Default::default() };
        let review = Api::all(self.client.clone()).create(&PostParams::default(), &review).await?;
        Ok(review.status.is_some_and(|status| status.allowed))
    }
}
