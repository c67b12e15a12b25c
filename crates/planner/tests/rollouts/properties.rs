//! Whole rollouts under random edits and faults. `judge` holds the invariants.
//!
//! `NODEWRIGHT_SEEDS=17` runs one seed and `NODEWRIGHT_SEEDS=0..5000` many. The first seed that fails prints
//! all that happened in it.

use std::{collections::BTreeMap, ops::Range, panic};

use crate::chaos;

const DEFAULT_SEEDS: Range<u64> = 0..60;

/// What the default seeds must have put the planner through.
#[rustfmt::skip]
const EXERCISED: &[&str] = &[
    "apply", "upgrade", "config", "post-interrupt", "uninstall", "reboot", "service", "noop", "complete",
    "NodeWright gone",
    "edit: upgrade", "edit: downgrade", "edit: config", "edit: uninstall", "edit: uninstall withdrawn",
    "edit: packages", "edit: budget", "edit: topologyKey", "edit: windows", "edit: policy or none",
    "pause", "disable", "ignore", "reset", "rerun", "invalid spec", "damaged state", "finalizer removed by hand",
    "user deletes a pod",
    "node leaves", "foreign cordon outlasts a drain", "foreign taint", "foreign reboot", "label lost in a reboot",
    "taint gained in a reboot",
    "Node re-created", "NodeWright re-created", "late reply",
    "takeover of a Skyhook", "takeover of a NodeWright", "takeover of a cordon", "takeover in mid-stage",
    "takeover in mid-reboot", "Go object deleted",
    "crash", "lost reply", "watch stall", "conflict", "stage failed", "stage hangs", "reboot failed", "pod refused",
    "eviction", "eviction refused",
    "drain under a policy", "drain in a window", "drain under MAX_UNAVAILABLE", "drain beside a rack-mate",
    "drain of an empty new node", "drain for a deletion", "shared outage", "slot handed back",
    "interrupt in a protected rack", "return under returnToService",
    "auto-taint", "runtime-required taint lifted", "runtimeRequiredCordonAfter", "boot under REAPPLY_ON_REBOOT",
    "taint after a reboot",
    "slot after an earlier NodeWright", "pod after its dependency", "probe for lost wake-ups", "write: sweep",
];

fn chosen_seeds() -> Option<Range<u64>> {
    let text = std::env::var("NODEWRIGHT_SEEDS").ok()?;
    let number = |text: &str| text.parse::<u64>().expect("NODEWRIGHT_SEEDS is a number or a range such as 0..100");
    Some(text.split_once("..").map_or_else(|| number(&text)..number(&text) + 1, |(from, to)| number(from)..number(to)))
}

#[test]
fn rollouts_stay_safe_under_faults_and_then_converge() {
    let (mut counts, mut failures) = (BTreeMap::<_, usize>::new(), Vec::new());
    for seed in chosen_seeds().unwrap_or(DEFAULT_SEEDS) {
        let outcome = panic::catch_unwind(|| {
            let mut sim = chaos::new_cluster(seed);
            sim.prints_trace = failures.is_empty();
            sim.weather_a_storm();
            std::mem::take(&mut sim.counts)
        });
        match outcome {
            Ok(counted) => counted.into_iter().for_each(|(what, count)| *counts.entry(what).or_default() += count),
            Err(cause) => {
                let text = cause.downcast_ref::<String>().map(String::as_str).or(cause.downcast_ref().copied());
                failures.push(format!("seed {seed}: {:.300}", text.unwrap_or_default().replace('\n', " ")));
            }
        }
    }
    println!("{counts:?}");
    assert!(failures.is_empty(), "{} seed(s) failed:\n{}", failures.len(), failures.join("\n"));
    let missed: Vec<_> = EXERCISED.iter().filter(|what| !counts.contains_key(**what)).collect();
    assert!(chosen_seeds().is_some() || missed.is_empty(), "no run exercised {missed:?}");
}
