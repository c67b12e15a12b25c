//! `/healthz` and `/readyz`. Neither depends on the lease or calls the API server.

use std::net::TcpListener;

use anyhow::{Context, Result};
use axum::{Router, http::StatusCode, routing::get};
use nodewright_webhook::Readiness;

/// Without webhooks, a replica that runs is ready.
pub async fn serve(listener: TcpListener, webhooks: Option<Readiness>) -> Result<()> {
    let ready = move || async move {
        match webhooks.as_ref().map_or(Ok(()), Readiness::check) {
            Ok(()) => (StatusCode::OK, "ok".to_owned()),
            Err(reason) => (StatusCode::SERVICE_UNAVAILABLE, reason),
        }
    };
    let routes = Router::new().route("/healthz", get(|| async { "ok" })).route("/readyz", get(ready));
    axum_server::from_tcp(listener)?.serve(routes.into_make_service()).await.context("the probe server failed")
}
