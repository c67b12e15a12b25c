//! How a legacy object stands with its twin.

use kube::{Resource, ResourceExt};
use nodewright_types::{keys, text};

use super::ownership::{Legacy, Owner, is_delivered, owner};

const MAX_CAUSE: usize = 800;

/// The state of the mirror for one legacy object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "`message` describes each, in the words that users read")]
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

    /// Of the `Mirrored` condition.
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

    /// Of that condition.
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
