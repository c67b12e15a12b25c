//! A failed API call, with what it was for.

#[derive(Debug, thiserror::Error)]
#[error("cannot {action} {name}: {source}")]
pub(super) struct Error {
    action: &'static str,
    name: String,
    source: Box<kube::Error>,
}

pub(super) trait Context<T> {
    fn to(self, action: &'static str, name: &str) -> Result<T, Error>;
}

impl<T> Context<T> for Result<T, kube::Error> {
    fn to(self, action: &'static str, name: &str) -> Result<T, Error> {
        self.map_err(|source| Error { action, name: name.to_owned(), source: Box::new(source) })
    }
}

pub(crate) const NOT_FOUND: u16 = 404;
/// Also "already exists".
pub(crate) const CONFLICT: u16 = 409;
/// Also a JSON patch whose test failed.
pub(super) const INVALID: u16 = 422;

/// Turns the given answers of the API server into `None`.
pub(crate) fn unless<T>(codes: &[u16], result: Result<T, kube::Error>) -> Result<Option<T>, kube::Error> {
    match result {
        Err(kube::Error::Api(status)) if codes.contains(&status.code) => Ok(None),
        other => other.map(Some),
    }
}

/// The cause, if the write did not happen and a retry will not change that: admission, a quota, a missing namespace.
pub(super) fn refusal<T>(result: &Result<T, kube::Error>) -> Option<String> {
    match result {
        Err(kube::Error::Api(status)) if [400, 403, NOT_FOUND, 413, INVALID].contains(&status.code) => {
            Some(nodewright_types::text::safe(&status.message, 600))
        }
        _ => None,
    }
}
