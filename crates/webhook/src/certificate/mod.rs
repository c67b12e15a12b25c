//! The serving certificate: minted into one Secret, trusted by the webhook configurations, served from memory.
//!
//! There is no leader. Every replica runs the same [`Keeper`], and each write names the resourceVersion it was decided
//! from, so one replica wins and the others adopt what it wrote. Only `keeper` does I/O or reads the clock.

mod configuration;
mod identity;
mod keeper;
mod mint;
mod rotation;
mod secret;
mod serving;

pub(crate) use keeper::Keeper;
pub use serving::Readiness;
pub(crate) use serving::Serving;

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but it is the provider that kube links")]
pub(crate) fn crypto() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

#[cfg(test)]
mod fixtures {
    use std::sync::Arc;

    use jiff::{SignedDuration, Timestamp};
    use k8s_openapi::api::core::v1::Secret;

    use super::identity::Identity;
    use super::secret::{self, Change};
    use crate::Settings;

    pub fn settings(service: &str) -> Settings {
        Settings {
            namespace: "ns".into(),
            service_name: service.into(),
            secret_name: "webhook-cert".into(),
            operator: Arc::default(),
            packages: None,
        }
    }

    pub fn day(days: i64) -> Timestamp {
        Timestamp::constant(1_800_000_000, 0) + SignedDuration::from_hours(24 * days)
    }

    pub fn identity(secret: &Secret) -> Arc<Identity> {
        Arc::new(Identity::read(secret).unwrap())
    }

    pub fn renewal(service: &str, stored: Option<&Secret>, known: Option<&Identity>, now: Timestamp) -> Option<Change> {
        secret::renewal(&settings(service), stored, known, now).unwrap()
    }

    /// The Secret that a replica mints for `service`, with `known` in its memory.
    pub fn minted(service: &str, known: Option<&Identity>, now: Timestamp) -> Secret {
        renewal(service, None, known, now).unwrap().secret
    }
}
