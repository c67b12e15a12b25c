//! An operator to measure.

use std::path::{Path, PathBuf};

use k8s_tests::prelude::*;

pub const OURS: &str = "ours";
pub const PEER: &str = "peer";
pub const TAINT_KEY: &str = "nodewright.nvidia.com";

const PEER_ACCOUNT: &str = "peer-controller-manager";

pub struct Contender {
    pub name: &'static str,
    pub kind: Kind<'static>,
    pub program: PathBuf,
    pub crds: PathBuf,
}

impl Contender {
    pub fn ours() -> Self {
        Self { name: OURS, kind: NODEWRIGHT, program: binary("nodewright-operator"), crds: repo("config/crd/bases") }
    }

    pub fn peer(program: &Path, crds: &Path, group: &str) -> Self {
        assert!(program.is_file(), "--peer: {} is not a file", program.display());
        assert!(crds.exists(), "--peer-crds: {} does not exist", crds.display());
        let kind = if SKYHOOK.api_version.starts_with(group) { SKYHOOK } else { NODEWRIGHT };
        Self { name: PEER, kind, program: program.canonicalize().expect("find the peer"), crds: crds.to_owned() }
    }

    pub fn is_ours(&self) -> bool {
        self.name == OURS
    }

    pub fn resource(&self, name: &str, spec: Value) -> Value {
        if self.kind == SKYHOOK { skyhook(name, spec) } else { nodewright(name, spec) }
    }

    /// Ours gets its shipped roles. The peer's are unknown, so it may do anything.
    pub fn install(&self, cluster: &Cluster) {
        cluster.install_crds(&self.crds);
        cluster.install_rbac();
        if !self.is_ours() {
            cluster.kubectl(&["create", "serviceaccount", PEER_ACCOUNT, "--namespace", NAMESPACE]).ok();
            let subject = format!("--serviceaccount={NAMESPACE}:{PEER_ACCOUNT}");
            cluster.kubectl(&["create", "clusterrolebinding", "peer", "--clusterrole=cluster-admin", &subject]).ok();
        }
    }

    /// Both run with the chart's log level, and without webhooks or leader election.
    pub fn start(&self, cluster: &Cluster) -> Operator {
        let launch = cluster.operator().program(self.program.clone()).env("LOG_LEVEL", "info");
        let launch = launch.env("RUNTIME_REQUIRED_TAINT", &format!("{TAINT_KEY}=runtime-required:NoSchedule"));
        if self.is_ours() { launch } else { launch.token(&cluster.token_for(NAMESPACE, PEER_ACCOUNT)) }.start()
    }
}
