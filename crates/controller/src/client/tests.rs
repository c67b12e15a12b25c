use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use futures::future::{join_all, pending};
use http::Method;

use super::*;

/// A server that answers the n-th request with `answer(n)`, and the number of requests that reached it.
fn server<F>(answer: fn(usize) -> F) -> (Connection, Arc<AtomicUsize>)
where
    F: Future<Output = StatusCode> + Send + 'static,
{
    let received = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&received);
    let service = tower::service_fn(move |_: Request<Body>| {
        let status = answer(counter.fetch_add(1, SeqCst));
        async move { Response::builder().status(status.await).header("Retry-After", "4").body(Body::empty()) }
    });
    (Connection { pool: Client::new(service, "default"), metrics: Metrics::new(false).unwrap() }, received)
}

async fn call(client: &Client, method: Method) -> Result<StatusCode, String> {
    let request = Request::builder().method(method).uri("/api/v1/nodes/gpu-1").body(Body::empty()).unwrap();
    client.send(request).await.map(|response| response.status()).map_err(|error| error.to_string())
}

fn open_for(seconds: u64) -> Fence {
    let fence = Fence::default();
    fence.open_until(Instant::now() + Duration::from_secs(seconds));
    fence
}

#[tokio::test(start_paused = true)]
async fn only_the_retrying_client_repeats_a_throttled_call() {
    let (connection, received) =
        server(|n| async move { StatusCode::from_u16(if n < 3 { 429 } else { 200 }).unwrap() });
    let clients = connection.unfenced();
    assert_eq!(call(&clients.direct, Method::POST).await, Ok(StatusCode::TOO_MANY_REQUESTS));
    assert_eq!(call(&clients.retrying, Method::POST).await, Ok(StatusCode::OK));
    assert_eq!(received.load(SeqCst), 4);
}

#[tokio::test(start_paused = true)]
async fn a_silent_server_ends_in_an_error_that_names_the_call() {
    let (connection, _) = server(|_| pending());
    let error = call(&connection.unfenced().retrying, Method::GET).await.unwrap_err();
    assert!(error.contains("did not answer get nodes"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn concurrent_calls_are_bounded() {
    let (connection, received) = server(|_| pending());
    let clients = connection.unfenced();
    let calls = join_all((0..100).map(|_| call(&clients.direct, Method::GET)));
    assert!(timeout(Duration::from_secs(1), calls).await.is_err());
    assert_eq!(received.load(SeqCst), CONCURRENT_CALLS);
}

#[tokio::test(start_paused = true)]
async fn past_the_deadline_writes_are_refused_and_reads_go_on() {
    let (connection, received) = server(|_| async { StatusCode::OK });
    let clients = connection.fenced(open_for(10));
    assert_eq!(call(&clients.direct, Method::PATCH).await, Ok(StatusCode::OK));
    sleep(Duration::from_secs(10)).await;
    for client in [&clients.direct, &clients.retrying] {
        assert!(call(client, Method::PATCH).await.unwrap_err().contains("does not hold the lease"));
    }
    assert_eq!(received.load(SeqCst), 1);
    assert_eq!(call(&clients.direct, Method::GET).await, Ok(StatusCode::OK));
}

#[tokio::test(start_paused = true)]
async fn a_retry_is_not_sent_past_the_deadline() {
    let (connection, received) = server(|_| async { StatusCode::TOO_MANY_REQUESTS });
    let error = call(&connection.fenced(open_for(10)).retrying, Method::PATCH).await.unwrap_err();
    assert!(error.contains("does not hold the lease"), "{error}");
    assert_eq!(received.load(SeqCst), 3, "attempts at 0, 4 and 8 seconds");
}

#[tokio::test(start_paused = true)]
async fn draining_lets_a_write_in_flight_finish_and_admits_no_other() {
    let (connection, received) = server(|_| async {
        sleep(Duration::from_secs(2)).await;
        StatusCode::OK
    });
    let fence = open_for(10);
    let client = connection.fenced(fence.clone()).direct;
    let started = Instant::now();
    let (first, second) = tokio::join!(call(&client, Method::PATCH), async {
        sleep(Duration::from_secs(1)).await;
        fence.drain().await;
        assert_eq!(started.elapsed(), Duration::from_secs(2));
        call(&client, Method::PATCH).await
    });
    assert_eq!(first, Ok(StatusCode::OK));
    assert!(second.is_err());
    assert_eq!(received.load(SeqCst), 1);
}

#[tokio::test(start_paused = true)]
async fn only_a_later_page_of_a_list_is_asked_for_again_and_not_for_ever() {
    let (connection, received) =
        server(|n| async move { StatusCode::from_u16(if n == 3 { 200 } else { 500 }).unwrap() });
    let client = connection.unfenced().retrying;
    let list = async |query| {
        let request = Request::get(format!("/api/v1/pods?{query}")).body(Body::empty()).unwrap();
        (client.send(request).await.unwrap().status().as_u16(), received.load(SeqCst))
    };
    assert_eq!(list("limit=50").await, (500, 1));
    assert_eq!(list("limit=50&continue=abc").await, (200, 4));
    assert_eq!(list("limit=50&continue=def").await, (500, 9));
}
