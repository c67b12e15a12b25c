use nodewright_types::Stage::{self, Apply, Config, Interrupt, PostInterrupt, Uninstall};
use nodewright_types::agent_protocol::{PREFLIGHT, VERIFY, preflight_args, scratch_dir, verify_args};
use serde_json::json;

use crate::host::{Host, Outcome, UID, state, step, step_with};

const INSTALL: &[Stage] = &[Apply, Config, Interrupt, PostInterrupt];

fn preflight(host: &Host, stages: &[Stage]) -> Outcome {
    host.call_as_operator(&preflight_args(stages, &host.copy))
}

fn verify(host: &Host, checks: &[Stage]) -> Outcome {
    host.call_as_operator(&verify_args(checks, &host.copy))
}

/// Copies a package to the scratch folder of a run.
fn copy_for(host: &mut Host, purpose: &str, run: u64) {
    host.copy = scratch_dir(&state(&format!("tuning-2.0.0-{UID}-{run}")), purpose);
    host.full_package();
    host.write(&host.in_copy("root_dir/laid-over"), "");
}

fn installed() -> Host {
    let host = Host::new();
    host.full_package();
    host.run("apply").passes();
    host.run("config").passes();
    host.trace();
    host
}

#[test]
fn a_preflight_runs_no_step_and_leaves_the_host_as_it_was() {
    let mut host = installed();
    let before = host.files();
    copy_for(&mut host, PREFLIGHT, 8);
    copy_for(&mut host, PREFLIGHT, 9);
    preflight(&host, INSTALL).passes();
    assert!(host.trace().is_empty());
    assert_eq!(host.files(), before);
}

#[test]
fn a_preflight_names_what_would_stop_a_stage() {
    type Spoil = fn(&Host);
    let cases: [(Spoil, &str); 6] = [
        (|host| host.write(&host.in_copy("config.json"), "{"), "invalid config.json"),
        (|host| std::fs::remove_file(host.path(&host.in_copy("skyhook_dir/config.sh"))).unwrap(), "config.sh"),
        (
            |host| host.write(&host.in_copy("skyhook_dir/post-interrupt.sh"), "#!/usr/bin/env sh\r\n"),
            "post-interrupt step post-interrupt.sh cannot start: it has Windows line endings",
        ),
        (|host| host.link(&host.in_copy("root_dir/link"), "/stand-ins"), "root_dir/link is a link that leaves"),
        (|host| _ = host.applying([step_with("a.sh", json!({"arguments": ["env:X"]}))]), "set the variable \"X\""),
        (
            |host| {
                let mut config = host.full_package();
                config["expected_config_files"] = json!(["gpu"]);
                host.write_config(&config);
            },
            "expects the key \"gpu\"",
        ),
    ];
    for (spoil, cause) in cases {
        let mut host = Host::new();
        let before = host.files();
        copy_for(&mut host, PREFLIGHT, 8);
        spoil(&host);
        preflight(&host, INSTALL).fails_with(cause);
        assert_eq!(host.files(), before);
    }
}

#[test]
fn a_preflight_asks_only_for_what_its_stages_need() {
    let mut host = Host::new();
    let needy = json!([step_with("a.sh", json!({"arguments": ["env:UNSET"]}))]);
    host.write(&host.in_copy("skyhook_dir/later.py"), "#!/installed/by/apply/python\n");
    let mut config = host.package(json!({
        "config": [step("later.py")], "config-check": needy, "upgrade": needy, "upgrade-check": needy,
    }));
    host.set_env("NODEWRIGHT_SKIP_CHECKS", "config");
    preflight(&host, INSTALL).passes();
    config["expected_config_files"] = json!(["gpu"]);
    host.write_config(&config);
    preflight(&host, &[Uninstall]).passes();
}

#[test]
fn verify_runs_the_named_checks_and_leaves_the_host_as_it_was() {
    let mut host = installed();
    host.set_env("NODEWRIGHT_SKIP_CHECKS", "apply");
    let before = host.files();
    verify(&host, &[Apply, PostInterrupt]).passes();
    assert_eq!(host.trace(), ["apply-check.sh", "post-interrupt-check.sh"]);
    assert_eq!(host.files(), before);

    copy_for(&mut host, VERIFY, 8);
    host.script("config-check.sh", "echo 'swappiness is 60'; exit 1");
    let outcome = verify(&host, &[Apply, Config]);
    assert_eq!(outcome.code, Some(3));
    assert_eq!(outcome.message, "config-check step config-check.sh failed: exit code 1: swappiness is 60");
    assert_eq!(host.files(), before);
}

#[test]
fn a_named_check_with_no_steps_is_a_failure() {
    let host = Host::new();
    host.applying([step("a.sh")]);
    let outcome = verify(&host, &[Apply, Config]);
    assert_eq!(outcome.code, Some(3));
    assert!(outcome.message.contains("no config-check steps"), "{outcome:#?}");
}

#[test]
fn a_check_that_gives_no_answer_is_not_a_failed_check() {
    let host = installed();
    host.script("apply-check.sh", "kill -KILL $$");
    verify(&host, &[Apply, Config]).fails_with("killed by signal 9");
    host.write(&host.in_copy("skyhook_dir/apply-check.sh"), "#!/bin/zsh\n");
    verify(&host, &[Apply, Config]).fails_with("is not on the host");
    host.script("config-check.sh", "exit 1");
    assert_eq!(verify(&host, &[Apply, Config]).code, Some(3));
    std::fs::remove_dir_all(host.path(&host.copy)).unwrap();
    verify(&host, &[Config]).fails_with("there is no package at");
}
