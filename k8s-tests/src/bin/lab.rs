//! Runs a command beside a cluster with real kubelets.

#![allow(clippy::expect_used, reason = "a step that fails ends the program")]

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::{Command, ExitCode, ExitStatus};

use clap::Parser;
use k8s_tests::lab::{self, Lab, images};
use k8s_tests::program::report_failures_plainly;

#[derive(Parser)]
#[command(about = "Starts a cluster with real kubelets, runs a command beside it, and removes the cluster")]
struct Options {
    #[arg(long, env = "E2E_NODES", default_value_t = 2, value_parser = clap::value_parser!(u8).range(1..=100))]
    nodes: u8,
    /// Make the nodes virtual machines that boot from this disk, as k8s-tests/lab/build-disk.sh builds it
    #[arg(long, env = "E2E_DISK", conflicts_with = "context")]
    disk: Option<PathBuf>,
    /// Start no cluster: use this kubeconfig context
    #[arg(long, env = "E2E_CONTEXT", requires = "registry")]
    context: Option<String>,
    /// Where to push images for that cluster
    #[arg(long, env = "E2E_REGISTRY", requires = "context")]
    registry: Option<String>,
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

fn main() -> ExitCode {
    report_failures_plainly();
    let options = Options::parse();
    let mut command = Command::new(&options.command[0]);
    command.args(&options.command[1..]);
    let run = |command: &mut Command, context: &str, registry: &str| {
        command.env("E2E_CONTEXT", context).env("E2E_REGISTRY", registry).status().expect("start the command")
    };

    let status: ExitStatus = if let (Some(context), Some(registry)) = (&options.context, &options.registry) {
        images::publish(registry);
        run(&mut command, context, registry)
    } else if lab::is_in_sandbox() {
        eprintln!("Starting a lab with {} nodes", options.nodes);
        let lab = Lab::start(options.nodes, options.disk.as_deref());
        run(command.env("KUBECONFIG", lab.kubeconfig()), lab::CONTEXT, lab::REGISTRY)
    } else {
        lab::require_a_fit_machine(options.disk.is_some());
        lab::enter_sandbox()
    };
    status.code().and_then(|code| u8::try_from(code).ok()).map_or(ExitCode::FAILURE, ExitCode::from)
}
