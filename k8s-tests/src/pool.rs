//! Control planes reused between scenarios, since starting one takes seconds of CPU.

use std::collections::BTreeMap;
use std::sync::Arc;

use http::Method;
use parking_lot::{Condvar, Mutex};

use crate::api::{items, kinds::*};
use crate::plane::Plane;
use crate::wait;

static IDLE: Mutex<Vec<Pooled>> = Mutex::new(Vec::new());
static SEATS_TAKEN: Mutex<usize> = Mutex::new(0);
static SEAT_FREED: Condvar = Condvar::new();

/// The right to run a cluster. There is one for each core.
pub struct Seat(());

impl Seat {
    pub fn take() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let mut taken = SEATS_TAKEN.lock();
        SEAT_FREED.wait_while(&mut taken, |taken| *taken >= cores);
        *taken += 1;
        Self(())
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        *SEATS_TAKEN.lock() -= 1;
        SEAT_FREED.notify_one();
    }
}

/// A control plane, and what it held before its first scenario.
pub struct Pooled {
    pub plane: Arc<Plane>,
    baseline: BTreeMap<String, u64>,
}

impl Pooled {
    pub fn take() -> Option<Self> {
        IDLE.lock().pop()
    }

    pub fn new(plane: Arc<Plane>) -> Self {
        Self { baseline: scenario_keys(&plane), plane }
    }

    /// Deletes what a scenario added and offers the plane to the next. One that changed anything else is dropped.
    pub fn give_back(self) {
        if self.wipe() {
            IDLE.lock().push(self);
        }
    }

    fn wipe(&self) -> bool {
        // A request that was under way when its sender was killed can still land, so go on until nothing is left.
        loop {
            let keys = scenario_keys(&self.plane);
            let added: Vec<_> = keys.keys().filter(|key| !self.baseline.contains_key(*key)).collect();
            if self.baseline.iter().any(|(key, revision)| keys.get(key) != Some(revision))
                || added.iter().any(|key| key.starts_with("/registry/apiextensions.k8s.io/"))
            {
                return false;
            }
            if added.is_empty() {
                return true;
            }
            self.plane.etcd.delete(&added);
            self.wait_for_caches();
        }
    }

    fn wait_for_caches(&self) {
        for kind in [VALIDATING_WEBHOOKS, MUTATING_WEBHOOKS, NODEWRIGHT, SKYHOOK, POD, NODE] {
            wait::until("the API server's cache to see the wipe", || {
                let cached =
                    self.plane.admin.call(Method::GET, &format!("{}?resourceVersion=0", kind.all()), None).ok();
                let stale = !items(&cached["items"]).is_empty() && {
                    let stored = self.plane.admin.call(Method::GET, &kind.all(), None).ok();
                    stored["items"] != cached["items"]
                };
                if stale { Err(format!("it still has {}", kind.plural)) } else { Ok(()) }
            });
        }
    }
}

/// All keys but those that the API server keeps writing for itself.
fn scenario_keys(plane: &Plane) -> BTreeMap<String, u64> {
    const OWN: [&str; 9] = [
        "/registry/leases/kube-system/",
        "/registry/configmaps/kube-system/",
        "/registry/apiregistration.k8s.io/",
        "/registry/flowschemas/",
        "/registry/prioritylevelconfigurations/",
        "/registry/ranges/",
        "/registry/servicecidrs/",
        "/registry/ipaddresses/",
        "/registry/services/specs/default/kubernetes",
    ];
    let mut keys = plane.etcd.keys();
    keys.retain(|key, _| key != "/registry/mark" && !OWN.iter().any(|own| key.starts_with(own)));
    keys
}
