//! The NodeWright operator.

mod hooks;
mod logging;
mod metrics_server;
mod operator;
mod options;
mod probes;

use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Parser, Subcommand};
use kube::Config;
use nodewright_controller::{client::Connection, metrics::Metrics};
use nodewright_planner::environment::Environment;

/// Rolls NodeWright packages over a cluster. Settings come from the environment; see docs/configuration.md.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    #[command(subcommand)]
    hook: Option<Hook>,
}

#[derive(Subcommand)]
enum Hook {
    PreUpgrade(hooks::PreUpgrade),
    PreDelete(hooks::PreDelete),
}

fn main() -> ExitCode {
    match run(Arguments::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            if tracing::dispatcher::has_been_set() {
                tracing::error!("{error:#}");
            } else {
                eprintln!("{error:#}");
            }
            ExitCode::FAILURE
        }
    }
}

fn run(arguments: Arguments) -> Result<()> {
    logging::init(&Environment(variable))?;
    on_this_thread(async {
        let client = async || anyhow::Ok(connect(Metrics::new(false)?).await?.unfenced().retrying);
        match arguments.hook {
            None => operator::run().await,
            Some(Hook::PreUpgrade(hook)) => hook.run(client().await?).await,
            Some(Hook::PreDelete(hook)) => hook.run(client().await?).await,
        }
    })
}

/// The servers and the lease have one thread, and the leader's work another. Handing each reply from one thread to the
/// next would cost CPU and memory, and gain nothing.
fn on_this_thread(work: impl Future<Output = Result<()>>) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(work);
    runtime.shutdown_background();
    outcome
}

fn variable(name: &str) -> Option<String> {
    std::env::var_os(name).map(|value| value.to_string_lossy().into_owned())
}

async fn connect(metrics: Metrics) -> Result<Connection> {
    let config = Config::infer().await.context("no cluster to talk to: set KUBECONFIG, or run in a pod")?;
    Connection::new(config, metrics).context("could not set up the API client")
}
