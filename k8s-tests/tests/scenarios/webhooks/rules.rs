//! Defaulting, and the rules for creates, updates and deletes.

use super::*;

fn removable(version: &str, uninstall: bool) -> Value {
    let mut package = package(version);
    package["uninstall"] = json!({"enabled": true, "apply": uninstall});
    json!({"packages": {"driver": package}})
}

#[test]
fn a_bad_field_is_refused_by_name_in_both_groups() {
    let cluster = serving_cluster();
    let window =
        |schedule, zone| json!({"maintenanceWindows": [{"schedule": schedule, "duration": "4h", "timeZone": zone}]});
    cluster.dry_run(&nodewright("good", window("0 2 * * SAT", "Europe/Berlin"))).ok();
    for (spec, field) in [
        (window("0 25 * * SAT", "Europe/Berlin"), "spec.maintenanceWindows[0].schedule"),
        (window("0 2 * * SAT", "Europe/Atlantis"), "spec.maintenanceWindows[0].timeZone"),
        (json!({"topologyKey": "not a label"}), "spec.topologyKey"),
        (json!({"nodeSelectors": {"matchLabels": {"not a label": "x"}}}), "spec.nodeSelectors"),
        (json!({"packages": {"driver": package("latest")}}), "version string for driver is invalid"),
        (json!({"deploymentPolicy": "absent"}), "deploymentPolicy \"absent\" not found"),
        (json!({"deploymentPolicy": "../nodewrights?x"}), "spec.deploymentPolicy"),
    ] {
        let (current, legacy) = (nodewright("bad", spec.clone()), skyhook("bad", spec));
        assert_denied(cluster.try_apply(&current), &["validate-nodewright.nvidia.com", "NodeWright \"bad\"", field]);
        assert_denied(cluster.try_apply(&legacy), &["validate-skyhook.nvidia.com", field]);
    }
}

#[test]
fn policies_are_defaulted_validated_and_kept_while_in_use_in_both_groups() {
    let cluster = serving_cluster();
    type Build = fn(&str, Value) -> Value;
    let groups: [(Kind, Build, Kind, Build, &str); 2] = [
        (POLICY, policy, NODEWRIGHT, nodewright, "current"),
        (LEGACY_POLICY, legacy_policy, SKYHOOK, skyhook, "legacy"),
    ];
    for (policy_kind, policy, user_kind, user, name) in groups {
        let mut spec = policy_spec(2);
        spec["compartments"] = json!([
            {"name": "canary", "selector": {}, "budget": {"percent": 5}, "strategy": {"exponential": {"safetyLimit": 90}}},
        ]);
        let written = cluster.apply(&policy(name, spec.clone()))["spec"].take();
        let fixed = json!({"initialBatch": 1, "batchThreshold": 100, "safetyLimit": 50});
        assert_eq!(written["default"]["strategy"], json!({"fixed": fixed}));
        let exponential = json!({"initialBatch": 1, "batchThreshold": 100, "safetyLimit": 90, "growthFactor": 2});
        assert_eq!(written["compartments"][0]["strategy"], json!({"exponential": exponential}));

        spec["compartments"][0]["name"] = "__default__".into();
        assert_denied(cluster.try_apply(&policy(name, spec)), &["spec.compartments[0].name", "is reserved"]);

        cluster.apply(&user(&format!("uses-{name}"), json!({"deploymentPolicy": name})));
        assert_denied(cluster.try_delete(policy_kind, name), &["still referenced by", &format!("uses-{name}")]);
        assert_denied(cluster.request(Method::DELETE, &policy_kind.all(), None), &["still referenced by"]);
        cluster.patch(user_kind, &format!("uses-{name}"), json!({"spec": {"deploymentPolicy": null}}));
        cluster.delete(policy_kind, name);
    }
}

#[test]
fn a_policy_and_its_user_pass_in_one_kubectl_apply() {
    let cluster = serving_cluster();
    let objects = (0..10)
        .map(|index| format!("pair-{index}"))
        .flat_map(|name| [policy(&name, policy_spec(1)), nodewright(&name, json!({"deploymentPolicy": name}))]);
    let file = json!({"apiVersion": "v1", "kind": "List", "items": objects.collect::<Vec<_>>()}).to_string();
    run_with_input(cluster.command(tool("kubectl")).args(["apply", "-f", "-"]), &file).ok();
    assert_eq!(cluster.list(NODEWRIGHT).len(), 10);
}

#[test]
fn an_invalid_stored_object_can_be_paused_deleted_or_corrected() {
    let cluster = Cluster::start();
    for name in ["doomed", "saved"] {
        let mut object = nodewright(name, json!({"deploymentPolicy": "absent", "packages": {"driver": package("x")}}));
        object["metadata"]["finalizers"] = json!(["example.com/hold"]);
        cluster.apply(&object);
    }
    cluster.operator().webhooks().start();

    cluster.annotate(NODEWRIGHT, "doomed", &key("pause"), Some("true"));
    cluster.delete(NODEWRIGHT, "doomed");
    cluster.patch(NODEWRIGHT, "doomed", json!({"metadata": {"finalizers": null}}));
    cluster.wait_gone(NODEWRIGHT, "doomed");

    assert_denied(cluster.try_patch(NODEWRIGHT, "saved", json!({"spec": {"serial": true}})), &["is invalid"]);
    cluster.apply(&nodewright("saved", json!({"packages": {"driver": package("1.0.0")}})));
}

#[test]
fn a_package_that_needs_uninstalling_is_kept_until_the_nodes_have_lost_it() {
    let cluster = serving_cluster();
    cluster.add_nodes(2);
    cluster.apply(&nodewright("os", removable("2.0.0", false)));
    cluster.wait_complete("os");
    let (remove, downgrade) = (nodewright("os", json!({"serial": true})), nodewright("os", removable("1.0.0", true)));
    assert_denied(cluster.try_apply(&remove), &["before removing from spec", "node gpu-0 still has driver 2.0.0"]);
    cluster.dry_run(&nodewright("os", removable("1.0.0", false))).ok();

    let slow = cluster.kubelet().hold(on().node("gpu-1").stage("uninstall"));
    cluster.apply(&nodewright("os", removable("2.0.0", true)));
    assert_denied(cluster.try_apply(&downgrade), &["uninstall has not yet completed"]);
    assert!(warnings_of(cluster.dry_run(&nodewright("os", removable("2.0.0", false)))).contains("uninstall cancelled"));

    slow.release();
    cluster.wait_complete("os");
    cluster.dry_run(&downgrade).ok();
    cluster.apply(&remove);
}

#[test]
fn every_selected_node_is_asked_whatever_the_status_says() {
    let cluster = Cluster::start();
    let mut spec = removable("2.0.0", false);
    spec["nodeSelectors"] = json!({"matchLabels": {"pool": "gpu"}});
    cluster.apply(&nodewright("os", spec));
    // More than one page of nodes, and a replica that never leads, so that there is no status.
    for index in 0..251 {
        cluster.add_node(GpuNode::new(&format!("gpu-{index:03}")).label("pool", "gpu"));
    }
    let held = json!({"holderIdentity": "another", "leaseDurationSeconds": 86400});
    let metadata = json!({"name": "3c22c1ae.nvidia.com"});
    cluster.create(&json!({"apiVersion": LEASE.api_version, "kind": "Lease", "metadata": metadata, "spec": held}));
    cluster.operator().leader_election().webhooks().start();

    let remove = || {
        cluster.request(
            Method::PATCH,
            &format!("{}?dryRun=All", NODEWRIGHT.path("os")),
            Some(&json!({"spec": {"packages": null}})),
        )
    };
    remove().ok();
    let entry = json!({"name": "driver", "version": "2.0.0", "image": "i", "stage": "config", "state": "complete"});
    let installed = json!({"driver|2.0.0": entry}).to_string();
    cluster.annotate(NODE, "gpu-250", "skyhook.nvidia.com/nodeState_os", Some(&installed));
    assert_denied(remove(), &["node gpu-250 still has driver 2.0.0"]);
    cluster.annotate(NODE, "gpu-250", &key("nodeState_os"), Some("{}"));
    remove().ok();
    cluster.annotate(NODE, "gpu-250", &key("nodeState_os"), Some("{torn"));
    assert_denied(remove(), &["the state of node gpu-250 cannot be read"]);
    cluster.label(NODE, "gpu-250", "pool", None);
    remove().ok();
}
