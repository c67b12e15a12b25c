//! The shipped alerts under `promtool test rules`. Their input is a scrape of the real operator in each state, carried
//! on in simulated time as the operator would while nothing changes.

use std::fs;

use k8s_tests::fixtures::read_objects;
use k8s_tests::process::scratch;

use super::*;
use crate::lifecycle::with;

/// Runs one test of promtool's on the shipped rules.
#[track_caller]
fn promtool(step_minutes: u32, series: Vec<Value>, checks: Vec<Value>) {
    let (dir, interval) = (scratch(), format!("{step_minutes}m"));
    let rules = &read_objects(&repo("config/prometheus/alerts.yaml"))[0]["spec"];
    let test = json!({"interval": interval, "input_series": series, "promql_expr_test": checks});
    let file = json!({"rule_files": ["rules.json"], "evaluation_interval": interval, "tests": [test]});
    fs::write(dir.path().join("rules.json"), rules.to_string()).unwrap();
    fs::write(dir.path().join("test.json"), file.to_string()).unwrap();
    let output = run(isolated(tool("promtool")).current_dir(&dir).args(["test", "rules", "test.json"]));
    assert_eq!(output.code, 0, "{}{}", output.stdout, output.stderr);
}

/// Exactly these pairs of a NodeWright and an alert have fired by then.
fn fired_by(minutes: u32, expected: &[(&str, &str)]) -> Value {
    let sample = |(name, alert): &(&str, &str)| {
        let name = if name.is_empty() { String::new() } else { format!(r#",nodewright_name="{name}""#) };
        json!({"labels": format!(r#"{{alertname="NodeWright{alert}"{name}}}"#), "value": 1})
    };
    let expr =
        format!(r#"max by (alertname, nodewright_name) (max_over_time(ALERTS{{alertstate="firing"}}[{minutes}m]))"#);
    json!({"expr": expr, "eval_time": format!("{minutes}m"), "exp_samples": Vec::from_iter(expected.iter().map(sample))})
}

/// A scrape's gauges of these NodeWrights, for so many steps. Ages that have begun grow, and all else stays.
fn carried_on(scrape: &str, names: &[&str], step_minutes: u32, steps: u32) -> Vec<Value> {
    let is_wanted = |line: &&str| names.iter().any(|name| line.contains(&format!("nodewright_name=\"{name}\"")));
    let series = |line: &str| {
        let (series, value) = line.rsplit_once(' ').unwrap();
        let growth = if series.contains("_seconds{") && value != "0" { step_minutes * 60 } else { 0 };
        json!({"series": series, "values": format!("{value}+{growth}x{steps}")})
    };
    scrape.lines().filter(is_wanted).chain(["nodewright_leader 1"]).map(series).collect()
}

/// A NodeWright that reboots a rack of its own, whose nodes are `NAME-0` and so on.
fn add_rack(cluster: &Cluster, name: &str, size: usize, more: Value) -> Value {
    (0..size).for_each(|index| drop(cluster.add_node(GpuNode::new(&format!("{name}-{index}")).rack(name))));
    let spec = json!({
        "nodeSelectors": {"matchLabels": {"nvidia.com/gpu.clique": name}}, "topologyKey": "nvidia.com/gpu.clique",
        "podNonInterruptLabels": {"matchLabels": {"job": "training"}},
    });
    with(with(rebooting(name), json!({"spec": spec})), json!({"spec": more}))
}

#[test]
fn each_stuck_state_alerts_within_half_an_hour_and_a_week_of_waiting_for_a_job_pages_nobody() {
    // Its admission policy must not outlive it.
    let cluster = Cluster::apart(&[]);
    let (kubelet, reader) = (cluster.kubelet(), metrics::reader_token(&cluster));
    let rack = |name, size| add_rack(&cluster, name, size, json!({}));
    let verify = json!({"packages": {"kernel": {"verify": {"checks": ["config"]}}}});
    let no_budget =
        json!({"interruptionBudget": null, "topologyKey": null, "packages": {"kernel": {"interrupt": null}}});
    let objects = [
        rack("job", 1),
        rack("job-rack", 2),
        add_rack(&cluster, "soaking", 1, json!({"returnToService": {"soak": "200h"}})),
        rack("paused", 2),
        rack("dead-rack", 2),
        rack("dead-before", 1),
        rack("dead-after", 1),
        add_rack(&cluster, "stopped", 4, no_budget),
        rack("full", 1),
        rack("no-image", 1),
        rack("unmanaged", 1),
        rack("terminating", 1),
        add_rack(&cluster, "unfit", 1, json!({"returnToService": {"conditions": [{"type": "Gpu", "status": "True"}]}})),
        rack("quarantined", 1),
        rack("unwritable", 1),
        add_rack(&cluster, "drifted", 1, verify),
    ];
    for node in ["job-0", "job-rack-0", "paused-0"] {
        cluster.add_workload(Workload::new(node, node).label("job", "training"));
    }
    cluster.add_workload(Workload::new("notebook", "unmanaged-0").unmanaged());
    cluster.add_workload(Workload::new("slow", "terminating-0"));
    kubelet.hold_deletion(on().pod("slow"));
    kubelet.hold_reboot(on().node("dead-rack-0"));
    kubelet.power_off("dead-before-0");
    kubelet.fail(on().resource("stopped").stage("apply"), 1, "broken");
    kubelet.refuse(on().node("full-0"), "OutOfpods");
    kubelet.fail_pull(on().node("no-image-0"));
    kubelet.fail(on().node("drifted-0").stage("verify"), 3, "iommu is off");
    cluster.annotate(NODE, "quarantined-0", "quarantineHealthEvent", Some("[{}]"));
    refuse_writes_to(&cluster, "unwritable-0");
    objects.iter().for_each(|object| drop(cluster.apply(object)));
    let operator = cluster.operator().env("JOB_BACKOFF_LIMIT", "0").start();

    cluster.wait("the rack to be cordoned", || cluster.is_cordoned("paused-0") && cluster.is_cordoned("paused-1"));
    cluster.annotate(NODEWRIGHT, "paused", &key("pause"), Some("true"));
    cluster.wait_complete("dead-after");
    kubelet.power_off("dead-after-0");
    cluster.wait_complete("drifted");
    cluster.annotate(NODE, "drifted-0", &key("verify_drifted"), Some("true"));

    // For each NodeWright, a wait that shows that it has got there, and the alerts that must follow.
    let states: [(_, _, &[_]); 16] = [
        ("job", "ProtectedPod", &[]),
        ("job-rack", "ProtectedPod", &["JobHoldsDomain"]),
        ("soaking", "Soaking", &[]),
        ("paused", "Paused", &["CordonsIdle"]),
        ("dead-rack", "Domain", &["CordonsIdle", "InterruptOverdue"]),
        ("dead-before", "KubeletSilent", &["NeedsAPerson"]),
        ("dead-after", "Casualty", &["NeedsAPerson", "NodesErroring"]),
        ("stopped", "Stopped", &["NodesErroring", "RolloutStopped"]),
        ("full", "CannotRun", &["CannotStart", "CordonsIdle"]),
        ("no-image", "CannotPull", &["CannotStart"]),
        ("unmanaged", "UnmanagedPod", &["CordonsIdle", "NeedsAPerson"]),
        ("terminating", "Draining", &["CordonsIdle"]),
        ("unfit", "ReturnToService", &["CordonsIdle"]),
        ("quarantined", "Claimed", &["NodesUnavailable"]),
        ("unwritable", "NodeWriteRefused", &["NeedsAPerson"]),
        ("drifted", "", &["Drift"]),
    ];
    let scrape = k8s_tests::wait::until("every state to be reached", || {
        let scrape = operator.metrics(Some(&reader)).text;
        let is_held = |name, cause| {
            let (start, end) = (format!("nodewright_nodes_held{{cause=\"{cause}\""), format!("name=\"{name}\"}}"));
            scrape.lines().any(|line| line.starts_with(&start) && line.contains(&end))
        };
        let waits = states.iter().filter(|(name, cause, _)| !cause.is_empty() && !is_held(name, cause));
        let samples = [
            r#"nodewright_nodes_drifted{nodewright_name="drifted"} 1"#,
            r#"nodewright_nodes_cordoned{nodewright_name="job",state="busy"} 1"#,
            r#"nodewright_nodes_cordoned{nodewright_name="job-rack",state="reserved"} 1"#,
            r#"nodewright_nodes_cordoned{nodewright_name="full",state="idle"} 1"#,
            r#"nodewright_nodes_by_phase{nodewright_name="dead-rack",phase="Verifying"} 1"#,
        ];
        let missing: Vec<_> =
            waits.map(|it| it.0).chain(samples.into_iter().filter(|it| !scrape.contains(it))).collect();
        if missing.is_empty() { Ok(scrape) } else { Err(format!("not yet: {missing:?}")) }
    });

    let alerts: Vec<_> = states.iter().flat_map(|(name, _, alerts)| alerts.iter().map(|it| (*name, *it))).collect();
    promtool(1, carried_on(&scrape, &states.map(|it| it.0), 1, 30), vec![fired_by(4, &[]), fired_by(30, &alerts)]);

    const WEEK: u32 = 7 * 24 * 60;
    let healthy = carried_on(&scrape, &["job", "job-rack", "soaking"], 5, WEEK / 5);
    let pages = json!({"expr": r#"max_over_time(ALERTS{severity!="info"}[7d])"#, "eval_time": "7d", "exp_samples": []});
    promtool(5, healthy, vec![fired_by(WEEK, &[("job-rack", "JobHoldsDomain")]), pages]);
}

fn refuse_writes_to(cluster: &Cluster, node: &str) {
    let object = |kind, spec| json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": node}, "spec": spec});
    let rule = json!({
        "apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["nodes", "nodes/status"],
        "resourceNames": [node],
    });
    let policy = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": "false"}]});
    cluster.create(&object("ValidatingAdmissionPolicy", policy));
    cluster.create(&object(
        "ValidatingAdmissionPolicyBinding",
        json!({"policyName": node, "validationActions": ["Deny"]}),
    ));
    let probe = || json!({"metadata": {"labels": {"probe": "1"}}});
    cluster.wait("the policy to take effect", || !cluster.try_patch(NODE, node, probe()).is_ok());
}

/// These series are written out, since the states take long to reach or leave no operator to scrape.
#[test]
fn an_operator_that_is_gone_blind_or_in_conflict_alerts_and_so_do_lost_nodes_and_a_full_ceiling() {
    let series = |series: &str, values: &str| json!({"series": series, "values": values});
    let requests = |code: &str, rate: u32| {
        series(&format!("nodewright_api_requests_total{{code=\"{code}\"}}"), &format!("0+{rate}x30"))
    };
    let leading = |more: &[Value]| [&[series("nodewright_leader", "1x30")], more].concat();
    let lost = series(r#"nodewright_status{nodewright_name="os",status="erroring"}"#, "1x30");
    let ceiling =
        series(r#"nodewright_nodes_held{nodewright_name="os",cause="MaxUnavailable",ended_by="Others"}"#, "9x30");
    let at_work = series(r#"nodewright_nodes_cordoned{nodewright_name="other",state="busy"}"#, "2x30");
    for (input, expected) in [
        (vec![series("nodewright_leader", "0x30")], vec![("", "NoLeader")]),
        (leading(&[requests("200", 30), requests("none", 12)]), vec![("", "ApiErrors")]),
        (leading(&[requests("200", 1000), requests("409", 1000)]), vec![("", "ApiErrors")]),
        (leading(&[requests("200", 1000), requests("409", 200)]), vec![]),
        (leading(&[lost]), vec![("os", "NodesLost")]),
        (leading(std::slice::from_ref(&ceiling)), vec![("os", "NodesUnavailable")]),
        (leading(&[ceiling, at_work]), vec![]),
    ] {
        promtool(1, input, vec![fired_by(30, &expected)]);
    }
}
