use std::fs::File;
use std::io::{Read, Write};

use rustix::fs::{Mode, OFlags};

use super::*;

#[test]
fn a_bad_setting_stops_start_up_with_its_name_and_the_reason() {
    for (name, value, reason) in [
        ("JOB_TTL_FAILED", "30s", "must be at least 1m0s"),
        ("MAX_UNAVAILABLE", "half", "must be a count"),
        ("LEADER_ELECTION", "", "must be true or false"),
        ("WEBHOOK_PORT", "9443", "must be :port or host:port"),
        ("METRICS_PORT", ":99999", "must be :port or host:port"),
        ("WEBHOOK_SERVICE_NAME", "Admit", "must be 1 to 63"),
        ("LOG_LEVEL", "loud", "must be trace"),
        ("LOG_ENCODER", "xml", "must be json or console"),
    ] {
        let said = run(isolated(binary("nodewright-operator")).env(name, value)).failed();
        assert_says(&said, &format!("invalid {name}="));
        assert_says(&said, reason);
    }
}

#[test]
fn without_a_cluster_it_says_what_to_set() {
    assert_says(&run(&mut isolated(binary("nodewright-operator"))).failed(), "set KUBECONFIG");
}

#[test]
fn a_port_in_use_stops_start_up_with_the_settings_name() {
    let cluster = Cluster::start();
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let operator = cluster.operator().env("PROBE_PORT", &taken.local_addr().unwrap().to_string()).spawn();
    assert_eq!(operator.wait_exit().code(), Some(1));
    assert_says(&operator.log(), "PROBE_PORT: cannot listen");
}

#[test]
fn it_answers_probes_logs_json_and_ends_cleanly_on_sigterm() {
    let cluster = Cluster::start();
    let operator = cluster.operator().webhooks().start();
    assert_eq!(operator.probe("/healthz"), Some(200));
    assert!(operator.terminate().success());
    let lines: Vec<Value> = operator.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(lines.iter().any(|line| line["message"] == "shutting down"));
    assert!(lines.iter().all(|line| text(&line["timestamp"]).parse::<jiff::Timestamp>().is_ok()));
}

#[test]
fn an_engine_that_is_stuck_fails_healthz_until_it_moves_again() {
    let cluster = Cluster::start();
    let fifo = cluster.dir().join("log");
    run(isolated("mkfifo").arg(&fifo)).ok();
    let mut log = File::from(rustix::fs::open(&fifo, OFlags::RDWR | OFlags::NONBLOCK, Mode::empty()).unwrap());
    let program = binary("nodewright-operator");
    let args = ["-c", r#"exec "$0" 2>"$1""#, program.to_str().unwrap(), fifo.to_str().unwrap()];
    let operator = cluster.operator().program("sh".into()).args(args).start();
    cluster.add_nodes(1);
    cluster.apply(&nodewright("first", json!({"packages": {"motd": package("1.0.0")}})));
    cluster.wait_complete("first");
    assert_eq!(operator.probe("/healthz"), Some(200));

    // Nobody reads the log any more, so the engine stops at its next line.
    while log.write(b"\n").is_ok() {}
    cluster.apply(&nodewright("second", json!({"packages": {"motd": package("1.0.0")}})));
    cluster.wait_eq("/healthz", || operator.probe("/healthz"), Some(503));

    log.read_to_end(&mut Vec::new()).unwrap_err();
    cluster.wait_complete("second");
    cluster.wait_eq("/healthz", || operator.probe("/healthz"), Some(200));
}
