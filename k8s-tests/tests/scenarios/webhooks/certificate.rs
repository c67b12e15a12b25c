//! The Secret: who mints it, what is adopted, and how it is replaced under load.

use std::fs;
use std::thread;

use super::*;

fn is_upkeep(call: &Call) -> bool {
    call.resource == "secrets" || call.resource.ends_with("webhookconfigurations")
}

/// Stores a Secret like the Go operator's: RSA, a PKCS#1 key, and no CA key.
fn store_go_secret(cluster: &Cluster, service: &str, days: u32) -> Value {
    let host = format!("{service}.{NAMESPACE}.svc");
    for arguments in [
        format!("req -x509 -newkey rsa:2048 -noenc -keyout ca.key -out ca.crt -days {days} -subj /CN=webhooks-ca"),
        "genrsa -traditional -out tls.key 4096".to_owned(),
        format!(
            "req -x509 -CA ca.crt -CAkey ca.key -key tls.key -out tls.crt -days {days} -subj /O=NVIDIA \
             -addext basicConstraints=CA:FALSE -addext extendedKeyUsage=clientAuth,serverAuth \
             -addext subjectAltName=DNS:{host}.cluster.local,DNS:{host}"
        ),
    ] {
        run(isolated(tool("openssl")).current_dir(cluster.dir()).args(arguments.split(' '))).ok();
    }
    let file = |name| fs::read_to_string(cluster.dir().join(name)).unwrap();
    // The annotations always claim that all is well: only the certificate may count.
    let annotations = json!({
        "skyhook.nvidia.com/expiration": "2999-01-01T00:00:00Z", "skyhook.nvidia.com/service": SHIPPED.service,
    });
    cluster.create(&json!({
        "apiVersion": "v1", "kind": "Secret", "metadata": {"name": SECRET_NAME, "annotations": annotations},
        "stringData": {"ca.crt": file("ca.crt"), "tls.crt": file("tls.crt"), "tls.key": file("tls.key")},
    }))
}

#[test]
fn five_replicas_started_together_agree_on_one_secret_and_then_write_nothing() {
    let cluster = Cluster::start();
    cluster.install_webhooks(&SHIPPED.objects());
    let replicas: Vec<_> = (0..5).map(|_| SHIPPED.replica(&cluster)).collect();
    replicas.iter().for_each(Operator::wait_ready);
    cluster.wait_admission();
    cluster.assert_quiet();

    for replica in &replicas {
        assert!(serves_stored(&cluster, replica, SHIPPED.service, &stored(&cluster, "ca.crt")).unwrap());
    }
    let writes = cluster.operator_writes();
    let mut stored: Vec<_> =
        writes.iter().filter(|call| is_upkeep(call) && call.code < 300).map(|it| &it.resource).collect();
    stored.sort();
    assert_eq!(stored, [MUTATING_WEBHOOKS.plural, "secrets", VALIDATING_WEBHOOKS.plural]);
}

#[test]
fn a_replica_needs_no_lease_and_no_settings_to_serve() {
    let cluster = Cluster::start();
    for name in ["3c22c1ae.nvidia.com", "nodewright-webhook-bootstrap.nvidia.com"] {
        let spec = json!({"holderIdentity": "go-operator", "leaseDurationSeconds": 86400});
        cluster.create(
            &json!({"apiVersion": LEASE.api_version, "kind": "Lease", "metadata": {"name": name}, "spec": spec}),
        );
    }
    cluster.install_webhooks(&SHIPPED.objects());
    let replica = cluster.operator().leader_election().env("ENABLE_WEBHOOKS", "true").start();
    cluster.wait_admission();
    assert_eq!(cluster.get(LEASE, "3c22c1ae.nvidia.com")["spec"]["holderIdentity"], "go-operator");

    // What a Go operator looks for after a rollback.
    connect(&replica, "skyhook-operator-webhook-service", &stored(&cluster, "ca.crt")).unwrap();
    let annotations = &cluster.get(SECRET, SECRET_NAME)["metadata"]["annotations"];
    assert_eq!(annotations["skyhook.nvidia.com/service"], "nodewright-webhook-service");
    let expiration: jiff::Timestamp = text(&annotations["skyhook.nvidia.com/expiration"]).parse().unwrap();
    assert!(expiration > jiff::Timestamp::now() + Duration::from_secs(364 * 24 * 3600));
}

#[test]
fn a_good_secret_of_the_go_operator_is_adopted_unchanged() {
    let cluster = Cluster::start();
    let secret = store_go_secret(&cluster, SHIPPED.service, 365);
    cluster.operator().webhooks().start();
    SHIPPED.wait_injected(&cluster);
    assert_eq!(cluster.get(SECRET, SECRET_NAME), secret);
}

#[test]
fn a_secret_near_expiry_is_renewed_and_its_ca_stays_trusted_for_now() {
    let cluster = Cluster::start();
    let old = store_go_secret(&cluster, SHIPPED.service, 3)["data"].take();
    let replica = cluster.operator().webhooks().start();
    cluster.wait("the new certificate to be served", || {
        serves_stored(&cluster, &replica, SHIPPED.service, &stored(&cluster, "ca.crt")).unwrap()
    });
    assert_ne!(stored(&cluster, "tls.crt"), decoded(&old["tls.crt"]));
    assert!(stored(&cluster, "ca.crt").ends_with(&decoded(&old["ca.crt"])));
}

#[test]
fn a_secret_for_another_service_is_replaced_by_one_for_both() {
    let cluster = Cluster::start();
    store_go_secret(&cluster, "custom-service", 365);
    let replica = cluster.operator().webhooks().start();
    for service in ["custom-service", SHIPPED.service] {
        assert!(serves_stored(&cluster, &replica, service, &stored(&cluster, "ca.crt")).unwrap(), "{service}");
    }
}

#[test]
fn a_damaged_secret_is_replaced_and_no_key_reaches_the_log() {
    let cluster = Cluster::start();
    let replica = cluster.operator().webhooks().env("LOG_LEVEL", "debug").start();
    let first = stored(&cluster, "tls.key");
    // A PEM parser quotes the line that it stumbles on, which is now the whole key.
    let damaged = first.replace('\n', " ");
    cluster.patch(SECRET, SECRET_NAME, json!({"stringData": {"tls.key": damaged}}));
    cluster.wait("the damage to be reported", || replica.log().contains("tls.key is missing or is not valid PEM"));
    SHIPPED.wait_injected(&cluster);
    cluster.wait_admission();

    let second = stored(&cluster, "tls.key");
    assert!(second != first && second != damaged);
    for key in [first, second] {
        for secret in [key.lines().nth(2).unwrap(), &BASE64_STANDARD.encode(&key)] {
            assert!(!replica.log().contains(secret));
        }
    }
}

#[test]
fn a_client_that_writes_through_two_rotations_sees_no_failure() {
    let cluster = Cluster::start();
    let replicas = [(); 2].map(|()| cluster.operator().leader_election().webhooks().start());
    cluster.apply(&policy("busy", policy_spec(1)));

    let rotate = || {
        let before = stored(&cluster, "tls.key");
        cluster.delete(SECRET, SECRET_NAME);
        cluster.wait("a new key", || ![before.as_str(), ""].contains(&stored(&cluster, "tls.key").as_str()));
        // The API server keeps its connections, so make new ones too, trusting only what it has been given.
        cluster.wait("both replicas to serve the new certificate", || {
            let mut switched = true;
            for replica in &replicas {
                assert_eq!(replica.probe("/readyz"), Some(200));
                for (kind, name) in SHIPPED.configurations() {
                    let bundle = &bundles(&cluster, kind, name)[0];
                    switched &= serves_stored(&cluster, replica, SHIPPED.service, bundle).unwrap();
                }
            }
            switched
        });
    };
    let mut writes = 1;
    thread::scope(|scope| {
        let rotations = scope.spawn(|| [(); 2].map(|()| rotate()));
        while !rotations.is_finished() {
            writes += 1;
            let written = cluster.patch(POLICY, "busy", json!({"spec": {"default": {"budget": {"count": writes}}}}));
            assert_eq!(written["metadata"]["generation"], writes);
        }
    });
    assert!(writes > 2, "the client wrote only {writes} times");

    replicas.iter().for_each(Operator::restart);
    cluster.wait_admission();
}
