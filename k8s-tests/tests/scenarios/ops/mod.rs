//! Installing and running the operator: the chart, kustomize, the hooks, the lease and metrics.

mod alerts;
mod api_server;
mod chart;
mod gitops;
mod hooks;
mod kustomize;
mod leader;
mod metrics;
mod package_policy;
mod platforms;
mod process;

use k8s_tests::api::{items, text};
use k8s_tests::prelude::*;

const IMAGES: [&str; 2] = [
    "controllerManager.manager.image.repository=example.com/nodewright/operator",
    "controllerManager.manager.agent.repository=example.com/nodewright/agent",
];

/// `helm <words> <chart>`, with images and then `values` set.
fn helm(words: &[&str], values: &[&str]) -> Output {
    let mut helm = isolated(tool("helm"));
    helm.args(words).arg(repo("charts/nodewright"));
    run(helm.args(IMAGES.iter().chain(values).flat_map(|value| ["--set", value])))
}

fn template(values: &[&str]) -> Output {
    helm(&["template", "main", "--namespace", NAMESPACE], values)
}

/// The objects of a rendered chart or kustomization.
struct Rendered(Vec<Value>);

impl Rendered {
    #[track_caller]
    fn chart(values: &[&str]) -> Self {
        Self(parse_yaml(&template(values).ok()))
    }

    fn all<'a>(&'a self, kind: &'a str) -> impl Iterator<Item = &'a Value> {
        self.0.iter().filter(move |object| object["kind"] == kind)
    }

    #[track_caller]
    fn get(&self, kind: &str, name: &str) -> &Value {
        let found = self.0.iter().find(|object| object["kind"] == kind && name_of(object) == name);
        found.unwrap_or_else(|| panic!("no {kind} {name} was rendered"))
    }

    fn deployment(&self) -> &Value {
        self.all("Deployment").next().unwrap()
    }

    fn env(&self, name: &str) -> Option<&str> {
        let variable = items(&container(self.deployment())["env"]).iter().find(|it| it["name"] == name)?;
        Some(text(&variable["value"]))
    }

    fn webhook_configurations(&self) -> Vec<&Value> {
        self.all("MutatingWebhookConfiguration").chain(self.all("ValidatingWebhookConfiguration")).collect()
    }

    /// Every name by which one object refers to another is that of a rendered object, or of `secret`.
    #[track_caller]
    fn assert_wired(&self, namespace: &str, secret: &str) {
        let service = self.get("Service", self.env("WEBHOOK_SERVICE_NAME").unwrap());
        assert_eq!(service["metadata"]["namespace"], namespace);
        let configurations = self.webhook_configurations();
        assert_eq!(configurations.len(), 2);
        for webhook in configurations.iter().flat_map(|it| items(&it["webhooks"])) {
            let called = &webhook["clientConfig"]["service"];
            assert_eq!((text(&called["name"]), text(&called["namespace"])), (name_of(service), namespace));
            assert_eq!(called["port"], service["spec"]["ports"][0]["port"]);
        }
        for service in self.all("Service") {
            let pod = &self.deployment()["spec"]["template"]["metadata"]["labels"];
            assert!(service["spec"]["selector"].as_object().unwrap().iter().all(|(key, value)| pod[key] == *value));
            let target = &service["spec"]["ports"][0]["targetPort"];
            assert!(items(&container(self.deployment())["ports"]).iter().any(|port| port["name"] == *target));
        }

        let account = &self.deployment()["spec"]["template"]["spec"]["serviceAccountName"];
        let mut writable = Vec::new();
        for binding in self.all("RoleBinding").chain(self.all("ClusterRoleBinding")) {
            let role = self.get(text(&binding["roleRef"]["kind"]), text(&binding["roleRef"]["name"]));
            let subject = &binding["subjects"][0];
            assert_eq!(self.get("ServiceAccount", text(&subject["name"]))["metadata"]["namespace"], namespace);
            assert_eq!(subject["namespace"], namespace);
            let updates =
                |rule: &&Value| subject["name"] == *account && items(&rule["verbs"]).contains(&json!("update"));
            let rules = items(&role["rules"]).iter().filter(updates);
            writable.extend(rules.flat_map(|rule| items(&rule["resourceNames"])).map(text));
        }
        let mut expected = vec!["3c22c1ae.nvidia.com", secret, name_of(configurations[0]), name_of(configurations[1])];
        expected.sort_unstable();
        writable.sort_unstable();
        assert_eq!(writable, expected);
    }
}

fn name_of(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

/// The one container of a Deployment or a Job.
fn container(workload: &Value) -> &Value {
    &workload["spec"]["template"]["spec"]["containers"][0]
}

fn is_hook(object: &Value) -> bool {
    object["metadata"]["annotations"]["helm.sh/hook"].is_string()
}

#[track_caller]
fn assert_says(output: &str, words: &str) {
    assert!(output.contains(words), "expected {words:?} in:\n{output}");
}

/// A NodeWright that reboots one node at a time.
fn rebooting(name: &str) -> Value {
    let kernel = json!({"version": "1.0.0", "image": "example.com/kernel", "interrupt": {"type": "reboot"}});
    nodewright(name, json!({"interruptionBudget": {"count": 1}, "packages": {"kernel": kernel}}))
}
