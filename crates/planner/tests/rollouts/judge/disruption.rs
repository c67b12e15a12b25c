//! Nothing disruptive touches a node that is serving, a protected job is never disturbed, and a node serves again only
//! when it is fit.

use jiff::SignedDuration;
use nodewright_planner::observed::{Name, NodeWrightView, Workload};
use nodewright_types::{Stage, keys};

use super::{is_going, is_ignored, is_ready};
use crate::sim::{GPU, Job, Node, Pod, Sim, State, Step};

pub fn gpus(node: &Node) -> u32 {
    node.view.allocatable.get(GPU).unwrap().parse().unwrap()
}

pub fn halts(node_wright: &NodeWrightView) -> bool {
    node_wright.annotations.contains(keys::PAUSE) || node_wright.annotations.contains(keys::DISABLE)
}

fn protects(node_wright: &NodeWrightView) -> bool {
    node_wright.spec.pod_non_interrupt_labels.match_labels.is_some()
}

impl Sim {
    /// A deadline counts from the change, and a notice must have been given and have run out.
    fn is_protected_by(&self, node_wright: &NodeWrightView, job: &Workload) -> bool {
        let busy = node_wright.spec.busy_nodes.clone().unwrap_or_default();
        let is_past = |wait| self.evidence.changed_at[&node_wright.name] + wait <= self.now;
        let was_told = |notice| {
            let told = self.evidence.noticed_at.get(&job.uid);
            told.is_some_and(|at| *at + notice <= self.now + self.in_flight())
        };
        let is_time_up = busy.evict_after().is_some_and(is_past) && busy.notice().is_none_or(was_told);
        protects(node_wright) && Job::Training.is(job) && !is_time_up
    }

    /// It needs no slot, since it runs no step.
    pub fn judge_preflight(&mut self, pod: &Pod) {
        assert!(pod.steps.iter().all(|step| *step == Step::Nothing), "preflight: it runs {:?}", pod.steps);
        self.judge_controls(pod);
    }

    fn judge_controls(&self, pod: &Pod) {
        let (name, node_wright) = (&pod.view.node, &*pod.owner.name);
        assert!(!self.has_been(name, self.lag(), |node, _| is_ignored(node)), "controls: a pod on ignored {name}");
        assert!(
            !self.is_halted(node_wright, self.lag()),
            "controls: {node_wright} starts a pod while paused or disabled"
        );
    }

    pub fn judge_launch(&mut self, pod: &Pod) {
        let (name, node_wright) = (&pod.view.node, &*pod.owner.name);
        self.evidence.launches.push((self.now, name.clone()));
        if !self.api.state.nodes.contains_key(name) {
            return;
        }
        assert!(
            self.was(name, self.lag(), |node, _| node.slot(node_wright).is_some()),
            "budget: a pod on {name} has no slot"
        );
        self.judge_controls(pod);
        self.judge_dependencies(pod);
        if !self.was(name, self.lag(), |node, _| node.has_begun(node_wright)) {
            self.judge_turn(name, &pod.owner.name);
        }
        let is_interrupt = pod.steps.iter().any(|step| matches!(step, Step::Interrupt(_)));
        let prepares_interrupt = pod.owner.spec.packages[&pod.view.package].interrupt.is_some()
            && matches!(pod.view.stage, Stage::Apply | Stage::Upgrade | Stage::Uninstall);
        if is_interrupt || prepares_interrupt {
            assert!(
                !self.is_halted(node_wright, self.in_flight()),
                "controls: {node_wright} disrupts {name} while paused or disabled"
            );
            self.judge_emptiness(name, self.in_flight());
            assert!(
                self.was(name, self.in_flight(), |node, _| node.has_begun(node_wright)),
                "budget: {name} is disrupted uncounted"
            );
        }
        if is_interrupt {
            self.judge_rack_mates(pod);
            let mut at_work =
                self.api.pods.values().filter(|it| !it.view.purpose.only_looks() && it.view.ended.is_none());
            let running = at_work.find(|it| it.view.node == *name);
            assert!(running.is_none(), "gate: an interrupt on {name} while {:?} runs", running.map(|it| &it.view.name));
        }
    }

    fn is_halted(&self, node_wright: &str, span: SignedDuration) -> bool {
        self.forms(node_wright, span).all(|view| view.is_none_or(halts))
    }

    fn judge_emptiness(&self, name: &Name, span: SignedDuration) {
        assert!(self.was(name, span, |node, _| node.view.unschedulable), "gate: {name} is disrupted uncordoned");
        let is_drained =
            |_: &Node, state: &State| state.workloads.iter().all(|pod| pod.node != *name || Job::Daemon.is(pod));
        assert!(self.was(name, span, is_drained), "gate: {name} is disrupted undrained");
    }

    /// A node that has never served is no part of its rack's job.
    fn judge_rack_mates(&mut self, pod: &Pod) {
        let (name, owner) = (&pod.view.node, &pod.owner);
        let Some(key) = owner.spec.topology_key.as_ref().filter(|_| protects(owner)) else { return };
        let node = &self.api.state.nodes[name];
        let Some(rack) = node.view.labels.get(key).filter(|_| !node.slot(&owner.name).is_some_and(|it| it.empty_new))
        else {
            return;
        };
        let is_in_rack =
            |node: &str| self.has_been(node, self.lag(), |node, _| node.view.labels.get(key) == Some(rack));
        let has_run =
            |job: &Workload| self.within(self.lag()).all(|state| state.workloads.iter().any(|it| it.uid == job.uid));
        let job = self
            .api
            .state
            .workloads
            .iter()
            .find(|job| self.is_protected_by(owner, job) && is_in_rack(&job.node) && has_run(job));
        assert!(job.is_none() || !is_in_rack(name), "protection: {name} is interrupted under its rack-mate's {job:?}");
        self.count("interrupt in a protected rack");
    }

    /// The host acts on the Pod. Only a user who uncordons the node after the Pod was created excuses a serving node.
    pub fn judge_shutdown(&mut self, pod: &Pod) {
        let name = &pod.view.node;
        if self.evidence.uncordoned_by_user.get(name).is_none_or(|at| *at < pod.planned_after) {
            self.judge_emptiness(name, SignedDuration::ZERO);
        }
    }

    pub fn judge_eviction(&mut self, pod: &Workload, is_outright: bool) {
        let name = &pod.node;
        let may_evict = |node: &Node, view: &NodeWrightView| {
            let drain = view.spec.drain_config.clone().unwrap_or_default();
            node.has_begun(&view.name)
                && !self.is_protected_by(view, pod)
                && (drain.force == Some(true) || !Job::Unmanaged.is(pod))
                && (drain.disable_eviction == Some(true) || !is_outright)
                && !self.is_halted(&view.name, self.in_flight())
        };
        let node_wrights = || self.within(self.in_flight()).flat_map(|state| state.node_wrights.values());
        let is_allowed = |node: &Node, _: &State| !is_ignored(node) && node_wrights().any(|it| may_evict(node, it));
        assert!(
            !Job::Daemon.is(pod) && self.was(name, self.in_flight(), is_allowed),
            "protection: {} is evicted from {name}",
            pod.name
        );
        assert!(
            self.was(name, self.in_flight(), |node, _| node.view.unschedulable),
            "gate: an eviction from uncordoned {name}"
        );
        if Job::Training.is(pod) && node_wrights().any(|it| it.spec.busy_nodes.is_some()) {
            let is_due = |it: &NodeWrightView| self.lacks_version(it, "aa", name);
            let stricter = node_wrights().find(|it| is_due(it) && self.is_protected_by(it, pod));
            assert!(stricter.is_none(), "protection: {} is evicted before another's deadline", pod.name);
            self.count("protected job evicted");
        }
    }

    /// A deletion always finishes, so it does not wait for a node to be fit. Nor does a user who takes the node back.
    pub(super) fn judge_return(&mut self, before: &Node, node: &Node, node_wright: &Name) {
        let name = &node.view.name;
        self.note("return to service", format_args!("{name} for {node_wright}"));
        let is_left_alone = is_ignored(node) || self.forms(node_wright, self.lag()).flatten().any(halts);
        if self.forms(node_wright, self.lag()).any(is_going) || (is_left_alone && !before.view.unschedulable) {
            return;
        }
        assert!(is_ready(node), "return: {name} is not Ready");
        let Some(rules) = self.api.state.node_wrights[node_wright].spec.return_to_service.clone() else { return };
        let before = self.evidence.gpus_before_drain[&(name.clone(), node_wright.clone())];
        let is_fit = |node: &Node, _: &State| {
            is_ready(node)
                && (rules.allocatable.is_empty() || gpus(node) >= before)
                && rules.conditions.iter().all(|it| node.view.conditions.get(&it.type_) == Some(&it.status))
        };
        assert!(is_fit(node, &self.api.state), "return: {name} is unfit");
        // A lapse can be missed only if it ends before the operator hears of it, or falls within a restart.
        let soak = rules.soak.map_or(SignedDuration::ZERO, |soak| soak.parse().unwrap());
        let has_lapsed = self.has_lapsed(name, soak, self.lag() + crate::sim::secs(20), is_fit);
        assert!(
            !has_lapsed || self.counted("crash") > 0 && self.faults.crash_after_write > 0.0,
            "return: {name} has not soaked"
        );
        self.count("return under returnToService");
    }

    /// Whether the node was unfit within `soak` and had been for `length`.
    fn has_lapsed(
        &self,
        name: &str,
        soak: SignedDuration,
        length: SignedDuration,
        is_fit: impl Fn(&Node, &State) -> bool,
    ) -> bool {
        let is_unfit = |state: &State| state.nodes.get(name).is_some_and(|node| !is_fit(node, state));
        (0..soak.as_secs()).map(crate::sim::secs).any(|back| {
            let since = self.within(back).count() - 1;
            self.within(back + length).skip(since).all(is_unfit)
        })
    }
}
