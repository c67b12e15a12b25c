//! How fast a rollout goes.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{is_default, size};

/// The compartment of the nodes that match no other.
pub const DEFAULT_COMPARTMENT: &str = "__default__";

const INITIAL_BATCH: i64 = 1;
const BATCH_THRESHOLD: i64 = 100;
const SAFETY_LIMIT: i64 = 50;
const DELTA: i64 = 1;
const GROWTH_FACTOR: i64 = 2;

/// Groups of nodes, each with its own budget and its own way of growing batches.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DeploymentPolicySpec {
    /// The budget and strategy of the nodes that match no compartment.
    pub default: DefaultCompartment,

    /// Groups of nodes that roll out side by side, each at its own pace.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub compartments: Vec<Compartment>,

    /// Start each rollout from the first batch again, instead of at the size that the last one reached.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("default" = true))]
    pub reset_batch_state_on_completion: Option<bool>,
}

impl DeploymentPolicySpec {
    /// Writes the default of each unset strategy field, as admission does.
    pub fn apply_defaults(&mut self) {
        let compartments = self.compartments.iter_mut().map(|compartment| &mut compartment.strategy);
        compartments.chain([&mut self.default.strategy]).flatten().for_each(Strategy::apply_defaults);
    }
}

/// The budget and strategy of the nodes that match no compartment.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("required" = ["strategy"]))]
pub struct DefaultCompartment {
    /// The most nodes to work on at once.
    #[serde(default, skip_serializing_if = "is_default")]
    pub budget: Budget,

    /// How batches grow.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub strategy: Option<Strategy>,
}

/// A group of nodes with its own pace.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Compartment {
    /// A name that is unique in this policy. `__default__` is reserved.
    #[schemars(length(min = 1))]
    pub name: String,

    /// The nodes in the compartment. A node that matches several goes to the most cautious one.
    pub selector: LabelSelector,

    /// The most nodes to work on at once.
    pub budget: Budget,

    /// How batches grow. Without one there are no batches, and a freed slot is refilled at once.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub strategy: Option<Strategy>,
}

/// The most nodes of a compartment to work on at once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.percent) || has(self.count)", "message": "exactly one of percent or count must be set"},
    {"rule": "!(has(self.percent) && has(self.count))", "message": "percent and count are mutually exclusive"},
]))]
pub struct Budget {
    /// A share of the compartment's nodes, rounded down but at least one.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 100))]
    pub percent: Option<i64>,

    /// A number of nodes.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub count: Option<i64>,
}

impl Budget {
    /// `percent` as a size.
    pub fn percent(&self) -> Option<usize> {
        self.percent.map(size)
    }

    /// `count` as a size.
    pub fn count(&self) -> Option<usize> {
        self.count.map(size)
    }
}

/// How batches grow. Read it through [`Strategy::settings`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "(has(self.fixed) ? 1 : 0) + (has(self.linear) ? 1 : 0) + (has(self.exponential) ? 1 : 0) == 1",
    "message": "exactly one of fixed, linear, or exponential must be set",
}]))]
pub struct Strategy {
    /// Every batch has the size of the first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fixed: Option<FixedStrategy>,

    /// Each good batch is followed by one that is `delta` nodes larger.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub linear: Option<LinearStrategy>,

    /// Each good batch is followed by one that is `growthFactor` times as large.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exponential: Option<ExponentialStrategy>,
}

impl Strategy {
    /// The chosen strategy with its defaults applied. `None` if none is chosen, which validation refuses.
    pub fn settings(&self) -> Option<StrategySettings> {
        let linear = |it: LinearStrategy| it.settings(Growth::Linear { delta: size(it.delta.unwrap_or(DELTA)) });
        let exponential = |it: ExponentialStrategy| {
            it.settings(Growth::Exponential { factor: size(it.growth_factor.unwrap_or(GROWTH_FACTOR)) })
        };
        let fixed = self.fixed.map(|it| it.settings(Growth::Fixed));
        fixed.or(self.linear.map(linear)).or(self.exponential.map(exponential))
    }

    fn apply_defaults(&mut self) {
        if let Some(fixed) = &mut self.fixed {
            fixed.apply_defaults();
        }
        if let Some(linear) = &mut self.linear {
            linear.apply_defaults();
            linear.delta.get_or_insert(DELTA);
        }
        if let Some(exponential) = &mut self.exponential {
            exponential.apply_defaults();
            exponential.growth_factor.get_or_insert(GROWTH_FACTOR);
        }
    }
}

/// A [`Strategy`] with its defaults applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StrategySettings {
    /// How batches grow.
    pub growth: Growth,
    /// The size of the first batch.
    pub initial_batch: usize,
    /// The percentage of a batch that must succeed.
    pub batch_threshold: usize,
    /// `None` never stops.
    pub failure_threshold: Option<usize>,
    /// The progress, in percent, from which bad batches no longer count.
    pub safety_limit: usize,
}

/// How the size of a batch follows from the last one's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Growth {
    /// It stays the same.
    Fixed,
    /// It grows by a number of nodes.
    Linear {
        /// How many.
        delta: usize,
    },
    /// It is multiplied.
    Exponential {
        /// By how much.
        factor: usize,
    },
}

macro_rules! strategy {
    ($(#[$meta:meta])* $name:ident { $($own_fields:tt)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
        #[serde(rename_all = "camelCase")]
        pub struct $name {
            /// The size of the first batch. Unset means 1.
            #[serde(skip_serializing_if = "Option::is_none")]
            #[schemars(range(min = 1))]
            pub initial_batch: Option<i64>,

            /// The percentage of a batch that must succeed for it to count as good. Unset means 100.
            #[serde(skip_serializing_if = "Option::is_none")]
            #[schemars(range(min = 1, max = 100))]
            pub batch_threshold: Option<i64>,

            /// How many bad batches in a row stop the rollout. Unset means that it never stops.
            #[serde(skip_serializing_if = "Option::is_none")]
            #[schemars(range(min = 1))]
            pub failure_threshold: Option<i64>,

            /// The progress, in percent, from which bad batches no longer slow or stop the rollout. Unset means 50.
            #[serde(skip_serializing_if = "Option::is_none")]
            #[schemars(range(min = 1, max = 100))]
            pub safety_limit: Option<i64>,

            $($own_fields)*
        }

        impl $name {
            fn settings(self, growth: Growth) -> StrategySettings {
                StrategySettings {
                    growth,
                    initial_batch: size(self.initial_batch.unwrap_or(INITIAL_BATCH)),
                    batch_threshold: size(self.batch_threshold.unwrap_or(BATCH_THRESHOLD)),
                    failure_threshold: self.failure_threshold.map(size),
                    safety_limit: size(self.safety_limit.unwrap_or(SAFETY_LIMIT)),
                }
            }

            fn apply_defaults(&mut self) {
                self.initial_batch.get_or_insert(INITIAL_BATCH);
                self.batch_threshold.get_or_insert(BATCH_THRESHOLD);
                self.safety_limit.get_or_insert(SAFETY_LIMIT);
            }
        }
    };
}

strategy! {
    /// Batches of one size.
    FixedStrategy {}
}

strategy! {
    /// Batches that grow by a fixed number of nodes.
    LinearStrategy {
        /// How many nodes to add after a good batch. Unset means 1.
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(range(min = 1))]
        pub delta: Option<i64>,
    }
}

strategy! {
    /// Batches that grow by a fixed factor.
    ExponentialStrategy {
        /// What to multiply the size by after a good batch. Unset means 2.
        #[serde(skip_serializing_if = "Option::is_none")]
        #[schemars(range(min = 2))]
        pub growth_factor: Option<i64>,
    }
}
