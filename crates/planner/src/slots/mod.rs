//! Which nodes may be worked on now. Every path to a node goes through a grant made here.

mod allocate;
pub(crate) mod batches;
pub(crate) mod census;
pub(crate) mod domains;
mod fleet;
pub(crate) mod recount;

pub(crate) use allocate::allocate;
pub use batches::reset_batch;
