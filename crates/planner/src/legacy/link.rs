//! How a legacy object stands with its twin, and what the legacy object keeps of that.

use jiff::Timestamp;
use json_patch::Patch;
use kube::{Resource, ResourceExt};
use nodewright_types::{LegacyDeploymentPolicy, Skyhook, keys, text};

use super::{Legacy, Owner, handover::Handover, owner, ownership::is_delivered, patch::Guarded, status};

/// A policy has no status, so this annotation remembers that its present spec has had a twin.
pub(super) const TWIN_SEEN: &str = "nodewright.nvidia.com/twin-seen";

const MAX_CAUSE: usize = 800;

/// The state of the mirror for one legacy object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link<'a> {
    InSync,
    /// `delivered` is false if the legacy spec has changed since it last reached the twin.
    TwinOwnsSpec {
        delivered: bool,
    },
    Foreign {
        same_spec: bool,
    },
    TwinTerminating {
        delivered: bool,
    },
    TwinDeleted,
    CreateFailed(&'a str),
    UpdateFailed {
        cause: &'a str,
        delivered: bool,
    },
}

impl<'a> Link<'a> {
    pub(super) const CREATE_FAILED: &'static str = "CreateFailed";

    /// The state once [`super::twin::write`] has nothing more to write, or its write was refused with `failure`.
    pub fn of<L: Legacy>(legacy: &L, twin: Option<&L::Twin>, failure: Option<&'a str>) -> Self {
        let Some(twin) = twin else { return failure.map_or(Self::TwinDeleted, Self::CreateFailed) };
        let delivered = is_delivered(legacy, twin);
        match (owner(legacy, twin), failure) {
            (_, Some(cause)) => Self::UpdateFailed { cause, delivered },
            _ if twin.meta().deletion_timestamp.is_some() => Self::TwinTerminating { delivered },
            (Owner::Foreign, None) => Self::Foreign { same_spec: delivered },
            (Owner::Twin, None) => Self::TwinOwnsSpec { delivered },
            (Owner::Legacy, None) => Self::InSync,
        }
    }

    /// Whether the twin's progress is progress on the legacy object's spec.
    pub(super) fn is_delivered(self) -> bool {
        match self {
            Self::InSync => true,
            Self::TwinOwnsSpec { delivered }
            | Self::Foreign { same_spec: delivered }
            | Self::TwinTerminating { delivered }
            | Self::UpdateFailed { delivered, .. } => delivered,
            Self::TwinDeleted | Self::CreateFailed(_) => false,
        }
    }

    pub fn reason(self) -> &'static str {
        match self {
            Self::InSync => "InSync",
            Self::TwinOwnsSpec { .. } => "TwinOwnsSpec",
            Self::Foreign { .. } => "NameTaken",
            Self::TwinTerminating { .. } => "TwinTerminating",
            Self::TwinDeleted => "TwinDeleted",
            Self::CreateFailed(_) => Self::CREATE_FAILED,
            Self::UpdateFailed { .. } => "UpdateFailed",
        }
    }

    pub fn message<L: Legacy>(self, legacy: &L) -> String {
        let twin = format!("{}.{}/{}", L::Twin::plural(&()), keys::GROUP, legacy.name_any());
        match self {
            Self::InSync => format!("{twin} follows this object."),
            Self::TwinOwnsSpec { .. } => {
                format!("{twin} was edited directly, so its spec applies. Make changes there.")
            }
            Self::Foreign { .. } => {
                format!("{twin} was not made from this object and does not follow it. Make changes there.")
            }
            Self::TwinTerminating { .. } => format!("{twin} is being deleted."),
            Self::TwinDeleted => format!("{twin} was deleted. It is created again when this object's spec changes."),
            Self::CreateFailed(cause) => format!("{twin} cannot be created: {}", text::safe(cause, MAX_CAUSE)),
            Self::UpdateFailed { cause, .. } => format!("{twin} cannot be updated: {}", text::safe(cause, MAX_CAUSE)),
        }
    }
}

/// A write to the legacy object.
#[derive(Clone, Debug, PartialEq)]
pub enum Note {
    Status(Patch),
    Metadata(Patch),
}

/// A legacy kind that remembers its twin, so that a deleted twin stays deleted across restarts.
pub trait Remembering: Legacy {
    /// Whether there has been a twin since the spec last changed.
    fn had_twin(&self) -> bool;

    /// An annotation that the twin is born with.
    fn bequest(&self) -> Option<(String, String)>;

    /// The write that makes this object reflect `link`, if it does not yet.
    fn note(&self, twin: Option<&Self::Twin>, link: Link<'_>, now: Timestamp) -> Option<Note>;
}

impl Remembering for Skyhook {
    fn had_twin(&self) -> bool {
        status::mirrored(self).is_some_and(|condition| {
            condition.observed_generation == self.metadata.generation && condition.reason != Link::CREATE_FAILED
        })
    }

    fn bequest(&self) -> Option<(String, String)> {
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

    fn bequest(&self) -> Option<(String, String)> {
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
