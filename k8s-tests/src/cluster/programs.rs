//! Programs that run against the cluster.

use std::ffi::OsStr;
use std::process::Command;

use super::{Cluster, OperatorBuilder};
use crate::api::kinds::LEASE;
use crate::operator::{LEASE_NAME, Operator};
use crate::paths::{binary, tool};
use crate::process::{Output, Process, isolated, run};

/// There is no node lifecycle controller: it would take the simulated nodes, which renew no leases, for dead.
const CONTROLLERS: &str = "garbagecollector,disruption,replicaset,deployment,job,namespace,podgc";

impl Cluster {
    /// A command that knows this cluster and no other.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = isolated(program);
        command.env("KUBECONFIG", self.kubeconfig()).env("HOME", self.dir());
        command
    }

    /// Starts a command in the background, with both its outputs in one log.
    #[track_caller]
    pub fn spawn(&self, mut command: Command) -> Process {
        Process::spawn(&mut command, self.dir().join(format!("{:x}.log", rand::random::<u64>())))
    }

    #[track_caller]
    pub fn kubectl(&self, args: &[&str]) -> Output {
        run(self.command(tool("kubectl")).args(args))
    }

    #[track_caller]
    pub fn helm(&self, args: &[&str]) -> Output {
        run(self.command(tool("helm")).args(args))
    }

    /// Runs `kubectl nodewright`.
    #[track_caller]
    pub fn plugin(&self, args: &[&str]) -> Output {
        run(self.command(binary("kubectl-nodewright")).args(args))
    }

    /// Starts kube-controller-manager, for garbage collection, disruption budgets, ReplicaSets and Jobs.
    pub fn start_controllers(&self) {
        self.start_controllers_and(&[]);
    }

    /// With more of its controllers, such as `resourcequota`.
    pub fn start_controllers_and(&self, more: &[&str]) {
        let controllers = [&[CONTROLLERS], more].concat().join(",");
        self.controllers.lock().get_or_insert_with(|| {
            let mut command = isolated(tool("kube-controller-manager"));
            command.arg("--kubeconfig").arg(self.kubeconfig_for(&self.plane.tokens.controllers)).env("GOGC", "400");
            command.args(["--leader-elect=false", "--secure-port=0", "--controllers", &controllers]);
            self.spawn(command)
        });
    }

    /// Starts kube-scheduler, which runs until the result is dropped.
    #[must_use]
    pub fn start_scheduler(&self) -> Process {
        let mut command = isolated(tool("kube-scheduler"));
        command.arg("--kubeconfig").arg(self.kubeconfig_for(&self.plane.tokens.controllers));
        command.args(["--leader-elect=false", "--secure-port=0"]);
        self.spawn(command)
    }

    /// Prepares a replica of the operator.
    pub fn operator(&self) -> OperatorBuilder<'_> {
        OperatorBuilder::new(self)
    }

    /// Starts the operator with no webhooks and no leader election, and waits until it is ready.
    #[track_caller]
    pub fn start_operator(&self) -> Operator {
        self.operator().start()
    }

    /// The identity in the operator's Lease, while it is held.
    pub fn lease_holder(&self) -> Option<String> {
        let lease = self.find(LEASE, LEASE_NAME)?;
        lease["spec"]["holderIdentity"].as_str().filter(|holder| !holder.is_empty()).map(str::to_owned)
    }

    /// The replica whose running process holds the Lease.
    pub fn leader_among(&self, replicas: &[Operator]) -> Option<Operator> {
        let holder = self.lease_holder()?;
        replicas.iter().find(|replica| replica.is_running() && replica.has_led_as(&holder)).cloned()
    }

    pub(crate) fn adopt(&self, operator: &Operator) {
        self.webhook_service.add(&operator.webhook_backend().address());
        self.operators.lock().push(operator.clone());
    }
}
