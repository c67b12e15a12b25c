//! Running one command to its end, and hearing a request to stop.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{fmt, thread};

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;

/// How long after a command's exit to wait for its output to end. A child left in the background can hold it open.
const OUTPUT_GRACE: Duration = Duration::from_secs(2);
const TAIL_BYTES: usize = 4096;

/// SIGTERM is never passed on: a step cut short could leave the host half changed.
pub struct Stop(Arc<AtomicBool>);

impl Stop {
    pub fn on_sigterm() -> Result<Self> {
        let requested = Arc::default();
        signal_hook::flag::register(signal_hook::consts::SIGTERM, Arc::clone(&requested))
            .context("cannot handle SIGTERM")?;
        Ok(Self(requested))
    }

    pub fn allow(&self, next: impl fmt::Display) -> Result<()> {
        ensure!(!self.0.load(Ordering::SeqCst), "stopped by SIGTERM before {next}");
        Ok(())
    }
}

/// A command that did not succeed.
#[derive(Debug)]
pub struct Failed {
    ending: String,
    /// It was ended by a signal, and so gave no answer of its own.
    pub was_killed: bool,
    /// The end of what it printed.
    pub output: String,
}

impl fmt::Display for Failed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.ending)
    }
}

impl std::error::Error for Failed {}

pub fn spawn(command: &mut Command) -> io::Result<Child> {
    command.process_group(0).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()
}

/// Passes the output through, copying it to `log`. Any ending but one of the `successes` codes is a [`Failed`].
pub fn finish(mut child: Child, successes: &[i64], log: Option<Arc<File>>) -> Result<()> {
    let copies = Copies { log, tail: Arc::default() };
    let (open, closed) = mpsc::channel::<()>();
    if let (Some(stdout), Some(stderr)) = (child.stdout.take(), child.stderr.take()) {
        copies.clone().relay(stdout, io::stdout(), open.clone());
        copies.clone().relay(stderr, io::stderr(), open);
    }
    let status = child.wait().context("cannot wait for the command")?;
    let _ = closed.recv_timeout(OUTPUT_GRACE);

    let ending = match status.code() {
        Some(code) if successes.contains(&code.into()) => return Ok(()),
        Some(code) if successes == [0] => format!("exit code {code}"),
        Some(code) => format!("exit code {code}, expected one of {successes:?}"),
        None => format!("killed by signal {}", status.signal().unwrap_or_default()),
    };
    let output = String::from_utf8_lossy(&copies.tail.lock()).into_owned();
    Err(Failed { ending, was_killed: status.code().is_none(), output }.into())
}

#[derive(Clone)]
struct Copies {
    log: Option<Arc<File>>,
    tail: Arc<Mutex<Vec<u8>>>,
}

impl Copies {
    /// Reads on after a failed write, or the command would block. `open` is dropped when the output ends.
    fn relay(self, mut from: impl Read + Send + 'static, mut to: impl Write + Send + 'static, open: mpsc::Sender<()>) {
        thread::spawn(move || {
            let _open = open;
            let mut buffer = [0; 16 * 1024];
            while let Ok(length @ 1..) = from.read(&mut buffer) {
                let chunk = &buffer[..length];
                self.keep(chunk);
                let _ = to.write_all(chunk).and_then(|()| to.flush());
            }
        });
    }

    fn keep(&self, chunk: &[u8]) {
        let mut tail = self.tail.lock();
        tail.extend_from_slice(chunk);
        let excess = tail.len().saturating_sub(TAIL_BYTES);
        tail.drain(..excess);
        if let Some(mut log) = self.log.as_deref() {
            let _ = log.write_all(chunk);
        }
    }
}
