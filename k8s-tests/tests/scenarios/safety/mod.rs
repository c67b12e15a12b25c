//! A bad change stops by itself, the defaults are safe, and the operator never wedges or loops.

mod defaults;
mod loops;
mod spread;
mod stops;
mod wedges;

use std::collections::BTreeSet;

use k8s_tests::api::text;
use k8s_tests::prelude::*;

use crate::lifecycle::{OS, Steps, one_at_a_time, plain, rebooting, start, with};

/// A spec with no budget, whose one package, `kernel`, reboots.
fn reboots(more: Value) -> Value {
    with(json!({"packages": {"kernel": rebooting(json!({}))}}), more)
}

/// The nodes on which any stage has begun. A preflight changes nothing, and does not count.
fn reached(cluster: &Cluster) -> Vec<String> {
    let runs = cluster.kubelet().runs().into_iter().filter(|run| run.stage != "preflight");
    runs.map(|run| run.node).collect::<BTreeSet<_>>().into_iter().collect()
}

/// Waits until a replica that has just started has read the cluster, and done all that it will.
#[track_caller]
fn restart(cluster: &Cluster, operator: &Operator) {
    let starts = || operator.log().matches("listed the cluster").count();
    let before = starts();
    operator.restart();
    cluster.wait("the operator to read the cluster", || starts() > before);
    cluster.settle();
}

fn object(api_version: &str, kind: &str, path: &str, spec: Value) -> Value {
    let (namespace, name) = path.split_once('/').map_or((None, path), |(namespace, name)| (Some(namespace), name));
    let metadata = with(json!({"name": name}), json!({"namespace": namespace}));
    json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec})
}

/// The spec of a ReplicaSet or Deployment whose pods have the label `app`.
fn replicas(app: &str, count: usize, template: Value) -> Value {
    let pod = json!({"metadata": {"labels": {"app": app}}, "spec": {"containers": [{"name": "main", "image": "x"}]}});
    json!({"replicas": count, "selector": {"matchLabels": {"app": app}}, "template": with(pod, template)})
}

fn running_pods(cluster: &Cluster, namespace: &str) -> usize {
    let pods = cluster.list(POD);
    pods.iter().filter(|pod| pod["metadata"]["namespace"] == namespace && pod["status"]["phase"] == "Running").count()
}
