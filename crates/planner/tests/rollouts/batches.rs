//! The numbers of each strategy, and which compartment a node is in.

use nodewright_types::{Status, conditions};
use serde_json::{Value, json};

use crate::{
    kit::{MAIN, cluster, cluster_with, no_retries, node, plain, rebooting},
    sim::{Flaw, Job, Sim, mins},
};

fn policy(strategy: Value) -> Value {
    json!({"default": {"budget": {"percent": 100}, "strategy": strategy}})
}

/// Runs a rollout as far as it gets while the given nodes fail.
fn roll_out(nodes: usize, policy: Value, failing: &[usize]) -> Sim {
    let mut sim = cluster_with(nodes, no_retries());
    failing.iter().for_each(|index| sim.set_flaw(&node(*index), Some(Flaw::StagesFail)));
    sim.put_policy("pace", policy);
    sim.create(MAIN, plain(json!({"deploymentPolicy": "pace"})));
    sim.run_for(mins(20));
    sim
}

fn batches(nodes: usize, strategy: Value, failing: &[usize]) -> Vec<usize> {
    roll_out(nodes, policy(strategy), failing).take_batches()
}

#[test]
fn fixed_batches_keep_their_size() {
    assert_eq!(batches(8, json!({"fixed": {"initialBatch": 3}}), &[]), [3, 3, 2]);
}

#[test]
fn linear_batches_grow_by_delta() {
    assert_eq!(batches(11, json!({"linear": {"delta": 2}}), &[]), [1, 3, 5, 2]);
}

#[test]
fn exponential_batches_grow_by_their_factor() {
    assert_eq!(batches(15, json!({"exponential": {"growthFactor": 3}}), &[]), [1, 3, 9, 2]);
}

#[test]
fn the_budget_caps_a_growing_batch() {
    let capped = json!({"default": {"budget": {"count": 3}, "strategy": {"exponential": {}}}});
    assert_eq!(roll_out(10, capped, &[]).take_batches(), [1, 2, 3, 3, 1]);
}

#[test]
fn a_bad_batch_shrinks_the_next_one() {
    assert_eq!(batches(14, json!({"linear": {"initialBatch": 3}}), &[0]), [3, 2, 3, 4, 2]);
    assert_eq!(batches(14, json!({"exponential": {"initialBatch": 4}}), &[0]), [4, 2, 4, 4]);
}

#[test]
fn a_batch_that_meets_its_threshold_is_good() {
    let with_threshold = |percent: i64| json!({"linear": {"initialBatch": 4, "batchThreshold": percent}});
    assert_eq!(batches(10, with_threshold(75), &[0]), [4, 5, 1]);
    assert_eq!(batches(10, with_threshold(76), &[0]), [4, 3, 3]);
}

#[test]
fn bad_batches_in_a_row_stop_the_rollout_until_a_reset() {
    let mut sim = roll_out(8, policy(json!({"fixed": {"failureThreshold": 2}})), &[1, 2]);
    assert_eq!(sim.take_batches(), [1, 1, 1]);
    let state = sim.batch_state();
    assert_eq!(
        (state.should_stop, state.consecutive_failures, state.completed_nodes, state.failed_nodes),
        (true, 2, 1, 2)
    );
    assert!(sim.condition(conditions::ROLLOUT_STOPPED).starts_with("FailureThresholdReached"));
    sim.crash();
    sim.run_for(mins(20));
    assert_eq!(sim.take_batches(), [0; 0]);

    sim.reset_batches(MAIN);
    sim.run_for(mins(20));
    assert_eq!(sim.take_batches(), [1; 5]);
    assert_eq!((sim.status().status, &*sim.status().complete_nodes), (Some(Status::Erroring), "6/8"));
}

#[test]
fn a_good_batch_clears_the_count_of_bad_ones() {
    assert_eq!(batches(8, json!({"fixed": {"failureThreshold": 2, "safetyLimit": 100}}), &[0, 2, 4]), [1; 8]);
}

#[test]
fn failures_stop_nothing_from_the_safety_limit_on() {
    let strategy = json!({"fixed": {"failureThreshold": 1, "safetyLimit": 50}});
    assert_eq!(batches(8, strategy.clone(), &[2]), [1; 3]);
    assert_eq!(batches(8, strategy, &[3]), [1; 8]);
}

#[test]
fn failed_nodes_keep_their_slots_so_a_bad_package_stays_within_the_budget() {
    let everything = Vec::from_iter(0..8);
    let never_stops = json!({"default": {"budget": {"count": 3}, "strategy": {"fixed": {"initialBatch": 2}}}});
    assert_eq!(roll_out(8, never_stops, &everything).take_batches(), [2, 1]);
}

#[test]
fn the_next_rollout_starts_small_unless_resets_are_off() {
    for (resets, expected) in [(true, vec![1, 2, 4]), (false, vec![7])] {
        let mut pace = policy(json!({"exponential": {}}));
        pace["resetBatchStateOnCompletion"] = json!(resets);
        let mut sim = roll_out(7, pace, &[]);
        assert_eq!(sim.take_batches(), [1, 2, 4]);
        sim.set_version(MAIN, "2.0.0");
        sim.settle();
        assert_eq!(sim.take_batches(), expected);
    }
}

#[test]
fn a_new_version_restarts_a_stopped_rollout_once() {
    let mut sim = roll_out(8, policy(json!({"linear": {"failureThreshold": 1}})), &[0]);
    assert_eq!(sim.take_batches(), [1]);
    sim.set_flaw("n00", None);
    sim.set_version(MAIN, "1.0.1");
    sim.settle();
    // The first batch is the node that still held its slot.
    assert_eq!(sim.take_batches(), [2, 3, 2]);
}

#[test]
fn a_node_in_several_compartments_goes_to_the_most_cautious() {
    let compartment = |name: &str, count: i64, strategy: Value| json!({"name": name, "selector": {"matchLabels": {name: "yes"}}, "budget": {"count": count}, "strategy": strategy});
    let mut pace = policy(json!({"fixed": {}}));
    pace["compartments"] = json!([
        compartment("none", 1, Value::Null),
        compartment("exponential", 2, json!({"exponential": {}})),
        compartment("linear", 3, json!({"linear": {}})),
        compartment("a-large", 5, json!({"fixed": {}})),
        compartment("c-small", 4, json!({"fixed": {}})),
        compartment("b-small", 4, json!({"fixed": {}})),
    ]);
    let cautious_first = ["b-small", "c-small", "a-large", "linear", "exponential", "none", "__default__"];
    for (index, expected) in cautious_first.iter().enumerate() {
        let mut sim = cluster(1);
        cautious_first[index..6].iter().for_each(|label| sim.label("n00", label, Some("yes")));
        sim.put_policy("pace", pace.clone());
        sim.create(MAIN, plain(json!({"deploymentPolicy": "pace"})));
        sim.settle();
        let used = sim.status().compartment_statuses.iter().filter(|(_, it)| it.matched > 0).map(|(name, _)| name);
        assert_eq!(Vec::from_iter(used), [expected]);
    }
}

#[test]
fn with_no_budget_a_tenth_drains_at_once() {
    let mut sim = cluster(25);
    sim.create(MAIN, rebooting(json!({})));
    sim.wait_for(|sim| sim.counted("apply") > 0);
    assert_eq!(sim.take_batches(), [2]);
}

#[test]
fn with_no_budget_other_work_goes_to_one_node_then_a_tenth_and_then_the_rest() {
    let mut sim = cluster(25);
    sim.create(MAIN, plain(json!({})));
    sim.settle();
    assert_eq!(sim.take_batches(), [1, 2, 22]);
}

#[test]
fn a_budget_is_a_sliding_window_that_takes_free_nodes_first() {
    let mut sim = cluster(5);
    sim.place_job("n00", Job::Training);
    sim.place_job("n01", Job::Budgeted);
    sim.create(MAIN, rebooting(json!({"interruptionBudget": {"count": 2}})));
    sim.run_for(mins(60));
    assert_eq!(sim.boots(), [0, 0, 1, 1, 1]);
    assert_eq!(sim.cordoned(), ["n00", "n01"]);
}
