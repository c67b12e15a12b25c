//! Carries out the planner's plans on a copy of the cluster, standing in for the API server and the kubelets.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use nodewright_types::{Stage, keys};

use super::{Forecast, NodeForecast, Restless};
use crate::{
    explain,
    ledger::Ledger,
    node::{Launch, NodePlan, plan_node},
    observed::{Container, ContainerState, Name, NodeView, PackageAnnotation, PackagePod, Workload},
    pods::stages_from,
    slots::{Wait, batches, census::Census},
    world::World,
};

/// Far more steps than the longest chain of packages takes.
const MAX_ROUNDS: usize = 10_000;

/// A node that waits for something that never comes may still ask to be woken, as at the end of each window.
const MAX_IDLE_WAVES: usize = 20;

pub(super) struct Rehearsal {
    world: World,
    workloads: BTreeMap<Name, Vec<Workload>>,
    now: Timestamp,
    alarms: BTreeMap<Name, Timestamp>,
    forecasts: BTreeMap<String, Forecast>,
    /// The nodes on which something ran in this wave, by NodeWright.
    wave: BTreeMap<String, BTreeSet<String>>,
}

impl Rehearsal {
    pub fn new(world: World, pods: Vec<Workload>, forecasts: BTreeMap<String, Forecast>, now: Timestamp) -> Self {
        let mut workloads = BTreeMap::<_, Vec<_>>::new();
        for pod in pods.into_iter().filter(|pod| !pod.terminating) {
            workloads.entry(pod.node.clone()).or_default().push(pod);
        }
        Self { world, workloads, now, alarms: BTreeMap::new(), forecasts, wave: BTreeMap::new() }
    }

    pub fn run(mut self) -> Result<BTreeMap<String, Forecast>, Restless> {
        // The nodes at work keep their slots until the first grants are made, and so belong to the first wave.
        self.settle(false)?;
        self.world.wake_all();
        let mut idle = 0;
        while idle < MAX_IDLE_WAVES {
            self.store_batches();
            let window = self.world.allocate(self.now);
            self.note_closed_windows();
            let has_moved = self.settle(true)?;
            idle = if self.wave.is_empty() { idle + 1 } else { 0 };
            for (resource, nodes) in std::mem::take(&mut self.wave) {
                self.forecasts.entry(resource).or_default().waves.push(nodes);
            }
            if !has_moved && !self.let_time_pass(window) {
                break;
            }
        }
        self.note_unfinished();
        Ok(self.forecasts)
    }

    /// Plans nodes until none has anything to do without a new slot. Tells whether anything changed.
    fn settle(&mut self, pods_finish: bool) -> Result<bool, Restless> {
        let mut has_moved = false;
        for round in 0.. {
            let due = self.world.take_due().nodes;
            match due.first() {
                None => break,
                Some(node) if round == MAX_ROUNDS => return Err(Restless(node.to_string())),
                Some(_) => {}
            }
            for node in &due {
                has_moved |= self.step(node);
                has_moved |= pods_finish && self.play_kubelet(node);
            }
        }
        Ok(has_moved)
    }

    fn step(&mut self, node: &Name) -> bool {
        let workloads = self.workloads.get(node).map_or(&[][..], Vec::as_slice);
        let plan = plan_node(&self.world, node, Some(workloads), self.now);
        if let Some(patched) = plan.patch.as_ref().zip(self.world.node(node)).map(|(patch, it)| patch.applied_to(it)) {
            let begun_before = self.draining_for(node);
            self.world.observe_node(patched);
            for resource in self.draining_for(node).difference(&begun_before) {
                self.forecast_of(resource, node).drains += 1;
            }
        }
        self.world.note_plan(node, &plan);
        self.evict(node, &plan);
        for ended in plan.deletions.iter().chain(&plan.stops) {
            if let Some(pod) = self.world.pods_on(node).iter().find(|pod| pod.name == ended.name).cloned() {
                self.world.forget_pod(&pod);
            }
        }
        plan.launches.iter().for_each(|launch| self.world.observe_pod(created(launch, node, self.now)));
        match plan.wake_at {
            Some(at) => self.alarms.insert(node.clone(), at),
            None => self.alarms.remove(node),
        };
        !plan.writes_nothing()
    }

    /// The NodeWrights that have taken the node out of service.
    fn draining_for(&self, node: &str) -> BTreeSet<Name> {
        let rollouts = self.world.rollouts().iter().filter(|it| it.standing(node).is_some_and(|it| it.begun));
        rollouts.map(|rollout| rollout.resource.name.clone()).collect()
    }

    fn evict(&mut self, node: &Name, plan: &NodePlan) {
        let Some(pods) = self.workloads.get_mut(node).filter(|_| !plan.evictions.is_empty()) else { return };
        pods.retain(|pod| plan.evictions.iter().all(|eviction| eviction.uid != pod.uid));
        self.world.due.nodes.insert(node.clone());
        if let Some(resource) = self.draining_for(node).first() {
            self.forecast_of(resource, node).evictions += plan.evictions.len();
        }
    }

    /// Passes every container, and brings the node back from its interrupt. Tells whether there was any such thing.
    fn play_kubelet(&mut self, node: &Name) -> bool {
        let running: Vec<_> = self.world.pods_on(node).iter().filter(|pod| !pod.is_finished()).cloned().collect();
        let mut has_moved = !running.is_empty();
        for mut pod in running {
            let stages: Vec<Stage> = stages_from(pod.stage).iter().copied().filter(|it| !pod.has_passed(*it)).collect();
            if pod.run.is_some() && !stages.is_empty() {
                self.ran(&pod.resource, node).stages.entry(pod.package.clone()).or_default().extend(stages);
            }
            pod.containers.iter_mut().for_each(|container| container.state = ContainerState::Passed(Some(self.now)));
            pod.ended = Some(String::new());
            self.world.observe_pod(pod);
        }
        for resource in self.draining_for(node) {
            has_moved |= self.bring_back(&resource, node, has_moved).unwrap_or_default();
        }
        has_moved
    }

    /// A node that has failed is left as it is. Any other is taken to come back as it was before its drain.
    fn bring_back(&mut self, resource: &str, name: &Name, pod_finished: bool) -> Option<bool> {
        let (rollout, node) = (self.world.rollout(resource)?, self.world.node(name)?);
        let standing = rollout.standing(name).filter(|standing| !standing.failed)?;
        if !standing.interrupting && !standing.troubled && node.is_ready() {
            return None;
        }
        let record = Ledger::read(node, &rollout.resource).ok()?.record;
        let before = record.outage?.allocatable;
        let is_outage = |key: &str| [keys::NOT_READY_TAINT, keys::UNREACHABLE_TAINT].contains(&key);
        let mut back = NodeView {
            allocatable: node.allocatable.with(before.iter().map(|(name, amount)| (&**name, Some(&**amount)))),
            conditions: node.conditions.with([("Ready", Some("True"))]),
            taints: node.taints.iter().filter(|taint| !is_outage(&taint.key)).cloned().collect(),
            ..node.clone()
        };
        let interrupt = record.interrupt.filter(|it| it.run.is_launched() && (pod_finished || it.is_reboot()));
        let interrupt = interrupt.filter(|it| !it.is_reboot() || !node.has_booted_since(&it.boot_id));
        if interrupt.as_ref().is_some_and(|it| it.is_reboot()) {
            back.boot_id.push('+');
        }
        let has_moved = back != *node;
        if let Some(interrupt) = interrupt {
            let forecast = self.ran(resource, name);
            forecast.interrupts.push(interrupt.interrupt.type_);
            for (package, (_, stage)) in interrupt.members {
                forecast.stages.entry(package).or_default().push(stage);
            }
        }
        self.world.observe_node(back);
        Some(has_moved)
    }

    fn forecast_of(&mut self, resource: &str, node: &str) -> &mut NodeForecast {
        self.forecasts.entry(resource.to_owned()).or_default().nodes.entry(node.to_owned()).or_default()
    }

    fn ran(&mut self, resource: &str, node: &str) -> &mut NodeForecast {
        self.wave.entry(resource.to_owned()).or_default().insert(node.to_owned());
        self.forecast_of(resource, node)
    }

    /// The part of a status write that later grants depend on.
    fn store_batches(&mut self) {
        for rollout in &mut self.world.rollouts {
            if rollout.resource.compartments.iter().all(|compartment| compartment.strategy.is_none()) {
                continue;
            }
            let census = Census::of(rollout);
            let judged = census.parts.iter().map(|part| (part.compartment.name.clone(), batches::judge(rollout, part)));
            let judged: Vec<_> = judged.collect();
            let status = &mut rollout.view.stored.summary;
            status.package_list = rollout.resource.spec.package_list();
            for (compartment, batch) in judged {
                let stored = &mut status.compartment_statuses.entry(compartment).or_default().batch_state;
                rollout.allocation_due |= std::mem::replace(stored, batch) != batch;
            }
        }
    }

    fn note_closed_windows(&mut self) {
        for rollout in self.world.rollouts().iter().filter(|rollout| !rollout.resource.windows.is_empty()) {
            let opens =
                rollout.waits.values().find_map(|it| if let Wait::Window { opens } = it { *opens } else { None });
            let forecast = self.forecasts.entry(rollout.name().to_owned()).or_default();
            forecast.window_opens = forecast.window_opens.or(opens);
        }
    }

    /// Skips to the end of a soak or a backoff, or to the next window. A failed node's retry is a day away, and no
    /// more likely to pass than its last.
    fn let_time_pass(&mut self, window: Option<Timestamp>) -> bool {
        let world = &self.world;
        self.alarms.retain(|node, _| !world.rollouts().iter().any(|it| it.standing(node).is_some_and(|it| it.failed)));
        let Some(next) = self.alarms.values().copied().chain(window).min() else { return false };
        self.now = self.now.max(next);
        self.world.due.nodes.extend(self.alarms.extract_if(.., |_, at| *at <= next).map(|(node, _)| node));
        true
    }

    fn note_unfinished(&mut self) {
        for rollout in self.world.rollouts() {
            let unfinished = &mut self.forecasts.entry(rollout.name().to_owned()).or_default().unfinished;
            for (node, _) in rollout.members().filter(|(_, standing)| standing.is_outstanding()) {
                let reason = explain::reasons(&self.world, rollout, node).into_iter().next();
                unfinished.entry(reason.map(|it| it.summary).unwrap_or_default()).or_default().push(node.to_string());
            }
        }
    }
}

/// A Pod as it would first be seen.
fn created(Launch { run, pod }: &Launch, node: &Name, now: Timestamp) -> PackagePod {
    let annotation = pod.metadata.annotations.as_ref().and_then(|annotations| annotations.get(keys::PACKAGE));
    let package: PackageAnnotation = annotation.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
    let containers = pod.spec.iter().flat_map(|spec| spec.init_containers.iter().flatten().chain(&spec.containers));
    let name = pod.metadata.name.clone().unwrap_or_default();
    PackagePod {
        name: name.as_str().into(),
        uid: name,
        node: node.clone(),
        created: now,
        resource: package.resource,
        package: package.name,
        version: package.version,
        stage: package.stage,
        run: Some(*run),
        containers: containers.map(|it| Container { name: it.name.clone(), state: ContainerState::Waiting }).collect(),
        ..PackagePod::default()
    }
}
