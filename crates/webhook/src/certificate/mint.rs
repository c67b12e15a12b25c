//! Makes a CA and one certificate signed by it. The CA's key is dropped, so it can never sign another.

use jiff::{SignedDuration, Timestamp};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose, date_time_ymd,
};

/// The common name of the CAs that we mint.
pub const AUTHORITY_NAME: &str = "nodewright-webhook-ca";
const LIFETIME: SignedDuration = SignedDuration::from_hours(365 * 24);
/// An API server's clock may be behind ours.
const BACKDATING: SignedDuration = SignedDuration::from_hours(24);

pub struct Minted {
    pub authority_der: Vec<u8>,
    pub certificate_pem: String,
    pub key_pem: String,
    pub expires: Timestamp,
}

pub fn mint(dns_names: Vec<String>, now: Timestamp) -> Result<Minted, rcgen::Error> {
    let expires = now + LIFETIME;
    let params = |common_name: &str, dns_names: Vec<String>| {
        let x509_time = |time: Timestamp| date_time_ymd(1970, 1, 1) + time.as_duration().unsigned_abs();
        let mut params = CertificateParams::new(dns_names)?;
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::CommonName, common_name);
        params.not_before = x509_time(now - BACKDATING);
        params.not_after = x509_time(expires);
        Ok::<_, rcgen::Error>(params)
    };

    let mut authority = params(AUTHORITY_NAME, Vec::new())?;
    authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;

    let mut leaf = params("nodewright-webhook", dns_names)?;
    leaf.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    // During a rotation the bundle holds several CAs of one name.
    leaf.use_authority_key_identifier_extension = true;
    let key = KeyPair::generate()?;
    Ok(Minted {
        authority_der: authority.der().to_vec(),
        certificate_pem: leaf.signed_by(&key, &authority)?.pem(),
        key_pem: key.serialize_pem(),
        expires,
    })
}
