//! Every label, annotation, taint, finalizer and Node condition key, under both prefixes.

use std::collections::BTreeMap;

/// Our API group.
pub const GROUP: &str = "nodewright.nvidia.com";
/// The API group of the Skyhook.
pub const LEGACY_GROUP: &str = "skyhook.nvidia.com";

/// The longest name of a NodeWright: `drainBlocked_<name>` must fit in the 63 characters of a key.
pub const MAX_RESOURCE_NAME: usize = 50;

/// The only value that turns a switch such as [`PAUSE`] or [`IGNORE`] on.
pub const TRUE: &str = "true";
/// The value of the [`INTERRUPT`] label.
pub const INTERRUPT_VALUE: &str = "True";

/// Keeps a NodeWright until its nodes are cleaned up.
pub const FINALIZER: &str = "nodewright.nvidia.com/nodewright";
/// The same, on a Skyhook.
pub const LEGACY_FINALIZER: &str = "skyhook.nvidia.com/skyhook";

/// The default taint of a node that is not yet set up.
pub const RUNTIME_REQUIRED_TAINT: &str = "nodewright.nvidia.com=runtime-required:NoSchedule";
/// Its former name.
pub const LEGACY_RUNTIME_REQUIRED_TAINT: &str = "skyhook.nvidia.com=runtime-required:NoSchedule";
/// Kubernetes' taint of a cordoned node.
pub const UNSCHEDULABLE_TAINT: &str = "node.kubernetes.io/unschedulable";
/// Kubernetes' taint of a node that reports it is not Ready.
pub const NOT_READY_TAINT: &str = "node.kubernetes.io/not-ready";
/// Kubernetes' taint of a node whose kubelet is silent.
pub const UNREACHABLE_TAINT: &str = "node.kubernetes.io/unreachable";

/// The reason of the lifecycle conditions that we set on a Node, such as `MaintenanceInProgress`.
pub const MAINTENANCE_REASON: &str = "NodeWright";

/// The annotation of a static pod's mirror.
pub const MIRROR_POD: &str = "kubernetes.io/config.mirror";

/// What follows the prefix in the annotation that marks a node as tainted once.
pub const AUTO_TAINT_STEM: &str = "autoTaint_";

/// Whether a map of labels or annotations has `key` set to exactly [`TRUE`].
pub fn is_true(map: Option<&BTreeMap<String, String>>, key: &str) -> bool {
    map.and_then(|map| map.get(key)).is_some_and(|value| value == TRUE)
}

/// Which API group's name a key starts with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Prefix {
    /// [`GROUP`].
    #[default]
    Current,
    /// [`LEGACY_GROUP`].
    Legacy,
}

impl Prefix {
    /// Both, the current one first.
    pub const ALL: [Self; 2] = [Self::Current, Self::Legacy];

    /// The group's name.
    pub const fn group(self) -> &'static str {
        match self {
            Self::Current => GROUP,
            Self::Legacy => LEGACY_GROUP,
        }
    }

    /// The group and a slash.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Current => "nodewright.nvidia.com/",
            Self::Legacy => "skyhook.nvidia.com/",
        }
    }

    /// The key with this suffix.
    pub fn key(self, suffix: &str) -> String {
        [self.as_str(), suffix].concat()
    }

    /// The rest of a key that has this prefix.
    pub fn strip(self, key: &str) -> Option<&str> {
        key.strip_prefix(self.as_str())
    }

    /// The prefix of a key that has either, and the rest of it.
    pub fn split(key: &str) -> Option<(Self, &str)> {
        Self::ALL.into_iter().find_map(|prefix| Some((prefix, prefix.strip(key)?)))
    }

    /// The Node annotation that says that this taint was put on once.
    pub fn auto_taint(self, taint_key: &str) -> String {
        [self.as_str(), AUTO_TAINT_STEM, taint_key].concat()
    }
}

/// [`Prefix::auto_taint`] under the current prefix.
pub fn auto_taint(taint_key: &str) -> String {
    Prefix::Current.auto_taint(taint_key)
}

macro_rules! fixed_keys {
    ($($(#[$doc:meta])* $constant:ident, $method:ident = $suffix:literal;)+) => {
        $($(#[$doc])* pub const $constant: &str = concat!("nodewright.nvidia.com/", $suffix);)+

        /// The same keys under `skyhook.nvidia.com/`.
        pub mod legacy {
            $($(#[$doc])* pub const $constant: &str = concat!("skyhook.nvidia.com/", $suffix);)+
        }

        impl Prefix {
            $($(#[$doc])* pub const fn $method(self) -> &'static str {
                match self {
                    Self::Current => $constant,
                    Self::Legacy => legacy::$constant,
                }
            })+
        }
    };
}

fixed_keys! {
    /// NodeWright annotation, by the user: start no work, and hold back later NodeWrights.
    PAUSE, pause = "pause";
    /// NodeWright annotation, by the user: start no work, and let later NodeWrights pass.
    DISABLE, disable = "disable";
    /// NodeWright annotation: the version of the operator that first saw it.
    VERSION, version = "version";
    /// Annotation of a twin: the name of the legacy object that it was made from.
    MIRRORED_FROM, mirrored_from = "mirrored-from";
    /// Annotation of a twin that the Go operator made: the generation that it copied.
    MIRRORED_GENERATION, mirrored_generation = "mirrored-generation";
    /// NodeWright annotation: when its legacy state was first found.
    LEGACY_MIGRATED_AT, legacy_migrated_at = "legacy-migrated-at";

    /// NodeWright annotation: its stop, the Nodes that it lost, and when its change was made.
    CHECKPOINT, checkpoint = "checkpoint";
    /// NodeWright annotation, by the user: any new value lifts a stop and forgets the Nodes that were lost.
    RESUMED_AT, resumed_at = "resumed-at";
    /// Annotation of a protected pod: when it may be evicted.
    EVICT_AT, evict_at = "evict-at";

    /// Node label, by the user: leave the node out of every NodeWright.
    IGNORE, ignore = "ignore";
    /// Node label: its status across all NodeWrights.
    STATUS, status = "status";
    /// Node label: it has been complete at least once.
    BOOTSTRAPPED, bootstrapped = "bootstrapped";
    /// Node annotation: when it first was.
    BOOTSTRAPPED_AT, bootstrapped_at = "bootstrappedAt";
    /// Node annotation: `runtimeRequiredCordonAfter` cordoned it.
    RUNTIME_REQUIRED_CORDON, runtime_required_cordon = "runtimeRequiredCordon";

    /// Pod and ConfigMap label: the NodeWright.
    NAME, name = "name";
    /// Pod label (`<name>-<version>`) and annotation (JSON): the package.
    PACKAGE, package = "package";
    /// Pod label: the stage.
    STAGE, stage = "stage";
    /// Pod label: the node.
    NODE, node = "node";
    /// Pod label: the NodeWright's generation.
    GENERATION, generation = "generation";
    /// Pod label: it runs an interrupt.
    INTERRUPT, interrupt = "interrupt";
    /// Pod annotation: the run's resource ID.
    RESOURCE_ID, resource_id = "resource-id";
    /// Label of the Go operator's per-node ConfigMaps: the NodeWright.
    NODE_META, node_meta = "skyhook-node-meta";
    /// Annotation of the Go operator's per-node ConfigMaps: the node.
    NODE_NAME, node_name = "Node.name";
    /// ConfigMap annotation: the package's name.
    PACKAGE_NAME, package_name = "Package.Name";
    /// ConfigMap annotation: the package's version.
    PACKAGE_VERSION, package_version = "Package.Version";

    /// Label of the webhook configurations that get our CA.
    WEBHOOK_CONFIG, webhook_config = "webhook-config";
}

macro_rules! node_keys {
    ($($(#[$doc:meta])* $variant:ident, $function:ident = $stem:literal;)+) => {
        /// A key that a Node has once for each NodeWright.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum NodeKey {
            $($(#[$doc])* $variant,)+
        }

        impl NodeKey {
            /// Every such key.
            pub const ALL: [Self; [$($stem),+].len()] = [$(Self::$variant),+];

            const fn stem(self) -> &'static str {
                match self {
                    $(Self::$variant => $stem,)+
                }
            }
        }

        $($(#[$doc])* pub fn $function(resource: &str) -> String {
            NodeKey::$variant.key(Prefix::Current, resource)
        })+
    };
}

node_keys! {
    /// Annotation: the progress of each package.
    NodeState, node_state = "nodeState_";
    /// Annotation and label: the node's status.
    Status, status = "status_";
    /// Annotation: the version of the operator that first saw the node.
    Version, version = "version_";
    /// Annotation: this NodeWright holds the cordon.
    Cordon, cordon = "cordon_";
    /// Annotation: when the drain began.
    DrainStart, drain_start = "drainStart_";
    /// Annotation: the pods that block the drain.
    DrainBlocked, drain_blocked = "drainBlocked_";
    /// Annotation: the slot, runs, applied config and boot ID.
    Record, record = "record_";
    /// Annotation: the last few changes to the host.
    History, history = "history_";
    /// Annotation, by the user: run the packages' `verify` checks now. The operator removes it when it has seen it.
    Verify, verify = "verify_";
}

impl NodeKey {
    /// The key for the NodeWright named `resource`.
    pub fn key(self, prefix: Prefix, resource: &str) -> String {
        [prefix.as_str(), self.stem(), resource].concat()
    }

    /// Splits such a key into its prefix, its kind and the NodeWright's name.
    pub fn parse(key: &str) -> Option<(Prefix, Self, &str)> {
        let (prefix, rest) = Prefix::split(key)?;
        Self::ALL.into_iter().find_map(|kind| Some((prefix, kind, rest.strip_prefix(kind.stem())?)))
    }
}

/// A condition that a Node has once for each NodeWright.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum NodeCondition {
    /// The node is not complete.
    NotReady,
    /// Work on the node has failed.
    Erroring,
}

impl NodeCondition {
    /// Both.
    pub const ALL: [Self; 2] = [Self::NotReady, Self::Erroring];

    const fn ending(self) -> &'static str {
        match self {
            Self::NotReady => "/NotReady",
            Self::Erroring => "/Erroring",
        }
    }

    /// The condition's type.
    pub fn key(self, prefix: Prefix, resource: &str) -> String {
        [prefix.as_str(), resource, self.ending()].concat()
    }

    /// Splits such a type into its prefix, its kind and the NodeWright's name.
    pub fn parse(type_: &str) -> Option<(Prefix, Self, &str)> {
        let (prefix, rest) = Prefix::split(type_)?;
        Self::ALL.into_iter().find_map(|kind| Some((prefix, kind, rest.strip_suffix(kind.ending())?)))
    }
}
