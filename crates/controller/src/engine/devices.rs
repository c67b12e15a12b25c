//! ResourceSlices: watched only while a NodeWright has `returnToService.devices`.

use std::{
    borrow::Cow,
    sync::{Arc, Weak},
};

use futures::{FutureExt, StreamExt};
use kube::{
    Api, Client, Resource,
    core::{ClusterResourceScope, ObjectMeta},
    runtime::watcher::{Config, Event},
};
use nodewright_client::{Backoff, watch};
use nodewright_planner::{World, hold::Cause, observed::ResourceSlice, world::Devices};
use nodewright_types::text;
use serde::Deserialize;
use tokio::time::sleep;

use super::{Engine, error::NOT_FOUND, feeds, workloads::Running};

/// Those of Kubernetes 1.34, 1.33 and 1.32.
const VERSIONS: [&str; 3] = ["v1", "v1beta2", "v1beta1"];

#[derive(Default)]
pub(super) struct DeviceWatch(Option<Running>);

impl DeviceWatch {
    pub fn follow(&mut self, engine: &Arc<Engine>, world: &mut World) {
        if world.wants_devices() == self.0.is_some() {
            return;
        }
        // What an earlier watch saw has not been kept current.
        world.set_devices(Devices::default());
        let start = || Running(tokio::spawn(run(Arc::downgrade(engine), engine.clients.retrying.clone()).map(drop)));
        self.0 = world.wants_devices().then(start);
    }
}

/// Goes on trying a cluster without the API, which may yet be upgraded. Ends with the engine.
async fn run(engine: Weak<Engine>, client: Client) -> Option<()> {
    let mut backoff = Backoff::default();
    loop {
        let mut cause = Cause::NoDeviceApi;
        for version in VERSIONS {
            let api = Api::<Slice>::all_with(client.clone(), &version);
            let (mut events, mut listed) = (watch::events(api, Config::default().page_size(feeds::PAGE_SIZE)), vec![]);
            let error = loop {
                let (event, engine) = (events.next().await?, engine.upgrade()?);
                match event {
                    Ok(Event::Init) => listed.clear(),
                    Ok(Event::InitApply(it)) => listed.push(it.view),
                    Ok(Event::InitDone) => {
                        backoff = Backoff::default();
                        engine.update(|cache| cache.world_mut().set_devices(listed.drain(..).collect()));
                    }
                    Ok(Event::Apply(it)) => engine.update(|cache| cache.world_mut().observe_slice(it.view, false)),
                    Ok(Event::Delete(it)) => engine.update(|cache| cache.world_mut().observe_slice(it.view, true)),
                    Err(error) => break error,
                }
            };
            if !error.is(NOT_FOUND) {
                cause = Cause::DevicesUnknown {
                    why: format!("the operator {}", text::safe(&error.to_string(), 300)).into(),
                };
                break;
            }
        }
        engine.upgrade()?.update(|cache| cache.world_mut().set_devices(Devices::Unknown(cause)));
        sleep(backoff.after_failure()).await;
    }
}

/// Lets kube watch the slim form in any version of the API.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "ResourceSlice")]
struct Slice {
    meta: ObjectMeta,
    view: ResourceSlice,
}

impl From<ResourceSlice> for Slice {
    fn from(view: ResourceSlice) -> Self {
        let (name, resource_version) = (Some(view.name.clone()), Some(view.resource_version.clone()));
        Self { meta: ObjectMeta { name, resource_version, ..ObjectMeta::default() }, view }
    }
}

impl Resource for Slice {
    /// The version.
    type DynamicType = &'static str;
    type Scope = ClusterResourceScope;

    fn kind(_: &Self::DynamicType) -> Cow<'_, str> {
        "ResourceSlice".into()
    }

    fn group(_: &Self::DynamicType) -> Cow<'_, str> {
        "resource.k8s.io".into()
    }

    fn version(version: &Self::DynamicType) -> Cow<'_, str> {
        (*version).into()
    }

    fn plural(_: &Self::DynamicType) -> Cow<'_, str> {
        "resourceslices".into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.meta
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.meta
    }
}
