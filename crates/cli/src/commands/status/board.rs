//! What `status` shows, before it is laid out.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use nodewright_planner::{
    Cache, World,
    explain::{self, Reason, some_of},
    report::{Tally, report},
    summary::Activity,
    world::Rollout,
};
use nodewright_types::{CompartmentStatus, DEFAULT_COMPARTMENT, Status, conditions};
use serde::Serialize;

/// The conditions that no node's reasons tell of, or not for certain.
const NOTED: [&str; 5] = [
    conditions::ROLLOUT_STOPPED,
    conditions::NODE_WRITE_REFUSED,
    conditions::NAMES_UNMATCHED,
    conditions::DRIFTED,
    conditions::UNVERIFIED,
];
const MAX_NAMED: usize = 3;

#[derive(PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Board {
    /// In the order that they run.
    pub node_wrights: Vec<Progress>,
}

#[derive(PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Progress {
    pub name: String,
    pub status: Status,
    pub selected: usize,
    /// How many nodes are done, also during a pause.
    pub finished: usize,
    /// How many nodes have each status.
    pub nodes: BTreeMap<Status, usize>,
    /// With one, compartments count its domains.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topology_key: Option<String>,
    pub compartments: BTreeMap<String, CompartmentStatus>,
    /// What concerns the whole rollout.
    pub notes: Vec<String>,
    /// Failed nodes first, and last those that only wait for their domain.
    pub in_flight: Vec<InFlight>,
    /// The other unfinished nodes, by what they wait for.
    pub waiting: BTreeMap<String, Vec<String>>,
    /// For the domains of those nodes, the protected pod of each node that has one.
    pub busy_domains: BTreeMap<String, Vec<String>>,
    /// Whether the operator too says that it is complete.
    #[serde(skip)]
    pub is_settled: bool,
}

#[derive(PartialEq, Serialize)]
pub struct InFlight {
    pub node: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub domain: Option<String>,
    pub failed: bool,
    /// Never empty.
    pub reasons: Vec<Reason>,
}

/// Nodes in flight that share a line.
pub struct Row {
    pub nodes: usize,
    pub label: String,
    pub failed: bool,
    pub since: Option<Timestamp>,
    pub doing: String,
}

impl Board {
    pub fn of(mut cache: Cache, only: Option<&str>, now: Timestamp) -> Self {
        let is_shown = |rollout: &&Rollout| only.is_none_or(|name| rollout.name() == name);
        let world = cache.world();
        // Counted before allocating: a slot that only this copy has granted is not progress.
        let tallies: Vec<_> = world.rollouts().iter().filter(is_shown).map(|it| report(world, it, now).tally).collect();
        cache.dispatch(now);
        let world = cache.world();
        let shown = world.rollouts().iter().filter(is_shown);
        Self { node_wrights: shown.zip(tallies).map(|(rollout, tally)| Progress::of(world, rollout, tally)).collect() }
    }

    pub fn is_complete(&self) -> bool {
        !self.node_wrights.is_empty() && self.node_wrights.iter().all(|progress| progress.is_settled)
    }
}

impl Progress {
    fn of(world: &World, rollout: &Rollout, tally: Tally) -> Self {
        let (mut in_flight, mut waiting) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        let mut busy_domains = BTreeMap::<_, Vec<_>>::new();
        for (node, summary) in rollout.members() {
            let reasons = explain::reasons(world, rollout, node);
            let (failed, domain) = (summary.lifecycle.failed, summary.placement.domain.as_deref().map(str::to_owned));
            match reasons.first() {
                None => {}
                Some(_) if summary.is_engaged() || summary.lifecycle.activity != Activity::None || failed => {
                    in_flight.push(InFlight { node: node.to_string(), domain, failed, reasons });
                }
                Some(reason) => {
                    waiting.entry(reason.summary.clone()).or_default().push(node.to_string());
                    let pod = reasons.iter().find(|it| it.kind == "ProtectedPod" && !it.is_for_a_mate);
                    if let Some((domain, pod)) = domain.zip(pod.and_then(|it| it.detail.clone())) {
                        busy_domains.entry(domain).or_default().push(pod);
                    }
                }
            }
        }
        in_flight.sort_by_key(|it| {
            let all = |test: fn(&Reason) -> bool| it.reasons.iter().all(test);
            (!it.failed, all(|reason| reason.is_for_a_mate), all(|reason| reason.detail.is_none()))
        });
        let stored = &rollout.view.stored.summary;
        let is_reported =
            stored.status == Some(Status::Complete) && stored.observed_generation == rollout.view.generation;
        Self {
            name: rollout.name().to_owned(),
            status: tally.status,
            selected: tally.selected,
            finished: tally.finished,
            nodes: tally.nodes,
            topology_key: rollout.desired.spec.topology_key().map(str::to_owned),
            notes: notes(rollout),
            compartments: tally.compartments.into_iter().map(|it| (it.name, it.status)).collect(),
            in_flight,
            waiting,
            busy_domains,
            is_settled: tally.status == Status::Complete && is_reported,
        }
    }

    pub fn count(&self, status: Status) -> usize {
        self.nodes.get(&status).copied().unwrap_or_default()
    }

    /// A line for each node in flight. With `by_domain`, those of a domain that do the same thing share one.
    pub fn rows(&self, by_domain: bool) -> Vec<Row> {
        let (mut groups, mut places) = (Vec::<Vec<&InFlight>>::new(), BTreeMap::new());
        for it in &self.in_flight {
            let shared = it.domain.as_ref().filter(|_| by_domain && !it.failed);
            let place =
                shared.map_or(groups.len(), |domain| *places.entry((domain, it.summary())).or_insert(groups.len()));
            match groups.get_mut(place) {
                Some(group) => group.push(it),
                None => groups.push(vec![it]),
            }
        }
        groups.iter().filter_map(|group| Row::of(group)).collect()
    }

    /// What each busy domain that has yet to start runs.
    pub fn jobs_in_line(&self) -> impl Iterator<Item = String> {
        self.busy_domains
            .iter()
            .map(|(domain, pods)| format!("{domain} runs protected pods: {}", some_of(pods, MAX_NAMED)))
    }

    /// A compartment's budget and batch, in words.
    pub fn pace(&self, compartment: &CompartmentStatus) -> String {
        let unit = if self.topology_key.is_some() { " domain(s)" } else { "" };
        let batch = compartment.batch_state.map(|batch| {
            format!(", batch {}{}", batch.current_batch, if batch.should_stop { ", stopped" } else { "" })
        });
        format!("budget {}{unit}{}", compartment.ceiling, batch.unwrap_or_default())
    }

    /// The compartments that have nodes, unless all there is to say is what the NodeWright's own line says.
    pub fn compartments_worth_a_line(&self) -> impl Iterator<Item = (&String, &CompartmentStatus)> {
        let is_plain = |name: &str, it: &CompartmentStatus| {
            self.compartments.len() == 1
                && name == DEFAULT_COMPARTMENT
                && it.batch_state.is_none()
                && self.topology_key.is_none()
        };
        self.compartments.iter().filter(move |(name, it)| it.matched > 0 && !is_plain(name, it))
    }
}

fn notes(rollout: &Rollout) -> Vec<String> {
    let raised = NOTED.iter().filter_map(|it| rollout.view.stored.summary.condition(it));
    let mut notes: Vec<_> =
        raised.filter(|it| it.status == "True").map(|it| format!("{}: {}", it.type_, it.message)).collect();
    let lost: Vec<_> = rollout.checkpoint.failures().filter(|(_, it)| it.has_slot).map(|(node, _)| node).collect();
    if !lost.is_empty() {
        notes.push(format!("deleted under the change, and still in the budget: {}", some_of(&lost, MAX_NAMED)));
    }
    notes.extend(
        rollout.evicts_at().map(|at| format!("protected pods may be evicted from {at} (busyNodes.evictAfter)")),
    );
    notes
}

impl InFlight {
    fn summary(&self) -> String {
        self.reasons.iter().map(|reason| reason.summary.as_str()).collect::<Vec<_>>().join(", ")
    }
}

impl Row {
    /// Everything that the nodes are doing, with each one's first cause.
    fn of(group: &[&InFlight]) -> Option<Self> {
        let (first, names) = (group.first()?, Vec::from_iter(group.iter().map(|it| &it.node)));
        let causes = group.iter().filter_map(|it| it.reasons.iter().find_map(|reason| reason.detail.as_ref()));
        let causes = Vec::from_iter(causes.collect::<BTreeSet<_>>());
        let domain = first.domain.as_ref().map(|domain| format!(" ({domain})")).unwrap_or_default();
        let colon = if causes.is_empty() { "" } else { ": " };
        Some(Self {
            nodes: group.len(),
            label: some_of(&names, 1) + &domain,
            failed: first.failed,
            since: group.iter().filter_map(|it| it.reasons.iter().find_map(|reason| reason.since)).min(),
            doing: format!("{}{colon}{}", first.summary(), some_of(&causes, MAX_NAMED)),
        })
    }
}
