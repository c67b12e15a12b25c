use nodewright_types::agent_protocol::NO_UPGRADE_STEPS;
use serde_json::{Value, json};

use crate::host::{Host, state, step, step_with};

fn history(host: &Host) -> (String, Vec<String>) {
    let history: Value = serde_json::from_str(&host.read(&state("history/demo.json"))).unwrap();
    let entries = history["history"].as_array().unwrap().iter().map(|entry| {
        entry["time"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
        entry["version"].as_str().unwrap().to_owned()
    });
    (history["current-version"].as_str().unwrap().to_owned(), entries.collect())
}

#[test]
fn run_does_the_stage_then_its_check() {
    let host = Host::new();
    host.full_package();
    for stage in ["apply", "config", "post-interrupt", "upgrade", "uninstall"] {
        host.run(stage).passes();
        assert_eq!(host.trace(), [format!("{stage}.sh"), format!("{stage}-check.sh")]);
        assert_eq!(host.read(&state("flags/check_results")), format!("{stage}-check.sh False"));
        assert_eq!(host.read(&state(&format!("flags/{stage}-check_ALL_CHECKED"))), "");
    }
    assert_eq!(host.read(&state("flags/START")), "");
    assert_eq!(history(&host), ("uninstalled".into(), ["uninstalled", "1.2.3", "1.2.3"].map(Into::into).into()));
    assert_eq!(host.mode(&state("history/demo.json")), 0o600);
    assert_eq!(host.list(&state("history")), ["demo.json"]);
}

#[test]
fn one_mode_runs_alone_and_only_the_check_writes_history() {
    let host = Host::new();
    host.full_package();
    host.call(&["apply", "ROOT", "COPY"]).passes();
    assert_eq!(host.trace(), ["apply.sh"]);
    assert!(!host.has(&state("history/demo.json")));
    host.call(&["apply-check", "ROOT", "COPY"]).passes();
    assert_eq!(host.trace(), ["apply-check.sh"]);
    assert_eq!(history(&host).0, "1.2.3");
}

#[test]
fn a_stage_with_no_steps_passes_and_leaves_no_check_files() {
    let host = Host::new();
    host.package(
        json!({"config": [step("a.sh")], "config-check": [step("b.sh")], "post-interrupt-check": [step("c.sh")]}),
    );
    host.run("apply").passes();
    assert_eq!(host.list(&state("flags")), ["START"]);
    assert_eq!(history(&host).0, "1.2.3");
    host.run("post-interrupt").passes();
    assert_eq!(host.trace(), ["c.sh"]);
}

#[test]
fn work_stops_at_the_first_failure_and_a_retry_resumes_there() {
    let host = Host::new();
    host.script("b.sh", "echo 'no space left' >&2; exit 28");
    host.applying(["a.sh", "b.sh", "c.sh"].map(step));
    assert_eq!(host.run("apply").fails_with("").message, "apply step b.sh failed: exit code 28: no space left");
    assert_eq!(host.trace(), ["a.sh", "b.sh"]);

    host.script("b.sh", "");
    host.run("apply").passes();
    assert_eq!(host.trace(), ["b.sh", "c.sh", "check.sh"]);
}

#[test]
fn a_check_runs_every_step_and_reports_the_first_failure() {
    let host = Host::new();
    host.script("x.sh", "echo 'want 1, have 0'; exit 3");
    host.script("z.sh", "exit 4");
    host.package(json!({"apply": [step("a.sh")], "apply-check": [step("x.sh"), step("y.sh"), step("z.sh")]}));
    host.write(&state("flags/apply-check_ALL_CHECKED"), "");

    assert_eq!(host.run("apply").fails_with("").message, "apply-check step x.sh failed: exit code 3: want 1, have 0");
    assert_eq!(host.read(&state("flags/check_results")), "x.sh True\ny.sh False\nz.sh True");
    assert!(!host.has(&state("flags/apply-check_ALL_CHECKED")));
    assert!(!host.has(&state("history/demo.json")));
}

#[test]
fn a_skipped_check_leaves_what_a_passing_one_would() {
    let mut host = Host::new();
    let stages = ["apply", "upgrade", "config", "post-interrupt"];
    for stage in stages {
        host.script(&format!("{stage}-check.sh"), "exit 1");
    }
    host.full_package();
    host.set_env("NODEWRIGHT_SKIP_CHECKS", &stages.join(","));

    for (stage, marker) in stages.into_iter().zip([
        "/var/lib/skyhook/gpu/flags/apply-check_ALL_CHECKED",
        "/var/lib/skyhook/gpu/flags/upgrade-check_ALL_CHECKED",
        "/var/lib/skyhook/gpu/flags/config-check_ALL_CHECKED",
        "/var/lib/skyhook/gpu/flags/post-interrupt-check_ALL_CHECKED",
    ]) {
        assert!(host.run(stage).passes().stdout.contains(&format!("{stage} is in skipChecks")));
        assert_eq!(host.trace(), [format!("{stage}.sh")]);
        assert_eq!(host.read(marker), "");
        assert_eq!(host.read("/var/lib/skyhook/gpu/flags/check_results"), format!("{stage}-check.sh False"));
    }
    assert_eq!(history(&host), ("1.2.3".into(), vec!["1.2.3".into(); 2]));
}

#[test]
fn only_the_named_check_is_skipped_and_a_step_cannot_name_one() {
    let mut host = Host::new();
    host.script("no.sh", "exit 1");
    let check = step_with("no.sh", json!({"env": {"NODEWRIGHT_SKIP_CHECKS": "config"}}));
    let needs_a_variable = step_with("no.sh", json!({"arguments": ["env:UNSET"]}));
    host.package(json!({
        "apply": [step("a.sh")], "apply-check": [needs_a_variable], "config": [step("a.sh")], "config-check": [check],
    }));
    host.set_env("NODEWRIGHT_SKIP_CHECKS", "apply");
    host.run("apply").passes();
    host.run("config").fails_with("config-check step no.sh failed");
}

#[test]
fn an_upgrade_is_told_both_versions() {
    let host = Host::new();
    host.script("plain.sh", "echo \"$PREVIOUS_VERSION to $CURRENT_VERSION\" >>/trace");
    let steps = json!([step_with("up.sh", json!({"upgrade_step": true})), step("plain.sh")]);
    host.package(json!({"upgrade": steps, "upgrade-check": steps}));
    let told =
        |previous: &str| [format!("up.sh <{previous}> <1.2.3>"), "plain.sh".into(), format!("{previous} to 1.2.3")];

    host.run("upgrade").passes();
    assert_eq!(host.trace(), [told("unknown"), told("unknown")].concat());

    let by_python = r#"{"current-version": "1.0.0", "history": [{"version": "1.0.0", "time": "2025-01-02T03:04:05.678901+00:00"}]}"#;
    host.write(&state("history/demo.json"), by_python);
    host.run("upgrade").passes();
    assert_eq!(host.trace(), [told("1.0.0"), told("1.0.0")].concat());
    assert_eq!(history(&host).1, ["1.2.3", "1.0.0"]);
}

#[test]
fn a_corrupt_history_is_set_aside() {
    let host = Host::new();
    host.full_package();
    host.write(&state("history/demo.json"), "{\"current-ver");
    host.run("apply").passes();
    assert_eq!(host.read(&state("history/demo.json.backup")), "{\"current-ver");
    assert_eq!(history(&host).1, ["1.2.3"]);
}

#[test]
fn history_keeps_the_newest_hundred() {
    let host = Host::new();
    host.full_package();
    let entries: Value =
        (0..100).map(|n| json!({"version": format!("0.0.{n}"), "time": "2025-01-02T03:04:05Z"})).collect();
    host.write(&state("history/demo.json"), json!({"current-version": "0.0.0", "history": entries}).to_string());
    host.run("apply").passes();
    let (_, versions) = history(&host);
    assert_eq!((versions.len(), &*versions[0], &*versions[99]), (100, "1.2.3", "0.0.98"));
}

#[test]
fn state_and_logs_follow_the_hosts_absolute_links() {
    let host = Host::new();
    host.full_package();
    host.write("/disk/logs/.keep", "");
    host.write("/disk/history/.keep", "");
    host.link("/var/log", "/disk/logs");
    host.link(&state("history"), "/disk/history");
    host.run("apply").passes();
    assert_eq!(host.list("/disk/logs/skyhook/gpu/demo/1.2.3").len(), 2);
    assert!(host.has("/disk/history/demo.json"));
}

#[test]
fn an_upgrade_with_no_steps_says_so() {
    let host = Host::new();
    host.applying([step("a.sh")]);
    let outcome = host.run("upgrade");
    assert_eq!((outcome.code, &*outcome.message), (Some(0), NO_UPGRADE_STEPS));
    host.run("config").passes();
}
