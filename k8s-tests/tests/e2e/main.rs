//! The product as a user installs it, on real kubelets. `make e2e` and `make e2e-vm` run these, one at a time.

#![cfg(test)]

mod drift;
mod lifecycle;
mod machines;
mod preflight;
mod rollout;
mod site;
