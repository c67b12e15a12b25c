//! Watches that never end, and never stay blind.

use std::{fmt::Debug, time::Duration};

use futures::{StreamExt, future::ready, stream, stream::BoxStream};
use kube::{
    Api, Resource,
    runtime::watcher::{self, Config, Event, watcher},
};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep};

use crate::{Backoff, RequestError};

/// The API server ends each watch after this long, and it resumes where it was, with no list. That end is the only
/// sign of life on a quiet cluster: bookmarks come just once a minute.
const RESUME_EVERY_SECONDS: u32 = 20;
/// A connection that has been silent for this long is dead. kube gives a watch up at the same time.
pub const LONGEST_SILENCE: Duration = Duration::from_secs(RESUME_EVERY_SECONDS as u64 + 5);

/// A watch that has lasted this long was sound, so its failure starts a new backoff.
const SOUND_AFTER: Duration = Duration::from_secs(5);
const REPEAT_WARNING_AFTER: Duration = Duration::from_secs(60);

const EXPIRED: u16 = 410;
const THROTTLED: u16 = 429;

/// What can be listed and watched.
pub trait Watched: Resource + Clone + DeserializeOwned + Debug + Send + 'static {}

impl<K: Resource + Clone + DeserializeOwned + Debug + Send + 'static> Watched for K {}

/// Lists, and then yields each change, or each failure before it is tried again.
///
/// A watch that broke lists afresh: the API server may have come back with an older store, and it would then let the
/// watch resume and send it nothing.
pub fn events<K: Watched>(api: Api<K>, config: Config) -> BoxStream<'static, Result<Event<K>, RequestError>> {
    let plural = api.resource_url().rsplit('/').next().unwrap_or_default().to_owned();
    let config = config.timeout(RESUME_EVERY_SECONDS);
    let events = watcher(api.clone(), config.clone()).boxed();
    let watch = Watch { api, config, plural, events, backoff: Backoff::default(), pause: None, tried: Instant::now() };
    stream::unfold(watch, |mut watch| async { Some((watch.next().await?, watch)) }).boxed()
}

/// [`events`], with the failures logged: each new cause at once, and a lasting one once a minute.
pub fn logged<K: Watched>(api: Api<K>, config: Config) -> BoxStream<'static, Event<K>> {
    let mut last: Option<(String, Instant)> = None;
    let mut warn = move |error: String| {
        if last.as_ref().is_none_or(|(said, at)| *said != error || at.elapsed() >= REPEAT_WARNING_AFTER) {
            tracing::warn!(error, "watch failed; trying again");
            last = Some((error, Instant::now()));
        }
    };
    events(api, config).filter_map(move |event| ready(event.map_err(|error| warn(error.to_string())).ok())).boxed()
}

struct Watch<K> {
    api: Api<K>,
    config: Config,
    plural: String,
    events: BoxStream<'static, watcher::Result<Event<K>>>,
    backoff: Backoff,
    /// The wait that the last failure has earned.
    pause: Option<Duration>,
    tried: Instant,
}

impl<K: Watched> Watch<K> {
    async fn next(&mut self) -> Option<Result<Event<K>, RequestError>> {
        if let Some(pause) = self.pause.take() {
            sleep(pause).await;
            self.tried = Instant::now();
        }
        let failure = match self.events.next().await? {
            Ok(event) => return Some(Ok(event)),
            Err(failure) => failure,
        };
        if self.tried.elapsed() >= SOUND_AFTER {
            self.backoff = Backoff::default();
        }
        self.pause = Some(self.backoff.after_failure());
        let error = RequestError::watching(&self.plural, &failure);
        // A list would only add to the server's load, or fail on the same object.
        let can_resume =
            error.is(THROTTLED) || matches!(failure, watcher::Error::WatchFailed(kube::Error::SerdeError(_)));
        if !can_resume {
            self.events = watcher(self.api.clone(), self.config.clone()).boxed();
        }
        // Expiry is routine, and all that a caller must know is that a list is coming.
        Some(if error.is(EXPIRED) { Ok(Event::Init) } else { Err(error) })
    }
}
