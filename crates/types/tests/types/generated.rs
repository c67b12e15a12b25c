#[path = "../../examples/generate/files.rs"]
mod files;

use std::fs;

use nodewright_types::{crd, validation::Context};
use serde_json::Value;

use crate::support::{check_manifest, entries, read, repository};

#[test]
fn the_generated_files_are_current() {
    let files = files::all().unwrap();
    for (path, content) in &files {
        assert!(fs::read_to_string(repository(path)).unwrap() == *content, "{path} is stale: run `make generate`");
    }
    let mut found = vec![repository("config/crd/bases"), repository(files::chart::FOLDER)];
    while let Some(file) = found.pop() {
        assert!(!file.is_symlink(), "{} is a symbolic link", file.display());
        if file.is_dir() {
            found.extend(entries(&file));
        } else {
            assert!(files.iter().any(|(path, _)| file.ends_with(path)), "{} is not generated", file.display());
        }
    }
}

#[test]
fn the_crd_files_read_back_as_the_definitions() {
    let stored: Vec<_> = entries(&repository("config/crd/bases")).iter().flat_map(|file| read(file)).collect();
    assert!(crd::all().iter().all(|definition| stored.contains(definition)));
}

#[test]
fn both_groups_share_a_schema_and_only_the_legacy_one_is_deprecated() {
    let [rollout, policy, skyhook, legacy_policy] = crd::all().map(|it| it["spec"]["versions"][0].clone());
    for (current, legacy) in [(rollout, skyhook), (policy, legacy_policy)] {
        assert_eq!(current["schema"], legacy["schema"]);
        assert_eq!((&current["deprecated"], &legacy["deprecated"]), (&Value::Null, &Value::Bool(true)));
    }
}

#[test]
fn every_field_is_described_in_plain_words() {
    fn check(path: &str, schema: &Value) {
        for (name, field) in schema["properties"].as_object().into_iter().flatten() {
            let description = field["description"].as_str().unwrap_or_default();
            assert!(!description.is_empty() && !description.contains("[`"), "{path}.{name}: {description:?}");
            for inner in [field, &field["items"], &field["additionalProperties"]] {
                check(&format!("{path}.{name}"), inner);
            }
        }
    }
    for definition in crd::all() {
        for part in ["spec", "status"] {
            check(part, &definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"][part]);
        }
    }
}

#[test]
fn the_samples_are_valid_with_no_warning_and_no_unknown_field() {
    let manifests: Vec<_> = entries(&repository("config/samples")).iter().flat_map(|file| read(file)).collect();
    assert!(manifests.len() >= 5);
    for manifest in manifests {
        assert_eq!(check_manifest(&manifest, &Context::default()), Default::default(), "{}", manifest["metadata"]);
    }
}
