//! One seeded run: a random cluster, a storm of edits and faults, and the calm after it.

mod specs;
mod storm;

use nodewright_planner::{Settings, budget::Share, observed::Name};
use nodewright_types::{
    InterruptType, Stage, conditions,
    keys::{self, Prefix},
};

use crate::{
    judge::SCALE_DOWN_GUARDS,
    sim::{Faults, Flaw, Job, POOL, Progress, RACK, SELECTED, Sim, mins, secs, set},
};

const NODE_WRIGHTS: [&str; 3] = ["one", "two", "three"];

const TURNING_POINTS: [&str; 8] =
    ["slot", "slot", "drain", "pod created", "config", "reboot", "post-interrupt", "node patch"];

/// Racks are kept small enough for the ceiling to let them through.
const CEILINGS: [Share; 3] = [Share::Count(2), Share::Count(3), Share::Percent(70)];

pub fn new_cluster(seed: u64) -> Sim {
    let mut dice = Sim::new(!seed, Settings::default());
    let settings = Settings {
        reapply_on_reboot: dice.chance(0.3),
        max_unavailable: dice.pick(CEILINGS).filter(|_| dice.chance(0.4)),
        stage_timeout: Some(mins(8)),
        backoff_limit: 1,
        failed_pod_ttl: mins(15),
        succeeded_pod_ttl: if dice.chance(0.3) { secs(10) } else { mins(600) },
        legacy_cleanup_delay: mins(5),
        ..Settings::default()
    };
    let mut sim = Sim::new(seed, settings);
    let mut often = |probability| if dice.chance(0.6) { probability } else { 0.0 };
    sim.faults = Faults {
        watch_stalls: often(0.05),
        write_fails: often(0.02),
        reply_is_lost: often(0.03),
        reply_is_late: often(0.02),
        crash_after_write: often(0.02),
        stage_fails: often(0.1),
        rough_reboot: often(0.6),
    };
    sim.log(format_args!("seed {seed}: {:?} {:?}", sim.settings.clone(), { sim.faults }));
    sim.put_any_policy();
    (0..sim.number(4..=5)).for_each(|_| sim.add_any_node());
    for name in &NODE_WRIGHTS[..sim.pick([1, 1, 2, 2, 3]).unwrap()] {
        let spec = sim.any_spec();
        sim.create(name, spec);
    }
    // The storm's flaws seldom meet a reboot.
    if dice.chance(0.1) {
        sim.set_flaw("n0", Some(Flaw::RebootFails));
        sim.later(200..=590, |sim| sim.set_flaw("n0", None));
    }
    sim
}

/// What the node's owner has told the autoscalers.
fn own_guards(node: &str) -> [Option<&'static str>; 2] {
    match node {
        "n1" => [Some("true"), None],
        "n2" => [Some("false"), Some("true")],
        _ => [None, None],
    }
}

impl Sim {
    fn add_any_node(&mut self) {
        let number = self.counted("node joins");
        let rack_size = if matches!(self.settings.max_unavailable, None | Some(Share::Count(3))) { 3 } else { 2 };
        let (name, rack) = (format!("n{number}"), format!("r{}", number / rack_size));
        let rack = self.chance(0.9).then_some(rack);
        let pool = self.chance(0.4).then_some("a");
        let taint = self.chance(0.2).then(|| self.settings.runtime_required_taint.clone());
        self.add_node(&name, |node| {
            node.labels = node.labels.with([(RACK, rack.as_deref()), (POOL, pool)]);
            SCALE_DOWN_GUARDS
                .iter()
                .zip(own_guards(&name))
                .for_each(|(key, value)| set(&mut node.annotations, key, value));
            node.taints.extend(taint);
        });
        self.place_job(&name, Job::Daemon);
        if self.chance(0.8) {
            self.schedule_job(&name, Job::Plain);
        }
        // Nodes that no rollout cordons are the ones whose jobs only the rack's protection can save.
        if self.chance(0.15) {
            self.drop_label_for_a_while(&name.as_str().into(), SELECTED);
            self.run_job_for_a_while(&name, Job::Training);
        } else if self.chance(0.15) {
            self.run_job_for_a_while(&name, Job::Training);
        }
    }

    /// The Go operator has finished some nodes, and is stopped in the middle of one.
    fn begin_with_a_takeover(&mut self) {
        self.stop_operator();
        let first = self.api.state.node_wrights.values().min_by_key(|it| (it.spec.priority, it.name.clone()));
        let (first, prefix) = (first.unwrap().clone(), self.pick(Prefix::ALL).unwrap());
        let reboots =
            first.spec.packages.values().flat_map(|it| &it.interrupt).any(|it| it.type_ == InterruptType::Reboot);
        let mut nodes = Vec::from_iter(self.api.state.nodes.keys().map(|node| (node.clone(), Progress::Complete)));
        nodes.retain(|(node, _)| self.node(node).labels.contains(SELECTED));
        nodes.truncate(self.number(1..=3) as usize);
        if let (Some((_, progress)), true) = (nodes.last_mut(), reboots) {
            let stage = self.pick([Stage::Apply, Stage::Config, Stage::PostInterrupt]).unwrap();
            let choices = [
                ("takeover of a cordon", Progress::Cordoned),
                ("takeover in mid-stage", Progress::Running(stage)),
                ("takeover in mid-reboot", Progress::Running(Stage::Interrupt)),
            ];
            let (what, chosen) = self.pick(choices).unwrap();
            self.count(what);
            *progress = chosen;
        }
        self.hand_over(&first.name, prefix, &nodes);
        let gap = self.pick([0, 0, 10, 25, 300]).unwrap();
        self.run_for(secs(gap));
        self.start_operator();
    }

    pub fn weather_a_storm(&mut self) {
        if self.chance(0.35) {
            self.begin_with_a_takeover();
        }
        let pace = self.pick([15, 40, 90]).unwrap();
        for _ in 0..self.number(10..=30) {
            let pause = self.millis(0..=pace * 1000);
            // Half of the upsets come on the heels of a step, where the races are.
            let step = self.pick(TURNING_POINTS).filter(|_| self.chance(0.5)).map(|step| (step, self.counted(step)));
            if self.run_until(pause, |sim| step.is_some_and(|(step, count)| sim.counted(step) > count)) {
                let moment = self.millis(0..=120);
                self.run_for(moment);
            }
            self.probe();
            self.upset_something();
        }
        self.recreate_during_next(None);
        // By then every passing fault has been undone.
        self.run_for(mins(10));
        self.log("calm");
        self.faults = Faults { watch_stalls: self.faults.watch_stalls, ..Faults::default() };
        let has_settled = (0..100).any(|_| {
            self.probe();
            self.do_what_is_left_to_users();
            self.run_until(mins(5), Self::is_settled) && {
                self.run_for(mins(6));
                self.is_settled()
            }
        });
        assert!(has_settled, "convergence: the rollout does not finish");
        self.do_what_is_left_to_users();
        self.run_for(mins(1));
        self.stays_quiet();
        self.api.state.nodes.keys().for_each(|node| self.judge_leftovers(node, own_guards(node)));
    }

    fn probe(&mut self) {
        if self.is_operator_idle() {
            self.count("probe for lost wake-ups");
            let work = self.overlooked_work();
            assert!(work.is_none(), "wake-up: the operator sleeps on {}", work.unwrap_or_default());
        }
    }

    /// The things that by design wait for a person.
    fn do_what_is_left_to_users(&mut self) {
        for (name, view) in self.api.state.node_wrights.clone() {
            if view
                .stored
                .summary
                .compartment_statuses
                .values()
                .any(|it| it.batch_state.is_some_and(|it| it.should_stop))
            {
                self.reset_batches(&name);
            }
            if view.stored.summary.condition(conditions::ROLLOUT_STOPPED).is_some() {
                self.resume(&name);
            }
            self.edit_spec(&name, |spec| {
                let needed: Vec<_> =
                    spec.packages.values().flat_map(|package| package.depends_on.keys().cloned()).collect();
                let dependencies = spec.packages.iter_mut().filter(|(name, _)| needed.contains(name));
                dependencies
                    .flat_map(|(_, package)| &mut package.uninstall)
                    .for_each(|uninstall| uninstall.apply = false);
            });
        }
        let is_parked = |name: &&Name| self.node(name).annotations.contains(keys::RUNTIME_REQUIRED_CORDON);
        for node in self.api.state.nodes.keys().filter(is_parked).cloned().collect::<Vec<_>>() {
            self.count("runtimeRequiredCordonAfter");
            self.cordon(&node, false);
        }
    }

    /// Neither time nor a new leader brings a write, but for expiring Pods and a status that names the next window.
    pub fn stays_quiet(&mut self) {
        let has_windows = self.api.state.node_wrights.values().any(|it| !it.spec.maintenance_windows.is_empty());
        let writes = |sim: &Self| {
            let counts = |kind: &str| {
                kind.starts_with("write") && kind != "write: sweep" && !(has_windows && kind == "write: status")
            };
            sim.counts.iter().filter(|(kind, _)| counts(kind)).map(|(kind, count)| (*kind, *count)).collect::<Vec<_>>()
        };
        let before = writes(self);
        self.run_for(mins(20) + secs(1));
        self.probe();
        self.crash();
        self.run_for(mins(1));
        assert_eq!(writes(self), before, "quiet: a settled cluster is written to");
    }
}
