//! `--nodes`: how many ready nodes are enough.

use std::str::FromStr;

/// In hundredths of a percent, so that `99.5%` is exact.
const WHOLE: usize = 10_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Threshold {
    Count(usize),
    /// Out of [`WHOLE`].
    Share(usize),
}

impl Threshold {
    /// Rounds up, since a gate must not open early.
    pub fn of(self, selected: usize) -> usize {
        match self {
            Self::Count(count) => count,
            Self::Share(share) => (selected * share).div_ceil(WHOLE),
        }
    }
}

impl FromStr for Threshold {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let number = |digits: &str| digits.bytes().all(|it| it.is_ascii_digit()).then(|| digits.parse().ok())?;
        let threshold = match text.strip_suffix('%').map(|percent| percent.split_once('.').unwrap_or((percent, ""))) {
            None => number(text).filter(|count| *count > 0).map(Self::Count),
            Some((whole, fraction)) => number(&format!("{whole}{fraction:0<2}"))
                .filter(|share| fraction.len() <= 2 && (1..=WHOLE).contains(share))
                .map(Self::Share),
        };
        threshold.ok_or("give a count from 1, or a percentage from 0.01% to 100%")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentage_rounds_up_and_nothing_else_is_taken_for_a_number() {
        let needed = |text: &str, selected| text.parse::<Threshold>().ok().map(|it| it.of(selected));
        for (text, selected, expected) in
            [("98%", 72, 71), ("98%", 100, 98), ("29%", 100, 29), ("99.5%", 1000, 995), ("1%", 3, 1), ("64", 8, 64)]
        {
            assert_eq!(needed(text, selected), Some(expected), "{text}");
        }
        for text in ["", "%", "0", "0%", "-1", "+5", "101%", "100.01%", "0.98", "1.234%", "1e2%", "98 %", "all"] {
            assert_eq!(needed(text, 100), None, "{text}");
        }
    }
}
