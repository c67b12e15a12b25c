//! Showing one board after another: redrawn in place on a terminal, and as a log of changes elsewhere.

use std::{
    collections::BTreeMap,
    io::{self, Write},
};

use anyhow::Result;
use console::Term;
use jiff::Timestamp;

use super::{board::Board, layout::Layout};
use crate::output::{self, Format, inert, say};

const CLEAR_TO_END_OF_LINE: &str = "\x1b[K";
const CLEAR_TO_END_OF_SCREEN: &str = "\x1b[J";
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

pub enum Screen {
    Live { size: (u16, u16), lines_drawn: usize },
    Log { told: BTreeMap<String, String>, trouble: Option<String> },
    Documents { format: Format, last: Option<Board> },
}

/// The rows and columns of standard output, if it is a terminal that can be drawn on.
pub fn terminal_size() -> Option<(u16, u16)> {
    Term::stdout().size_checked().filter(|_| !console::is_dumb())
}

impl Screen {
    pub fn new(format: Format) -> Self {
        match terminal_size() {
            _ if !format.is_for_people() => Self::Documents { format, last: None },
            Some(size) => Self::Live { size, lines_drawn: 0 },
            None => Self::Log { told: BTreeMap::new(), trouble: None },
        }
    }

    /// `warning` says why the board may be out of date.
    pub fn show(&mut self, board: Board, warning: Option<&str>, now: Timestamp) -> Result<()> {
        match self {
            Self::Live { size, lines_drawn } => redraw(&board, warning, now, size, lines_drawn)?,
            Self::Log { told, trouble } => {
                if trouble.as_deref() != warning {
                    *trouble = warning.map(str::to_owned);
                    warning.into_iter().for_each(output::warn);
                }
                log(&board, now, told)?;
            }
            Self::Documents { format, last } if last.as_ref() != Some(&board) => {
                if *format == Format::Yaml {
                    say!("---")?;
                }
                format.print(&board, || Ok(()))?;
                *last = Some(board);
            }
            Self::Documents { .. } => {}
        }
        Ok(())
    }
}

fn redraw(
    board: &Board,
    warning: Option<&str>,
    now: Timestamp,
    size: &mut (u16, u16),
    drawn: &mut usize,
) -> io::Result<()> {
    let new_size = terminal_size().unwrap_or(*size);
    let mut frame = match *drawn {
        // The terminal has rewrapped the old frame, so there is no telling where it starts.
        _ if new_size != *size => CLEAR_SCREEN.to_owned(),
        0 => String::new(),
        lines => format!("\r\x1b[{lines}A"),
    };
    // One row is the cursor's, and writing in the last column would wrap on some terminals.
    let [rows, columns] = [new_size.0, new_size.1].map(|length| usize::from(length).saturating_sub(1).max(1));
    let warning =
        warning.map(|it| console::truncate_str(&inert(format_args!("Warning: {it}")), columns, "…").into_owned());
    let mut lines = Layout::fit(board, now, rows - usize::from(warning.is_some()), columns);
    lines.extend(warning);
    frame.extend(lines.iter().flat_map(|line| [line, CLEAR_TO_END_OF_LINE, "\n"]));
    frame.push_str(CLEAR_TO_END_OF_SCREEN);
    (*size, *drawn) = (new_size, lines.len());
    let mut terminal = io::stdout().lock();
    terminal.write_all(frame.as_bytes())?;
    terminal.flush()
}

/// Prints a line for each NodeWright, compartment, node and kind of wait that reads otherwise than before.
fn log(board: &Board, now: Timestamp, told: &mut BTreeMap<String, String>) -> io::Result<()> {
    let mut facts = Vec::new();
    for progress in &board.node_wrights {
        let name = &progress.name;
        let complete = format!("{}, {}/{} nodes complete", progress.status, progress.finished, progress.selected);
        facts.push((name.clone(), complete));
        facts.extend(progress.compartments_worth_a_line().map(|(compartment, it)| {
            (
                format!("{name} compartment {compartment}"),
                format!("{}/{} complete, {}", it.completed, it.matched, progress.pace(it)),
            )
        }));
        facts.extend(progress.notes.iter().map(|note| (format!("{name}: {note}"), String::new())));
        facts.extend(progress.rows(true).into_iter().map(|it| (format!("{name} on {}", it.label), it.doing)));
        facts.extend(progress.waiting.keys().map(|reason| (format!("{name} waits: {reason}"), String::new())));
    }
    for (subject, fact) in facts.iter().filter(|(subject, fact)| told.get(subject) != Some(fact)) {
        say!("{now:.0} {subject}{}{fact}", if fact.is_empty() { "" } else { ": " })?;
    }
    *told = facts.into_iter().collect();
    Ok(())
}
