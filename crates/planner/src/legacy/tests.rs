//! The mirror's decisions, with its patches applied as the API server would.

use jiff::Timestamp;
use json_patch::Patch;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use nodewright_types::{LegacyDeploymentPolicy, NodeWright, Skyhook, Status, keys};
use serde_json::{Value, json};

use super::{
    Link, MIRRORED, Note, Owner, Remembering, Specified, owner, release, salvage,
    twin::{self, TwinWrite},
};

fn patched<K: Specified>(object: &K, patch: &Patch) -> K {
    let mut value = json!(object);
    // The API server lets a test for null pass on an absent member.
    let is_absent =
        |test: &json_patch::TestOperation| test.value.is_null() && value.pointer(test.path.as_str()).is_none();
    let operations: Vec<_> = (patch.iter())
        .filter(|operation| !matches!(operation, json_patch::PatchOperation::Test(test) if is_absent(test)))
        .cloned()
        .collect();
    json_patch::patch(&mut value, &operations).unwrap();
    let mut after: K = serde_json::from_value(value).unwrap();
    if after.fingerprint() != object.fingerprint() {
        after.meta_mut().generation = object.meta().generation.map(|generation| generation + 1);
    }
    after
}

fn skyhook(version: &str, metadata: Value) -> Skyhook {
    let mut object = json!({
        "metadata": {"name": "tuning", "uid": "legacy", "generation": 1},
        "spec": {"packages": {"sysctl": {"image": "example.invalid/sysctl", "version": version}}},
    });
    json_patch::merge(&mut object["metadata"], &metadata);
    serde_json::from_value(object).unwrap()
}

struct Pair<L: Remembering> {
    legacy: L,
    twin: Option<L::Twin>,
}

impl<L: Remembering> Pair<L> {
    fn new(legacy: L) -> Self {
        let mut pair = Self { legacy, twin: None };
        pair.mirror();
        pair
    }

    /// One pass, which must leave nothing for a second.
    fn mirror(&mut self) {
        use kube::Resource;
        match twin::write(&self.legacy, self.twin.as_ref()) {
            Some(TwinWrite::Create(mut twin)) => {
                (twin.meta_mut().uid, twin.meta_mut().generation) = (Some("twin".into()), Some(1));
                self.twin = Some(twin);
            }
            Some(TwinWrite::Patch(patch)) => self.twin = self.twin.as_ref().map(|twin| patched(twin, &patch)),
            None => {}
        }
        assert!(twin::write(&self.legacy, self.twin.as_ref()).is_none());
        self.note(None);
    }

    fn note(&mut self, failure: Option<&str>) {
        let link = Link::of(&self.legacy, self.twin.as_ref(), failure);
        if let Some(Note::Status(patch) | Note::Metadata(patch)) =
            self.legacy.note(self.twin.as_ref(), link, Timestamp::UNIX_EPOCH)
        {
            self.legacy = patched(&self.legacy, &patch);
        }
        assert_eq!(self.legacy.note(self.twin.as_ref(), link, Timestamp::MAX), None);
    }

    fn twin(&mut self) -> &mut L::Twin {
        self.twin.as_mut().unwrap()
    }

    fn owner(&self) -> Owner {
        owner(&self.legacy, self.twin.as_ref().unwrap())
    }
}

impl Pair<Skyhook> {
    fn edit_legacy(&mut self, version: &str) {
        self.legacy.spec = skyhook(version, json!({})).spec;
        *self.legacy.metadata.generation.as_mut().unwrap() += 1;
        self.mirror();
    }

    fn edit_twin(&mut self, version: &str) {
        self.twin().spec = skyhook(version, json!({})).spec;
        *self.twin().metadata.generation.as_mut().unwrap() += 1;
        self.mirror();
    }

    fn finish_twin(&mut self) {
        let generation = self.twin().metadata.generation;
        let ready = |type_: &str| {
            json!({"type": type_, "status": "True", "reason": "NodesConverged", "message": "",
                   "observedGeneration": generation, "lastTransitionTime": "2026-01-01T00:00:00Z"})
        };
        let status = json!({"status": "complete", "observedGeneration": generation, "completeNodes": "1/1",
                            "conditions": [ready("Ready"), ready("nodewright.nvidia.com/Ready")]});
        self.twin().status = serde_json::from_value(status).unwrap();
        self.mirror();
    }

    fn version(&mut self) -> String {
        self.twin().spec.packages["sysctl"].version.clone()
    }

    /// The status, and the reason of `Mirrored`.
    fn shown(&self) -> (Status, &str) {
        let status = self.legacy.status.as_ref().unwrap();
        assert_eq!(status.condition("Ready").unwrap().status == "True", status.status == Some(Status::Complete));
        (status.status.unwrap(), &status.condition(MIRRORED).unwrap().reason)
    }
}

fn settled() -> Pair<Skyhook> {
    let mut pair = Pair::new(skyhook("1.0.0", json!({})));
    pair.finish_twin();
    pair
}

fn beside(legacy: Skyhook, version: &str, annotations: Value) -> Pair<Skyhook> {
    let twin = json!(skyhook(version, json!({"uid": "twin", "annotations": annotations})));
    let mut pair = Pair { legacy, twin: Some(serde_json::from_value::<NodeWright>(twin).unwrap()) };
    pair.mirror();
    pair
}

#[test]
fn an_edit_flows_and_reads_complete_only_once_the_twin_has_finished_it() {
    let mut pair = settled();
    pair.legacy.metadata.generation = Some(6);
    pair.edit_legacy("2.0.0");
    assert_eq!(pair.version(), "2.0.0");
    assert_eq!(pair.shown(), (Status::Unknown, "InSync"));
    assert_eq!(pair.legacy.status.as_ref().unwrap().observed_generation, 1);

    pair.finish_twin();
    assert_eq!(pair.shown(), (Status::Complete, "InSync"));
    let status = pair.legacy.status.unwrap();
    assert_eq!(status.observed_generation, 7);
    assert_eq!(status.condition("skyhook.nvidia.com/Ready").unwrap().observed_generation, Some(7));
}

#[test]
fn a_recreated_skyhook_is_compared_by_content() {
    let mut pair = settled();
    pair.legacy = skyhook("1.0.0", json!({"uid": "second"}));
    pair.mirror();
    assert_eq!((pair.twin().metadata.generation, pair.shown()), (Some(1), (Status::Complete, "InSync")));

    pair.legacy = skyhook("2.0.0", json!({"uid": "third"}));
    pair.mirror();
    assert_eq!(pair.version(), "2.0.0");
}

#[test]
fn a_direct_edit_takes_the_spec_until_both_agree_again() {
    let mut pair = settled();
    pair.edit_twin("3.0.0");
    pair.finish_twin();
    assert_eq!((pair.owner(), pair.shown()), (Owner::Twin, (Status::Complete, "TwinOwnsSpec")));

    pair.edit_legacy("2.0.0");
    assert_eq!(pair.version(), "3.0.0");
    assert_eq!(pair.shown(), (Status::Blocked, "TwinOwnsSpec"));

    pair.edit_legacy("3.0.0");
    pair.edit_legacy("4.0.0");
    assert_eq!((pair.owner(), pair.version().as_str()), (Owner::Legacy, "4.0.0"));
}

#[test]
fn a_spec_that_admission_rewrote_is_no_direct_edit() {
    let mut pair = settled();
    pair.twin().spec.priority = Some(7);
    let follow_up = twin::follow_up(&pair.legacy, None, pair.twin.as_ref().unwrap()).unwrap();
    pair.twin = Some(patched(pair.twin(), &follow_up));
    pair.mirror();
    assert_eq!((pair.owner(), pair.twin().spec.priority), (Owner::Legacy, Some(7)));
}

#[test]
fn a_nodewright_that_no_mirror_made_is_never_written() {
    let mut pair = beside(skyhook("1.0.0", json!({"labels": {"team": "a"}})), "2.0.0", Value::Null);
    pair.finish_twin();
    assert_eq!((pair.owner(), pair.shown()), (Owner::Foreign, (Status::Blocked, "NameTaken")));
    assert!(pair.twin().labels().is_empty() && pair.twin().annotations().is_empty());

    pair.edit_legacy("2.0.0");
    assert_eq!(pair.shown(), (Status::Complete, "NameTaken"));
}

#[test]
fn the_go_operators_twin_is_adopted_as_it_is() {
    let frozen = || skyhook("1.0.0", json!({"annotations": {keys::legacy::PAUSE: "true"}}));
    let mut edited = beside(frozen(), "2.0.0", json!({keys::MIRRORED_FROM: "tuning"}));
    edited.finish_twin();
    assert_eq!((edited.owner(), edited.version().as_str(), edited.twin().is_paused()), (Owner::Twin, "2.0.0", false));
    assert_eq!(edited.shown(), (Status::Complete, "TwinOwnsSpec"));

    let mut untouched = beside(frozen(), "1.0.0", json!({keys::MIRRORED_FROM: "tuning"}));
    untouched.edit_legacy("1.1.0");
    assert_eq!(untouched.version(), "1.1.0");
}

#[test]
fn a_skyhook_recreated_under_the_go_operator_with_a_spec_that_never_ran_is_not_complete() {
    let recreated = skyhook("2.0.0", json!({"creationTimestamp": "2026-06-01T00:00:00Z"}));
    let mut pair = beside(recreated, "1.0.0", json!({keys::MIRRORED_FROM: "tuning"}));
    pair.finish_twin();
    assert_eq!((pair.version().as_str(), pair.shown()), ("1.0.0", (Status::Blocked, "TwinOwnsSpec")));
}

#[test]
fn pause_flows_only_when_it_changes_on_the_skyhook() {
    let mut pair = settled();
    pair.legacy.annotations_mut().insert(keys::legacy::PAUSE.into(), "true".into());
    pair.mirror();
    assert!(pair.twin().is_paused());

    pair.twin().annotations_mut().remove(keys::PAUSE);
    pair.twin().annotations_mut().insert(keys::DISABLE.into(), "true".into());
    pair.edit_legacy("2.0.0");
    assert!(!pair.twin().is_paused() && pair.twin().is_disabled());

    pair.twin().annotations_mut().insert(keys::PAUSE.into(), "true".into());
    pair.legacy.annotations_mut().clear();
    pair.mirror();
    assert!(!pair.twin().is_paused() && pair.twin().is_disabled());
}

#[test]
fn helms_release_is_carried_over_and_what_would_prune_the_twin_is_not() {
    let mut pair = Pair::new(skyhook(
        "1.0.0",
        json!({
            "labels": {"app.kubernetes.io/managed-by": "Helm", "app.kubernetes.io/instance": "app",
                       "kustomize.toolkit.fluxcd.io/name": "fleet", "skyhook.nvidia.com/pool": "old",
                       "nodewright.nvidia.com/pool": "new"},
            "annotations": {"meta.helm.sh/release-name": "tuning", "helm.sh/hook": "post-install",
                            "helm.sh/hook-delete-policy": "before-hook-creation", "argocd.argoproj.io/tracking-id": "app"},
            "ownerReferences": [{"apiVersion": "v1", "kind": "Namespace", "name": "a", "uid": "a"}],
            "finalizers": [keys::LEGACY_FINALIZER],
        }),
    ));
    let twin = pair.twin();
    assert_eq!(
        json!(twin.labels()),
        json!({"app.kubernetes.io/managed-by": "Helm", "nodewright.nvidia.com/pool": "new"})
    );
    let theirs: Vec<_> = twin.annotations().keys().filter(|key| !key.starts_with(keys::GROUP)).collect();
    assert_eq!(theirs, ["meta.helm.sh/release-name"]);
    assert!(twin.owner_references().is_empty() && twin.finalizers().is_empty());
}

#[test]
fn a_deleted_twin_stays_deleted_until_the_spec_changes() {
    let mut pair = settled();
    pair.twin = None;
    pair.mirror();
    pair.mirror();
    assert_eq!((pair.twin.is_none(), pair.shown()), (true, (Status::Blocked, "TwinDeleted")));
    pair.edit_legacy("2.0.0");
    assert_eq!(pair.version(), "2.0.0");
}

#[test]
fn an_edit_during_the_twins_deletion_gets_a_twin_afterwards() {
    let mut pair = settled();
    pair.twin().metadata.deletion_timestamp = Some(Time(Timestamp::UNIX_EPOCH));
    pair.edit_legacy("2.0.0");
    assert_eq!((pair.version().as_str(), pair.shown()), ("1.0.0", (Status::Blocked, "TwinTerminating")));
    pair.twin = None;
    pair.mirror();
    assert_eq!(pair.version(), "2.0.0");
}

#[test]
fn a_policys_deleted_twin_stays_deleted_too() {
    let policy = json!({"metadata": {"name": "slow", "uid": "legacy", "generation": 1},
                        "spec": {"default": {"budget": {"count": 1}, "strategy": {"fixed": {}}}}});
    let mut pair = Pair::new(serde_json::from_value::<LegacyDeploymentPolicy>(policy).unwrap());
    pair.twin().spec.apply_defaults();
    assert_eq!(pair.owner(), Owner::Legacy);
    pair.twin = None;
    pair.mirror();
    assert!(pair.twin.is_none());
    pair.legacy.metadata.generation = Some(2);
    pair.mirror();
    assert!(pair.twin.is_some());
}

#[test]
fn a_refused_twin_ends_a_stale_complete_and_still_gets_the_old_status() {
    let mut pair = Pair { legacy: skyhook("1.0.0", json!({})), twin: None };
    let old = json!({"status": "complete", "observedGeneration": 1, "configUpdates": {"sysctl": ["a.conf"]}});
    pair.legacy.status = serde_json::from_value(old).unwrap();
    pair.note(Some("policy not found"));
    assert_eq!(pair.shown(), (Status::Blocked, "CreateFailed"));

    pair.mirror();
    assert_eq!(pair.shown(), (Status::Unknown, "InSync"));
    assert_eq!(pair.twin().annotations()[super::handover::ANNOTATION], r#"{"configUpdates":{"sysctl":["a.conf"]}}"#);
}

#[test]
fn only_the_go_operators_finalizer_is_removed_and_only_on_deletion() {
    let mut legacy = skyhook("1.0.0", json!({"finalizers": ["example.com/keep", keys::LEGACY_FINALIZER]}));
    assert_eq!(release(&legacy), None);
    legacy.metadata.deletion_timestamp = Some(Time(Timestamp::UNIX_EPOCH));
    assert_eq!(patched(&legacy, &release(&legacy).unwrap()).finalizers(), ["example.com/keep"]);
    assert_eq!(twin::write(&legacy, None), None);
}

#[test]
fn an_unreadable_status_is_dropped_and_an_unreadable_spec_is_named() {
    let mut object = json!(settled().legacy);
    let whole = object.clone();
    object["status"]["nodeState"] = json!({"gpu-0": {"sysctl|1.0.0": {"stage": "unheard-of"}}});
    let (legacy, fault) = salvage::<Skyhook>(&object).unwrap();
    assert_eq!((legacy.spec.package_list().as_str(), legacy.status, fault), ("sysctl:1.0.0", None, None));

    object = whole;
    object["spec"]["priority"] = json!("high");
    let (legacy, fault) = salvage::<Skyhook>(&object).unwrap();
    assert!(legacy.had_twin() && fault.unwrap().to_string().contains("spec.priority"));
}
