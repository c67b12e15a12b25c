//! Decides which certificate this replica serves: a new one only after the API server has learned to trust it.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use super::identity::Identity;

/// How long API servers get to see a caBundle that we have seen.
const SETTLE: SignedDuration = SignedDuration::from_secs(5);
/// How long the other replicas get to stop serving the old certificate.
const OVERLAP: SignedDuration = SignedDuration::from_mins(10);

#[derive(Clone, Default)]
pub struct Rotation {
    /// The last usable content of the Secret.
    latest: Option<Arc<Identity>>,
    /// What is served until `latest` is trusted.
    previous: Option<Arc<Identity>>,
    /// Since when every webhook of ours has trusted `latest`.
    trusted_since: Option<Timestamp>,
    has_webhooks: bool,
}

impl Rotation {
    /// Takes in the Secret's content, if it is usable, and the caBundle of each of our webhooks.
    pub fn observe(&mut self, stored: Option<Arc<Identity>>, bundles: &[&[u8]], now: Timestamp) {
        if let Some(stored) = stored
            && let Some(replaced) = self.latest.replace(stored.clone())
            && replaced.leaf != stored.leaf
        {
            self.previous.get_or_insert(replaced);
            self.trusted_since = None;
        }
        let Some(latest) = &self.latest else { return };
        let trusted = bundles.iter().all(|bundle| latest.trusted_by(bundle, now));
        self.trusted_since = trusted.then(|| self.trusted_since.unwrap_or(now));
        self.has_webhooks = !bundles.is_empty();

        // Another minter may have replaced the CA with no overlap. Waiting would then only prolong the outage.
        let abandoned = self.has_webhooks
            && self.previous.as_ref().is_some_and(|old| !bundles.iter().any(|bundle| old.trusted_by(bundle, now)));
        if abandoned || self.trusted_for(SETTLE, now) {
            self.previous = None;
        }
    }

    pub fn latest(&self) -> Option<&Identity> {
        self.latest.as_deref()
    }

    /// What to serve to a caller that asks for `host`. A renamed Service gets the new certificate at once.
    pub fn serves(&self, host: Option<&str>) -> Option<&Identity> {
        self.previous.as_deref().filter(|old| host.is_none_or(|host| old.covers(host))).or(self.latest())
    }

    /// Whether no replica can still need the CAs that came before `latest`.
    pub fn overlap_ended(&self, now: Timestamp) -> bool {
        self.has_webhooks && self.trusted_for(OVERLAP, now)
    }

    /// When the passing of time alone next changes a decision.
    pub fn next_deadline(&self, now: Timestamp) -> Option<Timestamp> {
        let since = self.trusted_since?;
        [since + SETTLE, since + OVERLAP].into_iter().find(|deadline| *deadline > now)
    }

    fn trusted_for(&self, duration: SignedDuration, now: Timestamp) -> bool {
        self.trusted_since.is_some_and(|since| now >= since + duration)
    }
}

#[cfg(test)]
mod tests {
    use super::super::fixtures::{day, identity, minted};
    use super::*;

    const HOST: Option<&str> = Some("hooks.ns.svc");

    fn second(seconds: i64) -> Timestamp {
        day(0) + SignedDuration::from_secs(seconds)
    }

    /// A replica that serves the first identity, and the one that `service` mints to replace it.
    fn rotating(service: &str) -> (Rotation, Arc<Identity>, Arc<Identity>) {
        let old = identity(&minted("hooks", None, day(0)));
        let new = identity(&minted(service, Some(&old), day(0)));
        let mut rotation = Rotation::default();
        rotation.observe(Some(old.clone()), &[&old.bundle], second(0));
        (rotation, old, new)
    }

    fn serves(rotation: &Rotation, host: Option<&str>, identity: &Identity) -> bool {
        rotation.serves(host).unwrap().leaf == identity.leaf
    }

    #[test]
    fn the_new_certificate_waits_for_the_last_webhook_and_then_for_the_api_servers() {
        let (mut rotation, old, new) = rotating("hooks");
        rotation.observe(Some(new.clone()), &[&new.bundle, &old.bundle], second(1));
        rotation.observe(Some(new.clone()), &[&new.bundle, &old.bundle], second(3600));
        assert!(serves(&rotation, HOST, &old));
        assert!(!rotation.overlap_ended(second(3600)));

        rotation.observe(Some(new.clone()), &[&new.bundle, &new.bundle], second(3601));
        assert!(serves(&rotation, HOST, &old));
        assert_eq!(rotation.next_deadline(second(3601)), Some(second(3606)));

        rotation.observe(Some(new.clone()), &[&new.bundle, &new.bundle], second(3606));
        assert!(serves(&rotation, HOST, &new));
        assert_eq!(rotation.next_deadline(second(3606)), Some(second(4201)));
        assert!(!rotation.overlap_ended(second(4200)));
        assert!(rotation.overlap_ended(second(4201)));
    }

    #[test]
    fn a_bundle_that_is_set_back_starts_the_wait_again() {
        let (mut rotation, old, new) = rotating("hooks");
        rotation.observe(Some(new.clone()), &[&new.bundle], second(1));
        rotation.observe(Some(new.clone()), &[&old.bundle], second(4));
        rotation.observe(Some(new.clone()), &[&new.bundle], second(7));
        assert!(serves(&rotation, HOST, &old));
    }

    #[test]
    fn a_renamed_service_is_answered_at_once_while_the_old_name_waits() {
        let (mut rotation, old, new) = rotating("renamed");
        rotation.observe(Some(new.clone()), &[&old.bundle], second(1));
        assert!(serves(&rotation, HOST, &old));
        assert!(serves(&rotation, Some("renamed.ns.svc"), &new));
    }

    #[test]
    fn a_certificate_that_nothing_trusts_any_more_is_dropped_at_once() {
        let (mut rotation, ..) = rotating("hooks");
        let unrelated = identity(&minted("hooks", None, day(0)));
        rotation.observe(Some(unrelated.clone()), &[&unrelated.bundle], second(1));
        assert!(serves(&rotation, HOST, &unrelated));
    }

    #[test]
    fn losing_the_secret_changes_nothing_that_is_served() {
        let (mut rotation, old, _) = rotating("hooks");
        rotation.observe(None, &[&old.bundle], second(60));
        assert!(serves(&rotation, HOST, &old));
    }

    #[test]
    fn a_replica_whose_webhooks_were_renamed_away_follows_the_secret_but_retires_nothing() {
        let (mut rotation, old, new) = rotating("renamed");
        rotation.observe(Some(new.clone()), &[], second(1));
        assert!(serves(&rotation, HOST, &old));
        rotation.observe(Some(new.clone()), &[], second(3600));
        assert!(serves(&rotation, HOST, &new));
        assert!(!rotation.overlap_ended(second(3600)));
    }
}
