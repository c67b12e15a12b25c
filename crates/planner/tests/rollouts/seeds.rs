//! Running a property over many seeds.
//!
//! `NODEWRIGHT_SEEDS=17` runs one seed, and prints all that happened in it if it fails. `NODEWRIGHT_SEEDS=0..5000` runs
//! many.

use std::{collections::BTreeSet, ops::Range, panic};

use crate::sim::Sim;

pub fn chosen_seeds() -> Option<Range<u64>> {
    let text = std::env::var("NODEWRIGHT_SEEDS").ok()?;
    let number = |text: &str| text.parse::<u64>().expect("NODEWRIGHT_SEEDS is a number or a range such as 0..100");
    Some(text.split_once("..").map_or_else(|| number(&text)..number(&text) + 1, |(from, to)| number(from)..number(to)))
}

/// Reports all the seeds that fail. Between them, the default ones must have counted each thing in `exercised`.
pub fn for_each_seed(default: Range<u64>, exercised: &[&str], run: impl Fn(u64) -> Sim) {
    let (mut counted, mut failures) = (BTreeSet::new(), Vec::new());
    for seed in chosen_seeds().unwrap_or(default) {
        match panic::catch_unwind(panic::AssertUnwindSafe(|| run(seed))) {
            Ok(sim) => counted.extend(sim.counts.keys().copied()),
            Err(cause) => {
                let text = cause.downcast_ref::<String>().map(String::as_str).or(cause.downcast_ref().copied());
                failures.push(format!("seed {seed}: {:.400}", text.unwrap_or_default().replace('\n', " ")));
            }
        }
    }
    assert!(failures.is_empty(), "{} seed(s) failed:\n{}", failures.len(), failures.join("\n"));
    let missed: Vec<_> = exercised.iter().filter(|what| !counted.contains(**what)).collect();
    assert!(chosen_seeds().is_some() || missed.is_empty(), "no run exercised {missed:?}");
}
