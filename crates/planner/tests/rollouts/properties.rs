//! Whole rollouts under random edits and faults. `judge` holds the invariants.
//!
//! `SEEDS=17` runs one seed and `SEEDS=0..5000` many. The first seed that fails prints all that happened in it.

use std::{collections::BTreeMap, ops::Range, panic};

use crate::chaos;

const DEFAULT_SEEDS: Range<u64> = 0..60;

/// What the default seeds must have put the planner through.
const EXERCISED: &[&str] = &[];

fn chosen_seeds() -> Option<Range<u64>> {
    let text = std::env::var("SEEDS").ok()?;
    let number = |text: &str| text.parse::<u64>().expect("SEEDS is a number or a range such as 0..100");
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
            Err(cause) => failures.push(format!(
                "SEEDS={seed} {:.300}",
                cause.downcast_ref::<String>().map_or("", String::as_str).replace('\n', " ")
            )),
        }
    }
    println!("{counts:?}");
    assert!(failures.is_empty(), "{} seed(s) failed:\n{}", failures.len(), failures.join("\n"));
    let missed: Vec<_> = EXERCISED.iter().filter(|what| !counts.contains_key(**what)).collect();
    assert!(chosen_seeds().is_some() || missed.is_empty(), "no run exercised {missed:?}");
}
