//! The real operator binary, run under its ServiceAccount.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::{Command, ExitStatus};
use std::sync::Arc;

use http::Method;
use parking_lot::Mutex;
use rustix::process::Signal;

use crate::api::{Http, Reply};
use crate::fixtures::read_objects;
use crate::paths::{binary, repo};
use crate::port::Port;
use crate::process::Process;
use crate::{Cluster, NAMESPACE};

pub const SERVICE_ACCOUNT: &str = "nodewright-controller-manager";
pub const LEASE_NAME: &str = "3c22c1ae.nvidia.com";

/// How to start one replica. By default it has no webhooks and no leader election.
#[must_use]
pub struct Launch<'a> {
    cluster: &'a Cluster,
    program: Option<PathBuf>,
    args: Vec<String>,
    env: BTreeMap<String, String>,
    token: Option<String>,
    server: Option<String>,
    webhooks: bool,
}

impl<'a> Launch<'a> {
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
        let log = cluster.dir().join(format!("operator-{}.log", probe.number));
        let process = Mutex::new(Arc::new(Process::spawn(&mut command, log.clone())));
        let operator = Operator(Arc::new(Replica { process, command: command.into(), log, probe, metrics, webhook }));
        cluster.adopt(&operator);
        operator
    }
}

/// One replica. It runs until it is killed or its cluster is dropped.
#[derive(Clone)]
pub struct Operator(Arc<Replica>);

struct Replica {
    process: Mutex<Arc<Process>>,
    command: Mutex<Command>,
    log: PathBuf,
    probe: Port,
    metrics: Port,
    webhook: Port,
}

impl Operator {
    fn process(&self) -> Arc<Process> {
        Arc::clone(&self.0.process.lock())
    }

    pub fn pid(&self) -> u32 {
        self.process().pid()
    }

    /// All that it has printed, across restarts.
    pub fn log(&self) -> String {
        self.process().log()
    }

    pub(crate) fn has_led_as(&self, identity: &str) -> bool {
        self.process().own_log().lines().any(|line| line.contains("\"leading\"") && line.contains(identity))
    }

    pub fn is_running(&self) -> bool {
        self.process().exit_status().is_none()
    }

    /// Ends it with SIGKILL.
    pub fn kill(&self) {
        self.process().kill();
    }

    /// Ends it with SIGTERM.
    #[track_caller]
    pub fn terminate(&self) -> ExitStatus {
        self.process().signal(Signal::TERM);
        self.wait_exit()
    }

    #[track_caller]
    pub fn wait_exit(&self) -> ExitStatus {
        self.process().wait_exit()
    }

    /// Kills it if it runs, and starts it again without waiting for it.
    pub fn respawn(&self) {
        self.kill();
        *self.0.process.lock() = Arc::new(Process::spawn(&mut self.0.command.lock(), self.0.log.clone()));
    }

    /// Kills it if it runs, starts it again, and waits until it is ready.
    #[track_caller]
    pub fn restart(&self) {
        self.respawn();
        self.wait_ready();
    }

    /// Stops it with SIGSTOP, as a stalled machine would.
    pub fn freeze(&self) {
        self.process().signal(Signal::STOP);
    }

    pub fn thaw(&self) {
        self.process().signal(Signal::CONT);
    }

    #[track_caller]
    pub fn wait_ready(&self) {
        self.process().wait_until(|| self.probe("/readyz") == Some(200));
    }

    /// The status code of a health endpoint, if it answers.
    pub fn probe(&self, path: &str) -> Option<u16> {
        Http::new(&format!("http://{}", self.0.probe.address()), None).probe(path)
    }

    /// Scrapes `/metrics` over TLS.
    #[track_caller]
    pub fn metrics(&self, token: Option<&str>) -> Reply {
        Http::new(&format!("https://{}", self.0.metrics.address()), token).call(Method::GET, "/metrics", None)
    }

    pub fn probe_port(&self) -> u16 {
        self.0.probe.number
    }

    pub fn metrics_port(&self) -> u16 {
        self.0.metrics.number
    }

    pub fn webhook_port(&self) -> u16 {
        self.0.webhook.number
    }

    pub(crate) fn webhook_backend(&self) -> &Port {
        &self.0.webhook
    }
}
