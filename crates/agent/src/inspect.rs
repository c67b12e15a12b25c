//! Preflight and verify: runs that answer a question, and leave no flag, history or log on the host.

use anyhow::{Error, Result, anyhow};
use nodewright_package::{Mode, Package};

use crate::copies::CopyFolder;
use crate::process::Failed;
use crate::step::{Agent, Steps};

/// The answer of a run that was able to give one.
pub enum Verdict {
    /// With a remark for the termination message, which is nearly always empty.
    Passed(&'static str),
    /// A check of a verify run said no.
    NotInEffect(Error),
}

pub fn preflight(modes: &[Mode], agent: Agent) -> Result<Verdict> {
    with_steps(agent, |steps| steps.require_startable(modes).map(|()| Verdict::Passed("")))
}

/// Stops at the first check that says no. That is the answer even if another was killed, or could not start.
pub fn verify(checks: &[Mode], agent: Agent) -> Result<Verdict> {
    with_steps(agent, |steps| {
        if let Some(check) = checks.iter().find(|&&check| steps.package.steps(check).is_empty()) {
            return Ok(Verdict::NotInEffect(anyhow!(
                "the package has no {check} steps, so nothing shows it in effect"
            )));
        }
        steps.require_startable(checks)?;
        let mut unanswered = None;
        for &check in checks {
            for step in steps.package.steps(check) {
                agent.stop.allow(format_args!("{check} step {}", step.path))?;
                match steps.run(check, step) {
                    Ok(()) => {}
                    Err(error) if error.downcast_ref::<Failed>().is_some_and(|failed| !failed.was_killed) => {
                        return Ok(Verdict::NotInEffect(error));
                    }
                    Err(error) => unanswered = unanswered.or(Some(error)),
                }
            }
        }
        unanswered.map_or(Ok(Verdict::Passed("")), Err)
    })
}

fn with_steps(agent: Agent, ask: impl FnOnce(&Steps) -> Result<Verdict>) -> Result<Verdict> {
    let folder = CopyFolder::hold(agent.copy, agent.settings, agent.roots)?;
    let verdict = Package::load(agent.copy).and_then(|package| ask(&Steps { agent, package: &package }));
    folder.remove_if_scratch();
    verdict
}
