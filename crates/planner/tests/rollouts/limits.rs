//! What is kept, and how much of it.

use nodewright_planner::{Cache, Settings, observed::PackagePod};
use nodewright_types::{Status, conditions, keys};
use serde_json::{Map, Value, json};

use crate::{
    kit::{MAIN, cluster, cluster_with, no_retries, node, plain},
    sim::{Flaw, mins, secs},
};

#[test]
fn a_succeeded_pod_is_kept_for_its_ttl() {
    let mut sim = cluster_with(1, Settings { succeeded_pod_ttl: mins(10), ..Settings::default() });
    sim.create(MAIN, plain(json!({})));
    sim.wait_for(|sim| sim.counted("config") == 1);
    sim.run_for(mins(10) - secs(1));
    assert_eq!(sim.api.pods.len(), 1);
    sim.run_for(secs(4));
    assert_eq!(sim.api.pods.len(), 0);
    sim.stays_quiet();
}

#[test]
fn only_the_latest_thousand_succeeded_pods_are_kept() {
    let sim = cluster(1);
    let mut cache = Cache::new(sim.settings.clone());
    cache.observe_node(sim.node("n00").clone());
    let world = cache.world_mut();
    for index in 0..1003 {
        let ended = json!({"terminated": {"exitCode": 0, "finishedAt": sim.now - secs(index)}});
        let labels = json!({"nodewright.nvidia.com/run": index.to_string(), "nodewright.nvidia.com/attempt": "0"});
        let pod = json!({
            "metadata": {"name": format!("pod-{index}"), "labels": labels, "annotations": {keys::PACKAGE: r#"{"name": "aa"}"#}},
            "spec": {"nodeName": "n00", "containers": [{"name": "interrupt"}]},
            "status": {"phase": "Succeeded", "containerStatuses": [{"name": "interrupt", "state": ended}]},
        });
        world.observe_pod(serde_json::from_value::<PackagePod>(pod).unwrap());
    }
    let expired = world.expired_pods(sim.now);
    assert_eq!(Vec::from_iter(expired.pods.iter().map(|pod| &*pod.name)), ["pod-1002", "pod-1001", "pod-1000"]);
    assert_eq!(expired.next, Some(sim.now - secs(999) + mins(60)));
}

#[test]
fn past_512_kib_a_status_lists_unfinished_nodes_failures_first_and_counts_stay_exact() {
    // What is left of packages that the spec once had makes each node's state large.
    let entry = |index: usize| {
        let (name, image) = (format!("old{index}"), "x".repeat(1000));
        (
            format!("{name}|1.0.0"),
            json!({"name": name, "version": "1.0.0", "image": image, "stage": "config", "state": "complete"}),
        )
    };
    let state = Value::Object((0..100).map(entry).collect::<Map<_, _>>()).to_string();
    let mut sim = cluster_with(0, no_retries());
    for index in 0..9 {
        sim.add_node(&node(index), |node| {
            crate::sim::set(&mut node.annotations, "nodewright.nvidia.com/nodeState_main", Some(&state))
        });
    }
    (1..8).for_each(|index| sim.set_flaw(&node(index), Some(Flaw::StagesHang)));
    sim.set_flaw("n08", Some(Flaw::StagesFail));
    sim.create(MAIN, plain(json!({"interruptionBudget": {"percent": 100}})));
    sim.run_for(mins(5));

    let status = sim.status();
    assert!(json!(status).to_string().len() < 512 * 1024);
    assert_eq!(Vec::from_iter(status.node_state.keys()), ["n01", "n02", "n03", "n08"]);
    assert_eq!(
        (status.node_status["n08"], &*status.complete_nodes, status.nodes_in_progress),
        (Status::Erroring, "1/9", 8)
    );
    assert!(!sim.condition(conditions::STATUS_TRUNCATED).is_empty());
}
