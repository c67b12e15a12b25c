//! Copy folders: each run of a package has its own, named `<package>-<version>-<uid>-<run>`.
//!
//! A step may leave the host pointing into the folder it ran from (a link, a unit's `ExecStart`). So an earlier folder
//! goes only once what ran from it has been done again from a later one.

use std::fs::{self, File};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use nodewright_package::{Stage, Tree};
use nodewright_types::agent_protocol::{PREFLIGHT, VERIFY};

use crate::roots::Roots;
use crate::settings::{Resource, Settings};
use crate::{files, overlay};

const ROLE_FILE: &str = ".nodewright-role";
const NODE_FILES: &str = "/etc/nvidia-bootstrap/node-files";
const UID_LENGTH: usize = 36;

/// What has run from a folder.
#[derive(Clone, Copy)]
pub enum Role {
    /// Only the config stage, as after a config edit. The next config stage supersedes it.
    Config,
    /// An upgrade, which the next upgrade supersedes. It does not do again what apply did.
    Upgrade,
    /// Some of the apply steps.
    Partial,
    /// Every apply step, or every uninstall step. It supersedes all earlier folders.
    Whole,
}

impl Role {
    fn text(self) -> &'static str {
        match self {
            Self::Config => "config",
            Self::Upgrade => "upgrade",
            Self::Partial => "partial",
            Self::Whole => "whole",
        }
    }

    fn is_of(self, folder: &Path) -> bool {
        fs::read_to_string(folder.join(ROLE_FILE)).is_ok_and(|text| text == self.text())
    }
}

/// This run's folder, locked so that no other agent removes it.
pub struct CopyFolder<'a> {
    path: &'a Path,
    resource: &'a Resource,
    /// Made for one preflight or verify run. Nothing on the host points into it.
    is_scratch: bool,
    lock: File,
}

impl<'a> CopyFolder<'a> {
    pub fn hold(path: &'a Path, settings: &'a Settings, roots: &Roots) -> Result<Self> {
        if !path.exists() {
            fill(path, &settings.data_dir, roots)
                .with_context(|| format!("there is no package at {}", path.display()))?;
        }
        let is_scratch = [PREFLIGHT, VERIFY].iter().any(|it| files::parent(path) == settings.state_dir.join(it));
        Ok(Self { path, resource: &settings.resource, is_scratch, lock: lock(path)? })
    }

    pub fn begin(&self, stage: Stage) -> Result<()> {
        // A folder that the Go operator began is not named for this run, and its apply steps may have run from it.
        let is_new = !self.path.join(ROLE_FILE).exists() && self.run_of(self.path) == self.resource.run();
        match stage {
            Stage::Config if is_new => self.set_role(Role::Config),
            Stage::Upgrade if is_new => self.set_role(Role::Upgrade),
            Stage::Apply if !Role::Whole.is_of(self.path) => self.set_role(Role::Partial),
            _ => Ok(()),
        }
    }

    pub fn set_role(&self, role: Role) -> Result<()> {
        files::write(&self.path.join(ROLE_FILE), role.text())
    }

    /// Removes this package's superseded folders.
    pub fn remove_superseded(&self) {
        self.remove_siblings(|folder, other, run| other < run && self.supersedes(folder));
    }

    /// Removes a scratch folder, and those that runs which were cut short left beside it. Any other folder stays.
    pub fn remove_if_scratch(self) {
        if self.is_scratch && self.lock.unlock().is_ok() {
            self.remove_siblings(|_, other, run| other <= run);
        }
    }

    /// `is_spent` is given a folder, its run and ours. The outcome is settled by now, so a failure only warns.
    fn remove_siblings(&self, is_spent: impl Fn(&Path, u64, u64) -> bool) {
        let (Some(run), Ok(siblings)) = (self.run_of(self.path), fs::read_dir(files::parent(self.path))) else {
            return;
        };
        for sibling in siblings.flatten().filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())) {
            let folder = sibling.path();
            if self.run_of(&folder).is_some_and(|other| is_spent(&folder, other, run)) {
                match remove_unless_used(&folder) {
                    Ok(()) => println!("Removed {}", folder.display()),
                    Err(error) => eprintln!("warning: keeping {}: {error:#}", folder.display()),
                }
            }
        }
    }

    fn supersedes(&self, earlier: &Path) -> bool {
        Role::Whole.is_of(self.path)
            || Role::Config.is_of(earlier)
            || (Role::Upgrade.is_of(self.path) && Role::Upgrade.is_of(earlier))
    }

    /// The run number of a folder, if it is this package's.
    fn run_of(&self, folder: &Path) -> Option<u64> {
        let (rest, run) = folder.file_name()?.to_str()?.rsplit_once('-')?;
        let (versioned, uid) = rest.split_at_checked(rest.len().checked_sub(UID_LENGTH)?)?;
        // A package's name holds no dot, and a version holds no dash before its first dot.
        let (package, _major) = versioned.strip_suffix('-')?.split('.').next()?.rsplit_once('-')?;
        let is_uid = uid.chars().all(|c| c.is_ascii_hexdigit() || c == '-');
        if is_uid && package == self.resource.package { run.parse().ok() } else { None }
    }
}

/// Marks a copy folder as in use until the result is dropped.
pub fn lock(folder: &Path) -> Result<File> {
    File::open(folder)
        .and_then(|lock| lock.lock_shared().map(|()| lock))
        .with_context(|| format!("cannot lock {}", folder.display()))
}

fn remove_unless_used(folder: &Path) -> Result<()> {
    let lock = File::open(folder)?;
    lock.try_lock().context("a running stage uses it")?;
    // Removal would descend into a mount, and delete what it shows. The agent's table has the host's mounts.
    let mounts = fs::read("/proc/self/mountinfo").context("cannot read the host's mounts")?;
    let name = folder.file_name().unwrap_or_default().to_string_lossy();
    let mounts = String::from_utf8_lossy(&mounts);
    let mut mounted_paths = mounts.lines().flat_map(|line| line.split(' ').skip(3).take(2));
    ensure!(!mounted_paths.any(|path| path.split('/').any(|part| part == name)), "a mount uses it");
    Ok(fs::remove_dir_all(folder)?)
}

/// Makes the copy from the agent's own container, for a package image that has the agent built in.
fn fill(copy: &Path, data_dir: &Path, roots: &Roots) -> Result<()> {
    let trees = roots.in_container(|| {
        ensure!(data_dir.is_dir(), "nor is there one in the container, at {}", data_dir.display());
        [data_dir, Path::new(NODE_FILES)]
            .into_iter()
            .map(|source| Tree::list(source, source))
            .collect::<Result<Vec<_>>>()
    })?;
    files::create_folder(files::parent(copy))?;
    let unfinished = tempfile::tempdir_in(files::parent(copy))?;
    let filled = unfinished.path().join("copy");
    files::create_folder(&filled)?;
    for tree in trees {
        overlay::copy(&tree, &filled, |path| roots.in_container(|| Ok(File::open(path)?)))?;
    }
    files::rename(&filled, copy)
}
