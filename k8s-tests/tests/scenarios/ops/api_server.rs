//! An API server that is restored, cut off, old or not to be trusted.

use k8s_tests::balancer::Balancer;
use k8s_tests::wait;

use super::*;

fn rebooting(version: &str) -> Value {
    let kernel = json!({"version": version, "image": "example.com/kernel", "interrupt": {"type": "reboot"}});
    let selector = json!({"matchExpressions": [{"key": "pool", "operator": "DoesNotExist"}]});
    nodewright("os", json!({"nodeSelectors": selector, "packages": {"kernel": kernel}}))
}

#[test]
fn after_a_restore_of_etcd_it_lists_afresh_and_finishes_the_next_rollout() {
    let cluster = Cluster::apart(&[]);
    let nodes = cluster.add_nodes(3);
    let operator = cluster.start_operator();
    let roll_out = |version| {
        cluster.apply(&rebooting(version));
        cluster.wait_complete("os");
    };
    roll_out("1.0.0");
    cluster.restore_etcd_after(|| roll_out("1.1.0"));

    let writes_before = cluster.operator_writes().len();
    // Other traffic takes the revision past the old one, so that only the objects show what happened.
    let config_map = |index| json!({"metadata": {"name": format!("c{index}"), "namespace": "default"}});
    cluster.create_all(CONFIG_MAP, (0..400).map(config_map));
    roll_out("1.2.0");

    for node in &nodes {
        assert_eq!(cluster.node_state(node, "os")["kernel|1.2.0"]["state"], "complete");
        assert_eq!(cluster.kubelet().runs_of(on().node(node).version("1.2.0").stage("interrupt")).len(), 1);
    }
    let conflicts = cluster.operator_writes()[writes_before..].iter().filter(|call| call.code == 409).count();
    assert!(conflicts < 20, "{conflicts} conflicts");
    assert_says(&operator.log(), "a resourceVersion went backwards");
}

#[test]
fn a_watch_that_goes_silent_is_noticed_within_a_minute() {
    let cluster = Cluster::start();
    cluster.add_nodes(3);
    let network = Balancer::start();
    network.add(cluster.url().trim_start_matches("https://"));
    cluster.operator().server(&format!("https://{}", network.port.address())).start();
    cluster.apply(&rebooting("1.0.0"));
    cluster.wait_complete("os");
    cluster.settle();

    network.forget_connections();
    cluster.apply(&nodewright("new", json!({"packages": {"motd": package("1.0.0")}})));
    wait::within(Duration::from_secs(60), "the new NodeWright to get a status", || {
        if cluster.status("new").is_empty() { Err("it has none".to_owned()) } else { Ok(()) }
    });
    cluster.wait_complete("new");
}

#[test]
fn on_a_quiet_cluster_every_watch_resumes_and_none_lists_again() {
    let cluster = Cluster::start();
    cluster.add_nodes(1);
    let operator = cluster.operator().webhooks().start();
    cluster.apply(&nodewright("os", json!({"packages": {"motd": package("1.0.0")}})));
    cluster.wait_complete("os");
    cluster.settle();

    let calls = |verb: &str| -> Vec<Call> {
        cluster.audit().into_iter().filter(|call| call.is_by_operator() && call.verb == verb).collect()
    };
    let lists = calls("list").len();
    // The audit log has a watch when it ends, so each that it has twice has resumed and run its time again.
    cluster.wait("every watch to resume", || {
        let watches = calls("watch");
        let ended_twice = |resource: &&str| watches.iter().filter(|call| call.resource == *resource).count() >= 2;
        ["nodes", "configmaps", "jobs", "skyhooks", "secrets", "validatingwebhookconfigurations"]
            .iter()
            .all(ended_twice)
    });
    assert!(calls("watch").iter().all(|call| call.uri.contains("timeoutSeconds=20&")));
    assert_eq!(calls("list").len(), lists);
    assert!(!operator.log().contains("watch failed"));
}

/// As on Kubernetes 1.27 to 1.30, a list with no resourceVersion is read from etcd, and nothing hurries the cache.
#[test]
fn an_old_api_server_lists_a_nodes_pods_from_its_cache_unless_no_pod_changes_at_all() {
    let cluster = Cluster::apart(&["--emulated-version=1.31", "--feature-gates=ConsistentListFromCache=false"]);
    let nodes = cluster.add_nodes(1);
    cluster.create_all(NODE, (1..50).map(|index| GpuNode::new(&format!("cpu-{index}")).label("pool", "cpu").0));
    cluster.add_workload(Workload::new("train", "gpu-0").shutdown(Duration::from_secs(1)));
    let elsewhere = cluster.add_workload(Workload::new("busy", "cpu-1"));
    cluster.start_operator();
    let lists = || -> Vec<Call> {
        let is_list = |call: &Call| call.is_by_operator() && call.verb == "list" && call.uri.contains("spec.nodeName");
        cluster.audit().into_iter().filter(is_list).collect()
    };
    let scans = || lists().iter().filter(|call| !call.uri.contains("resourceVersion=")).count();

    cluster.apply(&rebooting("1.0.0"));
    cluster.wait("the rollout to finish while another pod keeps changing", || {
        cluster.label(POD, &elsewhere, "tick", Some(&rand::random::<u32>().to_string()));
        cluster.status("os") == "complete"
    });
    assert_eq!(scans(), 0);
    let cordon =
        cluster.history(NODE).into_iter().find(|it| it.object.as_ref().unwrap()["spec"]["unschedulable"] == true);
    let version = |call: &Call| call.uri.split_once("resourceVersion=")?.1.split('&').next()?.parse::<u64>().ok();
    assert!(lists().iter().filter_map(version).max() >= Some(cordon.unwrap().revision));

    cluster.apply(&rebooting("1.1.0"));
    cluster.wait_complete("os");
    assert!(scans() > 0 && lists().iter().any(|call| call.code == 504), "the cache was never behind");
    cluster.safety().assert_safe(1).assert_reboots(&nodes, 2);
}

#[test]
fn a_rejected_certificate_is_named_once_by_each_watch() {
    let cluster = Cluster::start();
    let mut config: Value = serde_json::from_slice(&std::fs::read(cluster.kubeconfig()).unwrap()).unwrap();
    config["clusters"][0]["cluster"]["tls-server-name"] = "other.example.com".into();
    let file = cluster.dir().join("wrong-name");
    std::fs::write(&file, config.to_string()).unwrap();
    let operator = cluster.operator().env("KUBECONFIG", file.to_str().unwrap()).start();

    let lines = |part: &str| operator.log().lines().filter(|line| line.contains(part)).count();
    cluster.wait("the operator to try for some seconds", || lines("cannot list the Go operator's ConfigMaps") >= 2);
    assert_eq!(lines("cannot watch nodes: invalid peer certificate"), 1, "{}", operator.log());
    assert_eq!(lines("\"WARN\""), lines("invalid peer certificate"), "{}", operator.log());
}
