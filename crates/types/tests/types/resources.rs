use jiff::SignedDuration;
use kube::Resource;
use nodewright_types::{
    DrainSettings, InterruptType, LegacyDeploymentPolicy, NodeWright, NodeWrightStatus, Package, Skyhook, Stage,
    Status, decode,
};
use serde_json::{Value, json};

use crate::support::{package, policy, spec};

fn decoded(fields: Value) -> Package {
    decode::from_value(package(fields)).unwrap()
}

#[test]
fn each_kind_has_its_groups_url() {
    assert_eq!(NodeWright::url_path(&(), None), "/apis/nodewright.nvidia.com/v1alpha1/nodewrights");
    assert_eq!(LegacyDeploymentPolicy::url_path(&(), None), "/apis/skyhook.nvidia.com/v1alpha1/deploymentpolicies");
}

#[test]
fn a_switch_is_on_only_when_its_own_groups_annotation_is_exactly_true() {
    let annotations = json!({"nodewright.nvidia.com/pause": "true", "nodewright.nvidia.com/disable": "True"});
    let object = json!({"metadata": {"annotations": annotations}});
    let current: NodeWright = decode::from_value(object.clone()).unwrap();
    assert!(current.is_paused() && !current.is_disabled());
    assert!(!decode::from_value::<Skyhook>(object).unwrap().is_paused());
}

#[test]
fn a_drain_by_default_keeps_unmanaged_pods_and_has_no_limit() {
    let defaults = DrainSettings {
        disable_eviction: false,
        delete_empty_dir_data: true,
        force: false,
        ignore_daemon_sets: true,
        timeout: None,
        grace_period_seconds: None,
    };
    assert_eq!(spec(json!({"drainConfig": {"force": null, "timeout": "0"}})).drain(), defaults);
    assert_eq!(spec(json!({"drainConfig": {"gracePeriod": "1001ms"}})).drain().grace_period_seconds, Some(2));
}

#[test]
fn batches_reset_by_the_specs_choice_then_the_policys() {
    let keeping = policy(json!({"default": {}, "resetBatchStateOnCompletion": false}));
    assert!(spec(json!({})).resets_batch_state(Some(&policy(json!({"default": {}})))));
    assert!(!spec(json!({})).resets_batch_state(Some(&keeping)));
    assert!(!spec(json!({})).resets_batch_state(None));
    assert!(spec(json!({"deploymentPolicyOptions": {}})).resets_batch_state(Some(&keeping)));
}

#[test]
fn a_stage_timeout_of_zero_is_no_limit_and_unset_is_the_default() {
    let hour = Some(SignedDuration::from_hours(1));
    assert_eq!(decoded(json!({})).stage_timeout(hour), hour);
    assert_eq!(decoded(json!({"stageTimeout": "0"})).stage_timeout(hour), None);
}

#[test]
fn the_image_to_pull_takes_its_tag_from_the_version() {
    let pulled = |fields| decoded(fields).image_reference();
    assert_eq!(pulled(json!({"image": "host:5000/a"})), "host:5000/a:1.2.3");
    assert_eq!(pulled(json!({"image": "host:5000/a:bogus"})), "host:5000/a:1.2.3");
    assert_eq!(pulled(json!({"image": "a:1.2.3", "containerSHA": "sha256:00"})), "a@sha256:00");
}

#[test]
fn a_changed_key_sets_off_its_own_interrupt_and_those_of_matching_globs() {
    let interrupts = json!({"*.conf": {"type": "noop"}, "grub.conf": {"type": "reboot"}, "b": {"type": "service"}});
    let package = decoded(json!({"configInterrupts": interrupts}));
    let types: Vec<_> = package.interrupts_for_key("grub.conf").map(|interrupt| interrupt.type_).collect();
    assert_eq!(types, [InterruptType::Noop, InterruptType::Reboot]);
}

#[test]
fn words_print_parse_and_serialize_alike() {
    for stage in Stage::ALL {
        assert_eq!((stage.to_string().parse(), json!(stage)), (Ok(stage), json!(stage.as_str())));
    }
    assert!("done".parse::<Status>().unwrap_err().to_string().starts_with("\"done\" is not one of complete, "));
    let status: NodeWrightStatus = decode::from_value(json!({"nodeStatus": {"a": "done"}})).unwrap();
    assert_eq!(status.node_status["a"], Status::Unknown);
}

#[test]
fn a_value_of_the_wrong_type_is_named_by_its_path() {
    let object = json!({"spec": {"packages": {"aa": {"image": "a", "version": 1.2}}}});
    let error = decode::from_value::<NodeWright>(object).unwrap_err().to_string();
    assert!(error.starts_with("spec.packages.aa.version: ") && error.contains("expected a string"), "{error}");
}

#[test]
fn a_file_saved_on_windows_reads_like_a_clean_one() {
    let clean = "# note\n---\na: |\n  one\n  two\n---\n---\nb: \"1.2\"\n";
    let expected = vec![json!({"a": "one\ntwo\n"}), json!({"b": "1.2"})];
    assert_eq!(decode::documents(clean), Ok(expected.clone()));
    assert_eq!(decode::documents(&format!("\u{feff}{}", clean.replace('\n', "\r\n"))), Ok(expected));
    assert!(decode::documents("a: 1\nb: [").unwrap_err().to_string().contains("line 2"));
}
