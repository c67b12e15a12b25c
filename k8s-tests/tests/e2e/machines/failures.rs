//! Steps and images that go wrong, and what the user is told.

use k8s_tests::api::{items, text};

use super::*;

/// `script` takes the host down each time that it runs.
#[track_caller]
fn assert_gives_up_after_two_boots(name: &str, script: &str) {
    let host = Host::start();
    host.roll_out(name, json!({"config": format!("{script}; sleep 600")}), json!({}));
    wait::within(wait::patience() * 2, "the operator to give up", || {
        assert!(host.reboots() <= 2, "the step took the host down more often than it has attempts");
        let status = host.site.get(&["nodewrights.nodewright.nvidia.com", name])["status"].clone();
        let says_why = items(&status["conditions"]).iter().any(|it| text(&it["message"]).contains("boot"));
        let pods = host.site.get(&["pods", "--namespace", NAMESPACE, "--selector", &key("name")]);
        let has_ended = |pod: &Value| ["Failed", "Succeeded"].contains(&text(&pod["status"]["phase"]));
        let has_given_up = status["status"] == "erroring" && items(&pods["items"]).iter().all(has_ended);
        if host.reboots() == 2 && has_given_up && says_why { Ok(()) } else { Err(status.to_string()) }
    });
}

#[test]
#[ignore = "needs a virtual machine: make e2e-vm"]
fn a_step_that_reboots_spends_its_attempts() {
    assert_gives_up_after_two_boots("restless", "reboot");
}

#[test]
#[ignore = "needs a virtual machine: make e2e-vm"]
fn a_step_that_panics_the_kernel_spends_its_attempts() {
    assert_gives_up_after_two_boots("panicky", "echo c >/proc/sysrq-trigger");
}

#[test]
#[ignore = "needs a virtual machine: make e2e-vm"]
fn a_step_has_roots_home_and_a_failure_reads_plainly() {
    let host = Host::start();
    host.roll_out("plain", json!({"apply": "echo \"home is $HOME\"; echo 'no such driver'; exit 7"}), json!({}));
    host.site.wait_described("plain", &["apply step run.sh failed: exit code 7: home is /root | no such driver"]);
}

#[test]
#[ignore = "needs a virtual machine: make e2e-vm"]
fn an_image_with_its_files_in_the_wrong_folder_is_told_the_right_one() {
    let host = Host::start();
    host.roll_out("misplaced", json!({}), json!({"image": host.site.repository("misplaced")}));
    host.site.wait_described("misplaced", &["its image must hold it at /skyhook-package/config.json"]);
}

#[test]
#[ignore = "needs a virtual machine: make e2e-vm"]
fn a_kill_for_lack_of_memory_names_the_step_and_the_limit() {
    let host = Host::start();
    let resources = json!({"cpuRequest": "100m", "cpuLimit": "1", "memoryRequest": "48Mi", "memoryLimit": "48Mi"});
    host.roll_out("greedy", json!({"apply": "tail /dev/zero"}), json!({"resources": resources}));
    let step = "apply step run.sh did not finish";
    let described = host.site.wait_described("greedy", &[step]);
    assert!(!described.contains("Idempotence") && !described.contains("\\n"), "{described}");
    let names_all = |line: &str| [step, "48Mi", "resources"].iter().all(|text| line.contains(text));
    assert!(described.lines().any(names_all), "{described}");
}
