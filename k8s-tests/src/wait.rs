//! Waiting on conditions.

use std::time::{Duration, Instant};

/// How long any one wait may take: generous, as only a failing scenario reaches it.
pub fn patience() -> Duration {
    let seconds = std::env::var("NODEWRIGHT_WAIT_SECONDS")
        .map_or(120, |text| text.parse().expect("NODEWRIGHT_WAIT_SECONDS must be a whole number"));
    Duration::from_secs(seconds)
}

/// Calls `check` until it succeeds. Its error says what it saw instead, for the message at the deadline.
#[track_caller]
pub fn until<T>(what: &str, check: impl FnMut() -> Result<T, String>) -> T {
    within(patience(), what, check)
}

/// [`until`], with a deadline of its own.
#[track_caller]
pub fn within<T>(limit: Duration, what: &str, mut check: impl FnMut() -> Result<T, String>) -> T {
    let start = Instant::now();
    loop {
        let seen = match check() {
            Ok(value) => return value,
            Err(seen) => seen,
        };
        assert!(start.elapsed() < limit, "waited {limit:?} for {what}: {seen}");
        std::thread::sleep((start.elapsed() / 4).clamp(Duration::from_millis(20), Duration::from_millis(400)));
    }
}
