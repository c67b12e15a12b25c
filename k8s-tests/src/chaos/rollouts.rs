//! What is rolled out while the faults strike, and the promises that each kind of rollout must keep.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use rand::RngExt;

use super::{Chaos, Fault, RESOURCE};
use crate::api::text;
use crate::prelude::*;
use crate::safety::Safety;

/// The NodeWright that shares outages with [`RESOURCE`].
const PARTNER: &str = "partner";

fn rebooting(version: &str) -> Value {
    let mut package = package(version);
    package["interrupt"] = json!({"type": "reboot"});
    package
}

impl Chaos<'_> {
    /// Upgrades and reboots every node.
    pub fn rollout(&mut self, faults: &[Fault], count: usize) {
        let (version, before) = self.prepare();
        self.apply(&version, json!({}));
        self.suffer(faults, count, Self::is_complete);
        self.check_complete(&version, &before, self.budget, 1..=1);
    }

    /// The same, while protected jobs run on half the nodes and a second NodeWright shares the reboots. The operator's
    /// `MAX_UNAVAILABLE` must be the budget. Returns how many nodes rebooted just once.
    pub fn busy_rollout(&mut self, faults: &[Fault], count: usize) -> usize {
        let (version, before) = self.prepare();
        let jobs = self.nodes.iter().step_by(2).map(|node| {
            let length = json!({"spec": {"activeDeadlineSeconds": self.random.random_range(2..40)}});
            self.cluster.add_workload(Workload::new(&format!("job-{node}"), node).label("app", "job").with(length))
        });
        let jobs: Vec<_> = jobs.collect();
        let mut busy = json!({
            "interruptionBudget": {"count": self.budget},
            "podNonInterruptLabels": {"matchLabels": {"app": "job"}},
            "busyNodes": {"queue": "100%"},
            "shareInterrupts": true,
        });
        self.apply(&version, busy.clone());
        busy["packages"] = json!({"driver": rebooting(&version)});
        self.cluster.apply(&nodewright(PARTNER, busy));
        self.resources.push(PARTNER);
        self.suffer(faults, count, Self::is_complete);

        // A NodeWright that misses a node's outage takes another.
        self.check_complete(&version, &before, self.nodes.len(), 1..=2);
        for job in jobs {
            let is_spared =
                self.cluster.find(POD, &job).is_some_and(|it| it["metadata"]["deletionTimestamp"].is_null());
            assert!(is_spared, "{job} was evicted");
            self.cluster.request(Method::DELETE, &format!("{}?gracePeriodSeconds=0", POD.path(&job)), None).ok();
        }
        self.resources.pop();
        self.cluster.delete(NODEWRIGHT, PARTNER);
        self.wait_supervised("the partner to go", || self.cluster.find(NODEWRIGHT, PARTNER).is_none());
        let safety = self.cluster.safety();
        self.nodes.iter().filter(|node| reboots(&safety, node) == reboots(&before, node) + 1).count()
    }

    /// Rolls out a version that fails everywhere. It must stop within the budget, which must be three or more.
    pub fn bad_rollout(&mut self, faults: &[Fault], count: usize) {
        let (version, before) = self.prepare();
        self.cluster.kubelet().fail(on().package("kernel").version(&version).stage("config"), 1, "broken");
        self.apply(&version, json!({}));
        // Writing a lost node off would resume the rollout.
        let faults: Vec<_> = faults.iter().copied().filter(|fault| *fault != Fault::ReplaceNode).collect();
        let is_stopped =
            |it: &Self| it.cluster.condition(RESOURCE, "RolloutStopped").is_some_and(|it| it["status"] == "True");
        self.suffer(&faults, count, is_stopped);

        let runs = self.cluster.kubelet().runs_of(on().version(&version));
        let reached: BTreeSet<_> = runs.iter().filter(|run| run.stage != "preflight").map(|run| &run.node).collect();
        assert!(reached.len() <= self.budget, "a bad change reached {reached:?}");
        self.check_safe(&before, self.budget, 0..=0);
    }

    /// Gives each node a pod to drain. Returns the next version, and what has happened so far.
    fn prepare(&mut self) -> (String, Safety) {
        self.rollouts += 1;
        for node in &self.nodes {
            let (name, shutdown) = (format!("train-{node}"), Duration::from_millis(self.random.random_range(0..400)));
            if self.cluster.find(POD, &format!("default/{name}")).is_none() {
                self.cluster.add_workload(Workload::new(&name, node).shutdown(shutdown));
            }
        }
        (format!("{}.0.0", self.rollouts), self.cluster.safety())
    }

    fn apply(&mut self, version: &str, more: Value) {
        let packages = json!({"kernel": rebooting(version), "tuning": package(version)});
        let mut spec = json!({"interruptionBudget": {"count": self.budget}, "packages": packages});
        [&self.more_spec, &more].into_iter().for_each(|patch| json_patch::merge(&mut spec, patch));
        self.cluster.apply(&nodewright(RESOURCE, spec));
        self.resources = vec![RESOURCE];
    }

    fn is_complete(&self) -> bool {
        self.resources.iter().map(|name| self.cluster.get(NODEWRIGHT, name)).all(|resource| {
            let status = &resource["status"];
            status["status"] == "complete"
                && status["observedGeneration"] == resource["metadata"]["generation"]
                && self.nodes.iter().all(|node| status["nodeStatus"][node] == "complete")
        })
    }

    fn check_safe(&self, before: &Safety, most_cordoned: usize, expected_reboots: RangeInclusive<usize>) {
        let mut safety = self.cluster.safety();
        safety.cordoned.drain(..before.cordoned.len());
        safety.assert_safe(most_cordoned);
        assert!(safety.most_interrupted <= self.budget, "{} nodes were out at once", safety.most_interrupted);
        for node in &self.nodes {
            let count = reboots(&safety, node) - reboots(before, node);
            assert!(expected_reboots.contains(&count), "{node} rebooted {count} times");
        }
    }

    fn check_complete(&self, version: &str, before: &Safety, most_cordoned: usize, reboots: RangeInclusive<usize>) {
        self.check_safe(before, most_cordoned, reboots);
        for node in &self.nodes {
            assert!(!self.cluster.is_cordoned(node), "{node} is still cordoned");
            for (package, last_stage) in [("kernel", "post-interrupt"), ("tuning", "config")] {
                let runs = self.cluster.kubelet().runs_of(on().node(node).package(package).version(version));
                let passed =
                    |stage: &[&str]| runs.iter().any(|run| stage.contains(&&*run.stage) && run.exit_code == Some(0));
                assert!(
                    passed(&["apply", "upgrade"]) && passed(&["config"]) && passed(&[last_stage]),
                    "{package} {version} is complete on {node} after only {runs:?}"
                );
                let entry = &self.cluster.node_state(node, RESOURCE)[format!("{package}|{version}")];
                assert_eq!(
                    (text(&entry["stage"]), text(&entry["state"])),
                    (last_stage, "complete"),
                    "{package} on {node}"
                );
            }
        }
    }
}

fn reboots(safety: &Safety, node: &str) -> usize {
    safety.reboots.get(node).copied().unwrap_or_default()
}
