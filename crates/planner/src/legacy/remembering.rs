//! What a legacy object keeps of its twin.

use jiff::Timestamp;
use json_patch::Patch;
use kube::{Resource, ResourceExt};
use nodewright_types::{LegacyDeploymentPolicy, Skyhook, keys};

use super::{handover::Handover, link::Link, metadata::TWIN_SEEN, ownership::Legacy, patch::Guarded, status};

/// A write to the legacy object.
#[derive(Clone, Debug, PartialEq)]
pub enum Note {
    /// To its status.
    Status(Patch),
    /// To its annotations.
    Metadata(Patch),
}

/// A legacy kind that remembers its twin, so that a deleted twin stays deleted across restarts.
pub trait Remembering: Legacy {
    /// Whether there has been a twin since the spec last changed.
    fn had_twin(&self) -> bool;

    /// An annotation that the twin is born with.
    fn handover(&self) -> Option<(String, String)>;

    /// The write that makes this object reflect `link`, if it does not yet.
    fn note(&self, twin: Option<&Self::Twin>, link: Link<'_>, now: Timestamp) -> Option<Note>;
}

impl Remembering for Skyhook {
    fn had_twin(&self) -> bool {
        status::mirrored(self).is_some_and(|condition| {
            condition.observed_generation == self.metadata.generation && condition.reason != Link::CREATE_FAILED
        })
    }

    fn handover(&self) -> Option<(String, String)> {
        let (uid, generation) = (self.metadata.uid.as_deref(), self.metadata.generation);
        Handover::from_status(self.status.as_ref()?, uid.unwrap_or_default(), generation.unwrap_or_default())
            .annotation()
    }

    fn note(&self, twin: Option<&Self::Twin>, link: Link<'_>, now: Timestamp) -> Option<Note> {
        let status = status::reflect(self, twin, link, now);
        if self.status.as_ref() == Some(&status) {
            return None;
        }
        let mut patch = Guarded::of(&self.metadata);
        patch.set(&["status"], status);
        patch.finish().map(Note::Status)
    }
}

impl Remembering for LegacyDeploymentPolicy {
    fn had_twin(&self) -> bool {
        self.annotations().get(TWIN_SEEN) == Some(&revision(self))
    }

    fn handover(&self) -> Option<(String, String)> {
        None
    }

    fn note(&self, twin: Option<&Self::Twin>, _: Link<'_>, _: Timestamp) -> Option<Note> {
        twin.filter(|twin| twin.metadata.deletion_timestamp.is_none())?;
        let mut annotations = self.annotations().clone();
        annotations.insert(TWIN_SEEN.to_owned(), revision(self));
        let mut patch = Guarded::of(&self.metadata);
        patch.edit("annotations", self.annotations(), &annotations);
        patch.finish().map(Note::Metadata)
    }
}

/// With the UID in it, the annotation means nothing on a copy of the object.
fn revision(policy: &LegacyDeploymentPolicy) -> String {
    format!("{}/{}", policy.uid().unwrap_or_default(), policy.metadata.generation.unwrap_or_default())
}

/// Lets a legacy object that is being deleted go: the Go operator's finalizer has nobody left to remove it.
pub fn release(legacy: &impl Resource) -> Option<Patch> {
    let others: Vec<_> = legacy.finalizers().iter().filter(|finalizer| *finalizer != keys::LEGACY_FINALIZER).collect();
    if legacy.meta().deletion_timestamp.is_none() || others.len() == legacy.finalizers().len() {
        return None;
    }
    let mut patch = Guarded::of(legacy.meta());
    patch.require(&["metadata", "finalizers"], legacy.finalizers());
    patch.set(&["metadata", "finalizers"], others);
    patch.finish()
}
