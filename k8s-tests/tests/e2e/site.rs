//! The cluster under test, reached as a user reaches it: with kubectl and helm.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::Command;
use std::{env, thread};

use k8s_tests::api::{items, text};
use k8s_tests::lab::{NODE_LABEL, images::TAG};
use k8s_tests::prelude::*;
use k8s_tests::process::{Process, scratch, tail};
use k8s_tests::wait;
use tempfile::TempDir;

/// Holds the tests' own workloads.
pub const WORKLOADS: &str = "nodewright-e2e";
const GROUPS: [&str; 2] = ["nodewright.nvidia.com", "skyhook.nvidia.com"];

/// A cluster without NodeWright. Dropping it removes what the test installed, and prints its state after a failure.
pub struct Site {
    /// The nodes that a test may change and reboot.
    pub nodes: Vec<String>,
    context: String,
    registry: String,
    kubeconfig: PathBuf,
    dir: TempDir,
    /// Empty until the cluster is known to hold nothing of the user's that the clean-up would take.
    namespaces: Vec<String>,
}

impl Site {
    pub fn start() -> Self {
        Self::with_namespaces(&[])
    }

    /// For a test that also installs into these namespaces.
    pub fn with_namespaces(others: &[&str]) -> Self {
        Self::with(2, others)
    }

    /// For a test that needs at least this many nodes.
    pub fn with(nodes: usize, others: &[&str]) -> Self {
        let named = |name| env::var(name).unwrap_or_else(|_| panic!("{name} is not set: use `make e2e`"));
        let (context, registry, dir) = (named("E2E_CONTEXT"), named("E2E_REGISTRY"), scratch());
        // A kubeconfig with that context alone, so that no command can reach another cluster.
        let view = ["config", "view", "--minify", "--flatten", "--context", &context];
        let kubeconfig = dir.path().join("kubeconfig");
        std::fs::write(&kubeconfig, run(Command::new(tool("kubectl")).args(view)).ok()).unwrap();
        let mut site = Self { nodes: Vec::new(), context, registry, kubeconfig, dir, namespaces: Vec::new() };

        site.nodes = site.names(&["nodes", "--selector", &format!("{NODE_LABEL}=true")]);
        assert!(site.nodes.len() >= nodes, "label {nodes} or more nodes that may be rebooted with {NODE_LABEL}=true");
        let namespaces: Vec<String> = [NAMESPACE, WORKLOADS].iter().chain(others).map(|&name| name.into()).collect();
        let mut taken = site.names(&["namespaces"]);
        taken.retain(|name| namespaces.contains(name));
        taken.extend(site.our_crds());
        assert!(taken.is_empty(), "{} already has {taken:?}, which the tests would delete", site.context);
        site.namespaces = namespaces;

        site.kubectl(&["create", "namespace", WORKLOADS]).ok();
        site.start_host_readers();
        site
    }

    /// The repository of one of the images in [`k8s_tests::lab::images::publish`].
    pub fn repository(&self, name: &str) -> String {
        format!("{}/{name}", self.registry)
    }

    /// A command with this cluster's kubeconfig. It keeps the user's environment, for their credential plugins.
    pub fn command(&self, program: PathBuf) -> Command {
        let mut command = Command::new(program);
        command.env("KUBECONFIG", &self.kubeconfig).env_remove("HELM_KUBECONTEXT").current_dir(repo(""));
        command
    }

    #[track_caller]
    pub fn kubectl(&self, arguments: &[&str]) -> Output {
        run(self.command(tool("kubectl")).args(arguments))
    }

    /// Runs helm on the operator's namespace.
    #[track_caller]
    pub fn helm(&self, arguments: &[&str]) -> Output {
        run(self.command(tool("helm")).args(["--namespace", NAMESPACE]).args(arguments))
    }

    /// Installs or upgrades the release `nodewright` with the test images and these `key=value` settings, and waits.
    #[track_caller]
    pub fn install(&self, settings: &[&str]) {
        let images = [
            format!("image.repository={}", self.repository("operator")),
            format!("image.tag={TAG}"),
            "image.pullPolicy=Always".to_owned(),
            format!("agent.repository={}", self.repository("agent")),
            format!("agent.tag={TAG}"),
        ];
        let images = images.map(|setting| format!("controllerManager.manager.{setting}"));
        let mut arguments =
            vec!["upgrade", "--install", "nodewright", "charts/nodewright", "--create-namespace", "--wait"];
        let settings = images.iter().map(String::as_str).chain(settings.iter().copied());
        arguments.extend(settings.flat_map(|setting| ["--set", setting]));
        let on_test_nodes = format!("--set-string=controllerManager.selectors.{NODE_LABEL}=true");
        arguments.push(&on_test_nodes);
        self.helm(&arguments).ok();
    }

    #[track_caller]
    pub fn try_apply(&self, object: &Value) -> Output {
        run_with_input(self.command(tool("kubectl")).args(["apply", "--filename=-"]), &object.to_string())
    }

    #[track_caller]
    pub fn apply(&self, object: &Value) {
        self.try_apply(object).ok();
    }

    /// `kubectl get` as JSON.
    #[track_caller]
    pub fn get(&self, arguments: &[&str]) -> Value {
        serde_json::from_str(&self.kubectl(&[&["get", "--output=json"], arguments].concat()).ok()).unwrap()
    }

    #[track_caller]
    pub fn names(&self, arguments: &[&str]) -> Vec<String> {
        let listed = self.kubectl(&[&["get", "--output=jsonpath={.items[*].metadata.name}"], arguments].concat());
        listed.ok().split_whitespace().map(Into::into).collect()
    }

    /// Starts a program. Its output is the process's log.
    pub fn spawn(&self, command: &mut Command) -> Process {
        Process::spawn(command, self.dir.path().join(format!("{:x}.log", rand::random::<u64>())))
    }

    /// Prints a line from this JSONPath template for each version of each object, from now on.
    pub fn watch(&self, arguments: &[&str], template: &str) -> Process {
        let output = format!("--output=jsonpath={template}{{'\\n'}}");
        let watch = self.spawn(self.command(tool("kubectl")).args(["get", "--watch", &output]).args(arguments));
        watch.wait_until(|| !watch.log().is_empty());
        watch
    }

    /// A NodeWright on the test nodes with the example package, to which `package` adds fields.
    pub fn motd(&self, message: &str, package: Value) -> Value {
        let mut motd = json!({"version": "1.0.0", "image": self.repository("motd"), "configMap": {"message": message}});
        json_patch::merge(&mut motd, &package);
        nodewright("motd", json!({"nodeSelectors": {"matchLabels": {NODE_LABEL: "true"}}, "packages": {"motd": motd}}))
    }

    /// Waits until a NodeWright has this status for its present spec. Real reboots take minutes.
    #[track_caller]
    pub fn wait_status(&self, name: &str, wanted: &str) {
        wait::within(wait::patience() * 2 * self.nodes.len() as u32, &format!("{name} to be {wanted}"), || {
            let object = self.get(&["nodewrights.nodewright.nvidia.com", name]);
            let status = &object["status"];
            let is_current = status["observedGeneration"] == object["metadata"]["generation"];
            if is_current && status["status"] == wanted { Ok(()) } else { Err(status.to_string()) }
        });
    }

    /// Waits until `kubectl describe` shows every one of these texts for a NodeWright, and returns all that it shows.
    #[track_caller]
    pub fn wait_described(&self, name: &str, texts: &[&str]) -> String {
        wait::until(&format!("`kubectl describe` to show {texts:?}"), || {
            let described = self.kubectl(&["describe", "nodewrights.nodewright.nvidia.com", name]).ok();
            if texts.iter().all(|text| described.contains(text)) { Ok(described) } else { Err(described) }
        })
    }

    /// A file of a node's host, or `None` if there is none.
    #[track_caller]
    pub fn host_file(&self, node: &str, path: &str) -> Option<String> {
        let output = self.on_host_reader(node, r#"[ -e "/host$1" ] && echo found && cat "/host$1"; true"#, path);
        output.strip_prefix("found\n").map(Into::into)
    }

    /// The names in a folder of a node's host.
    #[track_caller]
    pub fn host_folder(&self, node: &str, path: &str) -> Vec<String> {
        self.on_host_reader(node, r#"ls "/host$1""#, path).lines().map(Into::into).collect()
    }

    /// Tries until the reader is running: it restarts with its node.
    #[track_caller]
    fn on_host_reader(&self, node: &str, script: &str, path: &str) -> String {
        wait::until(&format!("{path} on {node}"), || {
            let here = format!("--field-selector=spec.nodeName={node}");
            let readers = self.names(&["pods", "--namespace", WORKLOADS, "--selector=app=host-reader", &here]);
            let reader = readers.first().ok_or("no reader")?;
            let output =
                self.kubectl(&["exec", "--namespace", WORKLOADS, reader, "--", "sh", "-c", script, "sh", path]);
            if output.code == 0 { Ok(output.stdout) } else { Err(output.stderr) }
        })
    }

    fn start_host_readers(&self) {
        let mount = json!({"name": "host", "mountPath": "/host", "readOnly": true});
        let mut readers = self.workload("DaemonSet", "host-reader");
        let pod = &mut readers["spec"]["template"]["spec"];
        pod["containers"][0]["volumeMounts"] = json!([mount]);
        pod["volumes"] = json!([{"name": "host", "hostPath": {"path": "/"}}]);
        self.apply(&readers);
    }

    /// Starts the Deployment `serving`, with a pod on each node.
    pub fn start_serving(&self) {
        let mut serving = self.workload("Deployment", "serving");
        serving["spec"]["replicas"] = self.nodes.len().into();
        serving["spec"]["template"]["spec"]["topologySpreadConstraints"] = json!([{
            "maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "DoNotSchedule",
            "nodeTaintsPolicy": "Honor", "labelSelector": {"matchLabels": {"app": "serving"}},
        }]);
        self.apply(&serving);
        self.kubectl(&["rollout", "status", "deployment/serving", "--namespace", WORKLOADS]).ok();
        assert_eq!(BTreeSet::from_iter(self.nodes_of(WORKLOADS, "app=serving")).len(), self.nodes.len());
    }

    /// A Deployment or DaemonSet of idle pods on the test nodes, labelled `app=<name>`.
    pub fn workload(&self, kind: &str, name: &str) -> Value {
        let container = json!({"name": "idle", "image": format!("{}:1", self.repository("busybox"))});
        let pod = json!({"nodeSelector": {NODE_LABEL: "true"}, "containers": [container]});
        json!({
            "apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name, "namespace": WORKLOADS},
            "spec": {
                "selector": {"matchLabels": {"app": name}},
                "template": {"metadata": {"labels": {"app": name}}, "spec": pod},
            },
        })
    }

    fn our_crds(&self) -> Vec<String> {
        let mut crds = self.names(&["customresourcedefinitions"]);
        crds.retain(|name| GROUPS.iter().any(|group| name.ends_with(group)));
        crds
    }

    fn print_state(&self) {
        eprintln!("{}", self.kubectl(&["get", "nodes,pods", "--all-namespaces", "--output=wide"]).stdout);
        eprintln!("{}", tail(&self.kubectl(&["events", "--all-namespaces"]).stdout, 40));
        eprintln!("{}", self.kubectl(&["get", "nodewrights.nodewright.nvidia.com", "--output=yaml"]).stdout);
        for namespace in &self.namespaces {
            for pod in self.kubectl(&["get", "pods", "--output=name", "--namespace", namespace]).stdout.lines() {
                let logs = self.kubectl(&["logs", pod, "--all-containers", "--tail=30", "--namespace", namespace]);
                eprintln!("--- {pod}\n{}{}", logs.stdout, logs.stderr);
            }
        }
    }

    /// Works from any state, so it cannot count on the operator or on the chart's hook.
    fn clean_up(&self) {
        let namespaces: Vec<&str> = self.namespaces.iter().map(String::as_str).collect();
        self.helm(&["uninstall", "nodewright", "--no-hooks", "--ignore-not-found"]);
        self.kubectl(&[&["delete", "namespaces", "--ignore-not-found"], &namespaces[..]].concat()).ok();
        let global = "validatingwebhookconfigurations,mutatingwebhookconfigurations,clusterroles,clusterrolebindings";
        self.kubectl(&["delete", global, "--selector=app.kubernetes.io/part-of=nodewright"]).ok();
        for crd in self.our_crds() {
            for name in self.names(&[&crd]) {
                self.kubectl(&["patch", &crd, &name, "--type=merge", r#"--patch={"metadata":{"finalizers":null}}"#]);
            }
            self.kubectl(&["delete", "customresourcedefinition", &crd]).ok();
        }
        self.nodes.iter().for_each(|node| self.clean_node(node));
    }

    fn clean_node(&self, name: &str) {
        let node = self.get(&["node", name]);
        let ours = |field: &str| -> Value {
            let keys = node["metadata"][field].as_object().into_iter().flat_map(|map| map.keys());
            keys.filter(|key| GROUPS.iter().any(|group| key.starts_with(group))).map(|key| (key, Value::Null)).collect()
        };
        let patch = json!({"metadata": {"annotations": ours("annotations"), "labels": ours("labels")}});
        self.kubectl(&["patch", "node", name, "--type=merge", "--patch", &patch.to_string()]).ok();
        self.kubectl(&["uncordon", name]).ok();
    }

    pub fn boot_id(&self, node: &str) -> String {
        text(&self.get(&["node", node])["status"]["nodeInfo"]["bootID"]).to_owned()
    }

    /// The node of each pod with this label.
    pub fn nodes_of(&self, namespace: &str, selector: &str) -> Vec<String> {
        let pods = self.get(&["pods", "--namespace", namespace, "--selector", selector]);
        items(&pods["items"]).iter().map(|pod| text(&pod["spec"]["nodeName"]).to_owned()).collect()
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        if self.namespaces.is_empty() {
            return;
        }
        let failed = thread::panicking();
        // On a thread of its own, since a second panic on this one would abort the whole run.
        let cleaned = thread::scope(|scope| {
            let clean_up = scope.spawn(|| {
                if failed {
                    self.print_state();
                }
                self.clean_up();
            });
            clean_up.join().is_ok()
        });
        assert!(cleaned || failed, "the clean-up failed");
    }
}
