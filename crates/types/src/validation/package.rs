//! The rules for one package.

use k8s_openapi::api::core::v1::EnvVar;

use super::{Context, MAX_CONFIG_BYTES, MAX_CONFIG_FILES, MAX_VERSION_LENGTH, Report, package_path};
use crate::{
    Image, Interrupt, InterruptType, Package, Quantity, Resources, Stage, Verify,
    agent_protocol::{Protocol, env},
    glob::{self, Glob},
    syntax::{self, MAX_PACKAGE_NAME, MAX_SUBDOMAIN},
    text::{quoted, safe},
    version::{self, Version},
};

pub(super) fn check(report: &mut Report, name: &str, package: &Package, context: &Context) {
    let path = &package_path(name);
    identity(report, path, name, package);
    image(report, path, package);
    config(report, path, package);
    skip_checks(report, path, package, context);
    package.verify.iter().for_each(|it| verify(report, path, package, it, context));
    if let Some(it) = &package.interrupt {
        interrupt(report, &format!("{path}.interrupt"), it);
    }
    for (index, it) in package.env.iter().enumerate() {
        variable(report, &format!("{path}.env[{index}]"), it);
    }
    if let Some(it) = &package.resources {
        resources(report, &format!("{path}.resources"), it);
    }
    report.check_duration(path, "gracefulShutdown", package.graceful_shutdown.as_ref());
    report.check_duration(path, "stageTimeout", package.stage_timeout.as_ref());
    if package.uninstall.is_some_and(|uninstall| uninstall.apply && !uninstall.enabled) {
        report.refuse(&format!("{path}.uninstall"), "uninstall.apply requires uninstall.enabled to be true");
    }
}

fn identity(report: &mut Report, path: &str, name: &str, package: &Package) {
    let shown = safe(name, 64);
    if !syntax::is_package_name(name) {
        let rule = "lower-case letters, digits and dashes, and start and end with a letter";
        report
            .refuse(path, format!("package name [{shown}] is not valid: it must have 2 to {MAX_PACKAGE_NAME} {rule}"));
    }
    if package.name.as_ref().is_some_and(|set| !set.is_empty() && set != name) {
        report.refuse(&format!("{path}.name"), "Do not explicitly set the name: a package is named by its key");
    }
    let path = &format!("{path}.version");
    report.within_limit(path, package.version.len(), MAX_VERSION_LENGTH, "characters");
    if let Err(error) = Version::parse(&package.version) {
        report.refuse(path, format!("version string for {shown} is invalid: {error}"));
    } else if package.version.contains('+') && package.digest().is_none() {
        report.refuse(path, "an image tag cannot contain \"+\": drop the build metadata, or set containerSHA");
    }
}

fn image(report: &mut Report, path: &str, package: &Package) {
    let is_reference = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic());
    let (field, shown) = (&format!("{path}.image"), quoted(&package.image));
    let image = Image::split(&package.image);
    if !is_reference(&package.image) || image.repository.is_empty() {
        report.refuse(field, format!("{shown} is not an image repository"));
    }
    if image.digest.is_some() {
        report.refuse(field, format!("{shown} contains an inline digest: put it in containerSHA"));
    }
    if let Some(tag) = image.tag.filter(|tag| *tag != package.version) {
        let version = quoted(&package.version);
        if tag.is_empty() || version::is_valid(tag) {
            report
                .refuse(field, format!("{shown} contains an inline tag that is not the version, {version}: remove it"));
        } else {
            report.warn(field, format!("the inline tag {} is ignored: the tag is the version, {version}", quoted(tag)));
        }
    }
    let is_sha256 = |hex: &str| hex.len() == 64 && hex.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    if package.digest().is_some_and(|digest| !digest.strip_prefix("sha256:").is_some_and(is_sha256)) {
        report.refuse(&format!("{path}.containerSHA"), "must be \"sha256:\" and 64 lower-case hex digits");
    }
    if let Some(agent) = package.agent_override().filter(|agent| !is_reference(agent)) {
        report.refuse(&format!("{path}.agentImageOverride"), format!("{} is not an image reference", quoted(agent)));
    }
}

fn config(report: &mut Report, path: &str, package: &Package) {
    let (files, files_path) = (&package.config_map, &format!("{path}.configMap"));
    let (interrupts, interrupts_path) = (&package.config_interrupts, &format!("{path}.configInterrupts"));
    let bytes = files.iter().map(|(name, content)| name.len() + content.len()).sum();
    let within_limits = report.within_limit(files_path, bytes, MAX_CONFIG_BYTES, "bytes")
        & report.within_limit(files_path, files.len(), MAX_CONFIG_FILES, "keys")
        & report.within_limit(interrupts_path, interrupts.len(), MAX_CONFIG_FILES, "keys");
    if !within_limits {
        return;
    }
    for name in files.keys().filter(|name| !syntax::is_file_name(name)) {
        let rule = "letters, digits, \"-\", \"_\" and \".\", and not start with \"..\"";
        let message = format!("{} is not a valid file name: it must have up to {MAX_SUBDOMAIN} {rule}", quoted(name));
        report.refuse(files_path, message);
    }
    for (key, it) in interrupts {
        let path = &format!("{interrupts_path}[{}]", safe(key, 64));
        interrupt(report, path, it);
        if !report.within_limit(path, key.len(), MAX_SUBDOMAIN, "characters") || files.contains_key(key) {
            continue;
        }
        if !glob::is_glob(key) {
            report.refuse(path, format!("{} doesn't exist as a configmap key", quoted(key)));
            continue;
        }
        match Glob::parse(key) {
            Ok(glob) if files.keys().any(|name| name.len() <= MAX_SUBDOMAIN && glob.matches(name)) => {}
            Ok(_) => report.refuse(path, format!("{} does not match any configMap keys", quoted(key))),
            Err(error) => report.refuse(path, error),
        }
    }
}

fn interrupt(report: &mut Report, path: &str, interrupt: &Interrupt) {
    let path = &format!("{path}.services");
    if interrupt.type_ != InterruptType::Service {
        if !interrupt.services.is_empty() {
            report.warn(path, format!("is ignored for the type {}", interrupt.type_));
        }
        return;
    }
    if interrupt.services.is_empty() {
        report.warn(path, "is empty, so the node is drained but no service is restarted");
    }
    for (index, unit) in interrupt.services.iter().enumerate() {
        // A leading dash would be an option of systemctl.
        if unit.is_empty() || unit.starts_with('-') || !unit.bytes().all(|byte| byte.is_ascii_graphic()) {
            report.refuse(&format!("{path}[{index}]"), format!("{} is not the name of a systemd unit", quoted(unit)));
        }
    }
}

fn variable(report: &mut Report, path: &str, variable: &EnvVar) {
    let (name, name_path) = (variable.name.as_str(), &format!("{path}.name"));
    if name.is_empty() || !name.bytes().all(|byte| matches!(byte, b' '..=b'~') && byte != b'=') {
        report.refuse(name_path, format!("{} is not a valid variable name", quoted(name)));
    } else if name == env::SKIP_CHECKS {
        report.refuse(name_path, format!("{name} is reserved: use skipChecks"));
    } else if env::SET_BY_OPERATOR.contains(&name) {
        report.warn(name_path, format!("{name} is set by the operator, so this value is ignored"));
    }
    let Some(from) = &variable.value_from else { return };
    let sources = [
        from.config_map_key_ref.is_some(),
        from.secret_key_ref.is_some(),
        from.field_ref.is_some(),
        from.resource_field_ref.is_some(),
    ];
    if variable.value.as_ref().is_some_and(|value| !value.is_empty()) {
        report.refuse(path, "value and valueFrom are mutually exclusive");
    } else if sources.into_iter().filter(|set| *set).count() != 1 {
        let message = "must have exactly one of configMapKeyRef, secretKeyRef, fieldRef, resourceFieldRef";
        report.refuse(&format!("{path}.valueFrom"), message);
    }
}

fn resources(report: &mut Report, path: &str, resources: &Resources) {
    let fields = [
        ("cpuRequest", &resources.cpu_request),
        ("cpuLimit", &resources.cpu_limit),
        ("memoryRequest", &resources.memory_request),
        ("memoryLimit", &resources.memory_limit),
    ];
    let set = fields.map(|(name, quantity)| (name, quantity.as_ref().filter(|quantity| !quantity.is_zero())));
    if set.iter().any(|(_, quantity)| quantity.is_some()) && set.iter().any(|(_, quantity)| quantity.is_none()) {
        report.refuse(path, "all of cpuRequest, cpuLimit, memoryRequest, memoryLimit must be set if any is");
    }
    let amounts = set.map(|(name, quantity)| {
        let path = &format!("{path}.{name}");
        let amount = quantity.map(Quantity::amount)?.map_err(|error| report.refuse(path, error)).ok()?;
        if amount.is_negative() {
            report.refuse(path, "all resource values must be positive");
            return None;
        }
        Some((name, amount))
    });
    for pair in amounts.chunks(2) {
        if let [Some((request_name, request)), Some((limit_name, limit))] = pair
            && limit < request
        {
            report.refuse(&format!("{path}.{limit_name}"), format!("{limit_name} must be >= {request_name}"));
        }
    }
}

fn skip_checks(report: &mut Report, path: &str, package: &Package, context: &Context) {
    stages_among(report, &format!("{path}.skipChecks"), &package.skip_checks, &Stage::SKIPPABLE_CHECKS);
    if !package.skip_checks.is_empty() {
        needs_our_agent(report, path, "skipChecks", package, context);
    }
}

fn verify(report: &mut Report, path: &str, package: &Package, verify: &Verify, context: &Context) {
    needs_our_agent(report, path, "verify", package, context);
    let path = &format!("{path}.verify");
    stages_among(report, &format!("{path}.checks"), &verify.checks, &Verify::CHECKS);
    if verify.checks.is_empty() {
        report.refuse(&format!("{path}.checks"), "must name at least one stage");
    }
    report.check_duration(path, "every", verify.every.as_ref());
    if verify.every().is_some_and(|every| every < Verify::SHORTEST_PERIOD) {
        report.refuse(&format!("{path}.every"), "must be at least 1m");
    }
}

fn stages_among(report: &mut Report, path: &str, stages: &[Stage], allowed: &[Stage]) {
    for (index, stage) in stages.iter().enumerate().filter(|(_, stage)| !allowed.contains(stage)) {
        let allowed: Vec<_> = allowed.iter().map(|stage| stage.as_str()).collect();
        report.refuse(&format!("{path}[{index}]"), format!("\"{stage}\" is not one of {}", allowed.join(", ")));
    }
}

fn needs_our_agent(report: &mut Report, path: &str, field: &str, package: &Package, context: &Context) {
    if context.agent_protocol.for_package(package) == Protocol::V1 {
        let cause = if package.agent_override().is_some() { "agentImageOverride" } else { "AGENT_PROTOCOL=v1" };
        let message = format!("{field} needs the operator's own agent, so it cannot be used with {cause}");
        report.refuse(&format!("{path}.{field}"), message);
    }
}
