//! The gauges of each NodeWright. They are built from its latest tally at each scrape, so no series can go stale.

use std::{collections::BTreeMap, sync::Arc};

use nodewright_planner::report::Tally;
use nodewright_types::{CompartmentStatus, Stage, State, Status};
use parking_lot::Mutex;
use prometheus::{
    IntGaugeVec, Opts,
    core::{Collector, Desc},
    proto::MetricFamily,
};

type RolloutGauge = (&'static str, &'static str, fn(&CompartmentStatus) -> i64);

const ROLLOUT: [RolloutGauge; 8] = [
    ("rollout_matched_nodes", "Nodes in the compartment", |it| it.matched),
    ("rollout_ceiling", "Most nodes allowed at once", |it| it.ceiling),
    ("rollout_in_progress", "Nodes being worked on", |it| it.in_progress),
    ("rollout_completed", "Nodes done", |it| it.completed),
    ("rollout_progress_percent", "Share of nodes done, 0 to 100", |it| it.progress_percent),
    ("rollout_current_batch", "Number of the batch", |it| it.batch_state.unwrap_or_default().current_batch),
    ("rollout_consecutive_failures", "Failed batches in a row", |it| {
        it.batch_state.unwrap_or_default().consecutive_failures
    }),
    ("rollout_should_stop", "1 when failures stopped the rollout", |it| {
        it.batch_state.unwrap_or_default().should_stop.into()
    }),
];

/// The `policy_name` of a NodeWright that has no policy.
const NO_POLICY: &str = "legacy";

#[derive(Clone)]
pub(super) struct Published {
    tallies: Arc<Mutex<BTreeMap<String, Tally>>>,
    /// One set per prefix, empty between scrapes.
    gauges: Vec<Gauges>,
}

impl Published {
    pub fn new(publish_legacy: bool) -> Result<Self, prometheus::Error> {
        let prefixes = ["nodewright"].into_iter().chain(publish_legacy.then_some("skyhook"));
        Ok(Self { tallies: Arc::default(), gauges: prefixes.map(Gauges::new).collect::<Result<_, _>>()? })
    }

    pub fn insert(&self, name: &str, tally: &Tally) {
        self.tallies.lock().insert(name.to_owned(), tally.clone());
    }

    pub fn remove(&self, name: &str) {
        self.tallies.lock().remove(name);
    }
}

impl Collector for Published {
    fn desc(&self) -> Vec<&Desc> {
        self.gauges.iter().flat_map(Gauges::all).flat_map(Collector::desc).collect()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        // Held throughout, since concurrent scrapes share the gauges.
        let tallies = self.tallies.lock();
        let mut families = Vec::new();
        for gauges in &self.gauges {
            tallies.iter().for_each(|(name, tally)| gauges.set(name, tally));
            for gauge in gauges.all() {
                families.extend(gauge.collect());
                gauge.reset();
            }
        }
        families
    }
}

#[derive(Clone)]
struct Gauges {
    status: IntGaugeVec,
    node_status: IntGaugeVec,
    selected: IntGaugeVec,
    package_state: IntGaugeVec,
    package_stage: IntGaugeVec,
    package_restarts: IntGaugeVec,
    /// In the order of [`ROLLOUT`].
    rollout: Vec<IntGaugeVec>,
}

impl Gauges {
    fn new(prefix: &str) -> Result<Self, prometheus::Error> {
        let name_label = format!("{prefix}_name");
        let gauge = |name: &str, help: &str, labels: &[&str]| {
            IntGaugeVec::new(Opts::new(name, help).namespace(prefix), &[&[name_label.as_str()], labels].concat())
        };
        let package =
            |name, help, labels: &[&str]| gauge(name, help, &[&["package_name", "package_version"], labels].concat());
        let rollout =
            |&(name, help, _): &RolloutGauge| gauge(name, help, &["policy_name", "compartment_name", "strategy"]);
        Ok(Self {
            status: gauge("status", "1 for the resource's status", &["status"])?,
            node_status: gauge("node_status_count", "Nodes in each status", &["status"])?,
            selected: gauge("node_target_count", "Nodes selected", &[])?,
            package_state: package("package_state_count", "Nodes where the package is in each state", &["state"])?,
            package_stage: package("package_stage_count", "Nodes where the package is at each stage", &["stage"])?,
            package_restarts: package("package_restarts_count", "Failed attempts at the current stage", &[])?,
            rollout: ROLLOUT.iter().map(rollout).collect::<Result<_, _>>()?,
        })
    }

    fn all(&self) -> impl Iterator<Item = &IntGaugeVec> {
        let Self { status, node_status, selected, package_state, package_stage, package_restarts, rollout } = self;
        [status, node_status, selected, package_state, package_stage, package_restarts].into_iter().chain(rollout)
    }

    fn set(&self, name: &str, tally: &Tally) {
        let count = |nodes: Option<&usize>| nodes.map_or(0, |&nodes| i64::try_from(nodes).unwrap_or(i64::MAX));
        self.selected.with_label_values(&[name]).set(count(Some(&tally.selected)));
        for status in Status::ALL {
            self.status.with_label_values(&[name, status.as_str()]).set((status == tally.status).into());
            self.node_status.with_label_values(&[name, status.as_str()]).set(count(tally.nodes.get(&status)));
        }
        for package in &tally.packages {
            let labels = |last| [name, package.name.as_str(), package.version.as_str(), last];
            for state in State::ALL {
                self.package_state.with_label_values(&labels(state.as_str())).set(count(package.states.get(&state)));
            }
            for stage in Stage::ALL {
                self.package_stage.with_label_values(&labels(stage.as_str())).set(count(package.stages.get(&stage)));
            }
            self.package_restarts.with_label_values(&[name, &package.name, &package.version]).set(package.restarts);
        }
        for compartment in &tally.compartments {
            let labels = [name, tally.policy.as_deref().unwrap_or(NO_POLICY), &compartment.name, compartment.strategy];
            for (gauge, (_, _, value)) in self.rollout.iter().zip(ROLLOUT) {
                gauge.with_label_values(&labels).set(value(&compartment.status));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use nodewright_planner::report::{CompartmentTally, PackageTally};
    use nodewright_types::BatchState;
    use prometheus::{Registry, TextEncoder};

    use super::*;
    use crate::metrics::Metrics;

    fn tally(version: &str) -> Tally {
        let batch = BatchState { current_batch: 6, consecutive_failures: 7, should_stop: true, ..Default::default() };
        let status = CompartmentStatus {
            matched: 10,
            ceiling: 3,
            in_progress: 2,
            completed: 4,
            progress_percent: 40,
            batch_state: Some(batch),
        };
        Tally {
            status: Status::InProgress,
            selected: 10,
            nodes: [(Status::Complete, 4)].into(),
            packages: vec![PackageTally {
                name: "kernel".into(),
                version: version.into(),
                states: [(State::Erroring, 5)].into(),
                stages: [(Stage::PostInterrupt, 8)].into(),
                restarts: 9,
            }],
            policy: None,
            compartments: vec![CompartmentTally { name: "__default__".into(), strategy: "linear", status }],
            ..Tally::default()
        }
    }

    /// The samples that carry `label`.
    fn scrape(registry: &Registry, label: &str) -> Vec<String> {
        let text = TextEncoder::new().encode_to_string(&registry.gather()).unwrap();
        text.lines().filter(|line| line.contains(label)).map(str::to_owned).collect()
    }

    #[test]
    fn each_gauge_has_its_value_under_both_prefixes() {
        let (registry, published) = (Registry::new(), Published::new(true).unwrap());
        published.insert("os", &tally("1.0.0"));
        registry.register(Box::new(published)).unwrap();
        for prefix in ["nodewright", "skyhook"] {
            let samples = scrape(&registry, &format!("{prefix}_name=\"os\""));
            assert_eq!(samples.len(), 8 + 8 + 1 + 5 + 7 + 1 + 8, "unused values are exported too");
            let set = samples.iter().filter(|line| !line.ends_with(" 0"));
            let set: Vec<_> = set.map(|line| line.strip_prefix(prefix).unwrap().split_once('{').unwrap()).collect();
            let expected = [
                ("_node_status_count", r#"status="complete""#, 4),
                ("_node_target_count", "", 10),
                ("_package_restarts_count", r#"package_name="kernel",package_version="1.0.0""#, 9),
                ("_package_stage_count", r#"stage="post-interrupt""#, 8),
                ("_package_state_count", r#"state="erroring""#, 5),
                ("_rollout_ceiling", r#"policy_name="legacy""#, 3),
                ("_rollout_completed", r#"compartment_name="__default__""#, 4),
                ("_rollout_consecutive_failures", r#"strategy="linear""#, 7),
                ("_rollout_current_batch", "", 6),
                ("_rollout_in_progress", "", 2),
                ("_rollout_matched_nodes", "", 10),
                ("_rollout_progress_percent", "", 40),
                ("_rollout_should_stop", "", 1),
                ("_status", r#"status="in_progress""#, 1),
            ];
            assert_eq!(set.len(), expected.len());
            for ((name, rest), (expected_name, label, value)) in set.into_iter().zip(expected) {
                assert_eq!(name, expected_name);
                assert!(rest.contains(label) && rest.ends_with(&format!("}} {value}")), "{name}{{{rest}");
            }
        }
    }

    #[test]
    fn series_go_with_their_version_and_their_resource() {
        let metrics = Metrics::new(false).unwrap();
        metrics.publish("os", &tally("1.0.0"));
        assert!(!scrape(metrics.registry(), "1.0.0").is_empty());
        assert!(scrape(metrics.registry(), "skyhook").is_empty());
        metrics.publish("os", &tally("2.0.0"));
        assert!(scrape(metrics.registry(), "1.0.0").is_empty());
        metrics.forget("os");
        assert!(scrape(metrics.registry(), "nodewright_name").is_empty());
    }
}
