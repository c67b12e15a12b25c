//! Laying a package's folder over another.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Seek};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::Path;

use anyhow::{Context, Result};
use nodewright_package::Tree;
use rustix::fs::{XattrFlags, fsetxattr, getxattr, listxattr};

use crate::files;

/// Copies the tree into `target`, reading each file through `open`. Folders that exist keep their modes.
pub fn copy(tree: &Tree, target: &Path, open: impl Fn(&Path) -> Result<File>) -> Result<()> {
    for entry in &tree.entries {
        let path = target.join(&entry.name);
        let copied = if !entry.is_folder {
            copy_file(&open(&entry.source)?, &path, &entry.permissions)
        } else if path.is_dir() {
            Ok(())
        } else {
            files::create_folder(&path).and_then(|()| fs::set_permissions(&path, entry.permissions.clone()))
        };
        copied.with_context(|| format!("cannot copy {} to {}", entry.source.display(), path.display()))?;
    }
    Ok(())
}

/// Replaces the file that `path` leads to, keeping its owner and labels. A running program can be replaced this way too.
fn copy_file(mut source: &File, path: &Path, permissions: &Permissions) -> io::Result<()> {
    let path = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
    let existing = path.metadata().ok();
    if existing.as_ref().is_some_and(|existing| !existing.is_file()) {
        return Err(io::Error::other("what is there is not a regular file"));
    }
    let mut fill = |file: &mut File| {
        source.rewind()?;
        io::copy(&mut source, file)?;
        if let Some(existing) = &existing {
            fchown(&*file, Some(existing.uid()), Some(existing.gid()))?;
            keep_attributes(&path, file);
        }
        file.set_permissions(permissions.clone())
    };
    match files::replace(&path, &mut fill) {
        // A file that is a mount point, as /etc/hosts is on some nodes, can only be written in place.
        Err(error) if error.kind() == ErrorKind::ResourceBusy => fill(&mut File::create(&path)?),
        replaced => replaced,
    }
}

/// Carries over what writing in place would keep, such as an SELinux label or an ACL, where the file system has them.
fn keep_attributes(old: &Path, new: &File) {
    // These vouch for the old content.
    const NOT_KEPT: [&[u8]; 3] = [b"security.capability", b"security.evm", b"security.ima"];
    let (mut names, mut value) = (vec![0; 1 << 16], vec![0; 1 << 16]);
    let length = listxattr(old, &mut names[..]).unwrap_or(0);
    for name in names[..length].split(|&byte| byte == 0).filter(|name| !name.is_empty() && !NOT_KEPT.contains(name)) {
        let kept = getxattr(old, name, &mut value[..])
            .and_then(|length| fsetxattr(new, name, &value[..length], XattrFlags::empty()));
        if let Err(error) = kept {
            eprintln!("warning: {} loses its {}: {error}", old.display(), String::from_utf8_lossy(name));
        }
    }
}
