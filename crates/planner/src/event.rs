//! Kubernetes Events: for disruptions, failures and transitions, never for a routine stage.

use nodewright_types::text;

use crate::{
    hold::{Cause, Hold},
    observed::Name,
};

/// The API server refuses a longer note.
const MAX_NOTE_BYTES: usize = 1024;

/// One Event to publish.
#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    /// What sort it is.
    pub kind: EventKind,
    /// The NodeWright that it concerns.
    pub node_wright: Name,
    /// Its message.
    pub note: String,
}

/// What the Events of one sort share.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct EventKind {
    /// The `reason` field.
    pub reason: &'static str,
    /// The `action` field.
    pub action: &'static str,
    /// Whether its type is `Warning`.
    pub is_warning: bool,
    /// Whether it is published on the Node.
    pub on_node: bool,
    /// Whether it is published on the NodeWright.
    pub on_node_wright: bool,
}

impl EventKind {
    pub(crate) const ATTEMPT_FAILED: Self = Self::on_node("Apply", "UpdateNodeState").warning();
    pub(crate) const GAVE_UP: Self = Self::on_both("State", "JobFailed").warning();
    pub(crate) const CANNOT_PULL: Self = Self::on_both("Apply", "ImagePullFailed").warning();
    pub(crate) const NO_UPGRADE_STEPS: Self = Self::on_both("NoUpgradeSteps", "Upgrade").warning();
    pub(crate) const DRAINING: Self = Self::on_node("Drain", "DrainNode");
    pub(crate) const DRAIN_TIMEOUT: Self = Self::on_both("Drain", "DrainTimeout").warning();
    pub(crate) const PROTECTED_PODS: Self = Self::on_both("Drain", "NonInterruptPodsRunning").warning();
    pub(crate) const INTERRUPTING: Self = Self::on_both("Interrupt", "InterruptNode");
    pub(crate) const BACK_IN_SERVICE: Self = Self::on_node("State", "MarkComplete");
    pub(crate) const UNFIT: Self = Self::on_both("State", "ReturnToServiceTimeout").warning();
    pub(crate) const NO_DEVICES: Self = Self::on_both("State", "NoDevices").warning();
    pub(crate) const CASUALTY: Self = Self::on_both("State", "Casualty").warning();
    pub(crate) const DRIFTED: Self = Self::on_both("Drifted", "Verify").warning();
    pub(crate) const STOPPED: Self = Self::on_node_wright("State", "RolloutStopped").warning();
    pub(crate) const TAINT_GAVE_WAY: Self = Self::on_both("Drain", "AutoTaintLifted").warning();
    pub(crate) const REAPPLYING: Self = Self::on_both("Reboot", "ResetNodeState");
    pub(crate) const TRANSITION: Self = Self::on_node_wright("State", "Transition");
    pub(crate) const DELETION_BLOCKED: Self = Self::on_node_wright("DeletionBlocked", "BlockDelete").warning();

    const fn on_both(reason: &'static str, action: &'static str) -> Self {
        Self { reason, action, is_warning: false, on_node: true, on_node_wright: true }
    }

    const fn on_node(reason: &'static str, action: &'static str) -> Self {
        Self { on_node_wright: false, ..Self::on_both(reason, action) }
    }

    const fn on_node_wright(reason: &'static str, action: &'static str) -> Self {
        Self { on_node: false, ..Self::on_both(reason, action) }
    }

    const fn warning(self) -> Self {
        Self { is_warning: true, ..self }
    }
}

impl Event {
    /// For a wait that has just begun, if it is worth one.
    pub(crate) fn for_hold(hold: &Hold, node_wright: &Name, node: &str) -> Option<Self> {
        let Cause::ProtectedPod { pod, .. } = &hold.cause else { return None };
        let note = format!("drain blocked by non-interrupt pods on node [{node}]: {pod}");
        Some(Self::new(EventKind::PROTECTED_PODS, node_wright, &note))
    }

    pub(crate) fn new(kind: EventKind, node_wright: &Name, note: &str) -> Self {
        let mut note = text::safe(note, MAX_NOTE_BYTES);
        note.truncate(note.floor_char_boundary(MAX_NOTE_BYTES));
        Self { kind, node_wright: node_wright.clone(), note }
    }
}
