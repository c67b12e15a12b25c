//! The agent's two file systems.
//!
//! The whole process moves into the host's root, so that an absolute link on the host (`/var/run`, or `/var/log` on
//! another disk) leads where it does for the host. It steps back into the container only for a moment.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::process::{chroot, fchdir};

pub struct Roots {
    container: File,
    host: File,
    mount: PathBuf,
}

impl Roots {
    /// Makes the folder `mount` this process's `/`.
    pub fn enter_host(mount: &Path) -> Result<Self> {
        let enter = || -> io::Result<Self> {
            let roots = Self { container: File::open("/")?, host: File::open(mount)?, mount: mount.to_owned() };
            change_root(&roots.host)?;
            Ok(roots)
        };
        enter().with_context(|| {
            format!("cannot enter the host at {}, which must be mounted in a privileged container", mount.display())
        })
    }

    pub fn in_container<T>(&self, action: impl FnOnce() -> Result<T>) -> Result<T> {
        change_root(&self.container).context("cannot return to the container")?;
        let result = action();
        change_root(&self.host).context("cannot return to the host")?;
        result
    }

    /// A host path as the container sees it.
    pub fn container_path(&self, path: &Path) -> PathBuf {
        self.mount.join(path.strip_prefix("/").unwrap_or(path))
    }
}

fn change_root(root: &File) -> io::Result<()> {
    fchdir(root)?;
    Ok(chroot(".")?)
}
