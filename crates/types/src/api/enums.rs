//! The API's closed sets of words.

use std::{borrow::Cow, fmt, str::FromStr};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::text;

/// A word that is not in the set.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{} is not one of {}", text::quoted(.found), .expected.join(", "))]
pub struct UnknownValue {
    found: String,
    expected: &'static [&'static str],
}

macro_rules! words {
    ($(#[$meta:meta])* $name:ident { $($(#[$variant_meta:meta])* $variant:ident = $word:literal,)+ }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub enum $name {
            $($(#[$variant_meta])* #[serde(rename = $word)] $variant,)+
        }

        impl $name {
            /// Every word, in order.
            pub const ALL: [Self; [$($word),+].len()] = [$(Self::$variant),+];

            /// The word as the API spells it.
            pub const fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $word,)+
                }
            }
        }

        impl FromStr for $name {
            type Err = UnknownValue;

            fn from_str(word: &str) -> Result<Self, UnknownValue> {
                match word {
                    $($word => Ok(Self::$variant),)+
                    _ => Err(UnknownValue { found: word.to_owned(), expected: &[$($word),+] }),
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.as_str())
            }
        }

        impl JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!({"type": "string", "enum": [$($word),+]})
            }
        }
    };
}

words! {
    /// Where a NodeWright stands, as a whole or on one node.
    Status {
        /// Nothing is left to do.
        Complete = "complete",
        /// Something that a person must change keeps the work from starting.
        Blocked = "blocked",
        /// Its turn has not come.
        Waiting = "waiting",
        /// The `disable` annotation is set.
        Disabled = "disabled",
        /// The `pause` annotation is set.
        Paused = "paused",
        /// Work is under way.
        InProgress = "in_progress",
        /// Work has failed or timed out.
        Erroring = "erroring",
        /// Also what any unrecognised word in a stored status decodes to.
        #[default]
        #[serde(other)]
        Unknown = "unknown",
    }
}

words! {
    /// A step in a package's life on a node.
    Stage {
        /// Removes the package.
        Uninstall = "uninstall",
        /// Interrupts the node after the removal.
        UninstallInterrupt = "uninstall-interrupt",
        /// Moves from a lower version.
        Upgrade = "upgrade",
        /// Installs the package.
        #[default]
        Apply = "apply",
        /// Applies its `configMap`.
        Config = "config",
        /// Reboots the node or restarts services.
        Interrupt = "interrupt",
        /// Runs once the interrupt is over.
        PostInterrupt = "post-interrupt",
    }
}

impl Stage {
    /// The stages that `skipChecks` may list.
    pub const SKIPPABLE_CHECKS: [Self; 4] = [Self::Apply, Self::Upgrade, Self::Config, Self::PostInterrupt];

    /// Whether the stage interrupts the node instead of running the package's steps.
    pub const fn is_interrupt(self) -> bool {
        matches!(self, Self::Interrupt | Self::UninstallInterrupt)
    }

    /// Whether the stage is part of removing the package.
    pub const fn is_uninstall(self) -> bool {
        matches!(self, Self::Uninstall | Self::UninstallInterrupt)
    }
}

words! {
    /// How far a stage has come.
    State {
        /// It has begun.
        InProgress = "in_progress",
        /// It has passed.
        Complete = "complete",
        /// An attempt has failed.
        Erroring = "erroring",
        /// Another package's interrupt stands in for this one's.
        Skipped = "skipped",
        /// Nothing is known of it.
        #[default]
        Unknown = "unknown",
    }
}

words! {
    /// What an interrupt does, ordered from least to most disruptive.
    InterruptType {
        /// Only drains.
        #[default]
        Noop = "noop",
        /// Restarts the listed systemd units.
        Service = "service",
        /// Reloads the sysctl settings.
        RestartAllServices = "restartAllServices",
        /// Reboots the host.
        Reboot = "reboot",
    }
}

words! {
    /// How a NodeWright holds back the ones after it.
    Sequencing {
        /// On each node, until it is complete there.
        #[default]
        Node = "node",
        /// On every node, until it is complete everywhere.
        All = "all",
    }
}
