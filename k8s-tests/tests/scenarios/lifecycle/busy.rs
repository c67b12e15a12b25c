//! A fleet that runs jobs is patched soon, with one outage for each node and no job killed.

use super::*;

/// How often each node went from in service to under our cordon.
fn cordons(cluster: &Cluster, nodes: &[String]) -> Vec<usize> {
    let mut history = cluster.safety().cordoned;
    history.insert(0, Default::default());
    let count = |node| history.windows(2).filter(|pair| !pair[0].contains(node) && pair[1].contains(node)).count();
    nodes.iter().map(count).collect()
}

fn nothing_is_cordoned_for(breaks: impl Fn(&Cluster), condition: &str, words: &str) {
    let (cluster, nodes) = start(3);
    cluster.add_workload(Workload::new("web", &nodes[0]));
    breaks(&cluster);
    cluster.apply(&nodewright(OS, one_at_a_time(json!({}))));
    cluster.wait_message(condition, words);
    cluster.settle();
    assert_eq!((cluster.safety().most_cordoned, cluster.evictions(), cluster.kubelet().run_count()), (0, 0, 0));
}

#[test]
fn an_image_that_cannot_be_pulled_cordons_nothing() {
    nothing_is_cordoned_for(|cluster| drop(cluster.kubelet().fail_pull(on())), "ImagePullFailed", "gpu-0");
}

#[test]
fn a_package_that_fails_its_preflight_cordons_nothing() {
    let breaks = |cluster: &Cluster| drop(cluster.kubelet().fail(on().stage("preflight"), 1, "config.json is broken"));
    nothing_is_cordoned_for(breaks, "PackageFailed", "config.json is broken");
}

#[test]
fn a_pod_security_refusal_cordons_nothing() {
    let (namespaces, label) = (Kind::global("v1", "namespaces"), "pod-security.kubernetes.io/enforce");
    let breaks = |cluster: &Cluster| cluster.label(namespaces, "nodewright", label, Some("baseline"));
    nothing_is_cordoned_for(breaks, "PodCannotRun", "PodSecurity");
}

#[test]
fn a_node_that_falls_idle_takes_the_slot_of_one_that_waits() {
    let (cluster, nodes) = start(2);
    // The younger job goes first, and in a tie the older node.
    let [older, younger] = ["gpu-1", "gpu-0"].map(|node| cluster.add_workload(training(node)));
    cluster.apply(&nodewright(OS, protecting_training(json!({}))));
    cluster.wait_eq("the cordoned nodes", || cluster.cordoned(), ["gpu-0"]);
    cluster.delete(POD, &older);
    cluster.wait_node("gpu-1", OS, "complete");
    cluster.wait_eq("the cordoned nodes", || cluster.cordoned(), ["gpu-0"]);
    cluster.delete(POD, &younger);
    cluster.wait_complete(OS);
    cluster.safety().assert_safe(1).assert_reboots(&nodes, 1);
    assert_eq!(cluster.evictions(), 0);
}

#[test]
fn the_node_whose_job_ends_soonest_is_cordoned_first() {
    let (cluster, nodes) = start(3);
    cluster.add_workload(training(&nodes[0]));
    for (node, seconds) in [(1, 90_000), (2, 3600)] {
        cluster.add_workload(training(&nodes[node]).with(json!({"spec": {"activeDeadlineSeconds": seconds}})));
    }
    cluster.apply(&nodewright(OS, protecting_training(json!({}))));
    cluster.wait_eq("the cordoned nodes", || cluster.cordoned(), ["gpu-2"]);
}

#[test]
fn busy_nodes_queue_beyond_the_budget_and_an_idle_one_with_no_slot_is_let_go() {
    let cluster = Cluster::start();
    let nodes = cluster.add_nodes(3);
    let operator = cluster.operator().env("MAX_UNAVAILABLE", "1").start();
    let jobs: Vec<_> = nodes.iter().map(|node| cluster.add_workload(training(node))).collect();
    cluster.apply(&nodewright(OS, protecting_training(json!({"busyNodes": {"queue": "100%"}}))));
    cluster.wait_eq("the cordoned nodes", || cluster.cordoned(), nodes.clone());
    operator.restart();

    let slow = cluster.kubelet().hold_reboot(on().node("gpu-1"));
    cluster.delete(POD, &jobs[1]);
    cluster.wait_hit(&slow, 1);
    cluster.delete(POD, &jobs[2]);
    cluster.wait_eq("the cordoned nodes", || cluster.cordoned(), ["gpu-0", "gpu-1"]);
    assert_eq!(cluster.kubelet().stages("gpu-2", "kernel"), [""; 0]);
    slow.release();
    cluster.wait_node("gpu-2", OS, "complete");
    cluster.delete(POD, &jobs[0]);
    cluster.wait_complete(OS);
    cluster.safety().assert_safe(3).assert_reboots(&nodes, 1);
    assert_eq!((cordons(&cluster, &nodes), cluster.evictions()), (vec![1, 1, 2], 0));
}

#[test]
fn a_protected_pod_gets_its_notice_and_is_evicted_only_when_that_has_run_out() {
    let (cluster, nodes) = start(1);
    let job = cluster.add_workload(training(&nodes[0]));
    let busy = json!({"busyNodes": {"evictAfter": "6s", "notice": "4s"}});
    cluster.apply(&nodewright(OS, protecting_training(busy)));
    let told = cluster.wait_for("the notice", || {
        let annotations = cluster.get(POD, &job)["metadata"]["annotations"].take();
        annotations[key("evict-at")].as_str().map(str::to_owned)
    });
    cluster.wait_event("EvictionNotice", &told);
    cluster.wait_gone(POD, &job);
    assert!(k8s_tests::fixtures::now() >= told, "it was evicted before {told}");
    cluster.wait_complete(OS);
}

#[test]
fn the_operators_own_selector_protects_pods_from_every_nodewright() {
    let cluster = Cluster::start();
    let job = cluster.add_workload(training(&cluster.add_nodes(1)[0]));
    cluster.operator().env("PROTECTED_PODS", "job in (training)").start();
    cluster.apply(&nodewright(OS, one_at_a_time(json!({}))));
    cluster.wait_message("Blocked", "default/train-gpu-0");
    cluster.delete(POD, &job);
    cluster.wait_complete(OS);
    assert_eq!(cluster.evictions(), 0);
}

/// Returns the nodes, once three NodeWrights that each reboot have finished on them.
fn three_teams(more: Value) -> (Cluster, Vec<String>) {
    let cluster = Cluster::start();
    let nodes = cluster.add_nodes(3);
    let teams = ["kernel", "network", "tuning"];
    teams.iter().for_each(|team| drop(cluster.apply(&nodewright(team, one_at_a_time(more.clone())))));
    // A simulated outage can be over in less time than the others take to join it.
    let hold = |node: &String| cluster.kubelet().hold(on().node(node).resource(teams[0]).stage("apply"));
    let first_installs: Vec<_> = nodes.iter().map(hold).collect();
    cluster.start_operator();
    for (node, install) in nodes.iter().zip(first_installs) {
        let has_joined = |team: &&str| cluster.node_annotation(node, &key(&format!("cordon_{team}"))).is_some();
        cluster.wait(&format!("every team to join the outage of {node}"), || teams.iter().all(has_joined));
        install.release();
    }
    teams.iter().for_each(|team| drop(cluster.wait_complete(team)));
    assert_eq!(cordons(&cluster, &nodes), [1; 3]);
    for node in &nodes {
        let installs = cluster.kubelet().runs_of(on().node(node).stage("apply"));
        assert_eq!(Vec::from_iter(installs.into_iter().map(|run| run.resource)), teams);
        assert_eq!(cluster.kubelet().runs_of(on().node(node).stage("post-interrupt")).len(), 3);
    }
    (cluster, nodes)
}

#[test]
fn three_nodewrights_share_one_outage() {
    let (cluster, nodes) = three_teams(json!({}));
    cluster.safety().assert_safe(1).assert_reboots(&nodes, 3);
}

#[test]
fn three_nodewrights_that_agree_to_share_one_reboot() {
    let (cluster, nodes) = three_teams(json!({"shareInterrupts": true}));
    cluster.safety().assert_safe(1).assert_reboots(&nodes, 1);
}
