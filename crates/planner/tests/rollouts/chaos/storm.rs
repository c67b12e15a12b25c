//! The edits and faults of a storm. Each fault undoes itself within ten minutes.

use nodewright_planner::observed::Name;
use nodewright_types::{Stage, keys};

use super::NODE_WRIGHTS;
use crate::sim::{Call, Flaw, Job, POOL, RACK, SELECTED, Sim, set};

impl Sim {
    pub(super) fn upset_something(&mut self) {
        // Faults do most harm where work is going on.
        let is_anywhere = self.chance(0.4);
        let nodes = &self.api.state.nodes;
        let busy = nodes.iter().filter(|(_, node)| is_anywhere || node.records.values().any(|it| it.slot.is_some()));
        let (busy, all): (Vec<_>, Vec<_>) = (busy.map(|it| it.0.clone()).collect(), nodes.keys().cloned().collect());
        let node = self.pick(busy).or_else(|| self.pick(all)).unwrap();
        let name = Name::from(self.pick(NODE_WRIGHTS).unwrap());
        let node_wright = self.pick(Vec::from_iter(self.api.state.node_wrights.keys().cloned()));
        match (self.number(0..=19), node_wright) {
            (0..=4, Some(node_wright)) => self.edit_at_random(&node_wright),
            (5..=8, Some(node_wright)) => self.upset_node_wright(node_wright, &node),
            (0..=8, _) if !self.api.state.node_wrights.contains_key(&name) => {
                let spec = self.any_spec();
                self.create(&name, spec);
            }
            (9..=12, _) => {
                let job = self.pick([Job::Training, Job::Training, Job::Budgeted, Job::Unmanaged]).unwrap();
                let free = self.api.state.nodes.iter().filter(|(_, node)| node.is_schedulable()).map(|it| it.0.clone());
                let node = self.pick(free.collect::<Vec<_>>()).unwrap_or(node);
                self.run_job_for_a_while(&node, job);
            }
            _ => self.upset_node(node),
        }
    }

    pub(super) fn run_job_for_a_while(&mut self, node: &str, job: Job) {
        if let Some(name) = self.schedule_job(node, job) {
            self.later(30..=590, move |sim| sim.end_job(&name));
        }
    }

    fn upset_node_wright(&mut self, node_wright: Name, node: &Name) {
        match self.number(0..=13) {
            choice @ 0..=2 => {
                let (what, key) = if choice == 0 { ("disable", keys::DISABLE) } else { ("pause", keys::PAUSE) };
                self.count(what);
                self.annotate(&node_wright, key, true);
                self.later(1..=300, move |sim| sim.annotate(&node_wright, key, false));
            }
            3 | 4 if !self.node_state(node, &node_wright).is_empty() => self.reset(node, &node_wright),
            5 | 6 => {
                let package =
                    self.pick(Vec::from_iter(self.api.state.node_wrights[&node_wright].spec.packages.keys().cloned()));
                let stage = self.pick([Stage::Apply, Stage::Config]).unwrap();
                package.iter().for_each(|package| self.rerun(node, &node_wright, package, stage));
            }
            7 => self.delete(&node_wright),
            8 => self.put_any_policy(),
            9 => self.spoil_spec_for_a_while(node_wright),
            10 => self.spoil_state_for_a_while(node.clone(), keys::node_state(&node_wright)),
            11 => self.delete_past_the_finalizer(&node_wright),
            12 => self.recreate_during_next(Some(Call::NodeWrightRead)),
            _ => {
                let pod = self.pick(Vec::from_iter(
                    self.api.pods.values().filter(|it| !it.view.has_succeeded()).map(|it| it.view.name.clone()),
                ));
                if let Some(pod) = pod {
                    self.note("user deletes a pod", &pod);
                    self.delete_pod(&pod, false);
                }
            }
        }
    }

    /// As happens with the webhooks off.
    fn spoil_spec_for_a_while(&mut self, node_wright: Name) {
        let set_priority = move |sim: &mut Self, priority| {
            sim.note("invalid spec", format_args!("{node_wright} has priority {priority}"));
            sim.edit_node_wright(&node_wright, |view| view.spec.priority = Some(priority));
        };
        set_priority(self, 0);
        self.later(5..=300, move |sim| set_priority(sim, 1));
    }

    fn spoil_state_for_a_while(&mut self, node: Name, key: String) {
        let Some(state) = self.node(&node).annotations.get(&key).filter(|it| *it != "{").map(str::to_owned) else {
            return;
        };
        self.note("damaged state", format_args!("{node} {key}"));
        self.edit_node(&node, |node| set(&mut node.annotations, &key, Some("{")));
        let wait = self.millis(5_000..=300_000);
        self.after_on(&node.clone(), wait, move |sim| {
            sim.log(format_args!("{node} {key} is repaired"));
            sim.edit_node(&node, |node| set(&mut node.annotations, &key, Some(&state)));
        });
    }

    fn upset_node(&mut self, node: Name) {
        match self.number(0..=15) {
            0 if self.api.state.nodes.len() < 6 => self.add_any_node(),
            1 if self.api.state.nodes.len() > 3 => self.remove_node(node),
            2 | 3 => {
                let nodes = Vec::from_iter(self.api.state.nodes.keys().cloned());
                let node = self.pick(nodes).unwrap();
                self.cordon(&node, true);
                self.later(10..=590, move |sim| sim.cordon(&node, false));
            }
            4 => self.cordon(&node, false),
            5 => self.taint_for_a_while(&node),
            6 => {
                let label = self.pick([SELECTED, SELECTED, RACK, POOL]).unwrap();
                self.drop_label_for_a_while(&node, label);
            }
            7 => {
                self.count("ignore");
                self.label(&node, keys::IGNORE, Some("true"));
                self.later(5..=300, move |sim| sim.label(&node, keys::IGNORE, None));
            }
            8 => {
                self.count("foreign reboot");
                self.power_cycle(node);
            }
            9 if self.hosts[&node].is_up => {
                self.set_ready(&node, "False");
                self.later(5..=200, move |sim| {
                    if sim.hosts.get(&node).is_some_and(|host| host.is_up) {
                        sim.set_ready(&node, "True");
                    }
                });
            }
            10 => {
                self.set_health(&node, "False");
                self.later(5..=500, move |sim| sim.set_health(&node, "True"));
            }
            11 => self.crash(),
            12 => {
                let call = self.pick([Call::NodeRead, Call::Launch]);
                self.recreate_during_next(call);
            }
            _ => {
                use Flaw::*;
                let flaws = [
                    StagesFail,
                    StagesFail,
                    StagesHang,
                    RebootFails,
                    RebootIsIgnored,
                    CannotPull,
                    KubeletRefusesPods,
                    AdmissionRefusesPods,
                    LosesGpu,
                ];
                let flaw = self.pick(flaws);
                self.set_flaw(&node, flaw);
                self.later(20..=590, move |sim| sim.set_flaw(&node, None));
            }
        }
    }
}
