//! Which nodes may be worked on now. Every path to a node goes through a grant made here.

mod allocate;
pub(crate) mod batches;
pub(crate) mod census;
mod control_plane;
pub(crate) mod domains;
mod fleet;
mod line;
mod lost;
pub(crate) mod recount;
mod room;
mod round;
mod stop;

pub(crate) use allocate::allocate;
pub use batches::reset_batch;
pub(crate) use stop::notices;
