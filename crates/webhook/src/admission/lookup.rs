//! Live reads for the rules and warnings that need them. Nothing is cached, so nothing lags or takes memory.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::time::Duration;

use k8s_openapi::api::authentication::v1::UserInfo;
use k8s_openapi::api::authorization::v1::{SubjectAccessReview, SubjectAccessReviewSpec};
use kube::api::{GetParams, ListParams, PostParams};
use kube::core::Request;
use kube::{Api, Client};
use nodewright_client::error::{NOT_FOUND, RequestError, unless, within};
use nodewright_planner::observed::NodeView;
use nodewright_types::keys::Prefix;
use nodewright_types::package_policy;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;

use super::endpoint::Subject;
use super::object::Object;

/// Most of the API server's 10 s, since the nodes of a large fleet take seconds to list.
const READ_TIMEOUT: Duration = Duration::from_secs(8);
const NODES_PER_PAGE: u32 = 250;
const WHOLE_NODES_PER_PAGE: u32 = 50;
const ROLLOUTS_PER_PAGE: u32 = 20;
const LISTS_AT_ONCE: usize = 4;

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct NodeMetadata {
    pub name: String,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct Node {
    metadata: NodeMetadata,
}

#[derive(Deserialize)]
struct Page<T> {
    metadata: kube::core::ListMeta,
    items: Option<Vec<T>>,
}

pub struct Lookup {
    client: Client,
    lists: Semaphore,
}

impl Lookup {
    pub fn new(client: Client) -> Self {
        Self { client, lists: Semaphore::new(LISTS_AT_ONCE) }
    }

    pub async fn get(&self, subject: Subject, group: Prefix, name: &str) -> Result<Option<Object>, RequestError> {
        // The name is a user's text and becomes part of a URL.
        if !nodewright_types::syntax::is_dns_subdomain(name) {
            return Ok(None);
        }
        let read = async {
            let request = Request::new(subject.path(group)).get(name, &GetParams::default());
            unless(&[NOT_FOUND], self.client.request(request.map_err(kube::Error::BuildRequest)?).await)
        };
        within(format!("read {} {name}", subject.kind(group)), READ_TIMEOUT, read).await
    }

    /// Whether RBAC grants a user a rule of the package policy.
    pub async fn may_use(&self, user: &UserInfo, rule: &str) -> Result<bool, RequestError> {
        let UserInfo { extra, groups, uid, username } = user.clone();
        let resource_attributes = Some(package_policy::rbac_question(rule));
        let spec =
            SubjectAccessReviewSpec { extra, groups, uid, user: username, resource_attributes, ..Default::default() };
        let question = SubjectAccessReview { spec, ..Default::default() };
        let ask = async { Api::all(self.client.clone()).create(&PostParams::default(), &question).await };
        let answer = within(format!("ask who may use the package rule {rule}"), READ_TIMEOUT, ask).await?;
        Ok(answer.status.is_some_and(|status| status.allowed))
    }

    /// Visits every NodeWright or Skyhook. There are none while their CRD is not installed.
    pub async fn each_rollout(&self, group: Prefix, visit: impl FnMut(Object)) -> Result<(), RequestError> {
        let request = Request::new(Subject::Rollout.path(group));
        let pages =
            self.each(ListParams::default().limit(ROLLOUTS_PER_PAGE), |params| request.list(params), to_the_end(visit));
        let action = format!("list {}s", Subject::Rollout.kind(group));
        within(action, READ_TIMEOUT, async { unless(&[NOT_FOUND], pages.await).map(drop) }).await
    }

    /// Visits every Node that matches a label query.
    pub async fn each_node(&self, query: &str, mut visit: impl FnMut(NodeMetadata)) -> Result<(), RequestError> {
        let request = Request::new("/api/v1/nodes");
        let params = ListParams::default().labels(query).limit(NODES_PER_PAGE);
        let pages =
            self.each(params, |params| request.list_metadata(params), to_the_end(|node: Node| visit(node.metadata)));
        within("list Nodes".to_owned(), READ_TIMEOUT, pages).await
    }

    /// Visits the Nodes that match a label query with their status, which costs far more, until `visit` has had enough.
    pub async fn search_nodes(
        &self,
        query: &str,
        visit: impl FnMut(NodeView) -> ControlFlow<()>,
    ) -> Result<(), RequestError> {
        let request = Request::new("/api/v1/nodes");
        let params = ListParams::default().labels(query).limit(WHOLE_NODES_PER_PAGE);
        within("list Nodes".to_owned(), READ_TIMEOUT, self.each(params, |params| request.list(params), visit)).await
    }

    async fn each<T: DeserializeOwned>(
        &self,
        mut params: ListParams,
        request: impl Fn(&ListParams) -> Result<axum::http::Request<Vec<u8>>, kube::core::request::Error>,
        mut visit: impl FnMut(T) -> ControlFlow<()>,
    ) -> kube::Result<()> {
        let _turn = self.lists.acquire().await;
        loop {
            let page: Page<T> = self.client.request(request(&params).map_err(kube::Error::BuildRequest)?).await?;
            let flow = page.items.into_iter().flatten().try_for_each(&mut visit);
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if flow.is_break() || params.continue_token.is_none() {
                return Ok(());
            }
        }
    }
}

fn to_the_end<T>(mut visit: impl FnMut(T)) -> impl FnMut(T) -> ControlFlow<()> {
    move |item| {
        visit(item);
        ControlFlow::Continue(())
    }
}
