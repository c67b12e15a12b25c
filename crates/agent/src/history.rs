//! The versions of a package that the host has had.

use std::path::PathBuf;

use anyhow::Result;
use jiff::Timestamp;
use nodewright_package::Package;
use serde::{Deserialize, Serialize};

use crate::files;
use crate::settings::Settings;

const MAX_ENTRIES: usize = 100;

pub struct History {
    pub path: PathBuf,
}

#[derive(Default, Deserialize, Serialize)]
struct Content {
    #[serde(rename = "current-version")]
    current_version: String,
    /// Newest first.
    history: Vec<Entry>,
}

#[derive(Deserialize, Serialize)]
struct Entry {
    version: String,
    time: String,
}

impl History {
    pub fn new(settings: &Settings, package: &Package) -> Self {
        Self { path: settings.state_dir.join("history").join(format!("{}.json", package.name)) }
    }

    pub fn current_version(&self) -> Result<String> {
        Ok(self.read()?.map_or_else(|| "unknown".to_owned(), |content| content.current_version))
    }

    pub fn record(&self, version: &str) -> Result<()> {
        let mut history = self.read()?.unwrap_or_default().history;
        history.insert(0, Entry { version: version.to_owned(), time: Timestamp::now().to_string() });
        history.truncate(MAX_ENTRIES);
        files::write(&self.path, serde_json::to_vec(&Content { current_version: version.to_owned(), history })?)
    }

    fn read(&self) -> Result<Option<Content>> {
        let Some(text) = files::read(&self.path)? else { return Ok(None) };
        serde_json::from_str(&text).map(Some).or_else(|error| {
            let backup = self.path.with_added_extension("backup");
            eprintln!("warning: the history is corrupt ({error}); moving it to {}", backup.display());
            files::rename(&self.path, &backup).map(|()| None)
        })
    }
}
