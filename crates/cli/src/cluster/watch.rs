//! A local copy of the objects of one cluster-scoped kind, kept current by a watch.

use std::{collections::BTreeMap, mem};

use futures::{StreamExt, stream::BoxStream};
use kube::{
    Api, ResourceExt,
    runtime::{
        WatchStreamExt,
        watcher::{self, Event},
    },
};

use super::{Object, PAGE, RequestError};

type Objects<K> = BTreeMap<String, K>;

pub struct Mirror<K> {
    events: BoxStream<'static, watcher::Result<Event<K>>>,
    objects: Objects<K>,
    /// A list that is still arriving.
    listing: Objects<K>,
    listed: bool,
    expired: bool,
}

impl<K: Object> Mirror<K> {
    pub fn new(api: Api<K>) -> Self {
        let events = watcher::watcher(api, watcher::Config::default().page_size(PAGE)).default_backoff().boxed();
        Self { events, objects: Objects::new(), listing: Objects::new(), listed: false, expired: false }
    }

    /// Returns once the copy has changed. Safe to cancel, and to call again after an error.
    pub async fn changed(&mut self) -> Result<(), RequestError> {
        while let Some(event) = self.events.next().await {
            match event {
                Ok(Event::Init) => self.listing.clear(),
                Ok(Event::InitApply(object)) => drop(self.listing.insert(object.name_any(), object)),
                Ok(Event::InitDone) => {
                    (self.objects, self.listed, self.expired) = (mem::take(&mut self.listing), true, false);
                    return Ok(());
                }
                Ok(Event::Apply(object)) => {
                    self.objects.insert(object.name_any(), object);
                    return Ok(());
                }
                Ok(Event::Delete(object)) => {
                    self.objects.remove(&object.name_any());
                    return Ok(());
                }
                // An expired watch is routine: the watcher lists again by itself.
                Err(watcher::Error::WatchError(status)) if status.code == 410 => {
                    self.expired = true;
                    return Ok(());
                }
                Err(error) => return Err(RequestError::watching(K::plural(&()), &error)),
            }
        }
        std::future::pending().await
    }

    /// Whether changes may have been missed, until the next list has arrived.
    pub fn is_behind(&self) -> bool {
        self.expired
    }

    /// The objects, by name. `None` until they have all been read.
    pub fn objects(&self) -> Option<impl Iterator<Item = &K> + Clone> {
        self.listed.then(|| self.objects.values())
    }
}
