//! A fleet that jobs keep full, under queues, deadlines and shared outages, with a crash after any write.
//!
//! `judge` sees to each member's budget, window and order, and to the protection of jobs.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use nodewright_planner::{Settings, observed::Name};
use serde_json::{Value, json};

use crate::{
    kit::{MAIN, cluster, cluster_with, no_retries, node, rebooting},
    seeds::for_each_seed,
    sim::{Faults, Flaw, Job, Node, RACK, Sim, mins, secs, set},
};

/// How long the operator may take to let go of an idle node, a restart included.
const RELEASE: SignedDuration = SignedDuration::from_secs(45);

fn any_spec(sim: &mut Sim, has_racks: bool, has_deadline: bool) -> Value {
    let queue = sim.pick([Value::Null, json!(2), json!("50%"), json!("100%"), json!("100%")]);
    let evict_after = has_deadline.then(|| format!("{}m", sim.number(20..=60)));
    let notice = (has_deadline && sim.chance(0.5)).then_some("10m");
    rebooting(json!({
        "priority": sim.pick([1, 1, 2]),
        "interruptionBudget": {"count": sim.number(1..=2)},
        "topologyKey": has_racks.then_some(RACK),
        "shareInterrupts": sim.chance(0.7),
        "maintenanceWindows": sim.chance(0.2).then(|| json!([{"schedule": "*/30 * * * *", "duration": "20m"}])),
        "busyNodes": {"queue": queue, "evictAfter": evict_after, "notice": notice},
    }))
}

/// The scheduler gives the node its next job before the operator hears that the last has ended.
fn keep_full(sim: &mut Sim, node: Name, ends: bool) {
    let has_job = sim.workloads_on(&node).iter().any(|pod| Job::Training.is(pod));
    let Some(job) = (!has_job).then(|| sim.schedule_job(&node, Job::Training)).flatten() else {
        return sim.later(5..=20, move |sim| keep_full(sim, node, ends));
    };
    if ends {
        sim.later(30..=1200, move |sim| {
            sim.end_job(&job);
            keep_full(sim, node, ends);
        });
    }
}

/// The nodes, or racks, that the NodeWright keeps cordoned with no job on them.
fn idle_units(sim: &Sim, node_wright: &str) -> usize {
    let is_idle = |node: &&std::rc::Rc<Node>| {
        let is_ours = node.view.annotations.contains(&nodewright_types::keys::cordon(node_wright));
        is_ours && node.view.unschedulable && !sim.workloads_on(&node.view.name).iter().any(|pod| Job::Training.is(pod))
    };
    let nodes = sim.api.state.nodes.values().filter(is_idle);
    nodes.map(|node| node.view.labels.get(RACK).unwrap_or(&node.view.name)).collect::<BTreeSet<_>>().len()
}

fn patch_busy_fleet(seed: u64) -> Sim {
    let mut cluster = Sim::new(seed, Settings::default());
    let sim = &mut cluster;
    let (has_racks, has_deadline) = (sim.chance(0.4), sim.chance(0.4));
    for index in 0..sim.number(6..=8) as usize {
        let rack = has_racks.then(|| format!("r{}", index / 2));
        sim.add_node(&node(index), |node| set(&mut node.labels, RACK, rack.as_deref()));
        let ends = !has_deadline || sim.chance(0.6);
        keep_full(sim, node(index).into(), ends);
    }
    sim.run_for(secs(2));
    if sim.chance(0.7) {
        sim.faults = Faults { reply_is_lost: 0.02, crash_after_write: 0.02, ..Faults::default() };
    }
    for name in &["one", "two", "three"][..sim.number(1..=3) as usize] {
        let spec = any_spec(sim, has_racks, has_deadline);
        sim.create(name, spec);
    }
    let (end, mut within_budget_at) = (sim.now + mins(24 * 60), BTreeMap::<Name, Timestamp>::new());
    while !sim.is_settled() {
        assert!(sim.now < end, "convergence: the rollout does not finish");
        sim.run_for(secs(5));
        for (name, view) in sim.api.state.node_wrights.clone() {
            let is_within = idle_units(sim, &name) <= view.spec.interruption_budget.count.unwrap() as usize;
            if is_within || !sim.is_operator_running() {
                within_budget_at.insert(name.clone(), sim.now);
            }
            assert!(sim.now < within_budget_at[&name] + RELEASE, "budget: {name} keeps too many idle nodes cordoned");
        }
    }
    cluster
}

#[test]
fn a_busy_fleet_is_patched_within_every_budget_and_no_job_dies_before_its_time() {
    let exercised = [
        "queued",
        "queued node let go",
        "slot handed back",
        "notice",
        "protected job evicted",
        "shared outage",
        "turn passed on for a shared interrupt",
        "drain in a window",
        "crash",
    ];
    for_each_seed(0..24, &exercised, patch_busy_fleet);
}

#[test]
fn a_node_between_two_jobs_does_not_take_a_waiting_slot_but_one_that_stays_idle_does() {
    let mut sim = cluster(2);
    let mut jobs = [0, 1].map(|index| sim.place_job(&node(index), Job::Training));
    sim.create(MAIN, rebooting(json!({"interruptionBudget": {"count": 1}})));
    sim.wait_for(|sim| sim.cordoned() == ["n00"]);
    for _ in 0..5 {
        sim.end_job(&jobs[1]);
        sim.run_for(secs(2));
        jobs[1] = sim.place_job("n01", Job::Training);
        sim.run_for(secs(2));
    }
    assert_eq!((sim.cordoned(), sim.counted("slot handed back")), (vec!["n00"], 0));

    sim.end_job(&jobs[1]);
    sim.wait_up_to(secs(20), |sim| sim.cordoned() == ["n01"]);
}

#[test]
fn a_deadline_that_has_passed_is_not_in_force_for_later_work() {
    let later_work: [fn(&mut Sim); 2] = [
        |sim| sim.reset("n00", MAIN),
        |sim| assert!(sim.edit_spec(MAIN, |spec| spec.node_selectors = Default::default())),
    ];
    for (index, add_work) in later_work.into_iter().enumerate() {
        let mut sim = cluster(3);
        ["n00", "n02"].iter().for_each(|node| sim.label(node, RACK, Some("r0")));
        // It keeps the rollout unfinished: by being ignored, or with a drain that never ends.
        match index {
            0 => sim.label("n02", nodewright_types::keys::IGNORE, Some("true")),
            _ => drop(sim.place_job("n02", Job::Budgeted)),
        }
        let more = json!({
            "busyNodes": {"evictAfter": "1h"},
            "interruptionBudget": {"count": 3},
            "nodeSelectors": {"matchLabels": {RACK: "r0"}},
        });
        sim.create(MAIN, rebooting(more));
        sim.run_for(mins(120));
        sim.place_job(&node(index), Job::Training);
        sim.run_for(secs(5));
        add_work(&mut sim);
        sim.run_for(mins(55));
        assert_eq!(sim.counted("protected job evicted"), 0);
        sim.run_for(mins(10));
        assert_eq!(sim.counted("protected job evicted"), 1);
    }
}

#[test]
fn no_job_gets_notice_under_a_policys_stop() {
    let mut sim = cluster_with(2, no_retries());
    sim.set_flaw("n00", Some(Flaw::StagesFail));
    sim.place_job("n01", Job::Training);
    let strategy = json!({"fixed": {"initialBatch": 1, "failureThreshold": 1, "safetyLimit": 100}});
    sim.put_policy("pace", json!({"default": {"budget": {"count": 2}, "strategy": strategy}}));
    let busy = json!({"evictAfter": "1h", "notice": "10m"});
    sim.create(MAIN, rebooting(json!({"deploymentPolicy": "pace", "busyNodes": busy})));
    sim.run_for(mins(120));
    assert_eq!((sim.batch_state().should_stop, sim.counted("notice")), (true, 0));
}

#[test]
fn a_short_bar_on_the_last_node_does_not_put_the_deadline_off() {
    let mut sim = cluster(1);
    sim.place_job("n00", Job::Training);
    sim.create(MAIN, rebooting(json!({"busyNodes": {"evictAfter": "1h"}})));
    for ignore in [Some("true"), None] {
        sim.run_for(mins(20));
        sim.label("n00", nodewright_types::keys::IGNORE, ignore);
    }
    sim.run_for(mins(25));
    assert_eq!(sim.counted("protected job evicted"), 1);
}
