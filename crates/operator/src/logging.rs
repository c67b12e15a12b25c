//! Structured logs on standard error.

use std::fmt;

use jiff::Timestamp;
use nodewright_planner::environment::{Environment, InvalidSetting};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::{
    Layer,
    filter::Targets,
    fmt::{format::Writer, time::FormatTime},
    layer::SubscriberExt,
    util::SubscriberInitExt,
};

pub fn init(env: &Environment<impl Fn(&str) -> Option<String>>) -> Result<(), InvalidSetting> {
    let level = env.read("LOG_LEVEL", LevelFilter::DEBUG, level)?;
    let clock = env.read("LOG_TIME_ENCODER", Clock::Rfc3339(0), Clock::parse)?;
    let json = env.read("LOG_ENCODER", true, |value| match value {
        "json" => Ok(true),
        "console" => Ok(false),
        _ => Err("must be json or console"),
    })?;
    let filter = Targets::new()
        .with_target("nodewright", level)
        // It logs whole objects that do not decode, config and all. Each caller logs its own failures with their cause.
        .with_target("kube_client::client", LevelFilter::OFF)
        .with_default(level.min(LevelFilter::WARN));
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_ansi(false).with_timer(clock);
    let lines = if json { lines.json().flatten_event(true).with_span_list(false).boxed() } else { lines.boxed() };
    tracing_subscriber::registry().with(filter).with(lines).init();
    Ok(())
}

/// The Go operator's level names, and `trace`.
fn level(value: &str) -> Result<LevelFilter, &'static str> {
    match value.to_ascii_lowercase().as_str() {
        "trace" => Ok(LevelFilter::TRACE),
        "debug" => Ok(LevelFilter::DEBUG),
        "info" | "" => Ok(LevelFilter::INFO),
        "warn" => Ok(LevelFilter::WARN),
        "error" | "dpanic" | "panic" | "fatal" => Ok(LevelFilter::ERROR),
        _ => Err("must be trace, debug, info, warn or error"),
    }
}

enum Clock {
    /// With this many digits of a second.
    Rfc3339(usize),
    Seconds,
    Millis,
    Nanos,
}

impl Clock {
    fn parse(value: &str) -> Result<Self, &'static str> {
        match value.to_ascii_lowercase().as_str() {
            "rfc3339" => Ok(Self::Rfc3339(0)),
            "iso8601" => Ok(Self::Rfc3339(3)),
            "rfc3339nano" => Ok(Self::Rfc3339(9)),
            "epoch" | "" => Ok(Self::Seconds),
            "millis" => Ok(Self::Millis),
            "nanos" => Ok(Self::Nanos),
            _ => Err("must be rfc3339, rfc3339nano, iso8601, epoch, millis or nanos"),
        }
    }
}

impl FormatTime for Clock {
    fn format_time(&self, out: &mut Writer<'_>) -> fmt::Result {
        let now = Timestamp::now();
        match self {
            Self::Rfc3339(digits) => write!(out, "{now:.digits$}"),
            Self::Seconds => write!(out, "{}.{:06}", now.as_second(), now.subsec_microsecond()),
            Self::Millis => write!(out, "{}", now.as_millisecond()),
            Self::Nanos => write!(out, "{}", now.as_nanosecond()),
        }
    }
}
