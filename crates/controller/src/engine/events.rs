//! Publishes Events in the background, so that no rollout waits on one.

use k8s_openapi::api::core::v1::{Node, ObjectReference, Pod};
use kube::{
    Client, Resource,
    runtime::events::{self, EventType, Recorder, Reporter},
};
use nodewright_planner::{event::Event, world::Notice};
use nodewright_types::NodeWright;
use tokio::sync::mpsc;

use super::Engine;

/// Past this backlog an Event is only logged.
const BACKLOG: usize = 2048;

pub(super) struct Sink(mpsc::Sender<Box<(events::Event, ObjectReference)>>);

impl Sink {
    pub fn new(client: Client) -> (Self, impl Future<Output = ()>) {
        let (sender, mut receiver) = mpsc::channel::<Box<(events::Event, ObjectReference)>>(BACKLOG);
        let publisher = async move {
            let reporter = Reporter::from("nodewright-controller");
            while let Some(queued) = receiver.recv().await {
                // A recorder that is kept folds events with different notes into one, and loses the later causes.
                let recorder = Recorder::new(client.clone(), reporter.clone());
                if let Err(error) = recorder.publish(&queued.0, &queued.1).await {
                    tracing::warn!(%error, reason = queued.0.reason, "cannot publish an event");
                }
            }
        };
        (Self(sender), publisher)
    }

    pub fn publish(&self, engine: &Engine, node: Option<&str>, events: &[Event]) {
        for Event { kind, node_wright, note } in events {
            match kind.is_warning {
                true => tracing::warn!(nodewright = %node_wright, node, action = kind.action, "{note}"),
                false => tracing::info!(nodewright = %node_wright, node, action = kind.action, "{note}"),
            }
            let (node, node_wright) = engine.read(|world| {
                let node = node.and_then(|name| world.node(name)).map(|it| reference::<Node>(&it.name, &it.uid));
                (node, world.rollout(node_wright).map(|it| reference::<NodeWright>(it.name(), &it.desired.uid)))
            });
            for (is_wanted, regarding, related) in
                [(kind.on_node, &node, &node_wright), (kind.on_node_wright, &node_wright, &node)]
            {
                let (Some(regarding), true) = (regarding.clone(), is_wanted) else { continue };
                let event = events::Event {
                    type_: if kind.is_warning { EventType::Warning } else { EventType::Normal },
                    reason: kind.reason.to_owned(),
                    note: Some(note.clone()),
                    action: kind.action.to_owned(),
                    secondary: related.clone(),
                };
                let _ = self.0.try_send(Box::new((event, regarding)));
            }
        }
    }

    pub fn give_notice(&self, node_wright: &str, Notice { namespace, name, uid, node, evict_at }: &Notice) {
        let note = format!("NodeWright {node_wright} may evict this pod from {evict_at}, to change node {node}");
        tracing::info!(nodewright = node_wright, namespace, pod = name, "{note}");
        let (reason, action) = ("EvictionNotice".to_owned(), "GiveNotice".to_owned());
        let event = events::Event { type_: EventType::Warning, reason, note: Some(note), action, secondary: None };
        let pod = ObjectReference { namespace: Some(namespace.clone()), ..reference::<Pod>(name, uid) };
        let _ = self.0.try_send(Box::new((event, pod)));
    }
}

fn reference<K: Resource<DynamicType = ()>>(name: &str, uid: &str) -> ObjectReference {
    ObjectReference {
        api_version: Some(K::api_version(&()).into_owned()),
        kind: Some(K::kind(&()).into_owned()),
        name: Some(name.to_owned()),
        uid: Some(uid.to_owned()),
        ..ObjectReference::default()
    }
}
