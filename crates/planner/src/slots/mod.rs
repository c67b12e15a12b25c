//! Which nodes may be worked on now. Every path to a node goes through a grant made here.

mod allocate;
pub(crate) mod batches;
pub(crate) mod census;
pub(crate) mod domains;
mod fleet;
pub(crate) mod recount;

use std::fmt;

use jiff::Timestamp;

pub use batches::reset_batch;

use crate::observed::Name;

/// Why a node that wants a slot has none.
#[derive(Clone, Debug, PartialEq)]
pub enum Wait {
    /// The operator has yet to list the pods that it must not disturb.
    ProtectedPodsUnknown,
    /// A node of its domain runs a protected pod.
    ProtectedPod {
        node: Name,
        pod: Name,
    },
    /// A node of its domain waits for an earlier NodeWright.
    MateHeld {
        node: Name,
        by: Name,
    },
    /// A node of its domain has a taint that is not tolerated.
    MateTainted {
        node: Name,
        taint: Name,
    },
    Window {
        opens: Option<Timestamp>,
    },
    Budget {
        compartment: Name,
        ceiling: usize,
    },
    /// The batch before it has yet to finish.
    Batch {
        compartment: Name,
    },
    /// Too many batches failed.
    Stopped {
        compartment: Name,
    },
    MaxUnavailable {
        limit: usize,
    },
    DomainTooLarge {
        domain: Name,
        size: usize,
        limit: usize,
    },
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ProtectedPodsUnknown => write!(f, "the pods that match podNonInterruptLabels are not listed yet"),
            Self::ProtectedPod { node, pod } => write!(f, "protected pod {pod} runs on {node}"),
            Self::MateHeld { node, by } => write!(f, "{node}, in the same domain, waits for NodeWright {by}"),
            Self::MateTainted { node, taint } => write!(f, "{node}, in the same domain, has the taint {taint}"),
            Self::Window { opens: Some(opens) } => write!(f, "the next maintenance window opens at {opens}"),
            Self::Window { opens: None } => write!(f, "no maintenance window ever opens"),
            Self::Budget { compartment, ceiling } => {
                write!(f, "compartment {compartment} has no free slot (its budget is {ceiling})")
            }
            Self::Batch { compartment } => write!(f, "compartment {compartment} has yet to finish its current batch"),
            Self::Stopped { compartment } => {
                write!(f, "compartment {compartment} stopped after too many failed batches")
            }
            Self::MaxUnavailable { limit } => write!(f, "MAX_UNAVAILABLE allows only {limit} node(s) to be out"),
            Self::DomainTooLarge { domain, size, limit } => {
                write!(f, "domain {domain} needs {size} nodes out at once, but MAX_UNAVAILABLE allows only {limit}")
            }
        }
    }
}
