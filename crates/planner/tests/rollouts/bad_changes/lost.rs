//! What a host that was lost and came back is excused from, and what it is not.

use nodewright_types::conditions;
use serde_json::json;

use crate::{
    kit::{MAIN, no_retries, node, rebooting},
    sim::{Flaw, Sim, mins},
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
