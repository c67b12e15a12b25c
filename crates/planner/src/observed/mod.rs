//! Cluster objects, decoded straight into the little that decisions need.

mod node;
mod node_wright;
mod package_pod;
mod resource_slice;
mod strings;
mod workload;

use std::{borrow::Cow, sync::Arc};

use jiff::Timestamp;
use kube::core::ObjectMeta;
use serde::{Deserialize, Deserializer};

pub(crate) use node::owner_of;
pub use node::{NodeView, protobuf};
pub use node_wright::{NodeWrightView, PolicyView, StoredStatus, status_digest};
pub use package_pod::{
    ATTEMPT_LABEL, Container, ContainerState, PackageAnnotation, PackagePod, PodPurpose, RUN_LABEL, Trouble,
};
pub use resource_slice::ResourceSlice;
pub(crate) use strings::Interner;
pub use strings::StringMap;
pub use workload::Workload;

/// An object's name, cheap to copy.
pub type Name = Arc<str>;

/// A slim form of a Kubernetes kind.
pub trait View {
    /// The whole object.
    type Object: kube::Resource<DynamicType = ()>;

    /// Its name.
    fn name(&self) -> &str;
    /// Its resourceVersion.
    fn resource_version(&self) -> &str;
}

/// Lets kube list, get and watch a [`View`] as if it were the whole object.
#[derive(Clone, Debug)]
pub struct Slim<V> {
    meta: ObjectMeta,
    /// The slim form.
    pub view: V,
}

impl<'de, V: View + Deserialize<'de>> Deserialize<'de> for Slim<V> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        V::deserialize(deserializer).map(Self::from)
    }
}

impl<V: View> From<V> for Slim<V> {
    fn from(view: V) -> Self {
        let meta = ObjectMeta {
            name: Some(view.name().to_owned()),
            resource_version: Some(view.resource_version().to_owned()),
            ..ObjectMeta::default()
        };
        Self { meta, view }
    }
}

impl<V: View> kube::Resource for Slim<V> {
    type DynamicType = ();
    type Scope = <V::Object as kube::Resource>::Scope;

    fn kind(dynamic: &()) -> Cow<'_, str> {
        V::Object::kind(dynamic)
    }

    fn group(dynamic: &()) -> Cow<'_, str> {
        V::Object::group(dynamic)
    }

    fn version(dynamic: &()) -> Cow<'_, str> {
        V::Object::version(dynamic)
    }

    fn plural(dynamic: &()) -> Cow<'_, str> {
        V::Object::plural(dynamic)
    }

    fn meta(&self) -> &ObjectMeta {
        &self.meta
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.meta
    }
}

/// Whether one resourceVersion of a kind precedes another. They are decimal numbers without leading zeros.
pub fn is_older(version: &str, other: &str) -> bool {
    (version.len(), version) < (other.len(), other)
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Object<Spec: Default, Status: Default> {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

/// The metadata that any view reads. `managedFields`, often half of an object, is skipped.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    namespace: String,
    uid: String,
    resource_version: String,
    generation: i64,
    creation_timestamp: Option<Timestamp>,
    deletion_timestamp: Option<Timestamp>,
    labels: StringMap,
    annotations: StringMap,
    finalizers: Vec<String>,
    owner_references: Vec<Owner>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Owner {
    kind: String,
    uid: String,
    controller: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Condition {
    #[serde(rename = "type")]
    type_: String,
    status: String,
    reason: String,
    last_heartbeat_time: Option<Timestamp>,
    last_transition_time: Option<Timestamp>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn resource_versions_compare_as_numbers() {
        assert!(is_older("99", "100"));
        assert!(!is_older("100", "99"));
        assert!(!is_older("100", "100"));
    }
}
