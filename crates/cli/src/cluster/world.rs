//! Gathering what the planner reads, in as few requests as there are kinds.

use std::{collections::BTreeMap, sync::Arc};

use futures::future::try_join_all;
use kube::api::ListParams;
use nodewright_planner::{
    Cache, Settings, World,
    observed::{NodeView, NodeWrightView, PolicyView, Slim, View, Workload},
};

use super::{Cluster, Node, Object, RequestError};

/// The pods that match each `podNonInterruptLabels`, by its label query.
pub type ProtectedPods = BTreeMap<String, Vec<Workload>>;

pub struct Snapshot {
    pub settings: Arc<Settings>,
    pub node_wrights: Vec<NodeWrightView>,
    pub policies: Vec<PolicyView>,
    pub nodes: Vec<NodeView>,
}

impl Cluster {
    pub async fn views<V: View>(&self, params: ListParams) -> Result<Vec<V>, RequestError>
    where
        Slim<V>: Object,
    {
        Ok(self.list(&self.api::<Slim<V>>(), params).await?.into_iter().map(|slim| slim.view).collect())
    }

    pub async fn snapshot(&self) -> Result<Snapshot, RequestError> {
        let all = ListParams::default;
        let settings = async { Ok(Arc::new(self.settings().await)) };
        let (settings, node_wrights, policies, nodes) =
            tokio::try_join!(settings, self.views(all()), self.views(all()), self.nodes())?;
        Ok(Snapshot { settings, node_wrights, policies, nodes: Vec::new() }.with_nodes(nodes))
    }

    /// The NodeWrights alone. They tell what a node should have; only what it waits for takes the rest.
    pub async fn specs(&self) -> Result<Snapshot, RequestError> {
        let node_wrights = self.views(ListParams::default()).await?;
        Ok(Snapshot { settings: Arc::default(), node_wrights, policies: Vec::new(), nodes: Vec::new() })
    }

    /// Asks only for the NodeWrights that have work left.
    pub async fn protected_pods(&self, world: &World) -> Result<ProtectedPods, RequestError> {
        let list = |query: &str| {
            let (query, params) = (query.to_owned(), ListParams::default().labels(query).fields(Workload::UNFINISHED));
            async move { Ok((query, self.views(params).await?)) }
        };
        Ok(try_join_all(queries_in_use(world).map(list)).await?.into_iter().collect())
    }
}

pub fn queries_in_use(world: &World) -> impl Iterator<Item = &str> {
    world.protection_queries().map(|(_, query)| query).filter(|query| {
        world.rollouts().iter().any(|it| !it.is_complete() && it.desired.protection.contains_key(*query))
    })
}

pub fn add_protected(world: &mut World, pods: &ProtectedPods) {
    for (query, pods) in pods {
        let protected: Vec<_> = pods.iter().filter_map(|pod| world.as_protected(pod)).collect();
        world.list_protected(query, protected);
    }
}

impl Snapshot {
    pub fn with_nodes(self, nodes: Vec<Node>) -> Self {
        Self { nodes: nodes.into_iter().map(|node| node.view).collect(), ..self }
    }

    /// The nodes come last, so that each is assessed once.
    pub fn into_cache(self) -> Cache {
        let mut cache = Cache::new(self.settings);
        self.policies.into_iter().for_each(|policy| cache.world_mut().observe_policy(policy));
        self.node_wrights.into_iter().for_each(|view| cache.observe_node_wright(view));
        // The operator creates these at once, and a user of the plugin need not be allowed to read them.
        for desired in cache.world().rollouts().iter().map(|rollout| rollout.desired.clone()).collect::<Vec<_>>() {
            let config_maps = desired.configs.values().filter_map(|config| config.config_map.as_deref());
            config_maps.for_each(|name| cache.world_mut().observe_config_map(name, &desired.name));
        }
        self.nodes.into_iter().for_each(|node| cache.observe_node(node));
        cache
    }
}
