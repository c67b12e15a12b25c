//! What the hosts have really run: `complete` means that none has work left, and no reboot repeats.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use nodewright_planner::observed::{Name, NodeWrightView};
use nodewright_types::{InterruptType, NodeWrightSpec, NodeWrightStatus, Stage, Status, keys};

use super::selects;
use crate::sim::{Node, Pod, Sim};

/// Node, NodeWright and package.
type Key = (Name, Name, String);

#[derive(Default)]
pub struct Hosts {
    packages: BTreeMap<Key, Installed>,
    /// How often each package of each NodeWright was edited.
    edits: BTreeMap<(Name, String), usize>,
    /// Packages whose interrupt was edited. Whether one that was owed still is depends on when the edit arrived.
    changed_interrupts: BTreeSet<(Name, String)>,
    /// When a user or a reboot last gave the node work.
    upset_at: BTreeMap<Name, Timestamp>,
}

#[derive(Clone, Debug, Default)]
struct Installed {
    version: Option<String>,
    config: Option<BTreeMap<String, String>>,
    owes_interrupt: Option<InterruptType>,
    owes_post_interrupt: bool,
    /// Applying this version again after a boot needs no further reboot.
    rebooted_for: Option<String>,
    /// A user has disowned the runs up to this one.
    void_through: u64,
    reruns: usize,
    reboots: usize,
    /// What the Go operator ran, until a user or a reboot gives cause to run it again.
    finished_by_go: Vec<Stage>,
}

impl Hosts {
    pub(super) fn forget(&mut self, node: &Name) {
        self.packages.retain(|(host, ..), _| host != node);
    }
}

fn key(pod: &Pod) -> Key {
    (pod.view.node.clone(), pod.owner.name.clone(), pod.view.package.clone())
}

impl Sim {
    pub fn witness_edit(&mut self, node_wright: &str, old: &NodeWrightSpec, new: &NodeWrightSpec) {
        let hosts = &mut self.evidence.hosts;
        for (name, package) in new.packages.iter().filter(|(name, package)| old.packages.get(*name) != Some(package)) {
            let key = (node_wright.into(), name.clone());
            if old.packages.get(name).map_or(hosts.edits.contains_key(&key), |old| old.interrupt != package.interrupt) {
                hosts.changed_interrupts.insert(key.clone());
            }
            let installed =
                hosts.packages.iter_mut().filter(|((_, owner, package), _)| (owner, package) == (&key.0, name));
            installed.for_each(|(_, it)| it.finished_by_go.clear());
            *hosts.edits.entry(key).or_default() += 1;
        }
    }

    pub fn witness_rerun(&mut self, node: &str, node_wright: &str, package: &str, from: Stage) {
        let void_through = self.api.state.nodes[node].records.get(node_wright).map_or(0, |record| record.last_run);
        let hosts = &mut self.evidence.hosts;
        hosts.upset_at.insert(node.into(), self.now);
        let it = hosts.packages.entry((node.into(), node_wright.into(), package.to_owned())).or_default();
        let version = it.version.take().filter(|_| from == Stage::Config);
        let owes_interrupt = it.owes_interrupt.filter(|_| from == Stage::Config);
        let rebooted_for = it.rebooted_for.take().filter(|_| self.settings.reapply_on_reboot);
        *it = Installed {
            version,
            owes_interrupt,
            rebooted_for,
            void_through,
            reruns: it.reruns + 1,
            reboots: it.reboots,
            ..Installed::default()
        };
    }

    /// Nothing tells the operator any more what the host has rebooted for, so it may do so once more.
    pub fn witness_lost_record(&mut self, node: &Name) {
        self.evidence
            .hosts
            .packages
            .iter_mut()
            .filter(|((host, ..), _)| host == node)
            .for_each(|(_, it)| it.reruns += 1);
    }

    pub fn witness_stage(&mut self, pod: &Pod, stage: Stage) {
        let package = &pod.owner.spec.packages[&pod.view.package];
        let files = pod.config_map.as_ref().map(|name| self.evidence.config_files[name].clone()).unwrap_or_default();
        let files = if pod.go.is_some() { package.config_map.clone() } else { files };
        let it = self.evidence.hosts.packages.entry(key(pod)).or_default();
        assert!(!it.finished_by_go.contains(&stage), "repeat: the Go operator had run {stage} of {:?}", key(pod));
        let is_unchanged = self.evidence.hosts.edits[&(pod.owner.name.clone(), pod.view.package.clone())] == 1;
        if pod.go.is_some() && is_unchanged && it.reruns == 0 {
            it.finished_by_go.push(stage);
        }
        let own = package.interrupt.as_ref().map(|interrupt| interrupt.type_);
        match stage {
            _ if pod.view.run.is_some_and(|(run, _)| run <= it.void_through) => {}
            Stage::Apply | Stage::Upgrade => {
                it.rebooted_for.take_if(|version| *version != package.version);
                (it.version, it.config) = (Some(package.version.clone()), None);
                (it.owes_interrupt, it.owes_post_interrupt) = (own.filter(|_| it.rebooted_for.is_none()), false);
            }
            Stage::Config => {
                let is_changed = |name: &str| {
                    it.config.as_ref().is_some_and(|old| files.contains_key(name) && old.get(name) != files.get(name))
                };
                let triggered = package.config_interrupts.iter().filter(|(name, _)| is_changed(name));
                it.owes_interrupt = triggered.map(|(_, interrupt)| interrupt.type_).chain(it.owes_interrupt).max();
                it.config = Some(files);
            }
            Stage::PostInterrupt => it.owes_post_interrupt = false,
            _ => {
                (it.version, it.config, it.rebooted_for, it.owes_interrupt, it.owes_post_interrupt) =
                    (None, None, None, own, false)
            }
        }
    }

    /// The Go operator ran this Pod before the simulation began.
    pub fn witness_go_stage(&mut self, pod: &Pod) {
        if pod.view.stage != Stage::Interrupt {
            return self.witness_stage(pod, pod.view.stage);
        }
        let it = self.evidence.hosts.packages.entry(key(pod)).or_default();
        it.reboots += usize::from(it.owes_interrupt == Some(InterruptType::Reboot));
        self.serve(&pod.view.node, |_, _| true);
    }

    pub fn witness_interrupt(&mut self, pod: &Pod, type_: InterruptType) {
        self.judge_shutdown(pod);
        if type_ != InterruptType::Reboot {
            return self.serve(&pod.view.node, |node_wright, owed| *node_wright == pod.owner.name && owed <= type_);
        }
        let hosts = &mut self.evidence.hosts;
        let edits = hosts.edits[&(pod.owner.name.clone(), pod.view.package.clone())];
        let it = hosts.packages.entry(key(pod)).or_default();
        it.reboots += 1;
        assert!(it.reboots <= edits + it.reruns, "repeat: reboot {} of {:?} has no cause", it.reboots, key(pod));
    }

    /// A boot does all that any interrupt would. Under `REAPPLY_ON_REBOOT`, hosts keep nothing across one.
    pub fn witness_boot(&mut self, node: &Name) {
        self.serve(node, |_, _| true);
        if self.settings.reapply_on_reboot {
            self.count("boot under REAPPLY_ON_REBOOT");
            self.evidence.hosts.upset_at.insert(node.clone(), self.now);
            for (_, it) in self.evidence.hosts.packages.iter_mut().filter(|((host, ..), _)| host == node) {
                (it.version, it.config, it.finished_by_go) = (None, None, Vec::new());
            }
        }
    }

    fn serve(&mut self, node: &Name, serves: impl Fn(&Name, InterruptType) -> bool) {
        for ((_, node_wright, _), it) in self.evidence.hosts.packages.iter_mut().filter(|((host, ..), _)| host == node)
        {
            let is_configured = it.config.is_some() || it.version.is_none();
            if let Some(served) = it.owes_interrupt.take_if(|owed| is_configured && serves(node_wright, *owed)) {
                it.owes_post_interrupt = it.version.is_some();
                if served == InterruptType::Reboot {
                    it.rebooted_for.clone_from(&it.version);
                }
            }
        }
    }

    pub fn work_left(&self, node_wright: &NodeWrightView, node: &Name) -> Option<String> {
        node_wright.spec.packages.keys().find_map(|package| self.package_work_left(node_wright, package, node))
    }

    pub(super) fn package_work_left(&self, node_wright: &NodeWrightView, name: &str, node: &Name) -> Option<String> {
        let (package, it) = (&node_wright.spec.packages[name], self.installed(node_wright, name, node));
        let uninstall = package.uninstall.unwrap_or_default();
        let (is_in_place, owes) = match uninstall.apply || (uninstall.enabled && node_wright.deleted_at.is_some()) {
            true => (it.version.is_none(), it.owes_interrupt.is_some()),
            false if node_wright.deleted_at.is_some() => return None,
            false => (
                !self.lacks_version(node_wright, name, node) && it.config.as_ref() == Some(&package.config_map),
                it.owes_interrupt.is_some() || it.owes_post_interrupt,
            ),
        };
        let is_in_doubt = self.evidence.hosts.changed_interrupts.contains(&(node_wright.name.clone(), name.to_owned()));
        (!is_in_place || (owes && !is_in_doubt)).then(|| format!("{}/{name} on {node} is {it:?}", node_wright.name))
    }

    pub(super) fn lacks_version(&self, node_wright: &NodeWrightView, package: &str, node: &Name) -> bool {
        self.installed(node_wright, package, node).version.as_ref() != Some(&node_wright.spec.packages[package].version)
    }

    fn installed(&self, node_wright: &NodeWrightView, package: &str, node: &Name) -> Installed {
        let key = (node.clone(), node_wright.name.clone(), package.to_owned());
        self.evidence.hosts.packages.get(&key).cloned().unwrap_or_default()
    }

    /// Whether the node was given work so lately that the operator may not know.
    pub(super) fn is_news(&self, node: &str) -> bool {
        self.evidence.hosts.upset_at.get(node).is_some_and(|at| *at > self.now - self.lag())
    }

    pub(super) fn judge_node_status(&mut self, before: &Node, node: &Node, node_wright: &str) {
        let is_complete = |node: &Node| node.view.labels.get(&keys::status(node_wright)) == Some("complete");
        if is_complete(node) && !is_complete(before) {
            let left: Vec<_> =
                self.forms(node_wright, self.lag()).map(|view| self.work_left(view?, &node.view.name)).collect();
            assert!(left.iter().any(Option::is_none), "complete: the node's status hides that {:?}", left[0]);
        }
    }

    pub fn judge_status(&mut self, node_wright: &str, status: &NodeWrightStatus) {
        if status.status != Some(Status::Complete) {
            return;
        }
        self.note("complete", format_args!("{node_wright}, generation {}", status.observed_generation));
        let current = &self.api.state.node_wrights[node_wright];
        // A status for an earlier generation says that it is.
        if status.observed_generation != current.generation {
            return;
        }
        for node in self.api.state.nodes.keys() {
            if !self.is_news(node) && self.has_been(node, self.lag(), |node, _| selects(current, &node.view)) {
                assert_eq!(self.work_left(current, node), None, "complete: the status hides work");
            }
        }
    }

    /// Whether every NodeWright says that it is complete, and is.
    pub fn is_settled(&self) -> bool {
        let says_so = |view: &NodeWrightView| {
            let status = &view.stored.summary;
            status.status == Some(Status::Complete)
                && status.observed_generation == view.generation
                && view.deleted_at.is_none()
        };
        let is_so = |view: &NodeWrightView| {
            let mut selected = self.api.state.nodes.iter().filter(|(_, node)| selects(view, &node.view));
            selected.all(|(name, _)| self.work_left(view, name).is_none())
        };
        let mut node_wrights = self.api.state.node_wrights.values();
        node_wrights.clone().all(|view| says_so(view))
            && self.is_operator_idle()
            && node_wrights.all(|view| is_so(view))
    }
}
