use proptest::prelude::*;
use serde_json::{Value, json};

use crate::host::{Host, state, step, step_with};

#[track_caller]
fn assert_untouched(host: &Host) {
    assert!(host.trace().is_empty() && !host.has("/laid-over") && !host.has(&state("flags")));
}

fn package_with_overlay(host: &Host) -> Value {
    host.write(&host.in_copy("root_dir/laid-over"), "");
    host.full_package()
}

#[test]
fn a_bad_config_is_named_before_anything_runs() {
    let host = Host::new();
    let good = package_with_overlay(&host);
    host.write("/outside.sh", "#!/bin/sh\n");
    host.link(&host.in_copy("skyhook_dir/escape.sh"), "/outside.sh");
    host.script("folder/a.sh", "");
    let upgrade_step = step_with("apply.sh", json!({"upgrade_step": true, "arguments": ["x"]}));

    for (pointer, value, cause) in [
        ("/schema_version", json!("v2"), "schema_version must be \"v1\", not \"v2\""),
        ("/package_name", json!("../etc"), "package_name must be a plain file name"),
        ("/package_name", json!(".."), "package_name must be a plain file name"),
        ("/package_version", json!("v1.2.3"), "package_version must read like 1.2.3, not \"v1.2.3\""),
        ("/expected_config_files", json!(["../config.json"]), "\"../config.json\" is not a path inside configmaps"),
        ("/modes", json!({"aply": []}), "unknown mode \"aply\""),
        ("/modes", json!({"apply-check": [step("apply.sh")]}), "there is no step other than checks"),
        ("/modes/config-check", json!([]), "config has steps, so config-check needs one"),
        ("/modes/config/0", json!({"name": "a"}), "modes.config[0]: missing field `path`"),
        ("/modes/config/0/name", json!("a b"), "modes.config[0]: name must be made of"),
        ("/modes/config/0/path", json!("../config.json"), "path \"../config.json\" is not a path inside skyhook_dir"),
        ("/modes/config/0/path", json!("/outside.sh"), "path \"/outside.sh\" is not a path inside skyhook_dir"),
        ("/modes/config/0/path", json!("escape.sh"), "skyhook_dir/escape.sh is a link that leaves the package"),
        (
            "/modes/config/0/path",
            json!("missing.sh"),
            "skyhook_dir/missing.sh in the package, which is /skyhook-package",
        ),
        ("/modes/config/0/path", json!("folder"), "skyhook_dir/folder is not a regular file"),
        ("/modes/config/0/returncodes", json!([]), "returncodes needs at least one code"),
        ("/modes/config/0/arguments", json!([1]), "modes.config[0].arguments[0]: invalid type"),
        ("/modes/config/0/arguments", json!(["\0"]), "cannot hold a NUL"),
        ("/modes/config/0/on_host", json!("true"), "modes.config[0].on_host: invalid type"),
        ("/modes/config/0/upgrade_step", json!(true), "upgrade_step is only for upgrade"),
        ("/modes/upgrade/0", upgrade_step, "an upgrade_step takes no arguments"),
        ("/modes/config/0", step_with("apply.sh", json!({"env": {"A=B": ""}})), "\"A=B\" cannot name a variable"),
    ] {
        let mut config = good.clone();
        *config.pointer_mut(pointer).unwrap() = value;
        host.write_config(&config);
        host.run("apply").fails_with("invalid config.json").fails_with(cause);
        assert_untouched(&host);
    }
    for (text, cause) in [
        (b"{\n\"modes\": {},}".to_vec(), "line 2"),
        (format!("{good} {{}}").into_bytes(), "trailing characters"),
        (b"\xff\xfe{\0".to_vec(), "not UTF-8"),
        (vec![b' '; 2 << 20], "larger than 1 MiB"),
    ] {
        host.write(&host.in_copy("config.json"), text);
        host.run("apply").fails_with(cause);
        assert_untouched(&host);
    }
}

#[test]
fn a_config_saved_on_windows_with_extra_keys_runs() {
    let host = Host::new();
    let mut config = host.applying([step_with("./a.sh", json!({"requires_interrupt": true, "note": 1}))]);
    config["root_dir"] = json!("/");
    host.write(&host.in_copy("config.json"), format!("\u{feff}{config:#}\n").replace('\n', "\r\n"));
    host.run("apply").passes();
    assert_eq!(host.trace(), ["./a.sh", "check.sh"]);
}

#[test]
fn expected_config_files_are_required_except_to_uninstall() {
    let host = Host::new();
    let mut config = package_with_overlay(&host);
    config["expected_config_files"] = json!(["accelerator"]);
    host.write_config(&config);
    host.run("apply").fails_with("the package expects the key \"accelerator\" in its configMap");
    assert_untouched(&host);

    host.run("uninstall").passes();
    assert!(!host.has("/laid-over"));
    host.write(&host.in_copy("configmaps/accelerator"), "h100");
    host.run("apply").passes();
    assert_eq!(host.list(&host.in_copy("configmaps")), ["accelerator"]);
}

fn pointers(value: &Value, at: String) -> Vec<String> {
    let children: Vec<(String, &Value)> = match value {
        Value::Object(map) => map.iter().map(|(key, child)| (key.clone(), child)).collect(),
        Value::Array(items) => items.iter().enumerate().map(|(index, child)| (index.to_string(), child)).collect(),
        _ => Vec::new(),
    };
    let below = children.into_iter().flat_map(|(key, child)| pointers(child, format!("{at}/{key}")));
    below.chain([at.clone()]).collect()
}

pub fn any_json() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        "(?s).{0,12}|.{300}|(\\.\\.|/|\\.|a\\.sh){1,4}".prop_map(Value::from),
    ];
    leaf.prop_recursive(2, 6, 3, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            prop::collection::vec(("\\PC{0,6}", inner), 0..3).prop_map(Value::from_iter),
        ]
    })
}

/// Runs `check` on generated values, without the file of past failures that proptest would look for.
pub fn for_all<T: std::fmt::Debug>(values: impl Strategy<Value = T>, check: impl Fn(T)) {
    let config = ProptestConfig { failure_persistence: None, ..ProptestConfig::default() };
    let checked = proptest::test_runner::TestRunner::new(config).run(&values, |value| {
        check(value);
        Ok(())
    });
    checked.unwrap();
}

#[test]
fn any_value_anywhere_in_a_config_runs_or_is_refused_with_a_cause() {
    let host = Host::new();
    let good = host.applying([step_with("a.sh", json!({"arguments": ["x"], "env": {"A": "b"}, "idempotence": true}))]);
    host.run("apply").passes();
    host.trace();
    let top_level = host.list("/");

    for_all((prop::sample::select(pointers(&good, String::new())), any_json()), |(pointer, value)| {
        let mut config = good.clone();
        *config.pointer_mut(&pointer).unwrap() = value;
        host.write_config(&config);
        // A step off the host would trace to this machine's own root.
        if config["modes"].to_string().contains("\"on_host\":false") {
            return;
        }
        let (outcome, trace) = (host.run("apply"), host.trace());
        assert!(matches!(outcome.code, Some(0 | 1)), "{outcome:#?}");
        assert_eq!(outcome.code == Some(1), !outcome.message.is_empty());
        assert!(outcome.message.len() < 900 && !outcome.message.contains(char::is_control));
        assert!(!outcome.message.starts_with("invalid config.json") || trace.is_empty());
        assert_eq!(host.list("/"), top_level);
    });
}

#[test]
fn a_config_cut_short_is_refused() {
    let host = Host::new();
    let text = package_with_overlay(&host).to_string();
    for_all(0..text.len(), |length| {
        host.write(&host.in_copy("config.json"), &text[..length]);
        host.run("apply").fails_with("invalid config.json");
        assert_untouched(&host);
    });
}

#[test]
fn files_in_the_wrong_folder_of_the_image_are_told_the_right_one() {
    let host = Host::new();
    host.write(&host.in_copy("node-metadata/labels.json"), "{}");
    host.run("apply").fails_with("its image must hold it at /skyhook-package/config.json");
}
