//! The takeover of one node, in the cases that turn on the clock or on what cannot be read.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use nodewright_planner::{
    Cache,
    legacy::takeover::{GoJob, GoPod, TakeoverWrite},
    observed::NodeView,
};
use nodewright_types::{NodeState, Stage, State, keys};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::sim::REBOOT_DATA;

const START: &str = "2026-01-01T00:00:00Z";
const LEGACY_STATE: &str = "skyhook.nvidia.com/nodeState_tuning";

fn decode<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

fn state(stage: &str, state: &str) -> String {
    json!({"kernel|1.0.0": {"name": "kernel", "version": "1.0.0", "image": "kernel", "stage": stage, "state": state}})
        .to_string()
}

fn run_metadata(name: &str, stage: &str) -> Value {
    let about = json!({"name": "kernel", "version": "1.0.0", "skyhook": "tuning", "stage": stage});
    json!({"name": name, "uid": name, "creationTimestamp": START, "labels": {keys::NAME: "tuning"},
           "annotations": {keys::PACKAGE: about.to_string()}})
}

fn reboot_spec() -> Value {
    let env = [json!({"name": "SKYHOOK_RESOURCE_ID", "value": "go-id"})];
    let container = json!({"name": "interrupt", "args": ["interrupt", REBOOT_DATA], "env": env});
    json!({"nodeName": "n", "restartPolicy": "OnFailure", "initContainers": [container], "containers": []})
}

struct Takeover {
    cache: Cache,
    /// As the API server has it. The cache shows it translated.
    node: NodeView,
    now: Timestamp,
    /// Our Pods, as they were to be created.
    launched: Vec<Value>,
}

impl Takeover {
    /// A cordoned node with this legacy state.
    fn of(legacy_state: &str) -> Self {
        let mut cache = Cache::new(Arc::default());
        let kernel = json!({"version": "1.0.0", "image": "kernel", "interrupt": {"type": "reboot"}});
        cache.observe_node_wright(decode(json!({
            "metadata": {"name": "tuning", "uid": "twin", "finalizers": [keys::FINALIZER]},
            "spec": {"packages": {"kernel": kernel}},
        })));
        let node: NodeView = decode(json!({
            "metadata": {"name": "n", "annotations": {LEGACY_STATE: legacy_state, "skyhook.nvidia.com/cordon_tuning": "true"}},
            "spec": {"unschedulable": true},
            "status": {"conditions": [{"type": "Ready", "status": "True"}], "nodeInfo": {"bootID": "first"}},
        }));
        cache.observe_node(node.clone());
        Self { cache, node, now: START.parse().unwrap(), launched: Vec::new() }
    }

    fn reboot_pod(&mut self, container_state: Value, restarts: i32) {
        let status = json!({"name": "interrupt", "state": container_state, "restartCount": restarts});
        let pod = json!({"metadata": run_metadata("go", "interrupt"), "spec": reboot_spec(), "status": {"initContainerStatuses": [status]}});
        self.cache.observe_go_run(decode::<GoPod>(pod).0);
    }

    /// Lets time pass, and carries out the node's plans until they change nothing.
    fn after(&mut self, minutes: i64) -> &mut Self {
        self.now += SignedDuration::from_mins(minutes);
        for _ in 0..10 {
            self.cache.dispatch(self.now);
            let plan = self.cache.plan_node("n", Some(&[]), self.now);
            self.launched.extend(plan.new_pods.iter().map(|new| json!(new.pod)));
            self.launched.dedup_by_key(|pod| pod["metadata"]["name"].clone());
            let Some(patch) = plan.patch else { return self };
            self.store(patch.applied_to(&self.node));
        }
        panic!("the node's plan does not settle");
    }

    fn store(&mut self, node: NodeView) {
        self.node = node.clone();
        self.cache.observe_node(node);
    }

    fn entry(&self) -> (Stage, State) {
        let state = NodeState::parse(self.node.annotations.get(&keys::node_state("tuning")).unwrap());
        state.unwrap().entries().map(|entry| (entry.stage, entry.state)).next().unwrap()
    }

    fn deletions(&self) -> Vec<String> {
        let name = |write| if let TakeoverWrite::Delete(object) = write { Some(object.name) } else { None };
        self.cache.takeover().plan_objects(self.cache.world(), self.now).writes.into_iter().filter_map(name).collect()
    }

    fn kubelet_reports(&mut self, ready: &str, boot_id: &str) {
        let mut node = self.node.clone();
        (node.conditions, node.boot_id) = (node.conditions.with([("Ready", Some(ready))]), boot_id.to_owned());
        self.store(node);
    }

    fn annotate(&mut self, key: &str, value: &str) {
        let mut node = self.node.clone();
        node.annotations = node.annotations.with([(key, Some(value))]);
        self.store(node);
    }
}

const REBOOTING: (Stage, State) = (Stage::Interrupt, State::InProgress);
const VERIFYING: (Stage, State) = (Stage::PostInterrupt, State::InProgress);

#[test]
fn an_exit_0_without_a_new_boot_id_is_believed_only_once_the_node_has_stayed_up() {
    let mut takeover = Takeover::of(&state("interrupt", "in_progress"));
    takeover.reboot_pod(json!({"terminated": {"exitCode": 0, "finishedAt": START}}), 0);
    assert_eq!(takeover.after(2).entry(), REBOOTING);
    assert!(takeover.launched.is_empty() && takeover.deletions().is_empty());

    assert_eq!(takeover.after(1).entry(), VERIFYING);
    assert_eq!(takeover.deletions(), ["go"]);
}

#[test]
fn a_node_that_stays_down_reads_erroring_and_still_completes_when_it_boots() {
    let mut takeover = Takeover::of(&state("interrupt", "in_progress"));
    takeover.reboot_pod(json!({"terminated": {"exitCode": 0, "finishedAt": START}}), 0);
    takeover.after(0).kubelet_reports("Unknown", "first");
    assert_eq!(takeover.after(1).after(58).entry(), REBOOTING);
    assert_eq!(takeover.after(1).entry(), (Stage::Interrupt, State::Erroring));
    assert!(takeover.launched.is_empty());

    takeover.kubelet_reports("True", "second");
    assert_eq!(takeover.after(1).entry(), VERIFYING);
}

#[test]
fn a_reboot_pod_is_given_up_on_after_repeated_failures_or_the_stage_timeout() {
    let mut takeover = Takeover::of(&state("interrupt", "in_progress"));
    takeover.reboot_pod(json!({"terminated": {"exitCode": 143}}), 0);
    assert!(takeover.after(0).after(59).deletions().is_empty());
    assert_eq!(takeover.after(1).deletions(), ["go"]);

    let mut takeover = Takeover::of(&state("interrupt", "erroring"));
    takeover.reboot_pod(json!({"waiting": {"reason": "CrashLoopBackOff"}}), 3);
    assert!(takeover.deletions().is_empty(), "its resource ID is not on the Node yet");
    assert_eq!(takeover.after(0).deletions(), ["go"]);
    assert!(takeover.launched.is_empty());
}

#[test]
fn a_suspended_reboot_that_had_happened_is_stopped_by_its_marker_and_then_counts() {
    let mut takeover = Takeover::of(&state("interrupt", "in_progress"));
    let job = json!({"metadata": run_metadata("go", "interrupt"), "spec": {"suspend": true, "template": {"spec": reboot_spec()}}});
    takeover.cache.observe_go_run(decode::<GoJob>(job).0);
    let mut retry = takeover.after(0).launched.remove(0);
    assert!(retry["spec"]["containers"][0]["env"].to_string().contains(r#""value":"go-id""#), "{retry}");

    let passed = |name| [json!({"name": name, "state": {"terminated": {"exitCode": 0, "finishedAt": START}}})];
    retry["status"] = json!({"initContainerStatuses": passed("kernel-init"), "containerStatuses": passed("interrupt")});
    takeover.cache.world_mut().observe_pod(decode(retry));
    assert_eq!(takeover.after(2).entry(), REBOOTING);
    assert_eq!(takeover.after(1).entry(), VERIFYING);
}

#[test]
fn a_reboot_that_the_go_operator_launched_but_did_not_note_is_not_launched_again() {
    let mut takeover = Takeover::of(&state("config", "complete"));
    takeover.reboot_pod(json!({"running": {}}), 0);
    assert_eq!(takeover.after(0).entry(), REBOOTING);

    takeover.kubelet_reports("True", "second");
    assert_eq!(takeover.after(1).entry(), (Stage::Interrupt, State::Complete));
    assert!(takeover.launched.is_empty());
    assert_eq!(takeover.deletions(), ["go"]);
}

#[test]
fn legacy_state_that_cannot_be_read_is_never_taken_for_nothing_and_is_adopted_once_mended() {
    let mut takeover = Takeover::of("{broken");
    takeover.after(0).after(48 * 60);
    assert!(takeover.launched.is_empty());
    assert_eq!(takeover.node.annotations.get(LEGACY_STATE), Some("{broken"));

    takeover.annotate(LEGACY_STATE, &state("post-interrupt", "complete"));
    assert_eq!(takeover.after(0).entry(), (Stage::PostInterrupt, State::Complete));
    assert!(takeover.launched.is_empty() && !takeover.node.unschedulable);
}
