//! `validate`: the admission rules, without a cluster.

use std::{io, path::PathBuf, process::ExitCode};

use anyhow::{Result, ensure};
use clap::{Args, ValueHint};
use nodewright_types::validation::Fault;
use serde_json::{Value, json};

use crate::{
    arguments::Global,
    manifest::{Content, Files, Manifest, package_report, read_package_policy},
    output::say,
};

#[derive(Args)]
pub struct Validate {
    #[command(flatten)]
    files: Files,

    /// A Helm values file whose packagePolicy the packages must pass
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    package_policy: Option<PathBuf>,
}

pub fn run(global: &Global, command: &Validate) -> Result<ExitCode> {
    let policy = command.package_policy.as_deref().map(read_package_policy).transpose()?;
    let mut manifests = command.files.read()?;
    for manifest in &mut manifests {
        if let (Some(policy), Some(Content::Rollout(resource))) = (&policy, &manifest.content) {
            let report = package_report(policy.mode, policy.judge(None, Some(&resource.spec)), None);
            manifest.add_findings(report);
        }
    }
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
