//! However a package is bad, and whatever becomes of its victims, it reaches few hosts and never reads `complete`.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use nodewright_planner::{Settings, observed::Name};
use nodewright_types::{NodeWrightStatus, Stage, Status, conditions};
use serde_json::json;

use super::pace::Pace;
use crate::{
    kit::{MAIN, plain, rebooting},
    seeds::for_each_seed,
    sim::{Flaw, Host, Pod, Sim, mins, secs},
};

/// How long the operator may take to act on what a Node shows, a restart included.
const REACTION: SignedDuration = SignedDuration::from_secs(45);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Harm {
    Fails,
    KillsLater,
    KillsAtOnce,
    Hangs,
    KillsAtTheReboot,
    FillsTheDisk,
    CannotBePulled,
}

/// What becomes of a Node once it shows harm.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Fate {
    Stays,
    Deleted,
    ReplacedUnderItsName,
    Replaced,
    RegistersAgain,
}

/// There are 7, 5 and 9 of these, so any 315 seeds in a row have every combination.
#[derive(Clone, Copy, Debug)]
struct Case(Harm, Fate, Pace);

impl Case {
    fn of(seed: u64) -> Self {
        use {Fate::*, Harm::*};
        let harms = [Fails, KillsLater, KillsAtOnce, Hangs, KillsAtTheReboot, FillsTheDisk, CannotBePulled];
        let fates = [Stays, Deleted, ReplacedUnderItsName, Replaced, RegistersAgain];
        let seed = seed as usize;
        let harm = harms[seed % harms.len()];
        // An image that cannot be pulled leaves the host as it was, so no cloud takes it away.
        let fate = if harm == CannotBePulled { Stays } else { fates[seed % fates.len()] };
        Self(harm, fate, Pace::ALL[seed % Pace::ALL.len()])
    }
}

/// One rollout of a bad package, and what it has done so far.
struct BadChange {
    sim: Sim,
    case: Case,
    reboots: bool,
    /// Whether new nodes join behind the runtime-required taint.
    gates: bool,
    /// From the last stage to a late death, and from the first sign of harm to the Node's deletion.
    fuse: SignedDuration,
    patience: SignedDuration,
    /// The hosts that the package has run on, and how often it was begun on each.
    changed: BTreeMap<String, BTreeSet<String>>,
    /// By UID, the Nodes whose hosts are harmed or will be, and those that show it.
    struck: BTreeSet<String>,
    shown: BTreeSet<String>,
    first_shown: Option<Timestamp>,
    /// Since when each host has shown harm, until it is back.
    victims: BTreeMap<String, Timestamp>,
    deletions: Vec<(Timestamp, Name)>,
    /// Each deleted Node's host, with when its place is filled and how many crashes there had been shortly before.
    vacancies: Vec<(Timestamp, Host)>,
    crashes: Vec<Timestamp>,
}

impl BadChange {
    fn begin(seed: u64) -> Self {
        let case @ Case(harm, _, pace) = Case::of(seed);
        let settings =
            Settings { backoff_limit: (seed % 2) as u32, stage_timeout: Some(mins(20)), ..Settings::default() };
        let mut sim = Sim::new(seed, settings);
        let (nodes, rack_size) = (sim.number(16..=24), sim.number(2..=3));
        sim.add_fleet(nodes as usize, rack_size as usize);
        let (reboots, gates) = (harm == Harm::KillsAtTheReboot || sim.chance(0.6), sim.chance(0.3));
        let mut spec = pace.draw(&mut sim);
        spec["runtimeRequired"] = json!(gates);
        if sim.chance(0.5) {
            sim.faults.crash_after_write = 0.01;
        }
        let (fuse, patience) = (secs(sim.number(60..=600)), secs(sim.pick([2, 90, 600, 1800]).unwrap()));
        let fuse = if harm == Harm::FillsTheDisk { sim.pick([secs(0), secs(5), fuse]).unwrap() } else { fuse };
        sim.log(format_args!("{case:?}, a fuse of {fuse:#} and a patience of {patience:#}"));
        sim.create(MAIN, if reboots { rebooting(spec) } else { plain(spec) });
        Self {
            sim,
            case,
            reboots,
            gates,
            fuse,
            patience,
            changed: BTreeMap::new(),
            struck: BTreeSet::new(),
            shown: BTreeSet::new(),
            first_shown: None,
            victims: BTreeMap::new(),
            deletions: Vec::new(),
            vacancies: Vec::new(),
            crashes: Vec::new(),
        }
    }

    /// Looks at the cluster after each change to it.
    fn run_for(&mut self, time: SignedDuration) {
        let end = self.sim.now + time;
        while self.sim.now < end {
            self.do_harm();
            self.notice_harm();
            self.play_the_cloud();
            self.judge();
            let due = self.deletions.iter().map(|it| it.0).chain(self.vacancies.iter().map(|it| it.0));
            let until = due.fold(end.min(self.sim.now + mins(10)), Timestamp::min);
            let news = |sim: &Sim| (sim.api.version, sim.counted("reboot"));
            let last = news(&self.sim);
            self.sim.run_until(until.duration_since(self.sim.now), |sim| news(sim) != last);
            self.crashes.resize(self.sim.counted("crash"), self.sim.now);
        }
    }

    /// The Pods of stages and interrupts, unless they were meant for an earlier Node of the same name.
    fn pods(&self) -> impl Iterator<Item = &Pod> {
        let is_current = |pod: &&Pod| {
            self.sim.api.state.nodes.get(&pod.view.node).is_some_and(|node| node.view.created <= pod.view.created)
        };
        self.sim.api.pods.values().filter(is_current)
    }

    fn do_harm(&mut self) {
        let Case(harm, ..) = self.case;
        let flaw = match harm {
            Harm::Fails => Some(Flaw::StagesFail),
            Harm::Hangs => Some(Flaw::StagesHang),
            Harm::CannotBePulled => Some(Flaw::CannotPull),
            _ => None,
        };
        self.sim.hosts.values_mut().for_each(|host| host.flaw = flaw);
        let last = if self.reboots { Stage::PostInterrupt } else { Stage::Config };
        let is_harmful = |pod: &Pod| match harm {
            Harm::KillsAtOnce | Harm::FillsTheDisk => pod.view.has_passed(Stage::Apply),
            Harm::KillsAtTheReboot => self.sim.hosts[&pod.view.node].is_shutting_down,
            Harm::KillsLater => pod.view.has_passed(last),
            Harm::Fails | Harm::Hangs | Harm::CannotBePulled => false,
        };
        let pods = self.pods().filter(|pod| !pod.view.purpose.only_looks());
        for (name, is_harmful) in pods.map(|pod| (pod.view.node.clone(), is_harmful(pod))).collect::<Vec<_>>() {
            let node = self.sim.node(&name);
            self.changed.entry(node.host.clone()).or_default().insert(node.uid.clone());
            if !is_harmful || !self.struck.insert(node.uid.clone()) {
                continue;
            }
            match harm {
                Harm::FillsTheDisk => {
                    self.sim.after_on(&name.clone(), self.fuse, move |sim| sim.fill_disk(&name));
                }
                Harm::KillsLater => {
                    let wait = self.fuse + secs(self.sim.number(0..=60));
                    self.sim.after_on(&name.clone(), wait, move |sim| sim.kill(&name));
                }
                _ => self.sim.kill(&name),
            }
        }
    }

    fn notice_harm(&mut self) {
        let has_failed = |pod: &&Pod| pod.view.has_deadline || pod.view.trouble().is_some();
        let is_stage_bad = matches!(self.case.0, Harm::Fails | Harm::Hangs | Harm::CannotBePulled);
        let failed = self.pods().filter(|pod| is_stage_bad && pod.view.stage != Stage::Interrupt).filter(has_failed);
        let ailing = self.sim.api.state.nodes.values().map(|node| &node.view).filter(|node| {
            let is_dead = self.struck.contains(&node.uid) && node.is_silent() && !self.sim.is_up(&node.name);
            // A host whose disk has yet to fill is silent only for its reboot.
            if self.case.0 == Harm::FillsTheDisk { node.conditions.contains("DiskPressure") } else { is_dead }
        });
        let harmed = failed.map(|pod| self.sim.node(&pod.view.node)).chain(ailing);
        let harmed: Vec<_> = harmed.filter(|node| !self.shown.contains(&node.uid)).cloned().collect();
        for node in harmed {
            if !self.shown.insert(node.uid) {
                continue;
            }
            self.sim.note("harm shows", &node.name);
            self.first_shown.get_or_insert(self.sim.now);
            self.victims.insert(node.host, self.sim.now);
            if self.case.1 != Fate::Stays {
                let wait = self.patience + self.sim.millis(0..=self.patience.as_secs() * 500);
                self.deletions.push((self.sim.now + wait, node.name));
            }
        }
    }

    fn play_the_cloud(&mut self) {
        let now = self.sim.now;
        for (_, node) in self.deletions.extract_if(.., |(at, _)| *at <= now).collect::<Vec<_>>() {
            let host = self.sim.delete_node(&node);
            if self.case.1 != Fate::Deleted {
                self.vacancies.push((now + secs(self.sim.number(30..=300)), host));
            }
        }
        for (_, host) in self.vacancies.extract_if(.., |(at, _)| *at <= now).collect::<Vec<_>>() {
            let name = &host.registered.name;
            match self.case.1 {
                Fate::RegistersAgain => {
                    // A Node that went while no operator ran has taken the record of its reboot with it.
                    if self.crashes.iter().any(|at| *at > now - mins(6)) {
                        self.sim.witness_lost_record(name);
                    }
                    self.victims.remove(&host.registered.host);
                    self.sim.register_again(&host);
                }
                Fate::ReplacedUnderItsName => self.sim.replace_machine(&host, name, self.gates),
                _ => self.sim.replace_machine(&host, &format!("{name}-new"), self.gates),
            }
        }
    }

    /// The nodes that had their slots when the first casualty showed could be changed before it did.
    fn most_changes(&self) -> Option<usize> {
        let by = self.first_shown? + secs(2);
        let exposed = self.sim.evidence.slots.iter().filter(|(at, _)| *at <= by).map(|(_, node)| node);
        let exposed = exposed.collect::<BTreeSet<_>>().len();
        Some(match self.case {
            // The first casualty uses up this budget.
            Case(_, Fate::Stays, Pace::One) => exposed,
            // No canary of the ramp passes.
            Case(Harm::Fails | Harm::Hangs, Fate::Stays, Pace::Unset) if !self.reboots => 3,
            // A policy that asks for more bad batches than one gets them.
            Case(.., Pace::Threshold(batches)) => ((1 + batches) * exposed).max(3),
            _ => (2 * exposed).max(3),
        })
    }

    fn judge(&self) {
        let (case, changed) = (self.case, self.changed.len());
        if let Some(most) = self.most_changes() {
            assert!(changed <= most, "spread: {case:?} reaches more than {most} hosts");
        }
        let repeats = self.changed.values().map(BTreeSet::len).max().unwrap_or_default();
        assert!(repeats <= 4, "loop: {case:?} is begun {repeats} times on one host");
        let is_known = |since: &Timestamp| *since + REACTION < self.sim.now;
        let is_complete = self.sim.api.statuses.get(MAIN).is_some_and(|it| it.status == Some(Status::Complete));
        assert!(!(is_complete && self.victims.values().any(is_known)), "complete: {case:?} reads complete");
    }

    /// A backup has the annotations, and no status.
    fn restore_from_backup(&mut self) {
        self.sim.faults.crash_after_write = 0.0;
        self.run_for(mins(1));
        self.sim.stop_operator();
        self.sim.put_status(MAIN, NodeWrightStatus::default());
        self.sim.start_operator();
    }
}

fn roll_out(seed: u64) -> Sim {
    let mut it = BadChange::begin(seed);
    it.run_for(mins(6 * 60));
    it.restore_from_backup();
    // Past the day after which failed runs start over, and lost nodes are forgotten.
    it.run_for(mins(26 * 60));
    let (case, sim) = (it.case, &it.sim);
    assert!(it.first_shown.is_some(), "{case:?} did no harm");
    let is_told =
        !sim.condition(conditions::STALLED).is_empty() || !sim.condition(conditions::ROLLOUT_STOPPED).is_empty();
    assert!(is_told || it.victims.is_empty(), "silence: {case:?} is neither stalled nor stopped");
    println!("seed {seed}: {case:?} reached {} of at most {:?}", it.changed.len(), it.most_changes());
    it.sim
}

#[test]
fn a_bad_change_stops_by_itself() {
    for_each_seed(0..35, &["harm shows", "crash"], roll_out);
}

/// A reboot that timed out, late losses under a policy, and a host that is lost again and again.
#[test]
fn cases_beyond_the_default_seeds_stop_too() {
    for_each_seed(0..3, &[], |index| roll_out([144, 43, 64][index as usize % 3]));
}

/// The seeds of two cases that have tighter bounds: failing stages with no budget, and late deaths under a budget of one.
#[test]
fn the_ramp_and_a_budget_of_one_stop_it_sooner() {
    for first in [0, 190] {
        for_each_seed(0..4, &[], |round| roll_out(first + 315 * round));
    }
}
