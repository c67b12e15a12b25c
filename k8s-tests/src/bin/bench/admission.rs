//! The validating webhook, called directly and through the API server.

use std::time::Instant;

use futures::{StreamExt, stream};
use k8s_tests::api::{Http, JSON, items, text};
use k8s_tests::prelude::*;
use k8s_tests::program::quantile;

use crate::Options;
use crate::fleet::add_nodes;
use crate::rollout::{RESOURCE, independent_packages};
use crate::table::{Figures, milliseconds};

const REQUESTS: usize = 2000;
const CALLERS: usize = 16;

pub fn measure(options: &Options, figures: &mut Figures) {
    let cluster = Cluster::for_measuring();
    cluster.install_crds(&repo("config/crd/bases"));
    cluster.install_rbac();
    add_nodes(&cluster, options.nodes);
    let operator = cluster.operator().webhooks().env("LOG_LEVEL", "info").start();
    let object = nodewright(RESOURCE, json!({"packages": independent_packages(options.packages)}));

    let dry_run = format!("{}?dryRun=All", NODEWRIGHT.all());
    let create = || drop(cluster.request(Method::POST, &dry_run, Some(&object)).ok());
    latency("create through the API server", REQUESTS / 10, create, figures);

    let webhook = Http::new(&format!("https://127.0.0.1:{}", operator.webhook_port()), None);
    let (path, review) = (validating_path(&cluster), review(&object));
    let validate = || async {
        let reply = webhook.send(Method::POST, &path, Some((JSON, &review))).await.expect("call the webhook");
        assert!(reply.text.contains(r#""allowed":true"#), "the webhook answered {}", reply.text);
    };
    latency("one review", REQUESTS, || block_on(validate()), figures);
    let start = Instant::now();
    block_on(stream::iter(0..REQUESTS).for_each_concurrent(CALLERS, |_| validate()));
    figures.add(
        "admission",
        &format!("reviews per second, {CALLERS} callers"),
        REQUESTS as f64 / start.elapsed().as_secs_f64(),
    );
    repairs(&cluster, figures);
}

/// How soon the operator mends what a careless tool can break.
fn repairs(cluster: &Cluster, figures: &mut Figures) {
    let stored = || cluster.list(VALIDATING_WEBHOOKS).remove(0);
    let blank_bundle = || {
        let mut configuration = stored();
        configuration["webhooks"][0]["clientConfig"]["caBundle"] = Value::Null;
        let name = text(&configuration["metadata"]["name"]);
        cluster.patch(VALIDATING_WEBHOOKS, name, json!({"webhooks": configuration["webhooks"]}));
        cluster.wait("the caBundle", || stored()["webhooks"][0]["clientConfig"]["caBundle"].is_string());
    };
    let delete_secret = || {
        cluster.delete(SECRET, "webhook-cert");
        cluster.wait("the Secret", || cluster.find(SECRET, "webhook-cert").is_some());
    };
    figures.add("admission", "a blank caBundle is mended, ms", milliseconds(blank_bundle));
    figures.add("admission", "a deleted Secret is back, ms", milliseconds(delete_secret));
}

fn latency(what: &str, count: usize, call: impl Fn(), figures: &mut Figures) {
    let times: Vec<_> = (0..count).map(|_| milliseconds(&call)).collect();
    figures.add("admission", &format!("{what}, median ms"), quantile(&times, 0.5));
    figures.add("admission", &format!("{what}, p99 ms"), quantile(&times, 0.99));
}

fn validating_path(cluster: &Cluster) -> String {
    let configurations = cluster.list(VALIDATING_WEBHOOKS);
    let mut webhooks = configurations.iter().flat_map(|configuration| items(&configuration["webhooks"]));
    let webhook = webhooks.find(|webhook| webhook["rules"][0]["resources"][0] == NODEWRIGHT.plural);
    text(&webhook.expect("a webhook validates NodeWrights")["clientConfig"]["service"]["path"]).to_owned()
}

fn review(object: &Value) -> Value {
    let (group, version) = ("nodewright.nvidia.com", "v1alpha1");
    json!({
        "apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview",
        "request": {
            "uid": "1", "name": RESOURCE, "operation": "CREATE", "userInfo": {}, "object": object, "dryRun": true,
            "kind": {"group": group, "version": version, "kind": "NodeWright"},
            "resource": {"group": group, "version": version, "resource": NODEWRIGHT.plural},
        },
    })
}
