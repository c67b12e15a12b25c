//! How long to wait before trying again.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

const FIRST: Duration = Duration::from_millis(100);
const LONGEST: Duration = Duration::from_secs(30);

/// The waits of one run of failures, each twice the last. Start a new one after a success.
pub struct Backoff(ExponentialBackoff);

impl Backoff {
    /// With a shorter `longest` than the default.
    pub fn up_to(longest: Duration) -> Self {
        // The jitter adds up to as much again.
        let builder = ExponentialBuilder::new().with_min_delay(FIRST).with_max_delay(longest / 2).with_jitter();
        Self(builder.without_max_times().build())
    }

    /// Counts one more failure, and returns how long to wait.
    pub fn after_failure(&mut self) -> Duration {
        self.0.next().unwrap_or(LONGEST)
    }
}

impl Default for Backoff {
    fn default() -> Self {
        Self::up_to(LONGEST)
    }
}
