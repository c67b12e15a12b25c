//! What every caller of the API server shares: one error, one backoff and one way to watch.

#![deny(missing_docs)]

mod backoff;
pub mod error;
pub mod watch;

pub use backoff::Backoff;
pub use error::RequestError;
