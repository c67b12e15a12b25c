//! The pods that must end by themselves before their node is drained, and until when that holds.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use jiff::{SignedDuration, Timestamp};
use nodewright_types::{BusyNodes, selector};

use super::{Due, World, rollout::Rollout};
use crate::{
    hold::Cause,
    observed::{Name, Workload},
    summary::NodeSummary,
    time,
    work::Need,
};

#[derive(Clone, Debug, Default)]
pub(super) struct Protected {
    id: u64,
    is_listed: bool,
    by_node: BTreeMap<Name, Vec<ProtectedPod>>,
}

/// The little that is kept of a protected pod.
#[derive(Clone, Debug, PartialEq)]
pub struct ProtectedPod {
    /// `namespace/name`.
    path: Name,
    uid: Box<str>,
    job: Box<str>,
    pub(super) created: Timestamp,
    ends_by: Option<Timestamp>,
    evict_at: Option<Timestamp>,
}

/// A status reads every node, and all that one job among others changes in it is the name of a pod.
const JOB_LAG_PER_NODE: SignedDuration = SignedDuration::from_millis(5);

/// What a second's wait for a unit costs, beside one of its nodes being idle for that second. Set by the benchmark.
const WAIT_WEIGHT: i64 = 3;

/// The protected pods of a node or a domain. It sorts first those that cost least to wait for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Busy {
    /// The wait, and the node-seconds that would idle meanwhile. The greatest, unless each pod states its end.
    cost: i64,
    pub jobs: usize,
    /// When the oldest began. Most jobs are short, so one that has run for long has long to go.
    since: Reverse<Timestamp>,
}

/// The warning that a protected pod gets before its eviction.
#[derive(Clone, Debug, PartialEq)]
pub struct Notice {
    /// The pod's namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// Its UID.
    pub uid: String,
    /// Where it runs.
    pub node: Name,
    /// When it may be evicted.
    pub evict_at: Timestamp,
}

impl Rollout {
    /// When `busyNodes.evictAfter` has passed.
    pub fn evicts_at(&self) -> Option<Timestamp> {
        let at = time::after(self.checkpoint.changed_at?, self.desired.spec.busy_nodes.as_ref()?.evict_after()?);
        Some(time::whole_seconds(at))
    }

    fn selects_for_protection(&self, pod: &Workload) -> bool {
        self.desired.protection.values().any(|labels| selector::matches(labels, |key| pod.labels.get(key)))
    }

    fn notice(&self) -> Option<SignedDuration> {
        self.desired.spec.busy_nodes.as_ref().and_then(BusyNodes::notice)
    }

    /// When it stops protecting a pod that was told this time. A pod that is owed a notice is safe until it has one.
    fn protects_until(&self, told: Option<Timestamp>) -> Option<Timestamp> {
        let at = self.evicts_at()?;
        if self.notice().is_some() { told.filter(|told| *told >= at) } else { Some(at) }
    }
}

impl ProtectedPod {
    pub(crate) fn cause(&self, node: &Name) -> Cause {
        Cause::ProtectedPod { node: node.clone(), pod: self.path.clone() }
    }
}

impl World {
    /// The label queries whose pods must be fed in before anything is drained. A query that returns after falling out
    /// of use has a new number, and must be listed again.
    pub fn protection_queries(&self) -> impl Iterator<Item = (u64, &str)> {
        self.protected.iter().map(|(query, protected)| (protected.id, query.as_str()))
    }

    pub(super) fn follow_protection_queries(&mut self) {
        let queries: BTreeSet<_> = self.rollouts.iter().flat_map(|it| it.desired.protection.keys()).cloned().collect();
        self.protected.retain(|query, _| queries.contains(query));
        for query in queries {
            self.queries_so_far += 1;
            self.protected.entry(query).or_insert(Protected { id: self.queries_so_far, ..Protected::default() });
        }
    }

    /// Where a pod that matches a query counts, if it does.
    pub fn as_protected(&self, pod: &Workload) -> Option<(Name, ProtectedPod)> {
        let counts = !(pod.finished || pod.node.is_empty() || pod.is_package_pod(&self.settings.namespace));
        counts.then(|| {
            (
                pod.node.clone(),
                ProtectedPod {
                    path: pod.path().into(),
                    uid: pod.uid.as_str().into(),
                    job: pod.job.as_str().into(),
                    created: pod.created,
                    ends_by: pod.ends_by,
                    evict_at: pod.evict_at,
                },
            )
        })
    }

    /// Takes in all of a query's pods.
    pub fn list_protected(&mut self, query: &str, pods: impl IntoIterator<Item = (Name, ProtectedPod)>) {
        let Some(protected) = self.protected.get_mut(query) else { return };
        *protected = Protected { id: protected.id, is_listed: true, by_node: BTreeMap::new() };
        for (node, pod) in pods {
            protected.by_node.entry(node).or_default().push(pod);
        }
        self.wake_all();
    }

    /// Takes in a pod that matches a query.
    pub fn observe_protected(&mut self, query: &str, pod: &Workload) {
        self.set_protected(query, pod, self.as_protected(pod).map(|(_, pod)| pod));
    }

    /// It was deleted, or no longer matches.
    pub fn forget_protected(&mut self, query: &str, pod: &Workload) {
        self.set_protected(query, pod, None);
    }

    fn set_protected(&mut self, query: &str, pod: &Workload, new: Option<ProtectedPod>) {
        let Some(by_node) = self.protected.get_mut(query).map(|protected| &mut protected.by_node) else { return };
        let (path, pods) = (Name::from(pod.path()), by_node.entry(pod.node.clone()).or_default());
        let was_busy = !pods.is_empty();
        let is_same = pods.iter().find(|known| known.path == path) == new.as_ref();
        if !is_same {
            pods.retain(|known| known.path != path);
            pods.extend(new);
        }
        let has_flipped = was_busy == pods.is_empty();
        if pods.is_empty() {
            by_node.remove(&pod.node);
        }
        if !is_same {
            self.protection_changed(&pod.node, has_flipped);
        }
    }

    /// A node that gains or loses its labels moves its protected pods between domains, whether it is selected or not.
    pub(super) fn follow_protected_node(&mut self, node: &Name) {
        if self.protected.values().any(|protected| protected.by_node.contains_key(node)) {
            for rollout in self.rollouts.iter_mut().filter(|it| it.desired.spec.topology_key().is_some()) {
                wake_waiting(rollout, &mut self.due);
            }
        }
    }

    /// Jobs come and go far more often than a node falls idle, and only that changes who may have a slot.
    fn protection_changed(&mut self, node: &Name, has_flipped: bool) {
        for rollout in self.rollouts.iter_mut().filter(|it| !it.is_complete() && it.desired.spec.has_interrupts()) {
            let around = || rollout.domains_of(node).flat_map(|domain| rollout.hosts_of(domain)).chain([node]);
            if !around().any(|it| rollout.summary(it).is_some_and(NodeSummary::is_outstanding)) {
                continue;
            }
            let engaged = around().filter(|it| rollout.summary(it).is_some_and(NodeSummary::is_engaged));
            self.due.nodes.extend(engaged.cloned());
            if has_flipped || rollout.evicts_at().is_some() {
                self.due.node_wrights.insert(rollout.desired.name.clone());
                rollout.allocation_due = true;
            } else {
                let lag = JOB_LAG_PER_NODE.saturating_mul(self.nodes.len().try_into().unwrap_or(i32::MAX));
                rollout.reports_jobs_at.get_or_insert(time::after(self.clock, lag));
            }
        }
    }

    /// Makes the statuses due that have lagged behind the jobs for long enough. Returns when the next has.
    pub(crate) fn report_jobs(&mut self) -> Option<Timestamp> {
        for rollout in &mut self.rollouts {
            if rollout.reports_jobs_at.take_if(|at| *at <= self.clock).is_some() {
                self.due.node_wrights.insert(rollout.desired.name.clone());
            }
        }
        self.rollouts.iter().filter_map(|rollout| rollout.reports_jobs_at).min()
    }

    /// This NodeWright, and each other that has a drain due on the node: one drain serves them all, so the strictest
    /// protection applies.
    fn protectors<'a>(&'a self, rollout: &'a Rollout, node: &'a str) -> impl Iterator<Item = &'a Rollout> {
        let is_due = move |it: &&Rollout| {
            let drains = |it: &NodeSummary| it.work.need == Need::Drain && !it.is_ignored();
            it.name() != rollout.name() && it.desired.holds_later() && it.summary(node).is_some_and(drains)
        };
        std::iter::once(rollout).chain(self.rollouts.iter().filter(is_due))
    }

    /// The pods on the node that match this NodeWright's selectors, whether or not their time is up.
    fn matching<'a>(&'a self, rollout: &'a Rollout, node: &'a str) -> impl Iterator<Item = &'a ProtectedPod> {
        rollout
            .desired
            .protection
            .keys()
            .filter_map(move |query| self.protected.get(query)?.by_node.get(node))
            .flatten()
    }

    fn still_protects(&self, rollout: &Rollout, told: Option<Timestamp>) -> bool {
        rollout.protects_until(told).is_none_or(|until| until > self.clock)
    }

    /// The pods on the node that this NodeWright must not disturb. One may come more than once.
    pub(crate) fn protected_on<'a>(
        &'a self,
        rollout: &'a Rollout,
        node: &'a str,
    ) -> impl Iterator<Item = &'a ProtectedPod> {
        let of = move |it| self.matching(it, node).filter(move |pod| self.still_protects(it, pod.evict_at));
        self.protectors(rollout, node).flat_map(of)
    }

    pub(crate) fn oldest_protected<'a>(&'a self, rollout: &'a Rollout, node: &'a str) -> Option<&'a ProtectedPod> {
        self.protected_on(rollout, node).min_by_key(|pod| (pod.created, &pod.path))
    }

    /// Whether the pod must end by itself before this NodeWright drains its node.
    pub(crate) fn is_protected(&self, rollout: &Rollout, pod: &Workload) -> bool {
        let protects = |it: &Rollout| it.selects_for_protection(pod) && self.still_protects(it, pod.evict_at);
        !pod.finished
            && !pod.is_package_pod(&self.settings.namespace)
            && self.protectors(rollout, &pod.node).any(protects)
    }

    /// When the last `busyNodes.evictAfter` that covers a protected pod passes. `None` if one never does.
    pub(crate) fn protected_until(&self, rollout: &Rollout, pod: &Workload) -> Option<Timestamp> {
        let mut protectors = self.protectors(rollout, &pod.node).filter(|it| it.selects_for_protection(pod));
        protectors.try_fold(Timestamp::MIN, |latest, it| Some(latest.max(it.evicts_at()?)))
    }

    /// A protected pod on the node, or else in a domain that it goes down with.
    pub(crate) fn protected_around(&self, rollout: &Rollout, node: &Name) -> Option<Cause> {
        let mut hosts = std::iter::once(node).chain(self.hosts_beside(rollout, node));
        hosts.find_map(|host| Some(self.oldest_protected(rollout, host)?.cause(host)))
    }

    fn hosts_beside<'a>(&self, rollout: &'a Rollout, node: &'a Name) -> impl Iterator<Item = &'a Name> + use<'a> {
        let goes_alone = rollout.summary(node).is_some_and(|it| it.placement.is_control_plane);
        (!goes_alone)
            .then(|| rollout.domains_of(node).flat_map(|domain| rollout.hosts_of(domain)))
            .into_iter()
            .flatten()
    }

    /// `None` if nothing protected keeps the node from being drained.
    pub(crate) fn busy(&self, rollout: &Rollout, node: &Name) -> Option<Busy> {
        let hosts = std::iter::once(node).chain(self.hosts_beside(rollout, node).filter(|it| *it != node));
        let hosts: Vec<Vec<_>> = hosts.map(|host| self.protected_on(rollout, host).collect()).collect();
        let pods = || hosts.iter().flatten();
        let since = Reverse(pods().map(|pod| pod.created).min()?);
        let seconds_left = |pods: &Vec<&ProtectedPod>| {
            pods.iter().try_fold(0, |most, pod| Some(pod.ends_by?.duration_since(self.clock).as_secs().max(most)))
        };
        let cost = hosts.iter().map(seconds_left).collect::<Option<Vec<_>>>().map_or(i64::MAX, |left| {
            let wait = left.iter().copied().max().unwrap_or_default();
            WAIT_WEIGHT * wait + left.iter().map(|left| wait - left).sum::<i64>()
        });
        Some(Busy { cost, jobs: pods().map(|pod| &pod.job).collect::<BTreeSet<_>>().len(), since })
    }

    pub(crate) fn knows_protected(&self, rollout: &Rollout) -> bool {
        !rollout.desired.spec.has_interrupts() || self.protected.values().all(|protected| protected.is_listed)
    }

    /// The protected pods that stand in the way of a drain that is due, with their nodes.
    fn in_the_way<'a>(&'a self, rollout: &'a Rollout) -> impl Iterator<Item = (&'a Name, &'a ProtectedPod)> {
        let is_due = |it: &NodeSummary| it.work.need == Need::Drain && it.is_member() && !it.is_ignored();
        let nodes = rollout.summaries().filter(move |(_, it)| is_due(it));
        let hosts = nodes.flat_map(|(node, _)| std::iter::once(node).chain(self.hosts_beside(rollout, node)));
        hosts
            .collect::<BTreeSet<_>>()
            .into_iter()
            .flat_map(move |node| self.matching(rollout, node).map(move |pod| (node, pod)))
    }

    /// The next time at which `busyNodes.evictAfter` or its notice changes anything.
    pub(crate) fn next_expiry(&self, rollout: &Rollout) -> Option<Timestamp> {
        let at = rollout.evicts_at()?;
        let notice = rollout.notice().map(|notice| time::after(at, -notice));
        let told = self.in_the_way(rollout).filter_map(|(_, pod)| pod.evict_at);
        told.chain(notice).chain([at]).filter(|at| *at > self.clock).min()
    }

    /// The notices that are due, short of a policy's stop. A pod that started late still gets the whole of its notice.
    pub(crate) fn notices(&self, rollout: &Rollout, now: Timestamp) -> Vec<Notice> {
        let Some((at, notice)) = rollout.evicts_at().zip(rollout.notice()) else { return Vec::new() };
        let evict_at = time::whole_seconds(time::after(now, notice + SignedDuration::from_millis(999)));
        if time::after(now, notice) < at || rollout.desired.is_halted() || rollout.stop_by_casualties().is_some() {
            return Vec::new();
        }
        let untold = self.in_the_way(rollout).filter(|(_, pod)| rollout.protects_until(pod.evict_at).is_none());
        let notices = untold.filter_map(|(node, pod)| {
            let (namespace, name) = pod.path.split_once('/')?;
            let (namespace, name, uid) = (namespace.to_owned(), name.to_owned(), pod.uid.to_string());
            Some((&pod.path, Notice { namespace, name, uid, node: node.clone(), evict_at }))
        });
        notices.collect::<BTreeMap<_, _>>().into_values().collect()
    }

    /// Notes a notice that was given, so that it is not sent again before the watch shows it.
    pub(crate) fn note_notice(&mut self, notice: &Notice) {
        let pods = self.protected.values_mut().filter_map(|it| it.by_node.get_mut(&notice.node)).flatten();
        pods.filter(|pod| *pod.uid == *notice.uid).for_each(|pod| pod.evict_at = Some(notice.evict_at));
        self.protection_changed(&notice.node, false);
    }
}

/// Has the allocator, the status and each node that waits with a slot look again.
pub(crate) fn wake_waiting(rollout: &mut Rollout, due: &mut Due) {
    rollout.allocation_due = true;
    due.node_wrights.insert(rollout.desired.name.clone());
    due.nodes.extend(rollout.summaries().filter(|(_, it)| it.lifecycle.slot.is_some()).map(|(name, _)| name.clone()));
}
