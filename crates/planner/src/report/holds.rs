//! Which condition shows each hold, and in what words.

use std::collections::{BTreeMap, BTreeSet};

use nodewright_types::conditions as types;

use super::{
    conditions::{Conditions, list, summary},
    survey::Survey,
};
use crate::{
    hold::{Cause, Failure, Hold},
    time,
};

/// Where a condition's lines give several reasons, one of these wins.
const GRAVE_REASONS: [&str; 4] = ["RetriesExhausted", "TimedOut", "DomainTooLarge", "DependencyUninstalled"];
const PROTECTED: &str = "NonInterruptPodsRunning";
const DRAIN_TIMEOUT: &str = "DrainTimeout";

/// Calls `show` with a condition's type, its reason and a line of its message.
fn render(survey: &Survey, node: &str, hold: &Hold, mut show: impl FnMut(&'static str, &'static str, String)) {
    let since =
        || hold.since.map_or_else(|| "before the takeover".to_owned(), |it| time::whole_seconds(it).to_string());
    let cause = &hold.cause;
    match cause {
        // These have conditions that do not depend on any node waiting.
        Cause::SpecInvalid { .. } | Cause::PolicyUnusable { .. } | Cause::Stopped { .. } | Cause::Casualties { .. } => {
        }
        Cause::Ignored | Cause::Taint { .. } => {}

        Cause::StateUnreadable { error } => {
            show(types::NODE_STATE_MALFORMED, "ParseError", format!("{node} ({error})"))
        }
        Cause::DependencyUninstalled { package, dependency } => {
            let index = survey.rollout.desired.spec.packages.keys().position(|name| **name == **dependency);
            let tense = if index.is_some_and(|index| survey.is_installed[index]) { "is being" } else { "has been" };
            let line = format!("package {package} is blocked: dependency {dependency} {tense} uninstalled");
            show(types::BLOCKED, "DependencyUninstalled", line);
        }
        Cause::ProtectedPod { node: host, pod } if **host == *node || host.is_empty() => {
            let since = hold.since.map(|_| format!(" since {}", since())).unwrap_or_default();
            show(types::BLOCKED, PROTECTED, format!("{pod} on {node}{since}"));
        }
        Cause::ProtectedPod { node: host, pod } => {
            show(types::WAITING_FOR_DOMAIN, "DomainNotClear", format!("protected pod {pod} runs on {host}"));
        }
        Cause::MateBehind { .. } | Cause::MateTainted { .. } => {
            show(types::WAITING_FOR_DOMAIN, "DomainNotClear", cause.to_string());
        }
        Cause::Casualty { .. } => show(types::CASUALTIES, "NodeDown", format!("{node} {cause}, at {}", since())),
        Cause::Claimed { .. } => show(types::NODES_HELD, "Claimed", format!("{node}: {cause}")),
        Cause::KubeletSilent => show(types::NODES_HELD, "KubeletSilent", format!("{node}: {cause}")),
        Cause::DomainPreparing | Cause::DomainDraining | Cause::DomainChanging => {
            show(types::WAITING_FOR_DOMAIN, "DomainNotClear", format!("{node}: {cause}"));
        }
        Cause::Window { .. } => show(types::WAITING_FOR_WINDOW, "WindowClosed", cause.to_string()),
        Cause::MaxUnavailable { .. } => show(types::MAX_UNAVAILABLE, "CeilingReached", cause.to_string()),
        Cause::DomainTooLarge { .. } => show(types::MAX_UNAVAILABLE, "DomainTooLarge", cause.to_string()),
        Cause::Draining { timed_out: true } => {
            show(types::DRAIN_BLOCKED, DRAIN_TIMEOUT, format!("the drain of {node}, begun at {}, timed out", since()));
        }
        Cause::DrainBlocked(pod) => {
            let words = if pod.detail.is_empty() { cause.kind() } else { &pod.detail };
            let line = format!("{}/{} on {node}: {words} (since {})", pod.namespace, pod.name, since());
            show(types::DRAIN_BLOCKED, cause.kind(), line);
        }
        Cause::Run(run) => {
            let line = |what: &str| format!("{} on {node} {what}: {}", run.package, run.failure.message());
            if let Failure::CannotRun(_) = run.failure {
                return show(types::POD_CANNOT_RUN, types::POD_CANNOT_RUN, line(&format!("cannot run {}", run.stage)));
            }
            if let Failure::CannotPull(_) = run.failure {
                show(types::IMAGE_PULL_FAILED, types::IMAGE_PULL_FAILED, line("cannot pull a package image"));
            }
            if run.failures > 0 {
                let reason = if run.gave_up { "RetriesExhausted" } else { "Retrying" };
                show(types::PACKAGE_FAILED, reason, line(&format!("failed {} {} time(s)", run.stage, run.failures)));
            }
        }
        Cause::Unfit { reason, timed_out } => {
            show(
                types::NOT_BACK_IN_SERVICE,
                if *timed_out { "TimedOut" } else { "Waiting" },
                format!("{node}: {reason}"),
            );
        }
        Cause::Testing => show(types::NOT_BACK_IN_SERVICE, "Waiting", format!("{node}: {cause}")),
        Cause::Soaking => show(types::NOT_BACK_IN_SERVICE, "Waiting", format!("{node}: soaking since {}", since())),
        _ => show(types::WAITING, cause.kind(), cause.to_string()),
    }
}

/// What one condition has to say.
#[derive(Default)]
struct Group<'a> {
    reasons: BTreeSet<&'static str>,
    nodes: Vec<&'a str>,
    /// Each with the number of nodes that it is true of.
    lines: BTreeMap<String, usize>,
}

pub(super) fn add(conditions: &mut Conditions, survey: &Survey) {
    let mut groups = BTreeMap::<_, Group>::new();
    for (node, hold) in survey.nodes.iter().flat_map(|node| node.holds.iter().map(|hold| (node.name, hold))) {
        render(survey, node, hold, |type_, reason, line| {
            let group = groups.entry(type_).or_default();
            group.reasons.insert(reason);
            group.nodes.push(node);
            *group.lines.entry(line).or_default() += 1;
        });
    }
    // A create whose reply was lost may have worked.
    if let Some(error) = &survey.rollout.config_error
        && !survey.world.has_config_maps(survey.rollout)
    {
        let group = groups.entry(types::POD_CANNOT_RUN).or_default();
        group.reasons.insert(types::POD_CANNOT_RUN);
        group.lines.insert(error.clone(), 1);
    }
    let checkpoint = &survey.rollout.checkpoint;
    for (node, _) in checkpoint.failures().filter(|(_, lost)| !lost.is_back && checkpoint.holds_completion()) {
        let group = groups.entry(types::CASUALTIES).or_default();
        group.reasons.insert("NodeLost");
        group.lines.insert(format!("{node} was deleted under the change"), 1);
    }
    for (type_, Group { mut reasons, mut nodes, lines }) in groups {
        nodes.dedup();
        if reasons.len() > 1 {
            reasons.remove(DRAIN_TIMEOUT);
        }
        let only = if reasons.len() == 1 { reasons.first().copied() } else { None };
        let reason = only.or(GRAVE_REASONS.into_iter().find(|it| reasons.contains(it))).unwrap_or("MultipleCauses");
        let (count, names) = (nodes.len(), list(&nodes));
        let heading = match type_ {
            types::NODE_STATE_MALFORMED => format!("nodeState annotation cannot be parsed on {count} node(s): "),
            types::DRAIN_BLOCKED => format!("{count}/{} nodes blocked draining{names}; ", survey.nodes.len()),
            _ if reason == PROTECTED => {
                let noun = if count == 1 { "node" } else { "nodes" };
                format!("{count} {noun} blocked by non-interrupt pods{names}. Waiting. ")
            }
            _ => String::new(),
        };
        let counted = |(line, count)| if type_ == types::WAITING { format!("{count} node(s): {line}") } else { line };
        conditions.raise(type_, reason, &(heading + &summary(lines.into_iter().map(counted)).unwrap_or_default()));
    }
}
