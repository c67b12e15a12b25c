//! An admin who takes a node back by hand, or gives up on a rollout.

use nodewright_planner::Settings;
use nodewright_types::{Status, conditions, keys};
use serde_json::json;

use crate::{
    kit::{MAIN, cluster, cluster_with, no_retries, plain, rebooting},
    sim::{Flaw, Job, RACK, SELECTED, Sim, mins},
};

#[test]
fn a_failed_node_that_is_ignored_uncordoned_and_deselected_no_longer_holds_the_rollout() {
    let mut sim = cluster_with(2, no_retries());
    sim.set_flaw("n00", Some(Flaw::StagesFail));
    sim.create(MAIN, rebooting(json!({"nodeSelectors": {"matchLabels": {SELECTED: "true"}}})));
    sim.wait_for(|sim| sim.status_of("n00") == Status::Erroring);
    sim.label("n00", keys::IGNORE, Some("true"));
    sim.cordon("n00", false);
    sim.label("n00", SELECTED, None);
    sim.run_for(mins(30));
    assert_eq!((sim.status().status, sim.status().complete_nodes.as_str()), (Some(Status::Complete), "1/1"));
}

#[test]
fn a_node_that_was_ignored_before_its_drain_is_not_left_cordoned_without_a_slot() {
    let mut sim = cluster(2);
    ["n00", "n01"].iter().for_each(|node| drop(sim.place_job(node, Job::Training)));
    sim.create(MAIN, rebooting(json!({})));
    sim.wait_for(|sim| sim.cordoned() == ["n00"]);
    sim.label("n00", keys::IGNORE, Some("true"));
    sim.wait_for(|sim| sim.cordoned() == ["n00", "n01"]);
    sim.label("n00", keys::IGNORE, None);
    sim.run_for(mins(5));
    assert_eq!((sim.cordoned(), sim.status_of("n00")), (vec!["n01"], Status::Waiting));
}

#[test]
fn a_node_that_was_uncordoned_during_a_pause_waits_for_the_next_window() {
    let mut sim = Sim::starting_at("2027-01-04T02:00:00Z", 1, Settings::default());
    sim.add_node("n00", |_| {});
    let job = sim.place_job("n00", Job::Unmanaged);
    sim.create(MAIN, rebooting(json!({"maintenanceWindows": [{"schedule": "0 2 * * *", "duration": "1h"}]})));
    sim.wait_for(|sim| sim.counted("drain") == 1);
    sim.annotate(MAIN, keys::PAUSE, true);
    sim.run_for(mins(1));
    sim.cordon("n00", false);
    sim.end_job(&job);
    sim.run_for(mins(120));

    sim.annotate(MAIN, keys::PAUSE, false);
    sim.run_for(mins(120));
    assert_eq!((sim.boots(), sim.cordoned()), (vec![0], vec![]));
    sim.wait_up_to(mins(24 * 60), Sim::is_settled);
    assert_eq!(sim.boots(), [1]);
}

#[test]
fn a_deletion_that_a_stopped_policy_holds_says_so_and_goes_on_after_a_reset() {
    let mut sim = cluster_with(4, no_retries());
    sim.set_flaw("n01", Some(Flaw::StagesFail));
    let strategy = json!({"fixed": {"failureThreshold": 1, "safetyLimit": 100}});
    sim.put_policy("pace", json!({"default": {"budget": {"percent": 100}, "strategy": strategy}}));
    let packages = json!({"aa": {"uninstall": {"enabled": true, "apply": false}}});
    sim.create(MAIN, plain(json!({"deploymentPolicy": "pace", "packages": packages})));
    sim.wait_for(|sim| !sim.condition(conditions::ROLLOUT_STOPPED).is_empty());
    sim.set_flaw("n01", None);
    sim.delete(MAIN);
    sim.run_for(mins(30));
    assert!(sim.condition(conditions::DELETION_BLOCKED).starts_with("UninstallBlocked: 1 node(s) (n00)"));

    sim.reset_batches(MAIN);
    sim.settle();
    assert!(sim.node_state("n00", MAIN).is_empty());
}

#[test]
fn an_empty_replacement_node_does_not_wait_for_its_rack_s_job_whatever_the_budget() {
    for budget in [json!({}), json!({"count": 1})] {
        let mut sim = cluster(1);
        sim.label("n00", RACK, Some("r1"));
        let spec = json!({"topologyKey": RACK, "runtimeRequired": true, "interruptionBudget": budget});
        sim.create(MAIN, rebooting(spec));
        sim.settle();
        sim.place_job("n00", Job::Training);
        sim.run_for(mins(1));
        sim.add_node("n01", |node| {
            node.labels = node.labels.with([(RACK, Some("r1"))]);
            node.taints.push(Settings::default().runtime_required_taint);
        });
        sim.run_for(mins(30));
        assert_eq!((sim.boots(), sim.status_of("n01")), (vec![1, 1], Status::Complete), "{budget}");
    }
}
