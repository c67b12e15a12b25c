//! Reconciles one legacy object: read both sides, write the twin, then note the outcome on the legacy object.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::{
    Api, Client, ResourceExt,
    api::{GetParams, ListParams, PartialObjectMeta, Patch, PatchParams, PostParams},
    core::Request,
    runtime::events::{Event, EventType, Recorder},
};
use nodewright_client::error::{Context, NOT_FOUND, RequestError, unless};
use nodewright_planner::legacy::{
    Link, Note, Remembering, Specified, release, salvage,
    twin::{self, FIELD_MANAGER, TwinWrite},
};
use nodewright_types::{decode, keys};
use tracing::warn;

/// How often a write is planned again because the objects changed under it.
const ATTEMPTS: usize = 4;
const WRITE_TWIN: &str = "write the twin of";

/// A legacy kind that tasks can share.
pub(super) trait Mirrored: Remembering<Twin: PartialEq + Send + Sync + 'static> + Send + Sync + 'static {}

impl<L: Remembering<Twin: PartialEq + Send + Sync + 'static> + Send + Sync + 'static> Mirrored for L {}

#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error(transparent)]
    Request(#[from] RequestError),
    #[error("cannot decode its metadata or its twin's: {0}")]
    Decode(#[from] decode::Error),
    #[error("its Pods and ConfigMaps have yet to pass to its twin")]
    Dependents,
}

pub(super) struct Reconciler<L: Mirrored> {
    legacy: Api<L>,
    /// For writes, whose answers are not read.
    notes: Api<PartialObjectMeta<L>>,
    twins: Api<L::Twin>,
    pods: Api<Pod>,
    config_maps: Api<ConfigMap>,
    events: Recorder,
}

fn patch_params() -> PatchParams {
    PatchParams { field_manager: Some(FIELD_MANAGER.to_owned()), ..PatchParams::default() }
}

impl<L: Mirrored> Reconciler<L> {
    pub fn new(client: Client, namespace: &str) -> Self {
        Self {
            legacy: Api::all(client.clone()),
            notes: Api::all(client.clone()),
            twins: Api::all(client.clone()),
            pods: Api::namespaced(client.clone(), namespace),
            config_maps: Api::namespaced(client.clone(), namespace),
            events: Recorder::new(client, FIELD_MANAGER.into()),
        }
    }

    pub async fn run(&self, name: &str) -> Result<(), Error> {
        let mut failed: Option<(TwinWrite<L::Twin>, kube::Error)> = None;
        for _ in 0..ATTEMPTS {
            // In this order, the legacy object is never older than what another operator made of the twin.
            let (twin, twin_fault) = read(&self.twins, name).await?.unzip();
            let Some((legacy, fault)) = read(&self.legacy, name).await? else { return Ok(()) };
            if legacy.meta().deletion_timestamp.is_some() {
                let release = release(&legacy);
                if release.is_some()
                    && twin.is_some()
                    && self.has_dependents(name).await.to("list the dependents of", name)?
                {
                    return Err(Error::Dependents);
                }
                return self.note(name, release.map(Note::Metadata)).await;
            }
            if let Some(fault) = fault.or(twin_fault.flatten()) {
                return self.reflect(name, &legacy, twin.as_ref(), Some(&fault.to_string())).await;
            }
            let Some(write) = twin::write(&legacy, twin.as_ref()) else {
                return self.reflect(name, &legacy, twin.as_ref(), None).await;
            };
            // A write that failed and is still the right one was refused. Any other had only been overtaken.
            if let Some((_, error)) = failed.take().filter(|(tried, _)| *tried == write) {
                self.reflect(name, &legacy, twin.as_ref(), Some(&cause(&error))).await?;
                return Err(error).to(WRITE_TWIN, name).map_err(Error::from);
            }
            match self.write(name, &write).await {
                Ok(written) => {
                    let written = match twin::follow_up(&legacy, twin.as_ref(), &written) {
                        Some(patch) => self.write(name, &TwinWrite::Patch(patch)).await.to(WRITE_TWIN, name)?,
                        None => written,
                    };
                    return self.reflect(name, &legacy, Some(&written), None).await;
                }
                Err(error) => failed = Some((write, error)),
            }
        }
        Ok(failed.map_or(Ok(()), |(_, error)| Err(error)).to(WRITE_TWIN, name)?)
    }

    /// Whether the garbage collector would take a running Pod, or config that has yet to be read, with the Skyhook.
    async fn has_dependents(&self, name: &str) -> kube::Result<bool> {
        let params = ListParams::default().labels(keys::legacy::NAME);
        let (pods, config_maps) =
            tokio::try_join!(self.pods.list_metadata(&params), self.config_maps.list_metadata(&params))?;
        // One that is terminating is never re-parented, and on a node that is down it never goes.
        let staying = pods.iter().filter(|pod| pod.metadata.deletion_timestamp.is_none());
        let pod_owners = staying.flat_map(|pod| pod.owner_references());
        let mut owners = pod_owners.chain(config_maps.iter().flat_map(|config_map| config_map.owner_references()));
        Ok(owners.any(|owner| owner.kind == L::kind(&()) && owner.name == name))
    }

    async fn write(&self, name: &str, write: &TwinWrite<L::Twin>) -> kube::Result<L::Twin> {
        match write {
            TwinWrite::Create(twin) => {
                let params = PostParams { field_manager: Some(FIELD_MANAGER.to_owned()), ..PostParams::default() };
                self.twins.create(&params, twin).await
            }
            TwinWrite::Patch(patch) => self.twins.patch(name, &patch_params(), &Patch::Json::<()>(patch.clone())).await,
        }
    }

    async fn reflect(
        &self,
        name: &str,
        legacy: &L,
        twin: Option<&L::Twin>,
        failure: Option<&str>,
    ) -> Result<(), Error> {
        let link = Link::of(legacy, twin, failure);
        // A policy has no status to show this in.
        if failure.is_some() {
            let event = Event {
                type_: EventType::Warning,
                reason: link.reason().to_owned(),
                note: Some(link.message(legacy)),
                action: "Mirror".to_owned(),
                secondary: None,
            };
            if let Err(error) = self.events.publish(&event, &legacy.object_ref(&())).await {
                warn!(name, %error, "cannot record an event");
            }
        }
        self.note(name, legacy.note(twin, link, Timestamp::now())).await
    }

    async fn note(&self, name: &str, note: Option<Note>) -> Result<(), Error> {
        let written = match note {
            Some(Note::Status(patch)) => {
                self.notes.patch_status(name, &patch_params(), &Patch::Json::<()>(patch)).await
            }
            Some(Note::Metadata(patch)) => self.notes.patch(name, &patch_params(), &Patch::Json::<()>(patch)).await,
            None => return Ok(()),
        };
        unless(&[NOT_FOUND], written).to("write to", name)?;
        Ok(())
    }
}

/// The object, with the reason if its spec does not decode.
async fn read<K: Specified>(api: &Api<K>, name: &str) -> Result<Option<(K, Option<decode::Error>)>, Error> {
    match api.get_opt(name).await {
        Err(kube::Error::SerdeError(_)) => {
            let request = Request::new(api.resource_url()).get(name, &GetParams::default());
            let request = request.map_err(kube::Error::BuildRequest).to("read", name)?;
            let object = api.clone().into_client().request(request).await.to("read", name)?;
            Ok(Some(salvage(&object)?))
        }
        object => Ok(object.to("read", name)?.map(|object| (object, None))),
    }
}

/// The cause as the legacy object shows it. It must be the same on each try, since every new text is a write that sets
/// off another reconcile: what follows the colon of a server's error names ports and times.
fn cause(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) if status.code < 500 => status.message.clone(),
        kube::Error::Api(status) => status.message.split(": ").take(2).collect::<Vec<_>>().join(": "),
        _ => "the API server did not answer".to_owned(),
    }
}
