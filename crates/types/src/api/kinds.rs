//! The four kinds. Both API groups share one spec and one status type.

use k8s_openapi::{ClusterResourceScope, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use serde::{Deserialize, Serialize, Serializer, ser::SerializeMap};

use super::{DeploymentPolicySpec, NodeWrightSpec, NodeWrightStatus};
use crate::keys::{self, Prefix};

macro_rules! kind {
    ($(#[$meta:meta])* $name:ident, $group:literal, $kind:literal, $plural:literal, $spec:ty $(, $status:ident)?) => {
        $(#[$meta])*
        #[derive(Clone, Debug, Default, PartialEq, Deserialize)]
        #[serde(default)]
        pub struct $name {
            /// The standard object metadata.
            pub metadata: ObjectMeta,
            /// What the user asks for.
            pub spec: $spec,
            $(
                /// What the operator reports.
                pub $status: Option<NodeWrightStatus>,
            )?
        }

        impl $name {
            /// An object with only a name and a spec.
            pub fn new(name: &str, spec: $spec) -> Self {
                let metadata = ObjectMeta { name: Some(name.to_owned()), ..ObjectMeta::default() };
                Self { metadata, spec, $($status: None,)? }
            }

            /// `metadata.name`, or empty.
            pub fn name(&self) -> &str {
                self.metadata.name.as_deref().unwrap_or_default()
            }
        }

        impl k8s_openapi::Resource for $name {
            const API_VERSION: &'static str = concat!($group, "/v1alpha1");
            const GROUP: &'static str = $group;
            const KIND: &'static str = $kind;
            const VERSION: &'static str = "v1alpha1";
            const URL_PATH_SEGMENT: &'static str = $plural;
            type Scope = ClusterResourceScope;
        }

        impl k8s_openapi::Metadata for $name {
            type Ty = ObjectMeta;

            fn metadata(&self) -> &ObjectMeta {
                &self.metadata
            }

            fn metadata_mut(&mut self) -> &mut ObjectMeta {
                &mut self.metadata
            }
        }

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                let mut object = serializer.serialize_map(None)?;
                object.serialize_entry("apiVersion", <Self as k8s_openapi::Resource>::API_VERSION)?;
                object.serialize_entry("kind", $kind)?;
                object.serialize_entry("metadata", &self.metadata)?;
                object.serialize_entry("spec", &self.spec)?;
                $(if let Some(status) = &self.$status {
                    object.serialize_entry("status", status)?;
                })?
                object.end()
            }
        }
    };
}

kind! {
    /// Packages to roll out over a set of nodes.
    NodeWright, "nodewright.nvidia.com", "NodeWright", "nodewrights", NodeWrightSpec, status
}

kind! {
    /// The former name of [`NodeWright`]: a front for the NodeWright of the same name.
    Skyhook, "skyhook.nvidia.com", "Skyhook", "skyhooks", NodeWrightSpec, status
}

kind! {
    /// How fast the NodeWrights that name it roll out.
    DeploymentPolicy, "nodewright.nvidia.com", "DeploymentPolicy", "deploymentpolicies", DeploymentPolicySpec
}

kind! {
    /// A [`DeploymentPolicy`] in the `skyhook.nvidia.com` group.
    LegacyDeploymentPolicy, "skyhook.nvidia.com", "DeploymentPolicy", "deploymentpolicies", DeploymentPolicySpec
}

macro_rules! switches {
    ($name:ident, $prefix:expr) => {
        impl $name {
            /// Whether its group's `pause` annotation is exactly `true`.
            pub fn is_paused(&self) -> bool {
                keys::is_true(self.metadata.annotations.as_ref(), $prefix.pause())
            }

            /// Whether its group's `disable` annotation is exactly `true`.
            pub fn is_disabled(&self) -> bool {
                keys::is_true(self.metadata.annotations.as_ref(), $prefix.disable())
            }
        }
    };
}

switches!(NodeWright, Prefix::Current);
switches!(Skyhook, Prefix::Legacy);
