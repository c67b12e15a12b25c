//! Answers admission reviews. The rules are in `nodewright_types::validation`; this module feeds them.

mod endpoint;
mod exposure;
mod installed;
mod legacy;
mod lookup;
mod object;
mod packages;
mod policy;
mod rollout;

use std::sync::Arc;
use std::time::Duration;

use kube::Client;
use kube::core::Status;
use kube::core::admission::{AdmissionRequest, AdmissionResponse};
use nodewright_client::RequestError;
use nodewright_types::keys::Prefix;
use nodewright_types::package_policy::Mode;
use nodewright_types::validation::Report;
use nodewright_types::{decode, text};
use serde::Deserialize;
use serde::de::DeserializeOwned;

pub use endpoint::Endpoint;
use endpoint::{Phase, Subject};
use lookup::Lookup;
use object::Object;
pub use packages::PackageRules;

/// How long into an admission the warnings may keep reading. They then make do with what they have.
const WARNING_TIMEOUT: Duration = Duration::from_secs(2);

/// The API server puts the webhook's name in front.
const AUDIT_ANNOTATION: &str = "package-policy";

#[derive(Deserialize)]
pub struct Review {
    request: AdmissionRequest<Object>,
}

/// The warnings of a request that is allowed, or why it is not.
type Verdict = Result<Vec<String>, Denial>;

#[derive(Debug, thiserror::Error)]
enum Denial {
    #[error("{0}")]
    Invalid(String),
    #[error("spec cannot be read: {0}")]
    Undecodable(#[from] decode::Error),
    #[error("the request has no object")]
    NoObject,
    /// A rule lacks a fact. It is never taken as met.
    #[error("{0}; try again")]
    Unverified(#[from] RequestError),
}

fn accept(report: Report) -> Verdict {
    if report.is_valid() {
        Ok(report.warnings.iter().map(ToString::to_string).collect())
    } else {
        Err(Denial::Invalid(report.summary()))
    }
}

/// A create or an update.
#[derive(Clone, Copy)]
struct Change<'a> {
    old: Option<&'a Object>,
    new: &'a Object,
}

struct Edit<Spec> {
    /// `None` for a create, and for a stored spec that cannot be decoded, which any valid one may replace.
    old: Option<Spec>,
    new: Spec,
}

impl Change<'_> {
    /// `None` when the spec stays as it is. Such an update is never refused: it may be removing a finalizer.
    fn edit<Spec: DeserializeOwned + Default>(
        self,
        same: fn(&Spec, &Spec) -> bool,
    ) -> Result<Option<Edit<Spec>>, Denial> {
        if self.old.is_some_and(|old| old.spec == self.new.spec) {
            return Ok(None);
        }
        let edit = Edit { old: self.old.and_then(|old| old.decode().ok()), new: self.new.decode()? };
        Ok(Some(edit).filter(|edit| !edit.old.as_ref().is_some_and(|old| same(old, &edit.new))))
    }
}

pub struct Admission {
    lookup: Lookup,
    operator: Arc<nodewright_planner::Settings>,
    packages: Option<PackageRules>,
}

impl Admission {
    pub fn new(client: Client, operator: Arc<nodewright_planner::Settings>, packages: Option<PackageRules>) -> Self {
        Self { lookup: Lookup::new(client), operator, packages }
    }

    pub async fn review(&self, endpoint: Endpoint, Review { request }: Review) -> AdmissionResponse {
        let mut response = AdmissionResponse::from(&request);
        response.types = kube::core::TypeMeta {
            api_version: kube::core::admission::META_API_VERSION_V1.to_owned(),
            kind: kube::core::admission::META_KIND.to_owned(),
        };
        if endpoint.phase == Phase::Mutate {
            return mutate(endpoint.subject, &request, response);
        }
        match self.admit(endpoint, &request, &mut response).await {
            Ok(warnings) => response.warnings = Some(warnings).filter(|warnings| !warnings.is_empty()),
            Err(denial) => {
                let kind = endpoint.subject.kind(endpoint.group);
                let message = format!("validating {kind} {}: {denial}", text::quoted(&request.name));
                response.allowed = false;
                response.result = if let Denial::Unverified(_) = denial {
                    tracing::warn!(%endpoint, "{message}");
                    Status::failure(&message, "InternalError").with_code(500)
                } else {
                    Status::failure(&message, "Forbidden").with_code(403)
                };
            }
        }
        response
    }

    /// The package policy goes first: what it refuses need not be looked into.
    async fn admit(
        &self,
        endpoint: Endpoint,
        request: &AdmissionRequest<Object>,
        response: &mut AdmissionResponse,
    ) -> Verdict {
        let mut warnings = Vec::new();
        if endpoint.subject == Subject::Rollout
            && let Some((mode, refusal)) = self.judge_packages(endpoint.group, request).await?
        {
            match mode {
                Mode::Deny => return Err(Denial::Invalid(refusal)),
                Mode::Warn => warnings.push(refusal),
                Mode::Audit => response.audit_annotations.extend([(AUDIT_ANNOTATION.to_owned(), refusal)]),
            }
        }
        warnings.extend(self.validate(endpoint, request).await?);
        Ok(warnings)
    }

    async fn validate(&self, Endpoint { group, subject, .. }: Endpoint, request: &AdmissionRequest<Object>) -> Verdict {
        let change = match (request.old_object.as_ref(), request.object.as_ref()) {
            (old, Some(new)) => Change { old, new },
            // The request's own name is empty when a whole collection is deleted.
            (Some(deleted), None) => {
                return match (subject, group) {
                    (Subject::Policy, _) => self.delete_policy(group, deleted.name()).await,
                    (Subject::Rollout, Prefix::Legacy) => Ok(self.delete_skyhook(deleted).await),
                    (Subject::Rollout, Prefix::Current) => Ok(Vec::new()),
                };
            }
            (None, None) => return Err(Denial::NoObject),
        };
        match subject {
            Subject::Rollout => self.write_rollout(group, change).await,
            Subject::Policy => self.write_policy(group, change).await,
        }
    }
}

fn mutate(subject: Subject, request: &AdmissionRequest<Object>, response: AdmissionResponse) -> AdmissionResponse {
    let policy = request.object.as_ref().filter(|_| subject == Subject::Policy);
    match policy.map(policy::defaults).filter(|patch| !patch.is_empty()) {
        Some(patch) => response.clone().with_patch(patch).unwrap_or_else(|error| response.deny(error)),
        None => response,
    }
}
