//! All that exists because of the Go operator and its `skyhook.nvidia.com` group: the mirror, which keeps a legacy
//! object and its same-name twin in step, and the takeover of what the Go operator left on a cluster.

pub mod handover;
mod link;
mod metadata;
mod ownership;
mod patch;
mod remembering;
mod salvage;
mod status;
pub mod takeover;
pub mod twin;

pub use self::{
    link::Link,
    metadata::STAMP,
    ownership::{Legacy, Owner, Specified, is_claimed, owner},
    remembering::{Note, Remembering, release},
    salvage::salvage,
    status::MIRRORED,
};

#[cfg(test)]
mod tests;
