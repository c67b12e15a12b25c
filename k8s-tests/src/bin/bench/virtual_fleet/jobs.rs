//! Gang jobs on whole nodes, from an endless first-in-first-out queue. Times are seconds since the change was made.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};

use clap::ValueEnum;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

pub const MINUTE: i64 = 60;
pub const HOUR: i64 = 60 * MINUTE;
pub const DAY: i64 = 24 * HOUR;
pub const RACK: usize = 18;

const LONGEST_JOB: i64 = 7 * DAY;
const WARM_UP: i64 = 14 * DAY;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Mix {
    /// A third of node time in jobs of 1 to 16 nodes (median 1 h), the rest in jobs of 32 to 128 (8 h)
    Research,
    /// Half in jobs of 1 to 8 nodes (median 30 min), half in jobs of 16 to 256 (24 h)
    Pretraining,
}

/// Jobs whose lengths are log-normal.
struct Class {
    share_of_node_time: f64,
    nodes: RangeInclusive<usize>,
    median: i64,
    sigma: f64,
}

impl Mix {
    fn classes(self) -> [Class; 2] {
        let class = |share_of_node_time, nodes, median, sigma| Class { share_of_node_time, nodes, median, sigma };
        match self {
            Self::Research => [class(1.0 / 3.0, 1..=16, HOUR, 1.8), class(2.0 / 3.0, 32..=128, 8 * HOUR, 1.3)],
            Self::Pretraining => [class(0.5, 1..=8, 30 * MINUTE, 2.0), class(0.5, 16..=256, DAY, 1.0)],
        }
    }
}

/// What the queue holds, whoever patches the fleet.
#[derive(Clone, Copy)]
pub struct Demand {
    pub nodes: usize,
    pub mix: Mix,
    /// The percentage of the nodes that jobs may take.
    pub load: usize,
    /// Jobs take nodes in aligned blocks of this many.
    pub block: usize,
    pub seed: u64,
}

#[derive(Clone)]
pub struct Job {
    pub id: u64,
    pub nodes: Vec<usize>,
    pub start: i64,
    pub end: i64,
    /// What an owner who guesses would state: up to three times its length.
    pub limit: i64,
}

struct Pending {
    size: usize,
    length: i64,
    limit: i64,
}

impl Class {
    fn draw(&self, block: usize, dice: &mut Xoshiro256PlusPlus) -> Pending {
        // The Box-Muller transform.
        let (radius, angle) = (1.0 - dice.random::<f64>(), dice.random::<f64>() * std::f64::consts::TAU);
        let normal = (-2.0 * radius.ln()).sqrt() * angle.cos();
        let length = ((self.median as f64 * (self.sigma * normal).exp()) as i64).clamp(1, LONGEST_JOB);
        let limit = dice.random_range(length..=3 * length).min(LONGEST_JOB);
        let blocks = (dice.random_range(self.nodes.clone()) + block / 2) / block;
        Pending { size: blocks.max(1) * block, length, limit }
    }

    /// In proportion to how often its jobs must come for it to get its share.
    fn frequency(&self, block: usize) -> f64 {
        let mut dice = Xoshiro256PlusPlus::seed_from_u64(0);
        let sample = (0..20_000).map(|_| self.draw(block, &mut dice));
        self.share_of_node_time / sample.map(|job| job.size as f64 * job.length as f64).sum::<f64>()
    }
}

pub struct Scheduler {
    demand: Demand,
    classes: [Class; 2],
    chance_of_first: f64,
    dice: Xoshiro256PlusPlus,
    head: Option<Pending>,
    started: u64,
    /// By their ends.
    running: BTreeMap<(i64, u64), Job>,
    /// Each node's job, as its key in `running`.
    occupants: Vec<Option<(i64, u64)>>,
    busy: usize,
}

impl Scheduler {
    /// One that has run for two weeks.
    pub fn warm(demand: Demand) -> Self {
        let classes = demand.mix.classes();
        let [first, second] = classes.each_ref().map(|class| class.frequency(demand.block));
        let mut scheduler = Self {
            demand,
            classes,
            chance_of_first: first / (first + second),
            dice: Xoshiro256PlusPlus::seed_from_u64(demand.seed),
            head: None,
            started: 0,
            running: BTreeMap::new(),
            occupants: vec![None; demand.nodes],
            busy: 0,
        };
        let (mut now, closed) = (-WARM_UP, vec![false; demand.nodes]);
        while now <= 0 {
            scheduler.end_jobs(now);
            scheduler.start_jobs(now, &closed);
            now = scheduler.next_end().unwrap_or(1);
        }
        scheduler
    }

    pub fn running(&self) -> impl Iterator<Item = &Job> {
        self.running.values()
    }

    pub fn next_end(&self) -> Option<i64> {
        self.running.keys().next().map(|(end, _)| *end)
    }

    /// When the last job on these nodes ends, if they have any.
    pub fn free_at(&self, nodes: Range<usize>) -> Option<i64> {
        self.occupants[nodes].iter().flatten().map(|(end, _)| *end).max()
    }

    pub fn is_idle(&self, node: usize) -> bool {
        self.occupants[node].is_none()
    }

    pub fn end_jobs(&mut self, now: i64) -> Vec<Job> {
        let due: Vec<_> = self.running.range(..=(now, u64::MAX)).map(|(key, _)| *key).collect();
        due.into_iter().filter_map(|key| self.remove(key)).collect()
    }

    /// Ends the node's job early, on all its nodes.
    pub fn kill(&mut self, node: usize) -> Option<Job> {
        self.remove(self.occupants[node]?)
    }

    fn remove(&mut self, key: (i64, u64)) -> Option<Job> {
        let job = self.running.remove(&key)?;
        job.nodes.iter().for_each(|node| self.occupants[*node] = None);
        self.busy -= job.nodes.len();
        Some(job)
    }

    /// Each job takes the first free nodes that are not closed. One that does not fit holds up the rest.
    pub fn start_jobs(&mut self, now: i64, closed: &[bool]) -> Vec<Job> {
        let (Demand { nodes, load, block, .. }, mut started) = (self.demand, Vec::new());
        loop {
            let head = self.head.get_or_insert_with(|| {
                self.classes[usize::from(!self.dice.random_bool(self.chance_of_first))].draw(block, &mut self.dice)
            });
            if (self.busy + head.size) * 100 > nodes * load {
                return started;
            }
            let blocks = (0..nodes).step_by(block).map(|first| first..first + block);
            let free = blocks.filter(|it| it.clone().all(|node| !closed[node] && self.occupants[node].is_none()));
            let taken: Vec<_> = free.flatten().take(head.size).collect();
            if taken.len() < head.size {
                return started;
            }
            let job =
                Job { id: self.started, nodes: taken, start: now, end: now + head.length, limit: now + head.limit };
            job.nodes.iter().for_each(|node| self.occupants[*node] = Some((job.end, job.id)));
            (self.busy, self.started, self.head) = (self.busy + job.nodes.len(), self.started + 1, None);
            self.running.insert((job.end, job.id), job.clone());
            started.push(job);
        }
    }
}
