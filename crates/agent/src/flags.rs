//! Flags: the host's record that a step has run.
//!
//! A step has two flag names, one from each of NVIDIA's agents. Either is accepted and both are written, so a node can
//! move between agents in both directions. Neither name holds the stage or the NodeWright's name for the package, so
//! the flag lists those on `ran:` lines. A flag with no such line is another agent's, and counts for them all.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use nodewright_package::{Package, Stage, Step};
use serde::Serialize;
use sha2::{Digest, Sha256};

use crate::settings::Settings;
use crate::{files, python};

const RAN: &str = "ran: ";
const MAX_FILE_NAME: usize = 255;

pub struct Flags<'a> {
    pub folder: PathBuf,
    /// The NodeWright's name for the package. Two of its packages can share an image, and so their flags.
    owner: &'a str,
}

enum Record {
    Absent,
    ByAnotherAgent,
    Ran(BTreeSet<String>),
}

impl<'a> Flags<'a> {
    pub fn new(settings: &'a Settings, package: &Package) -> Self {
        let folder = settings.state_dir.join("flags").join(&package.name).join(&package.version);
        Self { folder, owner: &settings.resource.package }
    }

    pub fn is_set(&self, step: &Step, stage: Stage) -> Result<bool> {
        Ok(match self.read(step)? {
            Record::Absent => false,
            Record::ByAnotherAgent => true,
            Record::Ran(runs) => runs.contains(&self.run(stage)),
        })
    }

    pub fn set(&self, step: &Step, stage: Stage) -> Result<()> {
        let runs = match self.read(step)? {
            Record::Absent => BTreeSet::from([self.run(stage)]),
            Record::ByAnotherAgent => BTreeSet::new(),
            Record::Ran(runs) => runs.into_iter().chain([self.run(stage)]).collect(),
        };
        self.write(step, &runs)
    }

    /// Forgets that this package ran the step.
    pub fn clear(&self, step: &Step) -> Result<()> {
        if let Record::Ran(mut runs) = self.read(step)? {
            runs.retain(|run| Stage::ALL.into_iter().all(|stage| *run != self.run(stage)));
            if !runs.is_empty() {
                return self.write(step, &runs);
            }
        }
        self.paths(step)?.iter().try_for_each(|path| files::remove(path))
    }

    fn run(&self, stage: Stage) -> String {
        format!("{} {stage}", self.owner)
    }

    fn read(&self, step: &Step) -> Result<Record> {
        for path in self.paths(step)? {
            if let Some(text) = files::read(&path)? {
                let runs: BTreeSet<_> =
                    text.lines().filter_map(|line| line.strip_prefix(RAN)).map(Into::into).collect();
                return Ok(if runs.is_empty() { Record::ByAnotherAgent } else { Record::Ran(runs) });
            }
        }
        Ok(Record::Absent)
    }

    fn write(&self, step: &Step, runs: &BTreeSet<String>) -> Result<()> {
        let runs: String = runs.iter().map(|run| format!("\n{RAN}{run}")).collect();
        let always_runs = python::boolean(step.always_runs);
        let text = format!("last_run: {}\nstep_always_runs: {always_runs}{runs}", Timestamp::now());
        self.paths(step)?.iter().try_for_each(|path| files::write(path, &text))
    }

    /// Long arguments make an encoded name that no file can have, and that no agent can have written.
    fn paths(&self, step: &Step) -> Result<Vec<PathBuf>> {
        let fits = |name: &String| name.len() < 2048 && name.split('/').all(|part| part.len() <= MAX_FILE_NAME);
        let encoded = Some(encoded_name(step)).filter(fits);
        Ok([hashed_name(step)?].into_iter().chain(encoded).map(|name| self.folder.join(name)).collect())
    }
}

/// The Python agent's name.
fn encoded_name(step: &Step) -> String {
    let call = format!("{}_{}", python::strings(&step.arguments), python::integers(&step.returncodes));
    format!("{}_{}", step.path, BASE64_STANDARD.encode(call))
}

/// The Go agent's name.
fn hashed_name(step: &Step) -> Result<String> {
    #[derive(Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Identity<'a> {
        path: &'a str,
        arguments: &'a [String],
        return_codes: &'a [i64],
        env: &'a BTreeMap<String, String>,
        on_host: bool,
    }

    let Step { path, arguments, returncodes, env, on_host, .. } = step;
    let mut json =
        serde_json::to_string(&Identity { path, arguments, return_codes: returncodes, env, on_host: *on_host })?;
    for escaped_by_go in ['<', '>', '&', '\u{2028}', '\u{2029}'] {
        json = json.replace(escaped_by_go, &format!("\\u{:04x}", u32::from(escaped_by_go)));
    }
    let file_name = Path::new(path).file_name().unwrap_or_default();
    Ok(format!("{}-{}.flag", file_name.display(), hex::encode(Sha256::digest(json))))
}
