//! What the start of a step's file says about how the kernel will run it.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Result, ensure};

/// As much of a `#!` line as the kernel reads.
const MAX_BYTES: u64 = 256;

/// The first line of a step's file, without its `\n`.
pub struct FirstLine(pub String);

impl FirstLine {
    pub fn read(file: &Path) -> io::Result<Self> {
        let mut start = Vec::new();
        File::open(file)?.take(MAX_BYTES).read_to_end(&mut start)?;
        Ok(Self(String::from_utf8_lossy(&start).split('\n').next().unwrap_or_default().to_owned()))
    }

    /// The program that a `#!` line names.
    pub fn interpreter(&self) -> Option<&str> {
        self.0.strip_prefix("#!")?.split_ascii_whitespace().next()
    }

    /// Whether the file is a compiled program and not a script.
    pub fn is_binary(&self) -> bool {
        self.0.starts_with("\x7fELF")
    }

    /// The kernel takes the carriage return for a part of the interpreter's name or argument.
    pub fn require_unix_line_ending(&self) -> Result<()> {
        ensure!(self.is_binary() || !self.0.ends_with('\r'), "it has Windows line endings: save it with LF");
        Ok(())
    }
}
