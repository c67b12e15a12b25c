//! One rollout on a virtual clock, measured the same way whoever makes it.

use std::ops::Range;

use k8s_tests::program::quantile;

use super::jobs::{DAY, Demand, HOUR, Job, MINUTE, Scheduler};

/// How long each part of a change takes. The last three are an outage of 25 minutes.
pub const PREFLIGHT: i64 = MINUTE;
pub const INSTALL: i64 = 4 * MINUTE;
pub const REBOOT: i64 = 20 * MINUTE;
pub const POST_INTERRUPT: i64 = MINUTE;

pub const BUDGET_PERCENT: usize = 10;
const PATIENCE: i64 = 180 * DAY;

/// Whatever patches the fleet.
pub trait Patcher {
    fn job_started(&mut self, _: &Job) {}
    fn job_ended(&mut self, _: &Job) {}
    /// Acts on all that has happened, and returns when to be called again if no job starts or ends before then.
    fn step(&mut self, fleet: &mut Fleet) -> Option<i64>;
}

/// The nodes, their jobs, and what has been done to them.
pub struct Fleet {
    pub now: i64,
    pub scheduler: Scheduler,
    /// How many nodes go down together.
    pub unit: usize,
    cordoned: Vec<bool>,
    /// Whether the node has rebooted under its present cordon.
    is_out: Vec<bool>,
    patched: Vec<Option<i64>>,
    killed: Vec<Job>,
    outcome: Outcome,
}

/// What a rollout cost. Days are infinite for one that did not finish.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Outcome {
    /// Until 95% and all of the nodes were patched.
    pub days: [f64; 2],
    /// The same for the jobs that ran at the start: no rollout that spares them ends sooner.
    pub floor: [f64; 2],
    pub idle_node_hours: f64,
    pub jobs_killed: usize,
    pub cordons: usize,
    /// The cordons under which a node rebooted.
    pub outages: usize,
    pub reboots: usize,
    /// The most nodes, or racks, that had idle nodes under a cordon for more than `RELEASE` at a stretch.
    pub most_out: usize,
}

/// How long a node that has fallen idle may stay cordoned before it counts against the budget.
const RELEASE: i64 = 10;

impl Fleet {
    pub fn size(&self) -> usize {
        self.cordoned.len()
    }

    pub fn unit_of(&self, node: usize) -> Range<usize> {
        let first = node - node % self.unit;
        first..first + self.unit
    }

    pub fn set_cordon(&mut self, node: usize, is_cordoned: bool) {
        self.outcome.cordons += usize::from(is_cordoned && !self.cordoned[node]);
        self.cordoned[node] = is_cordoned;
        self.is_out[node] &= is_cordoned;
    }

    /// A reboot kills the jobs of the node's whole unit.
    pub fn reboot(&mut self, node: usize) {
        self.outcome.reboots += 1;
        self.outcome.outages += usize::from(!std::mem::replace(&mut self.is_out[node], true));
        self.unit_of(node).for_each(|mate| self.kill(mate));
    }

    pub fn kill(&mut self, node: usize) {
        self.killed.extend(self.scheduler.kill(node));
    }

    pub fn set_patched(&mut self, node: usize) {
        self.patched[node].get_or_insert(self.now);
    }
}

pub fn run<P: Patcher>(demand: Demand, unit: usize, patcher: impl FnOnce(&Fleet) -> P) -> Outcome {
    let mut fleet = Fleet {
        now: 0,
        scheduler: Scheduler::warm(demand),
        unit,
        cordoned: vec![false; demand.nodes],
        is_out: vec![false; demand.nodes],
        patched: vec![None; demand.nodes],
        killed: Vec::new(),
        outcome: Outcome::default(),
    };
    let floor = days((0..demand.nodes).map(|node| fleet.scheduler.free_at(fleet.unit_of(node)).or(Some(0))));
    let (mut patcher, mut idle) = (patcher(&fleet), IdleNodes::new(demand.nodes / unit));
    while fleet.now < PATIENCE && fleet.patched.contains(&None) {
        // The scheduler always wins the race for a node that falls idle, or is uncordoned.
        fleet.scheduler.end_jobs(fleet.now).iter().for_each(|job| patcher.job_ended(job));
        fleet.scheduler.start_jobs(fleet.now, &fleet.cordoned).iter().for_each(|job| patcher.job_started(job));
        let again = patcher.step(&mut fleet);
        fleet.outcome.jobs_killed += fleet.killed.len();
        fleet.killed.drain(..).for_each(|job| patcher.job_ended(&job));
        let next = again.into_iter().chain(fleet.scheduler.next_end()).min().unwrap_or(PATIENCE).max(fleet.now + 1);
        idle.count_until(next, &mut fleet);
        fleet.now = next;
    }
    Outcome { days: days(fleet.patched.into_iter()), floor, ..fleet.outcome }
}

/// Since when each unit has had an idle node under a cordon.
struct IdleNodes(Vec<Option<i64>>);

impl IdleNodes {
    fn new(units: usize) -> Self {
        Self(vec![None; units])
    }

    fn count_until(&mut self, next: i64, fleet: &mut Fleet) {
        let (mut nodes, mut units) = (0, 0);
        for (unit, since) in self.0.iter_mut().enumerate() {
            let before = nodes;
            for node in unit * fleet.unit..(unit + 1) * fleet.unit {
                nodes += i64::from(fleet.cordoned[node] && fleet.scheduler.is_idle(node));
            }
            *since = if nodes > before { since.or(Some(fleet.now)) } else { None };
            units += usize::from(since.is_some_and(|since| next - since > RELEASE));
        }
        fleet.outcome.idle_node_hours += (nodes * (next - fleet.now)) as f64 / HOUR as f64;
        fleet.outcome.most_out = fleet.outcome.most_out.max(units);
    }
}

fn days(times: impl Iterator<Item = Option<i64>>) -> [f64; 2] {
    let mut days: Vec<_> = times.map(|time| time.map_or(f64::INFINITY, |it| it as f64 / DAY as f64)).collect();
    days.sort_by(f64::total_cmp);
    [95, 100].map(|percent| days[(days.len() * percent).div_ceil(100) - 1])
}

/// Of a figure over several runs.
pub fn median(outcomes: &[Outcome], figure: impl Fn(&Outcome) -> f64) -> f64 {
    let median = quantile(&outcomes.iter().map(figure).collect::<Vec<_>>(), 0.5);
    if median.is_nan() { f64::INFINITY } else { median }
}
