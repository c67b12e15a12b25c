//! Settings of the process itself. Those that rollouts depend on are in [`nodewright_planner::Settings`].

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, ToSocketAddrs};

use anyhow::{Context, Result};
use nodewright_planner::environment::{Environment, InvalidSetting, dns_label, flag, object_name};
use nodewright_webhook::{DEFAULT_SECRET_NAME, DEFAULT_SERVICE_NAME};

pub struct Options {
    pub leader_election: bool,
    pub publish_legacy_metrics: bool,
    pub enable_webhooks: bool,
    pub webhook_service: String,
    pub webhook_secret: String,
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
        Ok(Self {
            leader_election: env.read("LEADER_ELECTION", false, flag)?,
            publish_legacy_metrics: env.read("PUBLISH_LEGACY_METRICS", true, flag)?,
            enable_webhooks: env.read("ENABLE_WEBHOOKS", true, flag)?,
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
