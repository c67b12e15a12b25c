//! Every rollout decision, as pure functions.
