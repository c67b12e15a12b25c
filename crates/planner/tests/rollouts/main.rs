//! The planner as the operator of a simulated cluster.

#![cfg(test)]

mod batches;
mod chaos;
mod failures;
mod forecast;
mod judge;
mod kit;
mod limits;
mod overrides;
mod properties;
mod races;
mod sim;
mod stored;
mod takeover;
mod windows;
