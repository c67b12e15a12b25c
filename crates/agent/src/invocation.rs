//! The command line.

use std::ffi::OsString;
use std::fmt;
use std::path::PathBuf;

use anyhow::{Result, anyhow, bail, ensure};
use nodewright_types::agent_protocol::{COPY_FLAG, HOST_ROOT, INTERRUPT, ROOT_FLAG, RUN};

use crate::mode::Mode;

pub const USAGE: &str = "\
Usage:
  nodewright-agent run STAGE --root ROOT --copy COPY   run a stage, then its check
  nodewright-agent MODE [ROOT] COPY                    run one mode: STAGE or STAGE-check
  nodewright-agent interrupt [ROOT] COPY DATA          reboot, or restart services
  nodewright-agent --version

STAGE  apply, upgrade, config, post-interrupt or uninstall
ROOT   where the host's / is mounted (default /root)
COPY   the package's folder, as the host sees it
DATA   the interrupt, as base64 JSON";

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
        [RUN, stage, ROOT_FLAG, root, COPY_FLAG, copy] | [RUN, stage, COPY_FLAG, copy, ROOT_FLAG, root] => {
            let stage = stage.parse()?;
            (Task::Modes(vec![Mode::Work(stage), Mode::Check(stage)]), root, copy)
        }
        [INTERRUPT, copy, data] => (interrupt(data)?, HOST_ROOT, copy),
        [INTERRUPT, root, copy, data] => (interrupt(data)?, root, copy),
        [command @ (RUN | INTERRUPT), ..] => bail!("wrong arguments for {command}"),
        [mode, copy] => (Task::Modes(vec![mode.parse()?]), HOST_ROOT, copy),
        [mode, root, copy] => (Task::Modes(vec![mode.parse()?]), root, copy),
        _ => bail!("wrong number of arguments: {}", arguments.len()),
    };
    Ok(Request::Work(Invocation { task, root: absolute("ROOT", root)?, copy: absolute("COPY", copy)? }))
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
        match &self.task {
            Task::Modes(modes) => {
                writeln!(f, "mode: {}", modes.iter().map(Mode::to_string).collect::<Vec<_>>().join(", "))?;
            }
            Task::Interrupt(data) => writeln!(f, "mode: interrupt\ninterrupt_data: {data}")?,
        }
        write!(f, "root_mount: {}\ncopy_dir: {}", self.root.display(), self.copy.display())
    }
}
