//! The namespaces that hold the lab.

use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus, Stdio};
use std::{env, fs};

use super::DIR;

/// Names this lab's cgroups: the one thing it makes that does not end with its namespaces.
const NAME: &str = "NODEWRIGHT_LAB";

/// Waits for our end of a pipe to close, however we end. A cgroup is busy until its last process has died.
const REMOVE_CGROUPS: &str = r#"
    read -r _
    for _ in $(seq 100); do
        find /sys/fs/cgroup -depth -type d -path "*/$1-*" -delete 2>/dev/null && exit
        sleep 0.2
    done"#;

/// Runs this program again, with the same arguments, as the first process of new namespaces.
pub fn enter_sandbox() -> ExitStatus {
    let name = format!("nodewright-lab-{:08x}", rand::random::<u32>());
    let mut cleaner = Command::new("sh");
    cleaner.args(["-c", REMOVE_CGROUPS, "sh", &name]).process_group(0).stdin(Stdio::piped());
    let mut cleaner = cleaner.spawn().expect("start the clean-up process");

    let mut sandbox = Command::new("setpriv");
    sandbox.args(["--pdeathsig=KILL", "unshare", "--kill-child", "--pid", "--mount-proc", "--net", "--cgroup", "--"]);
    sandbox.arg(env::current_exe().expect("find this program")).args(env::args_os().skip(1));
    sandbox.env(NAME, name).env("TMPDIR", DIR).env("CONTAINERS_REGISTRIES_CONF", format!("{DIR}/registries.conf"));
    let status = sandbox.env("BUILDER", "buildah").env("STORAGE_DRIVER", "vfs").status().expect("start unshare");
    cleaner.wait().expect("wait for the clean-up process");
    status
}

pub fn is_in_sandbox() -> bool {
    std::process::id() == 1 && is_beside_lab()
}

/// Whether this program runs inside a lab's namespaces.
pub fn is_beside_lab() -> bool {
    env::var_os(NAME).is_some()
}

pub(super) fn cgroup_of(node: &str) -> String {
    format!("{}-{node}", env::var(NAME).expect("the sandbox has a name"))
}

/// Covers the folders that the lab and buildah write to.
pub(super) fn mount_scratch_space() {
    for folder in ["/run", "/var/lib/containers"] {
        fs::create_dir_all(folder).expect("make a mount point");
        let mounted = Command::new("mount").args(["-n", "-t", "tmpfs", "-o", "mode=755", "tmpfs", folder]).status();
        assert!(mounted.is_ok_and(|status| status.success()), "cannot mount a tmpfs on {folder}");
    }
    fs::create_dir(DIR).expect("make the lab's folder");
}
