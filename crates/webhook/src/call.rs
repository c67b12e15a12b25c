//! API calls with a deadline, whose errors say what was being done.

use std::time::Duration;

#[derive(Debug, thiserror::Error)]
pub enum CallError {
    #[error("cannot {action}: {}", status.message)]
    Refused { action: String, status: Box<kube::core::Status> },
    #[error("cannot {action}: {source}")]
    Failed { action: String, source: Box<kube::Error> },
    #[error("cannot {action}: no answer from the API server within {limit:?}")]
    TimedOut { action: String, limit: Duration },
}

impl CallError {
    pub fn lost_race(&self) -> bool {
        matches!(self, Self::Refused { status, .. } if status.code == 409)
    }
}

/// `action` completes the sentence "cannot ...".
pub async fn call<T>(
    action: String,
    limit: Duration,
    request: impl Future<Output = kube::Result<T>>,
) -> Result<T, CallError> {
    match tokio::time::timeout(limit, request).await {
        Ok(Ok(answer)) => Ok(answer),
        Ok(Err(kube::Error::Api(status))) => Err(CallError::Refused { action, status }),
        Ok(Err(source)) => Err(CallError::Failed { action, source: Box::new(source) }),
        Err(_) => Err(CallError::TimedOut { action, limit }),
    }
}
