//! The agent's own time: apply and config with their checks, on a package whose steps do nothing.

use std::path::Path;
use std::process::Stdio;
use std::time::Instant;

use k8s_tests::lab::images::write_noop_package;
use k8s_tests::prelude::*;
use k8s_tests::process::scratch;
use k8s_tests::program::quantile;

use crate::table::Figures;

const INSTALLS: usize = 20;

pub fn ours(figures: &mut Figures) {
    let calls = ["apply", "config"].map(|stage| vec!["run", stage, "--root", "/", "--copy"]);
    measure(&binary("nodewright-agent"), &calls, figures);
}

pub fn peer(program: &Path, figures: &mut Figures) {
    measure(program, &["apply", "apply-check", "config", "config-check"].map(|mode| vec![mode, "/"]), figures);
}

/// The host is this machine, with the package, state and logs in a scratch folder.
fn measure(program: &Path, calls: &[Vec<&str>], figures: &mut Figures) {
    assert!(rustix::process::geteuid().is_root(), "an agent needs root, to call chroot");
    let install = |_| {
        let (copy, state) = (scratch(), scratch());
        write_noop_package(copy.path());
        let start = Instant::now();
        for call in calls {
            let mut agent = isolated(program);
            agent
                .args(call)
                .arg(copy.path())
                .env("SKYHOOK_RESOURCE_ID", "bench_noop_1.0.0")
                .env("COPY_RESOLV", "false");
            agent.env("SKYHOOK_ROOT_DIR", state.path()).env("SKYHOOK_LOG_DIR", state.path());
            assert!(agent.stdout(Stdio::null()).status().expect("start the agent").success(), "{call:?} failed");
        }
        let elapsed = start.elapsed();
        assert!(state.path().join("history/motd.json").exists(), "the agent installed nothing");
        elapsed.as_secs_f64() * 1000.0
    };
    figures.add("agent", "a no-op install, ms", quantile(&(0..INSTALLS).map(install).collect::<Vec<_>>(), 0.5));
}
