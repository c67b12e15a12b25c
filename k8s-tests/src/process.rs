//! Child processes and scratch files that cannot outlive this process, however it ends.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::LazyLock;

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::{paths, wait};

/// A shell that reads a pipe from us. The pipe closes when we end, even by SIGKILL; the shell then kills the process
/// group that all our children are in, and removes the scratch folder.
struct Janitor {
    group_leader: Child,
    _shell: Child,
    scratch: PathBuf,
}

static JANITOR: LazyLock<Janitor> = LazyLock::new(|| {
    let detached = |command: &mut Command| {
        command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        command.spawn().expect("start the clean-up process")
    };
    let private = fs::Permissions::from_mode(0o700);
    let scratch = tempfile::Builder::new().prefix("nodewright-test-").permissions(private).tempdir();
    let scratch = scratch.expect("make a scratch folder").keep();
    let group_leader = detached(&mut Command::new("cat"));
    let script = r#"read -r _; kill -s KILL -- "-$1"; sleep 1; rm -rf "$2""#;
    let shell = detached(Command::new("sh").args(["-c", script, "sh", &group_leader.id().to_string()]).arg(&scratch));
    Janitor { group_leader, _shell: shell, scratch }
});

/// A new private folder.
pub fn scratch() -> TempDir {
    TempDir::new_in(&JANITOR.scratch).expect("make a scratch folder")
}

/// A command that dies with this process and sees none of the user's environment, home or kubeconfig.
pub fn isolated(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.env_clear().env("PATH", paths::search_path()).env("HOME", &JANITOR.scratch).env("TMPDIR", &JANITOR.scratch);
    command.env("KUBECONFIG", JANITOR.scratch.join("no-kubeconfig")).stdin(Stdio::null());
    command.process_group(JANITOR.group_leader.id().cast_signed());
    command
}

/// What a finished command printed.
#[derive(Debug)]
pub struct Output {
    pub command: String,
    /// -1 if a signal ended it.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// Its standard output; it must have succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        assert!(self.code == 0, "`{}` exited with {}:\n{}{}", self.command, self.code, self.stdout, self.stderr);
        self.stdout
    }

    /// Its standard error; it must have failed.
    #[track_caller]
    pub fn failed(self) -> String {
        assert!(self.code != 0, "`{}` should have failed:\n{}{}", self.command, self.stdout, self.stderr);
        self.stderr
    }
}

/// Runs a command to its end.
#[track_caller]
pub fn run(command: &mut Command) -> Output {
    run_with_input(command, "")
}

/// Runs a command to its end, with this text on its standard input.
#[track_caller]
pub fn run_with_input(command: &mut Command, input: &str) -> Output {
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    let line = words.map(OsStr::to_string_lossy).collect::<Vec<_>>().join(" ");
    let dir = scratch();
    let [stdout, stderr] = ["stdout", "stderr"].map(|name| dir.path().join(name));
    command.stdin(Stdio::piped()).stdout(append_to(&stdout)).stderr(append_to(&stderr));
    let process = Process::adopt(command, stderr);
    let mut stdin = process.child.lock().stdin.take().expect("stdin is piped");
    let input = input.to_owned();
    // A command may exit without reading its input.
    std::thread::spawn(move || stdin.write_all(input.as_bytes()).ok());
    let code = process.wait_exit().code().unwrap_or(-1);
    Output { command: line, code, stdout: read_text(&stdout), stderr: process.log() }
}

/// A running program, killed when dropped.
pub struct Process {
    child: Mutex<Child>,
    name: String,
    log: PathBuf,
    /// How long the log was when this process started.
    log_start: usize,
}

impl Process {
    /// Starts a command whose output is appended to `log`.
    #[track_caller]
    pub fn spawn(command: &mut Command, log: PathBuf) -> Self {
        Self::adopt(command.stdout(append_to(&log)).stderr(append_to(&log)), log)
    }

    #[track_caller]
    fn adopt(command: &mut Command, log: PathBuf) -> Self {
        let name = command.get_program().to_string_lossy().into_owned();
        let log_start = fs::metadata(&log).map_or(0, |log| log.len() as usize);
        let child = command.spawn().unwrap_or_else(|error| panic!("start {name}: {error}"));
        Self { child: Mutex::new(child), name, log, log_start }
    }

    pub fn pid(&self) -> u32 {
        self.child.lock().id()
    }

    pub fn log(&self) -> String {
        read_text(&self.log)
    }

    /// The log without what earlier processes wrote to it.
    pub(crate) fn own_log(&self) -> String {
        self.log().get(self.log_start..).unwrap_or_default().to_owned()
    }

    /// How it ended, if it has.
    pub fn exit_status(&self) -> Option<ExitStatus> {
        self.child.lock().try_wait().expect("ask after a child process")
    }

    #[track_caller]
    pub fn wait_exit(&self) -> ExitStatus {
        wait::until(&format!("{} to exit", self.name), || self.exit_status().ok_or_else(|| tail(&self.log(), 20)))
    }

    /// Waits until `ready` holds, and fails at once if the program exits first.
    #[track_caller]
    pub fn wait_until(&self, mut ready: impl FnMut() -> bool) {
        let exit = wait::until(&format!("{} to be ready", self.name), || match self.exit_status() {
            None if !ready() => Err(tail(&self.log(), 20)),
            exit => Ok(exit),
        });
        if let Some(exit) = exit {
            panic!("{} ended before it was ready ({exit}):\n{}", self.name, tail(&self.log(), 20));
        }
    }

    pub fn signal(&self, signal: Signal) {
        let mut child = self.child.lock();
        // Once a child is reaped, its ID may be another process's.
        if matches!(child.try_wait(), Ok(None)) {
            kill_process(Pid::from_child(&child), signal).expect("signal a child process");
        }
    }

    pub fn kill(&self) {
        self.signal(Signal::KILL);
        self.child.lock().wait().ok();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

fn append_to(path: &Path) -> File {
    File::options().create(true).append(true).open(path).expect("open a log file")
}

fn read_text(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

/// The last lines of a text.
pub fn tail(text: &str, count: usize) -> String {
    let lines: Vec<_> = text.lines().collect();
    lines[lines.len().saturating_sub(count)..].join("\n")
}
