//! The caBundle: where it goes, where it does not, and how it survives renames and refusals.

use super::*;

fn wait_unready(cluster: &Cluster, replica: &Operator) {
    cluster.wait("the replica to be unready", || replica.probe("/readyz").is_some_and(|code| code >= 500));
}

/// Waits until both a mutating and a validating webhook have answered through `replicas` alone.
fn assert_admission_works(cluster: &Cluster, replicas: &[Operator]) {
    replicas.iter().for_each(Operator::wait_ready);
    cluster.wait_admission();
    cluster.wait("a policy to be defaulted", || {
        let defaulted = cluster.dry_run(&policy("probe", policy_spec(1))).body;
        defaulted["spec"]["default"]["strategy"]["fixed"]["initialBatch"] == 1
    });
}

#[test]
fn renaming_the_service_and_both_configurations_and_rolling_back_needs_no_hand() {
    const RENAMED: Names = Names { service: "fleet-hooks", mutating: "fleet-mutating", validating: "fleet-validating" };
    let cluster = Cluster::start();
    // A replica can see a configuration before the API server's authorizer sees the role that names it.
    cluster.allow_forbidden();
    cluster.install_webhooks(&SHIPPED.objects());
    let mut running = [(); 2].map(|()| SHIPPED.replica(&cluster));
    assert_admission_works(&cluster, &running);

    for (from, to) in [(SHIPPED, RENAMED), (RENAMED, SHIPPED)] {
        // Helm's order: create, delete, and then the Deployment rolls.
        to.grant(&cluster);
        cluster.install_webhooks(&to.objects());
        from.configurations().iter().for_each(|(kind, name)| cluster.delete(*kind, name));
        cluster.delete(SERVICE, from.service);
        let started = [(); 2].map(|()| to.replica(&cluster));
        assert_admission_works(&cluster, &started);

        // The new Service selects the old pods too.
        let bundle = &bundles(&cluster, VALIDATING_WEBHOOKS, to.validating)[0];
        for old in &running {
            cluster.wait("an old replica to answer to the new name", || connect(old, to.service, bundle).is_ok());
            wait_unready(&cluster, old);
        }
        cluster.assert_quiet();
        running.iter().for_each(|old| assert!(old.terminate().success()));
        running = started;
        assert_admission_works(&cluster, &running);
    }
    let mints = cluster.operator_writes().iter().filter(|call| call.resource == "secrets" && call.code < 300).count();
    assert_eq!(mints, 2, "the certificate made for the rename also serves the rollback");
}

#[test]
fn a_blank_or_wrong_bundle_is_repaired_and_nothing_else_is_written() {
    let cluster = serving_cluster();
    for (kind, name) in SHIPPED.configurations() {
        for damage in [Value::Null, BASE64_STANDARD.encode("not a certificate").into()] {
            let mut webhooks = cluster.get(kind, name)["webhooks"].take();
            webhooks[2]["rules"][0]["operations"] = json!(["CREATE"]);
            let expected = webhooks.clone();
            webhooks[3]["clientConfig"]["caBundle"] = damage;
            cluster.patch(kind, name, json!({"webhooks": webhooks}));
            cluster.wait_eq("the webhooks", || cluster.get(kind, name)["webhooks"].take(), expected);
        }
    }
    cluster.wait_admission();
}

#[test]
fn a_forbidden_configuration_holds_up_no_other_and_is_named_with_the_cause() {
    const UNLISTED: Names = Names { validating: "unlisted-validating", ..SHIPPED };
    let cluster = Cluster::start();
    cluster.allow_forbidden();
    let mut objects = UNLISTED.objects();
    let mut extra = objects[0].clone();
    extra["metadata"]["name"] = "extra-mutating".into();
    objects.push(extra);
    cluster.install_webhooks(&objects);
    let replica = UNLISTED.replica(&cluster);

    wait_injected(&cluster, MUTATING_WEBHOOKS, UNLISTED.mutating);
    for refused in ["ValidatingWebhookConfiguration unlisted-validating", "MutatingWebhookConfiguration extra-mutating"]
    {
        cluster.wait(&format!("an error about {refused}"), || {
            replica.log().lines().any(|line| line.contains(refused) && line.contains("is forbidden"))
        });
    }
    wait_unready(&cluster, &replica);
    assert_eq!(replica.probe("/healthz"), Some(200));

    Names { mutating: "extra-mutating", ..UNLISTED }.grant(&cluster);
    wait_injected(&cluster, MUTATING_WEBHOOKS, "extra-mutating");
    assert_admission_works(&cluster, &[replica]);
}

#[test]
fn the_webhooks_of_other_installs_stay_as_they_were() {
    let cluster = Cluster::start();
    cluster.install_webhooks(&SHIPPED.objects());
    let foreign = |name: &str, namespace: &str, service: &str| {
        json!({
            "name": name, "admissionReviewVersions": ["v1"], "sideEffects": "None",
            "clientConfig": {"service": {"namespace": namespace, "name": service}, "caBundle": BASE64_STANDARD.encode(name)},
        })
    };
    let others = [
        foreign("other-namespace.example.com", "other", SHIPPED.service),
        foreign("other-service.example.com", NAMESPACE, "other"),
    ];
    let before = SHIPPED.configurations().map(|(kind, name)| {
        let mixed = [&others, items(&cluster.get(kind, name)["webhooks"])].concat();
        cluster.patch(kind, name, json!({"webhooks": mixed}))
    });
    // RBAC would refuse a write to either of these, which fails the scenario.
    for (name, labels, webhook) in [
        ("other-install", json!({key("webhook-config"): "true"}), others[0].clone()),
        ("unlabelled", json!({}), foreign("unlabelled.example.com", NAMESPACE, SHIPPED.service)),
    ] {
        cluster.create(&json!({
            "apiVersion": VALIDATING_WEBHOOKS.api_version, "kind": "ValidatingWebhookConfiguration",
            "metadata": {"name": name, "labels": labels}, "webhooks": [webhook],
        }));
    }

    assert_admission_works(&cluster, &[SHIPPED.replica(&cluster)]);
    cluster.assert_quiet();
    for ((kind, name), mut expected) in SHIPPED.configurations().into_iter().zip(before) {
        for ours in &mut expected["webhooks"].as_array_mut().unwrap()[others.len()..] {
            ours["clientConfig"]["caBundle"] = BASE64_STANDARD.encode(stored(&cluster, "ca.crt")).into();
        }
        assert_eq!(cluster.get(kind, name)["webhooks"], expected["webhooks"]);
    }
}

#[test]
fn one_stale_webhook_makes_a_replica_unready_and_probes_read_nothing() {
    const UNLISTED: Names = Names { validating: "unlisted-validating", ..SHIPPED };
    let cluster = Cluster::start();
    cluster.allow_forbidden();
    let replica = cluster.operator().webhooks().start();

    let reads = || cluster.audit().iter().filter(|call| call.is_by_operator() && call.resource == "secrets").count();
    let before = reads();
    (0..50).for_each(|_| assert_eq!(replica.probe("/readyz"), Some(200)));
    assert!(reads() < before + 10, "probes caused reads");

    let mut stale = UNLISTED.objects().remove(1);
    for webhook in &mut stale["webhooks"].as_array_mut().unwrap()[..3] {
        webhook["clientConfig"]["caBundle"] = BASE64_STANDARD.encode(stored(&cluster, "ca.crt")).into();
    }
    cluster.install_webhooks(&[stale]);
    wait_unready(&cluster, &replica);
    cluster.delete(VALIDATING_WEBHOOKS, UNLISTED.validating);
    replica.wait_ready();
}
