//! Globs, selectors and tolerations.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use nodewright_types::{decode, glob, keys, selector, taint};
use proptest::prelude::*;
use serde_json::{Value, json};

#[test]
fn globs_follow_gos_rules() {
    for (pattern, matching, other) in [
        ("*.conf", "a.b.conf", "a.conf.bak"),
        ("a*b*c", "abxbc", "abcx"),
        ("a*", "a", "ab/c"),
        ("a?c", "a\u{263a}c", "a/c"),
        ("[a-cx]", "b", "d"),
        ("[^a-c]", "d", "b"),
        ("[!a]", "!", "b"),
        (r"[\]\-]", "-", "a"),
        (r"a\*", "a*", "ab"),
    ] {
        assert_eq!(
            (glob::matches(pattern, matching), glob::matches(pattern, other)),
            (Ok(true), Ok(false)),
            "{pattern}"
        );
    }
    for invalid in ["[", "[]", "[]a]", "[^]", "[a-]", "[-a]", "[a-b-c]", "\\", "x[a"] {
        assert!(glob::matches(invalid, "a").is_err(), "{invalid}");
    }
}

fn expression(operator: &str, values: Value) -> LabelSelector {
    decode::from_value(json!({"matchExpressions": [{"key": "zone", "operator": operator, "values": values}]})).unwrap()
}

#[test]
fn each_selector_operator_matches_and_prints_as_in_kubernetes() {
    for (selector, query, expected) in [
        (LabelSelector::default(), "", [true, true, true]),
        (decode::from_value(json!({"matchLabels": {"zone": "a"}})).unwrap(), "zone=a", [true, false, false]),
        (expression("In", json!(["c", "a"])), "zone in (a,c)", [true, false, false]),
        (expression("NotIn", json!(["a"])), "zone notin (a)", [false, true, true]),
        (expression("Exists", json!([])), "zone", [true, true, false]),
        (expression("DoesNotExist", json!(null)), "!zone", [false, false, true]),
    ] {
        let matches = |zone: Option<&'static str>| selector::matches(&selector, |key| zone.filter(|_| key == "zone"));
        assert_eq!([Some("a"), Some("b"), None].map(matches), expected, "{query}");
        assert_eq!(selector::to_query(&selector).as_deref(), Ok(query));
    }
}

#[test]
fn an_invalid_selector_gives_no_query() {
    for (operator, values) in [("In", json!(["a),b"])), ("In", json!([])), ("Exists", json!(["a"])), ("Is", json!([]))]
    {
        assert!(selector::to_query(&expression(operator, values)).is_err(), "{operator}");
    }
    assert!(!selector::matches(&expression("Is", json!([])), |_| Some("a")));
}

#[test]
fn tolerations_match_as_in_the_scheduler() {
    let gpu = taint::parse("nvidia.com/gpu=present:NoSchedule").unwrap();
    for (toleration, expected) in [
        (json!({"operator": "Exists"}), true),
        (json!({"key": "nvidia.com/gpu", "value": "present"}), true),
        (json!({"key": "nvidia.com/gpu", "effect": "NoSchedule"}), false),
        (json!({"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoExecute"}), false),
        (json!({"key": "other", "operator": "Exists"}), false),
    ] {
        assert_eq!(taint::tolerates(&decode::from_value(toleration.clone()).unwrap(), &gpu), expected, "{toleration}");
    }
}

#[test]
fn bad_taints_are_refused() {
    for invalid in ["", "a", "a=b", ":NoSchedule", "a=b=c:NoSchedule", "a:Never", "a:NoSchedule:NoSchedule"] {
        assert!(taint::parse(invalid).is_err(), "{invalid}");
    }
    let accepted = |key: &str| taint::parse_runtime_required(&format!("{key}:NoSchedule")).is_ok();
    assert!(accepted(&"a".repeat(53)) && !accepted(&"a".repeat(54)) && !accepted("example.com/a"));
    assert_eq!(taint::parse(keys::LEGACY_RUNTIME_REQUIRED_TAINT), Ok(taint::legacy_runtime_required()));
}

/// The definition of `*` and `?`, with no regard for speed.
fn matches_by_definition(pattern: &[u8], name: &[u8]) -> bool {
    match pattern {
        [] => name.is_empty(),
        [b'*', rest @ ..] => {
            (0..=name.len()).any(|i| !name[..i].contains(&b'/') && matches_by_definition(rest, &name[i..]))
        }
        [token, rest @ ..] => {
            name.first().is_some_and(|byte| byte == token || (*token == b'?' && *byte != b'/'))
                && matches_by_definition(rest, &name[1..])
        }
    }
}

proptest! {
    #[test]
    fn stars_match_by_their_definition(pattern in "[ab/*?]{0,6}", name in "[ab/]{0,6}") {
        prop_assert_eq!(glob::matches(&pattern, &name)?, matches_by_definition(pattern.as_bytes(), name.as_bytes()));
    }

    #[test]
    fn whether_a_glob_is_valid_does_not_depend_on_the_name(pattern in r"[\[\]\\^*?aé-]{0,8}", name in r"\PC{0,8}") {
        prop_assert_eq!(glob::matches(&pattern, &name).is_ok(), glob::matches(&pattern, "").is_ok());
    }

    #[test]
    fn a_parsed_taint_prints_back_and_is_tolerated_by_its_toleration(
        text in r"[a-c/.]{0,4}(=[a-c=]{1,3})?:(NoSchedule|NoExecute|\PC{0,3})",
    ) {
        if let Ok(parsed) = taint::parse(&text) {
            prop_assert_eq!(taint::format(&parsed), text);
            prop_assert!(taint::tolerates(&taint::toleration_for(&parsed), &parsed));
        }
    }
}
