//! File operations that survive a power cut: a file is either as it was, or whole.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

/// Replaces a file, readable by its owner alone, creating its folder if needed.
pub fn write(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    replace(path, |file| file.write_all(content.as_ref())).with_context(|| format!("cannot write {}", path.display()))
}

/// Replaces a file with one that `fill` has written.
pub fn replace(path: &Path, fill: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
    let folder = parent(path);
    create_folder(folder)?;
    let mut file = NamedTempFile::with_prefix_in(".nodewright-", folder)?;
    fill(file.as_file_mut())?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    sync(folder)
}

pub fn create_folder(path: &Path) -> io::Result<()> {
    let missing: Vec<&Path> = path.ancestors().take_while(|folder| !folder.exists()).collect();
    DirBuilder::new().recursive(true).mode(0o755).create(path)?;
    missing.into_iter().try_for_each(|folder| sync(parent(folder)))
}

pub fn rename(from: &Path, to: &Path) -> Result<()> {
    fs::rename(from, to)
        .and_then(|()| sync(parent(to)))
        .with_context(|| format!("cannot rename {} to {}", from.display(), to.display()))
}

/// The text of a file, or `None` if there is no such file.
pub fn read(path: &Path) -> Result<Option<String>> {
    match fs::read(path) {
        Ok(bytes) => Ok(Some(String::from_utf8_lossy(&bytes).into_owned())),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error).with_context(|| format!("cannot read {}", path.display())),
    }
}

/// Removes a file if there is one.
pub fn remove(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => {
            removed.and_then(|()| sync(parent(path))).with_context(|| format!("cannot remove {}", path.display()))
        }
    }
}

/// Waits until all that a command wrote is on disk, on whichever file system. Only then may it be recorded as done:
/// a power cut would otherwise keep the record and lose the work.
pub fn flush_all() {
    rustix::fs::sync();
}

pub fn parent(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

fn sync(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}
