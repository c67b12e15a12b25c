//! The eight paths that the API server calls.

use std::fmt;

use nodewright_types::keys::Prefix;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Mutate,
    Validate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    /// A NodeWright, or in the legacy group a Skyhook.
    Rollout,
    Policy,
}

/// Displays as its path, without the slash.
#[derive(Clone, Copy, Debug)]
pub struct Endpoint {
    pub phase: Phase,
    pub group: Prefix,
    pub subject: Subject,
}

impl Endpoint {
    pub fn all() -> impl Iterator<Item = Self> {
        [Phase::Mutate, Phase::Validate].into_iter().flat_map(|phase| {
            (Prefix::ALL.into_iter()).flat_map(move |group| {
                [Subject::Rollout, Subject::Policy].map(|subject| Self { phase, group, subject })
            })
        })
    }
}

impl Subject {
    pub fn kind(self, group: Prefix) -> &'static str {
        match (self, group) {
            (Self::Rollout, Prefix::Current) => "NodeWright",
            (Self::Rollout, Prefix::Legacy) => "Skyhook",
            (Self::Policy, _) => "DeploymentPolicy",
        }
    }

    /// The URL path of the collection.
    pub fn path(self, group: Prefix) -> String {
        let plural = match (self, group) {
            (Self::Rollout, Prefix::Current) => "nodewrights",
            (Self::Rollout, Prefix::Legacy) => "skyhooks",
            (Self::Policy, _) => "deploymentpolicies",
        };
        format!("/apis/{}/v1alpha1/{plural}", group.group())
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let phase = match self.phase {
            Phase::Mutate => "mutate",
            Phase::Validate => "validate",
        };
        let group = self.group.group().replace('.', "-");
        write!(formatter, "{phase}-{group}-v1alpha1-{}", self.subject.kind(self.group).to_lowercase())
    }
}
