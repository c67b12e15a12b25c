//! Rolls out a manifest over simulated GPU nodes, on a real API server.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{ExitCode, Stdio};

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;
use k8s_tests::api::{items, text};
use k8s_tests::prelude::*;
use k8s_tests::program::report_failures_plainly;

#[derive(Parser)]
#[command(about = "Rolls out a manifest over simulated GPU nodes, on a real API server")]
struct Options {
    /// A manifest with at least one NodeWright or Skyhook
    file: PathBuf,
    /// NVLink domains
    #[arg(long, default_value_t = 2)]
    racks: usize,
    /// Nodes in each rack
    #[arg(long, default_value_t = 18)]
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
    cluster.kubelet().set_pace(Pace { container: Duration::from_millis(200), reboot: Duration::from_secs(1) });
    let operator = cluster.operator().webhooks().env("LOG_LEVEL", "info").start();

    let resources = resources_in(&cluster, file)?;
    println!("Adding {} simulated GPU nodes in {} racks", options.racks * options.rack_size, options.racks);
    add_fleet(&cluster, options, &resources);
    print!("{}", apply(&cluster, file, &[])?);
    // A Skyhook is rolled out through its NodeWright twin.
    for name in resources.iter().map(|resource| text(&resource["metadata"]["name"])) {
        cluster.wait(&format!("the NodeWright {name}"), || cluster.find(NODEWRIGHT, name).is_some());
    }
    if options.keep {
        print_access(&cluster);
    }

    watch(&cluster, &operator)?;
    let safety = cluster.safety();
    let (stages, reboots) = (cluster.kubelet().runs().len(), safety.reboots.values().sum::<usize>());
    println!(
        "\nComplete: {stages} stages run, {reboots} reboots, at most {} nodes cordoned at once",
        safety.most_cordoned
    );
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

/// Nodes take the labels that the manifest selects, each for one of its resources in turn where they disagree.
/// Every other node runs a pod for the drain to evict.
fn add_fleet(cluster: &Cluster, options: &Options, resources: &[Value]) {
    for index in 0..options.racks * options.rack_size {
        let rack = format!("rack-{}", index / options.rack_size);
        let node = GpuNode::new(&format!("{rack}-gpu-{:02}", index % options.rack_size)).rack(&rack);
        let node = resources.iter().cycle().skip(index).take(resources.len()).fold(node, GpuNode::selected_by);
        // A label that Kubernetes refuses is the manifest's fault, and applying the manifest will say so.
        if !cluster.dry_run(&node.0).is_ok() {
            return;
        }
        let name = cluster.add_node(node);
        if index % 2 == 0 {
            let server = Workload::new(&format!("inference-{index}"), &name).label("app", "inference").gpus(4);
            cluster.add_workload(server.shutdown(Duration::from_millis(500)));
        }
    }
}

fn watch(cluster: &Cluster, operator: &Operator) -> Result<()> {
    let mut command = cluster.command(binary("kubectl-nodewright"));
    command.args(["status", "--watch", "--until-complete"]).stdout(Stdio::inherit()).stderr(Stdio::inherit());
    command.envs(std::env::vars_os().filter(|(name, _)| ["TERM", "NO_COLOR"].iter().any(|kept| name == kept)));
    let mut plugin = command.spawn().context("start the plugin")?;
    while operator.is_running() {
        if let Some(exit) = plugin.try_wait()? {
            ensure!(exit.success(), "the rollout did not complete");
            return Ok(());
        }
        std::thread::sleep(Duration::from_millis(100));
    }
    bail!("the operator exited:\n{}", k8s_tests::process::tail(&operator.log(), 20));
}

fn print_access(cluster: &Cluster) {
    let folder = |program: PathBuf| program.with_file_name("").display().to_string();
    println!("\nThe cluster stays up until you press Ctrl-C. In another terminal:\n");
    println!("  export KUBECONFIG='{}'", cluster.kubeconfig().display());
    println!("  export PATH='{}':'{}':\"$PATH\"", folder(binary("kubectl-nodewright")), folder(tool("kubectl")));
    println!("  kubectl nodewright status\n");
}
