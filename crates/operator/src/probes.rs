//! `/healthz` and `/readyz`. Neither depends on the lease or calls the API server.

use std::net::TcpListener;

use anyhow::{Context, Result};
use axum::{Router, http::StatusCode, routing::get};
use nodewright_controller::engine::Pulse;
use nodewright_webhook::Readiness;

/// A replica is live unless its engine is stuck. Without webhooks, one that runs is ready.
pub async fn serve(listener: TcpListener, engine: Pulse, webhooks: Option<Readiness>) -> Result<()> {
    let live = move || async move { answer(engine.check()) };
    let ready = move || async move { answer(webhooks.as_ref().map_or(Ok(()), Readiness::check)) };
    let routes = Router::new().route("/healthz", get(live)).route("/readyz", get(ready));
    axum_server::from_tcp(listener)?.serve(routes.into_make_service()).await.context("the probe server failed")
}

fn answer(check: Result<(), String>) -> (StatusCode, String) {
    match check {
        Ok(()) => (StatusCode::OK, "ok".to_owned()),
        Err(reason) => (StatusCode::SERVICE_UNAVAILABLE, reason),
    }
}
