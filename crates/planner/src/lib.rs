//! Every rollout decision, as pure functions: what was observed and the time go in, writes and the next wake-up come
//! out. Nothing here does I/O or reads a clock.

pub mod budget;
pub mod environment;
pub mod event;
pub mod explain;
pub mod forecast;
pub mod ledger;
pub mod legacy;
pub mod node;
pub mod observed;
pub mod pods;
pub mod record;
pub mod report;
pub mod resource;
pub mod settings;
pub mod slots;
pub mod standing;
mod time;
pub mod upkeep;
pub mod work;
pub mod world;

pub use settings::Settings;
pub use world::World;
