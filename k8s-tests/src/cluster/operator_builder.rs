//! Starting a replica of the operator against the cluster.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::Cluster;
use crate::NAMESPACE;
use crate::fixtures::read_objects;
use crate::operator::{Operator, SERVICE_ACCOUNT};
use crate::paths::{binary, repo};
use crate::port::Port;

/// How to start one replica. By default it has no webhooks and no leader election.
#[must_use]
pub struct OperatorBuilder<'a> {
    cluster: &'a Cluster,
    program: Option<PathBuf>,
    args: Vec<String>,
    env: BTreeMap<String, String>,
    token: Option<String>,
    server: Option<String>,
    webhooks: bool,
}

impl<'a> OperatorBuilder<'a> {
    pub(crate) fn new(cluster: &'a Cluster) -> Self {
        let (args, env) = Default::default();
        Self { cluster, program: None, args, env, token: None, server: None, webhooks: false }
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.env.insert(name.to_owned(), value.to_owned());
        self
    }

    pub fn args<'s>(self, args: impl IntoIterator<Item = &'s str>) -> Self {
        Self { args: args.into_iter().map(str::to_owned).collect(), ..self }
    }

    /// Runs another program in the operator's place.
    pub fn program(self, program: PathBuf) -> Self {
        Self { program: Some(program), ..self }
    }

    /// Runs as someone other than the shipped ServiceAccount.
    pub fn token(self, token: &str) -> Self {
        Self { token: Some(token.to_owned()), ..self }
    }

    /// Reaches the API server through a proxy.
    pub fn server(self, url: &str) -> Self {
        Self { server: Some(url.to_owned()), ..self }
    }

    pub fn leader_election(self) -> Self {
        self.env("LEADER_ELECTION", "true")
    }

    /// Installs the shipped webhook configurations, and serves them.
    pub fn webhooks(self) -> Self {
        Self { webhooks: true, ..self }
    }

    /// Starts it, and waits until it is ready.
    #[track_caller]
    pub fn start(self) -> Operator {
        let (cluster, webhooks) = (self.cluster, self.webhooks);
        let operator = self.spawn();
        operator.wait_ready();
        if webhooks {
            cluster.wait_admission();
        }
        operator
    }

    /// Starts it, and returns at once.
    #[track_caller]
    pub fn spawn(self) -> Operator {
        let cluster = self.cluster;
        let [probe, metrics, webhook] = [(); 3].map(|()| Port::reserve());
        let token = self.token.unwrap_or_else(|| cluster.token_for(NAMESPACE, SERVICE_ACCOUNT));
        let mut command = cluster.command(self.program.unwrap_or_else(|| binary("nodewright-operator")));
        command.args(self.args).env("KUBECONFIG", cluster.kubeconfig_via(self.server.as_deref(), &token));
        command.env("PROBE_PORT", probe.address()).env("METRICS_PORT", metrics.address());
        command.env("WEBHOOK_PORT", webhook.address()).env("ENABLE_WEBHOOKS", self.webhooks.to_string());
        command.env("NAMESPACE", NAMESPACE).env("AGENT_IMAGE", "example.com/agent:1.0.0");
        if self.webhooks {
            command.env("WEBHOOK_SERVICE_NAME", cluster.install_webhooks(&read_objects(&repo("config/webhook"))));
        }
        command.envs(self.env);
        let operator = Operator::spawn(command, cluster.dir(), [probe, metrics, webhook]);
        cluster.adopt(&operator);
        operator
    }
}
