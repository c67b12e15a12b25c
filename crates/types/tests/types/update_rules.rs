use nodewright_types::validation::{self, Context, Report};
use serde_json::{Value, json};

use crate::support::{assert_only, package, spec, with_package};

/// Checks an edit while `aa` at 2.0.0 is, or is not, on a node.
fn edit(old: &Value, new: &Value, installed: bool) -> Report {
    let is_on_a_node = |name: &str, version: &str| installed && (name, version) == ("aa", "2.0.0");
    validation::node_wright_update("a", &spec(old.clone()), &spec(new.clone()), &Context::default(), is_on_a_node)
}

fn removable(version: &str, apply: bool) -> Value {
    with_package(json!({"version": version, "uninstall": {"enabled": true, "apply": apply}}))
}

#[test]
fn a_package_that_can_be_uninstalled_leaves_the_spec_only_once_no_node_has_it() {
    let (old, empty) = (removable("2.0.0", false), json!({}));
    assert_only(&edit(&old, &empty, true).faults, "spec.packages[aa]", "uninstall.enabled=true");
    assert!(edit(&old, &empty, false).is_valid());
    assert!(edit(&with_package(json!({"version": "2.0.0"})), &empty, true).is_valid());
}

#[test]
fn a_downgrade_is_refused_only_while_it_would_uninstall_the_wrong_version() {
    let (lower, path) = (removable("1.10.0", false), "spec.packages[aa].version");
    let uninstalling = removable("1.10.0", true);
    assert_eq!(edit(&removable("2.0.0", false), &lower, true), Report::default());
    assert_eq!(edit(&removable("2.0.0", true), &lower, true), Report::default());
    assert_only(&edit(&removable("2.0.0", true), &uninstalling, true).faults, path, "uninstall has not yet completed");
    assert_eq!(edit(&removable("2.0.0", true), &uninstalling, false), Report::default());
    assert!(edit(&removable("2.0.0", false), &removable("10.0.0", false), true).is_valid());
    assert!(edit(&with_package(json!({"version": "2.0.0"})), &lower, true).is_valid());
}

#[test]
fn a_downgrade_keeps_the_interrupt_that_the_higher_version_is_uninstalled_with() {
    let with_interrupt = |version, type_| {
        with_package(json!({"version": version, "uninstall": {"enabled": true}, "interrupt": {"type": type_}}))
    };
    let higher = with_interrupt("2.0.0", "reboot");
    for lower in [removable("1.0.0", false), with_interrupt("1.0.0", "noop")] {
        assert_only(&edit(&higher, &lower, true).faults, "spec.packages[aa].interrupt", "keep its interrupt");
        assert!(edit(&higher, &lower, false).is_valid());
    }
    let fixed = with_package(json!({"version": "2.0.0", "interrupt": {"type": "reboot"}}));
    assert!(!edit(&fixed, &removable("1.0.0", false), true).is_valid());
    assert!(edit(&higher, &with_interrupt("1.0.0", "reboot"), true).is_valid());
    assert!(edit(&higher, &with_package(json!({"version": "1.0.0"})), true).is_valid());
}

#[test]
fn cancelling_an_uninstall_warns() {
    let report = edit(&removable("2.0.0", true), &removable("2.0.0", false), true);
    assert!(report.is_valid());
    assert_only(&report.warnings, "spec.packages[aa].uninstall", "uninstall cancelled");
}

#[test]
fn nodes_are_read_only_when_a_rule_depends_on_them() {
    let needs = |old, new| validation::needs_node_state(&spec(old), &spec(new));
    assert!(needs(removable("2.0.0", false), json!({})));
    assert!(needs(removable("2.0.0", true), removable("1.0.0", true)));
    assert!(!needs(removable("2.0.0", false), removable("3.0.0", true)));
}

#[test]
fn a_stored_invalid_spec_blocks_spec_edits_but_not_metadata_edits() {
    let stored = json!({"topologyKey": "a b"});
    let unchanged = edit(&stored, &json!({"topologyKey": "a b", "priority": 200}), false);
    assert!(unchanged.is_valid());
    assert_only(&unchanged.warnings, "spec.topologyKey", "label key");
    assert_only(&edit(&stored, &json!({"topologyKey": "a b", "priority": 1}), false).faults, "spec.topologyKey", "");
}

#[test]
fn a_stored_cycle_is_tolerated_until_the_packages_change() {
    let cyclic = |image| json!({"aa": package(json!({"image": image, "dependsOn": {"aa": "1.2.3"}}))});
    let old = json!({"packages": cyclic("one")});
    assert!(edit(&old, &json!({"packages": cyclic("one"), "priority": 1}), false).is_valid());
    assert_only(&edit(&old, &json!({"packages": cyclic("two")}), false).faults, "spec.packages[aa].dependsOn", "cycle");
}
