//! The admission webhooks, called by a real API server over TLS by Service name.

mod certificate;
mod injection;
mod legacy;
mod rules;
mod server;
mod warnings;

use std::io;
use std::net::TcpStream;
use std::sync::Arc;

use base64::prelude::*;
use k8s_tests::api::{items, text};
use k8s_tests::fixtures::read_objects;
use k8s_tests::prelude::*;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

const SECRET_NAME: &str = "webhook-cert";
const SHIPPED: Names = Names {
    service: "nodewright-webhook-service",
    mutating: "nodewright-mutating-webhook",
    validating: "nodewright-validating-webhook",
};

/// What one release calls its Service and its two configurations.
#[derive(Clone, Copy)]
struct Names {
    service: &'static str,
    mutating: &'static str,
    validating: &'static str,
}

impl Names {
    fn configurations(self) -> [(Kind<'static>, &'static str); 2] {
        [(MUTATING_WEBHOOKS, self.mutating), (VALIDATING_WEBHOOKS, self.validating)]
    }

    /// The shipped configurations under these names, the mutating one first.
    fn objects(self) -> Vec<Value> {
        let shipped = Value::from(read_objects(&repo("config/webhook/manifests.yaml"))).to_string();
        let renamed = shipped
            .replace(SHIPPED.service, self.service)
            .replace(SHIPPED.mutating, self.mutating)
            .replace(SHIPPED.validating, self.validating);
        serde_json::from_str(&renamed).unwrap()
    }

    /// Lets the operator write configurations of these names, as the chart would.
    fn grant(self, cluster: &Cluster) {
        let mut role =
            cluster.get(Kind::global("rbac.authorization.k8s.io/v1", "clusterroles"), "nodewright-manager-role");
        role["rules"].as_array_mut().unwrap().push(json!({
            "apiGroups": ["admissionregistration.k8s.io"], "verbs": ["patch"],
            "resources": [MUTATING_WEBHOOKS.plural, VALIDATING_WEBHOOKS.plural],
            "resourceNames": [self.mutating, self.validating],
        }));
        role["metadata"] = json!({"name": "nodewright-manager-role"});
        cluster.apply(&role);
    }

    /// Starts a replica for this Service, without waiting for it.
    fn replica(self, cluster: &Cluster) -> Operator {
        let launch = cluster.operator().leader_election();
        launch.env("ENABLE_WEBHOOKS", "true").env("WEBHOOK_SERVICE_NAME", self.service).spawn()
    }

    fn wait_injected(self, cluster: &Cluster) {
        for (kind, name) in self.configurations() {
            wait_injected(cluster, kind, name);
        }
    }
}

fn decoded(base64: &Value) -> String {
    String::from_utf8(BASE64_STANDARD.decode(text(base64)).unwrap()).unwrap()
}

/// An entry of the Secret; empty while there is none.
fn stored(cluster: &Cluster, key: &str) -> String {
    cluster.find(SECRET, SECRET_NAME).map(|secret| decoded(&secret["data"][key])).unwrap_or_default()
}

fn bundles(cluster: &Cluster, kind: Kind, name: &str) -> Vec<String> {
    let configuration = cluster.get(kind, name);
    items(&configuration["webhooks"]).iter().map(|webhook| decoded(&webhook["clientConfig"]["caBundle"])).collect()
}

#[track_caller]
fn wait_injected(cluster: &Cluster, kind: Kind, name: &str) {
    cluster.wait(&format!("every webhook of {name} to have the Secret's CA"), || {
        let wanted = stored(cluster, "ca.crt");
        !wanted.is_empty() && bundles(cluster, kind, name).iter().all(|bundle| *bundle == wanted)
    });
}

/// Connects to one replica as the API server would.
fn connect(replica: &Operator, service: &str, bundle: &str) -> io::Result<StreamOwned<ClientConnection, TcpStream>> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(bundle.as_bytes()).flatten());
    #[expect(deprecated, reason = "ring is the only provider that is linked")]
    let config = ClientConfig::builder().with_root_certificates(roots).with_no_client_auth();
    let host = format!("{service}.{NAMESPACE}.svc").try_into().unwrap();
    let mut connection = ClientConnection::new(Arc::new(config), host).unwrap();
    let mut socket = TcpStream::connect(("127.0.0.1", replica.webhook_port()))?;
    socket.set_read_timeout(Some(Duration::from_secs(60)))?;
    connection.complete_io(&mut socket)?;
    Ok(StreamOwned::new(connection, socket))
}

/// Whether the replica serves the Secret's present certificate, or an earlier one. Either must pass `bundle`.
fn serves_stored(cluster: &Cluster, replica: &Operator, service: &str, bundle: &str) -> io::Result<bool> {
    let stream = connect(replica, service, bundle)?;
    let wanted = CertificateDer::from_pem_slice(stored(cluster, "tls.crt").as_bytes()).ok();
    Ok(stream.conn.peer_certificates().unwrap().first() == wanted.as_ref())
}

fn serving_cluster() -> Cluster {
    let cluster = Cluster::start();
    cluster.operator().webhooks().start();
    cluster
}

fn policy_spec(count: u32) -> Value {
    json!({"default": {"budget": {"count": count}, "strategy": {"fixed": {}}}})
}

fn legacy_policy(name: &str, spec: Value) -> Value {
    let mut object = policy(name, spec);
    object["apiVersion"] = LEGACY_POLICY.api_version.into();
    object
}

#[track_caller]
fn assert_denied(reply: Reply, phrases: &[&str]) {
    let message = reply.refusal();
    for phrase in ["denied the request"].iter().chain(phrases) {
        assert!(message.contains(phrase), "{phrase:?} is not in: {message}");
    }
}

/// The warnings of a request that must succeed, one on each line.
#[track_caller]
fn warnings_of(reply: Reply) -> String {
    let warnings = reply.warnings.join("\n");
    reply.ok();
    warnings
}
