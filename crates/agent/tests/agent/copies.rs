use std::fs;

use crate::host::{Host, STATE, UID, WAIT_FOR_RELEASE, spawn, state};

fn folder(package_and_version: &str, run: u64) -> String {
    state(&format!("{package_and_version}-{UID}-{run}"))
}

/// Runs these stages from a new copy folder.
fn roll_out(host: &mut Host, version: &str, run: u64, stages: &[&str]) {
    host.copy = folder(&format!("tuning-{version}"), run);
    host.set_env("SKYHOOK_RESOURCE_ID", &format!("gpu-{UID}-{run}_tuning_2.0.0"));
    host.full_package();
    for stage in stages {
        host.run(stage).passes();
    }
}

fn runs_left(host: &Host) -> Vec<u64> {
    let mut runs: Vec<u64> = host.list(STATE).iter().filter_map(|name| name.rsplit('-').next()?.parse().ok()).collect();
    runs.sort_unstable();
    runs
}

#[test]
fn a_folder_goes_once_what_ran_from_it_has_been_done_again() {
    let mut host = Host::new();
    roll_out(&mut host, "1.0.0", 8, &["apply", "config"]);
    roll_out(&mut host, "1.0.0", 9, &["config"]);
    roll_out(&mut host, "1.0.0", 10, &["config"]);
    assert_eq!(runs_left(&host), [8, 10]);
    roll_out(&mut host, "2.0.0-rc.1", 11, &["upgrade"]);
    assert_eq!(runs_left(&host), [8, 10, 11]);
    host.run("config").passes();
    roll_out(&mut host, "v3", 12, &["upgrade", "config"]);
    roll_out(&mut host, "v3", 13, &["config"]);
    assert_eq!(runs_left(&host), [8, 12, 13]);
    roll_out(&mut host, "v3", 14, &["uninstall"]);
    assert_eq!(runs_left(&host), [14]);
    roll_out(&mut host, "1.0.0", 15, &["apply", "config"]);
    assert_eq!(runs_left(&host), [15]);
}

#[test]
fn the_folder_that_a_skipped_step_ran_from_stays() {
    let mut host = Host::new();
    roll_out(&mut host, "1.0.0", 1, &["apply", "config"]);
    roll_out(&mut host, "1.0.0", 2, &["apply", "config"]);
    assert_eq!(runs_left(&host), [1, 2]);
}

#[test]
fn a_folder_that_the_go_operator_began_outlasts_a_config_edit() {
    let mut host = Host::new();
    roll_out(&mut host, "1.0.0", 1, &[]);
    host.set_env("SKYHOOK_RESOURCE_ID", &format!("gpu-{UID}-8_tuning_2.0.0"));
    host.run("config").passes();
    roll_out(&mut host, "1.0.0", 9, &["config"]);
    assert_eq!(runs_left(&host), [1, 9]);
}

#[test]
fn a_failed_stage_removes_nothing() {
    let mut host = Host::new();
    roll_out(&mut host, "1.0.0", 1, &["config"]);
    roll_out(&mut host, "1.0.0", 2, &[]);
    host.script("config-check.sh", "exit 1");
    host.run("config").fails_with("config-check");
    assert_eq!(runs_left(&host), [1, 2]);
}

#[test]
fn only_this_packages_earlier_folders_are_removed() {
    let mut host = Host::new();
    let kept = [
        folder("tuning-extra-1.0.0", 1),
        folder("tuning-1-1.0.0", 1),
        folder("tuning-v1-2", 1),
        folder("nv-tuning-1.0.0", 1),
        folder("tuning-1.0.0", 51),
        state("tuning-1.0.0-backup"),
        "/elsewhere".to_owned(),
    ];
    let removed = [folder("tuning-0.9.0", 49), state("tuning-1.0.0-00000000-0000-4000-8000-000000000000-3")];
    for folder in kept.iter().chain(&removed) {
        host.write(&format!("{folder}/config.json"), "");
    }
    host.link(&folder("tuning-0.1.0", 2), "/elsewhere");
    host.link(&format!("{}/link", removed[0]), "/elsewhere");

    roll_out(&mut host, "1.0.0", 50, &["apply", "config"]);
    for folder in kept {
        assert!(host.has(&format!("{folder}/config.json")), "{folder}");
    }
    assert!(!removed.iter().any(|folder| host.has(folder)));
}

#[test]
fn a_folder_stays_while_a_stage_or_a_mount_uses_it() {
    let mut host = Host::new();
    roll_out(&mut host, "1.0.0", 1, &["config"]);
    host.write("/proc/self/mountinfo", format!("36 35 98:0 / {}/data rw - ext4 /dev/sdb rw\n", host.copy));
    roll_out(&mut host, "1.0.0", 2, &[]);
    host.script("config.sh", WAIT_FOR_RELEASE);
    let running = spawn(&mut host.agent(&["config", "ROOT", "COPY"]));
    host.wait_for("/started");

    roll_out(&mut host, "1.0.0", 3, &["config"]);
    assert_eq!(runs_left(&host), [1, 2, 3]);

    host.write("/released", "");
    host.outcome(running).passes();
    host.write("/proc/self/mountinfo", "");
    host.run("config").passes();
    assert_eq!(runs_left(&host), [3]);
}

#[test]
fn a_missing_folder_is_filled_from_the_container() {
    let mut host = Host::new();
    let data = host.outside("data");
    host.set_env("SKYHOOK_DATA_DIR", data.to_str().unwrap());
    host.run("apply").fails_with("there is no package at");

    host.full_package();
    fs::rename(host.path(&host.copy), data).unwrap();
    host.run("apply").passes();
    assert_eq!(host.trace(), ["apply.sh", "apply-check.sh"]);
    assert_eq!(host.list(STATE), ["flags", "history", &format!("tuning-2.0.0-{UID}-7")]);
}
