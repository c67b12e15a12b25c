//! What the keeper last decided, as TLS handshakes and readiness probes read it.

use std::fmt;
use std::sync::Arc;

use parking_lot::RwLock;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;

use super::rotation::Rotation;

pub struct Serving {
    rotation: RwLock<Rotation>,
    verdict: RwLock<Result<(), String>>,
}

impl Serving {
    pub fn new() -> Arc<Self> {
        let verdict = Err("the webhook certificate has not been loaded yet".to_owned());
        Arc::new(Self { rotation: RwLock::default(), verdict: RwLock::new(verdict) })
    }

    pub(super) fn publish(&self, rotation: Rotation, verdict: Result<(), String>) {
        *self.rotation.write() = rotation;
        if std::mem::replace(&mut *self.verdict.write(), verdict.clone()) != verdict {
            match verdict {
                Ok(()) => tracing::info!("webhooks are ready"),
                Err(reason) => tracing::info!(reason, "webhooks are not ready"),
            }
        }
    }
}

impl ResolvesServerCert for Serving {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.rotation.read().serves(hello.server_name()).map(|identity| identity.key_pair.clone())
    }
}

// By hand, so that no key can reach a log.
impl fmt::Debug for Serving {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Serving").field("verdict", &self.verdict).finish_non_exhaustive()
    }
}

/// Whether the API server can call this replica's webhooks.
#[derive(Clone, Debug)]
pub struct Readiness(pub(crate) Arc<Serving>);

impl Readiness {
    /// Answers from memory. The error says what is in the way.
    pub fn check(&self) -> Result<(), String> {
        self.0.verdict.read().clone()
    }
}
