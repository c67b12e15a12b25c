//! Running one step of a package.

use std::env;
use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use anyhow::{Context, Error, Result};
use nodewright_types::agent_protocol::env::{CURRENT_VERSION, PREVIOUS_VERSION, SKYHOOK_DIR, STEP_ROOT};

use crate::mode::{Mode, Stage};
use crate::package::{STEPS_FOLDER, Step};
use crate::stage::Run;
use crate::{logs, process, python};

impl Run<'_> {
    pub fn run_step(&self, mode: Mode, step: &Step) -> Result<()> {
        println!(
            "{mode} {} {} {} Idempotence.{} {}",
            step.path,
            python::strings(&step.arguments),
            python::integers(&step.returncodes),
            if step.always_runs { "Disabled" } else { "Auto" },
            python::boolean(step.on_host),
        );
        self.execute(mode, step).with_context(|| format!("{mode} step {} failed", step.path))
    }

    fn execute(&self, mode: Mode, step: &Step) -> Result<()> {
        let file = self.copy.join(STEPS_FOLDER).join(&step.path);
        make_executable(&file).context("cannot make it executable")?;
        let mut command = self.command(mode, step)?;
        let mut spawn = || Ok(process::spawn(&mut command));
        let child = if step.on_host { spawn() } else { self.roots.in_container(spawn) }?
            .map_err(|error| cannot_start(error, &file, step.on_host))?;
        let log =
            logs::start(self.settings, &Path::new(&self.package.name).join(&self.package.version).join(&step.path));
        process::finish(child, &step.returncodes, log.map(Arc::new))
    }

    fn command(&self, mode: Mode, step: &Step) -> Result<Command> {
        let copy = if step.on_host { self.copy.to_owned() } else { self.roots.container_path(self.copy) };
        let steps = copy.join(STEPS_FOLDER);
        let mut command = Command::new(steps.join(&step.path));
        command.current_dir(&copy).args(arguments(step)?);
        command.envs(step.env.iter().filter(|(name, _)| !is_set_by_the_user(name)));
        if mode.stage() == Stage::Upgrade {
            let (previous, current) = (self.history.current_version()?, &self.package.version);
            command.env(PREVIOUS_VERSION, &previous).env(CURRENT_VERSION, current);
            if step.upgrade_step {
                command.args([&previous, current]);
            }
        }
        command.env(STEP_ROOT, steps).env(SKYHOOK_DIR, copy);
        Ok(command)
    }
}

/// A step's arguments, with each `env:NAME` replaced by that variable.
pub fn arguments(step: &Step) -> Result<Vec<OsString>> {
    let resolve = |argument: &String| match argument.strip_prefix("env:") {
        Some(name) => env::var_os(name).with_context(|| format!("set the variable {name:?} in the package's env")),
        None => Ok(argument.into()),
    };
    step.arguments.iter().map(resolve).collect()
}

/// A step's `env` gives defaults, which the NodeWright's `env` overrides. What every container has is not the user's.
fn is_set_by_the_user(name: &str) -> bool {
    let in_every_container = ["PATH", "HOME", "HOSTNAME", "TERM"].contains(&name) || name.starts_with("KUBERNETES_");
    !in_every_container && env::var_os(name).is_some()
}

fn make_executable(file: &Path) -> io::Result<()> {
    match file.metadata()?.permissions().mode() {
        mode if mode & 0o111 == 0o111 => Ok(()),
        mode => fs::set_permissions(file, Permissions::from_mode(mode | 0o111)),
    }
}

/// The kernel says "no such file" of a script that exists when its interpreter does not, so show the first line.
fn cannot_start(error: io::Error, file: &Path, on_host: bool) -> Error {
    let mut start = Vec::new();
    let _ = File::open(file).and_then(|file| file.take(80).read_to_end(&mut start));
    let start = String::from_utf8_lossy(&start);
    let line = start.split('\n').next().unwrap_or_default();
    let place = if on_host { "on the host" } else { "in the agent's container (on_host is false)" };
    let cause = match error.kind() {
        ErrorKind::NotFound if line.ends_with('\r') => "it has Windows line endings: save it with LF".to_owned(),
        ErrorKind::NotFound if line.starts_with("#!") => format!("the interpreter in {line:?} is not {place}"),
        ErrorKind::PermissionDenied => "its folder may be mounted noexec".to_owned(),
        _ => format!("it starts with {line:?}"),
    };
    Error::new(error).context(format!("cannot start it: {cause}"))
}
