use std::process::Command;

use crate::host::{AGENT, Host, RESOURCE_ID, spawn};

#[test]
fn prints_its_version() {
    let output = Command::new(AGENT).arg("--version").output().unwrap();
    assert!(output.status.success());
    assert_eq!(output.stdout, concat!(env!("CARGO_PKG_VERSION"), "\n").as_bytes());
}

#[test]
fn a_wrong_call_exits_2_and_says_why() {
    let host = Host::new();
    host.full_package();
    let calls: &[(&[&str], &str)] = &[
        (&[], "wrong number of arguments"),
        (&["apply"], "wrong number of arguments"),
        (&["apply", "ROOT", "COPY", "e30="], "wrong number of arguments"),
        (&["apply", "root", "COPY"], "ROOT must be an absolute path"),
        (&["apply", "ROOT", "copy"], "COPY must be an absolute path"),
        (&["install", "ROOT", "COPY"], "unknown mode \"install\""),
        (&["preflight", "ROOT", "COPY"], "wrong arguments for preflight"),
        (&["check", "apply", "--root", "ROOT", "--copy", "COPY"], "unknown command \"check\""),
        (&["verify", "", "--root", "ROOT", "--copy", "COPY"], "verify takes one or more of"),
        (&["verify", "apply,uninstall", "--root", "ROOT", "--copy", "COPY"], "verify takes one or more of"),
        (&["interrupt", "ROOT", "COPY", ""], "DATA is empty"),
        (&["interrupt", "COPY"], "wrong arguments for interrupt"),
        (&["run", "apply", "COPY"], "wrong arguments for run"),
        (&["run", "apply-check", "--root", "ROOT", "--copy", "COPY"], "unknown stage \"apply-check\""),
        // Without ROOT, the second argument is COPY.
        (&["apply", "copy"], "COPY must be an absolute path"),
        (&["interrupt", "copy", "e30="], "COPY must be an absolute path"),
    ];
    for (arguments, cause) in calls {
        let outcome = host.call(arguments);
        assert_eq!(outcome.code, Some(2), "{arguments:?}");
        assert!(outcome.message.contains(cause), "{arguments:?}: {outcome:#?}");
    }
    assert!(host.trace().is_empty());
}

#[test]
fn a_bad_variable_fails_before_any_step() {
    for (name, value, cause) in [
        ("SKYHOOK_RESOURCE_ID", "", "must read <run>_<package>_<version>"),
        ("SKYHOOK_RESOURCE_ID", "a_b", "must read"),
        ("SKYHOOK_RESOURCE_ID", "../a_b_c", "must read"),
        ("SKYHOOK_RESOURCE_ID", "a_.._c", "must read"),
        ("SKYHOOK_ROOT_DIR", "state", "SKYHOOK_ROOT_DIR must be an absolute path"),
        ("NODEWRIGHT_SKIP_CHECKS", "aply", "\"aply\""),
        ("NODEWRIGHT_SKIP_CHECKS", "uninstall", "the uninstall check cannot be skipped"),
    ] {
        let mut host = Host::new();
        host.full_package();
        host.set_env(name, value);
        host.run("apply").fails_with(cause);
        assert!(host.trace().is_empty());
    }
}

#[test]
fn a_root_that_is_not_mounted_is_named() {
    let host = Host::new();
    let missing = host.outside("missing");
    host.call(&["apply", missing.to_str().unwrap(), "COPY"]).fails_with("cannot enter the host at");
}

#[test]
fn the_banner_shows_the_settings_and_host_paths() {
    let mut host = Host::new();
    host.full_package();
    host.set_env("OVERLAY_ALWAYS_RUN_STEP", "TRUE");
    host.set_env("SKYHOOK_AGENT_WRITE_LOGS", "1");
    let stdout = host.call(&["apply", "ROOT", "COPY"]).passes().stdout;
    for line in [
        "mode: apply",
        &format!("SKYHOOK_RESOURCE_ID: {RESOURCE_ID}"),
        "COPY_RESOLV: False",
        "OVERLAY_ALWAYS_RUN_STEP: True",
        "SKYHOOK_AGENT_WRITE_LOGS: False",
        "flag_dir: /var/lib/skyhook/gpu/flags/demo/1.2.3",
        "log_dir: /var/log/skyhook/gpu/demo/1.2.3",
        "history_file: /var/lib/skyhook/gpu/history/demo.json",
        "apply apply.sh [] [0] Idempotence.Auto True",
    ] {
        assert!(stdout.lines().any(|printed| printed == line), "no {line:?} in {stdout}");
    }
}

#[test]
fn with_no_variables_it_uses_the_default_folders_and_copies_the_resolver() {
    let host = Host::new();
    host.full_package();
    host.write("/etc/resolv.conf", "the host's own");
    host.run("config").passes();
    assert_eq!(host.read("/etc/resolv.conf"), "the host's own");

    let mut agent = host.agent(&["apply", "ROOT", "COPY"]);
    agent.env_remove("SKYHOOK_ROOT_DIR").env_remove("SKYHOOK_LOG_DIR").env_remove("COPY_RESOLV");
    let outcome = host.outcome(spawn(&mut agent));
    let Ok(resolver) = std::fs::read_to_string("/etc/resolv.conf") else {
        outcome.fails_with("cannot read the container's resolver");
        return;
    };
    outcome.passes();
    assert_eq!(host.read("/etc/resolv.conf"), resolver);
    assert!(host.has("/etc/skyhook/flags/START") && host.has("/var/log/skyhook/demo/1.2.3"));
}
