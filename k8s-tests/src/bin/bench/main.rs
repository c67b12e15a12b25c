//! Measures operators from outside: wall time, CPU and memory from `/proc`, and writes from the audit log.

#![allow(clippy::expect_used, reason = "a step that fails ends the measurement")]

mod admission;
mod agent;
mod busy;
mod contender;
mod cordons;
mod fleet;
mod kubelets;
mod limits;
mod mirror;
mod queued;
mod reboot;
mod rollout;
mod settled;
mod table;
mod virtual_fleet;

use std::path::PathBuf;

use clap::{Parser, ValueEnum};
use k8s_tests::program::report_failures_plainly;

use crate::contender::Contender;
use crate::fleet::Fleet;
use crate::table::{Figures, Table};

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Work {
    /// Independent packages on every node, from apply to complete. The next five go on from its end, and so include it
    Rollout,
    /// A settled cluster whose kubelets post their status
    Idle,
    /// A node joins, until its runtime-required taint is lifted
    Join,
    /// The operator is killed, and starts on the settled cluster
    Restart,
    /// The API server restarts, and the operator lists everything again
    Relist,
    /// Each plugin command (ours only)
    Plugin,
    /// A rebooting rollout, 10% at a time, with uneven drains
    Reboot,
    /// The same on a fleet that a job queue keeps full, through the real scheduler
    Busy,
    /// Every node waits in the queue while jobs come and go, and is verified hourly (ours only)
    Queued,
    /// Many resources on the same nodes
    Many,
    /// A rollout through a Skyhook, and the lag of its status (ours only)
    Mirror,
    /// The validating webhook (ours only)
    Admission,
    /// All of the above
    All,
    /// The agent's own time (needs root)
    Agent,
    /// Rollouts on real kubelets (through `make bench-kubelets`)
    Kubelets,
    /// Specs at each stated limit, and at a tenth of it (ours only; try `--nodes 5`)
    Limits,
    /// Days to patch a fleet that jobs keep full, in virtual time
    Fleet,
}

#[derive(Parser)]
#[command(about = "Measures the operator from outside, and optionally a second one on the same work")]
struct Options {
    #[arg(default_value = "rollout")]
    work: Vec<Work>,
    #[arg(long, default_value_t = 100, value_parser = at_least_one)]
    nodes: usize,
    /// Workload pods in all [default: 10 for each node]
    #[arg(long)]
    pods: Option<usize>,
    /// Packages in `rollout`
    #[arg(long, default_value_t = 3, value_parser = at_least_one)]
    packages: usize,
    /// Resources in `many`, each with one package
    #[arg(long, default_value_t = 50, value_parser = at_least_one)]
    resources: usize,
    /// The length of `idle`
    #[arg(long, default_value_t = 30, value_parser = at_least_one)]
    idle_seconds: usize,
    /// How often each node posts its status in `idle`. A default kubelet does so every 300
    #[arg(long, default_value_t = 60, value_parser = at_least_one)]
    heartbeat_seconds: usize,
    /// Runs of each operator, alternating, each on a new cluster. The table gives their median
    #[arg(long, default_value_t = 1, value_parser = at_least_one)]
    rounds: usize,
    /// A second operator's binary
    #[arg(long, requires = "peer_crds")]
    peer: Option<PathBuf>,
    /// The folder of its CRDs
    #[arg(long, requires = "peer")]
    peer_crds: Option<PathBuf>,
    /// Its API group
    #[arg(long, default_value = "skyhook.nvidia.com", value_parser = ["skyhook.nvidia.com", "nodewright.nvidia.com"])]
    peer_group: String,
    /// Its agent, as a program, for `agent`
    #[arg(long, requires = "peer")]
    peer_agent: Option<PathBuf>,
    /// Its agent's image, as `docker save` writes it, for `kubelets` [default: our agent]
    #[arg(long, requires = "peer")]
    peer_agent_image: Option<PathBuf>,
    #[command(flatten)]
    fleet: virtual_fleet::FleetOptions,
}

fn at_least_one(text: &str) -> Result<usize, std::num::ParseIntError> {
    text.parse::<std::num::NonZeroUsize>().map(usize::from)
}

impl Options {
    fn wants(&self, work: Work) -> bool {
        self.work.contains(&work) || self.work.contains(&Work::All)
    }

    fn pods(&self) -> usize {
        self.pods.unwrap_or(10 * self.nodes)
    }
}

fn main() {
    report_failures_plainly();
    let mut options = Options::parse();
    if options.work.contains(&Work::Fleet) {
        virtual_fleet::measure(&options.fleet);
        options.work.retain(|work| *work != Work::Fleet);
    }
    if options.work.is_empty() {
        return;
    }
    let mut contenders = vec![Contender::ours()];
    if let (Some(program), Some(crds)) = (&options.peer, &options.peer_crds) {
        contenders.push(Contender::peer(program, crds, &options.peer_group));
    }
    let mut table = Table::default();
    for round in 1..=options.rounds {
        for contender in &contenders {
            eprintln!("round {round} of {}: {}", options.rounds, contender.name);
            measure(&options, contender, &mut table.figures(contender.name));
        }
    }
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let profile = if cfg!(debug_assertions) { ", UNOPTIMISED build" } else { "" };
    let has_fleet = options.work.iter().any(|work| !matches!(work, Work::Agent | Work::Kubelets));
    let fleet = has_fleet.then(|| format!("{} nodes, {} workload pods, ", options.nodes, options.pods()));
    println!("\n{}{cores} cores{profile}\n", fleet.unwrap_or_default());
    print!("{table}");
}

fn measure(options: &Options, contender: &Contender, figures: &mut Figures) {
    let on_settled = [Work::Rollout, Work::Idle, Work::Join, Work::Restart, Work::Relist, Work::Plugin];
    if on_settled.into_iter().any(|work| options.wants(work)) {
        let fleet = Fleet::start(options, contender, |_| None);
        rollout::packages(&fleet, options.packages, figures);
        settled::measure(&fleet, options, figures);
    }
    if options.wants(Work::Reboot) {
        reboot::measure(options, contender, figures);
    }
    if options.wants(Work::Busy) {
        busy::measure(options, contender, figures);
    }
    if options.wants(Work::Queued) && contender.is_ours() {
        queued::measure(&Fleet::start(options, contender, |_| None), figures);
    }
    if options.wants(Work::Many) {
        rollout::resources(&Fleet::start(options, contender, |_| None), options.resources, figures);
    }
    if options.wants(Work::Mirror) && contender.is_ours() {
        mirror::measure(&Fleet::start(options, contender, |_| None), options.packages, figures);
    }
    if options.wants(Work::Admission) && contender.is_ours() {
        admission::measure(options, figures);
    }
    if options.work.contains(&Work::Limits) && contender.is_ours() {
        limits::measure(options, contender, figures);
    }
    if options.work.contains(&Work::Agent) {
        if contender.is_ours() {
            agent::ours(figures);
        } else if let Some(program) = &options.peer_agent {
            agent::peer(program, figures);
        }
    }
    if options.work.contains(&Work::Kubelets) {
        kubelets::measure(contender, options.peer_agent_image.as_deref(), figures);
    }
}
