//! One control plane: etcd and kube-apiserver, on loopback.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use parking_lot::Mutex;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::api::Http;
use crate::etcd::Etcd;
use crate::paths::tool;
use crate::port::Port;
use crate::process::{Process, isolated, scratch};

const AUDIT_POLICY: &str = "
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived, ResponseStarted]
rules:
  - {level: None, users: ['system:apiserver', kubelet]}
  - {level: Metadata, verbs: [create, update, patch, delete, deletecollection]}
  - {level: Metadata, userGroups: ['system:serviceaccounts']}
";

/// The flags that go with [`write_certificates`] and [`write_tokens`].
pub const COMMON_FLAGS: &[&str] = &[
    "--service-cluster-ip-range=10.96.0.0/16",
    "--tls-cert-file=server.crt",
    "--tls-private-key-file=server.key",
    "--token-auth-file=tokens.csv",
    "--authorization-mode=RBAC",
    "--service-account-issuer=https://kubernetes.default.svc",
    "--service-account-key-file=accounts.pub",
    "--service-account-signing-key-file=accounts.key",
    "--allow-privileged",
];

/// How the API server stores objects.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Storage {
    /// As JSON, with every version kept, so that a scenario can read the history.
    History,
    /// As a production cluster does.
    Production,
}

/// Bearer tokens with full rights, one for each part that the audit log tells apart.
pub struct Tokens {
    pub admin: String,
    pub kubelet: String,
    pub controllers: String,
}

pub struct Plane {
    api_server: Mutex<Process>,
    command: Mutex<Command>,
    pub etcd: Etcd,
    pub url: String,
    pub admin: Http,
    pub tokens: Tokens,
    authority: String,
    _port: Port,
    dir: TempDir,
}

impl Plane {
    pub fn start(storage: Storage, flags: &[&str]) -> Self {
        let dir = scratch();
        let etcd = match storage {
            Storage::History => Etcd::start(dir.path()),
            // A current etcd reports its progress on request, which the API server asks for ten times a second while
            // a list waits for its cache. The pinned one is too old for that.
            Storage::Production => {
                Etcd::with_flags(dir.path(), &["--experimental-watch-progress-notify-interval=100ms"])
            }
        };
        let port = Port::reserve();
        let url = format!("https://{}", port.address());
        let authority = write_certificates(dir.path(), "127.0.0.1");
        let tokens = write_tokens(dir.path());
        write(dir.path(), "audit.yaml", AUDIT_POLICY);
        let mut command = api_server_command(&etcd, &port, storage);
        let api_server = Process::spawn(command.args(flags).current_dir(&dir), dir.path().join("api-server.log"));
        let admin = Http::new(&url, Some(&tokens.admin));
        let (api_server, command) = (Mutex::new(api_server), Mutex::new(command));
        let plane = Self { api_server, command, etcd, url, admin, tokens, authority, _port: port, dir };
        plane.wait_ready();
        plane
    }

    fn wait_ready(&self) {
        let paths = ["/readyz", "/api/v1/namespaces/default", "/api/v1/namespaces/kube-node-lease"];
        self.api_server.lock().wait_until(|| paths.iter().all(|path| self.admin.probe(path) == Some(200)));
    }

    /// Kills the API server, and starts it again on the same port and store.
    pub fn restart(&self, meanwhile: impl FnOnce()) {
        self.api_server.lock().kill();
        meanwhile();
        *self.api_server.lock() = Process::spawn(&mut self.command.lock(), self.dir.path().join("api-server.log"));
        self.wait_ready();
    }

    pub fn audit_log(&self) -> PathBuf {
        self.dir.path().join("audit.log")
    }

    /// Writes a kubeconfig into `dir`, for this server or a proxy in front of it.
    pub fn write_kubeconfig(&self, dir: &Path, url: &str, token: &str) -> PathBuf {
        let config = kubeconfig("test", url, &self.authority, token);
        let file = tempfile::Builder::new().prefix("kubeconfig-").tempfile_in(dir).expect("create a kubeconfig");
        serde_json::to_writer(&file, &config).expect("write a kubeconfig");
        file.keep().expect("keep a kubeconfig").1
    }
}

pub fn kubeconfig(context: &str, url: &str, authority: &str, token: &str) -> Value {
    let cluster = json!({"server": url, "certificate-authority-data": BASE64_STANDARD.encode(authority)});
    json!({
        "apiVersion": "v1", "kind": "Config", "current-context": context,
        "clusters": [{"name": context, "cluster": cluster}],
        "users": [{"name": context, "user": {"token": token}}],
        "contexts": [{"name": context, "context": {"cluster": context, "user": context}}],
    })
}

fn api_server_command(etcd: &Etcd, port: &Port, storage: Storage) -> Command {
    let mut command = isolated(tool("kube-apiserver"));
    command.args([format!("--etcd-servers={}", etcd.url), format!("--secure-port={}", port.number)]);
    command.args(COMMON_FLAGS).args([
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        // The controllers that these two plugins wait for do not run here.
        "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
        "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
        "--audit-policy-file=audit.yaml",
        "--audit-log-path=audit.log",
        "--audit-log-maxsize=100000",
        "--enable-priority-and-fairness=false",
        "--profiling=false",
    ]);
    match storage {
        Storage::History => {
            command.args(["--storage-media-type=application/json", "--etcd-compaction-interval=0"]).env("GOGC", "400")
        }
        Storage::Production => command.env("GOGC", "200"),
    };
    command
}

/// Returns the authority's certificate. The server gets a leaf, since rustls refuses an authority in that place.
pub fn write_certificates(dir: &Path, address: &str) -> String {
    let key = || KeyPair::generate().expect("generate a key");
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, "test cluster");
    let authority = CertifiedIssuer::self_signed(params, key()).expect("sign the authority");
    let (server_key, accounts_key) = (key(), key());
    let names = CertificateParams::new([address.to_owned(), "localhost".to_owned()]).expect("name the server");
    write(dir, "server.crt", &names.signed_by(&server_key, &authority).expect("sign the server").pem());
    write(dir, "server.key", &server_key.serialize_pem());
    write(dir, "accounts.key", &accounts_key.serialize_pem());
    write(dir, "accounts.pub", &accounts_key.public_key_pem());
    authority.pem()
}

pub fn write_tokens(dir: &Path) -> Tokens {
    let users = ["admin", "kubelet", "controller-manager"].map(|user| (user, format!("{:x}", rand::random::<u128>())));
    let lines = users.each_ref().map(|(user, token)| format!("{token},{user},{user},system:masters\n"));
    write(dir, "tokens.csv", &lines.concat());
    let [admin, kubelet, controllers] = users.map(|(_, token)| token);
    Tokens { admin, kubelet, controllers }
}

fn write(dir: &Path, name: &str, content: &str) {
    fs::write(dir.join(name), content).unwrap_or_else(|error| panic!("write {name}: {error}"));
}
