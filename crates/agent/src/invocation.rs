//! The command line.

use std::ffi::OsString;
use std::fmt;
use std::path::PathBuf;

use anyhow::{Result, anyhow, bail, ensure};
use nodewright_package::{Mode, Stage};
use nodewright_types::agent_protocol::{COPY_FLAG, HOST_ROOT, INTERRUPT, PREFLIGHT, ROOT_FLAG, RUN, VERIFY};

pub const USAGE: &str = "\
Usage:
  nodewright-agent run STAGE --root ROOT --copy COPY          run a stage, then its check
  nodewright-agent preflight STAGES --root ROOT --copy COPY   see that stages could start, and run no step
  nodewright-agent verify STAGES --root ROOT --copy COPY      run the checks of stages, and record nothing
  nodewright-agent MODE [ROOT] COPY                           run one mode: STAGE or STAGE-check
  nodewright-agent interrupt [ROOT] COPY DATA                 reboot, or restart services
  nodewright-agent --version

STAGE   apply, upgrade, config, post-interrupt or uninstall
STAGES  stages, with commas between them; verify takes apply, config and post-interrupt
ROOT    where the host's / is mounted (default /root)
COPY    the package's folder, as the host sees it
DATA    the interrupt, as base64 JSON";

pub enum Request {
    Version,
    Help,
    Work(Invocation),
}

pub struct Invocation {
    pub task: Task,
    pub root: PathBuf,
    pub copy: PathBuf,
}

pub enum Task {
    /// Modes to run in order, stopping at the first that fails.
    Modes(Vec<Mode>),
    /// Modes that must be able to start.
    Preflight(Vec<Mode>),
    /// Checks to run.
    Verify(Vec<Mode>),
    /// The interrupt's data, still encoded: bad data is a failed run rather than a usage error.
    Interrupt(String),
}

pub fn parse(arguments: impl Iterator<Item = OsString>) -> Result<Request> {
    let arguments = arguments
        .map(|argument| argument.into_string().map_err(|argument| anyhow!("the argument {argument:?} is not UTF-8")))
        .collect::<Result<Vec<_>>>()?;
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();

    let (task, root, copy) = match arguments[..] {
        ["--version"] => return Ok(Request::Version),
        ["--help" | "-h"] => return Ok(Request::Help),
        [command, stages, ROOT_FLAG, root, COPY_FLAG, copy] | [command, stages, COPY_FLAG, copy, ROOT_FLAG, root] => {
            (task(command, stages)?, root, copy)
        }
        [INTERRUPT, copy, data] => (interrupt(data)?, HOST_ROOT, copy),
        [INTERRUPT, root, copy, data] => (interrupt(data)?, root, copy),
        [command @ (RUN | PREFLIGHT | VERIFY | INTERRUPT), ..] => bail!("wrong arguments for {command}"),
        [mode, copy] => (Task::Modes(vec![mode.parse()?]), HOST_ROOT, copy),
        [mode, root, copy] => (Task::Modes(vec![mode.parse()?]), root, copy),
        _ => bail!("wrong number of arguments: {}", arguments.len()),
    };
    Ok(Request::Work(Invocation { task, root: absolute("ROOT", root)?, copy: absolute("COPY", copy)? }))
}

fn task(command: &str, stages: &str) -> Result<Task> {
    let with_check = |stage| [Mode::Work(stage), Mode::Check(stage)];
    let list = || stages.split_terminator(',').map(str::parse).collect::<Result<Vec<Stage>>>();
    match command {
        RUN => Ok(Task::Modes(with_check(stages.parse()?).into())),
        PREFLIGHT => Ok(Task::Preflight(list()?.into_iter().flat_map(with_check).collect())),
        VERIFY => {
            let list = list()?;
            let has_lasting_effect =
                |stage: &Stage| matches!(stage, Stage::Apply | Stage::Config | Stage::PostInterrupt);
            ensure!(
                !list.is_empty() && list.iter().all(has_lasting_effect),
                "verify takes one or more of apply, config and post-interrupt, not {stages:?}"
            );
            Ok(Task::Verify(list.into_iter().map(Mode::Check).collect()))
        }
        _ => bail!("unknown command {command:?}"),
    }
}

fn interrupt(data: &str) -> Result<Task> {
    ensure!(!data.is_empty(), "DATA is empty");
    Ok(Task::Interrupt(data.to_owned()))
}

fn absolute(name: &str, path: &str) -> Result<PathBuf> {
    ensure!(path.starts_with('/'), "{name} must be an absolute path, not {path:?}");
    Ok(path.into())
}

impl fmt::Display for Invocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list = |modes: &[Mode]| modes.iter().map(Mode::to_string).collect::<Vec<_>>().join(", ");
        match &self.task {
            Task::Modes(modes) => writeln!(f, "mode: {}", list(modes))?,
            Task::Preflight(modes) => writeln!(f, "mode: {PREFLIGHT} of {}", list(modes))?,
            Task::Verify(modes) => writeln!(f, "mode: {VERIFY} of {}", list(modes))?,
            Task::Interrupt(data) => writeln!(f, "mode: interrupt\ninterrupt_data: {data}")?,
        }
        write!(f, "root_mount: {}\ncopy_dir: {}", self.root.display(), self.copy.display())
    }
}
