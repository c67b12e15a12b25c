//! Watches the Secret and the webhook configurations, and carries out what the other modules decide about them.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::future::join_all;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{ApiResource, DynamicObject, PartialObjectMeta, Patch, PatchParams, PostParams};
use kube::runtime::reflector::Store;
use kube::runtime::reflector::store::Writer;
use kube::runtime::watcher;
use kube::{Api, Client};
use nodewright_client::error::{CONFLICT, RequestError, within};
use nodewright_client::{Backoff, watch};
use prometheus::IntGauge;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::configuration::{self, Configuration};
use super::rotation::Rotation;
use super::secret::{self, Change};
use super::serving::Serving;
use crate::{CONFIGURATION_LABEL, Settings};

const FIELD_MANAGER: &str = "nodewright-webhook";
const CALL_TIMEOUT: Duration = Duration::from_secs(5);
/// Bounds our writes if something else keeps undoing them.
const PAUSE: Duration = Duration::from_millis(100);
/// Short, because no event tells us that a missing permission was granted.
const LONGEST_RETRY: Duration = Duration::from_secs(8);
/// Expiry goes by the wall clock, which timers do not follow.
const LONGEST_SLEEP: Duration = Duration::from_secs(3600);

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error(transparent)]
    Call(#[from] RequestError),
    #[error("cannot mint a certificate: {0}")]
    Mint(#[from] rcgen::Error),
    #[error("cannot build a caBundle patch: {0}")]
    Patch(#[from] serde_json::Error),
}

pub struct Keeper {
    client: Client,
    settings: Settings,
    serving: Arc<Serving>,
    expiry: IntGauge,
    rotation: Rotation,
}

impl Keeper {
    pub fn new(client: Client, settings: Settings, serving: Arc<Serving>, expiry: IntGauge) -> Self {
        Self { client, settings, serving, expiry, rotation: Rotation::default() }
    }

    /// Never returns.
    pub async fn run(self) {
        let changed = Notify::new();
        let mut stores = Vec::new();
        let labelled = watcher::Config::default().labels(CONFIGURATION_LABEL);
        let configurations = join_all(configuration::kinds().map(|kind| {
            let mut writer = Writer::<DynamicObject>::new(kind.clone());
            stores.push((kind.clone(), writer.as_reader()));
            let (mut events, changed) =
                (watch::logged(Api::all_with(self.client.clone(), &kind), labelled.clone()), &changed);
            async move {
                while let Some(event) = events.next().await {
                    writer.apply_watcher_event(&event);
                    changed.notify_one();
                }
            }
        }));

        let secrets = Api::<PartialObjectMeta<Secret>>::namespaced(self.client.clone(), &self.settings.namespace);
        let named = watcher::Config::default().fields(&format!("metadata.name={}", self.settings.secret_name));
        let mut events = watch::logged(secrets, named);
        let secret = async {
            while events.next().await.is_some() {
                changed.notify_one();
            }
        };

        tokio::join!(configurations, secret, self.keep(&stores, &changed));
    }

    async fn keep(mut self, stores: &[(ApiResource, Store<DynamicObject>)], changed: &Notify) {
        let mut backoff = Backoff::up_to(LONGEST_RETRY);
        loop {
            let mut configurations = Vec::new();
            for (kind, store) in stores {
                let objects = store.state();
                configurations.extend(objects.iter().filter_map(|it| Configuration::read(kind, it, &self.settings)));
            }
            let now = Timestamp::now();
            let failures = self.repair(&configurations, now).await;

            let mut wait = self.rotation.next_deadline(now).map_or(LONGEST_SLEEP, |deadline| {
                Duration::try_from(deadline.duration_since(Timestamp::now())).unwrap_or_default()
            });
            if failures.is_empty() {
                backoff = Backoff::up_to(LONGEST_RETRY);
            } else {
                wait = wait.min(backoff.after_failure());
            }
            sleep(PAUSE).await;
            timeout(wait.min(LONGEST_SLEEP), changed.notified()).await.ok();
        }
    }

    /// One pass. No failure keeps another write from being tried.
    async fn repair(&mut self, configurations: &[Configuration], now: Timestamp) -> Vec<Failure> {
        let mut failures = Vec::new();
        let mut usable = None;
        let bundles: Vec<_> = configurations.iter().flat_map(Configuration::bundles).collect();

        // Read live, and after the configurations: a lagging watch then cannot make us inject an older bundle.
        let secrets = Api::namespaced(self.client.clone(), &self.settings.namespace);
        let read = secrets.get_opt(&self.settings.secret_name);
        match within(format!("read {}", self.secret_title()), CALL_TIMEOUT, read).await {
            Err(error) => failures.push(error.into()),
            Ok(stored) => {
                usable = secret::usable(&self.settings, stored.as_ref(), now).ok().map(Arc::new);
                self.rotation.observe(usable.clone(), &bundles, now);
                match self.write_secret(&secrets, stored.as_ref(), now).await {
                    Ok(None) => {}
                    Ok(Some(written)) => {
                        usable = secret::usable(&self.settings, Some(&written), now).ok().map(Arc::new)
                    }
                    Err(failure) => failures.push(failure),
                }
            }
        }
        self.rotation.observe(usable.clone(), &bundles, now);
        self.publish(configurations, now);

        if let Some(identity) = usable {
            let injections = configurations.iter().map(|configuration| self.inject(configuration, &identity.bundle));
            failures.extend(join_all(injections).await.into_iter().filter_map(Result::err));
        }
        for failure in &failures {
            match failure {
                Failure::Call(error) if error.is(CONFLICT) => tracing::debug!(%error, "another writer came first"),
                error => tracing::error!(%error, "the webhook certificate needs repair; retrying"),
            }
        }
        failures
    }

    async fn write_secret(
        &self,
        secrets: &Api<Secret>,
        stored: Option<&Secret>,
        now: Timestamp,
    ) -> Result<Option<Secret>, Failure> {
        let renewal = secret::renewal(&self.settings, stored, self.rotation.latest(), now)?;
        let retirement = || stored.filter(|_| self.rotation.overlap_ended(now)).and_then(secret::retirement);
        let Some(Change { secret, reason }) = renewal.or_else(retirement) else { return Ok(None) };

        let params = PostParams { field_manager: Some(FIELD_MANAGER.to_owned()), ..PostParams::default() };
        let write = async {
            match stored {
                Some(_) => secrets.replace(&self.settings.secret_name, &params, &secret).await,
                None => secrets.create(&params, &secret).await,
            }
        };
        let written = within(format!("write {} ({reason})", self.secret_title()), CALL_TIMEOUT, write).await?;
        tracing::info!(secret = self.settings.secret_name, %reason, "wrote the webhook Secret");
        Ok(Some(written))
    }

    async fn inject(&self, configuration: &Configuration, bundle: &[u8]) -> Result<(), Failure> {
        let Some(operations) = configuration.injection(bundle) else { return Ok(()) };
        let patch = Patch::<()>::Json(serde_json::from_value(operations)?);
        let params = PatchParams { field_manager: Some(FIELD_MANAGER.to_owned()), ..PatchParams::default() };
        let api = Api::<DynamicObject>::all_with(self.client.clone(), &configuration.kind);
        let write = api.patch(&configuration.name, &params, &patch);
        within(format!("set the caBundle of {configuration}"), CALL_TIMEOUT, write).await?;
        tracing::info!(%configuration, "set the caBundle");
        Ok(())
    }

    fn publish(&self, configurations: &[Configuration], now: Timestamp) {
        let served = self.rotation.serves(Some(&self.settings.host()));
        if let Some(served) = served {
            self.expiry.set(served.leaf.expires.as_second());
        }
        let obstacles = configuration::obstacles(&self.settings, served, configurations, now);
        let verdict = if obstacles.is_empty() { Ok(()) } else { Err(obstacles.join("; ")) };
        self.serving.publish(self.rotation.clone(), verdict);
    }

    fn secret_title(&self) -> String {
        format!("Secret {}/{}", self.settings.namespace, self.settings.secret_name)
    }
}
