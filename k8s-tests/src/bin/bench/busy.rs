//! A rebooting rollout on a fleet that a job queue keeps full, through the real scheduler.

use std::collections::{HashMap, HashSet};
use std::time::Instant;

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::{Node, Pod};
use k8s_tests::prelude::*;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{Config, Event, watcher};
use kube::{Api, ResourceExt};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::Options;
use crate::contender::Contender;
use crate::cordons::is_cordoned;
use crate::fleet::{Fleet, LONGEST_WORK, node_name};
use crate::reboot;
use crate::table::Figures;

const SHORTEST_JOB: f64 = 3.0;
const LONGEST_JOB: f64 = 60.0;
/// Jobs that wait for a node, so that the scheduler refills a freed one at once.
const BACKLOG: usize = 8;
const TICK: Duration = Duration::from_millis(50);

pub fn measure(options: &Options, contender: &Contender, figures: &mut Figures) {
    if contender.is_ours() {
        roll_out("busy, queue: 100%", json!({"busyNodes": {"queue": "100%"}}), options, contender, figures);
    }
    roll_out("busy", json!({}), options, contender, figures);
}

fn roll_out(work: &'static str, mut spec: Value, options: &Options, contender: &Contender, figures: &mut Figures) {
    json_patch::merge(&mut spec, &reboot::spec());
    spec["podNonInterruptLabels"] = json!({"matchLabels": {"app": "job"}});
    let fleet = Fleet::start(options, contender, |_| None);
    let _scheduler = fleet.cluster.start_scheduler();
    let queue = Queue::fill(&fleet);
    let floor = queue.lengths.values().max().expect("there is a node").as_secs_f64();

    let outcome = std::thread::scope(|scope| {
        let (_until_done, done) = tokio::sync::oneshot::channel::<()>();
        let queue = scope.spawn(|| queue.run(done));
        fleet.roll_out(work, &[contender.resource("kernel", spec)], figures);
        queue.join().expect("the queue runs to the end")
    });
    figures.add(work, "floor, s", floor);
    figures.add(work, "95% patched, s", outcome.patched[(fleet.nodes * 95).div_ceil(100) - 1].as_secs_f64());
    figures.add(work, "idle under a cordon, node-seconds", outcome.idle_cordoned.as_secs_f64());
    figures.add(work, "load, %", 100.0 * outcome.busy.div_duration_f64(outcome.all));
    figures.add(work, "jobs killed", outcome.killed as f64);
}

/// Log-uniform, so most are short and a node is mostly found running a long one.
fn job_length(random: &mut StdRng) -> Duration {
    Duration::from_secs_f64(SHORTEST_JOB * (LONGEST_JOB / SHORTEST_JOB).powf(random.random()))
}

/// What the job on a node has left, after jobs have followed one another there for a long time.
fn time_left(random: &mut StdRng) -> Duration {
    let (now, mut end) = (Duration::from_secs_f64(20.0 * LONGEST_JOB), Duration::ZERO);
    loop {
        end += job_length(random);
        if let Some(left) = end.checked_sub(now) {
            return left;
        }
    }
}

#[derive(Default)]
struct Outcome {
    /// When each node was back in service after its reboot, in order.
    patched: Vec<Duration>,
    /// Evicted, or on a node when it rebooted.
    killed: usize,
    // Summed over the nodes.
    all: Duration,
    busy: Duration,
    idle_cordoned: Duration,
}

struct Job {
    node: String,
    end: Instant,
}

struct Host {
    first_boot: String,
    boot: String,
    is_cordoned: bool,
    is_patched: bool,
}

/// Submits jobs of one whole node each, and ends them when their time is up. Every run draws the same lengths.
struct Queue<'a> {
    cluster: &'a Cluster,
    nodes: usize,
    owner: Value,
    random: StdRng,
    submitted: usize,
    /// Of the jobs that have not been seen on a node yet.
    lengths: HashMap<String, Duration>,
    running: HashMap<String, Job>,
    hosts: HashMap<String, Host>,
    outcome: Outcome,
}

impl<'a> Queue<'a> {
    /// Puts a job on every node. Their time starts with [`Self::run`].
    fn fill(fleet: &'a Fleet) -> Self {
        let mut queue = Self {
            cluster: &fleet.cluster,
            nodes: fleet.nodes,
            owner: fleet.cluster.workload_owner("StatefulSet", "default"),
            random: StdRng::seed_from_u64(1),
            submitted: 0,
            lengths: HashMap::new(),
            running: HashMap::new(),
            hosts: HashMap::new(),
            outcome: Outcome::default(),
        };
        for index in 0..fleet.nodes {
            let left = time_left(&mut queue.random);
            fleet.cluster.add_workload(queue.next_job(&node_name(index), left));
        }
        queue
    }

    /// With an empty `node`, the scheduler places it.
    fn next_job(&mut self, node: &str, length: Duration) -> Workload {
        let name = format!("job-{:05}", self.submitted);
        self.submitted += 1;
        let job = Workload::new(&name, node).label("app", "job").gpus(4);
        self.lengths.insert(name, length);
        job.with(json!({"metadata": {"ownerReferences": [self.owner]}}))
    }

    /// Until every node is patched, or the sender of `failed` is dropped.
    fn run(mut self, failed: tokio::sync::oneshot::Receiver<()>) -> Outcome {
        enum Change {
            Node(Box<Node>),
            Job(Box<Event<Pod>>),
        }
        let nodes = watcher(Api::all(self.cluster.client()), Config::default()).default_backoff().applied_objects();
        let jobs = watcher(Api::all(self.cluster.client()), Config::default().labels("app=job")).default_backoff();
        let nodes = nodes.map(|node| node.map(|node| Change::Node(Box::new(node))));
        let jobs = jobs.map(|job| job.map(|job| Change::Job(Box::new(job))));
        let mut changes = std::pin::pin!(stream::select(nodes, jobs).take_until(failed));

        let start = Instant::now();
        let mut counted = start;
        while self.outcome.patched.len() < self.nodes {
            assert!(start.elapsed() < LONGEST_WORK, "not every node was patched");
            let change = block_on(async { tokio::time::timeout(TICK, changes.next()).await });
            self.count(std::mem::replace(&mut counted, Instant::now()).elapsed());
            match change {
                Ok(Some(Ok(Change::Node(node)))) => self.observe_node(&node, start.elapsed()),
                Ok(Some(Ok(Change::Job(event)))) => self.observe_job(*event),
                Ok(None) => break,
                Ok(Some(Err(_))) | Err(_) => {}
            }
            self.end_and_submit();
        }
        self.outcome
    }

    fn count(&mut self, time: Duration) {
        let busy: HashSet<_> = self.running.values().map(|job| &job.node).collect();
        for (name, host) in &self.hosts {
            self.outcome.all += time;
            if busy.contains(name) {
                self.outcome.busy += time;
            } else if host.is_cordoned {
                self.outcome.idle_cordoned += time;
            }
        }
    }

    fn observe_node(&mut self, node: &Node, since_start: Duration) {
        let name = node.name_any();
        let boot = &node.status.as_ref().and_then(|it| it.node_info.as_ref()).expect("a node has a boot ID").boot_id;
        let new = || Host { first_boot: boot.clone(), boot: boot.clone(), is_cordoned: false, is_patched: false };
        let host = self.hosts.entry(name.clone()).or_insert_with(new);
        if std::mem::replace(&mut host.boot, boot.clone()) != *boot {
            for (job, _) in self.running.extract_if(|_, job| job.node == name) {
                self.outcome.killed += 1;
                remove(self.cluster, &job);
            }
        }
        host.is_cordoned = is_cordoned(node);
        if !host.is_patched && !host.is_cordoned && host.boot != host.first_boot {
            host.is_patched = true;
            self.outcome.patched.push(since_start);
        }
    }

    fn observe_job(&mut self, event: Event<Pod>) {
        let (pod, is_leaving) = match event {
            Event::Apply(pod) | Event::InitApply(pod) => {
                let is_leaving = pod.metadata.deletion_timestamp.is_some();
                (pod, is_leaving)
            }
            Event::Delete(pod) => (pod, true),
            Event::Init | Event::InitDone => return,
        };
        let name = pod.name_any();
        let Some(node) = pod.spec.and_then(|spec| spec.node_name) else { return };
        if let Some(length) = self.lengths.remove(&name) {
            self.running.insert(name.clone(), Job { node, end: Instant::now() + length });
        }
        if is_leaving && self.running.remove(&name).is_some() {
            self.outcome.killed += 1;
        }
    }

    fn end_and_submit(&mut self) {
        for (job, _) in self.running.extract_if(|_, job| job.end <= Instant::now()) {
            remove(self.cluster, &job);
        }
        while self.lengths.len() < BACKLOG {
            let length = job_length(&mut self.random);
            let job = self.next_job("", length);
            self.cluster.request(Method::POST, &POD.within("default"), Some(&job.pod)).ok();
        }
    }
}

fn remove(cluster: &Cluster, job: &str) {
    let reply =
        cluster.request(Method::DELETE, &POD.path(&format!("default/{job}")), Some(&json!({"gracePeriodSeconds": 0})));
    assert!(reply.is_ok() || reply.code == 404, "end {job}: {}", reply.text);
}
