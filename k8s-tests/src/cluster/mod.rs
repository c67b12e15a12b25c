//! A cluster for one scenario.

mod end;
mod looking_back;
mod objects;
mod operator_builder;
mod populate;
mod programs;
mod rollout;
mod webhooks;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use http::Method;
use parking_lot::Mutex;
use serde_json::json;
use tempfile::TempDir;

pub use self::operator_builder::OperatorBuilder;
use crate::api::{Http, Kind, items, kinds::CRD, text};
use crate::audit::AuditLog;
use crate::balancer::Balancer;
use crate::fixtures::read_objects;
use crate::kubelet::Kubelet;
use crate::operator::Operator;
use crate::paths::repo;
use crate::plane::{Plane, Storage};
use crate::pool::{Pooled, Seat};
use crate::process::{Process, scratch};
use crate::safety::Safety;
use crate::{NAMESPACE, wait};

/// A real API server with simulated kubelets. Dropping it ends all that it started; if the scenario failed, it first
/// prints the cluster's state and the operator's log. A test may hold only one at a time.
pub struct Cluster {
    plane: Arc<Plane>,
    pooled: Option<Pooled>,
    kubelet: Kubelet,
    operators: Mutex<Vec<Operator>>,
    controllers: Mutex<Option<Process>>,
    webhook_service: Balancer,
    audit: Mutex<AuditLog>,
    first_revision: u64,
    /// With the revision that it has read up to.
    safety: Mutex<(Safety, u64)>,
    forbidden_allowed: AtomicBool,
    kubeconfig: PathBuf,
    dir: TempDir,
    _seat: Seat,
}

impl Cluster {
    /// A cluster with the shipped CRDs and RBAC, and nothing else.
    pub fn start() -> Self {
        let seat = Seat::take();
        if let Some(pooled) = Pooled::take() {
            return Self::on(Arc::clone(&pooled.plane), Some(pooled), seat);
        }
        let mut cluster = Self::installed(&[], seat);
        cluster.pooled = Some(Pooled::new(Arc::clone(&cluster.plane)));
        cluster
    }

    /// Like [`Self::start`], on a control plane of its own, whose API server gets these flags.
    pub fn apart(flags: &[&str]) -> Self {
        Self::installed(flags, Seat::take())
    }

    fn installed(flags: &[&str], seat: Seat) -> Self {
        let cluster = Self::on(Arc::new(Plane::start(Storage::History, flags)), None, seat);
        cluster.install_crds(&repo("config/crd/bases"));
        cluster.install_rbac();
        cluster
    }

    /// An API server of its own, with nothing installed.
    pub fn bare() -> Self {
        let seat = Seat::take();
        Self::on(Arc::new(Plane::start(Storage::History, &[])), None, seat)
    }

    /// Like [`Self::bare`], but it stores objects as a production cluster does, and so has no history.
    pub fn for_measuring() -> Self {
        let seat = Seat::take();
        Self::on(Arc::new(Plane::start(Storage::Production, &[])), None, seat)
    }

    fn on(plane: Arc<Plane>, pooled: Option<Pooled>, seat: Seat) -> Self {
        let dir = scratch();
        let first_revision = plane.etcd.mark();
        Self {
            kubelet: Kubelet::start(Http::new(&plane.url, Some(&plane.tokens.kubelet))),
            operators: Mutex::default(),
            controllers: Mutex::default(),
            webhook_service: Balancer::start(),
            audit: Mutex::new(AuditLog::follow(plane.audit_log())),
            first_revision,
            safety: Mutex::new((Safety::default(), first_revision)),
            forbidden_allowed: AtomicBool::new(false),
            kubeconfig: plane.write_kubeconfig(dir.path(), &plane.url, &plane.tokens.admin),
            dir,
            plane,
            pooled,
            _seat: seat,
        }
    }

    /// Installs the CRDs in a file or folder, and waits until they are served.
    #[track_caller]
    pub fn install_crds(&self, path: &Path) {
        let crds = read_objects(path);
        crds.iter().for_each(|crd| drop(self.apply(crd)));
        for crd in &crds {
            let name = text(&crd["metadata"]["name"]);
            let spec = &crd["spec"];
            let group = format!("/apis/{}/{}", text(&spec["group"]), text(&spec["versions"][0]["name"]));
            self.wait(&format!("{name} to be served"), || {
                let listed = self.request(Method::GET, &group, None).body;
                items(&self.get(CRD, name)["status"]["conditions"]).iter().any(|it| it["type"] == "Established")
                    && items(&listed["resources"]).iter().any(|resource| resource["name"] == spec["names"]["plural"])
                    && self.request(Method::GET, &format!("{group}/{}", text(&spec["names"]["plural"])), None).is_ok()
            });
        }
    }

    /// Installs the operator's namespace, ServiceAccount and roles.
    #[track_caller]
    pub fn install_rbac(&self) {
        self.add_namespace(NAMESPACE);
        self.apply_file(repo("config/rbac"));
    }

    pub fn kubelet(&self) -> &Kubelet {
        &self.kubelet
    }

    /// The administrator's client, for use with [`crate::block_on`].
    pub fn client(&self) -> kube::Client {
        self.plane.admin.client.clone()
    }

    pub fn url(&self) -> &str {
        &self.plane.url
    }

    /// A scratch folder that lasts as long as the cluster.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// The administrator's kubeconfig.
    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    pub fn kubeconfig_for(&self, token: &str) -> PathBuf {
        self.kubeconfig_via(None, token)
    }

    pub(crate) fn kubeconfig_via(&self, proxy: Option<&str>, token: &str) -> PathBuf {
        self.plane.write_kubeconfig(self.dir(), proxy.unwrap_or(self.url()), token)
    }

    /// A token of an existing ServiceAccount.
    #[track_caller]
    pub fn token_for(&self, namespace: &str, account: &str) -> String {
        let path = format!("{}/{account}/token", Kind::namespaced("v1", "serviceaccounts").within(namespace));
        let request = json!({"spec": {"expirationSeconds": 30 * 24 * 3600}});
        text(&self.request(Method::POST, &path, Some(&request)).ok()["status"]["token"]).to_owned()
    }

    /// Kills the API server, starts it again, and waits until it is ready.
    pub fn restart_api_server(&self) {
        self.restart_api_server_after(|| {});
    }

    /// Takes a snapshot of etcd, runs `lost`, and restores the snapshot. It spoils the history, so use [`Self::apart`].
    pub fn restore_etcd_after(&self, lost: impl FnOnce()) {
        self.plane.etcd.take_snapshot();
        lost();
        self.restart_api_server_after(|| self.plane.etcd.restore_snapshot());
    }

    fn restart_api_server_after(&self, meanwhile: impl FnOnce()) {
        let before = self.audit.lock().calls().len();
        self.plane.restart(meanwhile);
        // An API server that is starting refuses everyone until it has read the roles.
        self.audit.lock().calls()[before..].iter_mut().for_each(|call| call.forbidden = false);
    }

    #[track_caller]
    pub fn wait(&self, what: &str, mut holds: impl FnMut() -> bool) {
        self.wait_for(what, || holds().then_some(()));
    }

    #[track_caller]
    pub fn wait_for<T>(&self, what: &str, mut find: impl FnMut() -> Option<T>) -> T {
        wait::until(what, || find().ok_or_else(|| "it did not happen".to_owned()))
    }

    /// Waits until `read` returns `expected`.
    #[track_caller]
    pub fn wait_eq<T, E>(&self, what: &str, mut read: impl FnMut() -> T, expected: E)
    where
        T: PartialEq<E> + std::fmt::Debug,
        E: std::fmt::Debug,
    {
        wait::until(&format!("{what} to be {expected:?}"), || {
            let seen = read();
            if seen == expected { Ok(()) } else { Err(format!("it is {seen:?}")) }
        });
    }
}
