//! What the chart does for other architectures and for OpenShift.

use super::*;

#[test]
fn the_operator_and_its_hooks_run_only_where_their_image_can() {
    let chart = Rendered::chart(&["controllerManager.manager.image.architectures={arm64}"]);
    for workload in chart.all("Job").chain([chart.deployment()]) {
        let affinity = &workload["spec"]["template"]["spec"]["affinity"]["nodeAffinity"];
        let terms = &affinity["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"];
        let arch = json!({"key": "kubernetes.io/arch", "operator": "In", "values": ["arm64"]});
        let os = json!({"key": "kubernetes.io/os", "operator": "In", "values": ["linux"]});
        assert_eq!(*terms, json!([{"matchExpressions": [arch, os]}]), "{}", name_of(workload));
    }
}

#[test]
fn openshift_may_choose_the_user_and_admit_package_pods() {
    let chart = Rendered::chart(&[]);
    for workload in chart.all("Job").chain([chart.deployment()]) {
        assert_eq!(workload["spec"]["template"]["spec"]["securityContext"]["runAsNonRoot"], true);
        assert!(!workload.to_string().contains("runAsUser"), "{}", name_of(workload));
    }
    let rule = json!({"apiGroups": ["security.openshift.io"], "resources": ["securitycontextconstraints"],
        "resourceNames": ["privileged"], "verbs": ["use"]});
    assert!(items(&chart.get("Role", "nodewright-manager-role")["rules"]).contains(&rule));
}

#[test]
fn a_service_monitor_with_its_own_token_names_no_file_and_may_read_metrics() {
    let chart = Rendered::chart(&["metrics.serviceMonitor.enabled=true,metrics.serviceMonitor.ownToken=true"]);
    let endpoint = &chart.all("ServiceMonitor").next().unwrap()["spec"]["endpoints"][0];
    assert!(!endpoint.to_string().contains("File"), "{endpoint}");
    let secret = chart.get("Secret", text(&endpoint["authorization"]["credentials"]["name"]));
    let account = text(&secret["metadata"]["annotations"]["kubernetes.io/service-account.name"]);

    let cluster = Cluster::bare();
    cluster.kubectl(&["create", "namespace", NAMESPACE]);
    for kind in ["ServiceAccount", "Secret", "ClusterRole", "ClusterRoleBinding"] {
        for object in chart.all(kind) {
            cluster.apply(object);
        }
    }
    let user = format!("--as=system:serviceaccount:{NAMESPACE}:{account}");
    let may = |verb, what| cluster.kubectl(&["auth", "can-i", verb, what, &user]).code == 0;
    cluster.wait("the token to be allowed /metrics", || may("get", "/metrics"));
    assert!(!may("list", "nodes"));
}
