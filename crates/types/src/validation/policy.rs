//! The rules for a DeploymentPolicy.

use std::collections::{BTreeMap, BTreeSet};

use super::{MAX_COMPARTMENTS, Report};
use crate::{Budget, DEFAULT_COMPARTMENT, DeploymentPolicySpec, Strategy, selector, text::quoted};

/// Checks a DeploymentPolicy of either group.
pub fn policy(spec: &DeploymentPolicySpec) -> Report {
    let mut report = Report::default();
    budget(&mut report, "spec.default", spec.default.budget);
    strategy(&mut report, "spec.default", &spec.default.strategy.unwrap_or_default());
    if !report.within_limit("spec.compartments", spec.compartments.len(), MAX_COMPARTMENTS, "compartments") {
        return report;
    }
    let (mut names, mut selectors) = (BTreeSet::new(), BTreeMap::new());
    for (index, compartment) in spec.compartments.iter().enumerate() {
        let path = &format!("spec.compartments[{index}]");
        let (shown, name_path) = (quoted(&compartment.name), &format!("{path}.name"));
        if compartment.name.is_empty() {
            report.refuse(name_path, "must not be empty");
        } else if compartment.name == DEFAULT_COMPARTMENT {
            report.refuse(name_path, format!("compartment name {shown} is reserved"));
        } else if !names.insert(&compartment.name) {
            report.refuse(name_path, format!("compartment name {shown} is not unique"));
        }
        let selector_path = &format!("{path}.selector");
        let complaint = format!("compartment {shown} has invalid selector");
        report.check_selector(selector_path, &complaint, &compartment.selector);
        if let Ok(query) = selector::to_query(&compartment.selector)
            && let Some(other) = selectors.insert(query, shown.clone())
        {
            report.refuse(selector_path, format!("compartment {shown} has identical selector to compartment {other}"));
        }
        budget(&mut report, path, compartment.budget);
        if let Some(it) = &compartment.strategy {
            strategy(&mut report, path, it);
        }
    }
    report
}

/// Checks the deletion of a policy, given the names of the objects in its group that refer to it.
pub fn policy_deletion(name: &str, users: &[&str]) -> Report {
    let mut report = Report::default();
    if !users.is_empty() {
        let message =
            format!("cannot delete DeploymentPolicy {}: still referenced by {}", quoted(name), users.join(", "));
        report.refuse("metadata.name", message);
    }
    report
}

fn budget(report: &mut Report, parent: &str, budget: Budget) {
    let path = &format!("{parent}.budget");
    match (budget.percent, budget.count) {
        (None, None) => report.refuse(path, "exactly one of percent or count must be set"),
        (Some(_), Some(_)) => report.refuse(path, "percent and count are mutually exclusive"),
        _ => {}
    }
    report.check_range(&format!("{path}.percent"), budget.percent, 1..=100);
    report.check_range(&format!("{path}.count"), budget.count, 1..=i64::MAX);
}

fn strategy(report: &mut Report, parent: &str, strategy: &Strategy) {
    let path = &format!("{parent}.strategy");
    let Strategy { fixed, linear, exponential } = *strategy;
    macro_rules! common_fields {
        ($member:ident) => {
            $member.map(|it| {
                (stringify!($member), [it.initial_batch, it.batch_threshold, it.failure_threshold, it.safety_limit])
            })
        };
    }
    let members = [common_fields!(fixed), common_fields!(linear), common_fields!(exponential)];
    if members.iter().flatten().count() != 1 {
        report.refuse(path, "exactly one of fixed, linear, or exponential must be set");
    }
    let limits =
        [("initialBatch", i64::MAX), ("batchThreshold", 100), ("failureThreshold", i64::MAX), ("safetyLimit", 100)];
    for (member, values) in members.into_iter().flatten() {
        for ((field, max), value) in limits.into_iter().zip(values) {
            report.check_range(&format!("{path}.{member}.{field}"), value, 1..=max);
        }
    }
    report.check_range(&format!("{path}.linear.delta"), linear.and_then(|it| it.delta), 1..=i64::MAX);
    let factor = exponential.and_then(|it| it.growth_factor);
    report.check_range(&format!("{path}.exponential.growthFactor"), factor, 2..=i64::MAX);
}
