//! The chart's copies of files whose source is elsewhere. Flux drops symbolic links, so the chart has none.

use std::{fs, io, path::Path};

pub const FOLDER: &str = "charts/nodewright/config";

const FROM_CONFIG: [&str; 8] = [
    "prometheus/alerts.yaml",
    "prometheus/dashboard.json",
    "prometheus/service_monitor.yaml",
    "rbac/cluster_role.yaml",
    "rbac/leader_election_role.yaml",
    "rbac/metrics_reader_role.yaml",
    "rbac/role.yaml",
    "webhook/manifests.yaml",
];

/// Each copy's path in the repository, and its content. `generated` has the CRDs, which may not be on disk yet.
pub fn copies(generated: &[(String, String)]) -> io::Result<Vec<(String, String)>> {
    let mut files = Vec::new();
    for (path, content) in generated {
        if let Some(name) = path.strip_prefix("config/crd/bases/") {
            files.push((format!("{FOLDER}/crd/bases/{name}"), content.clone()));
        }
    }
    for path in FROM_CONFIG {
        files.push(copy(&format!("config/{path}"), path)?);
    }
    // A template cannot read values.yaml itself, and needs it to tell which keys the chart has.
    files.push(copy("charts/nodewright/values.yaml", "default-values.yaml")?);
    Ok(files)
}

fn copy(source: &str, name: &str) -> io::Result<(String, String)> {
    let content = fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(source))?;
    let notice = format!("# Generated from {source} by `make generate`. Do not edit.\n");
    Ok((format!("{FOLDER}/{name}"), if name.ends_with(".yaml") { notice + &content } else { content }))
}
