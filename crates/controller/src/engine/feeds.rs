//! The watches that keep the world current.

use std::{collections::HashSet, sync::Arc};

use futures::{
    FutureExt, StreamExt,
    future::{BoxFuture, ready},
};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, ResourceExt,
    api::PartialObjectMeta,
    runtime::watcher::{self, Event},
};
use nodewright_client::watch::{self, Watched};
use nodewright_planner::{
    Cache,
    observed::{NodeView, NodeWrightView, PackagePod, PolicyView, Slim},
    owned::CONFIG_LABEL,
};
use nodewright_types::keys;
use tokio::sync::oneshot;

use super::{Engine, rewind::Versions};

/// A page is held as text while it is decoded, and a GPU node is some 20 KiB of it.
pub(super) const PAGE_SIZE: u32 = 50;

pub(crate) struct Feed {
    pub run: BoxFuture<'static, ()>,
    /// Resolves once the first list is in.
    pub listed: oneshot::Receiver<()>,
}

/// How one kind is kept in the world.
pub(crate) struct Handlers<K> {
    pub observe: fn(&mut Cache, K),
    pub forget: fn(&mut Cache, K),
    /// Forgets all but these names, after a list.
    pub retain: fn(&mut Cache, &HashSet<String>),
}

pub(super) fn all(engine: &Arc<Engine>) -> Vec<Feed> {
    let (client, namespace) = (|| engine.clients.retrying.clone(), &engine.settings.namespace);
    let nodes = Handlers::<Slim<NodeView>> {
        observe: |cache, node| cache.observe_node(node.view),
        forget: |cache, node| cache.forget_node_with_uid(&node.view.name, &node.view.uid),
        retain: |cache, listed| {
            unlisted(cache.world().nodes().map(|it| &*it.name), listed).iter().for_each(|name| cache.forget_node(name));
        },
    };
    let node_wrights = Handlers::<Slim<NodeWrightView>> {
        observe: |cache, it| cache.observe_node_wright(it.view),
        forget: |cache, it| cache.forget_node_wright_with_uid(&it.view.name, &it.view.uid),
        retain: |cache, listed| {
            unlisted(cache.world().rollouts().iter().map(|it| it.name()), listed)
                .iter()
                .for_each(|name| cache.forget_node_wright(name));
        },
    };
    let policies = Handlers::<Slim<PolicyView>> {
        observe: |cache, policy| cache.world_mut().observe_policy(policy.view),
        forget: |cache, policy| cache.world_mut().forget_policy(&policy.view.name),
        retain: |cache, listed| {
            unlisted(cache.world().policies().map(|it| &*it.name), listed)
                .iter()
                .for_each(|name| cache.world_mut().forget_policy(name));
        },
    };
    let pods = Handlers::<Slim<PackagePod>> {
        observe: |cache, pod| cache.world_mut().observe_pod(pod.view),
        forget: |cache, pod| cache.world_mut().forget_pod(&pod.view),
        retain: |cache, listed| cache.world_mut().retain_pods(|name| listed.contains(name)),
    };
    let config_maps = Handlers::<PartialObjectMeta<ConfigMap>> {
        observe: |cache, it| {
            cache.world_mut().observe_config_map(&it.name_any(), it.labels().get(keys::NAME).map_or("", String::as_str))
        },
        forget: |cache, it| cache.world_mut().forget_config_map(&it.name_any()),
        retain: |cache, listed| {
            unlisted(cache.world().config_maps().map(|(name, _)| name), listed)
                .iter()
                .for_each(|name| cache.world_mut().forget_config_map(name));
        },
    };
    vec![
        feed(engine, Api::all(client()), "", nodes),
        feed(engine, Api::all(client()), "", node_wrights),
        feed(engine, Api::all(client()), "", policies),
        feed(engine, Api::namespaced(client(), namespace), keys::NAME, pods),
        feed(engine, Api::namespaced(client(), namespace), CONFIG_LABEL, config_maps),
    ]
}

fn unlisted<'a>(known: impl Iterator<Item = &'a str>, listed: &HashSet<String>) -> Vec<String> {
    known.filter(|name| !listed.contains(*name)).map(str::to_owned).collect()
}

/// A relist updates objects in place, so it never holds two copies of the cluster.
pub(crate) fn feed<K: Watched>(engine: &Arc<Engine>, api: Api<K>, labels: &str, handlers: Handlers<K>) -> Feed {
    let engine = engine.clone();
    let (first_list, listed) = oneshot::channel();
    let (mut first_list, mut names, mut versions) = (Some(first_list), HashSet::new(), Versions::default());
    let config =
        watcher::Config { label_selector: (!labels.is_empty()).then(|| labels.to_owned()), ..Default::default() };
    let mut on_event = move |event: Event<K>| match event {
        _ if versions.is_rewound_by(&event) => engine.rewound.notify_one(),
        Event::Init => names.clear(),
        Event::InitApply(object) => {
            names.insert(object.name_any());
            engine.update(|cache| (handlers.observe)(cache, object));
        }
        Event::InitDone => {
            let names = std::mem::take(&mut names);
            engine.update(|cache| (handlers.retain)(cache, &names));
            first_list.take().map(|first_list| first_list.send(()));
        }
        Event::Apply(object) => engine.update(|cache| (handlers.observe)(cache, object)),
        Event::Delete(object) => engine.update(|cache| (handlers.forget)(cache, object)),
    };
    let run = watch::logged(api, config.page_size(PAGE_SIZE)).for_each(move |event| {
        on_event(event);
        ready(())
    });
    Feed { run: run.boxed(), listed }
}
