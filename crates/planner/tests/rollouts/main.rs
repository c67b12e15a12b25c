//! The planner as the operator of a simulated cluster.

#![cfg(test)]

mod bad_changes;
mod batches;
mod busy;
mod chaos;
mod checks;
mod failures;
mod forecast;
mod judge;
mod kit;
mod limits;
mod overrides;
mod properties;
mod races;
mod seeds;
mod sim;
mod stored;
mod takeover;
mod windows;
