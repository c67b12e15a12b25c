//! Nothing is repeated without bound, and nothing waits in silence. `ops::api_server` has the API server's faults.

use super::*;

#[test]
fn a_pod_that_keeps_coming_back_is_evicted_with_backoff_and_named() {
    const MOST_EVICTIONS: usize = 10;
    let (cluster, _) = start(1);
    cluster.start_controllers();
    let slow_to_stop = json!({"annotations": {"example.com/shutdown-millis": "500"}});
    let pinned = replicas("disk", 1, json!({"metadata": slow_to_stop, "spec": {"nodeName": "gpu-0"}}));
    cluster.create(&object("apps/v1", "ReplicaSet", "default/disk-helper", pinned));
    cluster.wait_eq("the running pods", || running_pods(&cluster, "default"), 1);

    cluster.apply(&nodewright(OS, reboots(json!({}))));
    cluster.wait("DrainBlocked to name the pod", || {
        assert!(cluster.evictions() <= MOST_EVICTIONS, "it evicts in a loop");
        cluster.condition(OS, "DrainBlocked").is_some_and(|it| text(&it["message"]).contains("default/disk-helper"))
    });
    cluster.settle();
    assert!(cluster.evictions() <= MOST_EVICTIONS, "it evicts in a loop");

    cluster.delete(Kind::namespaced("apps/v1", "replicasets"), "default/disk-helper");
    cluster.wait_complete(OS);
}

#[test]
fn a_patch_that_admission_strips_starts_no_work_and_is_reported() {
    const VERSION: &str = "admissionregistration.k8s.io/v1beta1";
    let serve = format!("--runtime-config={VERSION}=true");
    let cluster = Cluster::apart(&["--feature-gates=MutatingAdmissionPolicy=true", &serve]);
    cluster.add_nodes(3);
    let nodes = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["nodes", "nodes/status"]});
    let strip = "object.metadata.?annotations.orValue({}).filter(key, key.startsWith('nodewright.'))\
                 .map(key, JSONPatch{op: 'remove', path: '/metadata/annotations/' + jsonpatch.escapeKey(key)})";
    let policy = json!({
        "matchConstraints": {"resourceRules": [nodes]}, "reinvocationPolicy": "Never",
        "mutations": [{"patchType": "JSONPatch", "jsonPatch": {"expression": strip}}],
    });
    cluster.create(&object(VERSION, "MutatingAdmissionPolicy", "allow-list", policy));
    cluster.create(&object(
        VERSION,
        "MutatingAdmissionPolicyBinding",
        "allow-list",
        json!({"policyName": "allow-list"}),
    ));
    cluster.wait("the policy to take effect", || {
        cluster.annotate(NODE, "gpu-0", &key("probe"), Some("1"));
        cluster.node_annotation("gpu-0", &key("probe")).is_none()
    });

    cluster.start_operator();
    cluster.apply(&nodewright(OS, json!({"packages": {"motd": plain(json!({}))}})));
    cluster.wait("NodeWriteRefused", || {
        assert_eq!(reached(&cluster), [""; 0], "work began that no Node has a record of");
        cluster.condition(OS, "NodeWriteRefused").is_some()
    });
    cluster.settle();
    assert_eq!(reached(&cluster), [""; 0]);

    cluster.delete(Kind::global(VERSION, "mutatingadmissionpolicybindings"), "allow-list");
    cluster.wait_complete(OS);
}
