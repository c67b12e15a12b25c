//! Work runs in its order, and a domain goes down whole.

use nodewright_planner::observed::{Name, NodeWrightView};
use nodewright_types::{Package, Sequencing, keys};

use super::{is_going, is_ignored, is_silent, selects};
use crate::sim::{Node, Pod, Sim, State};

impl Sim {
    pub(super) fn judge_dependencies(&mut self, pod: &Pod) {
        let (node, package) = (&pod.view.node, &pod.owner.spec.packages[&pod.view.package]);
        if pod.view.stage.is_uninstall() || self.is_news(node) {
            return;
        }
        for dependency in package.depends_on.keys() {
            assert_eq!(self.package_work_left(&pod.owner, dependency, node), None, "order: a dependency is not done");
            self.count("pod after its dependency");
        }
    }

    /// A slot comes in its turn, unless it is taken to join an outage. A node that is drained already finishes what it
    /// has begun.
    pub(super) fn judge_turn_of_slot(&mut self, node: &Node, node_wright: &Name) {
        let is_out = |node: &Node, _: &State| node.records.keys().any(|it| node.has_begun(it));
        if !self.was(&node.view.name, self.lag(), is_out) {
            self.judge_turn(&node.view.name, node_wright);
        }
    }

    /// Earlier NodeWrights have finished, but for an interrupt that they share with this one.
    pub(super) fn judge_turn(&mut self, name: &Name, node_wright: &Name) {
        let Some(mine) = self.api.state.node_wrights.get(node_wright).cloned() else { return };
        for earlier in self.api.state.node_wrights.values().cloned().collect::<Vec<_>>() {
            let goes_first = |state: &State| {
                let is_unchanged =
                    |view: &NodeWrightView| state.node_wrights.get(&view.name).is_some_and(|it| it.spec == view.spec);
                is_unchanged(&mine) && is_unchanged(&earlier) && is_in_force(&state.node_wrights[&earlier.name])
            };
            let rank = |view: &NodeWrightView| (view.spec.priority.unwrap_or(200), view.name.clone());
            if rank(&earlier) >= rank(&mine) || !self.within(self.lag()).all(goes_first) {
                continue;
            }
            let is_peer =
                rank(&earlier).0 == rank(&mine).0 && earlier.spec.share_interrupts && mine.spec.share_interrupts;
            if is_peer && self.was(name, self.lag(), |node, _| node.is_parked(&earlier.name)) {
                self.count("turn passed on for a shared interrupt");
                continue;
            }
            let nodes =
                self.api.state.nodes.keys().filter(|it| *it == name || earlier.spec.sequencing == Sequencing::All);
            for other in nodes
                .filter(|it| !self.is_news(it) && self.has_been(it, self.lag(), |it, _| selects(&earlier, &it.view)))
            {
                assert_eq!(self.work_left(&earlier, other), None, "order: {node_wright} takes {name} out of turn");
            }
            self.count("slot after an earlier NodeWright");
        }
    }

    /// Each rack-mate that is sure to need a drain is cordoned before the first of them is drained.
    pub(super) fn judge_wholeness(&self, name: &Name, node_wright: &Name, domain: &str) {
        let Some(view) = self.api.state.node_wrights.get(node_wright) else { return };
        let is_left_behind = |mate: &Node, state: &State| {
            let needs_drain = |(name, package): (&String, &Package)| {
                let is_plain_install = package.depends_on.is_empty() && !package.uninstall_requested();
                is_plain_install && package.interrupt.is_some() && self.lacks_version(view, name, &mate.view.name)
            };
            let is_readable = mate.view.annotations.get(&keys::node_state(node_wright)) != Some("{");
            state.node_wrights.get(node_wright).is_some_and(|it| it.spec == view.spec && is_in_force(it))
                && view.spec.topology_key.as_ref().and_then(|key| mate.view.labels.get(key)) == Some(domain)
                && selects(view, &mate.view)
                && !(is_ignored(mate) || is_silent(mate) || mate.view.unschedulable || mate.slot(node_wright).is_some())
                && is_readable
                && view.spec.packages.iter().any(needs_drain)
        };
        let mut mates = self.api.state.nodes.keys();
        let left = mates.find(|mate| !self.is_news(mate) && self.has_been(mate, self.lag(), is_left_behind));
        assert_eq!(left, None, "domain: {name} drains without its rack-mate");
    }
}

fn is_in_force(view: &NodeWrightView) -> bool {
    !(is_going(Some(view)) || view.annotations.contains(keys::DISABLE) || view.spec.priority == Some(0))
}
