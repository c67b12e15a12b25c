//! Where the programs and files under test are.

use std::env;
use std::path::{Path, PathBuf};

/// A path in this repository.
pub fn repo(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("the crate is in a workspace").join(path)
}

/// One of our own binaries, from the profile that the running program was built in.
#[track_caller]
pub fn binary(name: &str) -> PathBuf {
    let this = env::current_exe().expect("find the running program");
    let found = this.ancestors().skip(1).map(|dir| dir.join(name)).find(|path| path.is_file());
    found.unwrap_or_else(|| panic!("{name} is not built: run `cargo build` first, or use `make`"))
}

/// A Kubernetes program, from the folder that `K8S_BIN` names or else from `PATH`.
#[track_caller]
pub fn tool(name: &str) -> PathBuf {
    let found = env::split_paths(&search_path()).map(|dir| dir.join(name)).find(|path| path.is_file());
    found.unwrap_or_else(|| panic!("{name} is not in K8S_BIN or on PATH: `make tools` installs it"))
}

pub(crate) fn search_path() -> std::ffi::OsString {
    let lists = ["K8S_BIN", "PATH"].map(|name| env::var_os(name).unwrap_or_default());
    let dirs = lists.iter().flat_map(env::split_paths).filter(|dir| !dir.as_os_str().is_empty());
    env::join_paths(dirs).expect("join the folders of PATH")
}

/// The folder of the Go operator's manifests that `NODEWRIGHT_CORPUS` names.
#[track_caller]
pub fn corpus() -> PathBuf {
    let dir = repo("").join(env::var_os("NODEWRIGHT_CORPUS").expect("NODEWRIGHT_CORPUS must be set"));
    assert!(dir.is_dir(), "NODEWRIGHT_CORPUS names {}, which is not a folder", dir.display());
    dir
}

/// What a folder holds, by name.
#[track_caller]
pub fn entries(dir: &Path) -> Vec<PathBuf> {
    let listing = dir.read_dir().unwrap_or_else(|error| panic!("list {}: {error}", dir.display()));
    let mut paths: Vec<_> = listing.map(|entry| entry.expect("read a folder entry").path()).collect();
    paths.sort();
    paths
}
