//! Warnings about disruption, and what happens when the facts cannot be read.

use super::*;

fn rebooting(name: &str, rack: &str, percent: u32) -> Value {
    let mut kernel = package("1.0.0");
    kernel["interrupt"] = json!({"type": "reboot"});
    kernel["uninstall"] = json!({"enabled": true, "apply": false});
    let racks =
        json!({"key": "nvidia.com/gpu.clique", "operator": "In", "values": rack.split(',').collect::<Vec<_>>()});
    let mut object = nodewright(
        name,
        json!({
            "nodeSelectors": {"matchExpressions": [racks]}, "interruptionBudget": {"percent": percent},
            "packages": {"kernel": kernel},
        }),
    );
    object["metadata"]["annotations"] = json!({key("pause"): "true"});
    object
}

fn add_racks(cluster: &Cluster) {
    for (node, rack) in [("a-0", "a"), ("a-1", "a"), ("a-2", "a"), ("b-0", "b"), ("b-1", "b")] {
        cluster.add_node(GpuNode::new(node).rack(rack));
    }
}

/// A warning loses its count when its reads are slow, as they can be on a busy machine.
#[track_caller]
fn wait_warning(cluster: &Cluster, object: &Value, phrase: &str) -> String {
    cluster.wait_for(phrase, || Some(warnings_of(cluster.dry_run(object))).filter(|text| text.contains(phrase)))
}

#[test]
fn rebooting_every_node_at_once_or_beside_another_resource_draws_a_warning() {
    let cluster = serving_cluster();
    add_racks(&cluster);
    wait_warning(&cluster, &rebooting("kernel", "a", 100), "all 3 selected nodes");
    assert_eq!(warnings_of(cluster.try_apply(&rebooting("kernel", "a", 50))), "");
    assert_eq!(warnings_of(cluster.try_apply(&rebooting("kernel", "a", 40))), "", "it does not overlap itself");

    assert_eq!(warnings_of(cluster.dry_run(&rebooting("driver", "b", 50))), "");
    let overlap = "NodeWright kernel also interrupts 3 of the 5 selected nodes";
    assert_eq!(wait_warning(&cluster, &rebooting("driver", "a,b", 50), overlap).lines().count(), 1);
}

#[test]
fn a_fleet_wide_ceiling_silences_the_warnings_that_it_answers() {
    let cluster = Cluster::start();
    cluster.operator().webhooks().env("MAX_UNAVAILABLE", "2").start();
    add_racks(&cluster);
    assert_eq!(warnings_of(cluster.try_apply(&rebooting("kernel", "a", 100))), "");
    assert_eq!(warnings_of(cluster.dry_run(&rebooting("driver", "a,b", 100))), "");
    wait_warning(&cluster, &rebooting("driver", "b", 100), "all 2 selected nodes");
}

#[test]
fn unreadable_nodes_never_fail_a_warning_and_never_pass_a_rule() {
    let cluster = serving_cluster();
    cluster.allow_forbidden();
    add_racks(&cluster);
    cluster.apply(&rebooting("kernel", "a", 50));
    let roles = Kind::global("rbac.authorization.k8s.io/v1", "clusterroles");
    let mut rules = cluster.get(roles, "nodewright-manager-role")["rules"].take();
    rules.as_array_mut().unwrap().retain(|rule| !items(&rule["resources"]).contains(&json!("nodes")));
    cluster.patch(roles, "nodewright-manager-role", json!({"rules": rules}));

    let mut emptied = rebooting("kernel", "a", 50);
    emptied["spec"]["packages"] = json!({"other": package("1.0.0")});
    let reply =
        cluster.wait_for("the role to lose its rule", || Some(cluster.dry_run(&emptied)).filter(|it| !it.is_ok()));
    assert_denied(reply, &["cannot list Nodes", "forbidden", "try again"]);
    assert!(warnings_of(cluster.try_apply(&rebooting("kernel", "a", 100))).starts_with("all selected nodes"));
}

#[test]
fn a_pause_under_the_old_prefix_is_said_to_have_no_effect_on_a_nodewright() {
    let cluster = serving_cluster();
    cluster.apply(&nodewright("os", json!({})));
    let annotate = |annotations| cluster.try_patch(NODEWRIGHT, "os", json!({"metadata": {"annotations": annotations}}));
    assert_eq!(
        warnings_of(annotate(json!({"skyhook.nvidia.com/pause": "true", "skyhook.nvidia.com/disable": "false"}))),
        "skyhook.nvidia.com/pause has no effect on a NodeWright; use nodewright.nvidia.com/pause"
    );
    assert_eq!(warnings_of(annotate(json!({key("pause"): "true"}))), "");
}

#[test]
fn a_name_that_no_selected_node_has_draws_a_warning_and_a_condition() {
    let cluster = serving_cluster();
    add_racks(&cluster);
    let mut os = rebooting("os", "a", 50);
    os["spec"]["topologyKey"] = "example.com/rack".into();
    os["spec"]["returnToService"] = json!({"allocatable": ["nvidia.com/gpu", "nvidia.com/gpus"]});
    cluster.label(NODE, "b-0", "example.com/rack", Some("b"));
    let warnings = wait_warning(&cluster, &os, "no selected node has the label \"example.com/rack\"");
    assert!(
        warnings.contains("resource \"nvidia.com/gpus\"") && !warnings.contains("\"nvidia.com/gpu\""),
        "{warnings}"
    );

    cluster.apply(&os);
    let message = || cluster.condition("os", "NamesUnmatched").map(|it| text(&it["message"]).to_owned());
    cluster.wait("the condition", || message().is_some_and(|it| it.contains("example.com/rack")));
    cluster.label(NODE, "a-2", "example.com/rack", Some("a"));
    cluster.wait("the label to be found", || message().is_some_and(|it| !it.contains("example.com/rack")));
}
