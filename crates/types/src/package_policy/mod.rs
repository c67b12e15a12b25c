//! Which packages a writer of NodeWrights may run: the chart's `packagePolicy`.
//!
//! [`PackagePolicy::judge`] finds the changes that are not open to everyone. The caller then says what the requester
//! is granted, which may take a question to the API server. Whatever remains is refused.

mod change;
mod image;
mod pattern;
mod rule;

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::{authentication::v1::UserInfo, authorization::v1::ResourceAttributes};
use serde::Deserialize;
use serde_json::Value;

use self::{
    change::{Change, Operation},
    rule::{AllowRule, DenyEntry},
};
use crate::{NodeWrightSpec, decode, syntax, text};

/// The operator's environment variable that holds the policy, as JSON.
pub const VARIABLE: &str = "PACKAGE_POLICY";

const RBAC_GROUP: &str = "packagepolicy.nodewright.nvidia.com";
const RBAC_RESOURCE: &str = "packagerules";
const MAX_CHANGE_LENGTH: usize = 400;

/// What becomes of a change that the policy does not permit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub enum Mode {
    /// It is refused.
    #[default]
    Deny,
    /// It is admitted with a warning.
    Warn,
    /// It is admitted with an annotation in the audit log.
    Audit,
}

/// Deny entries, which bind everyone, and allow rules, of which a change needs one if there are any.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PackagePolicy {
    enabled: bool,
    /// How it is enforced.
    pub mode: Mode,
    deny: Vec<DenyEntry>,
    allow: BTreeMap<String, AllowRule>,
}

impl PackagePolicy {
    /// Reads the value of [`VARIABLE`]. `None` if it is empty or the policy is not enabled.
    pub fn parse(text: &str) -> Result<Option<Self>, decode::Error> {
        match decode::documents(text)?.as_mut_slice() {
            [] => Ok(None),
            [block] => Self::from_block(block.take()),
            _ => Err(decode::Error::Yaml("a policy is one document".to_owned())),
        }
    }

    /// Reads the block `packagePolicy` of the chart's values. `None` if it is not enabled.
    pub fn from_block(block: Value) -> Result<Option<Self>, decode::Error> {
        let policy: Self = decode::from_value(block)?;
        let invalid = |path: String, message: &str| decode::Error::Field { path, message: message.to_owned() };
        for (index, entry) in policy.deny.iter().enumerate() {
            entry.check().map_err(|message| invalid(format!("deny[{index}]"), message))?;
        }
        for (name, rule) in &policy.allow {
            let path = || format!("allow.{}", text::safe(name, 80));
            if !syntax::is_dns_label(name) {
                return Err(invalid(path(), "a rule's name has lower-case letters, digits and '-'"));
            }
            rule.check().map_err(|message| invalid(path(), message))?;
        }
        Ok(policy.enabled.then_some(policy))
    }

    /// Judges going from one spec to another. `None` is a resource that does not exist.
    pub fn judge(&self, old: Option<&NodeWrightSpec>, new: Option<&NodeWrightSpec>) -> Objections<'_> {
        Objections(change::between(old, new).iter().filter_map(|change| self.objection(change)).collect())
    }

    fn objection(&self, change: &Change) -> Option<Objection<'_>> {
        let (software, operation) = (&change.software, change.operation);
        let name = text::safe(&change.to_string(), MAX_CHANGE_LENGTH);
        let forbidden = |reason| Some(Objection { change: name.clone(), reason, unless: BTreeMap::new() });
        if operation == Operation::Remove {
            // So that what was installed before the policy can always be taken away.
            if !self.allow.values().any(|rule| rule.owns(software)) {
                return None;
            }
        } else if software.has_inline_version {
            return forbidden("its image has a tag or digest of its own");
        } else if self.deny.iter().any(|entry| entry.matches(software)) {
            return forbidden("a deny entry matches");
        } else if self.allow.is_empty() {
            return None;
        }
        let rules = self.allow.iter().filter(|(_, rule)| rule.permits(operation, software));
        let unless: BTreeMap<_, _> = rules.map(|(name, rule)| (name.as_str(), rule)).collect();
        if unless.values().any(|rule| rule.anyone) {
            return None;
        }
        Some(Objection { change: name, reason: "no allow rule permits it", unless })
    }
}

/// The changes that stand to be refused.
#[derive(Default)]
pub struct Objections<'a>(Vec<Objection<'a>>);

struct Objection<'a> {
    change: String,
    /// Why, if no rule could permit it.
    reason: &'static str,
    /// The rules, by name, of which the requester needs one.
    unless: BTreeMap<&'a str, &'a AllowRule>,
}

impl<'a> Objections<'a> {
    /// Adds those of another judgement, each once.
    pub fn add(&mut self, other: Self) {
        for objection in other.0 {
            if self.0.iter().all(|known| known.describe() != objection.describe()) {
                self.0.push(objection);
            }
        }
    }

    /// Drops what the rules that name this user among their subjects permit.
    pub fn grant_subjects(&mut self, user: &UserInfo) {
        self.0.retain(|objection| !objection.unless.values().any(|rule| rule.names(user)));
    }

    /// The rules that RBAC could still grant. Ask with [`rbac_question`], and pass each yes to [`Self::grant`].
    pub fn rbac_rules(&self) -> BTreeSet<&'a str> {
        let rules = self.0.iter().flat_map(|objection| &objection.unless);
        rules.filter(|(_, rule)| rule.rbac).map(|(name, _)| *name).collect()
    }

    /// Drops what this rule permits.
    pub fn grant(&mut self, rule: &str) {
        self.0.retain(|objection| !objection.unless.contains_key(rule));
    }

    /// Takes out the changes that a rule permits to someone, and leaves those that nobody may make.
    pub fn take_grantable(&mut self) -> Self {
        Self(self.0.extract_if(.., |objection| !objection.unless.is_empty()).collect())
    }

    /// One line that names the requester and each change. `None` if there is nothing to refuse.
    pub fn refusal(&self, requester: &str) -> Option<String> {
        let changes: Vec<_> = self.0.iter().map(Objection::describe).collect();
        let requester = text::safe(requester, MAX_CHANGE_LENGTH);
        (!changes.is_empty()).then(|| format!("package(s) not permitted for {requester}: {}", changes.join(", ")))
    }
}

impl Objection<'_> {
    fn describe(&self) -> String {
        let grant = |(name, rule): (&&str, &&AllowRule)| {
            if rule.rbac {
                format!("RBAC use on {RBAC_RESOURCE}.{RBAC_GROUP}/{name}")
            } else {
                format!("the rule {name}")
            }
        };
        let grants: Vec<_> = self.unless.iter().map(grant).collect();
        if grants.is_empty() {
            format!("{} ({})", self.change, self.reason)
        } else {
            format!("{} (needs {})", self.change, grants.join(" or "))
        }
    }
}

/// What an access review asks, to learn whether RBAC grants a rule.
pub fn rbac_question(rule: &str) -> ResourceAttributes {
    ResourceAttributes {
        group: Some(RBAC_GROUP.to_owned()),
        resource: Some(RBAC_RESOURCE.to_owned()),
        name: Some(rule.to_owned()),
        verb: Some("use".to_owned()),
        ..ResourceAttributes::default()
    }
}

/// The name by which the API server knows a ServiceAccount.
pub fn service_account_user(namespace: &str, name: &str) -> String {
    format!("system:serviceaccount:{namespace}:{name}")
}
