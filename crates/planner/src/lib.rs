//! Every rollout decision, as pure functions: what was observed and the time go in, writes and the next wake-up come
//! out. Nothing here does I/O or reads a clock. `docs/architecture.md` says which file decides what.

#![deny(missing_docs)]

pub mod budget;
pub mod cache;
pub mod desired;
pub mod environment;
pub mod event;
pub mod explain;
pub mod forecast;
pub mod hold;
pub mod inventory;
pub mod legacy;
pub mod node;
pub mod observed;
pub mod owned;
pub mod patch;
pub mod pods;
pub mod reconcile;
pub mod record;
pub mod report;
pub mod settings;
pub mod slots;
pub mod stored;
pub mod summary;
mod time;
pub mod unmatched;
pub mod work;
pub mod world;

pub use cache::Cache;
pub use settings::Settings;
pub use world::World;
