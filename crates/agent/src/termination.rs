//! The container's termination message. The operator puts it in a condition and an event.

use std::env;
use std::fs::{File, OpenOptions};
use std::os::unix::fs::FileExt;

use crate::process::Failed;

// Together these fit an event's note of 1 KiB, with room for the operator's words.
const CAUSE_BYTES: usize = 400;
const OUTPUT_BYTES: usize = 450;
const OUTPUT_LINES: usize = 10;

/// Opened before the agent leaves the container's file system. Outside a pod there is none.
pub struct TerminationLog(Option<File>);

impl TerminationLog {
    pub fn open() -> Self {
        let path = env::var_os("NODEWRIGHT_TERMINATION_LOG").unwrap_or_else(|| "/dev/termination-log".into());
        Self(OpenOptions::new().write(true).truncate(true).open(path).ok())
    }

    /// Replaces the message. It is on disk at once, since what ends the agent next may be a kill or a power cut.
    pub fn write(&self, message: &str) {
        let Some(file) = &self.0 else { return };
        let written = file.set_len(0).and_then(|()| file.write_all_at(message.as_bytes(), 0));
        if let Err(error) = written.and_then(|()| file.sync_data()) {
            eprintln!("warning: cannot write the termination message: {error}");
        }
    }
}

/// One line: the cause, then the failed command's last lines, if a command failed.
pub fn message(error: &anyhow::Error) -> String {
    let mut message = plain(&format!("{error:#}"));
    if message.len() > CAUSE_BYTES {
        // The middle goes: the start says where, and the end says why.
        let half = CAUSE_BYTES / 2;
        let middle = message.floor_char_boundary(half)..message.ceil_char_boundary(message.len() - half);
        message.replace_range(middle, "...");
    }
    if let Some(failed) = error.downcast_ref::<Failed>() {
        let lines: Vec<String> = failed.output.split(['\n', '\r']).map(plain).filter(|line| !line.is_empty()).collect();
        let last = lines[lines.len().saturating_sub(OUTPUT_LINES)..].join(" | ");
        if !last.is_empty() {
            message =
                format!("{message}: {}", &last[last.ceil_char_boundary(last.len().saturating_sub(OUTPUT_BYTES))..]);
        }
    }
    message
}

/// Drops colour codes and blanks other control characters: this text ends up on a terminal.
fn plain(line: &str) -> String {
    let mut parts = line.split("\x1b[");
    let start = parts.next().unwrap_or_default();
    let rest = parts.map(|part| part.split_once(|c: char| c.is_ascii_alphabetic()).map_or("", |(_, text)| text));
    [start].into_iter().chain(rest).collect::<String>().replace(char::is_control, " ").trim_end().to_owned()
}
