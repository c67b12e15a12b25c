//! Kubernetes Events: for disruptions, failures and transitions, never for a routine stage.

use nodewright_types::text;

use crate::observed::Name;

/// The API server refuses a longer note.
const MAX_NOTE_BYTES: usize = 1024;

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub kind: EventKind,
    pub resource: Name,
    pub note: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct EventKind {
    pub reason: &'static str,
    pub action: &'static str,
    pub is_warning: bool,
    pub on_node: bool,
    pub on_resource: bool,
}

impl EventKind {
    pub const ATTEMPT_FAILED: Self = Self::on_node("Apply", "UpdateNodeState").warning();
    pub const GAVE_UP: Self = Self::on_both("State", "JobFailed").warning();
    pub const CANNOT_PULL: Self = Self::on_both("Apply", "ImagePullFailed").warning();
    pub const DRAINING: Self = Self::on_node("Drain", "DrainNode");
    pub const DRAIN_TIMEOUT: Self = Self::on_both("Drain", "DrainTimeout").warning();
    pub const PROTECTED_PODS: Self = Self::on_both("Drain", "NonInterruptPodsRunning").warning();
    pub const INTERRUPTING: Self = Self::on_both("Interrupt", "InterruptNode");
    pub const BACK_IN_SERVICE: Self = Self::on_node("State", "MarkComplete");
    pub const UNFIT: Self = Self::on_both("State", "ReturnToServiceTimeout").warning();
    pub const REAPPLYING: Self = Self::on_both("Reboot", "ResetNodeState");
    pub const TRANSITION: Self = Self::on_resource("State", "Transition");
    pub const DELETION_BLOCKED: Self = Self::on_resource("DeletionBlocked", "BlockDelete").warning();

    const fn on_both(reason: &'static str, action: &'static str) -> Self {
        Self { reason, action, is_warning: false, on_node: true, on_resource: true }
    }

    const fn on_node(reason: &'static str, action: &'static str) -> Self {
        Self { on_resource: false, ..Self::on_both(reason, action) }
    }

    const fn on_resource(reason: &'static str, action: &'static str) -> Self {
        Self { on_node: false, ..Self::on_both(reason, action) }
    }

    const fn warning(self) -> Self {
        Self { is_warning: true, ..self }
    }
}

impl Event {
    pub(crate) fn new(kind: EventKind, resource: &Name, note: &str) -> Self {
        let mut note = text::safe(note, MAX_NOTE_BYTES);
        note.truncate(note.floor_char_boundary(MAX_NOTE_BYTES));
        Self { kind, resource: resource.clone(), note }
    }
}
