//! A cluster whose objects are as large as a real GPU fleet's, with an operator running on it.

use std::time::Instant;

use k8s_tests::api::{items, text};
use k8s_tests::prelude::*;
use k8s_tests::program::Usage;
use k8s_tests::wait;

use crate::Options;
use crate::contender::Contender;
use crate::table::Figures;

/// For work whose length depends on the size that was asked for.
pub const LONGEST_WORK: Duration = Duration::from_secs(2 * 3600);
/// Longer than the operator rests between two sweeps of finished pods.
const TIDY_AFTER: Duration = Duration::from_secs(4);
const RACK_SIZE: usize = 18;

pub struct Fleet<'a> {
    pub cluster: Cluster,
    pub contender: &'a Contender,
    pub operator: Operator,
    pub nodes: usize,
}

pub fn node_name(index: usize) -> String {
    format!("gpu-{index:05}")
}

/// With about 100 labels and 50 images.
pub fn node(index: usize) -> GpuNode {
    let image = |number: usize| {
        let name = format!("registry.example.com/training/image-{number}");
        json!({"names": [format!("{name}@sha256:{:064x}", number + 1), format!("{name}:v1.{number}")], "sizeBytes": 1 << 30})
    };
    let node = GpuNode::new(&node_name(index)).rack(&format!("rack-{}", index / RACK_SIZE));
    let node = (0..95)
        .fold(node, |node, number| node.label(&format!("feature.node.kubernetes.io/cpu-cpuid.F{number}"), "true"));
    node.with(json!({"status": {"images": (0..50).map(image).collect::<Vec<_>>()}}))
}

/// With 25 variables.
fn workload(index: usize, node: usize, owner: &Value) -> Workload {
    let variable =
        |number| json!({"name": format!("TRAINING_SETTING_{number}"), "value": format!("value-{index}-{number}")});
    let container =
        json!({"name": "main", "image": "example.com/train:1", "env": (0..25).map(variable).collect::<Vec<_>>()});
    let workload = Workload::new(&format!("train-{index}"), &node_name(node)).label("app", "train");
    workload.with(json!({"metadata": {"ownerReferences": [owner]}, "spec": {"containers": [container]}}))
}

pub fn add_nodes(cluster: &Cluster, count: usize) {
    cluster.create_all(NODE, (0..count).map(|index| node(index).0));
}

impl<'a> Fleet<'a> {
    /// `shutdown` gives the time that a node's pods take to stop.
    pub fn start(options: &Options, contender: &'a Contender, shutdown: impl Fn(usize) -> Option<Duration>) -> Self {
        let (nodes, pods) = (options.nodes, options.pods());
        eprintln!("  adding {nodes} nodes and {pods} pods");
        let cluster = Cluster::for_measuring();
        cluster.kubelet().set_pace(Pace { container: Duration::ZERO, reboot: Duration::from_secs(1) });
        contender.install(&cluster);
        cluster.start_controllers();
        add_nodes(&cluster, nodes);
        let owner = cluster.workload_owner("StatefulSet", "default");
        let pod = |index: usize| {
            let workload = workload(index, index % nodes, &owner);
            shutdown(index % nodes).into_iter().fold(workload, Workload::shutdown).pod
        };
        cluster.create_all(POD, (0..pods).map(pod));
        wait::within(LONGEST_WORK, "the workload pods to run", || {
            let path = format!("{}?fieldSelector=status.phase%3DPending&resourceVersion=0", POD.all());
            if rows(&cluster, &path).is_empty() { Ok(()) } else { Err("some are pending".to_owned()) }
        });
        let operator = contender.start(&cluster);
        let fleet = Self { cluster, contender, operator, nodes };
        fleet.wait_idle();
        fleet
    }

    pub fn usage(&self) -> Usage {
        Usage::of(self.operator.pid())
    }

    /// Waits until the operator uses almost no CPU, as readiness need not mean that its caches are full.
    pub fn wait_idle(&self) {
        wait::within(LONGEST_WORK, "the operator to go idle", || {
            let before = self.usage().cpu_seconds;
            std::thread::sleep(Duration::from_secs(1));
            let used = self.usage().cpu_seconds - before;
            if used <= 0.02 { Ok(()) } else { Err(format!("it used {used} CPU seconds in one second")) }
        });
    }

    /// Applies the resources, and measures until all of them read `complete` on every node. CPU and writes include the
    /// tidying that follows.
    pub fn roll_out(&self, work: &'static str, resources: &[Value], figures: &mut Figures) {
        let (cpu_before, calls_before) = (self.usage().cpu_seconds, self.cluster.audit().len());
        let start = Instant::now();
        resources.iter().for_each(|resource| drop(self.cluster.create(resource)));
        while self.complete_resources() < resources.len() {
            assert!(self.operator.is_running(), "the operator exited");
            assert!(start.elapsed() < LONGEST_WORK, "{work} did not complete");
            std::thread::sleep((start.elapsed() / 200).max(Duration::from_millis(20)));
        }
        figures.add(work, "wall time, s", start.elapsed().as_secs_f64());
        self.cluster.settle_within(LONGEST_WORK, TIDY_AFTER);

        let usage = self.usage();
        figures.add(work, "CPU, s", usage.cpu_seconds - cpu_before);
        figures.add(work, "CPU per node, ms", (usage.cpu_seconds - cpu_before) * 1000.0 / self.nodes as f64);
        figures.add(work, "peak memory, MiB", usage.peak_mib);
        let mut writes = self.cluster.audit().split_off(calls_before);
        writes.retain(|call| call.is_operator_write() || call.user == "controller-manager");
        figures.add(work, "API writes per node", writes.len() as f64 / self.nodes as f64);
        figures.add(work, "conflicts", writes.iter().filter(|call| call.code == 409).count() as f64);
        self.assert_all_ran(resources);
    }

    /// Until its status reads `complete` for the spec that it has now.
    pub fn wait_complete(&self, name: &str) {
        wait::within(LONGEST_WORK, "the rollout to complete", || {
            std::thread::sleep(Duration::from_millis(500));
            let resource = self.cluster.get(self.contender.kind, name);
            let (status, generation) = (&resource["status"], &resource["metadata"]["generation"]);
            let is_complete = status["status"] == "complete" && status["observedGeneration"] == *generation;
            if is_complete { Ok(()) } else { Err(format!("it is {}", status["status"])) }
        });
    }

    fn complete_resources(&self) -> usize {
        let all_nodes = format!("{0}/{0}", self.nodes);
        let rows = rows(&self.cluster, &format!("{}?resourceVersion=0", self.contender.kind.all()));
        let has = |row: &Value, cell: &str| items(&row["cells"]).iter().any(|it| it == cell);
        rows.iter().filter(|row| has(row, "complete") && has(row, &all_nodes)).count()
    }

    /// A figure counts only if the work was done.
    fn assert_all_ran(&self, resources: &[Value]) {
        for resource in resources {
            let name = text(&resource["metadata"]["name"]);
            for package in resource["spec"]["packages"].as_object().expect("packages are a map").keys() {
                let runs = self.cluster.kubelet().runs_of(on().resource(name).package(package).stage("config"));
                let nodes: std::collections::BTreeSet<_> = runs.iter().map(|run| &run.node).collect();
                assert_eq!(nodes.len(), self.nodes, "nodes that configured {package} of {name}");
            }
        }
    }
}

/// Printer columns only, so that asking often costs the API server little.
pub fn rows(cluster: &Cluster, path: &str) -> Vec<Value> {
    let request = http::Request::get(format!("{path}&includeObject=None"));
    let request = request.header("Accept", "application/json;as=Table;g=meta.k8s.io;v=v1").body(Vec::new());
    let table: Value = block_on(cluster.client().request(request.expect("build a request"))).expect("list as a table");
    items(&table["rows"]).to_vec()
}
