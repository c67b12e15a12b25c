//! Test clusters, scenarios, the demo and benchmarks.
