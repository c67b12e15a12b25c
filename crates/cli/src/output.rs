//! Everything that the plugin prints goes through here, so that no text from a cluster or a file can drive a terminal.

use std::{
    fmt::Display,
    io::{self, Write},
};

use anyhow::{Result, bail};
use clap::ValueEnum;
use jiff::Timestamp;
use nodewright_types::text;
use serde::Serialize;
use tabwriter::TabWriter;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Table,
    Wide,
    Json,
    Yaml,
    Csv,
}

impl Format {
    pub fn is_wide(self) -> bool {
        self == Self::Wide
    }

    pub fn is_for_people(self) -> bool {
        matches!(self, Self::Table | Self::Wide)
    }

    /// Prints `value` as JSON or YAML if one of those was asked for, and otherwise calls `for_people`.
    pub fn print(self, value: &impl Serialize, for_people: impl FnOnce() -> io::Result<()>) -> Result<()> {
        let document = match self {
            Self::Table | Self::Wide => return Ok(for_people()?),
            Self::Json => serde_json::to_string_pretty(value)?,
            Self::Yaml => serde_saphyr::to_string(value)?,
            Self::Csv => bail!("this command prints no CSV"),
        };
        Ok(writeln!(io::stdout(), "{}", escape_remaining_controls(document.trim_end()))?)
    }

    /// Prints a list in any format. An empty cell has no value.
    pub fn print_rows<T: Serialize>(
        self,
        rows: &[T],
        headers: &[&str],
        cells: impl Fn(&T) -> Vec<String>,
    ) -> Result<()> {
        let lines = rows.iter().map(cells);
        match self {
            Self::Csv => Ok(csv(headers, lines)?),
            _ => self.print(&rows, || table(headers, lines.map(|line| line.iter().map(|it| or_dash(it)).collect()))),
        }
    }

    /// An image's digest, cut short in a plain table.
    pub fn digest(self, digest: Option<&str>) -> String {
        let length = if self == Self::Table { "sha256:".len() + 12 } else { usize::MAX };
        digest.unwrap_or_default().chars().take(length).collect()
    }
}

/// A variant's name, as JSON spells it.
pub fn word(variant: impl Serialize) -> String {
    serde_json::json!(variant).as_str().unwrap_or_default().to_owned()
}

pub fn or_dash(cell: &str) -> String {
    if cell.is_empty() { "-" } else { cell }.to_owned()
}

fn csv(headers: &[&str], rows: impl Iterator<Item = Vec<String>>) -> io::Result<()> {
    let mut out = io::BufWriter::new(io::stdout().lock());
    writeln!(out, "{}", headers.join(","))?;
    for row in rows {
        writeln!(out, "{}", row.iter().map(|it| csv_cell(it)).collect::<Vec<_>>().join(","))?;
    }
    out.flush()
}

/// An apostrophe keeps a spreadsheet from running text as a formula, or reading the version 1.10 as 1.1. Where the
/// decimal mark is a comma, a spreadsheet also begins a cell after each semicolon.
fn csv_cell(text: &str) -> String {
    let guard = |part: &str| {
        let is_formula = part.trim_start_matches([' ', '"']).starts_with(['=', '+', '-', '@']);
        let is_number = part.starts_with(|it: char| it.is_ascii_digit()) && part.parse::<f64>().is_ok();
        format!("{}{part}", if is_formula || is_number { "'" } else { "" })
    };
    let cell = inert(text).split(';').map(guard).collect::<Vec<_>>().join(";");
    if cell.contains([',', ';', '"']) { format!("\"{}\"", cell.replace('"', "\"\"")) } else { cell }
}

/// JSON may leave DEL and the C1 controls as they are, though terminals obey them. They occur only inside strings.
fn escape_remaining_controls(document: &str) -> String {
    let mut escaped = String::with_capacity(document.len());
    for character in document.chars() {
        match character {
            '\u{7f}'..='\u{9f}' => escaped.push_str(&format!("\\u{:04x}", u32::from(character))),
            _ => escaped.push(character),
        }
    }
    escaped
}

/// One line with its control characters spelled out.
pub fn inert(line: impl Display) -> String {
    text::safe(&line.to_string(), usize::MAX)
}

/// Prints one line to standard output.
pub fn line(line: impl Display) -> io::Result<()> {
    writeln!(io::stdout(), "{}", inert(line))
}

/// Prints one line to standard output, keeping the tabs between its fields.
pub fn fields<T: Display>(fields: impl IntoIterator<Item = T>) -> io::Result<()> {
    writeln!(io::stdout(), "{}", tabbed(fields))
}

/// Prints one line to standard error. There is nowhere left to report a failure to do so.
pub fn note(line: impl Display) {
    let _ = writeln!(io::stderr(), "{}", inert(line));
}

pub fn warn(line: impl Display) {
    note(format_args!("Warning: {line}"));
}

/// [`line`], formatted. With no arguments, an empty line.
macro_rules! say {
    () => {
        $crate::output::line("")
    };
    ($($argument:tt)+) => {
        $crate::output::line(format_args!($($argument)+))
    };
}
pub(crate) use say;

fn tabbed<T: Display>(fields: impl IntoIterator<Item = T>) -> String {
    fields.into_iter().map(inert).collect::<Vec<_>>().join("\t")
}

/// Prints headers, a row of dashes and the rows. Cells beyond the last header are left out.
pub fn table(headers: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> io::Result<()> {
    let mut table = TabWriter::new(io::BufWriter::new(io::stdout().lock())).minwidth(0).padding(2);
    writeln!(table, "{}", tabbed(headers))?;
    writeln!(table, "{}", tabbed(headers.iter().map(|header| "-".repeat(header.len()))))?;
    for row in rows {
        writeln!(table, "{}", tabbed(row.iter().take(headers.len())))?;
    }
    table.flush()?;
    table.into_inner().map_err(|error| io::Error::other(error.to_string()))?.flush()
}

/// How long ago, in its two largest units.
pub fn age(since: Timestamp, now: Timestamp) -> String {
    match now.duration_since(since).as_secs().max(0) {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds @ ..86400 => format!("{}h{:02}m", seconds / 3600, seconds % 3600 / 60),
        seconds => format!("{}d{:02}h", seconds / 86400, seconds % 86400 / 3600),
    }
}

/// Whether whoever read the output has stopped, as `head` does.
pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

/// Asks a question whose default answer is no.
pub fn confirm() -> Result<bool> {
    write!(io::stdout(), "Continue? [y/N]: ")?;
    io::stdout().flush()?;
    let mut answer = String::new();
    if io::stdin().read_line(&mut answer)? == 0 {
        say!()?;
        bail!("standard input ended without an answer, so nothing was changed; pass -y to skip the question");
    }
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_keeps_its_meaning_without_any_control_character() {
        let message = "a\u{1b}[2J\u{9b}31m\u{7f}é";
        let printed = escape_remaining_controls(&serde_json::to_string(message).unwrap());
        assert!(!printed.chars().any(char::is_control), "{printed:?}");
        assert_eq!(serde_json::from_str::<String>(&printed).unwrap(), message);
    }

    #[test]
    fn text_stays_text_in_a_spreadsheet() {
        let cells = ["=1+1", " @x", "-2", "1.10", "1.10.0", "a;=b", "say \"no\", twice", "a\r\n=b", "gpu-1", ""];
        let printed =
            ["'=1+1", "' @x", "'-2", "'1.10", "1.10.0", "\"a;'=b\"", r#""say ""no"", twice""#, r"a\r\n=b", "gpu-1", ""];
        assert_eq!(cells.map(csv_cell), printed);
    }

    #[test]
    fn a_cell_cannot_add_a_column_or_a_row() {
        let row = tabbed(["a\tb\nc", "d"]);
        assert_eq!((row.matches('\t').count(), row.lines().count()), (1, 1));
    }
}
