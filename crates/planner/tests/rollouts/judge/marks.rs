//! What others put on a node stays, and what we put there goes.

use nodewright_planner::observed::{Name, NodeWrightView};
use nodewright_types::keys;

use super::{is_going, is_ready, selects};
use crate::sim::{Job, Node, Sim, State};

pub const SCALE_DOWN_GUARDS: [&str; 2] =
    ["cluster-autoscaler.kubernetes.io/scale-down-disabled", "karpenter.sh/do-not-disrupt"];

impl Sim {
    /// A cordon that is placed on top of ours, or before we have seen ours lifted, cannot be told from it.
    pub fn witness_cordon(&mut self, name: &str, unschedulable: bool) {
        let Some(node) = self.api.state.nodes.get(name) else { return };
        if !unschedulable {
            self.evidence.foreign_cordons.remove(name);
            self.evidence.uncordoned_by_user.insert(name.into(), self.now);
        } else if !node.has_our_cordon() && self.evidence.go_cordons.iter().all(|(host, _)| **host != *name) {
            self.evidence.foreign_cordons.insert(name.into());
        }
    }

    pub fn witness_go_cordon(&mut self, node: &Name, node_wright: &Name) {
        self.evidence.go_cordons.insert((node.clone(), node_wright.clone()));
    }

    pub(super) fn judge_cordon(&mut self, before: &Node, node: &Node) {
        let name = &node.view.name;
        if before.view.unschedulable && !node.view.unschedulable {
            assert!(!self.evidence.foreign_cordons.contains(name), "foreign: the cordon of {name} is lifted");
            assert!(
                !before.view.annotations.contains(keys::RUNTIME_REQUIRED_CORDON),
                "foreign: {name} was to stay cordoned"
            );
            assert!(!node.has_our_cordon(), "gate: {name} is uncordoned while a NodeWright holds it");
            let is_released =
                before.records.keys().any(|node_wright| self.forms(node_wright, self.lag()).any(is_going));
            assert!(is_ready(node) || is_released, "return: {name} is uncordoned while not Ready");
        }
        if self.evidence.foreign_cordons.contains(name)
            && node.records.keys().any(|it| before.has_begun(it) && !node.has_begun(it))
        {
            self.count("foreign cordon outlasts a drain");
        }
        if node.has_our_cordon() && node.view.unschedulable {
            let is_guarded = SCALE_DOWN_GUARDS.iter().all(|guard| node.view.annotations.get(guard) == Some("true"));
            assert!(is_guarded, "marks: autoscalers may remove {name}");
        }
        if node.records.keys().filter(|node_wright| node.has_begun(node_wright)).count() > 1 {
            self.count("shared outage");
        }
    }

    pub(super) fn judge_taints(&mut self, before: &Node, node: &Node) {
        let name = &node.view.name;
        let foreign = |it: &Node| {
            Vec::from_iter(it.view.taints.iter().filter(|it| **it != self.settings.runtime_required_taint).cloned())
        };
        assert_eq!(foreign(before), foreign(node), "foreign: the taints of {name} are changed");
        match (self.is_behind_taint(&before.view), self.is_behind_taint(&node.view)) {
            (false, true) => {
                let is_new = !before.view.annotations.keys().any(|key| keys::Prefix::split(key).is_some());
                let is_reapplying = self.settings.reapply_on_reboot && self.hosts[name].boots > 0;
                assert!(is_new || is_reapplying, "taint: {name} has served, and is tainted");
                self.count(if is_new { "auto-taint" } else { "taint after a reboot" });
            }
            (true, false) if self.may_give_way(before) => self.count("taint lifted beside a drain"),
            (true, false) => {
                for node_wright in self.api.state.node_wrights.keys() {
                    let gates = |view: &NodeWrightView| {
                        view.spec.runtime_required && !is_going(Some(view)) && selects(view, &node.view)
                    };
                    let is_owed = |_: &Node, state: &State| {
                        state
                            .node_wrights
                            .get(node_wright)
                            .is_some_and(|view| gates(view) && self.work_left(view, name).is_some())
                    };
                    assert!(
                        !self.has_been(name, self.lag(), is_owed),
                        "complete: {name} loses its taint before {node_wright} is done"
                    );
                }
                self.count("runtime-required taint lifted");
            }
            _ => {}
        }
    }

    /// Our own taint on a node that was serving gives way to the pods that a drain evicts.
    fn may_give_way(&self, node: &Node) -> bool {
        let view = &node.view;
        let is_needed = |state: &State| {
            state.node_wrights.values().filter(|it| it.spec.auto_taint_new_nodes).any(|node_wright| {
                let serves = view.created < node_wright.created
                    || state.workloads.iter().any(|pod| pod.node == view.name && !Job::Daemon.is(pod));
                serves && state.nodes.values().any(|other| other.has_begun(&node_wright.name))
            })
        };
        view.annotations.contains(&keys::auto_taint(&self.settings.runtime_required_taint.key))
            && !view.labels.contains(keys::BOOTSTRAPPED)
            && self.within(self.lag()).any(is_needed)
    }

    /// `guards` are the values that the node's owner had given the autoscalers' annotations.
    pub fn judge_leftovers(&self, name: &str, guards: [Option<&str>; 2]) {
        let node = &self.api.state.nodes[name];
        let view = &node.view;
        assert!(!view.unschedulable && !node.has_our_cordon(), "marks: {name} stays cordoned");
        assert_eq!(
            SCALE_DOWN_GUARDS.map(|guard| view.annotations.get(guard)),
            guards,
            "marks: autoscaler marks of {name}"
        );
        for node_wright in node.records.keys() {
            assert!(
                node.slot(node_wright).is_none() && !node.has_begun(node_wright),
                "marks: {name} is held for {node_wright}"
            );
        }
        let selecting = || self.api.state.node_wrights.values().filter(|node_wright| selects(node_wright, view));
        let is_gated = selecting().any(|node_wright| node_wright.spec.runtime_required);
        assert!(!(is_gated && self.is_behind_taint(view)), "marks: {name} stays tainted");
        let keys = view.labels.keys().chain(view.annotations.keys()).chain(view.conditions.keys());
        for key in keys.filter_map(|key| key.strip_prefix("nodewright.nvidia.com/")) {
            let node_wright = key.strip_prefix("status_").or(key.split_once('/').map(|(node_wright, _)| node_wright));
            let is_current = node_wright.is_none_or(|node_wright| selecting().any(|it| *it.name == *node_wright));
            assert!(is_current && !key.starts_with("drain") && key != "scaleDownGuards", "marks: {name} keeps {key}");
        }
    }
}
