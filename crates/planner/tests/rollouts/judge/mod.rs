//! The invariants. They are judged from the cluster's true state, and never by asking the planner.
//!
//! No operator can act on what it has yet to hear, so a rule is broken only if it was broken for as long as the news
//! takes to arrive: [`IN_FLIGHT`] for what the engine reads afresh, and [`Sim::lag`] for what it watches.

mod budgets;
mod disruption;
mod marks;
mod order;
mod work;

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use jiff::{SignedDuration, Timestamp};
use nodewright_planner::observed::{Name, NodeView, ResourceView};
use nodewright_types::keys;

pub use self::marks::SCALE_DOWN_GUARDS;
use crate::sim::{LONGEST_LAG, Node, Sim, State, secs};

/// From a fresh read to the write that follows from it.
const IN_FLIGHT: SignedDuration = SignedDuration::from_millis(500);

/// More than three NodeWrights need on one node at their busiest.
const MOST_PATCHES_IN_5S: usize = 25;

/// What really happened, as far as the cluster's objects do not show it.
#[derive(Default)]
pub struct Evidence {
    /// By UID and generation.
    pub specs: BTreeMap<(String, i64), Rc<ResourceView>>,
    /// By ConfigMap.
    pub config_files: BTreeMap<String, BTreeMap<String, String>>,
    /// Each slot as it was taken: when, and by which node.
    pub slots: Vec<(Timestamp, Name)>,
    /// When each drain began, and where.
    pub drains: Vec<(Timestamp, Name)>,
    /// When each Pod was created, and where.
    pub launches: Vec<(Timestamp, Name)>,
    hosts: work::Hosts,
    patched_at: BTreeMap<Name, Vec<Timestamp>>,
    foreign_cordons: BTreeSet<Name>,
    uncordoned_by_user: BTreeMap<Name, Timestamp>,
    /// Nodes that were in service when they got their slot for a drain.
    taken_out: BTreeSet<Name>,
    /// By node and NodeWright.
    gpus_before_drain: BTreeMap<(Name, Name), u32>,
}

impl Sim {
    /// How long a watch can take, with the retries of a write that follows from it.
    fn lag(&self) -> SignedDuration {
        secs(2) + if self.faults.watch_stalls > 0.0 { LONGEST_LAG } else { SignedDuration::ZERO }
    }

    /// Whether the node has existed and passed the test for all that time.
    fn has_been(&self, node: &str, span: SignedDuration, test: impl Fn(&Node, &State) -> bool) -> bool {
        self.within(span).all(|state| state.nodes.get(node).is_some_and(|node| test(node, state)))
    }

    fn was(&self, node: &str, span: SignedDuration, test: impl Fn(&Node, &State) -> bool) -> bool {
        self.within(span).any(|state| state.nodes.get(node).is_some_and(|node| test(node, state)))
    }

    /// Every form that the NodeWright has had in that time. `None` is for when it did not exist.
    fn forms<'a>(&'a self, resource: &'a str, span: SignedDuration) -> impl Iterator<Item = Option<&'a ResourceView>> {
        self.within(span).map(move |state| state.resources.get(resource).map(|view| &**view))
    }

    fn is_behind_taint(&self, node: &NodeView) -> bool {
        node.taints.contains(&self.settings.runtime_required_taint)
    }

    /// The operator has just stored a patch.
    pub fn judge_node_patch(&mut self, before: &Node) {
        let after = self.api.state.nodes[&before.view.name].clone();
        let patches = self.evidence.patched_at.entry(before.view.name.clone()).or_default();
        patches.retain(|at| *at > self.now - secs(5));
        patches.push(self.now);
        assert!(patches.len() <= MOST_PATCHES_IN_5S, "quiet: {} is patched in a loop", before.view.name);
        let resources: BTreeSet<_> = before.records.keys().chain(after.records.keys()).collect();
        for resource in resources {
            if before.slot(resource).is_none() && after.slot(resource).is_some() {
                self.judge_grant(before, &after, resource);
                self.judge_turn(&after, resource);
            }
            if before.slot(resource).is_some() && after.slot(resource).is_none() {
                self.judge_freed_slot(before, &after, resource);
            }
            match (before.has_begun(resource), after.has_begun(resource)) {
                (false, true) => self.judge_start_of_drain(before, &after, resource),
                (true, false) => self.judge_return(before, &after, resource),
                _ => {}
            }
            self.judge_node_status(before, &after, resource);
        }
        self.judge_taints(before, &after);
        self.judge_cordon(before, &after);
    }
}

fn selects(resource: &ResourceView, node: &NodeView) -> bool {
    resource.spec.node_selectors.match_labels.iter().flatten().all(|(key, value)| node.labels.get(key) == Some(value))
}

fn is_ignored(node: &Node) -> bool {
    node.view.labels.contains(keys::IGNORE)
}

fn is_ready(node: &Node) -> bool {
    node.view.conditions.get("Ready") == Some("True")
}

fn is_going(resource: Option<&ResourceView>) -> bool {
    resource.is_none_or(|resource| resource.deleted_at.is_some())
}
