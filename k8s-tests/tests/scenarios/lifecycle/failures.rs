//! Retries, deadlines and pods that cannot run.

use super::*;

fn start_with_retries(retries: &str) -> Cluster {
    let cluster = Cluster::start();
    cluster.add_nodes(1);
    cluster.operator().env("JOB_BACKOFF_LIMIT", retries).start();
    cluster
}

fn install(cluster: &Cluster, more: Value) {
    cluster.apply(&nodewright(OS, json!({"packages": {"sysctl": plain(more)}})));
}

fn failed_pods(cluster: &Cluster) -> Vec<String> {
    let failed = cluster.package_pods().into_iter().filter(|pod| pod["status"]["phase"] == "Failed");
    failed.map(|pod| text(&pod["metadata"]["name"]).to_owned()).collect()
}

#[test]
fn a_stage_is_retried_from_where_it_failed_then_parked_until_its_pod_is_deleted() {
    let cluster = start_with_retries("1");
    cluster.kubelet().fail(on().stage("config").times(2), 3, "step tune.sh: unknown key vm.nope");
    install(&cluster, json!({}));

    cluster.wait_status(OS, "erroring");
    let failure = cluster.wait_message("PackageFailed", "exited with code 3: step tune.sh: unknown key vm.nope");
    assert_eq!(failure["reason"], "RetriesExhausted");
    cluster.wait_event("State", "stage config failed");
    assert_eq!(cluster.node_state("gpu-0", OS)["sysctl|1.0.0"]["restarts"], 2);
    let conditions = cluster.get(NODE, "gpu-0")["status"]["conditions"].take();
    let erroring = conditions.as_array().unwrap().iter().find(|it| it["type"] == key("os/Erroring").as_str()).unwrap();
    assert_eq!(erroring["reason"], "Package(s) Erroring or Unknown");
    cluster.assert_quiet();
    assert_eq!(failed_pods(&cluster).len(), 2, "kept for their logs");

    cluster.delete(POD, &cluster.kubelet().runs().pop().unwrap().pod);
    cluster.wait_complete(OS);
    assert_eq!(cluster.kubelet().stages("gpu-0", "sysctl"), ["apply", "config", "config", "config"]);
    cluster.wait_eq("the failed pods", || failed_pods(&cluster), [""; 0]);
}

#[test]
fn a_stage_past_its_deadline_is_stopped_and_keeps_its_pod() {
    let cluster = start_with_retries("0");
    let hung = cluster.kubelet().hold(on().stage("apply"));
    install(&cluster, json!({}));
    cluster.wait_hit(&hung, 1);
    cluster.wait("the pod to show as started", || cluster.package_pods()[0]["status"].to_string().contains("running"));
    cluster.edit_package("sysctl", json!({"stageTimeout": "1s"}));
    cluster.wait_message("PackageFailed", "timed out after 1s");
    cluster.wait_eq("how many pods failed", || failed_pods(&cluster).len(), 1);
    cluster.wait_status(OS, "erroring");
}

#[test]
fn a_pod_that_the_kubelet_never_accepts_has_a_deadline_too() {
    let cluster = start_with_retries("0");
    cluster.kubelet().ignore(on());
    install(&cluster, json!({"stageTimeout": "1s"}));
    cluster.wait_status(OS, "erroring");
    assert_eq!(cluster.entry("gpu-0", "sysctl|1.0.0"), "apply erroring");
}

#[test]
fn an_image_that_cannot_be_pulled_is_named_fails_at_the_deadline_and_a_correction_takes_effect_at_once() {
    let cluster = start_with_retries("0");
    let missing = cluster.kubelet().fail_pull(on());
    install(&cluster, json!({"image": "example.com/tpyo"}));
    cluster.wait_message("ImagePullFailed", "sysctl on gpu-0 cannot pull a package image");
    cluster.wait_status(OS, "in_progress");
    cluster.edit_package("sysctl", json!({"stageTimeout": "1s"}));
    cluster.wait_status(OS, "erroring");

    missing.release();
    cluster.edit_package("sysctl", json!({"image": "example.com/typo", "stageTimeout": null}));
    cluster.wait_complete(OS);
    assert_eq!(cluster.node_state("gpu-0", OS)["sysctl|1.0.0"]["image"], "example.com/typo");
    assert_eq!(cluster.condition(OS, "ImagePullFailed"), None);
}

#[test]
fn a_pod_that_a_full_node_refuses_spends_no_attempt() {
    let cluster = start_with_retries("0");
    let full = cluster.kubelet().refuse(on(), "OutOfcpu");
    install(&cluster, json!({}));
    cluster.wait_message("PodCannotRun", "OutOfcpu");
    cluster.wait_hit(&full, 2);
    assert_eq!(cluster.entry("gpu-0", "sysctl|1.0.0"), "apply in_progress");
    full.release();
    cluster.wait_complete(OS);
}

#[test]
fn a_pod_that_the_api_server_refuses_is_reported_and_tried_again() {
    let cluster = start_with_retries("0");
    install(&cluster, json!({"env": [{"name": "ZONE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nonsense"}}}]}));
    cluster.wait_message("PodCannotRun", "spec.nonsense");
    cluster.edit_package("sysctl", json!({"env": null}));
    cluster.wait_complete(OS);
}

#[test]
fn an_untolerated_taint_blocks_a_node_until_it_is_tolerated() {
    let (cluster, _) = start(1);
    let node = cluster.add_node(GpuNode::new("reserved").taint("dedicated", "research", "PreferNoSchedule"));
    install(&cluster, json!({}));
    cluster.wait_status(OS, "blocked");
    cluster.wait_message("TaintNotTolerable", "Node [reserved] has taints that are not tolerable. Skipping.");
    cluster.wait_node(&node, OS, "blocked");
    cluster.edit(json!({"additionalTolerations": [{"key": "dedicated", "operator": "Exists"}]}));
    cluster.wait_complete(OS);
    assert_eq!(cluster.taints(&node), ["dedicated"]);
}

#[test]
fn a_node_that_admission_will_not_let_us_write_is_named_and_holds_up_no_other() {
    let (cluster, _) = start(2);
    let object = |kind: &str, spec: Value| json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": "frozen"}, "spec": spec});
    let nodes = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["nodes", "nodes/status"]});
    let rule = json!({"expression": "object.metadata.name != 'gpu-0'", "message": "under investigation"});
    let policy = object(
        "ValidatingAdmissionPolicy",
        json!({"matchConstraints": {"resourceRules": [nodes]}, "validations": [rule]}),
    );
    let binding =
        object("ValidatingAdmissionPolicyBinding", json!({"policyName": "frozen", "validationActions": ["Deny"]}));
    for object in [policy, binding] {
        run_with_input(cluster.command(tool("kubectl")).args(["create", "--filename=-"]), &object.to_string()).ok();
    }
    let is_writable = || cluster.try_patch(NODE, "gpu-0", json!({"metadata": {"labels": {"probe": "1"}}})).is_ok();
    cluster.wait("the policy to take effect", || !is_writable());

    install(&cluster, json!({}));
    cluster.wait_node("gpu-1", OS, "complete");
    cluster.wait_message("NodeWriteRefused", "under investigation");
    cluster.kubectl(&["delete", "validatingadmissionpolicybinding", "frozen"]).ok();
    cluster.wait_complete(OS);
    cluster.wait_eq("the condition", || cluster.condition(OS, "NodeWriteRefused"), None);
}

#[test]
fn a_pod_that_comes_and_goes_unseen_by_the_watch_is_created_again() {
    let cluster = Cluster::start();
    cluster.add_nodes(1);
    let operator = cluster.start_operator();
    let applying = cluster.kubelet().hold(on().stage("apply").times(1));
    install(&cluster, json!({}));
    cluster.wait_hit(&applying, 1);
    operator.kill();
    // Without our labels, a pod of the same name refuses the create and is invisible to the watch.
    let name = cluster.kubelet().runs().remove(0).pod;
    cluster.delete(POD, &name);
    cluster.wait_gone(POD, &name);
    cluster.add_workload(Workload::new(&name, "gpu-0").namespace(NAMESPACE));
    operator.respawn();
    let is_refused = |call: &Call| call.resource == "pods" && call.verb == "create" && call.code == 409;
    cluster.wait("the create to be refused", || cluster.operator_writes().iter().any(is_refused));
    cluster.settle();
    cluster.delete(POD, &name);
    cluster.wait_complete(OS);
}
