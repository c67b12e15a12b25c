use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::host::{Host, WAIT_FOR_RELEASE, spawn, step, step_with};

const LOGS: &str = "/var/log/skyhook/gpu/demo/1.2.3";

#[test]
fn a_step_runs_in_the_copy_folder_with_its_variables() {
    let mut host = Host::new();
    host.script(
        "sub/a.sh",
        "printf '%s\\n' \"$(pwd)\" \"$SKYHOOK_DIR\" \"$STEP_ROOT\" \"$OWN $BOTH $USERS $PATH\" >/seen",
    );
    let env = json!({"OWN": "step", "BOTH": "step", "PATH": "/opt/bin", "SKYHOOK_DIR": "/elsewhere"});
    host.applying([step_with("sub/a.sh", json!({"env": env}))]);
    host.set_env("BOTH", "user");
    host.set_env("USERS", "user");
    host.run("apply").passes();
    assert_eq!(host.read("/seen"), format!("{0}\n{0}\n{0}/skyhook_dir\nstep user user /opt/bin\n", host.copy));
}

#[test]
fn arguments_stay_text_and_env_arguments_are_substituted() {
    let mut host = Host::new();
    host.applying([
        step("first.sh"),
        step_with("a.sh", json!({"arguments": ["$(reboot); *", "env:VALUE", "env:EMPTY"]})),
    ]);
    host.set_env("EMPTY", "");
    host.run("apply").fails_with("apply step a.sh lacks an argument: set the variable \"VALUE\"");
    assert!(host.trace().is_empty());

    host.set_env("VALUE", "two words");
    let stdout = host.run("apply").passes().stdout;
    assert_eq!(host.trace(), ["first.sh", "a.sh <$(reboot); *> <two words> <>", "check.sh"]);
    assert!(!stdout.contains("two words"), "a variable may be a secret: {stdout}");
}

#[test]
fn only_the_listed_return_codes_pass() {
    let host = Host::new();
    host.applying([step_with("a.sh", json!({"returncodes": [2, 143]}))]);
    host.run("apply").fails_with("exit code 0, expected one of [2, 143]");
    host.script("a.sh", "kill -TERM $$");
    host.run("apply").fails_with("killed by signal 15");
    host.script("a.sh", "exit 2");
    host.run("apply").passes();
}

#[test]
fn a_step_off_the_host_runs_in_the_container() {
    let host = Host::new();
    host.write(&host.in_copy("skyhook_dir/off.sh"), "#!/bin/sh\necho \"$SKYHOOK_DIR\" >seen\n");
    host.applying([step_with("off.sh", json!({"on_host": false}))]);
    host.run("apply").passes();
    assert_eq!(host.read(&host.in_copy("seen")).trim_end(), host.path(&host.copy).to_str().unwrap());
    assert_eq!(host.trace(), ["check.sh"]);
}

#[test]
fn a_script_that_cannot_start_says_why() {
    let host = Host::new();
    host.applying([step("a.sh")]);
    host.write(&host.in_copy("skyhook_dir/a.sh"), "#!/bin/sh\r\ntrue\r\n");
    host.run("apply").fails_with("it has Windows line endings");
    host.write(&host.in_copy("skyhook_dir/a.sh"), "#!/bin/zsh\n");
    host.run("apply").fails_with("the interpreter in \"#!/bin/zsh\" is not on the host");
}

#[test]
fn output_passes_through_and_is_logged() {
    let host = Host::new();
    host.script("sub/a.sh", "printf 'out\\377\\n'; echo err >&2");
    host.applying([step("sub/a.sh")]);
    let outcome = host.run("apply").passes();
    assert!(outcome.stdout.contains("\nout\u{fffd}\n"));
    assert_eq!(outcome.stderr, "err\n");

    let [name] = &host.list(&format!("{LOGS}/sub"))[..] else { panic!("expected one log") };
    assert_eq!(name.replace(|c: char| c.is_ascii_digit(), "0"), "a.sh-0000-00-00-000000.000000000.log");
    let path = format!("{LOGS}/sub/{name}");
    let log = std::fs::read(host.path(&path)).unwrap();
    assert!(log == b"out\xff\nerr\n" || log == b"err\nout\xff\n", "{log:?}");
    assert_eq!(host.mode(&path), 0o600);
}

#[test]
fn the_newest_five_logs_of_a_step_are_kept() {
    let host = Host::new();
    host.applying([step("a.sh")]);
    let old =
        (1..=6).map(|day| format!("a.sh-2024-01-0{day}-120000{}.log", if day % 2 == 0 { ".000000001" } else { "" }));
    let others = ["a.sh-2024-01-01-120000.log.err", "a.sh-b.sh-2024-01-01-120000.log"].map(String::from);
    let old: Vec<String> = old.collect();
    for name in old.iter().chain(&others) {
        host.write(&format!("{LOGS}/{name}"), "");
    }
    host.call(&["apply", "ROOT", "COPY"]).passes();
    let logs = host.list(LOGS);
    assert_eq!(logs.len(), 7, "{logs:?}");
    assert!(old[2..].iter().chain(&others).all(|name| logs.contains(name)), "{logs:?}");
}

#[test]
fn logs_can_be_turned_off_and_a_log_that_cannot_be_kept_only_warns() {
    let mut host = Host::new();
    host.full_package();
    host.write("/var/log", "not a folder");
    assert!(host.run("apply").passes().stderr.contains("warning: cannot keep a log"));

    std::fs::remove_file(host.path("/var/log")).unwrap();
    host.set_env("SKYHOOK_AGENT_WRITE_LOGS", "false");
    host.run("config").passes();
    assert!(!host.has("/var/log"));
}

#[test]
fn the_termination_message_is_short_plain_text_ending_with_the_last_line() {
    let host = Host::new();
    let noise = "n=0; while [ $n -lt 5000 ]; do echo \"line $n é\"; n=$((n + 1)); done";
    host.script("a.sh", &format!("{noise}; printf '\\033[1;31mE:\\033[0m no\\007kernel\\r\\n'; exit 100"));
    host.applying([step("a.sh")]);
    let message = host.run("apply").fails_with("apply step a.sh failed: exit code 100: line 4991 é | ").message;
    assert!(message.ends_with("line 4999 é | E: no kernel"), "{message}");

    host.script("a.sh", "n=0; while [ $n -lt 5000 ]; do printf é; n=$((n + 1)); done; printf end; exit 1");
    let message = host.run("apply").fails_with("exit code 1: ").message;
    assert!(message.ends_with("ééend") && message.len() < 900, "{message}");
}

#[test]
fn a_child_left_in_the_background_neither_fails_nor_holds_the_stage() {
    let host = Host::new();
    host.script("a.sh", &format!("({WAIT_FOR_RELEASE}; : >/ended) &"));
    host.applying([step("a.sh")]);
    host.run("apply").passes();
    assert!(!host.has("/ended"));
    host.write("/released", "");
    host.wait_for("/ended");
}

#[test]
fn sigterm_lets_the_running_step_finish_and_starts_no_other() {
    let host = Host::new();
    host.script("a.sh", &format!("{WAIT_FOR_RELEASE}; echo finished >>/trace"));
    host.applying(["a.sh", "b.sh"].map(step));
    let agent = spawn(&mut host.agent(&["run", "apply", "--root", "ROOT", "--copy", "COPY"]));
    host.wait_for("/started");
    kill_process(Pid::from_child(&agent), Signal::TERM).unwrap();
    host.write("/released", "");
    host.outcome(agent).fails_with("stopped by SIGTERM before apply step b.sh");
    assert_eq!(host.trace(), ["a.sh", "finished"]);

    host.run("apply").passes();
    assert_eq!(host.trace(), ["b.sh", "check.sh"]);
}

#[test]
fn an_agent_that_is_killed_has_named_the_step_that_was_running() {
    let host = Host::new();
    host.script("b.sh", "kill -KILL $PPID");
    host.applying(["a-longer-name.sh", "b.sh"].map(step));
    let outcome = host.run("apply");
    assert_eq!((outcome.code, &*outcome.message), (None, "apply step b.sh did not finish"));
}

#[test]
fn a_noexec_folder_names_the_settings_that_mend_it() {
    let mut host = Host::new();
    host.full_package();
    host.write(&host.in_copy("root_dir/laid-over"), "");
    host.mount_noexec("/var");
    for command in ["preflight", "run"] {
        let outcome = host.call(&[command, "apply", "--root", "ROOT", "--copy", "COPY"]);
        outcome
            .fails_with("/var/lib/skyhook/gpu is mounted noexec")
            .fails_with("copyDirRoot")
            .fails_with("reapplyOnReboot");
    }
    assert!(!host.has("/laid-over"));
}
