//! Arguments that several commands share.

mod connection;

use std::time::Duration;

use anyhow::Result;
use clap::{
    Args,
    builder::{PossibleValuesParser, TypedValueParser},
};
use nodewright_types::{Stage, State, duration, syntax};

pub use self::connection::Connection;
use crate::output::{self, Format, say};

#[derive(Args)]
#[command(next_help_heading = "Options for every command")]
pub struct Global {
    /// How to print the result
    #[arg(short, long, global = true, value_name = "FORMAT", default_value = "table", ignore_case = true)]
    pub output: Format,

    /// Show what would change, and change nothing
    #[arg(long, global = true)]
    pub dry_run: bool,

    /// Also print the patch for each node that is to change
    #[arg(short, long, global = true)]
    pub verbose: bool,

    #[command(flatten)]
    pub connection: Connection,
}

#[derive(Args)]
pub struct Confirmation {
    /// Do not ask before changing anything
    #[arg(short = 'y', long, alias = "yes")]
    confirm: bool,
}

impl Confirmation {
    /// For commands that never ask.
    pub const GIVEN: Self = Self { confirm: true };

    pub fn will_ask(&self) -> bool {
        !self.confirm
    }

    /// Whether to go on to the change that was just described.
    pub fn allows(&self, global: &Global) -> Result<bool> {
        if global.dry_run {
            say!("[dry-run] No changes applied")?;
            return Ok(false);
        }
        let allowed = self.confirm || output::confirm()?;
        if !allowed {
            say!("Aborted")?;
        }
        Ok(allowed)
    }
}

#[derive(Args)]
pub struct Owner {
    /// The NodeWright
    #[arg(long = "nodewright", alias = "skyhook", value_name = "NODEWRIGHT", value_parser = object_name)]
    pub resource: String,
}

/// Names go into URLs, selectors and keys, so nothing else may pass for one.
pub fn object_name(name: &str) -> Result<String, &'static str> {
    syntax::is_dns_subdomain(name).then(|| name.to_owned()).ok_or("a name has lower-case letters, digits, `-` and `.`")
}

/// A duration as kubectl takes it: in Go's syntax, or a bare number of seconds.
pub fn duration(text: &str) -> Result<Duration, String> {
    if let Ok(seconds) = text.parse::<u32>() {
        return Ok(Duration::from_secs(seconds.into()));
    }
    let signed = duration::parse(text).map_err(|error| error.to_string())?;
    signed.try_into().map_err(|_| "it must not be negative".to_owned())
}

pub fn stage_among(stages: &[Stage]) -> impl TypedValueParser<Value = Stage> + use<> {
    PossibleValuesParser::new(stages.iter().map(|stage| stage.as_str())).try_map(|word| word.parse::<Stage>())
}

pub fn state() -> impl TypedValueParser<Value = State> {
    PossibleValuesParser::new(State::ALL.map(State::as_str)).try_map(|word| word.parse::<State>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_as_kubectl_reads_them() {
        assert_eq!(duration("1h30m"), Ok(Duration::from_secs(5400)));
        assert_eq!(duration("90"), Ok(Duration::from_secs(90)));
        assert_eq!(duration("0"), Ok(Duration::ZERO));
        assert!(duration("-1s").is_err());
        assert!(duration("soon").is_err());
    }

    #[test]
    fn a_name_cannot_reach_into_a_url_or_a_selector() {
        assert!(object_name("gpu-tuning.v2").is_ok());
        for name in ["", "../nodes/a", "a,b=c", "a?watch=1", "Tuning"] {
            assert!(object_name(name).is_err(), "{name}");
        }
    }
}
