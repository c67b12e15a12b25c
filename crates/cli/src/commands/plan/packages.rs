//! What the operator's package policy would say of the files, to the user who asks.

use anyhow::Result;
use k8s_openapi::api::{
    authentication::v1::{SelfSubjectReview, UserInfo},
    authorization::v1::{SelfSubjectAccessReview, SelfSubjectAccessReviewSpec},
};
use kube::api::PostParams;
use nodewright_planner::observed::NodeWrightView;
use nodewright_types::{
    package_policy::{self, PackagePolicy},
    validation::Report,
};

use crate::{
    cluster::{Cluster, RequestError, optional},
    manifest::{self, Content, Manifest},
    output,
};

/// A report for each manifest.
pub async fn judge(cluster: &Cluster, live: &[NodeWrightView], manifests: &[Manifest]) -> Result<Vec<Report>> {
    let Some(policy) = policy(cluster).await else { return Ok(Vec::new()) };
    let user = user(cluster).await?;
    let mut reports = Vec::new();
    for manifest in manifests {
        let Some(Content::Rollout(proposed)) = &manifest.content else {
            reports.push(Report::default());
            continue;
        };
        let live = live.iter().find(|it| *it.name == *proposed.name());
        let mut objections = policy.judge(live.map(|it| &it.spec), Some(&proposed.spec));
        user.iter().for_each(|user| objections.grant_subjects(user));
        for rule in objections.rbac_rules() {
            if may_use(cluster, rule).await? {
                objections.grant(rule);
            }
        }
        let name = user.as_ref().and_then(|user| user.username.as_deref());
        reports.push(manifest::package_report(policy.mode, objections, name));
    }
    Ok(reports)
}

async fn policy(cluster: &Cluster) -> Option<PackagePolicy> {
    let read = async { cluster.operators().await?.first().map_or(Ok(None), |operator| operator.package_policy()) };
    read.await.inspect_err(|error| output::warn(format_args!("no package policy is checked: {error}"))).ok()?
}

/// `None` before Kubernetes 1.28, which cannot say.
async fn user(cluster: &Cluster) -> Result<Option<UserInfo>, RequestError> {
    let (api, params, question) = (cluster.api(), PostParams::default(), SelfSubjectReview::default());
    let answer = optional(cluster.request("ask who you are", api.create(&params, &question)).await)?;
    Ok(answer.and_then(|review| review.status?.user_info))
}

async fn may_use(cluster: &Cluster, rule: &str) -> Result<bool, RequestError> {
    let resource_attributes = Some(package_policy::rbac_question(rule));
    let spec = SelfSubjectAccessReviewSpec { resource_attributes, ..Default::default() };
    let question = SelfSubjectAccessReview { spec, ..Default::default() };
    let (api, params) = (cluster.api(), PostParams::default());
    let action = format!("ask whether you may use the package rule {rule}");
    Ok(cluster.request(action, api.create(&params, &question)).await?.status.is_some_and(|status| status.allowed))
}
