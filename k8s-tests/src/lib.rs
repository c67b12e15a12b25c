//! Real Kubernetes control planes on loopback, with simulated kubelets, for scenarios, the demo and benchmarks.
//!
//! The API is synchronous so that a scenario reads from top to bottom. Start at [`Cluster`].

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used, reason = "a step that fails ends its scenario")]

pub mod api;
pub mod audit;
pub mod balancer;
pub mod chaos;
pub mod cluster;
mod etcd;
pub mod fixtures;
pub mod kubelet;
pub mod lab;
pub mod operator;
pub mod paths;
mod plane;
mod pool;
pub mod port;
pub mod process;
pub mod program;
pub mod prometheus;
pub mod proxy;
pub mod safety;
pub mod wait;

use std::sync::LazyLock;

pub use cluster::Cluster;
use tokio::runtime::Runtime;

/// What a scenario needs.
pub mod prelude {
    pub use std::time::Duration;

    pub use http::Method;
    pub use serde_json::{Value, json};

    pub use crate::api::{Kind, Reply, kinds::*};
    pub use crate::audit::Call;
    pub use crate::etcd::Change;
    pub use crate::fixtures::{GpuNode, Workload, key, nodewright, package, parse_yaml, policy, renamed, skyhook};
    pub use crate::kubelet::{Match, Pace, Rule, Run, on};
    pub use crate::operator::Operator;
    pub use crate::paths::{binary, corpus, repo, tool};
    pub use crate::process::{Output, isolated, run, run_with_input};
    pub use crate::{Cluster, NAMESPACE, block_on};
}

/// Where the operator and its pods live.
pub const NAMESPACE: &str = "nodewright";

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().expect("start the async runtime"));

/// Runs a future on the runtime that the clusters' clients and kubelets share.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    RUNTIME.block_on(future)
}
