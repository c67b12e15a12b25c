//! A package's `config.json`, and the rules that it must meet before any step runs.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use nodewright_types::agent_protocol::PACKAGE_DIR;
use serde::Deserialize;

use crate::mode::{Mode, Stage};
use crate::paths::{is_file_name, resolve_within, stays_below};
use crate::tree::Tree;

pub const STEPS_FOLDER: &str = "skyhook_dir";
const CONFIG_FOLDER: &str = "configmaps";
const MAX_BYTES: usize = 1 << 20;

#[derive(Deserialize)]
pub struct Package {
    schema_version: String,
    #[serde(rename = "package_name")]
    pub name: String,
    #[serde(rename = "package_version")]
    pub version: String,
    expected_config_files: Vec<String>,
    modes: BTreeMap<Mode, Vec<Step>>,
    /// The copy folder, with its links resolved.
    #[serde(skip)]
    pub folder: PathBuf,
}

#[derive(Deserialize)]
pub struct Step {
    name: String,
    pub path: String,
    pub arguments: Vec<String>,
    pub returncodes: Vec<i64>,
    pub on_host: bool,
    /// The step is safe to repeat, so no flag holds it back.
    #[serde(rename = "idempotence")]
    pub always_runs: bool,
    pub upgrade_step: bool,
    #[serde(default)]
    pub env: BTreeMap<String, String>,
}

impl Package {
    pub fn load(copy: &Path) -> Result<Self> {
        let path = copy.join("config.json");
        ensure!(path.exists(), "the package has no config.json: its image must hold it at {PACKAGE_DIR}/config.json");
        let load = || -> Result<Self> {
            let package = Self { folder: fs::canonicalize(copy)?, ..parse(&path)? };
            package.validate()?;
            Ok(package)
        };
        load().context("invalid config.json")
    }

    pub fn steps(&self, mode: Mode) -> &[Step] {
        self.modes.get(&mode).map_or(&[], Vec::as_slice)
    }

    pub fn all_steps(&self) -> impl Iterator<Item = &Step> {
        self.modes.values().flatten()
    }

    /// What is laid over the host's `/`.
    pub fn root_dir(&self) -> Result<Tree> {
        Tree::list(&self.folder, &self.folder.join("root_dir"))
    }

    pub fn step_file(&self, step: &Step) -> PathBuf {
        self.folder.join(STEPS_FOLDER).join(&step.path)
    }

    pub fn require_config_files(&self) -> Result<()> {
        self.expected_config_files.iter().try_for_each(|name| {
            self.require_file(CONFIG_FOLDER, name)
                .with_context(|| format!("the package expects the key {name:?} in its configMap"))
        })
    }

    fn validate(&self) -> Result<()> {
        ensure!(self.schema_version == "v1", "schema_version must be \"v1\", not {:?}", self.schema_version);
        ensure!(is_file_name(&self.name), "package_name must be a plain file name, not {:?}", self.name);
        semver::Version::parse(&self.version)
            .with_context(|| format!("package_version must read like 1.2.3, not {:?}", self.version))?;
        for name in &self.expected_config_files {
            ensure!(stays_below(name), "expected_config_files: {name:?} is not a path inside {CONFIG_FOLDER}");
        }
        for (&mode, steps) in &self.modes {
            for (index, step) in steps.iter().enumerate() {
                self.validate_step(mode, step).with_context(|| format!("modes.{mode}[{index}]"))?;
            }
        }

        let has_work = |stage: &Stage| !self.steps(Mode::Work(*stage)).is_empty();
        ensure!(Stage::ALL.iter().any(has_work), "modes: there is no step other than checks");
        for stage in Stage::ALL.into_iter().filter(has_work) {
            ensure!(!self.steps(Mode::Check(stage)).is_empty(), "modes: {stage} has steps, so {stage}-check needs one");
        }
        Ok(())
    }

    fn validate_step(&self, mode: Mode, step: &Step) -> Result<()> {
        let is_name_part = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
        ensure!(
            !step.name.is_empty() && step.name.chars().all(is_name_part),
            "name must be made of letters, digits, '_', '-' and '.', not {:?}",
            step.name
        );
        ensure!(stays_below(&step.path), "path {:?} is not a path inside {STEPS_FOLDER}", step.path);
        self.require_file(STEPS_FOLDER, &step.path)?;
        ensure!(!step.returncodes.is_empty(), "returncodes needs at least one code");
        if step.upgrade_step {
            ensure!(mode.stage() == Stage::Upgrade, "upgrade_step is only for upgrade and upgrade-check");
            ensure!(step.arguments.is_empty(), "an upgrade_step takes no arguments: it is given the two versions");
        }
        for name in step.env.keys() {
            ensure!(!name.is_empty() && !name.contains('='), "env: {name:?} cannot name a variable");
        }
        let mut texts = step.arguments.iter().chain(step.env.keys()).chain(step.env.values());
        ensure!(!texts.any(|text| text.contains('\0')), "arguments and env cannot hold a NUL character");
        Ok(())
    }

    fn require_file(&self, folder: &str, name: &str) -> Result<()> {
        let path = resolve_within(&self.folder, &self.folder.join(folder).join(name))?;
        ensure!(path.is_file(), "{folder}/{name} is not a regular file");
        Ok(())
    }
}

fn parse(path: &Path) -> Result<Package> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(bytes.len() <= MAX_BYTES, "it is larger than 1 MiB");
    let text = str::from_utf8(&bytes).context("it is not UTF-8")?;
    let mut json = serde_json::Deserializer::from_str(text.trim_start_matches('\u{feff}'));
    let package = serde_path_to_error::deserialize(&mut json)?;
    json.end()?;
    Ok(package)
}
