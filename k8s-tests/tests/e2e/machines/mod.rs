//! What only a whole machine can show: GRUB, systemd, the kernel and its power. `make e2e-vm` runs these.
//!
//! The machine is the cluster's only node, so the operator goes down and comes back with it.

mod failures;
mod interrupts;
mod power_cuts;

use k8s_tests::lab::{Machine, NODE_LABEL};
use k8s_tests::prelude::*;
use k8s_tests::wait;

use crate::site::Site;

/// The chart, installed on one virtual machine. Tests share the machine, so each has its own names on it.
struct Host {
    site: Site,
    machine: Machine,
    boots_at_start: usize,
}

impl Host {
    fn start() -> Self {
        let (machine, site) = (Machine::first(), Site::with(1, &[]));
        site.install(&[
            "controllerManager.replicas=1",
            "controllerManager.podDisruptionBudget.minAvailable=0",
            "controllerManager.manager.env.leaderElection=false",
            // Two attempts in all.
            "controllerManager.manager.env.jobBackoffLimit=1",
        ]);
        Self { boots_at_start: machine.boots(), site, machine }
    }

    /// The package whose steps are these shell scripts, by mode. `fields` adds to it.
    fn package(&self, scripts: Value, fields: Value) -> Value {
        let mut package = json!({"version": "1.0.0", "image": self.site.repository("scripted"), "configMap": scripts});
        json_patch::merge(&mut package, &fields);
        package
    }

    /// Applies a NodeWright, once admission answers.
    fn apply(&self, name: &str, packages: Value) {
        let spec = json!({"nodeSelectors": {"matchLabels": {NODE_LABEL: "true"}}, "packages": packages});
        let resource = nodewright(name, spec);
        wait::until("admission to answer", || match self.site.try_apply(&resource) {
            refused if refused.stderr.contains("failed calling webhook") => Err(refused.stderr),
            answered => Ok(answered.ok()),
        });
    }

    /// Applies a NodeWright with one [`package`](Self::package).
    fn roll_out(&self, name: &str, scripts: Value, fields: Value) {
        self.apply(name, json!({name: self.package(scripts, fields)}));
    }

    #[track_caller]
    fn wait_complete(&self, name: &str) {
        self.site.wait_status(name, "complete");
        assert_eq!(self.node()["spec"]["unschedulable"], Value::Null);
    }

    #[track_caller]
    fn wait_console(&self, text: &str) {
        wait::until(&format!("the console to show {text:?}"), || {
            let console = self.machine.console();
            if console.contains(text) { Ok(()) } else { Err(console) }
        });
    }

    fn reboots(&self) -> usize {
        self.machine.boots() - self.boots_at_start
    }

    fn node(&self) -> Value {
        self.site.get(&["node", &self.site.nodes[0]])
    }

    fn boot_id(&self) -> String {
        self.site.boot_id(&self.site.nodes[0])
    }

    #[track_caller]
    fn file(&self, path: &str) -> String {
        self.site.host_file(&self.site.nodes[0], path).unwrap_or_else(|| panic!("the host has no {path}"))
    }
}
