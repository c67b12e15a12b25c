//! Runs a NodeWright package on its host.

mod copies;
mod files;
mod flags;
mod history;
mod inspect;
mod interrupt;
mod invocation;
mod logs;
mod overlay;
mod process;
mod python;
mod roots;
mod settings;
mod stage;
mod step;
mod termination;

use std::fs;
use std::process::ExitCode;

use anyhow::{Context, Result};
use nodewright_types::agent_protocol::exit;

use crate::inspect::Verdict;
use crate::invocation::{Invocation, Request, Task, USAGE};
use crate::process::Stop;
use crate::roots::Roots;
use crate::settings::Settings;
use crate::step::Agent;
use crate::termination::TerminationLog;

const RESOLVER: &str = "/etc/resolv.conf";

fn main() -> ExitCode {
    let termination_log = TerminationLog::open();
    let (error, code) = match invocation::parse(std::env::args_os().skip(1)) {
        Ok(Request::Version) => return answer(env!("CARGO_PKG_VERSION")),
        Ok(Request::Help) => return answer(USAGE),
        Ok(Request::Work(invocation)) => match work(&invocation, &termination_log) {
            Ok(Verdict::Passed(remark)) => {
                termination_log.write(remark);
                return ExitCode::SUCCESS;
            }
            Ok(Verdict::NotInEffect(error)) => (error, exit::NOT_IN_EFFECT),
            Err(error) => (error, exit::FAILED),
        },
        Err(error) => {
            eprintln!("{USAGE}\n");
            (error, exit::USAGE)
        }
    };
    let message = termination::message(&error);
    eprintln!("error: {message}");
    termination_log.write(&message);
    ExitCode::from(code)
}

fn answer(text: &str) -> ExitCode {
    println!("{text}");
    ExitCode::SUCCESS
}

fn work(invocation: &Invocation, termination_log: &TerminationLog) -> Result<Verdict> {
    // With no message, the kubelet would report the end of the log, which is only the settings.
    termination_log.write("the agent did not finish");
    let stop = &Stop::on_sigterm()?;
    let mut settings = Settings::from_env()?;
    if matches!(invocation.task, Task::Preflight(_) | Task::Verify(_)) {
        (settings.copy_resolver, settings.write_logs) = (false, false);
    }
    if matches!(invocation.task, Task::Verify(_)) {
        settings.skipped_checks.clear();
    }
    println!("{invocation}\n{settings}");

    let roots = &Roots::enter_host(&invocation.root)?;
    if settings.copy_resolver {
        let resolver = roots.in_container(|| fs::read(RESOLVER).context("cannot read the container's resolver"))?;
        fs::write(RESOLVER, resolver).with_context(|| format!("cannot write the host's {RESOLVER}"))?;
    }
    let agent = Agent { copy: &invocation.copy, settings: &settings, roots, stop, termination_log };
    match &invocation.task {
        Task::Modes(modes) => stage::run(modes, agent).map(Verdict::Passed),
        Task::Preflight(modes) => inspect::preflight(modes, agent),
        Task::Verify(checks) => inspect::verify(checks, agent),
        Task::Interrupt(data) => interrupt::run(data, agent.copy, &settings, stop).map(|()| Verdict::Passed("")),
    }
}
