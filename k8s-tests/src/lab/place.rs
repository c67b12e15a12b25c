//! A node's name and addresses in the lab, whatever the node is made of.

use std::fs;
use std::path::{Path, PathBuf};

use super::{HUB, REGISTRY, REGISTRY_HOST, dir, ip, sandbox, write};
use crate::paths::repo;
use crate::process::{isolated, run};

pub struct Place {
    pub name: String,
    pub address: String,
    pods: String,
}

impl Place {
    pub fn of(number: u8) -> Self {
        let (address, pods) = (format!("10.77.0.{}", 10 + u16::from(number)), format!("10.244.{number}.0/24"));
        Self { name: format!("node-{number}"), address, pods }
    }

    pub fn folder(&self) -> PathBuf {
        dir().join(&self.name)
    }

    /// What the node prints.
    pub fn log(&self) -> PathBuf {
        self.folder().with_extension("log")
    }

    /// Routes the node's pods to it, and fills its folder from `k8s-tests/lab/<template>`.
    pub fn prepare(&self, template: &str, kubeconfig: &Path) {
        ip(&[&format!("route add {} via {}", self.pods, self.address)]);
        let (folder, cgroup) = (self.folder(), sandbox::cgroup_of(&self.name));
        run(isolated("cp").args(["-r", "--dereference"]).arg(repo("k8s-tests/lab").join(template)).arg(&folder)).ok();
        let values = [
            ("@NAME@", &*self.name),
            ("@ADDRESS@", &self.address),
            ("@HUB@", HUB),
            ("@POD_SUBNET@", &self.pods),
            ("@REGISTRY@", REGISTRY),
            ("@REGISTRY_HOST@", REGISTRY_HOST),
            ("@CGROUP@", &cgroup),
        ];
        for path in run(isolated("find").arg(&folder).args(["-type", "f"])).ok().lines().map(Path::new) {
            let text = fs::read_to_string(path).expect("read a node's file");
            write(path, &values.iter().fold(text, |text, (name, value)| text.replace(name, value)));
        }
        fs::copy(kubeconfig, folder.join("etc/kubeconfig")).expect("give a node its kubeconfig");
    }
}
