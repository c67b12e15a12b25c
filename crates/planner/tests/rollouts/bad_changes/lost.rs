//! What a host that was lost and came back is excused from, and what it is not.

use nodewright_planner::Settings;
use nodewright_types::conditions;
use serde_json::json;

use crate::{
    kit::{MAIN, no_retries, node, rebooting},
    sim::{Flaw, RACK, Sim, mins, set},
};

#[test]
fn a_reboot_for_an_earlier_version_does_not_let_a_host_through_a_stop() {
    let mut sim = Sim::new(1, no_retries());
    sim.add_fleet(4, 1);
    sim.create(MAIN, rebooting(json!({"interruptionBudget": {"count": 3}})));
    sim.wait_for(|sim| sim.hosts["n03"].is_shutting_down);
    let host = sim.delete_node(&"n03".into());
    sim.run_for(mins(1));
    sim.register_again(&host);
    sim.settle();

    (0..4).for_each(|index| sim.set_flaw(&node(index), Some(Flaw::StagesFail)));
    sim.set_version(MAIN, "2.0.0");
    sim.wait_for(|sim| !sim.condition(conditions::ROLLOUT_STOPPED).is_empty());
    sim.edit_spec(MAIN, |spec| spec.interruption_budget.count = Some(4));
    sim.run_for(mins(30));
    assert_eq!(sim.cordoned(), ["n00", "n01", "n02"]);
}

#[test]
fn a_host_that_was_lost_under_another_nodewright_does_not_get_through_a_stop() {
    let mut sim = Sim::new(1, no_retries());
    sim.add_fleet(4, 1);
    sim.create(MAIN, rebooting(json!({"priority": 2, "interruptionBudget": {"count": 3}})));
    sim.settle();
    (0..3).for_each(|index| sim.set_flaw(&node(index), Some(Flaw::StagesFail)));
    let added = json!({"version": "1.0.0", "image": "example.com/bb", "interrupt": {"type": "reboot"}});
    sim.edit_spec(MAIN, |spec| drop(spec.packages.insert("bb".to_owned(), serde_json::from_value(added).unwrap())));
    sim.wait_for(|sim| !sim.condition(conditions::ROLLOUT_STOPPED).is_empty());
    sim.edit_spec(MAIN, |spec| spec.interruption_budget.count = Some(4));

    sim.create("other", rebooting(json!({"priority": 1, "nodeSelectors": {"matchLabels": {RACK: "r3"}}})));
    sim.wait_for(|sim| sim.hosts["n03"].is_shutting_down);
    let host = sim.delete_node(&"n03".into());
    sim.run_for(mins(1));
    sim.register_again(&host);
    sim.run_for(mins(30));
    assert!(sim.node_state("n03", MAIN).is_empty());
}

#[test]
fn a_shared_reboot_is_not_repeated_for_either_nodewright() {
    let mut sim = Sim::new(1, Settings::default());
    sim.add_fleet(1, 1);
    for name in [MAIN, "other"] {
        sim.create(name, rebooting(json!({"shareInterrupts": true})));
    }
    sim.wait_for(|sim| sim.hosts["n00"].is_shutting_down);
    assert_eq!(sim.counted("turn passed on for a shared interrupt"), 1);
    let host = sim.delete_node(&"n00".into());
    sim.run_for(mins(1));
    sim.register_again(&host);
    sim.settle();
    assert_eq!(sim.boots(), [1]);
}

#[test]
fn a_lost_control_plane_node_holds_the_others_until_it_has_a_successor() {
    let mut sim = Sim::new(1, Settings::default());
    let add = |sim: &mut Sim, index| {
        sim.add_node(&node(index), |it| set(&mut it.labels, "node-role.kubernetes.io/control-plane", Some("")));
    };
    (0..3).for_each(|index| add(&mut sim, index));
    sim.create(MAIN, rebooting(json!({})));
    sim.wait_for(|sim| sim.hosts["n00"].is_shutting_down);
    sim.delete_node(&"n00".into());
    sim.run_for(mins(48 * 60));
    assert_eq!(sim.boots(), [0, 0]);
    add(&mut sim, 3);
    sim.settle();
    assert_eq!(sim.boots(), [1, 1, 1]);
}
