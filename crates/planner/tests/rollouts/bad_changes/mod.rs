//! A bad change stops by itself, a good one is not stopped by bad luck, and no stuck rollout is silent or noisy.

mod churn;
mod lost;
mod machines;
mod pace;
mod spread;
mod stuck;
