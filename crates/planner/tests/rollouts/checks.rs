//! What periodic `verify` checks cost a fleet, and what they say when they cannot run.

use std::collections::BTreeSet;

use jiff::Timestamp;
use nodewright_planner::record::{Answer, Finding, Record};
use nodewright_types::{conditions, keys};
use serde_json::{Value, json};

use crate::{
    kit::{MAIN, cluster, node, plain},
    sim::{Flaw, Sim, mins, secs, set},
};

fn verified(every: &str) -> Value {
    plain(json!({"packages": {"aa": {"verify": {"checks": ["config"], "every": every, "repair": true}}}}))
}

fn is_complete(sim: &Sim, name: &str) -> bool {
    sim.api.statuses.get(name).and_then(|it| it.condition("Ready")).is_some_and(|it| it.status == "True")
}

fn finding(sim: &Sim, node: &str) -> Option<Finding> {
    let mut record: Record = serde_json::from_str(sim.node(node).annotations.get(&keys::record(MAIN))?).unwrap();
    record.checks.remove("aa")?.finding
}

fn writes(sim: &Sim) -> usize {
    sim.counts.iter().filter(|(what, _)| what.starts_with("write: ")).map(|(_, count)| count).sum()
}

/// When each Pod that only looks was created, and on which node.
fn checks_since(sim: &Sim, start: Timestamp) -> Vec<(Timestamp, &str)> {
    let lines = sim.trace.iter().filter(|(at, _)| *at >= start);
    lines.filter_map(|(at, line)| Some((*at, line.strip_prefix("preflight: ")?.split(' ').next()?))).collect()
}

/// Watches a fleet that has the package for some minutes of its hourly checks, and returns how many each minute saw.
fn watch_hourly_checks(nodes: usize, minutes: i64) -> Vec<usize> {
    let mut sim = cluster(0);
    sim.tick = Some(secs(1));
    let entry =
        json!({"name": "aa", "version": "1.0.0", "image": "example.com/aa", "stage": "config", "state": "complete"});
    let state = json!({"aa|1.0.0": entry}).to_string();
    for index in 0..nodes {
        sim.add_node(&node(index), |it| set(&mut it.annotations, &keys::node_state(MAIN), Some(&state)));
    }
    sim.create(MAIN, verified("1h"));
    sim.wait_for(|sim| is_complete(sim, MAIN));
    // The checks that were due as it began are over by then.
    sim.run_for(mins(1));

    let (start, writes_before, under_way) = (sim.now + secs(1), writes(&sim), sim.api.pods.len());
    sim.run_for(mins(minutes));
    let checks = checks_since(&sim, start);
    let spent = writes(&sim) - writes_before;
    println!("{} checks, {under_way} under way before them, {spent} writes", checks.len());
    assert!(spent <= 4 * (checks.len() + under_way), "{spent} writes for {} checks", checks.len());
    assert_eq!(BTreeSet::from_iter(checks.iter().map(|(_, node)| node)).len(), checks.len(), "one was checked twice");
    for (_, node) in checks.iter().filter(|(at, _)| *at < sim.now - secs(30)) {
        assert_eq!(finding(&sim, node).map(|it| it.answer), Some(Answer::InEffect), "{node}");
    }
    let in_minute = |minute| checks.iter().filter(|(at, _)| at.duration_since(start).as_mins() == minute).count();
    (0..minutes).map(in_minute).collect()
}

#[test]
fn hourly_checks_of_5000_nodes_are_spread_evenly_at_four_writes_each() {
    let per_minute = watch_hourly_checks(5000, 5);
    // An even share is 83, and chance alone moves it by 9.
    assert!(per_minute.iter().all(|count| (55..=111).contains(count)), "{per_minute:?}");
}

#[test]
fn every_node_is_checked_once_in_a_period() {
    assert_eq!(watch_hourly_checks(100, 60).iter().sum::<usize>(), 100);
}

#[test]
fn a_rollout_does_not_wait_for_checks_that_never_end() {
    let mut sim = cluster(8);
    sim.create(MAIN, verified("1m"));
    sim.wait_for(|sim| is_complete(sim, MAIN));
    sim.run_for(secs(10));
    // The kubelets miss these Pods, which then stay as they are.
    sim.hosts.values_mut().for_each(|host| host.is_up = false);
    sim.run_for(secs(70));
    sim.hosts.values_mut().for_each(|host| host.is_up = true);
    assert_eq!(sim.api.pods.values().filter(|pod| !pod.view.is_finished()).count(), 8);

    let start = sim.now;
    (sim.evidence.slots, sim.evidence.launches) = Default::default();
    sim.create("other", plain(json!({"interruptionBudget": {"count": 1}})));
    sim.wait_for(|sim| is_complete(sim, "other"));
    let ended = sim.trace.iter().filter(|(at, line)| *at > start && line.starts_with("config: ")).map(|(at, _)| *at);
    let waits =
        [start].into_iter().chain(ended).zip(&sim.evidence.launches).map(|(free, (at, _))| at.duration_since(free));
    let waits: Vec<_> = waits.collect();
    assert!(waits.len() == 8 && waits.iter().all(|wait| *wait < secs(1)), "from one node's end to the next: {waits:?}");
}

#[test]
fn a_check_that_cannot_run_reads_unknown_repairs_nothing_and_is_tried_again_a_period_later() {
    let mut sim = cluster(4);
    sim.create(MAIN, verified("1h"));
    sim.wait_for(|sim| is_complete(sim, MAIN));
    // Past the time in which a node that goes down is a casualty of the install.
    sim.run_for(mins(20));
    let flaws = [Flaw::KubeletRefusesPods, Flaw::CannotPull, Flaw::AdmissionRefusesPods];
    (0..3).for_each(|index| sim.set_flaw(&node(index), Some(flaws[index])));
    sim.set_ready("n03", "Unknown");
    sim.run_for(mins(61));
    for (index, words) in ["OutOfcpu", "ErrImagePull", "exceeded quota", "not Ready"].into_iter().enumerate() {
        assert_eq!(finding(&sim, &node(index)).map(|it| it.answer), Some(Answer::Unknown));
        assert!(sim.condition(conditions::UNVERIFIED).contains(words), "{words}");
    }
    assert_eq!((&*sim.condition(conditions::DRIFTED), sim.counted("apply")), ("", 4));
    let before = writes(&sim);
    sim.run_for(mins(60));
    assert!(writes(&sim) - before <= 4 * 4, "{:?}", sim.counts);

    (0..3).for_each(|index| sim.set_flaw(&node(index), None));
    sim.set_ready("n03", "True");
    sim.run_for(mins(61));
    assert!((0..4).all(|index| finding(&sim, &node(index)).is_some_and(|it| it.answer == Answer::InEffect)));
    assert_eq!(sim.condition(conditions::UNVERIFIED), "");
}
