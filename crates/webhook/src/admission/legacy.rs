//! What is particular to the `skyhook.nvidia.com` group, whose objects are fronts for same-name twins.

use kube::Resource;
use nodewright_planner::legacy::{Legacy, Link, Owner, Specified, is_claimed, owner};
use nodewright_types::keys::{self, Prefix};
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use super::endpoint::Subject;
use super::object::Object;
use super::{Admission, Change, Denial, WARNING_TIMEOUT};

/// How a new or edited legacy spec stands with the twin.
pub enum Reach<Spec> {
    /// It will be written over this spec of the twin, or will make a twin.
    Flows(Option<Spec>),
    /// It will have no effect, for this reason.
    Ignored(String),
}

impl Admission {
    /// Refuses an edit once the twin owns the spec, unless the edit makes the two agree again.
    pub(super) async fn consult_twin<L>(&self, subject: Subject, change: Change<'_>) -> Result<Reach<L::Spec>, Denial>
    where
        L: Legacy<Spec: DeserializeOwned + Default>,
    {
        let twin = self.lookup.get(subject, Prefix::Current, change.new.name()).await?;
        let Some(twin) = twin.and_then(|twin| typed::<L::Twin>(&twin)) else { return Ok(Reach::Flows(None)) };
        let new = L::with_spec(change.new.name(), change.new.decode()?);
        let old = change.old.and_then(typed::<L>);
        let diverged = Link::TwinOwnsSpec { delivered: false }.message(&new);
        match owner(old.as_ref().unwrap_or(&new), &twin) {
            Owner::Foreign => Ok(Reach::Ignored(Link::Foreign { same_spec: false }.message(&new))),
            Owner::Twin if new.fingerprint() != twin.fingerprint() => match old {
                Some(_) => {
                    Err(Denial::Invalid(format!("it is migrated to {} and is read-only: {diverged}", home(subject))))
                }
                None => Ok(Reach::Ignored(diverged)),
            },
            Owner::Legacy if old.is_some() && !is_claimed::<L>(&twin) && new.fingerprint() != twin.fingerprint() => {
                Err(Denial::Invalid(
                    "the mirror has yet to take up its twin, so this edit would be lost; try again".into(),
                ))
            }
            Owner::Twin | Owner::Legacy => Ok(Reach::Flows(Some(twin.spec().clone()))),
        }
    }

    pub(super) async fn delete_skyhook(&self, skyhook: &Object) -> Vec<String> {
        let name = skyhook.name();
        let stays = match timeout(WARNING_TIMEOUT, self.lookup.get(Subject::Rollout, Prefix::Current, name)).await {
            Ok(Ok(twin)) => twin.is_some_and(|twin| twin.metadata.deletion_timestamp.is_none()),
            // A warning never fails a request, and one too many does no harm.
            Ok(Err(_)) | Err(_) => true,
        };
        let warning = format!(
            "NodeWright {name} stays and keeps rolling out; to remove it too: kubectl delete nodewrights.{}/{name}",
            keys::GROUP
        );
        stays.then_some(warning).into_iter().collect()
    }
}

fn home(subject: Subject) -> &'static str {
    match subject {
        Subject::Rollout => "NodeWright",
        Subject::Policy => "the nodewright.nvidia.com group",
    }
}

fn typed<K: Specified<Spec: DeserializeOwned + Default>>(object: &Object) -> Option<K> {
    let mut typed = K::with_spec(object.name(), object.decode().ok()?);
    typed.meta_mut().clone_from(object.meta());
    Some(typed)
}
