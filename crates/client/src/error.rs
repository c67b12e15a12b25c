//! A failed request, in words for people, and the answers that callers expect.

use std::{error::Error, fmt::Display, iter, time::Duration};

use kube::{core::Status, runtime::watcher};
use nodewright_types::{duration, text};

/// The object, or its kind, does not exist.
pub const NOT_FOUND: u16 = 404;
/// Someone else wrote first, or the object already exists.
pub const CONFLICT: u16 = 409;
/// The object is invalid, or the test of a JSON patch failed.
pub const INVALID: u16 = 422;

/// A failed request: what it was for, and the cause.
#[derive(Debug, thiserror::Error)]
#[error("cannot {action}: {cause}")]
pub struct RequestError {
    action: String,
    cause: String,
    /// The HTTP status, if the server answered.
    code: Option<u16>,
}

impl RequestError {
    /// `action` completes the sentence "cannot ...".
    pub fn new(action: impl Display, error: &kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::answered(action, status),
            _ => Self { action: action.to_string(), cause: cause(error), code: None },
        }
    }

    pub(crate) fn watching(plural: &str, error: &watcher::Error) -> Self {
        let action = format!("watch {plural}");
        match error {
            watcher::Error::InitialListFailed(error)
            | watcher::Error::WatchStartFailed(error)
            | watcher::Error::WatchFailed(error) => Self::new(action, error),
            watcher::Error::WatchError(status) => Self::answered(action, status),
            other => Self { action, cause: other.to_string(), code: None },
        }
    }

    fn answered(action: impl Display, status: &Status) -> Self {
        Self { action: action.to_string(), cause: status.message.trim().to_owned(), code: Some(status.code) }
    }

    /// Whether the server answered with this HTTP status.
    pub fn is(&self, code: u16) -> bool {
        self.code == Some(code)
    }

    /// Whether the user is unknown or lacks a permission, which trying again will not change.
    pub fn is_refusal(&self) -> bool {
        self.is(401) || self.is(403)
    }
}

/// Why a request failed. The outer layers of a connection's error only name the library that passed it on.
pub fn cause(error: &kube::Error) -> String {
    let innermost = iter::successors(Some(error as &dyn Error), |error| (*error).source()).last();
    match (error, innermost) {
        (kube::Error::Api(status), _) => status.message.trim().to_owned(),
        (kube::Error::Service(_) | kube::Error::HyperError(_) | kube::Error::ReadEvents(_), Some(innermost)) => {
            innermost.to_string()
        }
        _ => error.to_string(),
    }
}

/// Says what a request was for.
pub trait Context<T> {
    /// `action` and `name` complete the sentence "cannot ...".
    fn to(self, action: &str, name: &str) -> Result<T, RequestError>;
}

impl<T> Context<T> for kube::Result<T> {
    fn to(self, action: &str, name: &str) -> Result<T, RequestError> {
        self.map_err(|error| RequestError::new(format_args!("{action} {name}"), &error))
    }
}

/// Runs a request under a deadline.
pub async fn within<T>(
    action: impl Display,
    limit: Duration,
    request: impl Future<Output = kube::Result<T>>,
) -> Result<T, RequestError> {
    match tokio::time::timeout(limit, request).await {
        Ok(answer) => answer.map_err(|error| RequestError::new(action, &error)),
        Err(_) => {
            let limit = duration::format(limit.try_into().unwrap_or_default());
            Err(RequestError { action: action.to_string(), cause: format!("no answer within {limit}"), code: None })
        }
    }
}

/// Turns the given answers of the API server into `None`.
pub fn unless<T>(codes: &[u16], result: kube::Result<T>) -> kube::Result<Option<T>> {
    match result {
        Err(kube::Error::Api(status)) if codes.contains(&status.code) => Ok(None),
        other => other.map(Some),
    }
}

/// Turns "not found" into `None`, and no other error.
pub fn optional<T>(result: Result<T, RequestError>) -> Result<Option<T>, RequestError> {
    match result {
        Err(error) if error.is(NOT_FOUND) => Ok(None),
        other => other.map(Some),
    }
}

/// The cause, if the write did not happen and a retry will not change that: admission, a quota, a missing namespace.
pub fn refusal<T>(result: &kube::Result<T>) -> Option<String> {
    match result {
        Err(kube::Error::Api(status)) if [400, 403, NOT_FOUND, 413, INVALID].contains(&status.code) => {
            Some(text::safe(&status.message, 600))
        }
        _ => None,
    }
}
