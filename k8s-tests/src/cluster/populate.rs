//! Nodes and users' pods.

use futures::{StreamExt, stream};
use http::Method;
use serde_json::{Value, json};

use super::Cluster;
use crate::api::{JSON, Kind, items, kinds::*, text};
use crate::block_on;
use crate::fixtures::{GpuNode, Workload};

impl Cluster {
    #[track_caller]
    pub fn add_namespace(&self, name: &str) {
        self.apply(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}));
    }

    /// Returns its name.
    #[track_caller]
    pub fn add_node(&self, node: GpuNode) -> String {
        self.request(Method::POST, &NODE.all(), Some(&node.0)).ok();
        node.name().to_owned()
    }

    /// Adds `gpu-0`, `gpu-1` and so on.
    #[track_caller]
    pub fn add_nodes(&self, count: usize) -> Vec<String> {
        (0..count).map(|index| self.add_node(GpuNode::new(&format!("gpu-{index}")))).collect()
    }

    /// Changes a node's taints without losing anyone else's change.
    #[track_caller]
    pub fn edit_taints(&self, node: &str, edit: impl Fn(&mut Vec<Value>)) {
        let reply = self.wait_for("the taints to be written", || {
            let before = self.get(NODE, node);
            let mut taints = items(&before["spec"]["taints"]).to_vec();
            edit(&mut taints);
            let guard = json!({"resourceVersion": before["metadata"]["resourceVersion"]});
            let reply = self.try_patch(NODE, node, json!({"metadata": guard, "spec": {"taints": taints}}));
            (reply.code != 409).then_some(reply)
        });
        reply.ok();
    }

    /// Adds a pod, waits until it runs, and returns its `namespace/name`.
    #[track_caller]
    pub fn add_workload(&self, workload: Workload) -> String {
        let mut pod = workload.pod;
        let namespace = text(&pod["metadata"]["namespace"]).to_owned();
        if self.find(Kind::global("v1", "namespaces"), &namespace).is_none() {
            self.add_namespace(&namespace);
        }
        if let Some(kind) = workload.owner_kind.filter(|_| pod["metadata"]["ownerReferences"].is_null()) {
            pod["metadata"]["ownerReferences"] = json!([self.workload_owner(kind, &namespace)]);
        }
        let name = format!("{namespace}/{}", text(&self.create(&pod)["metadata"]["name"]));
        // A drain may take it at any moment.
        self.wait(&format!("{name} to run"), || {
            self.find(POD, &name).is_none_or(|it| it["status"]["phase"] != "Pending")
        });
        name
    }

    /// A reference to a real StatefulSet or DaemonSet, which keeps the garbage collector off its pods.
    #[track_caller]
    pub fn workload_owner(&self, kind: &str, namespace: &str) -> Value {
        let labels = json!({"owner": "workloads"});
        let template =
            json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "main", "image": "x"}]}});
        let owner = self.apply(&json!({
            "apiVersion": "apps/v1", "kind": kind, "metadata": {"name": "workloads", "namespace": namespace},
            "spec": {"selector": {"matchLabels": labels}, "template": template},
        }));
        json!({"apiVersion": "apps/v1", "kind": kind, "name": "workloads", "uid": owner["metadata"]["uid"], "controller": true})
    }

    /// Creates many objects of one kind, several at a time.
    pub fn create_all(&self, kind: Kind, objects: impl Iterator<Item = Value>) {
        let create = |object: Value| async move {
            let path = kind.within(text(&object["metadata"]["namespace"]));
            let reply = self.plane.admin.send(Method::POST, &path, Some((JSON, &object))).await;
            reply.expect("create an object").ok();
        };
        block_on(stream::iter(objects).for_each_concurrent(16, create));
    }
}
