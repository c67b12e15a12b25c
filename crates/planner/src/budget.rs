//! How many nodes may be worked on at once.

use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use nodewright_types::{
    Budget, DEFAULT_COMPARTMENT, DeploymentPolicySpec, Growth, NodeWrightSpec, Strategy, StrategySettings,
};

/// What work that needs a drain may take when the user sets no budget and no policy.
const DEFAULT_BUDGET: Share = Share::Percent(10);

/// A number of nodes, outright or in proportion.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Share {
    /// So many.
    Count(usize),
    /// So many in a hundred.
    Percent(usize),
}

impl Share {
    fn new(count: Option<usize>, percent: Option<usize>) -> Option<Self> {
        count.map(Self::Count).or(percent.map(Self::Percent))
    }

    /// Rounds down, but never to zero: a rollout that can never move helps nobody.
    pub fn of(self, total: usize) -> usize {
        match self {
            Self::Count(count) => count.max(1),
            Self::Percent(_) if total == 0 => 0,
            // In floats, as existing policies expect: 29% of 100 is 28.
            Self::Percent(percent) => ((total as f64 * (percent as f64 / 100.0)) as usize).max(1),
        }
    }
}

impl fmt::Display for Share {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Count(count) => write!(f, "{count}"),
            Self::Percent(percent) => write!(f, "{percent}%"),
        }
    }
}

/// A group of nodes with one budget.
#[derive(Clone, Debug, PartialEq)]
pub struct Compartment {
    /// As the policy gives it.
    pub name: String,
    /// `None` for the default compartment, which takes the nodes that no other does.
    pub selector: Option<LabelSelector>,
    /// `None` when the user set no limit: then only work that needs a drain is limited.
    pub budget: Option<Share>,
    /// `None` refills a freed slot at once.
    pub strategy: Option<StrategySettings>,
}

impl Compartment {
    /// The most nodes, or domains, that may hold a limited slot at once.
    pub fn ceiling(&self, size: usize) -> usize {
        self.budget.unwrap_or(DEFAULT_BUDGET).of(size)
    }

    /// Of several compartments that match a node, the lowest rank takes it.
    pub(crate) fn caution_rank(&self) -> u8 {
        match self.strategy.map(|strategy| strategy.growth) {
            Some(Growth::Fixed) => 0,
            Some(Growth::Linear { .. }) => 1,
            Some(Growth::Exponential { .. }) => 2,
            None => 3,
        }
    }
}

/// A NodeWright's compartments, with the default one last.
pub fn compartments(spec: &NodeWrightSpec, policy: Option<&DeploymentPolicySpec>) -> Vec<Compartment> {
    let Some(policy) = policy else {
        let budget = Share::new(spec.interruption_budget.count(), spec.interruption_budget.percent());
        return vec![Compartment { name: DEFAULT_COMPARTMENT.to_owned(), selector: None, budget, strategy: None }];
    };
    let compartment =
        |name: &str, selector: Option<&LabelSelector>, budget: Budget, strategy: Option<Strategy>| Compartment {
            name: name.to_owned(),
            selector: selector.cloned(),
            budget: Share::new(budget.count(), budget.percent()),
            strategy: strategy.and_then(|strategy| strategy.settings()),
        };
    let named = policy.compartments.iter().map(|it| compartment(&it.name, Some(&it.selector), it.budget, it.strategy));
    named.chain([compartment(DEFAULT_COMPARTMENT, None, policy.default.budget, policy.default.strategy)]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_share_rounds_down_but_never_to_zero() {
        assert_eq!(Share::Percent(10).of(25), 2);
        assert_eq!(Share::Percent(10).of(3), 1);
        assert_eq!(Share::Percent(29).of(100), 28);
        assert_eq!(Share::Percent(100).of(7), 7);
        assert_eq!(Share::Percent(0).of(7), 1);
        assert_eq!(Share::Count(0).of(7), 1);
        assert_eq!(Share::Percent(50).of(0), 0);
    }

    #[test]
    fn no_budget_means_a_tenth() {
        let compartments = compartments(&NodeWrightSpec::default(), None);
        assert_eq!(compartments.iter().map(|it| it.ceiling(200)).collect::<Vec<_>>(), [20]);
    }
}
