use serde_json::{Value, json};

use crate::support::{spec, with_package};

#[track_caller]
fn assert_pairs(same: bool, wrap: fn(Value) -> Value, pairs: Value) {
    for pair in pairs.as_array().unwrap() {
        assert_eq!(spec(wrap(pair[0].clone())).same_as(&spec(wrap(pair[1].clone()))), same, "{pair}");
    }
}

#[test]
fn spelling_and_written_out_defaults_do_not_change_a_spec() {
    let specs = json!([
        [{}, {"priority": 200, "sequencing": "node", "serial": false, "deploymentPolicy": ""}],
        [{}, {"nodeSelectors": {"matchLabels": {}}, "drainConfig": {"force": false, "timeout": "0s"}}],
        [{"additionalTolerations": [{"key": "a"}]}, {"additionalTolerations": [{"key": "a", "operator": "Equal"}]}],
    ]);
    assert_pairs(true, |it| it, specs);
    let packages = json!([
        [{}, {"name": "aa", "uninstall": {"enabled": false}, "resources": {"cpuLimit": "0"}}],
        [{"resources": {"memoryLimit": "1Gi", "cpuLimit": 1}}, {"resources": {"memoryLimit": "1024Mi", "cpuLimit": "1000m"}}],
        [{"gracefulShutdown": "90s"}, {"gracefulShutdown": "1m30s"}],
        [{"env": [{"name": "A"}]}, {"env": [{"name": "A", "value": ""}]}],
    ]);
    assert_pairs(true, with_package, packages);
}

#[test]
fn a_different_meaning_is_a_different_spec() {
    let specs = json!([
        [{}, {"drainConfig": {"force": true}}],
        [{}, {"drainConfig": {"gracePeriod": "0"}}],
        [{}, {"interruptionBudget": {"percent": 100}}],
        [{"drainConfig": {"timeout": "bad"}}, {"drainConfig": {"timeout": "worse"}}],
    ]);
    assert_pairs(false, |it| it, specs);
    let packages = json!([
        [{}, {"stageTimeout": "0"}],
        [{}, {"configMap": {"a": ""}}],
        [{"version": "1.2"}, {"version": "1.2.0"}],
        [{"resources": {"memoryLimit": "1Gi"}}, {"resources": {"memoryLimit": "1G"}}],
    ]);
    assert_pairs(false, with_package, packages);
}
