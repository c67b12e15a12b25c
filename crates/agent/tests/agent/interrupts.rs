use base64::prelude::{BASE64_STANDARD, Engine};
use nodewright_types::agent_protocol::{InterruptData, interrupt_args};
use nodewright_types::{Interrupt, InterruptType};
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::host::{Host, Outcome};
use crate::package::{any_json, for_all};

const MARKERS: &str = "/var/lib/skyhook/gpu/interrupts/flags/gpu-f5a1d42e-74e5-4606-8bbc-b504fbe0074d-7_tuning_2.0.0";
const REBOOT: &str = "eyJ0eXBlIjoibm9kZV9yZXN0YXJ0In0=";

fn reboot(host: &Host) -> Outcome {
    host.call(&["interrupt", "ROOT", "COPY", REBOOT])
}

fn interrupt(host: &Host, data: Value) -> Outcome {
    host.call(&["interrupt", "ROOT", "COPY", &BASE64_STANDARD.encode(data.to_string())])
}

fn restart(host: &Host, services: &[&str]) -> Outcome {
    interrupt(host, json!({"type": "service_restart", "services": services}))
}

#[test]
fn a_reboot_is_recorded_first_and_never_repeated_after_a_new_boot() {
    let mut host = Host::new();
    host.stand_in("reboot", &format!("read -r marker <{MARKERS}/node_restart_0.pending; echo \"$marker\" >>/trace"));
    reboot(&host).passes();
    assert_eq!(host.trace(), ["reboot", "boot-id:boot-1"]);
    assert_eq!(host.list(MARKERS), ["node_restart_0.pending"]);
    assert_eq!(host.read(&format!("{MARKERS}/node_restart_0.pending")), "boot-id:boot-1\n");

    host.write("/proc/sys/kernel/random/boot_id", "boot-2\n");
    reboot(&host).passes();
    reboot(&host).passes();
    assert!(host.trace().is_empty());
    assert_eq!(host.list(MARKERS), ["node_restart_0.complete"]);

    host.set_env("SKYHOOK_RESOURCE_ID", "gpu-8_tuning_2.0.0");
    host.stand_in("reboot", "");
    reboot(&host).passes();
    assert_eq!(host.trace(), ["reboot"]);
}

#[test]
fn only_the_boot_that_the_operator_named_is_ended() {
    for (named, calls, marker) in [
        ("boot-0", 0, "node_restart_0.complete"),
        ("boot-1", 1, "node_restart_0.pending"),
        ("", 1, "node_restart_0.pending"),
    ] {
        let mut host = Host::new();
        host.set_env("NODEWRIGHT_BOOT_ID", named);
        reboot(&host).passes();
        assert_eq!(host.trace(), vec!["reboot"; calls], "{named}");
        assert_eq!(host.list(MARKERS), [marker]);
    }
}

#[test]
fn a_reboot_that_fails_or_is_killed_does_not_count() {
    let host = Host::new();
    host.stand_in("reboot", "echo 'Access denied' >&2; exit 1");
    reboot(&host).fails_with("`reboot` failed: exit code 1: Access denied");
    host.stand_in("reboot", "kill -TERM $$");
    reboot(&host).fails_with("killed by signal 15");
    std::fs::remove_file(host.path("/stand-ins/reboot")).unwrap();
    reboot(&host).fails_with("`reboot` failed: cannot start it on the host");
    assert_eq!(host.trace(), ["reboot", "reboot"]);
    assert_eq!(host.list(MARKERS), ["node_restart_0.pending"]);
}

#[test]
fn there_is_no_reboot_that_cannot_be_recorded() {
    let host = Host::new();
    host.write("/proc/sys/kernel/random/boot_id", "\n");
    reboot(&host).fails_with("boot_id is empty");
    host.write("/proc/sys/kernel/random/boot_id", "boot-1\n");
    host.write(MARKERS, "not a folder");
    reboot(&host).fails_with("node_restart_0");
    assert!(host.trace().is_empty());
}

#[test]
fn markers_of_another_agent_are_honoured() {
    let host = Host::new();
    for marker in ["node_restart_0", "service_restart_0", "service_restart_1"] {
        host.write(&format!("{MARKERS}/{marker}.complete"), "1735787045.678");
    }
    reboot(&host).passes();
    restart(&host, &["containerd", "cron"]).passes();
    assert_eq!(host.trace(), ["systemctl <restart> <cron>"]);
}

#[test]
fn services_restart_once_each_and_a_retry_resumes() {
    let host = Host::new();
    host.stand_in("systemctl", "echo \"$*\"; [ \"$2\" != b ]");
    restart(&host, &["a", "b", "c"]).fails_with("`systemctl restart b` failed: exit code 1");
    assert_eq!(host.trace(), ["systemctl <daemon-reload>", "systemctl <restart> <a>", "systemctl <restart> <b>"]);
    assert_eq!(host.list(MARKERS), ["service_restart_0.complete", "service_restart_1.complete"]);
    let logs = "/var/log/skyhook/gpu/tuning/2.0.0/interrupts";
    let [log] = &host.list(logs)[..] else { panic!("expected one log") };
    assert!(log.starts_with("service_restart-2"));
    assert_eq!(host.read(&format!("{logs}/{log}")), "daemon-reload\nrestart a\nrestart b\n");

    host.stand_in("systemctl", "");
    restart(&host, &["a", "b", "c"]).passes();
    assert_eq!(host.trace(), ["systemctl <restart> <b>", "systemctl <restart> <c>"]);
    restart(&host, &["a", "other", "c"]).passes();
    assert_eq!(host.trace(), ["systemctl <restart> <other>"]);
}

#[test]
fn the_other_kinds_leave_their_markers() {
    let host = Host::new();
    host.full_package();
    host.stand_in("service", "pwd >>/trace");
    for kind in ["restart_all_services", "no_op", "script_interrupt"] {
        interrupt(&host, json!({"type": kind})).passes();
    }
    assert_eq!(host.trace(), ["service <procps> <force-reload>", &host.copy]);
    assert_eq!(host.list(MARKERS), ["no_op.complete", "restart_all_services_0.complete"]);
}

#[test]
fn a_service_name_is_one_argument_and_never_an_option() {
    let host = Host::new();
    restart(&host, &["a", "--force"]).fails_with("invalid interrupt data").fails_with("--force");
    assert!(host.trace().is_empty());
    restart(&host, &["getty@tty1.service; reboot"]).passes();
    assert_eq!(host.trace()[1..], ["systemctl <restart> <getty@tty1.service; reboot>"]);
}

#[test]
fn data_that_is_no_interrupt_runs_nothing() {
    let host = Host::new();
    let encoded = |data: Value| BASE64_STANDARD.encode(data.to_string());
    let data = prop_oneof![
        "\\PC{1,40}",
        (1..REBOOT.len() - 1).prop_map(|length| REBOOT[..length].to_owned()),
        any_json().prop_map(encoded),
        any_json().prop_map(move |kind| encoded(json!({"type": kind}))),
        any::<i64>().prop_map(move |number| encoded(json!({"type": "service_restart", "services": ["a", number]}))),
    ];
    for_all(data, |data| {
        host.call(&["interrupt", "ROOT", "COPY", &data]).fails_with("invalid interrupt data");
        assert!(host.trace().is_empty() && !host.has(MARKERS));
    });
}

#[test]
fn restart_all_services_needs_no_procps_under_systemd_and_keeps_merged_services() {
    let sysctl = "systemctl <restart> <systemd-sysctl.service>";
    for (services, calls) in [
        (vec![], vec![sysctl]),
        (vec!["containerd".to_owned()], vec!["systemctl <daemon-reload>", sysctl, "systemctl <restart> <containerd>"]),
    ] {
        let host = Host::new();
        host.write("/run/systemd/system/.keep", "");
        let data = InterruptData::from(&Interrupt { type_: InterruptType::RestartAllServices, services });
        host.call_as_operator(&interrupt_args(&host.copy, &data)).passes();
        assert_eq!(host.trace(), calls);
    }
}
