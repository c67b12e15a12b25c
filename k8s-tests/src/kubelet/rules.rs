//! How a scenario tells the kubelet to misbehave.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use parking_lot::Mutex;
use tokio::sync::watch;

use super::Run;

/// Matches everything, until it is narrowed.
pub fn on() -> Match {
    Match::default()
}

/// Which containers a rule or a query is about.
#[derive(Clone, Debug, Default)]
pub struct Match {
    node: Option<String>,
    resource: Option<String>,
    package: Option<String>,
    version: Option<String>,
    stage: Option<String>,
    pod: Option<String>,
    times: Option<usize>,
}

impl Match {
    pub fn node(self, node: &str) -> Self {
        Self { node: Some(node.to_owned()), ..self }
    }

    /// By the name of the NodeWright.
    pub fn resource(self, resource: &str) -> Self {
        Self { resource: Some(resource.to_owned()), ..self }
    }

    pub fn package(self, package: &str) -> Self {
        Self { package: Some(package.to_owned()), ..self }
    }

    pub fn version(self, version: &str) -> Self {
        Self { version: Some(version.to_owned()), ..self }
    }

    /// By the agent's mode, or `copy`.
    pub fn stage(self, stage: &str) -> Self {
        Self { stage: Some(stage.to_owned()), ..self }
    }

    pub fn pod(self, pod: &str) -> Self {
        Self { pod: Some(pod.to_owned()), ..self }
    }

    /// Only the first so many matches.
    pub fn times(self, times: usize) -> Self {
        Self { times: Some(times), ..self }
    }

    pub(super) fn covers(&self, run: &Run) -> bool {
        let pairs = [
            (&self.node, &run.node),
            (&self.resource, &run.resource),
            (&self.package, &run.package),
            (&self.version, &run.version),
            (&self.stage, &run.stage),
            (&self.pod, &run.pod),
        ];
        pairs.iter().all(|(wanted, actual)| wanted.as_ref().is_none_or(|wanted| wanted == *actual))
    }

    pub(super) fn names_a_stage(&self) -> bool {
        self.stage.is_some()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Action {
    Hold,
    Fail,
    Refuse,
    FailPull,
    Ignore,
    HoldReboot,
    SkipReboot,
    DieInReboot,
    HoldDeletion,
}

/// A standing instruction to the kubelet. It lasts until it is released, even if dropped.
#[derive(Clone)]
pub struct Rule(Arc<State>);

struct State {
    action: Action,
    matching: Match,
    exit_code: i32,
    message: String,
    hits: AtomicUsize,
    released: AtomicBool,
    on_release: watch::Sender<()>,
}

impl Rule {
    /// Ends the rule, and lets whatever it holds go on.
    pub fn release(&self) {
        self.0.released.store(true, SeqCst);
        self.0.on_release.send_replace(());
    }

    /// How often it has applied.
    pub fn hits(&self) -> usize {
        self.0.hits.load(SeqCst)
    }

    pub(super) fn exit_code(&self) -> i32 {
        self.0.exit_code
    }

    pub(super) fn message(&self) -> &str {
        &self.0.message
    }

    pub(super) async fn released(&self) {
        self.0.on_release.subscribe().wait_for(|()| self.0.released.load(SeqCst)).await.ok();
    }
}

#[derive(Default)]
pub(super) struct Rules(Mutex<Vec<Rule>>);

impl Rules {
    pub fn add(&self, action: Action, matching: Match, exit_code: i32, message: &str) -> Rule {
        let (hits, released, on_release) = (AtomicUsize::new(0), AtomicBool::new(false), watch::Sender::new(()));
        let message = message.to_owned();
        let rule = Rule(Arc::new(State { action, matching, exit_code, message, hits, released, on_release }));
        self.0.lock().push(rule.clone());
        rule
    }

    /// The first live rule with this action that covers any of these containers. Counts as one of its hits.
    pub fn hit<'a>(&self, action: Action, containers: impl IntoIterator<Item = &'a Run> + Clone) -> Option<Rule> {
        let rules = self.0.lock();
        let rule = rules.iter().find(|rule| {
            let State { matching, released, .. } = &*rule.0;
            // Unless it says `copy` or `preflight`, a hold or a failure is meant for the package's own work.
            let skips_copy = matches!(action, Action::Hold | Action::Fail) && !matching.names_a_stage();
            rule.0.action == action
                && !released.load(SeqCst)
                && matching.times.is_none_or(|times| rule.hits() < times)
                && containers.clone().into_iter().any(|run| matching.covers(run) && (run.is_work() || !skips_copy))
        })?;
        rule.0.hits.fetch_add(1, SeqCst);
        Some(rule.clone())
    }
}
