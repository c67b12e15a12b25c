//! A board as lines, for a terminal of a given size or for none.

use console::{Alignment, Style, measure_text_width, pad_str, truncate_str};
use jiff::Timestamp;
use nodewright_types::Status;

use super::board::{Board, Progress, Row};
use crate::output::{self, inert};

const WIDEST_BAR: usize = 40;
const NARROWEST_BAR: usize = 5;

#[derive(Clone, Copy)]
pub struct Layout {
    /// The terminal's width. Without one there are no bars and no colours.
    pub columns: Option<usize>,
    /// How many lines of nodes in flight, and of busy domains, each NodeWright gets. `None` lists every node singly.
    pub nodes: Option<usize>,
}

/// A line with a progress bar.
struct Gauge {
    label: String,
    /// Complete, in progress and failed.
    counts: [usize; 3],
    total: usize,
    remark: String,
    status: Option<Status>,
}

impl Layout {
    /// Lists as many nodes as fit, and cuts what is left to the terminal's size: a line that wraps cannot be redrawn.
    pub fn fit(board: &Board, now: Timestamp, rows: usize, columns: usize) -> Vec<String> {
        let with =
            |shown: &[&Progress], nodes| Self { columns: Some(columns), nodes: Some(nodes) }.lines_of(shown, now);
        let mut shown: Vec<_> = board.node_wrights.iter().collect();
        // The finished ones give way first.
        if with(&shown, 0).len() > rows && shown.iter().any(|it| it.status != Status::Complete) {
            shown.retain(|it| it.status != Status::Complete);
        }
        let mut candidates = (1..=rows).rev().map(|nodes| with(&shown, nodes));
        let mut lines = candidates.find(|lines| lines.len() <= rows).unwrap_or_else(|| with(&shown, 0));
        if lines.len() > rows {
            let more = lines.drain(rows.saturating_sub(1)..).count();
            lines.extend((rows > 0).then(|| format!("and {more} more lines")));
        }
        lines.iter().map(|line| truncate_str(line, columns, "…").into_owned()).collect()
    }

    pub fn lines(self, board: &Board, now: Timestamp) -> Vec<String> {
        self.lines_of(&board.node_wrights.iter().collect::<Vec<_>>(), now)
    }

    /// What comes from the cluster is made inert here, before any colour is added.
    fn lines_of(self, shown: &[&Progress], now: Timestamp) -> Vec<String> {
        if shown.is_empty() {
            return vec!["No NodeWrights found".to_owned()];
        }
        let gauges: Vec<Vec<_>> = shown.iter().copied().map(Gauge::all_of).collect();
        let widest = |width: fn(&Gauge) -> usize| gauges.iter().flatten().map(width).max().unwrap_or_default();
        let label = widest(|it| measure_text_width(&it.label)).min(self.columns.map_or(usize::MAX, |it| it / 3));
        let digits = widest(|it| it.total.to_string().len());
        // Room for the longest status, so that the bars keep their length as it changes.
        let remark = widest(|it| it.remark.len()).max(Status::InProgress.as_str().len());
        let room = self.columns.map(|columns| columns.saturating_sub(label + (2 * digits + 1) + 6));
        let bar = room.map(|room| room.saturating_sub(remark).max(room / 3).min(WIDEST_BAR));

        let mut lines = Vec::new();
        for (progress, gauges) in shown.iter().zip(&gauges) {
            lines.extend(gauges.iter().map(|gauge| self.gauge(gauge, label, bar.unwrap_or_default(), digits)));
            lines.extend(progress.notes.iter().map(|note| inert(format_args!("  {note}"))));
            lines.extend(self.nodes_in_flight(&progress.rows(self.nodes.is_some()), now));
            lines.extend(progress.waiting.iter().map(|(reason, nodes)| match nodes.as_slice() {
                [node] => inert(format_args!("  {node} waits: {reason}")),
                _ => inert(format_args!("  {} nodes wait: {reason}", nodes.len())),
            }));
            let shown = self.nodes.map_or(usize::MAX, |nodes| nodes / 4);
            lines.extend(progress.jobs_in_line().take(shown).map(|line| inert(format_args!("    {line}"))));
            if let more @ 1.. = progress.busy_domains.len().saturating_sub(shown) {
                lines.push(format!("    {more} {}domain(s) run protected pods", if shown > 0 { "more " } else { "" }));
            }
        }
        lines
    }

    fn gauge(self, gauge: &Gauge, label: usize, bar: usize, digits: usize) -> String {
        let is_cut = measure_text_width(&gauge.label) > label;
        let label = pad_str(&gauge.label, label, Alignment::Left, is_cut.then_some("…"));
        let bar = if bar < NARROWEST_BAR { String::new() } else { format!("{}  ", self.bar(gauge, bar)) };
        let count = format!("{}/{}", gauge.counts[0], gauge.total);
        let remark = self.paint(gauge.status.map_or_else(Style::new, colour), &gauge.remark);
        let label = self.paint(if gauge.status.is_some() { Style::new().bold() } else { Style::new() }, &label);
        format!("{label}  {bar}{count:>width$}  {remark}", width = 2 * digits + 1)
    }

    fn bar(self, gauge: &Gauge, width: usize) -> String {
        let [complete, working, failed, rest] = cells(gauge.counts, gauge.total, width);
        let parts = [
            (colour(Status::Complete), "█", complete),
            (colour(Status::InProgress), "▒", working),
            (colour(Status::Erroring), "x", failed),
            (Style::new().dim(), "·", rest),
        ];
        parts.into_iter().map(|(style, cell, count)| self.paint(style, &cell.repeat(count))).collect()
    }

    fn nodes_in_flight(self, rows: &[Row], now: Timestamp) -> Vec<String> {
        // Saying that there is one more takes as much room as showing it.
        let (shown, rest) = rows.split_at(self.nodes.filter(|most| rows.len() > most + 1).unwrap_or(rows.len()));
        let width = shown.iter().map(|it| it.label.len()).max().unwrap_or_default();
        let line = |it: &Row| {
            let age = it.since.map(|since| output::age(since, now)).unwrap_or_default();
            let line = inert(format_args!("  {:width$}  {age:>6}  {}", it.label, it.doing));
            self.paint(if it.failed { colour(Status::Erroring) } else { Style::new() }, &line)
        };
        let more: usize = rest.iter().map(|it| it.nodes).sum();
        shown.iter().map(line).chain((more > 0).then(|| format!("  and {more} more in flight"))).collect()
    }

    fn paint(self, style: Style, text: &str) -> String {
        if self.columns.is_some() && !text.is_empty() { style.apply_to(text).to_string() } else { text.to_owned() }
    }
}

impl Gauge {
    fn all_of(progress: &Progress) -> Vec<Self> {
        let whole = Self {
            label: inert(&progress.name),
            counts: [progress.finished, progress.count(Status::InProgress), progress.count(Status::Erroring)],
            total: progress.selected,
            remark: progress.status.to_string(),
            status: Some(progress.status),
        };
        let size = |count: i64| usize::try_from(count).unwrap_or_default();
        let parts = progress.compartments_worth_a_line().map(|(name, compartment)| Self {
            label: inert(format_args!("  {name}")),
            counts: [size(compartment.completed), size(compartment.in_progress), 0],
            total: size(compartment.matched),
            remark: progress.pace(compartment),
            status: None,
        });
        [whole].into_iter().chain(parts).collect()
    }
}

fn colour(status: Status) -> Style {
    match status {
        Status::Complete => Style::new().green(),
        Status::InProgress => Style::new().cyan(),
        Status::Erroring => Style::new().red(),
        Status::Blocked | Status::Paused | Status::Disabled => Style::new().yellow(),
        Status::Waiting | Status::Unknown => Style::new(),
    }
}

/// Shares a bar among complete, working, failed and other nodes. One failure in a thousand still gets a cell, and the
/// bar is full only when every node is complete.
fn cells([complete, working, failed]: [usize; 3], total: usize, width: usize) -> [usize; 4] {
    if complete >= total {
        return [width, 0, 0, 0];
    }
    let share = |count: usize| (count * width / total).max(count.min(1));
    let failed = share(failed).min(width);
    let working = share(working).min(width - failed);
    let complete = share(complete).min(width - failed - working);
    [complete, working, failed, width - complete - working - failed]
}

#[cfg(test)]
mod tests {
    use nodewright_planner::explain::Reason;

    use super::{super::board::InFlight, *};

    fn progress(name: &str, status: Status, in_flight: usize) -> Progress {
        let summary = format!("fails \u{1b}[2J\n{}", "節".repeat(80));
        let reason = Reason { kind: "Failed", summary, ..Reason::default() };
        let node = |index| InFlight {
            node: format!("gpu-{index}"),
            domain: None,
            failed: index == 0,
            reasons: vec![reason.clone()],
        };
        Progress {
            name: name.to_owned(),
            status,
            selected: 1000,
            finished: 0,
            nodes: [(status, 1000)].into(),
            topology_key: None,
            notes: Vec::new(),
            busy_domains: [].into(),
            compartments: [].into(),
            in_flight: (0..in_flight).map(node).collect(),
            waiting: [].into(),
            is_settled: false,
        }
    }

    #[test]
    fn a_live_frame_fits_any_terminal_and_keeps_the_work_in_view() {
        let mut node_wrights: Vec<_> = (0..30).map(|it| progress(&format!("done-{it}"), Status::Complete, 0)).collect();
        node_wrights.push(progress("os", Status::InProgress, 100));
        let board = Board { node_wrights };
        for (rows, columns) in [(0, 1), (1, 1), (2, 10), (5, 23), (23, 79), (60, 200)] {
            let lines = Layout::fit(&board, Timestamp::UNIX_EPOCH, rows, columns);
            assert!(lines.len() <= rows && lines.iter().all(|it| measure_text_width(it) <= columns), "{lines:#?}");
            assert!(lines.iter().all(|line| !line.contains('\n') && !line.contains("\u{1b}[2J")), "{lines:#?}");
            assert_eq!(lines.iter().any(|line| line.contains("gpu-0")), rows >= 5, "{lines:#?}");
        }
    }

    #[test]
    fn a_bar_hides_no_failure_and_is_never_full_early() {
        assert_eq!(cells([999, 0, 1], 1000, 20), [19, 0, 1, 0]);
        assert_eq!(cells([999, 0, 0], 1000, 20), [19, 0, 0, 1]);
        assert_eq!(cells([998, 1, 1], 1000, 20), [18, 1, 1, 0]);
        assert_eq!(cells([5, 2, 0], 10, 20), [10, 4, 0, 6]);
        assert_eq!(cells([5, 7, 0], 36, 6), [1, 1, 0, 4]);
        assert_eq!(cells([0, 0, 0], 0, 20), [20, 0, 0, 0]);
    }
}
