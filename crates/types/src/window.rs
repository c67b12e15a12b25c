//! Maintenance windows: when they are open, close and open next.
//!
//! A schedule names wall-clock times. One that daylight saving skips opens when the clocks change, and one that it
//! repeats opens the first time, so openings keep the schedule's order. A duration is elapsed time.

use std::iter;

use croner::{Cron, parser::CronParser};
use jiff::{
    SignedDuration, Timestamp,
    civil::DateTime,
    tz::{AmbiguousOffset, TimeZone},
};

use crate::{MaintenanceWindow, duration, text};

const MAX_SCHEDULE_LENGTH: usize = 256;
/// How many overlapping openings [`Windows::closes_at`] follows. `* * * * *` never closes.
const MAX_OVERLAPS: usize = 64;

/// What is wrong with a maintenance window.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// Its schedule does not parse.
    #[error("{} is not a valid cron schedule: {reason}", text::quoted(.schedule))]
    Schedule {
        /// As the user wrote it.
        schedule: String,
        /// What is wrong with it.
        reason: String,
    },
    /// Its duration does not parse.
    #[error(transparent)]
    Duration(#[from] duration::Error),
    /// Its duration is zero or negative.
    #[error("a window's duration must be greater than 0")]
    NotPositive,
    /// Its time zone is unknown.
    #[error("{} is not an IANA time zone such as Europe/Berlin", text::quoted(.0))]
    TimeZone(String),
}

/// A NodeWright's windows, taken together.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Windows(Vec<Window>);

impl Windows {
    /// Reads a spec's `maintenanceWindows`.
    pub fn parse(windows: &[MaintenanceWindow]) -> Result<Self, Error> {
        let parse = |window: &MaintenanceWindow| {
            Ok(Window { cron: schedule(window)?, length: length(window)?, zone: zone(window)? })
        };
        windows.iter().map(parse).collect::<Result<_, _>>().map(Self)
    }

    /// Whether there is no window.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether a drain may start at `time`. With no windows it always may.
    pub fn is_open(&self, time: Timestamp) -> bool {
        self.is_empty() || self.open_until(time).is_some()
    }

    /// When the window that is open at `time` closes, counting those that overlap or adjoin it as one. For windows
    /// that chain on and on, a time until which they are certainly open. `None` if none is open.
    pub fn closes_at(&self, time: Timestamp) -> Option<Timestamp> {
        iter::successors(self.open_until(time), |end| self.open_until(*end)).take(MAX_OVERLAPS).last()
    }

    /// The first opening after `time`.
    pub fn next_opening(&self, time: Timestamp) -> Option<Timestamp> {
        self.0.iter().filter_map(|window| window.next_opening(time)).min()
    }

    fn open_until(&self, time: Timestamp) -> Option<Timestamp> {
        let ends = self.0.iter().filter_map(|window| window.last_opening(time)?.checked_add(window.length).ok());
        ends.max().filter(|end| *end > time)
    }
}

#[derive(Clone, Debug, PartialEq)]
struct Window {
    cron: Cron,
    length: SignedDuration,
    zone: TimeZone,
}

impl Window {
    fn next_opening(&self, time: Timestamp) -> Option<Timestamp> {
        let next = |after: &DateTime| self.cron.find_next_occurrence(after, false).ok();
        let first = next(&wall_clock(self.zone.to_datetime(time))?);
        iter::successors(first, next).map_while(|wall| self.instant(wall)).find(|opening| *opening > time)
    }

    /// The latest opening at or before `time`.
    fn last_opening(&self, time: Timestamp) -> Option<Timestamp> {
        // Just after the clocks go back, wall-clock times ahead of the present one have already passed.
        let day_before = time.checked_sub(SignedDuration::from_hours(24)).ok()?;
        let latest = self.zone.to_offset(time).max(self.zone.to_offset(day_before)).to_datetime(time);
        let first = self.cron.find_previous_occurrence(&wall_clock(latest)?, true).ok();
        let previous = |before: &DateTime| self.cron.find_previous_occurrence(before, false).ok();
        iter::successors(first, previous).map_while(|wall| self.instant(wall)).find(|opening| *opening <= time)
    }

    fn instant(&self, wall: DateTime) -> Option<Timestamp> {
        let ambiguous = self.zone.to_ambiguous_timestamp(wall);
        let earlier = ambiguous.earlier().ok()?;
        match ambiguous.offset() {
            AmbiguousOffset::Gap { .. } => self.zone.following(earlier).next().map(|change| change.timestamp()),
            _ => Some(earlier),
        }
    }
}

/// A wall-clock time as cron sees it, without a fraction of a second.
fn wall_clock(time: DateTime) -> Option<DateTime> {
    time.with().subsec_nanosecond(0).build().ok()
}

pub(crate) fn schedule(window: &MaintenanceWindow) -> Result<Cron, Error> {
    let invalid = |reason: &str| Error::Schedule { schedule: window.schedule.clone(), reason: text::safe(reason, 160) };
    if window.schedule.len() > MAX_SCHEDULE_LENGTH {
        return Err(invalid(&format!("it has more than {MAX_SCHEDULE_LENGTH} characters")));
    }
    if window.schedule.split_whitespace().count() != 5 {
        return Err(invalid("it needs five fields: minute, hour, day of month, month, day of week"));
    }
    let parser = CronParser::builder().sloppy_ranges(true).build();
    let cron = parser.parse(&window.schedule).map_err(|error| invalid(&error.to_string()))?;
    match cron.find_next_occurrence(&DateTime::constant(2000, 1, 1, 0, 0, 0, 0), true) {
        Ok(_) => Ok(cron),
        Err(_) => Err(invalid("no date matches it")),
    }
}

pub(crate) fn length(window: &MaintenanceWindow) -> Result<SignedDuration, Error> {
    Some(window.duration.parse()?).filter(SignedDuration::is_positive).ok_or(Error::NotPositive)
}

pub(crate) fn zone(window: &MaintenanceWindow) -> Result<TimeZone, Error> {
    match window.time_zone.as_deref() {
        None | Some("") => Ok(TimeZone::UTC),
        Some(name) => {
            TimeZone::get(name).ok().filter(|zone| !zone.is_unknown()).ok_or_else(|| Error::TimeZone(name.to_owned()))
        }
    }
}
