//! One suite on nodes of its own.

use std::{collections::BTreeMap, path::PathBuf};

use k8s_tests::fixtures::read_objects;
use k8s_tests::kubelet::Match;

use super::*;

/// Added to each selector, so that suites can share a cluster.
const SUITE_LABEL: &str = "example.com/suite";

pub const INSTALL: &str = "apply config";
pub const INSTALL_AND_INTERRUPT: &str = "apply config interrupt post-interrupt";

pub struct Story<'a> {
    pub cluster: &'a Cluster,
    /// The resource that the steps are about: the last one that was sent.
    pub resource: String,
    /// The first node, whose stages are checked.
    pub node: String,
    folder: PathBuf,
    /// The kind that the manifests are sent as.
    front: Kind<'static>,
    nodes: Vec<String>,
    used: BTreeSet<PathBuf>,
    runs_checked: usize,
}

impl<'a> Story<'a> {
    pub fn new(cluster: &'a Cluster, folder: PathBuf, front: Kind<'static>) -> Self {
        let (resource, node, nodes, used) = Default::default();
        Self { cluster, resource, node, folder, front, nodes, used, runs_checked: 0 }
    }

    fn suite(&self) -> &str {
        self.folder.file_name().unwrap().to_str().unwrap()
    }

    fn read(&mut self, file: &str) -> Vec<Value> {
        let path = self.folder.join(format!("{file}.yaml"));
        let objects = read_objects(&path);
        self.used.insert(path);
        objects.into_iter().map(|object| self.adapted(object)).collect()
    }

    fn adapted(&self, mut object: Value) -> Value {
        if object["kind"] == "Skyhook" {
            object["spec"]["nodeSelectors"]["matchLabels"][SUITE_LABEL] = self.suite().into();
        }
        if self.front == SKYHOOK {
            return object;
        }
        // The controls are named after the group too.
        let metadata = object["metadata"].to_string().replace("skyhook.nvidia.com/", &key(""));
        object["metadata"] = serde_json::from_str(&metadata).unwrap();
        renamed(&object)
    }

    /// Adds nodes that the file's resource selects, and names that resource for the kubelet's rules.
    pub fn add_nodes(&mut self, file: &str, count: usize, shape: impl Fn(GpuNode) -> GpuNode) -> &mut Self {
        let resource = self.read(file).remove(0);
        self.resource = text(&resource["metadata"]["name"]).to_owned();
        for _ in 0..count {
            let name = format!("{}-{}", self.suite().replace('_', "-"), self.nodes.len());
            self.nodes.push(self.cluster.add_node(shape(GpuNode::new(&name).selected_by(&resource))));
        }
        self.node = self.nodes[0].clone();
        self
    }

    /// One node, for the suite's usual first file.
    pub fn add_node(&mut self) -> &mut Self {
        self.add_nodes("skyhook", 1, |node| node)
    }

    /// Creates the object or replaces its spec, as the suites do. Server-side apply cannot empty a map.
    #[track_caller]
    fn put(&self, object: &Value) -> Reply {
        let name = text(&object["metadata"]["name"]);
        self.cluster.wait_for(&format!("a write of {name} with no conflict"), || {
            let Some(mut stored) = self.cluster.find(self.front, name) else {
                return Some(self.cluster.try_apply(object));
            };
            stored["spec"] = object["spec"].clone();
            let reply = self.cluster.request(Method::PUT, &self.front.path(name), Some(&stored));
            (reply.code != 409).then_some(reply)
        })
    }

    #[track_caller]
    pub fn apply(&mut self, file: &str) -> &mut Self {
        for object in self.read(file) {
            self.put(&object).ok();
            if object["kind"] != "DeploymentPolicy" {
                self.resource = text(&object["metadata"]["name"]).to_owned();
                self.cluster.wait("its NodeWright", || self.cluster.find(NODEWRIGHT, &self.resource).is_some());
            }
        }
        self
    }

    /// Merges the file into the objects.
    #[track_caller]
    pub fn patch(&mut self, file: &str) -> &mut Self {
        for object in self.read(file) {
            self.cluster.patch(self.front, text(&object["metadata"]["name"]), object.clone());
        }
        self
    }

    #[track_caller]
    pub fn is_refused(&mut self, file: &str, cause: &str) -> &mut Self {
        let object = self.read(file).pop().unwrap();
        let refusal = self.put(&object).refusal();
        assert!(refusal.contains(cause), "{file}: {refusal}");
        self
    }

    /// The usual start: one node, and the first file rolled out.
    #[track_caller]
    pub fn install(&mut self) -> &mut Self {
        self.add_node().apply("skyhook").completes()
    }

    /// A Skyhook's twin outlives it, so that is deleted too.
    #[track_caller]
    pub fn delete(&mut self) -> &mut Self {
        if self.front == SKYHOOK {
            self.cluster.delete(SKYHOOK, &self.resource);
            self.cluster.wait_gone(SKYHOOK, &self.resource);
        }
        self.cluster.delete(NODEWRIGHT, &self.resource);
        self
    }

    pub fn on(&self) -> Match {
        on().node(&self.node)
    }

    #[track_caller]
    pub fn reaches(&mut self, rule: &Rule) -> &mut Self {
        self.cluster.wait(&format!("{} to reach the kubelet's rule", self.resource), || rule.hits() > 0);
        self
    }

    pub fn status(&self) -> Value {
        self.cluster.get(self.front, &self.resource)["status"].take()
    }

    /// Waits for this status at the current generation.
    #[track_caller]
    pub fn reads(&mut self, expected: &str) -> &mut Self {
        let current = || {
            let object = self.cluster.get(self.front, &self.resource);
            let is_current = object["status"]["observedGeneration"] == object["metadata"]["generation"];
            if is_current { object["status"]["status"].clone() } else { Value::Null }
        };
        self.cluster.wait_eq(&format!("the status of {}", self.resource), current, expected);
        self
    }

    #[track_caller]
    pub fn completes(&mut self) -> &mut Self {
        self.reads("complete");
        assert_eq!(self.status()["completeNodes"], format!("{0}/{0}", self.nodes.len()), "{}", self.resource);
        assert!(!self.nodes.iter().any(|node| self.cluster.is_cordoned(node)), "{}", self.resource);
        self
    }

    #[track_caller]
    pub fn raises(&mut self, condition: &str, reason: &str) -> &mut Self {
        assert_eq!(self.cluster.wait_condition(&self.resource, condition)["reason"], reason, "{}", self.resource);
        self
    }

    /// Each package that ran since this was last asked, with its stages.
    #[track_caller]
    pub fn ran(&mut self, expected: &[(&str, &str)]) -> &mut Self {
        let runs = self.cluster.kubelet().runs_of(self.on());
        let mut stages: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for run in runs[self.runs_checked..].iter().filter(|run| !run.stage.ends_with("-check")) {
            stages.entry(run.package.as_str()).or_default().push(run.stage.as_str());
        }
        let expected = expected.iter().map(|(package, stages)| (*package, stages.split(' ').collect()));
        assert_eq!(stages, expected.collect(), "{}", self.resource);
        self.runs_checked = runs.len();
        self
    }

    /// The data of the node's latest interrupt.
    #[track_caller]
    pub fn interrupted(&mut self, expected: Value) -> &mut Self {
        let latest = self.cluster.kubelet().runs_of(self.on()).into_iter().rev().find_map(|run| run.interrupt);
        assert_eq!(latest, Some(expected), "{}", self.resource);
        self
    }

    /// Waits until the node's entries are just these, each as `name|version stage state`.
    #[track_caller]
    pub fn holds(&mut self, expected: &[&str]) -> &mut Self {
        let entries = || -> Vec<_> {
            let state = self.cluster.node_state(&self.node, &self.resource);
            let entries = state.as_object().into_iter().flatten();
            entries.map(|(key, it)| format!("{key} {} {}", text(&it["stage"]), text(&it["state"]))).collect()
        };
        self.cluster.wait_eq(&format!("the entries of {}", self.resource), entries, expected);
        self
    }

    pub fn set_state(&mut self, state: Option<&str>) -> &mut Self {
        self.cluster.annotate(NODE, &self.node, &key(&format!("nodeState_{}", self.resource)), state);
        self
    }

    pub fn assert_every_file_was_used(&self) {
        assert_eq!(self.used, entries(&self.folder).into_iter().collect());
    }
}

pub fn restart_of(services: &[&str]) -> Value {
    json!({"type": "service_restart", "services": services})
}
