//! Time arithmetic that cannot overflow, whatever a spec or an annotation holds.

use jiff::{SignedDuration, Timestamp};

pub(crate) fn after(start: Timestamp, wait: SignedDuration) -> Timestamp {
    start.checked_add(wait).unwrap_or(Timestamp::MAX)
}

/// `first` doubled for each earlier try, up to `most`.
pub(crate) fn backoff(first: SignedDuration, most: SignedDuration, tries: u32) -> SignedDuration {
    first.saturating_mul(1 << tries.saturating_sub(1).min(20)).min(most)
}

/// A number above `previous` that follows the clock, so that it stays unique even if `previous` is lost.
pub(crate) fn stamp_after(previous: u64, now: Timestamp) -> u64 {
    u64::try_from(now.as_millisecond()).unwrap_or_default().max(previous.saturating_add(1))
}

pub(crate) fn earliest(one: Option<Timestamp>, other: Option<Timestamp>) -> Option<Timestamp> {
    one.into_iter().chain(other).min()
}

/// As the API server stores a time, so that a stored status equals the one that was written.
pub(crate) fn whole_seconds(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}

/// A record that was taken over from the Go operator has no times.
pub(crate) fn is_known(time: &Timestamp) -> bool {
    *time > Timestamp::UNIX_EPOCH
}
