//! Each NodeWright's phases, waits, cordons and drift. Nothing is reported while a rollout is stuck, so ages and sums are
//! worked out at each scrape. The Go operator had none of these, so they have no legacy twin.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use nodewright_planner::{
    observed::Name,
    record::Phase,
    report::{CordonState, Tally, Waits},
};
use parking_lot::Mutex;
use prometheus::{
    CounterVec, GaugeVec, Opts,
    core::{Collector, Desc},
    proto::MetricFamily,
};

/// One NodeWright's latest tally, and what its cordons had cost by then.
#[derive(Default)]
struct Latest {
    at: Timestamp,
    phases: BTreeMap<Phase, usize>,
    waits: Waits,
    drifted: usize,
    unverified: usize,
    /// When this leader first saw each cordoned node in its present state.
    entered: BTreeMap<(CordonState, Name), Timestamp>,
    node_seconds: BTreeMap<CordonState, f64>,
}

impl Latest {
    fn advance_to(&mut self, now: Timestamp) {
        let elapsed = age(Some(self.at), now);
        for (state, _) in self.waits.cordons.values() {
            *self.node_seconds.entry(*state).or_default() += elapsed;
        }
        self.at = now;
    }
}

#[derive(Clone)]
pub(super) struct PublishedWaits {
    latest: Arc<Mutex<BTreeMap<String, Latest>>>,
    /// These are empty between scrapes.
    phases: GaugeVec,
    held: GaugeVec,
    hold_age: GaugeVec,
    cordoned: GaugeVec,
    cordon_age: GaugeVec,
    state_age: GaugeVec,
    interrupt_age: GaugeVec,
    drifted: GaugeVec,
    unverified: GaugeVec,
    node_seconds: CounterVec,
}

impl PublishedWaits {
    pub fn new() -> Result<Self, prometheus::Error> {
        let options = |name, help| Opts::new(name, help).namespace("nodewright");
        let labels = |more: &[&'static str]| [&["nodewright_name"], more].concat();
        let gauge = |name, help, more| GaugeVec::new(options(name, help), &labels(more));
        let (hold, state) = (&["cause", "ended_by"], &["state"]);
        Ok(Self {
            latest: Arc::default(),
            phases: gauge("nodes_by_phase", "Nodes in each phase of their lifecycle", &["phase"])?,
            held: gauge("nodes_held", "Unfinished nodes that wait for each cause", hold)?,
            hold_age: gauge("oldest_hold_age_seconds", "How long the first of them has waited", hold)?,
            cordoned: gauge("nodes_cordoned", "Nodes under its cordon", state)?,
            cordon_age: gauge("oldest_cordon_age_seconds", "How long ago the first of them was cordoned", &[])?,
            state_age: gauge("longest_cordon_state_seconds", "The longest that one has been in its state", state)?,
            drifted: gauge("nodes_drifted", "Nodes on which a package's verify checks failed", &[])?,
            unverified: gauge("nodes_unverified", "Nodes on which a package's verify checks could not run", &[])?,
            interrupt_age: gauge("oldest_interrupt_age_seconds", "How long its oldest interrupt has run", &[])?,
            node_seconds: CounterVec::new(
                options("cordoned_node_seconds_total", "Time that nodes have spent under its cordon"),
                &labels(state),
            )?,
        })
    }

    pub fn insert(&self, name: &str, tally: &Tally, now: Timestamp) {
        let mut all = self.latest.lock();
        let latest = all.entry(name.to_owned()).or_default();
        latest.advance_to(now);
        (latest.phases, latest.waits) = (tally.phases.clone(), tally.waits.clone());
        (latest.drifted, latest.unverified) = (tally.drifted, tally.unverified);
        let states = tally.waits.cordons.iter().map(|(node, (state, _))| (*state, node.clone()));
        latest.entered = states.map(|key| (key.clone(), latest.entered.get(&key).copied().unwrap_or(now))).collect();
    }

    pub fn remove(&self, name: &str) {
        self.latest.lock().remove(name);
    }

    fn gauges(&self) -> [&GaugeVec; 9] {
        [
            &self.phases,
            &self.held,
            &self.hold_age,
            &self.cordoned,
            &self.cordon_age,
            &self.state_age,
            &self.interrupt_age,
            &self.drifted,
            &self.unverified,
        ]
    }

    fn collect_at(&self, now: Timestamp) -> Vec<MetricFamily> {
        // Held throughout, since concurrent scrapes share the gauges.
        let mut all = self.latest.lock();
        for (name, latest) in &mut *all {
            latest.advance_to(now);
            self.set(name, latest);
        }
        let families =
            self.gauges().into_iter().flat_map(Collector::collect).chain(self.node_seconds.collect()).collect();
        self.gauges().into_iter().for_each(GaugeVec::reset);
        self.node_seconds.reset();
        families
    }

    fn set(&self, name: &str, Latest { at, phases, waits, drifted, unverified, entered, node_seconds }: &Latest) {
        for phase in Phase::ALL {
            let nodes = phases.get(&phase).copied().unwrap_or_default();
            self.phases.with_label_values(&[name, &format!("{phase:?}")]).set(nodes as f64);
        }
        for ((cause, ended_by), group) in &waits.holds {
            let labels = [name, cause, &format!("{ended_by:?}")];
            self.held.with_label_values(&labels).set(group.nodes as f64);
            if group.since.is_some() {
                self.hold_age.with_label_values(&labels).set(age(group.since, *at));
            }
        }
        for (state, word) in CordonState::ALL {
            let times = || entered.iter().filter(|((it, _), _)| *it == state).map(|(_, since)| *since);
            self.cordoned.with_label_values(&[name, word]).set(times().count() as f64);
            self.state_age.with_label_values(&[name, word]).set(age(times().min(), *at));
            self.node_seconds
                .with_label_values(&[name, word])
                .inc_by(node_seconds.get(&state).copied().unwrap_or_default());
        }
        let first_cordon = waits.cordons.values().filter_map(|(_, since)| *since).min();
        self.cordon_age.with_label_values(&[name]).set(age(first_cordon, *at));
        self.drifted.with_label_values(&[name]).set(*drifted as f64);
        self.unverified.with_label_values(&[name]).set(*unverified as f64);
        self.interrupt_age.with_label_values(&[name]).set(age(waits.interrupting_since, *at));
    }
}

impl Collector for PublishedWaits {
    fn desc(&self) -> Vec<&Desc> {
        self.gauges().into_iter().flat_map(Collector::desc).chain(self.node_seconds.desc()).collect()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        self.collect_at(Timestamp::now())
    }
}

/// In seconds. Zero for what has not begun, also by a clock that was set back.
fn age(since: Option<Timestamp>, now: Timestamp) -> f64 {
    since.map_or(0.0, |since| now.duration_since(since).as_secs_f64().max(0.0))
}

#[cfg(test)]
mod tests {
    use prometheus::TextEncoder;

    use super::*;

    #[test]
    fn ages_and_idle_time_grow_between_tallies_and_the_sum_outlasts_the_cordon() {
        let (published, at) = (PublishedWaits::new().unwrap(), |second| Timestamp::from_second(second).unwrap());
        let idle = |second| {
            let families = published.collect_at(at(second)).into_iter().filter(|it| !it.get_metric().is_empty());
            let text = TextEncoder::new().encode_to_string(&Vec::from_iter(families)).unwrap();
            Vec::from_iter(text.lines().filter_map(|line| line.split_once("\"idle\"} ")?.1.parse::<u32>().ok()))
        };
        let rack = |state| {
            let mut tally = Tally::default();
            tally.waits.cordons.extend((0..17).map(|it| (format!("gpu-{it}").into(), (state, Some(at(0))))));
            tally
        };
        // The time that a job ran under the cordon was not idle.
        published.insert("os", &rack(CordonState::Busy), at(0));
        published.insert("os", &rack(CordonState::Idle), at(1000));
        assert_eq!(idle(1010), [17, 10, 170]);
        published.insert("os", &rack(CordonState::Idle), at(1015));
        assert_eq!(idle(1020), [17, 20, 340]);
        published.insert("os", &Tally::default(), at(1030));
        assert_eq!(idle(5000), [0, 0, 510]);
        assert_eq!(idle(4000), [0, 0, 510]);
    }
}
