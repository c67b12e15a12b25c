//! Kubernetes quantities, such as `500m` or `1.5Gi`, compared without floating point.

use std::{borrow::Cow, fmt};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::{split_decimal, text};

/// Kubernetes keeps nine decimal places, and rounds up beyond them.
const PLACES: i64 = 9;

/// Text that is not a quantity.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// It has the wrong form.
    #[error("{} is not a quantity such as 500m, 2 or 256Mi", text::quoted(.0))]
    Syntax(String),
    /// It does not fit in an [`Amount`].
    #[error("{} is too large or has too many digits", text::quoted(.0))]
    Range(String),
}

/// A quantity as the user wrote it. Any text decodes, so that validation can name a bad one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged, expecting = "a quantity must be a whole number or a string such as \"0.5\", \"500m\" or \"256Mi\"")]
pub enum Quantity {
    /// Written as a number.
    Int(i64),
    /// Written as a string.
    Text(String),
}

impl Quantity {
    /// Its value.
    pub fn amount(&self) -> Result<Amount, Error> {
        parse(&self.to_string())
    }

    /// Whether it is valid and zero, which the Go operator writes for "unset".
    pub fn is_zero(&self) -> bool {
        self.amount().is_ok_and(Amount::is_zero)
    }
}

impl Default for Quantity {
    fn default() -> Self {
        Self::Int(0)
    }
}

impl From<&str> for Quantity {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Int(number) => number.fmt(f),
            Self::Text(text) => text.fmt(f),
        }
    }
}

impl JsonSchema for Quantity {
    fn schema_name() -> Cow<'static, str> {
        "Quantity".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"x-kubernetes-int-or-string": true})
    }
}

/// The value of a quantity. It prints as a plain decimal number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Amount {
    nanos: i128,
}

impl Amount {
    /// Whether it is exactly zero.
    pub fn is_zero(self) -> bool {
        self.nanos == 0
    }

    /// Whether it is below zero.
    pub fn is_negative(self) -> bool {
        self.nanos < 0
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (sign, nanos) = (if self.is_negative() { "-" } else { "" }, self.nanos.unsigned_abs());
        let number = format!("{sign}{}.{:09}", nanos / 1_000_000_000, nanos % 1_000_000_000);
        f.pad(number.trim_end_matches('0').trim_end_matches('.'))
    }
}

/// Reads a Kubernetes quantity, such as `500m` or `256Mi`.
pub fn parse(text: &str) -> Result<Amount, Error> {
    let syntax = || Error::Syntax(text.to_owned());
    let (whole, fraction, suffix) = split_decimal(text.strip_prefix(['-', '+']).unwrap_or(text)).ok_or_else(syntax)?;
    let (twos, tens) = exponents(suffix).ok_or_else(syntax)?;
    let nanos =
        scale(whole, fraction.trim_end_matches('0'), twos, tens).ok_or_else(|| Error::Range(text.to_owned()))?;
    Ok(Amount { nanos: if text.starts_with('-') { -nanos } else { nanos } })
}

/// The powers of two and of ten that a suffix stands for.
fn exponents(suffix: &str) -> Option<(u32, i32)> {
    const BINARY: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
    const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
    let binary = BINARY.into_iter().zip((10..).step_by(10)).map(|(name, twos)| (name, (twos, 0)));
    let decimal = DECIMAL.into_iter().zip((-9..).step_by(3)).map(|(name, tens)| (name, (0, tens)));
    match binary.chain(decimal).find(|(name, _)| *name == suffix) {
        Some((_, exponents)) => Some(exponents),
        None => Some((0, suffix.strip_prefix(['e', 'E'])?.parse().ok()?)),
    }
}

/// `whole.fraction` times 2^`twos` times 10^`tens`, in billionths and rounded up.
fn scale(whole: &str, fraction: &str, twos: u32, tens: i32) -> Option<i128> {
    let digits = [whole, fraction, if whole.is_empty() && fraction.is_empty() { "0" } else { "" }].concat();
    let number = digits.parse::<u128>().ok()?.checked_mul(1 << twos)?;
    if number == 0 {
        return Some(0);
    }
    let shift = i64::from(tens) + PLACES - i64::try_from(fraction.len()).ok()?;
    let power = u32::try_from(shift.unsigned_abs()).ok().and_then(|shift| 10_u128.checked_pow(shift));
    let nanos = if shift < 0 { power.map_or(1, |power| number.div_ceil(power)) } else { number.checked_mul(power?)? };
    nanos.try_into().ok()
}
