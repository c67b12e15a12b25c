use nodewright_types::{Growth, StrategySettings, validation};
use serde_json::{Value, json};

use crate::support::{assert_only, policy};

fn with_strategy(strategy: Value) -> Value {
    json!({"default": {"budget": {"count": 1}, "strategy": strategy}})
}

#[test]
fn a_budget_has_exactly_one_field_in_range() {
    for (budget, path, words) in [
        (json!(null), "spec.default.budget", "exactly one of percent or count must be set"),
        (json!({"count": 1, "percent": 1}), "spec.default.budget", "percent and count are mutually exclusive"),
        (json!({"percent": 0}), "spec.default.budget.percent", "from 1 to 100"),
        (json!({"count": 0}), "spec.default.budget.count", "at least 1"),
    ] {
        let spec = policy(json!({"default": {"budget": budget, "strategy": {"fixed": {}}}}));
        assert_only(&validation::policy(&spec).faults, path, words);
    }
}

#[test]
fn a_strategy_has_exactly_one_member_with_its_fields_in_range() {
    for (strategy, path, words) in [
        (json!(null), "", "exactly one of fixed, linear, or exponential"),
        (json!({"fixed": {}, "linear": {}}), "", "exactly one of fixed, linear, or exponential"),
        (json!({"fixed": {"safetyLimit": 101}}), ".fixed.safetyLimit", "from 1 to 100"),
        (json!({"linear": {"failureThreshold": 0}}), ".linear.failureThreshold", "at least 1"),
        (json!({"linear": {"delta": 0}}), ".linear.delta", "at least 1"),
        (json!({"exponential": {"growthFactor": 1}}), ".exponential.growthFactor", "at least 2"),
    ] {
        let report = validation::policy(&policy(with_strategy(strategy)));
        assert_only(&report.faults, &format!("spec.default.strategy{path}"), words);
    }
}

#[test]
fn compartments_need_their_own_name_and_selector() {
    let compartment = |name, zones| {
        let selector = json!({"matchExpressions": [{"key": "zone", "operator": "In", "values": zones}]});
        json!({"name": name, "selector": selector, "budget": {"count": 1}})
    };
    for (second, field, words) in [
        (compartment("__default__", json!(["c"])), "name", "is reserved"),
        (compartment("first", json!(["c"])), "name", "is not unique"),
        (compartment("second", json!([])), "selector", "has invalid selector"),
        (compartment("second", json!(["b", "a"])), "selector", "has identical selector"),
    ] {
        let mut spec = with_strategy(json!({"fixed": {}}));
        spec["compartments"] = json!([compartment("first", json!(["a", "b"])), second]);
        assert_only(&validation::policy(&policy(spec)).faults, &format!("spec.compartments[1].{field}"), words);
    }
}

#[test]
fn a_policy_in_use_cannot_be_deleted() {
    assert!(validation::policy_deletion("p", &[]).is_valid());
    let words = "cannot delete DeploymentPolicy \"p\": still referenced by a, b";
    assert_only(&validation::policy_deletion("p", &["a", "b"]).faults, "metadata.name", words);
}

#[test]
fn defaulting_fills_unset_fields_and_agrees_with_the_settings() {
    let written = policy(with_strategy(json!({"exponential": {"initialBatch": 3}})));
    let mut defaulted = written.clone();
    defaulted.apply_defaults();
    let fields = json!({"initialBatch": 3, "batchThreshold": 100, "safetyLimit": 50, "growthFactor": 2});
    assert_eq!(json!(defaulted), with_strategy(json!({"exponential": fields})));
    assert!(written.same_as(&defaulted));
    let growth = Growth::Exponential { factor: 2 };
    let settings =
        StrategySettings { growth, initial_batch: 3, batch_threshold: 100, failure_threshold: None, safety_limit: 50 };
    assert_eq!(written.default.strategy.unwrap().settings(), Some(settings));
}
