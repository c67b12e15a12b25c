//! Keeping a package's paths inside it.

use std::fs;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use nodewright_types::agent_protocol::PACKAGE_DIR;

/// Follows the links in `path`, which must not lead out of `package`, itself free of links.
pub fn resolve_within(package: &Path, path: &Path) -> Result<PathBuf> {
    let name = path.strip_prefix(package).unwrap_or(path).display();
    let resolved = fs::canonicalize(path)
        .with_context(|| format!("cannot find {name} in the package, which is {PACKAGE_DIR} in its image"))?;
    ensure!(resolved.starts_with(package), "{name} is a link that leaves the package, to {}", resolved.display());
    Ok(resolved)
}

/// Whether `path`, as written, names something below the folder that it is joined to.
pub fn stays_below(path: &str) -> bool {
    let path = Path::new(path);
    path.file_name().is_some() && path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
}

/// Whether `name` is one part of a path.
pub fn is_file_name(name: &str) -> bool {
    stays_below(name) && !name.contains(['/', '\0', '\n'])
}
