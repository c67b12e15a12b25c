//! The rules for a NodeWright or Skyhook, apart from those for each package.

use k8s_openapi::api::core::v1::Toleration;

use super::{
    Context, MAX_PACKAGES, MAX_RECORD_BYTES, MAX_WINDOWS, Report, dependency_faults, package, record_bytes,
    return_to_service,
};
use crate::{
    BusyNodes, MaintenanceWindow, NodeWrightSpec, keys, selector, syntax,
    taint::{self, or_empty},
    text::quoted,
    window,
};

/// Checks a NodeWright or Skyhook on its own.
pub fn node_wright(name: &str, spec: &NodeWrightSpec, context: &Context) -> Report {
    let mut report = Report::default();
    report.within_limit("metadata.name", name.len(), keys::MAX_RESOURCE_NAME, "characters");
    if !syntax::is_dns_subdomain(name) {
        report.refuse("metadata.name", format!("{} must be lower-case letters, digits, dashes and dots", quoted(name)));
    }
    report.check_selector("spec.nodeSelectors", "node selectors are not valid", &spec.node_selectors);
    report.check_range("spec.priority", spec.priority, 1..=i64::MAX);
    pacing(&mut report, spec, context);
    draining(&mut report, spec);
    for (index, it) in spec.additional_tolerations.iter().enumerate() {
        toleration(&mut report, &format!("spec.additionalTolerations[{index}]"), it);
    }
    if let Some(gate) = &spec.return_to_service {
        return_to_service::check(&mut report, gate, spec.has_interrupts());
    }
    spec.busy_nodes.iter().for_each(|busy| busy_nodes(&mut report, busy));
    maintenance_windows(&mut report, &spec.maintenance_windows);
    if report.within_limit("spec.packages", spec.packages.len(), MAX_PACKAGES, "packages") {
        for (name, it) in &spec.packages {
            package::check(&mut report, name, it, context);
        }
        report.faults.extend(dependency_faults(spec));
        let (size, unit) = (
            spec.packages.values().map(record_bytes).sum(),
            "bytes to record on each Node (1024 a package, and 22 more than its name for each config file)",
        );
        report.within_limit("spec.packages", size, MAX_RECORD_BYTES, unit);
    }
    likely_mistakes(&mut report, spec);
    report
}

fn pacing(report: &mut Report, spec: &NodeWrightSpec, context: &Context) {
    let budget = spec.interruption_budget;
    report.check_range("spec.interruptionBudget.percent", budget.percent, 0..=100);
    report.check_range("spec.interruptionBudget.count", budget.count, 0..=i64::MAX);
    if budget.percent.is_some() && budget.count.is_some() {
        report.refuse("spec.interruptionBudget", "both percent and count can not be set at the same time");
    }
    if let Some(policy) = spec.policy_name() {
        let path = "spec.deploymentPolicy";
        if budget.is_set() {
            report.refuse(path, "deploymentPolicy and interruptionBudget are mutually exclusive");
        }
        if !syntax::is_dns_subdomain(policy) {
            report.refuse(path, format!("{} is not a valid name for a DeploymentPolicy", quoted(policy)));
        } else if context.policy_missing {
            report.refuse(path, format!("deploymentPolicy {} not found", quoted(policy)));
        }
    }
    if let Some(key) = spec.topology_key().filter(|key| !syntax::is_label_key(key)) {
        report.refuse("spec.topologyKey", selector::Error::Key(key.to_owned()));
    }
}

fn draining(report: &mut Report, spec: &NodeWrightSpec) {
    let protected = &spec.pod_non_interrupt_labels;
    report.check_selector("spec.podNonInterruptLabels", "pod non-interrupt labels are not valid", protected);
    if let Some(drain) = &spec.drain_config {
        report.check_duration("spec", "drainConfig.timeout", drain.timeout.as_ref());
        report.check_duration("spec", "drainConfig.gracePeriod", drain.grace_period.as_ref());
    }
}

/// The API server would refuse each package pod that carried a toleration with one of these faults.
fn toleration(report: &mut Report, path: &str, toleration: &Toleration) {
    let mut refuse = |field: &str, message: String| report.refuse(&format!("{path}.{field}"), message);
    let (key, value, effect) = (or_empty(&toleration.key), or_empty(&toleration.value), or_empty(&toleration.effect));
    if !key.is_empty() && !syntax::is_label_key(key) {
        refuse("key", taint::Error::Key(key.to_owned()).to_string());
    }
    match or_empty(&toleration.operator) {
        "Exists" if !value.is_empty() => refuse("value", "must be empty when the operator is Exists".to_owned()),
        "" | "Equal" if key.is_empty() => refuse("operator", "must be Exists when the key is empty".to_owned()),
        "" | "Equal" if !syntax::is_label_value(value) => {
            refuse("value", taint::Error::Value(value.to_owned()).to_string());
        }
        "" | "Equal" | "Exists" => {}
        operator => refuse("operator", format!("{} is not one of Equal, Exists", quoted(operator))),
    }
    if !effect.is_empty() && !taint::EFFECTS.contains(&effect) {
        refuse("effect", taint::Error::Effect(effect.to_owned()).to_string());
    } else if toleration.toleration_seconds.is_some() && effect != "NoExecute" {
        refuse("effect", "must be NoExecute when tolerationSeconds is set".to_owned());
    }
}

fn busy_nodes(report: &mut Report, busy: &BusyNodes) {
    let path = "spec.busyNodes";
    if busy.queue.is_some() && busy.queue().is_none() {
        report.refuse(&format!("{path}.queue"), "must be a count from 0, or a percentage from 0% to 100%");
    }
    report.check_duration(path, "evictAfter", busy.evict_after.as_ref());
    report.check_duration(path, "notice", busy.notice.as_ref());
    if busy.notice().is_some() && busy.evict_after().is_none() {
        report.warn(&format!("{path}.notice"), "has no effect without evictAfter");
    }
    if busy.evict_after.as_ref().is_some_and(|it| it.parse().is_ok_and(|it| it.is_zero())) {
        report.warn(&format!("{path}.evictAfter"), "0 means never; to evict at once, protect no pods");
    }
}

fn maintenance_windows(report: &mut Report, windows: &[MaintenanceWindow]) {
    if !report.within_limit("spec.maintenanceWindows", windows.len(), MAX_WINDOWS, "windows") {
        return;
    }
    for (index, it) in windows.iter().enumerate() {
        let errors = [window::schedule(it).err(), window::length(it).err(), window::zone(it).err()];
        for (field, error) in ["schedule", "duration", "timeZone"].into_iter().zip(errors) {
            if let Some(error) = error {
                report.refuse(&format!("spec.maintenanceWindows[{index}].{field}"), error);
            }
        }
    }
}

fn likely_mistakes(report: &mut Report, spec: &NodeWrightSpec) {
    let needing_runtime_required = [
        ("spec.autoTaintNewNodes", spec.auto_taint_new_nodes),
        ("spec.runtimeRequiredCordonAfter", spec.runtime_required_cordon_after),
    ];
    for (path, set) in needing_runtime_required {
        if set && !spec.runtime_required {
            report.warn(path, "has no effect without runtimeRequired");
        }
    }
    if spec.interruption_budget.percent == Some(0) || spec.interruption_budget.count == Some(0) {
        report.warn("spec.interruptionBudget", "0 means one node at a time; to stop a rollout, pause it");
    }
}
