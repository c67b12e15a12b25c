//! Shell completion: scripts for `kubectl-nodewright`, and the answers that kubectl asks of its plugins.

use std::{
    io::{self, Write},
    process::ExitCode,
    time::Duration,
};

use anyhow::Result;
use clap::{Arg, ArgMatches, Command, CommandFactory, FromArgMatches, ValueHint};
use clap_complete::Shell;
use kube::{ResourceExt, api::PartialObjectMeta};
use nodewright_types::NodeWright;

use super::Cli;
use crate::{
    cluster::{Cluster, Connection, Object},
    output,
};

/// kubectl runs a program of this name to complete `kubectl nodewright ...`.
pub const KUBECTL_HOOK: &str = "kubectl_complete-nodewright";

/// The last line of an answer says whether the shell should offer file names.
const WITH_FILES: &str = ":0";
const WITHOUT_FILES: &str = ":4";

const PATIENCE: Duration = Duration::from_secs(3);

pub fn script(shell: Shell) -> Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), env!("CARGO_PKG_NAME"), &mut script);
    // The bash script spells a program name that has a dash in two ways, and so never finds its own subcommands.
    let script = String::from_utf8(script)?.replace("kubectl__subcmd__nodewright", "kubectl__nodewright");
    io::stdout().write_all(script.as_bytes())?;
    Ok(ExitCode::SUCCESS)
}

/// Prints what the last of `words` could become.
pub async fn answer(words: &[String]) -> Result<ExitCode> {
    let (typed, earlier) = words.split_last().map_or(("", words), |(last, earlier)| (last.as_str(), earlier));
    let mut root = Cli::command();
    root.build();
    let (command, expected) = position(&root, earlier);
    let is_flag = typed.starts_with('-') && expected.is_none_or(Arg::is_positional);
    let candidates: Vec<String> = match expected {
        _ if is_flag => {
            let shown = command.get_arguments().filter(|argument| !argument.is_hide_set());
            shown.filter_map(Arg::get_long).map(|long| format!("--{long}")).collect()
        }
        Some(argument) => values(argument, earlier).await,
        None => command.get_subcommands().filter(|it| !it.is_hide_set()).map(|it| it.get_name().to_owned()).collect(),
    };
    candidates.iter().filter(|candidate| candidate.starts_with(typed)).try_for_each(output::line)?;
    let wants_file = expected.is_some_and(|it| matches!(it.get_value_hint(), ValueHint::AnyPath | ValueHint::FilePath));
    output::line(if wants_file { WITH_FILES } else { WITHOUT_FILES })?;
    Ok(ExitCode::SUCCESS)
}

/// The command that these words have reached, and the argument whose value comes next.
fn position<'a>(mut command: &'a Command, words: &[String]) -> (&'a Command, Option<&'a Arg>) {
    let (mut option, mut positionals): (Option<&Arg>, usize) = (None, 0);
    for word in words {
        if option.take().is_some() {
            continue;
        }
        if word.starts_with('-') {
            let is_named = |it: &Arg| {
                it.get_long().is_some_and(|long| *word == format!("--{long}"))
                    || it.get_short().is_some_and(|short| *word == format!("-{short}"))
            };
            let takes_next = |it: &Arg| it.get_action().takes_values() && !it.is_require_equals_set();
            option = command.get_arguments().find(|argument| is_named(argument) && takes_next(argument));
        } else if let Some(subcommand) = command.find_subcommand(word) {
            command = subcommand;
        } else {
            positionals += 1;
        }
    }
    let repeated = command.get_positionals().last().filter(|it| it.get_num_args().is_some_and(|n| n.max_values() > 1));
    (command, option.or(command.get_positionals().nth(positionals)).or(repeated))
}

async fn values(argument: &Arg, words: &[String]) -> Vec<String> {
    let from_cluster = match argument.get_value_names().and_then(<[_]>::first).map(|name| name.as_str()) {
        Some("NODEWRIGHT") => names::<PartialObjectMeta<NodeWright>>(words).await,
        Some("NODE") => names::<PartialObjectMeta<k8s_openapi::api::core::v1::Node>>(words).await,
        _ => return argument.get_possible_values().iter().map(|value| value.get_name().to_owned()).collect(),
    };
    // A cluster that cannot be reached offers nothing: an error would garble the command line.
    from_cluster.unwrap_or_default()
}

async fn names<K: Object>(words: &[String]) -> Result<Vec<String>> {
    let line = [KUBECTL_HOOK].into_iter().chain(words.iter().map(String::as_str));
    let matches: ArgMatches = Cli::command().ignore_errors(true).try_get_matches_from(line)?;
    let connection = Connection::from_arg_matches(&matches)?;
    let list = async { anyhow::Ok(Cluster::connect(&connection).await?.all::<K>().await?) };
    Ok(tokio::time::timeout(PATIENCE, list).await??.iter().map(ResourceExt::name_any).collect())
}
