//! A loopback proxy between the operator and its API server that misbehaves on request.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, to_bytes};
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, stream};
use http::{Method, StatusCode, header};
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, sleep_until};

use crate::RUNTIME;
use crate::api::Http;
use crate::port::Port;

const LONGEST_DELAY: Duration = Duration::from_millis(800);

/// What can go wrong with one request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mishap {
    TooManyRequests,
    ServerError,
    /// It reaches the API server late.
    Delay,
    /// A write succeeds, and the connection breaks before its reply.
    LostReply,
}

pub struct Proxy {
    shared: Arc<Shared>,
    port: Port,
    task: JoinHandle<()>,
}

struct Shared {
    upstream: Http,
    weather: Mutex<Weather>,
    /// Ends the open watches. True tells them that their resource version has expired.
    end_watches: watch::Sender<bool>,
}

struct Weather {
    random: StdRng,
    mishap_share: f64,
    watch_lag: Duration,
    mishaps: BTreeMap<Mishap, usize>,
}

impl Proxy {
    /// Passes everything on, until told otherwise.
    pub fn start(upstream: &str, seed: u64) -> Self {
        let random = StdRng::seed_from_u64(seed);
        let weather = Weather { random, mishap_share: 0.0, watch_lag: Duration::ZERO, mishaps: BTreeMap::new() };
        let (upstream, end_watches) = (Http::new(upstream, None), watch::Sender::new(false));
        let shared = Arc::new(Shared { upstream, weather: Mutex::new(weather), end_watches });
        let port = Port::reserve();
        let listener = axum::serve::ListenerExt::tap_io(port.listen(), |stream| drop(stream.set_nodelay(true)));
        let router = axum::Router::new().fallback(relay).with_state(Arc::clone(&shared));
        let task = RUNTIME.spawn(async move { drop(axum::serve(listener, router).await) });
        Self { shared, port, task }
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.port.address())
    }

    /// From now on, this share of requests meets a mishap.
    pub fn set_mishap_share(&self, share: f64) {
        self.shared.weather.lock().mishap_share = share;
    }

    /// From now on, each watch is behind by up to this much, so the operator acts on stale caches.
    pub fn set_watch_lag(&self, lag: Duration) {
        self.shared.weather.lock().watch_lag = lag;
    }

    /// Breaks the connections of all open watches.
    pub fn cut_watches(&self) {
        self.shared.end_watches.send_replace(false);
    }

    /// Ends all open watches with 410 Gone, which forces a new list.
    pub fn expire_watches(&self) {
        self.shared.end_watches.send_replace(true);
    }

    /// How often each mishap has happened.
    pub fn mishaps(&self) -> BTreeMap<Mishap, usize> {
        self.shared.weather.lock().mishaps.clone()
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Weather {
    fn mishap(&mut self, method: &Method) -> Option<Mishap> {
        let all = [Mishap::TooManyRequests, Mishap::ServerError, Mishap::Delay, Mishap::LostReply];
        let possible = if method == Method::GET { &all[..3] } else { &all[..] };
        let mishap = *possible.choose(&mut self.random).filter(|_| self.random.random_bool(self.mishap_share))?;
        *self.mishaps.entry(mishap).or_default() += 1;
        Some(mishap)
    }

    fn up_to(&mut self, longest: Duration) -> Duration {
        longest.mul_f64(self.random.random())
    }
}

async fn relay(State(shared): State<Arc<Shared>>, request: Request) -> Response {
    let mishap = shared.weather.lock().mishap(request.method());
    match mishap {
        Some(Mishap::TooManyRequests) => return refusal(StatusCode::TOO_MANY_REQUESTS, "TooManyRequests"),
        Some(Mishap::ServerError) => return refusal(StatusCode::INTERNAL_SERVER_ERROR, "InternalError"),
        _ => {}
    }
    let is_watch = request.uri().query().is_some_and(|query| query.contains("watch=true"));
    let (mut head, body) = request.into_parts();
    head.headers.remove(header::HOST);
    head.headers.remove(header::ACCEPT_ENCODING);
    let Ok(body) = to_bytes(body, usize::MAX).await else { return broken() };
    let delay = if mishap == Some(Mishap::Delay) { shared.weather.lock().up_to(LONGEST_DELAY) } else { Duration::ZERO };
    let upstream = shared.upstream.client.clone();
    // A task of its own, since a request that is on its way arrives even if its sender dies.
    let sent = tokio::spawn(async move {
        sleep(delay).await;
        upstream.send(Request::from_parts(head, body.into())).await
    });
    match sent.await {
        Ok(Ok(_)) if mishap == Some(Mishap::LostReply) => broken(),
        Ok(Ok(reply)) if is_watch && reply.status().is_success() => reply.map(|body| watched(shared, Body::new(body))),
        Ok(Ok(reply)) => reply.map(Body::new),
        _ => broken(),
    }
}

fn watched(shared: Arc<Shared>, body: Body) -> Body {
    let end = shared.end_watches.subscribe();
    // Events are stamped as they arrive, so that the lag of one does not add to the next.
    let delayed = body.into_data_stream().map(move |chunk| {
        let mut weather = shared.weather.lock();
        let lag = weather.watch_lag;
        let due = Instant::now() + weather.up_to(lag);
        async move {
            sleep_until(due).await;
            chunk
        }
    });
    let state = Some((delayed.buffered(1024), end, true));
    Body::from_stream(stream::unfold(state, |state| async move {
        let (mut events, mut end, between_events) = state?;
        tokio::select! {
            chunk = events.next() => {
                let chunk = chunk?;
                let between_events = chunk.as_ref().is_ok_and(|chunk| chunk.ends_with(b"\n"));
                Some((chunk, Some((events, end, between_events))))
            }
            _ = end.changed(), if between_events => {
                let expired = json!({"type": "ERROR", "object": status(StatusCode::GONE, "Expired")});
                let last = if *end.borrow() { Ok(format!("{expired}\n").into()) } else { Err(axum::Error::new("cut")) };
                Some((last, None))
            }
        }
    }))
}

fn status(code: StatusCode, reason: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code.as_u16(), "reason": reason, "message": "injected"})
}

fn refusal(code: StatusCode, reason: &str) -> Response {
    (code, [(header::RETRY_AFTER, "1")], axum::Json(status(code, reason))).into_response()
}

/// A reply whose connection breaks.
fn broken() -> Response {
    Response::new(Body::from_stream(stream::iter([Err::<Vec<u8>, _>(std::io::Error::other("injected"))])))
}
