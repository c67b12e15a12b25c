//! `validate`: the admission rules, without a cluster.

use std::{io, process::ExitCode};

use anyhow::{Result, ensure};
use nodewright_types::validation::Fault;
use serde_json::{Value, json};

use crate::{
    arguments::Global,
    manifest::{Files, Manifest},
    output::say,
};

pub fn run(global: &Global, files: &Files) -> Result<ExitCode> {
    let manifests = files.read()?;
    let invalid = manifests.iter().filter(|manifest| !manifest.report.is_valid()).count();
    let objects: Vec<_> = manifests.iter().map(to_json).collect();
    global
        .output
        .print(&json!({"valid": invalid == 0, "objects": objects}), || manifests.iter().try_for_each(print))?;
    ensure!(invalid == 0, "{invalid} of {} object(s) did not pass", manifests.len());
    Ok(ExitCode::SUCCESS)
}

fn print(manifest: &Manifest) -> io::Result<()> {
    findings(manifest).try_for_each(|finding| say!("{finding}"))?;
    if manifest.report.is_valid() { say!("{manifest} is valid") } else { Ok(()) }
}

/// One line for each error and each warning.
pub fn findings(manifest: &Manifest) -> impl Iterator<Item = String> {
    let errors = manifest.report.faults.iter().map(|fault| ("error", fault));
    let warnings = manifest.report.warnings.iter().map(|fault| ("warning", fault));
    errors.chain(warnings).map(move |(severity, fault)| match fault.path.as_str() {
        "" => format!("{manifest}: {severity}: {}", fault.message),
        _ => format!("{manifest}: {severity}: {fault}"),
    })
}

fn to_json(manifest: &Manifest) -> Value {
    let list = |faults: &[Fault]| -> Value {
        faults.iter().map(|fault| json!({"field": fault.path, "message": fault.message})).collect()
    };
    let mut object = json!(manifest.place);
    object["kind"] = json!(manifest.kind);
    object["name"] = json!(manifest.name);
    object["errors"] = list(&manifest.report.faults);
    object["warnings"] = list(&manifest.report.warnings);
    object
}
