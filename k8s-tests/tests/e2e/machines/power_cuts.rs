//! The power goes, and takes with it all that was not yet on disk.

use std::collections::BTreeMap;
use std::time::Instant;
use std::{env, thread};

use k8s_tests::api::{items, text};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::*;

const MOMENTS: u32 = 10;
/// The longest that a Ready node may wait with nothing to run. The operator, which runs there too, starts in that time.
const ALLOWANCE: Duration = Duration::from_secs(60);

fn is_ready(node_status: &Value) -> bool {
    items(&node_status["conditions"]).iter().any(|it| it["type"] == "Ready" && it["status"] == "True")
}

impl Host {
    /// A script that runs on the present boot, and does nothing on a later one.
    fn on_this_boot(&self, script: &str) -> String {
        format!("if grep -q {} /proc/sys/kernel/random/boot_id; then {script}; fi", self.boot_id())
    }

    /// Whether the node is down, or runs a package pod. One that was first seen on an earlier boot never goes on.
    fn is_at_work(&self, boots_of_pods: &mut BTreeMap<String, String>) -> bool {
        let pods = self.site.get(&["pods", "--namespace", NAMESPACE, "--selector", &key("stage")]);
        let status = self.node()["status"].take();
        let boot = text(&status["nodeInfo"]["bootID"]);
        let current = items(&pods["items"]).iter().filter(|pod| {
            let first_boot = boots_of_pods.entry(text(&pod["metadata"]["name"]).to_owned()).or_insert(boot.to_owned());
            first_boot == boot && matches!(text(&pod["status"]["phase"]), "Pending" | "Running")
        });
        current.count() > 0 || !is_ready(&status)
    }

    /// Cuts the power, and waits until the node is Ready on its new boot.
    fn cut_power(&self) {
        self.machine.cut_power();
        // The machine has only begun to boot, so no kubelet has reported this boot yet.
        let old_boot = self.boot_id();
        wait::until("the node to be Ready", || {
            let status = self.node()["status"].clone();
            if is_ready(&status) && status["nodeInfo"]["bootID"] != old_boot { Ok(()) } else { Err(status.to_string()) }
        });
    }
}

#[test]
#[ignore = "needs a virtual machine: make e2e-vm"]
fn a_step_is_never_flagged_before_its_work_is_on_disk() {
    let host = Host::start();
    let scripts = json!({
        "apply": "echo \"written on $(cat /proc/sys/kernel/random/boot_id)\" >/var/durable",
        "apply-check": host.on_this_boot("echo 'durable: flagged' >/dev/ttyS0; sleep 600"),
    });
    let boot = host.boot_id();
    host.roll_out("durable", scripts, json!({}));
    host.wait_console("durable: flagged");
    host.cut_power();
    assert!(!host.site.host_folder(&host.site.nodes[0], "/var/lib/skyhook/durable/flags/scripted/1.0.0").is_empty());
    assert_eq!(host.file("/var/durable"), format!("written on {boot}\n"));
}

#[test]
#[ignore = "needs a virtual machine: make e2e-vm"]
fn a_rollout_goes_on_after_a_power_cut_between_two_containers() {
    let host = Host::start();
    // Until the next boot, containerd finds a runc that never creates a container.
    let hold = r#"nsenter --target 1 --mount mount -t tmpfs tmpfs /usr/local/sbin
        echo '#!/bin/sh
            case " $* " in *" create "*) sync; echo "between: containers" >/dev/ttyS0; sleep 600 ;; esac
            exec /usr/sbin/runc "$@"' >/usr/local/sbin/runc
        chmod +x /usr/local/sbin/runc"#;
    let scripts = json!({
        "apply": "echo apply >>/var/between",
        "apply-check": host.on_this_boot(hold),
        "config": "echo config >>/var/between",
    });
    host.roll_out("between", scripts, json!({}));
    host.wait_console("between: containers");
    wait::until("the pod to show that its init containers have passed", || {
        let pods = host.site.get(&["pods", "--namespace", NAMESPACE, "--selector", &format!("{}=apply", key("stage"))]);
        let status = &pods["items"][0]["status"];
        let passed =
            items(&status["initContainerStatuses"]).iter().filter(|it| it["state"]["terminated"]["exitCode"] == 0);
        if passed.count() == 2 { Ok(()) } else { Err(status.to_string()) }
    });
    host.cut_power();
    host.wait_complete("between");
    assert_eq!(host.file("/var/between"), "apply\nconfig\n");
    assert_eq!(host.reboots(), 1);
}

/// One moment in each tenth of the time that the rollout takes when it is left alone.
#[test]
#[ignore = "needs a virtual machine: make e2e-vm"]
fn a_rollout_ends_right_after_a_power_cut_at_any_of_ten_moments() {
    let seed = env::var("NODEWRIGHT_SEED").map_or(1, |seed| seed.parse().expect("NODEWRIGHT_SEED is a number"));
    let mut random = StdRng::seed_from_u64(seed);
    let host = Host::start();
    let start = Instant::now();
    roll_out_a_setting(&host, 0, None);
    let undisturbed = start.elapsed();
    eprintln!("seed {seed}: the rollout takes {undisturbed:.0?} when it is left alone");

    for round in 1..=MOMENTS {
        let moment = undisturbed.mul_f64(f64::from(round) - random.random::<f64>()) / MOMENTS;
        let idle = roll_out_a_setting(&host, round, Some(moment));
        eprintln!("cut at {moment:.0?}: complete, and idle for at most {idle:.0?} at a time");
    }
}

/// Rolls out a setting that takes a reboot, with a power cut at `moment`, and checks the host. Returns the longest idle
/// time.
fn roll_out_a_setting(host: &Host, round: u32, moment: Option<Duration>) -> Duration {
    let (name, value, reboots) = (format!("round-{round}-cut"), 70_000 + round, host.reboots());
    let scripts = json!({
        "apply": format!("echo installed >/var/{name}.apply"),
        "config": format!("echo vm.max_map_count={value} >/etc/sysctl.d/maps.conf"),
        "post-interrupt": format!("cat /proc/sys/vm/max_map_count >/var/{name}.post-interrupt"),
    });
    host.roll_out(&name, scripts, json!({"interrupt": {"type": "reboot"}}));
    let mut boots_of_pods = BTreeMap::new();
    if let Some(moment) = moment {
        thread::sleep(moment);
        host.is_at_work(&mut boots_of_pods);
        host.cut_power();
    }
    let (mut worked_at, mut longest) = (Instant::now(), Duration::ZERO);
    wait::within(2 * wait::patience(), "the rollout to complete", || {
        if host.is_at_work(&mut boots_of_pods) {
            worked_at = Instant::now();
        }
        longest = longest.max(worked_at.elapsed());
        assert!(longest <= ALLOWANCE, "the rollout idles");
        thread::sleep(Duration::from_secs(1));
        let status = host.site.get(&["nodewright", &name])["status"]["status"].take();
        if status == "complete" { Ok(()) } else { Err(status.to_string()) }
    });
    host.wait_complete(&name);

    assert_eq!(host.file(&format!("/var/{name}.apply")), "installed\n");
    assert_eq!(host.file("/etc/sysctl.d/maps.conf"), format!("vm.max_map_count={value}\n"));
    assert_eq!(host.file(&format!("/var/{name}.post-interrupt")), format!("{value}\n"));
    // The cut may stand in for the reboot.
    let reboots = host.reboots() - reboots;
    assert!((1..=1 + usize::from(moment.is_some())).contains(&reboots), "{name} took {reboots} boots");
    longest
}
