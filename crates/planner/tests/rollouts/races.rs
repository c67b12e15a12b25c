//! Particular orders of events in which a node is easily disrupted out of turn, or forgotten.

use serde_json::json;

use crate::{
    kit::{MAIN, cluster, plain, rebooting},
    sim::{Job, RACK, SELECTED, mins},
};

#[test]
fn a_new_node_that_enters_service_while_it_waits_counts_against_the_budget() {
    let mut sim = cluster(1);
    sim.place_job("n00", Job::Budgeted);
    sim.create("boot", plain(json!({"priority": 1, "runtimeRequired": true, "autoTaintNewNodes": true})));
    sim.create(MAIN, rebooting(json!({})));
    sim.wait_for(|sim| sim.counted("drain") == 1);
    sim.add_node("new", |_| {});
    sim.run_for(mins(30));
    assert_eq!((sim.counted("slot for a drain"), sim.cordoned()), (1, vec!["n00"]));
}

#[test]
fn a_node_that_gets_its_rack_label_back_is_held_by_its_rack_mates_job() {
    let mut sim = cluster(2);
    sim.label("n01", RACK, Some("r1"));
    sim.place_job("n01", Job::Training);
    sim.create(MAIN, rebooting(json!({"topologyKey": RACK})));
    sim.wait_for(|sim| sim.counted("drain") == 1);
    sim.label("n00", RACK, Some("r1"));
    sim.run_for(mins(30));
    assert_eq!(sim.boots(), [0, 0]);
}

#[test]
fn a_rack_goes_ahead_when_an_unselected_node_with_a_protected_job_leaves_it() {
    let mut sim = cluster(2);
    ["n00", "n01"].iter().for_each(|node| sim.label(node, RACK, Some("r1")));
    sim.label("n01", SELECTED, None);
    sim.place_job("n01", Job::Training);
    sim.create(MAIN, rebooting(json!({"topologyKey": RACK, "nodeSelectors": {"matchLabels": {SELECTED: "true"}}})));
    sim.run_for(mins(30));
    assert_eq!(sim.boots(), [0, 0]);
    sim.label("n01", RACK, Some("r2"));
    sim.settle();
}
