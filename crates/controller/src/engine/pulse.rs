//! Tells an engine that is stuck from one that has nothing to do.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

const BEAT_EVERY: Duration = Duration::from_secs(5);
const STUCK_AFTER: Duration = Duration::from_secs(30);

/// When the engine's task last got to run. Its requests all have deadlines, so it can only be stuck inside one step:
/// a computation, a lock or a write to the log.
#[derive(Clone, Default)]
pub struct Pulse(Arc<Mutex<Option<Instant>>>);

impl Pulse {
    /// Must be polled by the engine's own task. Never returns.
    pub(super) async fn beat(&self) {
        loop {
            *self.0.lock() = Some(Instant::now());
            sleep(BEAT_EVERY).await;
        }
    }

    /// A replica that has not begun to lead has no engine, and passes.
    pub fn check(&self) -> Result<(), String> {
        match self.0.lock().map(|beat| beat.elapsed()) {
            Some(silence) if silence > STUCK_AFTER => {
                Err(format!("the engine has made no progress for {}s", silence.as_secs()))
            }
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::timeout;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_an_engine_that_ran_and_then_stopped_fails() {
        let (pulse, hour) = (Pulse::default(), Duration::from_secs(3600));
        sleep(hour).await;
        assert_eq!(pulse.check(), Ok(()));
        timeout(hour, pulse.beat()).await.unwrap_err();
        assert_eq!(pulse.check(), Ok(()));
        sleep(Duration::from_secs(31)).await;
        assert!(pulse.check().unwrap_err().contains("no progress"));
    }
}
