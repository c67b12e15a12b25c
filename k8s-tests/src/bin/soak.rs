//! Rebooting rollouts under faults, for a long time.

use std::time::Instant;

use anyhow::{Result, ensure};
use clap::{Parser, builder::RangedU64ValueParser};
use k8s_tests::chaos::{Chaos, Fault, RESOURCE};
use k8s_tests::prelude::*;
use k8s_tests::program::{Usage, quantile, report_failures_plainly};

/// Fewer would not tell growth from warming up.
const FEWEST_MEMORY_ROUNDS: usize = 6;
const ALLOWED_GROWTH: f64 = 1.1;

#[derive(Parser)]
#[command(about = "Runs rebooting rollouts under faults, and checks safety, convergence and memory")]
struct Options {
    /// Half is spent on two replicas under every fault, and half on one process, to watch its memory
    #[arg(long, default_value_t = 30)]
    minutes: u32,
    /// Chooses the faults [default: random]
    #[arg(long)]
    seed: Option<u64>,
    #[arg(long, default_value_t = 24)]
    nodes: usize,
    /// Nodes that may be out of service at once. It takes three to stop a bad change
    #[arg(long, default_value_t = 4, value_parser = RangedU64ValueParser::<usize>::new().range(3..))]
    budget: usize,
}

fn main() -> Result<()> {
    report_failures_plainly();
    let options = Options::parse();
    let half = Duration::from_secs(30) * options.minutes;
    let cluster = Cluster::start();
    let mut chaos = Chaos::new(&cluster, options.seed.unwrap_or_else(rand::random), options.nodes, options.budget);
    chaos.more_spec = json!({
        "returnToService": {"allocatable": ["nvidia.com/gpu"]},
        "packages": {"tuning": {"verify": {"checks": ["config"], "every": "1m"}}},
    });

    chaos.environment = vec![("MAX_UNAVAILABLE", options.budget.to_string())];

    chaos.start_replicas(2);
    let start = Instant::now();
    while start.elapsed() < half {
        round(&mut chaos, &Fault::ALL);
        println!("{:>5}s  safe and complete, after {:?}", start.elapsed().as_secs(), chaos.struck);
    }

    chaos.start_replicas(1);
    let mut survivable = Fault::ALL.to_vec();
    survivable.retain(|fault| !matches!(fault, Fault::KillOperator | Fault::FreezeLeader));
    let (pid, second_half) = (chaos.replicas[0].pid(), Instant::now());
    let mut memory = Vec::new();
    while second_half.elapsed() < half || memory.len() < FEWEST_MEMORY_ROUNDS {
        round(&mut chaos, &survivable);
        ensure!(chaos.replicas[0].pid() == pid, "the operator exited:\n{}", chaos.replicas[0].log());
        let heap = Usage::of(pid).private_mib;
        println!("{:>5}s  safe and complete, with {heap:.1} MiB of heap and stacks", start.elapsed().as_secs());
        memory.push(heap);
    }
    cluster.patch(NODEWRIGHT, RESOURCE, json!({"spec": {"packages": {"tuning": {"verify": null}}}}));
    cluster.assert_quiet();

    // The first third is left for the allocator to warm up.
    let third = memory.len() / 3;
    let [middle, last] = [&memory[third..2 * third], &memory[memory.len() - third..]].map(|part| quantile(part, 0.5));
    println!("faults: {:?}\nrequests: {:?}", chaos.struck, chaos.proxy.mishaps());
    println!("memory: {middle:.1} MiB in the middle third of {} rounds, {last:.1} MiB in the last", memory.len());
    ensure!(last <= middle * ALLOWED_GROWTH, "memory is growing");
    Ok(())
}

/// A bad change, its correction, and a change that crosses a busy fleet.
fn round(chaos: &mut Chaos, faults: &[Fault]) {
    chaos.bad_rollout(faults, 8);
    chaos.rollout(faults, 16);
    let shared = chaos.busy_rollout(faults, 16);
    println!("        {shared} nodes had one reboot for two NodeWrights");
}
