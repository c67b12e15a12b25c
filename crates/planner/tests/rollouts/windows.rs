//! Maintenance windows.

use nodewright_planner::Settings;
use nodewright_types::conditions;
use serde_json::json;

use crate::{
    kit::{MAIN, node, rebooting},
    sim::{Job, Sim, mins},
};

/// One node at a time, in a window too short for a second.
fn nightly(start: &str, nodes: usize) -> Sim {
    let mut sim = Sim::starting_at(start, 1, Settings::default());
    (0..nodes).for_each(|index| sim.add_node(&node(index), |_| {}));
    let window = json!({"schedule": "30 2 * * *", "duration": "1m", "timeZone": "Europe/Berlin"});
    sim.create(MAIN, rebooting(json!({"maintenanceWindows": [window], "returnToService": {"soak": "2m"}})));
    sim
}

fn drain_times(mut sim: Sim) -> Vec<String> {
    sim.wait_up_to(mins(5 * 24 * 60), Sim::is_settled);
    sim.evidence.drains.iter().map(|(at, _)| at.strftime("%m-%d %H:%M").to_string()).collect()
}

#[test]
fn a_window_that_daylight_saving_skips_opens_when_the_clocks_change() {
    assert_eq!(drain_times(nightly("2027-03-26T12:00:00Z", 3)), ["03-27 01:30", "03-28 01:00", "03-29 00:30"]);
}

#[test]
fn a_window_that_daylight_saving_repeats_opens_once() {
    assert_eq!(drain_times(nightly("2027-10-29T12:00:00Z", 3)), ["10-30 00:30", "10-31 00:30", "11-01 01:30"]);
}

#[test]
fn a_node_that_has_not_begun_to_drain_is_uncordoned_when_the_window_closes() {
    let mut sim = nightly("2027-01-04T01:29:00Z", 1);
    let job = sim.place_job("n00", Job::Training);
    sim.wait_for(|sim| sim.cordoned() == ["n00"]);
    sim.run_for(mins(2));
    assert!(sim.cordoned().is_empty());
    sim.end_job(&job);
    assert_eq!(drain_times(sim), ["01-05 01:30"]);
}

#[test]
fn a_drain_that_has_begun_outlasts_the_window_while_the_rest_name_the_next_one() {
    let mut sim = nightly("2027-01-04T01:29:00Z", 2);
    let job = sim.place_job("n00", Job::Budgeted);
    sim.run_for(mins(60));
    assert!(sim.condition(conditions::WAITING_FOR_WINDOW).ends_with("opens at 2027-01-05T01:30:00Z"));
    sim.end_job(&job);
    sim.run_for(mins(60));
    assert_eq!((sim.boots(), sim.cordoned()), (vec![1, 0], vec![]));
}

#[test]
fn an_empty_new_node_does_not_wait_for_the_window() {
    let mut sim = nightly("2027-01-04T12:00:00Z", 1);
    let taint = sim.settings.runtime_required_taint.clone();
    sim.add_node("new", |node| node.taints.push(taint));
    sim.run_for(mins(60));
    assert_eq!(sim.boots(), [0, 1]);
}
