//! Works out, one Node at a time, whether a spec that drains nodes deserves a warning.

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use nodewright_planner::budget::{self, Compartment, Share};
use nodewright_types::{DeploymentPolicySpec, Growth, NodeWrightSpec, keys, selector};

use super::lookup::NodeMetadata;

const MOST_OVERLAPS: usize = 5;

/// Whether any package can interrupt a node, which drains it first.
pub fn drains(spec: &NodeWrightSpec) -> bool {
    spec.packages.values().any(|package| package.interrupt.is_some() || !package.config_interrupts.is_empty())
}

/// What a budget counts.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Unit {
    Node(String),
    Domain(String),
}

struct Overlap {
    name: String,
    selector: LabelSelector,
    shared: usize,
}

pub struct Exposure<'a> {
    spec: &'a NodeWrightSpec,
    max_unavailable: Option<Share>,
    /// Whether a growing strategy starts each rollout from its first batch.
    restarts_small: bool,
    /// A unit is counted in every compartment that it matches, so an overstated size can only hide a warning.
    compartments: Vec<(Compartment, BTreeSet<Unit>)>,
    overlaps: Vec<Overlap>,
    selected: usize,
    seen: usize,
    finished: bool,
}

impl<'a> Exposure<'a> {
    pub fn new(
        spec: &'a NodeWrightSpec,
        policy: Option<&DeploymentPolicySpec>,
        max_unavailable: Option<Share>,
    ) -> Self {
        let compartments = budget::compartments(spec, policy).into_iter().map(|it| (it, BTreeSet::new())).collect();
        let restarts_small = spec.resets_batch_state(policy);
        Self {
            spec,
            max_unavailable,
            restarts_small,
            compartments,
            overlaps: Vec::new(),
            selected: 0,
            seen: 0,
            finished: false,
        }
    }

    /// Takes note of another NodeWright. Call it before any [`Self::add_node`].
    pub fn add_other(&mut self, name: &str, other: NodeWrightSpec) {
        if drains(&other) {
            self.overlaps.push(Overlap { name: name.to_owned(), selector: other.node_selectors, shared: 0 });
        }
    }

    /// A percentage below 100 of plain nodes never takes them all, however many there are.
    pub fn needs_nodes(&self) -> bool {
        let is_a_part =
            matches!(&self.compartments[..], [(only, _)] if matches!(only.budget, None | Some(Share::Percent(..100))));
        !is_a_part || self.spec.topology_key().is_some() || !self.overlaps.is_empty()
    }

    pub fn add_node(&mut self, node: NodeMetadata) {
        self.seen += 1;
        let matches = |selector| selector::matches_labels(selector, &node.labels);
        if !matches(&self.spec.node_selectors) || keys::is_true(Some(&node.labels), keys::IGNORE) {
            return;
        }
        self.selected += 1;
        for overlap in &mut self.overlaps {
            overlap.shared += usize::from(selector::matches_labels(&overlap.selector, &node.labels));
        }
        let domain = self.spec.topology_key().and_then(|key| node.labels.get(key));
        let unit = domain.cloned().map_or(Unit::Node(node.name), Unit::Domain);
        let mut placed = false;
        // The default compartment has no selector and comes last.
        for (compartment, units) in &mut self.compartments {
            if compartment.selector.as_ref().map_or(!placed, |it| selector::matches_labels(it, &node.labels)) {
                units.insert(unit.clone());
                placed = true;
            }
        }
    }

    /// Says that no node is missing. Until then, only what more nodes could not disprove is reported.
    pub fn finish(&mut self) {
        self.finished = true;
    }

    pub fn warnings(&self) -> Vec<String> {
        let (count, at_least) =
            if self.finished { (format!(" {}", self.selected), "") } else { (String::new(), "at least ") };
        let all_at_once = self
            .takes_all_at_once()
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

    fn takes_all_at_once(&self) -> bool {
        if !self.finished {
            return self.max_unavailable.is_none() && self.spec.interruption_budget.percent() == Some(100);
        }
        self.selected > 1
            && self.max_unavailable.is_none_or(|ceiling| ceiling.of(self.seen) >= self.selected)
            && (self.compartments.iter()).all(|(it, units)| self.first_batch(it, units.len()) >= units.len())
    }

    fn first_batch(&self, compartment: &Compartment, size: usize) -> usize {
        let strategy = compartment.strategy.filter(|it| self.restarts_small || it.growth == Growth::Fixed);
        compartment.ceiling(size).min(strategy.map_or(size, |strategy| strategy.initial_batch))
    }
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
    fn add_nodes(exposure: &mut Exposure<'_>) {
        for index in 0..6 {
            let labels = [("rack".to_owned(), (index / 3).to_string()), ("pool".to_owned(), "gpu".to_owned())];
            exposure.add_node(NodeMetadata { name: format!("n{index}"), labels: labels.into(), ..Default::default() });
        }
    }

    fn warnings(mut exposure: Exposure<'_>) -> Vec<String> {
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
