//! What a cluster held at one moment, as a file with one JSON object on each line.

use std::fs;
use std::path::PathBuf;

use jiff::Timestamp;
use k8s_tests::api::text;
use k8s_tests::fixtures::now;
use k8s_tests::prelude::*;
use regex::{Captures, Regex};
use serde::{Deserialize, Serialize};

/// Pods come first, so that the safety check does not take an old interrupt pod for a new one.
const KINDS: [(&str, Kind); 5] =
    [("Pod", POD), ("ConfigMap", CONFIG_MAP), ("Node", NODE), ("DeploymentPolicy", POLICY), ("NodeWright", NODEWRIGHT)];

/// A stage that a kubelet began.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Begun {
    pub node: String,
    pub pod: String,
    pub package: String,
    pub stage: String,
}

/// What had been done to the hosts.
#[derive(Serialize, Deserialize)]
pub struct Past {
    taken: Timestamp,
    pub begun: Vec<Begun>,
    /// A node's name for each of its finished reboots.
    pub reboots: Vec<String>,
}

impl Past {
    pub fn of(cluster: &Cluster) -> Self {
        let runs = cluster.kubelet().runs().into_iter().filter(|run| run.stage != "preflight");
        Self {
            taken: now().parse().unwrap(),
            begun: runs.map(|Run { node, pod, package, stage, .. }| Begun { node, pod, package, stage }).collect(),
            reboots: cluster.safety().reboots.into_iter().flat_map(|(node, count)| vec![node; count]).collect(),
        }
    }

    /// This past, and what the cluster has done since. A pod that was restored while it ran counts once.
    pub fn and_since(&self, cluster: &Cluster) -> Self {
        let Self { taken, begun, reboots } = Self::of(cluster);
        let new = begun.into_iter().filter(|stage| !self.begun.contains(stage));
        Self {
            taken,
            begun: self.begun.iter().cloned().chain(new).collect(),
            reboots: [&self.reboots[..], &reboots].concat(),
        }
    }
}

fn path(release: &str, name: &str) -> PathBuf {
    repo(&format!("k8s-tests/stored/{release}/{name}.jsonl"))
}

pub fn save(cluster: &Cluster, release: &str, name: &str) {
    let mut lines = vec![json!(Past::of(cluster))];
    for (kind_name, kind) in KINDS {
        for mut object in cluster.list(kind) {
            let typed = json!({"apiVersion": kind.api_version, "kind": kind_name});
            json_patch::merge(&mut object, &typed);
            json_patch::merge(&mut object, &json!({"metadata": {"managedFields": null, "resourceVersion": null}}));
            if object["metadata"]["namespace"] != "kube-system" {
                lines.push(object);
            }
        }
    }
    let path = path(release, name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, lines.iter().map(|line| format!("{line}\n")).collect::<String>()).unwrap();
}

/// Every time in it, those inside annotations too, is moved on as if it had been taken just now.
pub fn load(cluster: &Cluster, release: &str, name: &str) -> Past {
    let file = fs::read_to_string(path(release, name)).unwrap();
    let (first, objects) = file.split_once('\n').unwrap();
    let past: Past = serde_json::from_str(first).unwrap();
    let age = now().parse::<Timestamp>().unwrap().duration_since(past.taken);
    let times = Regex::new(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?Z").unwrap();
    let objects =
        times.replace_all(objects, |time: &Captures| (time[0].parse::<Timestamp>().unwrap() + age).to_string());
    for object in objects.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()) {
        cluster.restore(KINDS.iter().find(|(name, _)| *name == text(&object["kind"])).unwrap().1, &object);
    }
    past
}
