use nodewright_types::{
    agent_protocol::Protocol,
    validation::{self, Context, MAX_CONFIG_BYTES, MAX_CONFIG_FILES, MAX_PACKAGES, MAX_WINDOWS, Report},
};
use proptest::prelude::*;
use serde_json::{Map, Value, json};

use crate::support::{assert_only, package, spec, with_package};

fn check(value: Value) -> Report {
    validation::node_wright("tuning", &spec(value), &Context::default())
}

/// Each case is the fields, the path of the one fault below `parent`, and words of its message.
#[track_caller]
fn assert_refused(parent: &str, wrap: fn(Value) -> Value, cases: Value) {
    for case in cases.as_array().unwrap() {
        let path = format!("{parent}.{}", case[1].as_str().unwrap());
        assert_only(&check(wrap(case[0].clone())).faults, &path, case[2].as_str().unwrap());
    }
}

#[track_caller]
fn assert_package_refused(cases: Value) {
    assert_refused("spec.packages[aa]", with_package, cases);
}

#[test]
fn bad_rollout_settings_are_refused_by_field() {
    let cases = json!([
        [{"interruptionBudget": {"count": 1, "percent": 1}}, "interruptionBudget", "both percent and count can not be set"],
        [{"interruptionBudget": {"percent": 101}}, "interruptionBudget.percent", "from 0 to 100"],
        [{"interruptionBudget": {"count": -1}}, "interruptionBudget.count", "at least 0"],
        [{"interruptionBudget": {"count": 1}, "deploymentPolicy": "p"}, "deploymentPolicy", "mutually exclusive"],
        [{"deploymentPolicy": "../nodes"}, "deploymentPolicy", "not a valid name"],
        [{"priority": 0}, "priority", "at least 1"],
        [{"drainConfig": {"timeout": "-1s"}}, "drainConfig.timeout", "drainConfig.timeout must be greater than or equal to 0"],
        [{"drainConfig": {"gracePeriod": "1d"}}, "drainConfig.gracePeriod", "\"1d\" is not a duration"],
        [{"nodeSelectors": {"matchLabels": {"a b": "c"}}}, "nodeSelectors", "node selectors are not valid"],
        [{"podNonInterruptLabels": {"matchLabels": {"a": "b,c"}}}, "podNonInterruptLabels", "pod non-interrupt labels are not valid"],
        [{"topologyKey": "a/b/c"}, "topologyKey", "not a valid label key"],
    ]);
    assert_refused("spec", |it| it, cases);
}

#[test]
fn tolerations_that_no_pod_could_carry_are_refused() {
    let cases = json!([
        [{"key": "a b"}, "key", "not a valid taint key"],
        [{"value": "x"}, "operator", "must be Exists"],
        [{"key": "a", "operator": "exists"}, "operator", "not one of Equal, Exists"],
        [{"key": "a", "operator": "Exists", "value": "x"}, "value", "must be empty"],
        [{"key": "a", "value": "x y"}, "value", "not a valid taint value"],
        [{"key": "a", "effect": "Never"}, "effect", "not one of NoSchedule"],
        [{"key": "a", "tolerationSeconds": 1}, "effect", "must be NoExecute"],
    ]);
    assert_refused("spec.additionalTolerations[0]", |it| json!({"additionalTolerations": [it]}), cases);
}

#[test]
fn bad_windows_are_refused_by_field() {
    let cases = json!([
        [{"schedule": "0 0 2 * * *", "duration": "1h"}, "schedule", "five fields"],
        [{"schedule": "@daily", "duration": "1h"}, "schedule", "five fields"],
        [{"schedule": "61 2 * * *", "duration": "1h"}, "schedule", "not a valid cron schedule"],
        [{"schedule": "0 2 30 2 *", "duration": "1h"}, "schedule", "no date matches"],
        [{"schedule": "0 2 * * *", "duration": "0"}, "duration", "greater than 0"],
        [{"schedule": "0 2 * * *", "duration": "1h", "timeZone": "Mars/Olympus"}, "timeZone", "IANA"],
        [{"schedule": "0 2 * * *", "duration": "1h", "timeZone": "Etc/Unknown"}, "timeZone", "IANA"],
    ]);
    assert_refused("spec.maintenanceWindows[0]", |it| json!({"maintenanceWindows": [it]}), cases);
}

#[test]
fn a_return_to_service_that_could_never_hold_is_refused() {
    let cases = json!([
        [{"allocatable": ["nvidia.com/"]}, "allocatable[0]", "not a resource name"],
        [{"conditions": [{"type": "A", "status": "true"}]}, "conditions[0].status", "not one of True"],
        [{"conditions": [{"type": "", "status": "True"}]}, "conditions[0].type", "must not be empty"],
        [{"conditions": [{"type": "A", "status": "True"}, {"type": "A", "status": "False"}]}, "conditions[1]", "another status"],
        [{"devices": ["nvidia.com/gpu"]}, "devices[0]", "not a DRA driver's name"],
        [{"test": {"image": "dcgm:"}}, "test.image", "not an image reference"],
        [{"test": {"image": "dcgm", "timeout": "5"}}, "test.timeout", "not a duration"],
        [{"test": {"image": "dcgm", "resources": {"limits": {"gpu": 8}}}}, "test.resources.limits[gpu]", "not a resource name"],
        [{"test": {"image": "dcgm", "resources": {"limits": {"cpu": "many"}}}}, "test.resources.limits[cpu]", "not a quantity"],
        [{"test": {"image": "dcgm", "resources": {"limits": {"cpu": -1}}}}, "test.resources.limits[cpu]", "negative"],
        [{"test": {"image": "dcgm", "resources": {"limits": {"a.b/gpu": "500m"}}}}, "test.resources.limits[a.b/gpu]", "whole"],
        [{"test": {"image": "dcgm", "resources": {"requests": {"a.b/gpu": 8}}}}, "test.resources.requests[a.b/gpu]", "equal its limit"],
        [{"test": {"image": "dcgm", "resources": {"requests": {"cpu": 2}, "limits": {"cpu": 1}}}}, "test.resources.requests[cpu]", "above its limit"],
        [{"test": {"image": "dcgm", "resources": {"claimTemplates": ["All GPUs"]}}}, "test.resources.claimTemplates[0]", "not a valid name"],
        [{"soak": "5"}, "soak", "not a duration"],
        [{"timeout": "-5m"}, "timeout", "greater than or equal to 0"],
    ]);
    assert_refused("spec.returnToService", |it| json!({"returnToService": it}), cases);
}

#[test]
fn bad_package_fields_are_refused_by_field() {
    assert_package_refused(json!([
        [{"name": "bb"}, "name", "Do not explicitly set the name"],
        [{"version": "latest"}, "version", "version string for aa is invalid"],
        [{"version": "1.0.0+build"}, "version", "set containerSHA"],
        [{"version": format!("1.0.0-{}", "a".repeat(95))}, "version", "the limit is 100"],
        [{"image": "a b"}, "image", "not an image repository"],
        [{"image": "example.com/a@sha256:00"}, "image", "contains an inline digest"],
        [{"image": "example.com/a:1.2.4"}, "image", "contains an inline tag"],
        [{"image": "example.com/a:"}, "image", "contains an inline tag"],
        [{"containerSHA": "sha256:00"}, "containerSHA", "64 lower-case hex"],
        [{"agentImageOverride": "a\nb"}, "agentImageOverride", "not an image reference"],
        [{"stageTimeout": "-1s"}, "stageTimeout", "stageTimeout must be greater than or equal to 0"],
        [{"gracefulShutdown": ""}, "gracefulShutdown", "not a duration"],
        [{"uninstall": {"apply": true}}, "uninstall", "uninstall.apply requires uninstall.enabled"],
        [{"interrupt": {"type": "service", "services": ["--all"]}}, "interrupt.services[0]", "systemd unit"],
        [{"env": [{"name": "A", "valueFrom": {"fileKeyRef": {"key": "a"}}}]}, "env[0].valueFrom", "exactly one of"],
        [{"env": [{"name": "A=B"}]}, "env[0].name", "not a valid variable name"],
        [{"env": [{"name": "A", "value": "x", "valueFrom": {}}]}, "env[0]", "mutually exclusive"],
    ]));
}

#[test]
fn config_keys_must_be_file_names_and_interrupts_must_match_one() {
    let reboot = json!({"type": "reboot"});
    assert_package_refused(json!([
        [{"configMap": {"../x": ""}}, "configMap", "not a valid file name"],
        [{"configMap": {"..": ""}}, "configMap", "not a valid file name"],
        [{"configMap": {"a": ""}, "configInterrupts": {"b": reboot}}, "configInterrupts[b]", "doesn't exist as a configmap"],
        [{"configMap": {"a": ""}, "configInterrupts": {"b*": reboot}}, "configInterrupts[b*]", "does not match any configMap keys"],
        [{"configMap": {"a": ""}, "configInterrupts": {"*[": reboot}}, "configInterrupts[*[]", "not a valid glob"],
    ]));
}

#[test]
fn resources_are_all_or_none_and_compared_by_value() {
    let with = |field: &str, value: &str| {
        let mut all = json!({"cpuRequest": "500m", "cpuLimit": 1, "memoryRequest": "1Gi", "memoryLimit": "1024Mi"});
        all[field] = value.into();
        json!({"resources": all})
    };
    assert!(check(with_package(with("cpuLimit", "0.5"))).is_valid());
    assert_package_refused(json!([
        [with("cpuLimit", "0"), "resources", "all of cpuRequest, cpuLimit, memoryRequest, memoryLimit must be set"],
        [with("cpuLimit", "499m"), "resources.cpuLimit", "must be >= cpuRequest"],
        [with("memoryLimit", "1G"), "resources.memoryLimit", "must be >= memoryRequest"],
        [with("cpuRequest", "-1"), "resources.cpuRequest", "all resource values must be positive"],
        [with("memoryLimit", "1GB"), "resources.memoryLimit", "not a quantity"],
    ]));
}

#[test]
fn checks_are_skipped_only_through_the_field_and_only_with_our_agent() {
    assert_package_refused(json!([
        [{"env": [{"name": "NODEWRIGHT_SKIP_CHECKS", "value": "apply"}]}, "env[0].name", "is reserved"],
        [{"skipChecks": ["uninstall"]}, "skipChecks[0]", "not one of apply, upgrade, config, post-interrupt"],
        [{"skipChecks": ["apply"], "agentImageOverride": "example.com/agent:1"}, "skipChecks", "agentImageOverride"],
    ]));
    let skipping = with_package(json!({"skipChecks": ["apply", "post-interrupt"]}));
    assert!(check(skipping.clone()).is_valid());
    let v1 = Context { agent_protocol: Protocol::V1, ..Context::default() };
    let report = validation::node_wright("a", &spec(skipping), &v1);
    assert_only(&report.faults, "spec.packages[aa].skipChecks", "AGENT_PROTOCOL=v1");
}

#[test]
fn dependencies_must_exist_at_their_version_and_form_no_cycle() {
    let needs = |name: &str, version: &str| package(json!({"dependsOn": {name: version}}));
    let plain = package(json!({}));
    let cases = json!([
        [{"aa": needs("bb", "1.2.3")}, "packages[aa].dependsOn[bb]", "graph is invalid: missing"],
        [{"aa": needs("bb", "2"), "bb": plain}, "packages[aa].dependsOn[bb]", "the spec has it at \"1.2.3\""],
        [{"aa": needs("bb", ""), "bb": plain}, "packages[aa].dependsOn[bb]", "DependsOn version is empty"],
        [{"aa": needs("aa", "1.2.3")}, "packages[aa].dependsOn", "cycle aa -> aa"],
        [
            {"aa": needs("bb", "1.2.3"), "bb": needs("cc", "1.2.3"), "cc": needs("dd", "1.2.3"), "dd": needs("bb", "1.2.3")},
            "packages[bb].dependsOn", "cycle bb -> cc -> dd -> bb",
        ],
        [{"a1": plain}, "packages[a1]", "package name [a1] is not valid"],
    ]);
    assert_refused("spec", |it| json!({"packages": it}), cases);
}

#[test]
fn what_is_past_a_limit_is_refused_with_the_limit() {
    let many =
        |count: usize, value: Value| (0..count).map(|i| (format!("p{i}a"), value.clone())).collect::<Map<_, _>>();
    assert!(check(json!({"packages": many(MAX_PACKAGES, package(json!({})))})).is_valid());
    let window = json!({"schedule": "0 2 * * *", "duration": "1h"});
    let cases = json!([
        [{"packages": many(MAX_PACKAGES + 1, package(json!({})))}, "packages", "the limit is 100"],
        [{"maintenanceWindows": vec![window; MAX_WINDOWS + 1]}, "maintenanceWindows", "the limit is 32"],
    ]);
    assert_refused("spec", |it| it, cases);
    assert_package_refused(json!([
        [{"configMap": many(MAX_CONFIG_FILES + 1, json!(""))}, "configMap", "the limit is 256"],
        [{"configMap": {"a": "x".repeat(MAX_CONFIG_BYTES)}}, "configMap", "the limit is 1048576"],
    ]));
    let named = |length| validation::node_wright(&"a".repeat(length), &spec(json!({})), &Context::default());
    assert!(named(50).is_valid());
    assert_only(&named(51).faults, "metadata.name", "the limit is 50");
}

#[test]
fn an_inline_tag_passes_if_it_is_the_version_and_warns_if_it_is_no_version() {
    for image in ["example.com/a:1.2.3", "example.com:5000/a"] {
        assert_eq!(check(with_package(json!({"image": image}))), Report::default());
    }
    let report = check(with_package(json!({"image": "example.com/a:latest"})));
    assert!(report.is_valid());
    assert_only(&report.warnings, "spec.packages[aa].image", "\"latest\" is ignored");
}

#[test]
fn settings_that_do_less_than_they_seem_to_draw_a_warning() {
    for (fields, path, words) in [
        (json!({"autoTaintNewNodes": true}), "spec.autoTaintNewNodes", "without runtimeRequired"),
        (json!({"interruptionBudget": {"count": 0}}), "spec.interruptionBudget", "one node at a time"),
        (json!({"returnToService": {"test": {"image": "dcgm"}}}), "spec.returnToService.test", "only after a drain"),
        (json!({"returnToService": {"soak": "5m", "timeout": "5m"}}), "spec.returnToService.timeout", "soak"),
        (with_package(json!({"env": [{"name": "COPY_RESOLV"}]})), "spec.packages[aa].env[0].name", "ignored"),
        (with_package(json!({"interrupt": {"type": "service"}})), "spec.packages[aa].interrupt.services", "is empty"),
    ] {
        let report = check(fields);
        assert!(report.is_valid());
        assert_only(&report.warnings, path, words);
    }
}

#[test]
fn every_fault_is_reported_and_the_summary_stays_short() {
    let packages: Map<_, _> = (0..30).map(|i| (format!("p{i}a"), package(json!({"version": "x"})))).collect();
    let report = check(json!({"priority": 0, "packages": packages}));
    assert_eq!(report.faults.len(), 31);
    assert!(report.summary().starts_with("spec.priority: must be at least 1, not 0; spec.packages[p0a].version: "));
    assert!(report.summary().ends_with("; and 11 more"));
}

proptest! {
    #[test]
    fn any_text_in_any_field_gives_a_printable_report(text in "(?s).{0,300}") {
        let fields = json!({
            "name": text, "version": text, "image": text, "containerSHA": text, "stageTimeout": text,
            "dependsOn": {&text: text}, "configMap": {&text: text}, "env": [{"name": text}],
            "configInterrupts": {format!("*{text}"): {"type": "service", "services": [text]}},
            "resources": {"cpuLimit": text},
        });
        let report = check(json!({
            "packages": {&text: fields}, "deploymentPolicy": text, "topologyKey": text,
            "nodeSelectors": {"matchExpressions": [{"key": text, "operator": text, "values": [text]}]},
            "additionalTolerations": [{"key": text, "operator": text, "effect": text}],
            "maintenanceWindows": [{"schedule": text, "duration": text, "timeZone": text}],
        }));
        prop_assert!(!report.is_valid() && !report.summary().contains(char::is_control));
    }
}
