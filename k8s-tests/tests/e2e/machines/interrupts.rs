//! Each kind of interrupt, on a host that really does it.

use super::*;

#[test]
#[ignore = "needs a virtual machine: make e2e-vm"]
fn a_kernel_argument_takes_effect_with_exactly_one_reboot() {
    let host = Host::start();
    let has_argument = || host.file("/proc/cmdline").split_whitespace().any(|word| word == "hugepages=3");
    assert!(!has_argument());

    let scripts = json!({
        "config": "echo GRUB_CMDLINE_LINUX_DEFAULT=hugepages=3 >>/etc/default/grub; update-grub",
        "post-interrupt-check": "grep -w hugepages=3 /proc/cmdline",
    });
    host.roll_out("kernel", scripts, json!({"interrupt": {"type": "reboot"}}));
    host.wait_complete("kernel");
    assert!(has_argument());
    assert_eq!(host.reboots(), 1);
}

/// Scripts that note containerd's process before the interrupt and after it, in `/var/<name>`.
fn noting_containerd(name: &str) -> Value {
    let note = format!("systemctl show --property=MainPID --value containerd >>/var/{name}");
    json!({"apply": note, "post-interrupt": note})
}

#[track_caller]
fn assert_containerd_restarted(host: &Host, name: &str) {
    let processes: Vec<u32> = host.file(&format!("/var/{name}")).lines().map(|id| id.parse().unwrap()).collect();
    assert!(matches!(processes[..], [before, after] if before != after && after != 0), "{processes:?}");
    assert_eq!(host.reboots(), 0);
}

fn restart_of_containerd() -> Value {
    json!({"interrupt": {"type": "service", "services": ["containerd"]}})
}

#[test]
#[ignore = "needs a virtual machine: make e2e-vm"]
fn containerd_restarts_under_the_pod_that_restarts_it() {
    let host = Host::start();
    host.roll_out("runtime", noting_containerd("runtime"), restart_of_containerd());
    host.wait_complete("runtime");
    assert_containerd_restarted(&host, "runtime");
}

#[test]
#[ignore = "needs a virtual machine: make e2e-vm"]
fn restart_all_services_reloads_sysctl_without_procps_and_keeps_a_merged_restart() {
    let host = Host::start();
    assert_eq!(host.site.host_file(&host.site.nodes[0], "/etc/init.d/procps"), None);
    let sysctl = |value: u8| {
        let scripts = json!({"config": format!("echo vm.swappiness={value} >/etc/sysctl.d/swappiness.conf")});
        host.package(scripts, json!({"interrupt": {"type": "restartAllServices"}}))
    };
    host.apply("alone", json!({"sysctl": sysctl(17)}));
    host.wait_complete("alone");
    assert_eq!(host.file("/proc/sys/vm/swappiness"), "17\n");

    let runtime = host.package(noting_containerd("merged"), restart_of_containerd());
    host.apply("merged", json!({"sysctl": sysctl(18), "runtime": runtime}));
    host.wait_complete("merged");
    assert_eq!(host.file("/proc/sys/vm/swappiness"), "18\n");
    assert_containerd_restarted(&host, "merged");
}
