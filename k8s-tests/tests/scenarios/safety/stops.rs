//! The ramp, the stop after three casualties, and what GitOps tools are told meanwhile.

use super::*;

fn no_budget() -> Value {
    json!({"packages": {"motd": plain(json!({}))}})
}

fn health(cluster: &Cluster) -> [bool; 3] {
    ["Reconciling", "Stalled", "Ready"].map(|it| cluster.condition(OS, it).is_some_and(|it| it["status"] == "True"))
}

#[test]
fn work_with_no_budget_goes_to_one_node_then_a_tenth_then_the_rest() {
    let (cluster, nodes) = start(20);
    let held: Vec<_> = nodes.iter().map(|node| cluster.kubelet().hold(on().node(node).stage("apply"))).collect();
    let created = cluster.apply(&nodewright(OS, no_budget()));
    assert_eq!(created["status"]["observedGeneration"], -1);
    for expected in [1, 3, 20] {
        cluster.wait_eq("the nodes reached", || reached(&cluster).len(), expected);
        cluster.settle();
        assert_eq!((reached(&cluster).len(), health(&cluster)), (expected, [true, false, false]));
        Vec::from_iter(held.iter().filter(|rule| rule.hits() > 0)).into_iter().for_each(Rule::release);
    }
    cluster.wait_complete(OS);
    assert_eq!(health(&cluster), [false, false, true]);
}

#[test]
fn a_mate_that_is_slow_to_stop_does_not_let_its_rack_past_the_new_ramp() {
    let cluster = Cluster::start();
    let add =
        |index: usize| cluster.add_node(GpuNode::new(&format!("gpu-{index}")).rack(&format!("rack-{}", index / 2)));
    let nodes: Vec<_> = (0..10).map(add).collect();
    cluster.start_operator();
    let old = |node: &String| on().node(node).version("1.0.0");
    let held: Vec<_> = nodes[4..].iter().map(|it| cluster.kubelet().hold(old(it))).collect();
    let slow: Vec<_> = nodes[4..].iter().step_by(2).map(|it| cluster.kubelet().hold_deletion(old(it))).collect();
    let canary = cluster.kubelet().hold(on().version("2.0.0"));
    cluster.apply(&nodewright(OS, with(no_budget(), json!({"topologyKey": "nvidia.com/gpu.clique"}))));
    held.iter().for_each(|rule| cluster.wait_hit(rule, 1));
    cluster.edit_package("motd", json!({"version": "2.0.0"}));
    slow.iter().for_each(|rule| cluster.wait_hit(rule, 1));
    cluster.settle();
    slow.iter().for_each(Rule::release);
    cluster.wait_hit(&canary, 2);
    cluster.settle();
    assert_eq!(canary.hits(), 2);
}

#[test]
fn an_edit_in_mid_rollout_starts_the_ramp_over_even_for_nodes_that_have_their_slots() {
    let cluster = Cluster::start();
    let nodes = cluster.add_nodes(10);
    cluster.operator().env("JOB_BACKOFF_LIMIT", "0").start();
    let held: Vec<_> = nodes[2..].iter().map(|it| cluster.kubelet().hold(on().node(it).version("1.0.0"))).collect();
    cluster.kubelet().fail(on().version("2.0.0"), 1, "broken");
    cluster.apply(&nodewright(OS, no_budget()));
    held.iter().for_each(|rule| cluster.wait_hit(rule, 1));
    cluster.edit_package("motd", json!({"version": "2.0.0"}));
    cluster.wait_condition(OS, "RolloutStopped");
    cluster.settle();
    assert_eq!(cluster.kubelet().runs_of(on().version("2.0.0")).len(), 3);
}

fn three_canaries_fail() -> (Cluster, Rule) {
    let cluster = Cluster::start();
    cluster.add_nodes(8);
    let operator = cluster.operator().env("JOB_BACKOFF_LIMIT", "0").start();
    let broken = cluster.kubelet().fail(on().version("1.0.0").stage("apply"), 1, "broken");
    cluster.apply(&nodewright(OS, no_budget()));
    let stop = cluster.wait_message("RolloutStopped", "gpu-0, gpu-1, gpu-2");
    assert_eq!(stop["reason"], "CasualtiesInARow");
    restart(&cluster, &operator);
    assert_eq!(reached(&cluster), ["gpu-0", "gpu-1", "gpu-2"]);
    assert_eq!((cluster.status(OS).as_str(), health(&cluster)), ("erroring", [false, true, false]));
    (cluster, broken)
}

#[test]
fn three_casualties_in_a_row_stop_the_rollout_until_a_retry() {
    let (cluster, broken) = three_canaries_fail();
    broken.release();
    cluster.plugin(&["retry", OS]).ok();
    cluster.wait_complete(OS);
}

#[test]
fn three_casualties_in_a_row_stop_the_rollout_until_the_spec_is_corrected() {
    let (cluster, _) = three_canaries_fail();
    cluster.edit_package("motd", json!({"version": "1.0.1"}));
    cluster.wait_complete(OS);
}

#[test]
fn a_full_node_does_not_hold_up_the_ramp() {
    let (cluster, nodes) = start(5);
    cluster.kubelet().refuse(on().node("gpu-0"), "OutOfpods");
    cluster.apply(&nodewright(OS, no_budget()));
    nodes[1..].iter().for_each(|node| cluster.wait_node(node, OS, "complete"));
    cluster.wait_message("PodCannotRun", "gpu-0");
}

#[test]
fn a_stop_releases_a_node_that_only_waited_for_its_job() {
    let cluster = Cluster::start();
    cluster.add_nodes(4);
    cluster.add_workload(Workload::new("train", "gpu-3").label("job", "training"));
    cluster.operator().env("JOB_BACKOFF_LIMIT", "0").start();
    let slow = cluster.kubelet().hold(on().package("kernel").stage("apply"));
    cluster.kubelet().fail(on().package("kernel").stage("apply"), 1, "broken");
    let more = json!({
        "interruptionBudget": {"count": 4},
        "podNonInterruptLabels": {"matchLabels": {"job": "training"}},
        "packages": {"motd": plain(json!({}))},
    });
    cluster.apply(&nodewright(OS, reboots(more)));
    cluster.wait_eq("the harmless package", || cluster.entry("gpu-3", "motd|1.0.0"), "config complete");
    slow.release();
    cluster.wait_condition(OS, "RolloutStopped");
    cluster.wait_eq("the cordons", || cluster.cordoned(), ["gpu-0", "gpu-1", "gpu-2"]);
}

#[test]
fn an_uninstall_that_fails_does_not_cross_the_fleet() {
    let cluster = Cluster::start();
    cluster.add_nodes(6);
    cluster.operator().env("JOB_BACKOFF_LIMIT", "0").start();
    cluster.apply(&nodewright(OS, json!({"packages": {"motd": plain(json!({"uninstall": {"enabled": true}}))}})));
    cluster.wait_complete(OS);
    let broken = cluster.kubelet().fail(on().stage("uninstall"), 1, "broken");
    cluster.delete(NODEWRIGHT, OS);
    cluster.wait_message("DeletionBlocked", "an uninstall failed");
    cluster.settle();
    assert_eq!(broken.hits(), 1);
}

#[test]
fn a_stage_that_brings_its_host_down_spends_an_attempt() {
    for reapply in ["false", "true"] {
        let cluster = Cluster::start();
        let node = &cluster.add_nodes(1)[0];
        cluster.operator().env("JOB_BACKOFF_LIMIT", "1").env("REAPPLY_ON_REBOOT", reapply).start();
        let step = cluster.kubelet().hold(on().stage("config"));
        cluster.apply(&nodewright(OS, no_budget()));
        for attempt in 1..=2 {
            cluster.wait_hit(&step, attempt);
            cluster.kubelet().reboot(node);
        }
        cluster.wait_node(node, OS, "erroring");
        cluster.wait_message("PackageFailed", "the host rebooted or lost power while the stage ran");
        cluster.settle();
        assert_eq!(step.hits(), 2);
    }
}
