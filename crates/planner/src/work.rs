//! What each package has yet to do on a node.

use std::{
    borrow::Cow,
    cmp::Ordering,
    collections::{BTreeMap, BTreeSet},
};

use nodewright_types::{Interrupt, InterruptType, Package, PackageStatus, Stage, State, Status, validation, version};

use crate::{
    desired::Desired,
    observed::NodeView,
    record::{ConfigDigest, InterruptRun},
    stored::{Corrupt, StoredState},
};

/// The API server's limit, less room for slots, holds and what others add meanwhile.
const MAX_ANNOTATION_BYTES: usize = (256 - 16) * 1024;

/// A package's next step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Next {
    Done,
    /// Run this stage, which may be an interrupt stage.
    Run(Stage),
    /// Uninstall the higher version that the node has, before this one is installed.
    Revert,
    /// The uninstall is over.
    Remove,
    /// The interrupt that the entry waits for has left the spec.
    SkipInterrupt,
}

/// The kind of slot that work needs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    /// No work can run.
    #[default]
    Nothing,
    /// One that allows no drain.
    Slot,
    /// One that does.
    Drain,
}

/// A package with work left.
#[derive(Clone, Debug)]
pub(crate) struct Task<'a> {
    pub name: &'a str,
    /// As in the spec, but for a revert's uninstall, which runs the version that the node has.
    pub package: Cow<'a, Package>,
    pub stage: Stage,
    /// The interrupts that it will need from here on, merged.
    pub interrupt: Option<Interrupt>,
    pub needs_drain: bool,
    /// Whether its dependencies are complete.
    pub runnable: bool,
    /// A dependency, direct or not, that is uninstalled and so will never be complete.
    pub lost_dependency: Option<&'a str>,
}

/// A node's tasks in the order that they start: uninstalls, then by name.
#[derive(Clone, Debug, Default)]
pub(crate) struct Work<'a>(pub Vec<Task<'a>>);

impl<'a> Work<'a> {
    pub fn of(desired: &'a Desired, stored: &StoredState) -> Self {
        let packages = &desired.spec.packages;
        let task = |(name, package): (&'a String, &'a Package)| {
            let (stage, running) = match next(desired, name, package, stored) {
                Next::Run(stage) => (stage, Cow::Borrowed(package)),
                Next::Revert => {
                    let PackageStatus { version, image, container_sha, .. } = to_revert(name, package, stored)?.clone();
                    let higher = Package { version, image, container_sha: Some(container_sha), ..package.clone() };
                    (Stage::Uninstall, Cow::Owned(higher))
                }
                _ => return None,
            };
            let interrupt = match stage.is_uninstall() {
                true => package.interrupt.clone(),
                false => interrupt_owed(desired, name, package, stored),
            };
            // A spec with no interrupt protects no pod, and so must never drain.
            let follows_interrupt =
                !stage.is_uninstall() && owes_post_interrupt(name, package, stored) && desired.spec.has_interrupts();
            let needs_drain = interrupt.is_some() || follows_interrupt;
            Some(Task { name, package: running, stage, interrupt, needs_drain, runnable: true, lost_dependency: None })
        };
        let mut tasks: Vec<_> = packages.iter().filter_map(task).collect();
        let unfinished: BTreeSet<_> = tasks.iter().map(|task| task.name).collect();
        let lost = lost_dependencies(desired, &unfinished);
        for task in tasks.iter_mut().filter(|task| !task.stage.is_uninstall()) {
            task.lost_dependency = lost.get(task.name).copied();
            task.runnable = task.lost_dependency.is_none()
                && !task.package.depends_on.keys().any(|dependency| unfinished.contains(dependency.as_str()));
        }
        tasks.sort_by_key(|task| !task.stage.is_uninstall());
        Self(tasks)
    }

    pub fn need(&self) -> Need {
        let possible = self.0.iter().filter(|task| task.lost_dependency.is_none());
        possible.map(|task| if task.needs_drain { Need::Drain } else { Need::Slot }).max().unwrap_or_default()
    }

    pub fn strongest_interrupt(&self) -> Option<InterruptType> {
        let possible = self.0.iter().filter(|task| task.lost_dependency.is_none());
        Interrupt::merge(possible.filter_map(|task| task.interrupt.as_ref())).map(|it| it.type_)
    }

    /// Whether the Node's annotations have room for all that the work will record. A node that filled up after its
    /// drain could not even be uncordoned.
    pub fn fits_on(&self, node: &NodeView, desired: &Desired, stored: &StoredState) -> bool {
        let growth = |task: &Task| {
            let is_recorded = stored.package(task.name).config.as_ref();
            let changed = pending_changes(desired, task.name, &task.package, stored).map(|key| key.len() + 3);
            validation::record_bytes(&task.package).saturating_sub(is_recorded.map_or(0, ConfigDigest::bytes))
                + changed.sum::<usize>()
        };
        let used = || node.annotations.iter().map(|(key, value)| key.len() + value.len()).sum::<usize>();
        self.0.is_empty() || used() + self.0.iter().map(growth).sum::<usize>() <= MAX_ANNOTATION_BYTES
    }

    pub fn runnable(&self) -> impl Iterator<Item = &Task<'a>> {
        self.0.iter().filter(|task| task.runnable)
    }

    /// The one interrupt that serves the packages that have reached theirs, and the task in whose name it runs.
    pub fn interrupt(&self) -> Option<(InterruptRun, &Task<'a>)> {
        let tasks = || self.runnable().filter(|task| task.stage.is_interrupt());
        let interrupt = Interrupt::merge(tasks().filter_map(|task| task.interrupt.as_ref()))?;
        let is_strongest = |task: &&Task| task.interrupt.as_ref().is_some_and(|it| it.type_ == interrupt.type_);
        let owner = tasks().filter(is_strongest).min_by_key(|task| task.name)?;
        let members = tasks().map(|it| (it.name.to_owned(), (it.package.version.clone(), it.stage))).collect();
        Some((InterruptRun { interrupt, owner: owner.name.to_owned(), members, ..InterruptRun::default() }, owner))
    }
}

pub(crate) fn next(desired: &Desired, name: &str, package: &Package, stored: &StoredState) -> Next {
    use Stage::{Apply, Config, Interrupt, PostInterrupt, Uninstall, UninstallInterrupt, Upgrade};
    let entry = stored.entry(name, &package.version);
    let place = entry.map(|entry| (entry.stage, entry.state == State::Complete));
    let uninstalls = desired.uninstalls(package);
    let record = stored.package(name);
    let is_edited = record.config.as_ref().is_some_and(|config| *config != desired.config(name).digest);
    let owes_interrupt = || interrupt_owed(desired, name, package, stored).is_some();
    match place {
        _ if desired.deleting && !uninstalls => Next::Done,
        // Once the uninstall has run it goes on to its end, even if the request is withdrawn.
        Some((Uninstall, true) | (UninstallInterrupt, false)) if package.interrupt.is_some() => {
            Next::Run(UninstallInterrupt)
        }
        Some((Uninstall, true) | (UninstallInterrupt, _)) => Next::Remove,
        _ if uninstalls && stored.entries_of(name).next().is_none() => Next::Done,
        _ if uninstalls => Next::Run(Uninstall),
        None if to_revert(name, package, stored).is_some() => Next::Revert,
        None if replaces_lower_version(name, package, stored) => Next::Run(Upgrade),
        None | Some((Uninstall | Apply, false)) => Next::Run(Apply),
        Some((Upgrade, false)) => Next::Run(Upgrade),
        Some((Apply | Upgrade, true) | (Config, false)) => Next::Run(Config),
        _ if is_edited => Next::Run(Config),
        Some((Config, true) | (Interrupt, false)) if owes_interrupt() => Next::Run(Interrupt),
        Some((Interrupt, false)) => Next::SkipInterrupt,
        Some((Config, true)) if record.owed.post_interrupt() => Next::Run(PostInterrupt),
        Some((Interrupt, true) | (PostInterrupt, false)) => Next::Run(PostInterrupt),
        Some((Config | PostInterrupt, true)) => Next::Done,
    }
}

/// The entry of a higher version that ran last, and has yet to be uninstalled.
fn to_revert<'a>(name: &'a str, package: &Package, stored: &'a StoredState) -> Option<&'a PackageStatus> {
    stored.entries_of(name).find(|entry| {
        let is_higher = version::compare(&entry.version, &package.version) == Ordering::Greater;
        let is_live = stored.entry(name, &entry.version).is_some() && !is_uninstalled(entry);
        package.uninstall_enabled() && is_higher && is_live
    })
}

/// Whether the entry's uninstall steps have passed.
pub(crate) fn is_uninstalled(entry: &PackageStatus) -> bool {
    entry.stage == Stage::UninstallInterrupt || (entry.stage, entry.state) == (Stage::Uninstall, State::Complete)
}

/// An upgrade skips apply, so it is right only where a lower version got past that stage.
fn replaces_lower_version(name: &str, package: &Package, stored: &StoredState) -> bool {
    stored.entries_of(name).any(|entry| {
        let is_applied = !entry.stage.is_uninstall() && (entry.stage != Stage::Apply || entry.state == State::Complete);
        let is_lower = version::compare(&entry.version, &package.version) == Ordering::Less;
        is_applied && is_lower && !stored.package(name).superseded.contains(&entry.version)
    })
}

/// Whether the interrupt that the package itself declares has yet to run.
pub(crate) fn owes_own_interrupt(name: &str, package: &Package, stored: &StoredState) -> bool {
    let record = stored.package(name);
    let Some(interrupt) = &package.interrupt else { return false };
    if interrupt.type_ == InterruptType::Reboot && record.owed.has_rebooted_for(&package.version) {
        return false;
    }
    stored.entry(name, &package.version).is_none_or(|entry| match entry.stage {
        Stage::Config => entry.interrupt_pending || record.owed.latest_edit().is_none(),
        Stage::Interrupt => {
            entry.state != State::Complete && (entry.interrupt_pending || record.owed.uninterrupted_keys().is_none())
        }
        Stage::PostInterrupt => false,
        _ => true,
    })
}

pub(crate) fn owes_post_interrupt(name: &str, package: &Package, stored: &StoredState) -> bool {
    let is_due = |entry: &PackageStatus| {
        matches!(
            (entry.stage, entry.state == State::Complete),
            (Stage::Interrupt, true) | (Stage::PostInterrupt, false)
        )
    };
    stored.package(name).owed.post_interrupt() || stored.entry(name, &package.version).is_some_and(is_due)
}

/// The config keys that the node has yet to be given. A new install or version has none: all of its config is new.
pub(crate) fn pending_changes<'a>(
    desired: &'a Desired,
    name: &str,
    package: &Package,
    stored: &'a StoredState,
) -> impl Iterator<Item = &'a String> + use<'a> {
    let record = stored.package(name);
    let is_past_install = stored
        .entry(name, &package.version)
        .is_some_and(|entry| matches!(entry.stage, Stage::Config | Stage::Interrupt | Stage::PostInterrupt));
    let delivered = if is_past_install || record.owed.is_reapplying() { record.config.as_ref() } else { None };
    let wanted = &desired.config(name).digest;
    delivered.into_iter().flat_map(move |delivered| wanted.changed_since(delivered))
}

fn interrupt_owed(desired: &Desired, name: &str, package: &Package, stored: &StoredState) -> Option<Interrupt> {
    let owed = stored.package(name).owed.uninterrupted_keys().into_iter().flatten();
    let triggered = |key: &String| match desired.config(name).interrupts.get(key) {
        Some(known) => known.as_ref().map(Cow::Borrowed),
        // The file has since left the spec.
        None => package.config_interrupt_for(key).map(Cow::Owned),
    };
    let triggered: Vec<_> = owed.chain(pending_changes(desired, name, package, stored)).filter_map(triggered).collect();
    let own = if owes_own_interrupt(name, package, stored) { package.interrupt.as_ref() } else { None };
    Interrupt::merge(own.into_iter().chain(triggered.iter().map(|it| &**it)))
}

/// For each unfinished package that depends on an uninstalled one, directly or through other unfinished ones: that one.
fn lost_dependencies<'a>(desired: &'a Desired, unfinished: &BTreeSet<&str>) -> BTreeMap<&'a str, &'a str> {
    let packages = || desired.spec.packages.iter().map(|(name, package)| (name.as_str(), package));
    let mut pending: Vec<_> =
        packages().filter(|(_, it)| desired.uninstalls(it)).map(|(name, _)| (name, name)).collect();
    let mut lost = BTreeMap::new();
    while let Some((dependency, uninstalled)) = pending.pop() {
        for (name, package) in packages().filter(|(name, _)| unfinished.contains(name)) {
            if package.depends_on.contains_key(dependency) && !lost.contains_key(name) {
                lost.insert(name, uninstalled);
                pending.push((name, uninstalled));
            }
        }
    }
    lost
}

/// The node's stored state, once the steps that need no Pod have been taken.
pub fn read(node: &NodeView, desired: &Desired) -> Result<StoredState, Corrupt> {
    let mut stored = StoredState::parse(node, desired)?;
    // Entries that we did not write are taken to stand for the config that the spec has now.
    for (name, package) in &desired.spec.packages {
        let Some(entry) = stored.state.get(name, &package.version) else { continue };
        let is_settled =
            stored.status == Status::Complete && entry.state == State::Complete && !entry.interrupt_pending;
        let record = stored.package_mut(name);
        if record.config.is_none() {
            record.config = Some(desired.config(name).digest.clone());
            if is_settled {
                record.owed.found_complete();
            }
        }
    }
    tidy(desired, &mut stored);
    Ok(stored)
}

/// Takes the steps that need no Pod.
pub(crate) fn tidy(desired: &Desired, stored: &mut StoredState) {
    tidy_checks(desired, stored);
    for (name, package) in &desired.spec.packages {
        match (next(desired, name, package, stored), stored.state.get_mut(name, &package.version)) {
            (Next::Remove, _) => {
                stored.remove_entries_of(name);
                stored.record.packages.remove(name);
            }
            (Next::SkipInterrupt, Some(entry)) => {
                (entry.stage, entry.state, entry.restarts) = (Stage::Config, State::Complete, 0);
            }
            _ => {}
        }
        if !desired.deleting && next(desired, name, package, stored) == Next::Done {
            stored.record.packages.get_mut(name).into_iter().for_each(|record| record.owed.settle());
        }
    }
    let state = &stored.state;
    stored.record.packages.retain(|name, record| {
        record.superseded.retain(|version| state.get(name, version).is_some());
        let awaits_reapply = record.owed.is_reapplying() && desired.spec.packages.contains_key(name);
        awaits_reapply || record.run.is_some() || state.entries().any(|entry| entry.name == *name)
    });
}

/// Forgets the answers that the spec has made void. While drift calls for a repair, the package's entry counts as
/// superseded, and so is installed again like any other.
fn tidy_checks(desired: &Desired, stored: &mut StoredState) {
    for (name, check) in std::mem::take(&mut stored.record.checks) {
        let is_current = check.subject == desired.config(&name).check_subject;
        let package = desired.spec.packages.get(&name).filter(|it| is_current && !desired.uninstalls(it));
        let verify = package.and_then(|package| package.verify.as_ref());
        if check.has_failed() && stored.state.get(&name, &check.version).is_some() {
            let superseded = &mut stored.package_mut(&name).superseded;
            match verify.is_some_and(|it| it.repair) && !check.repaired && !desired.deleting {
                true => superseded.insert(check.version.clone()),
                false => superseded.remove(&check.version),
            };
        }
        stored.record.checks.extend(verify.map(|_| (name, check)));
    }
}

/// Whether the packages on record were installed on another host of the same name.
pub(crate) fn is_new_host(node: &NodeView, stored: &StoredState) -> bool {
    let known = &stored.record.machine_id;
    !known.is_empty() && !node.machine_id.is_empty() && *known != node.machine_id
}

/// Whether a reboot has yet to reset the node's state.
pub(crate) fn is_reapply_due(node: &NodeView, desired: &Desired, stored: &StoredState) -> bool {
    let boot_id = &stored.record.boot_id;
    desired.settings.reapply_on_reboot && !desired.deleting && !boot_id.is_empty() && node.has_booted_since(boot_id)
}
