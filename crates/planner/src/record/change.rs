//! A change to a host, and how it went wrong.

use jiff::Timestamp;

use super::format::stored;

stored! {
    /// From a node's first stage until the watch after its last has ended.
    Change {
        /// When the first stage began.
        pub since: Timestamp,
        /// The revision of the work.
        pub revision: i64,
        /// Whether it took a serving node out.
        pub disrupts: bool,
        /// Whether the node has been unwell since before the change, or since its failure was excused.
        pub excused: bool,
        /// When the host came back from its latest reboot.
        pub booted_at: Option<Timestamp>,
        /// Until when the node may stay NotReady, after an interrupt of ours.
        pub settles_by: Option<Timestamp>,
        /// Set once the work has ended.
        pub watched_until: Option<Timestamp>,
        /// Whether the outage goes on for later NodeWrights, so that the node still counts against the budget.
        pub shared: bool,
    }
}

stored! {
    /// A node that failed, or went down, under a change.
    Casualty {
        /// When it was found.
        pub since: Timestamp,
        /// The revision of the work. A later one excuses it.
        pub revision: i64,
        /// Whether it counts even against the default budget.
        pub disrupts: bool,
        /// What became of the host. Empty if a run or a verification tells the story.
        pub ailment: String,
    }
}
