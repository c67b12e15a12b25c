//! The rules for an edit of a NodeWright: a package that can be uninstalled must be, before it is dropped.

use std::cell::Cell;

use super::{Context, MAX_PACKAGES, Report, dependencies::cycle_faults, node_wright, package_path};
use crate::{NodeWrightSpec, Package, text::quoted, version::Version};

/// Checks an edit, and the new spec on its own. `is_on_a_node(package, version)` says whether any Node's state still
/// has that entry.
///
/// An update that leaves the spec as it is always passes, with any faults as warnings, so that a stored object can be
/// paused and can lose its finalizer whatever the rules have become.
pub fn node_wright_update(
    name: &str,
    old: &NodeWrightSpec,
    new: &NodeWrightSpec,
    context: &Context,
    is_on_a_node: impl Fn(&str, &str) -> bool,
) -> Report {
    let mut report = node_wright(name, new, context);
    if !report.is_valid() {
        excuse_stored_faults(&mut report, &old.normalized(), &new.normalized());
    }
    uninstalls(&mut report, old, new, is_on_a_node);
    report
}

/// Whether [`node_wright_update`] asks what is on the nodes for this edit.
pub fn needs_node_state(old: &NodeWrightSpec, new: &NodeWrightSpec) -> bool {
    let asked = Cell::new(false);
    uninstalls(&mut Report::default(), old, new, |_, _| asked.replace(true));
    asked.get()
}

fn excuse_stored_faults(report: &mut Report, old: &NodeWrightSpec, new: &NodeWrightSpec) {
    if old == new {
        report.warnings.append(&mut report.faults);
    } else if old.packages == new.packages && new.packages.len() <= MAX_PACKAGES {
        let cycles = cycle_faults(new);
        report.faults.retain(|fault| !cycles.contains(fault));
        report.warnings.extend(cycles);
    }
}

fn uninstalls(
    report: &mut Report,
    old: &NodeWrightSpec,
    new: &NodeWrightSpec,
    is_on_a_node: impl Fn(&str, &str) -> bool,
) {
    for (name, before) in &old.packages {
        let (path, shown) = (&package_path(name), quoted(name));
        let Some(after) = new.packages.get(name) else {
            if before.uninstall_enabled() && is_on_a_node(name, &before.version) {
                let advice =
                    "set uninstall.apply=true and wait for the uninstall to complete before removing from spec";
                report.refuse(path, format!("package {shown} has uninstall.enabled=true: {advice}"));
            }
            continue;
        };
        let versions = (Version::parse(&before.version), Version::parse(&after.version));
        let is_lowered = matches!(versions, (Ok(before), Ok(after)) if after < before);
        // The lower version's steps would be run to remove the higher one.
        if is_lowered
            && before.uninstall_enabled()
            && after.uninstall_requested()
            && is_on_a_node(name, &before.version)
        {
            let obstacle = "uninstall has not yet completed on all nodes";
            let message = format!("downgrade not allowed from {} to {}: {obstacle}", before.version, after.version);
            report.refuse(&format!("{path}.version"), message);
        } else if is_lowered
            && after.uninstall_enabled()
            && is_weaker(after, before)
            && is_on_a_node(name, &before.version)
        {
            let (higher, harm) =
                (&before.version, "would be uninstalled without the drain and interrupt that it declares");
            let message = format!("version {higher} {harm}: keep its interrupt until the downgrade is complete");
            report.refuse(&format!("{path}.interrupt"), message);
        } else if !is_lowered && before.uninstall_requested() && !after.uninstall_requested() {
            let message = format!("uninstall cancelled for package {shown}: nodes that lost it will install it again");
            report.warn(&format!("{path}.uninstall"), message);
        }
    }
}

fn is_weaker(package: &Package, other: &Package) -> bool {
    let type_of = |it: &Package| it.interrupt.as_ref().map(|it| it.type_);
    type_of(package) < type_of(other)
}
