//! The part of a Pod that the kubelet reads. Decoding no more keeps it quick with tens of thousands of pods.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use k8s_openapi::api::core::v1::Pod;
use kube::Resource;
use kube::api::ObjectMeta;
use serde::Deserialize;
use serde_json::Value;

use super::Run;
use crate::api::text;

#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = Pod)]
pub struct SlimPod {
    #[serde(deserialize_with = "slim_metadata")]
    pub metadata: ObjectMeta,
    pub spec: Spec,
    pub status: Status,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub node_name: String,
    pub restart_policy: String,
    pub active_deadline_seconds: Option<u64>,
    pub init_containers: Vec<Container>,
    pub containers: Vec<Container>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Container {
    pub name: String,
    pub image: String,
    command: Vec<String>,
    args: Vec<String>,
    env: Vec<Variable>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Variable {
    name: String,
    value: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Status {
    pub phase: String,
}

/// Skips `managedFields`, which is most of a pod.
fn slim_metadata<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<ObjectMeta, D::Error> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Slim {
        name: Option<String>,
        namespace: Option<String>,
        uid: Option<String>,
        resource_version: Option<String>,
        deletion_timestamp: Option<k8s_openapi::apimachinery::pkg::apis::meta::v1::Time>,
        annotations: Option<BTreeMap<String, String>>,
    }
    let Slim { name, namespace, uid, resource_version, deletion_timestamp, annotations } =
        Slim::deserialize(deserializer)?;
    Ok(ObjectMeta { name, namespace, uid, resource_version, deletion_timestamp, annotations, ..ObjectMeta::default() })
}

impl SlimPod {
    pub fn all_containers(&self) -> impl Iterator<Item = &Container> {
        self.spec.init_containers.iter().chain(&self.spec.containers)
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.status.phase.as_str(), "Succeeded" | "Failed")
    }

    /// What each container would run, in order. A workload's containers have no package.
    pub fn runs(&self) -> Vec<Run> {
        let mut annotations = self.metadata.annotations.iter().flatten();
        let package = annotations.find(|(key, _)| key.ends_with(".nvidia.com/package"));
        let package: Value = package.and_then(|(_, json)| serde_json::from_str(json).ok()).unwrap_or_default();
        let run = |container: &Container| {
            let mut run = Run {
                node: self.spec.node_name.clone(),
                pod: self.metadata.name.clone().unwrap_or_default(),
                ..Run::default()
            };
            if !package.is_null() {
                run.resource = text(&package["skyhook"]).to_owned();
                run.package = text(&package["name"]).to_owned();
                run.version = text(&package["version"]).to_owned();
                run.stage = container.stage().to_owned();
                run.image = container.image.clone();
                run.env = container.env.iter().map(|pair| (pair.name.clone(), pair.value.clone())).collect();
                run.interrupt = container.interrupt();
            }
            run
        };
        self.all_containers().map(run).collect()
    }
}

impl Container {
    fn stage(&self) -> &str {
        match self.args.as_slice() {
            _ if self.name.ends_with("-init") => "copy",
            _ if !self.command.is_empty() => &self.name,
            [run, stage, ..] if run == "run" => stage,
            [mode, ..] => mode,
            [] => &self.name,
        }
    }

    fn interrupt(&self) -> Option<Value> {
        let data = self.args.last().filter(|_| self.stage() == "interrupt")?;
        serde_json::from_slice(&BASE64_STANDARD.decode(data).ok()?).ok()
    }
}
