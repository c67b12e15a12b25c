//! Requests that the API server would never send, made to a replica that the scenario started.

use std::io::{Read, Write};

use super::*;

const PATH: &str = "/validate-nodewright-nvidia-com-v1alpha1-nodewright";

fn head(path: &str, length: usize) -> String {
    format!("POST {path} HTTP/1.1\r\nHost: webhook\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n")
}

/// All that the server sends until it hangs up, which it must.
fn rest_of(mut stream: impl Read) -> String {
    let mut answer = Vec::new();
    if let Err(error) = stream.read_to_end(&mut answer) {
        assert_ne!(error.kind(), io::ErrorKind::WouldBlock, "the server kept the connection open");
    }
    String::from_utf8_lossy(&answer).into_owned()
}

#[test]
fn malformed_oversized_and_stalled_requests_are_refused_and_harm_no_other() {
    let cluster = Cluster::start();
    let replica = cluster.operator().webhooks().start();
    let bundle = stored(&cluster, "ca.crt");
    let send = |request: &str| {
        let mut stream = connect(&replica, SHIPPED.service, &bundle).unwrap();
        stream.write_all(request.as_bytes()).unwrap();
        stream
    };
    let assert_answer = |stream, status: &str, cause: &str| {
        let answer = rest_of(stream);
        assert!(answer.starts_with(&format!("HTTP/1.1 {status}")) && answer.contains(cause), "{answer}");
    };

    let no_handshake = TcpStream::connect(("127.0.0.1", replica.webhook_port())).unwrap();
    no_handshake.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    let half_a_head = send("POST / HTTP/1.1\r\nHo");
    let half_bodies: Vec<_> = (0..20).map(|_| send(&(head(PATH, 5_000_000) + "{"))).collect();
    cluster.apply(&nodewright("meanwhile", json!({"serial": true})));

    let nested = format!("{{\"request\": {{\"object\": {{\"spec\": {}", "[".repeat(5000));
    for (body, cause) in [("{\"request\":", "EOF"), ("{}", "missing field `request`"), (&nested, "recursion limit")] {
        assert_answer(send(&(head(PATH, body.len()) + body)), "400", cause);
    }
    assert_answer(send(&head(PATH, 8 << 20)), "413", "larger than 7 MiB");
    assert_answer(send(&head("/validate-pod", 0)), "404", "");
    for stream in half_bodies {
        assert_answer(stream, "408", "did not arrive within 3s");
    }
    assert_eq!(rest_of(half_a_head), "");
    assert_eq!(rest_of(no_handshake), "");
    cluster.wait_admission();
}

#[test]
fn an_object_near_the_size_that_etcd_allows_can_be_edited() {
    let cluster = serving_cluster();
    let mut driver = package("1.0.0");
    driver["configMap"] = json!({"large.conf": "x".repeat(700_000)});
    cluster.create(&nodewright("large", json!({"packages": {"driver": driver}})));
    cluster.patch(NODEWRIGHT, "large", json!({"spec": {"serial": true}}));
}

#[test]
fn admissions_and_the_expiry_of_the_certificate_are_in_the_metrics() {
    let cluster = Cluster::start();
    let replica = cluster.operator().webhooks().start();
    cluster.create(&policy("good", policy_spec(1)));
    cluster.apply(&nodewright("user", json!({"deploymentPolicy": "good"})));
    assert_denied(cluster.try_delete(POLICY, "good"), &[]);

    let config: Value = parse_yaml(&std::fs::read_to_string(cluster.kubeconfig()).unwrap()).remove(0);
    let metrics = replica.metrics(config["users"][0]["user"]["token"].as_str()).text;
    let expiration = &cluster.get(SECRET, SECRET_NAME)["metadata"]["annotations"]["skyhook.nvidia.com/expiration"];
    let expiry = text(expiration).parse::<jiff::Timestamp>().unwrap().as_second();
    let webhook = "webhook=\"validate-nodewright-nvidia-com-v1alpha1-deploymentpolicy\"";
    for line in [
        format!("nodewright_admission_requests_total{{result=\"allowed\",{webhook}}} 1"),
        format!("nodewright_admission_requests_total{{result=\"denied\",{webhook}}} 1"),
        format!("nodewright_admission_duration_seconds_count{{{webhook}}} 2"),
        format!("nodewright_webhook_certificate_expiry_timestamp_seconds {expiry}"),
    ] {
        assert!(metrics.lines().any(|it| it == line), "{line} is not in:\n{metrics}");
    }
}
