//! A local copy of the objects of one cluster-scoped kind, kept current by a watch.

use std::sync::Arc;

use futures::{StreamExt, stream::BoxStream};
use kube::{
    Api,
    runtime::{
        reflector::store::Writer,
        watcher::{Config, Event},
    },
};
use nodewright_client::watch;

use super::{Object, PAGE, RequestError};

pub struct Mirror<K: Object> {
    events: BoxStream<'static, Result<Event<K>, RequestError>>,
    store: Writer<K>,
    has_listed: bool,
    is_behind: bool,
}

impl<K: Object> Mirror<K> {
    pub fn new(api: Api<K>) -> Self {
        let events = watch::events(api, Config::default().page_size(PAGE));
        Self { events, store: Writer::default(), has_listed: false, is_behind: false }
    }

    /// Returns once the copy has changed or fallen behind. Safe to cancel, and to call again after an error.
    pub async fn changed(&mut self) -> Result<(), RequestError> {
        while let Some(event) = self.events.next().await {
            let event = event.inspect_err(|_| self.is_behind = true)?;
            self.store.apply_watcher_event(&event);
            match event {
                Event::Init if self.has_listed && !self.is_behind => self.is_behind = true,
                Event::Init | Event::InitApply(_) => continue,
                Event::InitDone | Event::Apply(_) | Event::Delete(_) => {
                    (self.has_listed, self.is_behind) = (true, false)
                }
            }
            return Ok(());
        }
        std::future::pending().await
    }

    /// Whether changes may have been missed, until the next list has arrived.
    pub fn is_behind(&self) -> bool {
        self.is_behind
    }

    /// The objects, by name. `None` until they have all been read.
    pub fn objects(&self) -> Option<Vec<Arc<K>>> {
        let mut objects = self.store.as_reader().state();
        objects.sort_unstable_by(|left, right| left.meta().name.cmp(&right.meta().name));
        self.has_listed.then_some(objects)
    }
}
