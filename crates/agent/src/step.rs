//! Seeing that a package's steps can start, and running one.

use std::env;
use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use anyhow::{Context, Error, Result, ensure};
use nodewright_package::{FirstLine, Mode, Package, STEPS_FOLDER, Stage, Step};
use nodewright_types::agent_protocol::env::{CURRENT_VERSION, PREVIOUS_VERSION, SKYHOOK_DIR, STEP_ROOT};
use nodewright_types::text;
use rustix::fs::{StatVfsMountFlags, statvfs};

use crate::history::History;
use crate::process::Stop;
use crate::roots::Roots;
use crate::settings::Settings;
use crate::termination::TerminationLog;
use crate::{logs, process, python};

/// What one call of the agent has to work with.
#[derive(Clone, Copy)]
pub struct Agent<'a> {
    /// The package's folder, as the host sees it.
    pub copy: &'a Path,
    pub settings: &'a Settings,
    pub roots: &'a Roots,
    pub stop: &'a Stop,
    pub termination_log: &'a TerminationLog,
}

/// The steps of a valid package.
pub struct Steps<'a> {
    pub agent: Agent<'a>,
    pub package: &'a Package,
}

impl Steps<'_> {
    /// Finds what would stop these modes before the host is changed, rather than half way. An interpreter that the
    /// host lacks is no such thing: an earlier step or package may install it.
    pub fn require_startable(&self, modes: &[Mode]) -> Result<()> {
        if modes.iter().any(|mode| mode.stage() != Stage::Uninstall) {
            self.package.require_config_files()?;
        }
        if modes.iter().any(|mode| matches!(mode, Mode::Work(stage) if *stage != Stage::Uninstall)) {
            self.package.root_dir()?;
        }
        for &mode in modes.iter().filter(|&&mode| !self.is_skipped(mode)) {
            for step in self.package.steps(mode) {
                arguments(step).with_context(|| format!("{mode} step {} lacks an argument", step.path))?;
                self.require_executable(step).with_context(|| format!("{mode} step {} cannot start", step.path))?;
            }
        }
        Ok(())
    }

    fn require_executable(&self, step: &Step) -> Result<()> {
        let file = self.package.step_file(step);
        ensure!(
            !statvfs(&file)?.f_flag.contains(StatVfsMountFlags::NOEXEC),
            "{} is mounted noexec: set the chart's copyDirRoot to a folder that is not, \
             and reapplyOnReboot if a reboot empties it",
            self.agent.settings.state_dir.display()
        );
        FirstLine::read(&file)?.require_unix_line_ending()
    }

    pub fn is_skipped(&self, mode: Mode) -> bool {
        matches!(mode, Mode::Check(stage) if self.agent.settings.skipped_checks.contains(&stage))
    }

    pub fn run(&self, mode: Mode, step: &Step) -> Result<()> {
        println!(
            "{mode} {} {} {} Idempotence.{} {}",
            step.path,
            python::strings(&step.arguments),
            python::integers(&step.returncodes),
            if step.always_runs { "Disabled" } else { "Auto" },
            python::boolean(step.on_host),
        );
        // Said beforehand: a step that runs out of memory takes the agent with it.
        self.agent.termination_log.write(&format!("{mode} step {} did not finish", text::safe(&step.path, 200)));
        self.execute(mode, step).with_context(|| format!("{mode} step {} failed", step.path))
    }

    fn execute(&self, mode: Mode, step: &Step) -> Result<()> {
        let file = self.package.step_file(step);
        make_executable(&file).context("cannot make it executable")?;
        let mut command = self.command(mode, step)?;
        let mut spawn = || Ok(process::spawn(&mut command));
        let child = if step.on_host { spawn() } else { self.agent.roots.in_container(spawn) }?
            .map_err(|error| cannot_start(error, &file, step.on_host))?;
        let stem = Path::new(&self.package.name).join(&self.package.version).join(&step.path);
        process::finish(child, &step.returncodes, logs::start(self.agent.settings, &stem).map(Arc::new))
    }

    fn command(&self, mode: Mode, step: &Step) -> Result<Command> {
        let Agent { copy, roots, settings, .. } = self.agent;
        let copy = if step.on_host { copy.to_owned() } else { roots.container_path(copy) };
        let steps = copy.join(STEPS_FOLDER);
        let mut command = Command::new(steps.join(&step.path));
        command.current_dir(&copy).args(arguments(step)?);
        command.envs(step.env.iter().filter(|(name, _)| !is_set_by_the_user(name)));
        if mode.stage() == Stage::Upgrade {
            let (previous, current) = (History::new(settings, self.package).current_version()?, &self.package.version);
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
fn arguments(step: &Step) -> Result<Vec<OsString>> {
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
    let Ok(line) = FirstLine::read(file) else { return Error::new(error).context("cannot start it") };
    let place = if on_host { "on the host" } else { "in the agent's container (on_host is false)" };
    let start = text::quoted(&line.0);
    let cause = match error.kind() {
        ErrorKind::NotFound if line.interpreter().is_some() => format!("the interpreter in {start} is not {place}"),
        _ => format!("it starts with {start}"),
    };
    Error::new(error).context(format!("cannot start it: {cause}"))
}
