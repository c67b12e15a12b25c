//! Particular orders of events in which a node is easily disrupted out of turn, or forgotten.

use jiff::SignedDuration;
use nodewright_planner::{Settings, budget::Share};
use nodewright_types::{conditions, keys};
use serde_json::json;

use crate::{
    kit::{MAIN, cluster, cluster_with, node, plain, rebooting},
    sim::{Call, Flaw, GPU, Job, RACK, SELECTED, Sim, mins, secs, set, taint},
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
fn a_rack_mates_job_is_safe_while_the_watch_of_protected_pods_is_stalled() {
    let mut sim = racks(&["r1", "r1"], Settings::default());
    sim.create(MAIN, rebooting(json!({"topologyKey": RACK})));
    sim.settle();
    sim.stall_protected_watch(mins(60));
    let job = sim.place_job("n01", Job::Training);
    sim.set_version(MAIN, "2.0.0");
    sim.run_for(mins(90));
    assert_eq!(sim.boots(), [1, 1]);
    sim.end_job(&job);
    sim.settle();
    assert_eq!(sim.boots(), [2, 2]);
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

#[test]
fn a_node_that_is_stuck_since_the_last_window_does_not_take_its_rack_down_outside_the_next() {
    let mut sim = racks(&["r1", "r1"], Settings::default());
    sim.set_flaw("n00", Some(Flaw::LosesGpu));
    let window = json!({"schedule": "0 0 * * *", "duration": "30m"});
    let fitness = json!({"allocatable": [GPU]});
    sim.create(
        MAIN,
        rebooting(json!({"topologyKey": RACK, "maintenanceWindows": [window], "returnToService": fitness})),
    );
    sim.run_for(mins(12 * 60));
    assert_eq!((sim.boots(), sim.cordoned()), (vec![1, 1], vec!["n00"]));
    sim.set_version(MAIN, "1.0.1");
    sim.run_for(mins(60));
    assert_eq!((sim.boots(), sim.cordoned()), (vec![2, 1], vec!["n00"]));
    sim.run_for(mins(12 * 60));
    assert_eq!(sim.boots(), [2, 2]);
}

#[test]
fn a_reapply_that_waits_for_the_fleets_ceiling_does_not_deadlock_with_the_node_that_fills_it() {
    let settings = Settings { reapply_on_reboot: true, max_unavailable: Some(Share::Count(2)), ..Settings::default() };
    let mut sim = racks(&["r1", "r2", "r1", "r2"], settings);
    sim.create("early", rebooting(json!({"priority": 1, "topologyKey": RACK})));
    sim.settle();
    sim.create(MAIN, rebooting(json!({"interruptionBudget": {"count": 2}})));
    sim.wait_for(|sim| sim.counted("drain") == 6);
    sim.set_version("early", "2.0.0");
    sim.settle();
}

#[test]
fn gpus_that_are_not_yet_back_from_an_earlier_reboot_still_have_to_return() {
    let mut sim = cluster(1);
    sim.create("early", rebooting(json!({"priority": 1})));
    sim.create(MAIN, rebooting(json!({"returnToService": {"allocatable": [GPU]}})));
    sim.wait_for(|sim| sim.boots() == [1]);
    while sim.counted("drain") < 2 {
        sim.edit_node("n00", |node| set(&mut node.allocatable, GPU, Some("0")));
        sim.run_for(SignedDuration::from_millis(10));
    }
    sim.set_flaw("n00", Some(Flaw::LosesGpu));
    sim.run_for(mins(30));
    assert_eq!((sim.boots(), sim.cordoned()), (vec![2], vec!["n00"]));
}

#[test]
fn a_node_whose_state_is_damaged_in_mid_drain_keeps_the_slot_that_it_had() {
    let mut sim = cluster(2);
    sim.cordon("n00", true);
    sim.create(MAIN, rebooting(json!({})));
    sim.wait_for(|sim| sim.counted("reboot") == 1);
    sim.edit_node("n00", |node| set(&mut node.annotations, &keys::node_state(MAIN), Some("{")));
    sim.run_for(mins(30));
    assert_eq!(sim.boots(), [1, 0]);
}

#[test]
fn a_node_that_an_earlier_node_wright_holds_again_no_longer_waits_for_the_window() {
    let mut sim = cluster(1);
    sim.create("early", plain(json!({"priority": 1})));
    sim.create(MAIN, rebooting(json!({"maintenanceWindows": [{"schedule": "0 12 * * *", "duration": "1h"}]})));
    sim.run_for(mins(5));
    assert_ne!(sim.condition(conditions::WAITING_FOR_WINDOW), "");
    sim.set_flaw("n00", Some(Flaw::StagesHang));
    sim.reset("n00", "early");
    sim.run_for(mins(5));
    assert_eq!(sim.condition(conditions::WAITING_FOR_WINDOW), "");
}

#[test]
fn two_node_wrights_do_not_reboot_a_node_in_turns_when_it_loses_its_labels_in_each_reboot() {
    let mut sim = cluster_with(1, Settings { reapply_on_reboot: true, ..Settings::default() });
    for name in ["early", MAIN] {
        sim.create(name, rebooting(json!({"nodeSelectors": {"matchLabels": {SELECTED: "true"}}})));
    }
    for boots in 1..=2 {
        sim.wait_for(|sim| sim.boots() == [boots]);
        sim.label("n00", SELECTED, None);
        sim.run_for(secs(5));
        sim.label("n00", SELECTED, Some("true"));
    }
    sim.settle();
    assert_eq!(sim.boots(), [2]);
}

#[test]
fn a_slot_that_a_lowered_budget_no_longer_covers_is_handed_back_before_the_first_eviction() {
    let mut sim = cluster(2);
    sim.place_job("n00", Job::Budgeted);
    let job = sim.place_job("n01", Job::Training);
    sim.create(MAIN, rebooting(json!({"interruptionBudget": {"count": 2}})));
    sim.run_for(mins(5));
    assert_eq!(sim.cordoned(), ["n00", "n01"]);
    sim.edit_spec(MAIN, |spec| spec.interruption_budget.count = Some(1));
    sim.run_for(mins(1));
    sim.end_job(&job);
    sim.run_for(mins(30));
    assert_eq!((sim.cordoned(), sim.workloads_on("n01").len()), (vec!["n00"], 1));
}

#[test]
fn a_slot_is_handed_back_if_another_node_has_gone_down_since_its_grant() {
    let mut sim = cluster_with(2, Settings { max_unavailable: Some(Share::Count(1)), ..Settings::default() });
    sim.label("n01", SELECTED, None);
    let job = sim.place_job("n00", Job::Training);
    sim.create(MAIN, rebooting(json!({"nodeSelectors": {"matchLabels": {SELECTED: "true"}}})));
    sim.run_for(mins(5));
    sim.set_ready("n01", "False");
    sim.run_for(mins(1));
    sim.end_job(&job);
    sim.run_for(mins(30));
    assert_eq!((sim.cordoned(), sim.boots()), (vec![], vec![0, 0]));
    sim.set_ready("n01", "True");
    sim.settle();
}

#[test]
fn a_node_that_another_node_wright_has_drained_costs_nothing_at_the_second_count_either() {
    let mut sim = cluster_with(2, Settings { max_unavailable: Some(Share::Count(1)), ..Settings::default() });
    let job = sim.place_job("n00", Job::Budgeted);
    sim.create(MAIN, rebooting(json!({})));
    sim.wait_for(|sim| sim.counted("drain") == 1);
    sim.annotate(MAIN, keys::PAUSE, true);
    // Being ignored for a moment costs it its slot.
    for ignored in [Some("true"), None] {
        sim.label("n00", keys::IGNORE, ignored);
        sim.run_for(secs(5));
    }
    sim.end_job(&job);
    sim.cordon("n01", true);
    sim.create("early", rebooting(json!({"priority": 1})));
    sim.run_for(mins(30));
    assert_eq!(sim.boots(), [1, 1]);
}

#[test]
fn ignoring_a_tainted_rack_mate_lets_the_rack_go_ahead_at_once() {
    let mut sim = racks(&["r1", "r1"], Settings::default());
    sim.edit_node("n01", |node| node.taints.push(taint("example.com/broken")));
    sim.create(MAIN, rebooting(json!({"topologyKey": RACK})));
    sim.run_for(mins(5));
    assert_eq!(sim.counted("drain"), 0);
    sim.label("n01", keys::IGNORE, Some("true"));
    sim.wait_up_to(secs(5), |sim| sim.counted("drain") == 1);
}

#[test]
fn a_node_that_is_deselected_as_it_gets_its_grant_never_reads_complete() {
    for delay in (0..150).step_by(10) {
        let mut sim = cluster(0);
        sim.create(MAIN, plain(json!({"nodeSelectors": {"matchLabels": {SELECTED: "true"}}})));
        sim.run_for(mins(1));
        sim.add_node("n00", |_| {});
        sim.run_for(SignedDuration::from_millis(delay));
        sim.label("n00", SELECTED, None);
        sim.run_for(mins(1));
        sim.judge_leftovers("n00", [None, None]);
    }
}

#[test]
fn a_deletion_leaves_the_applied_config_of_a_node_with_damaged_state_on_record() {
    let with_config = |text: &str| plain(json!({"packages": {"aa": {"configMap": {"file": text}}}}));
    let mut sim = cluster(1);
    sim.create(MAIN, with_config("old"));
    sim.wait_for(|sim| sim.counted("config") == 1);
    let state =
        r#"{"aa|1.0.0":{"name":"aa","version":"1.0.0","image":"example.com/aa","stage":"config","state":"complete"}}"#;
    sim.edit_node("n00", |node| set(&mut node.annotations, &keys::node_state(MAIN), Some("{")));
    sim.delete(MAIN);
    sim.wait_for(|sim| sim.api.state.node_wrights.is_empty());
    sim.edit_node("n00", |node| set(&mut node.annotations, &keys::node_state(MAIN), Some(state)));
    sim.create(MAIN, with_config("new"));
    sim.settle();
    assert_eq!(sim.counted("config"), 2);
}

#[test]
fn a_deletion_over_damaged_state_keeps_the_cordon_of_a_reboot_under_way_but_not_for_ever() {
    for (flaw, is_held_after_ten_minutes) in [(None, false), (Some(Flaw::RebootIsIgnored), true)] {
        let mut sim = cluster(1);
        sim.set_flaw("n00", flaw);
        sim.create(MAIN, rebooting(json!({})));
        sim.wait_for(|sim| sim.counted("pod created") == 2);
        let boot_id = sim.node("n00").boot_id.clone();
        sim.edit_node("n00", |node| set(&mut node.annotations, &keys::node_state(MAIN), Some("{")));
        sim.delete(MAIN);
        let is_released = sim.run_until(mins(10), |sim| sim.cordoned().is_empty());
        assert_eq!(is_released, !is_held_after_ten_minutes);
        assert_eq!(sim.node("n00").boot_id != boot_id, is_released);
        sim.wait_up_to(mins(60), |sim| sim.api.state.node_wrights.is_empty() && sim.cordoned().is_empty());
    }
}

#[test]
fn a_deletion_does_not_wait_for_a_pod_on_a_node_that_is_down() {
    let mut sim = cluster(1);
    sim.set_flaw("n00", Some(Flaw::StagesHang));
    sim.create(MAIN, plain(json!({})));
    sim.run_for(mins(1));
    sim.hosts.get_mut("n00").unwrap().is_up = false;
    sim.set_ready("n00", "Unknown");
    sim.run_for(mins(1));
    sim.delete(MAIN);
    // The next leader deletes the Pod with no patch whose reply would wake it.
    let patches = sim.counted("node patch");
    sim.wait_for(|sim| sim.counted("node patch") > patches);
    sim.crash();
    sim.wait_up_to(mins(1), |sim| sim.api.state.node_wrights.is_empty());
}

#[test]
fn a_host_that_boots_by_itself_before_its_interrupt_pod_starts_is_not_rebooted_again() {
    let mut sim = cluster(1);
    sim.create(MAIN, rebooting(json!({})));
    sim.wait_for(|sim| sim.counted("config") == 1);
    sim.power_cycle("n00".into());
    sim.wait_for(|sim| sim.boots() == [1]);
    // Nobody deletes the Pod before the kubelet gets to it.
    sim.crash();
    sim.settle();
    assert_eq!((sim.boots(), sim.counted("pod created")), (vec![1], 3));
}

#[test]
fn a_boot_during_a_deletion_is_left_for_a_node_wright_of_the_same_name_to_reapply() {
    let mut sim = cluster_with(1, Settings { reapply_on_reboot: true, ..Settings::default() });
    sim.create(MAIN, rebooting(json!({})));
    sim.wait_for(|sim| sim.counted("reboot") == 1);
    sim.delete(MAIN);
    sim.wait_for(|sim| sim.api.state.node_wrights.is_empty());
    sim.create(MAIN, rebooting(json!({})));
    sim.settle();
    assert_eq!((sim.counted("apply"), sim.boots()), (2, vec![1]));
}

#[test]
fn a_node_that_is_not_ready_hands_back_an_unused_slot_and_keeps_its_cordon_until_it_is() {
    let mut sim = cluster(1);
    sim.place_job("n00", Job::Training);
    sim.create(MAIN, rebooting(json!({"maintenanceWindows": [{"schedule": "0 0 * * *", "duration": "30m"}]})));
    sim.run_for(mins(5));
    sim.set_ready("n00", "False");
    sim.run_for(mins(30));
    assert_eq!((sim.api.state.nodes["n00"].slot(MAIN).is_some(), sim.cordoned()), (false, vec!["n00"]));
    sim.set_ready("n00", "True");
    sim.wait_up_to(secs(5), |sim| sim.cordoned().is_empty());
}

#[test]
fn a_late_404_does_not_make_the_operator_forget_a_node_that_was_created_again() {
    let mut sim = cluster(1);
    let uid = sim.node("n00").uid.clone();
    sim.recreate_during_next(Some(Call::NodeRead));
    sim.create(MAIN, rebooting(json!({})));
    sim.wait_for(|sim| sim.counted("node joins") == 2);
    sim.settle();
    assert_ne!(sim.node("n00").uid, uid);
    assert_eq!((sim.counted("late reply"), sim.counted("reboot"), &*sim.status().complete_nodes), (1, 1, "1/1"));
}

#[test]
fn a_pod_that_was_planned_for_a_node_is_not_created_on_its_successor() {
    let mut sim = cluster(1);
    sim.recreate_during_next(Some(Call::Launch));
    sim.create(MAIN, rebooting(json!({})));
    sim.wait_for(|sim| sim.counted("pod created") == 1);
    assert_eq!((sim.counted("Node re-created"), sim.counted("drain"), sim.cordoned()), (1, 2, vec!["n00"]));
    sim.settle();
}

#[test]
fn a_late_404_does_not_make_the_operator_forget_a_node_wright_that_was_created_again() {
    // The first read is that of its own reconcile, and a later one that of a node's.
    for is_read_for_node in [false, true] {
        let mut sim = cluster(1);
        sim.create(MAIN, rebooting(json!({})));
        sim.wait_for(|sim| sim.counted("slot") == usize::from(is_read_for_node));
        sim.recreate_during_next(Some(Call::NodeWrightRead));
        sim.wait_for(|sim| sim.counted("NodeWright created") == 2);
        sim.settle();
        assert_eq!((sim.counted("late reply"), sim.boots(), sim.cordoned()), (1, vec![1], vec![]));
    }
}

#[test]
fn a_node_that_is_lost_under_an_invalid_spec_frees_its_slot_in_time_all_the_same() {
    let mut sim = cluster(2);
    sim.create(MAIN, rebooting(json!({})));
    sim.wait_for(|sim| sim.counted("reboot") == 1);
    sim.edit_node_wright(MAIN, |view| view.spec.priority = Some(0));
    sim.run_for(secs(1));
    sim.remove_node("n00".into());
    sim.run_for(mins(16));
    sim.edit_node_wright(MAIN, |view| view.spec.priority = Some(1));
    sim.wait_up_to(mins(1), |sim| sim.counted("drain") == 2);
}

#[test]
fn a_busy_node_keeps_its_cordon_if_its_slot_would_not_let_the_idle_rack_in() {
    let mut sim =
        racks(&["r0", "r1", "r1"], Settings { max_unavailable: Some(Share::Count(2)), ..Settings::default() });
    sim.add_node("spare", |node| (node.labels, node.unschedulable) = (Default::default(), true));
    sim.place_job("n00", Job::Training);
    let job = sim.place_job("n01", Job::Training);
    let selector = json!({"matchLabels": {SELECTED: "true"}});
    sim.create(MAIN, rebooting(json!({"topologyKey": RACK, "nodeSelectors": selector})));
    sim.run_for(mins(5));
    sim.end_job(&job);
    sim.run_for(mins(5));
    assert_eq!((sim.cordoned(), sim.counted("slot handed back")), (vec!["n00", "spare"], 0));
    sim.cordon("spare", false);
    sim.run_for(mins(30));
    assert_eq!((sim.boots(), sim.cordoned()), (vec![0, 1, 1, 0], vec!["n00"]));
}

/// A node in each of these racks.
fn racks(racks: &[&str], settings: Settings) -> Sim {
    let mut sim = cluster_with(racks.len(), settings);
    racks.iter().enumerate().for_each(|(index, rack)| sim.label(&node(index), RACK, Some(rack)));
    sim
}
