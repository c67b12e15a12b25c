//! The entries of a policy: what each matches, and who may use it.

use k8s_openapi::api::authentication::v1::UserInfo;
use serde::Deserialize;

use super::{
    change::{Operation, Software},
    image::ImageName,
    pattern::Patterns,
    service_account_user,
};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DenyEntry {
    registries: Patterns,
    images: Patterns,
    versions: Patterns,
    shas: Vec<Digest>,
}

impl DenyEntry {
    pub fn check(&self) -> Result<(), &'static str> {
        if self.registries.is_empty() && self.images.is_empty() && self.is_by_name_alone() {
            return Err("set registries, images, versions or shas");
        }
        Ok(())
    }

    pub fn matches(&self, software: &Software) -> bool {
        let is_named = |image| has_name(&self.registries, &self.images, image);
        (is_named(&software.image) && has_version(&self.versions, &self.shas, software))
            || (self.is_by_name_alone() && software.agent.as_ref().is_some_and(is_named))
    }

    fn is_by_name_alone(&self) -> bool {
        self.versions.is_empty() && self.shas.is_empty()
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct AllowRule {
    pub anyone: bool,
    pub rbac: bool,
    subjects: Vec<Subject>,
    registries: Patterns,
    images: Patterns,
    versions: Patterns,
    shas: Vec<Digest>,
    /// `None` is all of them.
    operations: Option<Vec<Operation>>,
    agent_images: Patterns,
    require_digest: bool,
}

impl AllowRule {
    pub fn check(&self) -> Result<(), &'static str> {
        if self.registries.is_empty() && self.images.is_empty() {
            return Err("set registries or images");
        }
        match (self.anyone, self.rbac || !self.subjects.is_empty()) {
            (false, false) => Err("it is granted to nobody: set anyone, subjects or rbac"),
            (true, true) => Err("anyone cannot be combined with subjects or rbac"),
            _ => self.subjects.iter().try_for_each(Subject::check),
        }
    }

    /// By name alone, so that narrowing a rule's versions does not hand the older ones to everyone.
    pub fn owns(&self, software: &Software) -> bool {
        has_name(&self.registries, &self.images, &software.image)
    }

    pub fn permits(&self, operation: Operation, software: &Software) -> bool {
        let may_run = || {
            has_version(&self.versions, &self.shas, software)
                && (software.digest.is_some() || !self.require_digest)
                && software.agent.as_ref().is_none_or(|agent| self.agent_images.any_matches(&agent.reference))
        };
        self.owns(software)
            && self.operations.as_ref().is_none_or(|operations| operations.contains(&operation))
            && (operation == Operation::Remove || may_run())
    }

    pub fn names(&self, user: &UserInfo) -> bool {
        self.subjects.iter().any(|subject| subject.is(user))
    }
}

fn has_name(registries: &Patterns, images: &Patterns, image: &ImageName) -> bool {
    registries.accept(&image.host) && images.accept(&image.repository)
}

fn has_version(versions: &Patterns, shas: &[Digest], software: &Software) -> bool {
    versions.accept(&software.version)
        && (shas.is_empty() || shas.iter().any(|sha| software.digest.as_ref() == Some(&sha.0)))
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
struct Digest(String);

impl TryFrom<String> for Digest {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let is_hex = |hex: &str| hex.len() == 64 && hex.bytes().all(|it| matches!(it, b'0'..=b'9' | b'a'..=b'f'));
        let is_valid = text.strip_prefix("sha256:").is_some_and(is_hex);
        is_valid.then_some(Self(text)).ok_or("a digest is sha256: and 64 lower-case hexadecimal digits")
    }
}

/// As in a RoleBinding.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Subject {
    kind: SubjectKind,
    name: String,
    #[serde(default)]
    namespace: String,
    #[serde(default, rename = "apiGroup")]
    _api_group: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
enum SubjectKind {
    User,
    Group,
    ServiceAccount,
}

impl Subject {
    fn check(&self) -> Result<(), &'static str> {
        if self.name.is_empty() {
            return Err("a subject needs a name");
        }
        if (self.kind == SubjectKind::ServiceAccount) == self.namespace.is_empty() {
            return Err("a ServiceAccount needs a namespace, and a User or Group has none");
        }
        Ok(())
    }

    fn is(&self, user: &UserInfo) -> bool {
        match self.kind {
            SubjectKind::User => user.username.as_ref() == Some(&self.name),
            SubjectKind::Group => user.groups.iter().flatten().any(|group| *group == self.name),
            SubjectKind::ServiceAccount => user.username == Some(service_account_user(&self.namespace, &self.name)),
        }
    }
}
