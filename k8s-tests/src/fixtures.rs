//! Objects to put in a cluster.

use std::path::Path;
use std::time::Duration;

use serde_json::{Value, json};

use crate::api::{Kind, items, kinds::*, text};
use crate::paths;

/// A pod annotation: how long the pod takes to stop.
pub(crate) const SHUTDOWN_MILLIS: &str = "example.com/shutdown-millis";

/// One of the operator's label or annotation keys.
pub fn key(name: &str) -> String {
    format!("nodewright.nvidia.com/{name}")
}

fn resource(kind: Kind, kind_name: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": kind.api_version, "kind": kind_name, "metadata": {"name": name}, "spec": spec})
}

pub fn nodewright(name: &str, spec: Value) -> Value {
    resource(NODEWRIGHT, "NodeWright", name, spec)
}

pub fn skyhook(name: &str, spec: Value) -> Value {
    resource(SKYHOOK, "Skyhook", name, spec)
}

pub fn policy(name: &str, spec: Value) -> Value {
    resource(POLICY, "DeploymentPolicy", name, spec)
}

/// A package with no interrupt.
pub fn package(version: &str) -> Value {
    json!({"version": version, "image": "example.com/package"})
}

/// A legacy object with its group and kind renamed, as a migrating user would.
pub fn renamed(legacy: &Value) -> Value {
    let mut object = legacy.clone();
    if object["apiVersion"] == SKYHOOK.api_version {
        object["apiVersion"] = NODEWRIGHT.api_version.into();
    }
    if object["kind"] == "Skyhook" {
        object["kind"] = "NodeWright".into();
    }
    object
}

/// The documents of a YAML text.
#[track_caller]
pub fn parse_yaml(yaml: &str) -> Vec<Value> {
    let documents: Vec<Value> = serde_saphyr::from_multiple(yaml).unwrap_or_else(|error| panic!("bad YAML: {error}"));
    documents.into_iter().filter(|document| !document.is_null()).collect()
}

/// The objects in a YAML file, or in a folder of them.
#[track_caller]
pub fn read_objects(path: &Path) -> Vec<Value> {
    if path.is_dir() {
        let files = paths::entries(path).into_iter().filter(|file| file.extension().is_some_and(|end| end == "yaml"));
        let objects = files.flat_map(|file| read_objects(&file));
        return objects.filter(|object| !object["metadata"].is_null()).collect();
    }
    parse_yaml(&std::fs::read_to_string(path).unwrap_or_else(|error| panic!("read {}: {error}", path.display())))
}

pub(crate) fn boot_id() -> String {
    format!("{:032x}", rand::random::<u128>())
}

/// The present, as Kubernetes writes it.
pub fn now() -> String {
    jiff::Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string()
}

pub(crate) fn ready_condition(ready: bool, time: &str) -> Value {
    let (status, reason) = if ready { ("True", "KubeletReady") } else { ("Unknown", "NodeStatusUnknown") };
    json!({"type": "Ready", "status": status, "reason": reason, "lastHeartbeatTime": time, "lastTransitionTime": time})
}

/// A Ready node with four GPUs.
#[derive(Clone)]
pub struct GpuNode(pub Value);

impl GpuNode {
    pub fn new(name: &str) -> Self {
        let capacity = json!({"cpu": "144", "memory": "960Gi", "pods": "110", "nvidia.com/gpu": "4"});
        Self(json!({
            "apiVersion": "v1", "kind": "Node",
            "metadata": {"name": name, "labels": {
                "kubernetes.io/hostname": name, "kubernetes.io/os": "linux", "kubernetes.io/arch": "arm64",
                "nvidia.com/gpu.present": "true", "nvidia.com/gpu.clique": "rack-0",
            }},
            "spec": {"taints": []},
            "status": {
                "capacity": capacity, "allocatable": capacity, "conditions": [ready_condition(true, &now())],
                "nodeInfo": {"bootID": boot_id(), "kubeletVersion": "v1.34.3", "operatingSystem": "linux"},
            },
        }))
    }

    pub fn name(&self) -> &str {
        text(&self.0["metadata"]["name"])
    }

    /// Puts it in an NVLink domain.
    pub fn rack(self, rack: &str) -> Self {
        self.label("nvidia.com/gpu.clique", rack)
    }

    pub fn label(self, key: &str, value: &str) -> Self {
        self.with(json!({"metadata": {"labels": {key: value}}}))
    }

    /// With the labels that a NodeWright's or Skyhook's `nodeSelectors` ask for.
    pub fn selected_by(mut self, resource: &Value) -> Self {
        let selector = &resource["spec"]["nodeSelectors"];
        for expression in items(&selector["matchExpressions"]) {
            let key = text(&expression["key"]);
            self = match text(&expression["operator"]) {
                "In" => self.label(key, text(&expression["values"][0])),
                "Exists" if self.0["metadata"]["labels"][key].is_null() => self.label(key, "true"),
                _ => self,
            };
        }
        let exact = selector["matchLabels"].as_object().into_iter().flatten();
        exact.fold(self, |node, (key, value)| node.label(key, text(value)))
    }

    pub fn annotation(self, key: &str, value: &str) -> Self {
        self.with(json!({"metadata": {"annotations": {key: value}}}))
    }

    pub fn taint(mut self, key: &str, value: &str, effect: &str) -> Self {
        let taints = self.0["spec"]["taints"].as_array_mut().expect("taints are a list");
        taints.push(json!({"key": key, "value": value, "effect": effect}));
        self
    }

    pub fn cordoned(self) -> Self {
        self.with(json!({"spec": {"unschedulable": true}}))
    }

    /// Changes anything else, by merge patch.
    pub fn with(mut self, patch: Value) -> Self {
        json_patch::merge(&mut self.0, &patch);
        self
    }
}

/// A user's pod in `default`, owned by a StatefulSet whose controller does not run, so nothing re-creates it.
#[derive(Clone)]
pub struct Workload {
    pub pod: Value,
    pub(crate) owner_kind: Option<&'static str>,
}

impl Workload {
    pub fn new(name: &str, node: &str) -> Self {
        let pod = json!({
            "apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "namespace": "default"},
            "spec": {"nodeName": node, "containers": [{"name": "main", "image": "example.com/workload:1"}]},
        });
        Self { pod, owner_kind: Some("StatefulSet") }
    }

    pub fn namespace(self, namespace: &str) -> Self {
        self.with(json!({"metadata": {"namespace": namespace}}))
    }

    pub fn label(self, key: &str, value: &str) -> Self {
        self.with(json!({"metadata": {"labels": {key: value}}}))
    }

    /// With no controller.
    pub fn unmanaged(self) -> Self {
        Self { owner_kind: None, ..self }
    }

    pub fn daemon_set(self) -> Self {
        Self { owner_kind: Some("DaemonSet"), ..self }
    }

    pub fn empty_dir(self) -> Self {
        self.with(json!({"spec": {"volumes": [{"name": "scratch", "emptyDir": {}}]}}))
    }

    pub fn gpus(mut self, count: u32) -> Self {
        self.pod["spec"]["containers"][0]["resources"] = json!({"limits": {"nvidia.com/gpu": count.to_string()}});
        self
    }

    /// How long it takes to stop once evicted.
    pub fn shutdown(self, time: Duration) -> Self {
        self.with(json!({"metadata": {"annotations": {SHUTDOWN_MILLIS: time.as_millis().to_string()}}}))
    }

    /// Changes anything else, by merge patch.
    pub fn with(mut self, patch: Value) -> Self {
        json_patch::merge(&mut self.pod, &patch);
        self
    }
}
