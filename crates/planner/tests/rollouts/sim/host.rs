//! The machines: what the agent does on them, and how they reboot.

use std::collections::BTreeMap;

use jiff::Timestamp;
use nodewright_planner::observed::{Name, NodeView};
use nodewright_types::{InterruptType, keys};

use super::{ALL_GPUS, POOL, Pod, RACK, SELECTED, Sim, Step, kubelet::describe, secs, set, taint};

pub const GPU: &str = "nvidia.com/gpu";
/// A Node condition that is `True` on a healthy node.
pub const HEALTH: &str = "GpuHealthy";

#[derive(Default)]
pub struct Host {
    pub is_up: bool,
    pub boots: u32,
    pub flaw: Option<Flaw>,
    /// Its Node as the kubelet registered it.
    pub registered: NodeView,
    /// The agent's reboot markers: the boot in which each resource ID asked for one.
    markers: BTreeMap<String, u32>,
    pub is_shutting_down: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flaw {
    StagesFail,
    StagesHang,
    /// The command fails and the node stays up.
    RebootFails,
    /// The command passes and the node stays up.
    RebootIsIgnored,
    CannotPull,
    KubeletRefusesPods,
    AdmissionRefusesPods,
    /// A webhook drops the `record_` annotations from each patch of its Node.
    AdmissionStripsRecords,
    /// It comes back from a reboot one GPU short.
    LosesGpu,
}

fn report(node: &mut NodeView, condition: &str, status: &str, now: Timestamp) {
    set(&mut node.conditions, condition, Some(status));
    let others = node.reported.iter().filter(|(type_, _)| **type_ != *condition).cloned();
    node.reported = others.chain([(condition.into(), now)]).collect();
}

impl Sim {
    pub(super) fn flaw_of(&self, node: &str) -> Option<Flaw> {
        self.hosts.get(node)?.flaw
    }

    pub fn set_flaw(&mut self, node: &str, flaw: Option<Flaw>) {
        self.log(format_args!("flaw of {node}: {flaw:?}"));
        let Some(host) = self.hosts.get_mut(node) else { return };
        if std::mem::replace(&mut host.flaw, flaw) == Some(Flaw::LosesGpu) {
            self.edit_node(node, |node| set(&mut node.allocatable, GPU, Some(ALL_GPUS)));
        }
        self.sync_pods_on(node, false);
    }

    pub(super) fn run_step(&mut self, pod: &Pod, step: Step) {
        let (name, flaw) = (&pod.view.name, self.flaw_of(&pod.view.node));
        match step {
            Step::Nothing => {}
            Step::Interrupt(InterruptType::Reboot) => return self.run_reboot(pod),
            _ if flaw == Some(Flaw::StagesFail) || self.chance(self.faults.stage_fails) => {
                self.note("stage failed", format_args!("{} {step:?}", describe(&pod.view)));
                return self.fail_container(name);
            }
            Step::Stage(stage) => {
                self.note(stage.as_str(), describe(&pod.view));
                self.witness_stage(pod, stage);
            }
            Step::Interrupt(type_) => {
                self.note(type_.as_str(), describe(&pod.view));
                self.witness_interrupt(pod, type_);
            }
        }
        self.pass_container(name);
    }

    fn run_reboot(&mut self, pod: &Pod) {
        let (name, node) = (&pod.view.name, pod.view.node.clone());
        let host = self.hosts.get_mut(&node).unwrap();
        let asked_in = *host.markers.entry(pod.resource_id.clone()).or_insert(host.boots);
        let has_booted =
            asked_in != host.boots || pod.boot_id.as_ref().is_some_and(|it| *it != format!("boot-{}", host.boots));
        match host.flaw {
            _ if has_booted || host.is_shutting_down => self.pass_container(name),
            Some(Flaw::RebootIsIgnored) => self.pass_container(name),
            Some(Flaw::RebootFails) => {
                self.note("reboot failed", describe(&pod.view));
                self.fail_container(name);
            }
            _ => {
                let boots = host.boots;
                host.is_shutting_down = true;
                self.note("reboot", describe(&pod.view));
                self.witness_interrupt(pod, InterruptType::Reboot);
                // The shutdown may let the Pod report success, kill it, or leave it no time to report at all.
                match self.number(0..=2) {
                    0 => self.pass_container(name),
                    1 => self.fail_container(name),
                    _ => {}
                }
                let pod = pod.clone();
                self.later(1..=15, move |sim| {
                    if sim.hosts.get(&node).is_some_and(|host| host.is_up && host.boots == boots) {
                        sim.judge_shutdown(&pod);
                        sim.power_cycle(node);
                    }
                });
            }
        }
    }

    pub fn power_cycle(&mut self, node: Name) {
        let Some(host) = self.hosts.get_mut(&node).filter(|host| host.is_up) else { return };
        (host.is_up, host.is_shutting_down) = (false, false);
        self.log(format_args!("{node} goes down"));
        let downtime = secs(self.number(15..=200));
        // The control plane takes a while to notice, and may miss a quick reboot.
        if downtime > secs(40) {
            let name = node.clone();
            self.after_on(&node, secs(40), move |sim| sim.set_ready(&name, "Unknown"));
        }
        self.after_on(&node.clone(), downtime, move |sim| sim.boot(node));
    }

    pub fn set_ready(&mut self, node: &str, status: &str) {
        self.log(format_args!("{node} Ready={status}"));
        let now = self.now;
        self.edit_node(node, |node| {
            report(node, "Ready", status, now);
            node.taints.retain(|it| it.key != keys::NOT_READY_TAINT && it.key != keys::UNREACHABLE_TAINT);
            match status {
                "Unknown" => node.taints.push(taint(keys::UNREACHABLE_TAINT)),
                "False" => node.taints.push(taint(keys::NOT_READY_TAINT)),
                _ => {}
            }
        });
    }

    pub fn set_health(&mut self, node: &str, status: &str) {
        self.log(format_args!("{node} {HEALTH}={status}"));
        let now = self.now;
        self.edit_node(node, |node| report(node, HEALTH, status, now));
    }

    /// Its reporter starts with the host, and says again what it finds.
    fn report_health_again(&mut self, node: &str) {
        let Some(node) = self.api.state.nodes.get(node).cloned() else { return };
        node.view.conditions.get(HEALTH).into_iter().for_each(|status| self.set_health(&node.view.name, status));
    }

    fn boot(&mut self, node: Name) {
        let Some(host) = self.hosts.get_mut(&node) else { return };
        (host.is_up, host.boots) = (true, host.boots + 1);
        let (boots, gpus) = (host.boots, if host.flaw == Some(Flaw::LosesGpu) { "7" } else { ALL_GPUS });
        self.log(format_args!("{node} boots with {gpus} GPUs"));
        self.witness_boot(&node);
        self.set_ready(&node, "False");
        self.edit_node(&node, |node| {
            node.boot_id = format!("boot-{boots}");
            set(&mut node.allocatable, GPU, Some("0"));
        });
        self.sync_pods_on(&node, true);
        self.clear_terminating_workloads(&node);
        if self.chance(self.faults.rough_reboot) {
            self.come_back_roughly(&node);
        }
        self.later(1..=8, move |sim| {
            if sim.hosts.get(&node).is_some_and(|host| host.is_up && host.boots == boots) {
                sim.set_ready(&node, "True");
            }
            sim.later(0..=40, move |sim| {
                let gpus = if sim.flaw_of(&node) == Some(Flaw::LosesGpu) { gpus } else { ALL_GPUS };
                sim.edit_node(&node, |node| set(&mut node.allocatable, GPU, Some(gpus)));
                sim.report_health_again(&node);
            });
        });
    }

    fn come_back_roughly(&mut self, node: &Name) {
        match self.pick([None, Some(SELECTED), Some(RACK), Some(POOL)]).flatten() {
            Some(label) => {
                self.count("label lost in a reboot");
                self.drop_label_for_a_while(node, label);
            }
            None => {
                self.count("taint gained in a reboot");
                self.taint_for_a_while(node);
            }
        }
    }
}
