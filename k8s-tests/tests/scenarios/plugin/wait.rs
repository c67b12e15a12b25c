//! `wait`. The statuses are written here as each version of the operator writes them.

use super::*;

const GATE: (&str, &str, &str) = ("nodewright.nvidia.com", "runtime-required", "NoSchedule");

fn gating() -> Value {
    json!({"runtimeRequired": true, "nodeSelectors": {"matchLabels": {"nvidia.com/gpu.clique": "rack-0"}}})
}

fn set_status(cluster: &Cluster, kind: Kind, name: &str, status: &str) {
    let generation = &cluster.get(kind, name)["metadata"]["generation"];
    cluster.patch_status(kind, name, json!({"status": {"status": status, "observedGeneration": generation}}));
}

/// One look, which must end with this exit code. Returns all that it printed.
#[track_caller]
fn look(cluster: &Cluster, arguments: &str, code: i32) -> String {
    let output = plugin(cluster, &format!("wait --timeout 0 --stable-for 0 {arguments}"));
    assert_eq!(output.code, code, "{output:?}");
    output.stdout + &output.stderr
}

#[test]
fn it_reads_whichever_group_is_served_and_prefers_the_new_one() {
    let cluster = Cluster::bare();
    let install = |file: &str| cluster.install_crds(&repo(&format!("config/crd/bases/{file}.yaml")));
    assert_has(&look(&cluster, "os", 1), &["serves neither NodeWrights nor Skyhooks"]);
    assert_has(&plugin(&cluster, "node status").failed(), &["NodeWright is not installed"]);

    install("skyhook.nvidia.com_skyhooks");
    let node = GpuNode::new("a").annotation("skyhook.nvidia.com/status_os", "erroring");
    let failing = state(&[entry("kernel", "1.0.0", "apply", "erroring")]);
    cluster.add_node(node.annotation("skyhook.nvidia.com/nodeState_os", &failing));
    cluster.apply(&skyhook("os", gating()));
    set_status(&cluster, SKYHOOK, "os", "erroring");
    assert_has(&look(&cluster, "os", 1), &["Skyhook \"os\" is not ready", "  a: erroring: kernel apply erroring\n"]);
    set_status(&cluster, SKYHOOK, "os", "complete");
    assert_has(&look(&cluster, "os", 0), &["Skyhook \"os\" is ready"]);
    assert_has(&plugin(&cluster, "pause os -y").failed(), &["serves only skyhook.nvidia.com"]);

    // An upgrade under a waiting pipeline: from here on, the Skyhook's status is stale.
    cluster.apply(&skyhook("later", json!({})));
    let waiting = cluster.spawn(command(&cluster, "wait later"));
    install("nodewright.nvidia.com_nodewrights");
    assert_has(&look(&cluster, "os", 1), &["NodeWright \"os\" is not ready: not found"]);
    cluster.apply(&nodewright("later", json!({})));
    set_status(&cluster, NODEWRIGHT, "later", "complete");
    assert!(waiting.wait_exit().success(), "{}", waiting.log());
    assert_eq!(cluster.get(SKYHOOK, "later")["status"]["status"], Value::Null);
    assert_has(&look(&cluster, "later", 0), &["NodeWright \"later\" is ready"]);

    cluster.delete(CRD, "skyhooks.skyhook.nvidia.com");
    cluster.wait_gone(CRD, "skyhooks.skyhook.nvidia.com");
    assert_has(&look(&cluster, "", 0), &["NodeWright \"later\" is ready"]);
}

#[test]
fn complete_counts_only_for_the_present_spec_of_a_living_resource() {
    let cluster = Cluster::start();
    assert_has(&look(&cluster, "", 1), &["the cluster has no NodeWright"]);
    cluster.apply(&os());
    assert_has(&look(&cluster, "", 1), &["no status yet"]);
    set_status(&cluster, NODEWRIGHT, "os", "complete");
    look(&cluster, "", 0);
    cluster.add_node(finished("a"));
    assert_has(&look(&cluster, "os absent", 1), &["\"os\" is ready", "\"absent\" is not ready: not found"]);

    cluster.patch(NODEWRIGHT, "os", json!({"spec": {"priority": 7}}));
    assert_has(&look(&cluster, "os", 1), &["its status is for generation 1, not 2"]);
    let ready = json!({
        "type": "Ready", "status": "True", "reason": "NodesConverged", "message": "", "observedGeneration": 2,
        "lastTransitionTime": "2026-01-01T00:00:00Z",
    });
    cluster.patch_status(NODEWRIGHT, "os", json!({"status": {"conditions": [ready]}}));
    look(&cluster, "os", 0);

    cluster.patch(NODEWRIGHT, "os", json!({"metadata": {"finalizers": [key("nodewright")]}}));
    cluster.delete(NODEWRIGHT, "os");
    assert_has(&look(&cluster, "os", 1), &["being deleted"]);
}

#[test]
fn the_operator_s_taint_and_the_legacy_one_keep_the_gate_shut() {
    let cluster = Cluster::start();
    cluster.apply(&nodewright("os", gating()));
    set_status(&cluster, NODEWRIGHT, "os", "complete");
    cluster.add_node(GpuNode::new("elsewhere").rack("rack-9").taint(GATE.0, GATE.1, GATE.2));
    cluster.add_node(GpuNode::new("custom").taint("tuning", "pending", "NoSchedule"));
    look(&cluster, "", 0);

    cluster.add_node(GpuNode::new("default").taint(GATE.0, GATE.1, GATE.2));
    cluster.add_node(GpuNode::new("legacy").taint("skyhook.nvidia.com", GATE.1, GATE.2));
    let left = || {
        let output = plugin(&cluster, "wait --timeout 0 -o json");
        let verdict = json_of(&output.stdout);
        assert_eq!((output.code, &verdict["ready"], &verdict["outcome"]), (1, &json!(false), &json!("timeout")));
        Value::from_iter(verdict["resources"][0]["nodes"].as_array().unwrap().iter().map(|node| node["name"].clone()))
    };
    assert_eq!(left(), json!(["default", "legacy"]));

    let deploy =
        |variable: Value| add_deployment(&cluster, NAMESPACE, "example.com/nodewright:v0.23.0", json!([variable]));
    deploy(json!({"name": "RUNTIME_REQUIRED_TAINT", "value": "tuning=pending:NoSchedule"}));
    assert_eq!(left(), json!(["custom", "legacy"]));
    assert_has(&look(&cluster, "", 1), &["  custom: has the taint tuning=pending:NoSchedule\n"]);
    deploy(json!({"name": "RUNTIME_REQUIRED_TAINT", "valueFrom": {"configMapKeyRef": {"name": "x", "key": "taint"}}}));
    assert_has(&look(&cluster, "", 2), &["cannot tell", "valueFrom"]);
}

#[test]
fn a_refusal_is_never_taken_for_an_answer() {
    let cluster = Cluster::start();
    cluster.apply(&os());
    set_status(&cluster, NODEWRIGHT, "os", "complete");
    // Without a timeout, so that these also show that a refusal is not waited out.
    for (flags, cause) in [
        ("--token expired", "Unauthorized"),
        ("--as system:anonymous", "forbidden"),
        ("--as visitor", "cannot list deployments"),
        ("--as system:serviceaccount:kube-system:deployment-controller", "cannot watch"),
    ] {
        let output = plugin(&cluster, &format!("wait os -o json {flags}"));
        let verdict = json_of(&output.stdout);
        assert_eq!((output.code, &verdict["outcome"]), (2, &json!("error")), "{output:?}");
        assert_has(verdict["message"].as_str().unwrap(), &[cause]);
    }
}

#[test]
fn readiness_that_does_not_last_does_not_count() {
    let cluster = Cluster::start();
    cluster.apply(&os());
    set_status(&cluster, NODEWRIGHT, "os", "complete");
    let waiting = cluster.spawn(command(&cluster, "wait --timeout 3s --stable-for 1h"));
    let hasty = plugin(&cluster, "wait --timeout 0 --stable-for 4s");
    assert_eq!((hasty.code, waiting.exit_status()), (0, None));
    set_status(&cluster, NODEWRIGHT, "os", "in_progress");
    assert_eq!(waiting.wait_exit().code(), Some(1), "{}", waiting.log());
}

#[test]
fn a_server_that_is_away_is_waited_for_and_never_taken_for_an_answer() {
    let cluster = Cluster::start();
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let flags = format!("--server {} --request-timeout 1s", silent.local_addr().unwrap());
    assert_has(&look(&cluster, &flags, 2), &["cannot tell", "no answer within 1s"]);

    cluster.add_node(finished("a"));
    cluster.apply(&os());
    let waiting = cluster.spawn(command(&cluster, "wait os"));
    let watching = cluster.spawn(command(&cluster, "status --watch"));
    watching.wait_until(|| watching.log().contains(" os: "));
    cluster.restart_api_server();
    set_status(&cluster, NODEWRIGHT, "os", "complete");
    assert!(waiting.wait_exit().success(), "{}", waiting.log());
    cluster.apply(&nodewright("later", json!({})));
    watching.wait_until(|| watching.log().contains(" later: "));
}

#[test]
fn a_named_node_wright_that_selects_no_node_fails_unless_that_is_allowed() {
    let cluster = Cluster::start();
    cluster.add_nodes(1);
    cluster.apply(&nodewright("typo", json!({"nodeSelectors": {"matchLabels": {"gpu": "ture"}}})));
    set_status(&cluster, NODEWRIGHT, "typo", "complete");
    assert_has(&look(&cluster, "typo", 1), &["is not ready: it selects no node", "--allow-empty"]);
    assert_has(&look(&cluster, "typo --nodes 1%", 1), &["it selects no node"]);
    assert_has(&look(&cluster, "typo --allow-empty", 0), &["is ready, but selects no node"]);
    assert_has(&look(&cluster, "", 0), &["is ready, but selects no node"]);
}

#[test]
fn a_threshold_passes_with_a_node_out_for_repair_but_not_for_an_older_spec_or_a_pause() {
    let cluster = Cluster::start();
    cluster.add_nodes(3);
    cluster.add_node(GpuNode::new("broken").taint("repair", "gpu", "NoSchedule"));
    cluster.apply(&os());
    let operator = cluster.start_operator();
    assert_has(&plugin(&cluster, "wait os --nodes 75%").ok(), &["is ready, but for 1 of its 4 nodes", "broken: "]);
    look(&cluster, "os --nodes 3", 0);
    assert_has(&look(&cluster, "os --nodes 76%", 1), &["3 of 4 nodes are ready, and --nodes asks for 4"]);
    look(&cluster, "os --nodes 0.98", 2);

    plugin(&cluster, "pause os -y").ok();
    assert_eq!(cluster.wait_status("os", "paused")["status"]["completeNodes"], "3/4");
    assert_has(&plugin(&cluster, "status os").ok(), &["3/4"]);
    look(&cluster, "os --nodes 3", 1);
    plugin(&cluster, "resume os -y").ok();
    plugin(&cluster, "wait os --nodes 3 --stable-for 0").ok();

    operator.kill();
    cluster.patch(NODEWRIGHT, "os", json!({"spec": {"packages": {"kernel": {"version": "2.0.0"}}}}));
    look(&cluster, "os --nodes 3", 1);
}
