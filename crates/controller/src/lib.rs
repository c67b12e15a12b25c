//! Watches the cluster and carries out the planner's decisions.

pub mod client;
pub mod engine;
pub mod lease;
pub mod legacy;
pub mod metrics;
