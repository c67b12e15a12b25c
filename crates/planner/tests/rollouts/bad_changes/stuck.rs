//! Whatever a rollout is stuck on, `why` names it with something to do, the operator is quiet, and mending it is enough.

use nodewright_planner::{
    Cache, Settings,
    explain::{Reason, explain},
    hold::EndedBy,
    node::retry,
    observed::{Name, PolicyView},
};
use nodewright_types::{Status, conditions, keys};
use serde_json::json;

use super::pace::Pace;
use crate::{
    kit::{MAIN, rebooting},
    seeds::for_each_seed,
    sim::{Faults, Flaw, GPU, Job, Sim, mins, secs, set, taint},
};

/// For each stuck node. A refused eviction, at every 30 s with its fresh reads, is the busiest of the states.
const MOST_REQUESTS_A_MINUTE: usize = 12;

const QUARANTINE: &str = "quarantineHealthEvent";
const TAINT: &str = "example.com/repair";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Snag {
    Dead,
    NeverReady,
    FullDisk,
    Quarantine,
    Taint,
    Ignored,
    DamagedState,
    Job(Job),
    /// Its controller puts it back on the node, past the scheduler.
    PinnedPod,
    Flaw(Flaw),
}

const SNAGS: [Snag; 19] = [
    Snag::Dead,
    Snag::NeverReady,
    Snag::FullDisk,
    Snag::Quarantine,
    Snag::Taint,
    Snag::Ignored,
    Snag::DamagedState,
    Snag::Job(Job::Budgeted),
    Snag::Job(Job::Unmanaged),
    Snag::Job(Job::Training),
    Snag::PinnedPod,
    Snag::Flaw(Flaw::CannotPull),
    Snag::Flaw(Flaw::KubeletRefusesPods),
    Snag::Flaw(Flaw::AdmissionRefusesPods),
    Snag::Flaw(Flaw::AdmissionStripsRecords),
    Snag::Flaw(Flaw::StagesFail),
    Snag::Flaw(Flaw::StagesHang),
    Snag::Flaw(Flaw::RebootIsIgnored),
    Snag::Flaw(Flaw::LosesGpu),
];

impl Snag {
    /// Whether it can come at any moment of the node's change, and not only ahead of it.
    fn comes_midway(self) -> bool {
        !matches!(self, Self::Job(_) | Self::PinnedPod | Self::DamagedState | Self::Flaw(Flaw::AdmissionStripsRecords))
    }

    fn cause(self, sim: &mut Sim, node: &Name) {
        sim.note("snag", format_args!("{self:?} on {node}"));
        match self {
            Self::Dead => sim.kill(node),
            Self::NeverReady => sim.set_ready(node, "False"),
            Self::FullDisk => sim.fill_disk(node),
            Self::Quarantine => sim.edit_node(node, |it| set(&mut it.annotations, QUARANTINE, Some("xid"))),
            Self::Taint => sim.edit_node(node, |it| it.taints.push(taint(TAINT))),
            Self::Ignored => sim.label(node, keys::IGNORE, Some("true")),
            Self::DamagedState => {
                sim.edit_node(node, |it| set(&mut it.annotations, &keys::node_state(MAIN), Some("{")))
            }
            Self::Job(job) => drop(sim.place_job(node, job)),
            Self::PinnedPod => {
                sim.label(node, "pinned", Some("true"));
                keep_pinned(sim, node.clone());
            }
            Self::Flaw(flaw) => sim.set_flaw(node, Some(flaw)),
        }
    }

    fn mend(self, sim: &mut Sim, node: &Name) {
        sim.note("mended", node);
        match self {
            Self::Dead => {
                sim.hosts.get_mut(node).unwrap().is_up = true;
                sim.power_cycle(node.clone());
            }
            Self::NeverReady => sim.set_ready(node, "True"),
            Self::FullDisk | Self::Taint => sim.edit_node(node, |it| {
                set(&mut it.conditions, "DiskPressure", None);
                it.taints.retain(|it| it.key != TAINT && !it.key.ends_with("disk-pressure"));
            }),
            Self::Quarantine => sim.edit_node(node, |it| set(&mut it.annotations, QUARANTINE, None)),
            Self::Ignored => sim.label(node, keys::IGNORE, None),
            Self::DamagedState => sim.reset(node, MAIN),
            Self::Job(_) => sim.workloads_on(node).iter().for_each(|pod| sim.end_job(&pod.name)),
            Self::PinnedPod => sim.label(node, "pinned", None),
            Self::Flaw(_) => sim.set_flaw(node, None),
        }
    }
}

/// The replacement comes as soon as the pod begins to terminate.
fn keep_pinned(sim: &mut Sim, node: Name) {
    if sim.node(&node).labels.contains("pinned") {
        if sim.workloads_on(&node).iter().all(|pod| pod.terminating) {
            sim.place_job(&node, Job::Plain);
        }
        sim.after(secs(1) / 2, move |sim| keep_pinned(sim, node));
    }
}

impl Sim {
    /// What the plugin makes of the cluster.
    fn read_cluster(&self) -> Cache {
        let (mut cache, state) = (Cache::new(self.settings.clone()), &self.api.state);
        state.nodes.values().for_each(|node| cache.observe_node(node.view.clone()));
        for (name, spec) in &state.policies {
            let policy = PolicyView { name: name.clone(), resource_version: "1".into(), spec: Ok((**spec).clone()) };
            cache.world_mut().observe_policy(policy);
        }
        state.node_wrights.values().for_each(|view| cache.observe_node_wright((**view).clone()));
        let world = cache.world_mut();
        self.api.pods.values().for_each(|pod| world.observe_pod(pod.view.clone()));
        for query in world.protection_queries().map(|(_, query)| query.to_owned()).collect::<Vec<_>>() {
            let jobs = state.workloads.iter().filter(|pod| Job::Training.is(pod));
            let jobs: Vec<_> = jobs.filter_map(|pod| world.as_protected(pod)).collect();
            world.list_protected(&query, jobs);
        }
        cache
    }

    /// As `kubectl nodewright why`.
    fn why(&self, node: &str) -> Vec<Reason> {
        let explanation = explain(self.read_cluster(), node, &self.workloads_on(node), self.now).unwrap();
        explanation.node_wrights.into_iter().flat_map(|account| account.reasons).collect()
    }

    /// As `kubectl nodewright retry`.
    pub(crate) fn retry(&mut self) {
        self.note("retry", MAIN);
        let desired = self.read_cluster().world().rollout(MAIN).unwrap().desired.clone();
        for name in self.hosts.keys().cloned().collect::<Vec<_>>() {
            if let Some((patch, _)) = retry(self.node(&name), &desired).unwrap() {
                self.edit_node(&name, |node| *node = patch.applied_to(node));
            }
        }
        if self.status().compartment_statuses.values().any(|it| it.batch_state.is_some_and(|it| it.should_stop)) {
            self.reset_batches(MAIN);
        }
        if !self.condition(conditions::ROLLOUT_STOPPED).is_empty() {
            self.resume(MAIN);
        }
    }
}

fn get_stuck(seed: u64) -> Sim {
    let case @ (snag, pace) = (SNAGS[seed as usize % SNAGS.len()], Pace::ALL[seed as usize % Pace::ALL.len()]);
    let mut sim = Sim::new(seed, Settings { stage_timeout: Some(mins(10)), ..Settings::default() });
    sim.add_fleet(4, 2);
    let mut spec = pace.draw(&mut sim);
    spec["returnToService"] = json!({"allocatable": [GPU]});
    let is_midway = snag.comes_midway() && sim.chance(0.5);
    let node = sim.pick(Vec::from_iter(sim.hosts.keys().cloned())).unwrap();
    if !is_midway {
        snag.cause(&mut sim, &node);
    }
    sim.faults = Faults { write_fails: 0.02, reply_is_lost: 0.02, crash_after_write: 0.01, ..Faults::default() };
    sim.create(MAIN, rebooting(spec));
    if is_midway {
        let moment = sim.pick(["Preparing", "Draining", "Changing", "Verifying"]);
        sim.wait_for(|sim| {
            sim.api.state.nodes[&node].records.get(MAIN).is_some_and(|it| it.phase.as_deref() == moment)
                || sim.status_of(&node) == Status::Complete
        });
        snag.cause(&mut sim, &node);
    }
    sim.run_for(mins(5));
    (sim.faults.write_fails, sim.faults.reply_is_lost, sim.faults.crash_after_write) = (0.0, 0.0, 0.0);
    sim.run_for(mins(90));

    let before = sim.counted("request");
    sim.run_for(mins(30));
    let requests = sim.counted("request") - before;
    assert!(requests <= 30 * MOST_REQUESTS_A_MINUTE, "quiet: {case:?} costs {requests} requests in 30 minutes");
    assert_eq!(sim.overlooked_work().filter(|_| sim.is_operator_idle()), None, "wake-up: {case:?}");
    let named = judge_reasons(&sim, &node).unwrap_or_else(|fault| panic!("hold: {case:?}: {fault}"));
    // What comes midway may come too late to matter.
    assert!(is_midway || !named.is_empty(), "{case:?} holds nothing up");

    snag.mend(&mut sim, &node);
    sim.run_for(mins(10));
    sim.retry();
    assert!(sim.run_until(mins(120), Sim::is_settled), "liveness: {case:?} stays stuck once it is mended");
    println!("seed {seed}: {case:?} waits for {named:?} at {requests} requests in 30 minutes");
    sim
}

/// Each unfinished node has something to do about it, and the snagged one does not blame the rollout. Returns the kinds
/// of its reasons.
fn judge_reasons(sim: &Sim, snagged: &Name) -> Result<Vec<&'static str>, String> {
    let unfinished: Vec<_> = sim.hosts.keys().filter(|node| sim.status_of(node) != Status::Complete).collect();
    if unfinished.is_empty() {
        return Ok(Vec::new());
    }
    for node in &unfinished {
        let reasons = sim.why(node);
        // A wait for its domain points at the mate, whose reasons are judged in their turn.
        let points_on = |it: &Reason| it.kind == "Domain" && it.detail.is_some();
        if !reasons.iter().any(|it| !it.remedies.is_empty() || points_on(it)) {
            return Err(format!("nothing can be done about {node}: {reasons:?}"));
        }
    }
    let mut causes = sim.why(snagged);
    causes.retain(|it| it.ended_by.is_some_and(|by| by != EndedBy::Rollout) && !it.remedies.is_empty());
    if causes.is_empty() {
        return Err(format!("{unfinished:?} wait, and {snagged} has only {:?}", sim.why(snagged)));
    }
    let general = [conditions::READY, conditions::TRANSITION, conditions::APPLY_PACKAGE];
    let mut raised = sim.status().conditions.iter().filter(|it| it.status == "True" && !general.contains(&&*it.type_));
    match raised.any(|it| it.message.contains(&**snagged)) {
        true => Ok(causes.iter().map(|it| it.kind).collect()),
        false => Err(format!("no condition names {snagged}, which waits for {causes:?}")),
    }
}

#[test]
fn a_stuck_rollout_says_why_stays_quiet_and_finishes_once_mended() {
    for_each_seed(0..SNAGS.len() as u64, &["crash"], get_stuck);
}
