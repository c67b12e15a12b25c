//! What a Secret holds, judged from the certificates themselves and never from annotations.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use rustls::RootCertStore;
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::CertifiedKey;
use x509_parser::extensions::GeneralName;

use super::crypto;

pub const CA_BUNDLE: &str = "ca.crt";
pub const CERTIFICATE: &str = "tls.crt";
pub const PRIVATE_KEY: &str = "tls.key";

/// Why a Secret cannot be served. It carries no parser's message, since those quote their input.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    #[error("its {0} is missing or is not valid PEM")]
    Entry(&'static str),
    #[error("its tls.key is not a usable key for its tls.crt")]
    KeyMismatch,
}

#[derive(Clone, PartialEq, Eq)]
pub struct Certificate {
    pub der: CertificateDer<'static>,
    pub common_name: String,
    pub dns_names: Vec<String>,
    pub expires: Timestamp,
}

impl Certificate {
    /// Every readable certificate in `pem`. The API server skips the rest of a bundle too.
    pub fn all_in(pem: &[u8]) -> Vec<Self> {
        CertificateDer::pem_slice_iter(pem).map_while(Result::ok).filter_map(Self::parse).collect()
    }

    fn parse(der: CertificateDer<'static>) -> Option<Self> {
        let (_, x509) = x509_parser::parse_x509_certificate(&der).ok()?;
        let common_name = x509.subject().iter_common_name().find_map(|name| name.as_str().ok()).unwrap_or_default();
        let common_name = common_name.to_owned();
        let alternatives = x509.subject_alternative_name().ok()?;
        let dns_names = (alternatives.iter().flat_map(|extension| &extension.value.general_names))
            .filter_map(|name| match name {
                GeneralName::DNSName(name) if name.is_ascii() => Some(name.to_ascii_lowercase()),
                _ => None,
            })
            .collect();
        let expires = Timestamp::from_second(x509.validity().not_after.timestamp()).unwrap_or(Timestamp::MAX);
        Some(Self { der, common_name, dns_names, expires })
    }
}

/// A key pair to serve, and the CA bundle that was stored with it.
pub struct Identity {
    pub leaf: Certificate,
    pub key_pair: Arc<CertifiedKey>,
    pub bundle: Vec<u8>,
}

impl Identity {
    pub fn read(secret: &Secret) -> Result<Self, Unreadable> {
        let chain = Certificate::all_in(entry(secret, CERTIFICATE));
        let leaf = chain.first().cloned().ok_or(Unreadable::Entry(CERTIFICATE))?;
        let key =
            PrivateKeyDer::from_pem_slice(entry(secret, PRIVATE_KEY)).map_err(|_| Unreadable::Entry(PRIVATE_KEY))?;
        let chain = chain.into_iter().map(|certificate| certificate.der).collect();
        let key_pair = CertifiedKey::from_der(chain, key, &crypto()).map_err(|_| Unreadable::KeyMismatch)?;
        let bundle = entry(secret, CA_BUNDLE).to_vec();
        if Certificate::all_in(&bundle).is_empty() {
            return Err(Unreadable::Entry(CA_BUNDLE));
        }
        Ok(Self { leaf, key_pair: Arc::new(key_pair), bundle })
    }

    pub fn covers(&self, host: &str) -> bool {
        self.leaf.dns_names.iter().any(|name| name == host)
    }

    /// Whether an API server that holds `bundle` would accept this certificate at `time`.
    pub fn trusted_by(&self, bundle: &[u8], time: Timestamp) -> bool {
        // rustls takes a root on faith, while the API server also checks that it has not expired.
        let unexpired = Certificate::all_in(bundle).into_iter().filter(|authority| authority.expires > time);
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(unexpired.map(|authority| authority.der));
        let time = UnixTime::since_unix_epoch(time.as_duration().unsigned_abs());
        let intermediates = self.key_pair.cert.get(1..).unwrap_or_default();
        let algorithms = crypto().signature_verification_algorithms.all;
        ParsedCertificate::try_from(&self.leaf.der)
            .and_then(|leaf| verify_server_cert_signed_by_trust_anchor(&leaf, &roots, intermediates, time, algorithms))
            .is_ok()
    }
}

pub fn entry<'a>(secret: &'a Secret, key: &str) -> &'a [u8] {
    secret.data.as_ref().and_then(|data| data.get(key)).map_or(&[], |bytes| &bytes.0)
}
