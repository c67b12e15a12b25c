//! Package versions, by the rules of Go's `x/mod/semver` with an optional `v`: `1` and `1.2` are versions too, and
//! build metadata plays no part in the order.

use std::cmp::Ordering;

use crate::text;

/// Text that is not a version.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{} is not a semantic version such as 1.2.3", text::quoted(.0))]
pub struct Error(String);

/// A version's place in the order: `v1.2` equals `1.2.0+build`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Version(semver::Version);

impl Version {
    /// Reads a package's version.
    pub fn parse(text: &str) -> Result<Self, Error> {
        let bare = text.strip_prefix('v').unwrap_or(text);
        // Padding at the very end leaves a short version with a suffix invalid, as it is in Go.
        let padding = ".0".repeat(2_usize.saturating_sub(bare.matches('.').count()));
        let version = semver::Version::parse(&format!("{bare}{padding}")).map_err(|_| Error(text.to_owned()))?;
        Ok(Self(semver::Version { build: semver::BuildMetadata::EMPTY, ..version }))
    }
}

/// Whether [`Version::parse`] accepts it.
pub fn is_valid(text: &str) -> bool {
    Version::parse(text).is_ok()
}

/// Orders two versions. Invalid ones equal each other and come before every valid one.
pub fn compare(left: &str, right: &str) -> Ordering {
    Version::parse(left).ok().cmp(&Version::parse(right).ok())
}
