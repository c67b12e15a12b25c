//! The keys of `modes` in `config.json`: five stages, each with a check.

use std::fmt;
use std::str::FromStr;

use anyhow::{Error, anyhow};
use serde::{Deserialize, Deserializer};

/// A stage that runs steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Apply,
    Upgrade,
    Config,
    PostInterrupt,
    Uninstall,
}

impl Stage {
    pub const ALL: [Self; 5] = [Self::Apply, Self::Upgrade, Self::Config, Self::PostInterrupt, Self::Uninstall];

    fn name(self) -> &'static str {
        match self {
            Self::Apply => "apply",
            Self::Upgrade => "upgrade",
            Self::Config => "config",
            Self::PostInterrupt => "post-interrupt",
            Self::Uninstall => "uninstall",
        }
    }
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Stage {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Self::ALL
            .into_iter()
            .find(|stage| stage.name() == text)
            .ok_or_else(|| anyhow!("unknown stage {text:?}: expected one of {}", Self::ALL.map(Self::name).join(", ")))
    }
}

/// A stage's work, or the check of that work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mode {
    Work(Stage),
    Check(Stage),
}

impl Mode {
    pub fn stage(self) -> Stage {
        let (Self::Work(stage) | Self::Check(stage)) = self;
        stage
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Work(stage) => write!(f, "{stage}"),
            Self::Check(stage) => write!(f, "{stage}-check"),
        }
    }
}

impl FromStr for Mode {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match text.strip_suffix("-check") {
            Some(stage) => stage.parse().map(Self::Check),
            None => text.parse().map(Self::Work),
        }
        .map_err(|_| {
            let stages = Stage::ALL.map(Stage::name).join(", ");
            anyhow!("unknown mode {text:?}: expected one of {stages}, with or without -check")
        })
    }
}

impl<'de> Deserialize<'de> for Mode {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}
