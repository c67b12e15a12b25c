//! Listing a package's folder in full, so that a bad link is found before any file is copied.

use std::fs::{self, Permissions};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::paths::resolve_within;

/// All that a folder holds.
#[derive(Default)]
pub struct Tree {
    /// Each folder comes before what it holds.
    pub entries: Vec<Entry>,
}

/// A file or folder of a [`Tree`].
pub struct Entry {
    /// Its path below the tree's folder.
    pub name: PathBuf,
    /// Where it really is.
    pub source: PathBuf,
    pub is_folder: bool,
    pub permissions: Permissions,
}

impl Tree {
    /// Lists `folder`, following links as long as they stay inside `package`. A missing folder is empty.
    pub fn list(package: &Path, folder: &Path) -> Result<Self> {
        let mut tree = Self::default();
        if folder.symlink_metadata().is_ok() {
            let package = fs::canonicalize(package)?;
            tree.add(&package, Path::new(""), &mut vec![resolve_within(&package, folder)?])?;
        }
        Ok(tree)
    }

    /// Adds what the last folder of `trail` holds.
    fn add(&mut self, package: &Path, prefix: &Path, trail: &mut Vec<PathBuf>) -> Result<()> {
        let Some(folder) = trail.last() else { return Ok(()) };
        for child in fs::read_dir(folder).with_context(|| format!("cannot list {}", folder.display()))? {
            let child = child?;
            let name = prefix.join(child.file_name());
            let source = resolve_within(package, &child.path())?;
            let metadata = source.metadata()?;
            let is_folder = metadata.is_dir();
            ensure!(is_folder || metadata.is_file(), "{} is neither a file nor a folder", child.path().display());
            ensure!(!trail.contains(&source), "{} is a link to a folder that holds it", child.path().display());
            let permissions = metadata.permissions();
            self.entries.push(Entry { name: name.clone(), source: source.clone(), is_folder, permissions });
            if is_folder {
                trail.push(source);
                self.add(package, &name, trail)?;
                trail.pop();
            }
        }
        Ok(())
    }
}
