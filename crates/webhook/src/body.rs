//! Reads request bodies within limits, so that no caller can take time or memory from the others.

use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures::StreamExt;
use tokio::sync::{Semaphore, SemaphorePermit};

const MIB: usize = 1024 * 1024;
/// A review holds two objects, and the API server takes none over 3 MiB.
const LARGEST: usize = 7 * MIB;
/// A body up to this size never competes for memory.
const SMALL: usize = MIB / 4;
/// What the larger bodies in flight may hold between them.
const SHARED: usize = 32 * MIB;
const DEADLINE: Duration = Duration::from_secs(3);

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("the request body is larger than {} MiB", LARGEST / MIB)]
    TooLarge,
    #[error("the request body did not arrive within {DEADLINE:?}")]
    Stalled,
    #[error("too many large requests are in flight; try again")]
    Busy,
    #[error("the request body could not be read: {0}")]
    Broken(#[from] axum::Error),
    #[error("the request is not an AdmissionReview: {0}")]
    Malformed(#[from] serde_json::Error),
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let status = match self {
            Self::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Self::Stalled => StatusCode::REQUEST_TIMEOUT,
            // With this header the API server retries by itself.
            Self::Busy => {
                return (StatusCode::TOO_MANY_REQUESTS, [(header::RETRY_AFTER, "1")], self.to_string()).into_response();
            }
            Self::Broken(_) | Self::Malformed(_) => StatusCode::BAD_REQUEST,
        };
        (status, self.to_string()).into_response()
    }
}

/// A body, and its share of the memory until it is dropped.
pub struct Received<'a> {
    pub bytes: Vec<u8>,
    shares: Vec<SemaphorePermit<'a>>,
}

pub struct BodyReader {
    /// One permit for each [`SMALL`] bytes.
    memory: Semaphore,
}

impl BodyReader {
    pub fn new() -> Self {
        Self { memory: Semaphore::new(SHARED / SMALL) }
    }

    pub async fn read(&self, body: Body) -> Result<Received<'_>, Refusal> {
        if body.size_hint().lower() > LARGEST as u64 {
            return Err(Refusal::TooLarge);
        }
        tokio::time::timeout(DEADLINE, self.collect(body)).await.map_err(|_| Refusal::Stalled)?
    }

    async fn collect(&self, body: Body) -> Result<Received<'_>, Refusal> {
        let mut received = Received { bytes: Vec::new(), shares: Vec::new() };
        let mut chunks = body.into_data_stream();
        while let Some(chunk) = chunks.next().await.transpose()? {
            let size = received.bytes.len() + chunk.len();
            if size > LARGEST {
                return Err(Refusal::TooLarge);
            }
            // Charged as bytes arrive, so a promised length that never comes costs nothing.
            while size > SMALL * (received.shares.len() + 1) {
                received.shares.push(self.memory.try_acquire().map_err(|_| Refusal::Busy)?);
            }
            received.bytes.extend_from_slice(&chunk);
        }
        Ok(received)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chunked(mebibytes: usize) -> Body {
        Body::from_stream(futures::stream::iter(0..mebibytes).map(|_| Ok::<_, std::io::Error>(vec![b' '; MIB])))
    }

    #[tokio::test]
    async fn a_body_of_undeclared_length_is_cut_off_at_the_limit() {
        let reader = BodyReader::new();
        assert_eq!(reader.read(chunked(7)).await.unwrap().bytes.len(), LARGEST);
        assert!(matches!(reader.read(chunked(usize::MAX)).await, Err(Refusal::TooLarge)));
    }

    #[tokio::test]
    async fn large_bodies_share_a_budget_that_small_ones_do_not_need() {
        let reader = BodyReader::new();
        let mut held = Vec::new();
        for _ in 0..4 {
            held.push(reader.read(chunked(7)).await.unwrap());
        }
        assert!(matches!(reader.read(chunked(7)).await, Err(Refusal::Busy)));
        let rest = reader.memory.acquire_many(20).await.unwrap();
        assert_eq!(reader.memory.available_permits(), 0);
        assert!(reader.read(Body::from(vec![b' '; SMALL])).await.is_ok());
        drop((held, rest));
        assert!(reader.read(chunked(7)).await.is_ok());
    }
}
