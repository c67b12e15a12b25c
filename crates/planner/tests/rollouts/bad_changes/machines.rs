//! How machines die, and what a cloud then does about their Nodes.

use nodewright_planner::observed::{Name, NodeView};

use crate::{
    kit::node,
    sim::{Host, POOL, RACK, Sim, secs, set, taint},
};

impl Sim {
    /// A node with a host of its own, in that rack and in one of two pools.
    pub(super) fn add_machine(&mut self, name: &str, rack: usize, is_tainted: bool) {
        let (host, gate) = (format!("host-{}", self.api.next_version()), self.settings.runtime_required_taint.clone());
        self.add_node(name, |node| {
            node.host = host;
            set(&mut node.labels, RACK, Some(&format!("r{rack}")));
            set(&mut node.labels, POOL, Some(["a", "b"][rack % 2]));
            node.taints.extend(is_tainted.then_some(gate));
        });
    }

    pub(super) fn add_fleet(&mut self, nodes: usize, rack_size: usize) {
        (0..nodes).for_each(|index| self.add_machine(&node(index), index / rack_size, false));
        self.run_for(secs(2));
    }

    pub(super) fn is_up(&self, node: &str) -> bool {
        self.hosts.get(node).is_some_and(|host| host.is_up)
    }

    /// The host stops for good, which the control plane takes a while to notice.
    pub(super) fn kill(&mut self, node: &Name) {
        self.note("host dies", node);
        self.hosts.get_mut(node).unwrap().is_up = false;
        let name = node.clone();
        self.after_on(node, secs(40), move |sim| sim.set_ready(&name, "Unknown"));
    }

    pub(super) fn fill_disk(&mut self, node: &str) {
        self.note("disk fills", node);
        self.edit_node(node, |node| {
            set(&mut node.conditions, "DiskPressure", Some("True"));
            node.taints.push(taint("node.kubernetes.io/disk-pressure"));
        });
    }

    /// As the cloud's node controller does, and then the pod garbage collector.
    pub(super) fn delete_node(&mut self, node: &Name) -> Host {
        let host = self.hosts.remove(node).unwrap();
        self.remove_node(node.clone());
        let pods = self.api.pods.values().filter(|pod| pod.view.node == *node).map(|pod| pod.view.name.clone());
        pods.collect::<Vec<_>>().iter().for_each(|pod| self.delete_pod(pod, true));
        host
    }

    /// Another machine takes the place of a deleted one, under any name.
    pub(super) fn replace_machine(&mut self, old: &Host, name: &str, is_tainted: bool) {
        let rack = old.registered.labels.get(RACK).unwrap()[1..].parse().unwrap();
        self.witness_new_host(&name.into());
        self.add_machine(name, rack, is_tainted);
    }

    /// The host of a deleted Node boots, and its kubelet creates another.
    pub(super) fn register_again(&mut self, old: &Host) {
        let (name, boots) = (old.registered.name.clone(), old.boots + 1);
        self.witness_boot(&name);
        self.evidence.registered_again.insert(name.clone());
        self.add_node(&name, |node| {
            let (uid, boot_id) = (node.uid.clone(), format!("boot-{boots}"));
            *node = NodeView { uid, created: node.created, boot_id, ..old.registered.clone() };
        });
        self.hosts.get_mut(&name).unwrap().boots = boots;
    }
}
