//! The Go operator's manifests, CRDs and stored objects, from the folder that `NODEWRIGHT_CORPUS` names.

use std::{env, path::PathBuf};

use nodewright_types::{NodeState, Skyhook, crd, keys::NodeKey, validation::Context};
use serde_json::Value;

use crate::support::{check_manifest, entries, read, round_trip};

fn corpus(folder: &str) -> Vec<PathBuf> {
    let root = env::var_os("NODEWRIGHT_CORPUS").unwrap_or_else(|| panic!("NODEWRIGHT_CORPUS is not set"));
    entries(&PathBuf::from(root).join(folder))
}

fn renamed(legacy: &Value) -> Value {
    let mut object = legacy.clone();
    object["apiVersion"] = "nodewright.nvidia.com/v1alpha1".into();
    if object["kind"] == "Skyhook" {
        object["kind"] = "NodeWright".into();
    }
    object
}

#[test]
#[ignore = "needs NODEWRIGHT_CORPUS"]
fn manifests_pass_in_both_groups_but_for_the_four_invalid_ones() {
    const REFUSED: [(&str, &str); 4] = [
        ("invalid-deploymentpolicy.yaml", "is not unique"),
        ("invalid-skyhook.yaml", "graph is invalid: missing"),
        ("skyhook-apply-without-enabled.yaml", "uninstall.apply requires uninstall.enabled"),
        ("skyhook-missing-policy.yaml", "deploymentPolicy \"non-existent-policy\" not found"),
    ];
    let suites = corpus("manifests");
    let files = suites.iter().flat_map(|suite| entries(suite));
    let manifests: Vec<_> = files.flat_map(|file| read(&file).into_iter().map(move |it| (file.clone(), it))).collect();
    let is_policy = |name: &Value| {
        manifests.iter().any(|(_, it)| it["kind"] == "DeploymentPolicy" && it["metadata"]["name"] == *name)
    };
    let (mut accepted, mut refused) = (0, 0);
    for (file, legacy) in &manifests {
        let context = Context { policy_missing: !is_policy(&legacy["spec"]["deploymentPolicy"]), ..Context::default() };
        for manifest in [legacy, &renamed(legacy)] {
            let report = check_manifest(manifest, &context);
            if let Some((_, words)) = REFUSED.iter().find(|(name, _)| file.ends_with(name)) {
                assert!(report.summary().contains(words), "{}: {report:?}", file.display());
                refused += 1;
            } else {
                assert!(report.is_valid(), "{}: {}", file.display(), report.summary());
                accepted += 1;
            }
        }
    }
    println!("{accepted} accepted, {refused} refused");
    assert!(accepted > 0 && refused == 2 * REFUSED.len());
}

/// Notes each way in which our schema would refuse or prune what theirs keeps.
fn compare(path: &str, theirs: &Value, ours: &Value, differences: &mut Vec<String>) {
    let list = |schema: &Value, key: &str| schema[key].as_array().cloned().unwrap_or_default();
    let mut differs = |what: &str, it_does: bool| differences.extend(it_does.then(|| format!("{path}: {what}")));
    for key in ["type", "x-kubernetes-int-or-string", "x-kubernetes-list-map-keys"] {
        differs(key, theirs[key] != ours[key]);
    }
    // A lower minimum refuses nothing that theirs accepts.
    let minimum = |schema: &Value| schema["minimum"].as_f64();
    differs("minimum", minimum(ours) > minimum(theirs));
    for key in ["maximum", "minLength", "maxLength"] {
        differs(key, !ours[key].is_null() && theirs[key].as_f64() != ours[key].as_f64());
    }
    differs("nullable", theirs["nullable"] == true && ours["nullable"] != true);
    differs("default", !theirs["default"].is_null() && theirs["default"] != ours["default"]);
    let (their_words, our_words) = (list(theirs, "enum"), list(ours, "enum"));
    let has_their_words = !their_words.is_empty() && their_words.iter().all(|word| our_words.contains(word));
    differs("enum", !our_words.is_empty() && !has_their_words);
    differs("required", !list(ours, "required").iter().all(|name| list(theirs, "required").contains(name)));
    for (name, field) in theirs["properties"].as_object().into_iter().flatten() {
        compare(&format!("{path}.{name}"), field, &ours["properties"][name], differences);
    }
    for key in ["items", "additionalProperties"].into_iter().filter(|key| theirs[key].is_object()) {
        compare(&format!("{path}.*"), &theirs[key], &ours[key], differences);
    }
}

#[test]
#[ignore = "needs NODEWRIGHT_CORPUS"]
fn our_schemas_keep_every_field_of_the_go_operators() {
    let files = corpus("crds-v0.15");
    let schema = |definition: &Value| definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"].clone();
    let mut differences = Vec::new();
    for theirs in files.iter().flat_map(|file| read(file)) {
        let ours = crd::all().into_iter().find(|ours| ours["metadata"]["name"] == theirs["metadata"]["name"]).unwrap();
        assert_eq!(ours["spec"]["names"], theirs["spec"]["names"]);
        compare("", &schema(&theirs), &schema(&ours), &mut differences);
    }
    assert!(!files.is_empty() && differences.is_empty(), "{differences:#?}");
}

#[test]
#[ignore = "needs NODEWRIGHT_CORPUS"]
fn what_the_go_operator_stored_reads_and_writes_back_unchanged() {
    let files = corpus("takeover-v0.15");
    let documents = files.iter().flat_map(|file| read(file));
    let (mut skyhooks, mut states) = (0, 0);
    for object in documents.flat_map(|it| it["items"].as_array().cloned().unwrap_or_else(|| vec![it.clone()])) {
        if object["kind"] == "Skyhook" {
            assert!(round_trip::<Skyhook>(&object).status.is_some());
            skyhooks += 1;
        }
        for (key, value) in object["metadata"]["annotations"].as_object().into_iter().flatten() {
            if let Some((_, NodeKey::NodeState, _)) = NodeKey::parse(key) {
                assert_eq!(NodeState::parse(value.as_str().unwrap()).unwrap().to_json(), *value);
                states += 1;
            }
        }
    }
    assert!(skyhooks > 0 && states > 0);
}
