//! `packagePolicy`, from the chart's values to the API server's answer.

mod mirror;
mod rules;
mod values;

use std::path::PathBuf;

use tempfile::TempDir;

use super::*;

const KINDS: [Kind; 2] = [NODEWRIGHT, SKYHOOK];
const DRIVER: &str = "nvcr.io/gpu/driver";
const TUNING: &str = "nvcr.io/open/tuning";
/// Users are written as kubectl's flags.
const ALICE: &str = "--as=alice";
const GPU_TEAM: &str = "--as=gus --as-group=gpu-team";
const OPERATOR: &str = "--as=system:serviceaccount:nodewright:nodewright-controller-manager";

/// Values in which only the GPU team may run [`DRIVER`], anyone may run [`TUNING`], and nobody a shell script.
fn teams() -> Value {
    json!({"packagePolicy": {
        "enabled": true,
        "deny": [{"images": [".*/shellscript"]}],
        "allow": {
            "gpu": {"subjects": [{"kind": "Group", "name": "gpu-team"}], "images": [r"nvcr\.io/gpu/.+"]},
            "open": {"anyone": true, "images": [r"nvcr\.io/open/.+"]},
        },
    }})
}

fn image(image: &str) -> Value {
    json!({"image": image, "version": "1.0.0"})
}

fn with(mut value: Value, patch: Value) -> Value {
    json_patch::merge(&mut value, &patch);
    value
}

fn resource(kind: Kind, name: &str, packages: Value) -> Value {
    let spec = json!({"packages": packages});
    if kind == SKYHOOK { skyhook(name, spec) } else { nodewright(name, spec) }
}

fn values_file(values: &Value) -> (TempDir, PathBuf) {
    let dir = k8s_tests::process::scratch();
    let file = dir.path().join("values.yaml");
    std::fs::write(&file, serde_saphyr::to_string(values).unwrap()).unwrap();
    (dir, file)
}

fn render(values: &Value) -> Output {
    let (_dir, file) = values_file(values);
    helm(&["template", "main", "--namespace", NAMESPACE, "--values", file.to_str().unwrap()], &[])
}

/// A cluster in which every user may write both kinds, under the chart's webhooks.
struct Guarded(Cluster);

impl Guarded {
    fn by(values: &Value) -> Self {
        Self::over(values, &[])
    }

    /// With objects that were stored before there was a policy.
    fn over(values: &Value, stored: &[Value]) -> Self {
        let cluster = Cluster::start();
        for object in stored {
            cluster.apply(object);
        }
        let values = with(values.clone(), json!({"rbac": {"createSkyhookEditorRole": true}}));
        let chart = Rendered(parse_yaml(&render(&values).ok()));
        cluster.apply(chart.get("ClusterRole", "skyhook-editor-role"));
        cluster.apply(chart.deployment());
        let this = Self(cluster);
        this.bind("skyhook-editor-role", "--group=system:authenticated");
        this.0.install_webhooks(&chart.0);
        let mut launch = this.0.operator();
        for name in ["ENABLE_WEBHOOKS", "PACKAGE_POLICY", "SERVICE_ACCOUNTS"] {
            launch = launch.env(name, chart.env(name).unwrap());
        }
        launch.start();
        this.0.wait_admission();
        this
    }

    fn bind(&self, role: &str, subject: &str) {
        self.0.kubectl(&["create", "clusterrolebinding", role, "--clusterrole", role, subject]).ok();
    }

    fn kubectl(&self, user: &str, arguments: &[&str], input: &str) -> Output {
        run_with_input(self.0.command(tool("kubectl")).args(user.split(' ')).args(arguments), input)
    }

    fn create(&self, user: &str, object: &Value) -> Output {
        self.kubectl(user, &["create", "--validate=false", "-f", "-"], &object.to_string())
    }

    /// Whether the user could create a resource with this package, as `pkg`.
    fn try_add(&self, user: &str, kind: Kind, package: &Value) -> Output {
        let object = resource(kind, "trial", json!({"pkg": package})).to_string();
        self.kubectl(user, &["create", "--validate=false", "--dry-run=server", "-f", "-"], &object)
    }

    fn patch(&self, user: &str, kind: Kind, name: &str, patch: &Value) -> Output {
        self.kubectl(user, &["patch", kind.plural, name, "--type=merge", "--patch", &patch.to_string()], "")
    }

    /// Whether the user could make this edit.
    fn try_patch(&self, user: &str, kind: Kind, name: &str, patch: &Value) -> Output {
        self.patch(&format!("{user} --dry-run=server"), kind, name, patch)
    }

    fn delete(&self, user: &str, kind: Kind, name: &str) -> Output {
        self.kubectl(user, &["delete", kind.plural, name, "--wait=false"], "")
    }

    fn wait_mirrored(&self, name: &str) {
        let spec = |kind| self.0.find(kind, name).map(|object| object["spec"]["packages"].clone());
        self.0.wait("the twin to have the Skyhook's packages", || spec(NODEWRIGHT) == spec(SKYHOOK));
    }
}

#[track_caller]
fn assert_refused(output: Output, words: &str) {
    let said = output.failed();
    assert_says(&said, "package(s) not permitted for ");
    assert_says(&said, words);
}

/// `None` is a request that must be admitted.
#[track_caller]
fn assert_verdict(output: Output, refusal: Option<&str>) {
    match refusal {
        Some(words) => assert_refused(output, words),
        None => drop(output.ok()),
    }
}
