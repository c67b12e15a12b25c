//! What a Lease says, and what we write into it.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use tokio::time::Instant;

use super::{LEASE_DURATION, LEASE_NAME};

/// Another replica's claim, and when we first saw it in this form.
pub(super) struct Sighting {
    spec: LeaseSpec,
    since: Instant,
}

impl Sighting {
    /// The rival's claim after reading `current`, or `None` if the lease is free or ours.
    pub fn update(previous: Option<Self>, current: Option<&Lease>, identity: &str, now: Instant) -> Option<Self> {
        let spec = match current {
            Some(lease) => lease.spec.clone().filter(|spec| holder(spec).is_some_and(|holder| holder != identity))?,
            // The holder of a deleted Lease still leads, and may have renewed it since our last read.
            None => LeaseSpec { renew_time: None, ..previous.as_ref()?.spec.clone() },
        };
        Some(previous.filter(|previous| previous.spec == spec).unwrap_or(Self { spec, since: now }))
    }

    /// Who holds the lease, unless it has run out.
    pub fn holder_at(&self, now: Instant) -> Option<&str> {
        let seconds = self.spec.lease_duration_seconds.and_then(|seconds| u64::try_from(seconds).ok());
        if now < self.since + seconds.map_or(LEASE_DURATION, Duration::from_secs) { holder(&self.spec) } else { None }
    }
}

fn holder(spec: &LeaseSpec) -> Option<&str> {
    spec.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

/// `current`, taken or renewed by `identity`. It keeps its resourceVersion.
pub(super) fn claimed(current: Option<Lease>, identity: &str, now: Timestamp) -> Lease {
    let mut lease = current.unwrap_or_default();
    lease.metadata.name = Some(LEASE_NAME.to_owned());
    let spec = lease.spec.get_or_insert_default();
    if holder(spec) != Some(identity) {
        spec.holder_identity = Some(identity.to_owned());
        spec.acquire_time = Some(MicroTime(now));
        spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
    }
    spec.renew_time = Some(MicroTime(now));
    spec.lease_duration_seconds = i32::try_from(LEASE_DURATION.as_secs()).ok();
    lease
}

/// `lease` without a holder, if `identity` holds it.
pub(super) fn released(mut lease: Lease, identity: &str) -> Option<Lease> {
    lease.spec.as_mut().filter(|spec| holder(spec) == Some(identity))?.holder_identity = None;
    Some(lease)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn held_by(identity: &str, renewed: i64) -> Lease {
        claimed(None, identity, Timestamp::from_second(renewed).unwrap())
    }

    /// Whether "us" has to wait after each read, given as (seconds on our clock, record).
    fn waits(reads: &[(u64, Option<Lease>)]) -> Vec<bool> {
        let start = Instant::now();
        let mut rival = None;
        let wait = |(seconds, lease): &(u64, Option<Lease>)| {
            let now = start + Duration::from_secs(*seconds);
            rival = Sighting::update(rival.take(), lease.as_ref(), "us", now);
            rival.as_ref().is_some_and(|rival| rival.holder_at(now).is_some())
        };
        reads.iter().map(wait).collect()
    }

    #[test]
    fn expiry_counts_from_the_last_change_we_saw_whatever_the_holders_clock_says() {
        let (ancient, renewed) = (Some(held_by("them", 0)), Some(held_by("them", 1)));
        let reads = [(0, ancient.clone()), (14, ancient), (16, renewed.clone()), (30, renewed.clone()), (31, renewed)];
        assert_eq!(waits(&reads), [true, true, true, true, false]);
    }

    #[test]
    fn a_missing_released_or_own_lease_is_taken_at_once() {
        let theirs = held_by("them", 0);
        assert_eq!(waits(&[(0, None)]), [false]);
        assert_eq!(waits(&[(0, Some(held_by("us", 0)))]), [false]);
        assert_eq!(waits(&[(0, Some(theirs.clone())), (1, released(theirs, "them"))]), [true, false]);
    }

    #[test]
    fn deleting_a_held_lease_does_not_free_it_early() {
        assert_eq!(
            waits(&[(0, Some(held_by("them", 0))), (2, None), (16, None), (17, None)]),
            [true, true, true, false]
        );
    }

    #[test]
    fn only_the_holder_releases() {
        assert!(released(held_by("them", 0), "us").is_none());
    }
}
