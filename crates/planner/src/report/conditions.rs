//! Building a status's conditions, and the wording that they share.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use nodewright_types::{conditions as types, keys::Prefix, text};

use crate::{
    event::{Event, EventKind},
    time,
    world::Rollout,
};

/// The most nodes or pods that a message names.
pub(super) const MAX_LISTED: usize = 10;
const MAX_MESSAGE: usize = 4000;

pub(super) struct Conditions<'a> {
    rollout: &'a Rollout,
    now: Timestamp,
    list: Vec<Condition>,
    events: Vec<Event>,
}

impl<'a> Conditions<'a> {
    pub fn new(rollout: &'a Rollout, now: Timestamp) -> Self {
        Self { rollout, now: time::whole_seconds(now), list: Vec::new(), events: Vec::new() }
    }

    pub fn stored(&self, type_: &str) -> Option<&'a Condition> {
        self.rollout.view.stored.summary.condition(type_)
    }

    pub fn set(&mut self, type_: &str, is_true: bool, reason: &str, message: &str) {
        let prefixed = types::ALSO_PREFIXED.contains(&type_).then(|| Prefix::Current.key(type_));
        for type_ in prefixed.into_iter().chain([type_.to_owned()]) {
            let (status, message) = (if is_true { "True" } else { "False" }, text::safe(message, MAX_MESSAGE));
            let is_same = |it: &&Condition| {
                it.status == status && (type_ != types::TRANSITION || (it.reason == reason && it.message == message))
            };
            let since =
                self.stored(&type_).filter(is_same).map_or(Time(self.now), |it| it.last_transition_time.clone());
            self.list.push(Condition {
                type_,
                status: status.to_owned(),
                reason: reason.to_owned(),
                message,
                observed_generation: Some(self.rollout.desired.generation),
                last_transition_time: since,
            });
        }
    }

    /// For a condition that is present only while it applies.
    pub fn raise(&mut self, type_: &str, reason: &str, message: &str) {
        self.set(type_, true, reason, message);
    }

    /// Raises a condition that lists its causes, if there are any.
    pub fn raise_for(&mut self, type_: &str, reason: &str, causes: impl IntoIterator<Item = String>) {
        if let Some(message) = summary(causes) {
            self.raise(type_, reason, &message);
        }
    }

    pub fn event(&mut self, kind: EventKind, note: &str) {
        self.events.push(Event::new(kind, &self.rollout.desired.name, note));
    }

    pub fn finish(mut self) -> (Vec<Condition>, Vec<Event>) {
        self.list.sort_by(|one, other| one.type_.cmp(&other.type_));
        (self.list, self.events)
    }
}

/// ` (a, b)`, for appending to a count.
pub(super) fn list(names: &[&str]) -> String {
    match names.len() {
        0 => String::new(),
        1..=MAX_LISTED => format!(" ({})", names.join(", ")),
        _ => " (list truncated; see kubectl nodewright status)".to_owned(),
    }
}

/// The first few causes, and how many more there are.
pub(super) fn summary(causes: impl IntoIterator<Item = String>) -> Option<String> {
    let mut causes = causes.into_iter();
    let mut listed: Vec<_> = causes.by_ref().take(MAX_LISTED).collect();
    if let more @ 1.. = causes.count() {
        listed.push(format!("and {more} more"));
    }
    (!listed.is_empty()).then(|| listed.join("; "))
}
