//! DeploymentPolicies: compartments, batches and stopping.

use super::*;

fn roll_out(cluster: &Cluster, spec: Value) {
    cluster.apply(&policy("careful", spec));
    cluster.apply(&nodewright(OS, json!({"deploymentPolicy": "careful", "packages": {"tool": package("1.0.0")}})));
}

fn by_default(budget: usize, strategy: Value) -> Value {
    json!({"default": {"budget": {"count": budget}, "strategy": strategy}})
}

fn compartment(cluster: &Cluster, name: &str) -> Value {
    cluster.get(NODEWRIGHT, OS)["status"]["compartmentStatuses"][name].take()
}

/// The size of each batch since the last reset, as the status told it.
fn batch_sizes(cluster: &Cluster) -> Vec<u64> {
    let states = cluster.history(NODEWRIGHT).into_iter().filter_map(|change| change.object);
    let mut batches: Vec<_> = states
        .filter_map(|it| {
            let state = &it["status"]["compartmentStatuses"]["__default__"]["batchState"];
            Some((state["currentBatch"].as_u64()?, state["lastBatchSize"].as_u64()?))
        })
        .collect();
    batches.dedup();
    batches.into_iter().map(|(_, size)| size).collect()
}

#[test]
fn each_strategy_grows_its_batches_and_the_budget_caps_them() {
    let strategies = [
        (json!({"fixed": {"initialBatch": 4}}), vec![4, 4, 4]),
        (json!({"linear": {"initialBatch": 1, "delta": 1}}), vec![1, 2, 3, 4, 2]),
        (json!({"exponential": {"initialBatch": 1, "growthFactor": 3}}), vec![1, 3, 5, 3]),
    ];
    for (strategy, sizes) in strategies {
        let (cluster, _) = start(12);
        roll_out(&cluster, with(by_default(5, strategy), json!({"resetBatchStateOnCompletion": false})));
        cluster.wait_complete(OS);
        assert_eq!(batch_sizes(&cluster), sizes);
    }
}

#[test]
fn batches_start_over_for_each_rollout_and_still_grow_after_a_downgrade() {
    let (cluster, _) = start(7);
    roll_out(&cluster, by_default(7, json!({"exponential": {}})));
    cluster.wait_complete(OS);
    for version in ["2.0.0", "1.5.0"] {
        cluster.edit_package("tool", json!({"version": version}));
        cluster.wait_complete(OS);
    }
    assert_eq!(batch_sizes(&cluster), [1, 2, 1, 2, 1, 2]);
    assert_eq!(compartment(&cluster, "__default__")["batchState"]["currentBatch"], 1);
}

#[test]
fn compartments_advance_by_themselves_and_the_most_careful_match_takes_a_node() {
    let (cluster, _) = start(2);
    for name in ["canary-0", "canary-1"] {
        cluster.add_node(GpuNode::new(name).label("tier", "canary"));
    }
    let slow = cluster.kubelet().hold(on().node("canary-0"));
    let canaries = |name: &str, strategy| json!({"name": name, "selector": {"matchLabels": {"tier": "canary"}}, "budget": {"percent": 50}, "strategy": strategy});
    let mut bold = canaries("bold", json!({"exponential": {}}));
    bold["selector"]["matchLabels"]["kubernetes.io/os"] = "linux".into();
    let compartments = json!({"compartments": [bold, canaries("steady", json!({"fixed": {}}))]});
    roll_out(&cluster, with(by_default(1, json!({"fixed": {}})), compartments));

    cluster.wait_eq("the default's progress", || compartment(&cluster, "__default__")["progressPercent"].take(), 100);
    let steady = with(compartment(&cluster, "steady"), json!({"batchState": null}));
    assert_eq!(steady, json!({"matched": 2, "ceiling": 1, "inProgress": 1, "completed": 0, "progressPercent": 0}));
    assert_eq!(compartment(&cluster, "bold")["matched"], 0);
    slow.release();
    cluster.wait_complete(OS);
}

#[test]
fn failed_batches_stop_a_rollout_across_restarts_until_it_is_reset() {
    let cluster = Cluster::start();
    cluster.add_nodes(6);
    let operator = cluster.operator().env("JOB_BACKOFF_LIMIT", "0").start();
    let broken = cluster.kubelet().fail(on().stage("apply"), 1, "broken");
    roll_out(&cluster, by_default(4, json!({"fixed": {"failureThreshold": 2}})));

    cluster.wait_message("RolloutStopped", "__default__");
    operator.restart();
    cluster.assert_quiet();
    assert_eq!((broken.hits(), cluster.status(OS).as_str()), (2, "erroring"));

    broken.release();
    cluster.plugin(&["deployment-policy", "reset", OS, "--confirm"]).ok();
    cluster.wait_eq("the count", || cluster.get(NODEWRIGHT, OS)["status"]["completeNodes"].take(), "4/6");
    assert_eq!(cluster.condition(OS, "RolloutStopped"), None);
}

#[test]
fn nothing_runs_while_the_policy_is_missing() {
    let (cluster, _) = start(1);
    cluster.apply(&nodewright(OS, json!({"deploymentPolicy": "careful", "packages": {"tool": package("1.0.0")}})));
    cluster.wait_message("DeploymentPolicyNotFound", "DeploymentPolicy \"careful\" not found");
    cluster.wait_status(OS, "blocked");
    assert_eq!(cluster.kubelet().run_count(), 0);
    cluster.apply(&policy("careful", by_default(1, json!({"fixed": {}}))));
    cluster.wait_complete(OS);
}
