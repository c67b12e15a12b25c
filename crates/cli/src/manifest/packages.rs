//! The package policy, read from a values file and turned into findings.

use std::path::Path;

use anyhow::{Context, Result};
use nodewright_types::{
    decode,
    package_policy::{Mode, Objections, PackagePolicy},
    validation::{Fault, Report},
};
use serde_json::Value;

use super::read_text;

/// A file with no policy in force is an error, since checking against it could never fail.
pub fn read_package_policy(values: &Path) -> Result<PackagePolicy> {
    let read = || {
        let mut documents = decode::documents(&read_text(values)?)?.into_iter();
        let block = documents.find_map(|mut it| it.get_mut("packagePolicy").map(Value::take));
        PackagePolicy::from_block(block.context("it has no packagePolicy")?)?.context("packagePolicy is not enabled")
    };
    read().with_context(|| format!("cannot use the package policy in {}", values.display()))
}

/// For an unknown requester, what only some may do is a warning.
pub fn package_report(mode: Mode, mut objections: Objections, requester: Option<&str>) -> Report {
    let undecided = if requester.is_none() { objections.take_grantable() } else { Objections::default() };
    let fault = |message| Fault { path: "spec.packages".to_owned(), message };
    let mut report = Report::default();
    let findings = if mode == Mode::Deny { &mut report.faults } else { &mut report.warnings };
    findings.extend(objections.refusal(requester.unwrap_or("anyone")).map(fault));
    report.warnings.extend(undecided.refusal("a user with no grant").map(fault));
    report
}
