use serde_json::json;

use crate::host::{Host, state, step, step_with};

const FLAGS: &str = "/var/lib/skyhook/gpu/flags/demo/1.2.3";
const PYTHON_FLAG: &str = "apply.sh_W11fWzBd";
const GO_FLAG: &str = "apply.sh-ed1503e591411906bc39ca63388f25b59c5b2c115e9a20beb654aeaaec2b5da7.flag";

#[test]
fn both_flags_are_written_and_an_uninstall_removes_them() {
    let host = Host::new();
    host.full_package();
    host.run("apply").passes();
    assert_eq!(host.list(FLAGS), [GO_FLAG, PYTHON_FLAG]);
    let flag = host.read(&format!("{FLAGS}/{PYTHON_FLAG}"));
    assert!(flag.starts_with("last_run: 2") && flag.contains("\nstep_always_runs: False"), "{flag}");

    host.run("uninstall").passes();
    assert!(host.list(FLAGS).is_empty());
}

#[test]
fn either_flag_of_another_agent_skips_the_step_until_an_uninstall() {
    for flag in [PYTHON_FLAG, GO_FLAG] {
        let host = Host::new();
        host.full_package();
        host.write(&format!("{FLAGS}/{flag}"), "last_run: 2025-01-02T03:04:05\nstep_always_runs: False");
        host.run("apply").passes();
        assert_eq!(host.trace(), ["apply-check.sh"]);
        host.run("uninstall").passes();
        assert!(host.list(FLAGS).is_empty());
    }
}

/// The expected names come from Python itself.
#[test]
fn the_python_flag_spells_arguments_as_python_does() {
    for (arguments, codes, encoded) in [
        (json!(["apply"]), json!([0]), "WydhcHBseSddX1swXQ=="),
        (
            json!(["it's", "say \"x\"", "'\"", "a\\b\t\n\r"]),
            json!([0, -1]),
            "WyJpdCdzIiwgJ3NheSAieCInLCAnXCciJywgJ2FcXGJcdFxuXHInXV9bMCwgLTFd",
        ),
        (
            json!(["é\u{301}\x7f\u{a0}\u{200b}\u{e0001}😀"]),
            json!([0]),
            "WyfDqcyBXHg3Zlx4YTBcdTIwMGJcVTAwMGUwMDAx8J+YgCddX1swXQ==",
        ),
        (json!(["a???"]), json!([0]), "WydhPz8/J11fWzBd"),
    ] {
        let host = Host::new();
        host.applying([step_with("a.sh", json!({"arguments": arguments, "returncodes": codes}))]);
        host.run("apply").passes();
        assert!(host.has(&format!("{FLAGS}/a.sh_{encoded}")), "{arguments}: {:?}", host.list(FLAGS));
    }
}

#[test]
fn the_go_flag_hashes_the_step_as_configured_with_gos_escapes() {
    let mut host = Host::new();
    let fields = json!({"arguments": ["<a&b>", "env:X"], "returncodes": [0, 2], "env": {"B": "\u{2028}", "A": "1"}});
    host.applying([step_with("sub/a.sh", fields)]);
    host.set_env("X", "anything");
    host.run("apply").passes();
    assert!(host.has(&format!("{FLAGS}/a.sh-7382000b917407ac9b8bc06d293a4c4f705e982d7aa51aaabc30074d36ec97ab.flag")));
}

#[test]
fn long_arguments_still_get_a_flag() {
    let host = Host::new();
    host.applying([step_with("a.sh", json!({"arguments": ["x".repeat(300)]}))]);
    host.run("apply").passes();
    host.trace();
    host.run("apply").passes();
    assert_eq!(host.trace(), ["check.sh"]);
    host.run("uninstall").passes();
    assert!(host.list(FLAGS).is_empty());
}

#[test]
fn flags_hold_back_only_apply_and_post_interrupt() {
    let mut host = Host::new();
    host.full_package();
    for (stage, repeats) in [("apply", false), ("post-interrupt", false), ("config", true), ("upgrade", true)] {
        host.run(stage).passes();
        host.trace();
        host.run(stage).passes();
        assert_eq!(host.trace().contains(&format!("{stage}.sh")), repeats, "{stage}");
    }
    host.set_env("OVERLAY_ALWAYS_RUN_STEP", "True");
    host.run("apply").passes();
    assert_eq!(host.trace(), ["apply.sh", "apply-check.sh"]);
}

#[test]
fn a_step_that_looks_after_itself_always_runs() {
    let host = Host::new();
    host.applying([step_with("a.sh", json!({"idempotence": true}))]);
    host.run("apply").passes();
    host.run("apply").passes();
    assert_eq!(host.trace(), ["a.sh", "check.sh", "a.sh", "check.sh"]);
}

#[test]
fn a_script_that_two_stages_share_runs_once_in_each() {
    let host = Host::new();
    let (work, check) = (json!([step("a.sh")]), json!([step("check.sh")]));
    host.package(json!({"apply": work, "apply-check": check, "post-interrupt": work, "post-interrupt-check": check}));
    for stage in ["apply", "post-interrupt", "apply", "post-interrupt"] {
        host.run(stage).passes();
    }
    assert_eq!(host.trace(), ["a.sh", "check.sh", "a.sh", "check.sh", "check.sh", "check.sh"]);
}

#[test]
fn two_packages_with_one_image_do_not_share_a_flag() {
    let mut host = Host::new();
    host.full_package();
    let mut applies = |package: &str, stage: &str| {
        host.set_env("SKYHOOK_RESOURCE_ID", &format!("gpu-1_{package}_1.0.0"));
        host.run(stage).passes();
        host.trace().contains(&"apply.sh".to_owned())
    };
    assert!(applies("first", "apply"));
    assert!(applies("second", "apply"));
    applies("first", "uninstall");
    assert!(!applies("second", "apply"));
    assert!(applies("first", "apply"));
}

#[test]
fn a_flag_that_cannot_be_written_fails_the_stage() {
    let host = Host::new();
    host.full_package();
    host.write(&state("flags/demo"), "not a folder");
    host.run("config").fails_with(FLAGS);
}
