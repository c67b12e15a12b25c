//! `kubectl nodewright`.

mod arguments;
mod cluster;
mod commands;
mod edit;
mod manifest;
mod output;
mod selection;

use std::{env, path::Path, process::ExitCode};

use anyhow::Result;
use clap::Parser;
use commands::{Cli, completion};

/// What a shell reports for a program that SIGPIPE ended.
const CLOSED_PIPE: u8 = 141;

#[tokio::main]
async fn main() -> ExitCode {
    run().await.unwrap_or_else(|error| {
        if output::is_closed_pipe(&error) {
            return ExitCode::from(CLOSED_PIPE);
        }
        output::note(format_args!("Error: {error:#}"));
        ExitCode::FAILURE
    })
}

async fn run() -> Result<ExitCode> {
    let words: Vec<_> = env::args_os().map(|word| word.to_string_lossy().into_owned()).collect();
    match words.as_slice() {
        [program, rest @ ..] if Path::new(program).file_stem() == Some(completion::KUBECTL_HOOK.as_ref()) => {
            completion::answer(rest).await
        }
        [_, first, rest @ ..] if first == "__complete" => completion::answer(rest).await,
        _ => Cli::parse().run().await,
    }
}
