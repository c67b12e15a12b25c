//! Stands in for the API server and the kubelets, and notes what they are made to do.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use k8s_openapi::{api::policy::v1::PodDisruptionBudget, apimachinery::pkg::apis::meta::v1::LabelSelector};
use nodewright_types::{Stage, keys, selector};

use super::outcome::{BlockingPod, Forecast, NodeForecast, Total};
use crate::{
    cache::Cache,
    hold::{BlockerReason, Cause},
    node::{Eviction, NewPod},
    observed::{Container, ContainerState, Name, NodeView, PackageAnnotation, PackagePod, PodPurpose, Workload},
    pods::stages_from,
    reconcile::{ApiError, Reconcile, Reply, Request, Response, Step},
    record::{InterruptRun, Phase},
    report::CompartmentTally,
    summary::{Activity, NodeSummary},
    work,
    world::Devices,
};

/// A PodDisruptionBudget that allows no eviction at present.
#[derive(Clone, Debug, PartialEq)]
pub struct DisruptionBudget {
    namespace: String,
    name: String,
    selector: LabelSelector,
}

impl DisruptionBudget {
    /// `None` for one that has room, or that selects nothing.
    pub fn if_exhausted(PodDisruptionBudget { metadata, spec, status }: PodDisruptionBudget) -> Option<Self> {
        let budget = Self { namespace: metadata.namespace?, name: metadata.name?, selector: spec?.selector? };
        status.is_none_or(|status| status.disruptions_allowed <= 0).then_some(budget)
    }

    fn covers(&self, pod: &Workload) -> bool {
        self.namespace == pod.namespace && selector::matches(&self.selector, |key| pod.labels.get(key))
    }
}

/// A cluster with no faults and no lag, under the shipped reconcile step. Its driver says how long anything takes.
pub struct Cluster<'a> {
    /// It sees every change at once, so it also serves as the store.
    pub cache: Cache,
    pub(super) now: Timestamp,
    pub(super) forecasts: BTreeMap<String, Forecast>,
    /// Only its drains and its peak are kept here.
    pub(super) total: Total,
    /// The nodes that have been drained, and are not back in service.
    out: BTreeSet<Name>,
    /// Grows with each change.
    pub(super) changes: usize,
    /// When each node asked to be reconciled again.
    pub(super) alarms: BTreeMap<Name, Timestamp>,
    /// The nodes whose plans wait on their pods.
    watched: BTreeSet<Name>,
    workloads: BTreeMap<Name, Vec<Workload>>,
    budgets: &'a [DisruptionBudget],
    /// The nodes on which something ran in this wave, by NodeWright.
    wave: BTreeMap<String, BTreeSet<String>>,
}

impl<'a> Cluster<'a> {
    /// `pods` are all the workloads in the cluster.
    pub fn new(mut cache: Cache, mut pods: Vec<Workload>, budgets: &'a [DisruptionBudget], now: Timestamp) -> Self {
        pods.retain(|pod| !pod.terminating);
        let (world, mut forecasts, mut protected) = (&mut cache.world, BTreeMap::new(), BTreeMap::new());
        for rollout in world.rollouts() {
            forecasts.insert(
                rollout.name().to_owned(),
                Forecast { selected: rollout.members().count(), ..Forecast::default() },
            );
            for (query, labels) in &rollout.desired.protection {
                let found = pods.iter().filter(|pod| selector::matches(labels, |key| pod.labels.get(key)));
                protected.insert(query.clone(), Vec::from_iter(found.filter_map(|pod| world.as_protected(pod))));
            }
        }
        protected.into_iter().for_each(|(query, pods)| world.list_protected(&query, pods));
        world.devices = Devices::Assumed;
        let mut workloads = BTreeMap::<_, Vec<_>>::new();
        pods.into_iter().for_each(|pod| workloads.entry(pod.node.clone()).or_default().push(pod));
        let (alarms, watched, wave) = Default::default();
        let members = cache.world.rollouts().iter().flat_map(|rollout| rollout.members());
        let out: BTreeSet<_> = members.filter(|(_, it)| it.has_begun()).map(|(node, _)| node.clone()).collect();
        let total = Total { peak: out.len(), ..Total::default() };
        Self { cache, now, forecasts, total, out, changes: 0, alarms, watched, workloads, budgets, wave }
    }

    /// Runs one reconcile of the node to its end.
    pub fn reconcile(&mut self, node: &Name) {
        let (mut reconcile, mut replies) = (Reconcile::exact_node(node.clone(), self.pods_on(node).into()), Vec::new());
        self.alarms.remove(node);
        self.watched.insert(node.clone());
        loop {
            match reconcile.step(&mut self.cache, replies, self.now) {
                Step::Send(requests) => replies = requests.into_iter().map(|it| self.answer(it)).collect(),
                Step::Done(wake_at) => return self.alarms.extend(wake_at.map(|at| (node.clone(), at))),
                Step::Failed(_) => return,
            }
        }
    }

    /// When the first node asked to be reconciled again.
    pub fn next_alarm(&self) -> Option<Timestamp> {
        self.alarms.values().copied().min()
    }

    /// Moves the clock forward, and makes the nodes due that asked for it.
    pub fn skip_to(&mut self, time: Timestamp) {
        self.now = self.now.max(time);
        self.alarms.extract_if(.., |_, at| *at <= time).for_each(|(node, _)| self.cache.world.wake_node(&node));
    }

    fn answer(&mut self, request: Request) -> (Request, Reply) {
        let world = &mut self.cache.world;
        match &request {
            Request::PatchNode { name, patch } => self.edit_node(name, |node| patch.applied_to(node)),
            Request::CreatePod { node, new } => world.observe_pod(created(new, node, self.now)),
            Request::StopPod(ended) | Request::DeletePod { pod: ended, .. } => {
                let pod = world.pods_on(&ended.node).iter().find(|pod| pod.uid == ended.uid).cloned();
                pod.iter().for_each(|pod| world.forget_pod(pod));
            }
            Request::Evict { node, eviction } if self.is_refused(node, eviction) => {
                return (request, Err(ApiError { code: Some(429), is_disruption_budget: true, ..ApiError::default() }));
            }
            Request::Evict { node, eviction } => drop(self.remove_workload(node, |pod| pod.uid == eviction.uid, true)),
            Request::WatchPods { node, known: None } => {
                self.watched.remove(node);
                return (request, Ok(Response::Done));
            }
            // No read can find anything that the cache lacks.
            _ => return (request, Ok(Response::Done)),
        }
        self.changes += 1;
        (request, Ok(Response::Done))
    }

    /// The node's workloads.
    pub fn pods_on(&self, node: &str) -> &[Workload] {
        self.workloads.get(node).map_or(&[], Vec::as_slice)
    }

    /// The scheduler has bound a pod to its node.
    pub fn start_workload(&mut self, pod: Workload) {
        for query in self.queries_matching(&pod) {
            self.cache.world.observe_protected(&query, &pod);
        }
        self.pods_changed(&pod.node);
        self.workloads.entry(pod.node.clone()).or_default().push(pod);
    }

    /// A pod has ended by itself.
    pub fn end_workload(&mut self, node: &Name, uid: &str) {
        self.remove_workload(node, |pod| pod.uid == uid, false);
    }

    fn queries_matching(&self, pod: &Workload) -> BTreeSet<String> {
        let queries = self.cache.world.rollouts().iter().flat_map(|it| &it.desired.protection);
        let matching = queries.filter(|(_, labels)| selector::matches(labels, |key| pod.labels.get(key)));
        matching.map(|(query, _)| query.clone()).collect()
    }

    fn pods_changed(&mut self, node: &Name) {
        if self.watched.contains(node) {
            self.cache.world.wake_node(node);
        }
    }

    /// As the API server has it, with nothing translated.
    fn stored_node(&self, name: &str) -> Option<NodeView> {
        self.cache.takeover().original(&self.cache.world, name)
    }

    /// Changes a Node, as its kubelet or anyone else may.
    pub fn edit_node(&mut self, name: &Name, edit: impl FnOnce(&NodeView) -> NodeView) {
        let Some(edited) = self.stored_node(name).as_ref().map(edit) else { return };
        let before = self.node_wrights_on(name, NodeSummary::has_begun);
        self.cache.observe_node(edited);
        for node_wright in self.node_wrights_on(name, NodeSummary::has_begun).iter().filter(|it| !before.contains(it)) {
            self.forecast_of(node_wright, name).drains += 1;
            match self.out.insert(name.clone()) {
                true => self.total.drains += 1,
                false => self.forecast(node_wright).shared_drains += 1,
            }
        }
        if self.node_wrights_on(name, |it| it.has_begun() || it.lifecycle.cordon).is_empty() {
            self.out.remove(name);
        }
        self.total.peak = self.total.peak.max(self.out.len());
        for node_wright in self.node_wrights_on(name, |it| it.is_queued() && it.lifecycle.cordon) {
            self.forecast(&node_wright).queued.insert(name.to_string());
        }
    }

    fn node_wrights_on(&self, node: &str, test: fn(&NodeSummary) -> bool) -> Vec<Name> {
        let rollouts = self.cache.world.rollouts().iter().filter(|it| it.summary(node).is_some_and(test));
        rollouts.map(|rollout| rollout.desired.name.clone()).collect()
    }

    fn is_refused(&self, node: &str, eviction: &Eviction) -> bool {
        let mut pod = self.workloads.get(node).into_iter().flatten().filter(|pod| pod.uid == eviction.uid);
        !eviction.delete && pod.any(|pod| self.budgets.iter().any(|budget| budget.covers(pod)))
    }

    fn remove_workload(
        &mut self,
        node: &Name,
        is_it: impl Fn(&Workload) -> bool,
        is_evicted: bool,
    ) -> Option<Workload> {
        let pod = self.workloads.get_mut(node)?.extract_if(.., |pod| is_it(pod)).next()?;
        if is_evicted && let Some(by) = self.node_wrights_on(node, |it| it.lifecycle.phase == Phase::Draining).first() {
            self.forecast_of(by, node).evictions += 1;
        }
        for query in self.queries_matching(&pod) {
            self.cache.world.forget_protected(&query, &pod);
        }
        self.pods_changed(node);
        Some(pod)
    }

    /// Notes the pods that these nodes wait for before all else, the protected ones or the others, and lets them end.
    /// Tells whether any did.
    pub(super) fn end_blocking_pods(&mut self, nodes: &BTreeSet<Name>, protected: bool) -> bool {
        let (world, mut named) = (&self.cache.world, Vec::new());
        for (node, rollout) in nodes.iter().flat_map(|node| world.rollouts().iter().map(move |it| (node, it))) {
            if rollout.summary(node).is_none_or(|it| !protected && !it.has_drain_slot()) {
                continue;
            }
            for hold in world.holds(rollout, node) {
                let (host, path, is_guarded) = match &hold.cause {
                    Cause::ProtectedPod { node, pod } if protected => (node, pod.to_string(), false),
                    Cause::DrainBlocked(it) if !protected => {
                        (node, format!("{}/{}", it.namespace, it.name), it.reason == BlockerReason::PodDisruptionBudget)
                    }
                    _ => break,
                };
                let Some(pod) = self.pods_on(host).iter().find(|pod| pod.path() == path) else { continue };
                let budget = self.budgets.iter().find(|it| is_guarded && it.covers(pod)).map(|it| it.name.clone());
                let deadline = world.protected_until(rollout, pod).filter(|_| protected);
                let stays = deadline.is_some_and(|at| pod.ends_by.is_none_or(|end| end > at));
                let blocking = BlockingPod { node: host.to_string(), pod: path, reason: hold.cause.kind(), budget };
                named.push((rollout.desired.name.clone(), blocking, (!stays).then(|| pod.uid.clone())));
            }
        }
        let before = self.changes;
        for (node_wright, blocking, ending) in named {
            // A pod that a PodDisruptionBudget guards is evicted in the end. The others are ended by their owners.
            let (node, is_evicted) = (blocking.node.as_str().into(), blocking.budget.is_some());
            let ended = ending.and_then(|uid| self.remove_workload(&node, |pod| pod.uid == uid, is_evicted));
            self.changes += usize::from(ended.is_some());
            self.forecast(&node_wright).blocking_pods.insert(blocking);
        }
        self.changes != before
    }

    /// Ends the pods that said they would have ended by now.
    pub(super) fn end_overdue_pods(&mut self) {
        let overdue = self.workloads.values().flatten().filter(|pod| pod.ends_by.is_some_and(|end| end <= self.now));
        let overdue: Vec<_> = overdue.map(|pod| (pod.node.clone(), pod.uid.clone())).collect();
        overdue.iter().for_each(|(node, uid)| self.end_workload(node, uid));
    }

    /// As each NodeWright's own reconcile would.
    pub(super) fn give_notices(&mut self) {
        let world = &mut self.cache.world;
        for notice in Vec::from_iter(world.rollouts().iter().flat_map(|it| crate::slots::notices(world, it, self.now)))
        {
            let pods = self.workloads.get_mut(&notice.node).into_iter().flatten();
            pods.filter(|pod| pod.uid == notice.uid).for_each(|pod| pod.evict_at = Some(notice.evict_at));
            world.note_notice(&notice);
        }
    }

    /// Passes what comes before a drain: preflights, checks, and the stages that it waits for.
    pub(super) fn prepare(&mut self, node: &Name) {
        let is_about_to_drain = !self.out.contains(node) && self.is_any_about_to_drain(node);
        self.pass_pods(node, |pod| pod.purpose.only_looks() || is_about_to_drain);
    }

    fn is_any_about_to_drain(&self, node: &str) -> bool {
        !self.node_wrights_on(node, |it| it.has_drain_slot() && !it.has_begun()).is_empty()
    }

    /// Passes every container, and brings the node back from its interrupt.
    pub fn play_kubelet(&mut self, node: &Name) {
        let has_run = self.pass_pods(node, |_| true);
        for node_wright in self.node_wrights_on(node, |it| it.has_begun() && !it.lifecycle.failed) {
            self.bring_back(&node_wright, node, has_run);
        }
    }

    /// Passes every container of these package Pods. Tells whether any was still running.
    pub fn pass_pods(&mut self, node: &Name, is_it: impl Fn(&PackagePod) -> bool) -> bool {
        let pods = self.cache.world.pods_on(node).iter();
        let running: Vec<_> = pods.filter(|pod| !pod.is_finished() && is_it(pod)).cloned().collect();
        let has_run = !running.is_empty();
        for mut pod in running {
            let stages: Vec<Stage> = stages_from(pod.stage).iter().copied().filter(|it| !pod.has_passed(*it)).collect();
            if pod.run.is_some() && !stages.is_empty() && pod.purpose == PodPurpose::Change {
                self.ran(&pod.node_wright, node).stages.entry(pod.package.clone()).or_default().extend(stages);
            }
            pod.containers.iter_mut().for_each(|container| container.state = ContainerState::Passed(Some(self.now)));
            if pod.purpose.only_looks() && self.inspect(&pod) == Some(false) {
                let failed = ContainerState::Failed { at: Some(self.now), cause: String::new() };
                pod.containers.last_mut().into_iter().for_each(|last| last.state = failed.clone());
                pod.not_in_effect = Some(String::new());
            }
            pod.ended = Some(String::new());
            self.cache.world.observe_pod(pod);
            self.changes += 1;
        }
        has_run
    }

    /// Notes a preflight or a check, and tells whether it passes. Only the host knows whether it has a package already,
    /// so that check takes the costlier turn. Any other says what it said last.
    fn inspect(&mut self, pod: &PackagePod) -> Option<bool> {
        let (world, (run, _)) = (&self.cache.world, pod.run?);
        let stored = work::read(world.node(&pod.node)?, &world.rollout(&pod.node_wright)?.desired).ok()?;
        let check = stored.record.checks.get(&pod.package).filter(|it| it.run.as_ref().is_some_and(|it| it.id == run));
        let (forecast, node) = (self.forecast(&pod.node_wright), pod.node.to_string());
        match check {
            None => drop(forecast.preflights.insert(node)),
            Some(check) if stored.entries_of(&pod.package).next().is_some() => return Some(!check.has_failed()),
            Some(_) => drop(forecast.may_be_spared.entry(pod.package.clone()).or_default().insert(node)),
        }
        Some(check.is_none())
    }

    /// A node is taken to come back as it was before its drain.
    fn bring_back(&mut self, node_wright: &str, name: &Name, has_run: bool) -> Option<()> {
        let (rollout, node) = (self.cache.world.rollout(node_wright)?, self.stored_node(name)?);
        let lifecycle = &rollout.summary(name)?.lifecycle;
        if lifecycle.activity != Activity::Interrupt && lifecycle.phase != Phase::Verifying && node.is_ready() {
            return None;
        }
        let record = work::read(self.cache.world.node(name)?, &rollout.desired).ok()?.record;
        let before = record.outage?.allocatable;
        let is_outage = |key: &str| [keys::NOT_READY_TAINT, keys::UNREACHABLE_TAINT].contains(&key);
        let mut back = NodeView {
            allocatable: node.allocatable.with(before.iter().map(|(name, amount)| (&**name, Some(&**amount)))),
            conditions: node.conditions.with([("Ready", Some("True"))]),
            attached: 0,
            reported: node.conditions.keys().map(|type_| (type_.into(), self.now)).collect(),
            taints: node.taints.iter().filter(|taint| !is_outage(&taint.key)).cloned().collect(),
            ..node.clone()
        };
        let interrupt = record.interrupt.filter(|it| {
            it.run.is_launched() && if it.is_reboot() { !node.has_booted_since(&it.boot_id) } else { has_run }
        });
        back.boot_id.extend(interrupt.as_ref().is_some_and(|it| it.is_reboot()).then_some('+'));
        if back != node {
            self.cache.observe_node(back);
            self.changes += 1;
        }
        let interrupt = interrupt?;
        for other in self.node_wrights_on(name, |it| it.lifecycle.is_parked).iter().filter(|_| interrupt.is_reboot()) {
            let world = &self.cache.world;
            let parked = work::read(world.node(name)?, &world.rollout(other)?.desired).ok()?.record.interrupt?;
            self.forecast(other).shared_interrupts += 1;
            self.note_stages(other, name, parked);
        }
        self.ran(node_wright, name).interrupts.push(interrupt.interrupt.type_);
        self.note_stages(node_wright, name, interrupt);
        Some(())
    }

    fn note_stages(&mut self, node_wright: &str, node: &str, interrupt: InterruptRun) {
        for (package, (_, stage)) in interrupt.members {
            self.ran(node_wright, node).stages.entry(package).or_default().push(stage);
        }
    }

    fn forecast(&mut self, node_wright: &str) -> &mut Forecast {
        self.forecasts.entry(node_wright.to_owned()).or_default()
    }

    fn forecast_of(&mut self, node_wright: &str, node: &str) -> &mut NodeForecast {
        self.forecast(node_wright).nodes.entry(node.to_owned()).or_default()
    }

    fn ran(&mut self, node_wright: &str, node: &str) -> &mut NodeForecast {
        // A node that may yet wait for a job belongs to the wave of its drain.
        if self.out.contains(node) || !self.is_any_about_to_drain(node) {
            self.wave.entry(node_wright.to_owned()).or_default().insert(node.to_owned());
        }
        self.forecast_of(node_wright, node)
    }

    /// Tells whether anything ran in it.
    pub(super) fn end_wave(&mut self) -> bool {
        let has_run = !self.wave.is_empty();
        for (node_wright, nodes) in std::mem::take(&mut self.wave) {
            self.forecasts.entry(node_wright).or_default().waves.push(nodes);
        }
        has_run
    }

    /// Writes the part of each status that grants depend on. A whole one for each wave would cost far more.
    pub(super) fn store_batches(&mut self) {
        for rollout in &mut self.cache.world.rollouts {
            if rollout.desired.compartments.iter().any(|compartment| compartment.strategy.is_some()) {
                let judged = CompartmentTally::all(rollout).into_iter().map(|it| (it.name, it.status)).collect();
                let status = &mut rollout.view.stored.summary;
                rollout.allocation_due |= status.compartment_statuses != judged;
                (status.compartment_statuses, status.package_list) = (judged, rollout.desired.spec.package_list());
            }
        }
    }
}

/// A Pod as it would first be seen.
fn created(NewPod { run, pod }: &NewPod, node: &Name, now: Timestamp) -> PackagePod {
    let annotation = pod.metadata.annotations.as_ref().and_then(|annotations| annotations.get(keys::PACKAGE));
    let package: PackageAnnotation = annotation.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
    let containers = pod.spec.iter().flat_map(|spec| spec.init_containers.iter().flatten().chain(&spec.containers));
    let name = pod.metadata.name.clone().unwrap_or_default();
    PackagePod {
        name: name.as_str().into(),
        uid: name,
        node: node.clone(),
        created: now,
        node_wright: package.node_wright,
        package: package.name,
        version: package.version,
        stage: package.stage,
        purpose: PodPurpose::of(pod.metadata.labels.as_ref().and_then(|it| it.get(keys::STAGE)).map(String::as_str)),
        run: Some(*run),
        containers: containers.map(|it| Container { name: it.name.clone(), state: ContainerState::Waiting }).collect(),
        ..PackagePod::default()
    }
}
