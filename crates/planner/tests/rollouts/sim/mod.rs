//! A cluster on a virtual clock, with the shipped reconcile step as its operator.

mod api;
mod engine;
mod go_operator;
mod host;
mod kubelet;
mod users;
mod workloads;

use std::{collections::BTreeMap, fmt::Display, ops::RangeInclusive, sync::Arc};

use jiff::{RoundMode, SignedDuration, Timestamp, TimestampRound, Unit};
use nodewright_planner::{Settings, observed::Name};
use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};

pub use self::{
    api::{Api, Node, Record, Slot, State},
    engine::Call,
    go_operator::{Progress, REBOOT_DATA},
    host::{Flaw, GPU, HEALTH, Host},
    kubelet::{Pod, Step},
    users::{ALL_GPUS, POOL, RACK, SELECTED, set, taint},
    workloads::Job,
};
use crate::{judge::Evidence, seeds::chosen_seeds};

/// The longest that a watch lags, or a reply is late.
pub const LONGEST_LAG: SignedDuration = SignedDuration::from_secs(8);

/// Far more than any run needs: beyond it, something loops.
const MOST_STEPS: u64 = 200_000;

type Action = Box<dyn FnOnce(&mut Sim)>;

/// The chance of each thing that goes wrong by itself.
#[derive(Clone, Copy, Debug, Default)]
pub struct Faults {
    pub watch_stalls: f64,
    pub write_fails: f64,
    pub reply_is_lost: f64,
    pub reply_is_late: f64,
    pub crash_after_write: f64,
    pub stage_fails: f64,
    pub rough_reboot: f64,
}

pub struct Sim {
    pub now: Timestamp,
    pub settings: Arc<Settings>,
    pub faults: Faults,
    pub api: Api,
    pub hosts: BTreeMap<Name, Host>,
    pub evidence: Evidence,
    /// What has happened, in order.
    pub trace: Vec<(Timestamp, String)>,
    pub counts: BTreeMap<&'static str, usize>,
    /// For large fleets. All happens on a tick of this length, so that one dispatch serves many changes, and of the
    /// invariants only those about what hosts have run are judged: the others look at every node in every recent state.
    pub tick: Option<SignedDuration>,
    operator: engine::Operator,
    recreates: Option<Call>,
    /// Whether the operator has been judged since it fell idle.
    is_rest_judged: bool,
    dice: Xoshiro256PlusPlus,
    agenda: BTreeMap<(Timestamp, u64), Action>,
    steps: u64,
}

pub fn secs(seconds: i64) -> SignedDuration {
    SignedDuration::from_secs(seconds)
}

pub fn mins(minutes: i64) -> SignedDuration {
    SignedDuration::from_mins(minutes)
}

impl Sim {
    pub fn new(seed: u64, settings: Settings) -> Self {
        Self::starting_at("2027-01-04T00:00:00Z", seed, settings)
    }

    pub fn starting_at(time: &str, seed: u64, settings: Settings) -> Self {
        let settings = Arc::new(settings);
        Self {
            now: time.parse().unwrap(),
            operator: engine::Operator::new(&settings, 0),
            recreates: None,
            is_rest_judged: false,
            settings,
            faults: Faults::default(),
            api: Api::default(),
            hosts: BTreeMap::new(),
            evidence: Evidence::default(),
            trace: Vec::new(),
            counts: BTreeMap::new(),
            tick: None,
            dice: Xoshiro256PlusPlus::seed_from_u64(seed),
            agenda: BTreeMap::new(),
            steps: 0,
        }
    }

    pub fn after(&mut self, wait: SignedDuration, action: impl FnOnce(&mut Self) + 'static) {
        self.steps += 1;
        let most_steps = MOST_STEPS * (1 + self.hosts.len() as u64 / 100);
        assert!(self.steps < most_steps, "convergence: the run never rests");
        let at = self.now + wait.max(SignedDuration::ZERO);
        let on_tick =
            |tick| at.round(TimestampRound::new().smallest(Unit::Second).increment(tick).mode(RoundMode::Ceil));
        let at = self.tick.map_or(at, |tick| on_tick(tick.as_secs()).unwrap());
        self.agenda.insert((at, self.steps), Box::new(action));
    }

    fn is_judged(&self) -> bool {
        self.tick.is_none()
    }

    /// After a random number of seconds.
    pub fn later(&mut self, seconds: RangeInclusive<i64>, action: impl FnOnce(&mut Self) + 'static) {
        let wait = self.millis(seconds.start() * 1000..=seconds.end() * 1000);
        self.after(wait, action);
    }

    /// Unless the Node has been deleted by then, even if another has its name.
    pub fn after_on(&mut self, node: &Name, wait: SignedDuration, action: impl FnOnce(&mut Self) + 'static) {
        let (node, uid) = (node.clone(), self.node(node).uid.clone());
        self.after(wait, move |sim| {
            if sim.api.state.nodes.get(&node).is_some_and(|node| node.view.uid == uid) {
                action(sim);
            }
        });
    }

    pub fn run_for(&mut self, time: SignedDuration) {
        self.run_until(time, |_| false);
    }

    /// Returns whether the condition came to hold in time.
    pub fn run_until(&mut self, patience: SignedDuration, holds: impl Fn(&Self) -> bool) -> bool {
        let end = self.now + patience;
        while !holds(self) {
            let Some(next) = self.agenda.first_entry().filter(|next| next.key().0 <= end) else {
                self.now = end;
                return false;
            };
            self.now = next.key().0;
            next.remove()(self);
            let is_idle = self.is_judged() && self.is_operator_idle();
            if is_idle && !self.is_rest_judged {
                self.judge_rest(self.operator.cache());
            }
            self.is_rest_judged = is_idle;
        }
        true
    }

    pub fn chance(&mut self, probability: f64) -> bool {
        self.dice.random_bool(probability)
    }

    pub fn number(&mut self, range: RangeInclusive<i64>) -> i64 {
        self.dice.random_range(range)
    }

    pub fn millis(&mut self, range: RangeInclusive<i64>) -> SignedDuration {
        SignedDuration::from_millis(self.number(range))
    }

    pub fn pick<T>(&mut self, choices: impl IntoIterator<Item = T>) -> Option<T> {
        let mut choices: Vec<_> = choices.into_iter().collect();
        (!choices.is_empty()).then(|| choices.swap_remove(self.dice.random_range(0..choices.len())))
    }

    pub fn count(&mut self, what: &'static str) {
        *self.counts.entry(what).or_default() += 1;
    }

    pub fn counted(&self, what: &str) -> usize {
        self.counts.get(what).copied().unwrap_or_default()
    }

    pub fn log(&mut self, line: impl Display) {
        self.trace.push((self.now, line.to_string()));
    }

    /// Counts it and logs it.
    pub fn note(&mut self, what: &'static str, detail: impl Display) {
        self.count(what);
        self.log(format_args!("{what}: {detail}"));
    }
}

impl Drop for Sim {
    fn drop(&mut self) {
        if !std::thread::panicking() || chosen_seeds().is_some_and(|seeds| seeds.count() > 1) {
            return;
        }
        for (time, line) in &self.trace {
            eprintln!("{} {line}", time.strftime("%T%.3f"));
        }
        eprintln!("{} the end", self.now.strftime("%T%.3f"));
        self.api.state.nodes.values().for_each(|node| eprintln!("  {:?}", node.view));
        for (name, status) in &self.api.statuses {
            let raised = status.conditions.iter().filter(|it| it.status == "True" || it.type_ == "Ready");
            eprintln!(
                "  {name}: {:?} {:?}",
                raised.map(|it| &it.message).collect::<Vec<_>>(),
                status.compartment_statuses
            );
        }
    }
}
