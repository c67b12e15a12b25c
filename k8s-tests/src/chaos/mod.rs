//! Rebooting rollouts under seeded faults. The seed fixes the faults and their order, though not the machine's timing.

mod rollouts;

use std::collections::BTreeMap;
use std::time::Instant;

use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};

use crate::operator::LEASE_NAME;
use crate::prelude::*;
use crate::proxy::Proxy;
use crate::wait;

pub const RESOURCE: &str = "os";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    KillOperator,
    /// Stops the leader until another replica has its lease, then lets it go on.
    FreezeLeader,
    RestartApiServer,
    CutWatches,
    ExpireWatches,
    /// Until the faults stop, watches run behind.
    LagWatches,
    /// Until the faults stop, requests meet 429, 500, delays and lost replies.
    FlakyRequests,
    /// Deletes one of the operator's pods in the middle of its stage.
    DeletePod,
    /// Deletes a cordoned node, and adds a new one.
    ReplaceNode,
}

impl Fault {
    pub const ALL: [Self; 9] = [
        Self::KillOperator,
        Self::FreezeLeader,
        Self::RestartApiServer,
        Self::CutWatches,
        Self::ExpireWatches,
        Self::LagWatches,
        Self::FlakyRequests,
        Self::DeletePod,
        Self::ReplaceNode,
    ];

    /// These take so long that each happens once in a rollout.
    fn is_slow(self) -> bool {
        matches!(self, Self::FreezeLeader | Self::RestartApiServer)
    }
}

pub struct Chaos<'a> {
    cluster: &'a Cluster,
    pub proxy: Proxy,
    pub replicas: Vec<Operator>,
    /// How often each fault has struck while a rollout was under way.
    pub struck: BTreeMap<Fault, usize>,
    /// Merged into the spec of each rollout.
    pub more_spec: Value,
    /// Given to the operator, from its next start.
    pub environment: Vec<(&'static str, String)>,
    /// The NodeWrights that are rolling out.
    resources: Vec<&'static str>,
    nodes: Vec<String>,
    budget: usize,
    rollouts: usize,
    random: StdRng,
}

impl<'a> Chaos<'a> {
    /// Adds the nodes. Follow it with [`Self::start_replicas`].
    pub fn new(cluster: &'a Cluster, seed: u64, nodes: usize, budget: usize) -> Self {
        println!("seed {seed}");
        cluster.kubelet().set_pace(Pace { container: Duration::from_millis(60), reboot: Duration::from_millis(300) });
        let (proxy, nodes) = (Proxy::start(cluster.url(), seed), cluster.add_nodes(nodes));
        let random = StdRng::seed_from_u64(seed);
        let (replicas, struck, more_spec) = (Vec::new(), BTreeMap::new(), json!({}));
        let (environment, resources) = (Vec::new(), Vec::new());
        Self { cluster, proxy, replicas, struck, more_spec, environment, resources, nodes, budget, rollouts: 0, random }
    }

    /// Replaces the running replicas. More than one elect a leader.
    pub fn start_replicas(&mut self, count: usize) {
        self.replicas.iter().for_each(Operator::kill);
        let launch = || {
            let operator = self.cluster.operator().server(&self.proxy.url()).env("LOG_LEVEL", "info");
            self.environment.iter().fold(operator, |operator, (name, value)| operator.env(name, value))
        };
        self.replicas = (0..count).map(|_| launch().env("LEADER_ELECTION", &(count > 1).to_string()).start()).collect();
    }

    /// Up to `count` of these faults strike, each after some progress. Then `has_ended` must come to hold.
    fn suffer(&mut self, faults: &[Fault], count: usize, has_ended: impl Fn(&Self) -> bool) {
        let mut runs = self.cluster.kubelet().run_count();
        for fault in self.schedule(faults, count) {
            self.wait_supervised("the rollout to go on", || {
                self.cluster.kubelet().run_count() > runs || has_ended(self)
            });
            std::thread::sleep(Duration::from_millis(self.random.random_range(0..250)));
            if has_ended(self) {
                break;
            }
            if self.strike(fault, &has_ended) {
                *self.struck.entry(fault).or_default() += 1;
            }
            runs = self.cluster.kubelet().run_count();
        }
        self.proxy.set_mishap_share(0.0);
        self.proxy.set_watch_lag(Duration::ZERO);
        self.wait_supervised("the rollout to end once the faults stop", || has_ended(self));
    }

    /// Every fault once in a random order, then the quick ones again and again.
    fn schedule(&mut self, faults: &[Fault], count: usize) -> Vec<Fault> {
        let mut schedule = faults.to_vec();
        schedule.shuffle(&mut self.random);
        let quick: Vec<_> = faults.iter().filter(|fault| !fault.is_slow()).collect();
        schedule.extend(std::iter::from_fn(|| quick.choose(&mut self.random).map(|fault| **fault)).take(count));
        schedule.truncate(count);
        schedule
    }

    /// Returns whether there was something to strike.
    fn strike(&mut self, fault: Fault, has_ended: impl Fn(&Self) -> bool) -> bool {
        match fault {
            Fault::KillOperator => self.leader().respawn(),
            Fault::FreezeLeader => {
                let (leader, holder) = (self.leader(), self.cluster.lease_holder());
                leader.freeze();
                self.wait_supervised("another replica to lead", || self.cluster.lease_holder() != holder);
                std::thread::sleep(Duration::from_millis(self.random.random_range(0..1000)));
                leader.thaw();
            }
            Fault::RestartApiServer => self.cluster.restart_api_server(),
            Fault::CutWatches => self.proxy.cut_watches(),
            Fault::ExpireWatches => self.proxy.expire_watches(),
            Fault::LagWatches => self.proxy.set_watch_lag(Duration::from_millis(self.random.random_range(100..600))),
            Fault::FlakyRequests => self.proxy.set_mishap_share(self.random.random_range(0.1..0.25)),
            Fault::DeletePod => return self.delete_pod(has_ended),
            Fault::ReplaceNode => return self.replace_node(),
        }
        true
    }

    fn leader(&self) -> Operator {
        if let [only] = self.replicas.as_slice() {
            return only.clone();
        }
        let mut leader = None;
        self.wait_supervised(&format!("a replica to hold {LEASE_NAME}"), || {
            leader = self.cluster.leader_among(&self.replicas);
            leader.is_some()
        });
        leader.expect("a leader was found")
    }

    fn delete_pod(&mut self, has_ended: impl Fn(&Self) -> bool) -> bool {
        let mut running = Vec::new();
        self.wait_supervised("a stage to be running", || {
            running = self.cluster.kubelet().runs().into_iter().filter(|run| run.exit_code.is_none()).collect();
            !running.is_empty() || has_ended(self)
        });
        running.choose(&mut self.random).is_some_and(|run| self.cluster.try_delete(POD, &run.pod).is_ok())
    }

    fn replace_node(&mut self) -> bool {
        let cordoned: Vec<_> = (0..self.nodes.len()).filter(|&at| self.cluster.is_cordoned(&self.nodes[at])).collect();
        let Some(&at) = cordoned.choose(&mut self.random) else { return false };
        let new = self.cluster.add_node(GpuNode::new(&format!("gpu-{:08x}", self.random.random::<u32>())));
        let old = std::mem::replace(&mut self.nodes[at], new);
        self.cluster.delete(NODE, &old);
        self.cluster.try_delete(POD, &format!("default/train-{old}"));
        true
    }

    /// A Node that is deleted in its outage keeps its slot for 15 minutes, unless a person says to go on.
    fn write_off_lost_nodes(&self) {
        let has_loss = |name| self.cluster.condition(name, "Casualties").is_some_and(|it| it["reason"] == "NodeLost");
        for name in self.resources.iter().filter(|name| self.struck.contains_key(&Fault::ReplaceNode) && has_loss(name))
        {
            let resumed = json!({"metadata": {"annotations": {key("resumed-at"): jiff::Timestamp::now()}}});
            self.cluster.try_patch(NODEWRIGHT, name, resumed);
        }
    }

    /// Restarts replicas that exit, as their Deployment would. The deadline starts again whenever a stage does.
    #[track_caller]
    fn wait_supervised(&self, what: &str, mut holds: impl FnMut() -> bool) {
        let (mut runs, mut since) = (0, Instant::now());
        wait::within(10 * wait::patience(), what, || {
            self.replicas.iter().filter(|replica| !replica.is_running()).for_each(Operator::respawn);
            self.write_off_lost_nodes();
            let now = self.cluster.kubelet().run_count();
            if now != runs {
                (runs, since) = (now, Instant::now());
            }
            assert!(
                since.elapsed() < wait::patience(),
                "nothing ran while waiting for {what}, after {:?}",
                self.struck
            );
            if holds() { Ok(()) } else { Err(format!("stages keep starting, after {:?}", self.struck)) }
        });
    }
}
