//! `package lint`: the agent's rules for a package's files, without a node.

use std::{collections::BTreeMap, path::PathBuf, process::ExitCode};

use anyhow::{Context, Result, ensure};
use clap::Args;
use nodewright_package::{FirstLine, Mode, Package, STEPS_FOLDER, Stage};
use nodewright_types::text;
use serde_json::json;

use crate::{arguments::Global, output::say};

#[derive(Args)]
pub struct Lint {
    /// The folder that becomes /skyhook-package in the image
    #[arg(value_name = "DIR", value_hint = clap::ValueHint::DirPath)]
    folder: PathBuf,
}

/// An error would stop the agent. A warning may be meant.
#[derive(Default)]
struct Findings {
    errors: Vec<String>,
    warnings: Vec<String>,
}

impl Lint {
    pub fn run(&self, global: &Global) -> Result<ExitCode> {
        let folder = self.folder.display();
        ensure!(self.folder.is_dir(), "{folder} is not a folder: name the one that holds config.json");
        let mut findings = Findings::default();
        if let Some(package) = findings.require(Package::load(&self.folder)) {
            findings.check(&package);
        }
        let Findings { errors, warnings } = &findings;
        global.output.print(&json!({"valid": errors.is_empty(), "errors": errors, "warnings": warnings}), || {
            errors.iter().try_for_each(|error| say!("{folder}: error: {error}"))?;
            warnings.iter().try_for_each(|warning| say!("{folder}: warning: {warning}"))?;
            if errors.is_empty() { say!("{folder} is valid") } else { Ok(()) }
        })?;
        ensure!(errors.is_empty(), "the package did not pass");
        Ok(ExitCode::SUCCESS)
    }
}

impl Findings {
    fn require<T>(&mut self, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.errors.push(format!("{error:#}"))).ok()
    }

    fn check(&mut self, package: &Package) {
        self.require(package.root_dir());
        let files: BTreeMap<_, _> = package.all_steps().map(|step| (&step.path, package.step_file(step))).collect();
        for (path, file) in files {
            let name = format!("{STEPS_FOLDER}/{path}");
            let Some(line) = self.require(FirstLine::read(&file).context(name.clone())) else { continue };
            self.require(line.require_unix_line_ending().context(name.clone()));
            if line.interpreter().is_none() && !line.is_binary() {
                self.warnings
                    .push(format!("{name}: it should start with #!, and starts with {}", text::quoted(&line.0)));
            }
        }
        if package.steps(Mode::Work(Stage::Upgrade)).is_empty() {
            self.warnings.push("there are no upgrade steps, so a new version runs only its config steps".to_owned());
        }
    }
}
