//! Runs a NodeWright package on its host.

mod copies;
mod failure;
mod files;
mod flags;
mod history;
mod interrupt;
mod invocation;
mod logs;
mod mode;
mod package;
mod process;
mod python;
mod roots;
mod settings;
mod stage;
mod step;
mod tree;

use std::fs;
use std::process::ExitCode;

use anyhow::{Context, Result};

use crate::failure::TerminationLog;
use crate::invocation::{Invocation, Request, Task, USAGE};
use crate::roots::Roots;
use crate::settings::Settings;

const RESOLVER: &str = "/etc/resolv.conf";

fn main() -> ExitCode {
    let termination_log = TerminationLog::open();
    let (error, code) = match invocation::parse(std::env::args_os().skip(1)) {
        Ok(Request::Version) => return answer(env!("CARGO_PKG_VERSION")),
        Ok(Request::Help) => return answer(USAGE),
        Ok(Request::Work(invocation)) => match work(&invocation) {
            Ok(()) => return ExitCode::SUCCESS,
            Err(error) => (error, 1),
        },
        Err(error) => {
            eprintln!("{USAGE}\n");
            (error, 2)
        }
    };
    let message = failure::message(&error);
    eprintln!("error: {message}");
    termination_log.write(&message);
    ExitCode::from(code)
}

fn answer(text: &str) -> ExitCode {
    println!("{text}");
    ExitCode::SUCCESS
}

fn work(invocation: &Invocation) -> Result<()> {
    let stop = process::Stop::on_sigterm()?;
    let settings = Settings::from_env()?;
    println!("{invocation}\n{settings}");

    let roots = Roots::enter_host(&invocation.root)?;
    if settings.copy_resolver {
        let resolver = roots.in_container(|| fs::read(RESOLVER).context("cannot read the container's resolver"))?;
        fs::write(RESOLVER, resolver).with_context(|| format!("cannot write the host's {RESOLVER}"))?;
    }
    match &invocation.task {
        Task::Modes(modes) => stage::run(modes, &invocation.copy, &settings, &roots, &stop),
        Task::Interrupt(data) => interrupt::run(data, &invocation.copy, &settings, &stop),
    }
}
