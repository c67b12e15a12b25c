//! Durations in Go's syntax, such as `90s` or `1h30m`.

use std::{borrow::Cow, fmt};

use jiff::SignedDuration;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Serialize};

use crate::{split_decimal, text};

const MICROSECOND: u128 = 1_000;
const MILLISECOND: u128 = 1_000 * MICROSECOND;
const SECOND: u128 = 1_000 * MILLISECOND;
const MINUTE: u128 = 60 * SECOND;
const HOUR: u128 = 60 * MINUTE;

/// Text that is not a duration.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// It has the wrong form.
    #[error("{} is not a duration such as 90s or 1h30m (the units are h, m, s, ms, us and ns)", text::quoted(.0))]
    Syntax(String),
    /// It does not fit in 64 bits of nanoseconds.
    #[error("{} is longer than the longest duration, 2562047h", text::quoted(.0))]
    Range(String),
}

/// A duration as the user wrote it. Any text decodes, so that validation can name a bad one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct GoDuration(pub String);

impl GoDuration {
    /// The duration that the text stands for.
    pub fn parse(&self) -> Result<SignedDuration, Error> {
        parse(&self.0)
    }

    /// The duration, if it is valid and above zero.
    pub fn positive(&self) -> Option<SignedDuration> {
        self.parse().ok().filter(SignedDuration::is_positive)
    }

    /// The duration rounded up to seconds, if it is valid and not negative.
    pub fn whole_seconds(&self) -> Option<i64> {
        let duration = self.parse().ok().filter(|duration| !duration.is_negative())?;
        Some(duration.as_secs() + i64::from(duration.subsec_nanos() > 0))
    }
}

impl From<&str> for GoDuration {
    fn from(text: &str) -> Self {
        Self(text.to_owned())
    }
}

impl fmt::Display for GoDuration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl JsonSchema for GoDuration {
    fn schema_name() -> Cow<'static, str> {
        "Duration".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        String::json_schema(generator)
    }
}

/// Accepts what Go's `time.ParseDuration` does.
pub fn parse(text: &str) -> Result<SignedDuration, Error> {
    let syntax = || Error::Syntax(text.to_owned());
    let mut rest = text.strip_prefix(['-', '+']).unwrap_or(text);
    if rest == "0" {
        return Ok(SignedDuration::ZERO);
    }
    let mut nanos: u128 = 0;
    loop {
        let (whole, fraction, after) = split_decimal(rest).ok_or_else(syntax)?;
        let unit_end = after.find(|c: char| c == '.' || c.is_ascii_digit()).unwrap_or(after.len());
        let (unit, after) = after.split_at(unit_end);
        let unit = unit_nanos(unit).ok_or_else(syntax)?;
        let digit = |byte: u8| u128::from(byte - b'0') * unit;
        let whole = whole.bytes().fold(0_u128, |sum, byte| sum.saturating_mul(10).saturating_add(digit(byte)));
        let fraction = fraction.bytes().rfold(0, |sum, byte| (sum + digit(byte)) / 10);
        nanos = nanos.saturating_add(whole).saturating_add(fraction);
        rest = after;
        if rest.is_empty() {
            break;
        }
    }
    let signed = i128::try_from(nanos).unwrap_or(i128::MAX) * if text.starts_with('-') { -1 } else { 1 };
    i64::try_from(signed).map(SignedDuration::from_nanos).map_err(|_| Error::Range(text.to_owned()))
}

fn unit_nanos(unit: &str) -> Option<u128> {
    match unit {
        "ns" => Some(1),
        "us" | "\u{b5}s" | "\u{3bc}s" => Some(MICROSECOND),
        "ms" => Some(MILLISECOND),
        "s" => Some(SECOND),
        "m" => Some(MINUTE),
        "h" => Some(HOUR),
        _ => None,
    }
}

/// Prints a duration as Go does: `1m30s`, `1h0m0s`, `1.5ms`.
pub fn format(duration: SignedDuration) -> String {
    let sign = if duration.is_negative() { "-" } else { "" };
    let nanos = duration.as_nanos().unsigned_abs();
    let seconds = decimal(nanos % MINUTE, SECOND);
    match nanos {
        0 => "0s".to_owned(),
        1..MICROSECOND => format!("{sign}{nanos}ns"),
        MICROSECOND..MILLISECOND => format!("{sign}{}\u{b5}s", decimal(nanos, MICROSECOND)),
        MILLISECOND..SECOND => format!("{sign}{}ms", decimal(nanos, MILLISECOND)),
        SECOND..MINUTE => format!("{sign}{seconds}s"),
        MINUTE..HOUR => format!("{sign}{}m{seconds}s", nanos / MINUTE),
        HOUR.. => format!("{sign}{}h{}m{seconds}s", nanos / HOUR, nanos % HOUR / MINUTE),
    }
}

fn decimal(nanos: u128, unit: u128) -> String {
    let number = format!("{}.{:0width$}", nanos / unit, nanos % unit, width = unit.ilog10() as usize);
    number.trim_end_matches('0').trim_end_matches('.').to_owned()
}
