//! What Helm and Argo CD make of our resources.

use std::fs;

use super::*;

fn lua_literal(value: &Value) -> String {
    let table = |entries: Vec<String>| format!("{{{}}}", entries.join(","));
    match value {
        Value::Null => "nil".to_owned(),
        Value::String(text) => format!("[==[{text}]==]"),
        Value::Array(items) => table(items.iter().map(lua_literal).collect()),
        Value::Object(fields) => {
            table(fields.iter().map(|(key, it)| format!("[{key:?}]={}", lua_literal(it))).collect())
        }
        plain => plain.to_string(),
    }
}

/// `status: message`, from the script run as Argo CD runs it: with `obj`, and no library.
#[track_caller]
fn health(object: &Value) -> String {
    let program = format!(
        "local script, write = assert(loadfile(arg[1])), io.write
         obj, string, table, math, os, io = {}
         local health = script()
         write(health.status, ': ', health.message or '')",
        lua_literal(object)
    );
    run_with_input(isolated(tool("lua")).arg("-").arg(repo("config/argocd/health.lua")), &program).ok()
}

#[test]
fn the_health_script_gives_each_status_its_meaning() {
    let condition = |kind: &str, status: &str| json!({"type": kind, "status": status, "message": kind});
    let status = |observed: i64, word: &str, ready: &str, reconciling: &str, stalled: &str| {
        let conditions =
            [condition("Ready", ready), condition("Reconciling", reconciling), condition("Stalled", stalled)];
        json!({"observedGeneration": observed, "status": word, "conditions": conditions})
    };
    let unseen = "Progressing: Waiting for the operator to take up this spec";
    for (status, expected) in [
        (Value::Null, unseen),
        (json!({"observedGeneration": -1}), unseen),
        (status(1, "complete", "True", "False", "False"), unseen),
        (status(1, "erroring", "False", "False", "True"), unseen),
        (json!({"observedGeneration": 2}), "Progressing: "),
        (status(2, "in_progress", "False", "True", "False"), "Progressing: Reconciling"),
        (status(2, "erroring", "False", "True", "False"), "Progressing: Reconciling"),
        (status(2, "erroring", "False", "False", "True"), "Degraded: Stalled"),
        (status(2, "paused", "False", "False", "False"), "Suspended: Ready"),
        (status(2, "disabled", "False", "False", "False"), "Suspended: Ready"),
        (status(2, "waiting", "False", "False", "False"), "Progressing: Ready"),
        (status(2, "complete", "True", "False", "False"), "Healthy: Ready"),
    ] {
        assert_eq!(health(&json!({"metadata": {"generation": 2}, "status": status})), expected, "{status}");
    }
}

#[test]
fn the_health_script_follows_a_real_rollout_in_both_groups() {
    let cluster = Cluster::start();
    cluster.add_nodes(1);
    let created = cluster.apply(&skyhook("os", rebooting("os")["spec"].clone()));
    assert_says(&health(&created), "Progressing: ");
    cluster.start_operator();
    let wait_health = |expected: &str| {
        for kind in [NODEWRIGHT, SKYHOOK] {
            let is_so = || cluster.find(kind, "os").is_some_and(|it| health(&it).starts_with(expected));
            cluster.wait(&format!("{} to be {expected}", kind.plural), is_so);
        }
    };
    wait_health("Healthy");
    assert_eq!(cluster.status("os"), "complete");
    cluster.annotate(NODEWRIGHT, "os", &key("pause"), Some("true"));
    wait_health("Suspended");
}

#[test]
fn the_component_adds_the_script_to_argo_cds_config_map() {
    let dir = k8s_tests::process::scratch();
    run(isolated("cp").arg("-R").arg(repo("config/argocd")).arg(dir.path())).ok();
    let own = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "argocd-cm"}, "data": {"url": "u"}});
    fs::write(dir.path().join("own.yaml"), own.to_string()).unwrap();
    fs::write(dir.path().join("kustomization.yaml"), "resources: [own.yaml]\ncomponents: [argocd]\n").unwrap();
    let built = Rendered(parse_yaml(&run(isolated(tool("kustomize")).arg("build").arg(dir.path())).ok()));
    let script = fs::read_to_string(repo("config/argocd/health.lua")).unwrap();
    let expected = json!({
        "url": "u",
        "resource.customizations.health.nodewright.nvidia.com_NodeWright": script,
        "resource.customizations.health.skyhook.nvidia.com_Skyhook": script,
    });
    assert_eq!(built.get("ConfigMap", "argocd-cm")["data"], expected);
}

/// `helm install --wait` of a chart that holds one NodeWright, named after the release, for the node of that name.
fn install_and_wait(cluster: &Cluster, name: &str) -> k8s_tests::process::Process {
    let chart = cluster.dir().join(name);
    fs::create_dir_all(chart.join("templates")).unwrap();
    fs::write(chart.join("Chart.yaml"), "apiVersion: v2\nname: tuning\nversion: 1.0.0\n").unwrap();
    let selector = json!({"matchLabels": {"kubernetes.io/hostname": name}});
    let object = nodewright(name, json!({"nodeSelectors": selector, "packages": {"motd": package("1.0.0")}}));
    fs::write(chart.join("templates/nodewright.yaml"), serde_json::to_string_pretty(&object).unwrap()).unwrap();
    let mut helm = cluster.command(tool("helm"));
    helm.args(["install", name]).arg(chart).args(["--namespace", NAMESPACE, "--wait", "--timeout", "1h"]);
    cluster.spawn(helm)
}

#[test]
fn twenty_first_installs_wait_for_their_rollouts_and_a_failing_package_fails_its_release() {
    let cluster = Cluster::start();
    let nodes = cluster.add_nodes(21);
    let (failing, passing) = nodes.split_last().unwrap();
    let held = cluster.kubelet().hold(on().stage("apply"));
    cluster.kubelet().fail(on().node(failing).stage("config"), 1, "broken");
    cluster.operator().env("JOB_BACKOFF_LIMIT", "0").start();
    let installs: Vec<_> = nodes.iter().map(|name| install_and_wait(&cluster, name)).collect();
    cluster.wait("every package to be running", || held.hits() >= nodes.len());
    cluster.settle();
    installs.iter().for_each(|helm| assert_eq!(helm.exit_status(), None, "{}", helm.log()));

    held.release();
    for (name, helm) in passing.iter().zip(&installs) {
        assert!(helm.wait_exit().success(), "{}", helm.log());
        assert_eq!(cluster.status(name), "complete");
    }
    let helm = installs.last().unwrap();
    assert!(!helm.wait_exit().success(), "{}", helm.log());
    assert_says(&cluster.helm(&["status", failing, "--namespace", NAMESPACE]).ok(), "STATUS: failed");
}
