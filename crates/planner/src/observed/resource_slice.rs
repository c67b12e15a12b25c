//! A DRA driver's ResourceSlice, without what it says of each device.

use jiff::Timestamp;
use serde::{Deserialize, de::IgnoredAny};

use super::Name;

/// A ResourceSlice, as decisions see it. These fields are the same in `v1beta1`, `v1beta2` and `v1`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "Wire")]
#[expect(missing_docs, reason = "the other fields are the object's own")]
pub struct ResourceSlice {
    pub name: String,
    pub resource_version: String,
    pub created: Timestamp,
    /// Empty for devices that belong to no one node.
    pub node: Name,
    pub driver: String,
    pub pool: String,
    /// The pool's. Only the slices of its highest generation count.
    pub generation: i64,
    /// How many it lists.
    pub devices: usize,
}

type Wire = super::Object<Spec, IgnoredAny>;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: Name,
    driver: String,
    pool: Pool,
    devices: Vec<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Pool {
    name: String,
    generation: i64,
}

impl From<Wire> for ResourceSlice {
    fn from(Wire { metadata, spec, .. }: Wire) -> Self {
        Self {
            name: metadata.name,
            resource_version: metadata.resource_version,
            created: metadata.creation_timestamp.unwrap_or_default(),
            node: spec.node_name,
            driver: spec.driver,
            pool: spec.pool.name,
            generation: spec.pool.generation,
            devices: spec.devices.len(),
        }
    }
}
