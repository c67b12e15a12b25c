//! Requests to the API server, each under a deadline.

mod operator;
mod watch;
mod world;

use std::{
    fmt::{Debug, Display},
    time::Duration,
};

use anyhow::{Context, Result, bail};
use http::header::{ACCEPT, CONTENT_TYPE, HeaderValue};
use k8s_openapi::Resource as _;
use kube::{
    Api, Client, Resource,
    api::{ListParams, ObjectList, Patch, PatchParams},
    client::Body,
};
use nodewright_client::error::{CONFLICT, within};
pub use nodewright_client::{RequestError, error::optional};
use nodewright_planner::observed::{NodeView, Slim, protobuf};
use nodewright_types::{NodeWright, Skyhook, keys, syntax, text};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
pub use watch::Mirror;
pub use world::{ProtectedPods, Snapshot, add_protected, queries_in_use};

pub use crate::arguments::Connection;

/// Large enough that the Nodes of most clusters come in one answer, small enough to bound the memory for their pods.
const PAGE: u32 = 2000;

/// How often a write is worked out again because someone else wrote first.
const WRITE_ATTEMPTS: usize = 10;

pub type Node = Slim<NodeView>;

/// What can be read from the API server.
pub trait Object: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static {}
impl<K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static> Object for K {}

/// The kind in which a cluster keeps its rollouts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Served {
    NodeWrights,
    /// The new group is not served at all.
    Skyhooks,
    Neither,
}

/// The part of an object that a write changes.
#[derive(Clone, Copy)]
pub enum Subresource {
    None,
    Status,
}

pub struct Cluster {
    pub client: Client,
    /// The operator's namespace, if the user named it.
    namespace: Option<String>,
    /// Zero is no limit.
    request_timeout: Duration,
}

impl Cluster {
    pub async fn connect(connection: &Connection) -> Result<Self> {
        let namespace = connection.namespace.clone().filter(|namespace| !namespace.is_empty());
        if let Some(namespace) = namespace.as_ref().filter(|namespace| !syntax::is_dns_label(namespace)) {
            bail!("{} is not a valid namespace", text::quoted(namespace));
        }
        let client = Client::try_from(connection.config().await?).context("cannot set up the connection")?;
        Ok(Self { client, namespace, request_timeout: connection.request_timeout })
    }

    /// Connects to a cluster that serves NodeWrights.
    pub async fn with_node_wrights(connection: &Connection) -> Result<Self> {
        let cluster = Self::connect(connection).await?;
        match cluster.served().await? {
            Served::NodeWrights => Ok(cluster),
            Served::Skyhooks => bail!(
                "this cluster serves only {}: upgrade the operator, or use `kubectl skyhook` (`wait` works as it is)",
                keys::LEGACY_GROUP
            ),
            Served::Neither => bail!("NodeWright is not installed: the cluster serves no nodewrights.{}", keys::GROUP),
        }
    }

    pub async fn served(&self) -> Result<Served, RequestError> {
        Ok(match self.serves(NodeWright::API_VERSION, NodeWright::URL_PATH_SEGMENT).await? {
            Some(true) => Served::NodeWrights,
            None if self.serves(Skyhook::API_VERSION, Skyhook::URL_PATH_SEGMENT).await? == Some(true) => {
                Served::Skyhooks
            }
            // With the new group half installed, a Skyhook's status may already be stale.
            Some(false) | None => Served::Neither,
        })
    }

    /// `None` if the group is not served.
    async fn serves(&self, api_version: &str, plural: &str) -> Result<Option<bool>, RequestError> {
        let request = self.client.list_api_group_resources(api_version);
        let found = optional(self.request(format_args!("discover {api_version}"), request).await)?;
        Ok(found.map(|list| list.resources.iter().any(|resource| resource.name == plural)))
    }

    pub async fn request<T>(
        &self,
        action: impl Display,
        request: impl Future<Output = kube::Result<T>>,
    ) -> Result<T, RequestError> {
        let limit = if self.request_timeout.is_zero() { Duration::MAX } else { self.request_timeout };
        within(action, limit, request).await
    }

    pub fn api<K: Object>(&self) -> Api<K> {
        Api::all(self.client.clone())
    }

    /// Every object of a kind.
    pub async fn all<K: Object>(&self) -> Result<Vec<K>, RequestError> {
        self.list(&self.api(), ListParams::default()).await
    }

    /// Most of a command's time on a large cluster is the API server writing this list, so it is asked for as protobuf.
    pub async fn nodes(&self) -> Result<Vec<Node>, RequestError> {
        let api = self.api::<Node>();
        let page = async |params: &ListParams| {
            let request = kube::core::Request::new(api.resource_url()).list(params);
            let mut request = request.map_err(kube::Error::BuildRequest)?;
            let protobuf = HeaderValue::from_static(protobuf::MEDIA_TYPE);
            request.headers_mut().insert(ACCEPT, protobuf.clone());
            let response = self.client.send(request.map(Body::from)).await?;
            if !response.status().is_success() || response.headers().get(CONTENT_TYPE) != Some(&protobuf) {
                // kube reads a refusal only as JSON.
                return api.list(params).await;
            }
            let body = response.into_body().collect_bytes().await?;
            protobuf::node_list(&body).map_err(|error| kube::Error::Service(error.into()))
        };
        self.pages(ListParams::default(), page).await
    }

    pub async fn list<K: Object>(&self, api: &Api<K>, params: ListParams) -> Result<Vec<K>, RequestError> {
        self.pages(params, async |params| api.list(params).await).await
    }

    /// For a few pods among many. Before Kubernetes 1.31, any list but one from the cache reads them all from etcd.
    pub async fn cached<K: Object>(&self, api: &Api<K>, params: ListParams) -> Result<Vec<K>, RequestError> {
        Ok(self.request(format_args!("list {}", K::plural(&())), api.list(&params.match_any())).await?.items)
    }

    async fn pages<K: Object>(
        &self,
        params: ListParams,
        page: impl AsyncFn(&ListParams) -> kube::Result<ObjectList<K>>,
    ) -> Result<Vec<K>, RequestError> {
        let mut params = params.limit(PAGE);
        let mut objects = Vec::new();
        loop {
            let page = self.request(format_args!("list {}", K::plural(&())), page(&params)).await?;
            objects.extend(page.items);
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(objects);
            }
        }
    }

    /// A cluster-scoped object.
    pub async fn get<K: Object>(&self, name: &str) -> Result<K, RequestError> {
        self.request(format_args!("read {} \"{name}\"", K::kind(&())), self.api().get(name)).await
    }

    /// Sends the merge patch that `change` makes of a cluster-scoped object, on condition that nobody wrote since the
    /// object was read. If somebody did, reads it again and asks again. Tells whether there was anything to send.
    pub async fn update<K: Object>(
        &self,
        mut object: K,
        subresource: Subresource,
        change: impl Fn(&K) -> Result<Option<Value>>,
    ) -> Result<bool> {
        let name = object.meta().name.clone().unwrap_or_default();
        let action = format!("update {} \"{name}\"", K::kind(&()));
        let params = PatchParams { field_manager: Some(env!("CARGO_PKG_NAME").to_owned()), ..PatchParams::default() };
        let api = self.api::<K>();
        for _ in 0..WRITE_ATTEMPTS {
            let Some(mut patch) = change(&object)? else { return Ok(false) };
            patch["metadata"]["resourceVersion"] = json!(object.meta().resource_version);
            let patch = Patch::Merge(patch);
            let written = match subresource {
                Subresource::None => self.request(&action, api.patch(&name, &params, &patch)).await,
                Subresource::Status => self.request(&action, api.patch_status(&name, &params, &patch)).await,
            };
            match written {
                Err(error) if error.is(CONFLICT) => object = self.get(&name).await?,
                other => return Ok(other.map(|_| true)?),
            }
        }
        bail!("cannot {action}: it changed during each of {WRITE_ATTEMPTS} attempts")
    }
}
