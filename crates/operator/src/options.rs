//! Settings of the process itself. Those that rollouts depend on are in [`nodewright_planner::Settings`].

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, ToSocketAddrs};

use anyhow::{Context, Result};
use nodewright_planner::environment::{Environment, InvalidSetting, dns_label, flag, object_name};
use nodewright_types::package_policy::{self, PackagePolicy};
use nodewright_webhook::{DEFAULT_SECRET_NAME, DEFAULT_SERVICE_NAME};

const DEFAULT_SERVICE_ACCOUNT: &str = "nodewright-controller-manager";

pub struct Options {
    pub leader_election: bool,
    pub publish_legacy_metrics: bool,
    pub enable_webhooks: bool,
    pub webhook_service: String,
    pub webhook_secret: String,
    pub package_policy: Option<PackagePolicy>,
    /// The ServiceAccounts in the operator's namespace that are its own.
    pub service_accounts: Vec<String>,
    pub webhook_address: Address,
    pub metrics_address: Option<Address>,
    pub probe_address: Option<Address>,
}

impl Options {
    pub fn read(env: &Environment<impl Fn(&str) -> Option<String>>) -> Result<Self, InvalidSetting> {
        let optional_address = |name, port| {
            env.read(name, Some(Address::any(name, port)), |value| match value {
                "" | "0" => Ok(None),
                _ => Address::parse(name, value).map(Some),
            })
        };
        let enable_webhooks = env.read("ENABLE_WEBHOOKS", true, flag)?;
        Ok(Self {
            leader_election: env.read("LEADER_ELECTION", false, flag)?,
            publish_legacy_metrics: env.read("PUBLISH_LEGACY_METRICS", true, flag)?,
            enable_webhooks,
            package_policy: env.read(package_policy::VARIABLE, None, |value| match PackagePolicy::parse(value) {
                Ok(Some(_)) if !enable_webhooks => {
                    Err("the webhooks enforce it, and ENABLE_WEBHOOKS is false".to_owned())
                }
                policy => policy.map_err(|error| error.to_string()),
            })?,
            service_accounts: env.read("SERVICE_ACCOUNTS", vec![DEFAULT_SERVICE_ACCOUNT.to_owned()], |value| {
                value.split(',').map(object_name).collect()
            })?,
            webhook_service: env.read("WEBHOOK_SERVICE_NAME", DEFAULT_SERVICE_NAME.to_owned(), dns_label)?,
            webhook_secret: env.read("WEBHOOK_SECRET_NAME", DEFAULT_SECRET_NAME.to_owned(), object_name)?,
            webhook_address: env.read("WEBHOOK_PORT", Address::any("WEBHOOK_PORT", 9443), |value| {
                Address::parse("WEBHOOK_PORT", value)
            })?,
            metrics_address: optional_address("METRICS_PORT", 8443)?,
            probe_address: optional_address("PROBE_PORT", 8081)?,
        })
    }
}

/// Where a server listens.
pub struct Address {
    setting: &'static str,
    /// The first that can be bound is used.
    candidates: Vec<SocketAddr>,
}

impl Address {
    /// Every interface: both IP families, or IPv4 alone on a host without IPv6.
    fn any(setting: &'static str, port: u16) -> Self {
        Self { setting, candidates: vec![(Ipv6Addr::UNSPECIFIED, port).into(), (Ipv4Addr::UNSPECIFIED, port).into()] }
    }

    fn parse(setting: &'static str, value: &str) -> Result<Self, &'static str> {
        let address = match value.strip_prefix(':') {
            Some(port) => port.parse().ok().map(|port| Self::any(setting, port)),
            None => value.to_socket_addrs().ok().map(|found| Self { setting, candidates: found.collect() }),
        };
        address.ok_or("must be :port or host:port")
    }

    pub fn listen(&self, server: &str) -> Result<TcpListener> {
        let listener = TcpListener::bind(self.candidates.as_slice())
            .with_context(|| format!("{}: cannot listen on {:?}", self.setting, self.candidates))?;
        listener.set_nonblocking(true)?;
        let address = listener.local_addr()?;
        tracing::info!(server, %address, "listening");
        Ok(listener)
    }
}
