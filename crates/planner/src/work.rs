//! What each package has yet to do on a node.

use std::cmp::Ordering;

use nodewright_types::{Interrupt, InterruptType, Package, PackageStatus, Stage, State, version};

use crate::{ledger::Ledger, resource::Resource};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    Done,
    /// Run this stage, which may be an interrupt stage.
    Run(Stage),
    /// The uninstall is over.
    Remove,
    /// The interrupt that the entry waits for has left the spec.
    SkipInterrupt,
}

/// The kind of slot that work needs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    #[default]
    Nothing,
    Slot,
    Drain,
}

/// A package with work left.
#[derive(Clone, Debug)]
pub struct Task<'a> {
    pub name: &'a str,
    pub package: &'a Package,
    pub stage: Stage,
    /// The interrupts that it will need from here on.
    pub interrupts: Vec<&'a Interrupt>,
    pub needs_drain: bool,
    /// Whether its dependencies are complete.
    pub runnable: bool,
    /// A dependency, direct or not, that is uninstalled and so will never be complete.
    pub lost_dependency: Option<&'a str>,
}

/// A node's tasks in the order that they start: uninstalls, then by name.
#[derive(Clone, Debug, Default)]
pub struct Work<'a>(pub Vec<Task<'a>>);

impl<'a> Work<'a> {
    pub fn of(resource: &'a Resource, ledger: &Ledger) -> Self {
        let packages = &resource.spec.packages;
        let task = |(name, package): (&'a String, &'a Package)| {
            let Next::Run(stage) = next(resource, name, package, ledger) else { return None };
            let interrupts = match stage.is_uninstall() {
                true => package.interrupt.iter().collect(),
                false => interrupts_owed(resource, name, package, ledger),
            };
            let needs_drain =
                !interrupts.is_empty() || (!stage.is_uninstall() && owes_post_interrupt(name, package, ledger));
            Some(Task { name, package, stage, interrupts, needs_drain, runnable: true, lost_dependency: None })
        };
        let mut tasks: Vec<_> = packages.iter().filter_map(task).collect();
        let unfinished: Vec<_> = tasks.iter().map(|task| task.name).collect();
        for task in tasks.iter_mut().filter(|task| !task.stage.is_uninstall()) {
            task.lost_dependency = lost_dependency(resource, task.package, &unfinished);
            task.runnable = task.lost_dependency.is_none()
                && !task.package.depends_on.keys().any(|dependency| unfinished.contains(&dependency.as_str()));
        }
        tasks.sort_by_key(|task| !task.stage.is_uninstall());
        Self(tasks)
    }

    pub fn need(&self) -> Need {
        let possible = self.0.iter().filter(|task| task.lost_dependency.is_none());
        possible.map(|task| if task.needs_drain { Need::Drain } else { Need::Slot }).max().unwrap_or_default()
    }

    pub fn runnable(&self) -> impl Iterator<Item = &Task<'a>> {
        self.0.iter().filter(|task| task.runnable)
    }

    pub fn stage_of(&self, name: &str) -> Option<Stage> {
        self.0.iter().find(|task| task.name == name).map(|task| task.stage)
    }
}

pub fn next(resource: &Resource, name: &str, package: &Package, ledger: &Ledger) -> Next {
    use Stage::{Apply, Config, Interrupt, PostInterrupt, Uninstall, UninstallInterrupt, Upgrade};
    let entry = ledger.entry(name, &package.version);
    let place = entry.map(|entry| (entry.stage, entry.state == State::Complete));
    let uninstalls = resource.uninstalls(package);
    let record = ledger.package(name);
    let is_edited = record.config.as_ref().is_some_and(|config| *config != resource.config(name).digest);
    let owes_interrupt = || !interrupts_owed(resource, name, package, ledger).is_empty();
    match place {
        _ if resource.deleting && !uninstalls => Next::Done,
        // Once the uninstall has run it goes on to its end, even if the request is withdrawn.
        Some((Uninstall, true) | (UninstallInterrupt, false)) if package.interrupt.is_some() => {
            Next::Run(UninstallInterrupt)
        }
        Some((Uninstall, true) | (UninstallInterrupt, _)) => Next::Remove,
        _ if uninstalls && ledger.entries_of(name).next().is_none() => Next::Done,
        _ if uninstalls => Next::Run(Uninstall),
        None if replaces_lower_version(name, package, ledger) => Next::Run(Upgrade),
        None | Some((Uninstall | Apply, false)) => Next::Run(Apply),
        Some((Upgrade, false)) => Next::Run(Upgrade),
        Some((Apply | Upgrade, true) | (Config, false)) => Next::Run(Config),
        _ if is_edited => Next::Run(Config),
        Some((Config, true) | (Interrupt, false)) if owes_interrupt() => Next::Run(Interrupt),
        Some((Interrupt, false)) => Next::SkipInterrupt,
        Some((Config, true)) if record.verify => Next::Run(PostInterrupt),
        Some((Interrupt, true) | (PostInterrupt, false)) => Next::Run(PostInterrupt),
        Some((Config | PostInterrupt, true)) => Next::Done,
    }
}

/// An upgrade skips apply, so it is right only where a lower version got past that stage.
fn replaces_lower_version(name: &str, package: &Package, ledger: &Ledger) -> bool {
    ledger.entries_of(name).any(|entry| {
        let is_applied = !entry.stage.is_uninstall() && (entry.stage != Stage::Apply || entry.state == State::Complete);
        let is_lower = version::compare(&entry.version, &package.version) == Ordering::Less;
        is_applied && is_lower && !ledger.package(name).superseded.contains(&entry.version)
    })
}

/// Whether the interrupt that the package itself declares has yet to run.
pub(crate) fn owes_own_interrupt(name: &str, package: &Package, ledger: &Ledger) -> bool {
    let record = ledger.package(name);
    let Some(interrupt) = &package.interrupt else { return false };
    if interrupt.type_ == InterruptType::Reboot && record.rebooted.as_ref() == Some(&package.version) {
        return false;
    }
    ledger.entry(name, &package.version).is_none_or(|entry| match entry.stage {
        Stage::Config => entry.interrupt_pending || !record.updated,
        Stage::Interrupt => entry.state != State::Complete && (entry.interrupt_pending || !record.changes_owed),
        Stage::PostInterrupt => false,
        _ => true,
    })
}

pub(crate) fn owes_post_interrupt(name: &str, package: &Package, ledger: &Ledger) -> bool {
    let is_due = |entry: &PackageStatus| {
        matches!(
            (entry.stage, entry.state == State::Complete),
            (Stage::Interrupt, true) | (Stage::PostInterrupt, false)
        )
    };
    ledger.package(name).verify || ledger.entry(name, &package.version).is_some_and(is_due)
}

/// The config keys that the node has yet to be given. A new install or version has none: all of its config is new.
pub(crate) fn pending_changes<'a>(
    resource: &'a Resource,
    name: &str,
    package: &Package,
    ledger: &'a Ledger,
) -> impl Iterator<Item = &'a String> + use<'a> {
    let record = ledger.package(name);
    let is_past_install = ledger
        .entry(name, &package.version)
        .is_some_and(|entry| matches!(entry.stage, Stage::Config | Stage::Interrupt | Stage::PostInterrupt));
    let delivered = record.config.as_ref().filter(|_| is_past_install || record.reapplying);
    let wanted = &resource.config(name).digest;
    delivered.into_iter().flat_map(move |delivered| wanted.changed_since(delivered))
}

fn interrupts_owed<'a>(resource: &Resource, name: &str, package: &'a Package, ledger: &Ledger) -> Vec<&'a Interrupt> {
    let record = ledger.package(name);
    let owed = record.changed.iter().filter(|_| record.changes_owed);
    let keys: Vec<_> = owed.chain(pending_changes(resource, name, package, ledger)).collect();
    let is_triggered =
        |it: &&Interrupt| keys.iter().any(|key| package.interrupts_for_key(key).any(|found| found == *it));
    let own = package.interrupt.iter().filter(|_| owes_own_interrupt(name, package, ledger));
    own.chain(package.config_interrupts.values().filter(is_triggered)).collect()
}

fn lost_dependency<'a>(resource: &'a Resource, package: &'a Package, unfinished: &[&str]) -> Option<&'a str> {
    let mut visited = Vec::new();
    let mut pending: Vec<_> = package.depends_on.keys().collect();
    while let Some(name) = pending.pop() {
        let Some(dependency) = resource.spec.packages.get(name).filter(|_| !visited.contains(&name)) else { continue };
        if resource.uninstalls(dependency) {
            return Some(name);
        }
        visited.push(name);
        if unfinished.contains(&name.as_str()) {
            pending.extend(dependency.depends_on.keys());
        }
    }
    None
}

/// The one interrupt that serves all these tasks, and the task in whose name it runs.
pub(crate) fn merge_interrupts<'t, 'a>(tasks: &[&'t Task<'a>]) -> Option<(Interrupt, &'t Task<'a>)> {
    let all = || tasks.iter().flat_map(|task| task.interrupts.iter().map(move |interrupt| (*task, *interrupt)));
    let type_ = all().map(|(_, interrupt)| interrupt.type_).max()?;
    let strongest = || all().filter(|(_, interrupt)| interrupt.type_ == type_);
    let owner = strongest().map(|(task, _)| task).min_by_key(|task| task.name)?;
    let services =
        strongest().filter(|_| type_ == InterruptType::Service).flat_map(|(_, it)| it.services.iter().cloned());
    let services: std::collections::BTreeSet<_> = services.collect();
    Some((Interrupt { type_, services: services.into_iter().collect() }, owner))
}
