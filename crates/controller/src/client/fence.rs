//! Keeps a replica from writing once another may have taken over.

use std::{future::poll_fn, pin::pin, sync::Arc, task::Poll};

use parking_lot::Mutex;
use tokio::{sync::RwLock, time::Instant};

/// A write was refused because this replica does not hold the lease.
#[derive(Debug, thiserror::Error)]
#[error("write refused: this replica does not hold the lease")]
pub struct Fenced;

/// Lets writes through until a deadline that each renewal of the lease moves on. Starts closed.
///
/// It reads the clock on every write and relies on no timer, so it holds in a process that was frozen.
#[derive(Clone, Default)]
pub struct Fence(Arc<Shared>);

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    /// Each write in flight holds this for reading.
    in_flight: RwLock<()>,
}

#[derive(Default)]
struct State {
    open_until: Option<Instant>,
    closing: bool,
}

impl Fence {
    pub(crate) fn open_until(&self, deadline: Instant) {
        self.0.state.lock().open_until = Some(deadline);
    }

    /// Refuses new writes and abandons those in flight.
    pub(crate) fn close(&self) {
        self.0.state.lock().open_until = None;
    }

    /// Refuses new writes and waits for those in flight.
    pub(crate) async fn drain(&self) {
        self.0.state.lock().closing = true;
        drop(self.0.in_flight.write().await);
    }

    pub(crate) fn is_open(&self) -> bool {
        self.0.state.lock().open_until.is_some_and(|deadline| Instant::now() < deadline)
    }

    /// Runs `write`, checking the deadline before each of its steps: connecting can take long.
    pub(super) async fn guard<F: Future>(&self, write: F) -> Result<F::Output, Fenced> {
        let _in_flight = self.0.in_flight.read().await;
        if self.0.state.lock().closing {
            return Err(Fenced);
        }
        let mut write = pin!(write);
        poll_fn(|context| if self.is_open() { write.as_mut().poll(context).map(Ok) } else { Poll::Ready(Err(Fenced)) })
            .await
    }
}
