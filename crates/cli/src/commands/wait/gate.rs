//! Whether the resources are ready, and if not, why. It reads only what every version of the operator writes.

use k8s_openapi::api::core::v1::Taint;
use kube::api::ObjectMeta;
use nodewright_planner::{hold::Blocker, observed::NodeView};
use nodewright_types::{
    NodeState, NodeWright, NodeWrightSpec, NodeWrightStatus, Skyhook, State, Status, conditions,
    keys::{NodeKey, Prefix},
    taint,
};
use serde::Serialize;

use super::threshold::Threshold;

pub const SELECTS_NO_NODE: &str = "it selects no node; check its nodeSelectors, or pass --allow-empty";

/// A NodeWright or a Skyhook.
#[derive(Clone, Copy)]
pub struct Rollout<'a> {
    prefix: Prefix,
    metadata: &'a ObjectMeta,
    spec: &'a NodeWrightSpec,
    status: Option<&'a NodeWrightStatus>,
}

impl<'a> From<&'a NodeWright> for Rollout<'a> {
    fn from(NodeWright { metadata, spec, status }: &'a NodeWright) -> Self {
        Self { prefix: Prefix::Current, metadata, spec, status: status.as_ref() }
    }
}

impl<'a> From<&'a Skyhook> for Rollout<'a> {
    fn from(Skyhook { metadata, spec, status }: &'a Skyhook) -> Self {
        Self { prefix: Prefix::Legacy, metadata, spec, status: status.as_ref() }
    }
}

#[derive(Serialize)]
pub struct Finding {
    pub name: String,
    pub ready: bool,
    /// How many nodes it selects.
    pub selected: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    pub nodes: Vec<NodeLeft>,
}

#[derive(Serialize)]
pub struct NodeLeft {
    pub name: String,
    pub reason: String,
}

/// One look at the cluster.
pub struct Gate<'a> {
    /// Empty for all.
    pub names: &'a [String],
    pub rollouts: Vec<Rollout<'a>>,
    pub nodes: Vec<&'a NodeView>,
    pub taints: &'a [Taint],
    /// `None` asks for every node.
    pub threshold: Option<Threshold>,
    /// Whether a rollout that selects no node can be ready.
    pub allows_empty: bool,
}

impl Gate<'_> {
    /// With nothing to wait for, the gate stays shut: what it is to guard has probably not been applied yet.
    pub fn is_open(&self) -> bool {
        let is_ready = |it: Rollout| self.objection(it).is_none();
        !self.rollouts.is_empty() && self.wanted().all(|(_, rollout)| rollout.is_some_and(is_ready))
    }

    pub fn findings(&self) -> Vec<Finding> {
        let finding = |(name, rollout): (&str, Option<Rollout>)| {
            let reason = rollout.map_or(Some("not found".to_owned()), |it| self.objection(it));
            let selected = rollout.map_or(0, |it| self.selected(it).count());
            let nodes = rollout.map(|it| self.nodes_left(it)).unwrap_or_default();
            Finding { name: name.to_owned(), ready: reason.is_none(), selected, reason, nodes }
        };
        self.wanted().map(finding).collect()
    }

    /// The rollouts that keep the gate shut by selecting no node.
    pub fn empty(&self) -> impl Iterator<Item = &str> {
        let is_refused = |it: Rollout| !self.allows_empty && self.selected(it).next().is_none();
        self.wanted().filter(move |(_, rollout)| rollout.is_some_and(is_refused)).map(|(name, _)| name)
    }

    fn wanted(&self) -> impl Iterator<Item = (&str, Option<Rollout<'_>>)> {
        let named = self.names.iter().map(|name| (&**name, self.rollouts.iter().copied().find(|it| it.name() == name)));
        let all = self.rollouts.iter().filter(|_| self.names.is_empty()).map(|it| (it.name(), Some(*it)));
        named.chain(all)
    }

    fn selected<'s>(&'s self, rollout: Rollout<'s>) -> impl Iterator<Item = &'s NodeView> {
        self.nodes.iter().copied().filter(move |node| node.matches(&rollout.spec.node_selectors))
    }

    /// Why the rollout keeps the gate shut.
    fn objection(&self, rollout: Rollout) -> Option<String> {
        let selected = self.selected(rollout).count();
        if selected == 0 && !self.allows_empty {
            return Some(SELECTS_NO_NODE.to_owned());
        }
        let tainted = || self.nodes.iter().filter(|node| self.taint(rollout, node).is_some());
        let of_all = rollout.obstacle().or_else(|| match tainted().count() {
            0 => None,
            count => Some(format!("complete, but {count} node(s) still have the runtime-required taint")),
        });
        let Some((threshold, (complete, counted))) = self.threshold.filter(|_| selected > 0).zip(rollout.counts())
        else {
            return of_all;
        };
        // The status may not have caught up with new nodes, and a Node's own `complete` may be for an earlier spec.
        let total = selected.max(counted);
        let ready = complete.saturating_sub(tainted().filter(|node| rollout.unfinished(node).is_none()).count());
        match threshold.of(total) {
            needed if ready < needed => {
                let cause = rollout.obstacle().map(|it| format!(" ({it})")).unwrap_or_default();
                Some(format!("{ready} of {total} nodes are ready, and --nodes asks for {needed}{cause}"))
            }
            needed if needed == total => of_all,
            _ => None,
        }
    }

    fn nodes_left(&self, rollout: Rollout) -> Vec<NodeLeft> {
        let is_unfinished = rollout.obstacle().is_some();
        let left = |node: &&NodeView| {
            let unfinished = is_unfinished.then(|| rollout.unfinished(node)).flatten();
            let tainted = self.taint(rollout, node).map(|it| format!("has the taint {}", taint::format(it)));
            let reasons: Vec<_> = unfinished.into_iter().chain(tainted).collect();
            (!reasons.is_empty()).then(|| NodeLeft { name: node.name.to_string(), reason: reasons.join("; ") })
        };
        self.nodes.iter().filter_map(left).collect()
    }

    /// The runtime-required taint of a node that the rollout gates.
    fn taint<'n>(&self, rollout: Rollout, node: &'n NodeView) -> Option<&'n Taint> {
        let found = node.taints.iter().find(|it| self.taints.iter().any(|gate| taint::same(it, gate)))?;
        (rollout.spec.runtime_required && node.matches(&rollout.spec.node_selectors)).then_some(found)
    }
}

impl<'a> Rollout<'a> {
    fn name(self) -> &'a str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    /// Why it is not complete for its present spec.
    fn obstacle(self) -> Option<String> {
        if self.metadata.deletion_timestamp.is_some() {
            return Some("being deleted".to_owned());
        }
        let Some((status, word)) = self.status.and_then(|status| Some((status, status.status?))) else {
            return Some("no status yet; is the operator running?".to_owned());
        };
        if word != Status::Complete {
            let causes = [
                conditions::SPEC_INVALID,
                conditions::DEPLOYMENT_POLICY_NOT_FOUND,
                conditions::ROLLOUT_STOPPED,
                conditions::STALLED,
                conditions::BLOCKED,
            ];
            let cause = causes.iter().filter_map(|it| status.condition(it)).find(|it| it.status == "True");
            let cause = cause.map(|condition| format!(": {}", condition.message)).unwrap_or_default();
            return Some(format!("{word}, {} nodes complete{cause}", status.complete_nodes));
        }
        // After an edit that needs no work, the Go operator moves only the generation of its Ready condition.
        let generation = self.metadata.generation.unwrap_or_default();
        let ready = status.condition(conditions::READY).filter(|condition| condition.status == "True");
        let seen = status.observed_generation.max(ready.and_then(|it| it.observed_generation).unwrap_or_default());
        (seen < generation).then(|| format!("its status is for generation {seen}, not {generation}"))
    }

    /// Its complete nodes and all its nodes, for the present spec. `None` also while no share of them would be enough:
    /// a person has switched it off, or failures have stopped it.
    fn counts(self) -> Option<(usize, usize)> {
        let status = self.status.filter(|_| self.metadata.deletion_timestamp.is_none())?;
        let is_current = status.observed_generation >= self.metadata.generation.unwrap_or_default();
        let is_halted = matches!(status.status?, Status::Paused | Status::Disabled)
            || status.condition(conditions::ROLLOUT_STOPPED).is_some_and(|it| it.status == "True");
        let counts = status.complete_nodes.split_once('/');
        let (complete, all) = counts.filter(|_| (is_current && !is_halted) || self.obstacle().is_none())?;
        complete.parse().ok().zip(all.parse().ok())
    }

    /// What a node's own annotations say, unless that is "complete".
    fn unfinished(self, node: &NodeView) -> Option<String> {
        let annotation = |key: NodeKey| node.annotations.get(&key.key(self.prefix, self.name()));
        let status = annotation(NodeKey::Status).unwrap_or("not started");
        if status == Status::Complete.as_str() || !node.matches(&self.spec.node_selectors) {
            return None;
        }
        let mut details = Vec::new();
        if node.labels.is_true(self.prefix.ignore()) {
            details.push("ignored".to_owned());
        } else if status == Status::Blocked.as_str() {
            details.extend(node.taints.iter().map(|it| format!("taint {}", taint::format(it))));
        }
        let blockers = annotation(NodeKey::DrainBlocked).and_then(|it| serde_json::from_str::<Vec<Blocker>>(it).ok());
        let blocking = |it: &Blocker| format!("drain blocked by {}/{} ({:?})", it.namespace, it.name, it.reason);
        details.extend(blockers.iter().flatten().map(blocking));
        match NodeState::from_annotation(annotation(NodeKey::NodeState)) {
            Ok(state) => {
                let open = state.entries().filter(|entry| entry.state != State::Complete);
                details.extend(open.map(|entry| format!("{} {} {}", entry.name, entry.stage, entry.state)));
            }
            Err(error) => details.push(error.to_string()),
        }
        Some(if details.is_empty() { status.to_owned() } else { format!("{status}: {}", details.join(", ")) })
    }
}
