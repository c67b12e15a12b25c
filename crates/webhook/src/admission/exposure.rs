//! Whether a spec that drains nodes deserves a warning, going by what the operator's allocator would grant it.

use std::{collections::BTreeSet, sync::Arc};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use nodewright_planner::{
    Cache, Settings,
    budget::{self, Share},
    observed::{NodeView, NodeWrightView, PolicyView},
};
use nodewright_types::{
    BatchState, DeploymentPolicySpec, Interrupt, InterruptType, NodeWrightSpec, Package, keys, selector,
};

use super::lookup::NodeMetadata;

const MOST_OVERLAPS: usize = 5;

/// Of the NodeWright and the policy in the cache.
const NAME: &str = "proposed";

struct Overlap {
    name: String,
    selector: LabelSelector,
    shared: usize,
}

pub struct Exposure {
    /// A healthy cluster in which each selected node needs a reboot, and only budgets stand in the way.
    cache: Cache,
    /// The only labels that it keeps.
    labels: BTreeSet<String>,
    /// Whether the budget alone shows that it takes every node (`true`) or never does, however many there are.
    takes_all: Option<bool>,
    overlaps: Vec<Overlap>,
    selected: usize,
    finished: bool,
}

impl Exposure {
    pub fn new(spec: &NodeWrightSpec, policy: Option<&DeploymentPolicySpec>, max_unavailable: Option<Share>) -> Self {
        let mut cache = Cache::new(Arc::new(Settings { max_unavailable, ..Settings::default() }));
        if let Some(policy) = policy {
            let view = PolicyView { name: NAME.into(), resource_version: String::new(), spec: Ok(policy.clone()) };
            cache.world_mut().observe_policy(view);
        }
        cache.observe_node_wright(worst_case(spec, policy));
        let compartments = budget::compartments(spec, policy);
        let selectors = compartments.iter().flat_map(|it| &it.selector).chain([&spec.node_selectors]);
        let labels = selectors.flat_map(selector::keys).chain(spec.topology_key()).chain([keys::IGNORE]);
        let takes_all = match &compartments[..] {
            [only] if matches!(only.budget, None | Some(Share::Percent(..100))) && spec.topology_key().is_none() => {
                Some(false)
            }
            _ if max_unavailable.is_none() && spec.interruption_budget.percent() == Some(100) => Some(true),
            _ => None,
        };
        let labels = labels.map(str::to_owned).collect();
        Self { cache, labels, takes_all, overlaps: Vec::new(), selected: 0, finished: false }
    }

    /// Takes note of another NodeWright. Call it before any [`Self::add_node`].
    pub fn add_other(&mut self, name: &str, other: NodeWrightSpec) {
        if other.has_interrupts() {
            self.overlaps.push(Overlap { name: name.to_owned(), selector: other.node_selectors, shared: 0 });
        }
    }

    pub fn needs_nodes(&self) -> bool {
        self.takes_all != Some(false) || !self.overlaps.is_empty()
    }

    pub fn add_node(&mut self, node: NodeMetadata) {
        let labels = self.labels.iter().filter_map(|key| Some((key.as_str(), node.labels.get(key)?.as_str())));
        let (labels, conditions) = (labels.collect(), [("Ready", "True")].into_iter().collect());
        self.cache.observe_node(NodeView {
            name: node.name.as_str().into(),
            labels,
            conditions,
            ..NodeView::default()
        });
        let summary = self.cache.world().rollout(NAME).and_then(|rollout| rollout.summary(&node.name));
        if summary.is_some_and(|summary| !summary.is_ignored()) {
            self.selected += 1;
            for overlap in &mut self.overlaps {
                overlap.shared += usize::from(selector::matches_labels(&overlap.selector, &node.labels));
            }
        }
    }

    /// Says that no node is missing. Until then, only what more nodes could not disprove is reported.
    pub fn finish(&mut self) {
        self.cache.dispatch(Timestamp::UNIX_EPOCH);
        let nodes = self
            .cache
            .world()
            .rollouts()
            .iter()
            .flat_map(|it| it.members().map(|(node, _)| it.grant(node).and_then(|it| it.slot.as_ref())));
        self.takes_all = Some(self.selected > 1 && nodes.flatten().count() == self.selected);
        self.finished = true;
    }

    pub fn warnings(&self) -> Vec<String> {
        let (count, at_least) =
            if self.finished { (format!(" {}", self.selected), "") } else { (String::new(), "at least ") };
        let all_at_once = (self.takes_all == Some(true))
            .then(|| format!("all{count} selected nodes can be drained and interrupted at once; set a smaller budget"));
        let overlaps = self.overlaps.iter().filter(|overlap| overlap.shared > 0).take(MOST_OVERLAPS).map(|overlap| {
            let Overlap { name, shared, .. } = overlap;
            format!(
                "NodeWright {name} also interrupts {at_least}{shared} of the{count} selected nodes, and the two budgets \
                 add up; the operator's MAX_UNAVAILABLE sets one limit for both"
            )
        });
        all_at_once.into_iter().chain(overlaps).collect()
    }
}

/// The spec's selector and budgets, over one package that reboots.
fn worst_case(spec: &NodeWrightSpec, policy: Option<&DeploymentPolicySpec>) -> NodeWrightView {
    let interrupt = Some(Interrupt { type_: InterruptType::Reboot, services: Vec::new() });
    let package = Package { version: "1.0.0".into(), image: NAME.into(), interrupt, ..Package::default() };
    let mut view = NodeWrightView { name: NAME.into(), finalizers: vec![keys::FINALIZER.into()], ..Default::default() };
    view.spec = NodeWrightSpec {
        node_selectors: spec.node_selectors.clone(),
        interruption_budget: spec.interruption_budget,
        topology_key: spec.topology_key.clone(),
        deployment_policy: policy.map(|_| NAME.to_owned()),
        packages: [("kernel".to_owned(), package)].into(),
        ..NodeWrightSpec::default()
    };
    // Batches that are never reset have grown to their full size by some later rollout.
    let last_batch_size = if spec.resets_batch_state(policy) { 0 } else { i32::MAX.into() };
    // The allocator grants nothing until the stored batch is of this very work.
    let mut scratch = Cache::new(Arc::default());
    scratch.observe_node_wright(view.clone());
    let revision = scratch.world().rollout(NAME).map(|rollout| rollout.desired.revision);
    let batch =
        BatchState { current_batch: 1, last_batch_size, evaluated_through: Some(0), revision, ..BatchState::default() };
    for compartment in budget::compartments(spec, policy) {
        view.stored.summary.compartment_statuses.entry(compartment.name).or_default().batch_state = Some(batch);
    }
    view
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn rebooting(mut spec: Value) -> NodeWrightSpec {
        spec["packages"] = json!({"kernel": {"version": "1.0.0", "image": "i", "interrupt": {"type": "reboot"}}});
        serde_json::from_value(spec).unwrap()
    }

    /// Shows `exposure` six nodes of one pool, three in each of two racks.
    fn add_nodes(exposure: &mut Exposure) {
        for index in 0..6 {
            let labels = [("rack".to_owned(), (index / 3).to_string()), ("pool".to_owned(), "gpu".to_owned())];
            exposure.add_node(NodeMetadata { name: format!("n{index}"), labels: labels.into(), ..Default::default() });
        }
    }

    fn warnings(mut exposure: Exposure) -> Vec<String> {
        if exposure.needs_nodes() {
            add_nodes(&mut exposure);
        }
        exposure.finish();
        exposure.warnings()
    }

    fn warns(spec: Value, policy: Option<Value>, max_unavailable: Option<Share>) -> bool {
        let policy: Option<DeploymentPolicySpec> = policy.map(|policy| serde_json::from_value(policy).unwrap());
        !warnings(Exposure::new(&rebooting(spec), policy.as_ref(), max_unavailable)).is_empty()
    }

    #[test]
    fn a_budget_is_flagged_only_when_it_admits_every_selected_node() {
        let rack = json!({"matchLabels": {"rack": "0"}});
        for (spec, expected) in [
            (json!({}), false),
            (json!({"interruptionBudget": {"percent": 99}}), false),
            (json!({"interruptionBudget": {"percent": 100}}), true),
            (json!({"interruptionBudget": {"count": 5}}), false),
            (json!({"interruptionBudget": {"count": 6}}), true),
            (json!({"interruptionBudget": {"count": 3}, "nodeSelectors": rack}), true),
            (json!({"interruptionBudget": {"count": 1}, "topologyKey": "rack"}), false),
            (json!({"interruptionBudget": {"count": 2}, "topologyKey": "rack"}), true),
            (json!({"topologyKey": "pool"}), true),
            (json!({"interruptionBudget": {"percent": 100}, "nodeSelectors": {"matchLabels": {"no": "no"}}}), false),
        ] {
            assert_eq!(warns(spec.clone(), None, None), expected, "{spec}");
        }
    }

    #[test]
    fn a_fleet_wide_ceiling_counts_only_when_it_is_below_the_selection() {
        let spec = json!({"interruptionBudget": {"percent": 100}, "nodeSelectors": {"matchLabels": {"rack": "0"}}});
        assert!(!warns(spec.clone(), None, Some(Share::Count(2))));
        assert!(warns(spec, None, Some(Share::Percent(50))));
    }

    #[test]
    fn a_policy_is_flagged_when_each_compartment_can_go_in_one_batch() {
        let pace = |count, strategy| json!({"budget": {"count": count}, "strategy": strategy});
        let fixed = |batch| json!({"fixed": {"initialBatch": batch}});
        let rack = json!([{"name": "a", "selector": {"matchLabels": {"rack": "0"}}, "budget": {"count": 3}}]);
        let growing = pace(6, json!({"exponential": {}}));
        for (policy, expected) in [
            (json!({"default": pace(6, fixed(6))}), true),
            (json!({"default": pace(6, fixed(5))}), false),
            (json!({"default": pace(5, fixed(6))}), false),
            (json!({"default": pace(3, fixed(3)), "compartments": rack}), true),
            (json!({"default": pace(2, fixed(3)), "compartments": rack}), false),
            (json!({"default": growing}), false),
            (json!({"default": growing, "resetBatchStateOnCompletion": false}), true),
        ] {
            assert_eq!(warns(json!({}), Some(policy.clone()), None), expected, "{policy}");
        }
    }

    #[test]
    fn the_default_budget_needs_no_nodes() {
        assert!(!Exposure::new(&rebooting(json!({})), None, None).needs_nodes());
    }

    #[test]
    fn an_unfinished_count_reports_only_what_is_certain() {
        let partial = |budget| {
            let spec = rebooting(json!({"interruptionBudget": budget}));
            let mut exposure = Exposure::new(&spec, None, None);
            exposure.add_other("driver", spec.clone());
            add_nodes(&mut exposure);
            exposure.warnings()
        };
        assert!(partial(json!({"percent": 100}))[0].starts_with("all selected nodes can be drained"));
        let [overlap] = partial(json!({"count": 6})).try_into().unwrap();
        assert!(overlap.contains("at least 6 of the selected nodes"), "{overlap}");
    }

    #[test]
    fn overlap_needs_a_shared_node_and_an_interrupt_on_both_sides() {
        let spec = rebooting(json!({}));
        let mut exposure = Exposure::new(&spec, None, None);
        exposure.add_other("gentle", NodeWrightSpec::default());
        exposure.add_other("elsewhere", rebooting(json!({"nodeSelectors": {"matchLabels": {"rack": "9"}}})));
        exposure.add_other("driver", rebooting(json!({"nodeSelectors": {"matchLabels": {"rack": "1"}}})));
        let [warning] = warnings(exposure).try_into().unwrap();
        assert!(warning.starts_with("NodeWright driver also interrupts 3 of the 6 selected nodes"), "{warning}");
    }
}
