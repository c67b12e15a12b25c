//! A NodeWright's progress on one node: the JSON of the Node's `nodeState_<name>` annotation.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Image, Package, Stage, State, is_default};
use crate::text;

/// An annotation that cannot be read. It must never be taken for "nothing installed".
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("nodeState annotation cannot be parsed: {0}")]
pub struct Error(String);

/// The packages on a node, by name and version.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct NodeState(pub BTreeMap<String, PackageStatus>);

/// How far one version of a package has come on a node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PackageStatus {
    /// The package's name.
    pub name: String,

    /// The package's version.
    pub version: String,

    /// The image's repository.
    pub image: String,

    /// The image's digest, if the package pins one.
    #[serde(rename = "containerSHA", default, skip_serializing_if = "String::is_empty")]
    pub container_sha: String,

    /// The stage that the package has reached.
    pub stage: Stage,

    /// How far that stage has come.
    pub state: State,

    /// How many attempts at that stage have failed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub restarts: i32,

    /// Whether the package's own interrupt has yet to run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub interrupt_pending: bool,
}

/// The key of a package's entry.
pub fn key(name: &str, version: &str) -> String {
    format!("{name}|{version}")
}

impl PackageStatus {
    /// The entry of a package of the spec, with no failed attempt.
    pub fn new(name: &str, package: &Package, stage: Stage, state: State) -> Self {
        Self {
            name: name.to_owned(),
            version: package.version.clone(),
            image: package.repository().to_owned(),
            container_sha: package.digest().unwrap_or_default().to_owned(),
            stage,
            state,
            ..Self::default()
        }
    }

    /// Its key in a [`NodeState`].
    pub fn key(&self) -> String {
        key(&self.name, &self.version)
    }

    /// The reference to pull for this entry, also when the spec no longer has it.
    pub fn image_reference(&self) -> String {
        let digest = Some(self.container_sha.as_str()).filter(|digest| !digest.is_empty());
        Image::reference(Image::split(&self.image).repository, &self.version, digest)
    }
}

impl NodeState {
    /// Reads an annotation's value. An empty string and `null` are errors like any other corrupt value.
    pub fn parse(json: &str) -> Result<Self, Error> {
        let state: Self = serde_json::from_str(json).map_err(|error| Error(text::safe(&error.to_string(), 200)))?;
        match state.0.iter().find(|(key, entry)| **key != entry.key()) {
            Some((key, entry)) => {
                Err(Error(format!("the entry {} describes {}", text::quoted(key), text::quoted(&entry.key()))))
            }
            None => Ok(state),
        }
    }

    /// Reads an annotation that may be absent, which means that nothing is installed.
    pub fn from_annotation(value: Option<&str>) -> Result<Self, Error> {
        value.map_or_else(|| Ok(Self::default()), Self::parse)
    }

    /// The annotation's value: compact, with sorted keys.
    pub fn to_json(&self) -> String {
        crate::compact_json(self)
    }

    /// The entry of this version of a package.
    pub fn get(&self, name: &str, version: &str) -> Option<&PackageStatus> {
        self.0.get(&key(name, version))
    }

    /// [`Self::get`], to change it.
    pub fn get_mut(&mut self, name: &str, version: &str) -> Option<&mut PackageStatus> {
        self.0.get_mut(&key(name, version))
    }

    /// Adds an entry, or replaces and returns the one with its name and version.
    pub fn insert(&mut self, entry: PackageStatus) -> Option<PackageStatus> {
        self.0.insert(entry.key(), entry)
    }

    /// Takes out the entry of this version of a package.
    pub fn remove(&mut self, name: &str, version: &str) -> Option<PackageStatus> {
        self.0.remove(&key(name, version))
    }

    /// In the order of their keys.
    pub fn entries(&self) -> impl Iterator<Item = &PackageStatus> {
        self.0.values()
    }

    /// Whether nothing is installed.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl FromIterator<PackageStatus> for NodeState {
    fn from_iter<I: IntoIterator<Item = PackageStatus>>(entries: I) -> Self {
        Self(entries.into_iter().map(|entry| (entry.key(), entry)).collect())
    }
}
