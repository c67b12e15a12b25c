//! The annotations that hold a node's progress: their stored format, and damage to them.

use nodewright_planner::{
    Cache, Settings,
    hold::{Cause, Failure},
    observed::NodeWrightView,
    reconcile::Reconcile,
    record::{Phase, Record, RunState},
    report::report,
};
use nodewright_types::{Stage, conditions, keys};
use proptest::{prelude::*, sample::Index, test_runner::RngSeed};
use serde_json::{Value, json};

use crate::{
    kit::{MAIN, cluster, rebooting},
    sim::{mins, set},
};

/// As version 0.23 writes it, with every field set. Never edit it: nodes carry this into every later release.
const RECORD: &str = include_str!("record-0.23.json");

const NODE_STATE: &str = r#"{
    "aa|1.0.0": {"name": "aa", "version": "1.0.0", "image": "example.com/aa", "stage": "interrupt", "state": "erroring", "restarts": 1},
    "bb|2.0.0": {"name": "bb", "version": "2.0.0", "image": "example.com/bb", "stage": "config", "state": "in_progress", "interruptPending": true}
}"#;

#[test]
fn a_record_from_version_0_23_opens_with_nothing_lost() {
    let record: Record = serde_json::from_str(RECORD).unwrap();
    assert_eq!(json!(record), serde_json::from_str::<Value>(RECORD).unwrap());
    let (slot, interrupt) = (record.slot.unwrap(), record.interrupt.unwrap());
    assert!(slot.drains && slot.domain.as_deref() == Some("rack-7") && interrupt.is_reboot());
    assert_eq!(interrupt.run.state, RunState::Launched("2027-01-04T00:05:00Z".parse().unwrap()));
    let run = record.packages["bb"].run.clone().unwrap();
    assert_eq!((run.stage, run.run.failure), (Stage::Config, Some(Failure::CannotRun("OutOfcpu".to_owned()))));
}

#[test]
fn a_record_from_version_0_23_gets_its_phase_and_keeps_its_waits() {
    let mut old: Value = serde_json::from_str(RECORD).unwrap();
    let migrated = |old: &Value| {
        let mut record: Record = serde_json::from_value(old.clone()).unwrap();
        record.migrate(false);
        record
    };
    let record = migrated(&old);
    let unfit = Cause::Unfit { reason: "the node is not Ready".into(), timed_out: true };
    assert_eq!((record.phase, record.hold.clone().unwrap().cause), (Phase::Verifying, unfit));
    let mut expected = old.clone();
    let moved = json!({
        "phase": "Verifying", "hold": record.hold, "slot": {"heldSince": null}, "outage": {"comeback": null, "drained": true},
        "verification": {"since": "2027-01-04T00:03:00Z", "fitSince": "2027-01-04T00:04:00Z", "timedOut": true},
    });
    json_patch::merge(&mut expected, &moved);
    assert_eq!(json!(record), expected);

    json_patch::merge(&mut old, &json!({"outage": null}));
    let Record { phase: Phase::Waiting, hold: Some(hold), .. } = migrated(&old) else { panic!("it does not wait") };
    assert_eq!((hold.cause.kind(), hold.since), ("ProtectedPod", "2027-01-04T00:01:00Z".parse().ok()));
}

#[test]
fn a_record_from_a_later_release_still_opens() {
    let record: Record = serde_json::from_str(r#"{"slot": {"drains": true, "unknown": 1}, "unknown": {}}"#).unwrap();
    assert!(record.slot.unwrap().drains);
}

#[test]
fn damaged_state_stops_only_its_node_and_is_never_taken_for_nothing_installed() {
    for key in [keys::node_state(MAIN), keys::record(MAIN)] {
        let mut sim = cluster(2);
        sim.create(MAIN, rebooting(json!({})));
        sim.settle();
        sim.edit_node("n00", |node| set(&mut node.annotations, &key, Some("{")));
        sim.set_version(MAIN, "2.0.0");
        sim.run_for(mins(60));
        assert_eq!((sim.boots(), sim.node("n00").annotations.get(&key)), (vec![1, 2], Some("{")));
        assert!(sim.condition(conditions::NODE_STATE_MALFORMED).contains("n00"));
    }
}

fn pointers(value: &Value, at: &str) -> Vec<String> {
    let children: Vec<_> = match value {
        Value::Object(fields) => fields.iter().map(|(key, child)| (key.clone(), child)).collect(),
        Value::Array(items) => items.iter().enumerate().map(|(index, child)| (index.to_string(), child)).collect(),
        _ => Vec::new(),
    };
    children
        .into_iter()
        .flat_map(|(key, child)| pointers(child, &format!("{at}/{}", key.replace('/', "~1"))))
        .chain([at.to_owned()])
        .collect()
}

/// Mostly values of the right type, since the others get no further than the parser.
fn damage(json: &str, edits: &[(Index, Index)]) -> String {
    let mut whole: Value = serde_json::from_str(json).unwrap();
    for (place, choice) in edits {
        let all = pointers(&whole, "");
        let value = whole.pointer_mut(place.get::<String>(&all)).unwrap();
        let choices = match &*value {
            Value::Bool(flag) => json!([!flag]),
            Value::Number(_) => json!([0, 1, i32::MAX, u32::MAX, u64::MAX, -1]),
            Value::String(text) if text.ends_with('Z') => json!(["9999-12-30T22:00:00Z", "-009999-01-02T02:00:00Z"]),
            Value::String(text) if text.parse::<Stage>().is_ok() => json!(Stage::ALL),
            Value::String(_) => json!(["", "aa", "bb", "1.0.0", "complete", "skipped", "boot-0", "é\u{0}".repeat(400)]),
            _ => json!([{}, {}, null, [], "due"]),
        };
        *value = choice.get(choices.as_array().unwrap()).clone();
    }
    whole.to_string()
}

fn edits(most: usize) -> impl Strategy<Value = Vec<(Index, Index)>> {
    prop::collection::vec(any::<(Index, Index)>(), 0..=most)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_annotation_makes_the_planner_panic(record in edits(6), state in edits(2), flags in any::<[bool; 4]>()) {
        let [reapply_on_reboot, is_cordoned, is_deleting, has_rebooted] = flags;
        let sim = cluster(1);
        let mut node = sim.node("n00").clone();
        set(&mut node.annotations, &keys::record(MAIN), Some(&damage(RECORD, &record)));
        set(&mut node.annotations, &keys::node_state(MAIN), Some(&damage(NODE_STATE, &state)));
        set(&mut node.annotations, &keys::cordon(MAIN), is_cordoned.then_some("true"));
        (node.unschedulable, node.boot_id) = (is_cordoned, format!("boot-{}", u8::from(has_rebooted)));
        let spec = rebooting(json!({
            "packages": {"bb": {"version": "2.0.0", "image": "example.com/bb", "uninstall": {"enabled": true}}},
            "topologyKey": "rack",
            "returnToService": {"allocatable": ["nvidia.com/gpu"], "soak": "1m", "timeout": "5m"},
        }));
        let deleted = is_deleting.then_some(sim.now);
        let metadata = json!({"name": MAIN, "uid": "uid-1", "finalizers": [keys::FINALIZER], "deletionTimestamp": deleted});
        let mut cache = Cache::new(Settings { reapply_on_reboot, ..Settings::default() }.into());
        cache.observe_node_wright(serde_json::from_value::<NodeWrightView>(json!({"metadata": metadata, "spec": spec})).unwrap());
        cache.world_mut().list_protected("job=Training", []);
        for round in 0..3 {
            let now = sim.now + mins(round * 45);
            cache.observe_node(node.clone());
            cache.dispatch(now);
            let world = cache.world();
            report(world, &world.rollouts()[0], now);
            Reconcile::node_wright(MAIN.into()).step(&mut cache, Vec::new(), now);
            node = cache.plan_node("n00", Some(&[]), now).patch.map_or(node.clone(), |patch| patch.applied_to(&node));
        }
    }
}
