//! What the environment tells the agent.

use std::path::PathBuf;
use std::{env, fmt};

use anyhow::{Context, Result, bail, ensure};
use nodewright_package::{Stage, is_file_name};
use nodewright_types::agent_protocol::env::{
    ALWAYS_RUN_STEP, BOOT_ID, COPY_RESOLV, DATA_DIR, LOG_DIR, RESOURCE_ID, ROOT_DIR, SKIP_CHECKS, WRITE_LOGS,
};
use nodewright_types::agent_protocol::{PACKAGE_DIR, parse_skip_checks};

use crate::python;

pub struct Settings {
    pub resource: Resource,
    /// The host folder for flags, history and interrupt markers.
    pub state_dir: PathBuf,
    pub log_dir: PathBuf,
    /// The container folder that fills a missing copy folder.
    pub data_dir: PathBuf,
    pub copy_resolver: bool,
    pub always_run: bool,
    pub write_logs: bool,
    pub skipped_checks: Vec<Stage>,
    /// The boot that the operator wants a reboot to end.
    pub boot_to_end: Option<String>,
}

/// The package as the NodeWright names it, which may differ from the name in its `config.json`.
pub struct Resource {
    pub id: String,
    pub package: String,
    pub version: String,
}

impl Resource {
    /// The number that ends the ID's first part.
    pub fn run(&self) -> Option<u64> {
        self.id.split('_').next()?.rsplit('-').next()?.parse().ok()
    }
}

impl Settings {
    pub fn from_env() -> Result<Self> {
        Ok(Self {
            resource: resource()?,
            state_dir: folder(ROOT_DIR, "/etc/skyhook")?,
            log_dir: folder(LOG_DIR, "/var/log/skyhook")?,
            data_dir: folder(DATA_DIR, PACKAGE_DIR)?,
            copy_resolver: switch(COPY_RESOLV, true),
            always_run: switch(ALWAYS_RUN_STEP, false),
            write_logs: switch(WRITE_LOGS, true),
            skipped_checks: skipped_checks().with_context(|| format!("invalid {SKIP_CHECKS}"))?,
            boot_to_end: env::var(BOOT_ID).ok().filter(|id| !id.is_empty()),
        })
    }
}

fn resource() -> Result<Resource> {
    let id = env::var(RESOURCE_ID).with_context(|| format!("{RESOURCE_ID} is required"))?;
    match id.split('_').collect::<Vec<_>>()[..] {
        [run, package, version] if [run, package, version].into_iter().all(is_file_name) => {
            Ok(Resource { package: package.to_owned(), version: version.to_owned(), id })
        }
        _ => bail!("{RESOURCE_ID} must read <run>_<package>_<version>, not {id:?}"),
    }
}

fn folder(name: &str, default: &str) -> Result<PathBuf> {
    let path = PathBuf::from(env::var_os(name).unwrap_or_else(|| default.into()));
    ensure!(path.is_absolute(), "{name} must be an absolute path, not {path:?}");
    Ok(path)
}

fn switch(name: &str, default: bool) -> bool {
    env::var_os(name).map_or(default, |value| value.eq_ignore_ascii_case("true"))
}

fn skipped_checks() -> Result<Vec<Stage>> {
    let list = env::var(SKIP_CHECKS).unwrap_or_default();
    let stages =
        parse_skip_checks(&list)?.iter().map(|stage| stage.as_str().parse()).collect::<Result<Vec<Stage>>>()?;
    ensure!(!stages.contains(&Stage::Uninstall), "the uninstall check cannot be skipped");
    Ok(stages)
}

impl fmt::Display for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{RESOURCE_ID}: {}", self.resource.id)?;
        for (name, path) in [(DATA_DIR, &self.data_dir), (ROOT_DIR, &self.state_dir), (LOG_DIR, &self.log_dir)] {
            writeln!(f, "{name}: {}", path.display())?;
        }
        for (name, on) in
            [(COPY_RESOLV, self.copy_resolver), (ALWAYS_RUN_STEP, self.always_run), (WRITE_LOGS, self.write_logs)]
        {
            writeln!(f, "{name}: {}", python::boolean(on))?;
        }
        write!(f, "{SKIP_CHECKS}: {}", self.skipped_checks.iter().map(Stage::to_string).collect::<Vec<_>>().join(","))
    }
}
