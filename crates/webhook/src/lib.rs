//! Admission webhooks that look after their own certificates.
//!
//! Every replica runs [`Webhooks`], leader or not.

mod admission;
mod body;
mod certificate;
mod metrics;
mod server;

use std::net::TcpListener;
use std::sync::Arc;

use kube::Client;
use prometheus::Registry;

pub use admission::PackageRules;
pub use certificate::Readiness;
use certificate::{Keeper, Serving};
use metrics::Metrics;

pub const DEFAULT_SERVICE_NAME: &str = "nodewright-webhook-service";
pub const DEFAULT_SECRET_NAME: &str = "webhook-cert";
/// Marks the webhook configurations that may hold our webhooks, whatever its value.
pub const CONFIGURATION_LABEL: &str = nodewright_types::keys::WEBHOOK_CONFIG;

#[derive(Clone, Debug)]
pub struct Settings {
    /// The namespace of the Service and the Secret.
    pub namespace: String,
    /// A webhook is ours when it dials this Service.
    pub service_name: String,
    pub secret_name: String,
    /// What validation and the warnings about disruption depend on.
    pub operator: Arc<nodewright_planner::Settings>,
    /// `None` lets anyone who can write a NodeWright run any package.
    pub packages: Option<PackageRules>,
}

impl Settings {
    /// The name that the API server expects in our certificate.
    fn host(&self) -> String {
        self.host_of(&self.service_name)
    }

    fn host_of(&self, service: &str) -> String {
        format!("{service}.{}.svc", self.namespace)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0:?} cannot be the webhook Service's host: its name and namespace must be lower-case DNS labels")]
    Host(String),
    #[error("cannot register the webhook metrics")]
    Metrics(#[from] prometheus::Error),
    #[error("cannot set up TLS for the webhooks")]
    Tls(#[from] rustls::Error),
    #[error("cannot serve the webhooks")]
    Serve(#[from] std::io::Error),
}

/// The admission server and the upkeep of its certificate.
pub struct Webhooks {
    client: Client,
    settings: Settings,
    metrics: Metrics,
    serving: Arc<Serving>,
}

impl Webhooks {
    /// `client` must not queue behind writes that are themselves waiting for admission.
    pub fn new(client: Client, settings: Settings, registry: &Registry) -> Result<Self, Error> {
        // No certificate could ever cover such a name, and we would mint for ever.
        let host = settings.host();
        if rustls::pki_types::DnsName::try_from(host.as_str()).is_err() || host != host.to_lowercase() {
            return Err(Error::Host(host));
        }
        Ok(Self { client, settings, metrics: Metrics::register(registry)?, serving: Serving::new() })
    }

    pub fn readiness(&self) -> Readiness {
        Readiness(self.serving.clone())
    }

    /// Serves until `shutdown` resolves, then finishes the requests in flight.
    pub async fn run(self, listener: TcpListener, shutdown: impl Future<Output = ()> + Send) -> Result<(), Error> {
        let Self { client, settings, metrics, serving } = self;
        let admission = admission::Admission::new(client.clone(), settings.operator.clone(), settings.packages.clone());
        let keeper = Keeper::new(client, settings, serving.clone(), metrics.certificate_expiry.clone());
        let server = server::Server::new(listener, serving, admission, metrics)?;
        let upkeep = async {
            tokio::select! {
                () = keeper.run() => {}
                () = shutdown => {}
            }
        };
        Ok(server.serve_until(upkeep).await?)
    }
}
