//! The manifests of the Go operator's own end-to-end suites, which `NODEWRIGHT_CORPUS` names.

use std::path::{Path, PathBuf};

use k8s_tests::api::items;
use k8s_tests::fixtures::read_objects;
use k8s_tests::paths::entries;
use k8s_tests::prelude::*;

fn is_meant_to_be_refused(file: &Path) -> bool {
    let name = file.file_stem().unwrap().to_str().unwrap();
    name.starts_with("invalid-") || name.ends_with("-without-enabled") || name.ends_with("-missing-policy")
}

/// A suite's valid objects of one kind, each with its file.
fn objects(suite: &Path, kind: &str) -> Vec<(PathBuf, Value)> {
    let files = entries(suite).into_iter().filter(|file| !is_meant_to_be_refused(file));
    let all = files.flat_map(|file| read_objects(&file).into_iter().map(move |object| (file.clone(), object)));
    all.filter(|(_, object)| object["kind"] == kind).collect()
}

/// The paths at which `kept` lacks something of `sent`. It may have more, from defaults.
fn losses(path: &str, sent: &Value, kept: &Value) -> Vec<String> {
    match sent {
        Value::Null => Vec::new(),
        Value::Object(fields) if kept.is_object() => {
            fields.iter().flat_map(|(name, field)| losses(&format!("{path}.{name}"), field, &kept[name])).collect()
        }
        Value::Array(members) if members.len() == items(kept).len() => {
            members.iter().zip(items(kept)).flat_map(|(sent, kept)| losses(&format!("{path}[]"), sent, kept)).collect()
        }
        _ if sent == kept => Vec::new(),
        _ => vec![format!("{path}: {sent} became {kept}")],
    }
}

#[test]
#[ignore = "needs NODEWRIGHT_CORPUS"]
fn every_valid_manifest_is_accepted_in_both_groups_with_nothing_pruned() {
    let cluster = Cluster::start();
    cluster.operator().webhooks().start();
    let (mut checked, mut problems) = (0, Vec::new());
    for suite in entries(&corpus().join("manifests")) {
        for (kinds, kind) in [([POLICY, LEGACY_POLICY], "DeploymentPolicy"), ([NODEWRIGHT, SKYHOOK], "Skyhook")] {
            for (file, legacy) in objects(&suite, kind) {
                for (target, object) in kinds.into_iter().zip([renamed(&legacy), legacy]) {
                    // Policies are stored, since resources name them.
                    let options = if kind == "Skyhook" { "?dryRun=All" } else { "" };
                    let reply = cluster.request(Method::POST, &format!("{}{options}", target.all()), Some(&object));
                    let found = if reply.is_ok() { losses("", &object, &reply.body) } else { vec![reply.refusal()] };
                    problems
                        .extend(found.iter().map(|it| format!("{} in {}: {it}", file.display(), target.api_version)));
                    checked += 1;
                }
            }
        }
    }
    println!("checked {checked} objects");
    assert!(checked > 0 && problems.is_empty(), "{}", problems.join("\n"));
}
