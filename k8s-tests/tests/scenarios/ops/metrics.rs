use std::collections::BTreeSet;

use k8s_tests::prometheus::Prometheus;

use super::*;

/// The token of a ServiceAccount that the chart has bound to its metrics role.
pub(super) fn reader_token(cluster: &Cluster) -> String {
    let chart = Rendered::chart(&["metrics.addServiceAccountBinding=true,metrics.serviceAccountNamespace=nodewright"]);
    cluster.apply(chart.get("ClusterRoleBinding", "nodewright-metrics-reader-rolebinding"));
    token_of(cluster, "prometheus")
}

fn token_of(cluster: &Cluster, account: &str) -> String {
    cluster.apply(&json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": account}}));
    cluster.token_for(NAMESPACE, account)
}

#[test]
fn metrics_need_a_token_that_may_read_them_and_it_is_not_reviewed_at_each_scrape() {
    let cluster = Cluster::start();
    let reader = reader_token(&cluster);
    let operator = cluster.start_operator();
    assert_eq!(operator.metrics(None).code, 401);
    assert_eq!(operator.metrics(Some("not-a-token")).code, 401);
    assert_eq!(operator.metrics(Some(&token_of(&cluster, "stranger"))).code, 403);
    assert_says(&operator.metrics(Some(&reader)).text, "nodewright_leader 1");
    let reviews = r#"nodewright_api_requests_total{code="201",resource="tokenreviews",verb="create"} 3"#;
    assert_says(&operator.metrics(Some(&reader)).text, reviews);
    assert!(!operator.log().contains(&reader));
}

#[test]
fn gauges_follow_a_rollout_under_both_prefixes_and_go_with_their_resource() {
    let cluster = Cluster::start();
    let reader = reader_token(&cluster);
    cluster.add_nodes(3);
    cluster.add_workload(Workload::new("serving", "gpu-1"));
    let reboot = cluster.kubelet().hold_reboot(on());
    let operator = cluster.start_operator();
    let scrape = || operator.metrics(Some(&reader)).text;
    let wait_for = |samples: &[&str]| {
        for sample in samples {
            k8s_tests::wait::until(sample, || {
                let text = scrape();
                if text.lines().any(|line| line == *sample) { Ok(()) } else { Err(text) }
            });
        }
    };
    cluster.apply(&rebooting("os"));
    wait_for(&[
        r#"nodewright_status{nodewright_name="os",status="in_progress"} 1"#,
        r#"nodewright_node_target_count{nodewright_name="os"} 3"#,
        r#"skyhook_node_status_count{skyhook_name="os",status="in_progress"} 1"#,
        r#"skyhook_package_stage_count{package_name="kernel",package_version="1.0.0",skyhook_name="os",stage="interrupt"} 1"#,
        r#"skyhook_rollout_ceiling{compartment_name="__default__",policy_name="legacy",skyhook_name="os",strategy="fixed"} 1"#,
    ]);
    reboot.release();
    wait_for(&[
        r#"nodewright_node_status_count{nodewright_name="os",status="complete"} 3"#,
        r#"nodewright_status{nodewright_name="os",status="in_progress"} 0"#,
        r#"nodewright_stage_duration_seconds_count{result="success",stage="interrupt"} 3"#,
        r#"nodewright_drain_duration_seconds_count{result="success"} 1"#,
        r#"nodewright_evictions_total{result="evicted"} 1"#,
        "nodewright_cordon_duration_seconds_count 3",
    ]);
    assert!(!scrape().contains("gpu-"), "a series names a node");
    cluster.delete(NODEWRIGHT, "os");
    cluster.wait("the series to go", || !scrape().contains(r#"_name="os""#));
}

#[test]
fn prometheus_finds_a_renamed_operator_and_every_shipped_query_names_metrics_that_exist() {
    let cluster = Cluster::start();
    let reader = reader_token(&cluster);
    cluster.add_nodes(1);
    let operator = cluster.operator().webhooks().start();
    cluster.apply(&rebooting("os"));
    cluster.wait_complete("os");
    // A cause has a series only while some node waits for it.
    let mut paused = rebooting("paused");
    paused["metadata"]["annotations"] = json!({key("pause"): "true"});
    cluster.apply(&paused);
    cluster.wait_status("paused", "paused");

    // The chart's pod, standing in for the process on loopback.
    let address = format!("controllerManager.manager.env.metricsPort=:{}", operator.metrics_port());
    let chart = Rendered::chart(&["nameOverride=other", "fullnameOverride=fleet", &address]);
    let mut pod = chart.deployment()["spec"]["template"].clone();
    json_patch::merge(&mut pod, &json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "manager"}}));
    cluster.apply(chart.get("ServiceAccount", "fleet-controller-manager"));
    cluster.apply(&pod);
    cluster.patch_status(POD, "manager", json!({"status": {"phase": "Running", "podIP": "127.0.0.1"}}));

    let prometheus = Prometheus::start(cluster.kubeconfig(), &reader);
    cluster.wait_eq("leaders", || prometheus.value("sum(nodewright_leader)"), Some(1.0));
    assert_eq!(prometheus.value(r#"skyhook_node_target_count{namespace="nodewright"}"#), Some(1.0));
    assert_eq!(prometheus.missing_metrics(), BTreeSet::new());
    cluster.wait_eq("alerts on a healthy operator", || prometheus.value("ALERTS"), None::<f64>);
}
