//! `package logs`, through the API server's proxy to a stand-in for the kubelet's log endpoint.

use std::{
    io::{self, BufRead, BufReader, Write},
    net::{TcpListener, TcpStream},
    sync::Arc,
    thread,
};

use rustls::{ServerConfig, ServerConnection, StreamOwned, pki_types::PrivateKeyDer};

use super::*;

/// Answers each request with a log that names what was asked for. Returns its port.
#[expect(deprecated, reason = "ring is the only provider linked, so there is none to choose")]
fn serve_logs() -> u16 {
    let identity = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let key = PrivateKeyDer::Pkcs8(identity.signing_key.serialize_der().into());
    let config = ServerConfig::builder().with_no_client_auth();
    let config = Arc::new(config.with_single_cert(vec![identity.cert.der().clone()], key).unwrap());
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || listener.incoming().flatten().for_each(|socket| drop(answer(socket, config.clone()))));
    port
}

fn answer(socket: TcpStream, config: Arc<ServerConfig>) -> io::Result<()> {
    let mut stream = StreamOwned::new(ServerConnection::new(config).unwrap(), socket);
    let head: Vec<_> =
        BufReader::new(&mut stream).lines().map_while(Result::ok).take_while(|it| !it.is_empty()).collect();
    let path = head.first().and_then(|line| line.split(' ').nth(1)).unwrap_or_default();
    let log = format!("log of {path}\r\n\u{1b}[31mred\u{1b}[0m\ttabbed \u{1b}]0;title\u{7}\n");
    write!(stream, "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{log}", log.len())?;
    stream.flush()
}

/// A package's pod, whose containers copy, apply and configure.
fn add_pod(cluster: &Cluster, package: &str, node: &str, states: [Value; 3]) {
    let name = format!("{package}-on-{node}");
    let names = ["init", "apply", "config"].map(|step| format!("{package}-{step}"));
    let containers = names.each_ref().map(|name| json!({"name": name, "image": "example.com/package"}));
    let status = |index: usize| json!({"name": names[index], "state": states[index], "image": "x", "imageID": "", "ready": false, "restartCount": 0});
    cluster.create(&json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {
            "name": name, "namespace": NAMESPACE,
            "labels": {key("name"): "os", key("package"): format!("{package}-1.0.0"), key("stage"): "apply"},
            "annotations": {key("package"): json!({"name": package, "version": "1.0.0", "skyhook": "os"}).to_string()},
        },
        "spec": {"nodeName": node, "restartPolicy": "Never", "initContainers": containers[..2], "containers": containers[2..]},
    }));
    let statuses = json!({"initContainerStatuses": [status(0), status(1)], "containerStatuses": [status(2)]});
    cluster.patch_status(POD, &name, json!({"status": statuses}));
}

#[test]
fn logs_show_the_steps_of_just_that_package_as_plain_text() {
    let cluster = Cluster::start();
    let endpoint = json!({"status": {
        "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": serve_logs()}},
    }});
    for node in ["a", "b"] {
        cluster.add_node(GpuNode::new(node).with(endpoint.clone()));
    }
    cluster.kubelet().ignore(on());
    let passed = || json!({"terminated": {"exitCode": 0}});
    let waiting = |reason: &str| json!({"waiting": {"reason": reason, "message": "no such tag"}});
    add_pod(&cluster, "gpu", "a", [passed(), passed(), json!({"running": {}})]);
    add_pod(&cluster, "gpu", "b", [waiting("ErrImagePull"), waiting("PodInitializing"), waiting("PodInitializing")]);
    add_pod(&cluster, "gpu-driver", "a", [passed(), passed(), passed()]);

    let all = plugin(&cluster, "package logs gpu --nodewright os").ok();
    let header = "==> Pod: gpu-on-a, Container: gpu-apply (exit 0), Node: a <==\nlog of /containerLogs/nodewright/gpu-on-a/gpu-apply\n";
    assert_has(
        &all,
        &[header, "gpu-on-a/gpu-config\n", "red\ttabbed", "(no logs available: ErrImagePull - no such tag)"],
    );
    assert_eq!(all.matches("==> Pod").count(), 3, "{all}");
    assert_inert(&all);

    let one = plugin(&cluster, "package logs gpu --nodewright os --node a --stage config --tail 5 -f").ok();
    assert_has(&one, &["gpu-on-a/gpu-config?", "follow=true", "tailLines=5"]);
    assert_eq!(one.matches("==> Pod").count(), 1, "{one}");
    assert_has(&plugin(&cluster, "package logs other --nodewright os").ok(), &["No logs of package \"other\""]);
}
