//! Any of our four kinds, as admission reads it.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::Resource;
use nodewright_types::{NodeWright, decode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// The status, which can be large, is skipped. The spec stays JSON until a rule needs it, so that one object that
/// cannot be decoded spoils no list, and can still be corrected or deleted.
#[derive(Clone, Debug, Default, Deserialize, Resource)]
#[resource(inherit = NodeWright)]
#[serde(default)]
pub struct Object {
    pub metadata: ObjectMeta,
    pub spec: Value,
}

impl Object {
    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    pub fn decode<Spec: DeserializeOwned + Default>(&self) -> Result<Spec, decode::Error> {
        if self.spec.is_null() { Ok(Spec::default()) } else { decode::from_value(self.spec.clone()) }
    }
}
