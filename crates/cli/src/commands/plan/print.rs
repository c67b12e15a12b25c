//! A plan in words.

use std::io;

use nodewright_planner::{
    explain::some_of,
    forecast::{BlockingPod, Forecast, Total},
};

use super::{Entry, proposal::Action};
use crate::output::say;

const MAX_LISTED: usize = 5;

pub fn plan(entries: &[Entry], total: Total, wide: bool) -> io::Result<()> {
    let most = if wide { usize::MAX } else { MAX_LISTED };
    if entries.is_empty() {
        say!("Nothing would run on any node.")?;
    }
    for entry in entries {
        let action = match entry.action {
            Some(Action::Create) => "new",
            Some(Action::Update) => "changed",
            Some(Action::Unchanged) => "unchanged",
            None => "not in the files, but has work left",
        };
        say!("NodeWright {} ({action})", entry.name)?;
        work(entry, most)?;
        holdups(&entry.forecast, most)?;
        section("Warning:", entry.warnings.clone(), usize::MAX)?;
        say!()?;
    }
    if let Total { nodes: nodes @ 1.., drains, evictions, reboots, peak } = total {
        say!(
            "In all: {nodes} node(s) would change, with {drains} drain(s), {evictions} eviction(s) and {reboots} reboot(s)."
        )?;
        if peak > 0 {
            say!("At the peak, {peak} node(s) would be drained at once.")?;
        }
    }
    say!("This was a dry run: nothing was written.")
}

fn work(Entry { drains, reboots, evictions, forecast, .. }: &Entry, most: usize) -> io::Result<()> {
    let nodes: Vec<_> = forecast.nodes.keys().collect();
    if nodes.is_empty() {
        return say!("  Nodes:     none of {} would change", forecast.selected);
    }
    say!("  Nodes:     {} of {} would change: {}", nodes.len(), forecast.selected, some_of(&nodes, most))?;
    let stages = forecast.stages().into_iter().map(|((package, stages), count)| {
        let stages: Vec<_> = stages.iter().map(|stage| stage.as_str()).collect();
        format!("{package} on {count} node(s): {}", stages.join(", "))
    });
    section("Stages:", stages.collect(), usize::MAX)?;
    let spared = forecast.may_be_spared.iter().map(|(package, nodes)| {
        format!(
            "{package} on up to {} node(s), where verify.beforeInstall finds it in effect; the counts assume none",
            nodes.len()
        )
    });
    section("Spared:", spared.collect(), usize::MAX)?;
    if let preflights @ 1.. = forecast.preflights.len() {
        say!("  Preflight: on {preflights} node(s), before they are drained")?;
    }
    let clause = |count: usize, before: &str, after: &str| {
        if count > 0 { format!(", {before}{count} {after}") } else { String::new() }
    };
    let shared = clause(forecast.shared_drains, "", "of them in another NodeWright's outage");
    say!("  Drains:    {drains}{shared}{}", clause(*evictions, "evicting ", "pod(s)"))?;
    let others = clause(forecast.interrupts().count() - reboots, "and ", "other interrupt(s)");
    let shared = clause(forecast.shared_interrupts, "and ", "shared with another NodeWright");
    say!("  Reboots:   {reboots}{others}{shared}")?;
    let sizes: Vec<_> = forecast.waves.iter().map(|wave| wave.len()).collect();
    say!("  Waves:     {}, of {} node(s)", sizes.len(), runs(&sizes))
}

fn holdups(forecast: &Forecast, most: usize) -> io::Result<()> {
    if let Some(opens) = forecast.window_opens {
        say!("  Window:    drains wait for the one that opens at {opens}")?;
    }
    if let queued @ 1.. = forecast.queued.len() {
        say!("  Queue:     {queued} busy node(s) are cordoned beyond the budget, until their jobs end")?;
    }
    if let Some(at) = forecast.evicts_at {
        say!("  Deadline:  from {at}, protected pods are evicted; those that may still run then are counted above")?;
    }
    section("Blocking:", forecast.blocking_pods.iter().map(blocking).collect(), most)?;
    let unfinished = forecast.unfinished.iter().map(|(reason, nodes)| format!("{}: {reason}", some_of(nodes, most)));
    section("Left out:", unfinished.collect(), most)
}

fn blocking(BlockingPod { node, pod, reason, budget }: &BlockingPod) -> String {
    let cause = match (*reason, budget) {
        (_, Some(budget)) => &format!("PodDisruptionBudget {budget} allows no eviction now"),
        ("ProtectedPod", _) => "it is protected",
        ("UnmanagedPod", _) => "no controller would create it again",
        ("EmptyDirData", _) => "its emptyDir data would be lost",
        (other, _) => other,
    };
    format!("{pod} on {node}: {cause}")
}

/// Lines under one heading.
fn section(heading: &str, mut lines: Vec<String>, most: usize) -> io::Result<()> {
    if lines.len() > most {
        let more = lines.drain(most..).count();
        lines.push(format!("and {more} more, which -o wide lists"));
    }
    let mut headings = [heading].into_iter();
    lines.iter().try_for_each(|line| say!("  {:<10} {line}", headings.next().unwrap_or_default()))
}

/// `1, 2, 4 (x30), 3` for a long row of equal waves.
fn runs(sizes: &[usize]) -> String {
    let run = |run: &[usize]| if run.len() > 1 { format!("{} (x{})", run[0], run.len()) } else { run[0].to_string() };
    sizes.chunk_by(|one, next| one == next).map(run).collect::<Vec<_>>().join(", ")
}
