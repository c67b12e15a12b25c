//! Objects as the Go operator leaves them, for a resource named `tuning`.

use std::collections::BTreeSet;

use k8s_tests::prelude::*;

pub const OLD: &str = "skyhook.nvidia.com";
pub const NEW: &str = "nodewright.nvidia.com";

/// A package, its stage and that stage's state.
pub type Entry = (&'static str, &'static str, &'static str);

pub const SYSCTL_DONE: Entry = ("sysctl", "config", "complete");
pub const FINISHED: [Entry; 2] = [SYSCTL_DONE, ("kernel", "post-interrupt", "complete")];
pub const REBOOTING: [Entry; 2] = [SYSCTL_DONE, ("kernel", "interrupt", "in_progress")];

pub fn spec(budget: u32) -> Value {
    json!({
        "interruptionBudget": {"count": budget}, "runtimeRequired": true, "autoTaintNewNodes": true,
        "packages": {
            "sysctl": {
                "version": "1.0.0", "image": "example.com/package", "configMap": {"sysctl.conf": "vm.swappiness=1"},
            },
            "kernel": {
                "version": "1.0.0", "image": "example.com/package", "dependsOn": {"sysctl": "1.0.0"},
                "interrupt": {"type": "reboot"},
                "configMap": {"grub.conf": "iommu=pt", "limits.conf": "nofile=1024"},
                "configInterrupts": {
                    "grub.conf": {"type": "reboot"}, "limits.conf": {"type": "service", "services": ["containerd"]},
                },
            },
        },
    })
}

pub fn state(entries: &[Entry]) -> Value {
    let entry = |(name, stage, state): &Entry| {
        let entry =
            json!({"name": name, "version": "1.0.0", "image": "example.com/package", "stage": stage, "state": state});
        (format!("{name}|1.0.0"), entry)
    };
    Value::Object(entries.iter().map(entry).collect())
}

/// Adds the keys of one group. The node's boot ID is `first`.
pub fn marked(node: GpuNode, group: &str, status: &str, entries: &[Entry]) -> GpuNode {
    let mut node = node
        .with(json!({"status": {"nodeInfo": {"bootID": "first"}}}))
        .label(&format!("{group}/status_tuning"), status)
        .annotation(&format!("{group}/status_tuning"), status)
        .annotation(&format!("{group}/version_tuning"), if group == OLD { "v0.15.0" } else { "v0.22.0" });
    let not_ready = if status == "complete" { "False" } else { "True" };
    let conditions = [("NotReady", not_ready), ("Erroring", "False")]
        .map(|(kind, status)| json!({"type": format!("{group}/tuning/{kind}"), "status": status}));
    node.0["status"]["conditions"].as_array_mut().unwrap().extend(conditions);
    if entries.is_empty() {
        node
    } else {
        node.annotation(&format!("{group}/nodeState_tuning"), &state(entries).to_string())
    }
}

pub fn node(group: &str, name: &str, status: &str, entries: &[Entry]) -> GpuNode {
    marked(GpuNode::new(name), group, status, entries)
}

pub fn cordoned_node(group: &str, name: &str, status: &str, entries: &[Entry]) -> GpuNode {
    node(group, name, status, entries).cordoned().annotation(&format!("{group}/cordon_tuning"), "true")
}

/// The resource that the Go operator rolls out, which owns what it creates.
pub struct GoOperator<'a> {
    cluster: &'a Cluster,
    group: &'static str,
    owner: Value,
}

fn reference_to(owner: &Value) -> Value {
    json!([{
        "apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": owner["metadata"]["name"],
        "uid": owner["metadata"]["uid"], "controller": true, "blockOwnerDeletion": true,
    }])
}

impl<'a> GoOperator<'a> {
    /// Up to v0.17: a Skyhook, and a Pod for each stage.
    pub fn with_pods(cluster: &'a Cluster, spec: Value, status: Value) -> Self {
        let mut tuning = skyhook("tuning", spec);
        tuning["metadata"]["finalizers"] = json!(["skyhook.nvidia.com/skyhook"]);
        tuning["metadata"]["annotations"] = json!({"skyhook.nvidia.com/version": "v0.15.0"});
        cluster.create(&tuning);
        Self::new(cluster, OLD, cluster.patch_status(SKYHOOK, "tuning", json!({"status": status})))
    }

    /// From v0.18: a NodeWright made from a Skyhook, and a Job for each stage.
    pub fn with_jobs(cluster: &'a Cluster, spec: Value, status: Value) -> Self {
        let mut tuning = nodewright("tuning", spec);
        tuning["metadata"]["finalizers"] = json!([key("nodewright")]);
        tuning["metadata"]["annotations"] =
            json!({key("version"): "v0.22.0", key("mirrored-from"): "tuning", key("mirrored-generation"): "1"});
        cluster.create(&tuning);
        Self::new(cluster, NEW, cluster.patch_status(NODEWRIGHT, "tuning", json!({"status": status})))
    }

    fn new(cluster: &'a Cluster, group: &'static str, owner: Value) -> Self {
        for (name, package) in owner["spec"]["packages"].as_object().unwrap() {
            cluster.create(&json!({
                "apiVersion": "v1", "kind": "ConfigMap", "data": package["configMap"],
                "metadata": {
                    "name": format!("tuning-{name}-1.0.0"), "namespace": "nodewright",
                    "labels": {format!("{group}/name"): "tuning"}, "ownerReferences": reference_to(&owner),
                },
            }));
        }
        cluster.create(&json!({
            "apiVersion": "v1", "kind": "ConfigMap", "data": {"labels.json": "{}"},
            "metadata": {
                "name": "tuning-node-metadata", "namespace": "nodewright",
                "labels": {format!("{group}/skyhook-node-meta"): "tuning"}, "ownerReferences": reference_to(&owner),
            },
        }));
        Self { cluster, group, owner }
    }

    pub fn run_id(&self) -> String {
        format!("tuning-{}-1", self.owner["metadata"]["uid"].as_str().unwrap())
    }

    pub fn copy_folder(&self, package: &str) -> String {
        format!("/var/lib/skyhook/tuning/{package}-1.0.0-{}-1", self.owner["metadata"]["uid"].as_str().unwrap())
    }

    fn template(&self, node: &str, package: &str, stage: &str) -> Value {
        let group = self.group;
        let agent = |name: String, args: Value| {
            let env = [json!({"name": "SKYHOOK_RESOURCE_ID", "value": format!("{}_{package}_1.0.0", self.run_id())})];
            json!({"name": name, "image": "example.com/go-agent", "args": args, "env": env})
        };
        let work = match stage {
            "interrupt" => {
                vec![agent(stage.into(), json!([stage, "/root", "/copy", "eyJ0eXBlIjoibm9kZV9yZXN0YXJ0In0="]))]
            }
            _ => vec![
                json!({"name": format!("{package}-init"), "image": "example.com/package", "command": ["/bin/sh"]}),
                agent(format!("{package}-{stage}"), json!([stage, "/root", "/copy"])),
                agent(format!("{package}-{stage}check"), json!([format!("{stage}-check"), "/root", "/copy"])),
            ],
        };
        let about = json!({"name": package, "version": "1.0.0", "skyhook": "tuning", "stage": stage, "image": "example.com/package"});
        json!({
            "metadata": {
                "labels": {format!("{group}/name"): "tuning", format!("{group}/package"): format!("{package}-1.0.0")},
                "annotations": {format!("{group}/package"): about.to_string()},
            },
            "spec": {
                "nodeName": node, "initContainers": work,
                "containers": [{"name": if group == OLD { "pause" } else { "done" }, "image": "example.com/package"}],
                "restartPolicy": if group == OLD || stage == "interrupt" { "OnFailure" } else { "Never" },
                "tolerations": [{"key": "node.kubernetes.io/unschedulable", "operator": "Exists"}],
            },
        })
    }

    /// Returns its name.
    pub fn pod(&self, node: &str, package: &str, stage: &str) -> String {
        let (mut pod, name) = (self.template(node, package, stage), format!("go-{package}-{stage}-{node}"));
        let metadata = json!({"name": name, "namespace": "nodewright", "ownerReferences": reference_to(&self.owner)});
        json_patch::merge(&mut pod, &json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata}));
        self.cluster.create(&pod);
        name
    }

    /// Returns its name. `extra` is merged into it.
    pub fn job(&self, node: &str, package: &str, stage: &str, extra: Value) -> String {
        let (template, name) = (self.template(node, package, stage), format!("go-{package}-{stage}-{node}"));
        let mut job = json!({
            "apiVersion": "batch/v1", "kind": "Job", "metadata": template["metadata"],
            "spec": {"template": template, "backoffLimit": 0},
        });
        let metadata = json!({
            "name": name, "namespace": "nodewright", "ownerReferences": reference_to(&self.owner),
            "annotations": {key("resource-id"): self.run_id()},
        });
        json_patch::merge(&mut job, &json!({"metadata": metadata}));
        json_patch::merge(&mut job, &extra);
        self.cluster.create(&job);
        name
    }
}

/// The stages that our own pods have begun on a node, as `package stage`.
pub fn our_work(cluster: &Cluster, node: &str) -> Vec<String> {
    let ours =
        cluster.kubelet().runs_of(on().node(node)).into_iter().filter(|run| run.image.starts_with("example.com/agent"));
    ours.map(|run| format!("{} {}", run.package, run.stage)).collect()
}

/// The host folders that our own pods have copied packages to on a node.
pub fn our_folders(cluster: &Cluster, node: &str) -> BTreeSet<String> {
    let pods = cluster.list(POD).into_iter().filter(|pod| pod["spec"]["nodeName"] == node);
    pods.filter_map(|pod| Some(pod["spec"]["initContainers"][0]["env"][0]["value"].as_str()?.to_owned())).collect()
}

/// No node is left cordoned or gated, and none was ever tainted by us.
pub fn assert_in_service(cluster: &Cluster) {
    for node in cluster.list(NODE) {
        assert!(node["spec"]["unschedulable"].is_null(), "{} is cordoned", node["metadata"]["name"]);
        assert!(!node["spec"]["taints"].to_string().contains("runtime-required"), "{}", node["spec"]);
    }
    for node in cluster.history(NODE).into_iter().filter_map(|change| change.object) {
        assert!(!node["spec"]["taints"].to_string().contains(NEW), "{} was auto-tainted", node["metadata"]["name"]);
    }
}
