//! Reading and writing objects as the cluster's administrator.

use std::path::Path;

use http::Method;
use serde_json::{Value, json};

use super::Cluster;
use crate::NAMESPACE;
use crate::api::{APPLY, JSON, Kind, MERGE, Reply, group_path, items, text};
use crate::fixtures::{parse_yaml, read_objects};

const APPLY_OPTIONS: &str = "fieldManager=scenario&force=true&fieldValidation=Strict";

impl Cluster {
    /// Any request. The body of a PATCH is a merge patch.
    #[track_caller]
    pub fn request(&self, method: Method, path: &str, body: Option<&Value>) -> Reply {
        let media = if method == Method::PATCH { MERGE } else { JSON };
        self.plane.admin.call(method, path, body.map(|body| (media, body)))
    }

    /// The path that an object is created under.
    #[track_caller]
    fn collection_of(&self, object: &Value) -> String {
        let api_version = text(&object["apiVersion"]);
        let served = self.request(Method::GET, &group_path(api_version), None).ok();
        let is_its_kind = |it: &&Value| it["kind"] == object["kind"] && !text(&it["name"]).contains('/');
        let Some(resource) = items(&served["resources"]).iter().find(is_its_kind) else {
            panic!("{api_version} has no kind {}", object["kind"]);
        };
        let kind = Kind { api_version, plural: text(&resource["name"]), namespaced: resource["namespaced"] == true };
        kind.within(object["metadata"]["namespace"].as_str().unwrap_or(NAMESPACE))
    }

    #[track_caller]
    fn apply_with(&self, object: &Value, options: &str) -> Reply {
        let path = format!("{}/{}?{options}", self.collection_of(object), text(&object["metadata"]["name"]));
        self.plane.admin.call(Method::PATCH, &path, Some((APPLY, object)))
    }

    /// Creates or edits an object by server-side apply. An unknown field is refused.
    #[track_caller]
    pub fn try_apply(&self, object: &Value) -> Reply {
        self.apply_with(object, APPLY_OPTIONS)
    }

    /// What [`Self::try_apply`] would answer.
    #[track_caller]
    pub fn dry_run(&self, object: &Value) -> Reply {
        self.apply_with(object, &format!("{APPLY_OPTIONS}&dryRun=All"))
    }

    #[track_caller]
    pub fn apply(&self, object: &Value) -> Value {
        self.try_apply(object).ok()
    }

    #[track_caller]
    pub fn apply_yaml(&self, yaml: &str) {
        for object in parse_yaml(yaml) {
            self.apply(&object);
        }
    }

    /// Applies a YAML file, or a folder of them.
    #[track_caller]
    pub fn apply_file(&self, path: impl AsRef<Path>) {
        for object in read_objects(path.as_ref()) {
            self.apply(&object);
        }
    }

    #[track_caller]
    pub fn create(&self, object: &Value) -> Value {
        self.request(Method::POST, &self.collection_of(object), Some(object)).ok()
    }

    /// Puts an object straight into etcd, as a restore does, so that it keeps its UID, times and status.
    pub fn restore(&self, kind: Kind, object: &Value) {
        self.plane.etcd.put(kind, object);
    }

    #[track_caller]
    pub fn get(&self, kind: Kind, name: &str) -> Value {
        self.request(Method::GET, &kind.path(name), None).ok()
    }

    #[track_caller]
    pub fn find(&self, kind: Kind, name: &str) -> Option<Value> {
        let reply = self.request(Method::GET, &kind.path(name), None);
        if reply.code == 404 { None } else { Some(reply.ok()) }
    }

    /// The objects of a kind in all namespaces.
    #[track_caller]
    pub fn list(&self, kind: Kind) -> Vec<Value> {
        items(&self.request(Method::GET, &kind.all(), None).ok()["items"]).to_vec()
    }

    #[track_caller]
    pub fn try_patch(&self, kind: Kind, name: &str, patch: Value) -> Reply {
        self.request(Method::PATCH, &kind.path(name), Some(&patch))
    }

    /// Edits an object by merge patch.
    #[track_caller]
    pub fn patch(&self, kind: Kind, name: &str, patch: Value) -> Value {
        self.try_patch(kind, name, patch).ok()
    }

    /// Merge-patches the status subresource. The patch is of the whole object: `{"status": ...}`.
    #[track_caller]
    pub fn patch_status(&self, kind: Kind, name: &str, patch: Value) -> Value {
        assert!(!patch["status"].is_null(), "a status patch needs a top-level `status`");
        self.request(Method::PATCH, &format!("{}/status", kind.path(name)), Some(&patch)).ok()
    }

    /// Sets a label, or removes it.
    #[track_caller]
    pub fn label(&self, kind: Kind, name: &str, key: &str, value: Option<&str>) {
        self.patch(kind, name, json!({"metadata": {"labels": {key: value}}}));
    }

    /// Sets an annotation, or removes it.
    #[track_caller]
    pub fn annotate(&self, kind: Kind, name: &str, key: &str, value: Option<&str>) {
        self.patch(kind, name, json!({"metadata": {"annotations": {key: value}}}));
    }

    #[track_caller]
    pub fn try_delete(&self, kind: Kind, name: &str) -> Reply {
        self.request(Method::DELETE, &kind.path(name), None)
    }

    /// Asks for an object's deletion, without waiting for it.
    #[track_caller]
    pub fn delete(&self, kind: Kind, name: &str) {
        self.try_delete(kind, name).ok();
    }

    #[track_caller]
    pub fn wait_gone(&self, kind: Kind, name: &str) {
        self.wait(&format!("{}/{name} to be gone", kind.plural), || self.find(kind, name).is_none());
    }
}
