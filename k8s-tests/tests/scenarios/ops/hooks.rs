//! The hooks run here with the arguments and the rights that the chart gives their Jobs.

use k8s_tests::process::Process;

use super::*;

const DEPLOYMENT: Kind = Kind::namespaced("apps/v1", "deployments");
const MANAGER: &str = "nodewright-controller-manager";
const PRE_UPGRADE: &str = "nodewright-selector-migration";
const PRE_DELETE: &str = "nodewright-cleanup";

#[track_caller]
fn start_hook(cluster: &Cluster, chart: &Rendered, job: &str) -> Process {
    for object in chart.0.iter().filter(|it| name_of(it) == job && it["kind"] != "Job") {
        cluster.apply(object);
    }
    let job = chart.get("Job", job);
    let token = cluster.token_for(NAMESPACE, text(&job["spec"]["template"]["spec"]["serviceAccountName"]));
    let mut command = cluster.command(binary("nodewright-operator"));
    command.args(items(&container(job)["args"]).iter().map(text)).env("KUBECONFIG", cluster.kubeconfig_for(&token));
    cluster.spawn(command)
}

#[track_caller]
fn succeeds(hook: Process) {
    assert!(hook.wait_exit().success(), "{}", hook.log());
}

#[track_caller]
fn fails(hook: Process, reason: &str) {
    assert_eq!(hook.wait_exit().code(), Some(1), "{}", hook.log());
    assert_says(&hook.log(), reason);
}

/// Creates a Deployment and, since no controller runs, one pod of the same name. The test ends that pod.
fn deploy(cluster: &Cluster, deployment: &Value) {
    cluster.apply(deployment);
    let pod = Workload::new(name_of(deployment), "gpu-0").namespace(NAMESPACE).unmanaged();
    cluster.add_workload(pod.with(json!({"metadata": deployment["spec"]["template"]["metadata"]})));
}

fn go_operator(name: &str, release: &str, chart: &str) -> Value {
    let labels = json!({"control-plane": "controller-manager", "app.kubernetes.io/instance": release,
        "app.kubernetes.io/name": chart});
    json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name, "labels": labels},
        "spec": {"selector": {"matchLabels": labels}, "template": {
            "metadata": {"labels": labels},
            "spec": {"containers": [{"name": "manager", "image": "example.com/go-operator:1"}]},
        }},
    })
}

/// The chart without one verb of a hook's Role or ClusterRole.
fn without(mut chart: Rendered, job: &str, resource: &str, verb: &str) -> Rendered {
    let rules = chart.0.iter_mut().filter(|it| name_of(it) == job).filter_map(|it| it.get_mut("rules")?.as_array_mut());
    for rule in rules.flatten().filter(|rule| items(&rule["resources"]).contains(&json!(resource))) {
        rule["verbs"] = items(&rule["verbs"]).iter().map(|it| if it == verb { "watch" } else { text(it) }).collect();
    }
    chart
}

fn replicas(cluster: &Cluster) -> Value {
    cluster.get(DEPLOYMENT, MANAGER)["spec"]["replicas"].clone()
}

fn cordon(cluster: &Cluster, node: &str) {
    let patch = json!({"metadata": {"annotations": {key("cordon_os"): "true"}}, "spec": {"unschedulable": true}});
    cluster.patch(NODE, node, patch);
}

#[test]
fn pre_upgrade_stops_only_this_releases_go_operator_and_waits_for_its_pods() {
    let cluster = Cluster::start();
    cluster.add_nodes(1);
    let chart = Rendered::chart(&[]);
    deploy(&cluster, &go_operator("old", "main", "skyhook-operator"));
    deploy(&cluster, &go_operator("neighbour", "other", "skyhook-operator"));
    deploy(&cluster, &go_operator("sibling", "main", "network-operator"));

    let unreadable = without(Rendered::chart(&[]), PRE_UPGRADE, "deployments", "list");
    fails(start_hook(&cluster, &unreadable, PRE_UPGRADE), "could not list Deployments");
    assert!(cluster.find(DEPLOYMENT, "old").is_some());

    let impatient = Rendered::chart(&["selectorMigration.jobTimeoutSeconds=1"]);
    fails(start_hook(&cluster, &impatient, PRE_UPGRADE), "pods to go: old");
    assert!(cluster.find(DEPLOYMENT, "old").is_none());
    fails(start_hook(&cluster, &impatient, PRE_UPGRADE), "pods to go: old");

    let hook = start_hook(&cluster, &chart, PRE_UPGRADE);
    cluster.delete(POD, "old");
    succeeds(hook);
    assert!(["neighbour", "sibling"].iter().all(|name| cluster.find(DEPLOYMENT, name).is_some()));
}

#[test]
fn pre_upgrade_touches_our_deployment_only_when_its_selector_must_change() {
    let cluster = Cluster::start();
    cluster.add_nodes(1);
    let chart = Rendered::chart(&[]);
    deploy(&cluster, chart.deployment());
    succeeds(start_hook(&cluster, &chart, PRE_UPGRADE));
    succeeds(start_hook(&cluster, &Rendered::chart(&["fullnameOverride=fleet"]), "fleet-selector-migration"));
    assert!(!cluster.audit().iter().any(|call| call.user.ends_with("selector-migration") && call.is_write()));

    let renamed = Rendered::chart(&["nameOverride=other", "fullnameOverride=nodewright"]);
    succeeds(start_hook(&cluster, &renamed, PRE_UPGRADE));
    cluster.apply(renamed.deployment());
}

#[test]
fn pre_delete_stops_the_operator_then_leaves_nothing_that_blocks_anyone() {
    let cluster = Cluster::start();
    cluster.add_nodes(1);
    cluster.add_node(GpuNode::new("cordoned-by-an-admin").cordoned());
    let chart = Rendered::chart(&[]);
    deploy(&cluster, chart.deployment());
    let operator = cluster.operator().webhooks().leader_election().start();
    cluster.apply(&skyhook("os", json!({"packages": {"tools": package("1.0.0")}})));
    cluster.wait("the twin", || cluster.find(NODEWRIGHT, "os").is_some());
    cluster.wait_complete("os");
    let mut finalizers = items(&cluster.get(NODEWRIGHT, "os")["metadata"]["finalizers"]).to_vec();
    assert_eq!(finalizers, [key("nodewright")]);
    finalizers.push(json!("example.com/backup"));
    cluster.patch(NODEWRIGHT, "os", json!({"metadata": {"finalizers": finalizers}}));
    let old = |kind, name, namespace| {
        let webhook = json!({"name": "old.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None",
            "clientConfig": {"service": {"name": "old", "namespace": namespace}}});
        json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "webhooks": [webhook]})
    };
    cluster.apply(&old("ValidatingWebhookConfiguration", "skyhook-operator-validating-webhook", NAMESPACE));
    cluster.apply(&old("MutatingWebhookConfiguration", "skyhook-operator-mutating-webhook", "elsewhere"));

    let hook = start_hook(&cluster, &chart, PRE_DELETE);
    cluster.wait_eq("replicas", || replicas(&cluster), 0);
    assert!(operator.terminate().success());
    assert!(cluster.find(SECRET, "webhook-cert").is_some(), "nothing goes while a pod is left");
    cluster.delete(POD, MANAGER);
    succeeds(hook);

    let configurations = [cluster.list(VALIDATING_WEBHOOKS), cluster.list(MUTATING_WEBHOOKS)].concat();
    assert_eq!(configurations.iter().map(name_of).collect::<Vec<_>>(), ["skyhook-operator-mutating-webhook"]);
    assert!(cluster.find(SECRET, "webhook-cert").is_none() && cluster.find(LEASE, "3c22c1ae.nvidia.com").is_none());
    assert_eq!(cluster.get(NODEWRIGHT, "os")["metadata"]["finalizers"], json!(["example.com/backup"]));
    assert!(cluster.get(SKYHOOK, "os")["metadata"]["finalizers"].is_null());

    cluster.delete(DEPLOYMENT, MANAGER);
    succeeds(start_hook(&cluster, &chart, PRE_DELETE));
}

#[test]
fn pre_delete_refuses_while_we_hold_a_cordon_unless_forced() {
    let cluster = Cluster::start();
    cluster.add_nodes(2);
    let chart = Rendered::chart(&[]);
    deploy(&cluster, chart.deployment());
    cluster.install_webhooks(&chart.0);
    fails(start_hook(&cluster, &without(Rendered::chart(&[]), PRE_DELETE, "nodes", "list"), PRE_DELETE), "list Nodes");

    // The operator cordons a node in its last moment.
    let hook = start_hook(&cluster, &chart, PRE_DELETE);
    cluster.wait_eq("replicas", || replicas(&cluster), 0);
    cordon(&cluster, "gpu-1");
    cluster.delete(POD, MANAGER);
    fails(hook, "has cordoned gpu-1");
    assert_eq!(replicas(&cluster), 2);

    let version = cluster.get(DEPLOYMENT, MANAGER)["metadata"]["resourceVersion"].clone();
    fails(start_hook(&cluster, &chart, PRE_DELETE), "force-uninstall=true");
    assert_eq!(cluster.get(DEPLOYMENT, MANAGER)["metadata"]["resourceVersion"], version);
    assert_eq!(cluster.list(VALIDATING_WEBHOOKS).len(), 1);

    cluster.annotate(DEPLOYMENT, MANAGER, &key("force-uninstall"), Some("true"));
    let powerless = without(Rendered::chart(&[]), PRE_DELETE, "validatingwebhookconfigurations", "delete");
    fails(start_hook(&cluster, &powerless, PRE_DELETE), "could not delete mutatingwebhookconfigurations");
    succeeds(start_hook(&cluster, &chart, PRE_DELETE));
    assert!(cluster.list(VALIDATING_WEBHOOKS).is_empty());
    assert!(cluster.is_cordoned("gpu-1"));
}

#[test]
fn with_cleanup_enabled_pre_delete_uninstalls_packages_before_it_stops_the_operator() {
    let cluster = Cluster::start();
    cluster.add_nodes(1);
    let chart = Rendered::chart(&["cleanup.enabled=true"]);
    cluster.apply(chart.deployment());
    cluster.start_operator();
    cluster.apply(&policy("careful", json!({"default": {"budget": {"count": 1}, "strategy": {"fixed": {}}}})));
    let tools = json!({"version": "1.0.0", "image": "example.com/tools", "uninstall": {"enabled": true}});
    cluster.apply(&skyhook("os", json!({"packages": {"tools": tools}})));
    cluster.wait("the twin", || cluster.find(NODEWRIGHT, "os").is_some());
    cluster.wait_complete("os");

    let uninstall = cluster.kubelet().hold(on().stage("uninstall"));
    let hook = start_hook(&cluster, &chart, PRE_DELETE);
    cluster.wait("the uninstall", || uninstall.hits() > 0);
    assert_eq!(replicas(&cluster), 2);
    uninstall.release();
    succeeds(hook);
    assert!([SKYHOOK, NODEWRIGHT, POLICY].into_iter().all(|kind| cluster.list(kind).is_empty()));
}
