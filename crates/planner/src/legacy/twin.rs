//! The writes that bring a twin up to date with its legacy object.

use json_patch::Patch;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use kube::{Resource, ResourceExt};
use nodewright_types::keys;

use super::{
    Legacy, Owner, Specified,
    metadata::{self, Map, STAMP},
    owner,
    ownership::Stamp,
    patch::Guarded,
    remembering::Remembering,
};

/// The field manager of the mirror's writes.
pub const FIELD_MANAGER: &str = "nodewright-mirror";

/// A write to the twin.
#[derive(Clone, Debug, PartialEq)]
pub enum TwinWrite<Twin> {
    /// It has yet to exist.
    Create(Twin),
    /// It lags the legacy object.
    Patch(Patch),
}

/// The next write to the twin, if it needs one. Nothing ever deletes a twin.
pub fn write<L: Remembering>(legacy: &L, twin: Option<&L::Twin>) -> Option<TwinWrite<L::Twin>> {
    if legacy.meta().deletion_timestamp.is_some() {
        return None;
    }
    match twin {
        Some(twin) => update(legacy, twin).map(TwinWrite::Patch),
        None if legacy.had_twin() => None,
        None => Some(TwinWrite::Create(create(legacy))),
    }
}

fn create<L: Remembering>(legacy: &L) -> L::Twin {
    let (labels, mut annotations) = (metadata::carried(legacy.labels()), metadata::carried(legacy.annotations()));
    let stamp = Stamp {
        source: legacy.fingerprint(),
        stored: legacy.fingerprint(),
        labels: metadata::digests(&labels),
        annotations: metadata::digests(&annotations),
    };
    annotations.extend(bookkeeping(legacy, &stamp));
    annotations.extend(legacy.handover());
    let mut twin = L::Twin::with_spec(&legacy.name_any(), legacy.spec().clone());
    *twin.labels_mut() = labels;
    *twin.annotations_mut() = annotations;
    twin
}

fn update<L: Legacy>(legacy: &L, twin: &L::Twin) -> Option<Patch> {
    let owner = owner(legacy, twin);
    if owner == Owner::Foreign {
        return None;
    }
    let (labels, annotations) = (metadata::carried(legacy.labels()), metadata::carried(legacy.annotations()));
    let wanted = legacy.fingerprint();
    let now = Stamp {
        source: wanted.clone(),
        stored: wanted.clone(),
        labels: metadata::digests(&labels),
        annotations: metadata::digests(&annotations),
    };
    // The Go operator's twin is adopted as it is: only later changes flow.
    // But a legacy object made after its twin may never have reached it, and must not read as delivered.
    let is_newer = legacy.meta().creation_timestamp > twin.meta().creation_timestamp;
    let source = if is_newer { String::new() } else { wanted.clone() };
    let before = Stamp::of(twin).unwrap_or_else(|| Stamp { source, ..now.clone() });

    let mut patch = Guarded::of(twin.meta());
    patch.require(&["metadata", "annotations", STAMP], twin.annotations().get(STAMP));
    let stamp = if wanted == twin.fingerprint() {
        now
    } else if owner == Owner::Legacy && wanted != before.source && twin.meta().deletion_timestamp.is_none() {
        patch.set(&["spec"], legacy.spec());
        now
    } else {
        Stamp { source: before.source, stored: before.stored, ..now }
    };
    patch.edit("labels", twin.labels(), &metadata::merged(twin.labels(), &labels, &before.labels));
    let mut annotations = metadata::merged(twin.annotations(), &annotations, &before.annotations);
    annotations.extend(bookkeeping(legacy, &stamp));
    patch.edit("annotations", twin.annotations(), &annotations);
    patch.finish()
}

/// The generation is for the Go operator: restored after a rollback, it overwrites a twin whose number differs.
fn bookkeeping(legacy: &impl Legacy, stamp: &Stamp) -> Map {
    Map::from([
        (keys::MIRRORED_FROM.to_owned(), legacy.name_any()),
        (keys::MIRRORED_GENERATION.to_owned(), legacy.meta().generation.unwrap_or_default().to_string()),
        (STAMP.to_owned(), stamp.to_json()),
    ])
}

/// The patch that follows a [`write`], given the twin before it and the API server's answer.
///
/// What admission made of our spec is noted, or it would pass for a direct edit. And the fields go to the managers
/// that own them on the legacy object, or a server-side apply of the renamed manifest would conflict with the mirror.
pub fn follow_up<L: Legacy>(legacy: &L, before: Option<&L::Twin>, written: &L::Twin) -> Option<Patch> {
    let mut patch = Guarded::of(written.meta());
    let follows = before.is_none_or(|before| owner(legacy, before) == Owner::Legacy);
    if follows && let Some(stamp) = Stamp::of(written).filter(|stamp| stamp.stored != written.fingerprint()) {
        patch.require(&["metadata", "annotations", STAMP], written.annotations().get(STAMP));
        patch.set(&["metadata", "annotations", STAMP], Stamp { stored: written.fingerprint(), ..stamp }.to_json());
    }

    let inherited: Vec<_> = (legacy.managed_fields().iter())
        .filter(|entry| follows && entry.subresource.is_none())
        .map(|entry| ManagedFieldsEntry { api_version: Some(L::Twin::api_version(&()).into_owned()), ..entry.clone() })
        .collect();
    let identity =
        |entry: &ManagedFieldsEntry| (entry.manager.clone(), entry.operation.clone(), entry.subresource.clone());
    let mut managers = written.managed_fields().to_vec();
    managers.retain(|entry| !inherited.iter().any(|heir| identity(heir) == identity(entry)));
    managers.extend(inherited);
    managers.retain(|entry| entry.manager.as_deref() != Some(FIELD_MANAGER));
    if !managers.is_empty() {
        patch.set(&["metadata", "managedFields"], managers);
    }
    patch.finish()
}
