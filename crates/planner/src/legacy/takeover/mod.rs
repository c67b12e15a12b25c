//! Where the engine meets what the Go operator left: on Nodes, in its ConfigMaps, and in its Pods and Jobs.

mod adoption;
mod chores;
mod in_flight;
mod launch;
mod leftovers;
mod node_keys;

pub use self::{
    adoption::Trace,
    chores::{Chore, Chores, chores},
    launch::{GoJob, GoPod, Launch},
    leftovers::{Identity, Kind},
};
pub(crate) use self::{
    adoption::{Inheritance, adopt},
    chores::awaits_handover,
    in_flight::{follow, trusts_exit},
    leftovers::Leftovers,
    node_keys::{carry_shared_keys, is_ignored, legacy_cordon_counts, prune},
};

#[cfg(test)]
mod tests;
