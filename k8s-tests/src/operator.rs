//! The real operator binary, run under its ServiceAccount.

use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::sync::Arc;

use http::Method;
use parking_lot::Mutex;
use rustix::process::Signal;

use crate::api::{Http, Reply};
use crate::port::Port;
use crate::process::Process;

pub const SERVICE_ACCOUNT: &str = "nodewright-controller-manager";
pub const LEASE_NAME: &str = "3c22c1ae.nvidia.com";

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
    pub(crate) fn spawn(mut command: Command, dir: &Path, [probe, metrics, webhook]: [Port; 3]) -> Self {
        let log = dir.join(format!("operator-{}.log", probe.number));
        let process = Mutex::new(Arc::new(Process::spawn(&mut command, log.clone())));
        Self(Arc::new(Replica { process, command: command.into(), log, probe, metrics, webhook }))
    }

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
