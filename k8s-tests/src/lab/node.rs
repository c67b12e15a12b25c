//! One node of the lab: a network namespace, a root folder made from `lab/node`, and `lab/boot-node.sh`.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use super::{BRIDGE, HUB, REGISTRY, REGISTRY_HOST, dir, ip, sandbox, write};
use crate::paths::{repo, tool};
use crate::process::{isolated, run};

const TEMPLATES: [&str; 3] = ["etc/cni/net.d/pods.conflist", "etc/containerd/config.toml", "etc/kubelet.yaml"];

pub struct Node {
    pub name: String,
    root: PathBuf,
}

pub fn name(number: u8) -> String {
    format!("node-{number}")
}

impl Node {
    pub fn create(number: u8, kubeconfig: &Path) -> Self {
        let name = name(number);
        let (address, pods) = (format!("10.77.0.{}", 10 + number), format!("10.244.{number}.0/24"));
        ip(&[
            &format!("netns add {name}"),
            &format!("link add {name} up master {BRIDGE} type veth peer name eth0 netns {name}"),
            &format!("route add {pods} via {address}"),
            &format!("-n {name} link set lo up"),
            &format!("-n {name} link set eth0 up"),
            &format!("-n {name} address add {address}/24 dev eth0"),
            &format!("-n {name} route add default via {HUB}"),
        ]);
        let node = Self { root: dir().join(&name), name };
        node.make_root(kubeconfig, &pods);
        node
    }

    fn make_root(&self, kubeconfig: &Path, pods: &str) {
        let root = &self.root;
        run(isolated("cp").arg("-r").arg(repo("k8s-tests/lab/node")).arg(root)).ok();
        // Some of the machine's programs are links through this folder.
        run(isolated("cp").args(["-a", "/etc/alternatives"]).arg(root.join("etc"))).ok();
        for folder in ["dev", "mnt", "proc", "run", "sys", "tmp", "usr", "var/lib", "var/log"] {
            fs::create_dir_all(root.join(folder)).expect("make a node's folder");
        }
        for folder in ["bin", "lib", "lib64", "sbin"] {
            symlink(format!("usr/{folder}"), root.join(folder)).expect("link a node's folder");
        }
        fs::copy(kubeconfig, root.join("etc/kubeconfig")).expect("give a node its kubeconfig");
        write(&root.join("etc/machine-id"), &format!("{:032x}\n", rand::random::<u128>()));

        let cgroup = sandbox::cgroup_of(&self.name);
        let values = [
            ("@REGISTRY@", REGISTRY),
            ("@REGISTRY_HOST@", REGISTRY_HOST),
            ("@POD_SUBNET@", pods),
            ("@CGROUP@", &cgroup),
        ];
        for path in TEMPLATES.map(|name| root.join(name)) {
            let template = fs::read_to_string(&path).expect("read a node's file");
            write(&path, &values.iter().fold(template, |text, (name, value)| text.replace(name, value)));
        }
    }

    pub fn log(&self) -> PathBuf {
        self.root.with_extension("log")
    }

    /// Boots the node, and boots it again each time it shuts down cleanly.
    pub fn power_on(&self) {
        let mut boot = isolated("nsenter");
        boot.arg(format!("--net=/run/netns/{}", self.name));
        boot.args(["unshare", "--kill-child", "--pid", "--mount-proc", "--uts", "--ipc", "--"]);
        boot.arg(repo("k8s-tests/lab/boot-node.sh")).arg(&self.root).arg(&self.name);
        boot.arg(sandbox::cgroup_of(&self.name)).arg(tool("kubelet"));
        let log = fs::File::create(self.log()).expect("create a node's log");
        boot.stdout(log.try_clone().expect("share a node's log")).stderr(log);
        std::thread::spawn(move || while boot.status().is_ok_and(|status| status.success()) {});
    }
}
