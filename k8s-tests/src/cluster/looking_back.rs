//! What has happened in the cluster since the scenario began.

use std::time::{Duration, Instant};

use super::Cluster;
use crate::api::{Kind, kinds::*};
use crate::audit::Call;
use crate::etcd::Change;
use crate::safety::Safety;
use crate::wait;

const SETTLED_AFTER: Duration = Duration::from_millis(1500);
const QUIET_FOR: Duration = Duration::from_secs(3);

impl Cluster {
    /// Every version of every object of a kind, in order.
    pub fn history(&self, kind: Kind<'static>) -> Vec<Change> {
        let mut changes = Vec::new();
        self.plane.etcd.replay(&[kind], self.first_revision, |change| changes.push(change));
        changes
    }

    pub fn safety(&self) -> Safety {
        let (safety, revision) = &mut *self.safety.lock();
        *revision = self.plane.etcd.replay(&[NODE, POD], *revision, |change| safety.observe(change));
        safety.clone()
    }

    pub fn audit(&self) -> Vec<Call> {
        self.audit.lock().calls().to_vec()
    }

    /// The operator's writes, refused ones too, apart from its Lease.
    pub fn operator_writes(&self) -> Vec<Call> {
        self.audit.lock().calls().iter().filter(|call| call.is_operator_write()).cloned().collect()
    }

    /// Waits until the operator has stopped writing. Use it before asserting that something did not happen.
    #[track_caller]
    pub fn settle(&self) {
        self.settle_within(wait::patience(), SETTLED_AFTER);
    }

    /// Waits, up to `limit`, until the operator has written nothing for as long as `quiet`.
    #[track_caller]
    pub fn settle_within(&self, limit: Duration, quiet: Duration) {
        let (mut count, mut since) = (0, Instant::now());
        wait::within(limit, "the operator to stop writing", || {
            let writes = self.operator_writes();
            if writes.len() != count {
                (count, since) = (writes.len(), Instant::now());
            }
            let last = || writes.last().map(Call::to_string).unwrap_or_default();
            if since.elapsed() >= quiet { Ok(()) } else { Err(format!("its last write was {}", last())) }
        });
    }

    /// The operator settles, and then writes nothing for a while.
    #[track_caller]
    pub fn assert_quiet(&self) {
        // On a busy machine the last write of a rollout can come late, so one interruption is not yet a loop.
        let mut late = Vec::new();
        for _ in 0..2 {
            self.settle();
            let before = self.operator_writes().len();
            std::thread::sleep(QUIET_FOR);
            let writes = self.operator_writes().split_off(before);
            if writes.is_empty() {
                return;
            }
            late.extend(writes.iter().map(Call::to_string));
        }
        panic!("the operator keeps writing to a settled cluster:\n{}", late.join("\n"));
    }
}
