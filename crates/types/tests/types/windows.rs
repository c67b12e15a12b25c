use jiff::{SignedDuration, Timestamp, tz::TimeZone};
use nodewright_types::{MaintenanceWindow, window::Windows};
use proptest::{prelude::*, sample::select};

const NEW_YORK: &str = "America/New_York";

fn window(schedule: &str, duration: &str, zone: &str) -> MaintenanceWindow {
    MaintenanceWindow { schedule: schedule.into(), duration: duration.into(), time_zone: Some(zone.into()) }
}

fn windows(schedule: &str, duration: &str, zone: &str) -> Windows {
    Windows::parse(&[window(schedule, duration, zone)]).unwrap()
}

fn at(time: &str) -> Timestamp {
    time.parse().unwrap()
}

#[test]
fn with_no_window_any_time_will_do() {
    let (none, time) = (Windows::default(), at("2027-01-01T00:00Z"));
    assert_eq!((none.is_open(time), none.closes_at(time), none.next_opening(time)), (true, None, None));
}

#[test]
fn a_window_includes_its_start_and_not_its_end() {
    let saturdays = windows("0 22 * * SAT", "4h", "");
    let times = ["02T21:59:59.9Z", "02T22:00Z", "03T01:59:59.9Z", "03T02:00Z"].map(|it| at(&format!("2027-01-{it}")));
    assert_eq!(times.map(|time| saturdays.is_open(time)), [false, true, true, false]);
    assert_eq!(saturdays.next_opening(times[0]), Some(times[1]));
    assert_eq!(saturdays.next_opening(times[1]), Some(at("2027-01-09T22:00Z")));
    assert_eq!(saturdays.closes_at(times[1]), Some(times[3]));
}

#[test]
fn weekdays_and_days_of_the_month_read_as_in_cron() {
    for (schedule, next) in [
        ("0 0 * * 0", "2027-01-03"),
        ("0 0 * * 7", "2027-01-03"),
        ("0 0 * * sat-sun", "2027-01-02"),
        ("0 0 15 * MON", "2027-01-04"),
        ("0 0 29 2 *", "2028-02-29"),
    ] {
        let (schedule, next) = (windows(schedule, "1h", ""), at(&format!("{next}T00:00Z")));
        assert_eq!(schedule.next_opening(at("2027-01-01T00:00Z")), Some(next));
        assert!(schedule.is_open(next + SignedDuration::from_mins(59)));
    }
}

#[test]
fn windows_that_adjoin_close_as_one() {
    let both = Windows::parse(&[window("0 1 * * *", "1h", ""), window("0 3 * * *", "2h", "Europe/Berlin")]).unwrap();
    let time = at("2027-01-01T01:30Z");
    assert_eq!(both.closes_at(time), Some(at("2027-01-01T04:00Z")));
    assert!(windows("* * * * *", "1m", "").closes_at(time).unwrap() > time);
}

#[test]
fn a_time_that_the_clocks_skip_opens_when_they_change() {
    let nightly = windows("30 2 * * *", "1h", NEW_YORK);
    let change = at("2027-03-14T03:00-04:00");
    assert_eq!(nightly.next_opening(at("2027-03-14T00:00-05:00")), Some(change));
    assert_eq!(nightly.closes_at(change), Some(at("2027-03-14T04:00-04:00")));
    assert_eq!(nightly.next_opening(change), Some(at("2027-03-15T02:30-04:00")));
}

#[test]
fn a_time_that_the_clocks_repeat_opens_once_for_its_real_length() {
    let nightly = windows("30 1 * * *", "45m", NEW_YORK);
    let second_pass = at("2027-11-07T01:10-05:00");
    assert_eq!(nightly.closes_at(second_pass), Some(at("2027-11-07T01:15-05:00")));
    assert!(!nightly.is_open(at("2027-11-07T01:40-05:00")));
    assert_eq!(nightly.next_opening(second_pass), Some(at("2027-11-08T01:30-05:00")));
}

proptest! {
    /// Watches a wall clock minute by minute: a window opens when the clock first reaches or passes its time.
    #[test]
    fn windows_agree_with_a_wall_clock_around_its_changes(
        zone in select(&[NEW_YORK, "Europe/London", "Australia/Lord_Howe", "America/Santiago"]),
        change in 0..4_usize, hour in select(&[23, 0, 1, 2, 3]), minute in 0..60_i8,
        length in 1..300_i64, offset in -14_400..14_400_i64,
    ) {
        let subject = windows(&format!("{minute} {hour} * * *"), &format!("{length}m"), zone);
        let zone = TimeZone::get(zone)?;
        let change = zone.following(at("2027-01-01T00:00Z")).nth(change).unwrap().timestamp();
        let mut due = zone.to_datetime(change - SignedDuration::from_hours(72)).date().at(hour, minute, 0, 0);
        let mut openings = Vec::new();
        for tick in (-24 * 60..32 * 60).map(|minutes| change + SignedDuration::from_mins(minutes)) {
            while zone.to_datetime(tick) >= due {
                openings.push(tick);
                due = due.tomorrow()?;
            }
        }
        let time = change + SignedDuration::from_secs(offset);
        let end = openings.iter().rfind(|it| **it <= time).map(|it| *it + SignedDuration::from_mins(length));
        prop_assert_eq!(subject.closes_at(time), end.filter(|end| *end > time));
        prop_assert_eq!(subject.next_opening(time), openings.into_iter().find(|it| *it > time));
    }

    #[test]
    fn any_schedule_that_parses_is_open_at_its_next_opening(
        fields in proptest::array::uniform5(r"\*|\*|\*/[0-9]|[0-9]|[0-3][0-9]|[1-5]-[3-9]|[-0-9*/,?LW#+é]{1,4}"),
    ) {
        let now = at("2027-01-01T00:00Z");
        if let Ok(parsed) = Windows::parse(&[window(&fields.join(" "), "1s", "")]) {
            let next = parsed.next_opening(now).unwrap();
            prop_assert!(next > now && parsed.is_open(next));
        }
    }
}
