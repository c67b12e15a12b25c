//! The product as a user installs it, on real kubelets. `make e2e` runs these, one at a time.

#![cfg(test)]

mod lifecycle;
mod rollout;
mod site;
