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
    World,
    observed::{NodeView, PackagePod, PolicyView, ResourceView, Slim},
    upkeep::CONFIG_LABEL,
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
    pub observe: fn(&mut World, K),
    pub forget: fn(&mut World, K),
    /// Forgets all but these names, after a list.
    pub retain: fn(&mut World, &HashSet<String>),
}

pub(super) fn all(engine: &Arc<Engine>) -> Vec<Feed> {
    let (client, namespace) = (|| engine.clients.retrying.clone(), &engine.settings.namespace);
    let nodes = Handlers::<Slim<NodeView>> {
        observe: |world, node| world.observe_node(node.view),
        forget: |world, node| world.forget_node(&node.view.name),
        retain: |world, listed| {
            unlisted(world.nodes().map(|it| &*it.name), listed).iter().for_each(|name| world.forget_node(name));
        },
    };
    let resources = Handlers::<Slim<ResourceView>> {
        observe: |world, resource| world.observe_resource(resource.view),
        forget: |world, resource| world.forget_resource(&resource.view.name),
        retain: |world, listed| {
            unlisted(world.rollouts().iter().map(|it| it.name()), listed)
                .iter()
                .for_each(|name| world.forget_resource(name));
        },
    };
    let policies = Handlers::<Slim<PolicyView>> {
        observe: |world, policy| world.observe_policy(policy.view),
        forget: |world, policy| world.forget_policy(&policy.view.name),
        retain: |world, listed| {
            unlisted(world.policies().map(|it| &*it.name), listed).iter().for_each(|name| world.forget_policy(name));
        },
    };
    let pods = Handlers::<Slim<PackagePod>> {
        observe: |world, pod| world.observe_pod(pod.view),
        forget: |world, pod| world.forget_pod(&pod.view),
        retain: |world, listed| world.retain_pods(|name| listed.contains(name)),
    };
    let config_maps = Handlers::<PartialObjectMeta<ConfigMap>> {
        observe: |world, it| {
            world.observe_config_map(&it.name_any(), it.labels().get(keys::NAME).map_or("", String::as_str))
        },
        forget: |world, it| world.forget_config_map(&it.name_any()),
        retain: |world, listed| {
            unlisted(world.config_maps().map(|(name, _)| name), listed)
                .iter()
                .for_each(|name| world.forget_config_map(name));
        },
    };
    vec![
        feed(engine, Api::all(client()), "", nodes),
        feed(engine, Api::all(client()), "", resources),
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
            engine.update(|world| (handlers.observe)(world, object));
        }
        Event::InitDone => {
            let names = std::mem::take(&mut names);
            engine.update(|world| (handlers.retain)(world, &names));
            first_list.take().map(|first_list| first_list.send(()));
        }
        Event::Apply(object) => engine.update(|world| (handlers.observe)(world, object)),
        Event::Delete(object) => engine.update(|world| (handlers.forget)(world, object)),
    };
    let run = watch::logged(api, config.page_size(PAGE_SIZE)).for_each(move |event| {
        on_event(event);
        ready(())
    });
    Feed { run: run.boxed(), listed }
}
