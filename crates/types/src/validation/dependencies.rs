//! The rules for `dependsOn`.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::{Fault, package_path};
use crate::{
    NodeWrightSpec,
    text::{quoted, safe},
};

/// Dependencies that are not in the spec, and cycles.
pub fn dependency_faults(spec: &NodeWrightSpec) -> Vec<Fault> {
    let mut faults = Vec::new();
    for (name, package) in &spec.packages {
        for (dependency, version) in &package.depends_on {
            let missing = format!("graph is invalid: missing package {} at {}", quoted(dependency), quoted(version));
            let message = match spec.packages.get(dependency) {
                _ if version.is_empty() => "DependsOn version is empty".to_owned(),
                Some(found) if found.version == *version => continue,
                Some(found) => format!("{missing}: the spec has it at {}", quoted(&found.version)),
                None => missing,
            };
            faults.push(Fault::new(&format!("{}.dependsOn[{}]", package_path(name), safe(dependency, 64)), message));
        }
    }
    faults.extend(cycle_faults(spec));
    faults
}

/// A fault for each cycle that passes through a package that no earlier fault names.
pub(super) fn cycle_faults(spec: &NodeWrightSpec) -> Vec<Fault> {
    let mut named = BTreeSet::new();
    let mut faults = Vec::new();
    for name in spec.packages.keys() {
        if !named.contains(name.as_str())
            && let Some(cycle) = shortest_cycle(spec, name)
        {
            let message = format!("graph is invalid: dependency cycle {}", cycle.join(" -> "));
            faults.push(Fault::new(&format!("{}.dependsOn", package_path(name)), message));
            named.extend(cycle);
        }
    }
    faults
}

/// The shortest chain of dependencies from `start` back to it.
fn shortest_cycle<'a>(spec: &'a NodeWrightSpec, start: &'a str) -> Option<Vec<&'a str>> {
    let mut reached_from = BTreeMap::new();
    let mut queue = VecDeque::from([start]);
    while !reached_from.contains_key(start) {
        let name = queue.pop_front()?;
        for dependency in spec.packages.get(name)?.depends_on.keys().map(String::as_str) {
            if spec.packages.contains_key(dependency) && !reached_from.contains_key(dependency) {
                reached_from.insert(dependency, name);
                queue.push_back(dependency);
            }
        }
    }
    let back = |name: &&str| reached_from.get(name).copied().filter(|previous| *previous != start);
    let mut cycle: Vec<_> = std::iter::successors(Some(start), back).chain([start]).collect();
    cycle.reverse();
    Some(cycle)
}
