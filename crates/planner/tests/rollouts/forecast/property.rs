//! For seeded clusters and edits, the nodes, evictions and reboots of a forecast are those that then happen.
//!
//! Its assumptions are met: every step passes, and the pods that it names as blocking end once nothing else moves.

use std::collections::{BTreeMap, BTreeSet};

use nodewright_planner::{
    Cache, Settings,
    budget::Share,
    forecast::{DisruptionBudget, Outlook, forecast},
    observed::{Name, PolicyView, Workload},
};
use nodewright_types::keys;
use serde_json::{from_value, json};

use crate::{
    seeds::for_each_seed,
    sim::{Job, POOL, RACK, SELECTED, Sim, mins, secs},
};

const NODE_WRIGHTS: [&str; 3] = ["one", "two", "three"];

/// What the default seeds' plans must have held.
const FORESEEN: [&str; 5] =
    ["plan: eviction", "plan: reboot", "plan: blocking pod", "plan: shared drain", "plan: queue"];

/// By node.
#[derive(Debug, Default, PartialEq)]
struct Costs {
    /// The NodeWrights that ran a stage or an interrupt.
    changed: BTreeMap<String, BTreeSet<String>>,
    evictions: BTreeMap<String, usize>,
    reboots: BTreeMap<String, usize>,
}

fn add(counts: &mut BTreeMap<String, usize>, node: &str, count: usize) {
    if count > 0 {
        *counts.entry(node.to_owned()).or_default() += count;
    }
}

impl Costs {
    fn foreseen(outlook: &Outlook) -> Self {
        let mut costs = Self::default();
        for (name, forecast) in &outlook.node_wrights {
            for (node, it) in &forecast.nodes {
                if !it.stages.is_empty() {
                    costs.changed.entry(node.clone()).or_default().insert(name.clone());
                }
                add(&mut costs.evictions, node, it.evictions);
                add(&mut costs.reboots, node, it.interrupts.iter().filter(|it| it.as_str() == "reboot").count());
            }
        }
        costs
    }

    /// From what the hosts and the API server saw. Only `pods` count, and a refused eviction passes in the end.
    fn seen(trace: &[(jiff::Timestamp, String)], pods: &[Workload]) -> Self {
        let (mut costs, mut evicted) = (Self::default(), BTreeSet::new());
        for (what, detail) in trace.iter().filter_map(|(_, line)| line.split_once(": ")) {
            let words: Vec<_> = detail.split([' ', '/']).collect();
            match what {
                "eviction" | "eviction refused" => drop(evicted.insert(words[0])),
                "apply" | "upgrade" | "config" | "post-interrupt" | "uninstall" | "reboot" | "service" | "noop" => {
                    costs.changed.entry(words[0].to_owned()).or_default().insert(words[1].to_owned());
                    add(&mut costs.reboots, words[0], usize::from(what == "reboot"));
                }
                _ => {}
            }
        }
        pods.iter().filter(|pod| evicted.contains(&*pod.name)).for_each(|pod| add(&mut costs.evictions, &pod.node, 1));
        costs
    }
}

fn any_cluster(seed: u64) -> Sim {
    let mut dice = Sim::new(!seed, Settings::default());
    let max_unavailable = dice.pick([Share::Count(2), Share::Percent(70)]).filter(|_| dice.chance(0.3));
    let mut sim = Sim::new(seed, Settings { max_unavailable, ..Settings::default() });
    sim.put_any_policy();
    for index in 0..sim.number(3..=6) {
        let (name, rack) = (format!("n{index}"), format!("r{}", index / 2));
        let (pool, selected) = (sim.chance(0.4).then_some("a"), sim.chance(0.8).then_some("true"));
        let ignored = sim.chance(0.05).then_some("true");
        let labels = [(RACK, Some(&*rack)), (POOL, pool), (SELECTED, selected), (keys::IGNORE, ignored)];
        sim.add_node(&name, |node| node.labels = node.labels.with(labels));
        sim.place_job(&name, Job::Daemon);
    }
    sim.run_for(secs(5));
    sim
}

impl Sim {
    fn schedule_any_jobs(&mut self) {
        for node in self.api.state.nodes.keys().cloned().collect::<Vec<_>>() {
            for (job, chance) in [(Job::Plain, 0.3), (Job::Training, 0.3), (Job::Budgeted, 0.1), (Job::Unmanaged, 0.1)]
            {
                if self.chance(chance) {
                    self.schedule_job(&node, job);
                }
            }
        }
        self.run_for(secs(1));
    }

    fn create_or_edit(&mut self) {
        let name = self.pick(NODE_WRIGHTS).unwrap();
        if self.api.state.node_wrights.contains_key(name) {
            return (0..3).for_each(|_| self.edit_at_random(&name.into()));
        }
        let mut spec = self.any_spec();
        // A blocking pod is taken to go in time.
        spec["drainConfig"]["timeout"] = json!(null);
        if spec["podNonInterruptLabels"].is_object() && self.chance(0.4) {
            spec["busyNodes"] = json!({"queue": "100%"});
        }
        self.create(name, spec);
    }

    /// From the API server's objects, as the plugin makes it.
    fn plan(&self, pods: Vec<Workload>) -> Outlook {
        let (state, mut cache) = (&self.api.state, Cache::new(self.settings.clone()));
        for (name, spec) in &state.policies {
            let policy = PolicyView { name: name.clone(), resource_version: "1".into(), spec: Ok((**spec).clone()) };
            cache.world_mut().observe_policy(policy);
        }
        for mut view in state.node_wrights.values().map(|view| (**view).clone()) {
            view.finalizers = vec![keys::FINALIZER.to_owned()];
            cache.observe_node_wright(view);
        }
        for desired in Vec::from_iter(cache.world().rollouts().iter().map(|it| it.desired.clone())) {
            let config_maps = desired.configs.values().filter_map(|config| config.config_map.as_deref());
            config_maps.for_each(|name| cache.world_mut().observe_config_map(name, &desired.name));
        }
        state.nodes.values().for_each(|node| cache.observe_node(node.view.clone()));
        let selector = json!({"matchLabels": {Job::LABEL: "Budgeted"}});
        let budget = json!({"metadata": {"namespace": "jobs", "name": "budget"}, "spec": {"selector": selector}});
        let budget = DisruptionBudget::if_exhausted(from_value(budget).unwrap()).unwrap();
        forecast(cache, pods, &[budget], self.now).unwrap()
    }

    /// Until no Pod has been created for longer than a window stays closed.
    fn run_to_a_standstill(&mut self) {
        loop {
            let before = self.counted("pod created");
            if !self.run_until(mins(12), |sim| sim.counted("pod created") > before) {
                return;
            }
        }
    }

    /// Ends the pods that a drain has run into, or else the protected ones. Tells whether any was left.
    fn end_blocking_pods(&mut self, outlook: &Outlook) -> bool {
        let named = outlook.node_wrights.values().flat_map(|it| &it.blocking_pods);
        let left = named.filter(|it| self.api.state.workloads.iter().any(|pod| pod.path() == it.pod));
        let (protected, others): (Vec<_>, Vec<_>) = left.partition(|it| it.reason == "ProtectedPod");
        let is_draining = |node: &str| {
            let records = &self.api.state.nodes[&Name::from(node)].records;
            records.values().any(|record| record.phase.as_deref().is_some_and(|it| it.eq_ignore_ascii_case("draining")))
        };
        let met: Vec<_> = others.into_iter().filter(|it| is_draining(&it.node)).collect();
        let ending = if met.is_empty() { protected } else { met };
        ending.iter().for_each(|it| self.end_job(it.pod.trim_start_matches("jobs/")));
        !ending.is_empty()
    }
}

fn edit_and_compare(seed: u64) -> Sim {
    let mut sim = any_cluster(seed);
    for _ in 0..3 {
        sim.schedule_any_jobs();
        sim.create_or_edit();
        // The next edit then meets a rollout that waits for a pod.
        if sim.chance(0.25) {
            sim.run_to_a_standstill();
            sim.create_or_edit();
        }
        let pods: Vec<_> = sim.api.state.workloads.iter().map(|pod| (**pod).clone()).collect();
        let (outlook, start) = (sim.plan(pods.clone()), sim.trace.len());
        sim.run_to_a_standstill();
        while sim.end_blocking_pods(&outlook) {
            sim.run_to_a_standstill();
        }
        assert_eq!(Costs::seen(&sim.trace[start..], &pods), Costs::foreseen(&outlook), "{outlook:?}");
        println!("seed {seed}: {:?}", outlook.total);
        for it in outlook.node_wrights.values() {
            let counts = [it.evictions(), it.reboots(), it.blocking_pods.len(), it.shared_drains, it.queued.len()];
            FORESEEN.into_iter().zip(counts).filter(|(_, count)| *count > 0).for_each(|(what, _)| sim.count(what));
        }
    }
    sim
}

#[test]
fn the_nodes_evictions_and_reboots_of_a_forecast_are_those_that_happen() {
    for_each_seed(0..15, &FORESEEN, edit_and_compare);
}
