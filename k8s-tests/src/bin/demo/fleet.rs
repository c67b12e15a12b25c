//! The demo's racks, and the job queue that keeps them full.

use std::time::Instant;

use k8s_tests::api::{items, text};
use k8s_tests::prelude::*;

/// The first jobs end this far apart.
const STAGGER: Duration = Duration::from_secs(3);
const LATER_JOBS: Duration = Duration::from_secs(10);
const JOB_LABEL: &str = "example.com/job";

pub struct Fleet<'a> {
    cluster: &'a Cluster,
    racks: Vec<Rack>,
    /// The labels that the manifest protects. Without any there are no jobs.
    protected: Option<Value>,
    pub jobs: Jobs,
    /// Real jobs take days and a patch minutes, so the jobs' clock runs only while the rollout waits for nothing else.
    clock: Duration,
    last_tick: Option<Instant>,
}

#[derive(Default)]
pub struct Jobs {
    pub started: usize,
    pub finished: usize,
    pub killed: usize,
}

struct Rack {
    name: String,
    nodes: Vec<String>,
    job: Option<Job>,
    /// What was last told of it.
    told: String,
}

/// It has a pod on each node of its rack.
struct Job {
    name: String,
    /// By the jobs' clock.
    ends: Duration,
}

impl<'a> Fleet<'a> {
    /// Nodes take the labels that the manifest selects, each for one of its resources in turn where they disagree.
    /// Each rack runs a job that the manifest protects. If it protects none, every other node runs a pod to evict.
    pub fn add(cluster: &'a Cluster, racks: usize, rack_size: usize, resources: &[Value]) -> Self {
        let mut protected = resources.iter().map(|it| &it["spec"]["podNonInterruptLabels"]["matchLabels"]);
        let protected = protected.find(|it| it.is_object()).cloned();
        let mut fleet = Self {
            cluster,
            racks: Vec::new(),
            protected,
            jobs: Jobs::default(),
            clock: Duration::ZERO,
            last_tick: None,
        };
        for rack in 0..racks {
            let (name, mut nodes) = (format!("rack-{rack}"), Vec::new());
            for index in 0..rack_size {
                let node = GpuNode::new(&format!("{name}-gpu-{index:02}")).rack(&name);
                let selecting = resources.iter().cycle().skip(rack * rack_size + index).take(resources.len());
                let node = selecting.fold(node, GpuNode::selected_by);
                // A label that Kubernetes refuses is the manifest's fault, and applying the manifest will say so.
                if !cluster.dry_run(&node.0).is_ok() || !fleet.has_valid_labels() {
                    return fleet;
                }
                nodes.push(cluster.add_node(node));
            }
            for node in nodes.iter().step_by(2).filter(|_| fleet.protected.is_none()) {
                let server = Workload::new(&format!("inference-{node}"), node).label("app", "inference").gpus(4);
                cluster.add_workload(server.shutdown(Duration::from_millis(500)));
            }
            fleet.racks.push(Rack { name, nodes, job: None, told: String::new() });
            fleet.start_job(rack, STAGGER * (rack as u32 + 1));
        }
        fleet
    }

    fn has_valid_labels(&self) -> bool {
        let probe = |labels: &Value| GpuNode::new("probe").with(json!({"metadata": {"labels": labels}}));
        self.protected.as_ref().is_none_or(|labels| self.cluster.dry_run(&probe(labels).0).is_ok())
    }

    fn start_job(&mut self, rack: usize, ends: Duration) {
        let Some(labels) = &self.protected else { return };
        self.jobs.started += 1;
        let (name, rack) = (format!("train-{}", self.jobs.started), &mut self.racks[rack]);
        let metadata =
            json!({"labels": labels, "ownerReferences": [self.cluster.workload_owner("StatefulSet", "default")]});
        let pod = |(index, node): (usize, &String)| {
            let pod = Workload::new(&format!("{name}-{index}"), node).label(JOB_LABEL, &name).gpus(4);
            pod.with(json!({"metadata": metadata})).pod
        };
        self.cluster.create_all(POD, rack.nodes.iter().enumerate().map(pod));
        rack.job = Some(Job { name, ends });
    }

    /// Ends the jobs whose time is up, and refills each open rack at once. Returns what has changed, in words.
    pub fn tick(&mut self) -> Vec<String> {
        let (pods, nodes) = (self.cluster.list(POD), self.cluster.list(NODE));
        let (mut news, mut is_waiting, mut is_patching) = (Vec::new(), false, false);
        for index in 0..self.racks.len() {
            self.follow_job(index, &pods);
            let rack = &self.racks[index];
            let own = nodes.iter().filter(|it| rack.nodes.iter().any(|name| it["metadata"]["name"] == *name));
            let is_cordoned = own.clone().any(|it| it["spec"]["unschedulable"] == true);
            let is_patched = own.clone().all(|it| it["metadata"]["labels"][key("status")] == "complete");
            let is_up = |it: &Value| {
                items(&it["status"]["conditions"]).iter().any(|it| it["type"] == "Ready" && it["status"] == "True")
            };
            if rack.job.is_none() && !is_cordoned && own.clone().all(is_up) {
                self.start_job(index, self.clock + LATER_JOBS);
            }
            let rack = &mut self.racks[index];
            is_waiting |= is_cordoned && rack.job.is_some();
            is_patching |= is_cordoned && rack.job.is_none();
            let state = match (&rack.job, is_cordoned) {
                (_, false) if is_patched && rack.told.starts_with("patched") => continue,
                (Some(job), false) if is_patched => format!("patched, and runs {}", job.name),
                (None, false) if is_patched => "patched".to_owned(),
                (Some(job), true) => format!("cordoned, while {} runs to its end", job.name),
                (None, true) => "free of jobs, and being patched".to_owned(),
                (_, false) => continue,
            };
            if rack.told != state {
                news.push(format!("{}: {state}", rack.name));
                rack.told = state;
            }
        }
        let last_tick = self.last_tick.replace(Instant::now()).filter(|_| is_waiting && !is_patching);
        self.clock += last_tick.map(|at| at.elapsed()).unwrap_or_default();
        news
    }

    /// A job that has lost a pod is dead.
    fn follow_job(&mut self, rack: usize, pods: &[Value]) {
        let rack = &mut self.racks[rack];
        let Some(job) = &rack.job else { return };
        let own = pods.iter().filter(|it| text(&it["metadata"]["labels"][JOB_LABEL]) == job.name);
        let alive = own.filter(|it| it["metadata"]["deletionTimestamp"].is_null() && it["status"]["phase"] != "Failed");
        match alive.count() == rack.nodes.len() {
            true if self.clock < job.ends => return,
            true => self.jobs.finished += 1,
            false => self.jobs.killed += 1,
        }
        let path = format!("{}?gracePeriodSeconds=0&labelSelector={JOB_LABEL}%3D{}", POD.within("default"), job.name);
        self.cluster.request(Method::DELETE, &path, None).ok();
        rack.job = None;
    }
}
