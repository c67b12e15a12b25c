//! Defaulting and validation of a DeploymentPolicy, in either group.

use json_patch::Patch;
use nodewright_types::keys::Prefix;
use nodewright_types::{DeploymentPolicySpec, LegacyDeploymentPolicy, validation};
use serde_json::json;

use super::endpoint::Subject;
use super::legacy::Reach;
use super::object::Object;
use super::{Admission, Change, Verdict, accept};

/// Only adds fields, so whatever else the user wrote stays as it was written.
pub fn defaults(object: &Object) -> Patch {
    // Validation comes next, and reports a spec that cannot be decoded.
    let Ok(written) = object.decode::<DeploymentPolicySpec>() else { return Patch::default() };
    let mut defaulted = written.clone();
    defaulted.apply_defaults();
    json_patch::diff(&json!({"spec": written}), &json!({"spec": defaulted}))
}

impl Admission {
    pub(super) async fn write_policy(&self, group: Prefix, change: Change<'_>) -> Verdict {
        let Some(edit) = change.edit(DeploymentPolicySpec::same_as)? else { return Ok(Vec::new()) };
        let mut warnings = Vec::new();
        if group == Prefix::Legacy
            && let Reach::Ignored(reason) = self.consult_twin::<LegacyDeploymentPolicy>(Subject::Policy, change).await?
        {
            warnings.push(reason);
        }
        warnings.extend(accept(validation::policy(&edit.new))?);
        Ok(warnings)
    }

    pub(super) async fn delete_policy(&self, group: Prefix, name: &str) -> Verdict {
        let mut users = Vec::new();
        let note_user = |rollout: Object| {
            if rollout.spec["deploymentPolicy"] == name {
                users.push(rollout.name().to_owned());
            }
        };
        self.lookup.each_rollout(group, note_user).await?;
        accept(validation::policy_deletion(name, &users.iter().map(String::as_str).collect::<Vec<_>>()))
    }
}
