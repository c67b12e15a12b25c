//! Which of a legacy object and its same-name twin decides the spec.

use kube::{Resource, ResourceExt};
use nodewright_types::{
    DeploymentPolicy, DeploymentPolicySpec, LegacyDeploymentPolicy, NodeWright, NodeWrightSpec, Skyhook, keys, names,
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::json;

use super::metadata::{Digests, STAMP};

/// A kind on either side of the mirror.
pub trait Specified: Resource<DynamicType = ()> + Clone + std::fmt::Debug + Serialize + DeserializeOwned {
    /// Its spec.
    type Spec: Clone + Serialize;

    /// A new object.
    fn with_spec(name: &str, spec: Self::Spec) -> Self;

    /// Its spec.
    fn spec(&self) -> &Self::Spec;

    /// Equal for specs that mean the same.
    fn fingerprint(&self) -> String;
}

/// A kind of the `skyhook.nvidia.com` group.
pub trait Legacy: Specified {
    /// The kind that it is mirrored to.
    type Twin: Specified<Spec = Self::Spec>;
}

macro_rules! mirrored {
    ($legacy:ty => $twin:ty, $spec:ty) => {
        impl Legacy for $legacy {
            type Twin = $twin;
        }
        mirrored!($legacy, $spec);
        mirrored!($twin, $spec);
    };
    ($kind:ty, $spec:ty) => {
        impl Specified for $kind {
            type Spec = $spec;

            fn with_spec(name: &str, spec: $spec) -> Self {
                Self::new(name, spec)
            }

            fn spec(&self) -> &$spec {
                &self.spec
            }

            fn fingerprint(&self) -> String {
                names::digest(&[&json!(self.spec.normalized()).to_string()])
            }
        }
    };
}

mirrored!(Skyhook => NodeWright, NodeWrightSpec);
mirrored!(LegacyDeploymentPolicy => DeploymentPolicy, DeploymentPolicySpec);

/// What the mirror last carried over. Comparing against it tells which side has changed since.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Stamp {
    /// The fingerprint of the legacy spec that last reached the twin.
    pub source: String,
    /// The fingerprint of what the twin made of it, which differs if an admission webhook rewrote it.
    pub stored: String,
    pub labels: Digests,
    pub annotations: Digests,
}

impl Stamp {
    /// `None` on a twin that the Go operator made.
    pub fn of(twin: &impl Resource) -> Option<Self> {
        serde_json::from_str(twin.annotations().get(STAMP)?).ok()
    }

    pub fn to_json(&self) -> String {
        json!(self).to_string()
    }
}

/// Where the spec is edited.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    /// On the legacy object, from which it flows to the twin.
    Legacy,
    /// On the twin, which holds a change that the legacy object does not have.
    Twin,
    /// The same-name object was not made by a mirror, and is never written.
    Foreign,
}

/// Where the spec of this pair is edited.
pub fn owner<L: Legacy>(legacy: &L, twin: &L::Twin) -> Owner {
    if twin.annotations().get(keys::MIRRORED_FROM) != legacy.meta().name.as_ref() {
        return Owner::Foreign;
    }
    if is_claimed::<L>(twin) || twin.fingerprint() == legacy.fingerprint() { Owner::Legacy } else { Owner::Twin }
}

/// Whether the mirror has noted the twin's spec as its own. Until it has, a legacy edit would leave the two differing
/// with nothing to show that they once agreed, and would never be delivered.
pub fn is_claimed<L: Legacy>(twin: &L::Twin) -> bool {
    Stamp::of(twin).is_some_and(|stamp| stamp.stored == twin.fingerprint())
}

/// Whether the twin has the legacy object's present spec, or had it and was edited from there.
pub(super) fn is_delivered<L: Legacy>(legacy: &L, twin: &L::Twin) -> bool {
    let wanted = legacy.fingerprint();
    wanted == twin.fingerprint()
        || (owner(legacy, twin) != Owner::Foreign && Stamp::of(twin).is_none_or(|stamp| stamp.source == wanted))
}
