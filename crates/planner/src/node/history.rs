//! Noting each change of a package, from its first stage to its last.

use std::cmp::Ordering;

use nodewright_types::{Package, Stage, version};

use super::context::Context;
use crate::{
    record::{Action, Check, Installed, PackageChange},
    stored::StoredState,
    time,
    work::{self, Next, Task},
};

fn change(cx: &Context, name: &str, package: &Package, action: Action) -> PackageChange {
    PackageChange {
        package: name.to_owned(),
        action,
        version: package.version.clone(),
        digest: package.digest().unwrap_or_default().to_owned(),
        began: time::whole_seconds(cx.now),
        ..PackageChange::default()
    }
}

/// A run is about to begin. It goes on with the change under way, or else leaves that unfinished.
pub(super) fn begin(cx: &Context, stored: &mut StoredState, &Task { name, ref package, stage, .. }: &Task) {
    let is_higher = |other: &str| version::compare(other, &package.version) == Ordering::Greater;
    let has_drifted = stored.record.checks.get(name).is_some_and(Check::has_failed) && stored.finding(name).is_some();
    let action = match stage {
        Stage::Apply if has_drifted => Action::Repair,
        Stage::Apply if stored.entries_of(name).any(|it| is_higher(&it.version)) => Action::Revert,
        Stage::Apply => Action::Install,
        Stage::Upgrade => Action::Upgrade,
        Stage::Uninstall | Stage::UninstallInterrupt => Action::Uninstall,
        Stage::Config | Stage::Interrupt | Stage::PostInterrupt => Action::Configure,
    };
    // What was found before says nothing of the host after.
    if let Some(check) = stored.record.checks.get_mut(name) {
        check.repaired |= action == Action::Repair;
        (check.run, check.finding, check.passed_at, check.holding_since) = (None, None, None, None);
    }
    let goes_on = |it: &PackageChange| {
        it.version == package.version && (it.action == Action::Uninstall) == (action == Action::Uninstall)
    };
    let unfinished = stored.package_mut(name).change.take_if(|it| !goes_on(it));
    stored.ended_changes.extend(unfinished);
    // A post-interrupt stage alone changes nothing that is worth a line.
    if stage != Stage::PostInterrupt {
        stored.package_mut(name).change.get_or_insert_with(|| change(cx, name, package, action));
    }
}

/// Closes the changes whose last stage has passed.
pub(super) fn follow(cx: &Context, stored: &mut StoredState) {
    for (name, package) in &cx.desired.spec.packages {
        let Some(it) = &stored.package(name).change else { continue };
        let is_finished = match (it.action, work::next(cx.desired, name, package, stored)) {
            (Action::Uninstall, Next::Run(Stage::UninstallInterrupt)) => false,
            (Action::Uninstall, _) => stored.state.get(name, &it.version).is_some_and(work::is_uninstalled),
            (_, next) => next == Next::Done && it.version == package.version && !cx.desired.deleting,
        };
        if let Some(it) = stored.package_mut(name).change.take_if(|_| is_finished) {
            finish(cx, stored, it);
        }
    }
}

/// Notes something that took no stage.
pub(super) fn note(cx: &Context, stored: &mut StoredState, name: &str, package: &Package, action: Action) {
    finish(cx, stored, change(cx, name, package, action));
}

/// The change under way never reached the host.
pub(super) fn forget(stored: &mut StoredState, name: &str) {
    stored.package_mut(name).change = None;
}

fn finish(cx: &Context, stored: &mut StoredState, mut it: PackageChange) {
    it.finished = Some(time::whole_seconds(cx.now));
    let installed = &mut stored.package_mut(&it.package).installed;
    let earlier = installed.take().filter(|known| known.version == it.version).unwrap_or_default();
    let (version, configured) = (it.version.clone(), it.finished);
    *installed = match it.action {
        Action::Uninstall | Action::NewHost => None,
        Action::Configure => {
            Some(Installed { version, configured, rebooted: it.rebooted.or(earlier.rebooted), ..earlier })
        }
        _ => Some(Installed { version, digest: it.digest.clone(), at: it.finished, configured, rebooted: it.rebooted }),
    };
    stored.ended_changes.push(it);
}
