//! The results.

use std::fmt;
use std::io::Write;
use std::time::Instant;

use k8s_tests::program::quantile;
use tabwriter::TabWriter;

use crate::contender::{OURS, PEER};

struct Sample {
    contender: &'static str,
    work: &'static str,
    figure: String,
    value: f64,
}

#[derive(Default)]
pub struct Table(Vec<Sample>);

/// Takes one contender's figures.
pub struct Figures<'a> {
    table: &'a mut Table,
    contender: &'static str,
}

impl Figures<'_> {
    /// Also prints it, so that a long run that fails has not been for nothing.
    pub fn add(&mut self, work: &'static str, figure: &str, value: f64) {
        eprintln!("  {work}: {figure} = {}", rounded(value));
        self.table.0.push(Sample { contender: self.contender, work, figure: figure.to_owned(), value });
    }
}

impl Table {
    pub fn figures(&mut self, contender: &'static str) -> Figures<'_> {
        Figures { table: self, contender }
    }

    fn median(&self, contender: &str, row: (&str, &str)) -> Option<f64> {
        let samples =
            self.0.iter().filter(|sample| sample.contender == contender && (sample.work, &*sample.figure) == row);
        let values: Vec<_> = samples.map(|sample| sample.value).collect();
        (!values.is_empty()).then(|| quantile(&values, 0.5))
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rows = Vec::new();
        for row in self.0.iter().map(|sample| (sample.work, &*sample.figure)) {
            if !rows.contains(&row) {
                rows.push(row);
            }
        }
        let columns = if self.0.iter().any(|sample| sample.contender == PEER) { 5 } else { 3 };
        let mut writer = TabWriter::new(Vec::new());
        let mut line = |cells: [&str; 5]| writeln!(writer, "{}", cells[..columns].join("\t")).map_err(|_| fmt::Error);
        line(["WORK", "FIGURE", "OURS", "PEER", "PEER/OURS"])?;
        for row in rows {
            let (ours, peer) = (self.median(OURS, row), self.median(PEER, row));
            let ratio = ours.zip(peer).map(|(ours, peer)| peer / ours).filter(|ratio| ratio.is_finite());
            let [ours, peer, ratio] = [ours, peer, ratio].map(|value| value.map_or("-".to_owned(), rounded));
            line([row.0, row.1, &ours, &peer, &ratio])?;
        }
        f.write_str(&String::from_utf8_lossy(&writer.into_inner().map_err(|_| fmt::Error)?))
    }
}

/// How long something takes.
pub fn milliseconds(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64() * 1000.0
}

fn rounded(value: f64) -> String {
    let decimals = match value {
        _ if value.fract() == 0.0 => 0,
        100.0.. => 0,
        10.0.. => 1,
        _ => 2,
    };
    format!("{value:.decimals$}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_holds_each_median_and_their_ratio() {
        let mut table = Table::default();
        for (contender, value) in [(OURS, 2.0), (PEER, 30.0), (OURS, 9.0), (PEER, 10.0), (OURS, 2.5), (PEER, 20.0)] {
            table.figures(contender).add("rollout", "seconds", value);
        }
        table.figures(OURS).add("plugin", "ms", 12.34);
        let text = table.to_string();
        let rows: Vec<Vec<_>> = text.lines().skip(1).map(|line| line.split_whitespace().collect()).collect();
        assert_eq!(rows, [["rollout", "seconds", "2.50", "20", "8"], ["plugin", "ms", "12.3", "-", "-"]]);
    }
}
