//! Shorthand for the named tests. Every invariant is in force in them too.

use jiff::{SignedDuration, Timestamp};
use nodewright_planner::{Settings, observed::Name};
use nodewright_types::{BatchState, NodeWrightStatus, Status, keys};
use serde_json::{Value, json};

use crate::sim::{Job, Sim, mins, secs};

/// The NodeWright of a test that has only one.
pub const MAIN: &str = "main";

pub fn cluster(nodes: usize) -> Sim {
    cluster_with(nodes, Settings::default())
}

/// Its nodes are `n00`, `n01` and so on, oldest first.
pub fn cluster_with(nodes: usize, settings: Settings) -> Sim {
    let mut sim = Sim::new(1, settings);
    (0..nodes).for_each(|index| sim.add_node(&node(index), |_| {}));
    sim.run_for(secs(2));
    sim
}

pub fn node(index: usize) -> String {
    format!("n{index:02}")
}

pub fn no_retries() -> Settings {
    Settings { backoff_limit: 0, ..Settings::default() }
}

/// A spec with the one package `aa`, and whatever `more` adds.
pub fn plain(more: Value) -> Value {
    let mut spec = json!({"packages": {"aa": {"version": "1.0.0", "image": "example.com/aa"}}});
    json_patch::merge(&mut spec, &more);
    spec
}

pub fn rebooting(more: Value) -> Value {
    let mut spec = plain(json!({
        "packages": {"aa": {"interrupt": {"type": "reboot"}}},
        "podNonInterruptLabels": {"matchLabels": {Job::LABEL: "Training"}},
    }));
    json_patch::merge(&mut spec, &more);
    spec
}

/// The whole seconds from each to the next.
pub fn gaps(events: &[(Timestamp, Name)]) -> Vec<i64> {
    events.windows(2).map(|pair| pair[1].0.duration_since(pair[0].0).as_secs()).collect()
}

impl Sim {
    #[track_caller]
    pub fn wait_for(&mut self, holds: impl Fn(&Self) -> bool) {
        self.wait_up_to(mins(180), holds);
    }

    #[track_caller]
    pub fn wait_up_to(&mut self, patience: SignedDuration, holds: impl Fn(&Self) -> bool) {
        assert!(self.run_until(patience, holds), "the wait timed out");
    }

    #[track_caller]
    pub fn settle(&mut self) {
        self.wait_for(Self::is_settled);
    }

    pub fn status(&self) -> &NodeWrightStatus {
        &self.api.statuses[MAIN]
    }

    pub fn batch_state(&self) -> BatchState {
        self.status().compartment_statuses["__default__"].batch_state.unwrap()
    }

    /// Its reason and message, or nothing if it is not raised.
    pub fn condition(&self, type_: &str) -> String {
        let raised =
            self.api.statuses.get(MAIN).and_then(|status| status.condition(type_)).filter(|it| it.status == "True");
        raised.map(|it| format!("{}: {}", it.reason, it.message)).unwrap_or_default()
    }

    pub fn status_of(&self, node: &str) -> Status {
        self.node(node).labels.get(&keys::status(MAIN)).map_or(Status::Unknown, |status| status.parse().unwrap())
    }

    pub fn cordoned(&self) -> Vec<&str> {
        self.api.state.nodes.values().filter(|node| node.view.unschedulable).map(|node| &*node.view.name).collect()
    }

    pub fn boots(&self) -> Vec<u32> {
        self.hosts.values().map(|host| host.boots).collect()
    }

    /// How many slots were taken together each time, since this was last asked.
    pub fn take_batches(&mut self) -> Vec<usize> {
        let slots = std::mem::take(&mut self.evidence.slots);
        slots
            .chunk_by(|one, next| next.0.duration_since(one.0) < SignedDuration::from_millis(500))
            .map(<[_]>::len)
            .collect()
    }

    pub fn set_version(&mut self, node_wright: &str, version: &str) {
        assert!(self.edit_spec(node_wright, |spec| spec.packages.get_mut("aa").unwrap().version = version.to_owned()));
    }
}
