//! Decides when the Secret is written, and with what.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use pem::{EncodeConfig, LineEnding, Pem};

use super::identity::{CA_BUNDLE, CERTIFICATE, Certificate, Identity, PRIVATE_KEY, Unreadable, entry};
use super::mint::{AUTHORITY_NAME, mint};
use crate::Settings;

const RENEW_AHEAD: SignedDuration = SignedDuration::from_hours(14 * 24);
/// Keeps the bundle small when the Secret is replaced many times within one overlap.
const MOST_OLD_AUTHORITIES: usize = 8;

// A Go operator that is rolled back to replaces the certificate, with no overlap, unless it finds these.
const EXPIRATION_ANNOTATION: &str = "skyhook.nvidia.com/expiration";
const SERVICE_ANNOTATION: &str = "skyhook.nvidia.com/service";
const LEGACY_SERVICE_NAME: &str = "skyhook-operator-webhook-service";

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Reason {
    #[error("it does not exist")]
    Missing,
    #[error(transparent)]
    Unreadable(#[from] Unreadable),
    #[error("its certificate does not cover {0}")]
    OtherService(String),
    #[error("its certificate has expired, or was not signed by its ca.crt")]
    Untrusted,
    #[error("its certificate expires soon")]
    Expiring,
    #[error("its old CAs are no longer needed")]
    OverlapEnded,
}

/// A Secret to store. It keeps the resourceVersion of the one that it was decided from.
pub struct Change {
    pub secret: Secret,
    pub reason: Reason,
}

/// The stored identity, if the API server can call our Service with it now.
pub fn usable(settings: &Settings, stored: Option<&Secret>, now: Timestamp) -> Result<Identity, Reason> {
    let identity = Identity::read(stored.ok_or(Reason::Missing)?)?;
    if !identity.covers(&settings.host()) {
        return Err(Reason::OtherService(settings.host()));
    }
    if !identity.trusted_by(&identity.bundle, now) {
        return Err(Reason::Untrusted);
    }
    Ok(identity)
}

/// A new certificate, unless the stored one is good. `known` is the last usable one that this replica saw.
///
/// Other replicas may still serve the old certificate, or answer to an old Service, so its CAs and names are kept.
pub fn renewal(
    settings: &Settings,
    stored: Option<&Secret>,
    known: Option<&Identity>,
    now: Timestamp,
) -> Result<Option<Change>, rcgen::Error> {
    let reason = match usable(settings, stored, now) {
        Ok(identity) if identity.trusted_by(&identity.bundle, now + RENEW_AHEAD) => return Ok(None),
        Ok(_) => Reason::Expiring,
        Err(reason) => reason,
    };
    let mut secret = stored.cloned().unwrap_or_default();
    let minted = mint(dns_names(settings, &secret, known), now)?;
    let old = old_authorities(&secret, known, now).into_iter().map(|authority| authority.der.to_vec());
    let bundle = encode([minted.authority_der].into_iter().chain(old));

    secret.metadata.name = Some(settings.secret_name.clone());
    secret.annotations_mut().extend([
        (EXPIRATION_ANNOTATION.to_owned(), format!("{:.0}", minted.expires)),
        (SERVICE_ANNOTATION.to_owned(), settings.service_name.clone()),
    ]);
    set(&mut secret, CA_BUNDLE, bundle);
    set(&mut secret, CERTIFICATE, minted.certificate_pem);
    set(&mut secret, PRIVATE_KEY, minted.key_pem);
    Ok(Some(Change { secret, reason }))
}

/// Drops the CAs that [`renewal`] carried over, so that a replaced key is worthless. Another minter's bundle is its own.
pub fn retirement(stored: &Secret) -> Option<Change> {
    let authorities = Certificate::all_in(entry(stored, CA_BUNDLE));
    let [newest, _, ..] = authorities.as_slice() else { return None };
    (newest.common_name == AUTHORITY_NAME).then(|| {
        let mut secret = stored.clone();
        set(&mut secret, CA_BUNDLE, encode([newest.der.to_vec()]));
        Change { secret, reason: Reason::OverlapEnded }
    })
}

fn dns_names(settings: &Settings, stored: &Secret, known: Option<&Identity>) -> Vec<String> {
    let hosts = [settings.host(), settings.host_of(LEGACY_SERVICE_NAME)];
    let mut names: BTreeSet<_> = hosts.into_iter().flat_map(|host| [format!("{host}.cluster.local"), host]).collect();
    let stored_chain = Certificate::all_in(entry(stored, CERTIFICATE));
    let leaves = stored_chain.first().into_iter().chain(known.map(|identity| &identity.leaf));
    names.extend(leaves.flat_map(|leaf| leaf.dns_names.clone()));
    names.into_iter().collect()
}

fn old_authorities(stored: &Secret, known: Option<&Identity>, now: Timestamp) -> Vec<Certificate> {
    let bundles = [entry(stored, CA_BUNDLE)].into_iter().chain(known.map(|identity| identity.bundle.as_slice()));
    let mut authorities = Vec::new();
    for authority in bundles.flat_map(Certificate::all_in) {
        if authority.expires > now && !authorities.contains(&authority) {
            authorities.push(authority);
        }
    }
    // The oldest is the one still served when the API server was never given the others.
    while authorities.len() > MOST_OLD_AUTHORITIES {
        authorities.remove(MOST_OLD_AUTHORITIES - 1);
    }
    authorities
}

fn encode(certificates: impl IntoIterator<Item = Vec<u8>>) -> String {
    let config = EncodeConfig::new().set_line_ending(LineEnding::LF);
    certificates.into_iter().map(|der| pem::encode_config(&Pem::new("CERTIFICATE", der), config)).collect()
}

fn set(secret: &mut Secret, key: &str, pem: String) {
    secret.data.get_or_insert_default().insert(key.to_owned(), ByteString(pem.into_bytes()));
}

#[cfg(test)]
mod tests {
    use super::super::fixtures::{day, identity, minted, renewal};
    use super::*;

    fn with(secret: &Secret, key: &str, value: &[u8]) -> Secret {
        let mut secret = secret.clone();
        set(&mut secret, key, String::from_utf8(value.to_vec()).unwrap());
        secret
    }

    #[test]
    fn a_new_secret_covers_both_service_names_and_has_the_annotations_of_the_go_operator() {
        let secret = minted("hooks", None, day(0));
        assert_eq!(
            identity(&secret).leaf.dns_names,
            [
                "hooks.ns.svc",
                "hooks.ns.svc.cluster.local",
                "skyhook-operator-webhook-service.ns.svc",
                "skyhook-operator-webhook-service.ns.svc.cluster.local",
            ]
        );
        assert_eq!(secret.annotations()[EXPIRATION_ANNOTATION], "2028-01-15T08:00:00Z");
        assert_eq!(secret.annotations()[SERVICE_ANNOTATION], "hooks");
        assert_eq!(identity(&secret).leaf.expires, day(365));
    }

    #[test]
    fn a_certificate_is_kept_until_two_weeks_before_it_expires() {
        let secret = minted("hooks", None, day(0));
        let reason = |now| renewal("hooks", Some(&secret), None, now).map(|change| change.reason);
        assert_eq!(reason(day(0) - SignedDuration::from_hours(1)), None, "a slow clock");
        assert_eq!(reason(day(350)), None);
        assert_eq!(reason(day(352)), Some(Reason::Expiring));
        assert_eq!(reason(day(366)), Some(Reason::Untrusted));
    }

    #[test]
    fn each_kind_of_damage_is_named_and_repaired() {
        let (good, other) = (minted("hooks", None, day(0)), minted("hooks", None, day(0)));
        let unreadable = |key| (with(&good, key, b"junk"), Reason::Unreadable(Unreadable::Entry(key)));
        for (damaged, reason) in [
            unreadable(CA_BUNDLE),
            unreadable(CERTIFICATE),
            unreadable(PRIVATE_KEY),
            (Secret::default(), Unreadable::Entry(CERTIFICATE).into()),
            (with(&good, PRIVATE_KEY, entry(&other, PRIVATE_KEY)), Unreadable::KeyMismatch.into()),
            (with(&good, CA_BUNDLE, entry(&other, CA_BUNDLE)), Reason::Untrusted),
        ] {
            let change = renewal("hooks", Some(&damaged), None, day(1)).unwrap();
            assert_eq!(change.reason, reason);
            assert!(renewal("hooks", Some(&change.secret), None, day(1)).is_none(), "after {reason}");
        }
    }

    #[test]
    fn annotations_and_line_endings_decide_nothing() {
        let mut secret = minted("hooks", None, day(0));
        secret.annotations_mut().clear();
        for key in [CA_BUNDLE, CERTIFICATE, PRIVATE_KEY] {
            let crlf = String::from_utf8_lossy(entry(&secret, key)).replace('\n', "\r\n");
            set(&mut secret, key, crlf);
        }
        assert!(renewal("hooks", Some(&secret), None, day(1)).is_none());
    }

    #[test]
    fn after_a_rename_replicas_of_both_names_accept_one_secret() {
        let mut before = minted("old", None, day(0));
        before.metadata.resource_version = Some("7".into());
        let after = renewal("new", Some(&before), None, day(1)).unwrap();
        assert_eq!(after.reason, Reason::OtherService("new.ns.svc".into()));
        assert_eq!(after.secret.resource_version().as_deref(), Some("7"));
        for service in ["old", "new"] {
            assert!(renewal(service, Some(&after.secret), None, day(1)).is_none(), "{service}");
        }
        assert!(identity(&before).trusted_by(&identity(&after.secret).bundle, day(1)));
    }

    #[test]
    fn a_deleted_secret_gets_a_new_key_and_its_names_and_trust_from_memory() {
        let deleted = identity(&minted("old", None, day(0)));
        let new = identity(&minted("new", Some(&deleted), day(1)));
        assert!(new.covers("old.ns.svc"));
        assert!(deleted.trusted_by(&new.bundle, day(1)));
        assert!(!new.trusted_by(&deleted.bundle, day(1)));
    }

    #[test]
    fn many_replacements_keep_the_bundle_small_and_the_first_and_last_trusted() {
        let mut identities = vec![identity(&minted("hooks", None, day(0)))];
        for index in 0..12 {
            identities.push(identity(&minted("hooks", Some(&identities[index]), day(0))));
        }
        let bundle = &identities[12].bundle;
        assert_eq!(Certificate::all_in(bundle).len(), MOST_OLD_AUTHORITIES + 1);
        assert!([0, 11, 12].iter().all(|&index| identities[index].trusted_by(bundle, day(0))));
    }

    #[test]
    fn retirement_ends_trust_in_the_old_key_once() {
        let old = identity(&minted("hooks", None, day(0)));
        let retired = retirement(&minted("hooks", Some(&old), day(1))).unwrap().secret;
        assert!(!old.trusted_by(&identity(&retired).bundle, day(1)));
        assert!(renewal("hooks", Some(&retired), None, day(1)).is_none());
        assert!(retirement(&retired).is_none());
    }

    #[test]
    fn a_bundle_from_another_minter_is_never_trimmed() {
        let foreign = || rcgen::generate_simple_self_signed(Vec::new()).unwrap().cert.pem();
        assert!(retirement(&with(&Secret::default(), CA_BUNDLE, (foreign() + &foreign()).as_bytes())).is_none());
    }
}
