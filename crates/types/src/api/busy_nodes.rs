//! How nodes that run protected pods get their turn.

use jiff::SignedDuration;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::duration::GoDuration;

/// How nodes that run protected pods get their turn.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct BusyNodes {
    /// A count, or a percentage such as `100%`, of nodes (or domains) that may be cordoned beyond the budget while
    /// protected pods run on every one of their nodes. They lose no capacity, so they hold no slot and do not count
    /// towards `MAX_UNAVAILABLE`. One that falls idle takes a slot, or else is uncordoned and goes first next time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue: Option<IntOrString>,

    /// This long after the change was made, such as `168h`, protected pods are evicted like any other, within the
    /// budget. Unset means never.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub evict_after: Option<GoDuration>,

    /// This long before that, each such pod gets an event and the annotation `nodewright.nvidia.com/evict-at`. A pod
    /// that starts later still gets the whole notice.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub notice: Option<GoDuration>,
}

impl BusyNodes {
    /// The queue's size, and whether that is a percentage. `None` if it is unset or malformed.
    pub fn queue(&self) -> Option<(usize, bool)> {
        match self.queue.as_ref()? {
            IntOrString::Int(count) => Some((usize::try_from(*count).ok()?, false)),
            IntOrString::String(text) => match text.strip_suffix('%') {
                Some(percent) => Some((percent.parse().ok().filter(|percent| *percent <= 100)?, true)),
                None => Some((text.parse().ok()?, false)),
            },
        }
    }

    /// `None` is never.
    pub fn evict_after(&self) -> Option<SignedDuration> {
        self.evict_after.as_ref().and_then(GoDuration::positive)
    }

    /// `None` gives none.
    pub fn notice(&self) -> Option<SignedDuration> {
        self.notice.as_ref().and_then(GoDuration::positive)
    }
}
