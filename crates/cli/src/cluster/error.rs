//! A failed request, in words for people.

use std::{error::Error, fmt::Display, iter, time::Duration};

use kube::runtime::watcher;
use nodewright_types::duration;

#[derive(Debug, thiserror::Error)]
#[error("cannot {action}: {cause}")]
pub struct RequestError {
    action: String,
    cause: String,
    /// The HTTP status, if the server answered.
    code: Option<u16>,
}

impl RequestError {
    pub fn new(action: impl Display, error: &kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::answered(action, status),
            // The outer layers only name the library that passed the error on.
            _ => {
                let innermost = iter::successors(Some(error as &dyn Error), |error| (*error).source()).last();
                let cause = match (error, innermost) {
                    (kube::Error::Service(_) | kube::Error::HyperError(_), Some(innermost)) => innermost.to_string(),
                    _ => error.to_string(),
                };
                Self { action: action.to_string(), cause, code: None }
            }
        }
    }

    pub fn watching(plural: impl Display, error: &watcher::Error) -> Self {
        let action = format!("watch {plural}");
        match error {
            watcher::Error::InitialListFailed(error)
            | watcher::Error::WatchStartFailed(error)
            | watcher::Error::WatchFailed(error) => Self::new(action, error),
            watcher::Error::WatchError(status) => Self::answered(action, status),
            other => Self { action, cause: other.to_string(), code: None },
        }
    }

    pub fn timed_out(action: impl Display, limit: Duration) -> Self {
        let limit = duration::format(limit.try_into().unwrap_or_default());
        Self { action: action.to_string(), cause: format!("no answer within {limit}"), code: None }
    }

    fn answered(action: impl Display, status: &kube::core::Status) -> Self {
        Self { action: action.to_string(), cause: status.message.trim().to_owned(), code: Some(status.code) }
    }

    pub fn is_not_found(&self) -> bool {
        self.code == Some(404)
    }

    pub fn is_conflict(&self) -> bool {
        self.code == Some(409)
    }

    /// Whether the user is unknown or lacks a permission, which trying again will not change.
    pub fn is_refusal(&self) -> bool {
        matches!(self.code, Some(401 | 403))
    }
}

/// Turns "not found" into `None`, and no other error.
pub fn optional<T>(result: Result<T, RequestError>) -> Result<Option<T>, RequestError> {
    match result {
        Err(error) if error.is_not_found() => Ok(None),
        other => other.map(Some),
    }
}
