//! The custom resources. Doc comments on their fields become the descriptions in the CRDs and the API reference.

mod busy_nodes;
mod enums;
mod equality;
mod kinds;
pub mod node_state;
mod package;
mod policy;
mod return_to_service;
mod spec;
mod status;
mod verify;

pub use busy_nodes::BusyNodes;
pub use enums::{InterruptType, Sequencing, Stage, State, Status, UnknownValue};
pub use kinds::{DeploymentPolicy, LegacyDeploymentPolicy, NodeWright, Skyhook};
pub use node_state::{NodeState, PackageStatus};
pub use package::{Image, Interrupt, Package, Resources, Uninstall};
pub use policy::{
    Budget, Compartment, DEFAULT_COMPARTMENT, DefaultCompartment, DeploymentPolicySpec, ExponentialStrategy,
    FixedStrategy, Growth, LinearStrategy, Strategy, StrategySettings,
};
pub use return_to_service::{NodeTest, RequiredCondition, ReturnToService, TestResources};
pub use spec::{
    DEFAULT_PRIORITY, DeploymentPolicyOptions, DrainConfig, DrainSettings, InterruptionBudget, MAX_PACKAGES,
    MaintenanceWindow, NodeWrightSpec,
};
pub use status::{BatchState, CompartmentStatus, NodeWrightStatus};
pub use verify::Verify;

/// For `skip_serializing_if`.
pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// A count from the API as a size. Validation refuses negative ones.
fn size(count: i64) -> usize {
    usize::try_from(count).unwrap_or(0)
}
