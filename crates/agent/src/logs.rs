//! Logs on the host: one file per run of a step, the newest few kept.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use jiff::Timestamp;

use crate::files;
use crate::settings::Settings;

const KEPT: usize = 5;

/// Starts `<log folder>/<stem>-<time>.log`. The container's log has the same output, so a full disk only warns.
pub fn start(settings: &Settings, stem: &Path) -> Option<File> {
    if !settings.write_logs {
        return None;
    }
    let stem = settings.log_dir.join(stem);
    create(&stem).inspect_err(|error| eprintln!("warning: cannot keep a log at {}: {error}", stem.display())).ok()
}

fn create(stem: &Path) -> io::Result<File> {
    let folder = files::parent(stem);
    let prefix = format!("{}-", stem.file_name().unwrap_or_default().display());
    files::create_folder(folder)?;

    let mut earlier: Vec<String> = fs::read_dir(folder)?
        .filter_map(|entry| entry.ok()?.file_name().into_string().ok())
        .filter(|name| name.strip_prefix(&prefix).and_then(|rest| rest.strip_suffix(".log")).is_some_and(is_time))
        .collect();
    earlier.sort_unstable();
    for name in earlier.iter().rev().skip(KEPT - 1) {
        fs::remove_file(folder.join(name))?;
    }

    let time = Timestamp::now().strftime("%Y-%m-%d-%H%M%S%.9f");
    OpenOptions::new().append(true).create(true).mode(0o600).open(folder.join(format!("{prefix}{time}.log")))
}

/// Whether `text` is the time in a log's name, with or without a fraction. This keeps `a.sh` off the logs of `a.sh-b`.
fn is_time(text: &str) -> bool {
    let shape: String = text.chars().map(|c| if c.is_ascii_digit() { '0' } else { c }).collect();
    shape.strip_prefix("0000-00-00-000000").is_some_and(|rest| rest.chars().all(|c| "0.-".contains(c)))
}
