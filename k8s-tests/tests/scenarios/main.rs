//! Scenarios on a real API server, one module for each area. They are one program so that they share control planes.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used, reason = "a step that fails ends its scenario")]

mod corpus;
mod demo;
mod faults;
mod harness;
mod install;
mod legacy;
mod lifecycle;
mod ops;
mod plugin;
mod replay;
mod safety;
mod stored;
mod verify;
mod webhooks;
