//! Rolls out a manifest over simulated GPU nodes, on a real API server.

mod fleet;

use std::collections::BTreeSet;
use std::io::{IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::{ExitCode, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;
use fleet::{Fleet, Jobs};
use k8s_tests::api::{items, text};
use k8s_tests::prelude::*;
use k8s_tests::program::report_failures_plainly;

#[derive(Parser)]
#[command(about = "Rolls out a manifest over simulated GPU nodes, on a real API server")]
struct Options {
    /// A manifest with at least one NodeWright or Skyhook
    file: PathBuf,
    /// NVLink domains
    #[arg(long, default_value_t = 4)]
    racks: usize,
    /// Nodes in each rack
    #[arg(long, default_value_t = 6)]
    rack_size: usize,
    /// Leave the cluster up afterwards, and print its kubeconfig
    #[arg(long)]
    keep: bool,
}

fn main() -> ExitCode {
    report_failures_plainly();
    match demo(&Options::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn demo(options: &Options) -> Result<()> {
    let file = &options.file;
    ensure!(file.exists(), "{} does not exist", file.display());
    println!("Starting etcd, kube-apiserver and the operator on loopback");
    let cluster = Cluster::start();
    cluster.start_controllers();
    cluster.kubelet().set_pace(Pace { container: Duration::from_millis(100), reboot: Duration::from_secs(1) });
    let operator = cluster.operator().webhooks().env("LOG_LEVEL", "info").start();

    let resources = resources_in(&cluster, file)?;
    println!("Adding {} simulated GPU nodes in {} racks", options.racks * options.rack_size, options.racks);
    let mut fleet = Fleet::add(&cluster, options.racks, options.rack_size, &resources);
    print_plan(&cluster, file);
    print!("{}", apply(&cluster, file, &[])?);
    // A Skyhook is rolled out through its NodeWright twin.
    for name in resources.iter().map(|resource| text(&resource["metadata"]["name"])) {
        cluster.wait(&format!("the NodeWright {name}"), || cluster.find(NODEWRIGHT, name).is_some());
    }
    if options.keep {
        print_access(&cluster);
    }

    let start = Instant::now();
    watch(&cluster, &operator, &mut fleet, start)?;
    print_summary(&cluster, &fleet.jobs, start.elapsed());
    if options.keep {
        print_access(&cluster);
        loop {
            std::thread::park();
        }
    }
    Ok(())
}

fn apply(cluster: &Cluster, file: &Path, flags: &[&str]) -> Result<String> {
    let output = run(cluster.command(tool("kubectl")).arg("apply").args(flags).arg("--filename").arg(file));
    ensure!(output.code == 0, "{} was refused:\n{}", file.display(), output.stderr.trim_end());
    std::io::stderr().write_all(output.stderr.as_bytes())?;
    Ok(output.stdout)
}

/// The NodeWrights and Skyhooks in a manifest, as kubectl reads it.
fn resources_in(cluster: &Cluster, file: &Path) -> Result<Vec<Value>> {
    let read: Value = serde_json::from_str(&apply(cluster, file, &["--dry-run=client", "--output=json"])?)?;
    let mut objects = if read["kind"] == "List" { items(&read["items"]).to_vec() } else { vec![read] };
    objects.retain(|object| matches!(text(&object["kind"]), "NodeWright" | "Skyhook"));
    ensure!(!objects.is_empty(), "{} holds no NodeWright or Skyhook", file.display());
    Ok(objects)
}

/// A manifest that has no plan is about to be refused, with its cause.
fn print_plan(cluster: &Cluster, file: &Path) {
    let plan = run(cluster.command(binary("kubectl-nodewright")).args(["plan", "--filename"]).arg(file));
    if plan.code == 0 {
        println!("\n$ kubectl nodewright plan -f {}\n{}", file.display(), plan.stdout);
    }
}

/// A terminal gets the plugin's live view. Anything else gets a line for each turn that a rack takes.
fn watch(cluster: &Cluster, operator: &Operator, fleet: &mut Fleet, start: Instant) -> Result<()> {
    let is_terminal = std::io::stdout().is_terminal();
    let mut command = cluster.command(binary("kubectl-nodewright"));
    command.args(["status", "--watch", "--until-complete"]).stderr(Stdio::inherit());
    command.stdout(if is_terminal { Stdio::inherit() } else { Stdio::null() });
    command.envs(std::env::vars_os().filter(|(name, _)| ["TERM", "NO_COLOR"].iter().any(|kept| name == kept)));
    let mut plugin = command.spawn().context("start the plugin")?;
    while operator.is_running() {
        let exit = plugin.try_wait()?;
        for news in fleet.tick().iter().filter(|_| !is_terminal) {
            println!("{:>4}s  {news}", start.elapsed().as_secs());
        }
        if let Some(exit) = exit {
            ensure!(exit.success(), "the rollout did not complete");
            return Ok(());
        }
        std::thread::sleep(Duration::from_millis(250));
    }
    bail!("the operator exited:\n{}", k8s_tests::process::tail(&operator.log(), 20));
}

/// From what the API server recorded, and not from what the operator says.
fn print_summary(cluster: &Cluster, Jobs { started, finished, killed }: &Jobs, took: Duration) {
    let changed: BTreeSet<_> = cluster.kubelet().runs().into_iter().map(|run| run.node).collect();
    let reboots: usize = cluster.safety().reboots.values().sum();
    let evictions = cluster.audit().iter().filter(|it| it.resource == "pods/eviction" && it.code < 300).count();
    let (nodes, seconds) = (changed.len(), took.as_secs());
    println!("\nComplete: {nodes} nodes patched in {seconds} s, with {reboots} reboots and {evictions} evictions");
    if *started > 0 {
        println!(
            "Jobs:     {killed} killed, {finished} ran to their end, {} still running",
            started - finished - killed
        );
    }
}

fn print_access(cluster: &Cluster) {
    let folder = |program: PathBuf| program.with_file_name("").display().to_string();
    println!("\nThe cluster stays up until you press Ctrl-C. In another terminal:\n");
    println!("  export KUBECONFIG='{}'", cluster.kubeconfig().display());
    println!("  export PATH='{}':'{}':\"$PATH\"", folder(binary("kubectl-nodewright")), folder(tool("kubectl")));
    println!("  kubectl nodewright status\n");
}
