//! A real cluster on one machine: a control plane, a registry, and nodes with their own kubelet, containerd and root,
//! which either share this machine's kernel or are virtual machines.
//!
//! It lives in namespaces of its own, on a network with no way out and on file systems in memory, so it ends with the
//! process that started it. The `lab` program runs a command beside it.

mod control_plane;
pub mod images;
mod machine;
mod node;
mod place;
mod sandbox;

use std::path::{Path, PathBuf};
use std::{env, fs};

use control_plane::ControlPlane;
pub use machine::Machine;
use place::Place;
pub use sandbox::{enter_sandbox, is_beside_lab, is_in_sandbox};

use crate::paths::tool;
use crate::process::{Process, isolated, run};
use crate::wait;

/// The kubeconfig context of the lab's cluster.
pub const CONTEXT: &str = "nodewright-lab";
/// Where the lab's images are.
pub const REGISTRY: &str = "10.77.0.1:5000/nodewright";
/// End-to-end tests change and reboot only the nodes that have this label, with the value `true`.
pub const NODE_LABEL: &str = "nodewright-e2e";

const REGISTRY_HOST: &str = "10.77.0.1:5000";
/// The address, on the nodes' network, of the control plane, the registry and the command under test.
const HUB: &str = "10.77.0.1";
/// The API server holds its Service's address itself, so pods reach it without kube-proxy.
const API_SERVICE: &str = "10.96.0.1";
const BRIDGE: &str = "nodes";
const DIR: &str = "/run/lab";

pub struct Lab {
    control_plane: ControlPlane,
    _registry: Process,
    machines: Vec<Process>,
}

impl Lab {
    /// With a `disk`, the nodes are virtual machines that boot from it.
    pub fn start(nodes: u8, disk: Option<&Path>) -> Self {
        assert!(is_in_sandbox(), "the lab must not change this machine's own network");
        sandbox::mount_scratch_space();
        ip(&["link set lo up", &format!("link add {BRIDGE} up type bridge")]);
        ip(&[&format!("address add {HUB}/24 dev {BRIDGE}"), &format!("address add {API_SERVICE}/32 dev {BRIDGE}")]);
        write(Path::new("/proc/sys/net/ipv4/ip_forward"), "1");

        let registry = start_registry();
        let control_plane = std::thread::scope(|scope| {
            scope.spawn(|| images::publish(REGISTRY));
            ControlPlane::start()
        });
        let mut lab = Self { control_plane, _registry: registry, machines: Vec::new() };
        for number in 1..=nodes {
            match disk {
                Some(disk) => lab.machines.push(machine::start(number, disk, &lab.kubeconfig())),
                None => node::start(&Place::of(number), &lab.kubeconfig()),
            }
        }
        for node in (1..=nodes).map(Place::of) {
            lab.kubectl_until(&["label", "node", &node.name, &format!("{NODE_LABEL}=true")], &node.log());
            lab.kubectl_until(&["wait", "--for=condition=Ready", "node", &node.name], &node.log());
        }
        lab.kubectl_until(&["get", "serviceaccount", "default"], &dir().join("kube-controller-manager.log"));
        lab
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.control_plane.kubeconfig.clone()
    }

    fn kubectl_until(&self, arguments: &[&str], log: &Path) {
        wait::until(&format!("`kubectl {}`", arguments.join(" ")), || {
            let output = run(isolated(tool("kubectl")).env("KUBECONFIG", self.kubeconfig()).args(arguments));
            let log = || crate::process::tail(&fs::read_to_string(log).unwrap_or_default(), 20);
            if output.code == 0 { Ok(()) } else { Err(format!("{}\n{}", output.stderr, log())) }
        });
    }
}

fn start_registry() -> Process {
    let config = dir().join("registry.yaml");
    let storage = format!("{{filesystem: {{rootdirectory: {DIR}/registry}}}}");
    write(&config, &format!("{{version: 0.1, http: {{addr: '{REGISTRY_HOST}'}}, storage: {storage}}}"));
    write(&dir().join("registries.conf"), &format!("[[registry]]\nlocation = '{REGISTRY_HOST}'\ninsecure = true\n"));
    let registry = Process::spawn(isolated("docker-registry").arg("serve").arg(config), dir().join("registry.log"));
    registry.wait_until(|| std::net::TcpStream::connect(REGISTRY_HOST).is_ok());
    registry
}

/// Fails, saying what to do, on a machine that cannot hold a lab.
pub fn require_a_fit_machine(for_virtual_machines: bool) {
    const OTHERWISE: &str = "or name another cluster with E2E_CONTEXT and E2E_REGISTRY";
    assert!(rustix::process::geteuid().is_root(), "the lab needs root, {OTHERWISE}");
    let for_nodes = if for_virtual_machines {
        ["mke2fs", "qemu-img", "qemu-system-x86_64"]
    } else {
        let has_cgroup_v1 = Path::new("/sys/fs/cgroup/cpuset/cpuset.cpus").exists();
        assert!(has_cgroup_v1, "these nodes need cgroup v1: use `make e2e-vm`, {OTHERWISE}");
        ["containerd", "runc", "/usr/lib/cni/bridge"]
    };
    let is_installed = |name: &&str| env::split_paths(&crate::paths::search_path()).any(|dir| dir.join(name).exists());
    let programs = ["buildah", "busybox", "docker-registry", "ip"].into_iter().chain(for_nodes);
    let missing: Vec<_> = programs.filter(|name| !is_installed(name)).collect();
    assert!(missing.is_empty(), "the lab needs {}: see docs/development.md", missing.join(", "));
}

/// The root folder of each node of the lab that this program runs beside.
pub fn node_roots() -> Vec<PathBuf> {
    (1..=u8::MAX).map(|number| Place::of(number).folder()).take_while(|root| root.exists()).collect()
}

/// Removes every image but the sandbox's from each node of the lab that this program runs beside.
pub fn forget_images() {
    node_roots().iter().for_each(|root| node::forget_images(root));
}

fn dir() -> &'static Path {
    Path::new(DIR)
}

fn ip(commands: &[&str]) {
    for command in commands {
        run(isolated("ip").args(command.split(' '))).ok();
    }
}

fn write(path: &Path, content: &str) {
    fs::write(path, content).unwrap_or_else(|error| panic!("write {}: {error}", path.display()));
}
