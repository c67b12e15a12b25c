//! The rules for `returnToService`.

use super::Report;
use crate::{
    Image, NodeTest, Quantity, RequiredCondition, ReturnToService, TestResources, syntax,
    text::{quoted, safe},
};

pub(super) fn check(report: &mut Report, gate: &ReturnToService, drains: bool) {
    let path = "spec.returnToService";
    for (index, resource) in gate.allocatable.iter().enumerate() {
        if !syntax::is_label_key(resource) {
            let message = format!("{} is not a resource name such as nvidia.com/gpu", quoted(resource));
            report.refuse(&format!("{path}.allocatable[{index}]"), message);
        }
    }
    for (index, driver) in gate.devices.iter().enumerate() {
        if driver.len() > syntax::MAX_LABEL || !syntax::is_dns_subdomain(&driver.to_ascii_lowercase()) {
            let message = format!("{} is not a DRA driver's name such as gpu.nvidia.com", quoted(driver));
            report.refuse(&format!("{path}.devices[{index}]"), message);
        }
    }
    if let Some(it) = &gate.test {
        test(report, &format!("{path}.test"), it, drains);
    }
    let mut wanted = std::collections::BTreeMap::new();
    for (index, RequiredCondition { type_, status, .. }) in gate.conditions.iter().enumerate() {
        let path = format!("{path}.conditions[{index}]");
        if type_.is_empty() {
            report.refuse(&format!("{path}.type"), "must not be empty");
        }
        if !RequiredCondition::STATUSES.contains(&status.as_str()) {
            report.refuse(&format!("{path}.status"), format!("{} is not one of True, False, Unknown", quoted(status)));
        }
        if wanted.insert(type_, status).is_some_and(|earlier| earlier != status) {
            report.refuse(&path, format!("{} is already required to have another status", quoted(type_)));
        }
    }
    report.check_duration(path, "watch", gate.watch.as_ref());
    report.check_duration(path, "soak", gate.soak.as_ref());
    report.check_duration(path, "timeout", gate.timeout.as_ref());
    if gate.timeout().is_some_and(|timeout| timeout <= gate.soak()) {
        report.warn(&format!("{path}.timeout"), "is no longer than soak, so a healthy node may read erroring");
    }
}

fn test(report: &mut Report, path: &str, test: &NodeTest, drains: bool) {
    let image = Image::split(&test.image);
    let has_empty_part = [Some(image.repository), image.tag, image.digest].contains(&Some(""));
    if has_empty_part || !test.image.bytes().all(|byte| byte.is_ascii_graphic()) {
        report.refuse(&format!("{path}.image"), format!("{} is not an image reference", quoted(&test.image)));
    }
    report.check_duration(path, "timeout", test.timeout.as_ref());
    resources(report, &format!("{path}.resources"), &test.resources);
    if !drains {
        report.warn(path, "runs only after a drain, and no package has an interrupt");
    }
}

/// The API server would refuse the pod for each of these faults, but only once a node had been drained for it.
fn resources(report: &mut Report, path: &str, TestResources { limits, requests, claim_templates }: &TestResources) {
    let all = [("limits", limits), ("requests", requests)];
    for (field, name, quantity) in all.iter().flat_map(|(field, map)| map.iter().map(move |it| (field, it.0, it.1))) {
        let path = &format!("{path}.{field}[{}]", safe(name, 64));
        let (is_extended, limit) = (name.contains('/'), limits.get(name).and_then(|it| Quantity::amount(it).ok()));
        let is_divisible = ["cpu", "memory", "ephemeral-storage"].contains(&name.as_str());
        match quantity.amount() {
            _ if !syntax::is_label_key(name) || !(is_extended || is_divisible || name.starts_with("hugepages-")) => {
                report.refuse(path, format!("{} is not a resource name such as nvidia.com/gpu", quoted(name)));
            }
            Err(error) => report.refuse(path, error),
            Ok(amount) if amount.is_negative() => report.refuse(path, "must not be negative"),
            Ok(amount) if is_extended && amount.to_string().contains('.') => report.refuse(path, "must be whole"),
            Ok(amount) if !is_divisible && limit != Some(amount) => report.refuse(path, "must equal its limit"),
            Ok(amount) if limit.is_some_and(|limit| limit < amount) => report.refuse(path, "is above its limit"),
            Ok(_) => {}
        }
    }
    for (index, name) in claim_templates.iter().enumerate().filter(|(_, name)| !syntax::is_dns_subdomain(name)) {
        let message = format!("{} is not a valid name for a ResourceClaimTemplate", quoted(name));
        report.refuse(&format!("{path}.claimTemplates[{index}]"), message);
    }
}
