//! Holds writes of NodeWrights and Skyhooks to the package policy.
//!
//! The mirror writes as the operator, on behalf of someone else. So a person is judged for all that their write lets
//! the mirror do, and the mirror then needs no grant, but is still bound by what nobody may run.

use futures::future::try_join_all;
use k8s_openapi::api::authentication::v1::UserInfo;
use kube::ResourceExt;
use kube::core::admission::AdmissionRequest;
use nodewright_planner::legacy::STAMP;
use nodewright_types::NodeWrightSpec;
use nodewright_types::keys::{self, Prefix};
use nodewright_types::package_policy::{Mode, Objections, PackagePolicy};

use super::endpoint::Subject;
use super::object::Object;
use super::{Admission, Denial};

/// The package policy, and who the operator is.
#[derive(Clone, Debug)]
pub struct PackageRules {
    pub policy: PackagePolicy,
    /// The user names of the operator's ServiceAccount and of the hook that cleans up after it.
    pub own_users: Vec<String>,
}

impl Admission {
    /// What the policy has against a request, and what is to be done about it.
    pub(super) async fn judge_packages(
        &self,
        group: Prefix,
        request: &AdmissionRequest<Object>,
    ) -> Result<Option<(Mode, String)>, Denial> {
        let Some(PackageRules { policy, own_users }) = &self.packages else { return Ok(None) };
        let user = request.user_info.username.clone().unwrap_or_default();
        let is_own = own_users.contains(&user);
        let old = request.old_object.as_ref();
        let mut objections = match (&request.object, group) {
            // Deleting a Skyhook leaves its NodeWright.
            (None, _) if is_own || group == Prefix::Legacy => return Ok(None),
            (None, _) => policy.judge(spec(old).as_ref(), None),
            (Some(new), Prefix::Legacy) => self.skyhook_objections(policy, old, new).await?,
            (Some(new), Prefix::Current) => self.node_wright_objections(policy, old, new, is_own).await?,
        };
        self.grant(&mut objections, &request.user_info).await?;
        Ok(objections.refusal(&user).map(|refusal| (policy.mode, refusal)))
    }

    async fn skyhook_objections<'a>(
        &self,
        policy: &'a PackagePolicy,
        old: Option<&Object>,
        new: &Object,
    ) -> Result<Objections<'a>, Denial> {
        if keeps_spec(old, new) {
            return Ok(Objections::default());
        }
        let wanted = new.decode()?;
        let mut objections = policy.judge(spec(old).as_ref(), Some(&wanted));
        // The mirror may write it over the twin, or make a deleted twin anew.
        let twin = self.lookup.get(Subject::Rollout, Prefix::Current, new.name()).await?;
        objections.add(policy.judge(spec(twin.as_ref()).as_ref(), Some(&wanted)));
        Ok(objections)
    }

    async fn node_wright_objections<'a>(
        &self,
        policy: &'a PackagePolicy,
        old: Option<&Object>,
        new: &Object,
        is_own: bool,
    ) -> Result<Objections<'a>, Denial> {
        let relinks = !is_own && old.map(link).unwrap_or_default() != link(new) && link(new) != [None; 2];
        if keeps_spec(old, new) && !relinks {
            return Ok(Objections::default());
        }
        let wanted = new.decode()?;
        let mut objections = policy.judge(spec(old).as_ref(), Some(&wanted));
        if (is_own || relinks)
            && let Some(skyhook) = spec(self.lookup.get(Subject::Rollout, Prefix::Legacy, new.name()).await?.as_ref())
        {
            if relinks {
                objections.add(policy.judge(Some(&wanted), Some(&skyhook)));
            } else if skyhook.same_as(&wanted) {
                objections.take_grantable();
            }
        }
        Ok(objections)
    }

    async fn grant(&self, objections: &mut Objections<'_>, user: &UserInfo) -> Result<(), Denial> {
        objections.grant_subjects(user);
        let rules = objections.rbac_rules();
        let answers = try_join_all(rules.iter().map(|rule| self.lookup.may_use(user, rule))).await?;
        for (rule, _) in rules.into_iter().zip(answers).filter(|(_, is_granted)| *is_granted) {
            objections.grant(rule);
        }
        Ok(())
    }
}

/// A stored spec that cannot be decoded runs nothing, so it counts as none.
fn spec(object: Option<&Object>) -> Option<NodeWrightSpec> {
    object?.decode().ok()
}

fn keeps_spec(old: Option<&Object>, new: &Object) -> bool {
    old.is_some_and(|old| old.spec == new.spec)
}

/// The annotations that make the mirror write a Skyhook's spec over this NodeWright's.
fn link(node_wright: &Object) -> [Option<&String>; 2] {
    [keys::MIRRORED_FROM, STAMP].map(|key| node_wright.annotations().get(key))
}
