//! What a node is doing or waiting for, in words, with the command that would move it.
//!
//! Nothing is decided here: these are the standings, the allocator's reasons and the Node's record, put into sentences.

mod waiting;
mod working;

use std::borrow::Cow;

use jiff::Timestamp;
use nodewright_types::{Status, keys, taint};
use serde::Serialize;

use crate::{
    ledger::Ledger,
    observed::{NodeView, Workload},
    resource::Resource,
    standing::Standing,
    world::{Rollout, World},
};

/// How many nodes or pods a reason names.
const MAX_NAMED: usize = 5;

/// One thing that a node is doing or waiting for.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Reason {
    /// One word, for programs.
    pub kind: &'static str,
    /// Short, and the same for nodes that wait for the same thing.
    pub summary: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<Timestamp>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub remedies: Vec<Remedy>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Remedy {
    /// Follows "To".
    pub purpose: &'static str,
    pub command: String,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    pub node: String,
    /// In the order that they run.
    pub node_wrights: Vec<Account>,
    /// What keeps workloads off the node, whichever NodeWright it comes from.
    pub notes: Vec<Reason>,
}

/// One NodeWright on the node.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Account {
    pub name: String,
    pub status: Status,
    pub reasons: Vec<Reason>,
}

impl Reason {
    fn new(kind: &'static str, summary: impl Into<String>) -> Self {
        Self { kind, summary: summary.into(), detail: None, since: None, remedies: Vec::new() }
    }

    fn detail(self, detail: impl Into<String>) -> Self {
        Self { detail: Some(detail.into()).filter(|detail: &String| !detail.is_empty()), ..self }
    }

    /// A record that was taken over from the Go operator has no times.
    fn since(self, since: Timestamp) -> Self {
        Self { since: Some(since).filter(|since| *since > Timestamp::UNIX_EPOCH), ..self }
    }

    /// Adds a `kubectl` command.
    fn to(mut self, purpose: &'static str, words: &[&str]) -> Self {
        let words: Vec<_> = words.iter().map(|word| shell_word(word)).collect();
        self.remedies.push(Remedy { purpose, command: format!("kubectl {}", words.join(" ")) });
        self
    }
}

/// The commands get pasted into shells, and some of their words come from annotations.
fn shell_word(word: &str) -> Cow<'_, str> {
    let is_plain = !word.is_empty() && word.chars().all(|it| it.is_ascii_alphanumeric() || "-_./:=".contains(it));
    if is_plain { word.into() } else { format!("'{}'", word.replace('\'', r"'\''")).into() }
}

/// A node and one of its NodeWrights.
#[derive(Clone, Copy)]
struct Case<'a> {
    world: &'a World,
    rollout: &'a Rollout,
    resource: &'a Resource,
    node: &'a NodeView,
    standing: &'a Standing,
}

impl<'a> Case<'a> {
    fn new(world: &'a World, rollout: &'a Rollout, node: &str) -> Option<Self> {
        let standing = rollout.standing(node).filter(|standing| standing.is_member())?;
        Some(Self { world, rollout, resource: &rollout.resource, node: world.node(node)?, standing })
    }

    fn reasons(self) -> Vec<Reason> {
        if self.standing.is_complete() && self.resource.fault.is_none() {
            return Vec::new();
        }
        let mut reasons = self.halts();
        let is_halted = !reasons.is_empty();
        let has_a_record = self.standing.is_held() || self.standing.in_flight || !self.standing.runs.is_empty();
        if let Some(Ok(ledger)) = has_a_record.then(|| Ledger::read(self.node, self.resource)) {
            reasons.extend(self.activities(&ledger, is_halted));
        }
        if !is_halted && self.standing.slot.is_none() {
            reasons.extend(self.place_in_line());
        }
        reasons.extend(self.lost_dependencies());
        reasons
    }
}

/// What the NodeWright is doing or waiting for on the node, foremost first. Call [`World::allocate`] before.
pub fn reasons(world: &World, rollout: &Rollout, node: &str) -> Vec<Reason> {
    Case::new(world, rollout, node).map(Case::reasons).unwrap_or_default()
}

/// All about one node, whose pods are `workloads`. Call [`World::allocate`] before.
pub fn explain(world: &World, node: &NodeView, workloads: &[Workload]) -> Explanation {
    let account = |case: Case| {
        let mut reasons = case.reasons();
        reasons.extend(case.slot_holders());
        reasons.extend(case.pods_in_the_way(workloads));
        let status = case.standing.status(case.resource, case.rollout.is_complete());
        Account { name: case.rollout.name().to_owned(), status, reasons }
    };
    let cases: Vec<_> = world.rollouts().iter().filter_map(|rollout| Case::new(world, rollout, &node.name)).collect();
    let notes = runtime_required_taint(world, node, &cases).into_iter().chain(lasting_cordon(node, &cases)).collect();
    Explanation { node: node.name.to_string(), node_wrights: cases.into_iter().map(account).collect(), notes }
}

fn runtime_required_taint(world: &World, node: &NodeView, cases: &[Case]) -> Option<Reason> {
    let found = node.taints.iter().find(|it| world.settings.is_runtime_required(it))?;
    let reason = Reason::new("RuntimeRequiredTaint", format!("the taint {} keeps workloads off", taint::format(found)));
    let gating = cases.iter().filter(|case| case.resource.spec.runtime_required && case.standing.selected);
    Some(match gating.map(|case| case.rollout.name()).collect::<Vec<_>>().as_slice() {
        [] => reason
            .detail("no NodeWright with runtimeRequired selects this node, so nothing will remove it")
            .to("remove it", &["taint", "node", &node.name, &format!("{}:{}-", found.key, found.effect)]),
        names => reason.detail(format!("it goes once these are complete here: {}", names.join(", "))),
    })
}

fn lasting_cordon(node: &NodeView, cases: &[Case]) -> Option<Reason> {
    let summary = match () {
        () if !node.unschedulable => return None,
        () if node.annotations.contains(keys::RUNTIME_REQUIRED_CORDON) => "cordoned by runtimeRequiredCordonAfter",
        () if cases.iter().any(|case| case.standing.cordon) => return None,
        () => "cordoned by someone else",
    };
    let reason = Reason::new("Cordon", summary).detail("the operator never lifts this cordon");
    // Lifting it under a drain would only let pods in to be evicted.
    let is_at_work = cases.iter().any(|case| case.standing.is_held());
    Some(if is_at_work { reason } else { reason.to("lift it", &["uncordon", &node.name]) })
}

/// The first few, and how many more there are.
pub fn some_of<T: AsRef<str>>(names: &[T], most: usize) -> String {
    let shown: Vec<_> = names.iter().take(most).map(AsRef::as_ref).collect();
    match names.len() - shown.len() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_suggested_command_quotes_what_a_shell_would_obey() {
        let reason = Reason::new("", "").to("", &["delete", "pod", "a; reboot", "it's", "", "-n", "team-1"]);
        assert_eq!(reason.remedies[0].command, r"kubectl delete pod 'a; reboot' 'it'\''s' '' -n team-1");
    }
}
