//! An object that the Go operator made.

use kube::core::ObjectMeta;
use nodewright_types::keys::Prefix;

/// The kinds that it made.
#[expect(missing_docs, reason = "they are Kubernetes' own")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GoObjectKind {
    Pod,
    Job,
    ConfigMap,
}

/// An object in the operator's namespace that the Go operator made.
#[derive(Clone, Debug, PartialEq)]
pub struct GoObject {
    /// Its kind.
    pub kind: GoObjectKind,
    /// Its name.
    pub name: String,
    /// Its UID.
    pub uid: String,
    /// The name of its Skyhook or NodeWright, and the label that gives it.
    pub(super) node_wright: String,
    pub(super) label: &'static str,
    pub(super) belongs_to_skyhook: bool,
    pub(super) terminating: bool,
}

impl GoObject {
    pub(super) fn new(kind: GoObjectKind, metadata: &ObjectMeta) -> Self {
        let mut labels = [Prefix::Legacy, Prefix::Current].into_iter().flat_map(|it| [it.name(), it.node_meta()]);
        let found = labels.find_map(|label| Some((label, metadata.labels.as_ref()?.get(label)?.clone())));
        let (label, node_wright) = found.unwrap_or_default();
        Self {
            kind,
            name: metadata.name.clone().unwrap_or_default(),
            uid: metadata.uid.clone().unwrap_or_default(),
            node_wright,
            label,
            belongs_to_skyhook: metadata.owner_references.iter().flatten().any(|owner| owner.kind == "Skyhook"),
            terminating: metadata.deletion_timestamp.is_some(),
        }
    }

    /// Whether it is labelled with a Skyhook.
    pub fn has_legacy_label(&self) -> bool {
        Prefix::Legacy.strip(self.label).is_some()
    }
}
