//! The invariants. They are judged from the cluster's true state, and never by asking the planner.
//!
//! No operator can act on what it has yet to hear, so a rule is broken only if it was broken for as long as the news
//! takes to arrive: [`Sim::in_flight`] for what the engine reads afresh, and [`Sim::lag`] for what it watches.

mod budgets;
mod disruption;
mod marks;
mod order;
mod phases;
mod work;

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use jiff::{SignedDuration, Timestamp};
use nodewright_planner::observed::{Name, NodeView, NodeWrightView};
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
    pub specs: BTreeMap<(String, i64), Rc<NodeWrightView>>,
    /// By ConfigMap.
    pub config_files: BTreeMap<String, BTreeMap<String, String>>,
    /// Each slot as it was taken: when, and by which node.
    pub slots: Vec<(Timestamp, Name)>,
    /// When each drain began, and where.
    pub drains: Vec<(Timestamp, Name)>,
    /// When each Pod was created, and where.
    pub launches: Vec<(Timestamp, Name)>,
    /// When each NodeWright was created.
    pub changed_at: BTreeMap<Name, Timestamp>,
    /// When each pod, by UID, first got notice.
    pub noticed_at: BTreeMap<String, Timestamp>,
    /// The hosts that have come back as a new Node. One that has rebooted for a change may finish it under a stop.
    pub registered_again: BTreeSet<Name>,
    hosts: work::Hosts,
    patched_at: BTreeMap<Name, Vec<Timestamp>>,
    /// When each late reply arrives, and how late. In that order.
    late_replies: Vec<(Timestamp, SignedDuration)>,
    /// By node and NodeWright, the Go operator's cordons that no record of ours tells of yet.
    go_cordons: BTreeSet<(Name, Name)>,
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
        self.with_late_replies(
            secs(2) + if self.faults.watch_stalls > 0.0 { LONGEST_LAG } else { SignedDuration::ZERO },
        )
    }

    pub fn in_flight(&self) -> SignedDuration {
        self.with_late_replies(IN_FLIGHT)
    }

    /// The time that the operator has really spent waiting for late replies does not count against it.
    fn with_late_replies(&self, mut span: SignedDuration) -> SignedDuration {
        for (arrival, wait) in self.evidence.late_replies.iter().rev() {
            if *arrival < self.now - span {
                break;
            }
            span += *wait - arrival.duration_since(self.now).max(SignedDuration::ZERO);
        }
        span
    }

    pub fn witness_late_reply(&mut self, wait: SignedDuration) {
        self.evidence.late_replies.push((self.now + wait, wait));
        self.evidence.late_replies.sort();
    }

    pub fn witness_new_host(&mut self, node: &Name) {
        let evidence = &mut self.evidence;
        evidence.hosts.forget(node);
        evidence.foreign_cordons.remove(node);
        evidence.taken_out.remove(node);
        evidence.go_cordons.retain(|(host, _)| host != node);
    }

    /// Whether the node has existed and passed the test for all that time.
    fn has_been(&self, node: &str, span: SignedDuration, test: impl Fn(&Node, &State) -> bool) -> bool {
        self.within(span).all(|state| state.nodes.get(node).is_some_and(|node| test(node, state)))
    }

    fn was(&self, node: &str, span: SignedDuration, test: impl Fn(&Node, &State) -> bool) -> bool {
        self.within(span).any(|state| state.nodes.get(node).is_some_and(|node| test(node, state)))
    }

    /// Every form that the NodeWright has had in that time. `None` is for when it did not exist.
    fn forms<'a>(
        &'a self,
        node_wright: &'a str,
        span: SignedDuration,
    ) -> impl Iterator<Item = Option<&'a NodeWrightView>> {
        self.within(span).map(move |state| state.node_wrights.get(node_wright).map(|view| &**view))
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
        let node_wrights: BTreeSet<_> = before.records.keys().chain(after.records.keys()).collect();
        for node_wright in node_wrights {
            // The first record of a node that the Go operator took out only tells what that operator did.
            let key = (after.view.name.clone(), node_wright.clone());
            let is_inherited = self.evidence.go_cordons.remove(&key) && before.view.unschedulable;
            let is_queued = |node: &Node| node.slot(node_wright).map(|slot| slot.queued);
            if is_queued(&after).is_some() && is_queued(&after) != is_queued(before) && !is_inherited {
                self.judge_grant(before, &after, node_wright);
                self.judge_turn_of_slot(&after, node_wright);
            }
            if before.slot(node_wright).is_some() && after.slot(node_wright).is_none() {
                self.judge_freed_slot(before, &after, node_wright);
            }
            match (before.has_begun(node_wright), after.has_begun(node_wright)) {
                (false, true) if is_inherited => drop(self.evidence.gpus_before_drain.insert(key, 0)),
                (false, true) => {
                    self.judge_start_of_drain(before, &after, node_wright);
                    self.judge_turn(&after.view.name, node_wright);
                }
                (true, false) => self.judge_return(before, &after, node_wright),
                _ => {}
            }
            self.judge_node_status(before, &after, node_wright);
        }
        self.judge_taints(before, &after);
        self.judge_cordon(before, &after);
    }
}

fn selects(node_wright: &NodeWrightView, node: &NodeView) -> bool {
    node_wright
        .spec
        .node_selectors
        .match_labels
        .iter()
        .flatten()
        .all(|(key, value)| node.labels.get(key) == Some(value))
}

fn is_ignored(node: &Node) -> bool {
    node.view.labels.contains(keys::IGNORE)
}

fn is_ready(node: &Node) -> bool {
    node.view.conditions.get("Ready") == Some("True")
}

fn is_silent(node: &Node) -> bool {
    node.view.conditions.get("Ready") == Some("Unknown")
}

fn is_going(node_wright: Option<&NodeWrightView>) -> bool {
    node_wright.is_none_or(|node_wright| node_wright.deleted_at.is_some())
}
