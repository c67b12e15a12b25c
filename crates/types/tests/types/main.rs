//! Tests of the crate's public API.
#![allow(clippy::unwrap_used, clippy::panic, reason = "helpers of tests fail as tests do")]

mod corpus;
mod equality;
mod generated;
mod matching;
mod module_cycles;
mod names;
mod numbers;
mod policy_rules;
mod resources;
mod spec_rules;
mod support;
mod update_rules;
mod windows;
mod wire;
