//! Versions, durations and quantities.

use std::cmp::Ordering;

use jiff::SignedDuration;
use nodewright_types::{duration, quantity, version};
use proptest::prelude::*;

#[test]
fn versions_follow_gos_rules() {
    for valid in ["1", "v1", "1.2", "0.0.0", "v1.2.3-rc.1+build.05", "2024.7.7-test"] {
        assert!(version::is_valid(valid), "{valid}");
    }
    for invalid in
        ["", "v", "vv1", "V1", "01", "1.", "1.2-rc", "1-a.b.c", "1.2+b", "1.2.3.4", "1.2.3-01", " 1", "1.2.3 "]
    {
        assert!(!version::is_valid(invalid), "{invalid}");
    }
    let rising = ["bad", "1.0.0-2", "1.0.0-10", "1.0.0-alpha", "1.0.0-alpha.1", "1", "1.9", "v1.10"];
    assert!(rising.windows(2).all(|pair| version::compare(pair[0], pair[1]) == Ordering::Less));
    assert_eq!(version::compare("v1.2", "1.2.0+build"), Ordering::Equal);
}

#[test]
fn durations_read_and_print_as_in_go() {
    for (text, printed) in [
        ("0", "0s"),
        ("-0", "0s"),
        ("+90s", "1m30s"),
        ("1h", "1h0m0s"),
        ("1.5h30m", "2h0m0s"),
        (".5s", "500ms"),
        ("1.s", "1s"),
        ("-1500us", "-1.5ms"),
        ("10\u{3bc}s", "10\u{b5}s"),
        ("0.3333333333333333333h", "19m59.999999999s"),
        ("9223372036854775807ns", "2562047h47m16.854775807s"),
    ] {
        assert_eq!(duration::parse(text).map(duration::format).as_deref(), Ok(printed), "{text}");
    }
    for invalid in ["", "5", "s", ".s", "-", "1d", "1h 30m", "1h-5m", "1H", "00", "9223372036854775808ns"] {
        assert!(duration::parse(invalid).is_err(), "{invalid}");
    }
}

#[test]
fn quantities_are_exact() {
    for (text, value) in [
        ("500m", "0.5"),
        ("1.5Gi", "1610612736"),
        ("1E", "1000000000000000000"),
        ("1E3", "1000"),
        ("12e-1", "1.2"),
        ("-.5k", "-500"),
        ("9007199254740993", "9007199254740993"),
        ("0.1n", "0.000000001"),
        ("1e-2147483648", "0.000000001"),
        (".0", "0"),
    ] {
        assert_eq!(quantity::parse(text).map(|amount| amount.to_string()).as_deref(), Ok(value), "{text}");
    }
    for invalid in ["", "Mi", "1K", "1mi", "1 Gi", "1e", "1.2.3", "--1", "1e2147483647"] {
        assert!(quantity::parse(invalid).is_err(), "{invalid}");
    }
}

proptest! {
    #[test]
    fn a_printed_duration_reads_back(nanos: i64, shift in 0..63_u32) {
        let duration = SignedDuration::from_nanos(nanos >> shift);
        prop_assert_eq!(duration::parse(&duration::format(duration)), Ok(duration));
    }

    #[test]
    fn quantities_order_by_value(mebibytes: u32, kilobytes: u32) {
        let order = quantity::parse(&format!("{mebibytes}Mi"))?.cmp(&quantity::parse(&format!("{kilobytes}k"))?);
        prop_assert_eq!(order, (u64::from(mebibytes) << 20).cmp(&(u64::from(kilobytes) * 1000)));
    }

    #[test]
    fn versions_order_by_their_numbers(left: [u8; 3], right: [u8; 3]) {
        let text = |[major, minor, patch]: [u8; 3]| format!("{major}.{minor}.{patch}");
        prop_assert_eq!(version::compare(&text(left), &text(right)), left.cmp(&right));
    }

    #[test]
    fn whatever_parses_prints_as_the_same_value(
        text in r"[-+]?[0-9]{0,45}(\.[0-9]{0,45})?([hmsnukE]|[KGE]i|[mn]s|e-?[0-9]{1,11})?|\PC{0,8}",
    ) {
        if let Ok(parsed) = duration::parse(&text) {
            prop_assert_eq!(duration::parse(&duration::format(parsed)), Ok(parsed));
        }
        if let Ok(amount) = quantity::parse(&text) {
            prop_assert_eq!(quantity::parse(&amount.to_string()), Ok(amount));
        }
        prop_assert_eq!(version::compare(&text, &text), Ordering::Equal);
    }
}
