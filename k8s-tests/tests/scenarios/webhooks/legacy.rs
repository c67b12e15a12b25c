//! Admission in the `skyhook.nvidia.com` group, and of the mirror's own writes.

use super::*;

fn spec(version: &str) -> Value {
    json!({"deploymentPolicy": "slow", "packages": {"driver": package(version)}})
}

#[track_caller]
fn wait_twin(cluster: &Cluster, kind: Kind, name: &str, pointer: &str, expected: Value) {
    let read = || cluster.find(kind, name).and_then(|twin| twin.pointer(pointer).cloned());
    cluster.wait_eq(&format!("the twin's {pointer}"), read, Some(expected));
}

#[test]
fn legacy_edits_flow_until_the_twin_is_edited_and_again_once_the_two_agree() {
    const VERSION: &str = "/spec/packages/driver/version";
    const COUNT: &str = "/spec/default/budget/count";
    let cluster = serving_cluster();
    let warning = warnings_of(cluster.try_apply(&legacy_policy("slow", policy_spec(1))));
    assert!(warning.starts_with("skyhook.nvidia.com/v1alpha1 DeploymentPolicy is deprecated; migrate to"), "{warning}");
    let warning = warnings_of(cluster.try_apply(&skyhook("os", spec("1.0.0"))));
    assert!(warning.starts_with("skyhook.nvidia.com/v1alpha1 Skyhook is deprecated; migrate to"), "{warning}");
    assert_eq!(warning.lines().count(), 1, "{warning}");

    cluster.apply(&legacy_policy("slow", policy_spec(2)));
    cluster.apply(&skyhook("os", spec("2.0.0")));
    wait_twin(&cluster, POLICY, "slow", COUNT, json!(2));
    wait_twin(&cluster, NODEWRIGHT, "os", VERSION, json!("2.0.0"));
    let refused: Vec<_> = cluster.operator_writes().into_iter().filter(|call| call.code == 403).collect();
    assert!(refused.is_empty(), "admission refused the mirror: {refused:?}");

    cluster.apply(&policy("slow", policy_spec(3)));
    cluster.apply(&nodewright("os", spec("3.0.0")));
    let edit = cluster.try_apply(&legacy_policy("slow", policy_spec(4)));
    assert_denied(edit, &["is migrated to", "read-only", "deploymentpolicies.nodewright.nvidia.com/slow"]);
    let edit = cluster.try_apply(&skyhook("os", spec("4.0.0")));
    assert_denied(edit, &["is migrated to NodeWright and is read-only", "nodewrights.nodewright.nvidia.com/os"]);
    cluster.apply(&skyhook("os", spec("2.0.0")));
    cluster.annotate(SKYHOOK, "os", "skyhook.nvidia.com/pause", Some("true"));

    cluster.apply(&skyhook("os", spec("3.0.0")));
    cluster.wait("the Skyhook to own the spec again", || cluster.try_apply(&skyhook("os", spec("4.0.0"))).is_ok());
    wait_twin(&cluster, NODEWRIGHT, "os", VERSION, json!("4.0.0"));
}

#[test]
fn an_edit_that_the_mirror_could_not_deliver_is_refused_until_it_can() {
    let cluster = Cluster::start();
    let mut twin = nodewright("os", json!({"packages": {"driver": package("1.0.0")}}));
    twin["metadata"]["annotations"] = json!({key("mirrored-from"): "os"});
    cluster.create(&twin);
    cluster.apply(&skyhook("os", twin["spec"].take()));
    // Someone else leads, so this replica admits but does not mirror.
    let lease = json!({"holderIdentity": "another", "leaseDurationSeconds": 3600});
    let metadata = json!({"name": "3c22c1ae.nvidia.com", "namespace": NAMESPACE});
    cluster
        .create(&json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": lease}));
    cluster.operator().leader_election().webhooks().start();

    let edit = || cluster.try_apply(&skyhook("os", json!({"packages": {"driver": package("2.0.0")}})));
    assert_denied(edit(), &["would be lost; try again"]);
    cluster.patch(LEASE, "3c22c1ae.nvidia.com", json!({"spec": {"holderIdentity": null}}));
    cluster.wait("the edit to be accepted", || edit().is_ok());
    wait_twin(&cluster, NODEWRIGHT, "os", "/spec/packages/driver/version", json!("2.0.0"));
}

#[test]
fn a_twin_may_be_written_before_the_twin_of_its_policy() {
    let cluster = serving_cluster();
    cluster.apply(&legacy_policy("slow", policy_spec(1)));
    cluster.wait("the mirror to remember the policy's twin", || {
        !cluster.get(LEGACY_POLICY, "slow")["metadata"]["annotations"][key("twin-seen")].is_null()
    });
    cluster.delete(POLICY, "slow");

    assert_denied(cluster.try_apply(&nodewright("own", spec("1.0.0"))), &["\"slow\" not found"]);
    cluster.apply(&skyhook("os", spec("1.0.0")));
    wait_twin(&cluster, NODEWRIGHT, "os", "/spec/deploymentPolicy", json!("slow"));
}

#[test]
fn a_skyhook_whose_name_is_taken_is_told_that_it_has_no_effect() {
    let cluster = serving_cluster();
    cluster.apply(&nodewright("os", json!({"priority": 1})));
    let warning = warnings_of(cluster.try_apply(&skyhook("os", json!({"priority": 2}))));
    assert!(warning.contains("nodewrights.nodewright.nvidia.com/os was not made from this object"), "{warning}");
}

#[test]
fn deleting_a_skyhook_warns_that_its_twin_stays_and_works_with_the_operator_down() {
    let cluster = Cluster::start();
    let replica = cluster.operator().webhooks().start();
    for name in ["first", "second"] {
        cluster.apply(&skyhook(name, json!({"priority": 7})));
        wait_twin(&cluster, NODEWRIGHT, name, "/spec/priority", json!(7));
    }
    let warning = warnings_of(cluster.try_delete(SKYHOOK, "first"));
    assert!(warning.contains("NodeWright first stays"), "{warning}");

    replica.kill();
    cluster.delete(SKYHOOK, "second");
    cluster.delete(NODEWRIGHT, "second");
}
