//! Text that other programs read: node state, the agent's arguments, and messages.

use nodewright_types::{
    Interrupt, InterruptType, NodeState, PackageStatus, Stage, State,
    agent_protocol::{self, InterruptData},
    decode, text,
};
use proptest::{collection::vec, prelude::*, sample::select};

const ENTRY: &str = r#"{"tuning|1.2.3":{"name":"tuning","version":"1.2.3","image":"a/b","containerSHA":"sha256:00","stage":"post-interrupt","state":"in_progress","restarts":1,"interruptPending":true}}"#;

#[test]
fn node_state_keeps_its_exact_json() {
    let plain = r#"{"a|1":{"name":"a","version":"1","image":"b","stage":"apply","state":"complete"}}"#;
    for json in [ENTRY, plain, "{}"] {
        assert_eq!(NodeState::parse(json).unwrap().to_json(), json);
    }
}

#[test]
fn corrupt_node_state_is_an_error_and_only_an_absent_one_is_empty() {
    let edits =
        [("post-interrupt", "later"), ("in_progress", "done"), ("tuning|", "other|"), (r#""image":"a/b","#, "")];
    let cut = (0..ENTRY.len()).map(|end| ENTRY[..end].to_owned());
    for json in cut.chain(edits.map(|(from, to)| ENTRY.replace(from, to))).chain(["null", "[]"].map(String::from)) {
        assert!(NodeState::from_annotation(Some(&json)).is_err(), "{json}");
    }
    assert_eq!(NodeState::from_annotation(None), Ok(NodeState::default()));
}

#[test]
fn the_agent_gets_the_arguments_that_it_documents() {
    let reboot = InterruptData::from(&Interrupt { type_: InterruptType::Reboot, services: vec!["ignored".into()] });
    assert_eq!(
        agent_protocol::interrupt_args("/c", &reboot),
        ["interrupt", "/root", "/c", "eyJ0eXBlIjoibm9kZV9yZXN0YXJ0In0="]
    );
    assert_eq!(agent_protocol::run_args(Stage::Apply, "/c"), ["run", "apply", "--root", "/root", "--copy", "/c"]);
    assert_eq!(agent_protocol::check_args(Stage::PostInterrupt, "/c"), ["post-interrupt-check", "/root", "/c"]);
    assert_eq!(agent_protocol::copy_dir("/var/lib/skyhook/", "n", "p", "1", "u", 7), "/var/lib/skyhook/n/p-1-u-7");
    assert_eq!(agent_protocol::resource_id("n", "u", 7, "p", "1"), "n-u-7_p_1");
}

#[test]
fn unsafe_text_is_escaped_and_long_text_is_cut() {
    assert_eq!(text::safe("a\n\u{1b}[2J\u{202e}\u{e9}", 80), "a\\n\\u{1b}[2J\\u{202e}\u{e9}");
    assert_eq!([text::safe("abcde", 5), text::safe("abcdef", 5)], ["abcde", "ab..."]);
}

proptest! {
    #[test]
    fn node_state_reads_back(entries in vec((".*", ".*", select(&Stage::ALL), select(&State::ALL), any::<i32>()), 0..4)) {
        let entry = |(name, version, stage, state, restarts)| {
            PackageStatus { name, version, stage, state, restarts, ..PackageStatus::default() }
        };
        let state: NodeState = entries.into_iter().map(entry).collect();
        prop_assert_eq!(NodeState::parse(&state.to_json()), Ok(state));
    }

    #[test]
    fn the_agents_inputs_read_back(
        type_ in select(&InterruptType::ALL), services in vec(".*", 0..3), stages in vec(select(&Stage::ALL), 0..4),
    ) {
        let data = InterruptData::from(&Interrupt { type_, services });
        prop_assert_eq!(InterruptData::decode(&data.encode()), Ok(data));
        prop_assert_eq!(agent_protocol::parse_skip_checks(&agent_protocol::format_skip_checks(&stages)), Ok(stages));
    }

    #[test]
    fn errors_about_any_input_are_one_short_line(input in "(?s).{0,100}", max in 0..50_usize) {
        let line = text::safe(&input, max);
        prop_assert!(line.chars().count() <= max);
        let errors = [
            NodeState::parse(&input).err().map(|error| error.to_string()),
            InterruptData::decode(&input).err().map(|error| error.to_string()),
            decode::documents(&input).err().map(|error| error.to_string()),
        ];
        prop_assert!(errors.iter().flatten().chain([&line]).all(|message| !message.contains(char::is_control)));
    }
}
