//! The command line.

mod batches;
pub mod completion;
mod entries;
mod history;
mod ignore;
mod lint;
mod logs;
mod plan;
mod progress;
mod report;
mod reset;
mod retry;
mod status;
mod switch;
mod validate;
mod verify;
mod version;
mod wait;
mod why;

use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::{Parser, Subcommand};
use nodewright_planner::settings::OPERATOR_VERSION;

use crate::{
    arguments::{Global, Owner},
    manifest::Files,
    output::Format,
};

/// The "Examples" part of a command's help.
macro_rules! examples {
    ($($purpose:literal => $arguments:literal),+ $(,)?) => {
        concat!("Examples:", $("\n  # ", $purpose, "\n  kubectl nodewright ", $arguments, "\n",)+)
    };
}

/// Watch, explain and steer NodeWright rollouts
#[derive(Parser)]
#[command(name = "kubectl-nodewright", bin_name = "kubectl nodewright", version = OPERATOR_VERSION)]
#[command(after_help = examples! {
    "What would this change do to the cluster?" => "plan -f tuning.yaml",
    "Follow the rollout" => "status --watch",
    "Why is this node not done?" => "why gpu-17",
})]
pub struct Cli {
    #[command(subcommand)]
    command: Command,

    #[command(flatten)]
    global: Global,
}

#[derive(Subcommand)]
enum Command {
    /// Show how far each rollout is, and what its nodes are doing
    #[command(after_help = examples! {
        "Every NodeWright, once" => "status",
        "Follow one to its end" => "status tuning --watch --until-complete",
    })]
    Status(status::Status),

    /// Say what a node is waiting for, and what would move it
    #[command(after_help = examples!("Why is this node still cordoned?" => "why gpu-17"))]
    Why(why::Why),

    /// Show what applying files would do to the nodes, without writing anything
    #[command(after_help = examples! {
        "How many drains and reboots does this edit cost?" => "plan -f tuning.yaml",
        "Every node's stages and every wave's nodes" => "plan -f tuning.yaml -o json",
    })]
    Plan(Files),

    /// Wait until rollouts are complete and their nodes are open to workloads
    ///
    /// Exits with 0 once they are, 1 on timeout, and 2 if it could not tell.
    #[command(after_help = examples! {
        "Hold a pipeline until the nodes are tuned" => "wait tuning --timeout 45m",
        "Wait for every NodeWright, and report as JSON" => "wait -o json",
    })]
    Wait(wait::Wait),

    /// List what is wanted and what is in effect, for every node and package
    ///
    /// Exits with 1 if any row is not as wanted.
    #[command(after_help = examples! {
        "Is the fix everywhere?" => "report tuning --package kernel",
        "For a spreadsheet" => "report -o csv > fleet.csv",
    })]
    Report(report::Report),

    /// Show the last changes to a node's packages
    #[command(after_help = examples!("When did it get this version?" => "history gpu-17"))]
    History(history::History),

    /// Run the packages' `verify` checks now, and wait for the answers
    ///
    /// Exits with 1 unless all pass. A package with `verify.repair` is installed again where its check fails.
    #[command(after_help = examples! {
        "On every selected node" => "verify tuning",
        "On one" => "verify tuning --node gpu-17",
    })]
    Verify(verify::Verify),

    /// Check files against the admission rules, without a cluster
    #[command(after_help = examples! {
        "Check a directory in CI" => "validate -R -f manifests/",
        "Check what another program renders" => "validate -f - < rendered.yaml",
    })]
    Validate(validate::Validate),

    /// Run failed stages and drains again, and resume a stopped rollout
    #[command(after_help = examples! {
        "Try a fix on one node" => "retry tuning --node gpu-17",
        "Retry every failed node and go on" => "retry tuning",
    })]
    Retry(retry::Retry),

    /// Stop a NodeWright's work; later NodeWrights wait for it
    #[command(after_help = examples!("Pause without being asked" => "pause tuning -y"))]
    Pause(switch::Switch),

    /// Undo `pause`
    #[command(after_help = examples!("Go on with the rollout" => "resume tuning"))]
    Resume(switch::Switch),

    /// Start no more of a NodeWright's work; later NodeWrights go ahead
    #[command(after_help = examples!("Take a NodeWright out of the order" => "disable tuning"))]
    Disable(switch::Switch),

    /// Undo `disable`
    #[command(after_help = examples!("Put a NodeWright back in the order" => "enable tuning"))]
    Enable(switch::Switch),

    /// Forget a NodeWright's progress on every node, so that it runs again
    #[command(after_help = examples! {
        "See what would be reset" => "reset tuning --dry-run",
        "Run one package again everywhere" => "reset tuning --package kernel",
    })]
    Reset(reset::Reset),

    /// Overwrite the stage and state that nodes record for a package
    #[command(after_help = examples! {
        "Count a step that was done by hand" => "update-state tuning kernel 1.2.0 config complete --node gpu-17",
        "Adopt nodes that have it already" => "update-state tuning sysctl 1.0.0 config complete --add -l pool=ready",
    })]
    UpdateState(entries::UpdateState),

    /// Show, reset and exclude nodes
    #[command(subcommand)]
    Node(NodeCommand),

    /// Show, re-run and check packages
    #[command(subcommand, alias = "pkg")]
    Package(PackageCommand),

    /// Manage the batches of a rollout
    #[command(subcommand, visible_alias = "dp")]
    DeploymentPolicy(PolicyCommand),

    /// Print the versions of the plugin and the operator
    #[command(after_help = examples!("Without a cluster" => "version --client-only"))]
    Version(version::Version),

    /// Print a completion script for `kubectl-nodewright`
    ///
    /// To complete `kubectl nodewright` too, put a link to this program named kubectl_complete-nodewright on the PATH.
    #[command(after_help = examples!("For bash" => "completion bash > nodewright.bash"))]
    Completion { shell: clap_complete::Shell },
}

#[derive(Subcommand)]
enum NodeCommand {
    /// List the nodes that a NodeWright selects or has left packages on
    #[command(after_help = examples!("With failed attempts" => "node list --nodewright tuning -o wide"))]
    List(Owner),

    /// Show every NodeWright's progress on nodes
    #[command(after_help = examples!("One row for each package" => "node status 'gpu-1.*' -o wide"))]
    Status(progress::NodeStatus),

    /// Forget a NodeWright's progress on some nodes, so that it runs again there
    #[command(after_help = examples!("After a node was reimaged" => "node reset gpu-17 --nodewright tuning"))]
    Reset(reset::ResetNodes),

    /// Exclude nodes from every NodeWright
    #[command(after_help = examples!("Leave a broken node out, and free its slot" => "node ignore gpu-17"))]
    Ignore(ignore::Nodes),

    /// Undo `node ignore`
    #[command(after_help = examples!("Take a repaired node back in" => "node unignore gpu-17"))]
    Unignore(ignore::Nodes),
}

#[derive(Subcommand)]
enum PackageCommand {
    /// Show a package's stage on each node
    #[command(after_help = examples!("On every node" => "package status kernel --nodewright tuning"))]
    Status(progress::StatusOfPackage),

    /// Run a package again on some nodes
    #[command(after_help = examples! {
        "From its config stage" => "package rerun sysctl --nodewright tuning --node gpu-17 --stage config",
    })]
    Rerun(entries::Rerun),

    /// Print the logs of a package's steps
    #[command(after_help = examples!("Follow one node" => "package logs kernel --nodewright tuning --node gpu-17 -f"))]
    Logs(logs::Logs),

    /// Check a package's files against the agent's rules, without a cluster
    #[command(after_help = examples!("Before building its image" => "package lint packages/kernel"))]
    Lint(lint::Lint),
}

#[derive(Subcommand)]
enum PolicyCommand {
    /// Take every compartment back to its first batch
    #[command(after_help = examples!("Start small again" => "deployment-policy reset tuning"))]
    Reset(batches::ResetBatches),
}

impl Cli {
    pub async fn run(&self) -> Result<ExitCode> {
        let global = &self.global;
        let has_rows = matches!(self.command, Command::Report(_) | Command::History(_) | Command::Verify(_));
        ensure!(has_rows || global.output != Format::Csv, "only report, history and verify print CSV");
        match &self.command {
            Command::Status(command) => command.run(global).await,
            Command::Why(command) => command.run(global).await,
            Command::Plan(files) => plan::run(global, files).await,
            Command::Wait(command) => command.run(global).await,
            Command::Report(command) => command.run(global).await,
            Command::History(command) => command.run(global).await,
            Command::Verify(command) => command.run(global).await,
            Command::Validate(command) => validate::run(global, command),
            Command::Retry(command) => command.run(global).await,
            Command::Pause(command) => command.run(global, switch::PAUSE).await,
            Command::Resume(command) => command.run(global, switch::RESUME).await,
            Command::Disable(command) => command.run(global, switch::DISABLE).await,
            Command::Enable(command) => command.run(global, switch::ENABLE).await,
            Command::Reset(command) => command.run(global).await,
            Command::UpdateState(command) => command.run(global).await,
            Command::Node(NodeCommand::List(owner)) => progress::list(global, owner).await,
            Command::Node(NodeCommand::Status(command)) => command.run(global).await,
            Command::Node(NodeCommand::Reset(command)) => command.run(global).await,
            Command::Node(NodeCommand::Ignore(nodes)) => nodes.set_ignored(global, true).await,
            Command::Node(NodeCommand::Unignore(nodes)) => nodes.set_ignored(global, false).await,
            Command::Package(PackageCommand::Status(command)) => command.run(global).await,
            Command::Package(PackageCommand::Rerun(command)) => command.run(global).await,
            Command::Package(PackageCommand::Logs(command)) => command.run(global).await,
            Command::Package(PackageCommand::Lint(command)) => command.run(global),
            Command::DeploymentPolicy(PolicyCommand::Reset(command)) => command.run(global).await,
            Command::Version(command) => command.run(global).await,
            Command::Completion { shell } => completion::script(*shell),
        }
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    fn check_examples(command: &clap::Command) {
        let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
        let examples: Vec<_> = help.lines().filter_map(|line| line.strip_prefix("  kubectl ")).collect();
        assert!(command.has_subcommands() || !examples.is_empty(), "{} has no example", command.get_name());
        for example in examples {
            let words = example.split(' ').take_while(|word| !["<", ">"].contains(word));
            assert_eq!(Cli::try_parse_from(words).err().map(|error| error.to_string()), None, "{example}");
        }
        command.get_subcommands().for_each(check_examples);
    }

    #[test]
    fn every_command_has_examples_that_parse() {
        Cli::command().debug_assert();
        check_examples(&Cli::command());
    }
}
