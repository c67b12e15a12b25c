//! A NodeWright's reconcile: its finalizer, then its ConfigMaps, then its status.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{
    replies::Answers,
    request::{Request, Step},
};
use crate::{
    cache::Cache,
    event::Event,
    legacy::takeover,
    observed::{Name, NodeWrightView},
    owned,
    report::{self, Report},
    slots, time,
};

/// A status rests for this many times as long as it took to write, so a large one is written less often.
const REST_FACTOR: i32 = 10;
const SHORTEST_REST: SignedDuration = SignedDuration::from_millis(200);
/// Working a status out reads every node, even when it then proves unchanged.
const REST_PER_NODE: SignedDuration = SignedDuration::from_millis(1);
const LONGEST_REST: SignedDuration = SignedDuration::from_secs(10);

#[derive(Debug)]
pub(super) struct NodeWrightReconcile {
    name: Name,
    state: State,
    /// An error that does not keep the status from being written, since that is where users read of it.
    error: Option<String>,
}

/// What the last requests were for.
#[derive(Debug, Default)]
enum State {
    #[default]
    Starting,
    PatchingMetadata,
    /// Old ConfigMaps go first, since they may fill the quota that new ones need.
    DeletingConfigMaps,
    /// Nothing is reported yet: a first status waits for the grants that follow.
    Preparing,
    Reporting {
        started: Timestamp,
        is_written: bool,
        events: Vec<Event>,
        wake_at: Option<Timestamp>,
    },
    Ending(Option<Timestamp>),
}

impl NodeWrightReconcile {
    pub fn new(name: Name) -> Self {
        Self { name, state: State::Starting, error: None }
    }

    pub fn step(&mut self, cache: &mut Cache, answers: Answers, now: Timestamp) -> Step {
        let has_failed = answers.error.is_some();
        self.error = self.error.take().or(answers.error);
        let Some(rollout) = cache.world.rollout(&self.name) else { return Step::Done(None) };
        let name = self.name.clone();
        let read = Request::GetNodeWright { name: name.clone(), uid: Some(rollout.desired.uid.clone()) };
        match std::mem::take(&mut self.state) {
            State::Starting => {
                let plan = owned::plan(&cache.world, rollout);
                match plan.metadata {
                    Some(patch) => self.send(State::PatchingMetadata, [Request::PatchNodeWright { name, patch }]),
                    None if plan.delete.is_empty() => self.create_config_maps(cache, now),
                    None => self.send(State::DeletingConfigMaps, plan.delete.into_iter().map(Request::DeleteConfigMap)),
                }
            }
            State::DeletingConfigMaps => self.create_config_maps(cache, now),
            State::PatchingMetadata | State::Preparing if has_failed => self.report(cache, now),
            // The reply to a finalizer's removal still shows the object, which is gone by then.
            State::PatchingMetadata => self.send(State::Preparing, [read]),
            State::Preparing => {
                cache.world.wake_node_wright(&name);
                self.end(None)
            }
            State::Reporting { .. } if answers.is_conflict => {
                self.error.get_or_insert_with(|| format!("the status of {name} was refused, or changed meanwhile"));
                self.send(State::Ending(None), [read])
            }
            State::Reporting { started, is_written, events, wake_at } => {
                let shortest = if is_written { SHORTEST_REST } else { SignedDuration::ZERO };
                let for_size = REST_PER_NODE.saturating_mul(rollout.summaries().count().try_into().unwrap_or(i32::MAX));
                let for_time = now.duration_since(started).saturating_mul(REST_FACTOR);
                let rest = for_time.max(for_size).clamp(shortest, LONGEST_REST);
                cache.world.rest_status(&name, time::after(now, rest));
                if has_failed || !is_written || events.is_empty() {
                    return self.end(wake_at);
                }
                self.send(State::Ending(wake_at), [Request::Publish { node: None, events, timings: Vec::new() }])
            }
            State::Ending(wake_at) => self.end(wake_at),
        }
    }

    fn create_config_maps(&mut self, cache: &Cache, now: Timestamp) -> Step {
        let missing = cache.world.rollout(&self.name).map(|it| owned::missing_config_maps(&cache.world, it));
        let create = |it| Request::CreateConfigMap { node_wright: self.name.clone(), config_map: Box::new(it) };
        let requests: Vec<_> = missing.into_iter().flatten().map(create).collect();
        if requests.is_empty() { self.report(cache, now) } else { self.send(State::Preparing, requests) }
    }

    fn report(&mut self, cache: &Cache, now: Timestamp) -> Step {
        let Some(rollout) = cache.world.rollout(&self.name) else { return Step::Done(None) };
        if rollout.status_rests_until > now && !report::is_urgent(rollout) {
            return self.end(Some(rollout.status_rests_until));
        }
        let report = report::report(&cache.world, rollout, now);
        let is_written = report.is_news && !takeover::awaits_handover(&rollout.view);
        let name = || self.name.clone();
        let write =
            is_written.then(|| Request::PatchStatus { name: name(), patch: status_patch(&rollout.view, &report) });
        let measure = Request::Measure { name: name(), tally: Box::new(report.tally) };
        let state = State::Reporting { started: now, is_written, events: report.events, wake_at: report.wake_at };
        let notices = slots::notices(&cache.world, rollout, now).into_iter();
        let notices = notices.map(|notice| Request::GiveNotice { node_wright: rollout.desired.name.clone(), notice });
        self.send(state, [measure].into_iter().chain(write).chain(notices))
    }

    fn send(&mut self, state: State, requests: impl IntoIterator<Item = Request>) -> Step {
        self.state = state;
        Step::Send(requests.into_iter().collect())
    }

    fn end(&mut self, wake_at: Option<Timestamp>) -> Step {
        self.error.take().map_or(Step::Done(wake_at), Step::Failed)
    }
}

/// No resourceVersion, so other writers cause no conflict. The tests guard what a stale status could harm: a
/// successor of the same name, and a batch that a user has just reset. It is text, as a large status would take
/// megabytes as a tree of values.
fn status_patch(view: &NodeWrightView, report: &Report) -> String {
    let test = |path: &str, value: Value| json!({"op": "test", "path": path, "value": value});
    let batches = view.stored.compartments.clone().map(|stored| test("/status/compartmentStatuses", stored));
    let tests = [test("/metadata/uid", view.uid.as_str().into())].into_iter().chain(batches);
    let status = serde_json::to_string(&report.status).unwrap_or_default();
    let replace = format!(r#"{{"op":"add","path":"/status","value":{status}}}"#);
    format!("[{}]", Vec::from_iter(tests.map(|it| it.to_string()).chain([replace])).join(","))
}
