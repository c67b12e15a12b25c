//! `fleet`: how many days and node-hours it takes to patch a fleet that jobs keep full, in virtual time.

mod jobs;
mod reference;
mod run;
mod shipped;

use std::io::Write;
use std::time::Instant;

use clap::{Args, ValueEnum};
use serde_json::json;
use tabwriter::TabWriter;

use self::jobs::{Demand, Mix, RACK};
use self::reference::Reference;
use self::run::{Outcome, median, run};
use self::shipped::{Ends, Shipped};
use crate::at_least_one;

#[derive(Args)]
#[command(next_help_heading = "Options of `fleet`")]
pub struct FleetOptions {
    /// Racks of 18 nodes
    #[arg(long, default_value_t = 56, value_parser = clap::value_parser!(u16).range(30..))]
    racks: u16,
    /// The percentage of the nodes that jobs may take
    #[arg(long, default_value_t = 98, value_parser = clap::value_parser!(u8).range(50..=100))]
    load: u8,
    /// The jobs
    #[arg(long, default_value = "research")]
    mix: Mix,
    /// Runs of each row, each with other jobs
    #[arg(long, default_value_t = 5, value_parser = at_least_one)]
    seeds: usize,
    /// The seed of the first run
    #[arg(long, default_value_t = 101)]
    first_seed: u32,
    /// The cases to run, with commas between them [default: all]
    #[arg(long, value_delimiter = ',')]
    cases: Vec<Case>,
    /// Likewise
    #[arg(long, value_delimiter = ',')]
    policies: Vec<Policy>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Case {
    /// One NodeWright, node by node
    Nodes,
    /// Rack by rack, and each job takes whole racks
    WholeRacks,
    /// Rack by rack, and jobs straddle racks
    Straddling,
    /// The same, and jobs state their ends exactly
    StatedEnds,
    /// The same, and jobs state up to three times their length
    OverstatedEnds,
    /// Three NodeWrights, node by node
    Three,
    /// The same, with `shareInterrupts`
    ThreeSharing,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Policy {
    /// A model of the Go operator's
    Reference,
    /// Ours, with no `busyNodes`
    Default,
    /// Ours, with `queue: 100%`
    Queue,
}

impl Policy {
    fn name(self) -> &'static str {
        match self {
            Self::Reference => "Go's policy (model)",
            Self::Default => "ours",
            Self::Queue => "ours, queue: 100%",
        }
    }
}

impl Case {
    fn run(self, policy: Policy, demand: Demand) -> Outcome {
        let (unit, block, node_wrights, ends) = match self {
            Self::Nodes => (1, 1, 1, Ends::Unstated),
            Self::WholeRacks => (RACK, RACK, 1, Ends::Unstated),
            Self::Straddling => (RACK, 1, 1, Ends::Unstated),
            Self::StatedEnds => (RACK, 1, 1, Ends::Exact),
            Self::OverstatedEnds => (RACK, 1, 1, Ends::Overstated),
            Self::Three | Self::ThreeSharing => (1, 1, 3, Ends::Unstated),
        };
        let more = json!({
            "shareInterrupts": self == Self::ThreeSharing,
            "busyNodes": (policy == Policy::Queue).then(|| json!({"queue": "100%"})),
        });
        match policy {
            Policy::Reference => run(Demand { block, ..demand }, unit, |fleet| Reference::new(fleet, node_wrights)),
            _ => run(Demand { block, ..demand }, unit, |fleet| Shipped::new(fleet, node_wrights, &more, ends)),
        }
    }
}

pub fn measure(options: &FleetOptions) {
    let FleetOptions { mix, seeds, first_seed, .. } = *options;
    let (nodes, load) = (usize::from(options.racks) * RACK, usize::from(options.load));
    let mut lines = vec![HEADER.to_owned()];
    for case in or_all(&options.cases) {
        for policy in or_all(&options.policies).iter().copied() {
            let label = format!("{}\t{}", name_of(case), policy.name());
            let run = |seed| {
                let (started, outcome) =
                    (Instant::now(), case.run(policy, Demand { nodes, mix, load, block: 1, seed }));
                eprintln!("  {label}\tseed {seed}\t{}\t({:.1?})", row(&[outcome], nodes), started.elapsed());
                outcome
            };
            let outcomes: Vec<_> = (u64::from(first_seed)..).take(seeds).map(run).collect();
            lines.push(format!("{label}\t{}", row(&outcomes, nodes)));
        }
    }
    println!("\n{nodes} nodes, {} jobs at {load}% load, {seeds} seeds from {first_seed}, virtual time", name_of(&mix));
    println!("Medians, but KILLED is the sum and MOST OUT the maximum. The last three columns are for each node.\n");
    let mut writer = TabWriter::new(std::io::stdout());
    writeln!(writer, "{}", lines.join("\n")).and_then(|()| writer.flush()).expect("standard output to be open");
}

const HEADER: &str = "CASE\tPOLICY\tDAYS 95%, ALL\tFLOOR\tOVER FLOOR\tWORST\tIDLE NODE-H\tKILLED\tMOST OUT\tCORDONS\t\
    OUTAGES\tREBOOTS";

fn row(outcomes: &[Outcome], nodes: usize) -> String {
    let pair = |decimals, figure: fn(&Outcome, usize) -> f64| {
        [0, 1].map(|index| format!("{:.decimals$}", median(outcomes, |it| figure(it, index)))).join(", ")
    };
    let each = |count: fn(&Outcome) -> usize| format!("{:.2}", median(outcomes, |it| count(it) as f64 / nodes as f64));
    let cells = [
        pair(1, |it, index| it.days[index]),
        pair(1, |it, index| it.floor[index]),
        pair(2, |it, index| it.days[index] / it.floor[index]),
        format!("{:.2}", outcomes.iter().map(|it| it.days[1] / it.floor[1]).fold(0.0, f64::max)),
        format!("{:.0}", median(outcomes, |it| it.idle_node_hours)),
        outcomes.iter().map(|it| it.jobs_killed).sum::<usize>().to_string(),
        outcomes.iter().map(|it| it.most_out).max().unwrap_or_default().to_string(),
        each(|it| it.cordons),
        each(|it| it.outages),
        each(|it| it.reboots),
    ];
    cells.join("\t")
}

fn or_all<T: ValueEnum>(chosen: &[T]) -> &[T] {
    if chosen.is_empty() { T::value_variants() } else { chosen }
}

fn name_of(value: &impl ValueEnum) -> String {
    value.to_possible_value().map(|it| it.get_name().to_owned()).unwrap_or_default()
}
