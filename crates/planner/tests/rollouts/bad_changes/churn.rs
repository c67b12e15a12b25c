//! A good change finishes with no person's help, though nodes fail, are reclaimed, come and go all the while.

use std::{cell::RefCell, collections::BTreeSet, rc::Rc};

use jiff::SignedDuration;
use nodewright_planner::{Settings, observed::Name};
use nodewright_types::{Status, conditions};
use serde_json::json;

use crate::{
    kit::{MAIN, plain, rebooting},
    seeds::for_each_seed,
    sim::{Sim, mins, secs, taint},
};

/// Each in 1,000 node-days. Failures are at the most that Meta reports of its research clusters (arXiv 2410.21680).
/// The others are our own choice: one node in twenty is reclaimed each day, and one in five is scaled away.
const FAILURES: f64 = 7.0;
const RECLAIMS: f64 = 50.0;
const SCALE_DOWNS: f64 = 200.0;

const BAD_LUCK: [&str; 3] = ["failure", "reclaim", "scale-down"];

const RACK_SIZE: usize = 18;

/// With it, a node is out for about 25 minutes.
const TICK: SignedDuration = SignedDuration::from_secs(10);

/// The nodes that have failed, or are on their way out.
type Doomed = Rc<RefCell<BTreeSet<Name>>>;

/// One minute's bad luck, at a multiple of the usual rates.
fn churn(sim: &mut Sim, factor: f64, doomed: &Doomed) {
    let per_minute = factor * sim.hosts.len() as f64 / 1000.0 / (24.0 * 60.0);
    for (what, rate) in [("failure", FAILURES), ("reclaim", RECLAIMS), ("scale-down", SCALE_DOWNS)] {
        // In tenths of a minute, so that several can come in one.
        for _ in 0..10 {
            if sim.chance(rate * per_minute / 10.0) {
                strike(sim, what, doomed);
            }
        }
    }
}

fn strike(sim: &mut Sim, what: &'static str, doomed: &Doomed) {
    let is_open = |name: &Name| what != "scale-down" || !sim.node(name).unschedulable;
    let nodes: Vec<_> = sim.hosts.keys().filter(|it| !doomed.borrow().contains(*it) && is_open(it)).cloned().collect();
    let Some(node) = sim.pick(nodes) else { return };
    sim.note(what, &node);
    doomed.borrow_mut().insert(node.clone());
    match what {
        "scale-down" => sim.edit_node(&node, |node| node.taints.push(taint("ToBeDeletedByClusterAutoscaler"))),
        _ => sim.kill(&node),
    }
    // Failed hardware waits for its repair. For the others, a new node joins.
    if what != "failure" {
        sim.later(45..=120, move |sim| {
            let host = sim.delete_node(&node);
            sim.later(60..=300, move |sim| sim.replace_machine(&host, &format!("{node}-new"), true));
        });
    }
}

fn roll_out(seed: u64, nodes: usize, factor: f64) -> Sim {
    let mut sim = Sim::new(seed, Settings::default());
    sim.tick = Some(TICK);
    sim.add_fleet(nodes, RACK_SIZE);
    let strategy = json!({"exponential": {"initialBatch": 2, "batchThreshold": 80}});
    sim.put_policy("pace", json!({"default": {"budget": {"percent": 10}, "strategy": strategy}}));
    let mut spec = match seed / 2 % 4 {
        0 => rebooting(json!({})),
        1 => plain(json!({})),
        2 => rebooting(json!({"deploymentPolicy": "pace"})),
        _ => rebooting(json!({"topologyKey": "rack", "interruptionBudget": {"percent": 20}})),
    };
    spec["runtimeRequired"] = json!(true);
    let (start, first, doomed) = (sim.now, Vec::from_iter(sim.hosts.keys().cloned()), Doomed::default());
    sim.create(MAIN, spec);
    let is_done = |sim: &Sim, node: &Name| doomed.borrow().contains(node) || sim.status_of(node) == Status::Complete;
    while !first.iter().all(|node| is_done(&sim, node)) {
        churn(&mut sim, factor, &doomed);
        sim.run_for(mins(1));
        assert_eq!(sim.condition(conditions::ROLLOUT_STOPPED), "");
        let left = first.iter().filter(|node| !is_done(&sim, node)).take(5);
        assert!(sim.now < start + mins(48 * 60), "these never finish: {:?}", Vec::from_iter(left));
    }
    let took = sim.now.duration_since(start);
    sim.run_for(mins(120) + secs(1));
    assert_eq!(sim.condition(conditions::ROLLOUT_STOPPED), "");
    let view = &sim.api.state.node_wrights[MAIN];
    for (name, node) in sim.api.state.nodes.iter().filter(|(name, _)| !doomed.borrow().contains(*name)) {
        assert_eq!((sim.work_left(view, name), sim.status_of(name)), (None, Status::Complete), "{name}");
        assert!(node.is_schedulable(), "{name} is not back in service");
    }
    let luck = BAD_LUCK.map(|what| sim.counted(what));
    println!("seed {seed}: {nodes} nodes at {factor} times took {took:#}; failed, reclaimed and scaled away: {luck:?}");
    sim
}

/// A tenth of the nodes has a tenth of the bad luck, so the rates are higher to match.
#[test]
fn a_good_change_finishes_on_a_hundred_nodes_that_come_and_go() {
    for_each_seed(0..4, &BAD_LUCK, |seed| roll_out(seed * 2, 108, 20.0));
}

#[test]
#[ignore = "takes minutes in a debug build"]
fn a_good_change_finishes_on_a_thousand_nodes_that_come_and_go() {
    for_each_seed(0..2, &BAD_LUCK, |seed| roll_out(seed, 1008, [1.0, 10.0][seed as usize % 2]));
}
