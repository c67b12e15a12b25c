//! A node that shares this machine's kernel: a network namespace, a root folder made from `lab/node`, and
//! `lab/boot-node.sh`.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use super::place::Place;
use super::{BRIDGE, HUB, REGISTRY, ip, sandbox, write};
use crate::paths::{entries, repo, tool};
use crate::process::{isolated, run};

pub fn start(place: &Place, kubeconfig: &Path) {
    let Place { name, address, .. } = place;
    ip(&[
        &format!("netns add {name}"),
        &format!("link add {name} up master {BRIDGE} type veth peer name eth0 netns {name}"),
        &format!("-n {name} link set lo up"),
        &format!("-n {name} link set eth0 up"),
        &format!("-n {name} address add {address}/24 dev eth0"),
        &format!("-n {name} route add default via {HUB}"),
    ]);
    place.prepare("node", kubeconfig);
    complete_root(&place.folder());
    power_on(place);
}

pub fn forget_images(root: &Path) {
    // The node's /run is mounted in its own namespace, so the way to its containerd is through one of its processes.
    let machine_id = |root: &Path| fs::read(root.join("etc/machine-id")).ok();
    let wanted = machine_id(root).expect("a node has a machine ID");
    let mut roots = entries(Path::new("/proc")).into_iter().map(|process| process.join("root"));
    let is_containerd = |root: &Path| fs::read(root.with_file_name("comm")).is_ok_and(|name| name == b"containerd\n");
    let inside = roots.find(|it| is_containerd(it) && machine_id(it).as_ref() == Some(&wanted));
    let socket = inside.expect("the node is running").join("run/containerd/containerd.sock");
    let images = |arguments: &[&str]| {
        run(isolated("ctr").arg("--address").arg(&socket).args(["--namespace=k8s.io", "images"]).args(arguments)).ok()
    };
    // An image is listed under each of its names: the columns are name, type and digest.
    let listing = images(&["list"]);
    let rows: Vec<Vec<_>> = listing.lines().skip(1).map(|row| row.split_whitespace().collect()).collect();
    let sandbox = rows.iter().find(|row| row[0] == format!("{REGISTRY}/busybox:1")).map(|row| row[2]);
    for row in rows.iter().filter(|row| Some(row[2]) != sandbox) {
        images(&["remove", "--sync", row[0]]);
    }
}

fn complete_root(root: &Path) {
    // Some of the machine's programs are links through this folder.
    run(isolated("cp").args(["-a", "/etc/alternatives"]).arg(root.join("etc"))).ok();
    for folder in ["dev", "mnt", "proc", "run", "sys", "tmp", "usr", "var/lib", "var/log"] {
        fs::create_dir_all(root.join(folder)).expect("make a node's folder");
    }
    for folder in ["bin", "lib", "lib64", "sbin"] {
        symlink(format!("usr/{folder}"), root.join(folder)).expect("link a node's folder");
    }
    write(&root.join("etc/machine-id"), &format!("{:032x}\n", rand::random::<u128>()));
}

/// Boots the node, and boots it again each time it shuts down cleanly.
fn power_on(place: &Place) {
    let mut boot = isolated("nsenter");
    boot.arg(format!("--net=/run/netns/{}", place.name));
    boot.args(["unshare", "--kill-child", "--pid", "--mount-proc", "--uts", "--ipc", "--"]);
    boot.arg(repo("k8s-tests/lab/boot-node.sh")).arg(place.folder()).arg(&place.name);
    boot.arg(sandbox::cgroup_of(&place.name)).arg(tool("kubelet"));
    let log = fs::File::create(place.log()).expect("create a node's log");
    boot.stdout(log.try_clone().expect("share a node's log")).stderr(log);
    std::thread::spawn(move || while boot.status().is_ok_and(|status| status.success()) {});
}
