//! Finding the cluster and the operator.

use std::{fs, os::unix::fs::symlink};

use super::*;

#[test]
fn kubectl_s_flags_choose_the_cluster_and_the_user() {
    let cluster = Cluster::start();
    cluster.add_node(finished("a"));
    cluster.apply(&os());
    let admin = json_of(&fs::read_to_string(cluster.kubeconfig()).unwrap());
    let token = admin["users"][0]["user"]["token"].as_str().unwrap();
    let credential =
        json!({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {"token": token}});
    let exec = json!({
        "apiVersion": credential["apiVersion"], "interactiveMode": "Never", "command": "echo", "args": [credential.to_string()],
    });
    let mut config = admin.clone();
    config["users"] =
        json!([{"name": "test", "user": {"token": "expired"}}, {"name": "helper", "user": {"exec": exec}}]);
    config["contexts"]
        .as_array_mut()
        .unwrap()
        .push(json!({"name": "work", "context": {"cluster": "test", "user": "helper"}}));
    let path = cluster.dir().join("other-kubeconfig");
    fs::write(&path, config.to_string()).unwrap();
    let with = |flags: &str| plugin(&cluster, &format!("node status --kubeconfig {} {flags}", path.display()));

    assert_has(&with("").failed(), &["Unauthorized"]);
    for flags in [
        "--context work",
        "--user helper",
        &format!("--token {token}"),
        "--context=work --as x --as-group system:masters",
    ] {
        assert_has(&with(flags).ok(), &["complete"]);
    }
    assert_has(&with("--context work --as visitor").failed(), &["cannot list nodes", "\"visitor\""]);
    assert_has(&with("--context nowhere").failed(), &["no context \"nowhere\""]);
    assert_has(&with("--user nobody").failed(), &["no user \"nobody\""]);

    let mut listed = command(&cluster, "node status");
    listed.env("KUBECONFIG", format!("{}/absent:{}", cluster.dir().display(), cluster.kubeconfig().display()));
    assert_has(&run(&mut listed).ok(), &["complete"]);

    let bare = |flags: &[&str]| run(isolated(binary("kubectl-nodewright")).args(["node", "status"]).args(flags));
    assert_has(&bare(&[]).failed(), &["no cluster to connect to"]);
    assert_has(&bare(&["-s", cluster.url(), "--token", token, "--insecure-skip-tls-verify"]).ok(), &["complete"]);
    bare(&["-s", cluster.url(), "--token", token]).failed();
}

#[test]
fn version_finds_the_operator_wherever_it_is() {
    let cluster = Cluster::start();
    let version = |flags: &str| plugin(&cluster, &format!("version {flags}"));
    assert_eq!(version("--client-only").ok(), format!("NodeWright plugin:\tv{}\n", env!("CARGO_PKG_VERSION")));
    add_deployment(&cluster, "default", "example.com/another-operator:v9.0.0", json!([]));
    assert_has(&version("").ok(), &["operator:\tunknown (found no Deployment"]);

    add_deployment(&cluster, "kube-system", "example.com:5000/nodewright/operator:v0.21.0", json!([]));
    assert_has(&version("").ok(), &["NodeWright operator:\tv0.21.0\n"]);
    assert_has(&version("--as visitor").ok(), &["unknown (cannot list deployments"]);

    cluster.add_namespace("skyhook");
    add_deployment(&cluster, "skyhook", "example.com/skyhook/operator:latest", json!([]));
    cluster.label(DEPLOYMENT, "skyhook/manager", "app.kubernetes.io/version", Some("v0.18.0"));
    let found = version("-o json");
    assert_has(&found.stderr, &["namespace \"skyhook\""]);
    assert_eq!(json_of(&found.ok())["operator"], "v0.18.0");
    assert_has(&version("-n kube-system").ok(), &["v0.21.0"]);
}

#[test]
fn kubectl_runs_the_plugin_and_completes_its_commands_and_names() {
    let cluster = Cluster::start();
    cluster.add_nodes(2);
    cluster.apply(&os());
    let bin = cluster.dir().join("bin");
    fs::create_dir(&bin).unwrap();
    for name in ["kubectl-nodewright", "kubectl_complete-nodewright"] {
        symlink(binary("kubectl-nodewright"), bin.join(name)).unwrap();
    }
    let kubectl = |words: &[&str]| run(cluster.command(tool("kubectl")).env("PATH", &bin).args(words)).ok();
    assert_has(&kubectl(&["nodewright", "pause", "os", "-y"]), &["NodeWright \"os\" paused"]);

    let complete = |words: &[&str]| kubectl(&[&["__complete", "nodewright"], words].concat());
    assert_eq!(complete(&["re"]), "report\nretry\nresume\nreset\n:4\n");
    assert_eq!(complete(&["node", "ignore", "gpu-0", ""]), "gpu-0\ngpu-1\n:4\n");
    assert_eq!(complete(&["--context", "test", "retry", ""]), "os\n:4\n");
    assert_eq!(complete(&["--context", "nowhere", "retry", ""]), ":4\n");
    assert_eq!(complete(&["package", "rerun", "kernel", "--stage", "p"]), "post-interrupt\n:4\n");
    assert_eq!(complete(&["wait", "--st"]), "--stable-for\n:4\n");
    assert_eq!(complete(&["validate", "-f", ""]), ":0\n");

    let script = plugin(&cluster, "completion bash").ok();
    let ask = r#"COMP_WORDS=(kubectl-nodewright deployment-policy re); COMP_CWORD=2
        "$(complete -p kubectl-nodewright | sed 's/.*-F \([^ ]*\).*/\1/')" kubectl-nodewright re deployment-policy; echo "${COMPREPLY[*]}""#;
    assert_eq!(run_with_input(&mut isolated("bash"), &format!("{script}\n{ask}")).ok(), "reset\n");
}
